// Issuing Tensix instructions from T0, T1 and T2, waiting for them, and writing configuration.
#pragma once

#include "firmware/risc.h"
#include "generated/tensix.h"

// Which RISC-V core this is. Unlike `#if`, an `if` on these lets the compiler check every branch for all five.
enum {
    IS_B = RISC_INDEX == 0,
    IS_NC = RISC_INDEX == 1,
    IS_T0 = RISC_INDEX == 2,
    IS_T1 = RISC_INDEX == 3,
    IS_T2 = RISC_INDEX == 4,
};

#define INLINE static inline __attribute__((always_inline))

// A word that is known at compile time sits in the instruction stream; any other is stored to the queue.
INLINE void tensix(uint32_t word) {
    if (__builtin_constant_p(word)) {
        __asm__ volatile(".word %0" : : "i"(word << 2 | word >> 30) : "memory");
    } else {
        WORD(TENSIX_PUSH) = word;
    }
}

enum { BLOCK_EVERYTHING = 0x1FF };

// Holds this thread's later instructions until the `UNTIL_*` conditions are met.
INLINE void stall(uint32_t until) { tensix(TT_STALLWAIT(BLOCK_EVERYTHING, until)); }

// The units to which this thread gives work.
enum {
    UNTIL_IDLE = IS_T0   ? UNTIL_UNPACKER0_IDLE | UNTIL_UNPACKER1_IDLE
                 : IS_T1 ? UNTIL_MATRIX_IDLE
                         : UNTIL_VECTOR_IDLE | UNTIL_PACKER_IDLE
};

// Holds the RISC-V core until everything that it has issued has had its effect on L1.
INLINE void tensix_finish(void) {
    stall(UNTIL_IDLE);
    tensix(TT_DMANOP());
    tensix_drain();
}

typedef enum {
    FULL_HALVES,  // halves of Dst that T1 has filled and T2 has not yet emptied
    HALF_CLEARED, // T1 lets the unpacker write to its half
    TILE_LOADED,  // the unpacker has done so
    HANDED_OVER,  // parts of Dst that T1 has filled, where a kernel does not work in halves
    PACK_DONE,    // T2's thread tells its own RISC-V core
    HANDED_BACK,  // those that T2 has finished with: one semaphore for each of two lanes
} semaphore_t;

enum { WHILE_ZERO = 1, WHILE_FULL = 2 };

INLINE void semaphore_wait(semaphore_t which, uint32_t condition) {
    tensix(TT_SEMWAIT(BLOCK_EVERYTHING, 1u << which, condition));
}

// These two act once this thread's earlier work is complete.
INLINE void semaphore_post(semaphore_t which) {
    stall(UNTIL_IDLE);
    tensix(TT_SEMPOST(1u << which));
}

INLINE void semaphore_take(semaphore_t which) {
    stall(UNTIL_IDLE);
    tensix(TT_SEMGET(1u << which));
}

// Waits for another thread's post, and takes it.
INLINE void semaphore_receive(semaphore_t which) {
    semaphore_wait(which, WHILE_ZERO);
    tensix(TT_SEMGET(1u << which));
}

// The same on the RISC-V core, which need not wait for what it has issued since the post.
INLINE void semaphore_await(semaphore_t which) {
    enum { TAKE = 1 };
    while (!WORD(TENSIX_SEMAPHORES + 4 * which)) {}
    WORD(TENSIX_SEMAPHORES + 4 * which) = TAKE;
}

#define FIELD(name, value) ((uint32_t)(value) << name##_SHIFT)

enum { CONFIG_GPR = 4 };

INLINE void set_gpr_half(uint32_t half, uint32_t value) { tensix(TT_SETDMAREG(0, 0, 0, half) | (value & 0xFFFF) << 8); }

// Writes a word of the shared configuration, in order with this thread's other instructions.
INLINE void set_config(uint32_t word, uint32_t value) {
    set_gpr_half(2 * CONFIG_GPR, value);
    set_gpr_half(2 * CONFIG_GPR + 1, value >> 16);
    tensix(TT_STALLWAIT(BLOCK_CONFIG, UNTIL_SCALAR_IDLE));
    tensix(TT_WRCFG(CONFIG_GPR, 0, word));
    tensix(TT_NOP()); // WRCFG takes two cycles
}

// Writes a word of this thread's own configuration.
INLINE void set_thread_config(uint32_t word, uint32_t value) { tensix(TT_SETC16(word, value)); }

// Unpackers and the packer count L1 in lines of 16 bytes, and skip one line for a header that we do not store.
INLINE uint32_t l1_line(uint32_t address) { return address / 16 - 1; }

// Each thread has address counters for these three.
enum { COUNTERS_UNPACKER0 = 1, COUNTERS_UNPACKER1 = 2, COUNTERS_PACKER = 4 };

INLINE void clear_address_counters(uint32_t units) {
    enum { BOTH_CHANNELS = 0xF };
    tensix(TT_SETADCXY(units, 0, 0, 0, 0, BOTH_CHANNELS));
    tensix(TT_SETADCZW(units, 0, 0, 0, 0, BOTH_CHANNELS));
}

// Points this thread's matrix and vector instructions at a row of Dst.
INLINE void seek_dst(uint32_t row) { set_thread_config(THREAD_DEST_TARGET_REG_CFG_MATH_Offset_WORD, row); }

// Zeroes this thread's positions in SrcA, SrcB and Dst, and its fidelity phase.
INLINE void clear_row_counters(void) {
    enum { ALL_COUNTERS = 0xF };
    tensix(TT_SETRWC(0, 0, 0, 0, 0, ALL_COUNTERS));
}

// Says how instructions that name address modifier `index` move those positions.
INLINE void set_source_modifier(uint32_t index, uint32_t sources) {
    set_thread_config(THREAD_ADDR_MOD_AB_SEC0_SrcAIncr_WORD + index, sources);
}

INLINE void set_address_modifier(uint32_t index, uint32_t sources, uint32_t dst) {
    set_source_modifier(index, sources);
    set_thread_config(THREAD_ADDR_MOD_DST_SEC0_DestIncr_WORD + index, dst);
}

INLINE void record_replay(uint32_t start, uint32_t length) { tensix(TT_REPLAY(start, length, 0, 1)); }
INLINE void run_and_record(uint32_t start, uint32_t length) { tensix(TT_REPLAY(start, length, 1, 1)); }
INLINE void replay(uint32_t start, uint32_t length) { tensix(TT_REPLAY(start, length, 0, 0)); }
