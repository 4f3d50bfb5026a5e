// Loops of Tensix instructions that others have measured. T1 runs and times them, and T0 feeds it where they need that.
#include "tile/tensix.h"

#include "packer.h"
#include "probe.h"

// As in src/coprocessor.rs.
typedef enum { DEPENDENT, INDEPENDENT, COPY, TABLE, PACK } shape_t;
typedef struct {
    uint32_t shape, repeats, fuses;
} settings_t;

enum { LOOP_LENGTH = 16, VECTORS = 32, FACES = 4, SLOTS = 8, SLOT_ROWS = 64, PACKED = 0x40000 };
enum { L0, L3 = 3, L7 = 7, ONE = 10, STAY = 0 };
enum { RELEASE_SRCA = 1, EIGHT_ROWS = 2, AS_STORED = 0, SIX_SEGMENTS = 2 };

#define UNROLLED(i, count) _Pragma("GCC unroll 32") for (uint32_t i = 0; i < count; i++)

// What the vendor's suite does with each tile (`eltwise_unary_sfpu_perf.cpp`, MATH_ISOLATE).
INLINE void on_tile(shape_t shape, uint32_t slot) {
    seek_dst(slot * SLOT_ROWS);
    UNROLLED(face, FACES) {
        UNROLLED(half, 2) tensix(TT_MOVA2D(0, 8 * half, STAY, EIGHT_ROWS, 16 * face + 8 * half));
        tensix(TT_SETRWC(RELEASE_SRCA, 0, 0, 0, 0, 0));
    }
    clear_row_counters();
    seek_dst(slot * SLOT_ROWS);
    tensix(TT_STALLWAIT(BLOCK_VECTOR, UNTIL_MATRIX_IDLE));
    UNROLLED(i, VECTORS) {
        tensix(TT_SFPLOAD(L3, AS_STORED, STAY, 0));
        if (shape == TABLE) tensix(TT_SFPLUTFP32(i % 2 ? L7 : L0, SIX_SEGMENTS));
        tensix(TT_SFPSTORE(shape == COPY ? L3 : i % 2 ? L0 : L7, AS_STORED, STAY, 0));
        if (shape == COPY) tensix(TT_INCRWC(0, 2, 0, 0));
    }
    clear_row_counters();
}

static void feed(uint32_t faces) {
    set_config(CFG_THCON_SEC0_REG2_Out_data_format_WORD, FIELD(CFG_THCON_SEC0_REG2_Out_data_format, TILE_FORMAT_BF16));
    for (; faces; faces--) tensix(TT_UNPACR_NOP(0, 0, 0, 1, 0, 1, 0, 0, 1));
}

#define REPEAT for (uint32_t left = repeats; left; left--)

__attribute__((used)) static void measure(void) {
    const settings_t *settings = (const settings_t *)SETTINGS;
    const uint32_t shape = settings->shape, repeats = settings->repeats;
    if (IS_T0) {
        if (shape == COPY || shape == TABLE) feed(repeats * FACES);
        return;
    }
    if (!settings->fuses) __asm__ volatile("csrrs zero, %0, %1" : : "i"(CSR_FEATURES), "r"(FEATURE_NO_FUSION));
    if (shape == PACK) configure_packer(TILE_FORMAT_BF16, true, PACKED);
    const uint32_t start = now();
    if (shape == DEPENDENT) REPEAT UNROLLED(i, LOOP_LENGTH) tensix(TT_SFPMAD(L0, ONE, ONE, L0, 0));
    if (shape == INDEPENDENT) REPEAT UNROLLED(i, LOOP_LENGTH) tensix(TT_SFPMAD(ONE, ONE, ONE, i % 8, 0));
    if (shape == COPY) REPEAT on_tile(COPY, left % SLOTS);
    if (shape == TABLE) REPEAT on_tile(TABLE, left % SLOTS);
    if (shape == PACK) REPEAT UNROLLED(i, 16) tensix(TT_PACR(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, i == 15));
    tensix_drain();
    RESULT(0) = now() - start;
}

PROBE(measure)
