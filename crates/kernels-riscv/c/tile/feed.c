#include "feed.h"

#include "tensor.h"

#if CORE_MOVES_DATA

feed_t feed_open(ring_t ring, uint32_t first_word, uint32_t tiles) {
    const uint32_t offset = line_position() % tiles, first = line_position() - offset;
    const uint32_t distance = NOC == 0 ? offset : tiles - 1 - offset;
    const receivers_t receivers =
        tiles > 1 ? line_receivers(NOC == 0 ? first + 1 : first, tiles - 1) : (receivers_t){0};
    return (feed_t){ring, receivers, line_node(NOC == 0 ? first : first + tiles - 1), distance, first_word};
}

void feed_pass_on(feed_t *feed, uint32_t count, uint32_t bytes) {
    ring_t *ring = &feed->ring;
    const uint32_t first = ring->write_at;
    ring_publish_many(ring, count);
    if (!feed->receivers.count) return;
    // Every slot starts out free.
    for (uint32_t i = 0; ring->written > ring->layout.slots && i < feed->receivers.count; i++)
        wait_until(sync_address(feed->free_word + i), ring->written - ring->layout.slots);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t slot = ring_slot(ring, first + i);
        noc_multicast_part(feed->receivers, slot, slot, bytes, false);
    }
    noc_multicast_part(feed->receivers, ring->published, ring->published, sizeof ring->written, true);
}

void feed_offer(feed_t *feed) {
    ring_reserve(&feed->ring);
    if (++feed->ring.written > feed->ring.layout.slots)
        noc_increment(feed->sender, sync_address(feed->free_word + feed->distance - 1));
}

void feed_row_once(const tensor_t *tensor, ring_t ring) {
    const uint32_t start = ring.layout.address, others = self.cols - 1;
    const uint32_t end = read_pages(tensor, 0, 1, tensor->cols, start);
    noc_wait_reads();
    ring_publish(&ring);
    if (!others) return;
    noc_multicast_part(line_receivers(1, others), start, start, end - start, false);
    noc_multicast_part(line_receivers(1, others), ring.published, ring.published, sizeof ring.written, true);
}

#endif
