//! The ops that a model adds to a graph, each with the check of its operands' shapes.

use std::sync::Arc;

use crate::ir::{Attention, Bias, Op};
use crate::{Axis, Graph, Grid, NO_ROW, Result, Shape, State, Tensor};

/// What [`Graph::attention`] adds to the scores of each head.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum AttentionBias {
    /// `[heads * period * queries in a window, keys in a window]`. Window `i` takes part `i % period` of each head's
    /// rows, and the period divides the number of windows. It may hold [`MASKED`](crate::MASKED), as Swin's does.
    Table(Tensor),
    /// See [`AttentionOptions::mask`].
    Mask(Tensor),
    /// The key at `(y, x)` gets `by_row[query, head, y] + by_column[query, head, x]`.
    RowAndColumn {
        /// The grid that a window's keys form.
        grid: Grid,
        /// `[queries, heads * height]`.
        by_row: Tensor,
        /// `[queries, heads * width]`.
        by_column: Tensor,
    },
    /// See [`Graph::relative_bias`].
    Relative {
        /// The grid that a window's keys form.
        grid: Grid,
        /// `[queries, heads * size]`.
        q: Tensor,
        /// `[2 * height - 1, size]`.
        by_row: Tensor,
        /// `[2 * width - 1, size]`.
        by_column: Tensor,
    },
}

/// The form of an attention. By default every query sees every key, and scores are divided by √(head size).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct AttentionOptions {
    pub(crate) heads: usize,
    pub(crate) kv_heads: usize,
    windows: usize,
    scale: Option<f32>,
    causal: bool,
    key_mask: Option<Tensor>,
    bias: Option<AttentionBias>,
}

impl AttentionOptions {
    /// Attention with `heads` heads side by side in the columns.
    pub fn heads(heads: usize) -> Self {
        Self {
            heads,
            kv_heads: heads,
            windows: 1,
            scale: None,
            causal: false,
            key_mask: None,
            bias: None,
        }
    }

    /// Keys and values have only `kv_heads` heads, each shared by neighbouring heads of the queries.
    pub fn kv_heads(self, kv_heads: usize) -> Self {
        Self { kv_heads, ..self }
    }

    /// Queries and keys fall into `windows` equal runs of rows, and a run sees only its counterpart.
    pub fn windows(self, windows: usize) -> Self {
        Self { windows, ..self }
    }

    /// Another factor on the dot products.
    pub fn scale(self, scale: f32) -> Self {
        Self {
            scale: Some(scale),
            ..self
        }
    }

    /// A query sees no later key.
    pub fn causal(self) -> Self {
        Self {
            causal: true,
            ..self
        }
    }

    /// `mask` is `[1, keys]`, with [`MASKED`](crate::MASKED) for the keys that no query sees and zero for the rest.
    pub fn key_mask(self, mask: Tensor) -> Self {
        Self {
            key_mask: Some(mask),
            ..self
        }
    }

    /// `mask` is `[queries in a window, keys in a window]`, with [`MASKED`](crate::MASKED) where a query may not see a
    /// key and zero elsewhere. It takes the place of a bias.
    ///
    /// If it is an input of the graph, a device skips the keys that lie beyond a causal edge, such as a cache's unused rows.
    pub fn mask(self, mask: Tensor) -> Self {
        self.bias(AttentionBias::Mask(mask))
    }

    /// Adds `bias` to the scores.
    pub fn bias(self, bias: AttentionBias) -> Self {
        Self {
            bias: Some(bias),
            ..self
        }
    }
}

pub(crate) fn divides(parts: usize, whole: usize) -> bool {
    parts > 0 && whole.is_multiple_of(parts)
}

impl Graph {
    /// `a b`.
    pub fn matmul(&mut self, a: Tensor, b: Tensor) -> Result<Tensor> {
        self.add_matmul(a, b, None, false)
    }

    /// `x weightᵀ + bias`. The weight is `[out, in]`, as PyTorch stores it, and need not be a constant.
    pub fn linear(&mut self, x: Tensor, weight: Tensor, bias: Option<Tensor>) -> Result<Tensor> {
        self.add_matmul(x, weight, bias, true)
    }

    /// `a b + bias`, or `a bᵀ + bias` if `transposed`.
    fn add_matmul(
        &mut self,
        a: Tensor,
        b: Tensor,
        bias: Option<Tensor>,
        transposed: bool,
    ) -> Result<Tensor> {
        let (inner, cols) = if transposed {
            (b.cols(), b.rows())
        } else {
            (b.rows(), b.cols())
        };
        self.require(a.cols() == inner, || {
            format!(
                "cannot multiply {} by {}{}",
                a.shape(),
                b.shape(),
                if transposed { " transposed" } else { "" }
            )
        })?;
        let shape = Shape::new(a.rows(), cols);
        self.require_row("bias", bias, shape)?;
        self.add_node(
            Op::MatMul { transposed },
            [a, b].into_iter().chain(bias).collect(),
            shape,
        )
    }

    /// Each row brought to zero mean and unit variance, then scaled and shifted by column.
    pub fn layer_norm(
        &mut self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        epsilon: f32,
    ) -> Result<Tensor> {
        self.row_norm(x, &[weight, bias], true, epsilon)
    }

    /// Each row divided by its root mean square, then scaled by column.
    pub fn rms_norm(&mut self, x: Tensor, weight: Tensor, epsilon: f32) -> Result<Tensor> {
        self.row_norm(x, &[weight], false, epsilon)
    }

    /// A layer norm if `centred`, and else an RMS norm. `affine` is empty, a weight, or a weight and a bias.
    pub fn row_norm(
        &mut self,
        x: Tensor,
        affine: &[Tensor],
        centred: bool,
        epsilon: f32,
    ) -> Result<Tensor> {
        self.require(affine.len() <= 2, || {
            "a norm takes at most a weight and a bias".into()
        })?;
        self.require_row("weight", affine.first().copied(), x.shape())?;
        self.require_row("bias", affine.get(1).copied(), x.shape())?;
        self.add_node(
            Op::RowNorm { centred, epsilon },
            [&[x], affine].concat(),
            x.shape(),
        )
    }

    /// Each of `groups` runs of columns normalised over all rows, then scaled and shifted by column.
    pub fn group_norm(
        &mut self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor,
        groups: usize,
        epsilon: f32,
    ) -> Result<Tensor> {
        self.require(divides(groups, x.cols()), || {
            format!("cannot split {} into {groups} groups", x.shape())
        })?;
        self.require_row("weight", Some(weight), x.shape())?;
        self.require_row("bias", Some(bias), x.shape())?;
        self.add_node(
            Op::GroupNorm { groups, epsilon },
            vec![x, weight, bias],
            x.shape(),
        )
    }

    /// The sum of all rows, as one row.
    pub fn sum_rows(&mut self, x: Tensor) -> Result<Tensor> {
        self.add_node(Op::SumRows, vec![x], Shape::new(1, x.cols()))
    }

    /// Turns neighbouring pairs of columns in each head. `table` is `[rows, head size]`: cosine, sine, cosine, …
    pub fn rope(&mut self, x: Tensor, table: Tensor) -> Result<Tensor> {
        self.require(
            table.rows() == x.rows() && divides(2, table.cols()) && divides(table.cols(), x.cols()),
            || format!("cannot rotate {} by the table {}", x.shape(), table.shape()),
        )?;
        self.add_node(Op::Rope, vec![x, table], x.shape())
    }

    /// Scaled dot-product attention. Keys and values have the same shape, and the result has that of `q`.
    /// A lone head's values may have any width, which is then the result's.
    pub fn attention(
        &mut self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        let AttentionOptions {
            heads,
            kv_heads,
            windows,
            scale,
            causal,
            key_mask,
            bias,
        } = options;
        let split = divides(heads, q.cols())
            && divides(kv_heads, heads)
            && k.cols() == q.cols() / heads * kv_heads;
        let runs = divides(windows, q.rows())
            && divides(windows, k.rows())
            && (!causal || q.rows() == k.rows());
        let values_fit = k.shape() == v.shape() || heads == 1 && k.rows() == v.rows();
        self.require(split && runs && values_fit, || {
            let q = q.shape();
let k = k.shape();
let v = v.shape();
let kind = if causal { "causal windows" } else { "windows" };
            format!(
                "queries {q} in {heads} heads, and keys {k} and values {v} in {kv_heads}, do not form {windows} {kind}"
            )
        })?;
        let (queries, keys) = (q.rows() / windows, k.rows() / windows);
        let mut extras: Vec<_> = key_mask
            .iter()
            .map(|&mask| ("key mask", mask, Shape::new(1, k.rows())))
            .collect();
        let bias = match bias {
            None => Bias::None,
            Some(AttentionBias::Table(table)) => {
                let period = table.rows() / (heads * queries).max(1);
                let period = if divides(period, windows) { period } else { 1 };
                extras.push(("bias", table, Shape::new(heads * period * queries, keys)));
                Bias::Table
            }
            Some(AttentionBias::Mask(mask)) => {
                extras.push(("mask", mask, Shape::new(queries, keys)));
                Bias::Mask
            }
            Some(AttentionBias::RowAndColumn {
                grid,
                by_row,
                by_column,
            }) => {
                self.require(grid.cells() == keys, || {
                    format!("{keys} keys do not form {grid:?}")
                })?;
                extras.push((
                    "bias by row",
                    by_row,
                    Shape::new(q.rows(), heads * grid.height),
                ));
                extras.push((
                    "bias by column",
                    by_column,
                    Shape::new(q.rows(), heads * grid.width),
                ));
                Bias::RowAndColumn(grid)
            }
            Some(AttentionBias::Relative {
                grid,
                q: own,
                by_row,
                by_column,
            }) => {
                self.require(grid.cells() == keys, || {
                    format!("{keys} keys do not form {grid:?}")
                })?;
                let size = by_row.cols();
                let table = |length: usize| Shape::new((2 * length).saturating_sub(1), size);
                extras.extend([
                    ("bias's operand", own, Shape::new(q.rows(), heads * size)),
                    ("table for rows", by_row, table(grid.height)),
                    ("table for columns", by_column, table(grid.width)),
                ]);
                Bias::Relative(grid)
            }
        };
        for &(role, x, expected) in &extras {
            self.require(x.shape() == expected, || {
                format!("the {role} is {} and must be {expected}", x.shape())
            })?;
        }
        let scale = scale.unwrap_or(((q.cols() / heads) as f32).sqrt().recip());
        let op = Op::Attention(Attention {
            padding: 0,
            heads,
            kv_heads,
            windows,
            scale,
            causal,
            key_mask: key_mask.is_some(),
            bias,
        });
        self.add_node(
            op,
            [q, k, v]
                .into_iter()
                .chain(extras.iter().map(|extra| extra.1))
                .collect(),
            Shape::new(q.rows(), v.cols() / kv_heads * heads),
        )
    }

    /// The listed rows of `x`. [`NO_ROW`] gives a row of zeros.
    pub fn gather_rows(&mut self, x: Tensor, rows: impl Into<Arc<[u32]>>) -> Result<Tensor> {
        let rows = rows.into();
        let last = rows
            .iter()
            .copied()
            .filter(|&row| row != NO_ROW)
            .max()
            .unwrap_or(0);
        self.require((last as usize) < x.rows(), || {
            format!("{} has no row {last}", x.shape())
        })?;
        let shape = Shape::new(rows.len(), x.cols());
        self.add_node(Op::GatherRows(rows), vec![x], shape)
    }

    /// `count` rows of `x`, from `start` on.
    pub fn slice_rows(&mut self, x: Tensor, start: usize, count: usize) -> Result<Tensor> {
        self.gather_rows(
            x,
            (start..start + count)
                .map(|row| row as u32)
                .collect::<Vec<_>>(),
        )
    }

    /// The rows of `x` that `indices` lists: an [`index_input`](Graph::index_input), or a tensor of whole numbers in
    /// row-major order, such as [`Graph::top_k`] gives. A number that is no row's gives a row of zeros.
    pub fn take_rows(&mut self, x: Tensor, indices: Tensor) -> Result<Tensor> {
        let limit = self.index_limit(indices).unwrap_or(0);
        self.require(limit <= x.rows(), || {
            format!("indices below {limit} cannot choose from {}", x.shape())
        })?;
        self.add_node(
            Op::TakeRows,
            vec![x, indices],
            Shape::new(indices.shape().elements(), x.cols()),
        )
    }

    /// `x` with `rows` in place of its own, from row `at` on. `at` is an [`index_input`](Graph::index_input) of one
    /// entry, whose limit must leave room for them.
    pub fn put_rows(&mut self, x: Tensor, rows: Tensor, at: Tensor) -> Result<Tensor> {
        let limit = self.index_limit(at).filter(|_| at.rows() == 1);
        self.require(limit.is_some(), || {
            "the place of put_rows must be an index input of one entry".into()
        })?;
        let last = limit.unwrap_or(0).saturating_sub(1);
        self.require(
            rows.cols() == x.cols() && last.saturating_add(rows.rows()) <= x.rows(),
            || format!("cannot put {} at row {last} of {}", rows.shape(), x.shape()),
        )?;
        self.add_node(Op::PutRows, vec![x, rows, at], x.shape())
    }

    /// Writes `rows` into `state` as [`Graph::put_rows`] does, and gives all that it then holds: a cache of keys or
    /// values. A device moves only the new rows.
    pub fn update_rows(&mut self, state: &State, rows: Tensor, at: Tensor) -> Result<Tensor> {
        let old = self.load(state);
        let new = self.put_rows(old, rows, at)?;
        self.store(state, new)?;
        Ok(new)
    }

    /// A matrix of `shape` with the listed elements of `x`, both counted in row-major order. Slow on a device.
    pub fn gather_elements(
        &mut self,
        x: Tensor,
        shape: Shape,
        elements: impl Into<Arc<[u32]>>,
    ) -> Result<Tensor> {
        let elements = elements.into();
        let last = elements.iter().copied().max().unwrap_or(0);
        self.require((last as usize) < x.shape().elements(), || {
            format!("{} has no element {last}", x.shape())
        })?;
        self.require(elements.len() == shape.elements(), || {
            format!("{} elements do not fill {shape}", elements.len())
        })?;
        self.add_node(Op::GatherElements(elements), vec![x], shape)
    }

    /// `count` columns of `x`, from `start` on.
    pub fn slice_columns(&mut self, x: Tensor, start: usize, count: usize) -> Result<Tensor> {
        self.require(start + count <= x.cols(), || {
            format!("{} has no columns {start}..{}", x.shape(), start + count)
        })?;
        self.add_node(
            Op::SliceColumns { start },
            vec![x],
            Shape::new(x.rows(), count),
        )
    }

    /// `a`, then `b`.
    pub fn concat(&mut self, axis: Axis, a: Tensor, b: Tensor) -> Result<Tensor> {
        let (fits, shape) = match axis {
            Axis::Rows => (
                a.cols() == b.cols(),
                Shape::new(a.rows() + b.rows(), a.cols()),
            ),
            Axis::Columns => (
                a.rows() == b.rows(),
                Shape::new(a.rows(), a.cols() + b.cols()),
            ),
        };
        self.require(fits, || {
            format!(
                "cannot join the {axis:?} of {} and {}",
                a.shape(),
                b.shape()
            )
        })?;
        self.add_node(Op::Concat(axis), vec![a, b], shape)
    }

    /// Sees `x` as an array of `dims`, moves axis `order[i]` to place `i`, and reads the array out into `shape`.
    ///
    /// A device does this quickly when the last axis stays last and is one row of the result.
    pub fn permute(
        &mut self,
        x: Tensor,
        dims: &[usize],
        order: &[usize],
        shape: Shape,
    ) -> Result<Tensor> {
        let is_order =
            order.len() == dims.len() && (0..dims.len()).all(|axis| order.contains(&axis));
        let count = x.shape().elements();
        self.require(
            is_order && dims.iter().product::<usize>() == count && shape.elements() == count,
            || {
                format!(
                    "cannot permute {} as {dims:?} by {order:?} into {shape}",
                    x.shape()
                )
            },
        )?;
        self.add_node(
            Op::Permute {
                dims: dims.to_vec(),
                order: order.to_vec(),
            },
            vec![x],
            shape,
        )
    }

    /// The same elements in the same row-major order, in another shape.
    pub fn reshape(&mut self, x: Tensor, shape: Shape) -> Result<Tensor> {
        self.permute(x, &[x.shape().elements()], &[0], shape)
    }

    /// Rows for columns.
    pub fn transpose(&mut self, x: Tensor) -> Result<Tensor> {
        self.permute(
            x,
            &[x.rows(), x.cols()],
            &[1, 0],
            Shape::new(x.cols(), x.rows()),
        )
    }

    pub(crate) fn require_row(&self, role: &str, row: Option<Tensor>, of: Shape) -> Result<()> {
        row.map_or(Ok(()), |row| {
            self.require(row.shape() == Shape::new(1, of.cols), || {
                format!("the {role} {} does not fit {of}", row.shape())
            })
        })
    }
}
