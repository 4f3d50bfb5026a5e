//! Which of a Tensix core's five RISC-V cores and three Tensix threads acts next.
//!
//! Each has its own time, and runs ahead for as long as the others cannot tell. Before it does something that they can
//! see, it gives way to any that is behind.
//!
//! The NoC's news reaches a Tensix core up to a window late. B and NC, which move data, then go back to when it came,
//! and see the words that the others have stored since as they were.

use std::ops::Range;

use lensing_chip::memory_map::Risc;

pub const NEVER: u64 = u64::MAX;
pub const RISCS: usize = Risc::ALL.len();
pub const THREADS: usize = 3;

/// The agent number of a Tensix thread. Those of the RISC-V cores come first.
pub const fn thread_agent(thread: usize) -> usize {
    RISCS + thread
}

/// The agent number of the RISC-V core that feeds a Tensix thread.
pub const fn feeding_risc(thread: usize) -> usize {
    Risc::T0 as usize + thread
}

/// The words that a polling loop loads.
#[derive(Clone, Copy, Default)]
pub struct Watch {
    addresses: [u32; 6],
    /// Beyond the room in `addresses`, any change counts.
    count: usize,
    /// When one of them is already known to change.
    changes_at: Option<u64>,
}

impl Watch {
    #[inline]
    pub fn clear(&mut self) {
        self.count = 0;
        self.changes_at = None;
    }

    pub fn expect_change(&mut self, time: u64) {
        self.changes_at = Some(self.changes_at.map_or(time, |other| other.min(time)));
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
        self.addresses
            .get(..self.count)
            .is_none_or(|addresses| addresses.iter().any(touched))
    }
}

struct WordChange {
    address: u32,
    old: u32,
    time: u64,
}

pub struct Agenda {
    /// When each agent can go on.
    next: [u64; RISCS + THREADS],
    /// The running agent may do visible things up to this time.
    limit: u64,
    /// The time of the latest visible thing. Only B and NC wake before it.
    published: u64,
    /// The end of the window, and the words that were stored in it.
    horizon: u64,
    changes: Vec<WordChange>,
    /// A bit for each RISC-V core that sleeps in a polling loop.
    sleepers: u8,
    watches: [Watch; RISCS],
}

impl Agenda {
    pub fn new() -> Self {
        Self {
            next: [NEVER; RISCS + THREADS],
            limit: 0,
            published: 0,
            horizon: 0,
            changes: Vec::new(),
            sleepers: 0,
            watches: Default::default(),
        }
    }

    pub fn earliest(&self) -> u64 {
        self.next.into_iter().fold(NEVER, u64::min)
    }

    #[inline]
    pub fn enter_window(&mut self, horizon: u64) {
        if std::mem::replace(&mut self.horizon, horizon) != horizon {
            self.changes.clear();
        }
    }

    /// The word at `address` stops being `old` at `time`.
    #[inline]
    pub fn note_change(&mut self, address: u32, old: u32, time: u64) {
        self.changes.push(WordChange {
            address: address & !3,
            old,
            time,
        });
    }

    /// A RISC-V core stores the bits of `mask` at `time`. If it lags, they also belong to what the word held before
    /// later changes.
    #[inline]
    pub fn amend_later_changes(&mut self, address: u32, mask: u32, bits: u32, time: u64) {
        if time < self.published {
            let later = self
                .changes
                .iter_mut()
                .filter(|change| change.time > time && change.address == address & !3);
            for change in later {
                change.old = change.old & !mask | bits & mask;
            }
        }
    }

    /// If the word at `address` changes after `time`: what it holds until then, and when that is.
    #[inline(always)]
    pub fn before_change(&self, address: u32, time: u64) -> Option<(u32, u64)> {
        if time >= self.published {
            return None;
        }
        let next = self
            .changes
            .iter()
            .find(|change| change.time > time && change.address == address & !3)?;
        Some((next.old, next.time))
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

    /// Whether a Tensix thread other than `thread`, or the RISC-V core that feeds it, has yet to catch up with `time`.
    #[inline]
    pub fn is_another_thread_behind(&self, thread: usize, time: u64) -> bool {
        (0..THREADS).filter(|&other| other != thread).any(|other| {
            self.is_behind(thread_agent(other), time) || self.is_behind(feeding_risc(other), time)
        })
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
            self.next[agent] = if agent < feeding_risc(0) {
                time
            } else {
                time.max(self.published)
            };
            self.limit = self.limit.min(self.next[agent]);
        }
    }

    /// Returns when the RISC-V core goes on, unless something wakes it.
    pub fn sleep(&mut self, risc: usize, watch: Watch) -> u64 {
        self.sleepers |= u8::from(watch.changes_at.is_none()) << risc;
        self.watches[risc] = watch;
        watch.changes_at.unwrap_or(NEVER)
    }

    /// The words that a RISC-V core polls, if it sleeps.
    pub fn polled_by(&self, risc: usize) -> Option<&[u32]> {
        let Watch {
            addresses, count, ..
        } = &self.watches[risc];
        (self.sleepers & 1 << risc != 0).then(|| &addresses[..addresses.len().min(*count)])
    }

    /// Starts a RISC-V core that was held.
    pub fn release(&mut self, risc: usize, time: u64) {
        self.wake(risc, time.max(self.published));
    }

    /// Stops a RISC-V core, whatever it is doing.
    pub fn hold(&mut self, risc: usize) {
        self.sleepers &= !(1 << risc);
        self.next[risc] = NEVER;
    }

    /// Wakes the RISC-V cores that poll an address in `span`.
    #[inline]
    pub fn changed(&mut self, span: Range<usize>, time: u64) {
        let mut sleepers = self.sleepers;
        while sleepers != 0 {
            let risc = sleepers.trailing_zeros() as usize;
            sleepers &= sleepers - 1;
            if self.watches[risc].sees(&span) {
                self.sleepers &= !(1 << risc);
                self.wake(risc, time);
            }
        }
    }

    pub fn word_changed(&mut self, address: u32, time: u64) {
        self.changed(address as usize..address as usize + 4, time);
    }
}
