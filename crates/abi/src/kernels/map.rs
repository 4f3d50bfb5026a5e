//! Element-wise chains.

use super::{DST_SLOTS, RingLayout, Steps, Tensor};

shared! {
    /// Slots in the input ring of `map`.
    pub const MAP_SLOTS: u32 = 4;

    /// Runs `steps` on the first operand.
    pub struct MapArgs {
        /// One that is shorter than the result along an axis repeats along it.
        pub operands: [Tensor; DST_SLOTS as usize],
        /// How many are used.
        pub operand_count: u32,
        /// The result.
        pub out: Tensor,
        /// Result tiles that pass through Dst together.
        pub batch: u32,
        /// Whether each row of tiles in `out` is the sum over an even share of the first operand's.
        pub sums: u32,
        /// If not zero: the first operand's last tiles have this many rows, and the rest is read as zeros.
        pub ragged_rows: u32,
        /// The chain.
        pub steps: Steps,
        /// Each slot has `batch` fp32 tiles of room for each operand.
        pub input_ring: RingLayout,
        /// Each slot holds a batch.
        pub out_ring: RingLayout,
    }
}
