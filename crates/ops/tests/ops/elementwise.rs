use lensing_graph::ir::{Binary, Elementwise, Unary};
use lensing_ops::Precision;

use crate::harness::{BF16, Bench, Case, launches, random_sizes};

#[test]
fn unary_functions_in_fp32() {
    let bench = Bench::new();
    let cases = [
        (
            Unary::Affine {
                scale: -1.37,
                offset: 0.211,
            },
            -9.0,
            9.0,
            1e-7,
        ),
        (
            Unary::Clamp {
                min: -0.3,
                max: 1.7,
            },
            -3.0,
            3.0,
            0.0,
        ),
        (
            Unary::Clamp {
                min: 0.0,
                max: f32::INFINITY,
            },
            -3.0,
            3.0,
            0.0,
        ),
        (
            Unary::Clamp {
                min: f32::NEG_INFINITY,
                max: -0.5,
            },
            -3.0,
            3.0,
            0.0,
        ),
        (Unary::Gelu, -6.0, 6.0, 1e-6),
        (Unary::Gelu, -400.0, 400.0, 1e-6),
        (Unary::Sigmoid, -12.0, 12.0, 1e-6),
        (Unary::Sigmoid, -400.0, 400.0, 1e-6),
        (
            Unary::Gated {
                linear: 1.702,
                cubic: 0.0,
            },
            -12.0,
            12.0,
            1e-6,
        ),
        (
            Unary::Gated {
                linear: 1.6,
                cubic: 0.07,
            },
            -400.0,
            400.0,
            1e-6,
        ),
        (Unary::Abs, -3.0, 3.0, 0.0),
        (Unary::Floor, -3.0, 3.0, 0.0),
        (Unary::Floor, -3e7, 3e7, 0.0),
        (Unary::Exp, -5.0, 5.0, 3e-6),
        (Unary::Exp, -400.0, 1.0, 3e-6),
        (Unary::Log, 1e-3, 2.0, 1e-6),
        (Unary::Log, 1.0, 1e20, 1e-6),
        (Unary::SignedLog, -9.0, 9.0, 1e-6),
        (Unary::Sin, -40.0, 40.0, 3e-6),
        (Unary::Reciprocal, -50.0, -0.01, 3e-7),
        (Unary::Rsqrt, 1e-3, 90.0, 3e-7),
    ];
    for (function, low, high, tolerance) in cases {
        bench.check((function, low, high), tolerance, |case| {
            let x = case.wide_input(45, 70, low, high);
            case.in_fp32(|case| case.g.unary(function, x))
        });
    }
}

#[test]
fn unary_functions_in_bf16() {
    let bench = Bench::new();
    for [rows, cols] in [[1, 1], [1500, 700]]
        .into_iter()
        .chain(random_sizes(4, 3, [300, 300]))
    {
        bench.check((rows, cols), BF16, |case| {
            let x = case.input(rows, cols);
            let x = case.g.affine(x, 1.0, 1.0)?;
            case.g.gelu(x)
        });
    }
    for spread in [1.0, 3.0, 100.0] {
        bench.check(("tanh", spread), BF16, |case| {
            let values = case.noise(50 * 70).into_iter().map(|noise| noise * spread);
            let x = case.input_of(50, 70, values);
            case.g.gelu_tanh(x)
        });
    }
}

#[test]
fn binary_functions_with_every_repetition() {
    let bench = Bench::new();
    let (rows, cols) = (70, 45);
    let shapes = [(rows, cols), (1, cols), (rows, 1), (1, 1)];
    let pairs = shapes
        .map(|b| (shapes[0], b))
        .into_iter()
        .chain([(shapes[1], shapes[0]), (shapes[2], shapes[1])]);
    for ((a, b), function) in pairs.zip(
        [Binary::Subtract, Binary::Add, Binary::Multiply]
            .into_iter()
            .cycle(),
    ) {
        for constant in [false, true] {
            bench.check((a, function, b, constant), BF16, |case| {
                let a = case.input(a.0, a.1);
                let b = if constant {
                    case.constant(b.0, b.1)
                } else {
                    case.input(b.0, b.1)
                };
                case.g.binary(function, a, b)
            });
        }
        bench.check((a, function, b, "fp32"), 1e-7, |case| {
            let a = case.wide_input(a.0, a.1, -2.0, 2.0);
            let b = case.wide_input(b.0, b.1, -2.0, 2.0);
            case.in_fp32(|case| case.g.binary(function, a, b))
        });
    }
}

#[test]
fn the_larger_and_the_smaller_of_each_pair() {
    let bench = Bench::new();
    for function in [Binary::Maximum, Binary::Minimum] {
        for (rows, cols) in [(70, 45), (1, 45), (70, 1)] {
            bench.check((function, rows, cols), 0.0, |case| {
                let a = case.wide_input(rows, cols, -2.0, 2.0);
                let b = case.wide_input(70, 45, -2.0, 2.0);
                case.in_fp32(|case| case.g.binary(function, a, b))
            });
        }
    }
}

#[test]
fn a_map_with_more_ops_and_operands_than_one_launch_takes() {
    let bench = Bench::new();
    for [rows, cols] in random_sizes(5, 3, [700, 400]) {
        bench.check((rows, cols), 1e-6, |case| {
            let mut x = case.wide_input(rows, cols, -1.0, 1.0);
            for round in 0..7 {
                let other = if round % 2 == 0 {
                    case.input(rows, cols)
                } else {
                    case.wide_input(1, cols, 1.0, 2.0)
                };
                x = case.in_fp32(|case| {
                    let x = case.g.clamp(x, -2.0, 2.0)?;
                    if round % 2 == 0 {
                        case.g.sub(other, x)
                    } else {
                        case.g.mul(x, other)
                    }
                })?;
            }
            Ok(x)
        });
    }
}

#[test]
fn rope() {
    let bench = Bench::new();
    let random = random_sizes(6, 3, [100, 4, 40])
        .into_iter()
        .map(|[rows, heads, pairs]| [rows, heads, 2 * pairs]);
    for [rows, heads, size] in [[64, 2, 64], [50, 5, 16], [33, 5, 72]]
        .into_iter()
        .chain(random)
    {
        bench.check((rows, heads, size), BF16, |case| {
            let x = case.input(rows, heads * size);
            let table = case.input(rows, size);
            case.g.rope(x, table)
        });
    }
}

#[test]
fn a_table_of_rope_that_repeats_by_whole_tiles_is_never_made() {
    // Only a matmul can take a tail, which follows the repeats.
    for (period, repeated, tail, gathers) in [
        (96, 4000, 0, 0),
        (64, 150, 0, 0),
        (40, 120, 0, 2),
        (96, 3840, 76, 1),
        (64, 150, 40, 2),
    ] {
        let rows = repeated + tail;
        let turns = |case: &mut Case| {
            let (x, weight) = (case.input(rows, 64), case.constant(64, 64));
            let table = case.constant(period + tail, 64);
            let places = (0..repeated)
                .map(|row| row % period)
                .chain(period..period + tail);
            let places = Vec::from_iter(places.map(|place| place as u32));
            let projected = case.g.linear(x, weight, None)?;
            // The first turn is a matmul's epilogue, and the second a map.
            (0..2).try_fold(projected, |x, _| {
                let repeated = case.g.gather_rows(table, places.clone())?;
                case.g.rope(x, repeated)
            })
        };
        let ops = launches(Precision::Exact, turns);
        assert_eq!(ops.len(), 2 + gathers, "{ops:?}");
        Bench::new().check((period, rows), 3.0 * BF16, turns);
    }
}

#[test]
fn a_tall_constant_with_several_readers_is_copied_to_l1_once() {
    let sums = |case: &mut Case| {
        let x = case.input(3900, 40);
        let positions = case.constant(3900, 40);
        (0..3).try_fold(x, |x, _| {
            let placed = case.g.add(x, positions)?;
            case.g.add(placed, placed)
        })
    };
    let ops = launches(Precision::Exact, sums);
    assert_eq!(
        ops.iter().filter(|op| op.detail == "copy").count(),
        1,
        "{ops:?}"
    );
    Bench::new().check("three sums", 2.0 * BF16, sums);
}

#[test]
fn division_roots_comparisons_and_selection() {
    let bench = Bench::new();
    for (rows, cols) in [(70, 45), (1, 45), (70, 1)] {
        bench.check(("division", rows, cols), 1e-6, |case| {
            let a = case.wide_input(rows, cols, -2.0, 2.0);
            let b = case.wide_input(70, 45, -2.0, 9.0);
            case.in_fp32(|case| {
                let positive = case.g.relu(b)?;
                let root = case.g.sqrt(positive)?;
                let divisor = case.g.affine(root, -1.0, -0.5)?;
                let a = case.g.erf(a)?;
                case.g.div(a, divisor)
            })
        });
        bench.check(("selection", rows, cols), 0.0, |case| {
            let thirds =
                |count: usize, step| (0..count).map(move |at| (at / step % 3) as f32 - 1.0);
            let a = case.input_of(rows, cols, thirds(rows * cols, 1));
            let b = case.input_of(70, 45, thirds(70 * 45, 7));
            let hidden = case.input_of(1, 1, [f32::NEG_INFINITY]);
            let (above, same) = (case.g.greater(a, b)?, case.g.equal(a, b)?);
            let chosen = case.g.select(above, hidden, same)?;
            case.g.clamp(chosen, -5.0, 5.0)
        });
    }
}
