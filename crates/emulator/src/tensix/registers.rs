//! Who may use SrcA, SrcB and Dst, and from when.

use lensing_blackhole::format::Format;

use super::{Pipeline, Tensix};
use crate::agenda::Agenda;
use crate::datapath::{BLOCK_ROWS, DST_ROWS};
use crate::refusal::{Result, require};

#[derive(Clone, Copy)]
pub struct SrcBank {
    /// Whether the matrix unit has it, and not the unpacker.
    pub valid: bool,
    pub since: u64,
    pub format: Format,
}

impl Default for SrcBank {
    fn default() -> Self {
        Self { valid: false, since: 0, format: Format::Fp32 }
    }
}

/// SrcA or SrcB: two banks that the unpacker and the matrix unit pass to and fro.
#[derive(Default)]
pub struct Src {
    banks: [SrcBank; 2],
    pub unpacker_bank: u8,
    pub matrix_bank: u8,
}

impl Src {
    #[inline(always)]
    pub fn bank(&self, index: u8) -> SrcBank {
        self.banks[usize::from(index & 1)]
    }
}

impl Tensix {
    /// When the matrix unit got its banks of the registers that are `needed`, if it has them.
    #[inline(always)]
    pub(super) fn sources_ready(&self, needed: [bool; 2]) -> Option<u64> {
        let ready = |register: usize| {
            let bank = self.src[register].bank(self.src[register].matrix_bank);
            if needed[register] { bank.valid.then_some(bank.since) } else { Some(0) }
        };
        Some(ready(0)?.max(ready(1)?))
    }

    /// The unpacker gives its bank to the matrix unit, and turns to the other.
    pub(super) fn hand_over(&mut self, register: usize, format: Format, time: u64, agenda: &mut Agenda) {
        let src = &mut self.src[register];
        src.banks[usize::from(src.unpacker_bank)] = SrcBank { valid: true, since: time, format };
        src.unpacker_bank ^= 1;
        self.banks_changed(time, agenda);
    }

    /// The matrix unit turns to its other bank, and gives this one back unless it is to `keep` it.
    pub(super) fn hand_back(&mut self, register: usize, keep: bool, time: u64, agenda: &mut Agenda) -> Result {
        let src = &mut self.src[register];
        let bank = &mut src.banks[usize::from(src.matrix_bank)];
        if !keep {
            require!(
                bank.valid,
                "the matrix unit does not hold the bank of Src{} that it releases",
                ["A", "B"][register]
            );
            (bank.valid, bank.since) = (false, time.max(bank.since));
        }
        src.matrix_bank ^= 1;
        self.banks_changed(time, agenda);
        Ok(())
    }

    fn banks_changed(&mut self, time: u64, agenda: &mut Agenda) {
        self.resolve_waits(time, agenda);
        self.wake_blocked(agenda, |thread| thread.gate.is_resolved());
    }
}

/// The row of 32-bit Dst that a ten-bit row number reaches: the upper half of the numbers all fall in its upper half.
#[inline(always)]
pub fn dst_row(number: u32) -> u16 {
    (number & 0x1FF | number >> 1 & 0x100) as u16
}

#[derive(Clone, Copy, Default)]
pub struct Access {
    pub by: Pipeline,
    pub writes: bool,
    pub until: u64,
}

/// The last access to each block of Dst. No unit waits for another's, so an overlap is a missing wait.
pub struct DstUse([Access; DST_ROWS / BLOCK_ROWS]);

impl DstUse {
    pub fn new() -> Self {
        Self([Access::default(); DST_ROWS / BLOCK_ROWS])
    }

    #[inline(always)]
    fn block(&mut self, row: u16) -> &mut Access {
        &mut self.0[usize::from(row) % DST_ROWS / BLOCK_ROWS]
    }

    /// When the matrix unit finishes its last write to the block of `row`.
    #[inline(always)]
    pub fn matrix_done(&mut self, row: u16) -> u64 {
        let last = self.block(row);
        if last.by == Pipeline::Matrix { last.until } else { 0 }
    }

    /// Records an access to the block of `row` that starts at `time`.
    #[inline(always)]
    pub fn touch(&mut self, row: u16, time: u64, access: Access) -> Result {
        let last = self.block(row);
        let clash = last.by != access.by && time < last.until && (last.writes || access.writes);
        require!(!clash, "row {row} of Dst is still in use by the {:?} pipeline, so a wait is missing", last.by);
        *last = access;
        Ok(())
    }

    pub fn touch_rows(&mut self, first: u16, rows: u16, time: u64, access: Access) -> Result {
        (first & !7..first + rows).step_by(BLOCK_ROWS).try_for_each(|row| self.touch(row, time, access))
    }
}
