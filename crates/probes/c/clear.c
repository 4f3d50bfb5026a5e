// Runs before any probe of the coprocessor, which expects it as a reset leaves it.
#include "tile/leftovers.h"

#include "probe.h"

__attribute__((used)) static void clear(void) {
    enum { NO_GATES = 0 }; // the host's next reset must reach every unit
    while (!IS_T0 && !WORD(SHARED)) {}
    clear_leftovers(NO_GATES);
    tensix_drain();
    publish(SHARED, 1);
}

PROBE(clear)
