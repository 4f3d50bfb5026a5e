//! Where a kernel of any form is laid on a batch of images.

use crate::{Conv, Grid};

/// How a kernel moves along one axis of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sweep {
    /// The input's length.
    pub extent: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The step between outputs.
    pub stride: usize,
    /// The step between taps.
    pub dilation: usize,
    /// Pixels added before and after. They are zeros, but a maximum leaves them out.
    pub padding: [usize; 2],
}

impl Sweep {
    /// One tap on each of `extent` pixels.
    pub const fn identity(extent: usize) -> Self {
        Self {
            extent,
            kernel: 1,
            stride: 1,
            dilation: 1,
            padding: [0; 2],
        }
    }

    /// The pixels from the first tap to the last.
    pub const fn reach(self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// Whether the kernel lies within the padded image at least once.
    pub const fn fits(self) -> bool {
        self.kernel > 0
            && self.stride > 0
            && self.dilation > 0
            && self.reach() <= self.extent + self.padding[0] + self.padding[1]
    }

    /// The result's length.
    pub const fn outputs(self) -> usize {
        (self.extent + self.padding[0] + self.padding[1] - self.reach()) / self.stride + 1
    }

    /// The pixel that a tap of an output reads, unless it lies in the padding.
    pub fn tapped(self, output: usize, tap: usize) -> Option<usize> {
        (output * self.stride + tap * self.dilation)
            .checked_sub(self.padding[0])
            .filter(|&pixel| pixel < self.extent)
    }
}

/// The general form of a [`Conv`]: a rectangular, dilated or unevenly padded kernel, on images that follow each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sliding {
    /// The number of images.
    pub images: usize,
    /// From the top to the bottom.
    pub down: Sweep,
    /// From left to right.
    pub across: Sweep,
}

impl From<Conv> for Sliding {
    fn from(conv: Conv) -> Self {
        let sweep = |extent| Sweep {
            extent,
            kernel: conv.kernel,
            stride: conv.stride,
            dilation: 1,
            padding: [conv.padding; 2],
        };
        Self {
            images: 1,
            down: sweep(conv.grid.height),
            across: sweep(conv.grid.width),
        }
    }
}

impl Sliding {
    /// The same as a [`Conv`], if one can say it.
    pub fn square(self) -> Option<Conv> {
        let conv = Conv {
            grid: Grid {
                height: self.down.extent,
                width: self.across.extent,
            },
            kernel: self.down.kernel,
            stride: self.down.stride,
            padding: self.down.padding[0],
        };
        (Self::from(conv) == self).then_some(conv)
    }

    /// The number of taps.
    pub const fn taps(self) -> usize {
        self.down.kernel * self.across.kernel
    }

    /// The pixels of all inputs.
    pub const fn inputs(self) -> usize {
        self.images * self.down.extent * self.across.extent
    }

    /// The pixels of all results.
    pub const fn outputs(self) -> usize {
        self.images * self.down.outputs() * self.across.outputs()
    }

    /// Whether each output reads its own pixel and no other.
    pub fn is_pointwise(self) -> bool {
        let is_plain = |sweep: Sweep| (sweep.kernel, sweep.stride, sweep.padding) == (1, 1, [0; 2]);
        is_plain(self.down) && is_plain(self.across)
    }

    /// The input pixel that a tap of an output pixel reads, unless it lies in the padding. All count in raster order.
    pub fn tapped(self, pixel: usize, tap: usize) -> Option<usize> {
        let Self { down, across, .. } = self;
        let (height, width) = (down.outputs(), across.outputs());
        let line = pixel / width;
        let y = down.tapped(line % height, tap / across.kernel)?;
        let x = across.tapped(pixel % width, tap % across.kernel)?;
        Some((line / height * down.extent + y) * across.extent + x)
    }
}
