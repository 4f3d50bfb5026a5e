//! The matrix unit's instructions.

use lensing_chip::config::*;
use lensing_chip::format::Format;
use lensing_chip::isa::{
    CLEARDVALID, ELWADD, GMPOOL, INCRWC, MOVA2D, MOVD2B, MVMUL, Opcode, SETRWC, ZEROACC, ZEROSRC,
};

use super::registers::{DstAccess, dst_half, dst_row};
use super::{Coprocessor, Issue, Surroundings, UnitPipeline};
use crate::agenda::Agenda;
use crate::datapath::matrix::{Elementwise, Operands, Operator};
use crate::datapath::{BankId, DatapathOp, WIDE_ROWS};
use crate::fault::{Result, refuse, require};
use crate::timing::coprocessor::{
    BANK_RELEASE, COUNTING_LATENCY, MATRIX_HOLD, MATRIX_LATENCY, MOVE_PAIR_CYCLES, MOVE_TO_SRC,
};

impl Coprocessor {
    /// Issues any matrix instruction but `MVMUL`.
    pub(super) fn matrix(
        &mut self,
        index: usize,
        opcode: Opcode,
        word: u32,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        if matches!(opcode, Opcode::SETRWC | Opcode::CLEARDVALID) {
            // A release does not wait for its bank, which an unpacker that is behind may yet hand over in time.
            let released = SETRWC::decode(word).clear_ab_vld;
            let lacking = self
                .sources_ready([released & 1 != 0, released & 2 != 0])
                .is_none();
            if lacking && !outside.agenda.may_publish(self.threads[index].time) {
                return Ok(Issue::Early);
            }
        }
        match opcode {
            Opcode::ELWADD => {
                return self.elementwise(index, Operator::Add, ELWADD::decode(word), outside);
            }
            Opcode::ELWSUB => {
                return self.elementwise(index, Operator::Subtract, ELWADD::decode(word), outside);
            }
            Opcode::ELWMUL => {
                return self.elementwise(index, Operator::Multiply, ELWADD::decode(word), outside);
            }
            Opcode::GMPOOL => return self.pool(index, GMPOOL::decode(word), outside),
            Opcode::TRNSPSRCB => return Ok(self.transpose(index, outside)),
            Opcode::MOVA2D => return self.move_to_dst(index, MOVA2D::decode(word), outside),
            Opcode::MOVD2B => return self.move_to_src(index, MOVD2B::decode(word), outside),
            _ => self.occupy(index, UnitPipeline::Matrix, 0, 1, COUNTING_LATENCY),
        };
        match opcode {
            Opcode::ZEROACC => self.zero_dst(index, ZEROACC::decode(word), outside)?,
            Opcode::ZEROSRC => self.zero_src(index, ZEROSRC::decode(word), outside)?,
            Opcode::INCRWC => self.threads[index].rows.increment(INCRWC::decode(word))?,
            Opcode::SETRWC => {
                self.threads[index].rows.set(SETRWC::decode(word))?;
                self.release(index, SETRWC::decode(word).clear_ab_vld, true, outside)?;
            }
            _ => {
                let CLEARDVALID { cleardvalid, reset } = CLEARDVALID::decode(word);
                require!(reset == 0 && cleardvalid != 0);
                self.release(index, cleardvalid, false, outside)?;
            }
        }
        Ok(Issue::Done)
    }

    /// Issues an `MVMUL`, and those straight after it that have the same banks and configuration.
    #[inline(never)]
    pub(super) fn multiply(
        &mut self,
        index: usize,
        mut word: u32,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        let Some(ready) = self.sources_ready([true; 2]) else {
            return Ok(Issue::Blocked);
        };
        let sources = self.sources(index)?;
        loop {
            let fields = MVMUL::decode(word);
            require!(fields.instr_mod19 == 0);
            let row = self.result_row(index, fields.dst);
            if !self.start_block(index, row, ready, outside.agenda)? {
                return Ok(Issue::Early);
            }
            let operands = self.face_operands(index, sources, row)?;
            outside.queue(DatapathOp::Multiply(operands));
            self.finish(index, fields.addr_mode, fields.clear_dvalid, outside)?;
            let thread = &mut self.threads[index];
            match thread.expander.peek_second() {
                Some(next)
                    if fields.clear_dvalid == 0 && Opcode::of(next) == Some(Opcode::MVMUL) =>
                {
                    word = next
                }
                _ => return Ok(Issue::Done),
            }
            thread.retire(word);
        }
    }

    fn elementwise(
        &mut self,
        index: usize,
        operator: Operator,
        fields: ELWADD,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        let Some(ready) = self.sources_ready([true; 2]) else {
            return Ok(Issue::Blocked);
        };
        let row = self.result_row(index, fields.dst);
        if !self.start_block(index, row, ready, outside.agenda)? {
            return Ok(Issue::Early);
        }
        let operands = self.operands(index, self.sources(index)?, row)?;
        let multiplies = operator == Operator::Multiply;
        require!(
            !multiplies || fields.dest_accum_en == 0,
            "it always accumulates, and dest_accum_en must be 0"
        );
        require!(
            multiplies || operands.phase == 0,
            "the fidelity phase is {}, and must be 0",
            operands.phase
        );
        let how = Elementwise {
            operator,
            accumulate: multiplies || fields.dest_accum_en == 1,
            first_row: fields.instr_mod19 & 2 != 0,
            first_column: fields.instr_mod19 & 1 != 0,
        };
        outside.queue(DatapathOp::Elementwise(operands, how));
        self.finish(index, fields.addr_mode, fields.clear_dvalid, outside)
    }

    fn pool(&mut self, index: usize, fields: GMPOOL, outside: &mut Surroundings) -> Result<Issue> {
        require!(fields.instr_mod19 == 1 && fields.max_pool_index_en == 0);
        let Some(ready) = self.sources_ready([true; 2]) else {
            return Ok(Issue::Blocked);
        };
        let row = self.result_row(index, fields.dst);
        if !self.start_block(index, row, ready, outside.agenda)? {
            return Ok(Issue::Early);
        }
        let operands = self.face_operands(index, self.sources(index)?, row)?;
        outside.queue(DatapathOp::Pool(operands));
        self.finish(index, fields.pool_addr_mode, fields.clear_dvalid, outside)
    }

    fn transpose(&mut self, index: usize, outside: &mut Surroundings) -> Issue {
        let Some(ready) = self.sources_ready([false, true]) else {
            return Issue::Blocked;
        };
        self.occupy(index, UnitPipeline::Matrix, ready, 1, COUNTING_LATENCY);
        outside.queue(DatapathOp::TransposeSecondFace(BankId {
            register: 1,
            index: self.src[1].matrix_bank,
        }));
        Issue::Done
    }

    fn move_to_dst(
        &mut self,
        index: usize,
        fields: MOVA2D,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        const EIGHT_ROWS: u32 = 2;
        require!(fields.instr_mod == EIGHT_ROWS && fields.dest_32b_lo == 0);
        let Some(ready) = self.sources_ready([true, false]) else {
            return Ok(Issue::Blocked);
        };
        // `MOVA2D` takes its width from SrcA's format, whatever the configuration says of Dst.
        let tf32 = self.is_tf32(index, 0);
        let dst_row = dst_row(self.threads[index].dst_row(fields.dst), tf32);
        if !self.start_block(index, dst_row, ready, outside.agenda)? {
            return Ok(Issue::Early);
        }
        if dst_row & 8 != 0 {
            self.occupy(
                index,
                UnitPipeline::Matrix,
                0,
                MOVE_PAIR_CYCLES - 2,
                MATRIX_LATENCY,
            );
        }
        let thread = &self.threads[index];
        let bank = self.src[0].matrix_bank;
        let row = fields.src + thread.rows.src[0].value;
        require!(
            row.is_multiple_of(8) && row < 64,
            "row {row} of SrcA does not start a block of eight"
        );
        let operands = Operands {
            bank: [bank, 0],
            row: [row as u8, 0],
            tf32: [tf32; 2],
            dst_row,
            phase: 0,
        };
        let keep_denormals = self
            .config
            .of(thread)
            .is_set(ALU_ACC_CTRL_Zero_Flag_disabled_src);
        outside.queue(DatapathOp::Move {
            operands,
            keep_denormals,
        });
        self.finish(index, fields.addr_mode, 0, outside)
    }

    fn move_to_src(
        &mut self,
        index: usize,
        fields: MOVD2B,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        const FOUR_ROWS: u32 = 2;
        require!(matches!(fields.instr_mod, 0 | FOUR_ROWS) && fields.dest_32b_lo == 0);
        let thread = &self.threads[index];
        require!(
            thread.get(DISABLE_IMPLIED_SRCA_FMT_Base) | thread.get(DISABLE_IMPLIED_SRCB_FMT_Base)
                == 0
        );
        let wide = self.config.of(thread).is_set(ALU_ACC_CTRL_Fp32_enabled);
        let from = dst_row(thread.dst_row(fields.dst), wide);
        let to = fields.src + thread.rows.src[1].value;
        require!(
            (u32::from(from) | to).is_multiple_of(4) && to < 64,
            "rows {from} and {to} do not start groups of four"
        );
        let settled = self.dst.settled_at(from);
        if !self.await_half(
            index,
            UnitPipeline::Matrix,
            from,
            false,
            settled,
            outside.agenda,
        )? {
            return Ok(Issue::Early);
        }
        self.occupy(index, UnitPipeline::Matrix, 0, 1, MOVE_TO_SRC - 1);
        let time = self.threads[index].time;
        self.hold_half(UnitPipeline::Matrix, from, time + MATRIX_HOLD);
        let index_of_bank = self.src[1].matrix_bank;
        self.dst.touch(
            from,
            time,
            DstAccess {
                by: UnitPipeline::Matrix,
                writes: false,
                until: time + 1,
            },
        )?;
        self.check_held(1, time)?;
        let bank = self.src[1].matrix_bank_mut();
        require!(wide || !bank.tf32, "16-bit Dst cannot be read as tf32");
        bank.written_at = time + MOVE_TO_SRC;
        let rows = if fields.instr_mod == FOUR_ROWS { 4 } else { 1 };
        outside.queue(DatapathOp::MoveBack {
            bank: index_of_bank,
            to: to as u8,
            from,
            rows,
            tf32: bank.tf32,
        });
        self.finish(index, fields.addr_mode, 0, outside)
    }

    /// Clears all four banks, or the matrix unit's own bank of each register that is named.
    fn zero_src(&mut self, index: usize, fields: ZEROSRC, outside: &mut Surroundings) -> Result {
        let ZEROSRC {
            zero_val,
            write_mode,
            bank_mask,
            src_mask,
        } = fields;
        require!(matches!(
            (zero_val, write_mode, bank_mask, src_mask),
            (0, 0, 1, 3) | (0, 1, 0, 1..)
        ));
        for (register, src) in (0u8..)
            .zip(&self.src)
            .filter(|(register, _)| src_mask >> register & 1 != 0)
        {
            if bank_mask == 0 {
                self.check_held(register.into(), self.threads[index].time)?;
            }
            for index in (0..2).filter(|&bank| bank_mask == 1 || bank == src.matrix_bank) {
                outside.queue(DatapathOp::Fill {
                    bank: BankId { register, index },
                    value: 0,
                });
            }
        }
        Ok(())
    }

    fn zero_dst(&mut self, index: usize, fields: ZEROACC, outside: &mut Surroundings) -> Result {
        const FACE: u32 = 16;
        const HALF: u32 = WIDE_ROWS as u32 / 2;
        let ZEROACC {
            clear_mode,
            use_32_bit_mode,
            clear_zero_flags,
            addr_mode,
            dst,
        } = fields;
        require!(clear_zero_flags == 0);
        let thread = &self.threads[index];
        let config = self.config.of(thread);
        let time = thread.time;
        let access = DstAccess {
            by: UnitPipeline::Matrix,
            writes: true,
            until: time + 1,
        };
        let (row, rows) = match (clear_mode, use_32_bit_mode == 1) {
            (0, false) if thread.dst_row(dst) < 4 * HALF => (
                dst_row(
                    thread.dst_row(dst),
                    config.is_set(ALU_ACC_CTRL_Fp32_enabled),
                ),
                1,
            ),
            (1, wide) => {
                let half = if wide { HALF } else { 2 * HALF };
                let relative = !config.is_set(DEST_ACCESS_CFG_zeroacc_absolute_tile_mode);
                let base = if relative {
                    dst_half(dst_row(thread.dst_row(0), wide)) as u32 * half
                } else {
                    0
                };
                let row = base + FACE * dst;
                require!(row < 2 * half, "row {row} is past the end of Dst");
                (dst_row(row, wide), FACE as u16)
            }
            (2, _) if dst < 2 => ((dst * HALF) as u16, HALF as u16),
            (3, _) if dst == 0 => (0, 2 * HALF as u16),
            _ => refuse!("this mode is not modelled"),
        };
        if let Some(validity) = &mut self.validity {
            validity.clear(index, time, row, rows)?;
        }
        if clear_mode < 2 {
            self.dst.touch_rows(row, rows, time, access)?;
            outside.queue(DatapathOp::ZeroDst { row, rows });
            self.threads[index].modify_rows(addr_mode, true)?;
        } else {
            for (row, rows) in [(row, rows), (dst_row(2 * u32::from(row), false), 2 * rows)] {
                self.dst.clear_rows(row, rows, time, access)?;
                outside.queue(DatapathOp::ZeroDst { row, rows });
            }
        }
        Ok(())
    }

    /// The operands' banks and formats, if the configuration asks for arithmetic that is modelled.
    #[inline(always)]
    fn sources(&self, index: usize) -> Result<Operands> {
        let config = self.config.of(&self.threads[index]);
        require!(
            !config.is_set(ALU_FORMAT_SPEC_REG_SrcA_override)
                && !config.is_set(ALU_ACC_CTRL_Zero_Flag_disabled_src)
        );
        let bank = [self.src[0].matrix_bank, self.src[1].matrix_bank];
        Ok(Operands {
            bank,
            tf32: [self.is_tf32(index, 0), self.is_tf32(index, 1)],
            row: [0; 2],
            dst_row: 0,
            phase: 0,
        })
    }

    /// Whether the matrix unit takes a register's values for tf32.
    #[inline(always)]
    fn is_tf32(&self, index: usize, register: usize) -> bool {
        let thread = &self.threads[index];
        let src = &self.src[register];
        if thread.section(DISABLE_IMPLIED_SRCA_FMT_Base, register as u32) == 0 {
            return src.bank(src.matrix_bank).tf32;
        }
        let config = self.config.of(thread);
        let field = match register {
            0 if config.is_set(ALU_FORMAT_SPEC_REG_SrcA_override) => ALU_FORMAT_SPEC_REG_SrcA_val,
            0 => ALU_FORMAT_SPEC_REG0_SrcA,
            _ => ALU_FORMAT_SPEC_REG1_SrcB,
        };
        config.get(field) == Format::Tf32 as u32
    }

    /// The row of Dst that an arithmetic instruction's `offset` means.
    #[inline(always)]
    fn result_row(&self, index: usize, offset: u32) -> u16 {
        let thread = &self.threads[index];
        let wide = self.config.of(thread).is_set(ALU_ACC_CTRL_Fp32_enabled);
        dst_row(thread.dst_row(offset), wide)
    }

    /// Takes the time of an instruction that writes the block of Dst from `row`. Returns false if it must try again
    /// once the other threads have caught up.
    #[inline(always)]
    fn start_block(&mut self, index: usize, row: u16, ready: u64, agenda: &Agenda) -> Result<bool> {
        require!(
            row.is_multiple_of(8),
            "row {row} of Dst does not start a block of eight"
        );
        let ready = ready.max(self.dst.settled_at(row));
        if !self.await_half(index, UnitPipeline::Matrix, row, true, ready, agenda)? {
            return Ok(false);
        }
        if let Some(validity) = &mut self.validity {
            validity.compute(row, 8);
        }
        let until = self.occupy(index, UnitPipeline::Matrix, 0, 1, MATRIX_LATENCY);
        let time = self.threads[index].time;
        self.hold_half(UnitPipeline::Matrix, row, time + MATRIX_HOLD);
        let access = DstAccess {
            by: UnitPipeline::Matrix,
            writes: true,
            until,
        };
        self.dst.touch(row, time, access)?;
        Ok(true)
    }

    #[inline(always)]
    fn operands(&self, index: usize, sources: Operands, dst_row: u16) -> Result<Operands> {
        let rows = &self.threads[index].rows;
        let (a, b) = (rows.src[0].value as u8, rows.src[1].value as u8);
        require!(
            (a | b).is_multiple_of(8),
            "rows {a} of SrcA and {b} of SrcB do not both start a block of eight"
        );
        Ok(Operands {
            row: [a, b],
            dst_row,
            phase: rows.phase as u8,
            ..sources
        })
    }

    /// [`Self::operands`], for an instruction that reads a whole face of SrcA.
    #[inline(always)]
    fn face_operands(&self, index: usize, sources: Operands, dst_row: u16) -> Result<Operands> {
        let operands = self.operands(index, sources, dst_row)?;
        let row = operands.row[0];
        require!(
            row.is_multiple_of(16),
            "row {row} of SrcA does not start a face"
        );
        Ok(operands)
    }

    #[inline(always)]
    fn finish(
        &mut self,
        index: usize,
        modifier: u32,
        released: u32,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        self.threads[index].modify_rows(modifier, true)?;
        if released != 0 {
            self.release(index, released, true, outside)?;
        }
        Ok(Issue::Done)
    }

    /// Hands back the registers in the mask. If `may_keep`, the thread's configuration can prevent that.
    fn release(
        &mut self,
        index: usize,
        registers: u32,
        may_keep: bool,
        outside: &mut Surroundings,
    ) -> Result {
        for (register, disable) in [CLR_DVALID_SrcA_Disable, CLR_DVALID_SrcB_Disable]
            .into_iter()
            .enumerate()
        {
            if registers >> register & 1 != 0 {
                let thread = &self.threads[index];
                let keep = may_keep && thread.get(disable) != 0;
                self.hand_back(register, keep, thread.time + BANK_RELEASE, outside.agenda)?;
            }
        }
        Ok(())
    }
}
