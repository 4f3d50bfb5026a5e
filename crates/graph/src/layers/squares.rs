//! A doubling of an image and a 3x3 convolution after it, as one convolution of the smaller image.

use super::folding::matmul;
use crate::{Constant, Conv, Graph, Grid, Result, Shape, Tensor};

/// Pixels in the square that one cell becomes.
const SQUARE: usize = 4;
const TAPS: usize = 9;

/// Along one axis, where `tap` falls for `pixel` of a square: the cell, of three around the square's own, and its pixel.
fn reach(pixel: usize, tap: usize) -> (usize, usize) {
    let place = pixel + tap + 1;
    (place / 2, place % 2)
}

/// A padded 3x3 convolution of the image that `doubling` makes of `x`, which has the extent of `grid`. Each layer is a
/// weight and a bias, and `doubling` is a linear layer that gives a square's pixels side by side. So does the result.
///
/// The larger image is never made. That pays where the convolution has far fewer outputs than inputs.
pub fn doubling_then_conv(
    g: &mut Graph,
    x: Tensor,
    grid: Grid,
    (doubling, doubling_bias): &(Constant, Constant),
    (conv, conv_bias): &(Constant, Constant),
) -> Result<Tensor> {
    let (channels, inner, width) = (x.cols(), conv.shape().cols / TAPS, conv.shape().rows);
    let shapes = [doubling, doubling_bias, conv, conv_bias].map(Constant::shape);
    let wanted = [
        (SQUARE * inner, channels),
        (1, SQUARE * inner),
        (width, TAPS * inner),
        (1, width),
    ];
    g.require(shapes == wanted.map(|(r, c)| Shape::new(r, c)), || {
        let [doubling, _, conv, _] = shapes;
        format!(
            "cannot double {} by {doubling}, and convolve that with {conv}",
            x.shape()
        )
    })?;

    let shape = Shape::new(SQUARE * width, TAPS * channels);
    let weight = conv.variant_with(
        &[doubling],
        "on squares".into(),
        shape,
        move |conv, others| compose(&conv, &others[0], inner),
    );

    // The convolution's padding lacks the doubling's bias, so cells at the edge have their own.
    let shape = Shape::new(grid.cells(), SQUARE * width);
    let form = format!("biases on squares of {grid:?}");
    let biases = conv.variant_with(
        &[doubling_bias, conv_bias],
        form,
        shape,
        move |conv, others| {
            let by_cell = compose(&conv, &others[0], inner);
            let mut table = Vec::with_capacity(shape.elements());
            for cell in 0..grid.cells() {
                let is_inside: [bool; TAPS] = std::array::from_fn(|tap| {
                    (1..=grid.height).contains(&(cell / grid.width + tap / 3))
                        && (1..=grid.width).contains(&(cell % grid.width + tap % 3))
                });
                for (terms, own) in by_cell.chunks(TAPS).zip(others[1].iter().cycle()) {
                    let inside = (0..TAPS).filter(|&tap| is_inside[tap]);
                    table.push(inside.fold(*own, |sum, tap| sum + terms[tap]));
                }
            }
            table
        },
    );

    let conv = Conv {
        grid,
        kernel: 3,
        stride: 1,
        padding: 1,
    };
    let squares = g.conv(x, &weight, None, conv)?;
    let biases = g.constant(&biases);
    g.add(squares, biases)
}

/// The weight on cells, from `conv` on pixels of `inner` channels and `doubling`, which has a row for each pixel and channel.
fn compose(conv: &[f32], doubling: &[f32], inner: usize) -> Vec<f32> {
    let (width, channels) = (conv.len() / TAPS / inner, doubling.len() / SQUARE / inner);
    let mut weight = vec![0.0; SQUARE * width * channels * TAPS];
    for (pixel, rows) in weight.chunks_mut(width * channels * TAPS).enumerate() {
        for tap in 0..TAPS {
            let ((cell_y, y), (cell_x, x)) = (reach(pixel / 2, tap / 3), reach(pixel % 2, tap % 3));
            let factors: Vec<f32> = conv[tap..].iter().step_by(TAPS).copied().collect();
            let source = &doubling[(2 * y + x) * inner * channels..][..inner * channels];
            let sums = rows[3 * cell_y + cell_x..].iter_mut().step_by(TAPS);
            for (sum, term) in sums.zip(matmul(&factors, source, inner)) {
                *sum += term;
            }
        }
    }
    weight
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Backend, Cpu, Stages};

    fn waves(rows: usize, cols: usize) -> Constant {
        let values = (0..rows * cols).map(|at| ((at * at + cols) as f32).sin());
        Constant::new("waves", Shape::new(rows, cols), values.collect())
    }

    #[test]
    fn it_gives_what_the_two_layers_give_at_the_edges_too() -> Result<()> {
        let (height, width, inner, outputs) = (3, 4, 5, 2);
        let grid = Grid { height, width };
        let doubling = (waves(SQUARE * inner, 6), waves(1, SQUARE * inner));
        let conv = (waves(outputs, TAPS * inner), waves(1, outputs));
        let mut g = Graph::new();
        let x = g.constant(&waves(grid.cells(), 6));
        let folded = doubling_then_conv(&mut g, x, grid, &doubling, &conv)?;
        g.output("folded", folded);

        let [weight, bias, conv_bias] =
            [&doubling.0, &doubling.1, &conv.1].map(|it| g.constant(it));
        let squares = g.linear(x, weight, Some(bias))?;
        let order = [0, 2, 1, 3, 4];
        let pixels = Shape::new(SQUARE * grid.cells(), inner);
        let pixels = g.permute(squares, &[height, width, 2, 2, inner], &order, pixels)?;
        let grid = Grid {
            height: 2 * height,
            width: 2 * width,
        };
        let form = Conv {
            grid,
            kernel: 3,
            stride: 1,
            padding: 1,
        };
        let pixels = g.conv(pixels, &conv.0, Some(conv_bias), form)?;
        let plain = g.permute(
            pixels,
            &[height, 2, width, 2, outputs],
            &order,
            folded.shape(),
        )?;
        g.output("plain", plain);

        let mut results = Cpu::new()
            .capture(&g, Stages::Skip)?
            .run(&[], &mut |_| ())?;
        let (folded, plain) = (results.take("folded")?, results.take("plain")?);
        for (got, wanted) in folded.values().iter().zip(plain.values()) {
            assert!((got - wanted).abs() < 1e-4, "{got} is not {wanted}");
        }
        Ok(())
    }
}
