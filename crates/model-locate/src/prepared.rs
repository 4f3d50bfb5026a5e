//! The host's work before the network, which any thread can do while the device is busy.

use lensing_graph::{Grid, Matrix, Shape};
use lensing_media::{Image, Levels, resize_as_pillow};

use crate::config::{MERGE, Preprocessing};
use crate::{Config, Error, Result};

/// NVIDIA's table of rotations has this many rows and columns, and a side must stay below it.
const SIDE_LIMIT_IN_PATCHES: usize = 512;

/// Cuts images into patches for one model.
#[derive(Clone, Debug)]
pub struct Patcher {
    patch_size: usize,
    settings: Preprocessing,
}

/// An image as the network takes it.
pub struct ImageInput {
    pub resized: Image,
    pub grid: Grid,
    /// A row for each patch, channel after channel.
    pub patches: Vec<f32>,
}

impl Patcher {
    pub fn new(config: &Config) -> Self {
        Self {
            patch_size: config.vision.patch_size,
            settings: config.image,
        }
    }

    /// Lays `image` over white, resizes it and cuts it into patches.
    pub fn prepare(&self, image: &Image) -> Result<ImageInput> {
        let (width, height) = (image.width(), image.height());
        let grid = self.grid(width, height)?;
        let side = self.patch_size;
        let [scaled_width, scaled_height] = self.scaled(width, height);
        let scaled = resize_as_pillow(image, scaled_width, scaled_height);
        let resized = resize_as_pillow(
            &scaled,
            (grid.width * side) as u32,
            (grid.height * side) as u32,
        );
        let patches = self.levels().patches(&resized, self.patch_size);
        Ok(ImageInput {
            resized,
            grid,
            patches,
        })
    }

    /// The size that has no more than the limit of whole patches.
    fn scaled(&self, width: u32, height: u32) -> [u32; 2] {
        let patches = (width as usize / self.patch_size) * (height as usize / self.patch_size);
        let scale = (self.settings.max_patches as f64 / patches as f64)
            .sqrt()
            .min(1.0);
        [width, height].map(|side| ((f64::from(side) * scale) as u32).max(1))
    }

    /// The patches of an image of this size, once it is scaled and then stretched to whole tokens.
    pub fn grid(&self, width: u32, height: u32) -> Result<Grid> {
        let [across, down] = self
            .scaled(width, height)
            .map(|side| (side as usize).div_ceil(MERGE * self.patch_size) * MERGE);
        if across.max(down) >= SIDE_LIMIT_IN_PATCHES {
            let longest = across.max(down);
            let limit = SIDE_LIMIT_IN_PATCHES - MERGE;
            let [longest, limit] = [longest, limit].map(|patches| patches * self.patch_size);
            return Err(Error::input(format!(
                "an image of {width}x{height} pixels is too long and thin: the model would see a side of {longest} \
                 pixels, and its limit is {limit}; scale it down or cut it up"
            )));
        }
        Ok(Grid {
            height: down,
            width: across,
        })
    }

    fn levels(&self) -> Levels {
        Levels::new(|level, channel| {
            (f32::from(level) / 255.0 - self.settings.mean[channel])
                / self.settings.deviation[channel]
        })
    }

    /// The stage `pixels`: a row for each.
    pub fn pixels(&self, image: &ImageInput) -> Matrix {
        let values = self.levels().pixels(&image.resized);
        Matrix::new(Shape::new(values.len() / 3, 3), values)
    }
}
