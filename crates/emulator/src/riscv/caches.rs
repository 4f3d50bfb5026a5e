//! What a RISC-V core remembers of L1, and of its own branches. Neither cache is coherent.

use std::collections::HashMap;

use crate::fault::{Result, require};
use crate::timing::riscv::HITS_PER_FLUSH;

pub const LINE_BYTES: u32 = 16;
type CacheLine = [u32; LINE_BYTES as usize / 4];

/// The L0 data cache.
#[derive(Default)]
pub struct DataCache {
    /// Each line's number and words.
    lines: [Option<(u32, CacheLine)>; 4],
    oldest: usize,
    hits: u32,
}

impl DataCache {
    pub fn flush(&mut self) {
        self.lines = Default::default();
    }

    pub fn forget(&mut self, address: u32) {
        for line in &mut self.lines {
            *line = line.filter(|&(number, _)| number != address / LINE_BYTES);
        }
    }

    pub fn hit(&mut self, address: u32, flushes_itself: bool) -> Option<u32> {
        let (_, words) = self
            .lines
            .into_iter()
            .flatten()
            .find(|&(number, _)| number == address / LINE_BYTES)?;
        self.hits = (self.hits + 1) % HITS_PER_FLUSH;
        if self.hits == 0 && flushes_itself {
            self.flush();
        }
        Some(words[(address % LINE_BYTES / 4) as usize])
    }

    pub fn fill(&mut self, address: u32, words: CacheLine) {
        self.lines[self.oldest] = Some((address / LINE_BYTES, words));
        self.oldest = (self.oldest + 1) % self.lines.len();
    }
}

/// The code that the instruction cache may hold.
///
/// Code that is loaded while a RISC-V core runs is reached through a pointer. So it is enough to remember how the code
/// began at each target of an indirect jump.
#[derive(Default)]
pub struct CodeCache {
    /// How many invalidations the RISC-V core has seen.
    invalidations: u32,
    digests: HashMap<u32, u64>,
}

impl CodeCache {
    /// The smallest of the caches holds this many instructions.
    const INSTRUCTIONS: u32 = 128;

    /// Catches up with the count of `invalidations`, and says whether there was a new one.
    pub fn follow(&mut self, invalidations: u32) -> bool {
        let is_stale = std::mem::replace(&mut self.invalidations, invalidations) != invalidations;
        if is_stale {
            self.digests.clear();
        }
        is_stale
    }

    pub fn enter(&mut self, target: u32, mut fetch: impl FnMut(u32) -> u32) -> Result {
        let mut digest = 0u64;
        for word in (0..Self::INSTRUCTIONS).map(|index| fetch(target + 4 * index)) {
            digest = (digest ^ u64::from(word)).wrapping_mul(0x100_0000_01B3);
            // Data may follow a jump that does not come back.
            if matches!(word & 0xFFF, 0x6F | 0x67) {
                break;
            }
        }
        require!(
            *self.digests.entry(target).or_insert(digest) == digest,
            "the code at {target:#x} has changed, and the instruction cache has not been invalidated"
        );
        Ok(())
    }
}

pub struct Predictor {
    /// Whether each branch was last taken.
    taken: [u64; 64],
    /// Where each indirect jump last went.
    targets: [u32; 128],
}

impl Predictor {
    pub fn new() -> Self {
        Self {
            taken: [0; 64],
            targets: [0; 128],
        }
    }

    #[inline(always)]
    pub fn misses_branch(&mut self, pc: u32, taken: bool) -> bool {
        let word = &mut self.taken[pc as usize / 256 % 64];
        let bit = pc / 4 % 64;
        let missed = (*word >> bit & 1 != 0) != taken;
        *word ^= u64::from(missed) << bit;
        missed
    }

    #[inline(always)]
    pub fn misses_jump(&mut self, pc: u32, target: u32) -> bool {
        // The multiplication spreads jumps whose addresses share their low bits.
        let entry = pc.wrapping_mul(0x9E37_79B1) >> 25;
        std::mem::replace(&mut self.targets[entry as usize], target) != target
    }
}
