// Puts the Tensix coprocessor into a known state.
#include "firmware/core.h"
#include "generated/tensix.h"

#if CORE_DRIVES_TENSIX
void tile_boot(void) {
#if CORE_T1
    enum { ALL_OF_DST = 3, ALL_COUNTERS = 15, LANES_ON = 3, FROM_IMMEDIATE = 10 };
    WORD(TENSIX_PUSH) = TT_ZEROACC(ALL_OF_DST, 0, 0, 0, 0);
    WORD(TENSIX_PUSH) = TT_SFPENCC(LANES_ON, 0, 0, FROM_IMMEDIATE);
    WORD(TENSIX_PUSH) = TT_SETRWC(0, 0, 0, 0, 0, ALL_COUNTERS);
#endif
}
#endif
