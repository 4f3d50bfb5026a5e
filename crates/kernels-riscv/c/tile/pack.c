// T2: moves tiles from Dst to L1.
#include "dst.h"

#if RISC_T2

enum { ROW_VALUES = 16, ROWS_AT_ONCE = 4, STRIP_STEPS = STRIP_ROWS / ROWS_AT_ONCE };
_Static_assert((int)STRIP_STEPS == PACK_REPLAY_LENGTH, "the replay buffer holds a strip");
enum { PACK_REPLAY = 0, UNSET = -1 };

static tile_format_t packed_format;
static pack_mode_t packed_mode;

INLINE void pack_step(bool last) { tensix(TT_PACR(0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, last)); }

static void configure(tile_format_t format, pack_mode_t mode) {
    if (format != packed_format) {
        set_config(CFG_ALU_FORMAT_SPEC_REG2_Dstacc_WORD, FIELD(CFG_ALU_FORMAT_SPEC_REG2_Dstacc, format) |
                                                             FIELD(CFG_ALU_ACC_CTRL_Fp32_enabled, 1) |
                                                             FIELD(CFG_ALU_ACC_CTRL_SFPU_Fp32_enabled, 1));
        set_config(CFG_THCON_SEC0_REG1_In_data_format_WORD, FIELD(CFG_THCON_SEC0_REG1_Disable_zero_compress, 1) |
                                                                FIELD(CFG_THCON_SEC0_REG1_Disable_pack_zero_flags, 1) |
                                                                FIELD(CFG_THCON_SEC0_REG1_In_data_format, format) |
                                                                FIELD(CFG_THCON_SEC0_REG1_Out_data_format, format));
        set_config(CFG_PCK0_ADDR_CTRL_XY_REG_0_Ystride_WORD,
                   FIELD(CFG_PCK0_ADDR_CTRL_XY_REG_0_Ystride, tile_bytes(format) / TILE_VALUES * ROW_VALUES));
        set_config(CFG_THCON_SEC0_REG1_Exp_section_size_WORD,
                   FIELD(CFG_THCON_SEC0_REG1_Exp_section_size, tile_bytes(format) % TILE_VALUES / 16));
        packed_format = format;
    }
    if (mode != packed_mode) {
        set_config(CFG_THCON_SEC0_REG1_Pack_L1_Acc_WORD, FIELD(CFG_THCON_SEC0_REG1_Pack_L1_Acc, mode == ACCUMULATE));
        if (mode == RECTIFY || packed_mode == RECTIFY) {
            set_config(CFG_STACC_RELU_ApplyRelu_WORD, FIELD(CFG_STACC_RELU_ApplyRelu, mode == RECTIFY));
        }
        packed_mode = mode;
    }
}

void pack_boot(void) {
    set_config(CFG_ALU_FORMAT_SPEC_REG_SrcA_override_WORD, 0);
    set_config(CFG_STACC_RELU_ApplyRelu_WORD, 0);
    set_config(CFG_PCK_DEST_RD_CTRL_Read_32b_data_WORD, FIELD(CFG_PCK_DEST_RD_CTRL_Read_32b_data, 1));
    set_config(CFG_PCK_EDGE_OFFSET_SEC0_mask_WORD, FIELD(CFG_PCK_EDGE_OFFSET_SEC0_mask, (1 << ROW_VALUES) - 1));
    set_config(CFG_PACK_COUNTERS_SEC0_pack_reads_per_xy_plane_WORD,
               FIELD(CFG_PACK_COUNTERS_SEC0_pack_reads_per_xy_plane, 16));
    set_config(CFG_PCK0_ADDR_CTRL_ZW_REG_0_Zstride_WORD, 0);
    set_config(CFG_PCK0_ADDR_CTRL_XY_REG_1_Ystride_WORD, 0);
    set_config(CFG_DEST_TARGET_REG_CFG_PACK_SEC0_Offset_WORD, 0);
    set_config(CFG_DEST_ACCESS_CFG_zeroacc_absolute_tile_mode_WORD, 0);
    set_thread_config(THREAD_ADDR_MOD_PACK_SEC0_YsrcIncr_WORD, FIELD(THREAD_ADDR_MOD_PACK_SEC0_YsrcIncr, ROWS_AT_ONCE));
    clear_address_counters(COUNTERS_PACKER);
    tensix(TT_SETADCXX(COUNTERS_PACKER, ROW_VALUES - 1, 0));
    packed_format = (tile_format_t)UNSET;
    packed_mode = (pack_mode_t)UNSET;
    configure(TILE_FORMAT_BF16, OVERWRITE);

    record_replay(PACK_REPLAY, STRIP_STEPS);
#pragma GCC unroll 8
    for (uint32_t step = 0; step < STRIP_STEPS; step++) pack_step(false);
}

INLINE void pack_strip(void) { replay(PACK_REPLAY, STRIP_STEPS); }

INLINE void pack_run(uint32_t count, uint32_t address) {
    set_config(CFG_THCON_SEC0_REG1_L1_Dest_addr_WORD, l1_line(address));
    for (pack_strip(); count > 1; count--) {
        pack_strip();
        pack_strip();
    }
    replay(PACK_REPLAY, STRIP_STEPS - 1);
    pack_step(true);
}

INLINE void prepare_pack(tile_format_t format, pack_mode_t mode) {
    enum { INPUT_CHANNEL = 0, DIMENSION_Y = 1 };
    stall(UNTIL_IDLE);
    configure(format, mode);
    tensix(TT_SETADC(COUNTERS_PACKER, INPUT_CHANNEL, DIMENSION_Y, dst_half));
}

void pack_aim(tiles_t to, pack_mode_t mode) {
    prepare_pack(to.format, mode);
    set_config(CFG_THCON_SEC0_REG1_L1_Dest_addr_WORD, l1_line(to.address));
}

void pack_rows(uint32_t rows) {
    stall(UNTIL_VECTOR_IDLE);
    for (; rows > STRIP_ROWS; rows -= STRIP_ROWS) pack_strip();
    if (rows > ROWS_AT_ONCE) replay(PACK_REPLAY, rows / ROWS_AT_ONCE - 1);
    pack_step(true);
}

void dst_pack(uint32_t count, tiles_t to, pack_mode_t mode) {
    prepare_pack(to.format, mode);
    // Tiles without shared exponents are plain runs of rows, so several go out under one address.
    if (to.format != TILE_FORMAT_BFP8) {
        pack_run(count, to.address);
    } else {
        for (uint32_t tile = 0; tile < count; tile++) pack_run(1, to.address + tile * BFP8_TILE_BYTES);
    }
}

#endif
