//! The memory encoder: a mask and its frame's coarsest features become a memory.

use lensing_graph::{
    Accuracy, Constant, Conv, Graph, Grid, Result, Shape, Sliding, Sweep, Tensor, Weights, layers,
};
use lensing_model::track::Enlargement;

use super::Tracker;
use super::bank::concat_rows;
use crate::z_order;

const EPSILON: f32 = 1e-6;
/// Pixels of the enlarged mask along one cell of the features.
const PATCH: usize = 16;
/// Each layer halves the mask and has four times the channels, so a cell always holds this many values.
const PATCH_VALUES: usize = PATCH * PATCH;
/// Logits along one cell of the features.
const CELL_LOGITS: usize = 4;
/// A layer reads a cell, and those above it and to its left.
const TAPS: usize = 4;
/// The sigmoid is flat beyond this.
const MAX_LOGIT: f32 = 30.0;

impl Tracker {
    /// Takes the logits of `objects`, one below the other, and for each a row that holds ones if it is absent. Stores
    /// their memories.
    pub(super) fn remember(
        &self,
        g: &mut Graph,
        objects: usize,
        enlargement: Enlargement,
    ) -> Result<()> {
        let (head, config) = (self.head.config(), &self.config);
        let w = self.head.weights().at("memory_encoder");
        let [.., coarse] = self.head.load(g);
        let coarse = g.gather_rows(coarse, z_order::rows(head.side))?;
        let features = layers::pointwise_conv(g, &w.at("feature_projection"), coarse, head.width)?;
        let side = head.mask_side();
        let logits = g.input(Shape::new(objects * side, side));
        let is_absent = g.input(Shape::new(objects, config.memory_width));
        let downsampler = w.at("mask_downsampler");
        let masks = g.with_accuracy(Accuracy::Exact, |g| {
            let masks = g.scope("memory_encoder.enlarge", |g| {
                self.enlarge(g, logits, enlargement)
            })?;
            g.scope(downsampler.path(), |g| {
                downsample(g, &downsampler, masks, head.side)
            })
        })?;
        let masks = layers::pointwise_conv(g, &downsampler.at("final_conv"), masks, head.width)?;
        let cells = features.rows();
        let rows: Vec<_> = (0..masks.rows()).map(|row| (row % cells) as u32).collect();
        let features = g.gather_rows(features, rows)?;
        let mut x = g.add(masks, features)?;
        for layer in 0..config.fuser_layers {
            let w = w.at("memory_fuser.layers").at(layer);
            x = g.scope(w.path(), |g| fuse(g, &w, x, head.side, config.fuser_width))?;
        }
        let mut memories = layers::pointwise_conv(g, &w.at("projection"), x, config.memory_width)?;
        let first = g.slice_rows(memories, 0, cells)?;
        g.stage("memory", first);
        if config.has_occlusion_vector {
            let name = "occlusion_spatial_embedding_parameter";
            let vector = layers::parameter(g, self.head.weights(), name, &[1, memories.cols()])?;
            let vectors = g.mul(is_absent, vector)?;
            let rows: Vec<_> = (0..masks.rows()).map(|row| (row / cells) as u32).collect();
            let vectors = g.gather_rows(vectors, rows)?;
            memories = g.add(memories, vectors)?;
        }
        for (place, state) in self.written[..objects].iter().enumerate() {
            let memory = g.slice_rows(memories, place * cells, cells)?;
            g.store(state, memory)?;
        }
        Ok(())
    }

    /// From pictures of logits to the masks that the convolutions read, with each cell's patch in one row.
    fn enlarge(&self, g: &mut Graph, logits: Tensor, enlargement: Enlargement) -> Result<Tensor> {
        let head = self.head.config();
        let full = PATCH * head.side;
        let [scale, offset] = self.config.mask_range;
        let activate = |g: &mut Graph, logits| {
            let logits = g.clamp(logits, -MAX_LOGIT, MAX_LOGIT)?;
            let probabilities = g.sigmoid(logits)?;
            g.affine(probabilities, scale, offset)
        };
        if enlargement == Enlargement::Direct || head.image_size == full {
            let logits = resize_into_patches(g, logits)?;
            return activate(g, logits);
        }
        let (side, patches) = (logits.cols(), Shape::new(head.side.pow(2), PATCH_VALUES));
        let mut masks = Vec::new();
        for first in (0..logits.rows()).step_by(side) {
            let picture = g.slice_rows(logits, first, side)?;
            let picture = resize(g, picture, head.image_size)?;
            let mask = activate(g, picture)?;
            let mask = resize(g, mask, full)?;
            let dims = [head.side, PATCH, head.side, PATCH];
            masks.push(g.permute(mask, &dims, &[0, 2, 1, 3], patches)?);
        }
        concat_rows(g, &masks)
    }
}

/// [`resize`] to a patch for each cell. Cutting the logits up first moves far fewer values than cutting up the result.
fn resize_into_patches(g: &mut Graph, logits: Tensor) -> Result<Tensor> {
    /// A patch depends on its cell's logits, and on those around them.
    const REACH: usize = CELL_LOGITS + 2;
    const NEAR: usize = REACH * REACH;
    let (from, side) = (logits.cols(), logits.cols() / CELL_LOGITS);
    let line = |cell: usize, at: usize| (cell * CELL_LOGITS + at).clamp(1, from) - 1;
    let element = |at: usize| {
        let (cell, near) = (at / NEAR, at % NEAR);
        let (picture, y, x) = (cell / side / side, cell / side % side, cell % side);
        ((picture * from + line(y, near / REACH)) * from + line(x, near % REACH)) as u32
    };
    let shape = Shape::new(logits.rows() / CELL_LOGITS * side, NEAR);
    let elements: Vec<u32> = (0..shape.elements()).map(element).collect();
    let near = g.gather_elements(logits, shape, elements)?;

    let along = |pixel: usize, at: usize| {
        let place = (pixel as f32 + 0.5) * CELL_LOGITS as f32 / PATCH as f32 + 0.5;
        (1.0 - (place - at as f32).abs()).max(0.0)
    };
    let share = move |at: usize| {
        let (pixel, near) = (at / NEAR, at % NEAR);
        along(pixel / PATCH, near / REACH) * along(pixel % PATCH, near % REACH)
    };
    let shape = Shape::new(PATCH_VALUES, NEAR);
    let shares = g.constant(&Constant::lazy("bilinear shares", shape, move || {
        (0..shape.elements()).map(share).collect()
    }));
    g.linear(near, shares, None)
}

/// A square picture at `to` pixels a side, by PyTorch's bilinear rule. Each axis is one matmul.
fn resize(g: &mut Graph, x: Tensor, to: usize) -> Result<Tensor> {
    let from = x.rows();
    let shares = g.constant(&Constant::lazy(
        "bilinear shares",
        Shape::new(to, from),
        move || {
            let mut shares = vec![0.0; to * from];
            for (at, row) in shares.chunks_mut(from).enumerate() {
                let place = ((at as f64 + 0.5) * from as f64 / to as f64 - 0.5).max(0.0);
                row[place as usize] += 1.0 - place.fract() as f32;
                row[(place as usize + 1).min(from - 1)] += place.fract() as f32;
            }
            shares
        },
    ));
    let wide = g.linear(x, shares, None)?;
    g.matmul(shares, wide)
}

/// Four convolutions of stride two, each with a norm and GELU.
///
/// A million pixels of one channel would fill a thirty-second of their tiles. So each cell keeps its whole patch in one
/// row, pixel after pixel, and the convolutions are rewritten to work on those rows.
fn downsample(g: &mut Graph, w: &Weights, mut x: Tensor, side: usize) -> Result<Tensor> {
    let sweep = Sweep {
        kernel: TAPS.isqrt(),
        padding: [1, 0],
        ..Sweep::identity(side)
    };
    let conv = Sliding {
        images: x.rows() / side.pow(2),
        down: sweep,
        across: sweep,
    };
    for layer in 0..PATCH.ilog2() {
        let w = w.at("layers").at(layer);
        let pixels = PATCH >> layer;
        let channels = 4 * PATCH_VALUES / (pixels * pixels);
        let each_pixel = |g: &mut Graph, name: &str, change: fn(Vec<f32>) -> Vec<f32>| {
            let repeat = move |values| change(values).repeat(PATCH_VALUES / channels);
            let row = Shape::new(1, PATCH_VALUES);
            let row = w.rearranged(name, &[channels], "for each pixel", row, repeat);
            row.map(|row| g.constant(&row))
        };
        x = g.scope(w.path(), |g| {
            // The norm's mean is taken out of the weights.
            let dims = [channels, channels / 4, 3, 3];
            let shape = Shape::new(PATCH_VALUES, TAPS * PATCH_VALUES);
            let weight =
                w.rearranged("conv.weight", &dims, "on patches", shape, move |stored| {
                    on_patches(&centred(stored, channels), pixels)
                })?;
            let bias = each_pixel(g, "conv.bias", |bias| {
                let channels = bias.len();
                centred(bias, channels)
            })?;
            let x = g.conv(x, &weight, Some(bias), conv)?;
            if channels == PATCH_VALUES {
                let normed = layers::layer_norm(g, &w.at("layer_norm"), x, EPSILON)?;
                return g.gelu(normed);
            }
            let squares = g.mul(x, x)?;
            let means = g.constant(&means_by_pixel(channels));
            let variance = g.linear(squares, means, None)?;
            let variance = g.affine(variance, 1.0, EPSILON)?;
            let factor = g.rsqrt(variance)?;
            let x = g.mul(factor, x)?;
            let scale = each_pixel(g, "layer_norm.weight", |scale| scale)?;
            let x = g.mul(x, scale)?;
            let shift = each_pixel(g, "layer_norm.bias", |shift| shift)?;
            let x = g.add(x, shift)?;
            g.gelu(x)
        })?;
    }
    Ok(x)
}

/// `values`, which have a row for each of `channels`, less their mean row.
fn centred(mut values: Vec<f32>, channels: usize) -> Vec<f32> {
    let each = values.len() / channels;
    for column in 0..each {
        let mean = values[column..].iter().step_by(each).sum::<f32>() / channels as f32;
        for value in values[column..].iter_mut().step_by(each) {
            *value -= mean;
        }
    }
    values
}

/// The weight of a 3x3 convolution of stride two on patches of `pixels` a side, as that of a 2x2 convolution of cells.
fn on_patches(stored: &[f32], pixels: usize) -> Vec<f32> {
    let inputs = PATCH_VALUES / (pixels * pixels);
    let outputs = 4 * inputs;
    let mut weight = vec![0.0; TAPS * PATCH_VALUES * PATCH_VALUES];
    for (output, row) in weight.chunks_mut(TAPS * PATCH_VALUES).enumerate() {
        let (pixel, channel) = (output / outputs, output % outputs);
        for (at, &value) in stored[channel * inputs * 9..][..inputs * 9]
            .iter()
            .enumerate()
        {
            // These count from the corner of the cell above and to the left.
            let y = pixels + 2 * (pixel / (pixels / 2)) + at / 3 % 3 - 1;
            let x = pixels + 2 * (pixel % (pixels / 2)) + at % 3 - 1;
            let input = (y % pixels * pixels + x % pixels) * inputs + at / 9;
            row[input * TAPS + y / pixels * 2 + x / pixels] = value;
        }
    }
    weight
}

/// The matrix that gives each value of a patch the mean of its pixel's `channels`.
fn means_by_pixel(channels: usize) -> Constant {
    let shape = Shape::new(PATCH_VALUES, PATCH_VALUES);
    let share = move |at: usize| {
        f32::from(at / PATCH_VALUES / channels == at % PATCH_VALUES / channels) / channels as f32
    };
    Constant::lazy("means by pixel", shape, move || {
        (0..shape.elements()).map(share).collect()
    })
}

/// A block of ConvNeXt, on images of `side` cells a side.
fn fuse(g: &mut Graph, w: &Weights, x: Tensor, side: usize, inner: usize) -> Result<Tensor> {
    let each = Conv {
        grid: Grid::square(side),
        kernel: 7,
        stride: 1,
        padding: 3,
    };
    let conv = Sliding {
        images: x.rows() / side.pow(2),
        ..each.into()
    };
    let depthwise = w.at("depthwise_conv");
    let mixed = g.scope(depthwise.path(), |g| {
        let weight = depthwise.get("weight", &[x.cols(), 1, each.kernel, each.kernel])?;
        let bias = layers::parameter(g, &depthwise, "bias", &[x.cols()])?;
        g.grouped_conv(x, &weight, Some(bias), conv, x.cols())
    })?;
    let normed = layers::layer_norm(g, &w.at("layer_norm"), mixed, EPSILON)?;
    let hidden = layers::linear(g, &w.at("pointwise_conv1"), normed, inner)?;
    let hidden = g.gelu(hidden)?;
    // With each channel's scale in its weights, the last layer can add the residual.
    let scale = w.get("scale", &[x.cols()])?.read()?;
    let mut scaled = |name: &str, dims: &[usize], shape: Shape| {
        let (scale, each) = (scale.clone(), shape.elements() / scale.len());
        let multiply = move |stored: Vec<f32>| {
            let product = |(at, value): (usize, f32)| value * scale[at / each];
            stored.into_iter().enumerate().map(product).collect()
        };
        let made = w
            .at("pointwise_conv2")
            .rearranged(name, dims, "scaled", shape, multiply);
        made.map(|made| g.constant(&made))
    };
    let weight = scaled("weight", &[x.cols(), inner], Shape::new(x.cols(), inner))?;
    let bias = scaled("bias", &[x.cols()], Shape::new(1, x.cols()))?;
    let change = g.linear(hidden, weight, Some(bias))?;
    g.add(change, x)
}
