//! Ops that work along an axis: norms, softmax, ranking and reductions.

use anyhow::Result;
use lensing_graph::ir::{Binary, Elementwise};
use lensing_graph::{Accuracy, Axis, Graph, Tensor};

use super::layout::Layout;
use super::{Lowerer, Source, Value, stored};
use crate::Array;
use crate::ir::Reduction;
use crate::view::{View, with_last};

/// So many sums of runs of rows are one matmul with zeros and ones. More take a tree of sums.
const MAX_MARKED_RUNS: usize = 64;

impl Lowerer<'_> {
    /// What `build` makes of a matrix with the last axis of `x` in each row. The rows keep the order that they lie in.
    pub(super) fn by_rows(
        &mut self,
        x: &Value,
        build: impl FnOnce(&mut Self, Tensor) -> Result<Value>,
    ) -> Result<Value> {
        let last = x.view.dims.len() - 1;
        let layout = self.row_layout(x);
        let matrix = self.matrix(&x.viewed(layout.arrange(&x.view)), x.view.dims[last])?;
        let result = build(self, matrix)?;
        Ok(result.viewed(layout.restore(&result.view)))
    }

    pub(super) fn row_layout(&self, x: &Value) -> Layout {
        Layout::around(&x.view, x.view.dims.len() - 1, self.width(x))
    }

    fn each_row(
        &mut self,
        x: &Value,
        build: impl FnOnce(&mut Graph, Tensor) -> lensing_graph::Result<Tensor>,
    ) -> Result<Value> {
        self.by_rows(x, |this, x| {
            let result = this.emit(|g| build(g, x))?;
            Ok(this.tensor(result))
        })
    }

    pub(super) fn norm(&mut self, x: &Value, centred: bool, epsilon: f32) -> Result<Value> {
        let [weight, bias] = self.parameters()?;
        if let (true, Some(weight), Some(bias)) = (centred, weight.scalar(), bias.scalar())
            && let Some(dims) = self.groups_of_channels(x)
        {
            return self.group_norm(x, dims, [weight, bias], epsilon);
        }
        let mut affine = vec![self.row(&weight, "weight")?];
        if bias.scalar() != Some(0.0) {
            affine.push(self.row(&bias, "bias")?);
        }
        self.each_row(x, |g, x| g.row_norm(x, &affine, centred, epsilon))
    }

    /// `[images, groups, channels in a group, pixels]`, if the last axis of `x` runs over pixels that are rows.
    fn groups_of_channels(&self, x: &Value) -> Option<[usize; 4]> {
        let width = self.width(x)?;
        let length = *x.view.dims.last()?;
        let column = |at: usize| x.view.offsets.at(at) % width as i64;
        let pixels = (0..length)
            .take_while(|&at| column(at) == column(0))
            .count();
        let channels = length / pixels;
        let groups = width / channels;
        let images = x.view.count() / pixels / width;
        (pixels > 1
            && channels * pixels == length
            && groups * channels == width
            && images * pixels * width == x.view.count())
        .then_some([images, groups, channels, pixels])
    }

    fn group_norm(
        &mut self,
        x: &Value,
        dims: [usize; 4],
        affine: [f32; 2],
        epsilon: f32,
    ) -> Result<Value> {
        let [images, groups, channels, pixels] = dims;
        let width = groups * channels;
        let [weight, bias] = affine.map(|value| Array::filled(&[width], value));
        let (weight, bias) = (self.row(&weight, "weight")?, self.row(&bias, "bias")?);
        let batch = x
            .view
            .reshape(&[images, width, pixels])
            .transpose(&[0, 2, 1]);
        let mut results = Vec::new();
        for image in 0..images {
            let x = self.matrix(&x.viewed(batch.slice(0, image..image + 1)), width)?;
            results.push(self.emit(|g| g.group_norm(x, weight, bias, groups, epsilon))?);
        }
        let result = self.emit(|g| g.concat_all(Axis::Rows, &results))?;
        let view = View::contiguous(&batch.dims).transpose(&[0, 2, 1]);
        Ok(self.value(Source::Tensor(result), view))
    }

    pub(super) fn softmax(&mut self, x: &Value, guarded: bool) -> Result<Value> {
        if !guarded {
            return self.each_row(x, Graph::softmax);
        }
        let hidden = self.row(&Array::filled(&[], f32::NEG_INFINITY), "mask")?;
        self.each_row(x, |g, x| {
            let is_seen = g.greater(x, hidden)?;
            let weights = g.softmax(x)?;
            g.binary(Binary::Keep, weights, is_seen)
        })
    }

    pub(super) fn top_k(&mut self, x: &Value, indices: bool) -> Result<Value> {
        let k = self.net[self.current].dims[x.view.dims.len() - 1];
        self.each_row(x, |g, x| {
            let found = g.top_k(x, k)?;
            Ok(if indices { found.indices } else { found.values })
        })
    }

    pub(super) fn take_rows(&mut self, table: &Value, indices: &Value) -> Result<Value> {
        let table = self.matrix(table, table.view.dims[1])?;
        let indices = self.matrix(indices, 1)?;
        let rows = self.emit(|g| g.take_rows(table, indices))?;
        Ok(self.tensor(rows))
    }

    pub(super) fn reduce(
        &mut self,
        x: &Value,
        reduction: Reduction,
        axes: &[usize],
    ) -> Result<Value> {
        let length: usize = axes.iter().map(|&axis| x.view.dims[axis]).product();
        let runs = x.view.transpose(&with_last(x.view.dims.len(), axes));
        let x = x.viewed(runs.reshape(&[runs.count() / length, length]));
        let share = if reduction == Reduction::Mean {
            (length as f32).recip()
        } else {
            1.0
        };
        if self.runs_along_columns(&x, 1) {
            return self.each_row(&x, |g, x| match reduction {
                Reduction::Max => Ok(g.top_k(x, 1)?.values),
                _ => g.sum_columns(x).and_then(|sum| g.affine(sum, share, 0.0)),
            });
        }
        let layout = Layout::around(&x.view, 1, self.width(&x));
        let runs = layout.arrange(&x.view);
        let total = if reduction == Reduction::Max || layout.rows > MAX_MARKED_RUNS {
            let x = self.matrix(&x.viewed(runs.transpose(&[2, 0, 1])), layout.cols)?;
            let function = if reduction == Reduction::Max {
                Binary::Maximum
            } else {
                Binary::Add
            };
            self.emit(|g| by_halves(g, x, layout.rows, function))?
        } else {
            let x = self.matrix(&x.viewed(runs.transpose(&[0, 2, 1])), layout.cols)?;
            self.sums_of_runs(x, layout.rows)?
        };
        let result = if share == 1.0 {
            total
        } else {
            self.emit(|g| g.affine(total, share, 0.0))?
        };
        Ok(self.value(Source::Tensor(result), layout.restore(&stored(result))))
    }

    /// The sum of each of `runs` equal runs of the rows of `x`.
    fn sums_of_runs(&mut self, x: Tensor, runs: usize) -> Result<Tensor> {
        if runs == 1 {
            return self.emit(|g| g.sum_rows(x));
        }
        let identity = (0..runs * runs).map(|at| f32::from(at / runs == at % runs));
        let identity = Array::of_floats(&[runs, runs, 1], identity.collect());
        let marks = self.table(identity.broadcast(&[runs, runs, x.rows() / runs]), "runs")?;
        self.emit(|g| g.matmul(marks, x))
    }
}

/// `function` of all blocks of `rows` rows of `x`.
fn by_halves(
    g: &mut Graph,
    mut x: Tensor,
    rows: usize,
    function: Binary,
) -> lensing_graph::Result<Tensor> {
    while x.rows() > rows {
        let half = x.rows() / rows / 2 * rows;
        let (first, second) = (g.slice_rows(x, 0, half)?, g.slice_rows(x, half, half)?);
        let combined = g.with_accuracy(Accuracy::Fp32, |g| g.binary(function, first, second))?;
        x = match x.rows() - 2 * half {
            0 => combined,
            odd => {
                let last = g.slice_rows(x, 2 * half, odd)?;
                g.concat(Axis::Rows, combined, last)?
            }
        };
    }
    Ok(x)
}
