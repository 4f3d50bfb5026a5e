// Pools, and depthwise and grouped convolutions: each row of the result combines rows of the source that lie at fixed
// distances from it. The source has its padding already, and its strides are undone, so no tap has an edge to mind.
//
// Strips are independent here, so a slot of Dst holds 64 pixels of one strip. In L1 each strip's pixels are one piece,
// and the unpacker finds a tap at an offset. B reads. NC writes, and drops the gaps between the rows of pixels.
#include "tile/elementwise.h"
#include "tile/math.h"
#include "tile/reduce.h"
#include "tile/ring.h"
#include "tile/rows.h"
#include "tile/sfpu.h"
#include "tile/unpack.h"

enum { INPUT_CB, OUT_CB };

// Runs the statement for each *item*: a block of the core's rows of tiles, by a chunk of its columns.
#define EACH_ITEM(item, own, split)                                                                                    \
    EACH_CHUNK(some_rows, (split)->block, (own).rows.count)                                                            \
        EACH_CHUNK(some_cols, (split)->chunk, (own).cols.count)                                                        \
            for (block_t item = {{(own).rows.first + some_rows.first, some_rows.count},                                \
                                 {(own).cols.first + some_cols.first, some_cols.count}};                               \
                 item.rows.count; item.rows.count = 0)

// The next three are the parts of the table, in the order in which it has them.
INLINE const stencil_segment_t *segments_of(const stencil_args_t *args) {
    return (const stencil_segment_t *)args->table_copy;
}

INLINE const uint32_t *tap_offsets(const stencil_args_t *args) {
    return (const uint32_t *)(segments_of(args) + args->split.segments);
}

INLINE const uint32_t *first_strips(const stencil_args_t *args) { return tap_offsets(args) + args->split.taps; }

INLINE uint32_t first_source_col(const stencil_args_t *args, block_t item) {
    return first_strips(args)[STRIPS * item.cols.first] / STRIPS;
}

INLINE uint32_t slots_of(uint32_t tile_rows) { return (tile_rows + STRIPS - 1) / STRIPS; }

static void read_segments(const stencil_args_t *args, const stencil_split_t *split, block_t item, uint32_t local) {
    const tensor_t source = args->source;
    const uint32_t col = first_source_col(args, item);
    const uint32_t cols = min(split->source_cols, source.cols - col);
    const uint32_t bytes = source.page_bytes / STRIPS;
    for (uint32_t index = 0; index < split->segments; index++) {
        const stencil_segment_t segment = segments_of(args)[index];
        uint32_t row = segment.first + item.rows.first * split->planes;
        for (uint32_t r = 0; r < item.rows.count + segment.halo && row < source.rows; r++) {
            move_rows(READER, &source, page_of(&source, row, col), cols, 0, bytes, local + r * bytes,
                      split->strip_bytes);
            row += split->planes;
        }
        local += (split->block + segment.halo) * bytes;
    }
}

static void read_inputs(const stencil_args_t *args, const stencil_split_t *split, block_t own) {
    const tensor_t *weights = &args->weights;
    const location_t table = locate(&args->table, 0);
    ring_t input = ring_open(&args->input_cb, INPUT_CB);
    noc_read(table.node, table.address, args->table_copy, args->table.page_bytes);
    noc_wait_reads();
    EACH_ITEM(item, own, split) {
        const uint32_t slot = ring_reserve(&input);
        if (present(weights)) {
            read_pages(weights, page_of(weights, item.cols.first, 0), 1, item.cols.count * weights->cols,
                       slot + args->weights_offset);
        }
        if (present(&args->bias)) {
            read_pages(&args->bias, item.cols.first, 1, item.cols.count, slot + args->bias_offset);
        }
        read_segments(args, split, item, slot);
        noc_wait_reads();
        ring_publish(&input);
    }
}

static void write_results(const stencil_args_t *args, const stencil_split_t *split, block_t own) {
    const tensor_t tensor = args->out;
    const uint32_t pixel_bytes = tensor.page_bytes / SLOT_ROWS;
    const uint32_t strip_bytes = slots_of(split->block) * tensor.page_bytes;
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    EACH_ITEM(item, own, split) {
        const uint32_t slot = ring_wait(&out);
        const uint32_t first = item.rows.first * TILE_SIDE, count = item.rows.count * TILE_SIDE;
        uint32_t run;
        for (uint32_t done = 0; done < count; done += run) {
            const uint32_t x = (first + done) % split->pitch;
            const uint32_t pixel = (first + done) / split->pitch * split->width + x;
            run = split->pitch - x; // skips the rest of the row, if that is a gap
            if (x >= split->width || pixel >= split->pixels) continue;
            run = min(min(count - done, split->width - x), TILE_SIDE - pixel % TILE_SIDE);
            move_rows(WRITER, &tensor, page_of(&tensor, pixel / TILE_SIDE, item.cols.first), item.cols.count,
                      pixel % TILE_SIDE * pixel_bytes, run * pixel_bytes, slot + done * pixel_bytes, strip_bytes);
        }
        noc_wait_writes();
        ring_release(&out);
    }
}

typedef enum { TIMES_ROW, TIMES_MATRIX, PLUS_ROW } term_t;

INLINE void term_step(term_t term, uint32_t step, uint32_t then, uint32_t release) {
    if (term == TIMES_ROW) tensix(TT_ELWMUL(release, 0, 0, then, step * BLOCK_ROWS));
    if (term == TIMES_MATRIX) multiply_step(step, then, release);
    if (term == PLUS_ROW) add_step(step, then, release);
}

// Runs one fidelity phase of a slot. SrcA stays at its first rows while SrcB goes through all of its own.
INLINE void term_phase(term_t term, uint32_t then, uint32_t release) {
#pragma GCC unroll 8
    for (uint32_t step = 0; step < SUM_STEPS - 1; step++) term_step(term, step, NEXT_BLOCK, 0);
    term_step(term, SUM_STEPS - 1, then, release);
}

// Adds a term to the first slots: their pixels, with the few rows at `rows`.
INLINE void add_term(term_t term, uint32_t pixels, uint32_t rows, uint32_t slots, uint32_t phases) {
    if (IS_T0) {
        aim(SRCA, rows);
        unpack_tile(SRCA, true);
        aim(SRCB, pixels);
        for (; slots; slots--) {
            if (term == PLUS_ROW) {
                unpack_tile(SRCB, true);
            } else {
                unpack_and_advance(SRCB);
            }
        }
    }
    if (!IS_T1) return;
    for (; slots; slots--) {
        for (uint32_t phase = 1; phase < phases; phase++) term_phase(term, NEXT_PHASE, 0);
        if (slots > 1) {
            term_phase(term, NEXT_TILE, RELEASE_SRCB);
        } else {
            term_phase(term, FIRST_TILE, RELEASE_SRCA | RELEASE_SRCB);
        }
    }
}

INLINE void set_srca_rows(uint32_t rows) {
    if (IS_T0) tensix(TT_SETADCXX(COUNTERS_UNPACKER0, rows * STRIP_COLS - 1, 0));
}

// Compute: leaves some slots of one strip with T2. `strip` counts within the item, whose operands lie at `input`.
static void convolve(const stencil_args_t *args, uint32_t input, uint32_t strip, uint32_t pixels, uint32_t slots) {
    const bool is_grouped = args->kind == STENCIL_KIND_GROUPED;
    const uint32_t rows = is_grouped ? GROUPED_ROWS : DEPTHWISE_ROWS;
    const uint32_t phases = args->phases;
    const uint32_t taps = args->split.taps;
    const uint32_t span = args->split.span;
    const uint32_t strip_bytes = args->split.strip_bytes;
    const uint32_t page_bytes = args->weights.page_bytes;
    const uint32_t term_bytes = rows * page_bytes / SLOT_ROWS;
    const uint32_t *offsets = tap_offsets(args);
    uint32_t weights = input + args->weights_offset + strip / STRIPS * args->weights.cols * page_bytes +
                       strip % STRIPS * span * taps * term_bytes;

    dst_begin(DST_SLOTS);
    if (IS_T1) seek_dst(dst_half);
    if (IS_T0) {
        configure_srca(args->weights.format, false);
        configure_srcb(args->source.format);
    }
    set_srca_rows(rows);
    for (uint32_t strips_left = span; !IS_T2 && strips_left; strips_left--) {
        for (uint32_t tap = 0; tap < taps; tap++) {
            const uint32_t tapped = IS_T0 ? pixels + offsets[tap] : 0;
            if (is_grouped) {
                add_term(TIMES_MATRIX, tapped, weights, slots, phases);
            } else {
                add_term(TIMES_ROW, tapped, weights, slots, phases);
            }
            weights += term_bytes;
        }
        pixels += strip_bytes;
    }
    if (present(&args->bias)) {
        if (IS_T0) configure_srca(args->bias.format, false);
        add_term(PLUS_ROW, ZEROS, input + args->bias_offset + strip * args->bias.page_bytes / STRIPS, slots, 1);
    }
    set_srca_rows(SOURCE_ROWS);
    dst_end();
}

// Compute: leaves one slot of a pool with T2. The vector unit folds the taps, so that fp32 keeps every bit.
static void pool(const stencil_args_t *args, uint32_t pixels) {
    const uint32_t taps = args->split.taps;
    const uint32_t together = taps <= DST_SLOTS ? DST_SLOTS : WORKING_SLOTS;
    const uint32_t *offsets = tap_offsets(args);
    const tile_format_t format = args->source.format;
    EACH_CHUNK(part, together, taps) {
        const bool goes_on = part.first + part.count < taps;
        dst_begin(together);
        for (uint32_t i = 0; !IS_T2 && i < part.count; i++) {
            dst_load(i, (tiles_t){IS_T0 ? pixels + offsets[part.first + i] : 0, format}, 1);
        }
        dst_end();
        if (!IS_T2) continue;
        const bool maximum = args->kind == STENCIL_KIND_MAXIMUM;
        if (args->pools_neighbours) {
            vector_fold_neighbours(maximum);
        } else {
            vector_fold(maximum, part.count, part.first > 0, goes_on);
        }
        if (goes_on) dst_release();
    }
}

// Load, on T0: how many of the item's strips of the source lie before the first that `strip` of the result reads.
INLINE uint32_t skipped_strips(const stencil_args_t *args, block_t item, uint32_t strip) {
    const uint32_t *firsts = first_strips(args) + STRIPS * item.cols.first;
    return IS_T0 ? firsts[strip] - STRIPS * first_source_col(args, item) : 0;
}

// Finish, on T2: runs the epilogue, and packs the slots from `first` on among the item's results.
INLINE void finish_slots(const stencil_args_t *args, tiles_t results, uint32_t first, uint32_t slots) {
    const tiles_t to = tiles_at(results.address, results.format, first);
    dst_pack(slots, to, run_fused_ops(&args->epilogue, slots, 0));
    dst_release();
}

static void compute(const stencil_args_t *args, const stencil_split_t *split, block_t own) {
    ring_t input = ring_open(&args->input_cb, INPUT_CB);
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    const bool has_weights = present(&args->weights);
    const uint32_t together = has_weights ? DST_SLOTS : 1;
    const uint32_t slot_bytes = args->source.page_bytes;
    const tile_format_t format = args->out.format;
    if (!has_weights && split->taps > DST_SLOTS) statistics_begin();
    EACH_ITEM(item, own, split) {
        const uint32_t operands = input_wait(&input);
        const tiles_t results = {output_reserve(&out), format};
        for (uint32_t strip = 0; strip < STRIPS * item.cols.count; strip++) {
            const uint32_t skipped = skipped_strips(args, item, strip);
            EACH_CHUNK(slots, together, slots_of(item.rows.count)) {
                const uint32_t pixels = operands + skipped * split->strip_bytes + slots.first * slot_bytes;
                if (has_weights) {
                    convolve(args, operands, strip, pixels, slots.count);
                } else {
                    pool(args, pixels);
                }
                if (!IS_T2) continue;
                finish_slots(args, results, strip * slots_of(split->block) + slots.first, slots.count);
            }
        }
        output_publish(&out);
        input_release_late(&input, 1);
    }
}

void stencil_kernel(const stencil_args_t *args) {
    const stencil_split_t split = args->split; // in private memory, since every access to L1 is slow
    const block_t own = own_block(&(tensor_t){.rows = split.rows, .cols = args->out.cols, .team = split.team});
    if (!own.rows.count) return;
    if (IS_B) {
        read_inputs(args, &split, own);
    } else if (IS_NC) {
        write_results(args, &split, own);
    } else {
        compute(args, &split, own);
    }
}
