//! Checking and resetting a card: what `lensing doctor`, `lensing selftest` and `lensing reset` call.

mod doctor;
mod reset;
mod selftest;

pub use doctor::{doctor, examine};
pub use lensing_runtime::health::{Finding, Verdict};
pub use reset::reset;
pub use selftest::selftest;

pub use crate::device::open_blackhole;
