//! Running `c/noc.c` on some Tensix cores, and reading what it reports.

use anyhow::{Result, ensure};
use lensing_chip::grid::{MAX_DRAM_BANKS, NocNode};
use lensing_chip::memory_map::Risc;
use lensing_chip::niu::{
    CONTROL_ACKED, CONTROL_MULTICAST, MAX_BYTES, MULTICAST_START_SHIFT, WRITE,
};

use crate::conditions::Conditions;
use crate::setup::{Bench, Results, Setup, probe};

const PROBES: [(Risc, &[u8]); 2] = [probe!(noc, B), probe!(noc, Nc)];
const IN_L1: u32 = 0x8_0000;
pub const IN_DRAM: u32 = 0x4000_0000;
/// Repetitions of what is over in a few hundred cycles.
pub const SAMPLES: u32 = 32;
pub const MAX_REQUESTS: u32 = 1 << 16;

/// `shape_t` of `c/noc.c`.
#[derive(Clone, Copy)]
pub enum TrafficShape {
    Batch,
    Announce,
    Listen,
    RoundTrip,
    Groups,
    Stream,
    Pages,
    Flood,
}

/// The places of a probe's results.
enum Reported {
    Start,
    End,
    Requests,
    Samples,
}

/// `settings_t` of `c/noc.c`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct ProbeSettings {
    pub shape: u32,
    pub noc: u32,
    pub control: u32,
    pub count: u32,
    pub bytes: u32,
    pub replies: u32,
    pub group: u32,
    pub ahead: u32,
    pub interval: u32,
    pub duration: u32,
    pub remote: u32,
    pub nodes: [u32; MAX_DRAM_BANKS as usize],
}

impl ProbeSettings {
    pub fn new(
        shape: TrafficShape,
        conditions: &Conditions,
        control: u32,
        node: NocNode,
        count: u32,
        bytes: u32,
    ) -> Self {
        let remote = if node.dram_bank().is_some() {
            IN_DRAM
        } else {
            IN_L1
        };
        let shape = shape as u32;
        let noc = noc(conditions);
        let nodes = [node.bits(); MAX_DRAM_BANKS as usize];
        Self {
            shape,
            noc,
            control,
            count,
            bytes,
            replies: 1,
            group: 0,
            ahead: 0,
            interval: 0,
            duration: u32::MAX,
            remote,
            nodes,
        }
    }

    fn load(&self, setup: &mut Setup, node: NocNode, risc: Risc) -> Result<()> {
        let Self { count, bytes, .. } = *self;
        ensure!(
            (1..=MAX_REQUESTS).contains(&count),
            "{count} requests are not between 1 and {MAX_REQUESTS}"
        );
        ensure!(
            (4..=MAX_BYTES).contains(&bytes),
            "{bytes} bytes are not between 4 and {MAX_BYTES}"
        );
        setup.load(node, PROBES[risc as usize], bytemuck::bytes_of(self));
        for nodes in self.nodes {
            setup.reach(NocNode::from_bits(nodes), self.noc);
            if self.is_multicast() {
                setup.reach(NocNode::from_bits(nodes >> MULTICAST_START_SHIFT), self.noc);
            }
        }
        if self.shape == TrafficShape::Listen as u32 {
            setup.keep_off_cards("the clocks of two Tensix cores differ by more than it measures");
        }
        Ok(())
    }

    fn is_multicast(&self) -> bool {
        self.control & CONTROL_MULTICAST != 0
    }

    /// Whether all of its packets share one reservation of their path.
    fn is_one_transaction(&self) -> bool {
        self.shape == TrafficShape::Batch as u32 && (self.group != 0 || self.count == 1)
    }

    /// These settings as a multicast to a row or a column of Tensix cores, in the order of their coordinates.
    pub fn to_line(self, line: &[NocNode]) -> Self {
        let (first, last) = (line[0].bits(), line[line.len() - 1].bits());
        let (start, end) = if self.noc == 0 {
            (first, last)
        } else {
            (last, first)
        };
        Self {
            nodes: self.nodes.map(|_| start << MULTICAST_START_SHIFT | end),
            replies: line.len() as u32,
            ..self
        }
    }
}

/// The NoC that a row names.
pub fn noc(conditions: &Conditions) -> u32 {
    conditions.says("NoC 1").into()
}

/// Has `sender` write posted packets to `receiver`'s L1 for at least `cycles`, once `setup` runs.
pub fn flood(
    setup: &mut Setup,
    sender: NocNode,
    receiver: NocNode,
    bytes: u32,
    cycles: u32,
) -> Result<()> {
    /// No packet takes less, however short it is.
    const MIN_CYCLES: u32 = 16;
    const BYTES_PER_CYCLE: u32 = 64;
    let count = cycles / (bytes / BYTES_PER_CYCLE).max(MIN_CYCLES);
    let control = WRITE & !CONTROL_ACKED;
    let on_noc_0 = Conditions::new("");
    ProbeSettings::new(
        TrafficShape::Flood,
        &on_noc_0,
        control,
        receiver,
        count,
        bytes,
    )
    .load(setup, sender, Risc::B)
}

/// A finished run of the probe on some RISC-V cores.
pub struct Experiment {
    results: Results,
    jobs: Vec<(NocNode, Risc, ProbeSettings)>,
}

impl Experiment {
    /// Runs each job on B.
    pub fn new(bench: &mut Bench, jobs: Vec<(NocNode, ProbeSettings)>) -> Result<Self> {
        let on_b = |(node, settings)| (node, Risc::B, settings);
        Self::on(bench, jobs.into_iter().map(on_b).collect())
    }

    pub fn on(bench: &mut Bench, jobs: Vec<(NocNode, Risc, ProbeSettings)>) -> Result<Self> {
        let mut setup = Setup::default();
        ensure!(!jobs.is_empty(), "no Tensix core takes part");
        for &(node, risc, settings) in &jobs {
            settings.load(&mut setup, node, risc)?;
            if settings.is_multicast() && (jobs.len() > 1 || !settings.is_one_transaction()) {
                setup.keep_off_cards("multicasts that meet can hang a card");
            }
        }
        Ok(Self {
            results: setup.run(bench)?,
            jobs,
        })
    }

    fn words(&self, job: usize) -> &[u32] {
        let (node, risc, _) = self.jobs[job];
        self.results.of(node, risc)
    }

    pub fn cycles(&self) -> Vec<f64> {
        let cycles = |words: &[u32]| {
            words[Reported::End as usize].wrapping_sub(words[Reported::Start as usize])
        };
        (0..self.jobs.len())
            .map(|job| cycles(self.words(job)).into())
            .collect()
    }

    pub fn samples(&self, job: usize) -> Vec<f64> {
        let samples = &self.words(job)[Reported::Samples as usize..][..SAMPLES as usize];
        samples.iter().map(|&sample| sample.into()).collect()
    }

    pub fn streamed_bytes(&self, job: usize) -> f64 {
        f64::from(self.words(job)[Reported::Requests as usize]) * f64::from(self.jobs[job].2.bytes)
    }

    /// The bytes a cycle of all streams together, until the last stream has ended.
    pub fn total_rate(&self) -> f64 {
        let bytes: f64 = (0..self.jobs.len())
            .map(|job| self.streamed_bytes(job))
            .sum();
        bytes / self.cycles().into_iter().fold(0.0, f64::max)
    }
}
