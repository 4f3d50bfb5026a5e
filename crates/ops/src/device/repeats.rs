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

/// For each launch, the first that does the same work after the same kernel.
pub fn first_alike(compiled: &Compiled) -> Vec<usize> {
    let launches = &compiled.schedule.program.items;
    // Streamed weights arrive during earlier launches, so each of those counts.
    let is_streamed = compiled.schedule.stream.is_some();
    let mut seen = HashMap::new();
    let mut firsts = Vec::new();
    for (index, launch) in launches.iter().enumerate() {
        if is_streamed || !is_dense(launch) {
            firsts.push(index);
            continue;
        }
        let mut command = compiled.encoded.commands[index];
        for offset in launch.accesses.iter().filter_map(|access| access.offset) {
            arguments_mut::<Tensor>(&mut command, offset).address = 0;
        }
        let patched: Vec<_> = launch.patch_points.iter().map(|it| it.value).collect();
        // The kernel before decides what the instruction caches hold.
        let before = index.checked_sub(1).map(|at| launches[at].kernel);
        let key = (before, command.kernel, command.arguments, patched);
        firsts.push(*seen.entry(key).or_insert(index));
    }
    firsts
}
