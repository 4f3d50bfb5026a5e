//! The address space of a Tensix core, and its five RISC-V cores.

use std::fmt;

crate::constants::constants! {
    /// Size of the Tensix core's shared memory, which starts at address 0.
    L1_BYTES = 1536 * 1024;
    /// A counter in L1 that the management firmware writes at each power request and each change of its parity. While
    /// it is odd the card draws too much power, and matmuls must slow down.
    THROTTLE = 0x10;
    /// End of the line of L1 that the management firmware owns.
    THROTTLE_END = 0x20;
    /// Start of each RISC-V core's private memory.
    LOCAL_RAM = 0xFFB0_0000;
    /// Holds each RISC-V core whose [`Risc::reset_bit`] is set.
    SOFT_RESET = 0xFFB1_21B0;
    /// The value of [`SOFT_RESET`] that holds all five RISC-V cores.
    SOFT_RESET_ALL_CORES = 0x4_7800;
    /// The bits of [`SOFT_RESET`] for the unpackers (0, 1, 7), the packers (2 to 5), and the ownership of the banks of
    /// SrcA and SrcB (15, 16). The matrix unit's bit is not among them: it can break Dst until the chip is reset.
    SOFT_RESET_UNITS = 0x1_80BF;
    /// Low word of the cycle counter.
    WALL_CLOCK = 0xFFB1_21F0;
    /// Where T0 starts; the words for T1 and T2 follow.
    T_RESET_PC = 0xFFB1_2228;
    /// One bit each for T0 to T2: use [`T_RESET_PC`].
    T_RESET_PC_ENABLE = 0xFFB1_2234;
    /// Where NC starts.
    NC_RESET_PC = 0xFFB1_2238;
    /// Bit 0: use [`NC_RESET_PC`].
    NC_RESET_PC_ENABLE = 0xFFB1_223C;
    /// Clock gating of Dst; zero turns it off.
    DST_CLOCK_GATING = 0xFFB1_2240;
    /// A bit for each block whose clock may stop while it is idle. The management firmware sets them all.
    BLOCK_CLOCK_GATING = 0xFFB1_2244;
    /// A second such bit for each of six units, the unpackers and packers among them. The NoC does not reach it.
    UNIT_CLOCK_GATING = 0xFFB1_1024;
    /// Switches for debugging, one of which changes how Dst is addressed.
    DISABLED_FEATURES = 0xFFB1_2068;
    /// The nine words that configure this thread's MOP expander.
    MOP_CONFIG = 0xFFB8_0000;
    /// This thread's Tensix general-purpose registers.
    TENSIX_GPRS = 0xFFE0_0000;
    /// A store here pushes a Tensix instruction.
    TENSIX_PUSH = 0xFFE4_0000;
    /// A load from here returns once this thread has no instruction in flight.
    TENSIX_DONE = 0xFFE8_0004;
    /// A load from here returns once this thread's MOP expander is idle.
    MOP_DONE = 0xFFE8_0008;
    /// The eight Tensix semaphores, a word each.
    TENSIX_SEMAPHORES = 0xFFE8_0020;
    /// The Tensix configuration words.
    TENSIX_CONFIG = 0xFFEF_0000;
    /// The number of the CSR with each RISC-V core's feature switches.
    CSR_FEATURES = 0x7C0;
    /// In [`CSR_FEATURES`]: every branch is expected not to be taken.
    FEATURE_NO_PREDICTION = 1 << 1;
    /// In [`CSR_FEATURES`]: turns off the RISC-V core's data cache, which is not coherent.
    FEATURE_NO_DATA_CACHE = 1 << 3;
    /// In [`CSR_FEATURES`]: stops adjacent inline Tensix instructions from fusing.
    FEATURE_NO_FUSION = 1 << 18;
    /// In [`CSR_FEATURES`]: the data cache no longer flushes itself now and then.
    FEATURE_NO_PERIODIC_FLUSH = 1 << 24;
}

/// One of the five RISC-V cores of a Tensix core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Risc {
    /// Moves data. It always starts at address 0.
    B,
    /// Moves data.
    Nc,
    /// Drives the unpackers.
    T0,
    /// Drives the matrix and vector units.
    T1,
    /// Drives the packer.
    T2,
}

impl Risc {
    /// All five, in the order of their discriminants.
    pub const ALL: [Risc; 5] = [Risc::B, Risc::Nc, Risc::T0, Risc::T1, Risc::T2];

    /// The Tensix thread that this RISC-V core feeds.
    pub const fn thread(self) -> Option<u32> {
        match self {
            Risc::B | Risc::Nc => None,
            Risc::T0 => Some(0),
            Risc::T1 => Some(1),
            Risc::T2 => Some(2),
        }
    }

    /// This RISC-V core's bit in [`SOFT_RESET`].
    pub const fn reset_bit(self) -> u32 {
        match self {
            Risc::B => 1 << 11,
            Risc::T0 => 1 << 12,
            Risc::T1 => 1 << 13,
            Risc::T2 => 1 << 14,
            Risc::Nc => 1 << 18,
        }
    }

    /// Where this RISC-V core starts unless a register says otherwise.
    pub const fn default_start(self) -> u32 {
        [0, 0x1_2000, 0x6000, 0xA000, 0xE000][self as usize]
    }

    /// The register that holds this RISC-V core's start address.
    pub const fn reset_pc_register(self) -> Option<u32> {
        match (self, self.thread()) {
            (_, Some(thread)) => Some(T_RESET_PC + 4 * thread),
            (Risc::Nc, _) => Some(NC_RESET_PC),
            _ => None,
        }
    }

    /// Size of this RISC-V core's memory at [`LOCAL_RAM`].
    pub const fn local_ram_bytes(self) -> u32 {
        if self.thread().is_some() { 4096 } else { 8192 }
    }
}

impl fmt::Display for Risc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["B", "NC", "T0", "T1", "T2"][*self as usize])
    }
}
