//! Comparing, moving, joining and resizing masks without unpacking their runs.

use std::ops::Range;

use crate::mask::RunLengths;
use crate::{Mask, Rect};

/// The mask of `image` that has `strips`. They come column by column, and within one from the top, and may overlap.
fn from_strips(image: Rect, strips: impl IntoIterator<Item = (u32, Range<u32>)>) -> Mask {
    let height = image.height();
    let mut runs = RunLengths::default();
    let mut covered = 0;
    for (x, ys) in strips {
        let end = (x * height + ys.end).max(covered);
        runs.include((x * height + ys.start).max(covered)..end);
        covered = end;
    }
    runs.into_mask(image.width(), height)
}

impl Mask {
    /// The mask of `image` that has all of its pixels within `rect`.
    pub fn filled(image: Rect, rect: Rect) -> Self {
        let rect = rect.intersection(image);
        let columns = (rect.left..rect.right).filter(|_| rect.height() > 0);
        from_strips(image, columns.map(|x| (x, rect.top..rect.bottom)))
    }

    /// The mask of `image` that has the pixels of any of `masks`, which are of that size.
    pub fn union<'a>(image: Rect, masks: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut strips: Vec<_> = masks.into_iter().flat_map(Self::strips).collect();
        strips.sort_unstable_by_key(|(x, ys)| (*x, ys.start));
        from_strips(image, strips)
    }

    /// Its part within `rect`, as a mask of an image of that size.
    #[must_use]
    pub fn cropped(&self, rect: Rect) -> Self {
        let moved =
            |(x, ys): (u32, Range<u32>)| (x - rect.left, ys.start - rect.top..ys.end - rect.top);
        from_strips(rect, self.strips_within(rect).map(moved))
    }

    /// The reverse of [`Mask::cropped`]: the mask of `image` in which this one lies at `rect`.
    #[must_use]
    pub fn placed(&self, image: Rect, rect: Rect) -> Self {
        let moved =
            |(x, ys): (u32, Range<u32>)| (x + rect.left, ys.start + rect.top..ys.end + rect.top);
        from_strips(image, self.strips().map(moved))
    }

    /// The same without its pixels outside `rect`.
    #[must_use]
    pub fn within(&self, rect: Rect) -> Self {
        from_strips(
            Rect::of_size(self.width(), self.height()),
            self.strips_within(rect),
        )
    }

    /// The number of its pixels within `rect`.
    pub fn area_within(&self, rect: Rect) -> u64 {
        self.strips_within(rect)
            .map(|(_, ys)| ys.len() as u64)
            .sum()
    }

    fn strips_within(&self, rect: Rect) -> impl Iterator<Item = (u32, Range<u32>)> {
        self.strips()
            .take_while(move |(x, _)| *x < rect.right)
            .map(move |(x, ys)| (x, ys.start.max(rect.top)..ys.end.min(rect.bottom)))
            .filter(move |(x, ys)| *x >= rect.left && !ys.is_empty())
    }

    /// The number of pixels that are in both masks. They should be of one size.
    pub fn shared_area(&self, other: &Self) -> u64 {
        if !self.bounds().meets(other.bounds()) {
            return 0;
        }
        let mut ours = self.strips().peekable();
        let mut theirs = other.strips().peekable();
        let mut shared = 0;
        while let (Some((x, ys)), Some((other_x, other_ys))) = (ours.peek(), theirs.peek()) {
            if x == other_x {
                let top = ys.start.max(other_ys.start);
                let bottom = ys.end.min(other_ys.end);
                shared += u64::from(bottom.saturating_sub(top));
            }
            if (x, ys.end) < (other_x, other_ys.end) {
                ours.next();
            } else {
                theirs.next();
            }
        }
        shared
    }

    /// Intersection over union with a mask of the same size. It is 0 if both are empty.
    pub fn iou(&self, other: &Self) -> f64 {
        match self.shared_area(other) {
            0 => 0.0,
            shared => shared as f64 / (self.area() + other.area() - shared) as f64,
        }
    }
}

/// `mask` at another size, each pixel taken from under its centre.
///
/// # Panics
/// If no image can have that size.
pub fn resize_mask(mask: &Mask, width: u32, height: u32) -> Mask {
    // The first new pixel whose centre lies past an old pixel's edge.
    let past = |edge: u32, old: u32, new: u32| {
        (f64::from(edge) * f64::from(new) / f64::from(old)).round() as u32
    };
    let across = |x| past(x, mask.width(), width);
    let down = |y| past(y, mask.height(), height);
    let mut edges = vec![0, width * height];
    for (x, ys) in mask.strips() {
        for x in across(x)..across(x + 1) {
            edges.extend([ys.start, ys.end].map(|y| x * height + down(y)));
        }
    }
    edges.sort_unstable();
    let runs: Vec<_> = edges.windows(2).map(|pair| pair[1] - pair[0]).collect();
    Mask::from_run_lengths(width, height, &runs).expect("the runs cover the image")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mask_from_logits;

    #[test]
    fn the_shared_area_is_that_of_the_pixels() {
        let blobs = |pace: f32| {
            mask_from_logits(
                &(0..63)
                    .map(|at| (at as f32 * pace).sin())
                    .collect::<Vec<_>>(),
                9,
                40,
                23,
            )
        };
        let (a, b) = (blobs(0.7), blobs(0.23));
        let count = |rule: fn(u8, u8) -> u8| {
            a.to_bytes()
                .into_iter()
                .zip(b.to_bytes())
                .filter(|&(a, b)| rule(a, b) > 0)
                .count() as f64
        };
        assert!(a.shared_area(&b) > 0);
        assert_eq!(a.iou(&b), count(|a, b| a & b) / count(|a, b| a | b));
    }

    #[test]
    fn overlapping_crops_that_are_put_back_join_into_the_mask() {
        let logits: Vec<_> = (0..63).map(|at| (at as f32 * 1.3).sin()).collect();
        let mask = mask_from_logits(&logits, 9, 40, 23);
        let image = Rect::of_size(40, 23);
        let parts = [[0, 0, 25, 23], [18, 0, 40, 9], [11, 5, 40, 23]].map(Rect::new);
        let parts = parts.map(|rect| {
            let part = mask.cropped(rect).placed(image, rect);
            assert_eq!(part, mask.within(rect));
            assert_eq!(part.area(), mask.area_within(rect));
            assert_eq!(part.area(), mask.shared_area(&Mask::filled(image, rect)));
            part
        });
        assert!(parts.iter().all(|part| part.area() < mask.area()));
        assert_eq!(Mask::union(image, &parts), mask);
    }

    #[test]
    fn a_mask_survives_being_enlarged_and_shrunk() {
        let mask = Mask::from_run_lengths(3, 2, &[1, 2, 2, 1]).unwrap();
        let enlarged = resize_mask(&mask, 9, 4);
        assert_eq!(enlarged.area(), mask.area() * 6);
        assert_eq!(resize_mask(&enlarged, 3, 2), mask);
    }
}
