//! The RISC-V cores, which issue one instruction a cycle. A latency is from issue to the first use of the result.

/// ISA `BabyRISCV/README.md`, EX2.
pub const MULTIPLY_LATENCY: u64 = 2;
/// A division takes this long, and more for each four bits of its dividend. BP `probes/RISCV.md`.
pub const DIVIDE: u64 = 2;
pub const DIVIDE_PER_NIBBLE: u64 = 4;
pub const MAX_DIVIDE: u64 = 33;

/// A branch is predicted to go as it last went, and an indirect jump to its last target. BP `probes/RISCV.md`.
pub const MISPREDICTION: u64 = 4;
/// There is no stack of return addresses. BP `probes/RISCV.md`, `call_ret_shared`.
pub const MISPREDICTED_RETURN: u64 = 8;

/// The steps in which fetching is counted. The chip's own line is not published.
pub const FETCH_LINE_BYTES: u32 = 64;
/// Lines of code that run at full speed. BP `probes/SFPU.md`: a loop of 514 instructions does.
pub const NEAR_LINES: u64 = 34;
/// What a jump to any other line costs. icache-04: a loop of 1,026 instructions loses 8 cycles on each pass.
pub const JUMP_MISS: u64 = 8;
/// Lines of code that stay warm. That loop is the longest that was measured, so no more is assumed.
pub const FAR_LINES: u64 = 66;
/// What a cold line costs, even when it is prefetched. icache-01 to -03: an eighth of a cycle for each instruction.
pub const COLD_LINE: u64 = 2;

/// The latencies of loads: ISA `BabyRISCV/README.md`, Load/Store Unit. This one is also that of the data cache.
pub const LOCAL_LOAD: u64 = 2;
pub const SEMAPHORE_LOAD: u64 = 3;
pub const TENSIX_LOAD: u64 = 4;
pub const REGISTER_LOAD: u64 = 7;
pub const L1_LOAD: u64 = 8;

/// Entries in the queue of stores to L1. ISA `BabyRISCV/MemoryOrdering.md`.
pub const STORE_QUEUE: u64 = 4;
/// Cycles for one entry to leave that queue. ISA `BabyRISCV/README.md`, Load/Store Unit.
pub const L1_STORE: u64 = 5;
/// From then until a load of the same word may start. BP `probes/RISCV.md`: 15 cycles for the pair.
pub const STORE_TO_LOAD: u64 = 2;
/// A fence with nothing outstanding, or an access to a CSR. BP `probes/RISCV.md`.
pub const SERIALISING: u64 = 4;

/// Hits in the data cache from one of its spontaneous flushes to the next. ISA `BabyRISCV/MemoryOrdering.md`: 0.8%.
pub const HITS_PER_FLUSH: u32 = 128;
/// Inline Tensix instructions that fuse into one cycle. ISA `BabyRISCV/README.md`, Frontend.
pub const FUSED_PUSHES: u32 = 4;
