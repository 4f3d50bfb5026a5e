//! Whether and how an image is cut into tiles.

use std::fmt;
use std::str::FromStr;

use lensing_media::Rect;
use serde::{Deserialize, Serialize};

use super::layout;
use crate::error::require;
use crate::{Error, Prompt, Result};

/// When an image is cut into tiles.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub enum TileSize {
    /// Only where a phrase [is saturated](crate::Segmentation::is_saturated).
    #[default]
    Auto,
    /// Never.
    Off,
    /// Into squares of this side, and further where a phrase is saturated.
    Pixels(u32),
}

/// How an image is cut into tiles. The default is [`TileSize::Auto`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiling {
    #[serde(rename = "tile")]
    size: TileSize,
    #[serde(rename = "tile_overlap")]
    overlap: f32,
}

impl Default for Tiling {
    fn default() -> Self {
        Self {
            size: TileSize::Auto,
            overlap: Self::DEFAULT_OVERLAP,
        }
    }
}

impl Tiling {
    /// The least share of a tile's side that it has in common with its neighbour, unless another is asked for.
    pub const DEFAULT_OVERLAP: f32 = 0.25;
    /// The least side of [`TileSize::Pixels`].
    pub const MIN_PIXELS: u32 = 32;
    /// The most tiles that [`TileSize::Pixels`] may cut an image into.
    pub const MAX_TILES: usize = 10_000;

    /// Refuses a size or an overlap out of range. Without some overlap, the halves of an object could not be told from
    /// two neighbours.
    pub fn new(size: TileSize, overlap: f32) -> Result<Self> {
        if let TileSize::Pixels(side @ ..Self::MIN_PIXELS) = size {
            let problem = format!(
                "a tile's side is {side}; give at least {} pixels, auto or off",
                Self::MIN_PIXELS
            );
            return Err(Error::input(problem).in_field("tile"));
        }
        require((0.05..=0.5).contains(&overlap), "tile_overlap", || {
            format!("the tiles' overlap is {overlap}; give a share of their side, from 0.05 to 0.5")
        })?;
        Ok(Self { size, overlap })
    }

    /// The same with another size, another overlap, both or neither.
    pub fn with(self, size: Option<TileSize>, overlap: Option<f32>) -> Result<Self> {
        Self::new(size.unwrap_or(self.size), overlap.unwrap_or(self.overlap))
    }

    /// When an image is cut.
    pub fn size(self) -> TileSize {
        self.size
    }

    /// The least share of a tile's side that it has in common with its neighbour.
    pub fn overlap(self) -> f32 {
        self.overlap
    }

    /// Whether it cuts an image of `width` by `height` whatever that shows.
    pub fn cuts(self, width: u32, height: u32) -> bool {
        matches!(self.size, TileSize::Pixels(side) if side < width.max(height))
    }

    /// Whether `prompt` runs on tiles if the whole image saturates it. An example box is a place in one view of the
    /// image, and means nothing to a tile that lacks it.
    pub fn splits_for(self, prompt: &Prompt) -> bool {
        self.size != TileSize::Off && prompt.examples.is_empty()
    }

    /// Refuses a size that makes too many tiles of an image of `width` by `height`, or that comes with example boxes.
    pub fn check(self, width: u32, height: u32, prompts: &[Prompt]) -> Result<()> {
        let TileSize::Pixels(side) = self.size else {
            return Ok(());
        };
        require(
            prompts.iter().all(|prompt| self.splits_for(prompt)),
            "tile",
            || {
                "example boxes work only on the whole image; leave out the boxes, or the tile size"
                    .into()
            },
        )?;
        let count = layout::count(Rect::of_size(width, height), side, self.overlap);
        require(count <= Self::MAX_TILES, "tile", || {
            format!(
                "tiles of {side} pixels would cut this image into {count}; give a size that makes at most {}",
                Self::MAX_TILES
            )
        })
    }
}

impl FromStr for TileSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let unknown = |_| {
            Error::input(
                "give auto, off, or a tile's side as a whole number of pixels, such as 1008",
            )
            .in_field("tile")
        };
        match text.trim().to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "off" => Ok(Self::Off),
            // JSON's numbers may come as 448.0.
            side => side
                .trim_end_matches(".0")
                .parse()
                .map(Self::Pixels)
                .map_err(unknown),
        }
    }
}

impl fmt::Display for TileSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Off => f.write_str("off"),
            Self::Pixels(side) => side.fmt(f),
        }
    }
}

impl TryFrom<String> for TileSize {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<TileSize> for String {
    fn from(size: TileSize) -> Self {
        size.to_string()
    }
}
