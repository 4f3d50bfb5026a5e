//! Norms over each row.

use super::{RingLayout, Tensor};

shared! {
    /// Tiles of a row in one slot of a ring.
    pub const NORM_CHUNK: u32 = 6;
    /// Columns of tiles whose weights and biases fill one tile of parameters.
    pub const NORM_COLS_PER_PARAMETER_TILE: u32 = 4;

    /// `(x - mean) / sqrt(variance + epsilon) * weight + bias`. Scalars are the bits of floats.
    pub struct NormArgs {
        /// The input.
        pub x: Tensor,
        /// One row of tiles. Each column of `x`'s tiles has four rows of its weights and then four of its biases.
        pub parameters: Tensor,
        /// The result.
        pub out: Tensor,
        /// If not zero, the number of columns in the last tile of a row.
        pub ragged_cols: u32,
        /// What makes the mean of a row's sum; zero for RMS norm.
        pub mean_factor: u32,
        /// What makes the mean of its sum of squares.
        pub square_factor: u32,
        /// Added to the variance.
        pub epsilon: u32,
        /// Chunks of `x`.
        pub input_ring: RingLayout,
        /// One slot for all parameters.
        pub parameters_ring: RingLayout,
        /// Chunks of the result.
        pub out_ring: RingLayout,
    }
}
