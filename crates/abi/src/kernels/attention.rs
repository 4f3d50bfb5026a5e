//! Streaming attention.

use super::{RingLayout, Tensor};

shared! {
    /// `softmax(scale (q kᵀ + query_bias key_placesᵀ + key_mask + table)) v` for each head and window.
    ///
    /// All tensors are bf16, and every head and window starts a tile. Sizes are in tiles.
    pub struct AttentionArgs {
        /// The queries.
        pub q: Tensor,
        /// The keys.
        pub k: Tensor,
        /// The values.
        pub v: Tensor,
        /// If present, further columns for each head of the queries.
        pub query_bias: Tensor,
        /// The columns that those meet, for one window's keys and every head.
        pub key_places: Tensor,
        /// If present, one row of tiles whose rows are all equal, for one window or for all.
        pub key_mask: Tensor,
        /// If present, a tile for each query tile and key tile of a window, for one head or for each in turn.
        pub table: Tensor,
        /// A tile of ones.
        pub ones: Tensor,
        /// The result.
        pub out: Tensor,
        /// Number of windows.
        pub windows: u32,
        /// Heads in the queries.
        pub heads: u32,
        /// How many of them share a head of the keys and values.
        pub heads_per_kv: u32,
        /// Width of a head.
        pub head_tiles: u32,
        /// Queries in a window.
        pub query_tiles: u32,
        /// Keys in a window.
        pub key_tiles: u32,
        /// If not zero: a window's last key tile has this many keys, and the mask hides the rest.
        pub ragged_keys: u32,
        /// The bits of the factor that turns a score into 256 times a power of two.
        pub scale: u32,
        /// The bits of a factor on the result.
        pub gain: u32,
        /// Fidelity phases for the scores.
        pub score_phases: u32,
        /// Fidelity phases for the values.
        pub value_phases: u32,
        /// Blocks of queries.
        pub queries_ring: RingLayout,
        /// Chunks of keys, with their masks.
        pub keys_ring: RingLayout,
        /// Chunks of values, with the ones.
        pub values_ring: RingLayout,
        /// Two slots, for one query tile's weights of one chunk.
        pub weights_ring: RingLayout,
        /// One slot, for a block's weighted values and total weights in fp32.
        pub totals: RingLayout,
        /// Results of one query tile.
        pub out_ring: RingLayout,
    }
}
