//! Convolutions and pools.

use gemm_common::Parallelism;
use rayon::prelude::*;

use super::matmul::{Strided, multiply};
use super::{View, for_each_chunk};
use crate::ir::Pooling;
use crate::{Shape, Sliding};

/// Gathers the patches of a block of output pixels, and multiplies each group's part of them by its weights.
pub fn conv(
    x: View,
    weight: View,
    bias: Option<&[f32]>,
    conv: Sliding,
    groups: usize,
    out: &mut [f32],
) {
    const PIXELS_AT_ONCE: usize = 512;
    let Shape {
        rows: width,
        cols: depth,
    } = weight.shape;
    let taps = conv.taps();
    let patch_size = groups * depth;
    let group_width = width / groups;
    out.par_chunks_mut(PIXELS_AT_ONCE * width)
        .enumerate()
        .for_each_init(Vec::new, |patches, (block, out)| {
            let pixels = out.len() / width;
            patches.clear();
            patches.resize(pixels * patch_size, 0.0);
            for (pixel, patch) in (block * PIXELS_AT_ONCE..).zip(patches.chunks_mut(patch_size)) {
                for tap in 0..taps {
                    let Some(source) = conv.tapped(pixel, tap) else {
                        continue;
                    };
                    patch
                        .chunks_exact_mut(taps)
                        .zip(x.row(source))
                        .for_each(|(taps, &value)| taps[tap] = value);
                }
            }
            let mut product = vec![0.0; pixels * group_width];
            for group in 0..groups {
                let outputs = group * group_width..(group + 1) * group_width;
                let patches = Strided::new(
                    &patches[group * depth..],
                    Shape::new(pixels, depth),
                    patch_size,
                );
                let weight = Strided::new(
                    &weight.values[outputs.start * depth..],
                    Shape::new(group_width, depth),
                    depth,
                );
                let bias = bias.map(|bias| &bias[outputs.clone()]);
                multiply(
                    patches,
                    weight.transposed(),
                    1.0,
                    bias,
                    &mut product,
                    Parallelism::None,
                );
                for (out, product) in out.chunks_mut(width).zip(product.chunks(group_width)) {
                    out[outputs.clone()].copy_from_slice(product);
                }
            }
        });
}

pub fn pool(x: View, conv: Sliding, pooling: Pooling, out: &mut [f32]) {
    let taps = conv.taps();
    for_each_chunk(out, x.shape.cols, &|pixel, out| {
        out.fill(if pooling == Pooling::Max {
            f32::NEG_INFINITY
        } else {
            0.0
        });
        for source in (0..taps).filter_map(|tap| conv.tapped(pixel, tap)) {
            let pairs = out.iter_mut().zip(x.row(source));
            match pooling {
                Pooling::Max => pairs.for_each(|(out, &value)| *out = out.max(value)),
                Pooling::Average => pairs.for_each(|(out, &value)| *out += value / taps as f32),
            }
        }
    });
}
