//! Words of a command that follow from a run's inputs, so that one capture serves every length of
//! a KV cache, or of a tracker's bank.

use lensing_chip::format::TILE_SIDE;
use lensing_graph::MASKED;

use crate::tiles::tiles;

/// A word among the arguments of a launch, which the host rewrites before each replay.
#[derive(Clone, Copy, Debug)]
pub struct PatchPoint {
    pub offset: usize,
    pub value: PatchValue,
}

/// A number that the host reads off an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PatchValue {
    /// The only entry of the index input at this place among the graph's inputs.
    Index {
        input: usize,
    },
    CausalExtent(MaskInput, ExtentField),
    /// The whole tiles of zeros with which every row of a mask starts.
    UnmaskedTiles(MaskInput),
}

/// An input of the graph that is a mask with `keys` columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MaskInput {
    pub input: usize,
    pub keys: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ExtentField {
    SeenAhead,
    ClearAhead,
    /// The key tiles that attention reads in all.
    KeyTiles,
}

/// How far from the diagonal a mask lets queries see, in tiles, as `AttentionSplit` takes it.
struct CausalExtent {
    seen_ahead: usize,
    clear_ahead: isize,
}

fn unmasked_tiles(mask: &[f32]) -> usize {
    mask.iter().take_while(|&&value| value == 0.0).count() / TILE_SIDE
}

impl CausalExtent {
    fn of(mask: &[f32], keys: usize) -> Self {
        let mut seen_ahead = 1;
        let mut clear_ahead = isize::MAX;
        for (query, row) in mask.chunks(keys).enumerate() {
            let diagonal = query / TILE_SIDE;
            let last_seen = row.iter().rposition(|&value| value > MASKED);
            let seen = last_seen.map_or(0, |last| tiles(last + 1));
            let clear = unmasked_tiles(row);
            seen_ahead = seen.saturating_sub(diagonal).max(seen_ahead);
            clear_ahead = (clear as isize - diagonal as isize).min(clear_ahead);
        }
        Self {
            seen_ahead,
            clear_ahead,
        }
    }
}

impl PatchValue {
    /// The word for a run whose inputs `values` and `indices` give by their places.
    pub fn read<'a>(
        self,
        values: impl Fn(usize) -> &'a [f32],
        indices: impl Fn(usize) -> &'a [u32],
    ) -> u32 {
        match self {
            Self::Index { input } => indices(input)[0],
            Self::UnmaskedTiles(MaskInput { input, keys }) => {
                let rows = values(input).chunks(keys);
                rows.map(unmasked_tiles).min().unwrap_or(0) as u32
            }
            Self::CausalExtent(MaskInput { input, keys }, field) => {
                let mask = values(input);
                let extent = CausalExtent::of(mask, keys);
                let last_query_tile = tiles(mask.len() / keys) - 1;
                match field {
                    ExtentField::SeenAhead => extent.seen_ahead as u32,
                    ExtentField::ClearAhead => extent.clear_ahead as u32,
                    ExtentField::KeyTiles => {
                        tiles(keys).min(last_query_tile + extent.seen_ahead) as u32
                    }
                }
            }
        }
    }
}
