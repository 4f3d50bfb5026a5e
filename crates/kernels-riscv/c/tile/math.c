// T1: drives the matrix unit.
#include "math.h"

#if RISC_T1

bool walk_is_transposed;

void math_boot(void) {
    const uint32_t rewind = FIELD(THREAD_ADDR_MOD_AB_SEC0_SrcAClear, 1) | FIELD(THREAD_ADDR_MOD_AB_SEC0_SrcBClear, 1);
    const uint32_t first_phase = FIELD(THREAD_ADDR_MOD_DST_SEC0_FidelityClear, 1);
    set_thread_config(THREAD_DISABLE_IMPLIED_SRCA_FMT_Base_WORD, 0);
    set_thread_config(THREAD_DISABLE_IMPLIED_SRCB_FMT_Base_WORD, 0);
    set_thread_config(THREAD_CLR_DVALID_SrcA_Disable_WORD, 0);
    set_address_modifier(NEXT_BLOCK, source_steps(0, BLOCK_ROWS), 0);
    set_address_modifier(OTHER_STRIP, 0, 0);
    set_address_modifier(SECOND_HALF, 0, 0);
    set_walk(false);
    set_address_modifier(NEXT_PHASE, rewind, FIELD(THREAD_ADDR_MOD_DST_SEC0_FidelityIncr, 1));
    set_address_modifier(NEXT_TILE, rewind, first_phase | FIELD(THREAD_ADDR_MOD_DST_SEC0_DestIncr, SLOT_ROWS));
    set_address_modifier(FIRST_TILE, rewind, first_phase | FIELD(THREAD_ADDR_MOD_DST_SEC0_DestClear, 1));
    set_address_modifier(NEXT_ADDENDS, source_steps(BLOCK_ROWS, BLOCK_ROWS), 0);
    set_address_modifier(SAME_PLACE, 0, 0);
    clear_row_counters();

    record_replay(PRODUCT_REPLAY, PRODUCT_STEPS - 1);
#pragma GCC unroll 16
    for (uint32_t step = 0; step < PRODUCT_STEPS - 1; step++) {
        const uint32_t after_strip = step == SUM_STEPS - 1 ? SECOND_HALF : OTHER_STRIP;
        multiply_step(step, (step + 1) % (STRIP_ROWS / BLOCK_ROWS) ? NEXT_BLOCK : after_strip, 0);
    }
    record_replay(SUM_REPLAY, SUM_STEPS - 1);
#pragma GCC unroll 8
    for (uint32_t step = 0; step < SUM_STEPS - 1; step++) add_step(step, NEXT_ADDENDS, 0);

    tensix(TT_SEMINIT(2, 0, 1u << FULL_HALVES));
    tensix(TT_SEMINIT(1, 0, 1u << HALF_CLEARED));
    tensix(TT_SEMINIT(1, 0, 1u << TILE_LOADED));
    tensix(TT_SEMINIT(3, 0, 1u << HANDED_OVER));
    tensix(TT_SEMINIT(1, 0, 1u << PACK_DONE));
    for (uint32_t lane = 0; lane < 2; lane++) tensix(TT_SEMINIT(1, 0, 1u << (HANDED_BACK + lane)));
}

// T1 clears Dst, and not T2, because the chip loses an unpacker's write to Dst that meets a ZEROACC in the same cycle.
void math_clear(uint32_t slots) {
    enum { CLEAR_FACE = 1, CLEAR_HALF = 2 };
    if (slots == DST_SLOTS && dst_half % HALF_ROWS == 0) {
        tensix(TT_ZEROACC(CLEAR_HALF, 1, 0, SAME_PLACE, dst_half / HALF_ROWS));
        return;
    }
    for (uint32_t row = dst_half; slots; row += SLOT_ROWS) {
        const uint32_t first = TT_ZEROACC(CLEAR_FACE, 1, 0, SAME_PLACE, row % HALF_ROWS / FACE_ROWS);
        seek_dst(row); // faces count from the start of the half that this lies in
#pragma GCC unroll 4
        for (uint32_t face = 0; face < SLOT_ROWS / FACE_ROWS; face++) tensix(first + face);
        slots--;
    }
}

void math_begin(uint32_t slots) {
    semaphore_wait(FULL_HALVES, WHILE_FULL);
    math_clear(slots);
}

void math_rest(uint32_t phases) {
    for (; phases; phases--) {
#pragma GCC unroll 32
        for (uint32_t cycle = 0; cycle < 2 * PRODUCT_STEPS; cycle++) tensix(TT_NOP());
    }
}

INLINE void multiply_tiles(uint32_t depth, uint32_t count, uint32_t phases) {
    for (; depth; depth--) {
        for (uint32_t c = count; c > 1; c--) multiply_tile(phases, NEXT_TILE, RELEASE_SRCA);
        multiply_tile(phases, FIRST_TILE, RELEASE_SRCA | RELEASE_SRCB);
    }
}

// Apart, so that the usual path saves no registers.
__attribute__((noinline)) static void multiply_throttled(const product_t *product) {
    for (uint32_t depth = product->depth; depth; depth--) {
        multiply_tiles(1, product->count, product->phases);
        math_rest(product->count * product->phases);
    }
}

void math_multiply(const product_t *product) {
    const bool throttled = is_throttled(); // early, since a load from L1 is slow
    if (product->transposed != walk_is_transposed) {
        // Each branch has constant instructions.
        if (product->transposed) {
            set_walk(true);
        } else {
            set_walk(false);
        }
    }
    seek_dst(dst_half);
    // A LoFi tile product leaves T1 16 cycles, so LoFi and HiFi2 get loops of their own.
    if (__builtin_expect(throttled, false)) {
        multiply_throttled(product);
    } else if (product->phases == 1) {
        multiply_tiles(product->depth, product->count, 1);
    } else if (product->phases == 2) {
        multiply_tiles(product->depth, product->count, 2);
    } else {
        multiply_tiles(product->depth, product->count, product->phases);
    }
}

void math_add(uint32_t slot, uint32_t count) {
    seek_dst(dst_half + slot * SLOT_ROWS);
    for (; count > 1; count--) {
        replay(SUM_REPLAY, SUM_STEPS - 1);
        add_step(SUM_STEPS - 1, NEXT_TILE, RELEASE_SRCB);
    }
    replay(SUM_REPLAY, SUM_STEPS - 1);
    add_step(SUM_STEPS - 1, FIRST_TILE, RELEASE_SRCA | RELEASE_SRCB);
}

// A block of SrcB serves a whole strip.
INLINE void add_rows_to_tile(uint32_t then, uint32_t release, uint32_t slot) {
    enum { STRIP_STEPS = STRIP_ROWS / BLOCK_ROWS };
#pragma GCC unroll 8
    for (uint32_t step = 0; step < SUM_STEPS; step++) {
        const bool is_last = step + 1 == SUM_STEPS;
        const uint32_t next = is_last ? then : step + 1 == STRIP_STEPS ? NEXT_BLOCK : SAME_PLACE;
        add_step(slot * SUM_STEPS + step, next, is_last ? release : 0);
    }
}

void math_add_rows(uint32_t count) {
    seek_dst(dst_half);
#pragma GCC unroll 4
    for (uint32_t slot = 0; slot < DST_SLOTS; slot++) {
        if (slot + 1 == count || slot + 1 == DST_SLOTS) {
            add_rows_to_tile(FIRST_TILE, RELEASE_SRCA | RELEASE_SRCB, slot);
            return;
        }
        add_rows_to_tile(NEXT_BLOCK, 0, slot);
    }
}

void math_yield_to_unpacker(void) {
    semaphore_post(HALF_CLEARED);
    semaphore_receive(TILE_LOADED);
}

#endif
