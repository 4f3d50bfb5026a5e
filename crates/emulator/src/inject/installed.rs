//! A chip that outlives the processes that open it, as one in a PCIe slot does.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lensing_chip::grid::CLOCK_HZ;
use lensing_chip::pcie::{WINDOW_BYTES, WINDOWS};
use lensing_runtime::{Capabilities, Driver};

use crate::chip::{Chip, Options};
use crate::kmd::StandIn;
use crate::pci::{Bar, Fault, HostMemory, PciDevice};

/// A chip that keeps its state from one opening to the next. Clones are the same chip.
///
/// It claims to be a card. A write through a window arrives as late as PCIe allows: only when the same window is
/// read.
#[derive(Clone)]
pub struct Installed {
    state: Arc<Mutex<(Chip, Vec<PostedWrite>)>>,
    keeps_power: bool,
}

type PostedWrite = (u64, Vec<u8>);

impl Installed {
    /// A chip just out of reset.
    pub fn new(options: Options) -> Self {
        Self {
            state: Arc::new(Mutex::new((Chip::new(options), Vec::new()))),
            keeps_power: false,
        }
    }

    /// The same chip under a driver that does not power it down, as with tt-kmd's `power_policy=0`.
    #[must_use]
    pub fn with_power_kept(self) -> Self {
        Self {
            keeps_power: true,
            ..self
        }
    }

    /// Opens its device file.
    pub fn open(&self) -> Box<dyn Driver> {
        let mut file = StandIn::new("emulator", self.clone(), CLOCK_HZ);
        file.keeps_power = self.keeps_power;
        Box::new(file)
    }

    /// See [`Chip::leave_used`].
    pub fn leave_used(&self) {
        self.lock().0.leave_used();
    }

    /// See [`Chip::set_throttle`].
    pub fn set_throttle(&self, is_on: bool) {
        self.lock().0.set_throttle(is_on);
    }

    fn lock(&self) -> MutexGuard<'_, (Chip, Vec<PostedWrite>)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PciDevice for Installed {
    fn capabilities(&self) -> Capabilities {
        Capabilities::CARD
    }

    fn attach(&mut self, memory: Arc<dyn HostMemory>) {
        self.lock().0.attach(memory);
    }

    fn read(&mut self, bar: Bar, offset: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        let (chip, posted) = &mut *self.lock();
        let ahead = posted.extract_if(.., |(at, _)| *at / WINDOW_BYTES == offset / WINDOW_BYTES);
        for (at, bytes) in ahead {
            chip.write(bar, at, &bytes)?;
        }
        chip.read(bar, offset, bytes)
    }

    fn write(&mut self, bar: Bar, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        let (chip, posted) = &mut *self.lock();
        // The last window is the driver's, which never reads back.
        if bar != Bar::SmallWindows || offset / WINDOW_BYTES >= u64::from(WINDOWS - 1) {
            return chip.write(bar, offset, bytes);
        }
        posted.push((offset, bytes.to_vec()));
        Ok(())
    }

    fn advance(&mut self, cycles: u64) -> Result<u64, Fault> {
        self.lock().0.advance(cycles)
    }
}
