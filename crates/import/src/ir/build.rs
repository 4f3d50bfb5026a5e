//! The ops that compute, each with the check of its operands.

use anyhow::{Context, Result, ensure};
use lensing_graph::Sliding;

use super::{Function, Id, Net, Op, Pair, Reduction};
use crate::view::{count, inverse, with_last};
use crate::{Array, Kind};

/// The shape to which NumPy brings two others.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let rank = a.len().max(b.len());
    let size = |dims: &[usize], axis: usize| {
        let own = (axis + dims.len()).checked_sub(rank);
        own.map_or(1, |axis| dims[axis])
    };
    let both = |axis| match (size(a, axis), size(b, axis)) {
        (1, size) | (size, 1) => Some(size),
        (first, second) => (first == second).then_some(first),
    };
    let dims: Option<Vec<usize>> = (0..rank).map(both).collect();
    dims.with_context(|| format!("cannot broadcast {a:?} with {b:?}"))
}

impl Net {
    pub fn number(&mut self, value: f32) -> Id {
        self.constant(Array::filled(&[], value))
    }

    /// A constant that varies along `axis` of a tensor of `rank` axes.
    pub fn along_axis(&mut self, values: Vec<f32>, axis: usize, rank: usize) -> Id {
        let mut dims = vec![1; rank - axis];
        dims[0] = values.len();
        self.constant(Array::of_floats(&dims, values))
    }

    pub fn function(&mut self, function: Function, x: Id) -> Result<Id> {
        let kind = function.kind(self[x].kind);
        self.add(Op::Function(function), &[x], &self.dims(x), kind)
    }

    pub fn pair(&mut self, pair: Pair, a: Id, b: Id) -> Result<Id> {
        let dims = broadcast(&self[a].dims, &self[b].dims)?;
        let kind = pair.kind(self[a].kind, self[b].kind);
        let is_neutral = |x: Id, value: f32, other: Id| {
            self.scalar(x) == Some(value) && self[other].dims == dims && self[other].kind == kind
        };
        match pair {
            Pair::Add | Pair::Sub if is_neutral(b, 0.0, a) => return Ok(a),
            Pair::Mul | Pair::Div if is_neutral(b, 1.0, a) => return Ok(a),
            Pair::Add if is_neutral(a, 0.0, b) => return Ok(b),
            Pair::Mul if is_neutral(a, 1.0, b) => return Ok(b),
            _ => {}
        }
        let result = self.add(Op::Pair(pair), &[a, b], &dims, kind)?;
        ensure!(
            pair != Pair::Div || kind == Kind::Float || self.array(result).is_some(),
            "it divides integers that depend on an input"
        );
        Ok(result)
    }

    /// `pair` of `x` and a number of its kind.
    pub fn with(&mut self, pair: Pair, x: Id, value: f32) -> Result<Id> {
        let value = self.constant(Array::filled(&[], value).cast(self[x].kind));
        self.pair(pair, x, value)
    }

    /// `x * scale + offset`.
    pub fn affine(&mut self, x: Id, scale: f32, offset: f32) -> Result<Id> {
        let scaled = self.with(Pair::Mul, x, scale)?;
        self.with(Pair::Add, scaled, offset)
    }

    pub fn reciprocal(&mut self, x: Id) -> Result<Id> {
        let one = self.number(1.0);
        self.pair(Pair::Div, one, x)
    }

    pub fn not(&mut self, x: Id) -> Result<Id> {
        let truth = self.constant(Array::filled(&[], 1.0).cast(Kind::Bool));
        self.pair(Pair::Greater, truth, x)
    }

    pub fn select(&mut self, condition: Id, a: Id, b: Id) -> Result<Id> {
        let dims = broadcast(&self[a].dims, &self[b].dims)?;
        let dims = broadcast(&dims, &self[condition].dims)?;
        if let Some(truths) = self.array(condition).map(|array| array.compact().to_ints())
            && let Some(&first) = truths.first()
            && truths.iter().all(|&truth| truth == first)
        {
            return self.expand(if first == 0 { b } else { a }, &dims);
        }
        let is_guard = matches!(self[condition].op, Op::Function(Function::IsNan))
            && matches!(self[b].op, Op::Softmax { .. })
            && self[condition].inputs == [b]
            && self.scalar(a) == Some(0.0);
        if is_guard {
            let guarded = self.softmax(self[b].inputs[0], true)?;
            return self.expand(guarded, &dims);
        }
        let kind = self[a].kind.max(self[b].kind);
        self.add(Op::Where, &[condition, a, b], &dims, kind)
    }

    /// With ONNX's conversions.
    pub fn cast(&mut self, x: Id, kind: Kind) -> Result<Id> {
        if kind == self[x].kind {
            return Ok(x);
        }
        if kind > self[x].kind || self.array(x).is_some() {
            return self.retype(x, kind);
        }
        let size = self.function(Function::Abs, x)?;
        if kind == Kind::Bool {
            return self.with(Pair::Greater, size, 0.0);
        }
        let whole = self.function(Function::Floor, size)?;
        let negated = self.with(Pair::Mul, whole, -1.0)?;
        let is_positive = self.with(Pair::Greater, x, 0.0)?;
        let truncated = self.select(is_positive, whole, negated)?;
        self.retype(truncated, kind)
    }

    fn retype(&mut self, x: Id, kind: Kind) -> Result<Id> {
        self.add(Op::Retype, &[x], &self.dims(x), kind)
    }

    /// The `axes` must be axes of `x`, and keep a length of one.
    pub fn reduce(&mut self, reduction: Reduction, x: Id, axes: &[usize]) -> Result<Id> {
        let mut dims = self.dims(x);
        let long = |axis: &usize| axes.contains(axis) && dims[*axis] != 1;
        let axes: Vec<usize> = (0..dims.len()).filter(long).collect();
        if axes.is_empty() {
            return Ok(x);
        }
        self.require_elements(x)?;
        axes.iter().for_each(|&axis| dims[axis] = 1);
        self.add(Op::Reduce(reduction, axes), &[x], &dims, self[x].kind)
    }

    pub fn require_elements(&self, x: Id) -> Result<()> {
        ensure!(self.count(x) > 0, "its operand {:?} is empty", self[x].dims);
        Ok(())
    }

    /// `x` must have an axis.
    pub fn softmax(&mut self, x: Id, guarded: bool) -> Result<Id> {
        self.add(Op::Softmax { guarded }, &[x], &self.dims(x), Kind::Float)
    }

    /// A norm with no weight and no bias over all of `axes` together.
    pub fn norm(&mut self, x: Id, axes: &[usize], centred: bool, epsilon: f32) -> Result<Id> {
        let order = with_last(self.rank(x), axes);
        let x = self.transpose(x, &order)?;
        let dims = self.dims(x);
        let (outer, inner) = dims.split_at(dims.len() - axes.len());
        let flat = [outer, &[count(inner)]].concat();
        let x = self.reshape(x, &flat)?;
        let [weight, bias] =
            [1.0, 0.0].map(|value| self.constant(Array::filled(&[count(inner)], value)));
        let op = Op::Norm { centred, epsilon };
        let normed = self.add(op, &[x, weight, bias], &flat, Kind::Float)?;
        let normed = self.reshape(normed, &dims)?;
        self.transpose(normed, &inverse(&order))
    }

    /// NumPy's `matmul`.
    pub fn matmul(&mut self, a: Id, b: Id) -> Result<Id> {
        let (a_dims, b_dims) = (self.dims(a), self.dims(b));
        let misfit = || format!("cannot multiply {a_dims:?} by {b_dims:?}");
        let (&depth, leading) = a_dims.split_last().with_context(misfit)?;
        let (a_batch, rows) = leading.split_at(leading.len().saturating_sub(1));
        let (b_batch, b_depth, cols) = match b_dims[..] {
            [ref batch @ .., depth, cols] => (batch, depth, vec![cols]),
            [depth] => (&[][..], depth, Vec::new()),
            [] => (&[][..], 0, Vec::new()),
        };
        ensure!(depth == b_depth && depth > 0, misfit());
        let batch = broadcast(a_batch, b_batch)?;
        let dims = [&batch, rows, &cols].concat();
        let (rows, cols) = (count(rows), count(&cols));
        let kind = self[a].kind.max(self[b].kind);
        if count(b_batch) == 1 && self.array(b).is_some() {
            let b = self.reshape(b, &[depth, cols])?;
            let weight = self.transpose(b, &[1, 0])?;
            let bias = self.constant(Array::filled(&[cols], 0.0));
            let product = [leading, &[cols]].concat();
            let product = self.add(Op::Linear, &[a, weight, bias], &product, kind)?;
            return self.reshape(product, &dims);
        }
        let mut batched = |x: Id, own: &[usize], matrix: [usize; 2]| {
            let x = self.reshape(x, &[own, &matrix].concat())?;
            let x = self.expand(x, &[&batch[..], &matrix].concat())?;
            self.reshape(x, &[count(&batch), matrix[0], matrix[1]])
        };
        let operands = [
            batched(a, a_batch, [rows, depth])?,
            batched(b, b_batch, [depth, cols])?,
        ];
        let product = self.add(Op::MatMul, &operands, &[count(&batch), rows, cols], kind)?;
        self.reshape(product, &dims)
    }

    /// `x` and the constant `weight` must have four axes, which `sliding` fits.
    pub fn conv(&mut self, x: Id, weight: Id, sliding: Sliding, groups: usize) -> Result<Id> {
        let outputs = self[weight].dims[0];
        let bias = self.constant(Array::filled(&[outputs], 0.0));
        let Sliding { down, across, .. } = sliding;
        let dims = [sliding.images, outputs, down.outputs(), across.outputs()];
        let op = Op::Conv { sliding, groups };
        self.add(op, &[x, weight, bias], &dims, Kind::Float)
    }
}
