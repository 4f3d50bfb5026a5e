// out = steps(left right + bias + side), which is also a convolution when the left rows are gathered tap by tap.
//
// Each tile of the grid computes a few blocks of the result, a slice of the shared dimension at a time. The first tile
// of a grid row reads the left operand and multicasts it along the row (NC); the first of a column does the same with
// the right operand (B). Sums that span slices wait in L1 as fp32, where the packer adds to them.
#include "tile/ring.h"
#include "tile/rows.h"
#include "tile/vector.h"

enum { LEFT, RIGHT, EXTRAS, SUMS, OUT, RINGS };
enum { LEFT_READY = 2 * RINGS, RIGHT_READY }; // sync words on a sender: slots that its receivers have freed

typedef struct {
    span_t rows, cols;
} block_t;

INLINE uint32_t block_count(const matmul_args_t *args) { return args->row_blocks * args->col_blocks; }

// Without a shared left operand, every tile has rows of its own and all the columns.
static block_t block_at(const matmul_args_t *args, uint32_t index) {
    uint32_t row_lines = args->grid_rows, row_line = self.row, col_lines = args->grid_cols, col_line = self.col;
    if (!args->shares_left) {
        row_line = row_line * col_lines + col_line, row_lines *= col_lines;
        col_line = 0, col_lines = 1;
    }
    return (block_t){
        share(args->out.rows, row_lines * args->row_blocks, row_line * args->row_blocks + index / args->col_blocks),
        share(args->out.cols, col_lines * args->col_blocks, col_line * args->col_blocks + index % args->col_blocks),
    };
}

INLINE span_t slice_at(const matmul_args_t *args, uint32_t index) { return share(args->depth, args->slices, index); }

INLINE bool has_extras(const matmul_args_t *args) { return present(&args->bias) || present(&args->side); }

// An extras slot holds a block's bias, and then its part of the side operand.
INLINE uint32_t side_start(const matmul_args_t *args, block_t block) {
    return block.cols.count * args->bias.page_bytes;
}

// A line of tiles that all get the same slots of one ring from the first of them.
typedef struct {
    ring_t ring;
    uint32_t ready, tiles;
    bool sends;
} line_t;

// A receiver offers one slot at a time, so that the sender's count of offers cannot be met by the quick ones alone.
static void receive(line_t *line) {
    ring_reserve(&line->ring);
    noc_increment(line_node(0), line->ready);
    wait_until(line->ring.published, ++line->ring.written);
}

static void send(line_t *line, uint32_t slot, uint32_t bytes) {
    noc_wait_reads();
    wait_until(line->ready, (line->tiles - 1) * (line->ring.written + 1));
    noc_multicast(line->tiles, slot, slot, bytes);
    noc_multicast_word(line->tiles, line->ring.published, line->ring.written + 1); // waits for the data to land
    ring_publish(&line->ring);
}

// One row of tiles, from the taps that the slice touches.
static void gather_left(const matmul_args_t *args, uint32_t indices, span_t slice, uint32_t local) {
    const tensor_t *left = &args->left.tensors[0];
    for (uint32_t k = slice.first, end = k + slice.count; k < end;) {
        span_t cols = {k % left->cols, min(end - k, left->cols - k % left->cols)};
        gather_rows(&args->left, indices + k / left->cols * INDEX_PAGE_BYTES, cols, local, args->bounce);
        k += cols.count, local += cols.count * left->page_bytes;
    }
}

static void feed_left(const matmul_args_t *args) {
    const tensor_t *left = &args->left.tensors[0];
    const uint32_t taps = args->indices.cols;
    line_t line = {ring_open(&args->left_ring, LEFT), sync_address(LEFT_READY), args->shares_left ? args->grid_cols : 1,
                   !args->shares_left || self.col == 0};
    for (uint32_t index = 0; index < block_count(args); index++) {
        span_t rows = block_at(args, index).rows;
        if (line.sends && taps) {
            read_pages(&args->indices, rows.first * taps, 1, rows.count * taps, args->index_scratch);
            noc_wait_reads();
        }
        for (uint32_t s = 0; s < args->slices; s++) {
            if (!line.sends) {
                receive(&line);
                continue;
            }
            span_t slice = slice_at(args, s);
            uint32_t slot = ring_reserve(&line.ring), row_bytes = slice.count * left->page_bytes;
            for (uint32_t r = 0; r < rows.count; r++) {
                if (taps)
                    gather_left(args, args->index_scratch + r * taps * INDEX_PAGE_BYTES, slice, slot + r * row_bytes);
                else
                    read_pages(left, page_of(left, rows.first + r, slice.first), 1, slice.count, slot + r * row_bytes);
            }
            if (args->ragged_depth && s == args->slices - 1) {
                noc_wait_reads();
                for (uint32_t r = 1; r <= rows.count; r++)
                    zero_padding_cols(slot + r * row_bytes - left->page_bytes, left->page_bytes, args->ragged_depth);
            }
            send(&line, slot, rows.count * row_bytes);
        }
    }
}

// In the order in which the unpacker wants them: for each group of columns, its rows.
static void feed_right(const matmul_args_t *args, line_t *line, span_t cols, span_t slice) {
    const tensor_t *right = &args->right;
    uint32_t col_step = args->transposed ? right->cols : 1, depth_step = args->transposed ? 1 : right->cols;
    uint32_t slot = ring_reserve(&line->ring), end = slot;
    for (uint32_t c = 0; c < cols.count; c += args->group) {
        for (uint32_t k = slice.first; k < slice.first + slice.count; k++)
            end = read_pages(right, k * depth_step + (cols.first + c) * col_step, col_step,
                             min(args->group, cols.count - c), end);
    }
    send(line, slot, end - slot);
}

static void read_extras(const matmul_args_t *args, ring_t *extras, block_t block) {
    uint32_t local = ring_reserve(extras);
    if (present(&args->bias)) local = read_pages(&args->bias, block.cols.first, 1, block.cols.count, local);
    for (uint32_t r = 0; present(&args->side) && r < block.rows.count; r++) {
        for (uint32_t c = 0; c < block.cols.count; c++)
            local = read_pages(&args->side, repeating_page(&args->side, block.rows.first + r, block.cols.first + c), 0,
                               1, local);
    }
    noc_wait_reads();
    ring_publish(extras);
}

static void write_block(const matmul_args_t *args, ring_t *out, block_t block) {
    uint32_t local = ring_wait(out);
    for (uint32_t r = block.rows.first; r < block.rows.first + block.rows.count; r++)
        local = write_pages(&args->out, page_of(&args->out, r, block.cols.first), 1, block.cols.count, local);
    noc_wait_writes();
    ring_release(out);
}

// A block is written once the next one's first slices are under way, so that the matrix unit never waits for it.
static void feed_right_and_write(const matmul_args_t *args) {
    ring_t extras = ring_open(&args->extras_ring, EXTRAS), out = ring_open(&args->out_ring, OUT);
    line_t line = {ring_open(&args->right_ring, RIGHT), sync_address(RIGHT_READY), args->grid_rows, self.row == 0};
    block_t previous = {0};
    for (uint32_t index = 0; index < block_count(args); index++) {
        block_t block = block_at(args, index);
        for (uint32_t s = 0; s < args->slices; s++) {
            if (line.sends)
                feed_right(args, &line, block.cols, slice_at(args, s));
            else
                receive(&line);
            if (s + 1 != min(args->slices, args->right_ring.slots)) continue;
            if (index) write_block(args, &out, previous);
            if (has_extras(args)) read_extras(args, &extras, block);
        }
        previous = block;
    }
    write_block(args, &out, previous);
}

// Adds the bias and the side operand to `count` tiles from column `c` of the block, which are tiles `at` on in it.
INLINE void add_extras(const matmul_args_t *args, uint32_t extras, block_t block, uint32_t c, uint32_t at,
                       uint32_t count) {
    if (present(&args->bias)) dst_add(0, tiles_at(extras, args->bias.format, c), count);
    if (!present(&args->side)) return;
    extras += side_start(args, block);
    if (args->adds_side)
        dst_add(0, tiles_at(extras, args->side.format, at), count);
    else
        dst_load(args->group, tiles_at(extras, args->side.format, at), count);
}

// Eleven bits of the earlier slices' sums are plenty for a bf16 result, and arrive without a handshake.
INLINE void resume_sums(const matmul_args_t *args, ring_t *sums, tiles_t sum, uint32_t count) {
    input_wait(sums);
    if (args->out.format == TILE_FORMAT_FP32)
        dst_load(0, sum, count);
    else
        dst_add(0, sum, count);
    feedback_done(sums);
}

static void compute(const matmul_args_t *args) {
    ring_t left = ring_open(&args->left_ring, LEFT), right = ring_open(&args->right_ring, RIGHT);
    ring_t extras = ring_open(&args->extras_ring, EXTRAS), out = ring_open(&args->out_ring, OUT);
    ring_t sums = ring_open(&args->sums, SUMS); // one slot, published for each group whose sums are complete
    const tile_format_t left_format = args->left.tensors[0].format, right_format = args->right.format;
    const uint32_t group = args->group, slices = args->slices;
    product_t product = {.phases = args->phases, .transposed = args->transposed};
    for (uint32_t index = 0; index < block_count(args); index++) {
        const block_t block = block_at(args, index);
        for (uint32_t s = 0; s < slices; s++) {
            const bool last = s == slices - 1;
            const uint32_t lefts = input_wait(&left), rights = input_wait(&right);
            const uint32_t addends = last && has_extras(args) ? input_wait(&extras) : 0;
            const uint32_t results = last ? output_reserve(&out) : 0;
            product.depth = slice_at(args, s).count;
            for (uint32_t r = 0, at = 0; r < block.rows.count; r++) {
                for (uint32_t c = 0; c < block.cols.count; c += group, at += product.count) {
                    const tiles_t sum = tiles_at(sums.layout.address, TILE_FORMAT_FP32, at);
                    product.count = min(group, block.cols.count - c);
                    dst_begin(DST_SLOTS);
                    if (last && slices > 1) resume_sums(args, &sums, sum, product.count);
                    dst_multiply(tiles_at(lefts, left_format, r * product.depth),
                                 tiles_at(rights, right_format, c * product.depth), &product);
                    if (last) add_extras(args, addends, block, c, at, product.count);
                    dst_end();
                    if (!IS_T2) continue;
                    if (last) {
                        for (uint32_t slot = 0; slot < product.count; slot++) vector_steps(&args->steps, slot, group);
                        dst_pack(product.count, tiles_at(results, args->out.format, at), OVERWRITE);
                    } else {
                        dst_pack(product.count, sum, s ? ACCUMULATE : OVERWRITE);
                    }
                    dst_release();
                    if (s + 2 == slices) output_publish(&sums);
                }
            }
            input_release(&left);
            input_release(&right);
        }
        if (has_extras(args)) input_release(&extras);
        output_publish(&out);
    }
}

void matmul_kernel(const matmul_args_t *args) {
    if (self.row >= args->grid_rows || self.col >= args->grid_cols) return;
    if (IS_NC)
        feed_left(args);
    else if (IS_B)
        feed_right_and_write(args);
    else
        compute(args);
}
