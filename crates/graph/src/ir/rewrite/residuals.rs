//! Moving a gather ahead of a linear layer, so that the layer can add the residual for nothing.

use super::heads::is_linear_layer;
use crate::ir::{Binary, NodeIndex, Nodes, Op};
use crate::{Graph, NO_ROW, Result, Tensor};

/// A graph with the same results, in which tokens leave their windows before the layer that ends a branch, and not
/// between it and the sum. The layer then also skips the windows' padding.
pub fn gather_before_projecting(graph: &Graph) -> Result<Graph> {
    let (nodes, readers) = (graph.nodes(), graph.reader_counts());
    let can_move = |gathered: Tensor| {
        let gather = &nodes[gathered.index()];
        let (Op::GatherRows(rows), &[product]) = (&gather.op, &gather.inputs[..]) else {
            return false;
        };
        is_linear_layer(graph, product.index())
            && [gathered, product].map(|x| readers[x.index()]) == [1, 1]
            && !rows.contains(&NO_ROW)
            && rows.len() <= product.rows()
            && nodes[product.index()].inputs[0].cols() <= product.cols()
    };
    graph.rewritten(|g, node, inputs| {
        let Op::Binary(Binary::Add) = node.op else {
            return Ok(None);
        };
        let is_branch = |&x: &Tensor| x.shape() == node.shape && can_move(x);
        let Some(place) = node.inputs.iter().position(is_branch) else {
            return Ok(None);
        };
        let gather = g.nodes()[inputs[place].index()].clone();
        let mut layer = g.nodes()[gather.inputs[0].index()].clone();
        let Op::GatherRows(rows) = &gather.op else {
            unreachable!("only sums are replaced");
        };
        g.enter(&layer);
        layer.inputs[0] = g.gather_rows(layer.inputs[0], rows.clone())?;
        let mut inputs = inputs.to_vec();
        inputs[place] = g.add_node(layer.op, layer.inputs, node.shape)?;
        g.enter(node);
        g.add_node(node.op.clone(), inputs, node.shape).map(Some)
    })
}
