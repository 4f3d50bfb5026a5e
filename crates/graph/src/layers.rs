//! The layers that vision transformers share. Each takes its parameters from `w`, under PyTorch's names, and builds
//! its ops in a scope named after `w`.

use std::sync::Arc;

use crate::{AttentionOptions, Conv, Graph, Grid, NO_ROW, Result, Shape, Tensor, Weights};

/// A function between two linear layers, such as [`Graph::gelu`].
pub type Activation = fn(&mut Graph, Tensor) -> Result<Tensor>;

/// The tensor `name` of `w`, which must be of `dims`.
pub fn parameter(g: &mut Graph, w: &Weights, name: &str, dims: &[usize]) -> Result<Tensor> {
    Ok(g.constant(&w.get(name, dims)?))
}

/// `nn.Linear` with `width` outputs.
pub fn linear(g: &mut Graph, w: &Weights, x: Tensor, width: usize) -> Result<Tensor> {
    projection(g, w, x, &[width, x.cols()])
}

/// `nn.Conv2d` with a 1x1 kernel, which is a linear layer on each pixel.
pub fn pointwise_conv(g: &mut Graph, w: &Weights, x: Tensor, width: usize) -> Result<Tensor> {
    projection(g, w, x, &[width, x.cols(), 1, 1])
}

fn projection(g: &mut Graph, w: &Weights, x: Tensor, dims: &[usize]) -> Result<Tensor> {
    g.scope(w.path(), |g| {
        let (weight, bias) = (parameter(g, w, "weight", dims)?, parameter(g, w, "bias", &dims[..1])?);
        g.linear(x, weight, Some(bias))
    })
}

/// `nn.LayerNorm`.
pub fn layer_norm(g: &mut Graph, w: &Weights, x: Tensor, epsilon: f32) -> Result<Tensor> {
    g.scope(w.path(), |g| {
        let (weight, bias) = scale_and_shift(g, w, x)?;
        g.layer_norm(x, weight, bias, epsilon)
    })
}

/// `nn.GroupNorm`.
pub fn group_norm(g: &mut Graph, w: &Weights, x: Tensor, groups: usize, epsilon: f32) -> Result<Tensor> {
    g.scope(w.path(), |g| {
        let (weight, bias) = scale_and_shift(g, w, x)?;
        g.group_norm(x, weight, bias, groups, epsilon)
    })
}

fn scale_and_shift(g: &mut Graph, w: &Weights, x: Tensor) -> Result<(Tensor, Tensor)> {
    Ok((parameter(g, w, "weight", &[x.cols()])?, parameter(g, w, "bias", &[x.cols()])?))
}

/// Linear layers, each given by its name and width, with `activation` between them.
pub fn stack(
    g: &mut Graph,
    w: &Weights,
    x: Tensor,
    layers: &[(&str, usize)],
    activation: Activation,
) -> Result<Tensor> {
    g.scope(w.path(), |g| {
        layers.iter().enumerate().try_fold(x, |x, (place, &(name, width))| {
            let x = if place == 0 { x } else { activation(g, x)? };
            linear(g, &w.at(name), x, width)
        })
    })
}

/// A transformer's feed-forward block: `fc1` to `inner` channels, `activation`, and `fc2` back.
pub fn mlp(g: &mut Graph, w: &Weights, x: Tensor, inner: usize, activation: Activation) -> Result<Tensor> {
    stack(g, w, x, &[("fc1", inner), ("fc2", x.cols())], activation)
}

/// Multi-head attention between its four linear layers.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MultiHeadAttention {
    options: AttentionOptions,
    rope: Option<Tensor>,
    names: [&'static str; 4],
}

impl MultiHeadAttention {
    /// With linear layers called `q_proj`, `k_proj`, `v_proj` and `o_proj`.
    pub fn new(options: AttentionOptions) -> Self {
        Self { options, rope: None, names: ["q_proj", "k_proj", "v_proj", "o_proj"] }
    }

    /// Other names for the query, key, value and output layers.
    pub fn named(self, names: [&'static str; 4]) -> Self {
        Self { names, ..self }
    }

    /// Rotates queries and keys by `table`, as [`Graph::rope`] does.
    pub fn rope(self, table: Tensor) -> Self {
        Self { rope: Some(table), ..self }
    }

    /// The layer's result for what its queries, keys and values are made from.
    pub fn apply(self, g: &mut Graph, w: &Weights, [queries, keys, values]: [Tensor; 3]) -> Result<Tensor> {
        let ([q_name, k_name, v_name, out_name], width) = (self.names, queries.cols());
        g.scope(w.path(), |g| {
            let mut rotated = |name, x| {
                let x = linear(g, &w.at(name), x, width)?;
                self.rope.map_or(Ok(x), |table| g.rope(x, table))
            };
            let (q, k) = (rotated(q_name, queries)?, rotated(k_name, keys)?);
            let v = linear(g, &w.at(v_name), values, width)?;
            let mixed = g.attention(q, k, v, self.options)?;
            linear(g, &w.at(out_name), mixed, width)
        })
    }
}

/// `nn.Conv2d` with `width` output channels.
pub fn conv(g: &mut Graph, w: &Weights, x: Tensor, width: usize, conv: Conv) -> Result<Tensor> {
    g.scope(w.path(), |g| {
        let weight = w.get("weight", &[width, x.cols(), conv.kernel, conv.kernel])?;
        let bias = parameter(g, w, "bias", &[width])?;
        g.conv(x, &weight, Some(bias), conv)
    })
}

/// `nn.ConvTranspose2d` whose kernel and stride are both `factor`: each pixel of `grid` becomes a square of pixels.
pub fn transposed_conv(
    g: &mut Graph,
    w: &Weights,
    x: Tensor,
    width: usize,
    grid: Grid,
    factor: usize,
) -> Result<Tensor> {
    let (channels, square) = (x.cols(), factor * factor);
    // One linear layer gives a whole square, pixel after pixel, so that putting them in place moves whole rows.
    let (dims, shape) = ([channels, width, factor, factor], Shape::new(square * width, channels));
    let weight = w.rearranged("weight", &dims, "by pixel", shape, move |stored| {
        let value = |at: usize| {
            let (pixel, output, input) = (at / channels / width, at / channels % width, at % channels);
            stored[(input * width + output) * square + pixel]
        };
        (0..stored.len()).map(value).collect()
    })?;
    let bias = w.rearranged("bias", &[width], "by pixel", Shape::new(1, square * width), move |b| b.repeat(square))?;
    g.scope(w.path(), |g| {
        let (weight, bias) = (g.constant(&weight), g.constant(&bias));
        let squares = g.linear(x, weight, Some(bias))?;
        let dims = [grid.height, grid.width, factor, factor, width];
        g.permute(squares, &dims, &[0, 2, 1, 3, 4], Shape::new(grid.cells() * square, width))
    })
}

/// Enlarges the image `x` from one grid to another by repeating pixels, as PyTorch's `nearest` does.
pub fn upsample_nearest(g: &mut Graph, x: Tensor, from: Grid, to: Grid) -> Result<Tensor> {
    g.require(x.rows() == from.cells(), || format!("{} does not form {from:?}", x.shape()))?;
    let source =
        |at: usize| (at / to.width * from.height / to.height) * from.width + at % to.width * from.width / to.width;
    g.gather_rows(x, (0..to.cells()).map(|at| source(at) as u32).collect::<Vec<_>>())
}

/// The order in which the tokens of each square window of a grid are neighbours, for [`Graph::gather_rows`].
#[derive(Clone, Debug)]
pub struct WindowOrder {
    windows: usize,
    from_raster: Arc<[u32]>,
    to_raster: Arc<[u32]>,
}

impl WindowOrder {
    /// Windows of `side` by `side` tokens. Those that overhang the grid are filled with [`NO_ROW`].
    ///
    /// # Panics
    /// If `side` is zero.
    pub fn new(grid: Grid, side: usize) -> Self {
        let across = grid.width.div_ceil(side);
        let windows = grid.height.div_ceil(side) * across;
        let mut from_raster = vec![NO_ROW; windows * side * side];
        let place = |at: usize| {
            let (y, x) = (at / grid.width, at % grid.width);
            let place = ((y / side * across + x / side) * side + y % side) * side + x % side;
            from_raster[place] = at as u32;
            place as u32
        };
        let to_raster = (0..grid.cells()).map(place).collect();
        Self { windows, from_raster: from_raster.into(), to_raster }
    }

    /// The number of windows.
    pub fn windows(&self) -> usize {
        self.windows
    }

    /// The rows that put raster-ordered tokens in window order.
    pub fn windowed(&self) -> Arc<[u32]> {
        self.from_raster.clone()
    }

    /// The rows that put window-ordered tokens back in raster order.
    pub fn raster(&self) -> Arc<[u32]> {
        self.to_raster.clone()
    }
}
