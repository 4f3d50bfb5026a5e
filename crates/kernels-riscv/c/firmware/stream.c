#include "firmware/stream.h"

#if CORE_B

// Requests wait in the NoC for a busy bank. On a channel of their own they do not hold up the barrier's atomics.
enum { STREAM_CHANNEL = 2, STREAM_READ = NIU_CONTROL_ACKED | NIU_CONTROL_STATIC_CHANNEL | STREAM_CHANNEL << NIU_CONTROL_CHANNEL_SHIFT };

bool stream_is_running;

static struct {
    ring_layout_t ring;
    uint32_t asked, landed, slot;
    // The next page to ask for. `later` is null when there is none.
    segment_t segment;
    uint32_t col, page;
    const segment_t *later, *end;
} state;

// Moves on to the next segment in which this tile has a column.
static void next_segment(void) {
    while (state.later != state.end) {
        state.segment = *state.later++;
        state.col = first_own_col(state.segment.first_tile);
        if (state.col < state.segment.cols) return;
    }
    state.later = 0;
}

static void next_page(void) {
    if (++state.page < state.segment.pages) return;
    state.page = 0;
    state.col += self.tiles;
    if (state.col >= state.segment.cols) next_segment();
}

static void read_dram_page(uint32_t address, uint32_t page_bytes, uint32_t page, uint32_t local) {
    noc_read_packet(bank_nodes[page % self.banks], address + page / self.banks * page_bytes, local, page_bytes);
}

void stream_start(const weight_stream_t *stream, uint32_t segment) {
    const tensor_t *table = &stream->table;
    for (uint32_t page = 0; page < table->cols; page++)
        read_dram_page(table->address, table->page_bytes, page, stream->table_copy + page * table->page_bytes);
    noc_wait_reads();
    const segment_t *segments = (const segment_t *)stream->table_copy;
    state.ring = stream->ring;
    state.asked = state.landed = state.slot = state.page = 0;
    state.later = segments + segment, state.end = segments + stream->segments;
    next_segment();
    stream_is_running = true;
}

static void ask_for_page(void) {
    noc_claim(READER);
    INITIATOR(READER, NIU_CONTROL) = STREAM_READ;
    read_dram_page(state.segment.address, state.segment.page_bytes, state.page * state.segment.pitch + state.col,
                   state.ring.address + state.slot * state.ring.slot_bytes);
    state.asked++;
    if (++state.slot == state.ring.slots) state.slot = 0;
    next_page();
    noc_claim(READER);
    INITIATOR(READER, NIU_CONTROL) = NIU_READ;
}

// One page is under way at a time, so no order of replies is assumed. The tiles together still fill every bank's queue.
void stream_until(const volatile uint32_t *counter, uint32_t value) {
    while (!has_reached((uint32_t)counter, value)) {
        if (NIU(NIU_READ_REPLIES) != noc_issued.reads) continue;
        if (state.landed != state.asked) mailbox.pages_landed.value = state.landed = state.asked;
        if (state.later && state.asked - mailbox.pages_used.value < state.ring.slots) ask_for_page();
    }
    compiler_barrier();
}

void stream_stop(void) {
    noc_wait_reads();
    mailbox.pages_landed.value = 0;
    publish((uint32_t)&mailbox.pages_used, 0);
    stream_is_running = false;
}

#endif
