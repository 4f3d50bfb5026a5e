//! The memory attention, in which a frame's coarsest features read an object's bank.

use lensing_graph::layers::{self, FeedForward, MultiHeadAttention};
use lensing_graph::{AttentionOptions, Graph, Result, Tensor, Weights};

use super::Tracker;
use super::bank::{Capacity, Rows};
use crate::head::repeat;
use crate::z_order;

const EPSILON: f32 = 1e-5;
/// The features gain this share of their positions.
const POSITION_SHARE: f32 = 0.1;

impl Tracker {
    /// The `coarse` features as each of `objects` sees them, one after the other.
    pub(super) fn condition(
        &self,
        g: &mut Graph,
        coarse: Tensor,
        objects: usize,
        capacity: Capacity,
    ) -> Result<Tensor> {
        let w = self.head.weights().at("memory_attention");
        let bank = g.scope("memory_attention.bank", |g| {
            self.load_banks(g, objects, capacity)
        })?;
        g.scope(w.path(), |g| {
            let cells = z_order::cells(self.head.config().side);
            let rope = g.constant(&self.rope);
            let rope =
                g.gather_rows(rope, cells.iter().map(|cell| 1 + cell).collect::<Vec<_>>())?;
            let all_ropes = repeat(g, rope, objects)?;
            let sines = g.constant(&self.image_sines);
            let sines = g.gather_rows(sines, cells)?;
            let sines = g.affine(sines, POSITION_SHARE, 0.0)?;
            let mut x = g.add(sines, coarse)?;
            for layer in 0..self.config.layers {
                let w = w.at("layers").at(layer);
                x = g.scope(w.path(), |g| {
                    // Nothing tells the objects apart until they have read their banks.
                    let x = if layer == 0 {
                        let shared = attend_within(g, &w, x, rope, 1)?;
                        repeat(g, shared, objects)?
                    } else {
                        attend_within(g, &w, x, all_ropes, objects)?
                    };
                    let x = read_bank(g, &w, x, all_ropes, objects, bank)?;
                    let normed = layers::layer_norm(g, &w.at("layer_norm3"), x, EPSILON)?;
                    let change = FeedForward::mlp(self.config.mlp_width, Graph::relu)
                        .named(["linear1", "linear2"])
                        .apply(g, &w, normed)?;
                    g.add(change, x)
                })?;
            }
            layers::layer_norm(g, &w.at("layer_norm"), x, EPSILON)
        })
    }
}

fn attend_within(
    g: &mut Graph,
    w: &Weights,
    x: Tensor,
    rope: Tensor,
    objects: usize,
) -> Result<Tensor> {
    let normed = layers::layer_norm(g, &w.at("layer_norm1"), x, EPSILON)?;
    let change = MultiHeadAttention::new(AttentionOptions::heads(1).windows(objects))
        .rope(rope)
        .apply(g, &w.at("self_attn"), [normed; 3])?;
    g.add(change, x)
}

fn read_bank(
    g: &mut Graph,
    w: &Weights,
    x: Tensor,
    rope: Tensor,
    objects: usize,
    bank: Rows,
) -> Result<Tensor> {
    let width = x.cols();
    let normed = layers::layer_norm(g, &w.at("layer_norm2"), x, EPSILON)?;
    let w = w.at("cross_attn_image");
    g.scope(w.path(), |g| {
        let q = layers::linear(g, &w.at("q_proj"), normed, width)?;
        let q = g.rope(q, rope)?;
        let k = layers::linear(g, &w.at("k_proj"), bank.keys, width)?;
        let k = g.rope(k, bank.rope)?;
        // The weights add up to one, so the values' layer can wait until after them, and they stay narrow.
        let options = AttentionOptions::heads(1)
            .windows(objects)
            .key_mask(bank.key_mask);
        let mixed = g.attention(q, k, bank.values, options)?;
        let mixed = layers::linear(g, &w.at("v_proj"), mixed, width)?;
        let change = layers::linear(g, &w.at("o_proj"), mixed, width)?;
        g.add(change, x)
    })
}
