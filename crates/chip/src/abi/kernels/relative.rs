//! Biases by the distance between a query and a key.

use super::elementwise::FusedOps;
use super::{CircularBuffer, Tensor};

shared! {
    /// Phases in each product: HiFi3 reads all that counts of two bf16 operands.
    pub const RELATIVE_PHASES: u32 = 3;

    /// For each head, `rotate(queries * forward, twiddles) * inverse`. All tensors are bf16.
    pub struct RelativeArgs {
        /// Heads side by side, each of whole tiles.
        pub queries: Tensor,
        /// One row of pages: the tiles of `forward` in row-major order, and then those of `inverse`.
        pub transforms: Tensor,
        /// A table of RoPE as wide as a head's spectrum, which is an even number of tiles. Its rows repeat.
        pub twiddles: Tensor,
        /// The result, with its heads side by side.
        pub out: Tensor,
        /// Number of heads.
        pub heads: u32,
        /// The rotation, by operand 1.
        pub rotation: FusedOps,
        /// One slot for `transforms`.
        pub transforms_cb: CircularBuffer,
        /// A row of tiles of `twiddles` in each slot.
        pub twiddles_cb: CircularBuffer,
        /// A head's tiles in each slot.
        pub queries_cb: CircularBuffer,
        /// Two slots, each for a head's rotated spectrum.
        pub spectra_cb: CircularBuffer,
        /// A head's tiles of the result in each slot.
        pub out_cb: CircularBuffer,
    }
}
