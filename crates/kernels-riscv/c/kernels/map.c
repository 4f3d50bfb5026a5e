// Fused element-wise ops on up to four operands, or the sums of one operand's rows.
//
// A core computes the pages that its own L1 holds, so between tensors of one memory layout nothing crosses the NoC.
// B reads the other operands, and NC writes a result that lies elsewhere.
#include "tile/elementwise.h"
#include "tile/multicast.h"
#include "tile/reduce.h"
#include "tile/ring.h"
#include "tile/rows.h"

enum { INPUT_CB, OUT_CB, FIRST_SHARED_CB };

// This core's pages, in the order in which its L1 stores them: `runs` runs of `width`, which start `stride` apart.
typedef struct {
    uint32_t first, stride, runs, width;
    uint32_t period; // after this many, their columns repeat
} own_t;

static own_t own_pages(const map_split_t *split) {
    const uint32_t team = split->team;
    const uint32_t pages = split->rows * split->cols;
    if (!team) {
        return (own_t){self.index, self.tiles, (pages + self.tiles - 1 - self.index) / self.tiles, 1, split->period};
    }
    const uint32_t worker = self.index - self.cols;
    if (self.row == 0 || worker >= team * split->teams) return (own_t){0};
    const span_t rows = share(split->rows, split->teams, worker / team);
    const span_t cols = share(split->cols, team, worker % team);
    return (own_t){rows.first * split->cols + cols.first, split->cols, rows.count, cols.count, cols.count};
}

INLINE uint32_t page_at(own_t own, uint32_t place) {
    return own.first + place / own.width * own.stride + place % own.width;
}

// Evenly spaced places among the core's own pages.
typedef struct {
    uint32_t first, stride, count;
} places_t;

// Runs the statement once with all of the core's pages or, for sums, once with the terms of each sum.
#define EACH_SERIES(series, own, sums)                                                                                 \
    for (places_t series = {0, (sums) ? (own).width : 1, (own).runs * ((sums) ? 1 : (own).width)};                     \
         series.first < series.stride; series.first++)

INLINE places_t part_of(places_t series, uint32_t first, uint32_t count) {
    return (places_t){series.first + first * series.stride, series.stride, count};
}

static void read_operand(const map_args_t *args, const tensor_t *operand, own_t own, places_t part, uint32_t local) {
    const uint32_t cols = args->split.cols;
    const bool repeats = operand->rows != args->split.rows || operand->cols != cols;
    for (; part.count; part.count--) {
        const uint32_t page = page_at(own, part.first);
        local = read_pages(operand, repeats ? repeating_page(operand, page / cols, page % cols) : page, 0, 1, local);
        part.first += part.stride;
    }
}

INLINE bool is_in_last_row(const map_split_t *split, own_t own, uint32_t place) {
    return page_at(own, place) >= (split->rows - 1) * split->cols;
}

// Whether every core holds all of the operand, so that each row of the grid need read it only once.
INLINE bool is_shared(const map_args_t *args, const map_operand_t *operand) {
    return operand->access == MAP_ACCESS_HELD && args->split.team == 1 && operand->tensor.cols == args->split.cols;
}

// A buffer of one slot, which is the operand's room.
INLINE ring_t shared_buffer(const map_args_t *args, const map_operand_t *operand) {
    return ring_open(&(circular_buffer_t){.address = operand->room, .slots = 1},
                     FIRST_SHARED_CB + (operand - args->operands));
}

static void share_operands(const map_args_t *args) {
    for (const map_operand_t *operand = args->operands; operand < args->operands + args->operand_count; operand++) {
        if (is_shared(args, operand)) multicast_row_once(&operand->tensor, shared_buffer(args, operand));
    }
}

static void read_inputs(const map_args_t *args, own_t own) {
    ring_t input = ring_open(&args->input_cb, INPUT_CB);
    const map_operand_t *first = args->operands, *end = first + args->operand_count;
    for (const map_operand_t *operand = first; operand < end; operand++) {
        if (is_shared(args, operand)) {
            const ring_t shared = shared_buffer(args, operand);
            ring_wait(&shared);
        } else if (operand->access == MAP_ACCESS_HELD) {
            read_operand(args, &operand->tensor, own, (places_t){0, 1, min(own.period, own.runs * own.width)},
                         operand->room);
        }
    }
    EACH_SERIES(series, own, args->sums) {
        EACH_CHUNK(chunk, MAP_CHUNK, series.count) {
            const places_t part = part_of(series, chunk.first, chunk.count);
            const uint32_t streamed = ring_reserve(&input); // tiles before this chunk in each operand's room
            const uint32_t last = part.first + (part.count - 1) * part.stride;
            for (const map_operand_t *operand = first; operand < end; operand++) {
                if (operand->access == MAP_ACCESS_STREAMED) {
                    read_operand(args, &operand->tensor, own, part,
                                 operand->room + streamed * operand->tensor.page_bytes);
                }
            }
            noc_wait_reads();
            // Padding must stay out of the sums. Only a chunk's last tile can have any.
            if (args->ragged_rows && is_in_last_row(&args->split, own, last)) {
                const uint32_t bytes = first->tensor.page_bytes;
                zero_padding_rows(first->room + (streamed + chunk.count - 1) * bytes, bytes, args->ragged_rows);
            }
            ring_publish(&input);
        }
    }
}

static void write_sums(const map_args_t *args, own_t own) {
    enum { STRIP_BYTES = FP32_TILE_BYTES / STRIPS, ROW_BYTES = STRIP_BYTES / TILE_SIDE };
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    const uint32_t row = (self.index - self.cols) / args->split.team;
    const uint32_t first = page_of(&args->out, row / TILE_SIDE, own.first % own.stride);
    for (uint32_t col = 0; col < own.width; col++) {
        const uint32_t local = ring_wait(&out);
        for (uint32_t power = 0; power < args->sums; power++) {
            move_rows(WRITER, &args->out, first + power * args->split.cols + col, 1, row % TILE_SIDE * ROW_BYTES,
                      ROW_BYTES, local + power * ROW_BYTES, STRIP_BYTES);
        }
        noc_wait_writes();
        ring_release(&out);
    }
}

static void write_results(const map_args_t *args, own_t own) {
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    EACH_CHUNK(chunk, MAP_CHUNK, own.runs * own.width) {
        uint32_t local = ring_wait(&out);
        for (uint32_t i = 0; i < chunk.count; i++) {
            local = write_pages(&args->out, page_at(own, chunk.first + i), 0, 1, local);
        }
        noc_wait_writes();
        ring_release(&out);
    }
}

// Load: brings some of an operand's pages into Dst. If it is streamed, `streamed` tiles lie before them in its room.
INLINE void load_operand(const map_operand_t *operand, own_t own, places_t part, uint32_t streamed) {
    const tile_format_t format = operand->tensor.format;
    const map_access_t access = operand->access;
    if (access == MAP_ACCESS_HELD) {
        for (uint32_t i = 0; i < part.count; i++) {
            dst_load(operand->slot + i, tiles_at(operand->room, format, (part.first + i) % own.period), 1);
        }
    } else if (access == MAP_ACCESS_LOCAL && part.stride > 1) {
        for (uint32_t i = 0; i < part.count; i++) {
            dst_load(operand->slot + i, tiles_at(operand->tensor.address, format, part.first + i * part.stride), 1);
        }
    } else {
        const bool is_local = access == MAP_ACCESS_LOCAL;
        const uint32_t start = is_local ? operand->tensor.address : operand->room;
        dst_load(operand->slot, tiles_at(start, format, is_local ? part.first : streamed), part.count);
    }
}

// Compute and finish, on T2: adds the rows of `slots` to the sums at `to`, or starts those.
INLINE void finish_sums(uint32_t slots, tiles_t to, bool is_first) {
    vector_sum_rows(slots);
    dst_pack(1, to, is_first ? OVERWRITE : ACCUMULATE);
    dst_release();
}

// Compute and finish, on T2: runs the ops on `slots`, and packs them at `to`, which moves on.
INLINE void finish_ops(const fused_ops_t *ops, uint32_t slots, uint32_t operand_stride, tiles_t *to) {
    dst_pack(slots, *to, run_fused_ops(ops, slots, operand_stride));
    dst_release();
    *to = tiles_at(to->address, to->format, slots);
}

static void compute(const map_args_t *args, own_t own) {
    ring_t input = ring_open(&args->input_cb, INPUT_CB);
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    const map_operand_t *first = args->operands, *end = first + args->operand_count;
    const uint32_t batch = args->batch;
    const uint32_t sums = args->sums;
    const uint32_t in_place = args->in_place;
    tiles_t results = {args->out.address, args->out.format};
    EACH_SERIES(series, own, sums) {
        // A slot of results takes a chunk, or the sum of a whole series.
        EACH_CHUNK(chunk, MAP_CHUNK, series.count) {
            const uint32_t streamed = input_wait(&input);
            if (!in_place && (!sums || chunk.first == 0)) results.address = output_reserve(&out);
            EACH_CHUNK(part, batch, chunk.count) {
                const uint32_t at = chunk.first + part.first;
                dst_begin(DST_SLOTS);
                for (const map_operand_t *operand = first; !IS_T2 && operand < end; operand++) {
                    load_operand(operand, own, part_of(series, at, part.count), streamed + part.first);
                }
                dst_end();
                if (!IS_T2) continue;
                if (sums) {
                    finish_sums(part.count, results, at == 0);
                } else {
                    finish_ops(&args->ops, part.count, batch, &results);
                }
            }
            input_release(&input);
            if (!in_place && (!sums || chunk.first + chunk.count == series.count)) output_publish(&out);
        }
    }
}

void map_kernel(const map_args_t *args) {
    if (IS_NC && self.col == 0 && self.row > 0 && args->split.team == 1) share_operands(args);
    const own_t own = own_pages(&args->split);
    if (!own.runs) return;
    if (IS_B) {
        read_inputs(args, own);
    } else if (!IS_NC) {
        compute(args, own);
    } else if (args->sums) {
        write_sums(args, own);
    } else if (!args->in_place) {
        write_results(args, own);
    }
}
