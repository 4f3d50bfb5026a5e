//! Facts of the Blackhole chip: grid, addresses, instruction encodings and number formats. [`abi`] holds what host and
//! device agree on.
//!
//! Internal to lensing: nothing here is a stable interface.

#![forbid(unsafe_code)]

pub mod abi;
pub mod arc;
pub mod config;
mod constants;
pub mod dram_ports;
pub mod format;
pub mod grid;
pub mod isa;
pub mod memory_map;
pub mod niu;
pub mod pcie;
