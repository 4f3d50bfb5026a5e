//! Norms over each row.

use super::{CircularBuffer, Tensor};

shared! {
    /// Rows that a core normalises together: a *band*. In L1 a band's part of each strip follows that of the strip
    /// before, so a tile's worth of it spans four columns of tiles.
    pub const NORM_BAND_ROWS: u32 = 8;
    /// Tiles' worth of a band that pass through Dst together with their parameters.
    pub const NORM_CHUNK: u32 = 2;

    /// The scratch memory of a norm in which each core keeps its shard. It has room for all rows of that, in bf16.
    pub struct NormShards {
        /// The cores that share a row, or zero for a norm in bands.
        pub team: u32,
        /// The shard, in case the input or the result lies elsewhere.
        pub copy: u32,
        /// For each row of tiles, a tile of sums from each member.
        pub sums: u32,
        /// For each row of tiles, a tile of scales and one of shifts.
        pub factors: u32,
        /// One tile, which adds up the sums.
        pub selector: u32,
    }

    /// `(x - mean) / sqrt(variance + epsilon) * weight + bias`. Scalars are the bits of floats.
    pub struct NormArgs {
        /// The input.
        pub x: Tensor,
        /// If present, one row of tiles, laid out as a band whose first four rows are the weights and whose others are
        /// the biases.
        pub parameters: Tensor,
        /// The result.
        pub out: Tensor,
        /// If it has a team, the bands and the circular buffers play no part, and each sum counts every value twice.
        pub shards: NormShards,
        /// Bands that are not all padding.
        pub bands: u32,
        /// Tiles' worth of a band that pass through Dst together: a power of two, and more without parameters.
        pub chunk: u32,
        /// If not zero, the number of columns in the last tile of a row.
        pub ragged_cols: u32,
        /// What makes the mean of a row's sum; zero for RMS norm.
        pub mean_factor: u32,
        /// What makes the mean of its sum of squares.
        pub square_factor: u32,
        /// Added to the variance.
        pub epsilon: u32,
        /// Whether the device has `SFPLOADMACRO`.
        pub with_macros: u32,
        /// Bands of `x`.
        pub input_cb: CircularBuffer,
        /// One slot for all parameters.
        pub parameters_cb: CircularBuffer,
        /// Chunks of the result: those of as many bands as `input_cb` holds.
        pub out_cb: CircularBuffer,
    }
}
