// T0: the pieces of unpack.c, for a kernel whose inner loop cannot afford its calls.
#pragma once

#include "dst.h"

enum { SRCA, SRCB };        // the unpacker that feeds each, and the scratch word that holds its step
enum { NEXT_RUN = 2 };      // the scratch word with SrcA's step from a run's last tile to the next run's first
enum { UNPACK_LENGTH = 3 }; // instructions in `unpack_and_step`

extern bool unpacker_transposes;

void configure_srca(tile_format_t format, bool transposed);
void configure_srcb(tile_format_t format);

// Sets both formats, and aims at `b`.
void prepare_product(tile_format_t a_format, tiles_t b, const product_t *product);

INLINE uint32_t address_word(uint32_t source) {
    return source == SRCA ? CFG_THCON_SEC0_REG3_Base_address_WORD : CFG_THCON_SEC1_REG3_Base_address_WORD;
}

INLINE void aim(uint32_t source, uint32_t address) { set_config(address_word(source), l1_line(address)); }

INLINE void unpack_tile(uint32_t source, bool for_matrix_unit) {
    tensix(TT_UNPACR(source, 0, 0, 0, 0, 1, for_matrix_unit, 0, 0, 0, 0, 0, 1));
}

// An unpacker takes its address as it starts, so the next one can be set at once. `step` is a scratch word.
INLINE void unpack_and_step(uint32_t source, uint32_t step) {
    enum { ADD = 3, WHOLE_WORD = 31 };
    unpack_tile(source, true);
    tensix(TT_CFGSHIFTMASK(1, ADD, WHOLE_WORD, 0, step, address_word(source)));
    tensix(TT_NOP()); // CFGSHIFTMASK takes two cycles
}

// SrcB moves on by a tile, and SrcA by the last product's step from column to column.
INLINE void unpack_and_advance(uint32_t source) { unpack_and_step(source, source); }

// Unpacks a tile for each source, as the end of what `unpack_boot` has recorded. SrcA moves on to its next run.
INLINE void unpack_run_of_one(void) { replay((DST_SLOTS - 1) * UNPACK_LENGTH, 2 * UNPACK_LENGTH); }

// Sets whether SrcA is transposed, and nothing else of its format.
INLINE void set_transposing(bool transposed) {
    const uint32_t bit = FIELD(CFG_THCON_SEC0_REG2_Haloize_mode, 1) >> 8;
    stall(UNTIL_UNPACKER0_IDLE);
    tensix(TT_RMWCIB1(bit, transposed ? bit : 0, CFG_THCON_SEC0_REG2_Haloize_mode_WORD));
    tensix(TT_NOP());
    unpacker_transposes = transposed;
}
