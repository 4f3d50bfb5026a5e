//! Moving a norm's weight and bias into the linear layers that read it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use rayon::prelude::*;

use super::heads::{constant_of, is_linear_layer};
use crate::ir::{Node, NodeIndex, Nodes, Op};
use crate::{Accuracy, Constant, Graph, Result, Shape};

/// A graph with the same results, in which a norm that only linear layers read has no weight or bias.
///
/// The number of rows plays no part, so that graphs which share a layer still share its weights.
pub fn fold_norms(graph: &Graph) -> Result<Graph> {
    let nodes = graph.nodes();
    let mut other_readers = graph.reader_counts();
    for (index, node) in nodes.iter().enumerate() {
        if is_linear_layer(graph, index) && node.accuracy != Accuracy::Fp32 {
            other_readers[node.inputs[0].index()] -= 1;
        }
    }
    let mut plain_norms = HashMap::new();
    graph.rewritten(|g, node, inputs| {
        let Some(x) = node
            .inputs
            .first()
            .filter(|x| other_readers[x.index()] == 0)
        else {
            return Ok(None);
        };
        let norm = &nodes[x.index()];
        let affine = match norm.op {
            Op::RowNorm { .. } => parameters(graph, norm),
            _ => Vec::new(),
        };
        let Some(scale) = affine.first() else {
            return Ok(None);
        };
        let layer = parameters(graph, node);
        let (weight, bias) = (layer[0], layer.get(1).copied());
        let bias = match affine.get(1) {
            Some(shift) => Some(shifted_bias(weight, shift, bias)),
            None => bias.cloned(),
        };
        let plain = match plain_norms.entry(x.index()) {
            Entry::Occupied(made) => *made.get(),
            Entry::Vacant(place) => {
                let unnormed = g.nodes()[inputs[0].index()].inputs[0];
                g.enter(norm);
                *place.insert(g.add_node(norm.op.clone(), vec![unnormed], norm.shape)?)
            }
        };
        g.enter(node);
        let weight = g.constant(&scaled_weight(weight, scale));
        let bias = bias.map(|bias| g.constant(&bias));
        g.linear(plain, weight, bias).map(Some)
    })
}

/// The operands after the first, or none unless all are constants.
fn parameters<'a>(graph: &'a Graph, node: &Node) -> Vec<&'a Constant> {
    let constants = node.inputs.iter().skip(1).map(|&x| constant_of(graph, x));
    constants.collect::<Option<_>>().unwrap_or_default()
}

fn scaled_weight(weight: &Constant, scale: &Constant) -> Constant {
    let Shape { cols, .. } = weight.shape();
    weight.variant_with(
        &[scale],
        "scaled".into(),
        weight.shape(),
        move |mut values, scale| {
            values.par_chunks_mut(cols).for_each(|row| {
                for (value, factor) in row.iter_mut().zip(&scale[0]) {
                    *value *= factor;
                }
            });
            values
        },
    )
}

/// What the layer makes of the row `shift`.
fn shifted_bias(weight: &Constant, shift: &Constant, bias: Option<&Constant>) -> Constant {
    let Shape { rows, cols } = weight.shape();
    let others: Vec<_> = [shift].into_iter().chain(bias).collect();
    weight.variant_with(
        &others,
        "applied".into(),
        Shape::new(1, rows),
        move |values, others| {
            let output = |(at, row): (usize, &[f32])| {
                let sum: f32 = row.iter().zip(&others[0]).map(|(a, b)| a * b).sum();
                sum + others.get(1).map_or(0.0, |bias| bias[at])
            };
            values.par_chunks(cols).enumerate().map(output).collect()
        },
    )
}
