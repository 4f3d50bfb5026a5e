//! ViT, DINOv2 and OWL-ViT as users meet them.

mod batches;
mod classifier;
mod detector;
mod embedder;
mod runner;

pub use classifier::{Classification, Classifier, Label};
pub use detector::{DetectedBox, Detection, Detector};
pub use embedder::{Embedder, Embedding};

use lensing_graph::Grid;

use crate::pretrained::PREPROCESSOR;
use crate::{Preprocessor, Pretrained, Result};

/// Attention's work grows with the square of this.
const MOST_PATCHES: usize = 1 << 14;

/// The patches of each image, unless there would be none or too many.
fn patch_grid(size: Grid, patch_size: usize) -> Result<Grid, String> {
    let grid = Grid { height: size.height / patch_size, width: size.width / patch_size };
    if (1..=MOST_PATCHES).contains(&grid.height.saturating_mul(grid.width)) {
        return Ok(grid);
    }
    Err(format!("an image must have from 1 to {MOST_PATCHES} patches of {patch_size} pixels a side"))
}

/// The preprocessor of `files`, which must give all images one size, and the grid of their patches.
fn fixed_preprocessor(files: &Pretrained, patch_size: usize) -> Result<(Preprocessor, Grid)> {
    let (preprocessor, config) = (files.preprocessor()?, files.json(PREPROCESSOR)?);
    let size = preprocessor.size().ok_or("images must be resized or cropped to one height and width".to_owned());
    let grid = size.and_then(|size| patch_grid(size, patch_size)).map_err(|reason| config.refuse("size", reason))?;
    Ok((preprocessor, grid))
}
