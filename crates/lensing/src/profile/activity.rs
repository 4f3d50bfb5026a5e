//! What the chip did during each op, from the emulator's log.
//!
//! On each Tensix core, T1 reads the timer as a command starts and B once the core has finished it. Each reading leaves a
//! sample of the core's counters.

use lensing_chip::memory_map::Risc;
use lensing_emulator::activity::Sample;
use lensing_emulator::chip::Options;
use lensing_graph::ir::TimedOp;
use lensing_ops::{BANK_BYTES_PER_SECOND, LINK_BYTES_PER_CYCLE};

/// An op waits for a unit that is busy, on some Tensix core, for this share of its time.
const DOMINANT: f64 = 0.5;

/// How an op's predicted time was spent. Each number is a share of that time, as a mean over the Tensix cores.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Activity {
    /// The matrix unit worked.
    pub matrix: f64,
    /// The vector unit worked.
    pub vector: f64,
    /// The busier unpacker worked.
    pub unpack: f64,
    /// The packer worked.
    pub pack: f64,
    /// The busiest of a Tensix core's links to the NoCs carried data.
    pub noc: f64,
    /// DRAM delivered or took data at its peak rate.
    pub dram: f64,
    /// The Tensix core had finished, and stood at the barrier.
    pub barrier: f64,
    /// `matrix`, `vector`, `unpack`, `pack`, `NoC` or `DRAM`: the busiest of them on any Tensix core. If none is busy
    /// for half of the time it is `latency`, which stands for round trips, crowded links and the RISC-V cores'
    /// own work.
    pub waited_for: &'static str,
}

/// Cycles of the matrix unit, the vector unit, the unpackers, the packer and the NoCs between two samples.
fn unit_cycles(start: &Sample, end: &Sample) -> [f64; 5] {
    let since = |count: &dyn Fn(&Sample) -> u64| (count(end) - count(start)) as f64;
    let busier = |counts: fn(&Sample) -> [u64; 2]| {
        since(&|at| counts(at)[0]).max(since(&|at| counts(at)[1]))
    };
    [
        since(&|at| at.busy.matrix),
        since(&|at| at.busy.vector),
        busier(|at| at.busy.unpack),
        since(&|at| at.busy.pack),
        busier(|at| at.traffic.received).max(busier(|at| at.traffic.sent)) / LINK_BYTES_PER_CYCLE,
    ]
}

impl Activity {
    /// `cores` has the samples at each core's start and end.
    fn new(cores: &[[Sample; 2]], op: &TimedOp, options: &Options) -> Self {
        let seconds = op.time.as_secs_f64();
        let cycles = seconds * options.clock_hz as f64;
        let count = cores.len() as f64;
        let shares: Vec<_> = cores
            .iter()
            .map(|[start, end]| unit_cycles(start, end).map(|busy| busy / cycles))
            .collect();
        let [matrix, vector, unpack, pack, noc] =
            std::array::from_fn(|unit| shares.iter().map(|core| core[unit]).sum::<f64>() / count);
        let in_dram = |at: &Sample| at.traffic.from_dram + at.traffic.to_dram;
        let dram_bytes: u64 = cores
            .iter()
            .map(|[start, end]| in_dram(end) - in_dram(start))
            .sum();
        let dram = dram_bytes as f64 / (BANK_BYTES_PER_SECOND * f64::from(options.banks) * seconds);
        let working = cores
            .iter()
            .map(|[start, end]| end.cycle - start.cycle)
            .sum::<u64>() as f64
            / count;

        let busiest = |unit: usize| shares.iter().map(|core| core[unit]).fold(0.0, f64::max);
        let units = ["matrix", "vector", "unpack", "pack", "NoC"]
            .into_iter()
            .zip((0..).map(busiest));
        let suspects = units.chain([("DRAM", dram), ("latency", DOMINANT)]);
        let (waited_for, _) = suspects
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .expect("there are some");
        Self {
            matrix,
            vector,
            unpack,
            pack,
            noc,
            dram,
            barrier: (1.0 - working / cycles).max(0.0),
            waited_for,
        }
    }
}

/// `samples` are those of the run in which `ops` were timed.
pub fn of_each_op(mut samples: Vec<Sample>, ops: &[TimedOp], options: &Options) -> Vec<Activity> {
    samples.sort_by_key(|sample| (sample.core, sample.cycle));
    let mut spans = vec![Vec::new(); ops.len()];
    for core in samples.chunk_by(|a, b| a.core == b.core) {
        let commands = core
            .windows(2)
            .filter(|pair| (pair[0].risc, pair[1].risc) == (Risc::T1, Risc::B));
        for (cores, pair) in spans.iter_mut().zip(commands) {
            cores.push([pair[0], pair[1]]);
        }
    }
    let mut spans = spans.iter();
    let mut activities: Vec<Activity> = Vec::new();
    for op in ops {
        activities.push(match op.repeats {
            Some(back) => activities[activities.len() - back],
            None => Activity::new(spans.next().expect("there is one for each op"), op, options),
        });
    }
    activities
}
