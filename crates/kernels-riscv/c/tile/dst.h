// Computing in Dst, written once for the three RISC-V cores that share the work.
//
// Dst holds eight fp32 tiles, in two halves of four slots. T0 unpacks operands (unpack.c) and T1 accumulates them in
// one half (math.c), while T2 runs the vector unit on the other half and packs it (elementwise.c, pack.c). A kernel's
// compute function runs on all three, and each call below does the caller's part:
//
//     dst_begin(slots); dst_multiply(...); dst_add(...); dst_end();
//     if (IS_T2) { run_fused_ops(...); dst_pack(...); dst_release(); }
#pragma once

#include "tensix.h"

// A tile takes 64 rows of 16 values in Dst, SrcA and SrcB: one strip after the other.
enum { STRIP_ROWS = 32, SLOT_ROWS = 64, HALF_ROWS = DST_SLOTS * SLOT_ROWS };

// Adjacent tiles in L1.
typedef struct {
    uint32_t address;
    tile_format_t format;
} tiles_t;

INLINE uint32_t tile_bytes(tile_format_t format) {
    return format == TILE_FORMAT_BF16   ? BF16_TILE_BYTES
           : format == TILE_FORMAT_FP32 ? FP32_TILE_BYTES
                                        : BFP8_TILE_BYTES;
}

INLINE tiles_t tiles_at(uint32_t address, tile_format_t format, uint32_t skipped) {
    return (tiles_t){address + skipped * tile_bytes(format), format};
}

// The shape of one call of `dst_multiply`.
typedef struct {
    uint32_t depth;  // K: tiles in `a`
    uint32_t count;  // tiles in the result; `b` is `depth` runs of that many
    uint32_t phases; // 1 is LoFi, 2 HiFi2, 3 HiFi3, 4 HiFi4
    bool transposed; // each tile of `b` is stored transposed
    // If not zero, they replace that order: the tiles from one tile of `b` to the next column's, and to the next run's.
    uint32_t col_step, depth_step;
} product_t;

// The first row of the half in which this RISC-V core works.
extern uint32_t dst_half;

// The parts that T0, T1 and T2 have in the calls below.
void unpack_boot(void);
void unpack_multiply(tiles_t a, tiles_t b, const product_t *product);
void unpack_add(tiles_t tiles, uint32_t count);
void unpack_to_dst(uint32_t slot, uint32_t address, uint32_t count);
void math_boot(void);
void math_begin(uint32_t slots);
void math_multiply(const product_t *product);
void math_add(uint32_t slot, uint32_t count);
void math_add_rows(uint32_t count);
void math_clear(uint32_t slots);
void math_yield_to_unpacker(void);
void pack_boot(void);
void vector_boot(void);

// Takes the next half, and zeroes its first `slots`. The others keep what they hold.
INLINE void dst_begin(uint32_t slots) {
    if (IS_T1) math_begin(slots);
}

// Adds the row of tiles `a` times the block of tiles `b` to the first slots.
INLINE void dst_multiply(tiles_t a, tiles_t b, const product_t *product) {
    if (IS_T0) unpack_multiply(a, b, product);
    if (IS_T1) math_multiply(product);
}

// Adds `count` tiles to the slots from `slot` on. Only 11 bits of an fp32 value arrive this way.
INLINE void dst_add(uint32_t slot, tiles_t tiles, uint32_t count) {
    if (IS_T0) unpack_add(tiles, count);
    if (IS_T1) math_add(slot, count);
}

// A tile of *repeated rows* has this many equal rows of each strip of up to DST_SLOTS tiles, one strip after another.
enum { REPEATED_ROWS = SLOT_ROWS / DST_SLOTS / 2 };

// Adds a tile of repeated rows to all rows of the first `count` slots. One unpack thus serves them all.
INLINE void dst_add_rows(tiles_t rows, uint32_t count) {
    if (IS_T0) unpack_add(rows, 1);
    if (IS_T1) math_add_rows(count);
}

// Puts every bit of `count` tiles into slots that hold zeros.
INLINE void dst_load(uint32_t slot, tiles_t tiles, uint32_t count) {
    if (tiles.format != TILE_FORMAT_FP32) {
        dst_add(slot, tiles, count);
    } else if (IS_T0) {
        unpack_to_dst(slot, tiles.address, count);
    } else if (IS_T1) {
        math_yield_to_unpacker();
    }
}

// Hands the half to T2.
INLINE void dst_end(void) {
    if (IS_T1) semaphore_post(FULL_HALVES);
    if (IS_T2) {
        semaphore_wait(FULL_HALVES, WHILE_ZERO);
    } else {
        dst_half ^= HALF_ROWS;
    }
}

// The packer keeps so many instructions at the start of T2's replay buffer. The rest is for the vector unit.
enum { PACK_REPLAY_LENGTH = 8 };

typedef enum { OVERWRITE, ACCUMULATE, RECTIFY } pack_mode_t;

// On T2: rounds the first `count` slots into L1, adds them to what it holds, or writes zeros for the negative ones.
void dst_pack(uint32_t count, tiles_t to, pack_mode_t mode);

// On T2: `dst_pack` in two steps, for a multiple of four rows in a format that does not share exponents.
void pack_aim(tiles_t to, pack_mode_t mode);
void pack_rows(uint32_t rows);

// On T2: gives the half back.
INLINE void dst_release(void) {
    semaphore_take(FULL_HALVES);
    dst_half ^= HALF_ROWS;
}

// The rest is for a kernel that divides Dst in its own way. It starts with both halves free, and must end so
// at slot 0.

// Makes one of the eight slots the first, for the calls above and below.
INLINE void dst_seek(uint32_t slot) { dst_half = slot * SLOT_ROWS; }

INLINE void dst_clear(uint32_t slots) {
    if (IS_T1) math_clear(slots);
}

// T1 hands some slots to T2, which hands them back. Two sets of slots, or *lanes*, can be under way at once.
INLINE void dst_hand_over(void) {
    if (IS_T1) semaphore_post(HANDED_OVER);
    if (IS_T2) semaphore_receive(HANDED_OVER);
}

INLINE void dst_hand_back(uint32_t lane) {
    if (IS_T2) semaphore_post(HANDED_BACK + lane);
}

INLINE void dst_take_back(uint32_t lane) {
    if (IS_T1) semaphore_receive(HANDED_BACK + lane);
}
