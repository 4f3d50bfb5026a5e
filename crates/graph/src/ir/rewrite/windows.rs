//! Padding the windows of attention once for a whole run of layers, and not around each attention.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::ir::{Attention, Bias, Node, NodeIndex, Nodes, Op};
use crate::{Axis, Constant, Graph, MASKED, Result, Shape, Tensor};

/// Beyond one further row in this many, the layers between two attentions lose more than the moves would cost.
const MIN_ROWS_FOR_EACH_ADDED: usize = 4;

/// `count` windows of `length` rows, which become `padded` rows each.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Windows {
    count: usize,
    length: usize,
    padded: usize,
}

impl Windows {
    /// Those of the keys of an attention that is worth padding to a multiple of `multiple`.
    fn of(node: &Node, multiple: usize) -> Option<Self> {
        let Op::Attention(Attention {
            windows: count,
            key_mask: false,
            bias: Bias::None | Bias::Relative(_),
            ..
        }) = node.op
        else {
            return None;
        };
        let length = node.inputs[1].rows() / count;
        let padded = length.next_multiple_of(multiple);
        let pays = count > 1 && (1..=length / MIN_ROWS_FOR_EACH_ADDED).contains(&(padded - length));
        pays.then_some(Self {
            count,
            length,
            padded,
        })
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
    /// The places of the operands that a node takes in padded windows. With the first, its result is padded too.
    fn padded_operands(&self, node: &Node) -> Range<usize> {
        let has_rows = node.shape.rows == self.windows.count * self.windows.length;
        match node.op {
            Op::MatMul { .. } | Op::RowNorm { .. } | Op::Unary(_) | Op::SliceColumns { .. }
                if has_rows =>
            {
                0..1
            }
            Op::Binary(_) | Op::Rope | Op::Concat(Axis::Columns) if has_rows => 0..2,
            Op::Attention(_) if Windows::of(node, self.multiple) == Some(self.windows) => {
                // The fourth is a relative bias's queries.
                usize::from(!has_rows)..4
            }
            _ => 0..0,
        }
    }

    /// The copy of `x` in the form that is asked for. The added rows repeat real ones, so they hold ordinary numbers.
    fn copy_of(&mut self, x: Tensor, is_padded: bool) -> Result<Tensor> {
        if let Some(&copy) = self.copies.get(&(x.index(), is_padded)) {
            return Ok(copy);
        }
        let Windows {
            count,
            length,
            padded,
        } = self.windows;
        let (from, to) = if is_padded {
            (length, padded)
        } else {
            (padded, length)
        };
        let rows: Arc<[u32]> = (0..count * to)
            .map(|row| (row / to * from + row % to % length) as u32)
            .collect();
        let copy = self
            .g
            .gather_rows(self.copies[&(x.index(), !is_padded)], rows)?;
        self.copies.insert((x.index(), is_padded), copy);
        Ok(copy)
    }

    fn add(&mut self, index: usize, node: &Node) -> Result<()> {
        let Windows {
            count,
            length,
            padded,
        } = self.windows;
        let places = self.padded_operands(node);
        let mut op = node.op.clone();
        let mut shape = node.shape;
        let mut inputs = Vec::new();
        for (place, &x) in node.inputs.iter().enumerate() {
            inputs.push(self.copy_of(x, places.contains(&place) && x.rows() == count * length)?);
        }
        if places.contains(&0) {
            shape.rows = count * padded;
        }
        if let Op::Attention(attention) = &mut op
            && !places.is_empty()
        {
            attention.key_mask = true;
            inputs.insert(3, self.key_mask);
        }
        let copy = self.g.add_copy(op, inputs, shape)?;
        self.copies.insert((index, places.contains(&0)), copy);
        Ok(())
    }

    fn finish(mut self) -> Result<Graph> {
        let whole = self.whole;
        for (index, node) in whole.nodes().iter().enumerate() {
            self.g.enter(node);
            self.add(index, node)?;
        }
        let ends = whole.map_exports(|x| self.copy_of(x, false))?;
        Ok(self.g.with_exports(ends))
    }
}

/// A graph with the same inputs and results, in which the windows of its first ragged attention, and the rows of
/// all ops that work row by row on as many tokens, are padded to a multiple of `multiple`. That is left out if it
/// gains nothing.
pub fn pad_windows(graph: Graph, multiple: usize) -> Result<Graph> {
    let self_attentions = graph.nodes().iter().filter(|node| {
        node.inputs
            .get(1)
            .is_some_and(|k| k.rows() == node.shape.rows)
    });
    let Some(windows) = self_attentions
        .filter_map(|node| Windows::of(node, multiple))
        .next()
    else {
        return Ok(graph);
    };
    let mut g = Graph::new();
    let shape = Shape::new(1, windows.count * windows.padded);
    let hidden = (0..shape.cols).map(|key| {
        if key % windows.padded < windows.length {
            0.0
        } else {
            MASKED
        }
    });
    let key_mask = g.constant(&Constant::new(
        "the windows' padding",
        shape,
        hidden.collect(),
    ));
    Padder {
        whole: &graph,
        g,
        windows,
        multiple,
        copies: HashMap::new(),
        key_mask,
    }
    .finish()
}
