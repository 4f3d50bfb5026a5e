//! Padding the heads of attention in the weights around it, so that nothing moves at run time.

use std::collections::HashMap;

use crate::ir::{Bias, NodeIndex, Nodes, Op};
use crate::{Axis, Constant, Graph, Result, Shape, Tensor};

/// Heads of `size` channels, which become `padded` channels each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Heads {
    size: usize,
    padded: usize,
}

impl Heads {
    fn widen(self, channels: usize) -> usize {
        channels / self.size * self.padded
    }

    /// `constant` with zeros after each head along `axis`.
    fn pad(self, constant: &Constant, axis: Axis) -> Constant {
        let Shape { rows, cols } = constant.shape();
        let (shape, each) = match axis {
            Axis::Rows => (Shape::new(self.widen(rows), cols), cols),
            Axis::Columns => (Shape::new(rows, self.widen(cols)), 1),
        };
        constant.variant(format!("{self:?} along {axis:?}"), shape, move |values| {
            let mut padded = vec![0.0; shape.elements()];
            for (to, from) in padded
                .chunks_mut(self.padded * each)
                .zip(values.chunks(self.size * each))
            {
                to[..from.len()].copy_from_slice(from);
            }
            padded
        })
    }
}

/// What a node needs.
#[derive(Clone, Copy)]
enum Change {
    /// Its result gets padded heads.
    Widens(Heads),
    /// It is the linear layer that reads them.
    Narrows(Heads),
}

pub(crate) fn constant_of(graph: &Graph, x: Tensor) -> Option<&Constant> {
    if let Op::Constant(constant) = &graph.nodes()[x.index()].op {
        Some(constant)
    } else {
        None
    }
}

pub(super) fn is_linear_layer(graph: &Graph, index: usize) -> bool {
    let node = &graph.nodes()[index];
    matches!(node.op, Op::MatMul { transposed: true })
        && node.inputs[1..]
            .iter()
            .all(|&x| constant_of(graph, x).is_some())
}

/// Whether `op` treats every column alike and alone, and leaves a column of zeros as it is.
fn keeps_columns_apart(op: &Op) -> bool {
    matches!(op, Op::Pool { .. } | Op::GatherRows(_))
}

/// The changes that pad the heads of the attention at `index`, if it lies between linear layers that serve it alone.
fn changes(
    graph: &Graph,
    readers: &[usize],
    index: usize,
    multiple: usize,
) -> Option<Vec<(usize, Change)>> {
    let nodes = graph.nodes();
    let Op::Attention(form) = nodes[index].op else {
        return None;
    };
    let size = nodes[index].shape.cols / form.heads;
    let heads = Some(Heads {
        size,
        padded: size.next_multiple_of(multiple),
    })
    .filter(|heads| heads.padded > size && nodes[index].shape == nodes[index].inputs[0].shape())?;
    let mut widened = vec![index];
    for mut x in nodes[index].inputs[..3].iter().map(|x| x.index()) {
        if matches!(nodes[x].op, Op::Rope) && nodes[x].inputs[1].cols() == size {
            widened.push(x);
            x = nodes[x].inputs[0].index();
        }
        while keeps_columns_apart(&nodes[x].op) {
            widened.push(x);
            x = nodes[x].inputs[0].index();
        }
        widened.push(is_linear_layer(graph, x).then_some(x)?);
    }
    let reader = |of: usize| {
        (of..nodes.len()).find(|&at| nodes[at].inputs.first().is_some_and(|x| x.index() == of))
    };
    let mut output = reader(index)?;
    while keeps_columns_apart(&nodes[output].op) {
        widened.push(output);
        output = reader(output)?;
    }
    // A relative bias reads the queries too, and takes padded heads.
    let shared = matches!(form.bias, Bias::Relative(_))
        .then(|| nodes[index].inputs[3 + usize::from(form.key_mask)].index());
    let has_no_other_reader = |&at: &usize| readers[at] == 1 + usize::from(shared == Some(at));
    let is_private = widened.iter().all(has_no_other_reader) && is_linear_layer(graph, output);
    let widened = widened.into_iter().map(|at| (at, Change::Widens(heads)));
    is_private.then(|| widened.chain([(output, Change::Narrows(heads))]).collect())
}

/// A graph with the same inputs and results, in which the linear layers around each attention give and take heads
/// of a multiple of `multiple` channels.
pub fn pad_heads(graph: Graph, multiple: usize) -> Result<Graph> {
    let readers = graph.reader_counts();
    let mut wanted = HashMap::<usize, Vec<Change>>::new();
    for (at, change) in (0..readers.len())
        .filter_map(|index| changes(&graph, &readers, index, multiple))
        .flatten()
    {
        wanted.entry(at).or_default().push(change);
    }
    if wanted.is_empty() {
        return Ok(graph);
    }
    let mut g = Graph::new();
    let mut copies = Vec::<Tensor>::new();
    let mut tables = HashMap::new();
    for (index, node) in graph.nodes().iter().enumerate() {
        g.enter(node);
        let mut inputs: Vec<Tensor> = node.inputs.iter().map(|x| copies[x.index()]).collect();
        let mut shape = node.shape;
        let mut op = node.op.clone();
        for &change in wanted.get(&index).into_iter().flatten() {
            if let Change::Widens(heads) = change {
                shape.cols = heads.widen(shape.cols);
            }
            let mut pad = |place: usize, heads: Heads, axis| {
                let Some(constant) = inputs.get(place).and_then(|&x| constant_of(&g, x)) else {
                    return;
                };
                inputs[place] = g.constant(&heads.pad(constant, axis));
            };
            match (change, &mut op) {
                (Change::Narrows(heads), _) => pad(1, heads, Axis::Columns),
                (Change::Widens(heads), Op::MatMul { .. }) => {
                    pad(1, heads, Axis::Rows);
                    pad(2, heads, Axis::Columns);
                }
                (Change::Widens(heads), Op::Rope) => {
                    inputs[1] = padded_table(&mut g, &mut tables, inputs[1], heads)?
                }
                (Change::Widens(heads), Op::Attention(form)) => {
                    form.padding = heads.padded - heads.size
                }
                (Change::Widens(_), _) => {}
            }
        }
        copies.push(g.add_copy(op, inputs, shape)?);
    }
    Ok(g.with_exports(graph.map_exports(|x| Ok(copies[x.index()]))?))
}

/// A table of RoPE with zeros after its columns. Layers that share a table share this too.
fn padded_table(
    g: &mut Graph,
    made: &mut HashMap<Tensor, Tensor>,
    table: Tensor,
    heads: Heads,
) -> Result<Tensor> {
    if let Some(&padded) = made.get(&table) {
        return Ok(padded);
    }
    let shape = Shape::new(table.rows(), heads.padded - heads.size);
    let zeros = g.constant(&Constant::lazy("a head's padding", shape, move || {
        vec![0.0; shape.elements()]
    }));
    let padded = g.concat(Axis::Columns, table, zeros)?;
    made.insert(table, padded);
    Ok(padded)
}
