//! The geometry encoder: a token for each example box, and a class token that is there even without boxes.

use lensing_graph::{Accuracy, Axis, Graph, Result, Shape, Tensor, Weights, layers};

use super::encoder::{Context, DetrEncoder};
use super::norm;
use super::position::{self, column};
use crate::Config;

/// The graph's inputs that describe the example boxes.
#[derive(Clone, Copy)]
pub struct Examples {
    boxes_cxcywh: Tensor,
    /// For each bin of each box, its share of each cell of the feature map.
    roi_weights: Tensor,
    /// 1 for a positive example, 0 for a negative one.
    labels: Tensor,
}

impl Examples {
    pub fn inputs(g: &mut Graph, config: &Config, count: usize) -> Self {
        Self {
            boxes_cxcywh: g.with_accuracy(Accuracy::Fp32, |g| g.input(Shape::new(count, 4))),
            roi_weights: g.input(Shape::new(
                count * config.geometry.roi_size.pow(2),
                config.grid().cells(),
            )),
            labels: g.index_input(count, 2),
        }
    }
}

/// The tokens as far as the first self-attention. `examples` come with the image's features.
pub fn begin(
    g: &mut Graph,
    w: &Weights,
    config: &Config,
    examples: Option<(Examples, Tensor)>,
) -> Result<Tensor> {
    g.scope(w.path(), |g| {
        let mut tokens = layers::parameter(g, w, "cls_embed.weight", &[1, config.width()])?;
        if let Some((examples, features)) = examples {
            let boxes = embed(g, w, config, examples, features)?;
            tokens = g.concat(Axis::Rows, boxes, tokens)?;
        }
        let tokens = layers::linear(g, &w.at("final_proj"), tokens, config.width())?;
        let tokens = norm(g, w, "prompt_layer_norm", tokens)?;
        DetrEncoder::new(w.clone(), &config.geometry, None).begin(g, tokens)
    })
}

/// All that follows [`begin`].
pub fn finish(
    g: &mut Graph,
    w: &Weights,
    config: &Config,
    begun: Tensor,
    [features, positions]: [Tensor; 2],
) -> Result<Tensor> {
    g.scope(w.path(), |g| {
        let image = Context::positioned(g, features, positions)?;
        let tokens = DetrEncoder::new(w.clone(), &config.geometry, None).finish(g, begun, image)?;
        norm(g, w, "output_layer_norm", tokens)
    })
}

/// The sum of what each box shows, where it is, and whether it is wanted.
fn embed(
    g: &mut Graph,
    w: &Weights,
    config: &Config,
    examples: Examples,
    features: Tensor,
) -> Result<Tensor> {
    let boxes = examples.boxes_cxcywh;
    let width = config.width();
    let place = g.with_accuracy(Accuracy::Fp32, |g| {
        let mut encoded = position::embed(g, boxes, &[column::Y, column::X], width / 2)?;
        for size in [column::HEIGHT, column::WIDTH] {
            let size = g.slice_columns(boxes, size, 1)?;
            encoded = g.concat(Axis::Columns, encoded, size)?;
        }
        let direct = layers::linear(g, &w.at("boxes_direct_project"), boxes, width)?;
        let encoded = layers::linear(g, &w.at("boxes_pos_enc_project"), encoded, width)?;
        g.add(encoded, direct)
    })?;
    let labels = layers::parameter(g, w, "label_embed.weight", &[2, width])?;
    let label = g.take_rows(labels, examples.labels)?;
    let described = g.add(place, label)?;

    let features = norm(g, w, "vision_layer_norm", features)?;
    let bins = g.matmul(examples.roi_weights, features)?;
    let projection = w.at("boxes_pool_project");
    let content = pool(g, &projection, bins, config.geometry.roi_size)?;
    g.add(content, described)
}

/// A convolution whose kernel covers all `side` by `side` bins of a box, which makes it a linear layer.
fn pool(g: &mut Graph, w: &Weights, bins: Tensor, side: usize) -> Result<Tensor> {
    let width = bins.cols();
    let count = side * side;
    let shape = Shape::new(width, count * width);
    let by_bin = move |stored: Vec<f32>| {
        let mut values = Vec::with_capacity(stored.len());
        for kernel in stored.chunks(shape.cols) {
            values.extend((0..kernel.len()).map(|at| kernel[at % width * count + at / width]));
        }
        values
    };
    let dims = [width, width, side, side];
    let weight = w.rearranged("weight", &dims, "by bin", shape, by_bin)?;
    g.scope(w.path(), |g| {
        let weight = g.constant(&weight);
        let bias = layers::parameter(g, w, "bias", &[width])?;
        let boxes = g.reshape(bins, Shape::new(bins.rows() / count, shape.cols))?;
        g.linear(boxes, weight, Some(bias))
    })
}
