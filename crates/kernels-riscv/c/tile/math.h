// T1: the pieces of math.c, for a kernel whose inner loop cannot afford its calls.
//
// One MVMUL adds 8 rows of SrcB times 16 rows of SrcA to 8 rows of Dst. A tile product visits the result's two strips
// for the first half of K and again for the second, so that no block of Dst is reused within seven
// instructions, which would stall.
#pragma once

#include "dst.h"

enum { BLOCK_ROWS = 8, FACE_ROWS = 16, SOURCE_ROWS = 64 };
enum { PRODUCT_STEPS = 16, SUM_STEPS = SLOT_ROWS / BLOCK_ROWS };
enum { RELEASE_SRCA = 1, RELEASE_SRCB = 2 };

// Address modifiers.
enum { NEXT_BLOCK, OTHER_STRIP, SECOND_HALF, NEXT_PHASE, NEXT_TILE, FIRST_TILE, NEXT_ADDENDS, SAME_PLACE };

// The replay buffer holds a product and a sum, each without its last step, which varies.
enum { PRODUCT_REPLAY = 0, SUM_REPLAY = PRODUCT_STEPS };

extern bool walk_is_transposed;

// Whether the management firmware asks for less power than its slowest clock saves. Every kernel that multiplies must
// look at least every few microseconds, and call `math_rest` while it does.
INLINE bool is_throttled(void) {
    uint32_t count;
    __asm__ volatile("lw %0, %1(zero)" : "=r"(count) : "i"(THROTTLE)); // gcc refuses a pointer this close to null
    return count % 2;
}

// Idles for twice as long as `phases` phases of tile products take. That leaves a third of the matrix unit's rate, as
// the vendor's strongest throttle does.
void math_rest(uint32_t phases);

INLINE uint32_t source_steps(int srca, int srcb) {
    return FIELD(THREAD_ADDR_MOD_AB_SEC0_SrcAIncr, srca & (SOURCE_ROWS - 1)) |
           FIELD(THREAD_ADDR_MOD_AB_SEC0_SrcBIncr, srcb & (SOURCE_ROWS - 1));
}

// The unpacker transposes each 16x16 face in place, so the two faces off the diagonal trade roles.
INLINE void set_walk(bool transposed) {
    const int strip = transposed ? FACE_ROWS : STRIP_ROWS;
    const int half = transposed ? STRIP_ROWS : FACE_ROWS;
    set_source_modifier(OTHER_STRIP, source_steps(strip, BLOCK_ROWS - STRIP_ROWS));
    set_source_modifier(SECOND_HALF, source_steps(half - strip, BLOCK_ROWS));
    walk_is_transposed = transposed;
}

INLINE void multiply_step(uint32_t step, uint32_t then, uint32_t release) {
    tensix(TT_MVMUL(release, 0, then, step * BLOCK_ROWS % SLOT_ROWS));
}

INLINE void add_step(uint32_t step, uint32_t then, uint32_t release) {
    tensix(TT_ELWADD(release, 1, 0, then, step * BLOCK_ROWS));
}

INLINE void multiply_tile(uint32_t phases, uint32_t then, uint32_t release) {
    for (; phases > 1; phases--) {
        replay(PRODUCT_REPLAY, PRODUCT_STEPS - 1);
        multiply_step(PRODUCT_STEPS - 1, NEXT_PHASE, 0);
    }
    replay(PRODUCT_REPLAY, PRODUCT_STEPS - 1);
    multiply_step(PRODUCT_STEPS - 1, then, release);
}
