// Tensix state outlives a program, so each of T0, T1 and T2 sets all that it relies on, once.
#include "dst.h"

#if CORE_DRIVES_TENSIX

uint32_t dst_half;

void tile_boot(void) {
    dst_half = 0;
    set_thread_config(THREAD_CFG_STATE_ID_StateID_WORD, 0);
    if (IS_T0) unpack_boot();
    if (IS_T1) math_boot();
    if (IS_T2) {
        pack_boot();
        vector_boot();
    }
}

#endif
