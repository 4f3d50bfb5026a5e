//! What the unpackers and the packer have under way in L1, and how the NoC gets in their way.

use std::ops::Range;

use super::Coprocessor;
use crate::fault::{Result, require};
use crate::timing::coprocessor::{
    ACCUMULATING_FACTOR, CONTENDING_BYTES_PER_CYCLE, PACK_PERCENT_FOR_READS,
    PACK_PERCENT_FOR_WRITES, UNPACK_PERCENT,
};

const REMEMBERED: usize = 16;
/// Cycles over which NoC traffic is averaged. It is delivered up to a window late, so it cannot be placed exactly.
const EPOCH: u64 = 4096;
/// The bytes of an epoch in which a link never rests.
const FULL: u64 = EPOCH * CONTENDING_BYTES_PER_CYCLE;

/// The latest spans that a unit works on, and until when.
#[derive(Default)]
pub struct Spans {
    spans: [(Range<u32>, u64); REMEMBERED],
    newest: usize,
    latest: u64,
}

impl Spans {
    #[inline]
    pub fn add(&mut self, span: &Range<usize>, until: u64) {
        self.newest = (self.newest + 1) % REMEMBERED;
        self.spans[self.newest].0.start = span.start as u32;
        self.extend(span, until);
    }

    /// Lets the newest span run on to the end of this one.
    #[inline]
    pub fn extend(&mut self, span: &Range<usize>, until: u64) {
        let newest = &mut self.spans[self.newest];
        newest.0.end = span.end as u32;
        newest.1 = until;
        self.latest = self.latest.max(until);
    }

    /// Faults if `unit` has not finished with all of `span` at `time`.
    #[inline]
    pub fn check(&self, span: &Range<usize>, time: u64, unit: &str) -> Result {
        let (start, end) = (span.start as u32, span.end as u32);
        let clashes = |(used, until): &(Range<u32>, u64)| {
            time < *until && used.start < end && start < used.end
        };
        let free = self.latest <= time || !self.spans.iter().any(clashes);
        require!(
            free,
            "{unit} has not finished with L1 from {start:#x} to {end:#x}, so a wait is missing"
        );
        Ok(())
    }
}

#[derive(Default)]
pub struct L1Use {
    pub unpacked: Spans,
    pub packed: Spans,
    epoch: u64,
    /// What the NoC moved in that epoch, and in the one before.
    bytes: [NocBytes; 2],
    /// The part of a cycle that the packer has lost and not yet been charged, in units of `1 / (100 * FULL)`.
    pack_remainder: u64,
}

#[derive(Clone, Copy, Default)]
struct NocBytes {
    read: u64,
    written: u64,
}

impl L1Use {
    /// The NoC's recent traffic at `time`, each way up to [`FULL`].
    #[inline]
    fn load(&self, time: u64) -> NocBytes {
        if time / EPOCH > self.epoch + 1 {
            return NocBytes::default();
        }
        let [now, before] = self.bytes;
        NocBytes {
            read: now.read.max(before.read).min(FULL),
            written: now.written.max(before.written).min(FULL),
        }
    }

    /// How long an unpack of `cycles` takes at `time`, beside the NoC's recent traffic.
    #[inline]
    pub fn contended_unpack(&self, cycles: u64, time: u64) -> u64 {
        let NocBytes { read, written } = self.load(time);
        cycles + (cycles * read.max(written) * UNPACK_PERCENT / 100 + FULL / 2) / FULL
    }

    /// The same for a pack. One instruction is too short to round, so its fraction of a cycle passes to the next.
    #[inline]
    pub fn contended_pack(&mut self, cycles: u64, accumulates: bool, time: u64) -> u64 {
        let NocBytes { read, written } = self.load(time);
        let factor = if accumulates { ACCUMULATING_FACTOR } else { 1 };
        let slowdown = read * PACK_PERCENT_FOR_READS + written * PACK_PERCENT_FOR_WRITES;
        let lost = self.pack_remainder + cycles * factor * slowdown;
        self.pack_remainder = lost % (100 * FULL);
        cycles + lost / (100 * FULL)
    }
}

impl Coprocessor {
    /// Says that the NoC reads or writes `span` of L1 at `time`. A race with the packer or an unpacker is a fault.
    #[inline]
    pub fn noc_access(&mut self, span: Range<usize>, time: u64, writes: bool) -> Result {
        let l1 = &mut self.l1_use;
        let epoch = time / EPOCH;
        if epoch > l1.epoch {
            let previous = if epoch == l1.epoch + 1 {
                l1.bytes[0]
            } else {
                NocBytes::default()
            };
            l1.bytes = [NocBytes::default(), previous];
            l1.epoch = epoch;
        }
        l1.packed.check(&span, time, "the packer")?;
        if writes {
            l1.unpacked.check(&span, time, "an unpacker")?;
            l1.bytes[0].written += span.len() as u64;
        } else {
            l1.bytes[0].read += span.len() as u64;
        }
        Ok(())
    }
}
