//! Running `probes/noc.c` on some Tensix cores, and reading what it reports.

use anyhow::{Result, ensure};
use lensing_chip::grid::{MAX_DRAM_BANKS, NocNode};
use lensing_chip::memory_map::Risc;
use lensing_chip::niu::{CONTROL_ACKED, MAX_BYTES, MULTICAST_START_SHIFT, WRITE};

use crate::chip::{BareChip, probe};
use crate::conditions::Conditions;

const PROBES: [(Risc, &[u8]); 2] = [probe!(noc, B), probe!(noc, Nc)];
const IN_L1: u32 = 0x8_0000;
pub const IN_DRAM: u32 = 0x4000_0000;
/// Repetitions of what is over in a few hundred cycles.
pub const SAMPLES: u32 = 32;
pub const MAX_REQUESTS: u32 = 1 << 16;

/// `shape_t` of `probes/noc.c`.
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

/// `settings_t` of `probes/noc.c`.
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

    fn load(&self, chip: &mut BareChip, node: NocNode, risc: Risc) -> Result<()> {
        let Self { count, bytes, .. } = *self;
        ensure!(
            (1..=MAX_REQUESTS).contains(&count),
            "{count} requests are not between 1 and {MAX_REQUESTS}"
        );
        ensure!(
            (4..=MAX_BYTES).contains(&bytes),
            "{bytes} bytes are not between 4 and {MAX_BYTES}"
        );
        chip.load(node, PROBES[risc as usize], bytemuck::bytes_of(self))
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

/// Has `sender` write posted packets to `receiver`'s L1 for at least `cycles`, once `chip` runs.
pub fn flood(
    chip: &mut BareChip,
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
    .load(chip, sender, Risc::B)
}

/// A finished run of the probe on some RISC-V cores.
pub struct Experiment {
    chip: BareChip,
    jobs: Vec<(NocNode, Risc, ProbeSettings)>,
}

impl Experiment {
    /// Runs each job on B.
    pub fn new(jobs: Vec<(NocNode, ProbeSettings)>) -> Result<Self> {
        Self::on(
            jobs.into_iter()
                .map(|(node, settings)| (node, Risc::B, settings))
                .collect(),
        )
    }

    pub fn on(jobs: Vec<(NocNode, Risc, ProbeSettings)>) -> Result<Self> {
        let mut chip = BareChip::new();
        ensure!(!jobs.is_empty(), "no Tensix core takes part");
        for &(node, risc, settings) in &jobs {
            settings.load(&mut chip, node, risc)?;
        }
        chip.run()?;
        Ok(Self { chip, jobs })
    }

    fn result(&mut self, job: usize, index: u32) -> Result<f64> {
        let (node, risc, _) = self.jobs[job];
        Ok(self.chip.result(node, risc, index)?.into())
    }

    pub fn cycles(&mut self) -> Result<Vec<f64>> {
        let jobs = 0..self.jobs.len();
        let cycles = |job| {
            Ok(self.result(job, Reported::End as u32)?
                - self.result(job, Reported::Start as u32)?)
        };
        jobs.map(cycles).collect()
    }

    pub fn samples(&mut self, job: usize) -> Result<Vec<f64>> {
        (0..SAMPLES)
            .map(|sample| self.result(job, Reported::Samples as u32 + sample))
            .collect()
    }

    pub fn streamed_bytes(&mut self, job: usize) -> Result<f64> {
        Ok(self.result(job, Reported::Requests as u32)? * f64::from(self.jobs[job].2.bytes))
    }

    /// The bytes a cycle of all streams together, until the last stream has ended.
    pub fn total_rate(&mut self) -> Result<f64> {
        let bytes = (0..self.jobs.len())
            .map(|job| self.streamed_bytes(job))
            .sum::<Result<f64>>()?;
        Ok(bytes / self.cycles()?.into_iter().fold(0.0, f64::max))
    }
}
