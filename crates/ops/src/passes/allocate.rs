//! `allocate`: gives every tensor its place, before anything runs.
//!
//! Each core's arena starts with the running kernel's scratch memory. Intermediate tensors fill it
//! from the other end, and those that do not fit go to one workspace in DRAM. In both, a tensor
//! holds its place only while it is needed. The stream of weights takes the L1 that is left between.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use lensing_chip::abi::l1::{ARENA_END, ARENA_START};

use super::arena::{self, Arena, Claim, overlap};
use super::prefetch::{self, Prefetch};
use super::schedule::Schedule;
use crate::ir::{Launch, Program, Storage, TensorId};
use crate::target::ARENA_BYTES;

pub const GUARD_BYTES: usize = 256;

/// A place in [`Allocation::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferId(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Memory {
    L1,
    Dram(BufferId),
}

/// The same bytes of every core's L1, or of every bank's part of a DRAM buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub memory: Memory,
    pub bytes: Range<usize>,
}

impl Region {
    pub fn in_l1(start: usize, length: usize) -> Self {
        Self {
            memory: Memory::L1,
            bytes: start..start + length,
        }
    }

    pub fn is_in_l1(&self) -> bool {
        self.memory == Memory::L1
    }

    pub fn buffer(&self) -> Option<BufferId> {
        match self.memory {
            Memory::L1 => None,
            Memory::Dram(buffer) => Some(buffer),
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.memory == other.memory && overlap(&self.bytes, &other.bytes)
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.memory {
            Memory::L1 => write!(f, "L1 {:#x}..{:#x}", self.bytes.start, self.bytes.end),
            Memory::Dram(BufferId(id)) => write!(
                f,
                "buffer {id} +{:#x}..{:#x}",
                self.bytes.start, self.bytes.end
            ),
        }
    }
}

/// A DRAM buffer that the program needs. The workspace is the one for intermediate tensors.
#[derive(Clone)]
pub struct BufferPlan {
    pub label: String,
    pub storage: Storage,
    pub page_bytes: usize,
    pub pages: usize,
}

impl BufferPlan {
    pub fn bytes(&self) -> usize {
        self.pages * self.page_bytes
    }
}

/// Bytes after a tensor that no kernel may write. Only a guarded target has them.
#[derive(Clone)]
pub struct Guard {
    pub after: String,
    pub place: GuardPlace,
}

#[derive(Clone, Copy)]
pub enum GuardPlace {
    /// From this address, on every core.
    L1(usize),
    /// From this offset, in every page.
    EachPage(BufferId, usize),
    /// From this offset to the buffer's end.
    Tail(BufferId, usize),
}

#[derive(Clone)]
pub struct Allocation {
    pub buffers: Vec<BufferPlan>,
    /// By tensor. One that nothing uses has none.
    pub regions: Vec<Option<Region>>,
    /// The L1 of the stream of weights.
    pub stream: Option<Region>,
    /// For each launch.
    pub prefetches: Vec<Option<Prefetch>>,
    pub guards: Vec<Guard>,
    /// For each launch, the bytes of each core's L1 that tensors hold.
    pub l1_in_use: Vec<usize>,
}

pub fn allocate(schedule: &Schedule) -> Allocation {
    let program = &schedule.program;
    let mut allocation = Allocation {
        buffers: Vec::new(),
        regions: vec![None; program.tensors.len()],
        stream: None,
        prefetches: Vec::new(),
        guards: Vec::new(),
        l1_in_use: vec![0; program.items.len()],
    };
    allocation.give_buffers(program);
    let spilled = allocation.fill_l1(schedule);
    allocation.fill_workspace(program, spilled);
    allocation.prefetches = prefetch::plan(schedule, &allocation);
    allocation
}

/// A tensor, and the launches during which it holds its place.
#[derive(Clone)]
struct Lifetime {
    id: TensorId,
    launches: Range<usize>,
    /// How often it is read or written.
    uses: usize,
}

/// Those of the tensors that may lie in L1. The largest come first, since the others can fill their gaps.
fn lifetimes(program: &Program<Launch>) -> Vec<Lifetime> {
    let mut lifetimes: HashMap<TensorId, Lifetime> = HashMap::new();
    for (index, launch) in program.items.iter().enumerate() {
        let used = launch.accesses.iter().map(|access| access.value.id);
        for id in used.filter(|&id| program.tensors[id].may_lie_in_l1()) {
            let lifetime = lifetimes.entry(id).or_insert(Lifetime {
                id,
                launches: index..index,
                uses: 0,
            });
            lifetime.launches.end = index + 1;
            lifetime.uses += 1;
        }
    }
    let mut lifetimes: Vec<_> = lifetimes.into_values().collect();
    let size = |id| program.tensors[id].bytes_per_core(&program.target);
    lifetimes.sort_by_key(|lifetime| {
        (
            Reverse(size(lifetime.id)),
            lifetime.launches.start,
            lifetime.id,
        )
    });
    lifetimes
}

fn margin(program: &Program<Launch>) -> usize {
    if program.target.options.guarded {
        GUARD_BYTES
    } else {
        0
    }
}

impl Allocation {
    pub fn region(&self, id: TensorId) -> &Region {
        self.regions[id.0]
            .as_ref()
            .expect("every tensor that is used has a place")
    }

    fn add_buffer(&mut self, buffer: BufferPlan) -> BufferId {
        self.buffers.push(buffer);
        BufferId(self.buffers.len() - 1)
    }

    fn guard(&mut self, program: &Program<Launch>, after: &str, place: GuardPlace) {
        if program.target.options.guarded {
            self.guards.push(Guard {
                after: after.into(),
                place,
            });
        }
    }

    /// To weights, tables and states, and then to what the host reads and writes.
    fn give_buffers(&mut self, program: &Program<Launch>) {
        let banks = program.target.dram_banks;
        let mut tensors: Vec<_> = program
            .tensors
            .iter()
            .filter(|(_, tensor)| !tensor.may_lie_in_l1())
            .collect();
        tensors.sort_by_key(|(_, tensor)| !tensor.storage.is_resident());
        let mut shared = HashMap::new();
        for (id, tensor) in tensors {
            let is_guarded = program.target.options.guarded && !tensor.storage.is_resident();
            let plan = BufferPlan {
                label: tensor.label.clone(),
                storage: if tensor.is_intermediate() {
                    Storage::Dram
                } else {
                    tensor.storage.clone()
                },
                page_bytes: tensor.page_bytes,
                pages: tensor.pages.elements() + if is_guarded { banks } else { 0 },
            };
            let buffer = match tensor.buffer_key() {
                Some(key) => *shared.entry(key).or_insert_with(|| self.add_buffer(plan)),
                None => self.add_buffer(plan),
            };
            if is_guarded {
                self.guard(
                    program,
                    &tensor.label,
                    GuardPlace::Tail(buffer, tensor.bytes()),
                );
            }
            self.regions[id.0] = Some(Region {
                memory: Memory::Dram(buffer),
                bytes: 0..tensor.bytes_per_bank(banks),
            });
        }
    }

    /// Returns the tensors that it has no room for.
    fn fill_l1(&mut self, schedule: &Schedule) -> Vec<Lifetime> {
        let program = &schedule.program;
        let options = program.target.options;
        let margin = margin(program);
        let scratch_during = |launches: Range<usize>| {
            program.items[launches]
                .iter()
                .map(|launch| launch.scratch_bytes)
                .max()
                .unwrap_or(0)
        };
        let whole_run = 0..program.items.len();
        let max_scratch = scratch_during(whole_run.clone());
        let scratch_end = ARENA_START as usize + max_scratch;
        self.guard(program, "its scratch memory", GuardPlace::L1(scratch_end));

        let claim = |Lifetime { id, launches, uses }| {
            // A guard must stay untouched to the end of the run.
            let held = if options.guarded {
                whole_run.clone()
            } else {
                launches
            };
            let reserved = match &schedule.stream {
                Some(stream) => max_scratch + stream.min_bytes(),
                None => scratch_during(held.clone()),
            };
            let bytes = program.tensors[id].bytes_per_core(&program.target);
            Claim {
                bytes: bytes + margin,
                launches: held,
                limit: if options.spilled {
                    0
                } else {
                    ARENA_BYTES - reserved - margin
                },
                worth: bytes * uses,
            }
        };
        let lifetimes = lifetimes(program);
        let claims: Vec<_> = lifetimes.iter().cloned().map(claim).collect();
        let mut high_water = 0;
        let mut spilled = Vec::new();
        let offsets = arena::fit(&claims);
        for ((lifetime, claim), offset) in lifetimes.into_iter().zip(claims).zip(offsets) {
            let Some(from_end) = offset else {
                spilled.push(Lifetime {
                    launches: claim.launches,
                    ..lifetime
                });
                continue;
            };
            high_water = high_water.max(from_end + claim.bytes);
            let bytes = claim.bytes - margin;
            let end = ARENA_END as usize - from_end - margin;
            self.regions[lifetime.id.0] = Some(Region::in_l1(end - bytes, bytes));
            let label = &program.tensors[lifetime.id].label;
            self.guard(program, label, GuardPlace::L1(end));
            for used in &mut self.l1_in_use[lifetime.launches] {
                *used += bytes;
            }
        }
        let free = scratch_end + margin..ARENA_END as usize - high_water;
        self.stream = schedule.stream.is_some().then_some(Region {
            memory: Memory::L1,
            bytes: free,
        });
        spilled
    }

    fn fill_workspace(&mut self, program: &Program<Launch>, spilled: Vec<Lifetime>) {
        let banks = program.target.dram_banks;
        let tensors = spilled.iter().map(|lifetime| &program.tensors[lifetime.id]);
        let Some(largest) = tensors.max_by_key(|tensor| tensor.bytes_per_bank(banks)) else {
            return;
        };
        let workspace = BufferId(self.buffers.len());
        let mut arena = Arena::default();
        for Lifetime { id, launches, .. } in spilled {
            let tensor = &program.tensors[id];
            let bytes = tensor.bytes_per_bank(banks);
            let start = arena
                .take(bytes + margin(program), launches, usize::MAX)
                .expect("it has no bound yet");
            self.regions[id.0] = Some(Region {
                memory: Memory::Dram(workspace),
                bytes: start..start + bytes,
            });
            self.guard(
                program,
                &tensor.label,
                GuardPlace::EachPage(workspace, start + bytes),
            );
        }
        self.add_buffer(BufferPlan {
            label: format!(
                "the intermediate tensors, the largest of which is {}",
                largest.label
            ),
            storage: Storage::Intermediate,
            page_bytes: arena.high_water(),
            pages: banks,
        });
    }
}

impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (id, region) in self.regions.iter().enumerate() {
            if let Some(region) = region {
                writeln!(f, "{}: {region}", TensorId(id))?;
            }
        }
        for (index, prefetch) in self.prefetches.iter().enumerate() {
            match prefetch {
                Some(Prefetch::Heads) => writeln!(f, "launch {index} prefetches to the first row")?,
                Some(Prefetch::Columns) => writeln!(f, "launch {index} prefetches to all cores")?,
                None => {}
            }
        }
        match &self.stream {
            Some(region) => writeln!(f, "the stream of weights: {region}"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::passes::testing::{graph, linear, norm, scheduled};

    /// The regions of the results of four norms in a row.
    fn results_of_norms(rows: usize) -> Vec<Region> {
        let schedule = scheduled(&graph(rows, 1024, |g, x| (0..4).fold(x, |x, _| norm(g, x))));
        let allocation = allocate(&schedule);
        schedule
            .program
            .items
            .iter()
            .map(|launch| allocation.region(launch.first_result().id).clone())
            .collect()
    }

    #[test]
    fn a_chain_of_layers_takes_turns_in_two_places() {
        let regions = results_of_norms(4096);
        assert_eq!(
            regions.iter().map(Region::is_in_l1).collect::<Vec<_>>(),
            [true, true, true, false]
        );
        assert_eq!(regions[0], regions[2]);
        assert!(!regions[0].overlaps(&regions[1]));
    }

    #[test]
    fn what_l1_cannot_hold_shares_one_workspace() {
        let regions = results_of_norms(100_000);
        assert!(regions[0].buffer().is_some() && regions[0].buffer() == regions[1].buffer());
        assert!(!regions[0].overlaps(&regions[1]));
        assert_ne!(
            regions[3].buffer(),
            regions[0].buffer(),
            "the host reads whole buffers"
        );
    }

    #[test]
    fn the_stream_gets_all_between_the_scratch_memory_and_the_tensors() {
        let schedule = scheduled(&graph(1, 64, |g, x| {
            let hidden = linear(g, "first", x, 64);
            linear(g, "second", hidden, 64)
        }));
        let allocation = allocate(&schedule);
        let first = &schedule.program.items[0];
        let between = ARENA_START as usize + first.scratch_bytes
            ..allocation.region(first.first_result().id).bytes.start;
        assert_eq!(allocation.stream.unwrap().bytes, between);
    }
}
