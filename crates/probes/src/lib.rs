//! Small programs that time the parts of a Blackhole, on a card or on the emulator. Each repeats a measurement that
//! others have published, in the set-up that some [`Conditions`] describe.
//!
//! Internal to lensing: nothing here is a stable interface.

#![forbid(unsafe_code)]

mod conditions;
mod coprocessor;
mod dst;
mod l1;
mod loops;
mod riscv;
mod rows;
mod setup;
mod traffic;

pub use anyhow::Result;
pub use conditions::Conditions;
pub use rows::{HEADER, Row, rows};
pub use setup::{Bench, Unfit};

/// Runs the probe that repeats a row of this kind, and gives its figure. Gives none if there is no such probe.
pub fn measure(kind: &str, conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    let family = match kind.to_lowercase().as_str() {
        "noc" | "mcast" | "dram" | "dram_ports" => traffic::measure,
        "sfpu" | "pack" => coprocessor::measure,
        "dst" | "fpu" => dst::measure,
        "unpack" => l1::unpacking,
        "pack_more" => l1::packing,
        "riscv" | "icache" | "handshake" => riscv::measure,
        _ => return Ok(None),
    };
    family(conditions, bench)
}

/// The middle value, if there is any.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
}
