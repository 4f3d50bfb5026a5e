//! The packer's instruction.

use lensing_blackhole::config::*;
use lensing_blackhole::format::Format;
use lensing_blackhole::isa::PACR;

use super::counters::{ADDRESS_MASKS, W, X, Y, Z};
use super::registers::{Access, dst_row};
use super::{Issue, Pipeline, Surroundings, Tensix, Thread};
use crate::datapath::Op;
use crate::datapath::convert::{Pack, Relu};
use crate::l1;
use crate::refusal::{Result, refuse, require};
use crate::timing::tensix::{PACK_LATENCY, PACK_ROWS_PER_CYCLE};

/// The packer's place among a thread's address counters.
const PACKER: usize = 2;

impl Tensix {
    pub(super) fn pack(&mut self, index: usize, fields: PACR, outside: &mut Surroundings) -> Result<Issue> {
        let PACR { addr_mode, read_intf_sel, concat, last, .. } = fields;
        let plain = PACR { addr_mode, read_intf_sel, concat, last, ..Default::default() };
        require!(fields.encode() == plain.encode(), "only addr_mode, read_intf_sel and last are modelled");
        require!(matches!(read_intf_sel, 0 | 1 | 3 | 5 | 10));
        let pack = self.resolve_pack(index, if read_intf_sel == 0 { 0xF } else { read_intf_sel as u8 })?;
        let span = pack.span();
        require!(span.end <= l1::BYTES, "it writes up to {:#x}, beyond L1", span.end);

        let cycles = u64::from(pack.row_mask.count_ones()).div_ceil(PACK_ROWS_PER_CYCLE);
        let until = self.occupy(index, Pipeline::Packer, 0, cycles, PACK_LATENCY);
        let thread = &mut self.threads[index];
        self.dst.touch(pack.row, thread.time, Access { by: Pipeline::Packer, writes: false, until })?;
        thread.modify_pack_counters(addr_mode);
        self.pack_address = (last == 0).then_some(span.end as u32);
        outside.queue(Op::Pack(pack));
        outside.agenda.changed(span, until);
        if last == 1 {
            outside.l1.submit(outside.workers);
        }
        Ok(Issue::Done)
    }

    fn resolve_pack(&self, index: usize, row_mask: u8) -> Result<Pack> {
        let thread = &self.threads[index];
        let config = self.config.of(thread);
        let counter = |channel: usize, dimension: usize| thread.addresses[PACKER][channel][dimension].value;
        require!(config.is_set(PCK_DEST_RD_CTRL_Read_32b_data), "16-bit Dst is not modelled");
        require!((1..=16).contains(&config.get(PACK_COUNTERS_SEC0_pack_reads_per_xy_plane)));
        require!(counter(0, X) == 0 && counter(1, X) == 15 && counter(1, Z) == 0 && counter(1, W) == 0);
        let formats = [ALU_FORMAT_SPEC_REG2_Dstacc, THCON_SEC0_REG1_In_data_format, THCON_SEC0_REG1_Out_data_format];
        let codes = [config.get(formats[0]), config.get(formats[1]), config.get(formats[2])];
        let to_bf16 = codes == [Format::Bf16 as u32; 3];
        require!(to_bf16 || codes == [Format::Fp32 as u32; 3], "formats {codes:?} are not all bf16 or all fp32");
        let column_mask = config.get(PCK_EDGE_OFFSET_SEC0_mask) as u16;
        require!(matches!(column_mask, 0 | 1 | 0xFFFF));
        let relu_threshold = config.get(STACC_RELU_ReluThreshold) as u16;
        let (relu, relu_threshold) = match config.get(STACC_RELU_ApplyRelu) {
            0 => (Relu::Off, 0),
            _ if relu_threshold >= 0x8000 => refuse!("the ReLU threshold is negative"),
            1 => (Relu::Above, 0),
            2 => (Relu::Above, relu_threshold),
            3 => (Relu::Capped, relu_threshold),
            mode => refuse!("ReLU mode {mode} is not modelled"),
        };

        let offset = counter(0, Y) * config.get(PCK0_ADDR_CTRL_XY_REG_0_Ystride)
            + counter(0, Z) * config.get(PCK0_ADDR_CTRL_ZW_REG_0_Zstride)
            + counter(0, W) * config.get(PCK0_ADDR_CTRL_ZW_REG_0_Wstride);
        let row_shift = if to_bf16 { 5 } else { 6 };
        require!(offset.trailing_zeros() >= row_shift, "byte {offset} of Dst does not start a row");
        let row = dst_row((offset >> row_shift) + config.get(DEST_TARGET_REG_CFG_PACK_SEC0_Offset));
        require!(u32::from(row) + row_mask.ilog2() < crate::datapath::DST_ROWS as u32, "it runs past the end of Dst");
        // Addresses count 16-byte lines, and leave one for a header.
        let lines = 1 + counter(1, Y) * config.get(PCK0_ADDR_CTRL_XY_REG_1_Ystride) / 16;
        let address = self.pack_address.unwrap_or(config.get(THCON_SEC0_REG1_L1_Dest_addr).wrapping_add(lines) << 4);
        let accumulate = config.is_set(THCON_SEC0_REG1_Pack_L1_Acc);
        Ok(Pack { address, row, row_mask, column_mask, to_bf16, accumulate, relu, relu_threshold })
    }
}

impl Thread {
    fn modify_pack_counters(&mut self, section: u32) {
        let word = self.section(ADDR_MOD_PACK_SEC0_YsrcIncr, section);
        let [from, to] = &mut self.addresses[PACKER];
        let (set, [_, y_mask, z_mask, _]) = (|field: Field| field.of(word) != 0, ADDRESS_MASKS);
        let carriage_return = set(ADDR_MOD_PACK_SEC0_YsrcCR);
        from[Y].step(ADDR_MOD_PACK_SEC0_YsrcIncr.of(word), carriage_return, set(ADDR_MOD_PACK_SEC0_YsrcClear), y_mask);
        from[Z].step(ADDR_MOD_PACK_SEC0_ZsrcIncr.of(word), false, set(ADDR_MOD_PACK_SEC0_ZsrcClear), z_mask);
        to[Y].step(ADDR_MOD_PACK_SEC0_YdstIncr.of(word), false, set(ADDR_MOD_PACK_SEC0_YdstClear), y_mask);
        to[Z].step(ADDR_MOD_PACK_SEC0_ZdstIncr.of(word), false, set(ADDR_MOD_PACK_SEC0_ZdstClear), z_mask);
    }
}
