// Layer norm and RMS norm, in fp32 throughout.
//
// A tile takes rows of tiles and streams each twice: once for the sums of its values and their squares, and once to
// normalise it. So a row may have any length.
#include "tile/ring.h"
#include "tile/sfpu.h"
#include "tile/tensor.h"

enum { INPUT, PARAMETERS, OUT };
enum { SUMS, SQUARES, SHIFTS = SUMS, SCALES = SQUARES }; // statistics in the first pass, and in the second
enum { PARAMETER_SLOT = 2 };                             // the slots before it hold the input

INLINE span_t own_rows(const norm_args_t *args) { return share(args->x.rows, self.tiles, self.index); }

static void feed(const norm_args_t *args, span_t rows) {
    const tensor_t *x = &args->x;
    ring_t input = ring_open(&args->input_ring, INPUT);
    for (uint32_t pass = 0; pass < 2 * rows.count; pass++) {
        EACH_CHUNK(chunk, NORM_CHUNK, args->x.cols) {
            uint32_t page = page_of(x, rows.first + pass / 2, chunk.first);
            uint32_t end = read_pages(x, page, 1, chunk.count, ring_reserve(&input));
            noc_wait_reads();
            if (args->ragged_cols && pass % 2 == 0 && chunk.first + chunk.count == x->cols)
                zero_padding_cols(end - x->page_bytes, x->page_bytes, args->ragged_cols);
            ring_publish(&input);
        }
    }
}

static void read_parameters_and_write(const norm_args_t *args, span_t rows) {
    ring_t parameters = ring_open(&args->parameters_ring, PARAMETERS), out = ring_open(&args->out_ring, OUT);
    read_pages(&args->parameters, 0, 1, args->parameters.cols, ring_reserve(&parameters));
    noc_wait_reads();
    ring_publish(&parameters);
    for (uint32_t row = rows.first; row < rows.first + rows.count; row++) {
        EACH_CHUNK(chunk, NORM_CHUNK, args->x.cols) {
            write_pages(&args->out, page_of(&args->out, row, chunk.first), 1, chunk.count, ring_wait(&out));
            noc_wait_writes();
            ring_release(&out);
        }
    }
}

static void add_to_sums(uint32_t tiles, bool first) {
    const uint32_t sums = statistic_offset(SUMS), squares = statistic_offset(SQUARES);
    v_seek(dst_half);
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        first ? v_set(L0, 0) : v_load(L0, sums);
        first ? v_set(L1, 0) : v_load(L1, squares);
#pragma GCC unroll 3
        for (uint32_t slot = 0; slot < WORKING_SLOTS; slot++) {
            if (slot < tiles)
                EACH_VECTOR_OF_GROUP(slot, offset) {
                    v_load(L2, offset);
                    v_add(L0, L0, L2);
                    v_mad(L1, L2, L2, L1);
                }
        }
        v_store(L0, sums, STAY);
        v_store(L1, squares, NEXT_GROUP);
    }
}

static void sums_to_scales(const norm_args_t *args) {
    const uint32_t squares = statistic_row(SQUARES) - statistic_row(SUMS);
    v_program(C0, args->mean_factor);
    v_program(C1, args->square_factor);
    v_program(C2, args->epsilon);
    v_seek(statistic_row(SUMS));
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        BOTH(i) v_load(L0 + i, i * squares);
        BOTH(i) v_load(L2 + i, i * squares);
        for (uint32_t lane = 1; lane < ROW_LANES; lane++) {
            BOTH(i) v_rotate(L2 + i, L2 + i);
            BOTH(i) v_add(L0 + i, L0 + i, L2 + i);
        }
        v_mul(L0, L0, C0);
        v_mul(L1, L1, C1);
        v_negative_mad(L1, L0, L0, L1);
        v_nop();
        v_max(L1, ZERO); // rounding can take a constant row's variance below zero
        v_add(L1, L1, C2);
        v_rsqrt(L2, L1);
        v_negative_mad(L0, L0, L2, ZERO);
        v_store(L0, 0, STAY);
        v_store(L2, squares, NEXT_GROUP);
    }
}

// A tile of parameters serves four columns of tiles: for each, four equal rows of weights and four of biases.
static void normalise(uint32_t slot, uint32_t col) {
    for (uint32_t strip = 0; strip < SLOT_ROWS; strip += STRIP_ROWS) {
        const uint32_t values = slot * SLOT_ROWS + strip;
        const uint32_t weights =
            PARAMETER_SLOT * SLOT_ROWS + strip + col % NORM_COLS_PER_PARAMETER_TILE * 2 * GROUP_ROWS;
        const uint32_t scales = (statistic_offset(SCALES) - values) % DST_ROW_MODULUS;
        const uint32_t shifts = (statistic_offset(SHIFTS) - values) % DST_ROW_MODULUS;
        v_seek(dst_half + weights);
        BOTH(i) v_load(L4 + i, i * ODD);
        BOTH(i) v_load(L6 + i, GROUP_ROWS + i * ODD);
        v_seek(dst_half + values);
        for (uint32_t group = 0; group < ROW_GROUPS; group++) {
            v_load(L2, scales);
            v_load(L3, shifts);
            BOTH(i) v_load(L0 + i, i * ODD);
            BOTH(i) v_mad(L0 + i, L0 + i, L2, L3);
            BOTH(i) v_mad(L0 + i, L0 + i, L4 + i, L6 + i);
            v_store(L0, EVEN, STAY);
            v_store(L1, ODD, NEXT_GROUP);
        }
    }
}

static void compute(const norm_args_t *args, span_t rows) {
    ring_t input = ring_open(&args->input_ring, INPUT), out = ring_open(&args->out_ring, OUT);
    const ring_t parameters = ring_open(&args->parameters_ring, PARAMETERS);
    for (uint32_t row = 0; row < rows.count; row++) {
        EACH_CHUNK(chunk, NORM_CHUNK, args->x.cols) {
            const uint32_t x = input_wait(&input);
            for (uint32_t c = 0; c < chunk.count; c += WORKING_SLOTS) {
                uint32_t count = min(WORKING_SLOTS, chunk.count - c);
                dst_begin(WORKING_SLOTS);
                dst_load(0, tiles_at(x, args->x.format, c), count);
                dst_end();
                if (IS_T2) {
                    add_to_sums(count, chunk.first + c == 0);
                    dst_release();
                }
            }
            input_release(&input);
        }
        if (IS_T2) sums_to_scales(args);
        const uint32_t weights = input_wait(&parameters);
        EACH_CHUNK(chunk, NORM_CHUNK, args->x.cols) {
            const uint32_t x = input_wait(&input), results = output_reserve(&out);
            for (uint32_t c = 0; c < chunk.count; c += PARAMETER_SLOT) {
                uint32_t count = min(PARAMETER_SLOT, chunk.count - c), col = chunk.first + c;
                dst_begin(WORKING_SLOTS);
                dst_load(0, tiles_at(x, args->x.format, c), count);
                dst_load(PARAMETER_SLOT, tiles_at(weights, args->parameters.format, col / NORM_COLS_PER_PARAMETER_TILE),
                         1);
                dst_end();
                if (IS_T2) {
                    for (uint32_t slot = 0; slot < count; slot++) normalise(slot, col + slot);
                    dst_pack(count, tiles_at(results, args->out.format, c), OVERWRITE);
                    dst_release();
                }
            }
            input_release(&input);
            output_publish(&out);
        }
    }
}

void norm_kernel(const norm_args_t *args) {
    span_t rows = own_rows(args);
    if (!rows.count) return;
    if (IS_NC)
        feed(args, rows);
    else if (IS_B)
        read_parameters_and_write(args, rows);
    else
        compute(args, rows);
}
