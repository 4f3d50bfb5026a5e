//! The seam between the runtime and whatever plays the card.

use std::io;
use std::time::Duration;

/// Names memory that [`Driver::map`] has mapped. It lasts as long as the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping(pub usize);

/// What a card does and a simulator may refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// Whether a Tensix core's soft reset reaches its unpackers, packers and Src banks, and not only its RISC-V cores.
    pub unit_resets: bool,
    /// Whether the vector unit has `SFPLOADMACRO`, and the modes of `SFPSHFT2` and `SFPLUTFP32` that ttsim lacks.
    pub load_macro: bool,
    /// Whether it outlives the process, and may differ from its documentation. If so, the process waits for its work
    /// before it ends, and load macros are tried before they are used.
    pub is_card: bool,
}

impl Capabilities {
    /// The capabilities of a card.
    pub const CARD: Capabilities = Capabilities {
        unit_resets: true,
        load_macro: true,
        is_card: true,
    };
}

/// An open device file of tt-kmd, or a stand-in for one. Dropping it closes the file.
///
/// Offsets and lengths of accesses are multiples of four. Once the card has been reset or removed, calls and accesses
/// fail with `ENODEV`.
pub trait Driver: Send {
    /// What to call the device in outputs and messages.
    fn name(&self) -> &str;
    /// What the device can do.
    fn capabilities(&self) -> Capabilities;
    /// The ids of the other processes that have the device open. Drivers before 2.10 let them in.
    fn other_users(&self) -> Vec<u32>;
    /// Who waits for what, a line each, if the device is simulated and nothing in it can move.
    fn deadlock(&mut self) -> Vec<String> {
        Vec::new()
    }
    /// Makes one of the calls in [`crate::ioctl`]; `argument` is its struct.
    fn ioctl(&mut self, request: u32, argument: &mut [u8]) -> io::Result<()>;
    /// Maps a window or a host buffer, by the file offset that an ioctl gave.
    fn map(&mut self, offset: u64, bytes: usize) -> io::Result<Mapping>;
    /// Loads through a mapping, before any later access.
    fn read(&mut self, mapping: Mapping, offset: usize, bytes: &mut [u8]) -> io::Result<()>;
    /// Stores each word once through a mapping. The stores leave the processor before any later access, but only a
    /// read through the same window shows that they have arrived.
    fn write(&mut self, mapping: Mapping, offset: usize, bytes: &[u8]) -> io::Result<()>;
    /// The device's time since it was opened. In a simulation it passes only within [`Driver::wait`].
    fn now(&self) -> Duration;
    /// Lets some of the device's time pass, but not much more than `limit`.
    fn wait(&mut self, limit: Duration) -> io::Result<()>;
}
