// T0 and T1 pass a count to and fro through two words of L1.
#include "tile/tensix.h"

#include "probe.h"

enum { THERE = SHARED, BACK = SHARED + 16 };

INLINE void post(uint32_t address, uint32_t count) {
    WORD(address) = count;
    fence();
}

INLINE void await(uint32_t address, uint32_t count) {
    do {
        fence();
    } while (WORD(address) != count);
}

__attribute__((used)) static void measure(void) {
    const uint32_t trips = WORD(SETTINGS), start = now();
    for (uint32_t count = 1; count <= trips; count++) {
        if (IS_T0) post(THERE, count);
        await(IS_T0 ? BACK : THERE, count);
        if (IS_T1) post(BACK, count);
    }
    RESULT(0) = now() - start;
}

PROBE(measure)
