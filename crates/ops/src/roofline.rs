//! The least time that a launch could take, by the chip's peak rates.

use std::collections::BTreeSet;
use std::time::Duration;

use lensing_graph::PlannedOp;
use lensing_graph::ir::TimedOp;

use crate::Target;
use crate::ir::{Launch, TensorId, Tensors};
use crate::passes::allocate::Allocation;
use crate::precision::Fidelity;

/// What a matrix unit multiplies in a cycle, in one phase.
const MACS_PER_CYCLE: f64 = 2048.0;
/// What a Tensix core can take in, or send out, over each of the two NoCs.
pub const LINK_BYTES_PER_CYCLE: f64 = 64.0;
/// The peak rate of a DRAM bank.
pub const BANK_BYTES_PER_SECOND: f64 = 64e9;

/// What a launch cannot do without, if it moves each operand once.
#[derive(Default)]
pub struct Work {
    macs: usize,
    phase_macs: usize,
    dram_bytes: usize,
    /// The larger of what the cores take in and what they send.
    noc_bytes: usize,
}

fn multiplying(phase_macs: usize, target: &Target, clock_hz: f64) -> Duration {
    Duration::from_secs_f64(phase_macs as f64 / MACS_PER_CYCLE / target.cores() as f64 / clock_hz)
}

impl Work {
    pub fn of(launch: &Launch, tensors: &Tensors, allocation: &Allocation) -> Self {
        let demand = launch.demand;
        if demand.stops_early {
            return Self::default();
        }
        let written: Vec<_> = launch
            .results()
            .map(|out| (out.id, tensors[out.id].bytes()))
            .collect();
        let written_bytes = written.iter().map(|(_, bytes)| bytes).sum();
        let max_read = if demand.picks {
            written_bytes
        } else {
            usize::MAX
        };
        let operands: BTreeSet<TensorId> = launch.reads().map(|operand| operand.id).collect();
        let read: Vec<_> = operands
            .into_iter()
            .map(|id| (id, tensors[id].bytes().min(max_read)))
            .collect();
        let read_bytes: usize = read.iter().map(|(_, bytes)| bytes).sum();
        let in_dram = read
            .iter()
            .chain(&written)
            .filter(|&&(id, _)| !allocation.region(id).is_in_l1());
        Self {
            macs: demand.macs,
            phase_macs: demand.phase_macs,
            dram_bytes: in_dram.map(|(_, bytes)| bytes).sum(),
            noc_bytes: read_bytes.max(written_bytes),
        }
    }

    /// The rate that bounds the launch, and the time at that rate.
    pub fn roofline(&self, target: &Target, clock_hz: f64) -> (&'static str, Duration) {
        let noc_rate = 2.0 * LINK_BYTES_PER_CYCLE * target.cores() as f64 * clock_hz;
        let dram_rate = BANK_BYTES_PER_SECOND * target.dram_banks as f64;
        let bounds = [
            (
                "NoC",
                Duration::from_secs_f64(self.noc_bytes as f64 / noc_rate),
            ),
            (
                "DRAM",
                Duration::from_secs_f64(self.dram_bytes as f64 / dram_rate),
            ),
            ("matrix", multiplying(self.phase_macs, target, clock_hz)),
        ];
        bounds
            .into_iter()
            .max_by_key(|&(_, time)| time)
            .expect("there are three")
    }

    /// The op, which took `cycles`, beside its roofline.
    pub fn timed(&self, plan: &PlannedOp, cycles: u32, target: &Target, clock_hz: f64) -> TimedOp {
        let (bound, roofline) = self.roofline(target, clock_hz);
        let hifi2_macs = Fidelity::HiFi2.phases() as usize * self.macs;
        TimedOp {
            plan: plan.clone(),
            time: Duration::from_secs_f64(f64::from(cycles) / clock_hz),
            repeats: None,
            roofline,
            bound,
            at_peak: multiplying(self.phase_macs, target, clock_hz),
            at_hifi2_peak: multiplying(hifi2_macs, target, clock_hz),
        }
    }
}
