// What the parts of the matmul kernel share: the circular buffers, and the order of the steps.
#pragma once

#include "tile/multicast.h"
#include "tile/tensor.h"

enum { A_CB, B_CB, OPERAND_CB, PARTIALS_CB, OUT_CB, CB_COUNT };
enum { PULLED_BY_B = 2 * CB_COUNT, FIRST_PULLS, A_CB_WORDS, B_CB_WORDS = A_CB_WORDS + MULTICAST_WORDS }; // sync words

// One K-block of a block's rows, times one subblock of its columns. Subblocks change fastest, then matmuls, then
// K-blocks, then blocks.
typedef struct {
    uint32_t blocks_left; // zero after the last step
    uint32_t next_block;
    span_t rows, cols; // of the block
    span_t k_block;
    uint32_t matmul;
    span_t subblock; // within the block's columns
    bool is_last_k_block;
} step_t;

static inline void start_k_block(const matmul_split_t *split, step_t *step, span_t k_block) {
    step->k_block = k_block;
    step->is_last_k_block = k_block.first + k_block.count == split->k;
    step->matmul = 0;
    step->subblock = chunk_at(0, split->subblock, step->cols.count);
}

INLINE uint32_t team_total(const matmul_split_t *split) { return split->grid_rows * (split->grid_cols / split->team); }

// The first row of the grid keeps step with the second.
INLINE uint32_t own_team(const matmul_split_t *split) {
    return ((self.row ? self.row - 1 : 0) * split->grid_cols + self.col) / split->team;
}

static inline void start_block(const matmul_split_t *split, step_t *step) {
    const uint32_t index = step->next_block++;
    const uint32_t member = self.col % split->team;
    step->rows = share(split->rows, team_total(split) * split->row_blocks,
                       own_team(split) * split->row_blocks + index / split->col_blocks);
    step->cols =
        share(split->cols, split->team * split->col_blocks, member * split->col_blocks + index % split->col_blocks);
    start_k_block(split, step, (span_t){0, split->first_k_block});
}

static inline step_t first_step(const matmul_split_t *split) {
    step_t step = {.blocks_left = split->row_blocks * split->col_blocks};
    start_block(split, &step);
    return step;
}

static inline void next_k_block(const matmul_split_t *split, step_t *step) {
    if (!step->is_last_k_block) {
        start_k_block(split, step, (span_t){step->k_block.first + step->k_block.count, split->k_block});
    } else if (--step->blocks_left) {
        start_block(split, step);
    }
}

INLINE void next_step(const matmul_split_t *split, step_t *step) {
    uint32_t first = step->subblock.first + step->subblock.count;
    if (first == step->cols.count) {
        first = 0;
        step->matmul++;
    }
    if (step->matmul == split->matmuls) {
        next_k_block(split, step);
    } else {
        step->subblock = chunk_at(first, split->subblock, step->cols.count);
    }
}

INLINE bool starts_k_block(const step_t *step) { return !(step->matmul | step->subblock.first); }

INLINE bool ends_k_block(const matmul_split_t *split, const step_t *step) {
    return step->subblock.first + step->subblock.count == step->cols.count && step->matmul + 1 == split->matmuls;
}

INLINE bool has_epilogue(const matmul_split_t *split, const step_t *step) {
    return step->is_last_k_block && step->matmul < split->with_epilogue;
}

// An operand of the epilogue takes the second half of the slots, so a subblock then goes through Dst in two parts.
enum { OPERAND_SLOT = DST_SLOTS / 2 };

// Whether both parts meet the same tiles of the operand.
INLINE bool operand_is_narrow(const matmul_args_t *args) {
    return !args->adds_operand && args->operand.cols <= OPERAND_SLOT;
}

// Whether this core's shard of a tensor is just the part of the result that it computes. The packer then writes a
// result in place, and the unpacker reads an operand there.
INLINE bool is_in_place(const matmul_split_t *split, const tensor_t *tensor) {
    return tensor->team == split->team && tensor->rows == split->rows && tensor->cols == split->cols &&
           split->grid_rows + 1 == self.rows && split->grid_cols == self.cols;
}

INLINE bool operand_is_in_place(const matmul_args_t *args, const matmul_split_t *split) {
    return is_in_place(split, &args->operand) && !operand_is_narrow(args);
}

// What RISC-V core B does in the grid's first row, and what NC and B do below it.
void matmul_send_b(const matmul_args_t *args, const matmul_split_t *split);
void matmul_read_a(const matmul_args_t *args, const matmul_split_t *split);
void matmul_fetch_and_write(const matmul_args_t *args, const matmul_split_t *split);
