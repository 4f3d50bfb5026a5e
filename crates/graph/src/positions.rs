//! Telling attention where tokens lie: rotary embeddings and relative biases.

use crate::{AttentionBias, Constant, Graph, Grid, Result, Shape, Tensor};

/// A table for [`Graph::rope`] or [`Graph::rope_halves`], whose `angle` for a token and a pair of channels is in radians.
///
/// The first `leading` rows, for class and register tokens, turn nothing; `angle` counts tokens from the next.
pub fn rope_table(
    leading: usize,
    tokens: usize,
    head_size: usize,
    angle: impl Fn(usize, usize) -> f64,
) -> Constant {
    let value = |at: usize| {
        let angle = (at / head_size)
            .checked_sub(leading)
            .map_or(0.0, |token| angle(token, at % head_size / 2));
        (if (at % head_size).is_multiple_of(2) {
            angle.cos()
        } else {
            angle.sin()
        }) as f32
    };
    let shape = Shape::new(leading + tokens, head_size);
    Constant::new("rope", shape, (0..shape.elements()).map(value).collect())
}

/// The usual table for a sequence: pair `i` turns by the token's place over `theta^(2i / head_size)`.
pub fn rope_1d(leading: usize, tokens: usize, head_size: usize, theta: f64) -> Constant {
    rope_table(leading, tokens, head_size, |token, pair| {
        token as f64 * theta.powf(-2.0 * pair as f64 / head_size as f64)
    })
}

/// The axial table for a grid: half of the pairs turn by each of the two coordinates that `position` gives for a row and
/// a column, pair `i` of a half by the coordinate over `theta^(4i / head_size)`.
pub fn rope_2d(
    leading: usize,
    grid: Grid,
    head_size: usize,
    theta: f64,
    position: impl Fn(usize, usize) -> [f64; 2],
) -> Constant {
    let half = head_size.div_ceil(4);
    rope_table(leading, grid.cells(), head_size, |token, pair| {
        position(token / grid.width, token % grid.width)[pair / half]
            * theta.powf(-((pair % half) as f64) / half as f64)
    })
}

impl Graph {
    /// [`Graph::rope`] for transformers' `rotate_half`, where column `i` of a head pairs with `i + head size / 2`.
    ///
    /// The table is the same as there.
    pub fn rope_halves(&mut self, x: Tensor, table: Tensor) -> Result<Tensor> {
        let pairs = table.cols() / 2;
        self.require(pairs > 0 && x.cols().is_multiple_of(2 * pairs), || {
            format!("cannot rotate {} by the table {}", x.shape(), table.shape())
        })?;
        let heads = x.shape().elements() / (2 * pairs);
        let paired = self.permute(x, &[heads, 2, pairs], &[0, 2, 1], x.shape())?;
        let rotated = self.rope(paired, table)?;
        self.permute(rotated, &[heads, pairs, 2], &[0, 2, 1], x.shape())
    }

    /// SAM's and ViTDet's bias for self-attention within windows of `grid`: each query's product with a learned vector
    /// for its distance from the key in rows, and with one for the distance in columns.
    ///
    /// `by_row` is `[2 * height - 1, head size]`, with the key's greatest lead first, and `by_column` likewise.
    pub fn relative_bias(
        &mut self,
        q: Tensor,
        grid: Grid,
        by_row: Tensor,
        by_column: Tensor,
    ) -> Result<AttentionBias> {
        let head_size = by_row.cols();
        let fits = |table: Tensor, length: usize| {
            table.rows() + 1 == 2 * length && table.cols() == head_size
        };
        let divides = q.rows().is_multiple_of(grid.cells()) && q.cols().is_multiple_of(head_size);
        self.require(
            divides && fits(by_row, grid.height) && fits(by_column, grid.width),
            || {
                format!(
                    "the tables {} and {} do not fit queries {} on {grid:?}",
                    by_row.shape(),
                    by_column.shape(),
                    q.shape()
                )
            },
        )?;
        Ok(AttentionBias::Relative {
            grid,
            q,
            by_row,
            by_column,
        })
    }
}
