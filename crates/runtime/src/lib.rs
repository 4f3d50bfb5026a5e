//! Drives a Blackhole through its kernel driver's ioctls: boot, memory, and command buffers that are loaded once
//! and replayed. Everything above [`Driver`] is the same code for a card and for a simulation.
//!
//! Internal to lensing: nothing here is a stable interface.

mod allocator;
pub mod bare;
mod boot;
mod buffer;
pub mod card;
mod commands;
mod device;
mod driver;
mod error;
mod file;
pub mod health;
pub mod ioctl;
mod jobs;
mod link;
pub mod probes;
mod recovery;
pub mod shutdown;
mod telemetry;

pub use buffer::Buffer;
pub use commands::{CommandBuffer, LoadedCommands, Timeline};
pub use device::Device;
pub use driver::{Capabilities, Driver, Mapping};
pub use error::{Awaited, Error, Hang, Result, StuckRisc};
pub use telemetry::{ChipLayout, Telemetry};
