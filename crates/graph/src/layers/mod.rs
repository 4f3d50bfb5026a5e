//! The layers that vision transformers share. Each takes its parameters from `w`, under PyTorch's names, and builds
//! its ops in a scope named after `w`.

mod attention;
mod block;
mod conv;
mod folding;
mod norm;
mod positions;
mod projection;
mod squares;
mod tokens;
mod transposed;
mod windows;

pub use attention::MultiHeadAttention;
pub use block::{Block, FeedForward, Norm};
pub use conv::{
    conv, conv_without_bias, depthwise_conv, grouped_conv, overlapping_patch_embedding,
    patch_embedding, pointwise_conv, upsample_nearest,
};
pub use folding::{then_linear, then_pointwise_conv};
pub use norm::{group_norm, layer_norm, rms_norm, unit_length};
pub use positions::{PositionEmbedding, Resampling};
use projection::Projection;
pub use squares::doubling_then_conv;
pub use tokens::TokenLayout;
pub use transposed::{
    transposed_conv, transposed_conv_squares, transposed_then_pointwise,
    transposed_then_pointwise_conv,
};
pub use windows::WindowOrder;

use crate::{Graph, Result, Tensor, Weights};

/// A function between two linear layers, such as [`Graph::gelu`].
pub type Activation = fn(&mut Graph, Tensor) -> Result<Tensor>;

/// The tensor `name` of `w`, which must be of `dims`.
pub fn parameter(g: &mut Graph, w: &Weights, name: &str, dims: &[usize]) -> Result<Tensor> {
    Ok(g.constant(&w.get(name, dims)?))
}

/// `nn.Linear` with `width` outputs.
pub fn linear(g: &mut Graph, w: &Weights, x: Tensor, width: usize) -> Result<Tensor> {
    projection(g, w, x, &[width, x.cols()], true)
}

/// `nn.Linear` with `width` outputs and `bias=False`.
pub fn linear_without_bias(g: &mut Graph, w: &Weights, x: Tensor, width: usize) -> Result<Tensor> {
    projection(g, w, x, &[width, x.cols()], false)
}

/// Part `part` of an `nn.Linear` whose output is `parts` runs of `width` columns, as `qkv` or `chunk` splits it.
///
/// The host splits the weights, so nothing is sliced at run time.
pub fn linear_part(
    g: &mut Graph,
    w: &Weights,
    x: Tensor,
    width: usize,
    part: usize,
    parts: usize,
) -> Result<Tensor> {
    Projection::part(width, part * width, parts * width).apply(g, w, x)
}

fn projection(g: &mut Graph, w: &Weights, x: Tensor, dims: &[usize], bias: bool) -> Result<Tensor> {
    g.scope(w.path(), |g| {
        let weight = parameter(g, w, "weight", dims)?;
        let bias = bias
            .then(|| parameter(g, w, "bias", &dims[..1]))
            .transpose()?;
        g.linear(x, weight, bias)
    })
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
        let mut x = x;
        for (place, &(name, width)) in layers.iter().enumerate() {
            if place > 0 {
                x = activation(g, x)?;
            }
            x = linear(g, &w.at(name), x, width)?;
        }
        Ok(x)
    })
}

/// A transformer's feed-forward block: `fc1` to `inner` channels, `activation`, and `fc2` back.
pub fn mlp(
    g: &mut Graph,
    w: &Weights,
    x: Tensor,
    inner: usize,
    activation: Activation,
) -> Result<Tensor> {
    FeedForward::mlp(inner, activation).apply(g, w, x)
}
