//! The check of every schedule: it follows the byte ranges that the launches declare, and derives
//! which launch must wait for which.
//!
//! A launch that misstates what it writes shows as a read of something that is not there, or as a
//! result that nobody makes. A wrong allocation shows as a tensor that is lost before its last reader.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use lensing_chip::abi::l1::ARENA_START;

use super::allocate::{Allocation, Memory, Region};
use super::arena::overlap;
use super::prefetch::{Prefetch, frees_scratch_by_core, leaves_columns_to_heads};
use super::schedule::{Schedule, Wait};
use crate::ir::{Access, Block, Mode, TensorId};

/// Why a schedule cannot run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HazardKind {
    ReadAfterWrite,
    WriteAfterRead,
    WriteAfterWrite,
}

/// What some bytes hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Content {
    Tensor(TensorId),
    /// That of the launch with this number.
    Scratch(usize),
    Stream,
}

/// Two launches that use the same bytes, so that the later must wait for the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hazard {
    pub later: usize,
    pub earlier: usize,
    pub kind: HazardKind,
    /// What the earlier launch has there.
    pub content: Content,
}

pub struct Hazards(pub BTreeSet<Hazard>);

/// Bytes whose content is still there.
struct Held {
    content: Content,
    region: Region,
    /// For a tensor, which of its pages are there.
    filled: Vec<Block>,
    /// Empty for what was there when the run started.
    writers: Vec<usize>,
    readers: Vec<usize>,
}

struct Checker<'a> {
    schedule: &'a Schedule,
    allocation: &'a Allocation,
    memories: HashMap<Memory, Vec<Held>>,
    /// The launch that overwrote each tensor that is gone.
    lost: HashMap<Content, usize>,
    hazards: BTreeSet<Hazard>,
}

/// Fails unless every launch finds what it reads, the run leaves its results and states, and a wait
/// orders every hazard.
pub fn check(schedule: &Schedule, allocation: &Allocation) -> Result<Hazards, Violation> {
    let mut checker = Checker {
        schedule,
        allocation,
        memories: HashMap::new(),
        lost: HashMap::new(),
        hazards: BTreeSet::new(),
    };
    checker.start();
    for index in 0..schedule.program.items.len() {
        checker
            .run(index)
            .map_err(|problem| Violation(format!("{} {problem}", checker.launch_name(index))))?;
    }
    checker.end().map_err(Violation)?;
    checker.check_waits().map_err(Violation)?;
    Ok(Hazards(checker.hazards))
}

impl Checker<'_> {
    fn launch_name(&self, index: usize) -> String {
        format!("launch {index} ({})", self.schedule.program.items[index])
    }

    fn name(&self, content: Content) -> String {
        match content {
            Content::Tensor(id) => format!("{id} ({})", self.schedule.program.tensors[id].label),
            other => other.to_string(),
        }
    }

    fn all_pages(&self, id: TensorId) -> Block {
        let pages = self.schedule.program.tensors[id].pages;
        Block {
            rows: 0..pages.rows,
            cols: 0..pages.cols,
        }
    }

    fn hold(&mut self, content: Content, region: Region, filled: Vec<Block>, writers: Vec<usize>) {
        let held = Held {
            content,
            region,
            filled,
            writers,
            readers: Vec::new(),
        };
        self.memories
            .entry(held.region.memory)
            .or_default()
            .push(held);
    }

    /// Constants, inputs and loaded states are there from the start.
    fn start(&mut self) {
        let program = &self.schedule.program;
        let constants = program
            .tensors
            .iter()
            .filter(|(_, tensor)| tensor.storage.is_constant())
            .map(|(id, _)| id);
        let inputs = program
            .io
            .inputs
            .iter()
            .filter_map(|input| Some(input.value()?.id));
        let loads = program.io.loads.iter().map(|(_, value)| value.id);
        for id in constants
            .chain(inputs)
            .chain(loads)
            .collect::<BTreeSet<_>>()
        {
            self.hold(
                Content::Tensor(id),
                self.allocation.region(id).clone(),
                vec![self.all_pages(id)],
                Vec::new(),
            );
        }
        if let Some(region) = &self.allocation.stream {
            self.hold(Content::Stream, region.clone(), Vec::new(), Vec::new());
        }
    }

    /// A kernel reads and writes at the same time, so its operands must outlast its writes.
    fn run(&mut self, index: usize) -> Result<(), String> {
        let launch = &self.schedule.program.items[index];
        if let Some(prefetch) = self.allocation.prefetches[index] {
            self.prefetch(index, prefetch)?;
        }
        for operand in launch.reads() {
            let held = self
                .whole(operand.id)
                .map_err(|problem| format!("reads {problem}"))?;
            held.readers.push(index);
            let (content, writers) = (held.content, held.writers.clone());
            self.note(index, &writers, HazardKind::ReadAfterWrite, content);
        }
        let scratch = Region::in_l1(ARENA_START as usize, launch.scratch_bytes);
        self.overwrite(index, Content::Scratch(index), &scratch)?;
        self.hold(Content::Scratch(index), scratch, Vec::new(), vec![index]);
        for access in launch
            .accesses
            .iter()
            .filter(|access| access.mode != Mode::Read)
        {
            self.write(index, access)?;
        }
        Ok(())
    }

    /// A prefetch passes the barrier before its launch, so it must not meet what the launch before uses.
    fn prefetch(&self, index: usize, prefetch: Prefetch) -> Result<(), String> {
        let program = &self.schedule.program;
        let (Some(early), Some(before)) = (&program.items[index].early, index.checked_sub(1))
        else {
            return Err("has nothing to prefetch, or no launch before it".into());
        };
        if let Some(&id) = early
            .reads
            .iter()
            .find(|&&id| !program.tensors[id].storage.is_constant())
        {
            return Err(format!(
                "prefetches {}, which is no constant",
                self.name(Content::Tensor(id))
            ));
        }
        let running = &program.items[before];
        if prefetch == Prefetch::Columns && !leaves_columns_to_heads(running) {
            return Err(format!("multicasts across {}", self.launch_name(before)));
        }
        let region = Region::in_l1(early.bytes.start, early.bytes.len());
        let is_in_use = |held: &&Held| {
            let is_free_on_heads = match held.content {
                Content::Tensor(id) => program.tensors[id].team().is_some(),
                Content::Scratch(_) => frees_scratch_by_core(running),
                Content::Stream => return true,
            };
            (held.readers.contains(&before) || held.writers.contains(&before))
                && !(prefetch == Prefetch::Heads && is_free_on_heads)
        };
        let in_l1 = self.memories.get(&Memory::L1).into_iter().flatten();
        match in_l1
            .filter(|held| held.region.overlaps(&region))
            .find(is_in_use)
        {
            Some(held) => Err(format!(
                "prefetches over {}, which {} uses",
                self.name(held.content),
                self.launch_name(before)
            )),
            None => Ok(()),
        }
    }

    /// The record of a tensor, if all of it is there.
    fn whole(&mut self, id: TensorId) -> Result<&mut Held, String> {
        let content = Content::Tensor(id);
        if let Some(&by) = self.lost.get(&content) {
            return Err(format!(
                "{}, which {} has overwritten",
                self.name(content),
                self.launch_name(by)
            ));
        }
        let pages = self.all_pages(id).pages();
        let filled: usize = self
            .find(id)
            .map_or(0, |held| held.filled.iter().map(Block::pages).sum());
        if filled == 0 {
            return Err(format!("{}, which nothing has written", self.name(content)));
        }
        if filled < pages {
            return Err(format!(
                "{}, of whose {pages} pages only {filled} are written",
                self.name(content)
            ));
        }
        Ok(self.find(id).expect("it has pages"))
    }

    fn find(&mut self, id: TensorId) -> Option<&mut Held> {
        let memory = self.memories.get_mut(&self.allocation.region(id).memory)?;
        memory
            .iter_mut()
            .find(|held| held.content == Content::Tensor(id))
    }

    fn write(&mut self, index: usize, access: &Access) -> Result<(), String> {
        let id = access.value.id;
        let content = Content::Tensor(id);
        let name = self.name(content);
        if self.schedule.program.tensors[id].storage.is_constant() {
            return Err(format!("writes {name}, which is a constant"));
        }
        let all = self.all_pages(id);
        let Mode::Write(part) = &access.mode else {
            // An update changes a tensor that is whole, and leaves it whole.
            let held = self.whole(id)?;
            let readers = std::mem::take(&mut held.readers);
            held.writers = vec![index];
            self.note(index, &readers, HazardKind::WriteAfterRead, content);
            return Ok(());
        };
        let part = part.clone().unwrap_or(all.clone());
        if part.rows.end > all.rows.end || part.cols.end > all.cols.end {
            return Err(format!("writes past the edge of {name}"));
        }
        let meets =
            |other: &Block| overlap(&other.rows, &part.rows) && overlap(&other.cols, &part.cols);
        let region = self.allocation.region(id).clone();
        self.overwrite(index, content, &region)?;
        match self.find(id) {
            None => self.hold(content, region, vec![part], vec![index]),
            Some(held) if held.filled.iter().any(meets) => {
                return Err(format!("writes pages of {name} that are written already"));
            }
            Some(held) => {
                held.filled.push(part);
                held.writers.push(index);
            }
        }
        Ok(())
    }

    /// Whatever else lay in `region` is gone, and whoever used it must have finished.
    fn overwrite(&mut self, index: usize, content: Content, region: &Region) -> Result<(), String> {
        let memory = self.memories.entry(region.memory).or_default();
        let victims: Vec<_> = memory
            .extract_if(.., |held| {
                held.content != content && held.region.overlaps(region)
            })
            .collect();
        for held in victims {
            let is_in_use = held.content == Content::Stream
                || held.readers.contains(&index)
                || held.writers.contains(&index);
            if is_in_use {
                return Err(format!(
                    "writes {} over {}, which is in use",
                    self.name(content),
                    self.name(held.content)
                ));
            }
            self.note(
                index,
                &held.readers,
                HazardKind::WriteAfterRead,
                held.content,
            );
            self.note(
                index,
                &held.writers,
                HazardKind::WriteAfterWrite,
                held.content,
            );
            self.lost.insert(held.content, index);
            self.keep_rest(held, region);
        }
        Ok(())
    }

    /// The bytes of a lost tensor outside `overwritten` can still make a later writer wait.
    fn keep_rest(&mut self, held: Held, overwritten: &Region) {
        let (old, new) = (&held.region.bytes, &overwritten.bytes);
        for bytes in [old.start..new.start, new.end..old.end]
            .into_iter()
            .filter(|bytes| !bytes.is_empty())
        {
            let rest = Held {
                region: Region {
                    memory: held.region.memory,
                    bytes,
                },
                filled: Vec::new(),
                writers: held.writers.clone(),
                readers: held.readers.clone(),
                content: held.content,
            };
            self.memories
                .entry(overwritten.memory)
                .or_default()
                .push(rest);
        }
    }

    fn note(&mut self, later: usize, earlier: &[usize], kind: HazardKind, content: Content) {
        let others = earlier.iter().filter(|&&earlier| earlier != later);
        self.hazards.extend(others.map(|&earlier| Hazard {
            later,
            earlier,
            kind,
            content,
        }));
    }

    fn end(&mut self) -> Result<(), String> {
        let io = &self.schedule.program.io;
        for result in &io.results {
            self.whole(result.id)
                .map_err(|problem| format!("the host reads {problem}"))?;
        }
        for (state, value) in &io.stores {
            let held = self
                .whole(value.id)
                .map_err(|problem| format!("the state {state:?} is to keep {problem}"))?;
            if held.writers.is_empty() {
                return Err(format!(
                    "the state {state:?} is stored, but no launch writes it"
                ));
            }
        }
        Ok(())
    }

    fn check_waits(&self) -> Result<(), String> {
        let is_ordered = |hazard: &&Hazard| {
            self.schedule.waits[hazard.earlier + 1..=hazard.later].contains(&Wait::Grid)
        };
        let Some(race) = self.hazards.iter().find(|hazard| !is_ordered(hazard)) else {
            return Ok(());
        };
        let (later, earlier) = (self.launch_name(race.later), self.launch_name(race.earlier));
        Err(format!(
            "{later} does not wait for {earlier}: a {} of {}",
            race.kind,
            self.name(race.content)
        ))
    }
}

impl fmt::Display for HazardKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReadAfterWrite => "read after write",
            Self::WriteAfterRead => "write after read",
            Self::WriteAfterWrite => "write after write",
        })
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(id) => write!(f, "{id}"),
            Self::Scratch(_) => f.write_str("scratch memory"),
            Self::Stream => f.write_str("the stream of weights"),
        }
    }
}

impl fmt::Display for Hazards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Hazard {
            later,
            earlier,
            kind,
            content,
        } in &self.0
        {
            writeln!(f, "{later} waits for {earlier}: {kind} of {content}")?;
        }
        Ok(())
    }
}
