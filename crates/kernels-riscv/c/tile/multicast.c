#include "multicast.h"

#include "tensor.h"

#if RISC_MOVES_DATA

multicast_t multicast_open(ring_t ring, uint32_t first_word, uint32_t cores) {
    const uint32_t offset = line_position() % cores;
    const uint32_t first = line_position() - offset;
    const uint32_t distance = NOC == 0 ? offset : cores - 1 - offset;
    const receivers_t receivers =
        cores > 1 ? line_receivers(NOC == 0 ? first + 1 : first, cores - 1) : (receivers_t){0};
    return (multicast_t){ring, receivers, line_node(NOC == 0 ? first : first + cores - 1), distance, first_word};
}

void multicast_publish(multicast_t *multicast, uint32_t count, uint32_t bytes) {
    ring_t *ring = &multicast->ring;
    const uint32_t first = ring->write_at;
    ring_publish_many(ring, count);
    if (!multicast->receivers.count) return;
    // Every slot starts out free.
    for (uint32_t i = 0; ring->written > ring->layout.slots && i < multicast->receivers.count; i++) {
        wait_until(sync_address(multicast->free_word + i), ring->written - ring->layout.slots);
    }
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t slot = ring_slot(ring, first + i);
        noc_multicast_part(multicast->receivers, slot, slot, bytes, false);
    }
    noc_multicast_part(multicast->receivers, ring->published, ring->published, sizeof ring->written, true);
}

void multicast_offer(multicast_t *multicast) {
    ring_reserve(&multicast->ring);
    multicast->ring.written++;
    if (multicast->ring.written > multicast->ring.layout.slots) {
        noc_increment(multicast->sender, sync_address(multicast->free_word + multicast->distance - 1));
    }
}

void multicast_row_once(const tensor_t *tensor, ring_t ring) {
    const uint32_t start = ring.layout.address;
    const uint32_t others = self.cols - 1;
    const uint32_t end = read_pages(tensor, 0, 1, tensor->cols, start);
    multicast_drain();
    ring_publish(&ring);
    if (!others) return;
    noc_multicast_part(line_receivers(1, others), start, start, end - start, false);
    noc_multicast_part(line_receivers(1, others), ring.published, ring.published, sizeof ring.written, true);
}

#endif
