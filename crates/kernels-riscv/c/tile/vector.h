// T2: functions of each element of a tile in Dst.
#pragma once

#include "dst.h"

// Runs the steps on one slot. The steps' operand `n` lies `n * operand_stride` slots further on.
void vector_steps(const steps_t *steps, uint32_t slot, uint32_t operand_stride);
