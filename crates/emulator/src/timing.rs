//! Every latency and rate of the clock, in cycles and bytes.
//!
//! They are plausible, from the ISA documentation and from others' measurements. None is calibrated against a card.

use std::num::NonZero;

/// The default for [`Options::window`](crate::chip::Options::window).
pub const WINDOW: NonZero<u64> = NonZero::new(2048).unwrap();

/// The RISC-V cores, beyond one cycle an instruction.
pub mod core {
    pub const MULTIPLY: u64 = 1;
    pub const DIVIDE: u64 = 16;
    pub const TAKEN_JUMP: u64 = 1;
    /// From a load to the first use of its value.
    pub const LOCAL_LOAD: u64 = 2;
    pub const L1_LOAD: u64 = 8;
    pub const REGISTER_LOAD: u64 = 7;
    pub const L1_STORE: u64 = 1;
    /// From a push until the Tensix thread can issue the instruction.
    pub const PUSH: u64 = 3;
}

/// The Tensix coprocessor. A latency is from an instruction's last cycle until its unit is idle.
pub mod tensix {
    /// Instructions that wait between a core and its thread.
    pub const QUEUE_DEPTH: usize = 32;
    /// From a condition being met until the wait gate opens.
    pub const GATE: u64 = 1;
    pub const SCALAR_LATENCY: u64 = 2;
    pub const MATRIX_LATENCY: u64 = 5;
    /// Between two accumulations into one block of Dst.
    pub const ACCUMULATION_INTERVAL: u64 = 6;
    /// From the matrix unit's last use of a Src bank until an unpacker may write it.
    pub const BANK_RELEASE: u64 = 3;
    pub const VECTOR_LATENCY: u64 = 2;
    pub const UNPACK_BYTES_PER_CYCLE: u64 = 128;
    pub const UNPACK_LATENCY: u64 = 8;
    pub const PACK_ROWS_PER_CYCLE: u64 = 2;
    pub const PACK_LATENCY: u64 = 12;
}

/// The NoCs. Only a transfer's two ends are contended, and not the links between them.
pub mod noc {
    pub const BYTES_PER_CYCLE: u64 = 64;
    pub const HOP: u64 = 9;
    /// To get onto a NoC and off it again.
    pub const ENTRY_AND_EXIT: u64 = 30;
    /// What a DRAM bank adds to a request.
    pub const DRAM_LATENCY: u64 = 220;
    pub const DRAM_BYTES_PER_CYCLE: u64 = 47;
    /// The least time for which a request occupies a DRAM bank.
    pub const DRAM_REQUEST: u64 = 8;
    pub const HOST_LATENCY: u64 = 1000;
    pub const HOST_BYTES_PER_CYCLE: u64 = 11;
}
