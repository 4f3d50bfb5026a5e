//! Facts of the Blackhole chip: grid, addresses, instruction encodings and number formats.
//!
//! Internal to lensing: nothing here is a stable interface.

pub mod config;
pub mod format;
pub mod isa;

pub mod arc;
mod constants;
pub mod grid;
pub mod memory_map;
pub mod niu;
pub mod pcie;
