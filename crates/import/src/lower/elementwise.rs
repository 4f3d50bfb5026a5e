//! Element-wise ops and RoPE, which run in whatever layout their operand has.

use anyhow::{Result, bail};
use lensing_graph::ir::{Binary, Elementwise, Unary};
use lensing_graph::{Accuracy, Graph, Tensor};

use super::layout::Layout;
use super::{Lowerer, Source, Value, stored, with_unit_axis};
use crate::fold::require_room;
use crate::ir::{Function, Op, Pair};
use crate::view::{HOLE, View, count, inverse};
use crate::{Array, Kind};

/// Bounds the recursion through ops that wait for their reader's layout.
const MAX_WAITING: usize = 8;

impl Lowerer<'_> {
    pub(super) fn elementwise(&mut self, operands: &[Value]) -> Result<Value> {
        let dims = &self.net[self.current].dims;
        let depth = |x: &Value| match self.sources[x.source] {
            Source::Input(..) | Source::Constant(_) => 1,
            Source::OfInputs(_, depth) => depth + 1,
            _ => usize::MAX,
        };
        if let Some(depth @ ..=MAX_WAITING) = operands.iter().map(depth).max() {
            return Ok(self.value(
                Source::OfInputs(self.current, depth),
                View::contiguous(dims),
            ));
        }
        let whole = |x: &Value| with_unit_axis(&x.view.broadcast(dims));
        let is_whole = |x: &Value| x.view.count() == count(dims);
        let layouts = operands.iter().filter_map(|x| {
            // A lone column says nothing of where the columns of a wider result should lie.
            let width = self.width(x).filter(|&width| width > 1 || is_whole(x))?;
            Some((
                is_whole(x),
                Layout::around(&whole(x), dims.len(), Some(width)),
            ))
        });
        let best = layouts.min_by_key(|(is_whole, layout)| (!is_whole, !layout.is_plain()));
        let layout = match best {
            Some((_, layout)) => layout,
            None => Layout::around(&whole(&operands[0]), dims.len(), None),
        };
        let matrix = [layout.rows, layout.cols];
        let laid = |x: &Value| x.viewed(layout.arrange(&whole(x)).reshape(&matrix));
        let result = self.compute(&operands.iter().map(laid).collect::<Vec<_>>())?;
        let view = layout.restore(&stored(result).broadcast(&matrix));
        Ok(self.value(Source::Tensor(result), view))
    }

    /// The matrix `view` of the current node, which has waited for it.
    pub(super) fn of_inputs(&mut self, view: &View) -> Result<Tensor> {
        let node = &self.net[self.current];
        require_room(&view.dims)?;
        let elements = view.offsets.to_vec();
        let laid = |x: &Value| x.viewed(x.view.broadcast(&node.dims).pick(&view.dims, &elements));
        let operand = |x: &Value| match self.scalar(x) {
            Some(_) => x.viewed(x.view.compact().reshape(&[1, 1])),
            None => laid(x),
        };
        let operands: Vec<Value> = node
            .inputs
            .iter()
            .map(|x| operand(&self.values[x.0]))
            .collect();
        let result = self.compute(&operands)?;
        let result = self.value(Source::Tensor(result), stored(result).broadcast(&view.dims));
        let result = self.matrix(&result, view.dims[1])?;
        if !view.offsets.has_holes() {
            return Ok(result);
        }
        let is_real = elements.iter().map(|&element| i64::from(element != HOLE));
        let is_real = self.table(
            Array::of_ints(Kind::Bool, &view.dims, is_real.collect()),
            "padding",
        )?;
        self.emit(|g| g.binary(Binary::Keep, result, is_real))
    }

    fn scalar(&self, x: &Value) -> Option<f32> {
        self.array(x)?.scalar()
    }

    /// The matrix `x`, as one row or one column if it only repeats that.
    fn operand(&mut self, x: &Value) -> Result<Tensor> {
        let view = x.view.compact();
        let cols = view.dims[1];
        self.matrix(&x.viewed(view), cols)
    }

    /// The current node of these matrices.
    fn compute(&mut self, operands: &[Value]) -> Result<Tensor> {
        let op = &self.net[self.current].op;
        if let (&Op::Pair(pair), [a, b]) = (op, operands) {
            let is_exact = self.accuracies[self.current.0] == Accuracy::Fp32;
            let forwards = self
                .scalar(b)
                .and_then(|b| Some((a, with_number(pair, b, is_exact)?)));
            let backwards = || Some((b, from_number(pair, self.scalar(a)?)?));
            if let Some((x, function)) = forwards.or_else(backwards) {
                let x = self.operand(x)?;
                return self.emit(|g| g.unary(function, x));
            }
        }
        let x = operands
            .iter()
            .map(|x| self.operand(x))
            .collect::<Result<Vec<_>>>()?;
        match *op {
            Op::Function(Function::IsNan) => bail!(
                "IsNaN in {} guards no softmax",
                self.net[self.current].module
            ),
            Op::Function(function) => self.emit(|g| apply(g, function, x[0])),
            Op::Pair(pair) => self.emit(|g| combine(g, pair, x[0], x[1])),
            _ => self.emit(|g| g.select(x[0], x[1], x[2])),
        }
    }

    pub(super) fn rope(&mut self, x: &Value, order: &[usize], table: &Value) -> Result<Value> {
        let last = x.view.dims.len() - 1;
        let places = |order: &[usize]| order.iter().map(|&at| at as i64).collect::<Vec<_>>();
        let layout = Layout::around(&x.view, last, self.width(x));
        let paired = layout.arrange(&x.view.take(last, &places(order)));
        let paired = self.matrix(&x.viewed(paired), layout.cols * order.len())?;
        // One head's part is enough where all turn alike.
        let angles = layout.arrange(&table.view.broadcast(&x.view.dims));
        let heads = angles.compact().dims[1];
        let table = self.matrix(
            &table.viewed(angles.slice(1, 0..heads)),
            heads * order.len(),
        )?;
        let turned = self.emit(|g| g.rope(paired, table))?;
        let view = layout
            .restore(&stored(turned))
            .take(last, &places(&inverse(order)));
        Ok(self.value(Source::Tensor(turned), view))
    }
}

/// `pair` of an element and `number`, if one function does that. A quotient is a product only if it need not be exact.
fn with_number(pair: Pair, number: f32, is_exact: bool) -> Option<Unary> {
    let affine = |scale, offset| Unary::Affine { scale, offset };
    let clamp = |min, max| Unary::Clamp { min, max };
    Some(match pair {
        Pair::Add => affine(1.0, number),
        Pair::Sub => affine(1.0, -number),
        Pair::Mul => affine(number, 0.0),
        Pair::Div if !is_exact => affine(number.recip(), 0.0),
        Pair::Max => clamp(number, f32::INFINITY),
        Pair::Min => clamp(f32::NEG_INFINITY, number),
        _ => return None,
    })
}

/// The same where the number comes first.
fn from_number(pair: Pair, number: f32) -> Option<Unary> {
    match pair {
        Pair::Sub => Some(Unary::Affine {
            scale: -1.0,
            offset: number,
        }),
        Pair::Div => (number == 1.0).then_some(Unary::Reciprocal),
        _ => with_number(pair, number, true),
    }
}

fn apply(g: &mut Graph, function: Function, x: Tensor) -> lensing_graph::Result<Tensor> {
    match function {
        Function::Abs => g.abs(x),
        Function::Floor => g.floor(x),
        Function::Sqrt => g.sqrt(x),
        Function::Exp => g.exp(x),
        Function::Log => g.log(x),
        Function::Sin => g.sin(x),
        Function::Cos => g.cos(x),
        Function::Erf => g.erf(x),
        Function::Tanh => g.tanh(x),
        Function::Sigmoid => g.sigmoid(x),
        Function::Gelu => g.gelu(x),
        Function::Gated { linear, cubic } => g.unary(Unary::Gated { linear, cubic }, x),
        Function::Clamp(min, max) => g.clamp(x, min, max),
        Function::IsNan => unreachable!("it has been refused"),
    }
}

fn combine(g: &mut Graph, pair: Pair, a: Tensor, b: Tensor) -> lensing_graph::Result<Tensor> {
    match pair {
        Pair::Add => g.add(a, b),
        Pair::Sub => g.sub(a, b),
        Pair::Mul => g.mul(a, b),
        Pair::Div => g.div(a, b),
        Pair::Max => g.maximum(a, b),
        Pair::Min => g.minimum(a, b),
        Pair::Greater => g.greater(a, b),
        Pair::Equal => g.equal(a, b),
    }
}
