//! Moving a function of each element ahead of a permutation, to the layer that can run it for nothing.

use crate::ir::{NodeIndex, Nodes, Op};
use crate::{Graph, Result};

/// A graph with the same results, in which the activation after a transposed convolution or a pixel shuffle comes
/// before the pixels are put in place.
pub fn activate_before_permuting(graph: &Graph) -> Result<Graph> {
    let readers = graph.reader_counts();
    graph.rewritten(|g, node, inputs| {
        let (Op::Unary(_), &[permuted]) = (&node.op, &node.inputs[..]) else {
            return Ok(None);
        };
        let permutation = &graph.nodes()[permuted.index()];
        let (Op::Permute { .. }, &[product]) = (&permutation.op, &permutation.inputs[..]) else {
            return Ok(None);
        };
        let layer = &graph.nodes()[product.index()];
        let can_join = matches!(layer.op, Op::MatMul { .. } | Op::Conv { groups: 1, .. })
            && layer.accuracy == node.accuracy
            && [permuted, product].map(|x| readers[x.index()]) == [1, 1];
        if !can_join {
            return Ok(None);
        }
        let product = g.nodes()[inputs[0].index()].inputs[0];
        g.enter(layer);
        let activated = g.add_node(node.op.clone(), vec![product], layer.shape)?;
        g.enter(permutation);
        g.add_node(permutation.op.clone(), vec![activated], node.shape)
            .map(Some)
    })
}
