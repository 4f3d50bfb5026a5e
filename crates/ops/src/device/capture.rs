//! A compiled graph on a device, and its runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use lensing_chip::format::{Format, TILE_VALUES};
use lensing_graph::ir::{CheckedInputs, Selection, Signature, TimedRun};
use lensing_graph::{Capture, Plan, Progress, State};
use lensing_runtime::{Buffer, LoadedCommands};

use super::repeats::first_alike;
use super::resident::Resident;
use super::upload::{relocate, upload};
use super::{Tensix, guard};
use crate::Compiled;
use crate::error::{Error, Result};
use crate::ir::{InputTensor, Io, PatchPoint, Storage, Value};
use crate::passes::allocate::{BufferId, BufferPlan, Guard, Region};
use crate::passes::encode::Relocation;
use crate::roofline::Work;
use crate::tiles::{Used, index_pages, tilise, unpack};

/// A state that the graph names, in whose place a run can bind another.
struct StateSlot {
    state: State,
    buffer: BufferId,
    plan: BufferPlan,
    relocations: Vec<Relocation>,
}

pub struct TensixCapture {
    backend: Tensix,
    signature: Signature,
    io: Io,
    /// By tensor.
    regions: Vec<Option<Region>>,
    /// All the memory that the commands name, unless a run binds other states.
    buffers: Vec<Arc<Buffer>>,
    commands: LoadedCommands,
    /// Each with the number of its command.
    patch_points: Vec<(usize, PatchPoint)>,
    states: Vec<StateSlot>,
    guards: Vec<Guard>,
    plan: Plan,
    /// For each launch.
    work: Vec<Work>,
    first_alike: Vec<usize>,
}

/// The state that a run with these inputs uses where its graph names `state`.
fn bound<'a>(inputs: Option<CheckedInputs<'a>>, state: &'a State) -> &'a State {
    inputs.map_or(state, |inputs| inputs.bound(state))
}

fn hash(commands: &LoadedCommands) -> String {
    let firmware = bytemuck::cast(lensing_kernels_riscv::fingerprint());
    format!(
        "{:016x}",
        xxhash_rust::xxh3::xxh3_64_with_seed(commands.bytes(), firmware)
    )
}

fn state_slots(compiled: &Compiled) -> Vec<StateSlot> {
    let mut slots = Vec::new();
    for (index, plan) in compiled.allocation.buffers.iter().enumerate() {
        let Storage::State(state) = &plan.storage else {
            continue;
        };
        let buffer = BufferId(index);
        let relocations = compiled
            .encoded
            .relocations
            .iter()
            .filter(|relocation| relocation.buffer == buffer);
        slots.push(StateSlot {
            state: state.clone(),
            buffer,
            plan: plan.clone(),
            relocations: relocations.copied().collect(),
        });
    }
    slots
}

impl TensixCapture {
    pub fn new(backend: &Tensix, signature: Signature, compiled: Compiled) -> Result<Self> {
        let mut resident = backend.lock();
        let buffers = upload(&mut resident, &compiled)?;
        let commands = backend.device.load(relocate(&compiled, &buffers))?;
        let mut plan = compiled.plan();
        plan.hash = hash(&commands);
        let mut patch_points = Vec::new();
        for (command, launch) in compiled.schedule.program.items.iter().enumerate() {
            patch_points.extend(launch.patch_points.iter().map(|&point| (command, point)));
        }
        Ok(Self {
            backend: backend.clone(),
            signature,
            buffers,
            commands,
            patch_points,
            states: state_slots(&compiled),
            plan,
            work: compiled.work(),
            first_alike: first_alike(&compiled),
            io: compiled.schedule.program.io,
            regions: compiled.allocation.regions,
            guards: compiled.allocation.guards,
        })
    }

    fn buffer<'a>(&self, buffers: &'a [Arc<Buffer>], value: Value) -> &'a Buffer {
        let id = self.regions[value.id.0].as_ref().and_then(Region::buffer);
        &buffers[id.expect("inputs and results have buffers of their own").0]
    }

    /// The buffers of one run.
    fn bind(
        &self,
        resident: &mut Resident,
        inputs: Option<CheckedInputs>,
    ) -> Result<Vec<Arc<Buffer>>> {
        // States come and go between captures, so their memory must too.
        resident.sweep();
        let mut buffers = self.buffers.clone();
        for slot in &self.states {
            buffers[slot.buffer.0] = resident.state(&slot.plan, bound(inputs, &slot.state))?;
        }
        Ok(buffers)
    }

    fn mark_stores(&self, resident: &mut Resident, inputs: Option<CheckedInputs>, is_filled: bool) {
        for (state, _) in &self.io.stores {
            resident.set_filled(bound(inputs, state), is_filled);
        }
    }

    /// Writes the inputs, and patches the words that follow from them and from the bound states.
    fn send<'a>(
        &mut self,
        buffers: &[Arc<Buffer>],
        values: impl Fn(usize) -> &'a [f32],
        indices: impl Fn(usize) -> &'a [u32],
    ) -> Result<()> {
        for (place, input) in self.io.inputs.iter().enumerate() {
            let (value, bytes) = match *input {
                InputTensor::Unused => continue,
                InputTensor::Values(value) => {
                    // Padding may share an exponent with real values.
                    let padding = if value.format == Format::Bfp8 {
                        0.0
                    } else {
                        self.backend.target.padding()
                    };
                    let bytes = tilise(value.shape, value.format, padding, values(place));
                    (value, bytes)
                }
                InputTensor::Indices(value) => (
                    value,
                    index_pages(value.shape.rows, 1, |row, _| indices(place)[row]),
                ),
            };
            self.backend
                .device
                .write(self.buffer(buffers, value), &bytes)?;
        }
        let mut words = Vec::new();
        let mut known = HashMap::new();
        for &(command, PatchPoint { offset, value }) in &self.patch_points {
            words.push((
                command,
                offset,
                *known
                    .entry(value)
                    .or_insert_with(|| value.read(&values, &indices)),
            ));
        }
        for relocation in self.states.iter().flat_map(|slot| &slot.relocations) {
            words.push((
                relocation.command,
                relocation.offset,
                buffers[relocation.buffer.0].address(),
            ));
        }
        Ok(self.backend.device.patch(&mut self.commands, words)?)
    }

    fn fetch(&self, buffers: &[Arc<Buffer>]) -> Result<Vec<Vec<f32>>> {
        let read = |&value: &Value| {
            let Used { parts, values } = Used::of(value.shape);
            let kept = values * value.tile_bytes() / TILE_VALUES;
            let bytes = self.backend.device.read_starts(
                self.buffer(buffers, value),
                parts as u32,
                kept as u32,
            )?;
            Ok(unpack(value.shape, value.format, &bytes))
        };
        self.io.results.iter().map(read).collect()
    }

    fn replay(&mut self, inputs: CheckedInputs, progress: Progress) -> Result<Vec<Vec<f32>>> {
        let backend = self.backend.clone();
        let device = &backend.device;
        let mut resident = backend.lock();
        if let Some((state, _)) = self
            .io
            .loads
            .iter()
            .find(|(state, _)| !resident.is_filled(inputs.bound(state)))
        {
            return Err(Error::EmptyState(format!("{state:?}")));
        }
        let buffers = self.bind(&mut resident, Some(inputs))?;
        guard::set(&self.guards, device, &buffers)?;
        self.send(
            &buffers,
            |place| inputs.values(place),
            |place| inputs.indices(place),
        )?;
        // A run that fails may leave its states half written.
        self.mark_stores(&mut resident, Some(inputs), false);
        match device.replay(&self.commands, &mut |done, total| {
            progress(done as f32 / total.max(1) as f32)
        }) {
            // Only attention checks its range.
            Err(lensing_runtime::Error::OutOfRange { command }) => {
                return Err(Error::Logits {
                    layer: self.plan.ops[command].layer.clone(),
                });
            }
            replayed => replayed?,
        };
        self.mark_stores(&mut resident, Some(inputs), true);
        guard::check(&self.guards, device, &buffers)?;
        self.fetch(&buffers)
    }

    /// Runs the commands that `runs` marks. Gives the cycles of each, and what a doorbell and a completion add to them.
    fn time_commands(&self, runs: &[bool], progress: Progress) -> Result<(Vec<u32>, Duration)> {
        let device = &self.backend.device;
        let mut cycles = Vec::new();
        let mut overhead = Duration::ZERO;
        for alike in runs.chunk_by(bool::eq) {
            let commands = cycles.len()..cycles.len() + alike.len();
            if !alike[0] {
                cycles.resize(commands.end, 0);
                continue;
            }
            let mut report = |at| progress(at as f32 / runs.len() as f32);
            let timeline = device.time(&self.commands, commands, &mut report)?;
            let total: f64 = timeline.cycles.iter().copied().map(f64::from).sum();
            let running = Duration::from_secs_f64(total / device.clock_hz()? as f64);
            overhead = overhead.max(timeline.elapsed.saturating_sub(running));
            cycles.extend(timeline.cycles);
        }
        Ok((cycles, overhead))
    }

    /// Inputs and results cross the bus only if every op is selected.
    fn timed_replay(
        &mut self,
        inputs: Option<CheckedInputs>,
        selection: Selection,
        progress: Progress,
    ) -> Result<TimedRun> {
        let backend = self.backend.clone();
        let device = &backend.device;
        let mut resident = backend.lock();
        let selected: Vec<bool> = self.plan.ops.iter().map(selection).collect();
        let mut run = TimedRun::default();
        if !selected.contains(&true) {
            return Ok(run);
        }
        let buffers = self.bind(&mut resident, inputs)?;
        self.mark_stores(&mut resident, inputs, false);
        let sizes = self
            .io
            .inputs
            .iter()
            .filter_map(|input| Some(input.value()?.shape.elements()));
        let zeros = vec![0u32; sizes.max().unwrap_or(0)];
        let started = device.now();
        self.send(
            &buffers,
            |place| inputs.map_or(bytemuck::cast_slice(&zeros), |inputs| inputs.values(place)),
            |place| inputs.map_or(&zeros, |inputs| inputs.indices(place)),
        )?;
        let upload = device.now() - started;

        // For each selected launch, the one that runs for it.
        let mut firsts = HashMap::new();
        let mut stand_ins = vec![None; selected.len()];
        for at in (0..selected.len()).filter(|&at| selected[at]) {
            let first = *firsts.entry(self.first_alike[at]).or_insert(at);
            stand_ins[at] = Some(if resident.skips_repeats { first } else { at });
        }
        let runs: Vec<bool> = (0..selected.len())
            .map(|at| stand_ins[at] == Some(at))
            .collect();
        let (cycles, overhead) = self.time_commands(&runs, progress)?;
        let clock_hz = device.clock_hz()? as f64;
        for (at, stand_in) in stand_ins.into_iter().enumerate() {
            let Some(stand_in) = stand_in else { continue };
            let mut op = self.work[at].timed(
                &self.plan.ops[at],
                cycles[stand_in],
                &backend.target,
                clock_hz,
            );
            op.repeats = (stand_in != at).then(|| {
                let between = &selected[stand_in..at];
                between.iter().filter(|&&is_selected| is_selected).count()
            });
            run.replay += op.time;
            run.ops.push(op);
        }
        run.replay += overhead;
        if !selected.contains(&false) {
            let started = device.now();
            self.fetch(&buffers)?;
            run.upload = upload;
            run.download = device.now() - started;
        }
        Ok(run)
    }
}

impl Capture for TensixCapture {
    fn plan(&self) -> Plan {
        self.plan.clone()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn time(
        &mut self,
        inputs: Option<CheckedInputs<'_>>,
        selection: Selection<'_>,
        progress: Progress<'_>,
    ) -> lensing_graph::Result<TimedRun> {
        Ok(self.timed_replay(inputs, selection, progress)?)
    }

    fn execute(
        &mut self,
        inputs: CheckedInputs<'_>,
        progress: Progress<'_>,
    ) -> lensing_graph::Result<Vec<Vec<f32>>> {
        Ok(self.replay(inputs, progress)?)
    }
}
