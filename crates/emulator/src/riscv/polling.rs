//! Tells when a core only polls.
//!
//! A core that comes back to the same place with the same registers, having changed nothing on the way, will go round
//! for ever unless a word that it loaded changes.

use crate::agenda::Watch;

/// A polling loop may take this many backward jumps, calls and returns included.
const LONGEST_LOOP: u32 = 16;
/// A core may run this many cycles past its turn to finish a pass.
const GRACE: u64 = 256;

#[derive(Default)]
pub struct Polling {
    /// Backward jumps since the core last changed anything.
    quiet_jumps: u32,
    /// The start of the pass under study.
    anchor: Option<u32>,
    registers: [u32; 32],
    /// What that pass has loaded.
    pub watch: Watch,
}

impl Polling {
    /// The core has changed something, or others may have.
    #[inline(always)]
    pub fn interrupt(&mut self) {
        (self.quiet_jumps, self.anchor) = (0, None);
    }

    #[inline(always)]
    pub fn grace(&self) -> u64 {
        if self.quiet_jumps > 1 { GRACE } else { 0 }
    }

    /// Call at each backward jump. Returns whether the core has just repeated itself.
    #[inline(always)]
    pub fn repeats(&mut self, target: u32, registers: &[u32; 32]) -> bool {
        self.quiet_jumps += 1;
        self.quiet_jumps > 1 && self.study(target, registers)
    }

    fn study(&mut self, target: u32, registers: &[u32; 32]) -> bool {
        let returned = self.anchor == Some(target);
        if returned && self.registers == *registers {
            return true;
        }
        if returned || self.anchor.is_none() || self.quiet_jumps.is_multiple_of(LONGEST_LOOP + 1) {
            (self.anchor, self.registers) = (Some(target), *registers);
            self.watch.clear();
        }
        false
    }
}
