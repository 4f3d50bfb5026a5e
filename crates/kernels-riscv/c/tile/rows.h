// Assembling tiles from rows that lie anywhere in a tensor.
#pragma once

#include "tensor.h"

// Starts filling `cols.count` adjacent tiles at `local` with the 32 rows that `indices` (an address in L1) lists.
// `bounce` is scratch of as many tiles and 64 bytes. The caller waits for the reads.
void gather_rows(const row_source_t *source, uint32_t indices, span_t cols, uint32_t local, uint32_t bounce);
