//! Gives every tensor of a program its place, before anything runs.
//!
//! Each tile's arena starts with the running kernel's scratch memory. Tensors share the rest, dealt over all tiles,
//! and those that do not fit go to one workspace in DRAM. In both, a tensor's place is free again after its last use.

use std::ops::Range;
use std::sync::Arc;

use lensing_abi::kernels::{Tensor, TileFormat};
use lensing_abi::l1::{ARENA_END, ARENA_START};
use lensing_runtime::Buffer;

use crate::error::Result;
use crate::guard::{GUARD_BYTES, Guard, Guarded};
use crate::program::{Home, Places, Program, Storage};

/// The L1 that one kernel may use on each tile.
pub const SCRATCH_BYTES: usize = 608 * 1024;
const SCRATCH_END: usize = ARENA_START as usize + SCRATCH_BYTES;

pub struct Plan {
    pub places: Places,
    /// For each value that has one to itself.
    pub buffers: Vec<Option<Arc<Buffer>>>,
    pub workspace: Option<Arc<Buffer>>,
    pub guards: Vec<Guard>,
    /// For each launch, the bytes of each tile's L1 that tensors hold.
    pub l1_in_use: Vec<usize>,
}

/// Addresses handed out for spans of launches, in the order in which the spans start.
struct Arena {
    bounds: Range<usize>,
    /// In order of address, each with the last launch that needs it.
    taken: Vec<(Range<usize>, usize)>,
    high_water: usize,
}

impl Arena {
    fn new(bounds: Range<usize>) -> Self {
        Self { high_water: bounds.start, bounds, taken: Vec::new() }
    }

    /// Takes the tightest gap that fits.
    fn take(&mut self, bytes: usize, first: usize, last: usize) -> Option<usize> {
        self.taken.retain(|&(_, needed_until)| needed_until >= first);
        let starts = [self.bounds.start].into_iter().chain(self.taken.iter().map(|(range, _)| range.end));
        let ends = self.taken.iter().map(|(range, _)| range.start).chain([self.bounds.end]);
        let gaps = starts.zip(ends).map(|(start, end)| start..end).enumerate();
        let (position, gap) = gaps.filter(|(_, gap)| gap.len() >= bytes).min_by_key(|(_, gap)| gap.len())?;
        self.taken.insert(position, (gap.start..gap.start + bytes, last));
        self.high_water = self.high_water.max(gap.start + bytes);
        Some(gap.start)
    }
}

fn bytes_in_each(storage: &Storage, homes: usize) -> usize {
    storage.extent.elements().div_ceil(homes) * storage.page_bytes
}

fn describe(storage: &Storage, address: usize, in_l1: bool, homes: usize) -> Tensor {
    Tensor {
        address: address as u32,
        page_bytes: storage.page_bytes as u32,
        format: TileFormat(storage.format as u32),
        rows: storage.extent.rows as u32,
        cols: storage.extent.cols as u32,
        in_l1: in_l1.into(),
        homes: homes as u32,
        homes_reciprocal: (1u64 << 32).div_ceil(homes as u64) as u32,
    }
}

/// For each planned value: its id, and the first and last launch that touch it, in order of the first.
fn lifetimes(program: &Program) -> Vec<(usize, usize, usize)> {
    let mut spans = vec![None; program.storage.len()];
    for (index, launch) in program.launches.iter().enumerate() {
        for value in launch
            .reads
            .iter()
            .chain([&launch.out])
            .filter(|value| matches!(program.storage[value.id].home, Home::Planned))
        {
            spans[value.id].get_or_insert((value.id, index, index)).2 = index;
        }
    }
    let mut spans: Vec<_> = spans.into_iter().flatten().collect();
    spans.sort_by_key(|&(_, first, _)| first);
    spans
}

impl Plan {
    pub fn new(program: &Program, banks: usize) -> Result<Self> {
        let places = Places(vec![Tensor::default(); program.storage.len()]);
        let l1_in_use = vec![0; program.launches.len()];
        let mut plan = Self { places, buffers: Vec::new(), workspace: None, guards: Vec::new(), l1_in_use };
        plan.place_buffers(program, banks)?;
        plan.place_intermediates(program, banks)?;
        Ok(plan)
    }

    fn place_buffers(&mut self, program: &Program, banks: usize) -> Result<()> {
        for (storage, place) in program.storage.iter().zip(&mut self.places.0) {
            let buffer = match &storage.home {
                Home::Planned => None,
                Home::Resident(buffer) => Some(buffer.clone()),
                Home::Exposed => {
                    let (pages, spare) = (storage.extent.elements(), if program.options.guarded { banks } else { 0 });
                    let buffer = program.resident.allocate(&storage.label, storage.page_bytes, pages + spare)?;
                    if spare > 0 {
                        let region = Guarded::Tail(buffer.clone(), pages * storage.page_bytes);
                        self.guards.push(Guard { after: storage.label.clone(), region });
                    }
                    Some(buffer)
                }
            };
            if let Some(buffer) = &buffer {
                *place = describe(storage, buffer.address() as usize, false, banks);
            }
            self.buffers.push(buffer);
        }
        Ok(())
    }

    fn place_intermediates(&mut self, program: &Program, banks: usize) -> Result<()> {
        let (guarded, tiles) = (program.options.guarded, program.tiles());
        let margin = if guarded { GUARD_BYTES } else { 0 };
        let l1_start = SCRATCH_END + margin;
        let mut l1 = Arena::new(l1_start..if program.options.spilled { l1_start } else { ARENA_END as usize });
        let (mut dram, mut spilled) = (Arena::new(0..usize::MAX), Vec::new());
        if guarded {
            self.guards.push(Guard { after: "its scratch memory".into(), region: Guarded::L1(SCRATCH_END) });
        }
        for (id, first, needed_until) in lifetimes(program) {
            // A guard must stay untouched to the end of the run.
            let (storage, last) = (&program.storage[id], if guarded { usize::MAX } else { needed_until });
            if let Some(address) = l1.take(bytes_in_each(storage, tiles) + margin, first, last) {
                self.places.0[id] = describe(storage, address, true, tiles);
                self.l1_in_use[first..=needed_until].iter_mut().for_each(|used| *used += bytes_in_each(storage, tiles));
                let region = Guarded::L1(address + bytes_in_each(storage, tiles));
                self.guards.extend(guarded.then(|| Guard { after: storage.label.clone(), region }));
            } else {
                let offset = dram.take(bytes_in_each(storage, banks) + margin, first, last);
                spilled.push((id, offset.expect("the workspace has no bound yet")));
            }
        }
        let Some(largest) = spilled.iter().map(|&(id, _)| &program.storage[id]).max_by_key(|s| bytes_in_each(s, banks))
        else {
            return Ok(());
        };
        let what = format!("the intermediate tensors, the largest of which is {}", largest.label);
        let workspace = program.resident.allocate(&what, dram.high_water, banks)?;
        for (id, offset) in spilled {
            let storage = &program.storage[id];
            self.places.0[id] = describe(storage, workspace.address() as usize + offset, false, banks);
            let region = Guarded::EachPage(workspace.clone(), offset + bytes_in_each(storage, banks));
            self.guards.extend(guarded.then(|| Guard { after: storage.label.clone(), region }));
        }
        self.workspace = Some(workspace);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_is_reused_only_after_its_last_launch() {
        let mut arena = Arena::new(0..100);
        assert_eq!(arena.take(60, 0, 1), Some(0));
        assert_eq!(arena.take(10, 0, 9), Some(60));
        assert_eq!(arena.take(40, 1, 2), None);
        assert_eq!(arena.take(20, 2, 3), Some(70), "the tighter of two gaps");
        assert_eq!(arena.take(40, 2, 3), Some(0));
        assert_eq!(arena.high_water, 90);
    }
}
