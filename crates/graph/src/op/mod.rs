//! The vocabulary: every op that a graph can hold, and what it means.
//!
//! A tensor is a matrix with one token in each row and one channel in each column. An image is its pixels in
//! raster order. Operands appear in [`Node::inputs`] in the order that each op's description gives.

mod elementwise;
mod top_k;

use std::sync::Arc;

pub use self::elementwise::{Binary, Elementwise, Unary};
pub use self::top_k::TopK;
use crate::cpu::{self, View, attention, convolution, matmul, movement, norm};
use crate::{Axis, Constant, CustomOp, Error, Grid, Matrix, Result, Shape, Sliding, State, Tensor};

/// How much accuracy a scope of the graph asks of a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Accuracy {
    /// Whatever precision the device was opened with.
    #[default]
    Device,
    /// The `exact` precision, even on a device opened as `fast`.
    Exact,
    /// Tensors stay in fp32, and matmuls use every bit that the matrix unit can read. For coordinates.
    Fp32,
}

/// One op with its operands.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes.
    pub op: Op,
    /// Its operands, all of which come earlier in the graph.
    pub inputs: Vec<Tensor>,
    /// The shape of its result.
    pub shape: Shape,
    /// The path of the scope in which it was built, for messages.
    pub scope: Arc<str>,
    /// What that scope asks for.
    pub accuracy: Accuracy,
}

/// What a node computes.
#[derive(Clone, Debug)]
pub enum Op {
    /// Values that the caller gives on each run.
    Input,
    /// A column of row numbers that the caller gives on each run, each below `limit`. It only chooses rows.
    IndexInput {
        /// The number of rows that can be chosen from.
        limit: usize,
    },
    /// Weights or a table.
    Constant(Constant),
    /// What the last run of any capture stored in this state.
    Load(State),
    /// `a, b[, bias]`: `a b + bias`, or `a bᵀ + bias`. The bias is one row. A linear layer has a constant `b`.
    MatMul {
        /// Whether `b` has one row for each column of the result, as PyTorch stores a linear layer.
        transposed: bool,
    },
    /// `x, weight[, bias]`: the weight is a constant of `[out, in / groups * taps]`, in PyTorch's order.
    Conv {
        /// Which pixels each output reads.
        conv: Sliding,
        /// Inputs and outputs each fall into this many equal runs of channels, and a run reads only its counterpart.
        groups: usize,
    },
    /// `x`: one value for each channel of the pixels under a kernel.
    Pool {
        /// Which pixels each output reads.
        conv: Sliding,
        /// What it makes of them.
        pooling: Pooling,
    },
    /// `x`: a function of each element.
    Unary(Unary),
    /// `a, b`: a function of each pair. An operand with one row or one column is repeated along that axis.
    Binary(Binary),
    /// `x[, weight[, bias]]`: each row divided by its root mean square, then scaled and shifted by column.
    RowNorm {
        /// Whether the row's mean is removed first: layer norm if so, RMS norm if not.
        centred: bool,
        /// Added to the mean square.
        epsilon: f32,
    },
    /// `x, weight, bias`: each group of neighbouring columns normalised over all rows.
    GroupNorm {
        /// The number of groups.
        groups: usize,
        /// Added to the variance.
        epsilon: f32,
    },
    /// `x`: the sum of all rows, as one row.
    SumRows,
    /// `x, table`: columns `2i` and `2i + 1` of each head, as a complex number, times those of the table.
    ///
    /// The table is `[rows, head size]`, so it holds cosines in its even columns and sines in its odd ones.
    Rope,
    /// `q, k, v[, key mask][, bias operands]`: scaled dot-product attention. Heads lie side by side in the columns.
    Attention(Attention),
    /// `x`: the listed rows. [`NO_ROW`] gives a row of zeros.
    GatherRows(Arc<[u32]>),
    /// `x, indices`: the rows that an [`Op::IndexInput`] or any tensor lists. A number that is no row's gives zeros.
    TakeRows,
    /// `x, rows, at`: `x` with `rows` in place of its own, from the row that the [`Op::IndexInput`] `at` gives.
    PutRows,
    /// `x`: the listed elements, counted in row-major order.
    GatherElements(Arc<[u32]>),
    /// `x`: the largest values of each row, the largest first and the earlier of equals first.
    TopK {
        /// Whether the result holds their columns instead.
        indices: bool,
    },
    /// Any operands: an op from another crate.
    Custom {
        /// Its meaning and its kernel.
        op: CustomOp,
        /// The numbers that both are given.
        parameters: Arc<[f32]>,
    },
    /// `x`: as many columns as the result has, from `start` on.
    SliceColumns {
        /// The first column kept.
        start: usize,
    },
    /// `a, b`: one after the other.
    Concat(Axis),
    /// `x`: its elements in row-major order, seen as an array of `dims`, with axis `order[i]` moved to place `i`, and
    /// read out in row-major order into the result's shape. Reshapes and transposes are cases of this.
    Permute {
        /// The size of each axis before the move.
        dims: Vec<usize>,
        /// The axis that ends in each place.
        order: Vec<usize>,
    },
}

impl Op {
    /// A word for reports.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Input | Self::IndexInput { .. } => "input",
            Self::Constant(_) => "constant",
            Self::Load(_) => "load",
            Self::MatMul { .. } => "matmul",
            Self::Conv { .. } => "conv",
            Self::Pool {
                pooling: Pooling::Max,
                ..
            } => "max_pool",
            Self::Pool {
                pooling: Pooling::Average,
                ..
            } => "average_pool",
            Self::Unary(function) => function.name(),
            Self::Binary(function) => function.name(),
            Self::RowNorm { .. } => "row_norm",
            Self::GroupNorm { .. } => "group_norm",
            Self::SumRows => "sum_rows",
            Self::Rope => "rope",
            Self::Attention(_) => "attention",
            Self::GatherRows(_) => "gather_rows",
            Self::TakeRows => "take_rows",
            Self::PutRows => "put_rows",
            Self::GatherElements(_) => "gather_elements",
            Self::TopK { .. } => "top_k",
            Self::Custom { op, .. } => op.name(),
            Self::SliceColumns { .. } => "slice_columns",
            Self::Concat(_) => "concat",
            Self::Permute { .. } => "permute",
        }
    }
}

/// What `op` means: overwrites all of `out` with its result.
pub(crate) fn compute(op: &Op, operands: &[View], shape: Shape, out: &mut [f32]) -> Result<()> {
    let x = operands[0];
    let bias = operands.get(2).map(|bias| bias.values);
    match op {
        Op::MatMul { transposed } => matmul::matmul(x, operands[1], bias, *transposed, out),
        Op::Conv { conv, groups } => convolution::conv(x, operands[1], bias, *conv, *groups, out),
        Op::Pool { conv, pooling } => convolution::pool(x, *conv, *pooling, out),
        Op::Unary(function) => function.compute(x.values, out),
        Op::Binary(function) => function.compute(x, operands[1], shape, out),
        Op::RowNorm { centred, epsilon } => {
            norm::row_norm(x, &operands[1..], *centred, *epsilon, out)
        }
        Op::GroupNorm { groups, epsilon } => {
            norm::group_norm(x, operands[1], operands[2], *groups, *epsilon, out)
        }
        Op::SumRows => norm::sum_rows(x, out),
        Op::Rope => cpu::elementwise::rope(x, operands[1], out),
        Op::Attention(form) => attention::attention(*form, operands, out),
        Op::GatherRows(rows) => movement::gather_rows(x, rows, out),
        Op::SliceColumns { start } => movement::slice_columns(x, *start, shape.cols, out),
        Op::Concat(axis) => movement::concat(*axis, x, operands[1], out),
        Op::Permute { dims, order } => movement::permute(x.values, dims, order, out),
        Op::TakeRows => {
            movement::gather_rows(x, &movement::row_numbers(x, operands[1].values), out)
        }
        Op::GatherElements(elements) => movement::gather_elements(x.values, elements, out),
        Op::TopK { indices } => top_k::compute(x, shape.cols, *indices, out),
        Op::Custom { op, parameters } => {
            let operands: Vec<_> = operands
                .iter()
                .map(|x| Matrix::new(x.shape, x.values.to_vec()))
                .collect();
            let values = op.compute(&operands, parameters);
            if values.len() != out.len() {
                return Err(Error::Run(format!(
                    "{op:?} gave {} values for a result of {shape}",
                    values.len()
                )));
            }
            out.copy_from_slice(&values);
        }
        Op::Input | Op::IndexInput { .. } | Op::Constant(_) | Op::Load(_) | Op::PutRows => {
            unreachable!("{op:?} needs more than its operands' values")
        }
    }
    Ok(())
}

/// The entry of [`Graph::gather_rows`](crate::Graph::gather_rows) that stands for a row of zeros.
pub const NO_ROW: u32 = u32::MAX;

/// What a pool makes of the pixels under its kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pooling {
    /// The largest.
    Max,
    /// Their mean, with the padding's zeros counted.
    Average,
}

/// What a mask holds for a key that may not be seen. It holds zero for the others.
pub const MASKED: f32 = -1e30;

/// `softmax(scale q kᵀ + key mask + bias) v` for each head. Every query must be able to see some key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attention {
    /// Heads in `q`.
    pub heads: usize,
    /// Heads in `k` and `v`, each of which serves `heads / kv_heads` neighbouring heads of `q`.
    pub kv_heads: usize,
    /// Queries and keys each fall into this many equal runs of rows, and a run sees only its counterpart.
    pub windows: usize,
    /// The factor on the dot products.
    pub scale: f32,
    /// Whether query `i` of a window sees only keys `0..=i`. Needs as many queries as keys.
    pub causal: bool,
    /// Whether an operand of `[1, keys]` follows `v`, to be added to every query's scores.
    pub key_mask: bool,
    /// So many columns at the end of each head hold zeros in `v`, and nothing depends on them in the result.
    pub padding: usize,
    /// The form of the bias, whose operands come last.
    pub bias: Bias,
}

/// What is added to the scores of each head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bias {
    /// Nothing.
    None,
    /// `table` of `[heads * period * queries in a window, keys in a window]`. Window `i` takes part `i % period`.
    Table,
    /// `mask` of `[queries in a window, keys in a window]`, the same for every head and window.
    Mask,
    /// `by_row` of `[queries, heads * height]` and `by_column` of `[queries, heads * width]`. A window's keys form
    /// this grid, and the key at `(y, x)` gets `by_row[query, head, y] + by_column[query, head, x]`.
    RowAndColumn(Grid),
    /// `q, by_row, by_column`, as [`Graph::relative_bias`](crate::Graph::relative_bias) takes them. Rewrites may add
    /// channels after each head, and hidden rows after each window.
    Relative(Grid),
}
