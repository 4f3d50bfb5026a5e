//! Padding the windows of attention once for a whole run of layers, and not around each attention.

use std::collections::HashMap;
use std::sync::Arc;

use crate::{Attention, Axis, Bias, Constant, Graph, MASKED, Node, Op, Result, Shape, Tensor};

/// Beyond one further row in this many, the layers between two attentions lose more than the moves would cost.
const LEAST_ROWS_FOR_EACH_ADDED: usize = 4;

/// `count` windows of `length` rows, which become `padded` rows each.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Windows {
    count: usize,
    length: usize,
    padded: usize,
}

impl Windows {
    /// Those of an attention that is worth padding to a multiple of `multiple`.
    fn of(node: &Node, multiple: usize) -> Option<Self> {
        let Op::Attention(Attention { windows: count, key_mask: false, bias: Bias::None, .. }) = node.op else {
            return None;
        };
        let length = node.shape.rows / count;
        let padded = length.next_multiple_of(multiple);
        let pays = count > 1 && (1..=length / LEAST_ROWS_FOR_EACH_ADDED).contains(&(padded - length));
        (pays && node.inputs[1].rows() == node.shape.rows).then_some(Self { count, length, padded })
    }
}

/// A copy of a graph under construction. A node may have a plain copy, a padded one, or both.
struct Padder<'a> {
    whole: &'a Graph,
    g: Graph,
    windows: Windows,
    multiple: usize,
    /// By node, and by whether the copy is padded.
    copies: HashMap<(usize, bool), Tensor>,
    key_mask: Tensor,
}

impl Padder<'_> {
    /// How many of a node's first operands have a row for each of its own, if it can run on padded windows.
    fn row_operands(&self, node: &Node) -> Option<usize> {
        let operands = match node.op {
            Op::MatMul { .. } | Op::RowNorm { .. } | Op::Unary(_) | Op::SliceColumns { .. } => 1,
            Op::Binary(_) | Op::Rope | Op::Concat(Axis::Columns) => 2,
            Op::Attention(_) if Windows::of(node, self.multiple) == Some(self.windows) => 3,
            _ => return None,
        };
        (node.shape.rows == self.windows.count * self.windows.length).then_some(operands)
    }

    /// The copy of `x` in the form that is asked for. The added rows repeat real ones, so they hold ordinary numbers.
    fn copy_of(&mut self, x: Tensor, is_padded: bool) -> Result<Tensor> {
        if let Some(&copy) = self.copies.get(&(x.index(), is_padded)) {
            return Ok(copy);
        }
        let Windows { count, length, padded } = self.windows;
        let (from, to) = if is_padded { (length, padded) } else { (padded, length) };
        let rows: Arc<[u32]> = (0..count * to).map(|row| (row / to * from + row % to % length) as u32).collect();
        let copy = self.g.gather_rows(self.copies[&(x.index(), !is_padded)], rows)?;
        self.copies.insert((x.index(), is_padded), copy);
        Ok(copy)
    }

    fn add(&mut self, index: usize, node: &Node) -> Result<()> {
        let row_operands = self.row_operands(node);
        let (mut op, mut shape, mut inputs) = (node.op.clone(), node.shape, Vec::new());
        for (place, &x) in node.inputs.iter().enumerate() {
            inputs.push(self.copy_of(x, row_operands.is_some_and(|count| place < count) && x.rows() == shape.rows)?);
        }
        if row_operands.is_some() {
            shape.rows = self.windows.count * self.windows.padded;
            if let Op::Attention(attention) = &mut op {
                attention.key_mask = true;
                inputs.push(self.key_mask);
            }
        }
        let copy = self.g.add_copy(op, inputs, shape)?;
        self.copies.insert((index, row_operands.is_some()), copy);
        Ok(())
    }

    fn finish(mut self) -> Result<Graph> {
        let whole = self.whole;
        for (index, node) in whole.nodes().iter().enumerate() {
            self.g.enter(node);
            self.add(index, node)?;
        }
        let ends = whole.map_ends(|x| self.copy_of(x, false))?;
        Ok(self.g.with_ends(ends))
    }
}

impl Graph {
    /// A graph with the same inputs and results, in which the windows of its first ragged attention, and the rows of
    /// all ops that work row by row on as many tokens, are padded to a multiple of `multiple`. None if that gains
    /// nothing.
    #[doc(hidden)]
    pub fn with_padded_windows(&self, multiple: usize) -> Result<Option<Graph>> {
        let Some(windows) = self.nodes().iter().find_map(|node| Windows::of(node, multiple)) else { return Ok(None) };
        let (mut g, shape) = (Graph::new(), Shape::new(1, windows.count * windows.padded));
        let hidden = (0..shape.cols).map(|key| if key % windows.padded < windows.length { 0.0 } else { MASKED });
        let key_mask = g.constant(&Constant::new("the windows' padding", shape, hidden.collect()));
        Padder { whole: self, g, windows, multiple, copies: HashMap::new(), key_mask }.finish().map(Some)
    }
}
