//! From a network's raw outputs to scores and boxes.

use crate::Prepared;

/// The probability that `logit` stands for.
pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// An instance that scores above this is confident, whatever threshold was asked for.
pub(crate) const CONFIDENT_SCORE: f32 = 0.5;

/// Whether the confident ones among `scores` fill nine tenths of a model's `queries`, so that it may have missed others.
pub fn saturates(scores: impl IntoIterator<Item = f32>, queries: usize) -> bool {
    let confident = scores.into_iter().filter(|&score| score > CONFIDENT_SCORE);
    fills(confident.count(), queries)
}

/// The same, from the number of confident instances.
pub(crate) fn fills(confident: usize, queries: usize) -> bool {
    confident > 0 && 10 * confident >= 9 * queries
}

/// A box's left, top, right and bottom in pixels, from its centre and size as shares of `image`.
pub fn box_in_pixels(cxcywh: &[f32], image: &Prepared) -> [f32; 4] {
    let (x, y) = (cxcywh[0], cxcywh[1]);
    let (half_width, half_height) = (cxcywh[2] / 2.0, cxcywh[3] / 2.0);
    let (width, height) = (image.width() as f32, image.height() as f32);
    [
        (x - half_width) * width,
        (y - half_height) * height,
        (x + half_width) * width,
        (y + half_height) * height,
    ]
}
