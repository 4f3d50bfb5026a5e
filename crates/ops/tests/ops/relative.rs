//! Attention with a bias by the distance between query and key.

use lensing_graph::layers::WindowOrder;
use lensing_graph::{AttentionOptions, Grid, Result, Tensor};
use lensing_ops::Precision;

use crate::harness::{Bench, Case, launches};

const HEADS: usize = 3;

fn attend(
    case: &mut Case,
    [q, k, v]: [Tensor; 3],
    grid: Grid,
    is_constant: bool,
) -> Result<Tensor> {
    let [by_row, by_column] = [grid.height, grid.width].map(|length| {
        let table = case.weights(2 * length - 1, q.cols() / HEADS);
        let table = case.g.constant(&table);
        match is_constant {
            true => table,
            false => case.g.affine(table, 1.0, 0.0).unwrap(),
        }
    });
    let bias = case.g.relative_bias(q, grid, by_row, by_column)?;
    let options = AttentionOptions::heads(HEADS).windows(q.rows() / grid.cells());
    case.g.attention(q, k, v, options.bias(bias))
}

#[test]
fn grids_windows_and_heads_of_any_size() {
    let bench = Bench::new();
    let cases = [
        (7, 7, 2, 64, true),
        (6, 9, 1, 80, true),
        (1, 5, 3, 32, true),
        // The windows are padded, and cores get several heads of several rows.
        (5, 6, 130, 32, true),
        // The biases of a head take more than half of Dst.
        (2, 140, 1, 32, true),
        // These two are spelt out.
        (1, 260, 1, 32, true),
        (6, 9, 2, 80, false),
    ];
    for sizes @ (height, width, windows, size, is_constant) in cases {
        bench.check(sizes, 1.2e-2, |case| {
            let operands = [(); 3].map(|()| case.input(windows * height * width, HEADS * size));
            attend(case, operands, Grid { height, width }, is_constant)
        });
    }
}

#[test]
fn fp32_is_kept() {
    Bench::new().check("fp32", 2e-3, |case| {
        case.in_fp32(|case| {
            let operands = [(); 3].map(|()| case.input(12, HEADS * 16));
            attend(
                case,
                operands,
                Grid {
                    height: 3,
                    width: 4,
                },
                true,
            )
        })
    });
}

/// The first half of a block of SAM's, with windows that overhang and heads that are no whole tiles.
fn in_windows(case: &mut Case) -> Result<Tensor> {
    let linear = |case: &mut Case, x: Tensor| {
        let weights = case.weights(x.cols(), x.cols());
        let weights = case.g.constant(&weights);
        case.g.linear(x, weights, None)
    };
    let order = WindowOrder::new(Grid::square(12), 9);
    let x = case.input(144, HEADS * 40);
    let windows = case.g.gather_rows(x, order.windowed())?;
    let operands = [(); 3].map(|()| linear(case, windows).unwrap());
    let mixed = attend(case, operands, Grid::square(9), true)?;
    let projected = linear(case, mixed)?;
    let change = case.g.gather_rows(projected, order.raster())?;
    case.g.add(change, x)
}

#[test]
fn tokens_move_once_into_their_windows_and_once_out() {
    Bench::new().check("windows", 1.2e-2, in_windows);
    let launches = launches(Precision::Fast, in_windows);
    let mut kernels: Vec<_> = launches.iter().map(|op| &*op.kernel).collect();
    kernels.dedup();
    let expected = [
        "gather",
        "matmul",
        "relative",
        "matmul",
        "attention",
        "gather",
        "matmul",
    ];
    assert_eq!(kernels, expected);
}
