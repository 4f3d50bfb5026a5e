// T2: the stages of a softmax over tiles of scores in Dst. With `macros` they are about twice as fast.
#pragma once

#include "dst.h"

// `scale` is the bits of the factor that turns a score into steps of the exponential.
void softmax_begin(exponential_t exponential, uint32_t scale, bool macros);

// Prepares a run of `track_maxima`, which keeps in statistic `q` the largest score that each lane has seen.
void maxima_begin(void);
void track_maxima(uint32_t q, uint32_t tiles, bool first);

// Prepares a run of the two below, which fill the first slot with the bits of `shift` less each row's largest score.
// If that `errs_upwards`, rounding it to bf16 cannot make it smaller.
void offsets_begin(uint32_t shift, bool errs_upwards);
void maxima_to_offsets(uint32_t q);
void scores_to_offsets(void); // from the scores in that slot

// Prepares a run of the three below.
void weights_begin(void);

// Turns the scores from `slot` on into their exponentials, times a constant. Those of positive scores may be wrong,
// so it notes whether any in this `lane` was.
void scores_to_weights(uint32_t lane, uint32_t slot, uint32_t tiles);

// Multiplies `tiles` slots by the bits of `gain`, and divides them by the sum of the next slot's two strips. Where
// the sums lie `in_last_strip` of those slots, it takes that strip twice. A sum from OVERFLOW_MARK on is noted as if it
// were a positive score.
void normalise_by_total(uint32_t lane, uint32_t tiles, uint32_t gain, bool in_last_strip);

// If one has been noted, makes some of the four rows from `row` on at least OVERFLOW_MARK. Then it forgets.
void mark_overflow(uint32_t lane, uint32_t row);
