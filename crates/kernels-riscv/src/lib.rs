//! The firmware and kernels of a Tensix tile, built from `c/` and embedded.
//!
//! Internal to lensing: nothing here is a stable interface.

use lensing_blackhole::memory_map::Core;

/// The bytes to load at the start of `core`'s part of L1.
pub fn image(core: Core) -> &'static [u8] {
    macro_rules! built {
        ($file:literal) => {
            include_bytes!(concat!(env!("OUT_DIR"), "/", $file))
        };
    }
    match core {
        Core::B => built!("B.bin"),
        Core::Nc => built!("NC.bin"),
        Core::T0 => built!("T0.bin"),
        Core::T1 => built!("T1.bin"),
        Core::T2 => built!("T2.bin"),
    }
}
