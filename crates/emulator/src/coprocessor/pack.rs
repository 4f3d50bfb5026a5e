//! The packer's instruction.

use lensing_chip::config::*;
use lensing_chip::format::Format;
use lensing_chip::isa::PACR;

use super::config::ConfigWords;
use super::counters::{ADDRESS_MASKS, W, X, Y, Z};
use super::registers::{DstAccess, dst_row};
use super::{Coprocessor, Issue, Surroundings, Thread, UnitPipeline};
use crate::datapath::DatapathOp;
use crate::datapath::convert::{L1Format, Pack, Relu};
use crate::fault::{Result, refuse, require};
use crate::l1;
use crate::timing::coprocessor::{
    PACK_BYTES_PER_CYCLE, PACK_EXPONENT_FLUSH, PACK_FLUSH, PACK_LATENCY,
};

/// The packer's place among a thread's address counters.
const PACKER: usize = 2;

impl Coprocessor {
    pub(super) fn pack(
        &mut self,
        index: usize,
        fields: PACR,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        let PACR {
            addr_mode,
            read_intf_sel,
            concat,
            last,
            ..
        } = fields;
        let plain = PACR {
            addr_mode,
            read_intf_sel,
            concat,
            last,
            ..Default::default()
        };
        require!(
            fields.encode() == plain.encode(),
            "only addr_mode, read_intf_sel and last are modelled"
        );
        require!(matches!(read_intf_sel, 0 | 1 | 3 | 5 | 10));
        let row_mask = if read_intf_sel == 0 {
            0xF
        } else {
            read_intf_sel as u8
        };
        let pack = self.resolve_pack(index, row_mask)?;
        let span = pack.span();
        require!(
            span.end <= l1::BYTES,
            "it writes up to {:#x}, beyond L1",
            span.end
        );

        self.threads[index].check_settled(0..CONFIG_WORDS)?;

        let free_at = self.units[UnitPipeline::Packer as usize].free_at;
        if !self.await_half(
            index,
            UnitPipeline::Packer,
            pack.row,
            false,
            free_at,
            outside.agenda,
        )? {
            return Ok(Issue::Early);
        }

        let rows = pack.row_mask.count_ones();
        let shares = pack.to.shares_exponents();
        let row_bytes = pack.to.row_bytes().max(16 * pack.through.value_bytes()) as u64;
        let flush = u64::from(last) * (PACK_FLUSH + u64::from(shares) * PACK_EXPONENT_FLUSH);
        let cycles = (u64::from(rows) * row_bytes).div_ceil(PACK_BYTES_PER_CYCLE) + flush;
        let cycles = self
            .l1_use
            .contended_pack(cycles, pack.accumulate, self.threads[index].time);
        let latency = PACK_LATENCY + self.jitter.delay();
        let until = self.occupy(index, UnitPipeline::Packer, 0, cycles, latency);
        self.hold_half(UnitPipeline::Packer, pack.row, until);
        let thread = &mut self.threads[index];
        self.dst.touch(
            pack.row,
            thread.time,
            DstAccess {
                by: UnitPipeline::Packer,
                writes: false,
                until,
            },
        )?;
        self.l1_use
            .unpacked
            .check(&span, thread.time, "an unpacker")?;
        if self.pack_addresses.is_some() {
            self.l1_use.packed.extend(&span, until);
        } else {
            self.l1_use.packed.add(&span, until);
        }
        thread.modify_pack_counters(addr_mode);
        let values = span.end as u32;
        let exponents = if shares {
            pack.exponents + rows
        } else {
            span.end as u32
        };
        require!(
            last == 0 || (values | exponents).is_multiple_of(16),
            "padding a line of L1 is not modelled"
        );
        self.pack_addresses = (last == 0).then_some((values, exponents));
        outside.queue(DatapathOp::Pack(pack));
        outside.agenda.changed(span, until);
        if last == 1 {
            outside.l1.submit(outside.workers);
        }
        Ok(Issue::Done)
    }

    fn resolve_pack(&self, index: usize, row_mask: u8) -> Result<Pack> {
        let thread = &self.threads[index];
        let config = self.config.of(thread);
        let counter =
            |channel: usize, dimension: usize| thread.addresses[PACKER][channel][dimension].value;
        let wide = config.is_set(PCK_DEST_RD_CTRL_Read_32b_data);
        require!((1..=16).contains(&config.get(PACK_COUNTERS_SEC0_pack_reads_per_xy_plane)));
        require!(
            counter(0, X) == 0 && counter(1, X) == 15 && counter(1, Z) == 0 && counter(1, W) == 0
        );
        let formats = [
            ALU_FORMAT_SPEC_REG2_Dstacc,
            THCON_SEC0_REG1_In_data_format,
            THCON_SEC0_REG1_Out_data_format,
        ];
        let codes = [
            config.get(formats[0]),
            config.get(formats[1]),
            config.get(formats[2]),
        ];
        let (through, to) = match (Format::from_code(codes[0]), L1Format::from_code(codes[2])) {
            (Some(through), Some(to)) if codes[0] == codes[1] && converts(wide, through, to) => {
                (through, to)
            }
            _ => refuse!(
                "formats {codes:?} are not modelled from {}-bit Dst",
                if wide { 32 } else { 16 }
            ),
        };
        let column_mask = config.get(edge_mask(config)?) as u16;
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
        let row_shift = 4 + through.value_bytes().ilog2();
        require!(
            offset.trailing_zeros() >= row_shift,
            "byte {offset} of Dst does not start a row"
        );
        let row = dst_row(
            (offset >> row_shift) + config.get(DEST_TARGET_REG_CFG_PACK_SEC0_Offset),
            wide,
        );
        require!(
            row.is_multiple_of(4),
            "row {row} of Dst does not start a group of four, which the chip reads together"
        );
        // Addresses count 16-byte lines, and leave one for a header.
        let lines = 1 + counter(1, Y) * config.get(PCK0_ADDR_CTRL_XY_REG_1_Ystride) / 16;
        let start = config.get(THCON_SEC0_REG1_L1_Dest_addr).wrapping_add(lines) << 4;
        let section = if to.shares_exponents() {
            16 * config.get(THCON_SEC0_REG1_Exp_section_size)
        } else {
            0
        };
        let (values, exponents) = self
            .pack_addresses
            .unwrap_or((start.saturating_add(section), start));
        let room =
            !to.shares_exponents() || exponents.saturating_add(row_mask.count_ones()) <= values;
        require!(room, "the shared exponents run into the values");
        let accumulate = config.is_set(THCON_SEC0_REG1_Pack_L1_Acc);
        require!(
            !accumulate || !to.shares_exponents(),
            "values that share exponents cannot be accumulated"
        );
        Ok(Pack {
            values,
            exponents,
            row,
            row_mask,
            column_mask,
            through,
            to,
            accumulate,
            relu,
            relu_threshold,
        })
    }
}

/// The field that masks the columns. A table names one for each row of a face, in two bits.
fn edge_mask(config: &ConfigWords) -> Result<ConfigField> {
    const ALL_SECOND: u32 = 0x5555_5555;
    // The rest of this field is for packers that Blackhole lacks.
    let table = config.get(PCK_EDGE_TILE_ROW_SET_SELECT_select) & 3;
    match (table, config.get(TILE_ROW_SET_MAPPING_1)) {
        (0, _) | (1, 0) => Ok(PCK_EDGE_OFFSET_SEC0_mask),
        (1, ALL_SECOND) => Ok(PCK_EDGE_OFFSET_SEC1_mask),
        _ => refuse!("only the first two edge masks are modelled, with one for all rows"),
    }
}

/// Whether packing by way of `through` is known to work, from Dst of 32 bits (`wide`) or of 16.
fn converts(wide: bool, through: Format, to: L1Format) -> bool {
    match through {
        Format::Fp32 => wide && (to == L1Format::Whole(through) || to.shares_exponents()),
        Format::Bf16 if wide => to == L1Format::Whole(through),
        Format::Bfp8 if wide => to.shares_exponents(),
        Format::Bf16 | Format::Bfp8 => to != L1Format::Whole(Format::Tf32),
        Format::Tf32 => false,
    }
}

impl Thread {
    fn modify_pack_counters(&mut self, section: u32) {
        let word = self.section(ADDR_MOD_PACK_SEC0_YsrcIncr, section);
        let [from, to] = &mut self.addresses[PACKER];
        let set = |field: ConfigField| field.of(word) != 0;
        let [_, y_mask, z_mask, _] = ADDRESS_MASKS;
        let carriage_return = set(ADDR_MOD_PACK_SEC0_YsrcCR);
        from[Y].step(
            ADDR_MOD_PACK_SEC0_YsrcIncr.of(word),
            carriage_return,
            set(ADDR_MOD_PACK_SEC0_YsrcClear),
            y_mask,
        );
        from[Z].step(
            ADDR_MOD_PACK_SEC0_ZsrcIncr.of(word),
            false,
            set(ADDR_MOD_PACK_SEC0_ZsrcClear),
            z_mask,
        );
        to[Y].step(
            ADDR_MOD_PACK_SEC0_YdstIncr.of(word),
            false,
            set(ADDR_MOD_PACK_SEC0_YdstClear),
            y_mask,
        );
        to[Z].step(
            ADDR_MOD_PACK_SEC0_ZdstIncr.of(word),
            false,
            set(ADDR_MOD_PACK_SEC0_ZdstClear),
            z_mask,
        );
    }
}
