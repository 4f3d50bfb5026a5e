//! What turns queries into scores and masks.

use lensing_graph::{Accuracy, AttentionOptions, Graph, Result, Tensor, Weights, layers};

use super::encoder::Context;
use super::{EPSILON, neck, norm, two_layers};
use crate::Config;

/// Each query's logit under each prompt: its dot product with that prompt's mean, which a row of `mean_weights` takes.
pub fn score(
    g: &mut Graph,
    w: &Weights,
    config: &Config,
    queries: Tensor,
    prompt: Context,
    mean_weights: Tensor,
) -> Result<Tensor> {
    const MAX_LOGIT: f32 = 12.0;
    let width = config.width();
    let inner = config.decoder.intermediate_size;
    g.scope(w.path(), |g| {
        let fed = two_layers(g, &w.at("text_mlp"), prompt.values, inner, width)?;
        let tokens = g.add(fed, prompt.values)?;
        let tokens = norm(g, w, "text_mlp_out_norm", tokens)?;
        g.with_accuracy(Accuracy::Fp32, |g| {
            let mean = g.matmul(mean_weights, tokens)?;
            let concept = layers::linear(g, &w.at("text_proj"), mean, width)?;
            let queries = layers::linear(g, &w.at("query_proj"), queries, width)?;
            let products = g.linear(queries, concept, None)?;
            let logits = g.affine(products, (width as f32).sqrt().recip(), 0.0)?;
            g.clamp(logits, -MAX_LOGIT, MAX_LOGIT)
        })
    })
}

/// The features of each pixel of the finest level. `pyramid` has the fusion encoder's output as its coarsest.
pub fn decode_pixels(
    g: &mut Graph,
    w: &Weights,
    config: &Config,
    pyramid: [Tensor; 3],
    prompt: Context,
) -> Result<Tensor> {
    const GROUPS: usize = 8;
    let grids = neck::grids(config);
    let width = config.width();
    g.scope(w.path(), |g| {
        let normed = norm(g, w, "prompt_cross_attn_norm", pyramid[2])?;
        let options = AttentionOptions::heads(config.mask_head.num_attention_heads);
        let attended = prompt.attend(g, &w.at("prompt_cross_attn"), normed, options)?;
        let mut x = g.add(attended, pyramid[2])?;
        for (step, level) in [1, 0].into_iter().enumerate() {
            x = layers::upsample_nearest(g, x, grids[level + 1], grids[level])?;
            x = g.add(x, pyramid[level])?;
            let conv = w.at("pixel_decoder.conv_layers").at(step);
            x = layers::conv(g, &conv, x, width, neck::three_by_three(grids[level]))?;
            x = layers::group_norm(g, &w.at("pixel_decoder.norms").at(step), x, GROUPS, EPSILON)?;
            x = g.relu(x)?;
        }
        g.stage("pixel_decoder", x);
        Ok(x)
    })
}

/// Each pixel's logit for each of `queries`: the dot product of their embeddings.
///
/// A pixel's embedding is a linear function of its features, so the few queries pass through that backwards instead.
pub fn mask_logits(g: &mut Graph, w: &Weights, pixels: Tensor, queries: Tensor) -> Result<Tensor> {
    let width = pixels.cols();
    let names_and_widths = ["0", "1", "2"].map(|name| (name, width));
    let embedder = w.at("mask_embedder.layers");
    let w = &w.at("instance_projection");
    g.with_accuracy(Accuracy::Exact, |g| {
        let masks = layers::stack(g, &embedder, queries, &names_and_widths, Graph::relu)?;
        g.scope(w.path(), |g| {
            let weight = layers::parameter(g, w, "weight", &[width, width, 1, 1])?;
            let bias = layers::parameter(g, w, "bias", &[width])?;
            let directions = g.matmul(masks, weight)?;
            let offsets = g.linear(bias, masks, None)?;
            g.linear(pixels, directions, Some(offsets))
        })
    })
}
