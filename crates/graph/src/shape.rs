//! The sizes of matrices and images.

use std::fmt;

use crate::Sliding;

/// The size of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Tokens.
    pub rows: usize,
    /// Channels.
    pub cols: usize,
}

impl Shape {
    /// `rows` tokens of `cols` channels.
    pub const fn new(rows: usize, cols: usize) -> Self {
        Self { rows, cols }
    }

    /// The number of values.
    pub const fn elements(self) -> usize {
        self.rows * self.cols
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}, {}]", self.rows, self.cols)
    }
}

/// An axis of a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    /// Tokens.
    Rows,
    /// Channels.
    Columns,
}

/// The extent of an image, or of a grid of tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Grid {
    /// Rows of pixels.
    pub height: usize,
    /// Pixels in a row.
    pub width: usize,
}

impl Grid {
    /// A grid of `side` by `side`.
    pub const fn square(side: usize) -> Self {
        Self {
            height: side,
            width: side,
        }
    }

    /// The number of pixels.
    pub const fn cells(self) -> usize {
        self.height * self.width
    }
}

/// Where the square kernel of a convolution or a pool is laid on an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    /// The input's extent.
    pub grid: Grid,
    /// The side of the kernel.
    pub kernel: usize,
    /// The step between outputs.
    pub stride: usize,
    /// Pixels added on each side. They are zeros, but a maximum leaves them out.
    pub padding: usize,
}

impl Conv {
    /// The result's extent.
    pub const fn output(self) -> Grid {
        Grid {
            height: (self.grid.height + 2 * self.padding - self.kernel) / self.stride + 1,
            width: (self.grid.width + 2 * self.padding - self.kernel) / self.stride + 1,
        }
    }

    /// The input pixel that a tap of an output pixel reads, unless it lies in the padding. All count in raster order.
    pub fn tapped(self, pixel: usize, tap: usize) -> Option<usize> {
        Sliding::from(self).tapped(pixel, tap)
    }
}
