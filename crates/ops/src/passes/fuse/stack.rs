//! Concatenations of rows that nest. As moves, each would copy again all that the ones inside it have joined.

use lensing_chip::abi::kernels::SECOND_SOURCE;
use lensing_graph::ir::{Node, NodeIndex, Nodes, Op};
use lensing_graph::{Axis, Shape, Tensor};

use super::{Fuser, Lowered};
use crate::error::Result;
use crate::ir::{FusedOp, Program, Storage, Value};
use crate::kernels::gather::Gather;
use crate::kernels::map::convert;
use crate::precision::activation_format;
use crate::tiles::ragged;

/// Matrices that are yet to be put below each other. Each starts a tile.
pub struct Stack(Vec<Value>);

impl Stack {
    /// A gather has two sources, so the parts go in pairs.
    pub fn emit(self, program: &mut Program<FusedOp>) -> Value {
        let rows = |parts: &[Value]| parts.iter().map(|part| part.shape.rows).sum();
        let formats = self.0.iter().map(|part| part.format);
        let widest = formats.max_by_key(|format| format.value_bytes());
        let format = widest.expect("a stack has parts");
        let shape = Shape::new(rows(&self.0), self.0[0].shape.cols);
        let out = program.tiled(shape, format, Storage::Intermediate);
        let mut out_row = 0;
        for pair in self.0.chunks(2) {
            let entry = |row: usize, _| match row.checked_sub(pair[0].shape.rows) {
                Some(row) => SECOND_SOURCE + row as u32,
                None => row as u32,
            };
            let indices = program.index_table(rows(pair), 1, entry);
            let first = convert(program, pair[0], format);
            let gather = Gather {
                second: pair.get(1).map(|&part| convert(program, part, format)),
                out_row,
                ..Gather::new(first, indices)
            };
            program.emit_into(gather, out);
            out_row += pair.iter().map(|part| part.tile_rows()).sum::<usize>();
        }
        out
    }
}

fn joins_whole_tiles(node: &Node) -> bool {
    matches!(node.op, Op::Concat(Axis::Rows)) && ragged(node.inputs[0].rows()) == 0
}

impl Fuser<'_> {
    /// Whether this node is one of several such that nest. A pending move is better composed with it.
    pub(super) fn suits_stack(&self, index: usize) -> bool {
        let node = &self.graph.nodes()[index];
        let is_stack = |x: &Tensor| matches!(self.lowered[x.index()], Some(Lowered::Stack(_)));
        let is_move = |x: &Tensor| matches!(self.lowered[x.index()], Some(Lowered::Move(_)));
        let is_inner = self.reader_counts[index] == 1 && self.readers(index).any(joins_whole_tiles);
        joins_whole_tiles(node)
            && (node.inputs.iter().any(is_stack) || is_inner && !node.inputs.iter().any(is_move))
    }

    pub(super) fn stack(&mut self, node: &Node) -> Result<Lowered> {
        let mut parts = Vec::new();
        for &x in &node.inputs {
            match &self.lowered[x.index()] {
                Some(Lowered::Stack(Stack(inner))) => parts.extend(inner),
                _ => parts.push(self.value(x, activation_format(node.accuracy))?),
            }
        }
        Ok(Lowered::Stack(Stack(parts)))
    }
}
