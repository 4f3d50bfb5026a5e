//! A kernel's scratch memory: its circular buffers and other room at the start of each core's arena.

use lensing_chip::abi::Kernel;
use lensing_chip::abi::kernels::CircularBuffer;
use lensing_chip::abi::l1::ARENA_START;

use crate::error::Result;
use crate::ir::{Launch, LaunchBuilder, Program, Value};
use crate::target::ARENA_BYTES;

/// Reads from DRAM must keep their address modulo this.
pub const ALIGNMENT: usize = 64;
/// The most that one kernel may use.
const MAX_BYTES: usize = 832 * 1024;

/// Hands out scratch memory.
#[derive(Clone, Copy, Default)]
pub struct Scratch {
    pub used: usize,
}

impl Scratch {
    /// One in which all before `address` is taken, for a second use of what follows.
    pub fn up_to(address: u32) -> Self {
        Self {
            used: (address - ARENA_START) as usize,
        }
    }

    /// The address of `bytes` further bytes.
    pub fn take(&mut self, bytes: usize) -> u32 {
        let address = ARENA_START as usize + self.used;
        self.used += bytes.next_multiple_of(ALIGNMENT);
        address as u32
    }

    pub fn circular_buffer(&mut self, slots: usize, slot_bytes: usize) -> CircularBuffer {
        CircularBuffer {
            address: self.take(slots * slot_bytes),
            slot_bytes: slot_bytes as u32,
            slots: slots as u32,
        }
    }

    pub fn fits(&self) -> bool {
        self.used <= MAX_BYTES
    }

    /// Fails unless it fits. `what` names the size that the need grows with.
    pub fn check(&self, program: &Program<Launch>, what: impl FnOnce() -> String) -> Result<()> {
        if self.fits() {
            return Ok(());
        }
        let needed = self.used.div_ceil(1024);
        let limit = MAX_BYTES / 1024;
        Err(program.unsupported(format!(
            "{} needs {needed} KiB of each core's L1, and a kernel has {limit}",
            what()
        )))
    }
}

impl Program<Launch> {
    /// Starts a launch in the current layer.
    pub fn launch<K: Kernel>(&self, args: K, scratch: Scratch) -> LaunchBuilder<K> {
        LaunchBuilder::new(self.layer.clone(), args, scratch.used)
    }

    pub fn push<K: Kernel>(&mut self, launch: LaunchBuilder<K>) {
        self.items.push(launch.finish());
    }

    /// The scratch memory that a kernel can take and still leave room in L1 for `values`, for
    /// results of `result_bytes` in all, and for some other tensors.
    pub fn scratch_budget(&self, values: &[Value], result_bytes: usize) -> usize {
        const MIN_BUDGET: usize = 384 * 1024;
        // A tensor that outlives several kernels must lie beyond the scratch memory of each.
        const MAX_BUDGET: usize = 736 * 1024;
        const OTHER_TENSORS: usize = 112 * 1024;
        if self.streams_weights {
            return MIN_BUDGET;
        }
        let cores = self.target.worker_cores();
        let tensors = values.iter().map(|value| &self.tensors[value.id]);
        let intermediate = tensors.filter(|tensor| tensor.is_intermediate());
        let operands: usize = intermediate
            .map(|tensor| tensor.bytes_per_bank(cores))
            .sum();
        let taken = operands + result_bytes.div_ceil(cores) + OTHER_TENSORS;
        ARENA_BYTES
            .saturating_sub(taken)
            .clamp(MIN_BUDGET, MAX_BUDGET)
    }
}
