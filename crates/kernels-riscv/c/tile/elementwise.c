#include "elementwise.h"

#include "floats.h"
#include "sfpu.h"

#if RISC_T2

// The rows of Dst that the current op covers.
static uint32_t rows;

// Ops that large tensors meet work on an even and an odd vector at once.
#define EACH_PAIR() for (uint32_t pair = rows / GROUP_ROWS; pair; pair--)
#define EACH_VECTOR() for (uint32_t vector = 2 * rows / GROUP_ROWS; vector; vector--)

// EACH_PAIR for a statement of `length` instructions. The replay buffer repeats them, so that T2 gets ahead and has
// prepared the packer by the time they end.
#define REPLAY_PAIRS(length)                                                                                           \
    for (bool first = (run_and_record(PACK_REPLAY_LENGTH, length), true); first; first = replay_pairs(length))

INLINE bool replay_pairs(uint32_t length) {
    for (uint32_t pair = rows / GROUP_ROWS; pair > 1; pair--) replay(PACK_REPLAY_LENGTH, length);
    return false;
}

// Adding this to a float below 2^22 leaves the nearest integer in the low bits.
#define ROUNDER 12582912.0f
#define LOG2_E 1.44269504f

void vector_boot(void) {
    enum { FLAGS_ON_AND_TRUE = 3, FROM_IMMEDIATES = 10, LANE_CONFIG = 15 };
    tensix(TT_SFPENCC(FLAGS_ON_AND_TRUE, 0, 0, FROM_IMMEDIATES));
    tensix(TT_SFPCONFIG(0, LANE_CONFIG, FROM_IMMEDIATE));
    set_address_modifier(STAY, 0, 0);
    set_address_modifier(NEXT_VECTOR, 0, FIELD(THREAD_ADDR_MOD_DST_SEC0_DestIncr, ODD));
    set_address_modifier(NEXT_GROUP, 0, FIELD(THREAD_ADDR_MOD_DST_SEC0_DestIncr, GROUP_ROWS));
    set_address_modifier(NEXT_STRIP, 0, FIELD(THREAD_ADDR_MOD_DST_SEC0_DestIncr, STRIP_ROWS));
}

static void affine(uint32_t scale, uint32_t offset) {
    v_bits(L2, scale);
    v_bits(L3, offset);
    REPLAY_PAIRS(6) {
        load_pair(L0, 0);
        BOTH(i) v_mad(L0 + i, L0 + i, L2, L3);
        store_pair(L0);
    }
}

INLINE void limit(uint32_t bound, bool from_below) {
    v_program(C0, bound);
    EACH_PAIR() {
        load_pair(L0, 0);
        BOTH(i) {
            if (from_below) {
                v_max(L0 + i, C0);
            } else {
                v_min(L0 + i, C0);
            }
        }
        store_pair(L0);
    }
}

// The cubics whose eighth powers are the normal tail and that of the tanh approximation, highest power first.
static const float NORMAL_TAIL[] = {0.005424f, -0.040856f, -0.086321f, 0.916112f};
static const float TANH_TAIL[] = {0.004652f, -0.038596f, -0.088074f, 0.916487f};

// relu(x) - |x| tail(|x|). From C0 on, the second term counts for nothing.
INLINE void gelu(const float cubic[4]) {
    v_program(C0, bits_of(4.767517f));
    v_program(C1, bits_of(cubic[0]));
    v_program(C2, bits_of(cubic[1]));
    v_program(C3, bits_of(cubic[2]));
    v_set(L6, cubic[3]);
    REPLAY_PAIRS(24) {
        load_pair(L0, 0);
        BOTH(i) v_abs(L2 + i, L0 + i);
        BOTH(i) v_min(L2 + i, C0);
        BOTH(i) v_max(L0 + i, ZERO);
        BOTH(i) v_mad(L4 + i, L2 + i, C1, C2);
        BOTH(i) v_mad(L4 + i, L4 + i, L2 + i, C3);
        BOTH(i) v_mad(L4 + i, L4 + i, L2 + i, L6);
        BOTH(i) v_mul(L4 + i, L4 + i, L4 + i);
        BOTH(i) v_mul(L4 + i, L4 + i, L4 + i);
        BOTH(i) v_mul(L4 + i, L4 + i, L4 + i);
        BOTH(i) v_negative_mad(L0 + i, L2 + i, L4 + i, L0 + i);
        store_pair(L0);
    }
}

INLINE void binary(operation_t operation, uint32_t operand) {
    REPLAY_PAIRS(8) {
        load_pair(L0, 0);
        load_pair(L2, operand);
        BOTH(i) {
            if (operation == OPERATION_ADD) v_add(L0 + i, L0 + i, L2 + i);
            if (operation == OPERATION_SUBTRACT) v_sub(L0 + i, L0 + i, L2 + i);
            if (operation == OPERATION_SUBTRACT_FROM) v_sub(L0 + i, L2 + i, L0 + i);
            if (operation == OPERATION_MULTIPLY) v_mul(L0 + i, L0 + i, L2 + i);
            if (operation == OPERATION_MAXIMUM) v_max(L0 + i, L2 + i);
            if (operation == OPERATION_MINIMUM) v_min(L0 + i, L2 + i);
        }
        store_pair(L0);
    }
}

static void multiply_add(uint32_t factor, uint32_t addend) {
    REPLAY_PAIRS(10) {
        load_pair(L0, 0);
        load_pair(L2, factor);
        load_pair(L4, addend);
        BOTH(i) v_mad(L0 + i, L0 + i, L2 + i, L4 + i);
        store_pair(L0);
    }
}

// Even columns are real parts and odd ones imaginary, which is just how Dst hands them out.
static void rotate(uint32_t table) {
    REPLAY_PAIRS(10) {
        load_pair(L0, 0);
        load_pair(L2, table);
        BOTH(i) v_mul(L4 + i, L0 + i, L2);
        v_negative_mad(L4, L1, L3, L4);
        v_mad(L5, L0, L3, L5);
        store_pair(L4);
    }
}

// sum = sum * x + coefficient. Uses L7.
INLINE void horner(lreg_t sum, lreg_t x, float coefficient) {
    v_set(L7, coefficient);
    v_mad(sum, sum, x, L7);
}

// L0 = 2^L0 + addend: a power of two times a series in what is left. Uses L1, L2 and L7.
INLINE void power_of_two(lreg_t addend) {
    v_nop();
    v_max(L0, C0);
    v_min(L0, C1);
    v_add(L1, L0, C3);
    v_sub(L2, L1, C3);
    v_sub(L0, L0, L2);
    v_shift(L1, L1, MANTISSA_BITS);
    v_set(L2, 1.3333558e-3f);
    horner(L2, L0, 9.6181291e-3f);
    horner(L2, L0, 5.5504109e-2f);
    horner(L2, L0, 0.24022651f);
    horner(L2, L0, 0.69314718f);
    v_mad(L2, L2, L0, ONE);
    v_mad(L0, L2, L1, addend);
}

INLINE void prepare_powers(float highest, uint32_t factor) {
    v_program(C0, bits_of(-EXPONENT_BIAS));
    v_program(C1, bits_of(highest));
    v_program(C2, factor);
    v_program(C3, bits_of(ROUNDER + EXPONENT_BIAS));
}

static void exponential(void) {
    prepare_powers(EXPONENT_BIAS, bits_of(LOG2_E));
    EACH_VECTOR() {
        v_load(L0, 0);
        v_mul(L0, L0, C2);
        power_of_two(ZERO);
        v_store(L0, 0, NEXT_VECTOR);
    }
}

// 1 / (1 + 2^(linear x + cubic x^3)), times x if `gated`.
INLINE void logistic(uint32_t linear, uint32_t cubic, bool gated) {
    prepare_powers(125, linear); // the reciprocal's table ends at 2^126
    v_bits(L5, cubic);
    EACH_VECTOR() {
        v_load(L4, 0);
        if (gated) {
            v_mul(L0, L4, L5);
            v_mad(L0, L0, L4, C2);
        }
        v_mul(L0, L4, gated ? L0 : C2);
        power_of_two(ONE);
        v_reciprocal(L1, L0, L2);
        if (gated) v_mul(L1, L1, L4);
        v_store(L1, 0, NEXT_VECTOR);
    }
}

// x / (1 + 2^(factor x)), with a shorter series and one Newton step: enough for a bf16 result.
static void swish(uint32_t factor) {
    prepare_powers(125, factor);
    v_set(L6, 0.69328f);
    v_set(L7, 0.05501f);
    EACH_PAIR() {
        load_pair(L0, 0);
        BOTH(i) v_mul(L0 + i, L0 + i, C2);
        BOTH(i) v_max(L0 + i, C0);
        BOTH(i) v_min(L0 + i, C1);
        BOTH(i) v_add(L2 + i, L0 + i, C3);
        BOTH(i) v_sub(L4 + i, L2 + i, C3);
        BOTH(i) v_sub(L0 + i, L0 + i, L4 + i);
        BOTH(i) v_shift(L2 + i, L2 + i, MANTISSA_BITS);
        BOTH(i) v_set(L4 + i, 0.2421875f);
        BOTH(i) v_mad(L4 + i, L0 + i, L7, L4 + i);
        BOTH(i) v_mad(L4 + i, L4 + i, L0 + i, L6);
        BOTH(i) v_mad(L4 + i, L4 + i, L0 + i, ONE);
        BOTH(i) v_mad(L4 + i, L4 + i, L2 + i, ONE);
        load_pair(L0, 0);
        BOTH(i) tensix(TT_SFPARECIP(0, L4 + i, L2 + i, 0));
        BOTH(i) v_negative_mad(L4 + i, L4 + i, L2 + i, ONE);
        BOTH(i) v_mul(L0 + i, L0 + i, L2 + i);
        BOTH(i) v_mad(L0 + i, L0 + i, L4 + i, L0 + i);
        store_pair(L0);
    }
}

static void absolute(void) {
    EACH_PAIR() {
        load_pair(L0, 0);
        BOTH(i) v_abs(L0 + i, L0 + i);
        store_pair(L0);
    }
}

// Adding and taking away 2^23 rounds what is smaller to a whole number; what is larger is whole already.
static void floor_of(void) {
    v_program(C0, bits_of(HIDDEN_BIT));
    EACH_VECTOR() {
        v_load(L0, 0);
        v_abs(L1, L0);
        v_copy(L2, L1);
        v_min(L2, C0);
        v_sub(L1, L1, L2);
        v_add(L2, L2, C0);
        v_sub(L2, L2, C0);
        v_add(L1, L1, L2);
        v_copy(L2, L0);
        v_sign_onto(L2, L1);
        v_sub(L0, L0, L2);
        v_add(L0, L0, ZERO); // a negative zero becomes positive
        v_if_negative(L0);
        v_sub(L2, L2, ONE);
        v_end_if();
        v_store(L2, 0, NEXT_VECTOR);
    }
}

// ln(x), or with `signed_log` sign(x) ln(1 + |x|): the exponent, plus 2 atanh((m - 1) / (m + 1)) for m near 1.
INLINE void logarithm(bool signed_log) {
    v_program(C0, bits_of(1.41421356f));
    v_program(C1, bits_of(0.69314718f));
    v_program(C2, bits_of(-EXPONENT_BIAS));
    EACH_VECTOR() {
        v_load(L6, 0);
        v_abs(L0, L6);
        v_mad(L0, L0, C0, signed_log ? C0 : ZERO);
        v_biased_exponent(L1, L0);
        v_mantissa(L0, L0); // m times the root of two
        v_add(L2, L0, C0);
        v_sub(L0, L0, C0);
        v_reciprocal(L3, L2, L4);
        v_mul(L0, L0, L3);
        v_add(L1, L1, C2);
        v_mul(L2, L0, L0);
        v_set(L3, 2.0f / 7);
        horner(L3, L2, 2.0f / 5);
        horner(L3, L2, 2.0f / 3);
        horner(L3, L2, 2.0f);
        v_mul(L0, L0, L3);
        v_mad(L0, L1, C1, L0);
        if (signed_log) v_sign_onto(L6, L0);
        v_store(signed_log ? L6 : L0, 0, NEXT_VECTOR);
    }
}

// Takes away the nearest multiple of pi, in two parts so that the first is exact; an odd one flips the sign.
static void sine(void) {
    v_program(C0, bits_of(0.31830989f));
    v_program(C1, bits_of(ROUNDER));
    v_program(C2, bits_of(3.140625f));
    v_program(C3, bits_of(9.6765359e-4f));
    EACH_VECTOR() {
        v_load(L0, 0);
        v_mad(L1, L0, C0, C1);
        v_sub(L2, L1, C1);
        v_negative_mad(L0, L2, C2, L0);
        v_negative_mad(L0, L2, C3, L0);
        v_shift(L1, L1, 31);
        v_xor(L0, L1);
        v_mul(L2, L0, L0);
        v_set(L3, 1.0f / 362880);
        horner(L3, L2, -1.0f / 5040);
        horner(L3, L2, 1.0f / 120);
        horner(L3, L2, -1.0f / 6);
        v_mad(L3, L3, L2, ONE);
        v_mul(L0, L0, L3);
        v_store(L0, 0, NEXT_VECTOR);
    }
}

INLINE void inverse(bool of_root) {
    EACH_VECTOR() {
        v_load(L0, 0);
        if (of_root) {
            v_rsqrt(L1, L0);
        } else {
            v_reciprocal(L1, L0, L2);
        }
        v_store(L1, 0, NEXT_VECTOR);
    }
}

static void divide(uint32_t operand) {
    EACH_VECTOR() {
        v_load(L0, operand);
        v_reciprocal(L1, L0, L2);
        v_load(L0, 0);
        v_mul(L0, L0, L1);
        v_store(L0, 0, NEXT_VECTOR);
    }
}

// With `keeps`, x where y > 0, and else one where x > y. The rest is zero.
static void compare(uint32_t operand, bool keeps) {
    EACH_VECTOR() {
        v_load(L0, 0);
        v_load(L1, operand);
        if (keeps) {
            v_sub(L1, ZERO, L1);
        } else {
            v_sub(L1, L1, L0);
            v_copy(L0, ONE);
        }
        v_add(L1, L1, ZERO); // a negative zero becomes positive
        v_copy(L2, ZERO);
        v_if_negative(L1);
        v_copy(L2, L0);
        v_end_if();
        v_store(L2, 0, NEXT_VECTOR);
    }
}

pack_mode_t run_fused_ops(const fused_ops_t *ops, uint32_t slots, uint32_t operand_stride) {
    rows = slots * SLOT_ROWS;
    for (const elementwise_op_t *op = ops->list; op < ops->list + ops->count; op++) {
        const uint32_t operand = op->operand * operand_stride * SLOT_ROWS;
        v_seek(dst_half);
        switch ((enum operation)op->operation) { // with the cast, the compiler asks for a case for every operation
        case OPERATION_AFFINE: affine(op->constants[0], op->constants[1]); break;
        case OPERATION_AT_LEAST: limit(op->constants[0], true); break;
        case OPERATION_AT_MOST: limit(op->constants[0], false); break;
        case OPERATION_GELU: gelu(NORMAL_TAIL); break;
        case OPERATION_GELU_TANH: gelu(TANH_TAIL); break;
        case OPERATION_SIGMOID: logistic(bits_of(-LOG2_E), 0, false); break;
        case OPERATION_GATED: logistic(op->constants[0], op->constants[1], true); break;
        case OPERATION_SWISH: swish(op->constants[0]); break;
        case OPERATION_ABS: absolute(); break;
        case OPERATION_FLOOR: floor_of(); break;
        case OPERATION_EXP: exponential(); break;
        case OPERATION_LOG: logarithm(false); break;
        case OPERATION_SIGNED_LOG: logarithm(true); break;
        case OPERATION_SIN: sine(); break;
        case OPERATION_RECIPROCAL: inverse(false); break;
        case OPERATION_RSQRT: inverse(true); break;
        case OPERATION_ADD: binary(OPERATION_ADD, operand); break;
        case OPERATION_SUBTRACT: binary(OPERATION_SUBTRACT, operand); break;
        case OPERATION_SUBTRACT_FROM: binary(OPERATION_SUBTRACT_FROM, operand); break;
        case OPERATION_MULTIPLY: binary(OPERATION_MULTIPLY, operand); break;
        case OPERATION_MAXIMUM: binary(OPERATION_MAXIMUM, operand); break;
        case OPERATION_MINIMUM: binary(OPERATION_MINIMUM, operand); break;
        case OPERATION_DIVIDE: divide(operand); break;
        case OPERATION_GREATER: compare(operand, false); break;
        case OPERATION_KEEP: compare(operand, true); break;
        case OPERATION_ROTATE: rotate(operand); break;
        case OPERATION_MULTIPLY_ADD: multiply_add(operand, operand + operand_stride * SLOT_ROWS); break;
        }
    }
    return ops->relu ? RECTIFY : OVERWRITE;
}

#endif
