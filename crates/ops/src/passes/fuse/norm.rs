//! Norms, and sums over rows.

use lensing_chip::abi::kernels::Operation;
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_graph::ir::Node;
use lensing_graph::{Accuracy, Shape};

use super::Fuser;
use crate::error::Result;
use crate::ir::Value;
use crate::kernels::elementwise::{affine, at_least, unary};
use crate::kernels::gather::Gather;
use crate::kernels::map::{ColumnSums, Map};
use crate::kernels::matmul::{B, Matmul};
use crate::kernels::norm::{Norm, parameter_origin, parameters_shape};
use crate::precision::{Fidelity, activation_format};

impl Fuser<'_> {
    pub(super) fn row_norm(&mut self, node: &Node, centred: bool, epsilon: f32) -> Result<Value> {
        let x = self.operand(node, 0)?;
        let format = activation_format(node.accuracy);
        let given = &node.inputs[1..];
        let shape = parameters_shape(x.shape.cols);
        let origin = |row, col| parameter_origin(x.shape.cols, row, col);
        let parameters = (!given.is_empty())
            .then(|| {
                self.arrange(given, shape, format, &|row, col| {
                    origin(row, col).filter(|at| at.source < given.len())
                })
            })
            .transpose()?;
        Ok(self.program.emit(
            Norm {
                x,
                parameters,
                centred,
                epsilon,
            },
            x.shape,
            format,
        ))
    }

    pub(super) fn sum_rows(&mut self, node: &Node) -> Result<Map> {
        let x = self.operand(node, 0)?;
        Ok(Map::of(
            ColumnSums {
                x,
                with_squares: false,
            }
            .emit(&mut self.program),
        ))
    }

    /// One pass gives each column's mean and variance in fp32. A group's variance is taken around
    /// the group's mean, so that a large mean costs no accuracy in the matmuls.
    pub(super) fn group_norm(&mut self, node: &Node, groups: usize, epsilon: f32) -> Result<Map> {
        let x = self.operand(node, 0)?;
        let row = Shape::new(TILE_SIDE, x.shape.cols);
        let weight = self.broadcast(node.inputs[1], row, Format::Fp32)?;
        let bias = self.broadcast(node.inputs[2], row, Format::Fp32)?;
        let per_value = ((x.shape.elements() / groups) as f32).recip();

        let both = ColumnSums {
            x,
            with_squares: true,
        }
        .emit(&mut self.program);
        let first_row = self.program.index_table(TILE_SIDE, 1, |_, _| 0);
        let [sums, squares] = [0, x.tile_cols()].map(|source_col| {
            Gather {
                source_col,
                cols: x.tile_cols(),
                ..Gather::new(both, first_row)
            }
            .emit(&mut self.program, row)
        });
        let mean = self
            .group_sums(sums, groups, true)
            .then(affine(per_value, 0.0))
            .emit(&mut self.program, Format::Fp32);
        // The sum of (x - mean)² is squares + mean (count mean - 2 sums).
        let deviations = Map::of(mean)
            .then(affine(x.shape.rows as f32 / 2.0, 0.0))
            .with(Operation::Subtract, sums)
            .then(affine(2.0, 0.0))
            .with(Operation::Multiply, mean)
            .with(Operation::Add, squares)
            .then(at_least(0.0))
            .emit(&mut self.program, Format::Fp32);
        // The ten bits of a variance that one matmul reads are more than a bf16 result can show.
        let inverse_deviation = self
            .group_sums(deviations, groups, node.accuracy == Accuracy::Fp32)
            .then(affine(per_value, epsilon))
            .then(unary(Operation::Rsqrt, [0.0; 2]));
        let program = &mut self.program;
        let scale = if inverse_deviation.takes_operand() {
            inverse_deviation
                .with(Operation::Multiply, weight)
                .emit(program, Format::Fp32)
        } else {
            let unweighted = inverse_deviation.emit(program, Format::Fp32);
            Map::of(unweighted)
                .with(Operation::Multiply, weight)
                .emit(program, Format::Fp32)
        };
        let shift = Map::of(mean)
            .with(Operation::Multiply, scale)
            .with(Operation::SubtractFrom, bias)
            .emit(program, Format::Fp32);
        Ok(Map::of(x)
            .with(Operation::Multiply, scale)
            .with(Operation::Add, shift))
    }

    /// The sum over each column's group. The matrix unit cuts an fp32 operand short, so a `precise`
    /// sum takes the leading bits and the rest in turn.
    fn group_sums(&mut self, x: Value, groups: usize, precise: bool) -> Matmul {
        let program = &mut self.program;
        let cols = x.shape.cols;
        let size = cols / groups;
        let same_group = program.table(Shape::new(cols, cols), Format::Bf16, |a, b| {
            f32::from(a / size == b / size)
        });
        let sums = |part| Matmul::new(x.shape, part, B::Weights(same_group), Fidelity::HiFi4);
        if !precise {
            return sums(x);
        }
        let leading = Map::of(x).emit(program, Format::Bf16);
        let rest = Map::of(x)
            .with(Operation::Subtract, leading)
            .emit(program, Format::Bf16);
        sums(leading).with(Operation::Add, sums(rest).emit(program, Format::Bf16))
    }
}
