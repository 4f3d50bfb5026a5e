//! The transformer that the geometry and fusion encoders share, and the two things that layers attend to.

use lensing_graph::layers::{self, MultiHeadAttention};
use lensing_graph::{AttentionOptions, Graph, Result, Tensor, Weights};

use super::norm;
use crate::config::Detr;

/// What cross-attention looks at: the image or the prompt.
#[derive(Clone, Copy)]
pub struct Context {
    keys: Tensor,
    pub values: Tensor,
    key_mask: Option<Tensor>,
}

impl Context {
    /// An image, whose keys also tell where they are.
    pub fn positioned(g: &mut Graph, features: Tensor, positions: Tensor) -> Result<Self> {
        Ok(Self { keys: g.add(features, positions)?, values: features, key_mask: None })
    }

    /// A prompt, whose padding is hidden.
    pub fn masked(tokens: Tensor, key_mask: Tensor) -> Self {
        Self { keys: tokens, values: tokens, key_mask: Some(key_mask) }
    }

    /// What `queries` gather from it through the attention layer `w`.
    pub fn attend(self, g: &mut Graph, w: &Weights, queries: Tensor, options: AttentionOptions) -> Result<Tensor> {
        let options = self.key_mask.map_or(options, |mask| options.key_mask(mask));
        MultiHeadAttention::new(options).apply(g, w, [queries, self.keys, self.values])
    }
}

/// Pre-norm layers of self-attention, attention to `context`, and an MLP.
///
/// `positions`, if any, are added to the queries and keys of the self-attention.
pub fn encode<const LAYERS: usize>(
    g: &mut Graph,
    w: &Weights,
    config: &Detr<LAYERS>,
    x: Tensor,
    positions: Option<Tensor>,
    context: Context,
) -> Result<Tensor> {
    let options = AttentionOptions::heads(config.num_attention_heads);
    (0..config.num_layers).try_fold(x, |x, layer| {
        let w = &w.at("layers").at(layer);
        g.scope(w.path(), |g| {
            let normed = norm(g, w, "layer_norm1", x)?;
            let placed = positions.map_or(Ok(normed), |positions| g.add(normed, positions))?;
            let attended = MultiHeadAttention::new(options).apply(g, &w.at("self_attn"), [placed, placed, normed])?;
            let x = g.add(attended, x)?;
            let normed = norm(g, w, "layer_norm2", x)?;
            let attended = context.attend(g, &w.at("cross_attn"), normed, options)?;
            let x = g.add(attended, x)?;
            let normed = norm(g, w, "layer_norm3", x)?;
            let fed = layers::mlp(g, &w.at("mlp"), normed, config.intermediate_size, Graph::relu)?;
            g.add(fed, x)
        })
    })
}
