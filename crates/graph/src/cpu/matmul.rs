//! Matmuls, on the fp32 part of the `gemm` crate. The whole crate would compile three more number types.

use gemm_common::Parallelism;

use super::View;
use crate::Shape;

/// Up to this many elements, gemm makes a result with a kernel of another kind.
const SMALL_RESULT: usize = 256;

/// A matrix whose rows and columns lie at any fixed distances in a slice.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    values: &'a [f32],
    shape: Shape,
    row_stride: usize,
    column_stride: usize,
}

impl<'a> Strided<'a> {
    /// A matrix with contiguous rows that start `row_stride` apart.
    pub fn new(values: &'a [f32], shape: Shape, row_stride: usize) -> Self {
        assert!(shape.elements() > 0 && (shape.rows - 1) * row_stride + shape.cols <= values.len());
        Self {
            values,
            shape,
            row_stride,
            column_stride: 1,
        }
    }

    fn dense(x: View<'a>) -> Self {
        Self::new(x.values, x.shape, x.shape.cols)
    }

    pub fn transposed(self) -> Self {
        let shape = Shape::new(self.shape.cols, self.shape.rows);
        Self {
            shape,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
            ..self
        }
    }
}

/// Writes `scale a b + bias` to `out`, in row-major order.
pub fn multiply(
    a: Strided,
    b: Strided,
    scale: f32,
    bias: Option<&[f32]>,
    out: &mut [f32],
    threads: Parallelism,
) {
    let rows = a.shape.rows;
    let inner = a.shape.cols;
    let cols = b.shape.cols;
    assert!(b.shape.rows == inner && out.len() == rows * cols);
    if let Some(bias) = bias {
        out.chunks_mut(cols)
            .for_each(|row| row.copy_from_slice(bias));
    }
    // gemm is fastest when its result is column-major, so it computes the transpose, `bᵀ aᵀ`, of all but a single column.
    let (a, b) = if cols > 1 {
        (b.transposed(), a.transposed())
    } else {
        (a, b)
    };
    let gemm = gemm_f32::gemm::f32::get_gemm_fn();
    #[rustfmt::skip]
    // SAFETY: `Strided::new` saw that the last elements of `a` and `b` lie in their slices, and the assertion above
    // that the three shapes agree. `out` is borrowed mutably, so it overlaps neither.
    unsafe {
        gemm(
            a.shape.rows, b.shape.cols, inner,
            out.as_mut_ptr(), cols as isize, 1, bias.is_some(),
            a.values.as_ptr(), a.column_stride as isize, a.row_stride as isize,
            b.values.as_ptr(), b.column_stride as isize, b.row_stride as isize,
            1.0, scale, false, false, false, threads,
        )
    };
}

pub fn matmul(a: View, b: View, bias: Option<&[f32]>, transposed: bool, out: &mut [f32]) {
    let b = if transposed {
        Strided::dense(b).transposed()
    } else {
        Strided::dense(b)
    };
    if out.len() <= SMALL_RESULT || b.shape.cols == 1 {
        multiply_padded(a, b, bias, out);
    } else {
        multiply(Strided::dense(a), b, 1.0, bias, out, Parallelism::Rayon(0));
    }
}

/// gemm adds in another order for a small result or a single column. With padding, a batch's rows get the bits that
/// each would get alone.
fn multiply_padded(a: View, mut b: Strided, bias: Option<&[f32]>, out: &mut [f32]) {
    let cols = b.shape.cols;
    if cols == 1 {
        b.shape.cols = 2;
        b.column_stride = 0;
    }
    let shape = Shape::new(a.shape.rows.max(SMALL_RESULT / cols + 1), a.shape.cols);
    let mut values = a.values.to_vec();
    values.resize(shape.elements(), 0.0);
    let a = Strided::new(&values, shape, shape.cols);
    let bias = bias.map(|bias| bias.repeat(b.shape.cols / cols));
    let mut padded = vec![0.0; shape.rows * b.shape.cols];
    multiply(a, b, 1.0, bias.as_deref(), &mut padded, Parallelism::None);
    for (row, padded) in out.chunks_mut(cols).zip(padded.chunks(b.shape.cols)) {
        row.copy_from_slice(&padded[..cols]);
    }
}
