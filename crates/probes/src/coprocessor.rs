//! The vector unit and the packer, on one Tensix core.

use anyhow::Result;
use lensing_chip::memory_map::Risc;

use crate::conditions::Conditions;
use crate::loops::CORE;
use crate::setup::{Bench, Setup, probe};

const REPEATS: u32 = 1024;
/// The words that pick each `shape_t` of `c/tensix.c`, and what a row's figure counts in one repetition.
const SHAPES: [(&[&str], u32); 5] = [
    (&["dependent chain"], 16),
    (&["independent SFPU", "same loop"], 16),
    (&["identity"], 1),
    (&["SFPLUTFP32"], 1),
    (&["fast one of two stable states"], 1),
];

/// Cycles for each instruction or each tile.
pub fn measure(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    let Some(shape) = SHAPES
        .iter()
        .position(|(phrases, _)| phrases.iter().any(|words| conditions.says(words)))
    else {
        return Ok(None);
    };
    let mut setup = Setup::default();
    let settings = [
        shape as u32,
        REPEATS,
        u32::from(!conditions.says("fusion off")),
    ];
    for probe in [probe!(tensix, T0), probe!(tensix, T1)] {
        setup.load(CORE, probe, bytemuck::bytes_of(&settings));
    }
    let cycles = setup.run(bench)?.of(CORE, Risc::T1)[0];
    Ok(Some(
        f64::from(cycles) / f64::from(REPEATS * SHAPES[shape].1),
    ))
}
