// Copies the rows that a table lists, from one tensor or two, into a block of the result.
#include "tile/rows.h"

void gather_kernel(const gather_args_t *args) {
    if (!IS_B && !IS_NC) return;
    const gather_scratch_t *scratch = &args->scratch[IS_NC];
    const uint32_t chunk = args->chunk;
    const uint32_t chunks = (args->cols + chunk - 1) / chunk;
    const uint32_t rows = args->indices.rows;
    const uint32_t row_pages = args->out.cols / args->parts;
    for (uint32_t item = mover_index(); item < rows * chunks; item += mover_count()) {
        const uint32_t row = item / chunks, col = item % chunks * chunk;
        const uint32_t count = min(chunk, args->cols - col);
        read_pages(&args->indices, row, 0, 1, scratch->indices);
        noc_wait_reads();
        noc_wait_writes();
        gather_rows(&args->source, scratch->indices, (span_t){args->source_col + col, count}, scratch->tiles,
                    scratch->bounce);
        noc_wait_reads();
        write_pages(&args->out, row * row_pages + args->out_page + col, 1, count, scratch->tiles);
    }
}
