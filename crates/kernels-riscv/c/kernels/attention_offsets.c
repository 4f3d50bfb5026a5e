// Attention's first step: a tile of offsets for each query tile, from its rows' largest scores with the sampled keys.
#include "attention.h"

#include "tile/sfpu.h"
#include "tile/softmax.h"

#if RISC_DRIVES_TENSIX

void attention_add_masks(const compute_t *compute, uint32_t q, uint32_t keys, span_t tiles) {
    const attention_split_t *split = compute->split;
    if (tiles.first + tiles.count > split->first_masked) {
        dst_add(0, (tiles_t){key_row(keys, mask_row(split)), TILE_FORMAT_BF16}, tiles.count);
    }
    if (tiles.first + tiles.count > compute->item.first_in_table) {
        dst_add(0, (tiles_t){key_row(keys, table_row(split, q)), TILE_FORMAT_BF16}, tiles.count);
    }
}

// Fills the next half of Dst with query tile `q`'s scores for some key tiles, whose first lies at `keys` in its slot.
static void compute_scores(const compute_t *compute, uint32_t q, uint32_t keys, span_t tiles) {
    const product_t product = {
        .depth = compute->split->qk_tiles,
        .count = tiles.count,
        .phases = SCORE_PHASES,
        .transposed = true,
        .col_step = 1,
        .depth_step = KEY_CHUNK,
    };
    dst_begin(tiles.count);
    dst_multiply(tiles_at(compute->query_slot, TILE_FORMAT_BF16, q * product.depth), (tiles_t){keys, TILE_FORMAT_BF16},
                 &product);
    attention_add_masks(compute, q, keys, tiles);
    dst_end();
}

// On T2.
INLINE void pack_offsets(const compute_t *compute, uint32_t q) {
    dst_pack(1, tiles_at(compute->offsets.layout.address, TILE_FORMAT_BF16, q), OVERWRITE);
    dst_release();
}

// On T2.
INLINE void begin_offsets(const compute_t *compute) {
    output_reserve(&compute->offsets); // B has finished with those of the item before
    const attention_args_t *args = compute->args;
    offsets_begin(compute->is_second_round ? args->maximum_shift : args->sample_shift, !compute->is_second_round);
}

static void sample_first_tile(compute_t *compute) {
    const uint32_t keys = input_wait(&compute->keys);
    if (IS_T2) begin_offsets(compute);
    for (uint32_t q = 0; q < compute->item.queries.count; q++) {
        compute_scores(compute, q, keys, (span_t){0, 1});
        if (!IS_T2) continue;
        scores_to_offsets();
        pack_offsets(compute, q);
    }
}

// Scores query tile `q` against a chunk of keys, and keeps the largest scores.
INLINE void compute_maxima(const compute_t *compute, uint32_t q, span_t chunk, uint32_t slot) {
    EACH_CHUNK(batch, WORKING_SLOTS, chunk.count) {
        const span_t tiles = {chunk.first + batch.first, batch.count};
        compute_scores(compute, q, slot + batch.first * BF16_TILE_BYTES, tiles);
        if (!IS_T2) continue;
        track_maxima(q, tiles.count, tiles.first == 0);
        dst_release();
    }
}

static void sample_all(compute_t *compute) {
    const uint32_t queries = compute->item.queries.count;
    const bool keeps_keys = keys_fit(compute->split, &compute->item);
    statistics_begin();
    if (IS_T2) maxima_begin();
    EACH_KEY_CHUNK(chunk, &compute->item) {
        const uint32_t slot = input_wait_ahead(&compute->keys, keeps_keys ? chunk.first / KEY_CHUNK : 0);
        for (uint32_t q = 0; q < queries; q++) compute_maxima(compute, q, chunk, slot);
        if (keeps_keys) continue;
        if (IS_T2) tensix_finish();
        input_release_late(&compute->keys, 1);
    }
    if (IS_T2) begin_offsets(compute);
    for (uint32_t q = 0; q < queries; q++) {
        dst_begin(0);
        dst_end();
        if (!IS_T2) continue;
        maxima_to_offsets(q);
        pack_offsets(compute, q);
    }
}

void attention_find_offsets(compute_t *compute) {
    if (compute->split->samples_all) {
        sample_all(compute);
    } else {
        sample_first_tile(compute);
    }
    output_publish(&compute->offsets);
    if (is_partial(compute->split)) input_release_late(&compute->keys, 1);
}

#endif
