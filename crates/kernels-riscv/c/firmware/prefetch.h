// Fetching a matmul's first weights while the command before it is still running.
#pragma once

#include "firmware/risc.h"

// A counter of the cores that have arrived, and the count that a head waits for.
typedef struct {
    const volatile uint32_t *counter;
    uint32_t value;
} barrier_t;

static inline bool is_passed(const barrier_t *barrier) {
    return has_reached((uint32_t)barrier->counter, barrier->value);
}

// On B of a column's head, once it has finished the command before: takes a step, and tells whether more are
// to come. Once the barrier is passed, the step ends soon. The matmul carries on from wherever the steps have got to.
bool matmul_prefetch(const matmul_args_t *args, bool may_multicast, const barrier_t *barrier);
