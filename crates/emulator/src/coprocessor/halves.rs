//! Which unit has each half of Dst.
//!
//! A half serves one unit at a time, whichever thread drives it (ISA `Dst.md`). A unit keeps the half for as long as
//! its accesses overlap, so a stream of them locks the others out until it pauses.

use super::registers::dst_half;
use super::{Coprocessor, UnitPipeline};
use crate::agenda::Agenda;
use crate::fault::{Result, require};

#[derive(Clone, Copy, Default)]
pub struct HalfLock {
    holder: UnitPipeline,
    until: u64,
}

impl Coprocessor {
    /// Moves the thread on to when `unit` can reach `row`, which is no sooner than `ready`. Returns false if a thread
    /// that is behind may yet take that half first.
    ///
    /// The lock is not known to order two units' accesses to the same rows, but for the matrix unit's before the vector
    /// unit's. So the wait for it excuses no other overlap.
    #[inline(always)]
    pub(super) fn await_half(
        &mut self,
        index: usize,
        unit: UnitPipeline,
        row: u16,
        writes: bool,
        ready: u64,
        agenda: &Agenda,
    ) -> Result<bool> {
        let lock = self.halves[dst_half(row)];
        let thread = &mut self.threads[index];
        thread.time = thread.time.max(ready);
        if lock.holder == unit && thread.time < lock.until {
            return Ok(true);
        }
        if (lock.holder, unit) != (UnitPipeline::Matrix, UnitPipeline::Vector) {
            let earliest = thread.time.max(self.units[unit as usize].free_at);
            self.dst.check_free(row, earliest, unit, writes)?;
        }
        thread.time = thread.time.max(lock.until);
        Ok(!agenda.is_another_thread_behind(index, thread.time))
    }

    /// Faults if the vector unit has lost the half of `row`. A macro's store does not wait for it, and can undo another
    /// unit's write.
    pub(super) fn check_half_kept(&self, row: u16) -> Result {
        let holder = self.halves[dst_half(row)].holder;
        require!(
            holder == UnitPipeline::Vector,
            "a macro stores to a half of Dst that the {holder:?} pipeline has used since its load"
        );
        Ok(())
    }

    /// Notes that `unit` has an access under way in the half of `row`.
    #[inline(always)]
    pub(super) fn hold_half(&mut self, unit: UnitPipeline, row: u16, until: u64) {
        let lock = &mut self.halves[dst_half(row)];
        *lock = HalfLock {
            holder: unit,
            until: until.max(lock.until),
        };
    }
}
