//! Copies of a graph in which some nodes are built another way.

mod activations;
mod fp32;
mod heads;
mod key_offsets;
mod names;
mod norms;
mod relative;
mod residuals;
mod scales;
mod windows;

pub use self::activations::activate_before_permuting;
pub use self::fp32::spell_out_fp32;
pub use self::heads::pad_heads;
pub use self::key_offsets::drop_key_offsets;
pub use self::names::name_layers;
pub use self::norms::fold_norms;
pub use self::relative::spell_out_relative_biases;
pub use self::residuals::gather_before_projecting;
pub use self::scales::fold_scales;
pub use self::windows::pad_windows;
use crate::ir::{Node, NodeIndex, Nodes, Op};
use crate::{Graph, Result, Stages, Tensor};

impl Graph {
    /// A graph with the same inputs, results and stores. `replace` is given each node with its operands in the copy, under its
    /// scope, and may build something in its place.
    fn rewritten(
        &self,
        mut replace: impl FnMut(&mut Graph, &Node, &[Tensor]) -> Result<Option<Tensor>>,
    ) -> Result<Graph> {
        // What a replacement leaves unread would still count as a reader, and stand in the way of fusion.
        self.copy(&mut replace)?.copy(&mut |_, _, _| Ok(None))
    }

    /// It leaves out the nodes that no result or store needs.
    fn copy(&self, replace: &mut Replace) -> Result<Graph> {
        let mut g = Graph::new();
        let mut copies: Vec<Option<Tensor>> = Vec::new();
        let copy_of = |copies: &[Option<Tensor>], x: Tensor| {
            copies[x.index()].expect("a live node reads live nodes")
        };
        for (node, is_live) in self.nodes().iter().zip(self.live(Stages::Keep)) {
            if !is_live && !matches!(node.op, Op::Input | Op::IndexInput { .. }) {
                copies.push(None);
                continue;
            }
            g.enter(node);
            let inputs: Vec<Tensor> = node.inputs.iter().map(|&x| copy_of(&copies, x)).collect();
            copies.push(Some(match replace(&mut g, node, &inputs)? {
                Some(replacement) => replacement,
                None => g.add_copy(node.op.clone(), inputs, node.shape)?,
            }));
        }
        Ok(g.with_exports(self.map_exports(|x| Ok(copy_of(&copies, x)))?))
    }
}

type Replace<'a> = dyn FnMut(&mut Graph, &Node, &[Tensor]) -> Result<Option<Tensor>> + 'a;
