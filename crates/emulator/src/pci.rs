//! A card as its host sees it: BARs, bus-master access to host memory, and a clock.

use std::sync::Arc;

use lensing_runtime::Capabilities;

/// Something that the card did which is undefined, or which the simulation does not model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

/// Host memory, as the card reaches it by bus address.
pub trait HostMemory: Send + Sync {
    /// Fills `bytes` from `address`.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Fault>;
    /// Stores `bytes` at `address`.
    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Fault>;
}

/// The card's base address registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bar {
    /// BAR0: the 2 MiB windows and the registers that aim every window.
    SmallWindows,
    /// BAR2: the PCIe controller's address translation registers.
    Controller,
    /// BAR4: the 4 GiB windows.
    LargeWindows,
}

/// A simulated card.
pub trait PciDevice: Send {
    /// Which of a card's abilities it has.
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            is_card: false,
            ..Capabilities::CARD
        }
    }
    /// Connects the memory that the card reaches as a bus master.
    fn attach(&mut self, memory: Arc<dyn HostMemory>);
    /// Reads any number of bytes that lie within one window or register block.
    fn read(&mut self, bar: Bar, offset: u64, bytes: &mut [u8]) -> Result<(), Fault>;
    /// Writes any number of bytes that lie within one window or register block.
    fn write(&mut self, bar: Bar, offset: u64, bytes: &[u8]) -> Result<(), Fault>;
    /// If nothing can ever happen again without the host: who waits for what, a line each.
    fn deadlock(&mut self) -> Vec<String> {
        Vec::new()
    }
    /// How many cycles the host takes to write this many bytes through a window.
    fn write_cycles(&self, _bytes: usize) -> u64 {
        0
    }
    /// Lets up to `cycles` pass, and returns how many did. It may return early after a write to host memory.
    fn advance(&mut self, cycles: u64) -> Result<u64, Fault>;
}
