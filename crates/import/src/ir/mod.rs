//! The importer's own graph: a few ops on tensors of any rank, with every shape known.
//!
//! An op whose operands are all constants is folded as it is added, so no pass meets one.

mod build;
mod elementwise;
mod moves;
mod rewrite;

use std::ops::Index;
use std::sync::Arc;

use anyhow::Result;
use lensing_graph::ir::Pooling;
use lensing_graph::{Corners, Sliding};

pub use self::build::broadcast;
pub use self::elementwise::{Function, Pair};
pub use self::moves::Move;
use crate::array::checked_count;
use crate::fold::fold;
use crate::view::{Offsets, count};
use crate::{Array, Kind};

/// A node, and the tensor that it gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Sum,
    Mean,
    Max,
}

/// Operands come in the order that each description gives. Element-wise ops broadcast theirs, as NumPy does.
#[derive(Clone, Debug)]
pub enum Op {
    /// The model's input at this place.
    Input(usize),
    Constant(Array),
    /// `x`.
    Move(Move),
    /// Any number of tensors, along this axis.
    Concat(usize),
    /// `x`: the same numbers, as another kind.
    Retype,
    /// `x`.
    Function(Function),
    /// `a, b`.
    Pair(Pair),
    /// `condition, a, b`.
    Where,
    /// `x`, over these axes, which keep a length of one.
    Reduce(Reduction, Vec<usize>),
    /// `[G, M, K], [G, K, N]`.
    MatMul,
    /// `x, weight, bias`, along the last axis. The constants are `[out, in]` and `[out]`.
    Linear,
    /// `x, weight, bias`, along the last axis. Both constants are as long as that.
    Norm {
        centred: bool,
        epsilon: f32,
    },
    /// `x, weight, bias`, in PyTorch's shapes. The last two are constants.
    Conv {
        sliding: Sliding,
        groups: usize,
    },
    /// `[images, channels, height, width]`.
    Pool(Sliding, Pooling),
    /// `images, points`, in PyTorch's shapes: bilinear, with zeros around.
    GridSample(Corners),
    /// `x`, along the last axis. If it is `guarded`, a row of minus infinity gives zeros and not NaN.
    Softmax {
        guarded: bool,
    },
    /// `[G, queries, d], [G, keys, d], [G, keys, e]`, and then terms that are added to the scaled scores.
    Attention {
        scale: f32,
        /// For each term, its element that each score gets.
        terms: Vec<Offsets>,
    },
    /// `x, table`: the last axis of `x` in this order, with each two places turned by the cosine and sine at those
    /// places of the constant, and then put back.
    Rope(Arc<[usize]>),
    /// `x`: the largest along the last axis, or their places.
    TopK {
        indices: bool,
    },
    /// `[rows, columns], [indices]`.
    TakeRows,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Id>,
    pub dims: Vec<usize>,
    pub kind: Kind,
    /// The path of the PyTorch module that it came from.
    pub module: Arc<str>,
    /// While a pass runs: whether more than one reader wants it.
    pub is_shared: bool,
}

/// An axis from which a gather chooses.
#[derive(Clone, Debug)]
pub struct Axis {
    pub length: usize,
    /// That of the gather.
    pub module: Arc<str>,
}

#[derive(Default)]
pub struct Net {
    /// Each comes after its operands.
    pub nodes: Vec<Node>,
    pub outputs: Vec<(String, Id)>,
    /// Indices that depend on an input, each with its axis. A run reads them back and checks them.
    pub indices: Vec<(Axis, Id)>,
    /// The results of modules. They keep no node alive, and stop no rewrite.
    pub stages: Vec<(String, Id)>,
    /// What new nodes get.
    pub module: Arc<str>,
}

impl Index<Id> for Net {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id.0]
    }
}

impl Net {
    /// Adds a node whose operands have been checked, or the constant that it comes to.
    pub fn add(&mut self, op: Op, inputs: &[Id], dims: &[usize], kind: Kind) -> Result<Id> {
        if checked_count(dims)? == 0 {
            return Ok(self.constant(Array::filled(dims, 0.0).cast(kind)));
        }
        let node = self.node(op, inputs, dims, kind);
        let constants: Option<Vec<Array>> =
            inputs.iter().map(|&x| self.array(x).cloned()).collect();
        match constants.filter(|constants| !constants.is_empty()) {
            Some(constants) => Ok(self.constant(fold(node, &constants)?)),
            None => Ok(self.push(node)),
        }
    }

    pub fn constant(&mut self, array: Array) -> Id {
        self.push(self.node(Op::Constant(array.clone()), &[], array.dims(), array.kind()))
    }

    fn node(&self, op: Op, inputs: &[Id], dims: &[usize], kind: Kind) -> Node {
        Node {
            op,
            inputs: inputs.to_vec(),
            dims: dims.to_vec(),
            kind,
            module: self.module.clone(),
            is_shared: false,
        }
    }

    /// Adds `node` as it is.
    pub fn push(&mut self, node: Node) -> Id {
        self.nodes.push(node);
        Id(self.nodes.len() - 1)
    }

    pub fn dims(&self, x: Id) -> Vec<usize> {
        self[x].dims.clone()
    }

    pub fn rank(&self, x: Id) -> usize {
        self[x].dims.len()
    }

    pub fn count(&self, x: Id) -> usize {
        count(&self[x].dims)
    }

    /// The values of `x`, if it is a constant.
    pub fn array(&self, x: Id) -> Option<&Array> {
        match &self[x].op {
            Op::Constant(array) => Some(array),
            _ => None,
        }
    }

    /// The value of `x`, if it is a constant with only one.
    pub fn scalar(&self, x: Id) -> Option<f32> {
        self.array(x)?.scalar()
    }

    /// The operands of `x`, if it is this `pair`.
    pub fn operands(&self, x: Id, pair: Pair) -> Option<[Id; 2]> {
        match self[x].op {
            Op::Pair(found) if found == pair => Some([self[x].inputs[0], self[x].inputs[1]]),
            _ => None,
        }
    }

    /// Those of a commutative `pair`, in each of their orders.
    pub fn either_way(&self, x: Id, pair: Pair) -> impl Iterator<Item = [Id; 2]> + use<> {
        let operands = self.operands(x, pair).into_iter();
        operands.flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The tensor and the number of which `x` is the product, if it is one and has that tensor's shape.
    pub fn scaled(&self, x: Id) -> Option<(Id, f32)> {
        let mut products = self.either_way(x, Pair::Mul);
        let product = products.find_map(|[y, factor]| Some((y, self.scalar(factor)?)));
        let quotient = || {
            let [y, divisor] = self.operands(x, Pair::Div)?;
            Some((y, self.scalar(divisor)?.recip()))
        };
        let found = product.or_else(quotient);
        found.filter(|&(y, _)| self[y].dims == self[x].dims)
    }
}
