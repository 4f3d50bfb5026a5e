//! All that the compiler knows of a device.

use lensing_chip::abi::l1::{ARENA_END, ARENA_START};
use lensing_chip::dram_ports::DramPorts;
use lensing_chip::grid::{CoreGrid, MAX_DRAM_BANKS};
use lensing_runtime::Device;

use crate::Precision;

/// The L1 that a kernel's scratch memory and the tensors share on each core.
pub const ARENA_BYTES: usize = (ARENA_END - ARENA_START) as usize;

/// How a backend computes and places tensors.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// The precision of scopes that ask for no other.
    pub precision: Precision,
    /// For tests: padding holds NaN, and guard bytes after every tensor are checked after each run.
    pub guarded: bool,
    /// For tests: every tensor goes to DRAM, as if L1 were full.
    pub spilled: bool,
    /// For tests and predictions: if not zero, attention redoes one query tile in this many, as if it had overflowed.
    pub redo_period: u32,
}

/// The card that a graph is compiled for, and how.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    /// The Tensix cores.
    pub grid: CoreGrid,
    /// The number of DRAM banks.
    pub dram_banks: usize,
    /// The port of each bank that each NoC uses.
    pub dram_ports: DramPorts,
    /// Whether kernels may use `SFPLOADMACRO`.
    pub has_load_macro: bool,
    /// The precision, and the switches for tests.
    pub options: Options,
}

impl Target {
    /// A p150 with 120 Tensix cores.
    pub fn p150(options: Options) -> Self {
        Self {
            grid: CoreGrid::P150,
            dram_banks: MAX_DRAM_BANKS as usize,
            dram_ports: DramPorts::P150,
            has_load_macro: true,
            options,
        }
    }

    /// The card that `device` drives.
    pub fn of(device: &Device, options: Options) -> Self {
        Self {
            grid: device.grid(),
            dram_banks: device.dram_banks() as usize,
            dram_ports: device.dram_ports(),
            has_load_macro: device.uses_load_macros() == Some(true),
            options,
        }
    }

    pub(crate) fn cores(&self) -> usize {
        self.grid.cores() as usize
    }

    /// The number of [`workers`].
    pub(crate) fn worker_cores(&self) -> usize {
        workers(self.grid).cores() as usize
    }

    /// What fills the padding of matrices from the host. No result may depend on it.
    pub(crate) fn padding(&self) -> f32 {
        if self.options.guarded { f32::NAN } else { 0.0 }
    }
}

/// The cores that multiply and that hold shards: all but the first row, which feeds them weights.
pub fn workers(grid: CoreGrid) -> CoreGrid {
    CoreGrid {
        rows: grid.rows - 1,
        ..grid
    }
}
