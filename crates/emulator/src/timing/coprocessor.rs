//! The Tensix coprocessor. A latency runs from an instruction's last cycle until its unit is idle.
//!
//! *ISA* is a page of tenstorrent/tt-isa-documentation. *Probes* are the measurements of a p150 in
//! boopdotpng/blackhole-py, `sims/probes/`.

/// Instructions that a RISC-V core can have pushed and that have not passed the wait gate. ISA
/// `PushTensixInstruction.md`.
pub const QUEUE_DEPTH: usize = 29;
/// From a push until the thread can issue the instruction. Not measured apart from the latencies below.
pub const PUSH: u64 = 3;
/// Between a `MOP` without a `REPLAY` in it and anything but another `MOP`. ISA `MOPExpander.md`; probes `FPU.md`.
pub const MOP_TRANSITION: u64 = 1;
/// From a condition being met until the wait gate opens. ISA `STALLWAIT.md`; probes `FPU.md`, 2 for each wait.
pub const GATE: u64 = 1;
/// What a `SEMWAIT` adds to that. dst-09 and dst-11: a section costs 10 cycles more than its work, or 18 if each thread
/// waits for the other.
pub const SEMAPHORE_GATE: u64 = 4;

/// `ADDDMAREG` and `MULDMAREG` within a group of four registers, and `STOREREG`. ISA `ScalarUnit.md`.
pub const SCALAR_CYCLES: u64 = 3;
/// What operands from two groups add to that. ISA `ADDDMAREG.md`.
pub const SCALAR_CROSSING: u64 = 1;
/// `CFGSHIFTMASK`; the configuration unit's other instructions take one cycle. ISA `ConfigurationUnit.md`.
pub const SHIFT_MASK_CYCLES: u64 = 2;

/// ISA `MatrixUnit.md` gives five cycles, counting the instruction's own.
pub const MATRIX_LATENCY: u64 = 4;
/// The latency of the matrix unit's instructions that only count. Probes `FPU.md`: a wait behind `SETRWC` costs 4.
pub const COUNTING_LATENCY: u64 = 2;
/// Cycles between two accumulations into one block of Dst. Probes `FPU.md`.
pub const ACCUMULATION_INTERVAL: u64 = 6;
/// Cycles for two `MOVA2D`s of eight rows. Probes `FPU.md`.
pub const MOVE_PAIR_CYCLES: u64 = 3;
/// From `MOVD2B` until an instruction can read SrcB. ISA `MOVD2B.md`.
pub const MOVE_TO_SRC: u64 = 4;
/// From a matrix instruction until another unit can reach that half of Dst. blackhole-py's `fpu_sfpu_interleave.md`:
/// five idle instructions after a burst are free.
pub const MATRIX_HOLD: u64 = 6;
/// The same from a vector load or store: seven are free. The two add up to the 12 of that page's `2 + 12/b`.
pub const VECTOR_HOLD: u64 = 8;
/// From the matrix unit's last use of a Src bank until an unpacker may write it. Probes `UNPACK.md`: a bank with one
/// face goes round in 15.2, of which the face takes 4, the wait 1 and [`HAND_OVER`] 6.
pub const BANK_RELEASE: u64 = 4;

/// ISA `VectorUnit.md`: the slowest results take two cycles.
pub const VECTOR_LATENCY: u64 = 2;

/// Cycles for which `UNPACR` holds its thread. ISA `UNPACR_Regular.md`; probes `UNPACK.md`.
pub const UNPACK_ISSUE: u64 = 2;
/// The rate of each unpacker, shared exponents included. Probes `UNPACK.md`.
pub const UNPACK_BYTES_PER_CYCLE: u64 = 128;
/// How much of that goes on shared exponents, which are not written to Src and so do not wait for its bank. The
/// vendor's `GEMM_FLOPS.md`: at LoFi, bfp8_b is as fast as bfp4_b (gemm-05 and -17).
pub const UNPACK_EXPONENTS: u64 = 1;
/// What fp32 adds to an unpack. Probes `UNPACK.md`: 33 for a tile.
pub const UNPACK_NARROWING: u64 = 1;
/// From `UNPACR` until its first values are ready for Src. It does not wait for the bank: in the probes' `UNPACK.md`
/// an unpack ends 18 sooner after a bank's release than after its own issue.
pub const UNPACK_FETCH: u64 = 20;
/// From an unpacker's last write until the matrix unit has the bank. Probes `FPU.md`: 8 from `UNPACR_NOP`, which takes
/// one cycle, to the instruction behind a wait.
pub const HAND_OVER: u64 = 6;
/// Rows of 16 values that an unpacker gives in a cycle while the other is at work too. unpack-06 measures that for fp8.
/// It is taken to hold for bfp8_b too, which is the slower reading.
pub const PAIRED_ROWS_PER_CYCLE: u64 = 4;
/// How much longer an unpack takes while a NoC link reads or writes L1 at its full rate. Probes `UNPACK.md`: 16 becomes
/// 28 to 30.5, and no more if the link does both.
pub const UNPACK_PERCENT: u64 = 88;
/// The full rate of a NoC link. ISA `NoC/README.md`.
pub const CONTENDING_BYTES_PER_CYCLE: u64 = 64;

/// The packer's rate, in bytes of the wider of the intermediate and the output format. Probes `PACK.md`: 34 for an fp32
/// tile, 18 for bf16.
pub const PACK_BYTES_PER_CYCLE: u64 = 128;
/// What `last` adds, by the same figures.
pub const PACK_FLUSH: u64 = 2;
/// What shared exponents add to that. Probes `PACK.md`, raw results: 35 for fp32 to bfp8_b.
pub const PACK_EXPONENT_FLUSH: u64 = 1;
/// Probes `PACK.md`, raw results: 19 to 23 from the last push until the RISC-V core sees the packer idle.
pub const PACK_LATENCY: u64 = 19;
/// How much longer a pack takes while a NoC link writes L1 at its full rate. pack_more-02.
pub const PACK_PERCENT_FOR_WRITES: u64 = 4;
/// What reading adds to that. Probes `PACK.md`: up to 7 cycles in 34 for both.
pub const PACK_PERCENT_FOR_READS: u64 = 16;
/// A pack that accumulates both reads and writes L1, and loses twice as much. pack_more-05.
pub const ACCUMULATING_FACTOR: u64 = 2;
