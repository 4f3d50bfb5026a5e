// Attention's second step: scores, weights and weighted values.
//
// A half of Dst serves one unit at a time. So each half is a *lane* with its own query tile: a batch of scores, then
// that tile's totals. T1 multiplies in one lane while T2 takes exponentials in the other, and then they swap. Totals
// that need more than a half leave room for one lane only, in which T1 and T2 take turns.
//
// A *sweep* takes a query tile along a run of keys. Between runs its totals wait in L1.
#include "attention.h"

#include "attention_matmuls.h"
#include "tile/softmax.h"

#if RISC_DRIVES_TENSIX

enum { LANES = 2 };

// Some key tiles of a sweep, for the query tile of each lane.
typedef struct {
    span_t queries; // none before the first batch and after the last
    span_t run;
    span_t tiles;
    uint32_t keys, values; // their addresses
} batch_t;

// Each instruction counts in the loop, so the usual shapes get copies of it in which these are constant.
typedef struct {
    uint32_t batch;    // key tiles in a full batch
    uint32_t qk_tiles; // of a query or a key
    uint32_t width;    // tiles of values for each key tile
    bool sums;         // whether the total weight has a slot of its own
} shape_t;

INLINE uint32_t scores_slot(uint32_t lane) { return lane * DST_SLOTS; }
INLINE uint32_t totals_slot(shape_t shape, uint32_t lane) { return scores_slot(lane) + shape.batch; }

INLINE tiles_t stored_totals(const compute_t *compute, uint32_t q) {
    return tiles_at(compute->totals.layout.address, TILE_FORMAT_FP32, q * totals_width(compute->split, &compute->item));
}

INLINE bool is_first_run(const compute_t *compute, span_t run) { return run.first == compute->item.keys.first; }

INLINE bool is_last_run(const compute_t *compute, span_t run) { return end_of(run) == end_of(compute->item.keys); }

INLINE uint32_t freed_slots(const compute_t *compute, span_t run) {
    return compute->item.frees_keys ? (run.count + KEY_CHUNK - 1) / KEY_CHUNK : 0;
}

// Starts the totals at zero or, in the last of several runs, at those of the earlier runs.
static void open_sweep(compute_t *compute, uint32_t q, span_t run, uint32_t slot) {
    const uint32_t width = totals_width(compute->split, &compute->item);
    dst_seek(slot);
    dst_clear(width);
    if (is_first_run(compute, run) || !is_last_run(compute, run)) return;
    input_wait(&compute->totals);
    dst_add(0, stored_totals(compute, q), width);
    if (IS_T0) configure_srcb(TILE_FORMAT_BF16);
    feedback_done(&compute->totals);
}

// On T2: sets the packer up for a sweep's totals. That takes a while, so it is done before they are ready.
static void aim_totals(const compute_t *compute, uint32_t q, span_t run, uint32_t slot) {
    dst_seek(slot);
    if (is_last_run(compute, run)) {
        pack_aim((tiles_t){ring_reserve(&compute->out), TILE_FORMAT_BF16}, OVERWRITE);
    } else {
        pack_aim(stored_totals(compute, q), is_first_run(compute, run) ? OVERWRITE : ACCUMULATE);
    }
}

// On T2: packs the totals, normalised if they are complete and otherwise as they are.
static void pack_totals(const compute_t *compute, uint32_t lane, span_t run) {
    const uint32_t width = compute->item.columns.count;
    const bool is_padding = compute->split->sums_in_padding;
    const uint32_t sums = width * SLOT_ROWS - is_padding * STRIP_ROWS;
    const bool marks = !compute->is_second_round;
    const bool is_complete = is_last_run(compute, run) && !is_partial(compute->split);
    if (is_complete) normalise_by_total(lane, width, compute->gain, is_padding);
    if (marks) mark_overflow(lane, sums);
    if (is_complete && !is_padding) {
        pack_rows(sums + MARK_BYTES * SLOT_ROWS / BF16_TILE_BYTES);
    } else {
        pack_rows(totals_width(compute->split, &compute->item) * SLOT_ROWS);
    }
    semaphore_post(PACK_DONE);
}

// On T2: passes on what `pack_totals` wrote, without waiting for later work. A run's last sweep releases its keys.
static void close_sweep(compute_t *compute, uint32_t q, span_t run) {
    semaphore_await(PACK_DONE);
    if (is_last_run(compute, run)) {
        ring_publish(&compute->out);
    } else if (end_of(run) + compute->split->run >= end_of(compute->item.keys)) {
        ring_publish(&compute->totals);
    }
    if (q + 1 < compute->item.queries.count || !compute->item.frees_keys) return;
    ring_release_many(&compute->keys, freed_slots(compute, run));
    ring_release_many(&compute->values, freed_slots(compute, run));
}

// On T1: rests as the throttle asks, for both matmuls of a sweep.
static void rest(const compute_t *compute, uint32_t score_tiles) {
    const uint32_t value_phases = (compute->item.columns.count + 1) * compute->value_phases;
    math_rest(score_tiles * (compute->split->qk_tiles * SCORE_PHASES + value_phases));
}

// Moves `batch` to the start of the next sweep: with the next query tiles, or else along the next run.
INLINE void start_sweep(compute_t *compute, batch_t *batch) {
    const uint32_t queries = compute->item.queries.count;
    uint32_t first = end_of(batch->queries);
    if (first == queries) {
        if (IS_T0) {
            // T2 releases these in `close_sweep`.
            ring_pass(&compute->keys, freed_slots(compute, batch->run));
            ring_pass(&compute->values, freed_slots(compute, batch->run));
        }
        batch->run = chunk_at(end_of(batch->run), compute->split->run, end_of(compute->item.keys));
        first = batch->run.count ? 0 : queries;
    }
    batch->queries = chunk_at(first, compute->split->lanes, queries);
    batch->tiles.first = batch->run.first;
    if (IS_T1 && is_throttled()) rest(compute, batch->queries.count * batch->run.count);
}

// Moves on to the next batch. T0 waits for each new chunk of keys and values.
INLINE void advance(compute_t *compute, shape_t shape, batch_t *batch) {
    batch->tiles.first += shape.batch;
    if (__builtin_expect(batch->tiles.first >= end_of(batch->run), false)) start_sweep(compute, batch);
    batch->tiles.count = shape.batch == 1 ? 1 : min(shape.batch, end_of(batch->run) - batch->tiles.first);
    if (!IS_T0) return;
    const uint32_t at = batch->tiles.first - batch->run.first;
    batch->keys += shape.batch * BF16_TILE_BYTES;
    batch->values += shape.batch * (shape.width + 1) * BF16_TILE_BYTES;
    if (at % KEY_CHUNK || !batch->queries.count) return;
    batch->keys = ring_wait_ahead(&compute->keys, at / KEY_CHUNK);
    batch->values = ring_wait_ahead(&compute->values, at / KEY_CHUNK);
}

// A lane's turn: the values of the `last` batch, then the scores and weights of the `next`. Either may be absent.
INLINE void take_turn(compute_t *compute, shape_t shape, uint32_t lane, const batch_t *last, const batch_t *next) {
    const bool has_last = lane < last->queries.count;
    const bool has_next = lane < next->queries.count;
    if (!has_last && !has_next) return;
    const uint32_t last_q = last->queries.first + lane;
    const uint32_t next_q = next->queries.first + lane;
    const uint32_t totals = totals_slot(shape, lane);
    const bool opens = __builtin_expect(last->tiles.first == last->run.first, false);
    const bool closes = __builtin_expect(has_last && end_of(last->tiles) == end_of(last->run), false);

    if (IS_T2) {
        if (closes) aim_totals(compute, last_q, last->run, totals);
        dst_hand_over();
        if (closes) pack_totals(compute, lane, last->run);
        // These come last, since they leave T2 the time to prepare its next turn.
        if (has_next) scores_to_weights(lane, scores_slot(lane), shape.batch == 1 ? 1 : next->tiles.count);
        dst_hand_back(lane);
        if (closes) close_sweep(compute, last_q, last->run);
        return;
    }
    dst_take_back(lane);
    if (has_last) {
        if (opens) open_sweep(compute, last_q, last->run, totals);
        add_values(scores_slot(lane), totals, last->values, shape.batch == 1 ? 1 : last->tiles.count, shape.width,
                   compute->value_phases, shape.sums);
    } else {
        fetch_ones(compute->args->ones);
    }
    if (has_next) {
        start_scores(scores_slot(lane), compute->offsets.layout.address + next_q * BF16_TILE_BYTES,
                     compute->query_slot + next_q * shape.qk_tiles * BF16_TILE_BYTES, next->keys, shape.qk_tiles,
                     next->tiles.count);
        if (__builtin_expect(end_of(next->tiles) > compute->first_masked, false)) {
            dst_seek(scores_slot(lane));
            attention_add_masks(compute, next_q, next->keys, next->tiles);
        }
    } else {
        drop_ones(shape.sums);
    }
    dst_hand_over();
}

INLINE void take_turns(compute_t *compute, shape_t shape) {
    // As if a sweep with no query tiles had just ended.
    const span_t run = chunk_at(compute->item.keys.first, compute->split->run, end_of(compute->item.keys));
    batch_t next = {.run = run, .tiles.first = end_of(run)};
    do {
        const batch_t last = next;
        advance(compute, shape, &next);
#pragma GCC unroll 2
        for (uint32_t lane = 0; lane < LANES; lane++) take_turn(compute, shape, lane, &last, &next);
    } while (next.queries.count);
}

void attention_gather_values(compute_t *compute) {
    const attention_split_t *split = compute->split;
    const shape_t shape = {split->batch, split->qk_tiles, compute->item.columns.count, !split->sums_in_padding};
    compute->first_masked = min(split->first_masked, compute->item.first_in_table);
    for (uint32_t lane = 0; lane < LANES; lane++) dst_hand_back(lane);
    if (IS_T2) weights_begin();
    prepare_matmuls();
    input_wait(&compute->offsets);
    if (shape.qk_tiles == 2 && shape.width == 2) {
        take_turns(compute, (shape_t){1, 2, 2, true});
    } else if (shape.qk_tiles == 1 && shape.width == 1) {
        take_turns(compute, (shape_t){2, 1, 1, true});
    } else if (shape.qk_tiles == 3 && !shape.sums) {
        take_turns(compute, (shape_t){1, 3, 3, false});
    } else {
        take_turns(compute, shape);
    }
    for (uint32_t lane = 0; lane < LANES; lane++) dst_take_back(lane);
    dst_seek(0);
    feedback_done(&compute->offsets);
}

void attention_add_partials(compute_t *compute, ring_t *partials) {
    const attention_split_t *split = compute->split;
    const uint32_t width = totals_width(split, &compute->item);
    const uint32_t widest = (split->value_tiles - 1) / split->value_parts + 1 + !split->sums_in_padding;
    if (IS_T2) weights_begin();
    dst_seek(0);
    for (uint32_t q = 0; q < compute->item.queries.count; q++) {
        const uint32_t slot = input_wait(partials);
        dst_clear(width);
        for (uint32_t at = 0; at < partials->layout.slot_bytes; at += widest * BF16_TILE_BYTES) {
            dst_add(0, (tiles_t){slot + at, TILE_FORMAT_BF16}, width);
        }
        if (IS_T2) aim_totals(compute, q, compute->item.keys, 0);
        dst_hand_over();
        if (IS_T2) pack_totals(compute, 0, compute->item.keys);
        dst_hand_back(0);
        dst_take_back(0);
        if (IS_T2) {
            semaphore_await(PACK_DONE);
            ring_publish(&compute->out);
        }
        input_release_late(partials, 1);
    }
}

#endif
