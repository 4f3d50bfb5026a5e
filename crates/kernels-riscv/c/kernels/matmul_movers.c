// The reads, multicasts and writes of matmul. `a` and `b` are the matrices, and B and NC are the RISC-V cores.
#include "firmware/prefetch.h"
#include "matmul.h"
#include "tile/dst.h"
#include "tile/halo.h"
#include "tile/rows.h"

#if RISC_MOVES_DATA

// Gathers one row of tiles, from the taps that the K-block touches.
static void gather_a(const matmul_args_t *args, uint32_t indices, span_t k_block, uint32_t local) {
    const tensor_t *a = &args->a;
    const row_source_t source = {{*a}, a->cols};
    const uint32_t end = k_block.first + k_block.count;
    for (uint32_t k = k_block.first; k < end;) {
        const span_t cols = {k % a->cols, min(end - k, a->cols - k % a->cols)};
        gather_rows(&source, indices + k / a->cols * INDEX_PAGE_BYTES, cols, local, args->bounce);
        k += cols.count;
        local += cols.count * a->page_bytes;
    }
}

// A slot holds one row's K-block. This starts reading tiles of `a` into the next slots, after `skipped` tiles of each.
static void read_a(const tensor_t *a, const ring_t *ring, block_t tiles, uint32_t skipped) {
    const uint32_t page_bytes = a->page_bytes;
    for (uint32_t done = 0, count; done < tiles.rows.count; done += count) {
        const uint32_t at = ring_wrap(ring, ring->write_at + done);
        count = min(tiles.rows.count - done, ring->layout.slots - at);
        const block_layout_t to = {count, tiles.cols.count, ring_slot(ring, at) + skipped * page_bytes,
                                   ring->layout.slot_bytes, page_bytes};
        read_block(a, tiles.rows.first + done, tiles.cols.first, &to);
    }
}

// A burst of rows goes together, so that they share the latency.
static void send_a(const matmul_args_t *args, multicast_t *multicast, const step_t *step, span_t burst) {
    const tensor_t *a = &args->a;
    const uint32_t taps = args->indices.cols;
    const uint32_t bytes = step->k_block.count * a->page_bytes;
    if (taps) {
        for (uint32_t i = 0; i < burst.count; i++) {
            const uint32_t indices = args->index_scratch + (burst.first + i) * taps * INDEX_PAGE_BYTES;
            gather_a(args, indices, step->k_block, ring_reserve_ahead(&multicast->ring, i));
        }
    } else {
        ring_reserve_ahead(&multicast->ring, burst.count - 1);
        read_a(a, &multicast->ring, (block_t){{step->rows.first + burst.first, burst.count}, step->k_block}, 0);
    }
    for (uint32_t i = 0; args->ragged_k && step->is_last_k_block && i < burst.count; i++) {
        const uint32_t end = ring_reserve_ahead(&multicast->ring, i) + bytes;
        noc_wait_reads();
        zero_padding_cols(end - a->page_bytes, a->page_bytes, args->ragged_k);
    }
    multicast_send(multicast, burst.count, bytes);
}

// A member that pulls goes round K from its own shard on, so that all owners serve at once. The members in a column of
// the grid agree, and get `b` in that order.
INLINE uint32_t rotated(const matmul_split_t *split, uint32_t rotation, uint32_t k) {
    return k + rotation < split->k ? k + rotation : k + rotation - split->k;
}

// NoC 0 flows to the right and NoC 1 to the left, and the wrong one would go all round the grid. So B pulls the columns
// before the core's own and NC the rest, and a slot is full once both have published it.
typedef struct {
    ring_t ring;
    uint32_t own; // the first column of this core's shard
} puller_t;

static uint32_t first_own_k(const matmul_args_t *args, const matmul_split_t *split) {
    // A team of one pulls only from DRAM, which serves NoC 0 twice as fast. So all of `a` counts as before its own.
    const uint32_t member = split->team > 1 ? self.col % split->team : 1;
    return args->pulls_a ? share(split->k, split->team, member).first : 0;
}

static puller_t start_pulling(const matmul_args_t *args, const matmul_split_t *split) {
    puller_t puller = {ring_open(&args->a_cb, A_CB), first_own_k(args, split)};
    if (IS_B) puller.ring.published = sync_address(PULLED_BY_B);
    return puller;
}

// How far the pull of a K-block has got.
typedef struct {
    uint32_t done; // tiles
    uint32_t k;    // the next column of `a`
} pulled_t;

INLINE pulled_t pulled_after(const matmul_split_t *split, pulled_t at, uint32_t run) {
    return (pulled_t){at.done + run, rotated(split, run, at.k)};
}

// Starts the reads for some rows of the step's K-block.
static void pull_rows(const matmul_args_t *args, const matmul_split_t *split, puller_t *puller, const step_t *step,
                      span_t rows) {
    ring_reserve_ahead(&puller->ring, rows.count - 1);
    const pulled_t start = {0, rotated(split, puller->own, step->k_block.first)};
    uint32_t run;
    for (pulled_t at = start; at.done < step->k_block.count; at = pulled_after(split, at, run)) {
        const bool is_before_own = at.k < puller->own;
        run = min(step->k_block.count - at.done, (is_before_own ? puller->own : split->k) - at.k);
        if (is_before_own != IS_B) continue;
        read_a(&args->a, &puller->ring, (block_t){{step->rows.first + rows.first, rows.count}, {at.k, run}}, at.done);
    }
}

// Pulls a few rows at a time, and at first only one, so that it can be multiplied soon.
static void pull_k_block(const matmul_args_t *args, const matmul_split_t *split, puller_t *puller, const step_t *step) {
    const uint32_t rows = step->rows.count;
    for (span_t burst = chunk_at(0, puller->ring.written ? split->burst : 1, rows); burst.count;
         burst = chunk_at(burst.first + burst.count, split->burst, rows)) {
        pull_rows(args, split, puller, step, burst);
        noc_wait_reads();
        ring_publish_many(&puller->ring, burst.count);
    }
}

INLINE bool needs_writing(const matmul_args_t *args, const matmul_split_t *split, const step_t *step) {
    return step->is_last_k_block && !is_in_place(split, &args->matmuls[step->matmul].out);
}

INLINE void write_row(const matmul_args_t *args, const step_t *step, uint32_t row, uint32_t slot) {
    const tensor_t *out = &args->matmuls[step->matmul].out;
    const uint32_t page = page_of(out, step->rows.first + row, step->cols.first + step->subblock.first);
    write_pages(out, page, 1, step->subblock.count, slot);
}

static void write_results(const matmul_args_t *args, ring_t *out, const step_t *step) {
    for (uint32_t row = 0; row < step->rows.count; row++) write_row(args, step, row, ring_wait_ahead(out, row));
    noc_wait_writes();
    ring_release_many(out, step->rows.count);
}

// DRAM takes results twice as fast from NC's NoC. But an NC that multicasts has no time for them.
INLINE bool nc_writes(const matmul_args_t *args) {
    return args->halo.kernel || (args->pulls_a && !args->matmuls[0].out.in_l1);
}

// The pulls keep one K-block ahead of the writes.
INLINE void pull_a_and_write(const matmul_args_t *args, const matmul_split_t *split) {
    puller_t puller = start_pulling(args, split);
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    step_t pulled = first_step(split), written = pulled;
    pull_k_block(args, split, &puller, &pulled);
    if (!nc_writes(args)) written.blocks_left = 0;
    while (pulled.blocks_left) {
        next_k_block(split, &pulled);
        if (pulled.blocks_left) pull_k_block(args, split, &puller, &pulled);
        while (written.blocks_left) {
            if (needs_writing(args, split, &written)) write_results(args, &out, &written);
            next_step(split, &written);
            if (starts_k_block(&written)) break;
        }
    }
}

// A convolution's results all come in a block's last K-block, so NC sends them whenever it has no room to read into.
static void read_halos_and_write(const matmul_args_t *args, const matmul_split_t *split) {
    const tensor_t image = args->a;
    const uint32_t taps = args->halo.kernel * args->halo.kernel;
    ring_t halos = ring_open(&args->a_cb, A_CB);
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    step_t read = first_step(split), written = read;
    uint32_t row = 0;
    while (read.blocks_left || written.blocks_left) {
        if (read.blocks_left && (!written.blocks_left || ring_is_free_ahead(&halos, 0))) {
            const block_t tiles = {read.rows, {read.k_block.first / taps, read.k_block.count / taps}};
            read_halo(&args->halo, &image, tiles, ring_reserve(&halos));
            noc_wait_reads();
            ring_publish(&halos);
            next_k_block(split, &read);
        } else if (!needs_writing(args, split, &written) || row == written.rows.count) {
            next_step(split, &written);
            row = 0;
        } else if (has_reached(out.published, out.read + 1)) {
            write_row(args, &written, row++, ring_wait(&out));
            noc_wait_writes();
            ring_release(&out);
        }
    }
}

// One member of the team reads `a` for all. The others only tell it when they have room.
INLINE void share_a(const matmul_args_t *args, const matmul_split_t *split) {
    multicast_t multicast = multicast_open(ring_open(&args->a_cb, A_CB), A_CB_WORDS, split->team);
    const uint32_t taps = args->indices.cols;
    for (step_t step = first_step(split); step.blocks_left; next_k_block(split, &step)) {
        if (!multicast_is_sender(&multicast)) {
            for (uint32_t row = 0; row < step.rows.count; row++) multicast_offer(&multicast);
            continue;
        }
        if (taps && step.k_block.first == 0) {
            read_pages(&args->indices, step.rows.first * taps, 1, step.rows.count * taps, args->index_scratch);
            noc_wait_reads();
        }
        EACH_CHUNK(burst, split->burst, step.rows.count) send_a(args, &multicast, &step, burst);
    }
}

void matmul_read_a(const matmul_args_t *args, const matmul_split_t *split) {
    if (args->halo.kernel) {
        read_halos_and_write(args, split);
        return;
    }
    if (args->pulls_a) {
        pull_a_and_write(args, split);
        return;
    }
    share_a(args, split);
}

// How a slot is read ahead of its launch: a few pages at a time, since queues of replies would starve the launch
// before, and only until a barrier is passed.
typedef struct {
    const barrier_t *barrier; // null once the launch has started
    uint32_t asked;           // requests that need not be made again
} pace_t;

// Whether a further request may go out.
INLINE bool keeps_pace(const pace_t *pace) {
    enum { REQUESTS_UNDER_WAY = 4 };
    while (pace->barrier) {
        if (is_passed(pace->barrier)) return false;
        if (noc_reads_under_way() < REQUESTS_UNDER_WAY) break;
    }
    return true;
}

// Starts filling a slot with the step's tiles column by column, from `start` in K on. The bias follows the first
// K-block, as repeated rows. Returns the bytes that are on their way, or zero if `pace` has cut it short.
static uint32_t read_b(const matmul_args_t *args, const step_t *step, uint32_t start, uint32_t slot, pace_t *pace) {
    const tensor_t b = args->matmuls[step->matmul].b;
    const tensor_t *bias = &args->matmuls[step->matmul].bias;
    const uint32_t col_stride = args->transposed ? b.cols : 1;
    const uint32_t k_stride = args->transposed ? 1 : b.cols;
    const uint32_t bytes = tile_bytes(b.format);
    const uint32_t page_tiles = b.page_bytes / bytes;
    const uint32_t k_end = args->split.k;
    const span_t cols = {step->cols.first + step->subblock.first, step->subblock.count};
    const uint32_t k_tiles = step->k_block.count;
    uint32_t done = 0, requests = 0;
    uint32_t k = start;
    while (done < k_tiles) {
        const uint32_t first = k / page_tiles * k_stride + cols.first * col_stride;
        const uint32_t skipped = k % page_tiles;
        const uint32_t run = min(min(k_tiles - done, k_end - k), page_tiles - skipped);
        for (uint32_t col = 0; col < cols.count; col++) {
            if (pace) {
                if (requests++ < pace->asked) continue;
                if (!keeps_pace(pace)) return 0;
                pace->asked++;
            }
            const location_t page = locate(&b, first + col * col_stride);
            noc_read_packet(page.node, page.address + skipped * bytes, slot + (col * k_tiles + done) * bytes,
                            run * bytes);
        }
        done += run;
        k = k + run < k_end ? k + run : 0;
    }
    uint32_t end = slot + cols.count * k_tiles * bytes;
    if (step->k_block.first == 0 && present(bias)) {
        const uint32_t piece = bias->page_bytes * REPEATED_ROWS / SLOT_ROWS;
        end = move_rows(READER, bias, cols.first, cols.count, 0, piece, end, piece);
    }
    return end - slot;
}

INLINE uint32_t operand_row(const matmul_args_t *args, uint32_t row) {
    const uint32_t rows = args->operand.rows, from_end = args->split.rows - row;
    return from_end <= args->operand_tail ? rows - from_end : row % (rows - args->operand_tail);
}

// `held` names what each slot has, so that an operand that repeats across the columns is read once.
static void read_operand(const matmul_args_t *args, ring_t *ring, uint32_t held[OPERAND_SLOTS], const step_t *step) {
    const tensor_t operand = args->operand;
    const uint32_t col = step->cols.first + step->subblock.first;
    const uint32_t count = min(step->subblock.count, operand_is_narrow(args) ? OPERAND_SLOT : DST_SLOTS);
    const uint32_t name = page_of(&operand, step->rows.first, col % operand.cols) * DST_SLOTS + count;
    uint32_t local = ring_reserve(ring);
    if (held[ring->write_at] != name) {
        for (uint32_t row = 0; row < step->rows.count; row++) {
            const uint32_t first = page_of(&operand, operand_row(args, step->rows.first + row), 0);
            uint32_t at = col % operand.cols;
            for (uint32_t done = 0; done < count;) {
                const uint32_t run = min(count - done, operand.cols - at);
                local = read_pages(&operand, first + at, 1, run, local);
                done += run;
                at = 0;
            }
        }
        noc_wait_reads();
    }
    held[ring->write_at] = name;
    ring_publish(ring);
}

// Reads the operand of `step`, if it has the epilogue, and moves on to the next step.
static void fetch_operand(const matmul_args_t *args, const matmul_split_t *split, ring_t *ring,
                          uint32_t held[OPERAND_SLOTS], step_t *step) {
    if (!step->blocks_left) return;
    if (has_epilogue(split, step)) read_operand(args, ring, held, step);
    next_step(split, step);
}

INLINE multicast_t open_b(const matmul_args_t *args, const matmul_split_t *split) {
    return multicast_open(ring_open(&args->b_cb, B_CB), B_CB_WORDS, split->grid_rows + 1);
}

// Then the launch starts with a burst of pulls, and the first row holds its reads back until that is over.
INLINE bool pulls_whole_rows(const matmul_args_t *args, const matmul_split_t *split) {
    return args->pulls_a && split->team > 2 && split->first_k_block == split->k;
}

// How far the first row has got with its first steps. It may begin while the launch before is still running.
static struct {
    bool has_begun, has_first_slot;
    step_t step; // the next to be read
    uint32_t rotation;
    pace_t pace;    // of that step
    uint32_t asked; // slots
    uint32_t unsent_bytes[PREFETCHED_SLOTS];
} opening;

// Asks for the next slot, or for as much of it as the barrier leaves time for.
static void continue_opening(const matmul_args_t *args, const matmul_split_t *split, const barrier_t *barrier) {
    if (!opening.has_begun) {
        opening.has_begun = true;
        opening.step = first_step(split);
        opening.rotation = first_own_k(args, split);
    }
    const uint32_t slot = args->b_cb.address + opening.asked * args->b_cb.slot_bytes;
    const uint32_t start = rotated(split, opening.rotation, opening.step.k_block.first);
    opening.pace.barrier = barrier;
    const uint32_t bytes = read_b(args, &opening.step, start, slot, &opening.pace);
    if (!bytes) return;
    opening.unsent_bytes[opening.asked++] = bytes;
    opening.pace.asked = 0;
    next_step(split, &opening.step);
}

bool matmul_prefetch(const matmul_args_t *args, bool may_multicast, const barrier_t *barrier) {
    const matmul_split_t *split = &args->split;
    if (opening.asked && !opening.has_first_slot) {
        opening.has_first_slot = !noc_reads_under_way();
        return true;
    }
    if (may_multicast && opening.has_first_slot && opening.unsent_bytes[0]) {
        // The next command waits behind a multicast, so the slot goes a packet at a time, from its end.
        if (noc_writes_under_way()) return true;
        const uint32_t bytes = packet_bytes(opening.unsent_bytes[0]);
        opening.unsent_bytes[0] -= bytes;
        const uint32_t piece = args->b_cb.address + opening.unsent_bytes[0];
        noc_multicast(split->grid_rows + 1, piece, piece, bytes);
        return true;
    }
    const bool has_more = opening.has_begun ? opening.step.blocks_left : self.col < split->grid_cols;
    if (!has_more || opening.asked == PREFETCHED_SLOTS) return false;
    continue_opening(args, split, barrier);
    return true;
}

// The next step's tiles are on their way from DRAM while this step's are multicast.
void matmul_send_b(const matmul_args_t *args, const matmul_split_t *split) {
    if (!opening.asked) continue_opening(args, split, NULL);
    multicast_t b = open_b(args, split);
    // The whole column waits for the first slot, so that one goes out before any further read.
    if (!opening.has_first_slot) noc_wait_reads();
    noc_wait_writes();
    multicast_publish(&b, 1, opening.unsent_bytes[0]);
    if (opening.asked == 1 && opening.step.blocks_left) continue_opening(args, split, NULL);
    step_t step = opening.step;
    uint32_t unsent_bytes = opening.asked > 1 ? opening.unsent_bytes[1] : 0;
    opening.asked = 0;
    opening.has_begun = opening.has_first_slot = false;
    if (unsent_bytes && pulls_whole_rows(args, split)) {
        multicast_send(&b, 1, unsent_bytes);
        unsent_bytes = 0;
        wait_until(sync_address(FIRST_PULLS), split->grid_rows);
    }
    while (unsent_bytes || step.blocks_left) {
        multicast_drain();
        uint32_t asked_bytes = 0;
        if (step.blocks_left) {
            const uint32_t slot = ring_slot(&b.ring, b.ring.write_at + (unsent_bytes != 0));
            asked_bytes = read_b(args, &step, rotated(split, opening.rotation, step.k_block.first), slot, NULL);
            next_step(split, &step);
        }
        if (unsent_bytes) multicast_publish(&b, 1, unsent_bytes);
        unsent_bytes = asked_bytes;
    }
}

// B writes the results of the current step as they come, unless NC does. Before that it has offered the slot of `b`
// that the step before used, and has fetched the next K-block of `a` and the next step's operand. Each job has its own
// `step_t`.
void matmul_fetch_and_write(const matmul_args_t *args, const matmul_split_t *split) {
    multicast_t b = open_b(args, split);
    ring_t operand = ring_open(&args->operand_cb, OPERAND_CB);
    ring_t out = ring_open(&args->out_cb, OUT_CB);
    puller_t puller = start_pulling(args, split);
    step_t current = first_step(split);
    step_t offered = current;
    step_t pulled = current;
    step_t fetched = current;
    uint32_t held[OPERAND_SLOTS] = {0};
    if (!present(&args->operand) || operand_is_in_place(args, split)) fetched.blocks_left = 0;

    // Without the operand not even the first row of `a` would be of use.
    fetch_operand(args, split, &operand, held, &fetched);
    // Replies from DRAM cross the same rows as B's pulls, and would starve.
    if (pulled.k_block.count > split->k - puller.own) wait_until(b.ring.published, 1);
    if (args->pulls_a) pull_k_block(args, split, &puller, &pulled);
    if (pulls_whole_rows(args, split)) noc_increment(b.sender, sync_address(FIRST_PULLS));
    wait_until(b.ring.published, 1);

    for (uint32_t done = 0; current.blocks_left; done++) {
        while (offered.blocks_left && b.ring.written < done + b.ring.layout.slots) {
            multicast_offer(&b);
            next_step(split, &offered);
        }
        if (args->pulls_a && starts_k_block(&current)) {
            next_k_block(split, &pulled);
            if (pulled.blocks_left) pull_k_block(args, split, &puller, &pulled);
        }
        fetch_operand(args, split, &operand, held, &fetched);
        if (needs_writing(args, split, &current) && !nc_writes(args)) write_results(args, &out, &current);
        next_step(split, &current);
    }
}

#endif
