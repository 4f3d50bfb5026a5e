use lensing_chip::grid::CoreGrid;
use lensing_emulator::chip;
use lensing_graph::{Constant, Shape};
use lensing_ops::Precision;
use lensing_runtime::Device;

use crate::harness::{BF16, Bench, Case, launches, random_sizes};

#[test]
fn row_norms() {
    let bench = Bench::new();
    let sizes = [[1, 7], [64, 128], [33, 1024], [4000, 70], [5, 4100]]
        .into_iter()
        .chain(random_sizes(7, 5, [200, 500]));
    for (index, [rows, cols]) in sizes.enumerate() {
        let centred = index % 4 != 2;
        let parameters = [2, 2, 1, 0][index % 4];
        bench.check((rows, cols, centred, parameters), BF16, |case| {
            let x = case.input(rows, cols);
            let affine: Vec<_> = (0..parameters).map(|_| case.constant(1, cols)).collect();
            case.g.row_norm(x, &affine, centred, 1e-5)
        });
    }
}

#[test]
fn a_row_norm_with_computed_parameters_a_large_mean_and_constant_rows() {
    Bench::new().check("layer norm", BF16, |case| {
        let values = case
            .noise(40 * 96)
            .into_iter()
            .enumerate()
            .map(|(at, noise)| if at < 96 { 3.0 } else { 20.0 + noise });
        let x = case.input_of(40, 96, values);
        let weight = case.input(1, 96);
        let bias = case.input(1, 96);
        case.g.layer_norm(x, weight, bias, 1e-2)
    });
}

#[test]
fn row_norms_that_leave_room_for_only_one_or_two_bands() {
    // With so few cores, each has several bands.
    let grid = CoreGrid { cols: 1, rows: 10 };
    let options = chip::Options {
        grid,
        ..chip::Options::default()
    };
    let bench = Bench {
        device: Device::open(lensing_emulator::open_with("emulator", options)).unwrap(),
        precision: Precision::Exact,
    };
    for cols in [10_000, 20_000] {
        bench.check(cols, BF16, |case| {
            let x = case.input(250, cols);
            case.g.row_norm(x, &[], true, 1e-5)
        });
    }
}

/// As in trained ViTs, a few channels are in the hundreds, and the norm's weights make up for that.
#[test]
fn a_norm_that_is_folded_into_linear_layers_with_outliers_and_a_large_mean() {
    let (rows, cols) = (70, 200);
    let is_outlier = |at: usize| at % cols % 67 == 3;
    for (precision, tolerance) in [
        (Precision::Exact, 2.0 * BF16),
        (Precision::Fast, 8.0 * BF16),
    ] {
        let bench = Bench {
            precision,
            ..Bench::new()
        };
        for (centred, parameters, mean) in [
            (true, 2, 0.0),
            (true, 2, 200.0),
            (true, 1, 0.0),
            (false, 1, 0.0),
        ] {
            bench.check((centred, parameters, mean), tolerance, |case| {
                let mut with_outliers = |count, factor: f32, offset: f32| {
                    let scaled = move |(at, noise)| {
                        offset + noise * if is_outlier(at) { factor } else { 1.0 }
                    };
                    case.noise(count).into_iter().enumerate().map(scaled)
                };
                let values = with_outliers(rows * cols, 300.0, mean);
                let scale = with_outliers(cols, 0.003, 0.0).map(|value| 30.0 * value);
                let x = case.input_of(rows, cols, values);
                let scale = Constant::new("scale", Shape::new(1, cols), scale.collect());
                let affine = [case.g.constant(&scale), case.constant(1, cols)];
                let normed = case.g.row_norm(x, &affine[..parameters], centred, 1e-5)?;
                let [first, second] = [Some(case.constant(1, 90)), None].map(|bias| {
                    let weights = case.weights(90, cols);
                    let weights = case.g.constant(&weights);
                    case.g.linear(normed, weights, bias)
                });
                case.g.add(first?, second?)
            });
        }
    }
}

#[test]
fn row_norms_in_shards_with_outliers_large_means_and_rows_of_zeros() {
    let bench = Bench::new();
    for (rows, inner, cols, centred) in [(3500, 64, 32, false), (900, 512, 384, true)] {
        let build = |case: &mut Case| {
            let value = |(at, noise): (usize, f32)| match (at / cols % 4, at % cols % 67) {
                (0, _) => 0.0,
                (1, 3) => 300.0 * noise,
                (2, _) => 20.0 + noise,
                _ => 0.01 * noise,
            };
            let values = case.noise(rows * cols).into_iter().enumerate().map(value);
            let x = case.input_of(rows, cols, values);
            // The matmul only shards `x`.
            let zeros = Constant::new("zeros", Shape::new(cols, inner), vec![0.0; cols * inner]);
            let zeros = case.g.constant(&zeros);
            let other = case.input(rows, inner);
            let nothing = case.g.linear(other, zeros, None)?;
            let x = case.g.add(nothing, x)?;
            case.g.row_norm(x, &[], centred, 1e-5)
        };
        let planned = launches(Precision::Exact, build);
        assert!(planned[1].detail.ends_with("in shards"), "{planned:?}");
        bench.check((rows, cols, &planned[0].detail), BF16, build);
    }
}

#[test]
fn a_row_norm_in_fp32() {
    Bench::new().check("layer norm", 1e-6, |case| {
        let x = case.wide_input(50, 250, -1.0, 2.0);
        let weight = case.constant(1, 250);
        let bias = case.constant(1, 250);
        case.in_fp32(|case| case.g.layer_norm(x, weight, bias, 1e-5))
    });
}

#[test]
fn group_norms() {
    let bench = Bench::new();
    let random = random_sizes(8, 3, [300, 6, 20])
        .into_iter()
        .map(|[rows, groups, size]| [rows + 8, groups, size]);
    for [rows, groups, size] in [[2304, 8, 8], [2100, 2, 33], [5, 1, 3]]
        .into_iter()
        .chain(random)
    {
        for mean in [0.0, 30.0] {
            bench.check((rows, groups, size, mean), BF16, |case| {
                let cols = groups * size;
                let noise = case.noise(rows * groups * size);
                let x = case.input_of(rows, cols, noise.into_iter().map(|noise| noise + mean));
                let weight = case.constant(1, cols);
                let bias = case.constant(1, cols);
                case.g.group_norm(x, weight, bias, groups, 1e-5)
            });
        }
    }
}

#[test]
fn sums_over_rows() {
    let bench = Bench::new();
    for [rows, cols] in [[1, 50], [33, 64], [5000, 100], [70, 4000]]
        .into_iter()
        .chain(random_sizes(9, 3, [500, 200]))
    {
        bench.check((rows, cols), BF16, |case| {
            let x = case.input(rows, cols);
            case.g.sum_rows(x)
        });
    }
}

#[test]
fn norms_maps_and_sums_on_the_shards_of_a_matmul() {
    let bench = Bench::new();
    // Matmuls that fill the grid with teams of one core, and with larger ones.
    for [rows, inner, cols] in [[4000, 32, 70], [900, 512, 380]] {
        bench.check((rows, cols), 3.0 * BF16, |case| {
            let x = case.input(rows, inner);
            let weights = case.weights(cols, inner);
            let factors = case.constant(1, cols);
            let weights = case.g.constant(&weights);
            let y = case.g.linear(x, weights, None)?;
            let normed = case.g.row_norm(y, &[factors], true, 1e-5)?;
            let plain = case.g.row_norm(y, &[], true, 1e-5)?;
            let sum = case.g.add(normed, plain)?;
            let scaled = case.g.mul(sum, factors)?;
            let sums = case.g.sum_rows(y)?;
            let means = case.g.affine(sums, (rows as f32).sqrt().recip(), 0.0)?;
            case.g.add(scaled, means)
        });
    }
}
