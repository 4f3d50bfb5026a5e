//! Which of a tile's five cores and three Tensix threads acts next.
//!
//! Each has its own time, and runs ahead for as long as the others cannot tell. Before it does something that they can
//! see, it gives way to any that is behind.

use std::ops::Range;

use lensing_blackhole::memory_map::Core;

pub const NEVER: u64 = u64::MAX;
pub const CORES: usize = Core::ALL.len();
pub const THREADS: usize = 3;

/// The agent number of a Tensix thread. Those of the cores come first.
pub const fn thread_agent(thread: usize) -> usize {
    CORES + thread
}

/// The agent number of the core that feeds a Tensix thread.
pub const fn feeding_core(thread: usize) -> usize {
    Core::T0 as usize + thread
}

/// The words that a polling loop loads.
#[derive(Clone, Copy, Default)]
pub struct Watch {
    addresses: [u32; 6],
    /// Beyond the room in `addresses`, any change counts.
    count: usize,
}

impl Watch {
    #[inline]
    pub fn clear(&mut self) {
        self.count = 0;
    }

    #[inline]
    pub fn add(&mut self, address: u32) {
        if let Some(slot) = self.addresses.get_mut(self.count) {
            *slot = address & !3;
        }
        self.count += 1;
    }

    fn sees(&self, span: &Range<usize>) -> bool {
        let touched = |&word: &u32| (span.start & !3..span.end).contains(&(word as usize));
        self.addresses.get(..self.count).is_none_or(|addresses| addresses.iter().any(touched))
    }
}

pub struct Agenda {
    /// When each agent can go on.
    next: [u64; CORES + THREADS],
    /// The running agent may do visible things up to this time.
    limit: u64,
    /// The time of the latest visible thing. Nobody wakes before it, and so nobody sees the future.
    published: u64,
    /// A bit for each core that sleeps in a polling loop.
    sleepers: u8,
    watches: [Watch; CORES],
}

impl Agenda {
    pub fn new() -> Self {
        Self { next: [NEVER; CORES + THREADS], limit: 0, published: 0, sleepers: 0, watches: Default::default() }
    }

    pub fn earliest(&self) -> u64 {
        self.next.into_iter().fold(NEVER, u64::min)
    }

    /// The earliest agent and its time, if that is before `horizon`. It runs until [`Self::resume_at`].
    #[inline]
    pub fn pick(&mut self, horizon: u64) -> Option<(usize, u64)> {
        let (mut first, mut second) = (NEVER, NEVER);
        for (agent, &time) in self.next.iter().enumerate() {
            let key = time << 3 | agent as u64;
            (first, second) = (first.min(key), second.min(first.max(key)));
        }
        self.limit = horizon.min(second >> 3);
        (first >> 3 < horizon).then_some((first as usize & 7, first >> 3))
    }

    /// Ends an agent's turn. [`NEVER`] leaves it to be woken.
    #[inline]
    pub fn resume_at(&mut self, agent: usize, time: u64) {
        self.next[agent] = time;
    }

    /// Whether `agent` has yet to catch up with `time`.
    #[inline]
    pub fn is_behind(&self, agent: usize, time: u64) -> bool {
        self.next[agent] < time
    }

    /// Whether the running agent may do something visible at `time`. If not, it must end its turn.
    #[inline]
    pub fn may_publish(&mut self, time: u64) -> bool {
        let allowed = time <= self.limit;
        if allowed {
            self.published = self.published.max(time);
        }
        allowed
    }

    #[inline]
    pub fn wake(&mut self, agent: usize, time: u64) {
        if self.next[agent] == NEVER {
            self.next[agent] = time.max(self.published);
            self.limit = self.limit.min(self.next[agent]);
        }
    }

    pub fn sleep(&mut self, core: usize, watch: Watch) {
        self.sleepers |= 1 << core;
        self.watches[core] = watch;
    }

    /// Stops a core, whatever it is doing.
    pub fn hold(&mut self, core: usize) {
        self.sleepers &= !(1 << core);
        self.next[core] = NEVER;
    }

    /// Wakes the cores that poll an address in `span`.
    #[inline]
    pub fn changed(&mut self, span: Range<usize>, time: u64) {
        let mut sleepers = self.sleepers;
        while sleepers != 0 {
            let core = sleepers.trailing_zeros() as usize;
            sleepers &= sleepers - 1;
            if self.watches[core].sees(&span) {
                self.sleepers &= !(1 << core);
                self.wake(core, time);
            }
        }
    }

    pub fn word_changed(&mut self, address: u32, time: u64) {
        self.changed(address as usize..address as usize + 4, time);
    }
}
