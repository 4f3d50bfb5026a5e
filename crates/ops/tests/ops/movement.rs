use lensing_graph::{Axis, NO_ROW, Shape};

use crate::harness::{Bench, random_sizes};

#[test]
fn gathered_rows() {
    let bench = Bench::new();
    for [rows, cols, count] in [[1, 1, 70], [100, 300, 100]].into_iter().chain(random_sizes(10, 4, [300, 100, 300])) {
        for wide in [false, true] {
            bench.check((rows, cols, count, wide), 0.0, |case| {
                let x = if wide { case.wide_input(rows, cols, -1.0, 1.0) } else { case.input(rows, cols) };
                // Runs of neighbours, runs of zeros and lone rows, at odd and even places.
                let mut chosen = Vec::new();
                while chosen.len() < count {
                    let (start, length, zeros) = (case.rng.usize(..rows), case.rng.usize(1..40), case.rng.u8(..5) == 0);
                    chosen.extend((start..rows).take(length).map(|row| if zeros { NO_ROW } else { row as u32 }));
                }
                case.g.gather_rows(x, chosen)
            });
        }
    }
}

#[test]
fn rows_that_each_run_chooses() {
    let bench = Bench::new();
    for [rows, cols, count] in [[593, 128, 32]].into_iter().chain(random_sizes(11, 3, [200, 300, 70])) {
        bench.check((rows, cols, count), 0.0, |case| {
            let (table, indices) = (case.constant(rows, cols), case.indices(count, rows));
            case.g.take_rows(table, indices)
        });
    }
}

#[test]
fn slices_of_columns() {
    let bench = Bench::new();
    for [rows, start, count] in
        [[40, 0, 2], [40, 64, 300], [200, 3, 1]].into_iter().chain(random_sizes(12, 3, [90, 90, 90]))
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
    for [first, second, other] in
        [[32, 1, 64], [1, 200, 33], [64, 40, 7]].into_iter().chain(random_sizes(13, 2, [90, 90, 90]))
    {
        for (axis, mixed) in [(Axis::Rows, false), (Axis::Columns, false), (Axis::Rows, true), (Axis::Columns, true)] {
            bench.check((axis, first, second, other, mixed), 0.0, |case| {
                let shape = |length| if axis == Axis::Rows { (length, other) } else { (other, length) };
                let ((a_rows, a_cols), (b_rows, b_cols)) = (shape(first), shape(second));
                let a = case.input(a_rows, a_cols);
                let b = if mixed { case.wide_input(b_rows, b_cols, -1.0, 1.0) } else { case.input(b_rows, b_cols) };
                case.g.concat(axis, a, b)
            });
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
        check(Shape::new(35, 4 * channels), &[5, 7, 2, 2, channels], &[0, 2, 1, 3, 4], Shape::new(140, channels));
    }
    check(Shape::new(36, 50), &[2, 3, 2, 3, 50], &[0, 2, 1, 3, 4], Shape::new(36, 50));
    check(Shape::new(40, 24), &[960], &[0], Shape::new(960, 1));
    check(Shape::new(960, 2), &[40, 24, 2], &[0, 2, 1], Shape::new(40, 48));
    check(Shape::new(33, 70), &[33, 70], &[1, 0], Shape::new(70, 33));
    for [a, b, c] in random_sizes(14, 3, [20, 20, 20]) {
        check(Shape::new(a, b * c), &[a, b, c], &[2, 0, 1], Shape::new(c * a, b));
    }
}
