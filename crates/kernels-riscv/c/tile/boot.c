// Tensix state outlives a program. T0 returns what the three threads share to its state after a reset, and then each
// of T0, T1 and T2 clears what is its own and sets all that it relies on.
#include "dst.h"
#include "firmware/firmware.h"

#if RISC_DRIVES_TENSIX

enum { T0_INDEX = 2, SEMAPHORES = 8, REPLAY_SLOTS = 32, SHARED_WORDS = 224, DOCUMENTED_THREAD_WORDS = 67 };
enum { LONGEST_MACRO = 8 };

uint32_t dst_half;

#define CONFIG(word) WORD(TENSIX_CONFIG + 4 * (word))

// A RISC-V core's reset leaves its thread's wait latched. A semaphore that is posted and then emptied ends either kind.
static void end_latched_waits(void) {
    enum { POST, TAKE };
    for (uint32_t address = TENSIX_SEMAPHORES; address < TENSIX_SEMAPHORES + 4 * SEMAPHORES; address += 4) {
        if (WORD(address) == 0) WORD(address) = POST;
        while (WORD(address) != 0) WORD(address) = TAKE;
    }
}

static void clear_own_state(void) {
    for (uint32_t slot = 0; slot < REPLAY_SLOTS; slot++) tensix(TT_NOP()); // ends a recording that was cut short
    for (uint32_t step = 0; IS_T2 && step < LONGEST_MACRO; step++) tensix(TT_SFPNOP()); // and a load macro's schedule
    for (uint32_t word = 0; word < DOCUMENTED_THREAD_WORDS; word++) set_thread_config(word, 0);
    clear_row_counters();
    clear_address_counters(COUNTERS_UNPACKER0 | COUNTERS_UNPACKER1 | COUNTERS_PACKER);
    tensix_drain();
}

// Zeroes the shared configuration, but for a few settings that it makes as the stacks that run on cards do.
static void clear_shared_state(void) {
    enum { SCRUB_DELAY = 256, PREFETCH_REQUESTS = 8, EACH_T_RISC = 7 };
    CONFIG(CFG_STATE_RESET_EN_WORD) = 0; // any write clears the words that come in two banks
    for (uint32_t word = CFG_DEST_TARGET_REG_CFG_PACK_SEC0_Offset_WORD; word < SHARED_WORDS; word++) {
        if (word != CFG_RISCV_IC_INVALIDATE_InvalidateAll_WORD && word != CFG_PRNG_SEED_Seed_Val_WORD) CONFIG(word) = 0;
    }
    WORD(DISABLED_FEATURES) = 0;
    WORD(UNIT_CLOCK_GATING) = identity_in_l1->unit_gates;
    CONFIG(CFG_ECC_SCRUBBER_Enable_WORD) = FIELD(CFG_ECC_SCRUBBER_Enable, 1) |
                                           FIELD(CFG_ECC_SCRUBBER_Scrub_On_Error, 1) |
                                           FIELD(CFG_ECC_SCRUBBER_Delay, SCRUB_DELAY);
    publish((uint32_t)&CONFIG(CFG_RISC_PREFETCH_CTRL_Enable_Trisc_WORD),
            FIELD(CFG_RISC_PREFETCH_CTRL_Enable_Trisc, EACH_T_RISC) | FIELD(CFG_RISC_PREFETCH_CTRL_Enable_Brisc, 1) |
                FIELD(CFG_RISC_PREFETCH_CTRL_Enable_NocRisc, 1) |
                FIELD(CFG_RISC_PREFETCH_CTRL_Max_Req_Count, PREFETCH_REQUESTS));
}

static void clear_leftovers(void) {
    enum { CLEAR_ALL = 3 };
    if (IS_T0) end_latched_waits();
    while (!IS_T0 && mailbox.riscs[T0_INDEX].finished == NOT_BOOTED) {}
    clear_own_state();
    if (IS_T0) clear_shared_state();
    if (IS_T1) tensix(TT_ZEROACC(CLEAR_ALL, 0, 0, 0, 0));
}

void tensix_boot(void) {
    if (identity_in_l1->may_be_used) clear_leftovers();
    dst_half = 0;
    if (IS_T0) unpack_boot();
    if (IS_T1) math_boot();
    if (IS_T2) {
        pack_boot();
        vector_boot();
    }
}

#endif
