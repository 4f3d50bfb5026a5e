// Moves, repeats and adds columns by multiplying whole tiles with tiles of zeros and ones.
//
// A core makes the rows of tiles that it holds. For each, the host has worked out which tiles to fetch and which sums
// to make of them. Some sums stay in L1, for later ones to use. Those are fp32, so that a result is rounded only once.
#include "tile/elementwise.h"
#include "tile/math.h"
#include "tile/multicast.h"
#include "tile/tensor.h"

enum { SELECTORS_CB, RECIPE_CB, OUT_CB, CB_COUNT };
enum { HAS_RECIPE = 2 * CB_COUNT, READ_BY_NC, KEPT_SUMS }; // sync words

// The first phase and the third read eleven bits of the columns. The second would only read more of the ones.
enum { PHASES = 2, PHASE_STRIDE = 2 };

INLINE void set_phase_stride(uint32_t stride) {
    const uint32_t rewind = FIELD(THREAD_ADDR_MOD_AB_SEC0_SrcAClear, 1) | FIELD(THREAD_ADDR_MOD_AB_SEC0_SrcBClear, 1);
    if (IS_T1) set_address_modifier(NEXT_PHASE, rewind, FIELD(THREAD_ADDR_MOD_DST_SEC0_FidelityIncr, stride));
}

INLINE const spread_recipe_t *recipe_of(const spread_args_t *args) {
    return (const spread_recipe_t *)args->recipe_cb.address;
}

// Whether the rows that a core makes lie in its own L1, where it can pack them.
INLINE bool is_in_place(const spread_args_t *args) { return args->out.in_l1 && args->out.team == 1; }

// B and NC take the recipe's reads in turn, unless NC is busy with the selectors.
static void read_tiles(const spread_args_t *args) {
    const spread_recipe_t *recipe = recipe_of(args);
    const spread_read_t *reads = (const spread_read_t *)(recipe + 1);
    const uint32_t movers = self.col == 0 ? 1 : 2;
    for (uint32_t i = IS_NC, count = recipe->reads; i < count; i += movers) {
        const spread_read_t read = reads[i];
        const tensor_t *source = &args->sources[read.source];
        const location_t from = locate(source, read.page);
        noc_read_packet(from.node, from.address, read.to, source->page_bytes);
    }
    noc_wait_reads();
}

static void read_recipes(const spread_args_t *args, span_t rows) {
    ring_t recipes = ring_open(&args->recipe_cb, RECIPE_CB);
    for (uint32_t r = 0; r < rows.count; r++) {
        read_pages(&args->recipes, rows.first + r, 0, 1, ring_reserve(&recipes));
        noc_wait_reads();
        publish(sync_address(HAS_RECIPE), r + 1);
        read_tiles(args);
        ring_publish(&recipes);
    }
}

static void write_results(const spread_args_t *args, span_t rows) {
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    for (uint32_t r = 0; r < rows.count; r++) {
        if (self.col > 0) {
            wait_until(sync_address(HAS_RECIPE), r + 1);
            read_tiles(args);
            publish(sync_address(READ_BY_NC), r + 1);
        }
        if (is_in_place(args)) continue;
        EACH_CHUNK(chunk, DST_SLOTS, args->out.cols) {
            write_pages(&args->out, page_of(&args->out, rows.first + r, chunk.first), 1, chunk.count, ring_wait(&out));
            noc_wait_writes();
            ring_release(&out);
        }
    }
}

// Compute: adds a step's term to Dst.
INLINE void add_term(spread_step_t step) {
    const tiles_t tiles = {step.tiles, step.has_ops ? TILE_FORMAT_BF16 : TILE_FORMAT_FP32};
    if (step.selectors == NO_SELECTORS) {
        dst_add(0, tiles, step.count);
    } else {
        dst_multiply(tiles, (tiles_t){step.selectors, TILE_FORMAT_BFP8},
                     &(product_t){.depth = 1, .count = step.count, .phases = PHASES});
    }
}

// Finish, on T2: packs a whole sum at `to`.
INLINE void finish_sum(const spread_args_t *args, spread_step_t step, uint32_t to) {
    const pack_mode_t mode = step.has_ops ? run_fused_ops(&args->ops, step.count, 0) : OVERWRITE;
    dst_pack(step.count, (tiles_t){to, step.to == SUM_IS_RESULT ? TILE_FORMAT_BF16 : TILE_FORMAT_FP32}, mode);
    dst_release();
}

static void compute(const spread_args_t *args, span_t rows) {
    ring_t recipes = ring_open(&args->recipe_cb, RECIPE_CB);
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    const ring_t selectors = ring_open(&args->selectors_cb, SELECTORS_CB);
    const spread_recipe_t *recipe = recipe_of(args);
    const bool in_place = is_in_place(args);
    uint32_t own_results = args->out.address;
    uint32_t kept = 0; // sums
    for (uint32_t r = 0; r < rows.count; r++) {
        wait_until(recipes.published, r + 1);
        if (IS_T0 && self.col > 0) wait_until(sync_address(READ_BY_NC), r + 1);
        const spread_step_t *next = (const spread_step_t *)((const spread_read_t *)(recipe + 1) + recipe->reads);
        bool starts_sum = true;
        for (uint32_t left = recipe->steps; left; left--) {
            const spread_step_t step = *next++;
            if (IS_T0 && step.waits) {
                input_wait(&selectors);
                wait_until(sync_address(KEPT_SUMS), kept);
            }
            if (starts_sum) dst_begin(DST_SLOTS);
            add_term(step);
            starts_sum = step.to != SUM_GOES_ON;
            if (!starts_sum) continue;
            dst_end();
            kept += step.to != SUM_IS_RESULT;
            if (!IS_T2) continue;
            if (step.to != SUM_IS_RESULT) {
                finish_sum(args, step, step.to);
                tensix_finish();
                publish(sync_address(KEPT_SUMS), kept);
            } else if (in_place) {
                finish_sum(args, step, own_results);
                own_results += step.count * BF16_TILE_BYTES;
            } else {
                finish_sum(args, step, output_reserve(&out));
                output_publish(&out);
            }
        }
        if (IS_T2) tensix_finish();
        input_release_late(&recipes, 1);
    }
}

void spread_kernel(const spread_args_t *args) {
    if (self.row == 0) return;
    if (IS_NC && self.col == 0) multicast_row_once(&args->selectors, ring_open(&args->selectors_cb, SELECTORS_CB));
    const span_t rows = share(args->out.rows, team_count(1), self.index - self.cols);
    if (IS_B) {
        read_recipes(args, rows);
    } else if (IS_NC) {
        write_results(args, rows);
    } else {
        set_phase_stride(PHASE_STRIDE);
        compute(args, rows);
        set_phase_stride(1);
    }
}
