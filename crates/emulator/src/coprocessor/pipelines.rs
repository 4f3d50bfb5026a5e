//! When each unit of the coprocessor is at work.

use super::Coprocessor;
use crate::activity::Busy;
use crate::garbage;
use crate::timing::coprocessor::{HAND_OVER, UNPACK_ISSUE};

/// A unit that works on after its instructions have issued.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub enum UnitPipeline {
    #[default]
    Scalar,
    Config,
    Unpacker0,
    Unpacker1,
    Packer,
    Matrix,
    Vector,
}

pub const PIPELINES: usize = 7;
pub const UNPACKERS: [UnitPipeline; 2] = [UnitPipeline::Unpacker0, UnitPipeline::Unpacker1];

#[derive(Clone, Copy, Default)]
pub struct Occupancy {
    /// When it can start another instruction.
    pub free_at: u64,
    /// The thread that it works for until then.
    user: usize,
    busy: u64,
}

/// Seeded delays, or none.
#[derive(Default)]
pub struct Jitter(u64);

impl Jitter {
    /// Mostly zero, so that work is sometimes back to back and sometimes far apart.
    #[inline(always)]
    pub fn delay(&mut self) -> u64 {
        const ONE_IN: u64 = 16;
        const MAX_DELAY: u64 = 64;
        if self.0 == 0 {
            return 0;
        }
        self.0 += 1;
        let dice = u64::from(garbage::word(self.0));
        if dice.is_multiple_of(ONE_IN) {
            dice / ONE_IN % MAX_DELAY
        } else {
            0
        }
    }
}

impl Coprocessor {
    pub fn busy(&self) -> Busy {
        let busy = |pipeline: UnitPipeline| self.units[pipeline as usize].busy;
        Busy {
            unpack: UNPACKERS.map(busy),
            matrix: busy(UnitPipeline::Matrix),
            vector: busy(UnitPipeline::Vector),
            pack: busy(UnitPipeline::Packer),
        }
    }

    /// Makes pushes, unpacks and packs late by amounts that `seed` picks. Zero turns that off.
    pub fn set_jitter(&mut self, seed: u64) {
        self.validity = (seed != 0).then(|| Box::new(super::Validity::new()));
        self.jitter = Jitter(if seed == 0 {
            0
        } else {
            u64::from(garbage::word(seed >> 1) | 1) << 31 | seed & 1
        });
    }

    /// Starts an instruction in a pipeline, not before `ready`. Returns when it will be finished.
    ///
    /// Threads take turns at the units whose instructions are short. A thread that runs ahead has booked such a unit
    /// into the future, so one that is behind takes its turn now and pushes the other's work back.
    #[inline(always)]
    pub(super) fn occupy(
        &mut self,
        index: usize,
        pipeline: UnitPipeline,
        ready: u64,
        cycles: u64,
        latency: u64,
    ) -> u64 {
        let thread = &mut self.threads[index];
        let unit = &mut self.units[pipeline as usize];
        thread.time = thread.time.max(ready);
        let takes_turns = matches!(
            pipeline,
            UnitPipeline::Scalar | UnitPipeline::Config | UnitPipeline::Matrix
        );
        if !takes_turns || unit.user == index || unit.free_at <= thread.time {
            thread.time = thread.time.max(unit.free_at);
            unit.user = index;
        }
        unit.free_at = unit.free_at.max(thread.time) + cycles;
        unit.busy += cycles;
        thread.finish_at(pipeline, thread.time + cycles + latency)
    }

    /// [`Self::occupy`] for an unpacker, which takes an instruction `fetch` cycles before it writes, and needs its
    /// bank, which is free from `bank_free`, only then.
    pub(super) fn occupy_unpacker(
        &mut self,
        index: usize,
        which: usize,
        bank_free: u64,
        fetch: u64,
        cycles: u64,
    ) -> u64 {
        let thread = &mut self.threads[index];
        let unit = &mut self.units[UNPACKERS[which] as usize];
        let accepted = thread.time.max(unit.free_at.saturating_sub(fetch));
        unit.free_at = (accepted + fetch).max(bank_free) + cycles;
        unit.busy += cycles;
        thread.time = accepted + UNPACK_ISSUE - 1;
        thread.finish_at(
            UNPACKERS[which],
            unit.free_at + HAND_OVER + self.jitter.delay(),
        )
    }
}
