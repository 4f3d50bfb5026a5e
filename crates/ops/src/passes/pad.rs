//! `pad`: from a graph to one with the same results that suits the kernels.
//!
//! Heads and windows are padded to whole tiles once, in weights and for whole runs of layers, and
//! not around each attention.

use std::fmt;

use lensing_chip::format::TILE_SIDE;
use lensing_graph::Graph;
use lensing_graph::ir::{NodeIndex, Nodes, Op, rewrite};

use crate::error::Result;
use crate::kernels::attention::STEP_SCALE;
use crate::kernels::relative;

pub fn pad(graph: &Graph) -> Result<Graph> {
    let graph = rewrite::name_layers(graph);
    let graph = rewrite::fold_norms(&graph)?;
    let graph = rewrite::activate_before_permuting(&graph)?;
    let graph = rewrite::drop_key_offsets(&graph)?;
    let graph = rewrite::gather_before_projecting(&graph)?;
    let graph = rewrite::spell_out_relative_biases(&graph, relative::MAX_PLACES)?;
    let graph = rewrite::spell_out_fp32(&graph)?;
    let graph = rewrite::fold_scales(&graph, STEP_SCALE)?;
    let graph = rewrite::pad_heads(graph, TILE_SIDE)?;
    Ok(rewrite::pad_windows(graph, TILE_SIDE)?)
}

/// Prints a line for each node.
pub struct Listing<'a>(pub &'a Graph);

impl fmt::Display for Listing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, node) in self.0.nodes().iter().enumerate() {
            let operands: Vec<_> = match &node.op {
                Op::Constant(constant) => vec![constant.name().into()],
                _ => node
                    .inputs
                    .iter()
                    .map(|x| format!("n{}", x.index()))
                    .collect(),
            };
            writeln!(
                f,
                "n{index} = {}({}) {}",
                node.op.name(),
                operands.join(", "),
                node.shape
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use lensing_graph::ir::Handle;
    use lensing_graph::{AttentionOptions, Shape};

    use super::*;
    use crate::passes::testing::{constant, graph, linear, weights};

    fn attention_shape(rows: usize, cols: usize, options: AttentionOptions) -> Shape {
        let g = graph(rows, cols, |g, x| {
            let [q, k, v] = ["q", "k", "v"].map(|name| linear(g, name, x, cols));
            let mixed = g.attention(q, k, v, options).unwrap();
            linear(g, "out", mixed, cols)
        });
        let padded = pad(&g).unwrap();
        assert_eq!(
            padded
                .results(lensing_graph::Stages::Skip)
                .next()
                .unwrap()
                .1
                .shape(),
            Shape::new(rows, cols)
        );
        padded
            .nodes()
            .iter()
            .find(|node| matches!(node.op, Op::Attention(_)))
            .unwrap()
            .shape
    }

    #[test]
    fn heads_and_windows_grow_to_whole_tiles() {
        assert_eq!(
            attention_shape(64, 48, AttentionOptions::heads(2)),
            Shape::new(64, 64)
        );
        assert_eq!(
            attention_shape(120, 64, AttentionOptions::heads(2).windows(2)),
            Shape::new(128, 64)
        );
    }

    #[test]
    fn a_norm_hands_its_parameters_to_its_readers_only_if_all_are_linear_layers() {
        let [scale, shift] = ["scale", "shift"].map(|name| weights(name, 1, 8));
        let layer = weights("layer", 4, 8);
        // The operands of the norm, and the weights of the layer.
        let padded = |rows, is_dumped| {
            let g = graph(rows, 8, |g, x| {
                let [scale, shift, layer] = [&scale, &shift, &layer].map(|it| g.constant(it));
                let normed = g.layer_norm(x, scale, shift, 1e-5).unwrap();
                if is_dumped {
                    g.stage("normed", normed);
                }
                g.linear(normed, layer, None).unwrap()
            });
            let padded = pad(&g).unwrap();
            let layer = padded.nodes().last().unwrap();
            let [norm, weights] = [0, 1].map(|at| &padded.nodes()[layer.inputs[at].index()]);
            let Op::Constant(weights) = &weights.op else {
                panic!("the weights are computed");
            };
            (norm.inputs.len(), weights.id())
        };
        assert_eq!(padded(64, true), (3, layer.id()));
        assert_eq!(padded(64, false).0, 1);
        assert_eq!(
            padded(64, false),
            padded(1, false),
            "graphs share the new weights"
        );
    }

    #[test]
    fn an_op_outside_every_scope_is_named_after_its_weights_or_its_neighbours() {
        let g = graph(8, 8, |g, x| {
            let scaled = g.affine(x, 2.0, 0.0).unwrap();
            let first = linear(g, "first", scaled, 8);
            let residual = g.add(first, x).unwrap();
            let weight = constant(g, "head.weight", 8, 8);
            let last = g.linear(residual, weight, None).unwrap();
            g.relu(last).unwrap()
        });
        let padded = pad(&g).unwrap();
        let ops = padded.nodes().iter().filter(|node| !node.inputs.is_empty());
        assert_eq!(
            ops.map(|node| &*node.scope).collect::<Vec<_>>(),
            ["first", "first", "first", "head", "head"]
        );
    }
}
