//! The simulated cards, each behind the stand-in for the driver.

use std::path::Path;

use lensing_blackhole::grid::CLOCK_HZ;
use lensing_runtime::Driver;

use crate::chip::{Chip, Options};
use crate::kmd::StandIn;
use crate::pci::Fault;
use crate::ttsim::{self, Ttsim};

/// The emulator, as a p150.
pub fn open() -> Box<dyn Driver> {
    Box::new(StandIn::new("emulator", Chip::new(Options::default()), CLOCK_HZ))
}

/// The vendor's simulator, from the library that `path` names.
pub fn open_ttsim(path: impl AsRef<Path>) -> Result<Box<dyn Driver>, Fault> {
    Ok(Box::new(StandIn::new("ttsim", Ttsim::start(path.as_ref())?, ttsim::CLOCKS_PER_SECOND)))
}
