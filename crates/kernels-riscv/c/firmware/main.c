// The life of a RISC-V core: boot, then one command after another.
#include "firmware/firmware.h"

place_t self;
uint32_t sync_set;

extern char __data_start[], __data_end[], __data_source[], __bss_start[], __bss_end[];

typedef void (*kernel_t)(const void *args);
#define TABLE_ENTRY(name) (kernel_t) name##_kernel,
static const kernel_t kernels[] = {FOR_EACH_KERNEL(TABLE_ENTRY)};

#define own_status mailbox.riscs[RISC_INDEX]

void wait_with_note(uint32_t address, uint32_t value) {
    own_status.awaited_value = value;
    own_status.awaited_address = address;
    idle_until(&WORD(address), value);
    own_status.awaited_address = 0;
}

static inline uint32_t sync_set_of(uint32_t epoch) { return SYNC_SETS + epoch % 2 * SYNC_SET_BYTES; }

// Reports to B that this RISC-V core has finished, once nothing that it started is still under way.
static void finish(uint32_t epoch) {
#if RISC_MOVES_DATA
    noc_wait_all();
#else
    tensix_drain();
#endif
    own_status.finished = epoch;
}

void run_command(uint32_t epoch) {
#if RISC_B
    mailbox.released.value = epoch;
#elif RISC_T1
    stamp_start(epoch);
#elif RISC_T2
    // The packer has the longest wait for its first work, so T2 clears the next command's sync words.
    const uint32_t next_set = sync_set_of(epoch + 1);
#pragma GCC unroll 16
    for (uint32_t index = 0; index < SYNC_WORDS; index++) WORD(next_set + index * SYNC_STRIDE) = 0;
#endif
    const command_t *command = command_of(epoch);
    sync_set = sync_set_of(epoch);
    const uint32_t kernel = command->kernel;
    kernels[kernel & KERNEL_MASK](command->arguments);
#if RISC_NC
    if (kernel & ENDS_REPLAY) stream_is_running = false;
#endif
    finish(epoch);
#if RISC_B
    for (uint32_t risc = 1; risc < RISCS; risc++) idle_until(&mailbox.riscs[risc].finished, epoch);
    if (kernel & ENDS_REPLAY) stream_end();
#endif
}

static void boot(void) {
    configure_risc();
    memcpy(__data_start, __data_source, __data_end - __data_start);
    memset(__bss_start, 0, __bss_end - __bss_start);
    compiler_barrier();
    self = identity_in_l1->place;
#if RISC_MOVES_DATA
    noc_boot(identity_in_l1);
#else
    tensix_boot();
#endif
    finish(0);
}

_Noreturn void firmware_main(void) {
    boot();
#if RISC_B
    if (self.row == 0) lead_column();
#endif
    for (uint32_t epoch = 1;; epoch++) {
        idle_until(&command_of(epoch)->epoch, epoch);
        run_command(epoch);
#if RISC_B
        noc_increment(line_node(0), (uint32_t)&mailbox.cores_arrived);
        stamp_finish();
#endif
    }
}
