// The vector unit's instructions, destination first.
//
// A vector is 32 values: the even, or the odd, columns of four rows of Dst. A result of `v_mad`, `v_mul` or `v_add`
// comes a cycle late, and the chip fails to wait for it in `v_min`, `v_max`, `v_rotate`, `v_subtract_from` and
// `v_sign_onto`: another instruction must lie between.
#pragma once

#include "dst.h"

// L0 to L7 are for values. C0 to C3 are set by `v_program`; `v_max` can name only C0 of them. Each lane of
// TWICE_THE_LANE holds that integer.
typedef enum { L0, L1, L2, L3, L4, L5, L6, L7, ZERO = 9, ONE, C0, C1, C2, C3, TWICE_THE_LANE } lreg_t;

// Offsets from the current row of Dst.
enum { EVEN = 0, ODD = 2, GROUP_ROWS = 4, ROW_GROUPS = STRIP_ROWS / GROUP_ROWS };

enum { ROW_LANES = 8, DST_ROW_MODULUS = 1024 };

// How a load or store moves the current row. Whoever uses REWIND sets its step.
typedef enum { STAY, NEXT_VECTOR, NEXT_GROUP, NEXT_STRIP, REWIND } advance_t;

enum { AS_FP32 = 3, NEGATE_PRODUCT = 1, NEGATE_ADDEND = 2 };

INLINE uint32_t bits_of(float value) {
    union {
        float value;
        uint32_t bits;
    } both = {value};
    return both.bits;
}

INLINE void v_seek(uint32_t row) {
    seek_dst(row);
    clear_row_counters();
}

INLINE void v_nop(void) { tensix(TT_SFPNOP()); }
INLINE void v_load_then(lreg_t to, uint32_t offset, advance_t then) { tensix(TT_SFPLOAD(to, AS_FP32, then, offset)); }
INLINE void v_load(lreg_t to, uint32_t offset) { v_load_then(to, offset, STAY); }
INLINE void v_store(lreg_t from, uint32_t offset, advance_t then) { tensix(TT_SFPSTORE(from, AS_FP32, then, offset)); }

INLINE void v_bits(lreg_t to, uint32_t bits) {
    enum { AS_BF16 = 0, LOWER_HALF = 10 };
    tensix(TT_SFPLOADI(to, AS_BF16, bits >> 16));
    if (!__builtin_constant_p(bits) || (bits & 0xFFFF)) tensix(TT_SFPLOADI(to, LOWER_HALF, bits & 0xFFFF));
}

INLINE void v_set(lreg_t to, float value) { v_bits(to, bits_of(value)); }

// Overwrites L0.
INLINE void v_program(lreg_t constant, uint32_t bits) {
    v_bits(L0, bits);
    tensix(TT_SFPCONFIG(0, constant, 0));
}

INLINE void v_mad(lreg_t to, lreg_t a, lreg_t b, lreg_t c) { tensix(TT_SFPMAD(a, b, c, to, 0)); }
INLINE void v_mul(lreg_t to, lreg_t a, lreg_t b) { tensix(TT_SFPMUL(a, b, ZERO, to, 0)); }
INLINE void v_add(lreg_t to, lreg_t a, lreg_t b) { tensix(TT_SFPADD(ONE, a, b, to, 0)); }
INLINE void v_sub(lreg_t to, lreg_t a, lreg_t b) { tensix(TT_SFPADD(ONE, a, b, to, NEGATE_ADDEND)); }

// Computes c - a b.
INLINE void v_negative_mad(lreg_t to, lreg_t a, lreg_t b, lreg_t c) { tensix(TT_SFPMAD(a, b, c, to, NEGATE_PRODUCT)); }

INLINE void v_copy(lreg_t to, lreg_t from) { tensix(TT_SFPMOV(0, from, to, 0)); }

// Until `v_end_if`, instructions act only on the lanes whose sign bit is set, or clear.
INLINE void v_if_negative(lreg_t value) { tensix(TT_SFPSETCC(0, value, 0, 0)); }
INLINE void v_if_not_negative(lreg_t value) { tensix(TT_SFPSETCC(0, value, 0, 4)); }
INLINE void v_end_if(void) { tensix(TT_SFPENCC(0, 0, 0, 0)); }

// These two sort a pair of registers, so `other` is lost unless it is a constant.
enum { SORT = 1 };
INLINE void v_max(lreg_t value, lreg_t other) { tensix(TT_SFPSWAP(0, value, other, SORT)); }
INLINE void v_min(lreg_t value, lreg_t other) { tensix(TT_SFPSWAP(0, other, value, SORT)); }

enum { FROM_IMMEDIATE = 1 };
INLINE void v_abs(lreg_t to, lreg_t from) { tensix(TT_SFPSETSGN(0, from, to, FROM_IMMEDIATE)); }

// `sign` keeps its sign and takes the magnitude of `from`.
INLINE void v_sign_onto(lreg_t sign, lreg_t from) { tensix(TT_SFPSETSGN(0, from, sign, 0)); }

// The mantissa of `from`, as a number from 1 up to 2.
INLINE void v_mantissa(lreg_t to, lreg_t from) { tensix(TT_SFPSETEXP(127, from, to, FROM_IMMEDIATE)); }

// `exponent` keeps its exponent and takes the mantissa of `from`.
INLINE void v_exponent_onto(lreg_t exponent, lreg_t from) {
    enum { FROM_EXPONENT = 2 };
    tensix(TT_SFPSETEXP(0, from, exponent, FROM_EXPONENT));
}

// The exponent field of `from`, with its bias, as a float.
INLINE void v_biased_exponent(lreg_t to, lreg_t from) {
    enum { KEEP_BIAS = 1 };
    tensix(TT_SFPEXEXP(0, from, to, KEEP_BIAS));
    tensix(TT_SFPCAST(to, to, 0));
}

// Shifts the bits left, or right by a negative amount.
INLINE void v_shift(lreg_t to, lreg_t from, int amount) {
    enum { FROM_OTHER_REGISTER = 4 };
    tensix(TT_SFPSHFT(amount & 0xFFF, from, to, FROM_IMMEDIATE | FROM_OTHER_REGISTER));
}

// value = from - value, as integers.
INLINE void v_subtract_from(lreg_t value, lreg_t from) {
    enum { SUBTRACT = 2, KEEP_FLAGS = 4 };
    tensix(TT_SFPIADD(0, from, value, SUBTRACT | KEEP_FLAGS));
}

INLINE void v_add_integer(lreg_t value, int addend) {
    enum { KEEP_FLAGS = 4 };
    tensix(TT_SFPIADD(addend & 0xFFF, value, value, FROM_IMMEDIATE | KEEP_FLAGS));
}

INLINE void v_not(lreg_t to, lreg_t from) { tensix(TT_SFPNOT(0, from, to, 0)); }
INLINE void v_and(lreg_t value, lreg_t other) { tensix(TT_SFPAND(0, other, value, 0)); }
INLINE void v_xor(lreg_t value, lreg_t other) { tensix(TT_SFPXOR(0, other, value, 0)); }

// The nearest integer to the magnitude, up to 65535.
INLINE void v_round_to_u16(lreg_t value) {
    enum { FP32_TO_U16 = 6 };
    tensix(TT_SFP_STOCH_RND(0, 0, 0, value, value, FP32_TO_U16));
}

// Moves each value one place along its row's eight lanes.
INLINE void v_rotate(lreg_t to, lreg_t from) {
    enum { ROTATE_LANES = 3 };
    tensix(TT_SFPSHFT2(0, from, to, ROTATE_LANES));
}

// Among L0 to L3, and among L4 to L7: row `j` of register `i` trades places with row `i` of register `j`.
INLINE void v_transpose(void) { tensix(TT_SFPTRANSP(0, 0, 0, 0)); }

// Two Newton steps take the table's 7 bits to full precision.
INLINE void v_reciprocal(lreg_t to, lreg_t from, lreg_t scratch) {
    tensix(TT_SFPARECIP(0, from, to, 0));
#pragma GCC unroll 2
    for (int step = 0; step < 2; step++) {
        v_negative_mad(scratch, from, to, ONE);
        v_mad(to, to, scratch, to);
    }
}

// Halving the bits of a float halves its logarithm to within 4%; three Newton steps do the rest. Uses L6 and L7.
INLINE void v_rsqrt(lreg_t to, lreg_t from) {
    enum { THREE_HALVES_OF_THE_BIAS = 0x5F375A86 };
    v_bits(L7, THREE_HALVES_OF_THE_BIAS);
    v_shift(to, from, -1);
    v_subtract_from(to, L7);
#pragma GCC unroll 3
    for (int step = 0; step < 3; step++) {
        v_mul(L6, from, to);
        v_set(L7, 0.5f);
        v_negative_mad(L6, L6, to, ONE);
        v_mul(L7, L7, to);
        v_mad(to, L6, L7, to);
    }
}

// A statistic is one vector for each group of four rows of a tile. Eight of them live in the last slot of the two
// halves, where they survive for a kernel that calls `dst_begin(WORKING_SLOTS)`.
INLINE uint32_t statistic_row(uint32_t index) {
    return index / 4 * HALF_ROWS + WORKING_SLOTS * SLOT_ROWS + index % 4 / 2 * STRIP_ROWS + index % 2 * ODD;
}

// The offset of a statistic from the start of T2's current half.
INLINE uint32_t statistic_offset(uint32_t index) { return (statistic_row(index) - dst_half) % DST_ROW_MODULUS; }

// On T0, T1 and T2, before a kernel's first statistic: writes both of those slots while T1 waits. A row that was
// cleared stays undefined if the vector unit writes it just as T1 clears any other.
INLINE void statistics_begin(void) {
    for (uint32_t half = 0; IS_T2 && half < 2; half++) {
        v_seek(half * HALF_ROWS + WORKING_SLOTS * SLOT_ROWS);
        v_bits(L0, 0);
#pragma GCC unroll 4
        for (uint32_t vector = 0; vector < 2 * SLOT_ROWS / GROUP_ROWS; vector++) v_store(L0, 0, NEXT_VECTOR);
    }
    dst_hand_back(0);
    dst_take_back(0);
}

// Runs the statement for two vectors, so that each fills the other's latency.
#define BOTH(i) _Pragma("GCC unroll 2") for (uint32_t i = 0; i < 2; i++)

// These two move an even and an odd vector: all of a group of rows. The store moves on to the next group.
INLINE void load_pair(lreg_t first, uint32_t offset) {
    BOTH(i) v_load(first + i, offset + i * ODD);
}

INLINE void store_pair(lreg_t first) {
    v_store(first, EVEN, STAY);
    v_store(first + 1, ODD, NEXT_GROUP);
}
