//! The RISC-V cores' instruction caches, and what it costs one to signal another.

use std::iter;

use anyhow::{Result, ensure};
use lensing_chip::memory_map::Risc;

use crate::conditions::Conditions;
use crate::loops::{ADDITION, CORE, Loop, Loops, MAX_BODY};
use crate::setup::{Bench, Setup, probe};

/// The figure of a row, or none if its conditions are not of a known form.
pub fn measure(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    if conditions.says("another polls") {
        return handshake(bench).map(Some);
    }
    let Some([count]) = conditions.whole("of # instructions") else {
        return Ok(None);
    };
    ensure!(
        (1..=MAX_BODY).contains(&count),
        "{count} instructions are not between 1 and {MAX_BODY}"
    );
    let straight = Loop::of_risc(iter::repeat_n(ADDITION, count as usize));
    let length = straight.pass().len() as f64;
    let loops = Loops::new([Loop::default(), straight, Loop::default()]);
    let steady = loops.slope(bench)?;
    Ok(Some(if conditions.says("cold") {
        // As measured, this includes the loop's start and end, and the reading of the clock.
        const PASSES: u32 = 4;
        loops.total(bench, PASSES)? - f64::from(PASSES) * steady
    } else {
        steady / length
    }))
}

/// Half of a round trip.
fn handshake(bench: &mut Bench) -> Result<f64> {
    const TRIPS: u32 = 1024;
    let mut setup = Setup::default();
    for probe in [probe!(handshake, T0), probe!(handshake, T1)] {
        setup.load(CORE, probe, &TRIPS.to_le_bytes());
    }
    let cycles = setup.run(bench)?.of(CORE, Risc::T0)[0];
    Ok(f64::from(cycles) / f64::from(2 * TRIPS))
}
