//! The feature pyramid: the ViT's last tokens at four times, twice and once their resolution.

use lensing_graph::{Conv, Graph, Grid, Result, Tensor, Weights, layers};

use crate::Config;

/// The extent of each level, finest first.
pub fn grids(config: &Config) -> [Grid; 3] {
    [4, 2, 1].map(|scale| Grid::square(scale * config.vit().side()))
}

/// A 3x3 convolution that keeps the extent of `grid`.
pub fn three_by_three(grid: Grid) -> Conv {
    Conv { grid, kernel: 3, stride: 1, padding: 1 }
}

pub fn level(g: &mut Graph, w: &Weights, config: &Config, level: usize, tokens: Tensor) -> Result<Tensor> {
    let grids = grids(config);
    let double =
        |g: &mut Graph, name, x: Tensor, grid| layers::transposed_conv(g, &w.at(name), x, x.cols() / 2, grid, 2);
    g.scope(w.path(), |g| {
        let mut x = tokens;
        if level <= 1 {
            x = double(g, "scale_layers.0", x, grids[2])?;
        }
        if level == 0 {
            x = g.gelu(x)?;
            x = double(g, "scale_layers.2", x, grids[1])?;
        }
        let x = layers::pointwise_conv(g, &w.at("proj1"), x, config.width())?;
        layers::conv(g, &w.at("proj2"), x, config.width(), three_by_three(grids[level]))
    })
}
