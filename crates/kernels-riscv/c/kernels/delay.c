// The self-test of the delays of load macros. T2 rarely pauses within another kernel's pattern, so a card whose delays
// counted cycles would pass a test of that kernel, and be wrong now and then.
#include "tile/macro.h"

void delay_kernel(const delay_args_t *args) {
    enum { PAUSE = 16, MULTIPLY_AFTER = 4, STORE_AFTER = 7 };
    if (!IS_T2) return;
    macro_begin();
    set_template(TEMPLATE0, TT_SFPMUL(L1, 0, ZERO, 0, 0));
    set_sequence(0, schedule(MAD_PART, TEMPLATE0, MULTIPLY_AFTER, LOADED_AS_B) |
                        schedule(STORE_PART, SCHEDULE_STORE, STORE_AFTER, 0));
    v_seek(dst_half);
    BOTH(i) v_set(L0 + i, 1);
    store_pair(L0);
    v_seek(dst_half);
    stall(UNTIL_IDLE);

    // The factor comes only after the pause.
    v_load_macro(0, L2, 0, STAY);
    for (uint32_t cycle = 0; cycle < PAUSE; cycle++) tensix(TT_NOP());
    v_bits(L1, args->expected);
    for (uint32_t step = 0; step < STORE_AFTER; step++) v_nop();
    dst_pack(1, (tiles_t){args->result, TILE_FORMAT_FP32}, OVERWRITE);
    tensix_finish();
}
