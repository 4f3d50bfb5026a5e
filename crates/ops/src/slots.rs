//! Words of a command buffer that follow from a run's inputs, so that one capture serves every length of a cache.

use lensing_graph::MASKED;

use crate::program::Program;
use crate::tiles::tiles;

/// A number that the host reads off the input with this place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Given {
    /// The only entry of an index input.
    Index { place: usize },
    /// The tiles of a mask's `keys` columns, up to the last that some query sees.
    SeenKeyTiles { place: usize, keys: usize },
}

/// A word among the arguments of a launch.
#[derive(Clone, Copy)]
pub struct Slot {
    pub launch: usize,
    pub offset: usize,
    pub value: Given,
}

impl Given {
    pub fn read<'a>(self, values: impl Fn(usize) -> &'a [f32], indices: impl Fn(usize) -> &'a [u32]) -> u32 {
        match self {
            Self::Index { place } => indices(place)[0],
            Self::SeenKeyTiles { place, keys } => {
                let last_seen = values(place).chunks(keys).filter_map(|row| row.iter().rposition(|&it| it > MASKED));
                tiles(last_seen.max().unwrap_or(0) + 1) as u32
            }
        }
    }
}

impl Program<'_> {
    /// Has each run put `value` at this offset in the arguments of the last launch.
    pub fn patch(&mut self, offset: usize, value: Given) {
        self.slots.push(Slot { launch: self.launches.len() - 1, offset, value });
    }
}
