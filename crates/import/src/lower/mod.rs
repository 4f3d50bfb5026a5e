//! From a [`Net`] to a two-dimensional [`Graph`].
//!
//! Each tensor is a view of some matrix, so a move costs nothing here. An op asks for its operands as matrices, and
//! only then is the cheapest way found to make them. Mostly they already are, or the host can arrange weights or inputs.

mod attention;
mod elementwise;
mod images;
mod layout;
mod matrices;
mod products;
mod relative;
mod rows;

use std::collections::HashMap;

use anyhow::{Context, Result};
use lensing_graph::{Accuracy, Graph, Stages, Tensor};

use self::layout::Layout;
use crate::Array;
use crate::fold::require_room;
use crate::ir::{Id, Net, Op};
use crate::program::{Feed, Output, Program, Values};
use crate::view::{Offsets, View};

/// The storage behind a view.
#[derive(Clone)]
enum Source {
    Tensor(Tensor),
    /// A linear layer that has not been added yet, so that its weights can still be split or reordered.
    Linear(Id, Tensor, [Array; 2]),
    /// The model's input at this place, which the host uploads in any order.
    Input(Id, usize),
    Constant(Array),
    /// Element-wise ops on inputs, so many deep, which wait for their reader's order too.
    OfInputs(Id, usize),
}

#[derive(Clone)]
struct Value {
    /// A place in [`Lowerer::sources`].
    source: usize,
    view: View,
}

impl Value {
    fn viewed(&self, view: View) -> Self {
        Self {
            source: self.source,
            view,
        }
    }
}

struct Lowerer<'a> {
    net: &'a Net,
    accuracies: &'a [Accuracy],
    g: Graph,
    /// The node that new ops belong to.
    current: Id,
    sources: Vec<Source>,
    values: Vec<Value>,
    /// By their source, their elements and their width.
    matrices: HashMap<(usize, Offsets, usize), Tensor>,
    /// By their source and their columns.
    selections: HashMap<(usize, Vec<i64>), Tensor>,
    /// For a source that is a product with a few constant columns, the matrix that they multiply.
    factors: HashMap<usize, Value>,
    feeds: Vec<Feed>,
}

pub fn lower(net: &Net, accuracies: &[Accuracy], stages: Stages) -> Result<Program> {
    let mut lowerer = Lowerer {
        net,
        accuracies,
        g: Graph::new(),
        current: Id(0),
        sources: Vec::new(),
        values: Vec::new(),
        matrices: HashMap::new(),
        selections: HashMap::new(),
        factors: HashMap::new(),
        feeds: Vec::new(),
    };
    for index in 0..net.nodes.len() {
        lowerer.current = Id(index);
        let value = lowerer.node(Id(index))?;
        lowerer.values.push(value);
    }
    let mut checks = Vec::new();
    for (place, (axis, x)) in net.indices.iter().enumerate() {
        let name = format!("indices {place} of {}", axis.module);
        checks.push((axis.clone(), lowerer.output(&name, *x, Graph::output)?));
    }
    let mut outputs = Vec::new();
    let kept = if stages == Stages::Keep {
        &net.stages[..]
    } else {
        &[]
    };
    for (place, (name, x)) in net.outputs.iter().chain(kept).enumerate() {
        let is_output = place < net.outputs.len();
        // Results are told apart by their names.
        if is_output || net.outputs.iter().all(|(output, _)| output != name) {
            outputs.push(Output {
                name: name.clone(),
                rank: 2 * x.0 + usize::from(is_output),
                values: lowerer.output(
                    name,
                    *x,
                    if is_output {
                        Graph::output
                    } else {
                        Graph::stage
                    },
                )?,
            });
        }
    }
    Ok(Program::new(lowerer.g, lowerer.feeds, checks, outputs))
}

impl Lowerer<'_> {
    fn node(&mut self, id: Id) -> Result<Value> {
        let node = &self.net[id];
        let operands: Vec<Value> = node
            .inputs
            .iter()
            .map(|x| self.values[x.0].clone())
            .collect();
        let x = || &operands[0];
        let value = match &node.op {
            Op::Input(place) => self.value(Source::Input(id, *place), View::contiguous(&node.dims)),
            Op::Constant(array) => self.constant(array.clone()),
            Op::Move(step) => x().viewed(step.apply(&x().view, &node.dims)),
            Op::Retype => x().clone(),
            Op::Concat(axis) => self.concat(*axis, &operands)?,
            Op::Function(_) | Op::Pair(_) | Op::Where => self.elementwise(&operands)?,
            Op::Rope(order) => self.rope(x(), order, &operands[1])?,
            Op::Reduce(reduction, axes) => self.reduce(x(), *reduction, axes)?,
            Op::Norm { centred, epsilon } => self.norm(x(), *centred, *epsilon)?,
            Op::Softmax { guarded } => self.softmax(x(), *guarded)?,
            Op::TopK { indices } => self.top_k(x(), *indices)?,
            Op::TakeRows => self.take_rows(x(), &operands[1])?,
            Op::Linear => self.linear(x(), self.parameters()?)?,
            Op::MatMul => self.matmul(x(), &operands[1])?,
            Op::Conv { sliding, groups } => self.conv(x(), *sliding, *groups)?,
            Op::Pool(sliding, pooling) => self.pool(x(), *sliding, *pooling)?,
            Op::GridSample(corners) => self.grid_sample(x(), &operands[1], *corners)?,
            Op::Attention { scale, terms } => self.attention(&operands, *scale, terms)?,
        };
        Ok(value.viewed(value.view.reshape(&node.dims)))
    }

    fn output(
        &mut self,
        name: &str,
        x: Id,
        export: fn(&mut Graph, String, Tensor),
    ) -> Result<Values> {
        let kind = self.net[x].kind;
        if let Some(array) = self.net.array(x) {
            require_room(array.dims())?;
            return Ok(Values::Known(array.clone()));
        }
        self.current = x;
        let value = self.values[x.0].clone();
        let whole = with_unit_axis(&value.view);
        let layout = Layout::around(&whole, value.view.dims.len(), self.width(&value));
        let matrix = self.matrix(&value.viewed(layout.arrange(&whole)), layout.cols)?;
        export(&mut self.g, name.into(), matrix);
        let view = layout.restore(&stored(matrix)).reshape(&value.view.dims);
        Ok(Values::Computed(kind, view))
    }

    /// Has `build` add ops in the name of the current node, and at its accuracy.
    fn emit<T>(&mut self, build: impl FnOnce(&mut Graph) -> lensing_graph::Result<T>) -> Result<T> {
        let accuracy = self.accuracies[self.current.0];
        let module = &self.net[self.current].module;
        Ok(self.g.scope(module, |g| g.with_accuracy(accuracy, build))?)
    }

    /// Runs `work` with `node` as the current one.
    fn as_node<T>(&mut self, node: Id, work: impl FnOnce(&mut Self) -> T) -> T {
        let reader = std::mem::replace(&mut self.current, node);
        let result = work(self);
        self.current = reader;
        result
    }

    fn value(&mut self, source: Source, view: View) -> Value {
        self.sources.push(source);
        Value {
            source: self.sources.len() - 1,
            view,
        }
    }

    /// `x` as it is stored.
    fn tensor(&mut self, x: Tensor) -> Value {
        self.value(Source::Tensor(x), stored(x))
    }

    fn constant(&mut self, array: Array) -> Value {
        let view = array.view.clone();
        self.value(Source::Constant(array), view)
    }

    /// The elements of `x`, if it is a constant.
    fn array(&self, x: &Value) -> Option<Array> {
        match &self.sources[x.source] {
            Source::Constant(array) => Some(array.viewed(x.view.clone())),
            _ => None,
        }
    }

    /// The weight and the bias of the current node.
    fn parameters(&self) -> Result<[Array; 2]> {
        let operand = |place: usize| {
            self.net
                .array(self.net[self.current].inputs[place])
                .cloned()
        };
        let both = operand(1)
            .zip(operand(2))
            .context("a layer's weights are not constant")?;
        Ok(both.into())
    }

    /// The columns of the matrix that `x` is a view of. It is none if its reader may choose them.
    fn width(&self, x: &Value) -> Option<usize> {
        match &self.sources[x.source] {
            Source::Tensor(tensor) => Some(tensor.cols()),
            Source::Linear(_, _, [weight, _]) => Some(weight.dims()[0]),
            _ => None,
        }
    }
}

fn stored(x: Tensor) -> View {
    View::contiguous(&[x.rows(), x.cols()])
}

/// With one more axis, for a [`Layout`] that is to leave none out.
fn with_unit_axis(view: &View) -> View {
    view.reshape(&[&view.dims[..], &[1]].concat())
}
