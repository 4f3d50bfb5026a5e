#include "tensor.h"

#include "rows.h"

#if RISC_MOVES_DATA

// The part of `share` that has thing `at`.
INLINE uint32_t owner(uint32_t total, uint32_t parts, uint32_t at) { return ((at + 1) * parts - 1) / total; }

location_t locate_sharded(const tensor_t *tensor, uint32_t page) {
    const uint32_t rows = tensor->rows, cols = tensor->cols;
    const uint32_t size = tensor->team;
    const uint32_t teams = team_count(size);
    const uint32_t row = page / cols, col = page - row * cols;
    const uint32_t team = owner(rows, teams, row);
    const uint32_t member = size > 1 ? owner(cols, size, col) : 0;
    const span_t held = size > 1 ? share(cols, size, member) : (span_t){0, cols};
    const uint32_t place = (row - rows * team / teams) * held.count + col - held.first;
    return (location_t){core_nodes[self.cols + team * size + member], tensor->address + place * tensor->page_bytes,
                        held.first + held.count - col};
}

// Pages that are adjacent in a shard go together.
static uint32_t move_sharded(bool reads, const tensor_t *tensor, uint32_t page, uint32_t stride, uint32_t count,
                             uint32_t local) {
    const uint32_t page_bytes = tensor->page_bytes;
    while (count) {
        const location_t remote = locate_sharded(tensor, page);
        const uint32_t run = stride == 1 ? min(count, remote.run) : 1;
        (reads ? noc_read : noc_write)(remote.node, remote.address, local, run * page_bytes);
        count -= run;
        page += run * stride;
        local += run * page_bytes;
    }
    return local;
}

// The RISC-V core's own time limits the rate for pages of this size, so no register that stays the same is set again.
INLINE uint32_t move_pages(bool reads, const tensor_t *tensor, uint32_t page, uint32_t stride, uint32_t count,
                           uint32_t local) {
    const tensor_t copy = *tensor; // in registers, since every access to L1 is slow
    const uint32_t initiator = reads ? READER : WRITER;
    if (copy.team) return move_sharded(reads, tensor, page, stride, count, local);
    *(reads ? &noc_issued.reads : &noc_issued.writes) += count;
    noc_claim(initiator);
    INITIATOR(initiator, NIU_LENGTH) = copy.page_bytes;
    for (; count; count--) {
        const location_t remote = locate_interleaved(&copy, page);
        noc_claim(initiator);
        INITIATOR(initiator, reads ? NIU_TARGET_NODE : NIU_RETURN_NODE) = remote.node;
        INITIATOR(initiator, NIU_TARGET_LOW) = reads ? remote.address : local;
        INITIATOR(initiator, NIU_RETURN_LOW) = reads ? local : remote.address;
        noc_go(initiator);
        page += stride;
        local += copy.page_bytes;
    }
    return local;
}

uint32_t read_pages(const tensor_t *tensor, uint32_t page, uint32_t stride, uint32_t count, uint32_t local) {
    return move_pages(true, tensor, page, stride, count, local);
}

uint32_t write_pages(const tensor_t *tensor, uint32_t page, uint32_t stride, uint32_t count, uint32_t local) {
    return move_pages(false, tensor, page, stride, count, local);
}

void read_block(const tensor_t *tensor, uint32_t row, uint32_t col, const block_layout_t *to) {
    const block_layout_t block = *to;
    const uint32_t page_bytes = tensor->page_bytes, pitch = tensor->cols, size = tensor->team;
    if (!size) {
        for (uint32_t c = 0; c < block.cols && block.col_step != page_bytes; c++) {
            read_pages(tensor, row * pitch + col + c, pitch, block.rows, block.address + c * block.col_step);
        }
        for (uint32_t r = 0; r < block.rows && block.col_step == page_bytes; r++) {
            read_pages(tensor, (row + r) * pitch + col, 1, block.cols, block.address + r * block.row_step);
        }
        return;
    }
    const uint32_t teams = team_count(size), height = tensor->rows, address = tensor->address;
    const uint32_t together = block.col_step == page_bytes ? NIU_MAX_BYTES / page_bytes : 1;
    const uint32_t first_member = owner(pitch, size, col), first_left = pitch * first_member / size;
    uint32_t team = owner(height, teams, row);
    uint32_t above = row - height * team / teams; // rows of the shard
    for (uint32_t r = 0, rows; r < block.rows; r += rows, team++, above = 0) {
        rows = min(block.rows, height * (team + 1) / teams - row) - r;
        const uint16_t *nodes = &core_nodes[self.cols + team * size];
        for (uint32_t c = 0, member = first_member, left = first_left; c < block.cols; member++) {
            const uint32_t right = pitch * (member + 1) / size, end = min(block.cols, right - col);
            const uint32_t row_bytes = (right - left) * page_bytes;
            for (uint32_t run; c < end; c += run) {
                run = min(together, end - c);
                move_pieces(READER, (pieces_t){run * page_bytes, row_bytes, block.row_step}, rows, nodes[member],
                            address + above * row_bytes + (col + c - left) * page_bytes,
                            block.address + r * block.row_step + c * block.col_step);
            }
            left = right;
        }
    }
}

static void zero_bytes(uint32_t from, uint32_t to) {
    if (from % 4) {
        *(volatile uint16_t *)from = 0;
        from += 2;
    }
    for (; from < to; from += 4) WORD(from) = 0;
}

void zero_padding_rows(uint32_t tile, uint32_t tile_bytes, uint32_t kept) {
    const uint32_t strip_bytes = tile_bytes / STRIPS;
    const uint32_t row_bytes = strip_bytes / TILE_SIDE;
    for (uint32_t strip = tile; strip < tile + tile_bytes; strip += strip_bytes) {
        zero_bytes(strip + kept * row_bytes, strip + strip_bytes);
    }
}

void zero_padding_cols(uint32_t tile, uint32_t tile_bytes, uint32_t kept) {
    const uint32_t strip_bytes = tile_bytes / STRIPS;
    const uint32_t row_bytes = strip_bytes / TILE_SIDE;
    const uint32_t ragged = tile + kept / STRIP_COLS * strip_bytes; // the strip in which the padding starts
    const uint32_t kept_bytes = kept % STRIP_COLS * row_bytes / STRIP_COLS;
    for (uint32_t row = ragged; row < ragged + strip_bytes; row += row_bytes) {
        zero_bytes(row + kept_bytes, row + row_bytes);
    }
    zero_bytes(ragged + strip_bytes, tile + tile_bytes);
}

#endif
