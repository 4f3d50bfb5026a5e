//! The memory attention, in which a frame's coarsest features read an object's bank.

use lensing_graph::layers::{self, FeedForward, MultiHeadAttention};
use lensing_graph::{AttentionOptions, Graph, Result, Tensor, Weights};

use super::Tracker;
use super::bank::{Capacity, Rows, concat_rows};

const EPSILON: f32 = 1e-5;
/// The features gain this share of their positions.
const POSITION_SHARE: f32 = 0.1;

impl Tracker {
    /// Stores the coarsest features after the first self-attention. Nothing tells objects apart until they have read
    /// their banks, so this runs once for a frame.
    pub(super) fn open(&self, g: &mut Graph) -> Result<()> {
        let w = self.head.weights().at("memory_attention.layers.0");
        let [.., coarse] = self.head.load(g);
        let opened = g.scope(w.path(), |g| {
            let rope = g.constant(&self.image_rope);
            let sines = g.constant(&self.image_sines);
            let sines = g.affine(sines, POSITION_SHARE, 0.0)?;
            let x = g.add(sines, coarse)?;
            attend_within(g, &w, x, rope)
        })?;
        g.store(&self.opened, opened)
    }

    /// The coarsest features as each of `objects` sees them, one after the other.
    ///
    /// They take their turns. One object's keys nearly fill the cores' L1, and its queries keep all cores busy.
    pub(super) fn condition(
        &self,
        g: &mut Graph,
        objects: usize,
        capacity: Capacity,
    ) -> Result<Tensor> {
        let w = self.head.weights().at("memory_attention");
        let layer = |number: usize| w.at("layers").at(number);
        g.scope(w.path(), |g| {
            let rope = g.constant(&self.image_rope);
            let shared = g.load(&self.opened);
            let first_queries = g.scope(layer(0).path(), |g| ask(g, &layer(0), shared, rope))?;
            let places = self.places(g, capacity);
            let mut conditioned = Vec::new();
            for object in 0..objects {
                let bank = g.scope("memory_attention.bank", |g| {
                    self.load_bank(g, object, places)
                })?;
                let mut x = shared;
                for number in 0..self.config.layers {
                    let w = layer(number);
                    x = g.scope(w.path(), |g| {
                        let (x, queries) = if number == 0 {
                            (x, first_queries)
                        } else {
                            let x = attend_within(g, &w, x, rope)?;
                            (x, ask(g, &w, x, rope)?)
                        };
                        let x = read_bank(g, &w, x, queries, bank)?;
                        let normed = layers::layer_norm(g, &w.at("layer_norm3"), x, EPSILON)?;
                        let change = FeedForward::mlp(self.config.mlp_width, Graph::relu)
                            .named(["linear1", "linear2"])
                            .apply(g, &w, normed)?;
                        g.add(change, x)
                    })?;
                }
                conditioned.push(layers::layer_norm(g, &w.at("layer_norm"), x, EPSILON)?);
            }
            concat_rows(g, &conditioned)
        })
    }
}

fn attend_within(g: &mut Graph, w: &Weights, x: Tensor, rope: Tensor) -> Result<Tensor> {
    let normed = layers::layer_norm(g, &w.at("layer_norm1"), x, EPSILON)?;
    let change = MultiHeadAttention::new(AttentionOptions::heads(1))
        .rope(rope)
        .apply(g, &w.at("self_attn"), [normed; 3])?;
    g.add(change, x)
}

/// The queries with which a layer reads a bank.
fn ask(g: &mut Graph, w: &Weights, x: Tensor, rope: Tensor) -> Result<Tensor> {
    let normed = layers::layer_norm(g, &w.at("layer_norm2"), x, EPSILON)?;
    let w = w.at("cross_attn_image");
    let q = layers::linear(g, &w.at("q_proj"), normed, x.cols())?;
    g.scope(w.path(), |g| g.rope(q, rope))
}

fn read_bank(g: &mut Graph, w: &Weights, x: Tensor, q: Tensor, bank: Rows) -> Result<Tensor> {
    let width = x.cols();
    let w = w.at("cross_attn_image");
    g.scope(w.path(), |g| {
        let k = layers::linear(g, &w.at("k_proj"), bank.keys, width)?;
        let k = bank.turn(g, k)?;
        // The weights add up to one, so the values' layer can wait until after them, and they stay narrow.
        let options = AttentionOptions::heads(1).key_mask(bank.key_mask);
        let mixed = g.attention(q, k, bank.values, options)?;
        let both = ["v_proj", "o_proj"].map(|name| w.at(name));
        let (weight, bias) = layers::then_linear(both.each_ref(), [width, mixed.cols()], width)?;
        let (weight, bias) = (g.constant(&weight), g.constant(&bias));
        let change = g.linear(mixed, weight, Some(bias))?;
        g.add(change, x)
    })
}
