// Each of T0, T1 and T2 clears what an earlier program may have left, and sets all that it relies on.
#include "dst.h"
#include "firmware/firmware.h"
#include "leftovers.h"

#if RISC_DRIVES_TENSIX

enum { T0_INDEX = 2 };

uint32_t dst_half;

void tensix_boot(void) {
    if (identity_in_l1->may_be_used) {
        while (!IS_T0 && mailbox.riscs[T0_INDEX].finished == NOT_BOOTED) {}
        clear_leftovers(identity_in_l1->unit_gates);
    }
    dst_half = 0;
    if (IS_T0) unpack_boot();
    if (IS_T1) math_boot();
    if (IS_T2) {
        pack_boot();
        vector_boot();
    }
}

#endif
