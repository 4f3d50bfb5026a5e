//! Streaming attention.

use super::{CircularBuffer, Tensor};

shared! {
    /// Key tiles in a slot of the circular buffers of keys and of values.
    pub const KEY_CHUNK: u32 = 6;
    /// Fidelity phases for the scores: HiFi2, since their errors are exponentiated.
    pub const SCORE_PHASES: u32 = 2;
    /// The exponential counts in this many steps from one power of two to the next.
    pub const STEPS_PER_DOUBLING: u32 = 256;

    /// Four rows of a query tile's total weights, which follow its result in its slot or lie in its padding.
    pub const MARK_BYTES: u32 = 128;
    /// The bf16 bits of 2¹⁰⁰. A total from this size on marks a query tile whose scores left the exponential's range.
    pub const OVERFLOW_MARK: u32 = (127 + 100) << 7;

    /// How scores become weights.
    pub enum Exponential {
        /// Within 0.53%, of scores that it first multiplies by the scale.
        Scaling = 0,
        /// The same of scores that already count in its steps, which takes a fifth less time.
        Curved = 1,
        /// Within 3% of such scores, by straight lines between the powers of two, which takes two fifths less.
        Straight = 2,
    }

    /// The extents of an attention, and how they are cut up. Sizes are in tiles.
    pub struct AttentionSplit {
        /// Number of windows.
        pub windows: u32,
        /// Heads in the queries.
        pub heads: u32,
        /// How many of them share a head of the keys and values.
        pub heads_per_kv: u32,
        /// Width of a head.
        pub head_tiles: u32,
        /// Width of a head's values. It is `head_tiles`, unless there is only one head.
        pub value_tiles: u32,
        /// Width of a query or a key: the head, and the columns of the bias.
        pub qk_tiles: u32,
        /// Queries in a window.
        pub query_tiles: u32,
        /// Keys in a window.
        pub key_tiles: u32,
        /// The key mask holds zeros before this.
        pub first_masked: u32,
        /// Windows that have their own part of the table, which the rest repeat; none if it is absent.
        pub table_windows: u32,
        /// Query tile `i` of a window sees no key from tile `i + seen_ahead` on. At least one.
        pub seen_ahead: u32,
        /// Its part of the table holds zeros before tile `i + clear_ahead`. The bits of a signed number.
        pub clear_ahead: u32,
        /// Parts of a head's values that are gathered apart, because Dst has no room for all.
        pub value_parts: u32,
        /// Parts of a window's keys that are gathered apart. If there are several, the result is each one's totals.
        pub key_parts: u32,
        /// The most queries that are taken together.
        pub block: u32,
        /// Keys whose weighted values are summed in Dst: a whole number of chunks.
        pub run: u32,
        /// Scores that become weights together.
        pub batch: u32,
        /// Query tiles that are in Dst together: two if each fits in a half, or else one.
        pub lanes: u32,
        /// Whether ones replace the last strip of a head's values, which is padding, to give the total weight there.
        pub sums_in_padding: u32,
        /// Whether the cores' shares are made of pairs of query tiles.
        pub takes_pairs: u32,
        /// Whether a row's offset comes from all its scores, and not from those of the first key tile.
        pub samples_all: u32,
        /// The cores before this one take no part.
        pub first_core: u32,
        /// Whether each column of the grid takes one head at a time, whose keys and values its first core multicasts.
        pub shares_keys: u32,
        /// Whether each slot of `keys_cb` always needs the same masks, which are then read only once.
        pub masks_stay: u32,
    }

    /// `softmax(scale (q kᵀ + query_bias key_placesᵀ + key_mask + table)) v` for each head and window.
    ///
    /// All tensors are bf16, and every head and window starts a tile.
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
        /// If present, the totals that the launch before has made of the keys' parts. The first round only adds them up.
        pub partials: Tensor,
        /// The result.
        pub out: Tensor,
        /// Who computes what.
        pub split: AttentionSplit,
        /// If not zero: a window's last key tile has this many keys, and the mask hides the rest.
        pub ragged_keys: u32,
        /// If not zero: a window's last query tile has this many queries, and the rest may hold anything.
        pub ragged_queries: u32,
        /// The bits of the least bf16 offset whose size is beyond the range of the exponential.
        pub offset_limit: u32,
        /// An offset from these bf16 bits on, which are positive, belongs to a query that a mask leaves no key.
        pub masked_offset: u32,
        /// The bits of what a row's largest sampled score is brought to, less one, in the first round.
        pub sample_shift: u32,
        /// The same for its largest score of all, in the second round.
        pub maximum_shift: u32,
        /// If not zero, one query tile in this many is redone whatever its scores are.
        pub redo_period: u32,
        /// Room for the spans of query tiles that the second round takes.
        pub redo_list: u32,
        /// How scores become weights.
        pub exponential: Exponential,
        /// The bits of the factor that turns a score into steps of the exponential.
        pub scale: u32,
        /// The bits of a factor on the result.
        pub gain: u32,
        /// Fidelity phases for the values: 1 for LoFi, or 2 for HiFi2.
        pub value_phases: u32,
        /// Whether the device has `SFPLOADMACRO`.
        pub with_macros: u32,
        /// Room for a tile of ones.
        pub ones: u32,
        /// Blocks of queries.
        pub queries_cb: CircularBuffer,
        /// Chunks of keys, with their masks: more than a run.
        pub keys_cb: CircularBuffer,
        /// Chunks of values, with the ones: more than a run.
        pub values_cb: CircularBuffer,
        /// One slot, with a tile for each query tile of a block: what brings each row's scores into the exponential's range.
        pub offsets_cb: CircularBuffer,
        /// One slot, for a block's weighted values and total weights in fp32.
        pub totals_cb: CircularBuffer,
        /// All of `partials` for one query tile in each slot. It takes the room that the second round has for its keys.
        pub partials_cb: CircularBuffer,
        /// Results of one query tile in each slot, with room for a block.
        pub out_cb: CircularBuffer,
    }
}
