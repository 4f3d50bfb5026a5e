// Gives each query its products with a table's rows, shifted by the query's own position.
//
// No unit can shift each row of a tile by its own amount, but a shift is a rotation of the spectrum. So a matmul makes
// the products' spectrum, RoPE turns it, and a second matmul transforms it back. An *item* is one head of one row of
// tiles. B reads, and NC writes.
#include "tile/elementwise.h"
#include "tile/multicast.h"
#include "tile/tensor.h"

enum { TRANSFORMS_CB, TWIDDLES_CB, QUERIES_CB, SPECTRA_CB, OUT_CB };

// Tiles that are rotated together. Their twiddles fill the rest of that half of Dst.
enum { ROTATED = DST_SLOTS / 2 };

static void read_inputs(const relative_args_t *args, span_t items) {
    ring_t twiddles = ring_open(&args->twiddles_cb, TWIDDLES_CB);
    ring_t queries = ring_open(&args->queries_cb, QUERIES_CB);
    const uint32_t head_tiles = args->queries.cols / args->heads;
    for (uint32_t item = items.first; item < items.first + items.count; item++) {
        const bool starts_row = item == items.first || item % args->heads == 0;
        if (starts_row) {
            const uint32_t first = repeating_page(&args->twiddles, item / args->heads, 0);
            read_pages(&args->twiddles, first, 1, args->twiddles.cols, ring_reserve(&twiddles));
        }
        read_pages(&args->queries, item * head_tiles, 1, head_tiles, ring_reserve(&queries));
        noc_wait_reads();
        if (starts_row) ring_publish(&twiddles);
        ring_publish(&queries);
    }
}

static void write_results(const relative_args_t *args, span_t items) {
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    const uint32_t width = args->out.cols / args->heads;
    for (uint32_t item = items.first; item < items.first + items.count; item++) {
        write_pages(&args->out, item * width, 1, width, ring_wait(&out));
        noc_wait_writes();
        ring_release(&out);
    }
}

// Compute: packs at `to` the row of `depth` tiles at `a` times the block at `b`, which is `cols` tiles wide. With a
// `rotation`, the tiles at `twiddles` turn it first.
static void transform(uint32_t a, uint32_t b, uint32_t depth, uint32_t cols, const fused_ops_t *rotation,
                      uint32_t twiddles, uint32_t to) {
    EACH_CHUNK(part, rotation ? ROTATED : DST_SLOTS, cols) {
        const product_t product = {
            .depth = depth, .count = part.count, .phases = RELATIVE_PHASES, .col_step = 1, .depth_step = cols};
        dst_begin(DST_SLOTS);
        dst_multiply((tiles_t){a, TILE_FORMAT_BF16}, tiles_at(b, TILE_FORMAT_BF16, part.first), &product);
        if (rotation) dst_add(ROTATED, tiles_at(twiddles, TILE_FORMAT_BF16, part.first), ROTATED);
        dst_end();
        if (!IS_T2) continue;
        if (rotation) run_fused_ops(rotation, ROTATED, ROTATED);
        dst_pack(part.count, tiles_at(to, TILE_FORMAT_BF16, part.first), OVERWRITE);
        dst_release();
    }
}

// An item is transformed back after the next one's spectrum is made, so that the matrix unit need not wait for T2.
static void compute(const relative_args_t *args, span_t items) {
    const ring_t transforms = ring_open(&args->transforms_cb, TRANSFORMS_CB);
    ring_t twiddles = ring_open(&args->twiddles_cb, TWIDDLES_CB);
    ring_t queries = ring_open(&args->queries_cb, QUERIES_CB);
    ring_t spectra = ring_open(&args->spectra_cb, SPECTRA_CB);
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    const uint32_t heads = args->heads, spectrum_tiles = args->twiddles.cols;
    const uint32_t head_tiles = args->queries.cols / heads, width = args->out.cols / heads;
    const uint32_t forward = input_wait(&transforms);
    const uint32_t inverse = forward + head_tiles * spectrum_tiles * BF16_TILE_BYTES;
    for (uint32_t i = 0; i <= items.count; i++) {
        if (i < items.count) {
            transform(input_wait(&queries), forward, head_tiles, spectrum_tiles, &args->rotation, input_wait(&twiddles),
                      ring_slot(&spectra, spectra.write_at));
            output_publish(&spectra);
            input_release_late(&queries, 1);
            if ((items.first + i + 1) % heads == 0) input_release_late(&twiddles, 1);
        }
        if (i > 0) {
            transform(input_wait(&spectra), inverse, spectrum_tiles, width, 0, 0, output_reserve(&out));
            output_publish(&out);
            feedback_done(&spectra);
        }
    }
}

void relative_kernel(const relative_args_t *args) {
    if (self.row == 0) return;
    if (IS_NC && self.col == 0) multicast_row_once(&args->transforms, ring_open(&args->transforms_cb, TRANSFORMS_CB));
    const span_t items = share(args->out.rows * args->heads, team_count(1), self.index - self.cols);
    if (!items.count) return;
    if (IS_B) {
        read_inputs(args, items);
    } else if (IS_NC) {
        write_results(args, items);
    } else {
        compute(args, items);
    }
}
