//! Checking and resetting a card: what `lensing doctor`, `lensing selftest` and `lensing reset` call.

mod blocks;
mod calibration;
mod doctor;
mod kernels;
mod reset;
mod selftest;
mod soak;

pub use doctor::{doctor, examine};
pub use lensing_runtime::health::{Finding, Verdict};
pub use reset::reset;
pub use selftest::{Extent, selftest};

pub use crate::device::open_blackhole;
