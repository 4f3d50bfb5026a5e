//! Binary masks, kept as run lengths so that hundreds of them fit in memory at any image size.

use image::{ExtendedColorType, ImageFormat};

use crate::ImageError;

/// The pixels of an image that belong to one instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask {
    width: u32,
    height: u32,
    runs: Vec<u32>,
}

impl Mask {
    /// Where `logits`, rows of `columns` values, are positive once enlarged to `width` by `height`.
    ///
    /// The enlargement is PyTorch's bilinear one with `align_corners=False`.
    #[doc(hidden)]
    pub fn from_logits(logits: &[f32], columns: usize, width: u32, height: u32) -> Self {
        let down: Vec<Blend> = Blend::all(logits.len() / columns, height).collect();
        let (mut runs, mut run, mut inside) = (Vec::new(), 0, false);
        let mut extend = |now_inside: bool, pixels: u32| {
            if now_inside != inside {
                runs.push(std::mem::take(&mut run));
                inside = now_inside;
            }
            run += pixels;
        };
        let mut column = Vec::new();
        for across in Blend::all(columns, width) {
            column.clear();
            column.extend(logits.chunks(columns).map(|row| across.of(row)));
            if column.iter().any(|&logit| logit > 0.0) {
                down.iter().for_each(|blend| extend(blend.of(&column) > 0.0, 1));
            } else {
                extend(false, height);
            }
        }
        runs.push(run);
        Self { width, height, runs }
    }

    /// The image's width.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// The image's height.
    pub fn height(&self) -> u32 {
        self.height
    }

    /// The number of pixels in the mask.
    pub fn area(&self) -> u64 {
        self.runs.iter().skip(1).step_by(2).map(|&run| u64::from(run)).sum()
    }

    /// COCO's uncompressed run lengths: column after column, starting with a run outside the mask.
    pub fn run_lengths(&self) -> &[u32] {
        &self.runs
    }

    /// One byte for each pixel, in rows from the top: 255 in the mask and 0 outside.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.width as usize * self.height as usize];
        self.places().for_each(|place| bytes[place] = 255);
        bytes
    }

    /// [`Mask::to_bytes`] as an 8-bit grey PNG file.
    pub fn to_png(&self) -> Result<Vec<u8>, ImageError> {
        crate::image::encode(&self.to_bytes(), self.width, self.height, ExtendedColorType::L8, ImageFormat::Png)
    }

    /// The row-major place of each pixel in the mask.
    pub(crate) fn places(&self) -> impl Iterator<Item = usize> {
        let ranges = self.runs.iter().scan(0, |end, run| Some(std::mem::replace(end, *end + run)..*end));
        ranges.skip(1).step_by(2).flatten().map(|at| (at % self.height * self.width + at / self.height) as usize)
    }
}

/// The two inputs between which one output lies.
struct Blend {
    before: usize,
    after: usize,
    share_after: f32,
}

impl Blend {
    fn all(from: usize, to: u32) -> impl Iterator<Item = Self> {
        let scale = from as f32 / to as f32;
        (0..to).map(move |output| {
            let place = (scale * (output as f32 + 0.5) - 0.5).max(0.0);
            let before = (place as usize).min(from - 1);
            Self { before, after: (before + 1).min(from - 1), share_after: place - before as f32 }
        })
    }

    fn of(&self, values: &[f32]) -> f32 {
        values[self.before] * (1.0 - self.share_after) + values[self.after] * self.share_after
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_go_down_the_columns_and_start_outside() {
        let mask = Mask::from_logits(&[1.0, -1.0, 1.0, 1.0, -1.0, -1.0], 3, 3, 2);
        assert_eq!(mask.run_lengths(), [0, 2, 2, 1, 1]);
        assert_eq!(mask.to_bytes(), [255, 0, 255, 255, 0, 0]);
        assert_eq!(mask.area(), 3);
    }

    #[test]
    fn the_edge_falls_where_the_blended_logit_crosses_zero() {
        assert_eq!(Mask::from_logits(&[3.0, -1.0], 2, 8, 1).run_lengths(), [0, 5, 3]);
    }

    #[test]
    fn an_empty_mask_has_the_size_of_the_image() {
        assert_eq!(Mask::from_logits(&[-1.0], 1, 5, 4).run_lengths(), [20]);
    }
}
