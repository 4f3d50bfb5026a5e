//! Moving and adding columns with the matrix unit.

use super::elementwise::FusedOps;
use super::{CircularBuffer, Tensor};

shared! {
    /// The `to` of a step whose sum goes on in the next.
    pub const SUM_GOES_ON: u32 = 0;
    /// The `to` of a step that completes the result's next tiles.
    pub const SUM_IS_RESULT: u32 = 1;
    /// The `selectors` of a step that adds its tiles as they are.
    pub const NO_SELECTORS: u32 = 0;

    /// The start of a recipe. Its reads follow, and then its steps.
    pub struct SpreadRecipe {
        /// Number of reads.
        pub reads: u32,
        /// Number of steps.
        pub steps: u32,
    }

    /// A tile to fetch.
    pub struct SpreadRead {
        /// Which of the sources.
        pub source: u32,
        /// Its page there.
        pub page: u32,
        /// Its address in L1.
        pub to: u32,
    }

    /// One term of some neighbouring tiles: a tile times a run of selectors, or a run of tiles.
    pub struct SpreadStep {
        /// The address of the tile, or of the run.
        pub tiles: u32,
        /// The address of the selectors.
        pub selectors: u32,
        /// Tiles in the run.
        pub count: u32,
        /// Where the sum is kept for later steps.
        pub to: u32,
        /// Whether it needs the last sum that was kept.
        pub waits: u32,
        /// Whether the sum that it completes passes through `ops`.
        pub has_ops: u32,
    }

    /// Each row of the result's tiles follows a recipe. Selectors are bfp8, and all else is bf16.
    pub struct SpreadArgs {
        /// Two matrices, and the selectors that only some rows need.
        pub sources: [Tensor; 3],
        /// A page for each row of tiles in `out`.
        pub recipes: Tensor,
        /// One row of tiles: the selectors that every row needs.
        pub selectors: Tensor,
        /// The result.
        pub out: Tensor,
        /// What is done to some sums.
        pub ops: FusedOps,
        /// One slot for a recipe. What it fetches is kept for as long.
        pub recipe_cb: CircularBuffer,
        /// One slot for `selectors`.
        pub selectors_cb: CircularBuffer,
        /// As many tiles of the result in each slot as half of Dst holds.
        pub out_cb: CircularBuffer,
    }
}
