// What the two forms of the norm kernel share.
#pragma once

#include "tile/sfpu.h"

// Two registers each, for two groups of rows. Their shifts and scales later take the sums' places.
#define SUMS L0
#define SQUARES L2
#define SHIFTS L0
#define SCALES L2

// On T0 and T1: adds up twice the bf16 tiles in the first slot, and their exact squares in the second.
void norm_add_up_tiles(uint32_t address, uint32_t count);

// On T2: sets the constants of `find_scales`.
INLINE void prepare_scales(const norm_args_t *args) {
    v_program(C0, args->mean_factor);
    v_program(C1, args->square_factor);
    v_program(C2, args->epsilon);
}

// On T2: turns the sums of whole rows into their means, and the sums of their squares into their scales.
INLINE void find_scales(void) {
    BOTH(i) v_mul(SUMS + i, SUMS + i, C0);
    BOTH(i) v_mul(SQUARES + i, SQUARES + i, C1);
    BOTH(i) v_negative_mad(L4 + i, SUMS + i, SUMS + i, SQUARES + i);
    BOTH(i) v_max(L4 + i, ZERO); // rounding can take a constant row's variance below zero
    BOTH(i) v_add(L4 + i, L4 + i, C2);
    BOTH(i) v_rsqrt(SCALES + i, L4 + i);
}

void norm_in_shards(const norm_args_t *args);
