//! Matmuls and convolutions.

use super::{CircularBuffer, FusedOps, Tensor, TileFormat};

shared! {
    /// Slots in [`MatmulArgs::operand_cb`].
    pub const OPERAND_SLOTS: u32 = 2;

    /// Slots of [`MatmulArgs::b_cb`], from the first on, that may be filled during the launch before.
    pub const PREFETCHED_SLOTS: u32 = 2;

    /// Matmuls with the same `a` that one launch can do.
    pub const MAX_MATMULS: u32 = 3;
    /// An image that is read in halo blocks has a multiple of this many pixels in a row.
    pub const HALO_WIDTH_MULTIPLE: u32 = 8;

    /// What each matmul of a launch has to itself. All have the same sizes and formats.
    pub struct MatmulMember {
        /// The right-hand matrix. A page may hold several tiles that follow each other in K.
        pub b: Tensor,
        /// If present, one row of tiles whose rows are all equal.
        pub bias: Tensor,
        /// The result.
        pub out: Tensor,
    }

    /// A convolution that keeps the extent of its image. K has all taps of one tile of channels, then
    /// those of the next.
    pub struct MatmulHalo {
        /// Rows of pixels.
        pub height: u32,
        /// Pixels in a row: at least half a tile's worth.
        pub width: u32,
        /// Taps along each axis of the filter: an odd number. Zero stands for no such convolution.
        pub kernel: u32,
        /// The room for each strip of a halo block in a slot of `a_cb`: a multiple of a tile's size.
        pub strip_bytes: u32,
    }

    /// How a matmul is cut up. Sizes are in tiles.
    pub struct MatmulSplit {
        /// Rows of the result.
        pub rows: u32,
        /// Columns of the result.
        pub cols: u32,
        /// The dimension that `a` and `b` share.
        pub k: u32,
        /// Number of matmuls.
        pub matmuls: u32,
        /// How many of them, from the first on, have the operand and the epilogue.
        pub with_epilogue: u32,
        /// Rows of the grid that compute, below the first.
        pub grid_rows: u32,
        /// Columns of the grid that take part: a whole number of teams.
        pub grid_cols: u32,
        /// Neighbours in a row of the grid that share their rows of the result, and so their rows of `a`.
        pub team: u32,
        /// Blocks into which a core cuts its rows of the result.
        pub row_blocks: u32,
        /// Blocks into which it cuts its columns.
        pub col_blocks: u32,
        /// Length of the first K-block.
        pub first_k_block: u32,
        /// Length of each further K-block.
        pub k_block: u32,
        /// Columns that pass through Dst together.
        pub subblock: u32,
        /// Rows whose K-blocks are fetched together.
        pub burst: u32,
    }

    /// `out = epilogue(a b + bias + operand)`.
    pub struct MatmulArgs {
        /// The left-hand matrix.
        pub a: Tensor,
        /// If present, a page for each row of tiles and each tap: `a` stands for the taps' rows side by side.
        pub indices: Tensor,
        /// If present, `a` is an image, and no `indices` are needed.
        pub halo: MatmulHalo,
        /// Each matmul's `b`, bias and result.
        pub matmuls: [MatmulMember; MAX_MATMULS as usize],
        /// If present, an addend or operand 1 of the epilogue. It repeats if it is smaller than the result.
        pub operand: Tensor,
        /// Who computes what.
        pub split: MatmulSplit,
        /// Whether each core reads `a` for itself, starting with the shard that it holds.
        pub pulls_a: u32,
        /// If not zero: the last tiles of `a` have this many columns, and the rest is read as zeros.
        pub ragged_k: u32,
        /// Whether `b` has a row for each column of the result.
        pub transposed: u32,
        /// So many of `operand`'s last rows do not repeat, and serve the result's last rows.
        pub operand_tail: u32,
        /// Whether `operand` is an addend.
        pub adds_operand: u32,
        /// Fidelity phases, from 1 for LoFi to 4 for HiFi4.
        pub phases: u32,
        /// Format of the partial sums between K-blocks.
        pub partials_format: TileFormat,
        /// The epilogue.
        pub epilogue: FusedOps,
        /// In each slot a K-block of one row, or of a halo block.
        pub a_cb: CircularBuffer,
        /// Two slots or more, each for a K-block of one subblock and its bias.
        pub b_cb: CircularBuffer,
        /// A block's rows of one subblock of `operand` in each slot.
        pub operand_cb: CircularBuffer,
        /// One slot for a block's partial sums, if there is more than one K-block.
        pub partials_cb: CircularBuffer,
        /// One row of one subblock in each slot, with room for all of a block's rows.
        pub out_cb: CircularBuffer,
        /// Room for a block's pages of `indices`.
        pub index_scratch: u32,
        /// A bounce buffer for one row of a K-block.
        pub bounce: u32,
    }
}
