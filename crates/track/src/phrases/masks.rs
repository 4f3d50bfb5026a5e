//! Masks as the rules measure them: at the decoder's resolution, and on the *fine* grid that the memory encoder reads.

use std::ops::Range;

use lensing_graph::{Matrix, Shape};
use lensing_model::replace_small_regions;
use lensing_model::track::Prediction;

/// Pixels of the fine grid along one logit.
const FINE: usize = 4;
/// What a blanked mask's logits are held below.
const BLANK: f32 = -10.0;
/// A mask that wins less than this share of its own pixels is not remembered.
const MIN_SHARE_WON: f32 = 0.3;

/// A bit for each positive logit.
pub struct Bits {
    words: Vec<u64>,
    pub area: u32,
}

impl Bits {
    pub fn new(logits: &Matrix) -> Self {
        let word = |chunk: &[f32]| {
            chunk
                .iter()
                .fold(0, |word, &logit| word << 1 | u64::from(logit > 0.0))
        };
        let words: Vec<u64> = logits
            .values()
            .chunks(u64::BITS as usize)
            .map(word)
            .collect();
        let area = words.iter().map(|word| word.count_ones()).sum();
        Self { words, area }
    }

    pub fn iou(&self, other: &Self) -> f32 {
        let pairs = self.words.iter().zip(&other.words);
        let shared: u32 = pairs.map(|(a, b)| (a & b).count_ones()).sum();
        shared as f32 / (self.area + other.area - shared).max(1) as f32
    }
}

/// `logits` without holes and specks of up to `max_area`. A speck that is most of the mask stays.
pub fn cleaned(logits: &Matrix, max_area: usize) -> Matrix {
    const FAINT: f32 = 0.1;
    let filled = replace_small_regions(logits, false, max_area, FAINT);
    let area = Bits::new(&filled).area as usize;
    replace_small_regions(&filled, true, max_area.min(area / 2), -FAINT)
}

pub fn blanked(logits: &Matrix) -> Matrix {
    let held = logits.values().iter().map(|logit| logit.min(BLANK));
    Matrix::new(logits.shape(), held.collect())
}

/// Logits as they are once enlarged to the fine grid. Only the pixels that are asked for are computed.
pub struct Fine<'a> {
    logits: &'a Matrix,
    /// The rows and the columns outside which no pixel is positive.
    extent: [Range<usize>; 2],
}

impl<'a> Fine<'a> {
    pub fn new(logits: &'a Matrix) -> Self {
        let side = logits.shape().cols;
        let mut spans = [(side, 0); 2];
        for (at, _) in logits
            .values()
            .iter()
            .enumerate()
            .filter(|(_, logit)| **logit > 0.0)
        {
            for ((first, end), place) in spans.iter_mut().zip([at / side, at % side]) {
                *first = place.saturating_sub(1).min(*first);
                *end = (place + 2).clamp(*end, side);
            }
        }
        Self {
            logits,
            extent: spans.map(|(first, end)| FINE * first..FINE * end),
        }
    }

    fn at(&self, y: usize, x: usize) -> f32 {
        let last = self.logits.shape().cols - 1;
        let between = |at: usize, value: &dyn Fn(usize) -> f32| {
            let place = ((at as f32 + 0.5) / FINE as f32 - 0.5).max(0.0);
            let (before, share) = (place as usize, place.fract());
            value(before) * (1.0 - share) + value((before + 1).min(last)) * share
        };
        between(y, &|row| between(x, &|column| self.logits.row(row)[column]))
    }

    /// The row, the column and the logit of each pixel in the mask.
    fn pixels(&self) -> impl Iterator<Item = (usize, usize, f32)> {
        let [rows, columns] = self.extent.clone();
        let row = move |y| columns.clone().map(move |x| (y, x, self.at(y, x)));
        rows.flat_map(row).filter(|&(_, _, logit)| logit > 0.0)
    }

    pub fn is_empty(&self) -> bool {
        self.pixels().next().is_none()
    }

    /// Ones in the mask, and zeros outside.
    pub fn binary(&self) -> Matrix {
        let side = FINE * self.logits.shape().cols;
        let mut values = vec![0.0; side * side];
        for (y, x, _) in self.pixels() {
            values[y * side + x] = 1.0;
        }
        Matrix::new(Shape::new(side, side), values)
    }

    fn may_meet(&self, other: &Self) -> bool {
        let mut axes = self.extent.iter().zip(&other.extent);
        axes.all(|(a, b)| a.start < b.end && b.start < a.end)
    }

    /// The masks of `all` that may share pixels with the one at `place`, and their places.
    fn rivals(all: &'a [Self], place: usize) -> Vec<(usize, &'a Self)> {
        let others = all.iter().enumerate().filter(|&(other, _)| other != place);
        others
            .filter(|(_, other)| other.may_meet(&all[place]))
            .collect()
    }

    /// Whether the mask at `place` loses nearly all of its pixels to higher logits. The earlier of equals wins.
    pub fn is_overrun(all: &'a [Self], place: usize) -> bool {
        let rivals = Self::rivals(all, place);
        if rivals.is_empty() {
            return false;
        }
        let (mut area, mut won) = (0, 0);
        for (y, x, own) in all[place].pixels() {
            area += 1;
            won += u32::from(
                rivals
                    .iter()
                    .all(|&(other, rival)| (own, other) > (rival.at(y, x), place)),
            );
        }
        (won as f32 / area.max(1) as f32) < MIN_SHARE_WON
    }

    /// The logits with which the mask at `place` starts a track. They are as sure as those of an absent object, and
    /// later masks take the pixels that they share with it.
    pub fn as_prompt(all: &'a [Self], place: usize) -> Matrix {
        let mut later = Self::rivals(all, place);
        later.retain(|&(other, _)| other > place);
        let shape = all[place].logits.shape();
        // A triangle filter shrinks the mask, so each pixel counts towards the two nearest logits along each axis.
        let shares = |at: usize| {
            let centre = (at as f32 + 0.5) / FINE as f32 + 0.5;
            let after = centre as usize;
            let both = [
                (after.wrapping_sub(1), 1.0 - centre.fract()),
                (after, centre.fract()),
            ];
            both.into_iter().filter(|&(cell, _)| cell < shape.cols)
        };
        let mut totals = vec![0.0; shape.cols];
        for (cell, share) in (0..FINE * shape.cols).flat_map(shares) {
            totals[cell] += share;
        }
        let mut logits = vec![Prediction::ABSENT; shape.elements()];
        let is_own =
            |&(y, x, _): &(usize, usize, f32)| later.iter().all(|(_, rival)| rival.at(y, x) <= 0.0);
        for (y, x, _) in all[place].pixels().filter(is_own) {
            for (row, down) in shares(y) {
                for (column, across) in shares(x) {
                    let share = down * across / (totals[row] * totals[column]);
                    logits[row * shape.cols + column] -= 2.0 * Prediction::ABSENT * share;
                }
            }
        }
        Matrix::new(shape, logits)
    }
}
