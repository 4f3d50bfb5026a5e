#include "tensor.h"

#if CORE_MOVES_DATA

uint32_t read_pages(const tensor_t *tensor, uint32_t page, uint32_t step, uint32_t count, uint32_t local) {
    const tensor_t copy = *tensor; // in registers, since every access to L1 is slow
    for (; count; count--, page += step, local += copy.page_bytes) {
        location_t from = locate(&copy, page);
        noc_read_packet(from.node, from.address, local, copy.page_bytes);
    }
    return local;
}

uint32_t write_pages(const tensor_t *tensor, uint32_t page, uint32_t step, uint32_t count, uint32_t local) {
    const tensor_t copy = *tensor;
    for (; count; count--, page += step, local += copy.page_bytes) {
        location_t to = locate(&copy, page);
        noc_write_packet(to.node, to.address, local, copy.page_bytes);
    }
    return local;
}

static void zero_bytes(uint32_t from, uint32_t to) {
    if (from % 4) {
        *(volatile uint16_t *)from = 0;
        from += 2;
    }
    for (; from < to; from += 4) WORD(from) = 0;
}

void zero_padding_rows(uint32_t tile, uint32_t tile_bytes, uint32_t kept) {
    uint32_t strip_bytes = tile_bytes / STRIPS, row_bytes = strip_bytes / TILE_SIDE;
    for (uint32_t strip = tile; strip < tile + tile_bytes; strip += strip_bytes)
        zero_bytes(strip + kept * row_bytes, strip + strip_bytes);
}

void zero_padding_cols(uint32_t tile, uint32_t tile_bytes, uint32_t kept) {
    uint32_t strip_bytes = tile_bytes / STRIPS, row_bytes = strip_bytes / TILE_SIDE;
    uint32_t ragged = tile + kept / STRIP_COLS * strip_bytes, kept_bytes = kept % STRIP_COLS * row_bytes / STRIP_COLS;
    for (uint32_t row = ragged; row < ragged + strip_bytes; row += row_bytes)
        zero_bytes(row + kept_bytes, row + row_bytes);
    zero_bytes(ragged + strip_bytes, tile + tile_bytes);
}

#endif
