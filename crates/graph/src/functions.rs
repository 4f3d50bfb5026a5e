//! Functions that are spelt out in other ops.

use crate::builder::divides;
use crate::{Accuracy, Axis, Constant, Graph, Result, Shape, Tensor};

/// Each takes a few launches.
const MAX_BATCHES: usize = 1024;

impl Graph {
    /// `a b` for each of `batches` equal runs of the rows of both, or `a bᵀ` if `transposed`.
    ///
    /// A device runs them one after the other, so [`Graph::attention`] is much quicker where it fits.
    pub fn batched_matmul(
        &mut self,
        a: Tensor,
        b: Tensor,
        batches: usize,
        transposed: bool,
    ) -> Result<Tensor> {
        self.require(
            divides(batches, a.rows()) && divides(batches, b.rows()),
            || {
                format!(
                    "{} and {} do not form {batches} batches",
                    a.shape(),
                    b.shape()
                )
            },
        )?;
        self.require(batches <= MAX_BATCHES, || {
            format!("a batched matmul takes up to {MAX_BATCHES} batches, and has {batches}")
        })?;
        let mut products = Vec::new();
        for batch in 0..batches {
            let a = part(self, a, Axis::Rows, batch, batches)?;
            let b = part(self, b, Axis::Rows, batch, batches)?;
            products.push(if transposed {
                self.linear(a, b, None)?
            } else {
                self.matmul(a, b)?
            });
        }
        join(self, Axis::Rows, &products)
    }

    /// `parts`, one after the other.
    pub fn concat_all(&mut self, axis: Axis, parts: &[Tensor]) -> Result<Tensor> {
        self.require(!parts.is_empty(), || "there is nothing to join".into())?;
        join(self, axis, parts)
    }

    /// The error function.
    pub fn erf(&mut self, x: Tensor) -> Result<Tensor> {
        let (sign, size) = self.with_accuracy(Accuracy::Fp32, |g| -> Result<_> {
            let size = g.abs(x)?;
            let tails = both_tails(g, size, 1.0)?;
            let is_negative = g.greater(size, x)?;
            Ok((
                g.affine(is_negative, -2.0, 1.0)?,
                g.affine(tails, -1.0, 1.0)?,
            ))
        })?;
        self.mul(sign, size)
    }

    /// The sum of each row, as one column.
    pub fn sum_columns(&mut self, x: Tensor) -> Result<Tensor> {
        let ones = self.constant(&Constant::new(
            "ones",
            Shape::new(x.cols(), 1),
            vec![1.0; x.cols()],
        ));
        self.with_accuracy(Accuracy::Fp32, |g| g.matmul(x, ones))
    }

    /// The softmax of each row. [`Graph::attention`] has its own, which is much quicker.
    pub fn softmax(&mut self, x: Tensor) -> Result<Tensor> {
        let largest = self.top_k(x, 1)?.values;
        let (weights, per_total) = self.with_accuracy(Accuracy::Fp32, |g| -> Result<_> {
            let shifted = g.sub(x, largest)?;
            let weights = g.exp(shifted)?;
            let total = g.sum_columns(weights)?;
            Ok((weights, g.reciprocal(total)?))
        })?;
        self.mul(weights, per_total)
    }
}

/// `erfc(scale x)` for `x` from zero up, by formula 7.1.26 of Abramowitz and Stegun, which is within 1.5e-7.
pub(crate) fn both_tails(g: &mut Graph, x: Tensor, scale: f32) -> Result<Tensor> {
    const P: f32 = 0.327_591_1;
    const HIGHEST_FIRST: [f32; 5] = [
        1.061_405_4,
        -1.453_152_1,
        1.421_413_8,
        -0.284_496_72,
        0.254_829_6,
    ];
    let denominator = g.affine(x, P * scale, 1.0)?;
    let t = g.reciprocal(denominator)?;
    let mut polynomial = g.affine(t, HIGHEST_FIRST[0], 0.0)?;
    for coefficient in &HIGHEST_FIRST[1..] {
        let sum = g.affine(polynomial, 1.0, *coefficient)?;
        polynomial = g.mul(sum, t)?;
    }
    let square = g.mul(x, x)?;
    let exponent = g.affine(square, -scale * scale, 0.0)?;
    let bell = g.exp(exponent)?;
    g.mul(bell, polynomial)
}

/// Part `at` of `parts` equal runs of the rows or the columns of `x`.
pub(crate) fn part(
    g: &mut Graph,
    x: Tensor,
    axis: Axis,
    at: usize,
    parts: usize,
) -> Result<Tensor> {
    match axis {
        _ if parts == 1 => Ok(x),
        Axis::Rows => g.slice_rows(x, at * x.rows() / parts, x.rows() / parts),
        Axis::Columns => g.slice_columns(x, at * x.cols() / parts, x.cols() / parts),
    }
}

/// Joins by halves, so that no part moves more often than it must.
pub(crate) fn join(g: &mut Graph, axis: Axis, parts: &[Tensor]) -> Result<Tensor> {
    if let [only] = parts {
        return Ok(*only);
    }
    let (first, second) = parts.split_at(parts.len() / 2);
    let first = join(g, axis, first)?;
    let second = join(g, axis, second)?;
    g.concat(axis, first, second)
}
