//! What a device reports of a timed run.

use std::time::Duration;

use crate::PlannedOp;

/// Says which ops of a plan are to run.
pub type Selection<'a> = &'a dyn Fn(&PlannedOp) -> bool;

/// A run, in the device's time.
#[derive(Clone, Debug, Default)]
pub struct TimedRun {
    /// Sending the inputs.
    pub upload: Duration,
    /// From the doorbell to the completion.
    pub replay: Duration,
    /// Fetching the results.
    pub download: Duration,
    /// The ops that ran on the device, in order.
    pub ops: Vec<TimedOp>,
}

/// One op of a [`TimedRun`].
#[derive(Clone, Debug)]
pub struct TimedOp {
    /// What it is.
    pub plan: PlannedOp,
    /// From its start to that of the next.
    pub time: Duration,
    /// If it did not run: how many ops before it lies the one whose time it has.
    pub repeats: Option<usize>,
    /// The least that the device's peak rates allow.
    pub roofline: Duration,
    /// Which rate sets that.
    pub bound: &'static str,
    /// The least that its multiplications would take at their own fidelity.
    pub at_peak: Duration,
    /// The least that they would take at HiFi2.
    pub at_hifi2_peak: Duration,
}
