// The two matmuls that give attention's scores and weighted values, for T0 and T1. Both take one or two key tiles, all
// in bf16.
//
// Each RISC-V instruction counts here, and so does each tile that SrcA must wait for. So the tile of ones that ends the
// values stays in SrcA, and is the second addend when the next scores are set to their offsets. They read the
// same when they are transposed, so the unpacker turns to the keys' form before them, while it has time to spare.
#pragma once

#include "attention.h"
#include "tile/math.h"
#include "tile/unpack.h"

// Sets the unpackers' formats, and SrcA's steps: to the next tile, and to the same key's next row in its slot.
INLINE void prepare_matmuls(void) {
    const product_t steps = {.count = 1, .transposed = true, .col_step = 1, .depth_step = KEY_CHUNK};
    if (IS_T0) prepare_product(TILE_FORMAT_BF16, (tiles_t){ZEROS, TILE_FORMAT_BF16}, &steps);
}

// Puts the ones in SrcA, for scores that do not follow values.
INLINE void fetch_ones(uint32_t address) {
    if (!IS_T0) return;
    set_transposing(true);
    aim(SRCA, address);
    unpack_tile(SRCA, true);
}

// Releases the ones, after values that no scores follow. Unless those had `sums`, nothing has waited for the ones yet.
INLINE void drop_ones(bool sums) {
    if (!IS_T1) return;
    if (!sums) stall(UNTIL_SRCA_VALID | UNTIL_MATRIX_IDLE);
    tensix(TT_SETRWC(RELEASE_SRCA, 0, 0, 0, 0, 0));
}

// Overwrites a slot with SrcA plus SrcB.
INLINE void set_tile(uint32_t then, uint32_t release) {
#pragma GCC unroll 8
    for (uint32_t step = 0; step < SUM_STEPS - 1; step++) tensix(TT_ELWADD(0, 0, 0, NEXT_ADDENDS, step * BLOCK_ROWS));
    tensix(TT_ELWADD(release, 0, 0, then, SLOT_ROWS - BLOCK_ROWS));
}

// Sets `count` slots from `slot` on to the tile at `offset`, plus one, plus the query tile times the keys.
INLINE void start_scores(uint32_t slot, uint32_t offset, uint32_t query, uint32_t keys, uint32_t qk_tiles,
                         uint32_t count) {
    if (IS_T0) {
        aim(SRCB, offset);
        unpack_tile(SRCB, true);
        aim(SRCA, keys);
        aim(SRCB, query);
        do {
            if (count == 1) {
                unpack_run_of_one();
                continue;
            }
            unpack_and_advance(SRCA);
            unpack_and_advance(SRCB);
            unpack_tile(SRCA, true);
            keys = key_row(keys, 1);
            if (qk_tiles > 1) aim(SRCA, keys);
        } while (--qk_tiles);
    }
    if (IS_T1) {
        seek_dst(slot * SLOT_ROWS);
        if (count > 1) set_tile(NEXT_TILE, 0);
        set_tile(FIRST_TILE, RELEASE_SRCA | RELEASE_SRCB);
        set_walk(true);
        do {
            if (count > 1) multiply_tile(SCORE_PHASES, NEXT_TILE, RELEASE_SRCA);
            multiply_tile(SCORE_PHASES, FIRST_TILE, RELEASE_SRCA | RELEASE_SRCB);
        } while (--qk_tiles);
        set_walk(false); // for the next values, while the matrix unit finishes
    }
}

INLINE void multiply_values(uint32_t phases, uint32_t then, uint32_t release) {
    // Each branch has constant instructions.
    if (phases == 1) {
        multiply_tile(1, then, release);
    } else {
        multiply_tile(2, then, release);
    }
}

// Adds the weights from `slot` on, times `width` tiles of values for each, to the slots from `totals` on. If it
// `sums` them, the two strips of the slot after those get the weights' sums. Otherwise `count` must be one.
INLINE void add_values(uint32_t slot, uint32_t totals, uint32_t values, uint32_t count, uint32_t width, uint32_t phases,
                       bool sums) {
    enum { FOUR_ROWS = 2, MOVED_ROWS = 4 };
    if (IS_T0) {
        aim(SRCB, ZEROS);
        aim(SRCA, values);
        set_transposing(false);
        do {
            unpack_tile(SRCB, true); // T1 overwrites it, but must own the bank and takes the format from it
            for (uint32_t c = width; c; c--) unpack_and_advance(SRCA);
            if (count == 1) set_transposing(true);
            unpack_and_advance(SRCA);
        } while (--count);
    }
    if (IS_T1) {
        do {
            seek_dst(slot++ * SLOT_ROWS);
            // MOVD2B does not wait for its bank by itself, and the last matmul must have given up the other.
            stall(UNTIL_SRCB_VALID | UNTIL_MATRIX_IDLE);
#pragma GCC unroll 16
            for (uint32_t row = 0; row < SLOT_ROWS; row += MOVED_ROWS) {
                tensix(TT_MOVD2B(0, row, SAME_PLACE, FOUR_ROWS, row));
            }
            seek_dst(totals * SLOT_ROWS);
            for (uint32_t c = width - !sums; c; c--) multiply_values(phases, NEXT_TILE, RELEASE_SRCA);
            if (!sums) {
                multiply_values(phases, FIRST_TILE, RELEASE_SRCA | RELEASE_SRCB);
                return;
            }
#pragma GCC unroll 8
            for (uint32_t step = 0; step < SUM_STEPS - 1; step++) multiply_step(step, NEXT_BLOCK, 0);
            multiply_step(SUM_STEPS - 1, FIRST_TILE, count > 1 ? RELEASE_SRCA | RELEASE_SRCB : RELEASE_SRCB);
        } while (--count);
    }
}
