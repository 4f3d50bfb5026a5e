use std::f32::consts::SQRT_2;

use lensing_graph::{AttentionOptions, Axis, Conv, Grid, Result, Tensor};
use lensing_ops::Precision;

use crate::harness::{Bench, Case, launches, random_sizes};

/// Seven-bit activations, bf16 weights and a bf16 result.
const EXACT: f32 = 5.5e-3;
/// Five-bit weights.
const FAST: f32 = 1.8e-2;

fn linear(case: &mut Case, [rows, inner, cols]: [usize; 3]) -> Result<Tensor> {
    let x = case.input(rows, inner);
    let weights = case.weights(cols, inner);
    let bias = case.constant(1, cols);
    let weights = case.g.constant(&weights);
    case.g.linear(x, weights, Some(bias))
}

#[test]
fn linear_layers() {
    let mut bench = Bench::new();
    let sizes = [
        [32, 32, 32],
        [3, 1, 40],
        [33, 65, 31],
        [200, 256, 4],
        [32, 2100, 400],
        [4000, 40, 64],
        [350, 100, 420],
    ];
    for (precision, tolerance) in [(Precision::Exact, EXACT), (Precision::Fast, FAST)] {
        bench.precision = precision;
        for size in sizes.into_iter().chain(random_sizes(1, 6, [400, 300, 450])) {
            bench.check(size, tolerance, |case| linear(case, size));
        }
    }
}

/// Beside a taller matmul, one of a few rows is no GEMV.
#[test]
fn a_few_rows_beside_many() {
    for size in [[3, 1, 40], [32, 2100, 400]] {
        Bench::new().check(size, EXACT, |case| {
            let tall = linear(case, [33, 1, 1])?;
            case.g.output("tall", tall);
            linear(case, size)
        });
    }
}

#[test]
fn a_matmul_of_many_blocks_and_k_blocks() {
    Bench::new().check("with a residual", EXACT, |case| {
        let y = linear(case, [2500, 200, 2400])?;
        let residual = case.input(2500, 2400);
        case.g.add(y, residual)
    });
}

/// Tall enough for the whole grid, so that the tensors between the matmuls are block-sharded and teams pull from them.
#[test]
fn matmuls_that_follow_each_other() {
    Bench::new().check("with RoPE and a residual", 2.0 * EXACT, |case| {
        let x = linear(case, [3900, 40, 250])?;
        let table = case.constant(3900, 64);
        let mut next = |x: Tensor, cols| {
            let weights = case.weights(cols, x.cols());
            let weights = case.g.constant(&weights);
            case.g.linear(x, weights, None)
        };
        let hidden = next(x, 576)?;
        let y = next(hidden, 250)?;
        let z = next(hidden, 256)?;
        let y = case.g.add(y, x)?;
        let z = case.g.rope(z, table)?;
        case.g.concat(Axis::Columns, z, y)
    });
}

#[test]
fn a_wide_hidden_layer_is_stored_in_bfp8_when_fast() {
    let mut bench = Bench::new();
    bench.precision = Precision::Fast;
    // The errors of the two matmuls add as squares.
    bench.check("mlp", SQRT_2 * FAST, |case| {
        let hidden = linear(case, [70, 64, 2064])?;
        let weights = case.weights(50, 2064);
        let hidden = case.g.gelu(hidden)?;
        let weights = case.g.constant(&weights);
        case.g.linear(hidden, weights, None)
    });
}

#[test]
fn a_large_input_is_uploaded_in_bfp8_when_fast() {
    let mut bench = Bench::new();
    bench.precision = Precision::Fast;
    bench.check("ragged", FAST, |case| linear(case, [1800, 588, 40]));
    bench.check("an image", FAST, |case| {
        let x = case.input(150 * 152, 48);
        let weights = case.weights(20, 48 * 9);
        case.g.conv(
            x,
            &weights,
            None,
            Conv {
                grid: Grid {
                    height: 150,
                    width: 152,
                },
                kernel: 3,
                stride: 1,
                padding: 1,
            },
        )
    });
}

#[test]
fn queries_keys_and_values_share_a_launch() {
    let mut bench = Bench::new();
    for (precision, tolerance) in [(Precision::Exact, EXACT), (Precision::Fast, FAST)] {
        bench.precision = precision;
        for [rows, inner, windows] in [[70, 40, 1], [1792, 600, 56]] {
            let attend = |case: &mut Case| {
                let x = case.input(rows, inner);
                let table = case.constant(rows, 64);
                let table = case.g.affine(table, 0.25, 0.0)?;
                let mut project = || {
                    let weights = case.weights(192, inner);
                    let bias = case.constant(1, 192);
                    let weights = case.g.constant(&weights);
                    case.g.linear(x, weights, Some(bias))
                };
                let (q, k, v) = (project()?, project()?, project()?);
                let q = case.g.rope(q, table)?;
                let k = case.g.rope(k, table)?;
                case.g
                    .attention(q, k, v, AttentionOptions::heads(3).windows(windows))
            };
            assert!(
                launches(precision, attend)
                    .iter()
                    .any(|op| op.detail.starts_with("3 matmuls"))
            );
            bench.check((rows, inner), tolerance, attend);
        }
    }
}

#[test]
fn matmuls_of_two_computed_operands() {
    let bench = Bench::new();
    for [rows, inner, cols] in [[49, 576, 64], [100, 33, 1]]
        .into_iter()
        .chain(random_sizes(2, 4, [300, 200, 300]))
    {
        for transposed in [false, true] {
            bench.check((rows, inner, cols, transposed), 2.5e-3, |case| {
                let a = case.input(rows, inner);
                let b = if transposed {
                    case.input(cols, inner)
                } else {
                    case.input(inner, cols)
                };
                let bias = case.input(1, cols);
                if transposed {
                    return case.g.linear(a, b, Some(bias));
                }
                let product = case.g.matmul(a, b)?;
                case.g.add(product, bias)
            });
        }
    }
}

#[test]
fn weights_that_are_not_transposed() {
    Bench::new().check("matmul", EXACT, |case| {
        let (a, b) = (case.input(70, 50), case.constant(50, 90));
        case.g.matmul(a, b)
    });
}

#[test]
fn an_fp32_scope_keeps_ten_bits_even_when_fast() {
    let mut bench = Bench::new();
    bench.precision = Precision::Fast;
    bench.check("fp32", 1e-3, |case| {
        let x = case.wide_input(40, 70, -1.0, 1.0);
        let weights = case.weights(4, 70);
        let shift = case.wide_input(40, 4, 0.0, 1.0);
        case.in_fp32(|case| {
            let weights = case.g.constant(&weights);
            let y = case.g.linear(x, weights, None)?;
            case.g.add(y, shift)
        })
    });
}

#[test]
fn epilogues() {
    type Epilogue = fn(&mut Case, Tensor) -> Result<Tensor>;
    let epilogues: [(&str, Epilogue); 6] = [
        ("gelu", |case, y| case.g.gelu(y)),
        ("relu", |case, y| case.g.relu(y)),
        ("residual", |case, y| {
            let residual = case.input(y.rows(), y.cols());
            case.g.add(residual, y)
        }),
        ("subtracted after an activation", |case, y| {
            let (y, other) = (case.g.gelu(y)?, case.input(y.rows(), y.cols()));
            case.g.sub(other, y)
        }),
        ("layer scale and residual", |case, y| {
            let scale = case.constant(1, y.cols());
            let residual = case.input(y.rows(), y.cols());
            let y = case.g.mul(y, scale)?;
            case.g.add(y, residual)
        }),
        ("rope", |case, y| {
            let table = case.constant(y.rows(), 64);
            case.g.rope(y, table)
        }),
    ];
    let bench = Bench::new();
    for (name, epilogue) in epilogues {
        for size in [[75, 90, 192], [40, 1500, 1280]] {
            bench.check((name, size), EXACT, |case| {
                linear(case, size).and_then(|y| epilogue(case, y))
            });
        }
    }
}

#[test]
fn taps_that_do_not_overlap_are_not_fetched_row_by_row() {
    let launches = launches(Precision::Fast, |case| {
        let (x, weights) = (case.input(64 * 64, 1), case.weights(4, 4));
        let conv = Conv {
            grid: Grid::square(64),
            kernel: 2,
            stride: 2,
            padding: 0,
        };
        case.g.conv(x, &weights, None, conv)
    });
    let kernels: Vec<_> = launches.iter().map(|op| &*op.kernel).collect();
    assert_eq!(kernels, ["select", "matmul"]);
}

#[test]
fn convolutions() {
    let mut bench = Bench::new();
    // Height, width, input and output channels, kernel, stride, padding.
    let fixed = [
        [24, 24, 64, 64, 3, 1, 1],
        [7, 9, 5, 33, 3, 1, 1],
        [12, 12, 40, 8, 1, 1, 0],
        [14, 21, 3, 48, 7, 7, 0],
        [70, 70, 32, 32, 3, 2, 1],
        // Halo blocks: with rows of pixels that end within a tile and that do not, in several K-blocks, and with a wide border.
        [5, 16, 33, 20, 3, 1, 1],
        [61, 64, 100, 40, 3, 1, 1],
        [99, 72, 40, 160, 3, 1, 1],
        [9, 40, 70, 32, 5, 1, 2],
        // Taps that do not overlap, which `select` lays side by side.
        [64, 64, 1, 4, 2, 2, 0],
        [62, 62, 40, 8, 2, 2, 1],
        [127, 128, 33, 16, 1, 2, 0],
    ];
    let random = random_sizes(3, 4, [20, 20, 70, 70, 3, 2, 2])
        .into_iter()
        .map(|[h, w, i, o, k, s, p]| [h + 2, w + 2, i, o, k, s, p - 1]);
    for (index, size) in fixed.into_iter().chain(random).enumerate() {
        let [height, width, inputs, outputs, kernel, stride, padding] = size;
        let tolerance;
        (bench.precision, tolerance) = if index % 3 == 1 {
            (Precision::Fast, FAST)
        } else {
            (Precision::Exact, EXACT)
        };
        bench.check(size, tolerance, |case| {
            let x = case.input(height * width, inputs);
            let bias = case.constant(1, outputs);
            let weights = case.weights(outputs, inputs * kernel * kernel);
            case.g.conv(
                x,
                &weights,
                Some(bias),
                Conv {
                    grid: Grid { height, width },
                    kernel,
                    stride,
                    padding,
                },
            )
        });
    }
}
