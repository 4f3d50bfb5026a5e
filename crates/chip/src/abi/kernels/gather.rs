//! Copying rows by a table.

use super::{TILE_SIDE, Tensor};

shared! {
    /// The entry of a table that stands for zeros.
    pub const NO_INDEX: u32 = u32::MAX;
    /// Added to an entry that refers to the second of two sources.
    pub const SECOND_SOURCE: u32 = 1 << 31;
    /// Size of the entries for one tile's rows.
    pub const INDEX_PAGE_BYTES: u32 = 4 * TILE_SIDE;
    /// How much larger a bounce buffer is than the tiles that it serves.
    pub const BOUNCE_MARGIN: u32 = 64;

    /// Where rows come from. Entry `i` means row `i % 32` of the tiles from page `i / 32 * row_pages` on.
    pub struct RowSource {
        /// One or two tensors of the same format.
        pub tensors: [Tensor; 2],
        /// Their width in tiles where entries are row numbers, or 1 where entries name pages.
        pub row_pages: u32,
    }

    /// The L1 in which B or NC gathers.
    pub struct GatherScratch {
        /// One page of entries.
        pub indices: u32,
        /// A chunk of the result.
        pub tiles: u32,
        /// As much again, and the margin.
        pub bounce: u32,
    }

    /// Fills some columns of `out` with the listed rows.
    pub struct GatherArgs {
        /// The rows.
        pub source: RowSource,
        /// A page of entries for each row of tiles that is written.
        pub indices: Tensor,
        /// The result.
        pub out: Tensor,
        /// First column of tiles that is read.
        pub source_col: u32,
        /// First page of `out` that is written.
        pub out_page: u32,
        /// Number of columns of tiles.
        pub cols: u32,
        /// So many such runs of columns follow each other in `out`, each with its own page of entries.
        pub parts: u32,
        /// How many columns B or NC builds at a time.
        pub chunk: u32,
        /// For B and for NC.
        pub scratch: [GatherScratch; 2],
    }
}
