//! Transposed convolutions whose kernel is their stride.
//!
//! One linear layer gives a pixel's whole square, pixel after pixel, so that putting them in place moves whole rows.

use super::folding::{matmul, mixed_bias};
use crate::weights::Form;
use crate::{Constant, Graph, Grid, Result, Shape, Tensor, Weights};

/// `nn.ConvTranspose2d` whose kernel and stride are both `factor`: each pixel of `grid` becomes a square of pixels.
pub fn transposed_conv(
    g: &mut Graph,
    w: &Weights,
    x: Tensor,
    width: usize,
    grid: Grid,
    factor: usize,
) -> Result<Tensor> {
    let squares = transposed_conv_squares(g, w, x, width, factor)?;
    g.scope(w.path(), |g| place(g, squares, grid, factor))
}

/// [`transposed_conv`] before its pixels are put in place: each row of `x` gives its square's pixels side by side.
pub fn transposed_conv_squares(
    g: &mut Graph,
    w: &Weights,
    x: Tensor,
    width: usize,
    factor: usize,
) -> Result<Tensor> {
    let channels = x.cols();
    let square = factor * factor;
    let dims = [channels, width, factor, factor];
    let shape = Shape::new(square * width, channels);
    let weight = w.rearranged("weight", &dims, "by pixel", shape, move |stored| {
        by_pixel(&stored, dims)
    })?;
    let bias = w.rearranged(
        "bias",
        &[width],
        "by pixel",
        Shape::new(1, square * width),
        move |b| b.repeat(square),
    )?;
    g.scope(w.path(), |g| linear(g, x, [weight, bias]))
}

/// [`transposed_conv`] with the first of `w` and of `widths`, and then a 1x1 convolution with the second. Both are
/// linear, so the host multiplies their weights, and one layer runs.
pub fn transposed_then_pointwise_conv(
    g: &mut Graph,
    w: [&Weights; 2],
    x: Tensor,
    widths: [usize; 2],
    grid: Grid,
    factor: usize,
) -> Result<Tensor> {
    let layer = transposed_then_pointwise(w, x.cols(), widths, factor)?;
    g.scope(w[0].path(), |g| {
        let squares = linear(g, x, layer.into())?;
        place(g, squares, grid, factor)
    })
}

/// The weight and the bias of [`transposed_then_pointwise_conv`] on `channels`, which give a square's pixels side by side.
pub fn transposed_then_pointwise(
    [w, next]: [&Weights; 2],
    channels: usize,
    [inner, width]: [usize; 2],
    factor: usize,
) -> Result<(Constant, Constant)> {
    let square = factor * factor;
    let form = format!("by pixel, through {}", next.path());
    let dims = [channels, inner, factor, factor];
    let shape = Shape::new(square * width, channels);
    let next_weight = next.get("weight", &[width, inner, 1, 1])?;
    let next_bias = next.get("bias", &[width])?;
    let mixing = next_weight.clone();
    let weight = w.fetch("weight", &dims, Form::Custom(&form), shape, move |stored| {
        let mixing = mixing.read()?;
        Ok(by_pixel(&stored, dims)
            .chunks(inner * channels)
            .flat_map(|pixel| matmul(&mixing, pixel, inner))
            .collect())
    })?;
    let bias = w.fetch(
        "bias",
        &[inner],
        Form::Custom(&form),
        Shape::new(1, square * width),
        move |stored| Ok(mixed_bias(&stored, &next_weight, &next_bias)?.repeat(square)),
    )?;
    Ok((weight, bias))
}

/// The stored weight, which has `dims`, with a row for each pixel of a square and each output.
fn by_pixel(stored: &[f32], [channels, width, rows, cols]: [usize; 4]) -> Vec<f32> {
    let value = |at: usize| {
        let (pixel, output, input) = (at / channels / width, at / channels % width, at % channels);
        stored[(input * width + output) * rows * cols + pixel]
    };
    (0..stored.len()).map(value).collect()
}

fn linear(g: &mut Graph, x: Tensor, [weight, bias]: [Constant; 2]) -> Result<Tensor> {
    let weight = g.constant(&weight);
    let bias = g.constant(&bias);
    g.linear(x, weight, Some(bias))
}

fn place(g: &mut Graph, squares: Tensor, grid: Grid, factor: usize) -> Result<Tensor> {
    let shape = Shape::new(
        grid.cells() * factor * factor,
        squares.cols() / (factor * factor),
    );
    g.permute(
        squares,
        &[grid.height, grid.width, factor, factor, shape.cols],
        &[0, 2, 1, 3, 4],
        shape,
    )
}
