// What the parts of the attention kernel share: who has which queries, and what the circular buffers hold.
#pragma once

#include "tile/multicast.h"
#include "tile/tensor.h"

enum { QUERIES_CB, KEYS_CB, VALUES_CB, OFFSETS_CB, TOTALS_CB, PARTIALS_CB, OUT_CB, CB_COUNT };

// Sync words, after those of both rounds' buffers. VERDICT is one more than the number of spans to redo.
enum { VERDICT = 4 * CB_COUNT, KEYS_WORDS, VALUES_WORDS = KEYS_WORDS + MULTICAST_WORDS };
_Static_assert(VALUES_WORDS + MULTICAST_WORDS <= SYNC_WORDS, "there are too few sync words");

// Some query tiles of one head and window, and the columns of the values that they gather.
typedef struct {
    uint32_t head;
    uint32_t window;
    span_t queries;          // within the window
    span_t columns;          // within the head
    uint32_t first_unit;     // its first query tile, as `round_t` counts them
    span_t keys;             // those of its part that any of its queries sees
    uint32_t first_in_table; // the key tile from which the table counts
    // Keys and values that fit in their buffers stay for later items that need the same.
    bool loads_keys, frees_keys;
} item_t;

// The query tiles that a core has yet to take, counted through all windows, heads and parts. The first
// round has the core's share. The second redoes those of them whose scores rose too far above their sample.
typedef struct {
    attention_split_t split; // in private memory, since every access to L1 is slow
    bool is_second;
    span_t left;
    const span_t *later; // further spans
    uint32_t later_count;
    bool holds_keys;
} round_t;

INLINE uint32_t end_of(span_t span) { return span.first + span.count; }

INLINE ring_t open_buffer(const round_t *round, const circular_buffer_t *layout, uint32_t index) {
    return ring_open(layout, index + round->is_second * CB_COUNT);
}

// Where a core's work starts if each query tile sees as many keys as lie before it, so that work grows as a square.
static inline uint32_t causal_start(uint32_t units, uint32_t query_tiles, uint32_t index) {
    const uint32_t square =
        (uint64_t)query_tiles * query_tiles * (units * index % self.tiles * (UINT32_MAX / self.tiles)) >> 32;
    uint32_t root = 0;
    while (root * (root + 1) < square) root++;
    return units * index / self.tiles * query_tiles + root;
}

// As `share`, but in whole pairs where each part has several. Two query tiles take little longer than one.
static inline span_t share_pairs(uint32_t total, uint32_t parts, uint32_t index) {
    if (total <= parts) return share(total, parts, index);
    const span_t pairs = share((total + 1) / 2, parts, index);
    return (span_t){2 * pairs.first, min(2 * pairs.count, total - 2 * pairs.first)};
}

// This core's even share of all (window, head, part of the values, part of the keys, query tile), or that of its
// column.
INLINE span_t own_share(const attention_split_t *split) {
    const uint32_t units = split->windows * split->heads * split->value_parts * split->key_parts;
    const uint32_t query_tiles = split->query_tiles;
    const uint32_t total = units * query_tiles;
    const bool is_causal = 4 * split->seen_ahead < min(query_tiles, split->key_tiles);
    const uint32_t idle = split->first_core;
    if (split->shares_keys) return share(total, self.cols, self.col);
    if (self.index < idle) return (span_t){0};
    if (is_causal && !idle) {
        const uint32_t first = causal_start(units, query_tiles, self.index);
        return (span_t){first, causal_start(units, query_tiles, self.index + 1) - first};
    }
    if (split->takes_pairs) return share_pairs(total, self.tiles - idle, self.index - idle);
    return share(total, self.tiles - idle, self.index - idle);
}

INLINE bool keys_fit(const attention_split_t *split, const item_t *item) { return item->keys.count <= split->run; }

// Whether the launch leaves each part's totals as they are. For those to add up, every part takes its offsets from the
// window's first key tile, which then has a slot of keys to itself.
INLINE bool is_partial(const attention_split_t *split) { return split->key_parts > 1; }

INLINE bool adds_partials(const attention_args_t *args, const round_t *round) {
    return present(&args->partials) && !round->is_second;
}

INLINE uint32_t totals_width(const attention_split_t *split, const item_t *item) {
    return item->columns.count + !split->sums_in_padding;
}

// The columns of `partials` that belong to an item: one part's in the launch that writes them, and then all parts'.
INLINE span_t partial_columns(const attention_split_t *split, const tensor_t *partials, const item_t *item) {
    const uint32_t units = split->heads * split->value_parts * split->key_parts;
    return share(partials->cols, units, item->first_unit / split->query_tiles % units);
}

// Runs the statement for each chunk of an item's keys.
#define EACH_KEY_CHUNK(chunk, item)                                                                                    \
    for (span_t chunk = chunk_at((item)->keys.first, KEY_CHUNK, end_of((item)->keys)); chunk.count;                    \
         chunk = chunk_at(end_of(chunk), KEY_CHUNK, end_of((item)->keys)))

INLINE bool has_work(round_t *round) {
    if (!round->left.count && round->later_count) {
        round->left = *round->later++;
        round->later_count--;
    }
    return round->left.count;
}

static inline item_t take_item(round_t *round) {
    const attention_split_t *split = &round->split;
    const uint32_t unit = round->left.first / split->query_tiles;
    const uint32_t first = round->left.first % split->query_tiles;
    const uint32_t alike = min(round->left.count, split->query_tiles - first); // query tiles of the same unit
    const uint32_t of_all_keys = unit / split->key_parts;
    const uint32_t head = of_all_keys / split->value_parts;
    const uint32_t max_count = split->shares_keys ? split->block * self.rows : split->block;
    const uint32_t even_part = alike / ((alike + max_count - 1) / max_count);
    const uint32_t count = min(min(even_part + even_part % 2, max_count), alike);
    const int32_t clear = (int32_t)(first + split->clear_ahead);
    item_t item = {
        .head = head % split->heads,
        .window = head / split->heads,
        .queries = {first, count},
        .columns = share(split->value_tiles, split->value_parts, of_all_keys % split->value_parts),
        .keys = {0, min(split->key_tiles, first + count - 1 + split->seen_ahead)},
        .first_in_table = !split->table_windows ? split->key_tiles
                          : clear > 0           ? (uint32_t)clear
                                                : 0,
        .loads_keys = !round->holds_keys,
    };
    if (is_partial(split)) item.keys = share(split->key_tiles, split->key_parts, unit % split->key_parts);
    if (split->shares_keys) {
        // Every core of the column must take the keys, so one that is left without a query repeats its neighbour's.
        const span_t own = share(count, self.rows, self.row);
        item.queries = (span_t){first + own.first, own.count ? own.count : 1};
    }
    item.first_unit = unit * split->query_tiles + item.queries.first;
    round->left.first += count;
    round->left.count -= count;
    round->holds_keys = count < alike && keys_fit(split, &item) && !split->table_windows && !is_partial(split);
    item.frees_keys = !round->holds_keys;
    return item;
}

// A slot of keys has a row of KEY_CHUNK tiles for each of a key's `qk_tiles`, a row for the key mask, and a row of the
// table for each query tile. A slot of values has each key tile's columns, and then a tile of ones.
INLINE uint32_t key_row(uint32_t slot, uint32_t row) { return slot + row * KEY_CHUNK * BF16_TILE_BYTES; }
INLINE uint32_t mask_row(const attention_split_t *split) { return split->qk_tiles; }
INLINE uint32_t table_row(const attention_split_t *split, uint32_t q) {
    return split->qk_tiles + (split->first_masked < split->key_tiles) + q;
}

// What T0, T1 and T2 know of the item that they work on.
typedef struct {
    const attention_args_t *args;
    const attention_split_t *split;
    ring_t queries, keys, values, offsets, totals, out;
    bool is_second_round;
    uint32_t value_phases, gain;
    item_t item;
    uint32_t query_slot;
    uint32_t first_masked; // the first key tile that either mask touches
} compute_t;

// Masks the scores of query tile `q` with some key tiles, whose first lies at `keys` in its slot.
void attention_add_masks(const compute_t *compute, uint32_t q, uint32_t keys, span_t tiles);

// The two steps of an item on T0, T1 and T2.
void attention_find_offsets(compute_t *compute);
void attention_gather_values(compute_t *compute);

// What takes their place where the launch before has gathered the keys in parts.
void attention_add_partials(compute_t *compute, ring_t *partials);

// A round on NC and on B.
void attention_read_partials(const attention_args_t *args, round_t *round);
void attention_read_queries_and_keys(const attention_args_t *args, round_t *round);
void attention_read_values_and_write(const attention_args_t *args, round_t *round);
