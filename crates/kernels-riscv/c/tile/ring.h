// Rings of slots in L1, through which one core of a tile hands data to another.
//
// Two words count the slots published and released. They only grow, and each has one writer.
#pragma once

#include "tensix.h"

typedef struct {
    ring_layout_t layout;
    uint32_t published, released; // the two words' addresses
    uint32_t written, read;       // this core's own counts
} ring_t;

// `index` tells the rings of one kernel apart. Ring `index` takes sync words `2 * index` and the next.
INLINE ring_t ring_open(const ring_layout_t *layout, uint32_t index) {
    return (ring_t){*layout, sync_address(2 * index), sync_address(2 * index + 1), 0, 0};
}

INLINE uint32_t ring_slot(const ring_t *ring, uint32_t count) {
    return ring->layout.address + (count & (ring->layout.slots - 1)) * ring->layout.slot_bytes;
}

// Waits for a free slot, and gives its address.
INLINE uint32_t ring_reserve(const ring_t *ring) {
    wait_until(ring->released, ring->written + 1 - ring->layout.slots);
    return ring_slot(ring, ring->written);
}

INLINE void ring_publish(ring_t *ring) { publish(ring->published, ++ring->written); }

// Waits for the oldest slot that this core has not released, and gives its address.
INLINE uint32_t ring_wait(const ring_t *ring) {
    wait_until(ring->published, ring->read + 1);
    return ring_slot(ring, ring->read);
}

INLINE void ring_release(ring_t *ring) { publish(ring->released, ++ring->read); }

// The rest is for code that T0, T1 and T2 all run: only T0 reads L1, and only T2 writes it.

INLINE uint32_t input_wait(const ring_t *ring) { return IS_T0 ? ring_wait(ring) : 0; }

INLINE void input_release(ring_t *ring) {
    if (IS_T0) {
        tensix_finish();
        ring_release(ring);
    }
}

INLINE uint32_t output_reserve(const ring_t *ring) { return IS_T2 ? ring_reserve(ring) : 0; }

INLINE void output_publish(ring_t *ring) {
    if (IS_T2) {
        tensix_finish();
        ring_publish(ring);
    }
}

// A ring from T2 back to T0 needs no releases where T2 refills a slot only with results that were computed after the
// slot's last use. T2 then writes to `feedback_slot`, and T0 moves on with `feedback_done`.
INLINE uint32_t feedback_slot(const ring_t *ring) { return ring_slot(ring, ring->written); }
INLINE void feedback_done(ring_t *ring) { ring->read++; }
