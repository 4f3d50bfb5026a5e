//! Binary masks, kept as a bounding box and the runs of its columns, so that a mask's cost follows its object's size
//! and not its image's.

use std::io;
use std::ops::Range;

use crate::image::check_size;
use crate::{ImageError, Rect};

/// The pixels of an image that belong to one instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mask {
    width: u32,
    height: u32,
    bounds: Rect,
    runs: Vec<u32>,
}

impl Mask {
    /// The mask with these [`run_lengths`](Mask::run_lengths), which must add up to `width` by `height`.
    pub fn from_run_lengths(
        width: u32,
        height: u32,
        run_lengths: &[u32],
    ) -> Result<Self, ImageError> {
        check_size(width, height)?;
        let total: u64 = run_lengths.iter().copied().map(u64::from).sum();
        if total == 0 || total != u64::from(width) * u64::from(height) {
            return Err(ImageError::Mask(format!(
                "its runs cover {total} pixels of an image of {width}x{height}"
            )));
        }
        let mut runs = RunLengths::default();
        for range in inside(run_lengths) {
            runs.include(range);
        }
        Ok(runs.into_mask(width, height))
    }

    /// The image's width.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// The image's height.
    pub fn height(&self) -> u32 {
        self.height
    }

    /// The smallest rectangle around its pixels, or zeros if it has none.
    pub fn bounds(&self) -> Rect {
        self.bounds
    }

    /// The number of pixels in the mask.
    pub fn area(&self) -> u64 {
        self.runs
            .iter()
            .skip(1)
            .step_by(2)
            .map(|&run| u64::from(run))
            .sum()
    }

    /// COCO's uncompressed run lengths: column after column, starting with a run outside the mask.
    pub fn run_lengths(&self) -> &[u32] {
        &self.runs
    }

    /// One byte for each pixel, in rows from the top: 255 in the mask and 0 outside.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.width as usize * self.height as usize);
        self.for_each_row(0..self.height, |row| io::Write::write_all(&mut bytes, row))
            .expect("a vector takes every write");
        bytes
    }

    /// Makes each row from the one above, so that no image of the whole mask is needed. No pixel is above `rows`.
    pub(crate) fn for_each_row(
        &self,
        rows: Range<u32>,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut flips: Vec<(u32, u32)> = self
            .strips()
            .flat_map(|(x, ys)| [(ys.start, x), (ys.end, x)])
            .collect();
        flips.sort_unstable();
        let mut flips = flips.into_iter().peekable();
        let mut row = vec![0u8; self.width as usize];
        for y in rows {
            while let Some((_, x)) = flips.next_if(|&(at, _)| at == y) {
                row[x as usize] ^= u8::MAX;
            }
            take(&row)?;
        }
        Ok(())
    }

    /// The column and the rows of each unbroken upright line of pixels in the mask, in the order of the runs.
    pub(crate) fn strips(&self) -> impl Iterator<Item = (u32, Range<u32>)> {
        let height = self.height;
        inside(&self.runs).flat_map(move |run| {
            let columns = run.start / height..run.end.div_ceil(height);
            columns.map(move |x| {
                (
                    x,
                    run.start.saturating_sub(x * height)..(run.end - x * height).min(height),
                )
            })
        })
    }
}

/// The column-major places of each run that is in the mask.
fn inside(run_lengths: &[u32]) -> impl Iterator<Item = Range<u32>> {
    let mut end = 0;
    let runs = run_lengths.iter().map(move |length| {
        let start = end;
        end += length;
        start..end
    });
    runs.skip(1).step_by(2)
}

/// Run lengths in the making. None but the first is empty, so equal masks have equal runs.
#[derive(Default)]
pub struct RunLengths {
    lengths: Vec<u32>,
    end: u32,
}

impl RunLengths {
    /// Adds column-major places, which follow all that were added before.
    pub fn include(&mut self, places: Range<u32>) {
        match self.lengths.last_mut() {
            _ if places.is_empty() => return,
            Some(last) if places.start == self.end => *last += places.end - places.start,
            _ => self
                .lengths
                .extend([places.start - self.end, places.end - places.start]),
        }
        self.end = places.end;
    }

    pub fn into_mask(mut self, width: u32, height: u32) -> Mask {
        let rest = width * height - self.end;
        if rest > 0 {
            self.lengths.push(rest);
        }
        let mut mask = Mask {
            width,
            height,
            bounds: Rect::default(),
            runs: self.lengths,
        };
        let strips = mask
            .strips()
            .map(|(x, ys)| Rect::new([x, ys.start, x + 1, ys.end]));
        let around = |so_far: Rect, next: Rect| Rect {
            left: so_far.left,
            top: so_far.top.min(next.top),
            right: next.right,
            bottom: so_far.bottom.max(next.bottom),
        };
        mask.bounds = strips.reduce(around).unwrap_or_default();
        mask
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_enclose_every_pixel_and_no_more() {
        let bounds_of = |runs: &[u32]| Mask::from_run_lengths(4, 5, runs).unwrap().bounds().edges();
        assert_eq!(bounds_of(&[20]), [0; 4]);
        assert_eq!(bounds_of(&[0, 20]), [0, 0, 4, 5]);
        assert_eq!(bounds_of(&[7, 2, 2, 1, 8]), [1, 1, 3, 4]);
        assert_eq!(bounds_of(&[9, 2, 9]), [1, 0, 3, 5]);
    }

    #[test]
    fn given_runs_are_tidied_and_must_cover_the_image() {
        assert_eq!(
            Mask::from_run_lengths(3, 2, &[1, 0, 1, 2, 0, 2, 0])
                .unwrap()
                .run_lengths(),
            [2, 4]
        );
        for runs in [&[][..], &[5], &[7], &[u32::MAX, 7]] {
            assert!(
                matches!(Mask::from_run_lengths(3, 2, runs), Err(ImageError::Mask(_))),
                "{runs:?}"
            );
        }
    }
}
