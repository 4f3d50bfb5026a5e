//! Element-wise ops, which join the matmul or map before them where there is room.

use std::f32::consts::LOG2_E;
use std::fmt::Debug;

use lensing_chip::abi::kernels::{ElementwiseOp, Operation};
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_graph::ir::{Binary, Node, NodeIndex, Op, Unary};
use lensing_graph::{Accuracy, Shape, Tensor};

use super::rows::gather_rows;
use super::{Fuser, Lowered};
use crate::error::Result;
use crate::ir::Value;
use crate::kernels::elementwise::{affine, at_least, has_room, unary};
use crate::kernels::map::{Map, convert};
use crate::kernels::shuffle::Element;
use crate::packing::Packing;
use crate::precision::activation_format;
use crate::tiles::tiles;

/// A function of the graph that has no constants is run by the operation of the same name.
pub(super) fn named(function: impl Debug) -> Option<Operation> {
    Operation::from_name(&format!("{function:?}"))
}

impl Fuser<'_> {
    fn operation(&self, function: impl Debug) -> Result<Operation> {
        named(&function).ok_or_else(|| {
            self.program
                .unsupported(format!("no kernel computes {function:?}"))
        })
    }

    fn unary_ops(&self, function: Unary, accuracy: Accuracy) -> Result<Vec<ElementwiseOp>> {
        Ok(match function {
            Unary::Affine { scale, offset } => vec![affine(scale, offset)],
            Unary::Clamp { min, max } => {
                let floor = (min > f32::NEG_INFINITY).then(|| at_least(min));
                let ceiling = (max < f32::INFINITY).then(|| unary(Operation::AtMost, [max, 0.0]));
                [floor, ceiling].into_iter().flatten().collect()
            }
            _ if function == Unary::gelu_tanh() && accuracy != Accuracy::Fp32 => {
                vec![unary(Operation::GeluTanh, [0.0; 2])]
            }
            Unary::Gated { linear, cubic: 0.0 } if accuracy != Accuracy::Fp32 => {
                vec![unary(Operation::Swish, [-LOG2_E * linear, 0.0])]
            }
            Unary::Gated { linear, cubic } => {
                vec![unary(Operation::Gated, [-LOG2_E * linear, -LOG2_E * cubic])]
            }
            _ => vec![unary(self.operation(function)?, [0.0; 2])],
        })
    }

    pub(super) fn unary(&mut self, node: &Node, function: Unary) -> Result<Lowered> {
        let ops = self.unary_ops(function, node.accuracy)?;
        let pending = &mut self.lowered[node.inputs[0].index()];
        let earlier = match pending {
            Some(Lowered::Matmul(matmul)) => Some(&mut matmul.epilogue),
            Some(Lowered::Map(map)) => Some(&mut map.ops),
            _ => None,
        };
        if let Some(earlier) = earlier
            && has_room(earlier, ops.len())
        {
            earlier.extend(ops);
            return Ok(pending.take().expect("it has just been extended"));
        }
        Ok(Lowered::Map(Map {
            ops,
            ..Map::of(self.operand(node, 0)?)
        }))
    }

    pub(super) fn binary(&mut self, node: &Node, function: Binary) -> Result<Lowered> {
        let (a, b) = (node.inputs[0], node.inputs[1]);
        let forwards = self.operation(function)?;
        let backwards = match function {
            Binary::Subtract => Some(Operation::SubtractFrom),
            _ => function.is_commutative().then_some(forwards),
        };
        // The op joins whichever operand was computed later.
        let joinable = |x: Tensor| self.takes_operand(x, node.shape).then_some(x.index());
        let (x, operation, y) = match backwards {
            Some(backwards) if joinable(b) > joinable(a) => (b, backwards, a),
            _ => (a, forwards, b),
        };
        let y = self.broadcast(y, node.shape, activation_format(node.accuracy))?;
        self.join(node, x, operation, y)
    }

    pub(super) fn rope(&mut self, node: &Node) -> Result<Lowered> {
        let x = node.inputs[0];
        let joins_matmul = self.takes_operand(x, node.shape)
            && matches!(self.lowered[x.index()], Some(Lowered::Matmul(_)));
        let repetition = self
            .repetition(node.inputs[1])
            .filter(|&(_, tail)| tail == 0 || joins_matmul);
        let (table, tail) = repetition.unwrap_or((node.inputs[1], 0));
        let head = table.cols();
        // The kernels repeat an operand tile by tile, so the table must end where a tile does.
        let period = (head..node.shape.cols)
            .step_by(head)
            .find(|cols| cols % TILE_SIDE == 0)
            .unwrap_or(node.shape.cols);
        let table = if period == head {
            self.value(table, activation_format(node.accuracy))?
        } else {
            let shape = Shape::new(table.rows(), period);
            let repeated = |row, col| Some(Element::first(row, col % head));
            self.arrange(&[table], shape, activation_format(node.accuracy), &repeated)?
        };
        let mut joined = self.join(node, x, Operation::Rotate, table)?;
        if let Lowered::Matmul(matmul) = &mut joined {
            matmul.operand_tail = tail;
        }
        Ok(joined)
    }

    /// What `x` repeats from top to bottom, if `x` is yet to be made and each time starts a tile. With it come the rows
    /// of tiles at its end that `x` has only once, at its own end.
    fn repetition(&self, x: Tensor) -> Option<(Tensor, usize)> {
        let node = self.node(x);
        let (Op::GatherRows(rows), Some(Lowered::Move(_))) = (&node.op, &self.lowered[x.index()])
        else {
            return None;
        };
        let source = node.inputs[0];
        let period = 1 + rows[1..].iter().position(|&row| row == 0)?;
        let tail = source.rows().checked_sub(period)?;
        let repeated = rows.len().checked_sub(tail)?;
        let expected = (0..repeated)
            .map(|row| row % period)
            .chain(period..source.rows());
        let repeats = period.is_multiple_of(TILE_SIDE)
            && (tail == 0 || repeated.is_multiple_of(TILE_SIDE))
            && expected.eq(rows.iter().map(|&row| row as usize));
        repeats.then_some((source, tiles(tail)))
    }

    fn takes_operand(&self, x: Tensor, result: Shape) -> bool {
        x.shape() == result
            && match &self.lowered[x.index()] {
                Some(Lowered::Matmul(matmul)) => matmul.takes_operand(),
                Some(Lowered::Map(map)) => map.takes_operand(),
                _ => false,
            }
    }

    fn join(&mut self, node: &Node, x: Tensor, operation: Operation, y: Value) -> Result<Lowered> {
        let pending = if self.takes_operand(x, node.shape) {
            self.lowered[x.index()].take()
        } else {
            None
        };
        Ok(match pending {
            Some(Lowered::Matmul(matmul)) => matmul.with(operation, y).into(),
            Some(Lowered::Map(map)) => Lowered::Map(map.with(operation, y)),
            _ => {
                let x = self.broadcast(x, node.shape, activation_format(node.accuracy))?;
                Lowered::Map(
                    Map {
                        shape: node.shape,
                        ..Map::of(x)
                    }
                    .with(operation, y),
                )
            }
        })
    }

    /// `x`, with a lone row or column repeated to fill its tiles where `result` has more.
    pub(super) fn broadcast(&mut self, x: Tensor, result: Shape, format: Format) -> Result<Value> {
        let filled =
            |length: usize, wanted: usize| if length == wanted { length } else { TILE_SIDE };
        let shape = Shape::new(filled(x.rows(), result.rows), filled(x.cols(), result.cols));
        if shape == x.shape() {
            return self.value(x, format);
        }
        if shape.cols == x.cols() && self.constant(x).is_none() {
            let row = self.value(x, format)?;
            return Ok(gather_rows(&mut self.program, row, TILE_SIDE, |_| 0));
        }
        self.arrange(&[x], shape, format, &|row, col| {
            Some(Element::first(row % x.rows(), col % x.cols()))
        })
    }

    /// The bias of a matmul or a convolution, if it has one.
    pub(super) fn bias(&mut self, node: &Node) -> Result<Option<Value>> {
        let Some(&bias) = node.inputs.get(2) else {
            return Ok(None);
        };
        let format = activation_format(node.accuracy);
        // A bias may be made from a weight matrix, so it is read only when it is uploaded.
        let Some(constant) = self.constant(bias) else {
            let rows = self.broadcast(bias, node.shape, format)?;
            // The kernel reads single rows, which shared exponents would hold together.
            let format = if rows.format == Format::Bfp8 {
                Format::Bf16
            } else {
                rows.format
            };
            return Ok(Some(convert(&mut self.program, rows, format)));
        };
        let cols = bias.cols();
        Ok(Some(
            self.program
                .weights(&constant, Packing::Bias { cols, format }),
        ))
    }
}
