//! The feature pyramid: the ViT's last tokens at four times, twice and once their resolution.

use lensing_graph::{Constant, Conv, Graph, Grid, Result, Tensor, Weights, layers};

use crate::Config;

/// The extent of each level, finest first.
pub fn grids(config: &Config) -> [Grid; 3] {
    [4, 2, 1].map(|scale| Grid::square(scale * config.vit().side()))
}

/// A 3x3 convolution that keeps the extent of `grid`.
pub fn three_by_three(grid: Grid) -> Conv {
    Conv {
        grid,
        kernel: 3,
        stride: 1,
        padding: 1,
    }
}

pub fn level(
    g: &mut Graph,
    w: &Weights,
    config: &Config,
    level: usize,
    tokens: Tensor,
) -> Result<Tensor> {
    let x = begin(g, w, config, level, tokens)?;
    let scaled = scale(g, w, config, level, x)?;
    smooth(g, w, scaled, grids(config)[level])
}

/// What the last doubling of `level` reads. All that follows it is linear.
pub fn begin(
    g: &mut Graph,
    w: &Weights,
    config: &Config,
    level: usize,
    tokens: Tensor,
) -> Result<Tensor> {
    if level > 0 {
        return Ok(tokens);
    }
    g.scope(w.path(), |g| {
        let first = w.at("scale_layers.0");
        let x = layers::transposed_conv(g, &first, tokens, tokens.cols() / 2, config.grid(), 2)?;
        g.gelu(x)
    })
}

/// The last doubling of level 0 or 1, and the projection after it.
fn last_layers(w: &Weights, level: usize) -> [Weights; 2] {
    [["scale_layers.2", "scale_layers.0"][level], "proj1"].map(|name| w.at(name))
}

/// What [`begin`] gave, at the extent of `level` and at the neck's width.
pub fn scale(
    g: &mut Graph,
    w: &Weights,
    config: &Config,
    level: usize,
    x: Tensor,
) -> Result<Tensor> {
    let width = config.width();
    g.scope(w.path(), |g| match grids(config).get(level + 1) {
        Some(&grid) => {
            let (w, widths) = (last_layers(w, level), [x.cols() / 2, width]);
            layers::transposed_then_pointwise_conv(g, w.each_ref(), x, widths, grid, 2)
        }
        None => layers::pointwise_conv(g, &w.at("proj1"), x, width),
    })
}

/// The weight and the bias that [`scale`] applies to the `channels` of the finest level.
pub fn finest_doubling(
    w: &Weights,
    config: &Config,
    channels: usize,
) -> Result<(Constant, Constant)> {
    let widths = [channels / 2, config.width()];
    layers::transposed_then_pointwise(last_layers(w, 0).each_ref(), channels, widths, 2)
}

/// A level's last convolution.
pub fn smooth(g: &mut Graph, w: &Weights, scaled: Tensor, grid: Grid) -> Result<Tensor> {
    let conv = three_by_three(grid);
    layers::conv(g, &w.at("proj2"), scaled, scaled.cols(), conv)
}
