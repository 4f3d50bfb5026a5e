//! Antialiased resizing of 8-bit images, with the very bits of torchvision on a CPU.
//!
//! Resizers differ by a level here and there, and a model's answers then differ from its authors'.

use std::collections::VecDeque;

use rayon::prelude::*;
use wide::u8x16;

use crate::Image;

/// With this many bits after the point, a weighted sum of levels just fits an i32.
pub const MAX_FRACTION_BITS: u32 = 22;
/// How many rows of the result a thread makes at a time.
const ROWS_PER_TASK: usize = 128;
/// How many rows of the source are stretched together, one in each lane of a vector.
const BAND: usize = 16;
/// How many pixels of the stretched rows are made at a time.
const PIECE: usize = 32;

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
    let row = width as usize * 3;
    let mut rgb = vec![0; row * height as usize];
    rgb.par_chunks_mut(ROWS_PER_TASK * row)
        .zip(down.taps.par_chunks(ROWS_PER_TASK))
        .for_each(|(out, taps)| {
            // A closure that can run twice is called through a shim, which gets no AVX2. So this one consumes `out`.
            pulp::Arch::new().dispatch(
                #[inline(always)]
                || {
                    let consumed = out;
                    resize_rows(image, &across, &down, taps, consumed);
                },
            );
        });
    Image::filled(width, height, rgb)
}

/// Fills `out` with the rows for `taps`, which are some of those of `down`.
///
/// It stretches each band of the source as it comes to it, so a tall, thin image needs no vast intermediate.
#[inline(always)]
fn resize_rows(
    image: &Image,
    across: &Filter,
    down: &Filter,
    taps: &[(usize, Vec<i16>)],
    out: &mut [u8],
) {
    let source_row = image.width() as usize * 3;
    let row = across.taps.len() * 3;
    let mut band = vec![0; BAND * row];
    let mut columns = Vec::new();
    let mut rows = out.chunks_mut(row);
    // The sums of the rows that have had some of their inputs, from `done` on.
    let mut open = VecDeque::<Vec<i32>>::new();
    let mut done = 0;
    let end = |(first, weights): &(usize, Vec<i16>)| first + weights.len();
    let (top, bottom) = (taps[0].0, taps.last().map_or(0, end));
    for y in top..bottom {
        let place = (y - top) % BAND;
        if place == 0 {
            let source = &image.rgb()[y * source_row..bottom.min(y + BAND) * source_row];
            stretch_band(across, source, source_row, &mut columns, &mut band);
        }
        let stretched = &band[place * row..][..row];
        let pending = &taps[done..];
        let begun = pending.iter().take_while(|(first, _)| *first <= y).count();
        open.resize_with(begun, || vec![0; row]);
        for (sums, (first, weights)) in open.iter_mut().zip(pending) {
            accumulate(sums, stretched, weights[y - first].into());
        }
        let complete = pending.iter().take_while(|tap| end(tap) == y + 1).count();
        for (sums, out) in open.drain(..complete).zip(&mut rows) {
            down.round(&sums, out);
        }
        done += complete;
    }
}

/// Filters up to [`BAND`] rows of `source` along their length, into the rows of `out`. `columns` is only memory.
///
/// A piece at a time, it turns the band on its side, where a tap is one weight for whole vectors.
#[inline(always)]
fn stretch_band(
    filter: &Filter,
    source: &[u8],
    source_row: usize,
    columns: &mut Vec<[u8; BAND]>,
    out: &mut [u8],
) {
    let last = source.len() / source_row - 1;
    let rows: [&[u8]; BAND] =
        std::array::from_fn(|row| &source[row.min(last) * source_row..][..source_row]);
    let out_row = out.len() / BAND;
    let mut stretched = [[0; BAND]; 3 * PIECE];
    for (piece, taps) in filter.taps.chunks(PIECE).enumerate() {
        let left = taps[0].0;
        let right = taps.last().map_or(0, |(first, all)| first + all.len());
        columns.clear();
        for start in (3 * left..3 * right).step_by(BAND) {
            let mut square = [[0; BAND]; BAND];
            for (line, row) in square.iter_mut().zip(rows) {
                copy_start(line, &row[start..]);
            }
            columns.extend_from_slice(&transposed(&square));
        }
        for ((first, weights), levels) in taps.iter().zip(stretched.chunks_exact_mut(3)) {
            let mut sums = [0; 3 * BAND];
            let pixels = columns[3 * (first - left)..].as_chunks::<3>().0;
            for (pixel, &weight) in pixels.iter().zip(weights) {
                accumulate(&mut sums, pixel.as_flattened(), weight.into());
            }
            filter.round(&sums, levels.as_flattened_mut());
        }
        let starts = (3 * PIECE * piece..out_row).step_by(BAND);
        for (square, start) in stretched.as_chunks().0.iter().zip(starts) {
            for (line, row) in transposed(square).iter().zip(out.chunks_mut(out_row)) {
                copy_start(&mut row[start..], line);
            }
        }
    }
}

/// Copies [`BAND`] levels, or as many as both have.
#[inline(always)]
fn copy_start(to: &mut [u8], from: &[u8]) {
    if let (Some(to), Some(from)) = (to.first_chunk_mut::<BAND>(), from.first_chunk()) {
        *to = *from;
    } else {
        let count = to.len().min(from.len());
        to[..count].copy_from_slice(&from[..count]);
    }
}

/// Interleaving the upper rows with the lower ones moves one bit from the row's number to the column's.
#[inline(always)]
fn transposed(square: &[[u8; BAND]; BAND]) -> [[u8; BAND]; BAND] {
    let mut rows: [u8x16; BAND] = bytemuck::cast(*square);
    for _ in 0..BAND.ilog2() {
        let before = rows;
        for upper in 0..BAND / 2 {
            let lower = before[upper + BAND / 2];
            rows[2 * upper] = u8x16::unpack_low(before[upper], lower);
            rows[2 * upper + 1] = u8x16::unpack_high(before[upper], lower);
        }
    }
    bytemuck::cast(rows)
}

/// For each output along one axis, its first input and the weights from there on.
pub fn exact_taps(from: u32, to: u32, interpolation: Interpolation) -> Vec<(usize, Vec<f64>)> {
    let scale = f64::from(from) / f64::from(to);
    let stretch = scale.max(1.0);
    let radius = stretch * interpolation.radius();
    let exact = |output: u32| {
        let centre = scale * (f64::from(output) + 0.5);
        let inputs =
            (centre - radius + 0.5) as usize..((centre + radius + 0.5) as usize).min(from as usize);
        let height = |input: usize| {
            interpolation.weight(((input as f64 - centre + 0.5) * stretch.recip()).abs())
        };
        let total: f64 = inputs.clone().map(height).sum();
        (
            inputs.start,
            inputs
                .map(|input| height(input) / total)
                .collect::<Vec<_>>(),
        )
    };
    (0..to).map(exact).collect()
}

/// Adds `levels` times `weight` to `sums`.
#[inline(always)]
pub fn accumulate(sums: &mut [i32], levels: &[u8], weight: i32) {
    for (sum, &level) in sums.iter_mut().zip(levels) {
        *sum += i32::from(level) * weight;
    }
}

/// `weight` in fixed point, with `bits` after the point.
pub fn fixed(weight: f64, bits: u32) -> i32 {
    (weight * f64::from(1 << bits) + 0.5f64.copysign(weight)) as i32
}

/// A filter along one axis, in fixed point.
struct Filter {
    /// For each output, its first input and the weights from there on.
    taps: Vec<(usize, Vec<i16>)>,
    fraction_bits: u32,
}

impl Filter {
    fn new(from: u32, to: u32, interpolation: Interpolation) -> Self {
        let exact = exact_taps(from, to, interpolation);
        // As many bits as leave the greatest weight within an i16.
        let greatest = exact
            .iter()
            .flat_map(|(_, weights)| weights)
            .copied()
            .fold(0.0, f64::max);
        let bits =
            (0..MAX_FRACTION_BITS).find(|bits| fixed(greatest, bits + 1) > i32::from(i16::MAX));
        let fraction_bits = bits.unwrap_or(MAX_FRACTION_BITS);
        let round = |weights: Vec<f64>| {
            weights
                .into_iter()
                .map(|weight| fixed(weight, fraction_bits) as i16)
                .collect()
        };
        Self {
            taps: exact
                .into_iter()
                .map(|(first, weights)| (first, round(weights)))
                .collect(),
            fraction_bits,
        }
    }

    #[inline(always)]
    fn round(&self, sums: &[i32], levels: &mut [u8]) {
        let bits = self.fraction_bits;
        let half = 1 << (self.fraction_bits - 1);
        for (level, sum) in levels.iter_mut().zip(sums) {
            *level = ((sum + half) >> bits).clamp(0, 255) as u8;
        }
    }
}
