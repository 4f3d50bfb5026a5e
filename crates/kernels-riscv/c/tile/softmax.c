#include "softmax.h"

#include "floats.h"
#include "macro.h"

#if RISC_T2

// The exponential. Round `n`, the steps by which a score lies below zero, and shift it into a float's exponent and
// mantissa: `u` is then 2^n with straight lines between the powers of two, and its complement `e` is the same for
// -2^-n. Their product is a parabola in the mantissa, and `-e (BEND + e u)` is within 0.53% of a multiple of the curve.
//
// Weights reach the largest float at a score of zero. From there the curve folds back, since the shift drops the sign.
// Rounding saturates 128 doublings below, where a weight no longer counts, so nothing needs clamping. FLOOR takes all
// but a trace off that least weight, so that a masked key adds nothing. The straight form has no `u` to keep finite, so
// it saturates at a weight of zero.
//
// The scaling form moves all of that up by HEADROOM doublings for free, which keeps its offsets small.
#define HEADROOM 36.0f
#define BEND 12.88f
#define LEAST_E -0x1.00FFFEp1f
#define LEAST_U 0x1.FFp0f
#define FLOOR (LEAST_E * (BEND + LEAST_E * LEAST_U) * (1.0f - 0x1p-20f))

enum { STEP_BITS = __builtin_ctz(STEPS_PER_DOUBLING), FP32_TO_U16 = 6, FP32_TO_I16 = 7 };
enum { START_WEIGHT, FINISH_WEIGHT, KEEP_LARGER, RESCALE }; // macros
static const lreg_t FACTOR = L6, LARGEST = L7;
static const lreg_t SHIFT = L4, MARGIN = L5;
// These are negative for as long as every score has been: in the current tiles, and in each of the two lanes.
static const lreg_t SIGNS = L7, LANE_SIGNS = L4;
// Only the scaling form has a scale, and only the straight one flips the bits below the sign.
static const lreg_t SCALE = C0, INFINITE = C0, TOP = C1, MINUS_BEND = C2, MAGNITUDE_BITS = C2;

enum { REPLAY_START = PACK_REPLAY_LENGTH, REPLAY_LENGTH = 16 };

static bool with_macros;
static exponential_t form;

INLINE uint32_t round_to_steps(exponential_t of_form, lreg_t value) {
    return TT_SFP_STOCH_RND(0, 0, 0, value, value, of_form == EXPONENTIAL_STRAIGHT ? FP32_TO_U16 : FP32_TO_I16);
}

INLINE uint32_t shift_into_float(lreg_t value) {
    return TT_SFPSHFT(MANTISSA_BITS - STEP_BITS, 0, value, FROM_IMMEDIATE);
}

// What the load of a score schedules. `weights_begin` has the rest of each form.
INLINE void schedule_weights(void) {
    if (form == EXPONENTIAL_SCALING) {
        set_template(TEMPLATE0, TT_SFPMAD(SCALE, 0, TOP, 0, NEGATE_PRODUCT));
        set_template(TEMPLATE1, round_to_steps(EXPONENTIAL_SCALING, L0));
        set_sequence(START_WEIGHT, schedule(MAD_PART, TEMPLATE0, 1, LOADED_AS_B) |
                                       schedule(ROUNDING_PART, TEMPLATE1, 3, LOADED_AS_C) |
                                       schedule(SIMPLE_PART, TEMPLATE2, 5, LOADED_AS_B));
        set_sequence(FINISH_WEIGHT,
                     schedule(MAD_PART, TEMPLATE3, 6, LOADED_AS_B) | schedule(STORE_PART, SCHEDULE_STORE, 8, 0));
    } else if (form == EXPONENTIAL_CURVED) {
        set_template(TEMPLATE0, TT_SFPMAD(FACTOR, 0, MINUS_BEND, 0, NEGATE_PRODUCT));
        set_template(TEMPLATE1, round_to_steps(EXPONENTIAL_CURVED, L0));
        set_sequence(START_WEIGHT, schedule(ROUNDING_PART, TEMPLATE1, 1, LOADED_AS_C) |
                                       schedule(SIMPLE_PART, TEMPLATE2, 2, LOADED_AS_B) |
                                       schedule(MAD_PART, TEMPLATE0, 4, LOADED_AS_B) |
                                       schedule(STORE_PART, SCHEDULE_STORE, 8, 0));
    } else {
        set_template(TEMPLATE0, TT_SFPXOR(0, MAGNITUDE_BITS, 0, 0));
        set_template(TEMPLATE1, round_to_steps(EXPONENTIAL_STRAIGHT, L0));
        set_sequence(START_WEIGHT, schedule(ROUNDING_PART, TEMPLATE1, 1, LOADED_AS_C) |
                                       schedule(SIMPLE_PART, TEMPLATE0, 3, LOADED_AS_B) |
                                       schedule(STORE_PART, SCHEDULE_STORE, 4, 0));
    }
}

void softmax_begin(exponential_t exponential, uint32_t scale, bool macros) {
    with_macros = macros;
    form = exponential;
    v_program(SCALE, form == EXPONENTIAL_SCALING ? scale : bits_of(__builtin_inff()));
    v_program(TOP, bits_of(HEADROOM * STEPS_PER_DOUBLING));
    v_program(MINUS_BEND, form == EXPONENTIAL_STRAIGHT ? INT32_MAX : bits_of(-BEND));
    v_program(C3, bits_of(FLOOR));
    if (!macros) return;
    macro_begin();
    schedule_weights();
    set_template(TEMPLATE3, TT_SFPMAD(FACTOR, 0, C3, 0, 0));
    set_sequence(KEEP_LARGER, schedule(SIMPLE_PART, TEMPLATE2, 1, LOADED_AS_B));
    set_sequence(RESCALE, schedule(MAD_PART, TEMPLATE3, 1, LOADED_AS_B) | schedule(STORE_PART, SCHEDULE_STORE, 3, 0));
}

// After a walk through one group of rows in `tiles` slots, REWIND goes to the first slot's next group.
INLINE void set_rewind(uint32_t tiles) {
    set_address_modifier(REWIND, 0,
                         FIELD(THREAD_ADDR_MOD_DST_SEC0_DestIncr, (GROUP_ROWS - tiles * SLOT_ROWS) % DST_ROW_MODULUS));
}

// The buffer holds one group of rows of two slots. A comparison takes two cycles.
void maxima_begin(void) {
    if (with_macros) set_template(TEMPLATE2, TT_SFPSWAP(0, LARGEST, 0, SORT));
    record_replay(REPLAY_START, REPLAY_LENGTH);
    for (uint32_t strip = 0; strip < REPLAY_LENGTH / 4; strip++) {
        BOTH(i) {
            if (with_macros) {
                v_load_macro(KEEP_LARGER, L0 + i, i * ODD, i ? NEXT_STRIP : STAY);
                v_nop();
            } else {
                v_load_then(L0, i * ODD, i ? NEXT_STRIP : STAY);
                v_max(LARGEST, L0);
            }
        }
    }
}

void track_maxima(uint32_t q, uint32_t tiles, bool first) {
    const uint32_t maxima = statistic_offset(q);
    const uint32_t start = TT_SFPLOAD(LARGEST, AS_FP32, STAY, first ? 0 : maxima);
    const uint32_t end = TT_SFPSTORE(LARGEST, AS_FP32, REWIND, (maxima - tiles * SLOT_ROWS) % DST_ROW_MODULUS);
    v_seek(dst_half);
    set_rewind(tiles);
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        tensix(start);
        if (tiles & 2) replay(REPLAY_START, REPLAY_LENGTH);
        if (tiles & 1) replay(REPLAY_START, REPLAY_LENGTH / 2);
        v_nop();
        tensix(end);
    }
}

void offsets_begin(uint32_t shift, bool errs_upwards) {
    v_bits(SHIFT, shift);
    v_set(MARGIN, errs_upwards ? 0x1p-7f : 0.0f);
}

// Fills the current group of rows of the first slot with offsets. L0 holds each lane's largest score.
INLINE void store_offsets(void) {
#pragma GCC unroll 3
    for (uint32_t lanes = 1; lanes < ROW_LANES; lanes *= 2) {
#pragma GCC unroll 4
        for (uint32_t moved = 0; moved < lanes; moved++) v_rotate(L1, moved ? L1 : L0);
        v_max(L0, L1);
    }
    v_negative_mad(L0, L0, ONE, SHIFT);
    v_abs(L1, L0);
    v_mad(L0, L1, MARGIN, L0);
    BOTH(strip) {
        v_store(L0, strip * STRIP_ROWS + EVEN, STAY);
        v_store(L0, strip * STRIP_ROWS + ODD, strip ? NEXT_GROUP : STAY);
    }
}

void maxima_to_offsets(uint32_t q) {
    const uint32_t maxima = statistic_offset(q);
    v_seek(dst_half);
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        v_load(L0, maxima);
        store_offsets();
    }
}

void scores_to_offsets(void) {
    v_seek(dst_half);
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        load_pair(L0, 0);
        load_pair(L2, STRIP_ROWS);
#pragma GCC unroll 3
        for (lreg_t other = L1; other <= L3; other++) v_max(L0, other);
        store_offsets();
    }
}

// Leaves `e`, and in FACTOR what makes a weight of it.
INLINE void bend(lreg_t e, lreg_t u) {
    v_not(e, u);
    v_negative_mad(FACTOR, e, u, MINUS_BEND);
}

INLINE void clear_signs(lreg_t signs) { v_set(signs, -1.0f); }

// Does what an AND would, on the part of the vector unit that has time for it: infinities of both signs make a
// positive NaN.
INLINE void note_sign(lreg_t score) { v_mad(SIGNS, score, INFINITE, SIGNS); }

// Instructions for each vector, with macros and without.
enum { SCALING_STEPS = 5, CURVED_STEPS = 4, STRAIGHT_STEPS = 3 };
enum { PLAIN_SCALING_STEPS = 9, PLAIN_CURVED_STEPS = 8, PLAIN_STRAIGHT_STEPS = 6 };

static void record_without_macros(void) {
    record_replay(REPLAY_START, form == EXPONENTIAL_SCALING  ? PLAIN_SCALING_STEPS
                                : form == EXPONENTIAL_CURVED ? PLAIN_CURVED_STEPS
                                                             : PLAIN_STRAIGHT_STEPS);
    v_load(L0, 0);
    v_and(SIGNS, L0);
    if (form == EXPONENTIAL_SCALING) v_negative_mad(L0, SCALE, L0, TOP);
    tensix(round_to_steps(form, L0));
    tensix(shift_into_float(L0));
    if (form == EXPONENTIAL_STRAIGHT) {
        v_xor(L0, MAGNITUDE_BITS);
    } else {
        bend(L2, L0);
        v_mad(L0, FACTOR, L2, C3);
    }
    v_store(L0, 0, NEXT_VECTOR);
}

void weights_begin(void) {
    BOTH(lane) clear_signs(LANE_SIGNS + lane);
    clear_signs(SIGNS);
    if (!with_macros) {
        record_without_macros();
        return;
    }
    set_template(TEMPLATE2, shift_into_float(L0));
    if (form == EXPONENTIAL_SCALING) {
        // The second and third instructions belong to the vector before. The second load gives the score again for
        // its sign, and names the register in which they then leave `e`.
        record_replay(REPLAY_START, 2 * SCALING_STEPS);
        BOTH(i) {
            v_load_macro(START_WEIGHT, L0 + i, 0, STAY);
            bend(L3 - i, L1 - i);
            v_load_macro(FINISH_WEIGHT, L2 + i, 0, NEXT_VECTOR);
            v_and(SIGNS, L2 + i);
        }
    } else if (form == EXPONENTIAL_CURVED) {
        // Here FACTOR holds `e`. The third instruction finishes the vector before.
        record_replay(REPLAY_START, 4 * CURVED_STEPS);
#pragma GCC unroll 4
        for (lreg_t own = L0; own <= L3; own++) {
            const lreg_t before = (own + 3) % 4;
            v_load_macro(START_WEIGHT, own, 0, NEXT_VECTOR);
            note_sign(own);
            v_mad(before, before, FACTOR, C3);
            v_not(FACTOR, own);
        }
    } else {
        record_replay(REPLAY_START, 4 * STRAIGHT_STEPS);
#pragma GCC unroll 4
        for (lreg_t own = L0; own <= L3; own++) {
            v_load_macro(START_WEIGHT, own, 0, NEXT_VECTOR);
            note_sign(own);
            tensix(shift_into_float(own));
        }
    }
}

enum { TILE_VECTORS = 2 * SLOT_ROWS / GROUP_ROWS };

// The replay buffer holds so many `vectors`.
INLINE void replay_weights(uint32_t tiles, uint32_t vectors, uint32_t steps) {
    do {
#pragma GCC unroll 16
        for (uint32_t done = 0; done < TILE_VECTORS; done += vectors) replay(REPLAY_START, vectors * steps);
    } while (--tiles);
}

// Each form ends with what the last vector lacks, and with enough instructions to bring on its store.
void scores_to_weights(uint32_t lane, uint32_t slot, uint32_t tiles) {
    const uint32_t keep_signs = TT_SFPAND(0, SIGNS, LANE_SIGNS + lane, 0);
    v_seek(slot * SLOT_ROWS);
    if (!with_macros) {
        // ttsim's queue overflows on a long run of instructions that are not constant.
        for (uint32_t left = tiles * TILE_VECTORS; left; left--) {
            if (form == EXPONENTIAL_SCALING) replay(REPLAY_START, PLAIN_SCALING_STEPS);
            if (form == EXPONENTIAL_CURVED) replay(REPLAY_START, PLAIN_CURVED_STEPS);
            if (form == EXPONENTIAL_STRAIGHT) replay(REPLAY_START, PLAIN_STRAIGHT_STEPS);
        }
        tensix(keep_signs);
        clear_signs(SIGNS);
    } else if (form == EXPONENTIAL_CURVED) {
        replay_weights(tiles, 4, CURVED_STEPS);
        v_nop();
        tensix(keep_signs);
        v_mad(L3, L3, FACTOR, C3);
        clear_signs(SIGNS);
        v_nop();
    } else if (form == EXPONENTIAL_STRAIGHT) {
        replay_weights(tiles, 4, STRAIGHT_STEPS);
        v_nop();
        tensix(keep_signs);
        clear_signs(SIGNS);
    } else {
        replay_weights(tiles, 2, SCALING_STEPS);
        v_nop();
        bend(L3, L1);
        tensix(keep_signs);
        clear_signs(SIGNS);
        BOTH(idle) v_nop();
    }
}

void mark_overflow(uint32_t lane, uint32_t row) {
    v_seek(dst_half + row);
    v_bits(L0, (OVERFLOW_MARK + (4 << 7)) << 16); // sixteen times as large
    v_if_not_negative(LANE_SIGNS + lane);
    v_store(L0, EVEN, STAY);
    v_end_if();
    clear_signs(LANE_SIGNS + lane);
}

// Multiplies by FACTOR one slot's vectors in the current group of rows.
INLINE void rescale(bool macros) {
#pragma GCC unroll 4
    for (uint32_t i = 0; i < 4; i++) {
        const advance_t then = i % 2 ? NEXT_STRIP : STAY;
        if (macros) {
            v_load_macro(RESCALE, L0 + i, i % 2 * ODD, then);
        } else {
            v_load(L0, i % 2 * ODD);
            v_mad(L0, FACTOR, L0, C3);
            v_store(L0, i % 2 * ODD, then);
        }
    }
}

INLINE void divide_groups(uint32_t lane, uint32_t tiles, bool macros, bool in_last_strip) {
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        const uint32_t before = DST_ROW_MODULUS + GROUP_ROWS - STRIP_ROWS;
        v_load(L0, in_last_strip ? before : GROUP_ROWS);
        v_load_then(L1, in_last_strip ? before : GROUP_ROWS + STRIP_ROWS, REWIND);
        v_add(L0, L0, L1);
        v_bits(L2, OVERFLOW_MARK << 16);
        // One Newton step takes the table's 7 bits to 14, which is enough for bf16.
        tensix(TT_SFPARECIP(0, L0, L1, 0));
        v_sub(L2, L0, L2);
        v_negative_mad(L0, L0, L1, ONE);
        v_mul(L1, L1, L7);
        v_and(LANE_SIGNS + lane, L2);
        v_mad(FACTOR, L1, L0, L1);
#pragma GCC unroll 2
        for (uint32_t tile = 0; tile < tiles; tile++) rescale(macros);
    }
}

void normalise_by_total(uint32_t lane, uint32_t tiles, uint32_t gain, bool in_last_strip) {
    v_seek(dst_half + tiles * SLOT_ROWS - GROUP_ROWS);
    set_rewind(tiles);
    v_bits(L7, gain);
    v_program(C3, 0); // the macros share a template with the weights
    // T2's branches would set the pace, so the usual head size gets a loop without any.
    if (!with_macros) {
        divide_groups(lane, tiles, false, in_last_strip);
    } else if (tiles == 2 && !in_last_strip) {
        divide_groups(lane, 2, true, false);
    } else {
        divide_groups(lane, tiles, true, in_last_strip);
    }
#pragma GCC unroll 3
    for (uint32_t idle = 0; idle < 3; idle++) v_nop();
    v_program(C3, bits_of(FLOOR));
    clear_signs(SIGNS);
}

#endif
