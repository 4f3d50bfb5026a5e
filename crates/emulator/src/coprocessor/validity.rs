//! The rows of Dst that `ZEROACC` has left undefined.
//!
//! The vector unit may not load such a row. Its store, or an unpacker's, defines the row, unless another thread's
//! `ZEROACC` of any row runs in the same cycle. Chance decides that, so this faults wherever no semaphore lies between
//! the two and they come close.

use crate::agenda::{NEVER, THREADS};
use crate::datapath::DST_ROWS;
use crate::fault::{Result, require};

/// The vector unit reaches this many rows at a time.
const GROUP_ROWS: usize = 4;
/// Less than a barrier between commands, which orders threads without a semaphore.
const CLOSE: u64 = 128;

/// A thread's last clearing, or its last store to an undefined row.
#[derive(Clone, Copy)]
struct Change {
    time: u64,
    /// When the thread next stepped a semaphore.
    signalled: u64,
}

type Changes = [Option<Change>; THREADS];

pub struct Validity {
    undefined: [bool; DST_ROWS / GROUP_ROWS],
    clearings: Changes,
    stores: Changes,
}

fn groups(row: u16, rows: u16) -> std::ops::Range<usize> {
    let first = usize::from(row) / GROUP_ROWS;
    first..first + usize::from(rows) / GROUP_ROWS
}

/// Notes a change among its `own` kind, unless it races with one of the `other` kind.
fn note(own: &mut Changes, other: &Changes, thread: usize, time: u64) -> Result {
    let races = |(index, change): (usize, &Option<Change>)| {
        change.is_some_and(|it| {
            index != thread && it.time.abs_diff(time) < CLOSE && it.signalled > time
        })
    };
    require!(
        !other.iter().enumerate().any(races),
        "a store to an undefined row of Dst races with another thread's ZEROACC, so the row may stay undefined"
    );
    own[thread] = Some(Change {
        time,
        signalled: NEVER,
    });
    Ok(())
}

impl Validity {
    pub fn new() -> Self {
        Self {
            undefined: [false; DST_ROWS / GROUP_ROWS],
            clearings: [None; THREADS],
            stores: [None; THREADS],
        }
    }

    pub fn clear(&mut self, thread: usize, time: u64, row: u16, rows: u16) -> Result {
        self.undefined[groups(row, rows)].fill(true);
        note(&mut self.clearings, &self.stores, thread, time)
    }

    /// The matrix unit's writes never meet its own `ZEROACC`.
    pub fn compute(&mut self, row: u16, rows: u16) {
        self.undefined[groups(row, rows)].fill(false);
    }

    pub fn store(&mut self, thread: usize, time: u64, row: u16, rows: u16) -> Result {
        if !self.undefined[groups(row, rows)].contains(&true) {
            return Ok(());
        }
        self.compute(row, rows);
        note(&mut self.stores, &self.clearings, thread, time)
    }

    /// A load or a store of the vector unit's.
    pub fn access(&mut self, thread: usize, time: u64, row: u16, writes: bool) -> Result {
        require!(
            writes || !self.undefined[usize::from(row) / GROUP_ROWS],
            "the vector unit loads row {row} of Dst, which ZEROACC has left undefined"
        );
        self.store(thread, time, row, GROUP_ROWS as u16)
    }

    /// Orders the thread's changes before whatever waits for the semaphore that it steps.
    pub fn signal(&mut self, thread: usize, time: u64) {
        for change in self.clearings[thread]
            .iter_mut()
            .chain(&mut self.stores[thread])
        {
            change.signalled = change.signalled.min(time);
        }
    }
}
