//! A Blackhole p150 in software, and a stand-in for its kernel driver.
//!
//! Internal to lensing: nothing here is a stable interface.

pub mod kmd;
mod open;
pub mod pci;
pub mod ttsim;

pub use open::*;
