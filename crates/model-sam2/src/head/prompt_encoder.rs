//! The prompt encoder: points and box corners become tokens, and an earlier mask becomes a map to add to the image.

use std::f32::consts::{FRAC_PI_2, TAU};

use lensing_graph::{Accuracy, Constant, Graph, Result, Shape, Tensor, Weights, layers};

use crate::{HeadConfig, z_order};

/// The random frequencies for points, and the copy that the image's cells use. A checkpoint may hold only one.
const FREQUENCIES: [&str; 2] = [
    "prompt_encoder.shared_embedding.positional_embedding",
    "shared_image_embedding.positional_embedding",
];

/// The tensors whose rows make up the table of tokens, with their numbers of rows. [`Token`] counts those rows.
const TABLE: [(&str, usize); 5] = [
    ("mask_decoder.obj_score_token.weight", 1),
    ("mask_decoder.iou_token.weight", 1),
    ("mask_decoder.mask_tokens.weight", MASKS),
    ("prompt_encoder.point_embed.weight", 4),
    ("prompt_encoder.not_a_point_embed.weight", 1),
];

/// The decoder gives one mask for an unambiguous prompt, and three candidates for an ambiguous one.
pub const MASKS: usize = 4;

/// A row of the table of tokens. Every prompt starts with those before [`Token::Negative`], in this order.
#[derive(Clone, Copy)]
pub enum Token {
    Object,
    Iou,
    FirstMask,
    Negative = 2 + MASKS as isize,
    Positive,
    TopLeft,
    BottomRight,
    NotAPoint,
}

fn frequencies(w: &Weights, copy: usize) -> &'static str {
    if w.has(FREQUENCIES[copy]) {
        FREQUENCIES[copy]
    } else {
        FREQUENCIES[1 - copy]
    }
}

/// Adds the inputs for `rows` tokens, and embeds them. The inputs are each token's [`Token`], its x and y from -1 to 1,
/// and one if it has such a place or else zero.
pub fn tokens(g: &mut Graph, w: &Weights, config: &HeadConfig, rows: usize) -> Result<Tensor> {
    let width = config.width;
    let table = table(w, width)?;
    let kinds = g.index_input(rows, table.shape().rows);
    let table = g.constant(&table);
    let learned = g.take_rows(table, kinds)?;

    // Element-wise products keep all of fp32, where the matrix unit would move a point by half a pixel.
    let placed = g.with_accuracy(Accuracy::Fp32, |g| {
        let [x, y, has_place] = [(); 3].map(|()| g.input(Shape::new(rows, 1)));
        let mut row = |form: &str, make: fn(&[f32], &[f32]) -> Vec<f32>| {
            let split = move |stored: Vec<f32>| make(&stored[..width / 2], &stored[width / 2..]);
            let shape = Shape::new(1, width);
            let made = w.rearranged(frequencies(w, 0), &[2, width / 2], form, shape, split);
            made.map(|made| g.constant(&made))
        };
        let by_x = row("by x", |by_x, _| {
            by_x.repeat(2).iter().map(|turns| TAU * turns).collect()
        })?;
        let by_y = row("by y", |_, by_y| {
            by_y.repeat(2).iter().map(|turns| TAU * turns).collect()
        })?;
        let phases = row("phases", |half, _| {
            [vec![0.0; half.len()], vec![FRAC_PI_2; half.len()]].concat()
        })?;
        let across = g.mul(x, by_x)?;
        let down = g.mul(y, by_y)?;
        let angles = g.add(across, down)?;
        let angles = g.add(angles, phases)?;
        let waves = g.sin(angles)?;
        g.mul(waves, has_place)
    })?;
    g.add(placed, learned)
}

fn table(w: &Weights, width: usize) -> Result<Constant> {
    let parts = TABLE
        .iter()
        .map(|&(name, rows)| w.get(name, &[rows, width])?.read())
        .collect::<Result<Vec<_>>>()?;
    let shape = Shape::new(Token::NotAPoint as usize + 1, width);
    w.rearranged(TABLE[0].0, &[1, width], "all tokens", shape, move |_| {
        parts.concat()
    })
}

/// The embedding of each cell's centre, which is that of a point there without its learned part.
pub fn image_positions(w: &Weights, config: &HeadConfig) -> Result<Constant> {
    let side = config.side;
    let half = config.width / 2;
    let centre = move |at: usize| (2 * at + 1) as f32 / side as f32 - 1.0;
    let embed = move |frequencies: Vec<f32>| {
        let (by_x, by_y) = frequencies.split_at(half);
        let mut table = Vec::new();
        for cell in z_order::cells(side) {
            let (x, y) = (centre(cell as usize % side), centre(cell as usize / side));
            let angles = (0..half).map(|at| TAU * (x * by_x[at] + y * by_y[at]));
            table.extend(angles.clone().map(f32::sin));
            table.extend(angles.map(f32::cos));
        }
        table
    };
    let shape = Shape::new(side * side, 2 * half);
    w.rearranged(frequencies(w, 1), &[2, half], "cells", shape, embed)
}

/// Brings the logits of an earlier mask, in `squares` of four in Z-order, to the image's extent and width.
pub fn mask(g: &mut Graph, w: &Weights, config: &HeadConfig, squares: Tensor) -> Result<Tensor> {
    let w = w.at("prompt_encoder.mask_embed");
    let activate = |g: &mut Graph, norm, x| {
        let normed = layers::layer_norm(g, &w.at(norm), x, config.mask_epsilon)?;
        g.gelu(normed)
    };
    g.scope(w.path(), |g| {
        let channels = config.mask_channels;
        let x = layers::patch_embedding(g, &w.at("conv1"), squares, channels / 4, 2, true)?;
        let x = activate(g, "layer_norm1", x)?;
        let x = layers::conv(g, &w.at("conv2"), x, channels, z_order::squares(x))?;
        let x = activate(g, "layer_norm2", x)?;
        layers::pointwise_conv(g, &w.at("conv3"), x, config.width)
    })
}
