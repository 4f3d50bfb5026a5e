//! Which launches take as long as an earlier one, so that a prediction need not run them.
//!
//! A transformer's blocks differ only in where their tensors lie, which hardly changes their time.

use std::collections::HashMap;

use lensing_chip::abi::kernels::{AttentionArgs, MapArgs, MatmulArgs, NormArgs, Tensor};

use crate::Compiled;
use crate::ir::{Launch, arguments_mut};

/// Whether the launch's arguments alone decide its path. The other kernels follow tables.
fn is_dense(launch: &Launch) -> bool {
    launch.runs::<MatmulArgs>()
        || launch.runs::<AttentionArgs>()
        || launch.runs::<NormArgs>()
        || launch.runs::<MapArgs>()
}

/// For each launch, the first that does the same work in the same company.
///
/// A launch that prefetches overlaps the one before, and each changes the other's time. So such a chain repeats only
/// as a whole.
pub fn first_alike(compiled: &Compiled) -> Vec<usize> {
    let launches = &compiled.schedule.program.items;
    // Streamed weights arrive during earlier launches, so each of those counts.
    let is_streamed = compiled.schedule.stream.is_some();
    let work = |index: usize| {
        let launch = &launches[index];
        let mut command = compiled.encoded.commands[index];
        for offset in launch.accesses.iter().filter_map(|access| access.offset) {
            arguments_mut::<Tensor>(&mut command, offset).address = 0;
        }
        let patched: Vec<_> = launch.patch_points.iter().map(|it| it.value).collect();
        (command.kernel, command.arguments, patched)
    };
    let mut seen = HashMap::new();
    let mut firsts = Vec::new();
    for chain in compiled
        .allocation
        .prefetches
        .chunk_by(|_, next| next.is_some())
    {
        let chain = firsts.len()..firsts.len() + chain.len();
        let first = if is_streamed || !launches[chain.clone()].iter().all(is_dense) {
            chain.start
        } else {
            // The kernel before decides what the instruction caches hold.
            let before = chain.start.checked_sub(1).map(|at| launches[at].kernel);
            let key = (before, chain.clone().map(work).collect::<Vec<_>>());
            *seen.entry(key).or_insert(chain.start)
        };
        firsts.extend(first..first + chain.len());
    }
    firsts
}
