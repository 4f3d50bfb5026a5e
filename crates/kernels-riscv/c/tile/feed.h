// A ring that holds the same on several neighbouring tiles of a line. One of them fills its slots and multicasts them.
//
// The sender is the tile that is furthest upstream, so a multicast stays among its own tiles, and a line can have
// several feeds side by side. Each receiver counts the slots that it has freed in a sync word of the sender's.
#pragma once

#include "firmware/noc.h"
#include "ring.h"

// Sync words that a feed takes besides those of its ring.
enum { FEED_WORDS = 16 };

typedef struct {
    ring_t ring;
    receivers_t receivers;
    uint32_t sender;    // its node
    uint32_t distance;  // of this tile from the sender
    uint32_t free_word; // the sync word of the nearest receiver
} feed_t;

// The line is cut into feeds of `tiles` tiles. A ring that is filled more than once needs room for two sends.
feed_t feed_open(ring_t ring, uint32_t first_word, uint32_t tiles);

INLINE bool feed_is_sender(const feed_t *feed) { return feed->distance == 0; }

// On the sender: waits for this core's reads and for its last multicast, which frees the slots that that took.
INLINE void feed_settle(void) {
    noc_wait_reads();
    noc_wait_writes();
}

// After that: publishes `bytes` of each of the next `count` slots on every tile.
void feed_pass_on(feed_t *feed, uint32_t count, uint32_t bytes);

INLINE void feed_send(feed_t *feed, uint32_t count, uint32_t bytes) {
    feed_settle();
    feed_pass_on(feed, count, bytes);
}

// On a receiver: waits until the next slot is free, and tells the sender.
void feed_offer(feed_t *feed);

// On NC of the first tile in a row of the grid: reads a row of pages into a ring of one slot, for all tiles of that
// row.
void feed_row_once(const tensor_t *tensor, ring_t ring);
