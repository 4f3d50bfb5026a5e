//! Rectangles of whole pixels.

use crate::Image;

/// The pixels from `left` and `top` up to, and without, `right` and `bottom`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rect {
    /// Its first column.
    pub left: u32,
    /// Its first row.
    pub top: u32,
    /// The column after its last.
    pub right: u32,
    /// The row after its last.
    pub bottom: u32,
}

impl Rect {
    /// From left, top, right and bottom.
    pub fn new([left, top, right, bottom]: [u32; 4]) -> Self {
        Self {
            left,
            top,
            right,
            bottom,
        }
    }

    /// All of an image of `width` by `height`.
    pub fn of_size(width: u32, height: u32) -> Self {
        Self::new([0, 0, width, height])
    }

    /// Left, top, right and bottom.
    pub fn edges(self) -> [u32; 4] {
        [self.left, self.top, self.right, self.bottom]
    }

    /// The number of its columns.
    pub fn width(self) -> u32 {
        self.right.saturating_sub(self.left)
    }

    /// The number of its rows.
    pub fn height(self) -> u32 {
        self.bottom.saturating_sub(self.top)
    }

    /// The number of its pixels.
    pub fn area(self) -> u64 {
        u64::from(self.width()) * u64::from(self.height())
    }

    /// The pixels that are in both, which may be none.
    #[must_use]
    pub fn intersection(self, other: Self) -> Self {
        Self {
            left: self.left.max(other.left),
            top: self.top.max(other.top),
            right: self.right.min(other.right),
            bottom: self.bottom.min(other.bottom),
        }
    }

    /// Whether any pixel is in both.
    pub fn meets(self, other: Self) -> bool {
        self.left.max(other.left) < self.right.min(other.right)
            && self.top.max(other.top) < self.bottom.min(other.bottom)
    }

    /// Whether all of `other` lies within it.
    pub fn contains(self, other: Self) -> bool {
        self.intersection(other) == other
    }
}

/// The part of `image` in `rect`.
///
/// # Panics
/// If `rect` is empty, or reaches outside the image.
pub fn crop(image: &Image, rect: Rect) -> Image {
    assert!(rect.area() > 0 && Rect::of_size(image.width(), image.height()).contains(rect));
    let mut rgb = Vec::with_capacity(rect.area() as usize * 3);
    let rows = image.rgb().chunks(image.width() as usize * 3);
    for row in rows.skip(rect.top as usize).take(rect.height() as usize) {
        rgb.extend_from_slice(&row[rect.left as usize * 3..rect.right as usize * 3]);
    }
    Image::filled(rect.width(), rect.height(), rgb)
}
