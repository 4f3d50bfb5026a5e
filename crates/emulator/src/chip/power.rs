//! What the management firmware does to the Tensix cores as power comes, goes and runs short.

use lensing_chip::arc::power;
use lensing_chip::memory_map::{SOFT_RESET, SOFT_RESET_ALL_CORES, THROTTLE};

use super::Chip;
use crate::noc::NocEndpoint;

impl Chip {
    /// Asks matmuls to slow down, or no longer, as the firmware does when its slowest clock still draws too much.
    pub fn set_throttle(&mut self, is_on: bool) {
        self.throttle += u32::from((self.throttle % 2 == 1) != is_on);
        if self.management.has_powered(power::TENSIX) {
            self.broadcast(THROTTLE, self.throttle);
        }
    }

    /// Before it stops their clock, the firmware holds every RISC-V core in reset, wherever it is.
    pub(super) fn follow_power(&mut self) {
        if self.management.has_powered(power::TENSIX) {
            self.broadcast(THROTTLE, self.throttle);
        } else {
            self.broadcast(SOFT_RESET, SOFT_RESET_ALL_CORES);
        }
    }

    fn broadcast(&mut self, address: u32, value: u32) {
        for core in 0..self.grid.cores() {
            let to = NocEndpoint::Core(core as u8);
            self.store(to, address.into(), &value.to_le_bytes(), self.now)
                .expect("every Tensix core takes these words");
        }
    }
}
