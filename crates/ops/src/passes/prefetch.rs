//! Which matmuls fetch their first weights during the launch before. It ends the `allocate` pass.
//!
//! The first row of the grid reads the weights. It often finishes a launch early, or has no part in
//! it, and then starts on the next. That takes no further L1: it is allowed where the launch
//! before has left the matmul's own buffer alone.

use lensing_chip::abi::command::{PREFETCH_TO_COLUMN, PREFETCH_TO_HEAD};
use lensing_chip::abi::kernels::{AttentionArgs, CustomArgs, MapArgs, MatmulArgs, NormArgs};
use lensing_chip::abi::l1::ARENA_START;

use super::allocate::{Allocation, Region};
use super::schedule::Schedule;
use crate::ir::Launch;

/// The cores on which a launch's first weights may arrive before it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prefetch {
    /// Those of the first row, each once it has finished the launch before.
    Heads,
    /// All, even while they run the launch before.
    Columns,
}

impl Prefetch {
    pub fn flag(self) -> u32 {
        match self {
            Self::Heads => PREFETCH_TO_HEAD,
            Self::Columns => PREFETCH_TO_COLUMN,
        }
    }
}

/// Whether a core's scratch memory is free once that core has finished, because no other reads or writes it then.
pub fn frees_scratch_by_core(launch: &Launch) -> bool {
    launch.runs::<MatmulArgs>() || launch.runs::<NormArgs>() || launch.runs::<AttentionArgs>()
}

/// Whether only the heads multicast along the columns, so that theirs can cross no other.
pub fn leaves_columns_to_heads(launch: &Launch) -> bool {
    launch.runs::<MatmulArgs>() || launch.runs::<NormArgs>() || launch.runs::<MapArgs>()
}

/// For each launch, as much as is safe.
pub fn plan(schedule: &Schedule, allocation: &Allocation) -> Vec<Option<Prefetch>> {
    let program = &schedule.program;
    let widest = |before: &Launch, launch: &Launch| {
        let early = launch.early.as_ref()?;
        let are_constant = early
            .reads
            .iter()
            .all(|&id| program.tensors[id].storage.is_constant());
        // A head that waits at a barrier has the stream to see to, and a custom kernel may use any L1.
        if !are_constant || schedule.stream.is_some() || before.runs::<CustomArgs>() {
            return None;
        }
        let region = Region::in_l1(early.bytes.start, early.bytes.len());
        let ids = before.accesses.iter().map(|access| access.value.id);
        let in_the_way: Vec<_> = ids
            .filter(|&id| allocation.region(id).overlaps(&region))
            .collect();
        let meets_scratch =
            Region::in_l1(ARENA_START as usize, before.scratch_bytes).overlaps(&region);
        if in_the_way.is_empty() && !meets_scratch && leaves_columns_to_heads(before) {
            return Some(Prefetch::Columns);
        }
        // The first row holds no shards.
        let are_shards = in_the_way
            .iter()
            .all(|&id| program.tensors[id].team().is_some());
        (are_shards && (!meets_scratch || frees_scratch_by_core(before))).then_some(Prefetch::Heads)
    };
    let launches = &program.items;
    (0..launches.len())
        .map(|index| widest(&launches[index.checked_sub(1)?], &launches[index]))
        .collect()
}
