//! Copying single elements by a table.

use super::Tensor;

shared! {
    /// Bytes that are fetched for an element: the least that a read from DRAM can place at will.
    pub const SHUFFLE_LINE_BYTES: u32 = 64;

    /// The L1 of one core that shuffles.
    pub struct ShuffleScratch {
        /// One page of the table.
        pub entries: u32,
        /// A line for each entry.
        pub lines: u32,
        /// One tile of the result.
        pub tile: u32,
    }

    /// Fills `out` with the listed elements.
    pub struct ShuffleArgs {
        /// One or two tensors in the format of the result.
        pub sources: [Tensor; 2],
        /// For each value of `out` in storage order, the place of its source in storage order.
        pub table: Tensor,
        /// The result.
        pub out: Tensor,
        /// For B and for NC.
        pub scratch: [ShuffleScratch; 2],
    }
}
