// softmax(q kᵀ + masks) v, streamed: a score lives only in Dst, and a few weights at a time in L1.
//
// A tile takes up to eight query tiles of one head and streams the keys past them twice. The first pass finds each
// row's largest score. The second turns scores into weights and adds up the weighted values, with a column of ones that
// gives the total weight. Nothing is ever rescaled, and the spare products hide behind the vector unit's exponentials.
#include "tile/ring.h"
#include "tile/sfpu.h"
#include "tile/tensor.h"

enum { QUERIES, KEYS, VALUES, WEIGHTS, TOTALS, OUT };
enum { CHUNK = WORKING_SLOTS }; // key tiles at a time

// Some query tiles of one head and window.
typedef struct {
    uint32_t head, window;
    span_t queries; // within the window
} item_t;

// This tile's even share of all (window, head, query tile).
static span_t own_work(const attention_args_t *args) {
    return share(args->windows * args->heads * args->query_tiles, self.tiles, self.index);
}

static item_t take_item(const attention_args_t *args, span_t *work) {
    uint32_t unit = work->first / args->query_tiles, first = work->first % args->query_tiles;
    uint32_t run = min(work->count, args->query_tiles - first);
    uint32_t count = share(run, (run + STATISTICS - 1) / STATISTICS, 0).count;
    work->first += count, work->count -= count;
    return (item_t){unit % args->heads, unit / args->heads, {first, count}};
}

INLINE uint32_t query_row(const attention_args_t *args, item_t item, uint32_t q) {
    return item.window * args->query_tiles + item.queries.first + q;
}

// The first page of key tile `key` in the head of `k`, or of `v`, that serves this item.
INLINE uint32_t key_page(const attention_args_t *args, const tensor_t *tensor, uint32_t width, item_t item,
                         uint32_t key) {
    return page_of(tensor, item.window * args->key_tiles + key, item.head / args->heads_per_kv * width);
}

// A bias by row and column is more columns of the queries, which meet a table that says where each key lies.
INLINE uint32_t score_depth(const attention_args_t *args) { return args->head_tiles + args->key_places.cols; }

static void read_queries(const attention_args_t *args, ring_t *queries, item_t item) {
    const uint32_t width = args->head_tiles, bias_width = args->key_places.cols;
    uint32_t local = ring_reserve(queries);
    for (uint32_t q = 0; q < item.queries.count; q++) {
        uint32_t row = query_row(args, item, q);
        local = read_pages(&args->q, page_of(&args->q, row, item.head * width), 1, width, local);
        local = read_pages(&args->query_bias, page_of(&args->query_bias, row, item.head * bias_width), 1, bias_width,
                           local);
    }
    noc_wait_reads();
    ring_publish(queries);
}

// A slot holds the keys by depth, then the key mask, then the table's tiles for each query tile.
static void read_keys(const attention_args_t *args, ring_t *keys, item_t item, span_t chunk) {
    const tensor_t *k = &args->k, *places = &args->key_places, *mask = &args->key_mask, *table = &args->table;
    const uint32_t slot = ring_reserve(keys), first = key_page(args, k, args->head_tiles, item, chunk.first);
    uint32_t local = slot;
    for (uint32_t d = 0; d < args->head_tiles; d++) local = read_pages(k, first + d, k->cols, chunk.count, local);
    for (uint32_t d = 0; d < places->cols; d++)
        local = read_pages(places, page_of(places, chunk.first, d), places->cols, chunk.count, local);
    if (present(mask))
        local = read_pages(mask, repeating_page(mask, 0, item.window * args->key_tiles + chunk.first), 1, chunk.count,
                           local);
    for (uint32_t q = 0; present(table) && q < item.queries.count; q++) {
        uint32_t row = item.head * args->query_tiles + item.queries.first + q;
        local = read_pages(table, repeating_page(table, row, chunk.first), 1, chunk.count, local);
    }
    noc_wait_reads();
    // No mask could outweigh what padding may hold.
    if (args->ragged_keys && chunk.first + chunk.count == args->key_tiles) {
        for (uint32_t d = 1; d <= args->head_tiles; d++)
            zero_padding_rows(slot + (d * chunk.count - 1) * BF16_TILE_BYTES, BF16_TILE_BYTES, args->ragged_keys);
    }
    ring_publish(keys);
}

static void feed_scores(const attention_args_t *args) {
    ring_t queries = ring_open(&args->queries_ring, QUERIES), keys = ring_open(&args->keys_ring, KEYS);
    for (span_t work = own_work(args); work.count;) {
        item_t item = take_item(args, &work);
        read_queries(args, &queries, item);
        for (uint32_t pass = 0; pass < 2; pass++)
            EACH_CHUNK(chunk, CHUNK, args->key_tiles) read_keys(args, &keys, item, chunk);
    }
}

// Where a values slot has column `c` of key tile `key`: columns come in groups that fill Dst, and the ones come last.
INLINE uint32_t value_offset(const attention_args_t *args, uint32_t key, uint32_t c) {
    uint32_t group = c - c % WORKING_SLOTS, width = min(WORKING_SLOTS, args->head_tiles + 1 - group);
    return (group * CHUNK + key * width + c - group) * BF16_TILE_BYTES;
}

static void feed_values_and_write(const attention_args_t *args) {
    ring_t values = ring_open(&args->values_ring, VALUES), out = ring_open(&args->out_ring, OUT);
    const uint32_t width = args->head_tiles;
    for (span_t work = own_work(args); work.count;) {
        item_t item = take_item(args, &work);
        EACH_CHUNK(chunk, CHUNK, args->key_tiles) {
            uint32_t slot = ring_reserve(&values);
            for (uint32_t key = 0; key < CHUNK && values.written < values.layout.slots; key++)
                read_pages(&args->ones, 0, 0, 1, slot + value_offset(args, key, width));
            for (uint32_t key = 0; key < chunk.count; key++) {
                uint32_t first = key_page(args, &args->v, width, item, chunk.first + key);
                for (uint32_t c = 0; c < width; c += WORKING_SLOTS)
                    read_pages(&args->v, first + c, 1, min(WORKING_SLOTS, width - c),
                               slot + value_offset(args, key, c));
            }
            noc_wait_reads();
            ring_publish(&values);
        }
        for (uint32_t q = 0; q < item.queries.count; q++) {
            write_pages(&args->out, page_of(&args->out, query_row(args, item, q), item.head * width), 1, width,
                        ring_wait(&out));
            noc_wait_writes();
            ring_release(&out);
        }
    }
}

// Keeps the largest score that each lane has seen in statistic `q`.
INLINE void track_maxima(uint32_t q, uint32_t tiles, bool first) {
    const uint32_t maxima = statistic_offset(q);
    v_seek(dst_half);
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        first ? v_load(L0, 0) : v_load(L0, maxima);
#pragma GCC unroll 3
        for (uint32_t slot = 0; slot < CHUNK; slot++) {
            if (slot < tiles)
                EACH_VECTOR_OF_GROUP(slot, offset) {
                    v_load(L1, offset);
                    v_max(L0, L1);
                }
        }
        v_store(L0, maxima, NEXT_GROUP);
    }
}

// The weights' exponential works on 256 times a float's exponent field, so that this offset gives a weight of one.
#define WEIGHT_OF_ONE (127.0f * 256)

// Turns statistic `q` into the offset that puts each row's largest score at a weight of one.
static void maxima_to_offsets(uint32_t q, uint32_t scale) {
    v_seek(statistic_row(q));
    v_bits(L2, scale);
    v_set(L3, WEIGHT_OF_ONE);
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        v_load(L0, 0);
        for (uint32_t lane = 1; lane < ROW_LANES; lane++) {
            v_rotate(L1, L0);
            v_max(L0, L1);
        }
        v_negative_mad(L0, L0, L2, L3);
        v_store(L0, 0, NEXT_GROUP);
    }
}

// Shifted into a float's exponent and mantissa, an integer is two to its own power, with straight lines between the
// powers of two. A parabola through the ends of each line brings that within 0.4% of the curve.
#define CURVE 0.34375f

static void prepare_weights(uint32_t scale) {
    v_program(C0, scale);
    v_program(C1, bits_of(CURVE));
    v_program(C2, bits_of(1 - 3 * CURVE));
    v_program(C3, bits_of(2 * CURVE));
}

INLINE void weigh_pair(uint32_t offset, advance_t then) {
    BOTH(i) v_load(L0 + i, offset + i * ODD);
    BOTH(i) v_mad(L0 + i, L0 + i, C0, L6);
    BOTH(i) v_max(L0 + i, ZERO);
    BOTH(i) v_round_to_u16(L0 + i);
    BOTH(i) v_shift(L0 + i, L0 + i, 23 - 8);
    BOTH(i) v_mantissa(L2 + i, L0 + i);
    BOTH(i) v_mad(L4 + i, L2 + i, C1, C2);
    BOTH(i) v_mad(L4 + i, L4 + i, L2 + i, C3);
    BOTH(i) v_exponent_onto(L0 + i, L4 + i);
    v_store(L0, offset, STAY);
    v_store(L1, offset + ODD, then);
}

static void scores_to_weights(uint32_t q, uint32_t tiles) {
    for (uint32_t slot = 0; slot < tiles; slot++) {
        const uint32_t offsets = (statistic_offset(q) - slot * SLOT_ROWS) % DST_ROW_MODULUS;
        v_seek(dst_half + slot * SLOT_ROWS);
        for (uint32_t group = 0; group < ROW_GROUPS; group++) {
            v_load(L6, offsets);
            weigh_pair(0, STAY);
            weigh_pair(STRIP_ROWS, NEXT_GROUP);
        }
    }
}

// Divides the first two slots by the total weight, which every column of the third holds.
static void normalise(uint32_t gain) {
    v_seek(dst_half);
    v_bits(L5, gain);
    for (uint32_t group = 0; group < ROW_GROUPS; group++) {
        v_load(L2, 2 * SLOT_ROWS);
        v_reciprocal(L3, L2, L4);
        v_mul(L3, L3, L5);
#pragma GCC unroll 4
        for (uint32_t strip = 0; strip < 2 * SLOT_ROWS; strip += STRIP_ROWS) {
            BOTH(i) v_load(L0 + i, strip + i * ODD);
            BOTH(i) v_mul(L0 + i, L0 + i, L3);
            v_store(L0, strip, STAY);
            v_store(L1, strip + ODD, strip + STRIP_ROWS == 2 * SLOT_ROWS ? NEXT_GROUP : STAY);
        }
    }
}

static void score(const attention_args_t *args, uint32_t queries, uint32_t keys, uint32_t q, uint32_t count) {
    const product_t product = {score_depth(args), count, args->score_phases, true};
    uint32_t masks = product.depth * count;
    dst_begin(WORKING_SLOTS);
    dst_multiply(tiles_at(queries, TILE_FORMAT_BF16, q * product.depth), tiles_at(keys, TILE_FORMAT_BF16, 0), &product);
    if (present(&args->key_mask)) {
        dst_add(0, tiles_at(keys, TILE_FORMAT_BF16, masks), count);
        masks += count;
    }
    if (present(&args->table)) dst_add(0, tiles_at(keys, TILE_FORMAT_BF16, masks + q * count), count);
    dst_end();
}

// Adds one chunk's weighted values, and its weights, to the totals of query tile `q`.
static void add_values(const attention_args_t *args, ring_t *weights, uint32_t values, uint32_t q, span_t chunk) {
    const uint32_t width = args->head_tiles + 1;
    const tiles_t left = {input_wait(weights), TILE_FORMAT_BF16};
    for (uint32_t c = 0; c < width; c += WORKING_SLOTS) {
        const product_t product = {chunk.count, min(WORKING_SLOTS, width - c), args->value_phases, false};
        dst_begin(WORKING_SLOTS);
        dst_multiply(left, tiles_at(values, TILE_FORMAT_BF16, c * CHUNK), &product);
        dst_end();
        if (IS_T2) {
            tiles_t totals = tiles_at(args->totals.address, TILE_FORMAT_FP32, q * width + c);
            dst_pack(product.count, totals, chunk.first ? ACCUMULATE : OVERWRITE);
            dst_release();
        }
    }
    feedback_done(weights);
}

static void finish(const attention_args_t *args, ring_t *out, uint32_t totals) {
    const uint32_t width = args->head_tiles, results = output_reserve(out);
    for (uint32_t c = 0; c < width; c += 2) {
        uint32_t count = min(2, width - c);
        dst_begin(WORKING_SLOTS);
        dst_add(0, tiles_at(totals, TILE_FORMAT_FP32, c), count);
        dst_add(2, tiles_at(totals, TILE_FORMAT_FP32, width), 1);
        dst_end();
        if (IS_T2) {
            normalise(args->gain);
            dst_pack(count, tiles_at(results, TILE_FORMAT_BF16, c), OVERWRITE);
            dst_release();
        }
    }
    output_publish(out);
}

static void compute(const attention_args_t *args) {
    ring_t queries = ring_open(&args->queries_ring, QUERIES), keys = ring_open(&args->keys_ring, KEYS);
    ring_t values = ring_open(&args->values_ring, VALUES), weights = ring_open(&args->weights_ring, WEIGHTS);
    ring_t totals = ring_open(&args->totals, TOTALS), out = ring_open(&args->out_ring, OUT);
    if (IS_T2) prepare_weights(args->scale);
    for (span_t work = own_work(args); work.count;) {
        const uint32_t count = take_item(args, &work).queries.count, query_slot = input_wait(&queries);
        EACH_CHUNK(chunk, CHUNK, args->key_tiles) {
            uint32_t key_slot = input_wait(&keys);
            for (uint32_t q = 0; q < count; q++) {
                score(args, query_slot, key_slot, q, chunk.count);
                if (IS_T2) {
                    track_maxima(q, chunk.count, chunk.first == 0);
                    dst_release();
                }
            }
            input_release(&keys);
        }
        for (uint32_t q = 0; IS_T2 && q < count; q++) maxima_to_offsets(q, args->scale);
        EACH_CHUNK(chunk, CHUNK, args->key_tiles) {
            uint32_t key_slot = input_wait(&keys), value_slot = input_wait(&values);
            // The values lag one query tile behind, so that both products overlap the exponentials.
            for (uint32_t q = 0; q < count; q++) {
                score(args, query_slot, key_slot, q, chunk.count);
                if (IS_T2) {
                    scores_to_weights(q, chunk.count);
                    dst_pack(chunk.count, (tiles_t){feedback_slot(&weights), TILE_FORMAT_BF16}, OVERWRITE);
                    dst_release();
                    output_publish(&weights);
                }
                if (q) add_values(args, &weights, value_slot, q - 1, chunk);
            }
            input_release(&keys);
            add_values(args, &weights, value_slot, count - 1, chunk);
            input_release(&values);
        }
        input_release(&queries);
        output_publish(&totals);
        const uint32_t total_slot = input_wait(&totals);
        for (uint32_t q = 0; q < count; q++)
            finish(args, &out, total_slot + q * (args->head_tiles + 1) * FP32_TILE_BYTES);
        feedback_done(&totals);
    }
}

void attention_kernel(const attention_args_t *args) {
    if (IS_NC)
        feed_scores(args);
    else if (IS_B)
        feed_values_and_write(args);
    else
        compute(args);
}
