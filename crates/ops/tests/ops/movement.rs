use lensing_graph::layers::upsample_nearest;
use lensing_graph::{
    AttentionOptions, Axis, Backend, Constant, Graph, Grid, NO_ROW, Result, Shape, Stages, Tensor,
};
use lensing_ops::{Options, Precision, Tensix};

use crate::harness::{BF16, Bench, Case, launches, open_device, random_sizes};

#[test]
fn gathered_rows() {
    let bench = Bench::new();
    for [rows, cols, count] in [[1, 1, 70], [100, 300, 100]]
        .into_iter()
        .chain(random_sizes(10, 4, [300, 100, 300]))
    {
        for wide in [false, true] {
            bench.check((rows, cols, count, wide), 0.0, |case| {
                let x = if wide {
                    case.wide_input(rows, cols, -1.0, 1.0)
                } else {
                    case.input(rows, cols)
                };
                // Runs of neighbours, runs of zeros and lone rows, at odd and even places.
                let mut chosen = Vec::new();
                while chosen.len() < count {
                    let start = case.rng.usize(..rows);
                    let length = case.rng.usize(1..40);
                    let zeros = case.rng.u8(..5) == 0;
                    chosen.extend(
                        (start..rows)
                            .take(length)
                            .map(|row| if zeros { NO_ROW } else { row as u32 }),
                    );
                }
                case.g.gather_rows(x, chosen)
            });
        }
    }
}

#[test]
fn many_single_rows_are_selected_by_matmuls() {
    type Move = fn(&mut Case) -> Result<Tensor>;
    let moves: [(&str, Move); 4] = [
        ("repeated pixels", |case| {
            let x = case.input(37 * 24, 300);
            upsample_nearest(
                &mut case.g,
                x,
                Grid {
                    height: 37,
                    width: 24,
                },
                Grid {
                    height: 74,
                    width: 48,
                },
            )
        }),
        ("squares of pixels", |case| {
            let x = case.input(23 * 40, 4 * 64);
            case.g.permute(
                x,
                &[23, 40, 2, 2, 64],
                &[0, 2, 1, 3, 4],
                Shape::new(4 * 23 * 40, 64),
            )
        }),
        ("neighbouring rows joined", |case| {
            let x = case.input(4 * 901, 64);
            case.g.reshape(x, Shape::new(901, 4 * 64))
        }),
        ("zeros between rows", |case| {
            let x = case.input(1801, 5);
            case.g.gather_rows(
                x,
                (0..1801).flat_map(|row| [row, NO_ROW]).collect::<Vec<_>>(),
            )
        }),
    ];
    for (name, build) in moves {
        assert_eq!(
            launches(Precision::Exact, build)[0].kernel,
            "select",
            "{name}"
        );
        Bench::new().check(name, 0.0, build);
    }
}

#[test]
fn rows_that_each_run_chooses() {
    let bench = Bench::new();
    for [rows, cols, count] in
        [[593, 128, 32]]
            .into_iter()
            .chain(random_sizes(11, 3, [200, 300, 70]))
    {
        bench.check((rows, cols, count), 0.0, |case| {
            let table = case.constant(rows, cols);
            let indices = case.indices(count, rows);
            case.g.take_rows(table, indices)
        });
    }
}

#[test]
fn slices_of_columns() {
    let bench = Bench::new();
    for [rows, start, count] in [[40, 0, 2], [40, 64, 300], [200, 3, 1]]
        .into_iter()
        .chain(random_sizes(12, 3, [90, 90, 90]))
    {
        bench.check((rows, start, count), 0.0, |case| {
            let x = case.input(rows, start + count + 5);
            case.g.slice_columns(x, start, count)
        });
    }
}

#[test]
fn concatenation() {
    let bench = Bench::new();
    for [first, second, other] in [[32, 1, 64], [1, 200, 33], [64, 40, 7]]
        .into_iter()
        .chain(random_sizes(13, 2, [90, 90, 90]))
    {
        for (axis, mixed) in [
            (Axis::Rows, false),
            (Axis::Columns, false),
            (Axis::Rows, true),
            (Axis::Columns, true),
        ] {
            bench.check((axis, first, second, other, mixed), 0.0, |case| {
                let shape = |length| {
                    if axis == Axis::Rows {
                        (length, other)
                    } else {
                        (other, length)
                    }
                };
                let ((a_rows, a_cols), (b_rows, b_cols)) = (shape(first), shape(second));
                let a = case.input(a_rows, a_cols);
                let b = if mixed {
                    case.wide_input(b_rows, b_cols, -1.0, 1.0)
                } else {
                    case.input(b_rows, b_cols)
                };
                case.g.concat(axis, a, b)
            });
        }
    }
}

#[test]
fn nested_concats_of_whole_tiles_copy_each_part_once() {
    let bench = Bench::new();
    let cases: [(&[usize], usize); 4] = [
        (&[32, 64, 7], 2),
        (&[96, 32, 32, 64, 32, 45], 3),
        (&[2048, 4096, 32, 1024, 640], 3),
        // The third part does not start a tile.
        (&[32, 40, 32, 32], 3),
    ];
    for (rows, gathers) in cases {
        for has_fp32 in [false, true] {
            let build = |case: &mut Case| {
                let mut joined = case.input(rows[0], 70);
                for &count in &rows[1..] {
                    let part = if has_fp32 && count == 32 {
                        case.wide_input(count, 70, -1.0, 1.0)
                    } else {
                        case.input(count, 70)
                    };
                    joined = case.g.concat(Axis::Rows, joined, part)?;
                }
                Ok(joined)
            };
            let ops = launches(Precision::Exact, build);
            let found = ops.iter().filter(|op| op.kernel == "gather").count();
            assert_eq!(found, gathers, "{rows:?}: {ops:?}");
            bench.check((rows, has_fp32), 0.0, build);
        }
    }
}

#[test]
fn permutations() {
    let bench = Bench::new();
    let check = |from: Shape, dims: &[usize], order: &[usize], to: Shape| {
        bench.check((from, dims, order, to), 0.0, |case| {
            let x = case.input(from.rows, from.cols);
            case.g.permute(x, dims, order, to)
        });
    };
    // A transposed convolution's pixels, with channels that fill tiles and that do not.
    for channels in [64, 24] {
        check(
            Shape::new(35, 4 * channels),
            &[5, 7, 2, 2, channels],
            &[0, 2, 1, 3, 4],
            Shape::new(140, channels),
        );
    }
    // Squares of pixels joined into rows, as a patch merger has them.
    check(
        Shape::new(140, 64),
        &[5, 2, 7, 2, 64],
        &[0, 2, 1, 3, 4],
        Shape::new(35, 256),
    );
    check(
        Shape::new(36, 50),
        &[2, 3, 2, 3, 50],
        &[0, 2, 1, 3, 4],
        Shape::new(36, 50),
    );
    check(Shape::new(40, 24), &[960], &[0], Shape::new(960, 1));
    check(
        Shape::new(960, 2),
        &[40, 24, 2],
        &[0, 2, 1],
        Shape::new(40, 48),
    );
    check(Shape::new(33, 70), &[33, 70], &[1, 0], Shape::new(70, 33));
    for [a, b, c] in random_sizes(14, 3, [20, 20, 20]) {
        check(
            Shape::new(a, b * c),
            &[a, b, c],
            &[2, 0, 1],
            Shape::new(c * a, b),
        );
    }
}

/// A join, a permutation and a gather of rows, each read only by the next.
fn three_moves(g: &mut Graph, a: Tensor, b: Tensor) -> Result<Tensor> {
    let joined = g.concat(Axis::Rows, a, b)?;
    let turned = g.transpose(joined)?;
    g.gather_rows(
        turned,
        (0..turned.rows() as u32)
            .rev()
            .chain([NO_ROW])
            .collect::<Vec<_>>(),
    )
}

#[test]
fn consecutive_moves_become_one() {
    let bench = Bench::new();
    bench.check("elements", 0.0, |case| {
        let (a, b) = (case.input(50, 70), case.input(21, 70));
        three_moves(&mut case.g, a, b)
    });
    bench.check("rows of three sources", 0.0, |case| {
        let a = case.input(5, 40);
        let b = case.input(60, 40);
        let c = case.input(9, 40);
        let b = case.g.slice_rows(b, 0, 55)?;
        let c = case.g.slice_rows(c, 2, 7)?;
        let joined = case.g.concat(Axis::Rows, a, b)?;
        case.g.concat(Axis::Rows, joined, c)
    });
    let mut g = Graph::new();
    let (a, b) = (g.input(Shape::new(50, 70)), g.input(Shape::new(21, 70)));
    let moved = three_moves(&mut g, a, b).unwrap();
    g.output("result", moved);
    assert_eq!(kernels(&g), ["shuffle"]);
}

#[test]
fn dropped_last_rows_count_for_nothing() {
    Bench::new().check("sum", BF16, |case| {
        let x = case.input(60, 50);
        let fewer = case.g.slice_rows(x, 0, 40)?;
        let some = case.g.sum_rows(fewer)?;
        let all = case.g.sum_rows(x)?;
        case.g.concat(Axis::Rows, some, all)
    });
}

/// Two layers on three windows of 59 tokens.
fn two_layers(g: &mut Graph, mut x: Tensor, weights: &Constant) -> Result<Tensor> {
    for _ in 0..2 {
        let weights = g.constant(weights);
        let normed = g.row_norm(x, &[], true, 1e-5)?;
        let y = g.linear(normed, weights, None)?;
        let y = g.attention(y, normed, y, AttentionOptions::heads(2).windows(3))?;
        x = g.add(y, x)?;
    }
    Ok(x)
}

#[test]
fn ragged_windows_are_padded_once_for_all_layers() {
    Bench::new().check("layers", 4.0 * BF16, |case| {
        let x = case.input(3 * 59, 64);
        let weights = case.weights(64, 64);
        two_layers(&mut case.g, x, &weights)
    });
    let mut g = Graph::new();
    let x = g.input(Shape::new(3 * 59, 64));
    let y = two_layers(
        &mut g,
        x,
        &Constant::new("weights", Shape::new(64, 64), vec![0.0; 64 * 64]),
    )
    .unwrap();
    g.output("result", y);
    assert_eq!(
        kernels(&g)
            .iter()
            .filter(|kernel| *kernel == "gather")
            .count(),
        2
    );
}

fn kernels(g: &Graph) -> Vec<String> {
    let capture = Tensix::new(open_device(), Options::default())
        .capture(g, Stages::Skip)
        .unwrap();
    capture.plan().ops.into_iter().map(|op| op.kernel).collect()
}
