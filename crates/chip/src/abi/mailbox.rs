//! How the host starts work, how cores keep in step, and how a core shows where it is.
//!
//! Core 0 is the *leader*, the only one that the host rings and the only one that touches host memory. The first core
//! of each column is its *head*. Commands are numbered from 1 since boot; that number is the *epoch*.

use crate::grid::{self, CoreGrid};

shared! {
    /// RISC-V cores in a Tensix core.
    pub const RISCS: u32 = 5;
    /// The most Tensix cores that a chip has.
    pub const MAX_CORES: u32 = CoreGrid::FULL.cores();
    /// The most in a row of the grid.
    pub const MAX_GRID_COLS: u32 = CoreGrid::FULL.cols;
    /// The most DRAM banks that a chip has.
    pub const MAX_BANKS: u32 = grid::MAX_DRAM_BANKS;
    /// What the host puts in [`RiscStatus::finished`] before a RISC-V core starts, which then puts 0 there.
    pub const NOT_BOOTED: u32 = u32::MAX;
    /// Shows that a [`Mailbox`] is one of this layout, and not what another program left. Its last byte is a version.
    pub const SIGNATURE: u32 = u32::from_be_bytes(*b"LNS2");
    /// Tells [`Mailbox::out_of_range`] from zero, whatever the epoch.
    pub const REPORTED: u32 = 1 << 31;
    /// Offset in the host buffer of the word in which the leader counts finished jobs.
    pub const HOST_COMPLETION: u32 = 0;
    /// Offset in the host buffer of downloaded bytes.
    pub const HOST_DATA: u32 = 4096;
    /// The most bytes that one download moves.
    pub const DOWNLOAD_BYTES: u32 = (1 << 20) - HOST_DATA;

    /// Where a core is, and in what grid.
    pub struct Place {
        /// The core's column.
        pub col: u32,
        /// The core's row.
        pub row: u32,
        /// `row * cols + col`.
        pub index: u32,
        /// Columns in the grid.
        pub cols: u32,
        /// Rows in the grid.
        pub rows: u32,
        /// Cores in the grid. Custom kernels know this field by its name, as `self.tiles`.
        pub tiles: u32,
        /// DRAM banks on the card.
        pub banks: u32,
    }

    /// What the host tells a core before it starts.
    pub struct Identity {
        /// Where it is.
        pub place: Place,
        /// Not zero if another program may have left state in the coprocessor. A simulator that starts afresh may
        /// refuse what clears it.
        pub may_be_used: u32,
        /// What such a core leaves in [`UNIT_CLOCK_GATING`](crate::memory_map::UNIT_CLOCK_GATING).
        pub unit_gates: u32,
        /// The node of the PCIe controller.
        pub host_node: u32,
        /// The NoC address of the host buffer, low word first.
        pub host_address: [u32; 2],
        /// For each NoC, the node of each DRAM bank.
        pub bank_nodes: [[u32; MAX_BANKS as usize]; 2],
        /// The node of each core, two to a word.
        pub core_nodes: [u32; MAX_CORES as usize / 2],
    }

    /// What a [`Job`] asks for.
    pub enum JobKind {
        /// Every core runs `count` commands, which are pages interleaved over the banks from `address`.
        Replay = 0,
        /// The leader copies `runs` runs of `count` bytes from each bank in turn to the host buffer, through its arena.
        Download = 1,
    }

    /// A request from the host.
    pub struct Job {
        /// What to do.
        pub kind: JobKind,
        /// An address in DRAM.
        pub address: u32,
        /// How much; never zero.
        pub count: u32,
        /// For a replay, the commands that are left out at the start.
        pub first: u32,
        /// For a download, the runs in each bank. The first is at `address`.
        pub runs: u32,
        /// From the start of one run to that of the next.
        pub stride: u32,
        /// Fills the line.
        pub unused: [u32; 2],
    }

    /// A word with a 16-byte line to itself, as the NoC needs.
    pub struct Signal {
        /// The word.
        pub value: u32,
        /// Fills the line.
        pub unused: [u32; 3],
    }

    /// How far one RISC-V core has got.
    pub struct RiscStatus {
        /// The last epoch whose part it has finished.
        pub finished: u32,
        /// The address of the word that its kernel waits on, or zero.
        pub awaited_address: u32,
        /// The value that it waits for.
        pub awaited_value: u32,
        /// On B: the core's timer when all five had finished the last command.
        pub finished_at: u32,
    }

    /// The firmware's words on a core.
    pub struct Mailbox {
        /// Holds [`SIGNATURE`].
        pub signature: Signal,
        /// On the leader: the driver sets it when the host's process has ended, and the host buffer with it.
        pub orphaned: Signal,
        /// On the leader: counts the jobs that it has finished.
        pub completed: Signal,
        /// On a head: the current job.
        pub job: Job,
        /// On a head: counts the jobs that it has been given.
        pub doorbell: Signal,
        /// The last epoch that this core has started, and so the command that it is in.
        pub released: Signal,
        /// On a head: counts the commands that the other cores of its column have finished.
        pub cores_arrived: Signal,
        /// On a head: counts the commands that whole columns have finished.
        pub columns_arrived: Signal,
        /// For each NoC, the source of a one-word write.
        pub outgoing: [Signal; 2],
        /// For each NoC, where the replies to atomics land.
        pub replies: [Signal; 2],
        /// Each RISC-V core's progress.
        pub riscs: [RiscStatus; RISCS as usize],
        /// For each NoC, the pages of the running stream of weights among which it owes none.
        pub pages_landed: [Signal; 2],
        /// Counts the pages that the core is done with.
        pub pages_used: Signal,
        /// On the leader: zero, or [`REPORTED`] with the epoch of a command that met values beyond its kernel's range.
        pub out_of_range: Signal,
    }
}
