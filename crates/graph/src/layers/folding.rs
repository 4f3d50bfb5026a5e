//! Two linear layers in a row as one, whose weights the host multiplies.

use rayon::prelude::*;

use crate::weights::Form;
use crate::{Constant, Result, Shape, Weights};

/// The weight and the bias of a convolution of `dims` in the first of `w`, followed by a 1x1 convolution to `width`
/// channels in the second.
pub fn then_pointwise_conv(
    w: [&Weights; 2],
    dims: [usize; 4],
    width: usize,
) -> Result<(Constant, Constant)> {
    fold(w, &dims, &[width, dims[0], 1, 1])
}

/// The same for a linear layer of `dims`, followed by one to `width` columns.
pub fn then_linear(
    w: [&Weights; 2],
    dims: [usize; 2],
    width: usize,
) -> Result<(Constant, Constant)> {
    fold(w, &dims, &[width, dims[0]])
}

fn fold(
    [w, next]: [&Weights; 2],
    dims: &[usize],
    next_dims: &[usize],
) -> Result<(Constant, Constant)> {
    let (inner, width) = (dims[0], next_dims[0]);
    let form = format!("through {}", next.path());
    let next_weight = next.get("weight", next_dims)?;
    let next_bias = next.get("bias", &[width])?;
    let mixing = next_weight.clone();
    let shape = Shape::new(width, dims[1..].iter().product());
    let weight = w.fetch("weight", dims, Form::Custom(&form), shape, move |stored| {
        Ok(matmul(&mixing.read()?, &stored, inner))
    })?;
    let bias = w.fetch(
        "bias",
        &[inner],
        Form::Custom(&form),
        Shape::new(1, width),
        move |stored| mixed_bias(&stored, &next_weight, &next_bias),
    )?;
    Ok((weight, bias))
}

/// What a layer of `weight` and `bias` makes of the bias of the layer before it.
pub(super) fn mixed_bias(earlier: &[f32], weight: &Constant, bias: &Constant) -> Result<Vec<f32>> {
    Ok(matmul(&weight.read()?, earlier, earlier.len())
        .iter()
        .zip(bias.read()?)
        .map(|(a, b)| a + b)
        .collect())
}

/// `a b`, where `a` has `k` columns and `b` as many rows.
pub(super) fn matmul(a: &[f32], b: &[f32], k: usize) -> Vec<f32> {
    let cols = b.len() / k;
    let row = |factors: &[f32]| {
        let mut sums = vec![0.0; cols];
        for (factor, terms) in factors.iter().zip(b.chunks(cols)) {
            for (sum, term) in sums.iter_mut().zip(terms) {
                *sum += factor * term;
            }
        }
        sums
    };
    a.par_chunks(k).flat_map_iter(row).collect()
}
