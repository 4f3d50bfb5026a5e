// softmax(q kᵀ + masks) v, streamed: scores and weights live only in Dst, and nothing is ever rescaled.
//
// A core takes a block of query tiles of one head. Each row gets an offset from its largest score with the first key
// tile (attention_offsets.c). The keys then pass by once: each score starts at that offset and becomes a weight, and
// the weighted values add up, with a tile of ones that gives the total weight (attention_weights.c).
//
// Any offset will do that keeps the row's scores within the exponential's range. A sampled score cannot lie above the
// largest, so only the upper end is at risk, and the vector unit tests every score against it. The query tiles that
// fail are redone in a second round, whose offsets come from all the keys.
//
// Too few queries for the grid take two launches. In the first, several cores each gather a part of the keys. The
// second adds up their totals, and has the second round.
#include "attention.h"

#include "tile/softmax.h"

static void compute_round(const attention_args_t *args, round_t *round) {
    compute_t compute;
    compute.args = args;
    compute.split = &round->split;
    compute.queries = open_buffer(round, &args->queries_cb, QUERIES_CB);
    compute.keys = open_buffer(round, &args->keys_cb, KEYS_CB);
    compute.values = open_buffer(round, &args->values_cb, VALUES_CB);
    compute.offsets = open_buffer(round, &args->offsets_cb, OFFSETS_CB);
    compute.totals = open_buffer(round, &args->totals_cb, TOTALS_CB);
    compute.out = open_buffer(round, &args->out_cb, OUT_CB);
    compute.is_second_round = round->is_second;
    compute.value_phases = args->value_phases;
    compute.gain = args->gain;
    if (IS_T2) softmax_begin(args->exponential, args->scale, args->with_macros);
    if (adds_partials(args, round)) {
        ring_t partials = open_buffer(round, &args->partials_cb, PARTIALS_CB);
        while (has_work(round)) {
            compute.item = take_item(round);
            attention_add_partials(&compute, &partials);
        }
    }
    while (has_work(round)) {
        compute.item = take_item(round);
        compute.query_slot = input_wait(&compute.queries);
        attention_find_offsets(&compute);
        attention_gather_values(&compute);
        input_release_late(&compute.queries, 1);
    }
}

static void run_round(const attention_args_t *args, round_t *round) {
    if (IS_NC && adds_partials(args, round)) {
        attention_read_partials(args, round);
    } else if (IS_NC) {
        attention_read_queries_and_keys(args, round);
    } else if (IS_B) {
        attention_read_values_and_write(args, round);
    } else {
        compute_round(args, round);
    }
}

void attention_kernel(const attention_args_t *args) {
    round_t round = {.split = args->split};
    round.left = own_share(&round.split);
    if (!round.left.count) return;
    run_round(args, &round);

    wait_until(sync_address(VERDICT), 1);
    round.later_count = WORD(sync_address(VERDICT)) - 1;
    if (!round.later_count) return;
    round.later = (const span_t *)args->redo_list;
    round.is_second = true;
    round.split.samples_all = true;
    round.split.shares_keys = false; // the column's other cores may have nothing to redo
    round.split.block = min(round.split.block, STATISTICS);
    run_round(args, &round);
}
