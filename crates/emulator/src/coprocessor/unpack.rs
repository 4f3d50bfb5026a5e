//! The two unpackers' instructions. Unpacker 0 feeds SrcA or Dst, and unpacker 1 feeds SrcB.

use lensing_chip::config::*;
use lensing_chip::format::{BFP8_GROUP, Format};
use lensing_chip::isa::{UNPACR, UNPACR_NOP};

use super::config::ConfigWords;
use super::counters::{ADDRESS_MASKS, W, X, Y, Z};
use super::pipelines::UNPACKERS;
use super::registers::{DstAccess, dst_row};
use super::{Coprocessor, Issue, Surroundings, Thread, UnitPipeline};
use crate::datapath::convert::{L1Format, Unpack};
use crate::datapath::{BankId, DatapathOp, SRC_ROWS, WIDE_ROWS};
use crate::fault::{Result, refuse, require};
use crate::l1;
use crate::timing::coprocessor::{
    PAIRED_ROWS_PER_CYCLE, UNPACK_BYTES_PER_CYCLE, UNPACK_EXPONENTS, UNPACK_FETCH, UNPACK_ISSUE,
    UNPACK_NARROWING,
};

/// From a field of unpacker 0 to its twin for unpacker 1.
const SECTION_WORDS: usize = THCON_SEC1_REG0_InDataFormat.word - THCON_SEC0_REG0_InDataFormat.word;
/// Unpacker 0 drops the first four rows of its output.
const SKIPPED_VALUES: u32 = 64;

/// The configuration, as one unpacker reads it for one thread.
struct UnpackerSettings<'a> {
    config: &'a ConfigWords,
    thread: &'a Thread,
    unpacker: usize,
    context: usize,
}

impl UnpackerSettings<'_> {
    /// This unpacker's twin of one of unpacker 0's fields.
    fn get(&self, field: ConfigField) -> u32 {
        self.config.twin(field, self.unpacker * SECTION_WORDS)
    }

    fn in_context(&self, fields: [ConfigField; 2]) -> u32 {
        if self.context == 0 {
            self.get(fields[0])
        } else {
            self.get(fields[1])
        }
    }

    fn counter(&self, channel: usize, dimension: usize) -> u32 {
        self.thread.addresses[self.unpacker][channel][dimension].value
    }

    fn format(&self, field: ConfigField) -> Result<L1Format> {
        let code = self.get(field);
        let Some(format) = L1Format::from_code(code) else {
            refuse!("format {code} is not modelled")
        };
        Ok(format)
    }

    /// Where in L1 the first value is, and its shared exponent.
    fn source(&self, format: L1Format) -> Result<(u64, u64)> {
        let x_size = match self.unpacker {
            0 => self.in_context([
                THCON_SEC0_REG5_Tile_x_dim_cntx0,
                THCON_SEC0_REG5_Tile_x_dim_cntx1,
            ]),
            _ => self.get(THCON_SEC0_REG0_XDim),
        };
        let plane = u64::from(x_size * self.get(THCON_SEC0_REG0_YDim));
        let tile = plane * u64::from(self.get(THCON_SEC0_REG0_ZDim).max(1));
        let [x, y, z, w] = [X, Y, Z, W].map(|dimension| u64::from(self.counter(0, dimension)));
        let first = x + y * u64::from(x_size) + z * plane + w * tile;
        require!(
            first.is_multiple_of(16),
            "value {first} does not start a row"
        );

        let base = self.in_context([
            THCON_SEC0_REG3_Base_address,
            THCON_SEC0_REG3_Base_cntx1_address,
        ]);
        let offset = self.in_context([
            THCON_SEC0_REG7_Offset_address,
            THCON_SEC0_REG7_Offset_cntx1_address,
        ]);
        // Addresses count 16-byte lines, and a line of header comes first.
        let start = u64::from(base.wrapping_add(offset + 1) << 4);
        let skipped = first / 16 * format.row_bytes() as u64;
        if format.shares_exponents() {
            let exponent_bytes = tile.div_ceil(BFP8_GROUP as u64).next_multiple_of(16);
            return Ok((
                start + exponent_bytes + skipped,
                start + first / BFP8_GROUP as u64,
            ));
        }
        Ok((start + skipped, start + skipped))
    }

    /// The number of the first row written.
    fn first_row(&self, format: L1Format, to_dst: bool) -> Result<u32> {
        require!(self.counter(1, W) == 0);
        let bytes = match self.unpacker {
            0 => {
                self.counter(1, Y) * self.config.get(UNP0_ADDR_CTRL_XY_REG_1_Ystride)
                    + self.counter(1, Z) * self.config.get(UNP0_ADDR_CTRL_ZW_REG_1_Zstride)
            }
            _ => self.counter(1, Z) * self.config.get(UNP1_ADDR_CTRL_ZW_REG_1_Zstride),
        };
        let mut value = bytes >> format.row_bytes().div_ceil(16).ilog2();
        if self.unpacker == 0 {
            let counted = to_dst
                || self
                    .config
                    .is_set(UNP0_ADD_DEST_ADDR_CNTR_add_dest_addr_cntr);
            let base = self.in_context([
                THCON_SEC0_REG5_Dest_cntx0_address,
                THCON_SEC0_REG5_Dest_cntx1_address,
            ]);
            value = base + if counted { value } else { 0 };
            require!(
                value >= SKIPPED_VALUES,
                "output address {value} lies in the four rows that unpacker 0 drops"
            );
            value -= SKIPPED_VALUES;
        }
        require!(
            value.is_multiple_of(16),
            "output address {value} does not start a row"
        );
        Ok(value / 16)
    }

    fn resolve(&self, bank: u8) -> Result<Unpack> {
        require!(self.context < 2);
        let uncompressed = [
            THCON_SEC0_REG2_Disable_zero_compress_cntx0,
            THCON_SEC0_REG2_Disable_zero_compress_cntx1,
        ];
        require!(
            self.in_context(uncompressed) == 1,
            "zero compression is not modelled"
        );
        let to_dst = self.in_context([
            THCON_SEC0_REG2_Unpack_if_sel_cntx0,
            THCON_SEC0_REG2_Unpack_if_sel_cntx1,
        ]) == 1;
        let overridden = self.thread.get(SRCA_SET_SetOvrdWithAddr) == 1;
        require!(
            to_dst != overridden,
            "SRCA_SET_SetOvrdWithAddr must be 0 to unpack to Dst, and otherwise 1"
        );
        let from = self.format(THCON_SEC0_REG0_InDataFormat)?;
        let to = self.format(THCON_SEC0_REG2_Out_data_format)?;
        let converts = match (from, to) {
            (L1Format::Whole(Format::Fp32), L1Format::Whole(Format::Tf32)) => true,
            (L1Format::Whole(Format::Fp32), L1Format::Whole(Format::Fp32)) => to_dst,
            (L1Format::Whole(Format::Fp32), L1Format::Whole(Format::Bf16))
            | (L1Format::Bfp4, L1Format::Whole(Format::Bfp8)) => !to_dst,
            _ => from == to && from != L1Format::Whole(Format::Tf32) && !to_dst,
        };
        require!(
            converts,
            "{from:?} does not unpack to {to:?} in {}",
            if to_dst { "Dst" } else { "Src" }
        );

        let count = (self.counter(1, X) + 1).saturating_sub(self.counter(0, X));
        require!(
            count > 0 && count.is_multiple_of(16),
            "{count} values are not whole rows"
        );
        let number = self.first_row(to, to_dst)?;
        let rows = count / 16;
        let (row, room) = match (to_dst, self.unpacker) {
            (true, _) if number < 2 * WIDE_ROWS as u32 => (dst_row(number, true).into(), WIDE_ROWS),
            (false, 0) => (number % SRC_ROWS as u32, SRC_ROWS),
            _ => (number, SRC_ROWS),
        };
        require!(
            (row + rows) as usize <= room,
            "{rows} rows from row {row} run past the end of the register"
        );
        let transpose_faces = self.get(THCON_SEC0_REG2_Haloize_mode) == 1;
        require!(
            !transpose_faces || (!to_dst && (row | rows).is_multiple_of(16)),
            "only whole faces of SrcA transpose"
        );
        let burst_rows = (UNPACK_BYTES_PER_CYCLE as u32 / from.row_bytes() as u32).min(8);
        let drops_rows =
            !to_dst && self.unpacker == 0 && rows > 1 && !row.is_multiple_of(burst_rows);
        require!(
            !drops_rows,
            "bursts of {burst_rows} rows from row {row} of SrcA can lose writes"
        );

        let (values, exponents) = self.source(from)?;
        let end = values + u64::from(rows) * from.row_bytes() as u64;
        require!(
            end <= l1::BYTES as u64,
            "it reads up to {end:#x}, beyond L1"
        );
        Ok(Unpack {
            values: values as u32,
            exponents: exponents as u32,
            from,
            to,
            bank: (!to_dst).then_some(BankId {
                register: self.unpacker as u8,
                index: bank,
            }),
            row: row as u16,
            rows: rows as u16,
            transpose_faces,
        })
    }
}

impl Coprocessor {
    fn settings(&self, index: usize, unpacker: usize) -> UnpackerSettings<'_> {
        let thread = &self.threads[index];
        let context = thread.get(
            [
                UNPACK_MISC_CFG_CfgContextOffset_0,
                UNPACK_MISC_CFG_CfgContextOffset_1,
            ][unpacker],
        );
        UnpackerSettings {
            config: self.config.of(thread),
            thread,
            unpacker,
            context: context as usize,
        }
    }

    pub(super) fn unpack(
        &mut self,
        index: usize,
        fields: UNPACR,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        let UNPACR {
            unpack_block_selection,
            addr_mode,
            set_dat_valid,
            ..
        } = fields;
        let plain = UNPACR {
            unpack_block_selection,
            addr_mode,
            set_dat_valid,
            ovrd_thread_id: 1,
            last: 1,
            ..Default::default()
        };
        require!(
            fields.encode() == plain.encode(),
            "only modelled with ovrd_thread_id and last, and no other mode"
        );
        let unpacker = unpack_block_selection as usize;
        let src = &self.src[unpacker];
        let bank = src.bank(src.unpacker_bank);
        if bank.valid {
            return Ok(Issue::Blocked);
        }
        let unpack = self.settings(index, unpacker).resolve(src.unpacker_bank)?;
        let first = THCON_SEC0_REG0_InDataFormat.word + unpacker * SECTION_WORDS;
        self.threads[index].check_settled(first..first + SECTION_WORDS)?;

        let to_dst = unpack.bank.is_none();
        if to_dst
            && !self.await_half(
                index,
                UnitPipeline::Unpacker0,
                unpack.row,
                true,
                0,
                outside.agenda,
            )?
        {
            return Ok(Issue::Early);
        }

        let row_bytes = unpack.from.row_bytes() as u64 + u64::from(unpack.from.shares_exponents());
        let narrowing = if unpack.from == L1Format::Whole(Format::Fp32) {
            UNPACK_NARROWING
        } else {
            0
        };
        let cycles =
            (u64::from(unpack.rows) * row_bytes).div_ceil(UNPACK_BYTES_PER_CYCLE) + narrowing;
        let time = self.threads[index].time;
        let start = bank.since.max(time + UNPACK_FETCH);
        let start = start.max(self.units[UNPACKERS[unpacker] as usize].free_at);
        let is_paired = start < self.units[UNPACKERS[1 - unpacker] as usize].free_at;
        let cycles = if is_paired {
            cycles.max(u64::from(unpack.rows) / PAIRED_ROWS_PER_CYCLE)
        } else {
            cycles
        };
        let cycles = self.l1_use.contended_unpack(cycles.max(UNPACK_ISSUE), time);
        let ahead = if unpack.from.shares_exponents() {
            UNPACK_EXPONENTS
        } else {
            0
        };
        let until = self.occupy_unpacker(
            index,
            unpacker,
            bank.since.saturating_sub(ahead),
            UNPACK_FETCH,
            cycles,
        );
        self.l1_use
            .packed
            .check(&unpack.span(), self.threads[index].time, "the packer")?;
        self.l1_use.unpacked.add(
            &unpack.span(),
            self.units[UNPACKERS[unpacker] as usize].free_at,
        );
        if to_dst {
            self.hold_half(UnitPipeline::Unpacker0, unpack.row, until);
            let access = DstAccess {
                by: UnitPipeline::Unpacker0,
                writes: true,
                until,
            };
            self.dst
                .touch_rows(unpack.row, unpack.rows, self.threads[index].time, access)?;
            if let Some(validity) = &mut self.validity {
                validity.store(index, self.threads[index].time, unpack.row, unpack.rows)?;
            }
        }
        let thread = &mut self.threads[index];
        for (place, (channel, dimension)) in
            [(0, Z), (0, Y), (1, Z), (1, Y)].into_iter().enumerate()
        {
            let by = addr_mode >> (2 * place) & 3;
            thread.addresses[unpacker][channel][dimension].step(
                by,
                false,
                false,
                ADDRESS_MASKS[dimension],
            );
        }
        outside.queue(DatapathOp::Unpack(unpack));
        if set_dat_valid == 1 {
            self.hand_over(unpacker, unpack.to, until, outside.agenda);
        }
        Ok(Issue::Done)
    }

    pub(super) fn fill(
        &mut self,
        index: usize,
        fields: UNPACR_NOP,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        const MIN_TF32: u32 = 0xFFFF_E000;
        let unpacker = fields.unpacker_select as usize;
        require!(fields.unpack_pop == 1 && fields.src_clr_val_ctrl + fields.unpacker_select <= 1);
        require!(
            fields.stream_id | fields.msg_clr_cnt | fields.clr_to1_fmt_ctrl | fields.bank_clr_ctrl
                == 0
        );
        let src = &self.src[unpacker];
        let awaited = src.bank(if fields.stall_clr_cntrl == 1 {
            src.unpacker_bank
        } else {
            src.matrix_bank
        });
        if awaited.valid {
            return Ok(Issue::Blocked);
        }
        require!(
            !src.bank(src.unpacker_bank).valid,
            "it clears a bank that the matrix unit holds"
        );
        let bank = BankId {
            register: unpacker as u8,
            index: src.unpacker_bank,
        };
        let until = self.occupy_unpacker(index, unpacker, awaited.since, 0, 1);
        outside.queue(DatapathOp::Fill {
            bank,
            value: fields.src_clr_val_ctrl * MIN_TF32,
        });
        if fields.set_dvalid == 1 {
            let format = self
                .settings(index, unpacker)
                .format(THCON_SEC0_REG2_Out_data_format)?;
            self.hand_over(unpacker, format, until, outside.agenda);
        }
        Ok(Issue::Done)
    }
}
