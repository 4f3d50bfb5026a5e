//! What fetching instructions costs a RISC-V core.
//!
//! The cache's shape is not published. Measurements show two sizes of code: a loop within the first runs at full
//! speed, and one within the second loses only on its jump back. Code that lies in neither is cold.

use crate::timing::riscv::{COLD_LINE, FAR_LINES, FETCH_LINE_BYTES, JUMP_MISS, NEAR_LINES};

/// Enough for a firmware image. Lines that are this far apart displace each other.
const ENTRIES: usize = 512;

#[derive(Clone, Copy, Default)]
struct CachedLine {
    number: u32,
    /// The count of fills at which each level loses it.
    near_until: u64,
    far_until: u64,
}

/// Two levels, each of which loses its oldest line first.
pub struct InstructionFetch {
    lines: Box<[CachedLine; ENTRIES]>,
    near_fills: u64,
    far_fills: u64,
    last: u32,
}

impl InstructionFetch {
    pub fn new() -> Self {
        Self {
            lines: Box::new([CachedLine::default(); ENTRIES]),
            near_fills: 0,
            far_fills: 0,
            last: 0,
        }
    }

    pub fn invalidate(&mut self) {
        self.near_fills += NEAR_LINES;
        self.far_fills += FAR_LINES;
    }

    /// The cycles for which the RISC-V core stalls as it enters the line of `pc`.
    #[inline(always)]
    pub fn enter(&mut self, pc: u32) -> u64 {
        let number = pc / FETCH_LINE_BYTES;
        let is_prefetched = std::mem::replace(&mut self.last, number) + 1 == number;
        let line = &mut self.lines[number as usize % ENTRIES];
        let is_known = line.number == number;
        if is_known && self.near_fills < line.near_until {
            return 0;
        }
        let mut stall = if is_prefetched { 0 } else { JUMP_MISS };
        self.near_fills += 1;
        line.near_until = self.near_fills + NEAR_LINES;
        if !is_known || self.far_fills >= line.far_until {
            self.far_fills += 1;
            line.far_until = self.far_fills + FAR_LINES;
            line.number = number;
            stall += COLD_LINE;
        }
        stall
    }
}
