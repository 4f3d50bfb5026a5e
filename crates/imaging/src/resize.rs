//! Antialiased resizing of 8-bit images, with the very bits of torchvision on a CPU.
//!
//! Resizers differ by a level here and there, and a model's answers then differ from its authors'.

use rayon::prelude::*;

use crate::Image;

/// How an image is read between its pixels. Both are antialiased, as in Pillow and torchvision.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// A triangle filter.
    Bilinear,
    /// Keys' cubic filter with a = -0.5.
    Bicubic,
}

impl Interpolation {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        match self {
            _ if distance >= self.radius() => 0.0,
            Self::Bilinear => 1.0 - distance,
            Self::Bicubic if distance < 1.0 => (1.5 * distance - 2.5) * distance * distance + 1.0,
            Self::Bicubic => ((-0.5 * distance + 2.5) * distance - 4.0) * distance + 2.0,
        }
    }
}

/// [`resize_with`] bilinear interpolation.
pub fn resize(image: &Image, width: u32, height: u32) -> Image {
    resize_with(image, width, height, Interpolation::Bilinear)
}

/// Stretches `image` to `width` by `height`: along the rows first, rounding to 8 bits after each pass.
///
/// # Panics
/// If `width` or `height` is zero.
pub fn resize_with(image: &Image, width: u32, height: u32, interpolation: Interpolation) -> Image {
    let across = Filter::new(image.width(), width, interpolation);
    let down = Filter::new(image.height(), height, interpolation);
    let (old_row, row) = (image.width() as usize * 3, width as usize * 3);
    let stretch = |source: &[u8], out: &mut [u8]| {
        for (out, (first, weights)) in out.as_chunks_mut::<3>().0.iter_mut().zip(&across.taps) {
            let mut sums = [0; 3];
            for (pixel, weight) in source[first * 3..].as_chunks::<3>().0.iter().zip(weights) {
                sums = std::array::from_fn(|channel| sums[channel] + i32::from(pixel[channel]) * weight);
            }
            *out = sums.map(|sum| across.level(sum));
        }
    };
    let mut rgb = vec![0; row * height as usize];
    // Each band stretches the rows that it needs as it goes, so a tall, thin image needs no vast intermediate.
    const BAND: usize = 64;
    rgb.par_chunks_mut(BAND * row).zip(down.taps.par_chunks(BAND)).for_each(|(out, taps)| {
        let (mut stretched, mut sums) = (vec![0; row], vec![0; out.len()]);
        let end = taps.iter().map(|(first, weights)| first + weights.len()).max().unwrap_or(0);
        for y in taps[0].0..end {
            stretch(&image.rgb()[y * old_row..][..old_row], &mut stretched);
            for (sums, (first, weights)) in sums.chunks_mut(row).zip(taps) {
                if let Some(weight) = y.checked_sub(*first).and_then(|tap| weights.get(tap)) {
                    sums.iter_mut().zip(&stretched).for_each(|(sum, &level)| *sum += i32::from(level) * weight);
                }
            }
        }
        out.iter_mut().zip(sums).for_each(|(out, sum)| *out = down.level(sum));
    });
    Image::filled(width, height, rgb)
}

/// A filter along one axis, in fixed point.
struct Filter {
    /// For each output, its first input and the weights from there on.
    taps: Vec<(usize, Vec<i32>)>,
    fraction_bits: u32,
}

impl Filter {
    fn new(from: u32, to: u32, interpolation: Interpolation) -> Self {
        const MOST_FRACTION_BITS: u32 = 22;
        let scale = f64::from(from) / f64::from(to);
        let stretch = scale.max(1.0);
        let radius = stretch * interpolation.radius();
        let exact = |output: u32| {
            let centre = scale * (f64::from(output) + 0.5);
            let inputs = (centre - radius + 0.5) as usize..((centre + radius + 0.5) as usize).min(from as usize);
            let height = |input: usize| interpolation.weight(((input as f64 - centre + 0.5) * stretch.recip()).abs());
            let total: f64 = inputs.clone().map(height).sum();
            (inputs.start, inputs.map(|input| height(input) / total).collect::<Vec<_>>())
        };
        let exact: Vec<_> = (0..to).map(exact).collect();
        let fixed = |weight: f64, bits: u32| (weight * f64::from(1 << bits) + 0.5f64.copysign(weight)) as i32;
        // As many bits as leave the greatest weight within an i16.
        let greatest = exact.iter().flat_map(|(_, weights)| weights).copied().fold(0.0, f64::max);
        let bits = (0..MOST_FRACTION_BITS).find(|bits| fixed(greatest, bits + 1) > i32::from(i16::MAX));
        let fraction_bits = bits.unwrap_or(MOST_FRACTION_BITS);
        let round = |weights: Vec<f64>| weights.into_iter().map(|weight| fixed(weight, fraction_bits)).collect();
        Self { taps: exact.into_iter().map(|(first, weights)| (first, round(weights))).collect(), fraction_bits }
    }

    fn level(&self, sum: i32) -> u8 {
        ((sum + (1 << (self.fraction_bits - 1))) >> self.fraction_bits).clamp(0, 255) as u8
    }
}
