// Attention's reads and writes. NC brings what makes the scores; B brings the values, and takes the results away.
// Where a column of the grid shares its keys, they come with the values.
#include "attention.h"
#include "tile/rows.h"

#if RISC_MOVES_DATA

INLINE uint32_t query_row(const attention_split_t *split, const item_t *item) {
    return item->window * split->query_tiles + item->queries.first;
}

// Starts reading some of the keys' or the values' columns for a chunk, from `col` of the head that serves this item.
INLINE void read_chunk(const attention_split_t *split, const tensor_t *tensor, const item_t *item, span_t chunk,
                       uint32_t col, block_layout_t to) {
    read_block(tensor, item->window * split->key_tiles + chunk.first,
               item->head / split->heads_per_kv * split->head_tiles + col, &to);
}

enum { STRIP_BYTES = BF16_TILE_BYTES / 2, ROW_BYTES = STRIP_BYTES / TILE_SIDE };

// Starts zeroing all but the first `kept` rows of some tiles, `stride` bytes apart, once they have arrived. No mask
// could outweigh what the padding of the keys may hold, and that of the queries could set off a second round.
static void zero_padding(uint32_t tile, uint32_t stride, uint32_t strips, uint32_t kept) {
    const uint32_t skipped = kept * ROW_BYTES;
    noc_wait_reads();
    for (uint32_t strip = 0; strip < strips; strip++) {
        const uint32_t start = tile + strip / 2 * stride + strip % 2 * STRIP_BYTES;
        noc_read_packet(core_nodes[self.index], ZEROS, start + skipped, STRIP_BYTES - skipped);
    }
}

INLINE bool has_ragged_keys(const attention_args_t *args, const attention_split_t *split, span_t chunk) {
    return chunk.first + chunk.count == split->key_tiles && args->ragged_keys;
}

INLINE bool has_ragged_queries(const attention_args_t *args, const attention_split_t *split, const item_t *item) {
    return item->queries.first + item->queries.count == split->query_tiles && args->ragged_queries;
}

// A bias by row and column is more columns of the queries, which meet a table that says where each key lies.
static void read_queries(const attention_args_t *args, const attention_split_t *split, ring_t *queries,
                         const item_t *item) {
    const uint32_t width = split->head_tiles;
    const uint32_t bias_width = split->qk_tiles - width;
    const uint32_t row = query_row(split, item), row_step = split->qk_tiles * BF16_TILE_BYTES;
    block_layout_t to = {item->queries.count, width, ring_reserve(queries), row_step, BF16_TILE_BYTES};
    const uint32_t last = to.address + (to.rows - 1) * row_step;
    read_block(&args->q, row, item->head * width, &to);
    to.cols = bias_width;
    to.address += width * BF16_TILE_BYTES;
    if (bias_width) read_block(&args->query_bias, row, item->head * bias_width, &to);
    if (has_ragged_queries(args, split, item)) {
        zero_padding(last, BF16_TILE_BYTES, 2 * split->qk_tiles, args->ragged_queries);
    }
    noc_wait_reads();
    ring_publish(queries);
}

// Starts reading the chunk's part of the key mask, and of the table for each query tile.
INLINE void read_masks(const attention_args_t *args, const attention_split_t *split, const item_t *item, span_t chunk,
                       uint32_t slot) {
    const tensor_t *mask = &args->key_mask;
    const tensor_t *table = &args->table;
    if (chunk.first + chunk.count > split->first_masked) {
        const uint32_t page = repeating_page(mask, 0, item->window * split->key_tiles + chunk.first);
        read_pages(mask, page, 1, chunk.count, key_row(slot, mask_row(split)));
    }
    if (chunk.first + chunk.count <= item->first_in_table) return;
    for (uint32_t q = 0; q < item->queries.count; q++) {
        const uint32_t unit = item->head * split->table_windows + item->window % split->table_windows;
        const uint32_t page = repeating_page(table, unit * split->query_tiles + item->queries.first + q, chunk.first);
        read_pages(table, page, 1, chunk.count, key_row(slot, table_row(split, q)));
    }
    if (has_ragged_queries(args, split, item)) {
        const uint32_t last = key_row(slot, table_row(split, item->queries.count - 1));
        zero_padding(last, BF16_TILE_BYTES, 2 * chunk.count, args->ragged_queries);
    }
}

// Starts filling the slot `ahead` of the next to be written.
static void read_keys(const attention_args_t *args, const attention_split_t *split, const ring_t *keys, uint32_t ahead,
                      const item_t *item, span_t chunk) {
    const tensor_t *places = &args->key_places;
    const uint32_t slot = ring_reserve_ahead(keys, ahead);
    const uint32_t width = split->head_tiles;
    read_chunk(split, &args->k, item, chunk, 0,
               (block_layout_t){chunk.count, width, slot, BF16_TILE_BYTES, key_row(0, 1)});
    for (uint32_t col = width; col < split->qk_tiles; col++) {
        read_pages(places, page_of(places, chunk.first, col - width), places->cols, chunk.count, key_row(slot, col));
    }
    if (!split->masks_stay || keys->written + ahead < keys->layout.slots) read_masks(args, split, item, chunk, slot);
    if (has_ragged_keys(args, split, chunk)) {
        zero_padding(slot + (chunk.count - 1) * BF16_TILE_BYTES, key_row(0, 1), 2 * width, args->ragged_keys);
    }
}

static const span_t SAMPLE = {0, 1};

static void bring_keys(const attention_args_t *args, const attention_split_t *split, ring_t *keys, const item_t *item,
                       span_t chunk) {
    read_keys(args, split, keys, 0, item, chunk);
    noc_wait_reads();
    ring_publish(keys);
}

// At the start every core waits for its first keys, and the NoCs favour those that are near their source. So no core
// reads for a later item until its first results show that it has had its turn.
INLINE void give_way(const attention_split_t *split, const ring_t *out, const item_t *item) {
    if (item->queries.count > split->lanes && keys_fit(split, item)) wait_until(out->published, 1);
}

// Where the first rows of the total weight lie in the slot of a result of `width` tiles.
INLINE uint32_t mark_offset(const attention_split_t *split, uint32_t width) {
    return width * BF16_TILE_BYTES - split->sums_in_padding * STRIP_BYTES;
}

// A prediction packs nothing, and must find no mark in what the slots held before. NC clears them, since the first
// result always waits for its reads. B's zeros could land on that result.
static void clear_marks(const attention_split_t *split, const ring_t *out) {
    const uint32_t narrowest = mark_offset(split, split->value_tiles / split->value_parts);
    for (uint32_t slot = 0; slot < out->layout.slots; slot++) {
        noc_read_packet(core_nodes[self.index], ZEROS, ring_slot(out, slot) + narrowest,
                        out->layout.slot_bytes - narrowest);
    }
}

void attention_read_queries_and_keys(const attention_args_t *args, round_t *round) {
    const attention_split_t *split = &round->split;
    ring_t queries = open_buffer(round, &args->queries_cb, QUERIES_CB);
    ring_t keys = open_buffer(round, &args->keys_cb, KEYS_CB);
    const ring_t out = open_buffer(round, &args->out_cb, OUT_CB);
    if (!round->is_second && !is_partial(split)) clear_marks(split, &out);
    while (has_work(round)) {
        const item_t item = take_item(round);
        read_queries(args, split, &queries, &item);
        if (!item.loads_keys || split->shares_keys) continue;
        if (is_partial(split)) bring_keys(args, split, &keys, &item, SAMPLE);
        // Keys that all count as the sample, and cannot all stay, pass by twice.
        for (uint32_t passes = 1 + (split->samples_all && !keys_fit(split, &item)); passes; passes--) {
            EACH_KEY_CHUNK(chunk, &item) bring_keys(args, split, &keys, &item, chunk);
        }
        give_way(split, &out, &item);
    }
}

void attention_read_partials(const attention_args_t *args, round_t *round) {
    ring_t partials = open_buffer(round, &args->partials_cb, PARTIALS_CB);
    const ring_t out = open_buffer(round, &args->out_cb, OUT_CB);
    clear_marks(&round->split, &out);
    while (has_work(round)) {
        const item_t item = take_item(round);
        const span_t cols = partial_columns(&round->split, &args->partials, &item);
        for (uint32_t q = 0; q < item.queries.count; q++) {
            const uint32_t page = page_of(&args->partials, query_row(&round->split, &item) + q, cols.first);
            read_pages(&args->partials, page, 1, cols.count, ring_reserve(&partials));
            noc_wait_reads();
            ring_publish(&partials);
        }
    }
}

// Starts filling the next slot of values.
static void read_values(const attention_args_t *args, const attention_split_t *split, const ring_t *values,
                        const item_t *item, span_t chunk) {
    const uint32_t slot = ring_reserve(values);
    const uint32_t width = item->columns.count;
    const uint32_t stride = (width + 1) * BF16_TILE_BYTES;
    const bool has_sums = split->sums_in_padding;
    read_chunk(split, &args->v, item, chunk, item->columns.first,
               (block_layout_t){chunk.count, width, slot, stride, BF16_TILE_BYTES});
    // The ones stay where they are, unless parts differ in width. Those in the padding replace what has just been read.
    const uint32_t own_node = core_nodes[self.index], after_values = slot + width * BF16_TILE_BYTES;
    if (values->written < values->layout.slots || split->value_parts > 1) {
        move_pieces(READER, (pieces_t){BF16_TILE_BYTES, 0, stride}, KEY_CHUNK, own_node, args->ones, after_values);
    }
    if (has_sums) {
        noc_wait_reads();
        move_pieces(READER, (pieces_t){STRIP_BYTES, 0, stride}, chunk.count, own_node, args->ones,
                    after_values - STRIP_BYTES);
    }
    if (has_ragged_keys(args, split, chunk)) {
        zero_padding(slot + (chunk.count - 1) * stride, BF16_TILE_BYTES, 2 * width - has_sums, args->ragged_keys);
    }
}

// What B does with an item once it has brought its operands.
typedef struct {
    ring_t offsets, out;
    bool is_second_round;
    item_t unwritten; // none if it has no queries
    span_t *redo_end; // of the list of what the second round takes
    bool is_out_of_range;
} results_t;

// Past the limit the second round's weights would be wrong and look plausible, so the host must hear of it.
static bool has_offset_out_of_range(const attention_args_t *args, uint32_t tile, uint32_t tiles) {
    enum { SIGN = 0x8000 };
    const uint32_t limit = args->offset_limit;
    const uint32_t masked = min(args->masked_offset, SIGN);
    uint32_t largest = 0;
    uint32_t least_past_limit = UINT32_MAX;
    for (; tiles; tiles--) {
#pragma GCC unroll 4
        for (uint32_t row = 0; row < TILE_SIDE; row++) {
            const uint32_t bits = *(const uint16_t *)(tile + row * ROW_BYTES);
            largest = bits > largest ? bits : largest;
            least_past_limit = min(least_past_limit, bits - limit);
        }
        tile += BF16_TILE_BYTES;
    }
    return (largest >= SIGN + limit) | (least_past_limit < masked - limit);
}

// Whether T2 has marked those rows. The mark is in the even columns.
INLINE bool is_marked(uint32_t rows) {
    enum { SIZE_SHIFT = 17 }; // drops the odd column and the sign
    uint32_t largest = 0;
#pragma GCC unroll 8 // any further, and the words would pass through the stack
    for (uint32_t word = 0; word < MARK_BYTES / 4; word++) {
        const uint32_t size = ((const uint32_t *)rows)[word] << SIZE_SHIFT;
        largest = size > largest ? size : largest;
    }
    return largest >= OVERFLOW_MARK << SIZE_SHIFT;
}

static void list_for_redoing(const attention_args_t *args, results_t *results, uint32_t unit) {
    span_t *last = results->redo_end - 1;
    if (results->redo_end != (span_t *)args->redo_list && last->first + last->count == unit) {
        last->count++;
    } else {
        *results->redo_end++ = (span_t){unit, 1};
    }
}

static void write_unwritten(const attention_args_t *args, const attention_split_t *split, results_t *results) {
    item_t *item = &results->unwritten;
    if (!item->queries.count) return;
    const uint32_t width = is_partial(split) ? totals_width(split, item) : item->columns.count;
    const uint32_t col = is_partial(split) ? partial_columns(split, &args->out, item).first
                                           : item->head * split->head_tiles + item->columns.first;
    for (uint32_t q = 0; q < item->queries.count; q++) {
        const uint32_t slot = ring_wait_ahead(&results->out, q);
        write_pages(&args->out, page_of(&args->out, query_row(split, item) + q, col), 1, width, slot);
        if (results->is_second_round || is_partial(split)) continue;
        const uint32_t unit = item->first_unit + q;
        const bool is_forced = args->redo_period && unit % args->redo_period == 0;
        if (is_marked(slot + mark_offset(split, width)) || is_forced) list_for_redoing(args, results, unit);
    }
    noc_wait_writes();
    ring_release_many(&results->out, item->queries.count);
    item->queries.count = 0;
}

// Writes the results of the item before, and waits until this one has its offsets.
static void follow_item(const attention_args_t *args, const attention_split_t *split, results_t *results,
                        const item_t *item) {
    write_unwritten(args, split, results);
    const uint32_t offsets = ring_wait(&results->offsets);
    if (results->is_second_round) {
        results->is_out_of_range |= has_offset_out_of_range(args, offsets, item->queries.count);
    }
    ring_release(&results->offsets);
    results->unwritten = *item;
}

// If an item's values all fit in their buffer, they arrive while the item before gathers its own, so that short items
// follow each other without a pause. Any sooner, they would hold up that item's keys.
static void read_own_values(const attention_args_t *args, round_t *round, results_t *results) {
    const attention_split_t *split = &round->split;
    ring_t values = open_buffer(round, &args->values_cb, VALUES_CB);
    while (has_work(round)) {
        const item_t item = take_item(round);
        EACH_KEY_CHUNK(chunk, &item) {
            if (!item.loads_keys) break;
            if (chunk.first == item.keys.first + split->run) write_unwritten(args, split, results);
            read_values(args, split, &values, &item, chunk);
            noc_wait_reads();
            ring_publish(&values);
        }
        follow_item(args, split, results, &item);
        give_way(split, &results->out, &item);
    }
}

// A column's keys and values. On its first core, one chunk is multicast while the next is being read.
typedef struct {
    multicast_t keys, values;
    multicast_t *unsent; // whichever has a chunk that has been asked for but not sent, or null
} column_t;

static void send_chunk(column_t *column) {
    if (column->unsent) multicast_publish(column->unsent, 1, column->unsent->ring.layout.slot_bytes);
    column->unsent = NULL;
}

// Brings the next chunk of the keys or of the values to this core.
static void take_chunk(const attention_args_t *args, const attention_split_t *split, column_t *column,
                       multicast_t *multicast, const item_t *item, span_t chunk) {
    if (!multicast_is_sender(multicast)) {
        multicast_offer(multicast);
        return;
    }
    multicast_drain();
    // The slot may not come free until the unsent chunk has been used.
    if (!ring_is_free_ahead(&multicast->ring, column->unsent == multicast)) {
        send_chunk(column);
        multicast_drain();
    }
    if (multicast == &column->keys) {
        read_keys(args, split, &multicast->ring, column->unsent == multicast, item, chunk);
    } else {
        read_values(args, split, &multicast->ring, item, chunk);
    }
    send_chunk(column);
    column->unsent = multicast;
}

static void share_keys_and_values(const attention_args_t *args, round_t *round, results_t *results) {
    const attention_split_t *split = &round->split;
    column_t column = {
        .keys = multicast_open(open_buffer(round, &args->keys_cb, KEYS_CB), KEYS_WORDS, self.rows),
        .values = multicast_open(open_buffer(round, &args->values_cb, VALUES_CB), VALUES_WORDS, self.rows),
    };
    while (has_work(round)) {
        const item_t item = take_item(round);
        if (is_partial(split)) take_chunk(args, split, &column, &column.keys, &item, SAMPLE);
        EACH_KEY_CHUNK(chunk, &item) {
            if (chunk.first == item.keys.first + split->run) write_unwritten(args, split, results);
            take_chunk(args, split, &column, &column.keys, &item, chunk);
            take_chunk(args, split, &column, &column.values, &item, chunk);
        }
        follow_item(args, split, results, &item);
    }
    multicast_drain();
    send_chunk(&column);
}

// Starts filling a tile with ones. If every core read them from one page, the last would wait for microseconds.
static void make_ones(uint32_t tile) {
    enum { TWO_ONES = 0x3F803F80, SEED_BYTES = BF16_TILE_BYTES / 4 };
#pragma GCC unroll 16
    for (uint32_t at = 0; at < SEED_BYTES; at += 4) WORD(tile + at) = TWO_ONES;
    await_load(tile + SEED_BYTES - 4);
    for (uint32_t at = SEED_BYTES; at < BF16_TILE_BYTES; at += SEED_BYTES) {
        noc_read_packet(core_nodes[self.index], tile, tile + at, SEED_BYTES);
    }
}

void attention_read_values_and_write(const attention_args_t *args, round_t *round) {
    span_t *redo_list = (span_t *)args->redo_list;
    results_t results = {
        .offsets = open_buffer(round, &args->offsets_cb, OFFSETS_CB),
        .out = open_buffer(round, &args->out_cb, OUT_CB),
        .is_second_round = round->is_second,
        .redo_end = redo_list,
    };
    if (!round->is_second) {
        make_ones(args->ones);
        noc_wait_reads();
    }
    if (adds_partials(args, round)) {
        while (has_work(round)) {
            results.unwritten = take_item(round);
            write_unwritten(args, &round->split, &results);
        }
    } else if (round->split.shares_keys) {
        share_keys_and_values(args, round, &results);
    } else {
        read_own_values(args, round, &results);
    }
    write_unwritten(args, &round->split, &results);
    if (round->is_second) {
        report_range(results.is_out_of_range);
    } else {
        publish(sync_address(VERDICT), 1 + (results.redo_end - redo_list));
    }
}

#endif
