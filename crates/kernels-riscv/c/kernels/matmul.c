// out = epilogue(a b + bias + operand), for up to three matrices `b`. It is also a convolution, when the rows of `a`
// come from a halo block of an image or are gathered tap by tap.
//
// The first row of the grid only reads `b`, and multicasts it down the columns. Below it, a *team* of neighbours in a
// row shares some rows of the result. If `a` is block-sharded over the team, each member pulls what it needs; otherwise
// one member reads and multicasts it. A core works in *steps*: it keeps a K-block of a few rows of `a`, and multiplies
// them all by one subblock of `b` after another. Partial sums wait in L1 between K-blocks, and the packer adds to them.
#include "matmul.h"

#include "tile/elementwise.h"
#include "tile/halo.h"

// The circular buffers, and the arguments that every step needs. Reading those from L1 each time would be slow.
typedef struct {
    ring_t a, b, operand, out;
    ring_t partials; // one slot, published for each row of a step that only the last K-block has yet to add to
    tile_format_t a_format, b_format, bias_format, operand_format, out_format, partials_format;
    bool has_bias, has_operand, adds_operand, pulls_a, operand_is_narrow;
    block_t shard;        // all that this core computes
    uint32_t own_operand; // the address of that part of the operand, if it is read in place
} state_t;

// What is the same for all rows of one step.
typedef struct {
    uint32_t rows, cols;     // of the subblock
    uint32_t k_tiles;        // in the K-block
    uint32_t part_cols;      // columns that pass through Dst together
    uint32_t b, bias;        // addresses in L1
    uint32_t first_partial;  // tiles before this subblock's among the partial sums
    uint32_t first_in_shard; // the same in this core's shard of the result
    uint32_t own_out;        // that shard's address, if it is written in place
    bool is_first, is_last;  // K-block
    bool completes_partials, frees_a, has_epilogue, has_operand;
} work_t;

INLINE state_t open_state(const matmul_args_t *args, const matmul_split_t *split) {
    const matmul_member_t *first = args->matmuls;
    return (state_t){
        .a = ring_open(&args->a_cb, A_CB),
        .b = ring_open(&args->b_cb, B_CB),
        .operand = ring_open(&args->operand_cb, OPERAND_CB),
        .out = ring_open(&args->out_cb, OUT_CB),
        .partials = ring_open(&args->partials_cb, PARTIALS_CB),
        .a_format = args->a.format,
        .b_format = first->b.format,
        .bias_format = first->bias.format,
        .operand_format = args->operand.format,
        .out_format = first->out.format,
        .partials_format = args->partials_format,
        .has_bias = present(&first->bias),
        .has_operand = present(&args->operand),
        .adds_operand = args->adds_operand,
        .pulls_a = args->pulls_a,
        .operand_is_narrow = operand_is_narrow(args),
        .shard = {share(split->rows, team_total(split), own_team(split)),
                  share(split->cols, split->team, self.col % split->team)},
        .own_operand = operand_is_in_place(args, split) ? args->operand.address : 0,
    };
}

// Load: works out what a step does, and waits for its tiles of `b`, which the bias follows.
INLINE void load_b(const matmul_args_t *args, const state_t *state, const matmul_split_t *split, const step_t *step,
                   work_t *work) {
    work->rows = step->rows.count;
    work->cols = step->subblock.count;
    work->k_tiles = step->k_block.count;
    work->is_first = step->k_block.first == 0;
    work->is_last = step->is_last_k_block;
    work->frees_a = ends_k_block(split, step);
    work->has_epilogue = has_epilogue(split, step);
    work->has_operand = work->has_epilogue && state->has_operand;
    work->first_partial = (step->matmul * step->cols.count + step->subblock.first) * step->rows.count;
    work->first_in_shard = (step->rows.first - state->shard.rows.first) * state->shard.cols.count + step->cols.first +
                           step->subblock.first - state->shard.cols.first;
    const tensor_t *out = &args->matmuls[step->matmul].out;
    work->own_out = IS_T2 && work->is_last && is_in_place(split, out) ? out->address : 0;
    work->completes_partials = step->k_block.first + work->k_tiles + split->k_block == split->k;
    work->b = input_wait(&state->b);
    work->bias = tiles_at(work->b, state->b_format, work->k_tiles * work->cols).address;
    work->part_cols = work->has_operand && !state->adds_operand ? OPERAND_SLOT : DST_SLOTS;
}

// Load: waits for one row of `a`. Rows that are released as they are used, and a halo block, are in the oldest slot.
INLINE tiles_t load_a(const state_t *state, const work_t *work, bool has_halo, uint32_t row) {
    const uint32_t ahead = work->frees_a || has_halo ? 0 : row;
    if (IS_T0 && state->pulls_a) wait_until(sync_address(PULLED_BY_B), state->a.read + ahead + 1);
    return (tiles_t){input_wait_ahead(&state->a, ahead), state->a_format};
}

INLINE tiles_t partials_of(const state_t *state, const work_t *work, uint32_t row, span_t part) {
    const uint32_t first = work->first_partial + row * work->cols;
    return tiles_at(state->partials.layout.address, state->partials_format, first + part.first);
}

// The tiles before a part's in a shard that is used in place.
INLINE uint32_t place_in_shard(const state_t *state, const work_t *work, uint32_t row, span_t part) {
    return work->first_in_shard + row * state->shard.cols.count + part.first;
}

INLINE tiles_t load_operand(const state_t *state, const work_t *work, uint32_t row, span_t part) {
    if (state->own_operand) {
        return tiles_at(state->own_operand, state->operand_format, place_in_shard(state, work, row, part));
    }
    const uint32_t at = state->operand_is_narrow ? row * min(work->cols, OPERAND_SLOT) : row * work->cols + part.first;
    return tiles_at(input_wait(&state->operand), state->operand_format, at);
}

// Load: brings the sums of the earlier K-blocks into Dst. Eleven bits of them are plenty for a bf16 result, and arrive
// without a handshake.
INLINE void load_partials(const state_t *state, tiles_t partials, uint32_t count) {
    input_wait(&state->partials);
    if (state->out_format == TILE_FORMAT_FP32) {
        dst_load(0, partials, count);
    } else {
        dst_add(0, partials, count);
    }
}

// Compute: adds one row of `a` times some columns of `b` to Dst.
INLINE void multiply(const matmul_halo_t *halo, halo_cursor_t cursor, tiles_t a, tiles_t b, const product_t *product) {
    if (IS_T0 && halo->kernel) {
        unpack_halo(halo, a.address, cursor, b, product);
    } else {
        dst_multiply(a, b, product);
    }
}

// Compute: adds the bias. It joins the first K-block, which has no earlier sums to load.
INLINE void add_bias(const state_t *state, const work_t *work, span_t part) {
    const uint32_t skipped = part.first * tile_bytes(state->bias_format) / DST_SLOTS;
    dst_add_rows((tiles_t){work->bias + skipped, state->bias_format}, part.count);
}

// Compute: either adds the operand, or puts it where the epilogue finds it.
INLINE void add_operand(const state_t *state, const work_t *work, uint32_t row, span_t part) {
    const tiles_t operand = load_operand(state, work, row, part);
    if (state->adds_operand) {
        dst_add(0, operand, part.count);
    } else {
        dst_load(OPERAND_SLOT, operand, part.count);
    }
}

// On T2: where a part goes once it is complete.
INLINE tiles_t result_of(const state_t *state, const work_t *work, uint32_t row, span_t part) {
    return work->own_out ? tiles_at(work->own_out, state->out_format, place_in_shard(state, work, row, part))
                         : tiles_at(ring_reserve(&state->out), state->out_format, part.first);
}

// Finish, on T2: runs the epilogue and packs the result, or adds this K-block to the partial sums.
INLINE void finish_part(const state_t *state, const work_t *work, const fused_ops_t *epilogue, uint32_t row,
                        span_t part) {
    pack_mode_t mode = work->is_first || work->is_last ? OVERWRITE : ACCUMULATE;
    if (work->has_epilogue) mode = run_fused_ops(epilogue, part.count, OPERAND_SLOT);
    dst_pack(part.count, work->is_last ? result_of(state, work, row, part) : partials_of(state, work, row, part), mode);
    dst_release();
}

// Finish: publishes what a row has made, and releases its slot of `a` if no later step needs that. With nothing to
// tell, T2 need not wait for the packer.
INLINE void finish_row(state_t *state, const work_t *work, bool has_halo, uint32_t row) {
    const bool is_last_row = row + 1 == work->rows;
    if (IS_T0 && work->is_last && !work->is_first) feedback_done(&state->partials);
    if (IS_T2) {
        if (!work->own_out || work->frees_a || is_last_row) tensix_finish();
        if (work->is_last && !work->own_out) ring_publish(&state->out);
        if (work->completes_partials) ring_publish(&state->partials);
    }
    if (work->frees_a && (!has_halo || is_last_row)) input_release_late(&state->a, 1);
}

INLINE void finish_step(state_t *state, const work_t *work) {
    input_release_late(&state->b, 1);
    if (work->has_operand && !state->own_operand) input_release_late(&state->operand, 1);
}

static void compute(const matmul_args_t *args, const matmul_split_t *split) {
    state_t state = open_state(args, split);
    // These two are passed to other files. Within `state` they would keep all of it out of registers.
    const matmul_halo_t halo = args->halo;
    product_t product = {.phases = args->phases, .transposed = args->transposed, .depth_step = 1};

    for (step_t step = first_step(split); step.blocks_left; next_step(split, &step)) {
        product.col_step = step.k_block.count;
        product.depth = step.k_block.count;
        work_t work;
        load_b(args, &state, split, &step, &work);
        halo_cursor_t cursor = IS_T0 && halo.kernel ? halo_start(&halo, step.rows.first) : (halo_cursor_t){0};
        for (uint32_t row = 0; row < work.rows; row++) {
            const tiles_t a = load_a(&state, &work, halo.kernel, row);
            EACH_CHUNK(part, work.part_cols, work.cols) {
                product.count = part.count;
                dst_begin(DST_SLOTS);
                if (work.is_last && !work.is_first)
                    load_partials(&state, partials_of(&state, &work, row, part), part.count);
                // The product comes last: while its long run of instructions is queued, T0 and T1 get to the next row.
                if (work.is_first && state.has_bias) add_bias(&state, &work, part);
                if (work.has_operand) add_operand(&state, &work, row, part);
                multiply(&halo, cursor, a, tiles_at(work.b, state.b_format, part.first * work.k_tiles), &product);
                dst_end();
                if (!IS_T2) continue;
                finish_part(&state, &work, &args->epilogue, row, part);
            }
            if (IS_T0 && halo.kernel) halo_advance(&halo, &cursor);
            finish_row(&state, &work, halo.kernel, row);
        }
        finish_step(&state, &work);
    }
}

void matmul_kernel(const matmul_args_t *args) {
    const matmul_split_t split = args->split; // in private memory, since every access to L1 is slow
    if (self.row > split.grid_rows || self.col >= split.grid_cols) return;
    if (self.row == 0) {
        if (IS_B) matmul_send_b(args, &split);
    } else if (IS_NC) {
        matmul_read_a(args, &split);
    } else if (IS_B) {
        matmul_fetch_and_write(args, &split);
    } else {
        compute(args, &split);
    }
}
