// The packer's set-up, for the probes that use it.
#pragma once

#include "tile/tensix.h"

// Packing fp32 also makes Dst 32 bits wide.
static inline void configure_packer(uint32_t format, bool accumulates, uint32_t address) {
    const uint32_t is_wide = format == TILE_FORMAT_FP32;
    set_config(CFG_ALU_FORMAT_SPEC_REG2_Dstacc_WORD, FIELD(CFG_ALU_FORMAT_SPEC_REG2_Dstacc, format) |
                                                         FIELD(CFG_ALU_ACC_CTRL_Fp32_enabled, is_wide) |
                                                         FIELD(CFG_ALU_ACC_CTRL_SFPU_Fp32_enabled, is_wide));
    set_config(CFG_PCK_DEST_RD_CTRL_Read_32b_data_WORD, FIELD(CFG_PCK_DEST_RD_CTRL_Read_32b_data, is_wide));
    set_config(CFG_THCON_SEC0_REG1_In_data_format_WORD, FIELD(CFG_THCON_SEC0_REG1_Disable_zero_compress, 1) |
                                                            FIELD(CFG_THCON_SEC0_REG1_Disable_pack_zero_flags, 1) |
                                                            FIELD(CFG_THCON_SEC0_REG1_In_data_format, format) |
                                                            FIELD(CFG_THCON_SEC0_REG1_Out_data_format, format));
    set_config(CFG_THCON_SEC0_REG1_Pack_L1_Acc_WORD, FIELD(CFG_THCON_SEC0_REG1_Pack_L1_Acc, accumulates));
    set_config(CFG_THCON_SEC0_REG1_L1_Dest_addr_WORD, l1_line(address));
    set_config(CFG_PCK_EDGE_OFFSET_SEC0_mask_WORD, FIELD(CFG_PCK_EDGE_OFFSET_SEC0_mask, 0xFFFF));
    set_config(CFG_PACK_COUNTERS_SEC0_pack_reads_per_xy_plane_WORD,
               FIELD(CFG_PACK_COUNTERS_SEC0_pack_reads_per_xy_plane, 16));
    tensix(TT_SETADCXX(COUNTERS_PACKER, 15, 0));
}
