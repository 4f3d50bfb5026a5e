// softmax(q kᵀ + masks) v, streamed: scores and weights live only in Dst.
//
// A core takes up to eight query tiles of one head and passes the keys by them twice. The first pass finds each row's
// largest score. The second starts each score at minus that, turns it into a weight, and adds up the weighted values,
// with a tile of ones that gives the total weight. Nothing is ever rescaled.
#include "attention.h"

#include "attention_matmuls.h"
#include "tile/sfpu.h"
#include "tile/softmax.h"

typedef struct {
    attention_split_t split;
    ring_t queries, keys, values, offsets, totals, out;
    uint32_t value_phases;
    uint32_t gain;
    uint32_t ones; // the address of a tile of ones
    item_t item;
    uint32_t query_slot;
} state_t;

INLINE uint32_t query_address(const state_t *state, uint32_t q) {
    return state->query_slot + q * state->split.qk_tiles * BF16_TILE_BYTES;
}

// Masks the scores of query tile `q` with some key tiles, whose first lies at `keys` in its slot.
static void add_masks(const state_t *state, uint32_t q, uint32_t keys, span_t tiles) {
    const attention_split_t *split = &state->split;
    if (tiles.first + tiles.count > split->first_masked) {
        dst_add(0, (tiles_t){key_row(keys, mask_row(split)), TILE_FORMAT_BF16}, tiles.count);
    }
    if (tiles.first + tiles.count > state->item.first_in_table) {
        dst_add(0, (tiles_t){key_row(keys, table_row(split, q)), TILE_FORMAT_BF16}, tiles.count);
    }
}

// Load: waits for a chunk of keys. Where the core streams its own, B and NC each bring half.
INLINE uint32_t load_keys(const state_t *state, span_t chunk, bool keeps_keys) {
    const uint32_t slot = input_wait_ahead(&state->keys, keeps_keys ? chunk.first / KEY_CHUNK : 0);
    if (IS_T0 && !keeps_keys && !state->split.shares_keys) wait_until(sync_address(KEYS_FROM_B), state->keys.read + 1);
    return slot;
}

// Compute: scores query tile `q` against a chunk of keys, and keeps the largest scores.
INLINE void compute_maxima(const state_t *state, uint32_t q, span_t chunk, uint32_t slot) {
    EACH_CHUNK(batch, WORKING_SLOTS, chunk.count) {
        const span_t tiles = {chunk.first + batch.first, batch.count};
        const product_t product = {
            .depth = state->split.qk_tiles,
            .count = tiles.count,
            .phases = SCORE_PHASES,
            .transposed = true,
            .col_step = 1,
            .depth_step = KEY_CHUNK,
        };
        const tiles_t keys = tiles_at(slot, TILE_FORMAT_BF16, batch.first);
        dst_begin(WORKING_SLOTS);
        dst_multiply((tiles_t){query_address(state, q), TILE_FORMAT_BF16}, keys, &product);
        add_masks(state, q, keys.address, tiles);
        dst_end();
        if (IS_T2) {
            track_maxima(q, tiles.count, tiles.first == 0);
            dst_release();
        }
    }
}

// Finish: packs a tile of offsets for each query tile.
INLINE void finish_offsets(state_t *state, uint32_t queries) {
    output_reserve(&state->offsets); // B has checked those of the item before
    for (uint32_t q = 0; q < queries; q++) {
        dst_begin(0);
        dst_end();
        if (IS_T2) {
            maxima_to_offsets(q);
            dst_pack(1, tiles_at(state->offsets.layout.address, TILE_FORMAT_BF16, q), OVERWRITE);
            dst_release();
        }
    }
    output_publish(&state->offsets);
}

// The first pass.
static void find_offsets(state_t *state) {
    const uint32_t queries = state->item.queries.count;
    const bool keeps_keys = keys_fit(&state->split, &state->item);
    if (IS_T2) maxima_begin();
    EACH_CHUNK(chunk, KEY_CHUNK, state->item.key_tiles) {
        const uint32_t slot = load_keys(state, chunk, keeps_keys);
        for (uint32_t q = 0; q < queries; q++) compute_maxima(state, q, chunk, slot);
        if (keeps_keys) continue;
        if (IS_T2) tensix_finish();
        input_release_late(&state->keys, 1);
    }
    finish_offsets(state, queries);
}

// In the second pass Dst has two buffers for batches of scores, and after them one query tile's totals. A *sweep* takes
// one query tile along a run of keys. Between runs its totals wait in L1.
typedef struct {
    uint32_t q;
    span_t run;
} sweep_t;

INLINE tiles_t stored_totals(const state_t *state, uint32_t q) {
    return tiles_at(state->totals.layout.address, TILE_FORMAT_FP32, q * (state->item.columns.count + 1));
}

INLINE bool is_last_run(const state_t *state, span_t run) { return run.first + run.count == state->item.key_tiles; }

INLINE uint32_t freed_slots(const state_t *state, span_t run) {
    return state->item.frees_keys ? (run.count + KEY_CHUNK - 1) / KEY_CHUNK : 0;
}

// Starts the totals at zero or, in the last of several runs, at those of the earlier runs.
static void open_sweep(state_t *state, const sweep_t *sweep) {
    const uint32_t width = state->item.columns.count + 1;
    if (sweep->q || sweep->run.first) dst_take_back(); // the totals of the sweep before
    dst_seek(2 * state->split.batch);
    dst_clear(width);
    if (!sweep->run.first || !is_last_run(state, sweep->run)) return;
    input_wait(&state->totals);
    dst_add(0, stored_totals(state, sweep->q), width);
    if (IS_T0) configure_srcb(TILE_FORMAT_BF16);
    feedback_done(&state->totals);
}

// Packs the totals: normalised after the last run, and otherwise as they are. A run's last sweep releases its keys.
static void close_sweep(state_t *state, const sweep_t *sweep) {
    const uint32_t width = state->item.columns.count;
    const uint32_t end = sweep->run.first + sweep->run.count;
    const bool is_last = is_last_run(state, sweep->run);
    dst_hand_over();
    if (!IS_T2) return;
    dst_seek(2 * state->split.batch);
    if (is_last) {
        normalise_by_total(width, state->gain);
        dst_pack(width, (tiles_t){ring_reserve(&state->out), TILE_FORMAT_BF16}, OVERWRITE);
    } else {
        dst_pack(width + 1, stored_totals(state, sweep->q), sweep->run.first ? ACCUMULATE : OVERWRITE);
    }
    dst_hand_back();
    if (is_last) {
        output_publish(&state->out);
    } else if (end + state->split.run >= state->item.key_tiles) {
        output_publish(&state->totals);
    }
    if (sweep->q + 1 < state->item.queries.count) return;
    tensix_finish();
    ring_release_many(&state->keys, freed_slots(state, sweep->run));
    ring_release_many(&state->values, freed_slots(state, sweep->run));
}

// The second pass's variables. Each instruction counts here, so they are apart from `state_t` and stay in registers.
typedef struct {
    uint32_t batch;        // key tiles in a full batch
    uint32_t qk_tiles;     // of a query or a key
    uint32_t width;        // tiles of values for each key tile
    uint32_t phases;       // for the values
    uint32_t first_masked; // the first key tile that either mask touches
    uint32_t offsets;      // the address of the first query tile's
    uint32_t buffer;       // the slot of Dst in which the next scores start
    uint32_t keys, values; // the addresses of the current batch's
    struct {
        uint32_t count; // zero before the first batch
        uint32_t values;
    } lagging;       // the batch whose weights have yet to meet their values
    bool holds_ones; // in SrcA
} pipeline_t;

INLINE pipeline_t open_pipeline(const state_t *state) {
    pipeline_t pipeline = {
        .batch = state->split.batch,
        .qk_tiles = state->split.qk_tiles,
        .width = state->item.columns.count,
        .phases = state->value_phases,
        .first_masked = min(state->split.first_masked, state->item.first_in_table),
    };
    pipeline.offsets = input_wait(&state->offsets);
    if (IS_T2) weights_begin();
    return pipeline;
}

// How much of its run a sweep has waited for.
typedef struct {
    uint32_t chunks, key_tiles;
} loaded_t;

// Load, on T0: waits for the run's next chunk of keys and of values.
INLINE void load_chunk(const state_t *state, pipeline_t *pipeline, loaded_t *loaded) {
    pipeline->keys = ring_wait_ahead(&state->keys, loaded->chunks);
    pipeline->values = ring_wait_ahead(&state->values, loaded->chunks);
    loaded->chunks++;
    loaded->key_tiles += KEY_CHUNK;
}

// A query tile of the item, and where it and its offsets lie.
typedef struct {
    uint32_t q;
    uint32_t address, offset;
} query_t;

// Compute: T1 scores a batch of key tiles in one buffer of Dst, and T2 turns the scores into weights.
INLINE void compute_weights(const state_t *state, pipeline_t *pipeline, query_t query, span_t tiles) {
    if (!pipeline->holds_ones) fetch_ones(state->ones);
    start_scores(pipeline->buffer, query.offset, query.address, pipeline->keys, pipeline->qk_tiles, tiles.count);
    dst_seek(pipeline->buffer);
    if (tiles.first + tiles.count > pipeline->first_masked) add_masks(state, query.q, pipeline->keys, tiles);
    dst_hand_over();
    if (IS_T2) scores_to_weights(tiles.count);
    dst_hand_back();
    pipeline->buffer = pipeline->batch - pipeline->buffer;
}

INLINE void add_lagging_values(const pipeline_t *pipeline, uint32_t buffer) {
    add_values(buffer, 2 * pipeline->batch, pipeline->lagging.values, pipeline->lagging.count, pipeline->width,
               pipeline->phases);
}

// Compute: meanwhile T1 adds the weighted values of the batch before to the totals. The current batch is `at` key tiles
// into `sweep`. If it is the first there, the lagging one is the last of the sweep `before`.
INLINE void compute_totals(state_t *state, pipeline_t *pipeline, const sweep_t *before, const sweep_t *sweep,
                           uint32_t at) {
    dst_take_back();
    if (at == pipeline->batch) open_sweep(state, sweep);
    if (at == 0 && before->run.count <= pipeline->batch) open_sweep(state, before);
    add_lagging_values(pipeline, pipeline->buffer);
    if (at == 0) close_sweep(state, before);
    pipeline->holds_ones = true;
}

// Makes the current batch, of `count` key tiles, the lagging one.
INLINE void next_batch(pipeline_t *pipeline, uint32_t count) {
    pipeline->lagging.count = count;
    pipeline->lagging.values = pipeline->values;
    pipeline->keys += pipeline->batch * BF16_TILE_BYTES;
    pipeline->values += pipeline->batch * (pipeline->width + 1) * BF16_TILE_BYTES;
}

// Finish, on T0: moves past a run's keys and values, which T2 releases in `close_sweep`.
INLINE void finish_run(state_t *state, span_t run) {
    ring_pass(&state->keys, freed_slots(state, run));
    ring_pass(&state->values, freed_slots(state, run));
}

// Finish: adds the values of the last batch, closes the last sweep, and leaves all of Dst free.
INLINE void finish_pipeline(state_t *state, const pipeline_t *pipeline, const sweep_t *sweep) {
    if (pipeline->holds_ones) drop_ones();
    dst_take_back();
    if (sweep->run.count <= pipeline->batch) open_sweep(state, sweep);
    add_lagging_values(pipeline, pipeline->batch - pipeline->buffer);
    drop_ones();
    close_sweep(state, sweep);
    dst_take_back();
    dst_seek(0);
    feedback_done(&state->offsets);
}

// On T1: rests as the throttle asks, for both matmuls of `tiles` key tiles.
INLINE void rest(const pipeline_t *pipeline, uint32_t tiles) {
    math_rest(tiles * (pipeline->qk_tiles * SCORE_PHASES + (pipeline->width + 1) * pipeline->phases));
}

// The second pass. The values lag one batch behind the scores, so that both matmuls overlap the exponentials.
static void gather_values(state_t *state) {
    pipeline_t pipeline = open_pipeline(state);
    sweep_t sweep = {0};
    EACH_CHUNK(run, state->split.run, state->item.key_tiles) {
        for (uint32_t q = 0; q < state->item.queries.count; q++) {
            const query_t query = {q, query_address(state, q), pipeline.offsets + q * BF16_TILE_BYTES};
            const sweep_t before = sweep;
            sweep = (sweep_t){q, run};
            if (IS_T1 && is_throttled()) rest(&pipeline, run.count);
            loaded_t loaded = {0};
            for (uint32_t at = 0; at < run.count; at += pipeline.batch) {
                const span_t tiles = {run.first + at, min(pipeline.batch, run.count - at)};
                if (IS_T0 && at == loaded.key_tiles) load_chunk(state, &pipeline, &loaded);
                compute_weights(state, &pipeline, query, tiles);
                if (pipeline.lagging.count) compute_totals(state, &pipeline, &before, &sweep, at);
                next_batch(&pipeline, tiles.count);
            }
        }
        if (IS_T0) finish_run(state, run);
    }
    finish_pipeline(state, &pipeline, &sweep);
}

static void compute(const attention_args_t *args, const attention_split_t *split) {
    state_t state = {
        .split = *split,
        .queries = ring_open(&args->queries_cb, QUERIES_CB),
        .keys = ring_open(&args->keys_cb, KEYS_CB),
        .values = ring_open(&args->values_cb, VALUES_CB),
        .offsets = ring_open(&args->offsets_cb, OFFSETS_CB),
        .totals = ring_open(&args->totals_cb, TOTALS_CB),
        .out = ring_open(&args->out_cb, OUT_CB),
        .value_phases = args->value_phases,
        .gain = args->gain,
        .ones = args->ones_copy,
    };
    if (IS_T2) softmax_begin(args->scale, args->with_macros);
    statistics_begin();
    for (work_t work = own_work(split); work.left.count;) {
        state.item = take_item(split, &work);
        state.query_slot = input_wait(&state.queries);
        find_offsets(&state);
        gather_values(&state);
        input_release_late(&state.queries, 1);
    }
}

void attention_kernel(const attention_args_t *args) {
    const attention_split_t split = args->split; // in private memory, since every access to L1 is slow
    if (IS_NC) {
        attention_read_queries_and_keys(args, &split);
    } else if (IS_B) {
        attention_read_values_and_write(args, &split);
    } else {
        compute(args, &split);
    }
}
