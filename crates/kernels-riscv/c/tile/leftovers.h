// Tensix state outlives a program. T0 returns what the three threads share to its state after a reset, and then each
// of T0, T1 and T2 clears what is its own.
#pragma once

#include "tensix.h"

enum { SEMAPHORES = 8, REPLAY_SLOTS = 32, SHARED_WORDS = 224, DOCUMENTED_THREAD_WORDS = 67, LONGEST_MACRO = 8 };

#define CONFIG(word) WORD(TENSIX_CONFIG + 4 * (word))

// A RISC-V core's reset leaves its thread's wait latched. A semaphore that is posted and then emptied ends either kind.
static inline void end_latched_waits(void) {
    enum { POST, TAKE };
    for (uint32_t address = TENSIX_SEMAPHORES; address < TENSIX_SEMAPHORES + 4 * SEMAPHORES; address += 4) {
        if (WORD(address) == 0) WORD(address) = POST;
        while (WORD(address) != 0) WORD(address) = TAKE;
    }
}

static inline void clear_own_state(void) {
    for (uint32_t slot = 0; slot < REPLAY_SLOTS; slot++) tensix(TT_NOP()); // ends a recording that was cut short
    for (uint32_t step = 0; IS_T2 && step < LONGEST_MACRO; step++) tensix(TT_SFPNOP()); // and a load macro's schedule
    for (uint32_t word = 0; word < DOCUMENTED_THREAD_WORDS; word++) set_thread_config(word, 0);
    clear_row_counters();
    clear_address_counters(COUNTERS_UNPACKER0 | COUNTERS_UNPACKER1 | COUNTERS_PACKER);
    tensix_drain();
}

// Zeroes the shared configuration, but for a few settings that it makes as the stacks that run on cards do.
static inline void clear_shared_state(uint32_t unit_gates) {
    enum { SCRUB_DELAY = 256, PREFETCH_REQUESTS = 8, EACH_T_RISC = 7 };
    CONFIG(CFG_STATE_RESET_EN_WORD) = 0; // any write clears the words that come in two banks
    for (uint32_t word = CFG_DEST_TARGET_REG_CFG_PACK_SEC0_Offset_WORD; word < SHARED_WORDS; word++) {
        if (word != CFG_RISCV_IC_INVALIDATE_InvalidateAll_WORD && word != CFG_PRNG_SEED_Seed_Val_WORD) CONFIG(word) = 0;
    }
    WORD(DISABLED_FEATURES) = 0;
    WORD(UNIT_CLOCK_GATING) = unit_gates;
    CONFIG(CFG_ECC_SCRUBBER_Enable_WORD) = FIELD(CFG_ECC_SCRUBBER_Enable, 1) |
                                           FIELD(CFG_ECC_SCRUBBER_Scrub_On_Error, 1) |
                                           FIELD(CFG_ECC_SCRUBBER_Delay, SCRUB_DELAY);
    publish((uint32_t)&CONFIG(CFG_RISC_PREFETCH_CTRL_Enable_Trisc_WORD),
            FIELD(CFG_RISC_PREFETCH_CTRL_Enable_Trisc, EACH_T_RISC) | FIELD(CFG_RISC_PREFETCH_CTRL_Enable_Brisc, 1) |
                FIELD(CFG_RISC_PREFETCH_CTRL_Enable_NocRisc, 1) |
                FIELD(CFG_RISC_PREFETCH_CTRL_Max_Req_Count, PREFETCH_REQUESTS));
}

// T1 and T2 may call this only once T0 has returned from it.
static inline void clear_leftovers(uint32_t unit_gates) {
    enum { CLEAR_ALL = 3 };
    if (IS_T0) end_latched_waits();
    clear_own_state();
    if (IS_T0) clear_shared_state(unit_gates);
    if (IS_T1) tensix(TT_ZEROACC(CLEAR_ALL, 0, 0, 0, 0));
}
