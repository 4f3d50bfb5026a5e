// Tensors as B and NC see them: interleaved over the DRAM banks or over the L1 of every core, or block-sharded in L1.
//
// A tile is two strips of 16 columns, each of 32 rows in order, so that neighbouring tokens are neighbours in memory.
#pragma once

#include "firmware/noc.h"
#include "tensix.h"

enum { STRIPS = 2, STRIP_COLS = TILE_SIDE / STRIPS };

typedef struct {
    uint32_t node, address;
    uint32_t run; // pages of the row, from this one on, that are adjacent there
} location_t;

// Finds a page of a block-sharded tensor, which takes several divisions.
location_t locate_sharded(const tensor_t *tensor, uint32_t page);

INLINE location_t locate_interleaved(const tensor_t *tensor, uint32_t page) {
    const uint32_t place = (uint64_t)page * tensor->banks_reciprocal >> 32; // within its bank
    const uint32_t bank = page - place * (tensor->in_l1 ? self.tiles : self.banks);
    return (location_t){tensor->in_l1 ? core_nodes[bank] : bank_nodes[bank],
                        tensor->address + place * tensor->page_bytes, 1};
}

INLINE location_t locate(const tensor_t *tensor, uint32_t page) {
    return tensor->team ? locate_sharded(tensor, page) : locate_interleaved(tensor, page);
}

INLINE uint32_t page_of(const tensor_t *tensor, uint32_t row, uint32_t col) { return row * tensor->cols + col; }

// The page of an operand that repeats along an axis on which it is shorter than the result.
INLINE uint32_t repeating_page(const tensor_t *tensor, uint32_t row, uint32_t col) {
    return page_of(tensor, row % tensor->rows, col % tensor->cols);
}

INLINE bool present(const tensor_t *tensor) { return tensor->page_bytes != 0; }

// These start moving `count` pages, `stride` apart in the tensor and adjacent in L1. They return the end in L1.
uint32_t read_pages(const tensor_t *tensor, uint32_t page, uint32_t stride, uint32_t count, uint32_t local);
uint32_t write_pages(const tensor_t *tensor, uint32_t page, uint32_t stride, uint32_t count, uint32_t local);

// Where some rows and columns of pages go in L1. Either step is the size of a page.
typedef struct {
    uint32_t rows, cols;
    uint32_t address, row_step, col_step;
} block_layout_t;

// Starts reading such a block, from `row` and `col` on. It searches each shard once, where `read_pages` does so for
// each row.
void read_block(const tensor_t *tensor, uint32_t row, uint32_t col, const block_layout_t *to);

// These zero what lies past the first `kept` rows, or columns, of a tile in L1. Padding may hold anything otherwise.
void zero_padding_rows(uint32_t tile, uint32_t tile_bytes, uint32_t kept);
void zero_padding_cols(uint32_t tile, uint32_t tile_bytes, uint32_t kept);

typedef struct {
    uint32_t first, count;
} span_t;

// Part `index` of `total` things cut into `parts` that differ by one at most.
INLINE span_t share(uint32_t total, uint32_t parts, uint32_t index) {
    const uint32_t first = total * index / parts;
    return (span_t){first, total * (index + 1) / parts - first};
}

// The first row of the grid is busy with weights during a matmul, and holds no shards.
INLINE uint32_t team_count(uint32_t size) { return (self.tiles - self.cols) / size; }

typedef struct {
    span_t rows, cols;
} block_t;

// This core's shard of a block-sharded tensor.
INLINE block_t own_block(const tensor_t *tensor) {
    const uint32_t size = tensor->team;
    const uint32_t index = self.index - self.cols;
    if (self.row == 0) return (block_t){0};
    return (block_t){share(tensor->rows, team_count(size), index / size), share(tensor->cols, size, index % size)};
}

INLINE uint32_t min(uint32_t a, uint32_t b) { return a < b ? a : b; }

INLINE span_t chunk_at(uint32_t first, uint32_t size, uint32_t total) {
    return (span_t){first, min(size, total - first)};
}

// Runs the statement for each span of up to `size` among `total` things.
#define EACH_CHUNK(chunk, size, total)                                                                                 \
    for (span_t chunk = chunk_at(0, size, total); chunk.count; chunk = chunk_at(chunk.first + chunk.count, size, total))

// These number B and NC of all cores, for kernels in which both do the same work on different items.
INLINE uint32_t mover_index(void) { return IS_NC ? self.tiles + self.index : self.index; }
INLINE uint32_t mover_count(void) { return 2 * self.tiles; }
