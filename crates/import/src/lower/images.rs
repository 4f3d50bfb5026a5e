//! Ops on images, which the graph holds with a pixel in each row.

use anyhow::Result;
use lensing_graph::ir::Pooling;
use lensing_graph::{Axis, Corners, Grid, Sliding, Sweep, Tensor};

use super::{Lowerer, Value};
use crate::view::{HOLE, View, chosen};

const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
/// A device multiplies 32 channels of a tap at once, so fewer than this waste most of its work.
const FEW_CHANNELS: usize = 16;

/// A sweep over pixels as one over patches of its stride.
struct Patches {
    sweep: Sweep,
    /// For each pixel of each patch, its place in the image.
    pixels: Vec<i64>,
    /// For each pixel of each patch that an output reads, its tap.
    taps: Vec<i64>,
}

impl Patches {
    fn of(pixels: Sweep) -> Self {
        let side = pixels.stride;
        let before = pixels.padding[0].div_ceil(side);
        let unread = before * side - pixels.padding[0];
        // A kernel that is centred has a quicker way on a device.
        let kernel = (unread + pixels.kernel).div_ceil(side).max(2 * before + 1);
        let needed = pixels.outputs() + kernel - 1 - before;
        let extent = pixels.extent.div_ceil(side).min(needed);
        let within =
            |at: Option<usize>, length| at.filter(|&at| at < length).map_or(HOLE, |at| at as i64);
        Self {
            sweep: Sweep {
                kernel,
                padding: [before, needed - extent],
                ..Sweep::identity(extent)
            },
            pixels: (0..extent * side)
                .map(|at| within(Some(at), pixels.extent))
                .collect(),
            taps: (0..kernel * side)
                .map(|at| within(at.checked_sub(unread), pixels.kernel))
                .collect(),
        }
    }
}

/// The listed lines and columns of a batch of images, with each patch of `sides` as the channels of one pixel.
fn in_patches(view: &View, [down, across]: [&[i64]; 2], sides: [usize; 2]) -> View {
    let (height, width) = (down.len() / sides[0], across.len() / sides[1]);
    let (images, channels) = (view.dims[0], view.dims[1]);
    view.take(2, down)
        .take(3, across)
        .reshape(&[images, channels, height, sides[0], width, sides[1]])
        .transpose(&[0, 1, 3, 5, 2, 4])
        .reshape(&[images, channels * sides[0] * sides[1], height, width])
}

impl Lowerer<'_> {
    fn pixels(&mut self, x: &Value) -> Result<Tensor> {
        self.matrix(&x.viewed(x.view.transpose(&CHANNELS_LAST)), x.view.dims[1])
    }

    /// The current node's result, from its pixels.
    fn image(&self, pixels: Value) -> Value {
        let dims = chosen(&self.net[self.current].dims, &CHANNELS_LAST);
        pixels.viewed(pixels.view.reshape(&dims).transpose(&CHANNELS_FIRST))
    }

    pub(super) fn conv(&mut self, x: &Value, mut sliding: Sliding, groups: usize) -> Result<Value> {
        let [mut weight, bias] = self.parameters()?;
        let mut x = x.clone();
        let sweeps = [sliding.down, sliding.across];
        let only_cuts = |sweep: &Sweep| sweep.kernel <= sweep.stride && sweep.padding == [0; 2];
        // The host uploads an input in patches, each pixel once.
        if self.width(&x).is_none()
            && groups == 1
            && sweeps
                .iter()
                .all(|sweep| sweep.dilation == 1 && sweep.stride <= sweep.kernel)
            && (x.view.dims[1] < FEW_CHANNELS || sweeps.iter().all(only_cuts))
        {
            let [down, across] = sweeps.map(Patches::of);
            let sides = sweeps.map(|sweep| sweep.stride);
            x = x.viewed(in_patches(&x.view, [&down.pixels, &across.pixels], sides));
            weight = weight.viewed(in_patches(&weight.view, [&down.taps, &across.taps], sides));
            (sliding.down, sliding.across) = (down.sweep, across.sweep);
        }
        let result = if groups == 1 && sliding.is_pointwise() {
            let weight = weight.viewed(weight.view.reshape(&weight.dims()[..2]));
            self.linear(&x.viewed(x.view.transpose(&CHANNELS_LAST)), [weight, bias])?
        } else {
            let x = self.pixels(&x)?;
            let (weight, bias) = (self.weights(weight, "weight")?, self.row(&bias, "bias")?);
            let result = self.emit(|g| g.grouped_conv(x, &weight, Some(bias), sliding, groups))?;
            self.tensor(result)
        };
        Ok(self.image(result))
    }

    pub(super) fn pool(&mut self, x: &Value, sliding: Sliding, pooling: Pooling) -> Result<Value> {
        let x = self.pixels(x)?;
        let result = self.emit(|g| match pooling {
            Pooling::Max => g.max_pool(x, sliding),
            Pooling::Average => g.average_pool(x, sliding),
        })?;
        let result = self.tensor(result);
        Ok(self.image(result))
    }

    pub(super) fn grid_sample(
        &mut self,
        x: &Value,
        points: &Value,
        corners: Corners,
    ) -> Result<Value> {
        let grid = Grid {
            height: x.view.dims[2],
            width: x.view.dims[3],
        };
        let mut results = Vec::new();
        for image in 0..x.view.dims[0] {
            let [x, points] =
                [x, points].map(|all| all.viewed(all.view.slice(0, image..image + 1)));
            let (x, points) = (self.pixels(&x)?, self.matrix(&points, 2)?);
            results.push(self.emit(|g| g.grid_sample(x, grid, points, corners))?);
        }
        let result = self.emit(|g| g.concat_all(Axis::Rows, &results))?;
        let result = self.tensor(result);
        Ok(self.image(result))
    }
}
