//! From a resized image to the patches that Hiera takes.

use lensing_graph::{Config as Json, Matrix, Result, Shape};
use lensing_media::Image;

use crate::hiera::PATCH_SIZE;

/// Pillow's number for its bilinear filter.
const BILINEAR: u8 = 2;

/// What each level of red, green and blue becomes.
pub struct Levels(lensing_media::Levels);

impl Levels {
    /// From the settings of an image processor, whose defaults are ImageNet's.
    pub fn read(json: &Json) -> Result<Self> {
        json.only("resample", &[BILINEAR])?;
        for step in ["do_resize", "do_rescale", "do_normalize"] {
            json.only(step, &[true])?;
        }
        let factor: f32 = json.get_or("rescale_factor", 1.0 / 255.0)?;
        let mean: [f32; 3] = json.get_or("image_mean", [0.485, 0.456, 0.406])?;
        let deviation: [f32; 3] = json.get_or("image_std", [0.229, 0.224, 0.225])?;
        if !deviation.iter().all(|deviation| deviation.is_normal()) {
            return Err(json.refuse("image_std", "it must not be zero"));
        }
        Ok(Self(lensing_media::Levels::new(|level, channel| {
            (f32::from(level) * factor - mean[channel]) / deviation[channel]
        })))
    }

    /// The `pixels` stage.
    pub fn pixels(&self, resized: &Image) -> Matrix {
        let values = self.0.pixels(resized);
        Matrix::new(Shape::new(resized.rgb().len() / 3, 3), values)
    }

    /// A row for each patch, in raster order and channel by channel.
    pub fn patches(&self, resized: &Image) -> Vec<f32> {
        self.0.patches(resized, PATCH_SIZE)
    }
}

/// The shape of [`Levels::patches`] for an image of `size` pixels a side.
pub fn patches_shape(size: usize) -> Shape {
    Shape::new((size / PATCH_SIZE).pow(2), 3 * PATCH_SIZE * PATCH_SIZE)
}
