//! Where a graph's time goes: predicted by the emulator's clock, and on a card also measured by its timers.

mod activity;
mod report;
mod table;

use std::fmt;
use std::ops::RangeInclusive;

use lensing_emulator::activity::ActivityLog;
use lensing_emulator::{BOARDS, chip};
use lensing_graph::ir::{CheckedInputs, Signature, TimedRun, WithHostFunctions};
use lensing_graph::{Backend, Capture, Graph, Input, PlannedOp, Stages};
use lensing_model::{Listener, OwnedInput, Workload};
use lensing_ops::Tensix;
use lensing_runtime::card::Host;
use lensing_runtime::{ChipLayout, Driver};

pub use activity::Activity;
pub use report::{Profile, ProfiledOp, Times};

use crate::device::{open_blackhole, unusable};
use crate::{Error, Precision, Result};

/// The range in which a p150's firmware holds its clock.
const CLOCKS_MHZ: RangeInclusive<u32> = 800..=1350;

/// Times graphs op by op.
///
/// ```
/// use lensing::graph::{Graph, Shape};
/// use lensing::{Precision, Profiler};
///
/// let mut g = Graph::new();
/// let x = g.input(Shape::new(256, 256));
/// let y = g.matmul(x, x)?;
/// g.output("y", y);
///
/// let profile = Profiler::open("emulator", Precision::Exact, None)?.profile("square", &g)?;
/// println!("{profile}");
/// assert!(profile.ops[0].roofline < profile.ops[0].predicted);
/// # Ok::<(), lensing::Error>(())
/// ```
pub struct Profiler {
    emulator: WithHostFunctions<Tensix>,
    options: chip::Options,
    log: ActivityLog,
    card: Option<WithHostFunctions<Tensix>>,
    only: Vec<String>,
    listener: Listener,
    /// Kept, so that each graph gets the addresses that it has in a model which captures them in the same order.
    captures: Vec<Box<dyn Capture>>,
}

impl Profiler {
    /// Predicts for `emulator` or one of its other boards. With `card` or `card:N` it measures there too, and predicts
    /// for that card's Tensix cores. `auto` takes a card if there is one.
    ///
    /// Predictions are for `clock_mhz`, or else for the clock that the card reports, or else for 1350 MHz.
    pub fn open(device: &str, precision: Precision, clock_mhz: Option<u32>) -> Result<Self> {
        if let Some(mhz) = clock_mhz.filter(|mhz| !CLOCKS_MHZ.contains(mhz)) {
            let (min, max) = CLOCKS_MHZ.into_inner();
            return Err(Error::input(format!(
                "a p150 runs at {min} to {max} MHz, and not at {mhz}"
            )));
        }
        let name = device.to_lowercase();
        if let Some(&(name, layout)) = BOARDS.iter().find(|(known, _)| *known == name) {
            return Self::predicting(name, layout, precision, clock_mhz.map(hertz));
        }
        let card = match name.as_str() {
            "cpu" | "ttsim" => {
                return Err(Error::input(format!(
                    "{name} keeps no time; choose card or emulator"
                )));
            }
            "auto" => match Host::default().open(None) {
                Err(
                    lensing_runtime::Error::NoCard | lensing_runtime::Error::NoneVisible { .. },
                ) => {
                    return Self::open("emulator", precision, clock_mhz);
                }
                opened => opened.map_err(unusable)?,
            },
            _ => open_blackhole(device)?,
        };
        Self::beside(card, precision, clock_mhz)
    }

    /// Measures on what `card` drives.
    pub fn beside(
        card: Box<dyn Driver>,
        precision: Precision,
        clock_mhz: Option<u32>,
    ) -> Result<Self> {
        let card = lensing_runtime::Device::open(card).map_err(unusable)?;
        Self::measuring(card, Tensix::new, precision, clock_mhz)
    }

    /// Measures on an open card, through the backend that `backend` makes.
    pub(crate) fn measuring(
        card: lensing_runtime::Device,
        backend: fn(lensing_runtime::Device, lensing_ops::Options) -> Tensix,
        precision: Precision,
        clock_mhz: Option<u32>,
    ) -> Result<Self> {
        let clock_hz = clock_mhz
            .map(hertz)
            .map_or_else(|| card.clock_hz(), Ok)
            .map_err(unusable)?;
        let layout = ChipLayout {
            grid: card.grid(),
            banks: card.dram_banks(),
        };
        let predicting = Self::predicting("emulator", layout, precision, Some(clock_hz))?;
        Ok(Self {
            card: Some(WithHostFunctions(backend(card, precision.options()))),
            ..predicting
        })
    }

    fn predicting(
        name: &str,
        ChipLayout { grid, banks }: ChipLayout,
        precision: Precision,
        clock_hz: Option<u64>,
    ) -> Result<Self> {
        let usual = chip::Options::default();
        let options = chip::Options {
            grid,
            banks,
            clock_hz: clock_hz.unwrap_or(usual.clock_hz),
            timing_only: true,
            ..usual
        };
        let (driver, log) = lensing_emulator::open_logged(name, options);
        let device = lensing_runtime::Device::open(driver).map_err(unusable)?;
        let emulator = WithHostFunctions(Tensix::timing_only(device, precision.options()));
        emulator.0.skip_repeats(true);
        let listener = Box::new(|_: &str, _| ());
        Ok(Self {
            emulator,
            options,
            log,
            card: None,
            only: Vec::new(),
            listener,
            captures: Vec::new(),
        })
    }

    /// The name of the card that is measured, or else of the emulator.
    pub fn device(&self) -> String {
        self.card.as_ref().unwrap_or(&self.emulator).name()
    }

    /// The clock for which it predicts.
    pub fn clock_mhz(&self) -> u32 {
        (self.options.clock_hz / hertz(1)) as u32
    }

    /// Runs only the graphs that have one of these names, and of the others the ops whose layer has one in its path:
    /// `layers.1` takes `backbone.layers.1.mlp`, but not `backbone.layers.10`.
    pub fn only(&mut self, parts: impl IntoIterator<Item = impl Into<String>>) {
        self.only = parts.into_iter().map(Into::into).collect();
    }

    /// Predicts by running every launch. Otherwise one that repeats an earlier launch's work takes its time.
    pub fn every_launch(&mut self) {
        self.emulator.0.skip_repeats(false);
    }

    /// Has attention redo one query tile in `period`, as it does where logits outgrow their sample. Zero is for none.
    pub fn redo_every(&mut self, period: u32) {
        for backend in self.card.iter_mut().chain([&mut self.emulator]) {
            backend.0.redo_every(period);
        }
    }

    /// Has `listener` told now and then which step is under way, and what share of it is done.
    pub fn on_progress(&mut self, listener: impl FnMut(&str, f32) + Send + 'static) {
        self.listener = Box::new(listener);
    }

    /// Captures `graph` and times one run of it on inputs of zeros. Host functions do not run, and count for nothing.
    pub fn profile(&mut self, name: &str, graph: &Graph) -> Result<Profile> {
        self.time(name, graph, None)
    }

    /// Like [`Profiler::profile`], but on `inputs`. They matter where a mask that is an input hides keys.
    pub fn profile_on(
        &mut self,
        name: &str,
        graph: &Graph,
        inputs: &[Input<'_>],
    ) -> Result<Profile> {
        self.time(
            name,
            graph,
            Some(Signature::new(graph, Stages::Skip)?.check(inputs)?),
        )
    }

    /// Times one of a model's [`workloads`](crate::model::Model::workloads).
    pub fn profile_workload(&mut self, workload: &Workload) -> Result<Profile> {
        let Some(inputs) = &workload.inputs else {
            return self.profile(&workload.name, &workload.graph);
        };
        let inputs: Vec<_> = inputs.iter().map(OwnedInput::as_input).collect();
        self.profile_on(&workload.name, &workload.graph, &inputs)
    }

    fn time(
        &mut self,
        name: &str,
        graph: &Graph,
        inputs: Option<CheckedInputs>,
    ) -> Result<Profile> {
        let Self {
            emulator,
            options,
            log,
            card,
            only,
            listener,
            captures,
        } = self;
        let is_selected = |op: &PlannedOp| {
            let path = format!(".{}.", op.layer);
            only.is_empty()
                || only
                    .iter()
                    .any(|part| part == name || path.contains(&format!(".{part}.")))
        };
        let mut time = |backend: &dyn Backend, step: String| -> Result<(TimedRun, String)> {
            listener(&step, 0.0);
            let mut capture = backend.capture(graph, Stages::Skip)?;
            let run = capture.time(inputs, &is_selected, &mut |share| listener(&step, share))?;
            let hash = capture.plan().hash;
            captures.push(capture);
            Ok((run, hash))
        };
        // A run that failed may have left samples.
        log.take();
        let (predicted, hash) = time(emulator, format!("predicting the {name}"))?;
        let activities = activity::of_each_op(log.take(), &predicted.ops, options);
        let measured = card
            .as_ref()
            .map(|card| time(card, format!("measuring the {name}")))
            .transpose()?;
        let (measured, card_hash) = measured.unzip();
        Ok(Profile::new(
            name,
            card_hash.unwrap_or(hash),
            predicted,
            activities,
            measured,
        ))
    }
}

fn hertz(mhz: u32) -> u64 {
    u64::from(mhz) * 1_000_000
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Profiler({} at {} MHz)", self.device(), self.clock_mhz())
    }
}
