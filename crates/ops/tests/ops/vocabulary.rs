//! Ops that are made of several kernels, and those that choose.

use lensing_graph::{Conv, Corners, Graph, Grid, Result, Shape, Tensor, rope_1d, rope_2d};

use crate::harness::{BF16, Bench, random_sizes};

#[test]
fn activations() {
    type Function = fn(&mut Graph, Tensor) -> Result<Tensor>;
    let functions: [(&str, Function); 7] = [
        ("silu", Graph::silu),
        ("quick_gelu", Graph::quick_gelu),
        ("gelu_tanh", Graph::gelu_tanh),
        ("tanh", Graph::tanh),
        ("cos", Graph::cos),
        ("softmax", Graph::softmax),
        ("sum_columns", Graph::sum_columns),
    ];
    let bench = Bench::new();
    for ((name, function), [rows, cols]) in
        functions.into_iter().zip(random_sizes(16, 7, [200, 200]))
    {
        bench.check((name, rows, cols), BF16, |case| {
            let x = case.input(rows, cols);
            function(&mut case.g, x)
        });
    }
}

#[test]
fn a_swiglu_block() {
    Bench::new().check("swiglu", 7e-3, |case| {
        let x = case.input(70, 48);
        let gate = case.weights(100, 48);
        let up = case.weights(100, 48);
        let gate = case.g.constant(&gate);
        let up = case.g.constant(&up);
        let gate = case.g.linear(x, gate, None)?;
        let up = case.g.linear(x, up, None)?;
        let gate = case.g.silu(gate)?;
        case.g.mul(gate, up)
    });
}

#[test]
fn rotary_embeddings_that_skip_leading_tokens() {
    let bench = Bench::new();
    let grid = Grid {
        height: 5,
        width: 7,
    };
    for (size, halves) in [(64, false), (64, true), (80, true)] {
        for table in [
            rope_1d(5, 35, size, 1e4),
            rope_2d(5, grid, size, 100.0, |y, x| [y as f64, x as f64]),
        ] {
            bench.check((size, halves), BF16, |case| {
                let x = case.input(40, 3 * size);
                let table = case.g.constant(&table);
                if halves {
                    case.g.rope_halves(x, table)
                } else {
                    case.g.rope(x, table)
                }
            });
        }
    }
}

#[test]
fn transposed_convolutions() {
    let bench = Bench::new();
    for [kernel, stride, padding] in [[2, 2, 0], [3, 2, 1], [4, 2, 1], [3, 1, 0]] {
        bench.check((kernel, stride, padding), 5.5e-3, |case| {
            let x = case.input(35, 40);
            let weights = case.weights(40, 9 * kernel * kernel);
            let bias = case.constant(1, 9);
            let conv = Conv {
                grid: Grid {
                    height: 5,
                    width: 7,
                },
                kernel,
                stride,
                padding,
            };
            case.g.conv_transposed(x, &weights, Some(bias), conv)
        });
    }
}

#[test]
fn bilinear_resizing() {
    let bench = Bench::new();
    for [from_height, from_width, height, width] in [[1, 1, 3, 2], [9, 9, 18, 18]]
        .into_iter()
        .chain(random_sizes(17, 2, [20; 4]))
    {
        for corners in [Corners::Aligned, Corners::Outer] {
            bench.check(
                (from_height, from_width, height, width, corners),
                1.5 * BF16,
                |case| {
                    let x = case.input(from_height * from_width, 37);
                    let from = Grid {
                        height: from_height,
                        width: from_width,
                    };
                    case.g
                        .resize_bilinear(x, from, Grid { height, width }, corners)
                },
            );
        }
    }
}

#[test]
fn grid_sampling() {
    let bench = Bench::new();
    for (height, width, corners) in [
        (30, 40, Corners::Outer),
        (7, 5, Corners::Aligned),
        (1, 6, Corners::Outer),
    ] {
        bench.check((height, width, corners), BF16, |case| {
            let x = case.input(height * width, 20);
            let points = case.wide_input(150, 2, -1.3, 1.3);
            case.g
                .grid_sample(x, Grid { height, width }, points, corners)
        });
    }
}

#[test]
fn top_k() {
    let bench = Bench::new();
    let random = random_sizes(18, 3, [100, 90, 90])
        .into_iter()
        .map(|[rows, k, more]| [rows, k + more, k]);
    // Long rows of bf16 values are full of ties.
    for [rows, cols, k] in [[1, 5000, 300], [70, 91, 1], [3, 33, 33]]
        .into_iter()
        .chain(random)
    {
        for indices in [false, true] {
            bench.check((rows, cols, k, indices), 0.0, |case| {
                let x = case.input(rows, cols);
                case.g
                    .top_k(x, k)
                    .map(|top| if indices { top.indices } else { top.values })
            });
        }
    }
}

#[test]
fn rows_that_the_device_chooses() {
    let bench = Bench::new();
    bench.check("the best tokens", 0.0, |case| {
        let x = case.input(700, 50);
        let scores = case.input(700, 1);
        let scores = case.g.transpose(scores)?;
        let best = case.g.top_k(scores, 45)?;
        case.g.take_rows(x, best.indices)
    });
    for (low, high) in [(-3.0, 44.0), (-1e10, 1e10)] {
        bench.check(("numbers that are no row's", low, high), 0.0, |case| {
            let x = case.input(40, 8);
            let numbers = case.wide_input(300, 1, low, high);
            case.g.take_rows(x, numbers)
        });
    }
}

#[test]
fn gathered_elements() {
    let bench = Bench::new();
    for [rows, cols, to_rows, to_cols] in random_sizes(19, 3, [80; 4]) {
        bench.check((rows, cols, to_rows, to_cols), 0.0, |case| {
            let x = case.input(rows, cols);
            let elements: Vec<_> = (0..to_rows * to_cols)
                .map(|_| case.rng.u32(..(rows * cols) as u32))
                .collect();
            case.g
                .gather_elements(x, Shape::new(to_rows, to_cols), elements)
        });
    }
}
