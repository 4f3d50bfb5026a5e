// Builds each element of the result from the element of one of two tensors that a table names.
//
// This serves every change of layout that does not move whole rows. It is slow, and meant for small tensors.
#include "tile/tensor.h"

typedef struct {
    uint32_t source, page, offset; // the offset is in bytes
} element_t;

INLINE element_t decode(uint32_t entry, uint32_t value_bytes) {
    return (element_t){entry / SECOND_SOURCE, entry % SECOND_SOURCE / TILE_VALUES, entry % TILE_VALUES * value_bytes};
}

// Fetches the line of each element, unless its predecessor shares it, and leaves the element's address in its entry.
static void fetch_lines(const shuffle_args_t *args, uint32_t *entries, uint32_t lines, uint32_t value_bytes) {
    const uint32_t line_mask = ~(SHUFFLE_LINE_BYTES / value_bytes - 1);
    uint32_t fetched = NO_INDEX, line = lines - SHUFFLE_LINE_BYTES;
    for (uint32_t *entry = entries; entry < entries + TILE_VALUES; entry++) {
        if (*entry == NO_INDEX) {
            *entry = ZEROS;
            continue;
        }
        element_t element = decode(*entry, value_bytes);
        if ((*entry & line_mask) != fetched) {
            location_t tile = locate(&args->sources[element.source], element.page);
            fetched = *entry & line_mask, line += SHUFFLE_LINE_BYTES;
            noc_read_packet(tile.node, tile.address + (element.offset & -SHUFFLE_LINE_BYTES), line, SHUFFLE_LINE_BYTES);
        }
        *entry = line + element.offset % SHUFFLE_LINE_BYTES;
    }
}

void shuffle_kernel(const shuffle_args_t *args) {
    if (!IS_B && !IS_NC) return;
    const shuffle_scratch_t *scratch = &args->scratch[IS_NC];
    const uint32_t value_bytes = args->out.page_bytes / TILE_VALUES, tile = scratch->tile;
    uint32_t *entries = (uint32_t *)scratch->entries;
    for (uint32_t page = mover_index(); page < args->out.rows * args->out.cols; page += mover_count()) {
        read_pages(&args->table, page, 0, 1, scratch->entries);
        noc_wait_reads();
        fetch_lines(args, entries, scratch->lines, value_bytes);
        noc_wait_reads();
        noc_wait_writes();
        for (uint32_t i = 0; i < TILE_VALUES; i++) {
            if (value_bytes == sizeof(uint32_t))
                ((uint32_t *)tile)[i] = *(const uint32_t *)entries[i];
            else
                ((uint16_t *)tile)[i] = *(const uint16_t *)entries[i];
        }
        await_load(tile + args->out.page_bytes - sizeof(uint32_t));
        write_pages(&args->out, page, 0, 1, tile);
    }
}
