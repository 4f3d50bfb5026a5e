// Times a loop that the host has assembled, on each of T0, T1 and T2. They start together, after T0 has set up Dst,
// the unpackers and the packer.
#include "tile/tensix.h"

#include "packer.h"
#include "probe.h"

// As in src/loops.rs.
typedef struct {
    uint32_t repeats, delay; // each of T0, T1 and T2 has its own
    uint32_t rounds;         // the last is timed, so any before it warm the instruction cache
    uint32_t unpack_format, unpack_values;
    uint32_t fills_sources; // for the matrix unit
    uint32_t accumulates;   // the packer
    uint32_t capacity;      // of semaphore 0
} settings_t;
typedef void (*body_t)(uint32_t repeats, uint32_t results, uint32_t clock, uint32_t tensix_done);

enum { BODIES = 0x30000, BODY_BYTES = 0x4000, PACKED = 0x100000, UNPACKED = 0x120000 };
enum { ROUND_CYCLES = 2000, UNPACKER0_BIAS = 64, FASTEST_THROTTLE = 2 };

static void configure_unpackers(uint32_t format, uint32_t values) {
    const uint32_t input =
        FIELD(CFG_THCON_SEC0_REG0_InDataFormat, format) | FIELD(CFG_THCON_SEC0_REG0_IsUncompressed, 1);
    const uint32_t output =
        FIELD(CFG_THCON_SEC0_REG2_Out_data_format, format) | FIELD(CFG_THCON_SEC0_REG2_Throttle_mode, FASTEST_THROTTLE);
    const uint32_t one_plane = FIELD(CFG_THCON_SEC0_REG0_YDim, 1) | FIELD(CFG_THCON_SEC0_REG0_ZDim, 1);
    const uint32_t uncompressed = FIELD(CFG_THCON_SEC0_REG2_Disable_zero_compress_cntx0, 1);
    set_config(CFG_THCON_SEC0_REG0_InDataFormat_WORD, input);
    set_config(CFG_THCON_SEC1_REG0_InDataFormat_WORD, input | FIELD(CFG_THCON_SEC1_REG0_XDim, TILE_VALUES));
    set_config(CFG_THCON_SEC0_REG5_Tile_x_dim_cntx0_WORD, TILE_VALUES);
    set_config(CFG_THCON_SEC0_REG2_Out_data_format_WORD, output);
    set_config(CFG_THCON_SEC1_REG2_Out_data_format_WORD, output);
    set_config(CFG_THCON_SEC0_REG0_YDim_WORD, one_plane);
    set_config(CFG_THCON_SEC1_REG0_YDim_WORD, one_plane);
    set_config(CFG_THCON_SEC0_REG2_Disable_zero_compress_cntx0_WORD, uncompressed);
    set_config(CFG_THCON_SEC1_REG2_Disable_zero_compress_cntx0_WORD, uncompressed);
    set_config(CFG_THCON_SEC0_REG3_Base_address_WORD, l1_line(UNPACKED));
    set_config(CFG_THCON_SEC1_REG3_Base_address_WORD, l1_line(UNPACKED + BF16_TILE_BYTES));
    set_config(CFG_THCON_SEC0_REG5_Dest_cntx0_address_WORD, UNPACKER0_BIAS);
    set_thread_config(THREAD_SRCA_SET_SetOvrdWithAddr_WORD, FIELD(THREAD_SRCA_SET_SetOvrdWithAddr, 1));
    tensix(TT_SETADCXX(COUNTERS_UNPACKER0 | COUNTERS_UNPACKER1, values - 1, 0));
}

static void set_up(const settings_t *s) {
    configure_unpackers(s->unpack_format, s->unpack_values);
    configure_packer(TILE_FORMAT_FP32, s->accumulates, PACKED);
    tensix(TT_SEMINIT(s->capacity, 0, 1));
    for (uint32_t source = 0; source < 2 * s->fills_sources; source++) {
        tensix(TT_UNPACR(source, 0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 1));
    }
    tensix_finish();
}

__attribute__((used)) static void measure(void) {
    const settings_t *s = (const settings_t *)SETTINGS;
    const body_t body = (body_t)(BODIES + (IS_T1 + 2 * IS_T2) * BODY_BYTES);
    tensix(TT_SETADCXX(COUNTERS_PACKER, 15, 0));
    if (IS_T0) {
        set_up(s);
        publish(SHARED, now() | 1);
    }
    while (!WORD(SHARED)) {}
    const uint32_t repeats = s->repeats;
    for (uint32_t round = 1; repeats && round <= s->rounds; round++) {
        sleep_until(WORD(SHARED) + round * ROUND_CYCLES + s->delay);
        body(repeats, RESULTS, WALL_CLOCK, TENSIX_DONE);
    }
}

PROBE(measure)
