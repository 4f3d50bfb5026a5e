//! Who may use SrcA, SrcB and Dst, and from when.

use lensing_chip::format::Format;

use super::{Coprocessor, UnitPipeline};
use crate::agenda::Agenda;
use crate::datapath::convert::L1Format;
use crate::datapath::{BLOCK_ROWS, DST_ROWS, WIDE_ROWS, is_narrow};
use crate::fault::{Result, require};
use crate::timing::coprocessor::{ACCUMULATION_INTERVAL, MATRIX_LATENCY};

#[derive(Clone, Copy, Default)]
pub struct SrcBank {
    /// Whether the matrix unit has it, and not the unpacker.
    pub valid: bool,
    pub since: u64,
    /// When what the matrix unit itself wrote to it can be read.
    pub written_at: u64,
    /// Whether it holds tf32. The matrix unit reads the other formats alike, as bf16.
    pub tf32: bool,
}

/// SrcA or SrcB: two banks that the unpacker and the matrix unit pass to and fro.
#[derive(Default)]
pub struct SrcBanks {
    banks: [SrcBank; 2],
    pub unpacker_bank: u8,
    pub matrix_bank: u8,
}

impl SrcBanks {
    /// Hands the matrix unit a bank that nothing has been unpacked to.
    pub fn leave_a_bank(&mut self) {
        self.banks[usize::from(self.unpacker_bank)].valid = true;
        self.unpacker_bank ^= 1;
    }

    pub fn matrix_bank_mut(&mut self) -> &mut SrcBank {
        &mut self.banks[usize::from(self.matrix_bank)]
    }

    #[inline(always)]
    pub fn bank(&self, index: u8) -> SrcBank {
        self.banks[usize::from(index & 1)]
    }
}

impl Coprocessor {
    /// When the matrix unit got its banks of the registers that are `needed`, if it has them.
    #[inline(always)]
    pub(super) fn sources_ready(&self, needed: [bool; 2]) -> Option<u64> {
        let ready = |register: usize| {
            let bank = self.src[register].bank(self.src[register].matrix_bank);
            if needed[register] {
                bank.valid.then_some(bank.since.max(bank.written_at))
            } else {
                Some(0)
            }
        };
        Some(ready(0)?.max(ready(1)?))
    }

    /// Faults unless the matrix unit holds its bank, which some instructions write without waiting for it.
    pub(super) fn check_held(&self, register: usize, time: u64) -> Result {
        let bank = self.src[register].bank(self.src[register].matrix_bank);
        let name = ["A", "B"][register];
        let held = bank.valid && bank.since <= time;
        require!(
            held,
            "the matrix unit does not hold its bank of Src{name}, so a wait is missing"
        );
        Ok(())
    }

    /// The unpacker gives its bank to the matrix unit, and turns to the other.
    pub(super) fn hand_over(
        &mut self,
        register: usize,
        format: L1Format,
        time: u64,
        agenda: &mut Agenda,
    ) {
        let src = &mut self.src[register];
        src.banks[usize::from(src.unpacker_bank)] = SrcBank {
            valid: true,
            since: time,
            written_at: 0,
            tf32: format == L1Format::Whole(Format::Tf32),
        };
        src.unpacker_bank ^= 1;
        self.banks_changed(time, agenda);
    }

    /// The matrix unit turns to its other bank, and gives this one back unless it is to `keep` it.
    pub(super) fn hand_back(
        &mut self,
        register: usize,
        keep: bool,
        time: u64,
        agenda: &mut Agenda,
    ) -> Result {
        let src = &mut self.src[register];
        let bank = src.matrix_bank_mut();
        if !keep {
            require!(
                bank.valid,
                "the matrix unit does not hold the bank of Src{} that it releases",
                ["A", "B"][register]
            );
            bank.valid = false;
            bank.since = time.max(bank.since);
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

/// The row of Dst that a ten-bit row number reaches. In `wide` Dst the upper half of the numbers all fall in its upper
/// half.
#[inline(always)]
pub fn dst_row(number: u32, wide: bool) -> u16 {
    if wide {
        (number & 0x1FF | number >> 1 & 0x100) as u16
    } else {
        WIDE_ROWS as u16 + (number & 0x3FF) as u16
    }
}

/// The wide row that has the same bits as a row of either width.
#[inline(always)]
fn storage_row(row: u16) -> usize {
    usize::from(row)
        .checked_sub(WIDE_ROWS)
        .map_or(row.into(), |narrow| narrow / 2)
        % WIDE_ROWS
}

/// The half of Dst that a row lies in.
#[inline(always)]
pub fn dst_half(row: u16) -> usize {
    storage_row(row) / (WIDE_ROWS / 2)
}

#[derive(Clone, Copy, Default)]
pub struct DstAccess {
    pub by: UnitPipeline,
    pub writes: bool,
    pub until: u64,
}

pub struct DstUse {
    /// The last access to each block. No unit waits for another's, so an overlap is a missing wait.
    accesses: [DstAccess; DST_ROWS / BLOCK_ROWS],
    /// For each wide block: whether its bits were last written as narrow rows, unless they are zero in both widths.
    narrow: [Option<bool>; WIDE_ROWS / BLOCK_ROWS],
}

impl DstUse {
    pub fn new() -> Self {
        Self {
            accesses: [DstAccess::default(); DST_ROWS / BLOCK_ROWS],
            narrow: [None; WIDE_ROWS / BLOCK_ROWS],
        }
    }

    #[inline(always)]
    fn block(&mut self, row: u16) -> &mut DstAccess {
        &mut self.accesses[usize::from(row) / BLOCK_ROWS]
    }

    /// When the matrix unit can read what it last wrote to the block of `row`.
    #[inline(always)]
    pub fn settled_at(&mut self, row: u16) -> u64 {
        let last = self.block(row);
        let own_write = last.by == UnitPipeline::Matrix && last.writes;
        if own_write {
            (last.until + ACCUMULATION_INTERVAL).saturating_sub(MATRIX_LATENCY + 1)
        } else {
            0
        }
    }

    /// Records an access to the block of `row` that starts at `time`.
    #[inline(always)]
    pub fn touch(&mut self, row: u16, time: u64, access: DstAccess) -> Result {
        let narrow = &mut self.narrow[storage_row(row) / BLOCK_ROWS];
        if *narrow != Some(is_narrow(row)) {
            require!(
                narrow.is_none(),
                "Dst is used in both its widths without being cleared, which is not modelled"
            );
            *narrow = access.writes.then_some(is_narrow(row));
        }
        self.take(row, time, access)
    }

    /// Faults if an access by `unit` at `time` would overlap another unit's to the block of `row`.
    #[inline(always)]
    pub fn check_free(&mut self, row: u16, time: u64, unit: UnitPipeline, writes: bool) -> Result {
        let last = self.block(row);
        if time < last.until && (last.writes || writes) {
            let by = last.by;
            let row = if is_narrow(row) {
                row - WIDE_ROWS as u16
            } else {
                row
            };
            require!(
                by == unit,
                "row {row} of Dst is still in use by the {by:?} pipeline, so a wait is missing"
            );
        }
        Ok(())
    }

    #[inline(always)]
    fn take(&mut self, row: u16, time: u64, access: DstAccess) -> Result {
        self.check_free(row, time, access.by, access.writes)?;
        let last = self.block(row);
        if time < last.until && (last.writes || access.writes) {
            *last = DstAccess {
                by: access.by,
                writes: true,
                until: last.until.max(access.until),
            };
        } else {
            *last = access;
        }
        Ok(())
    }

    pub fn touch_rows(&mut self, first: u16, rows: u16, time: u64, access: DstAccess) -> Result {
        for row in blocks(first, rows) {
            self.touch(row, time, access)?;
        }
        Ok(())
    }

    /// Records an access to rows that are cleared, after which either width may be used.
    pub fn clear_rows(&mut self, first: u16, rows: u16, time: u64, access: DstAccess) -> Result {
        for row in blocks(first, rows) {
            self.narrow[storage_row(row) / BLOCK_ROWS] = None;
            self.take(row, time, access)?;
        }
        Ok(())
    }
}

fn blocks(first: u16, rows: u16) -> impl Iterator<Item = u16> {
    (first & !7..first + rows).step_by(BLOCK_ROWS)
}
