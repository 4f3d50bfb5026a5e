//! Attention's second round, for query tiles whose scores rise too far above those of the first key tile.

use lensing_graph::{AttentionOptions, Backend, Cpu, MASKED, Matrix, Result, Stages, Tensor};
use lensing_ops::{Options, Precision, Tensix};

use crate::attention::{EXACT, STRAIGHT};
use crate::harness::{Case, compare, launches, open_device};

const TILE: usize = 32;
/// By how much a logit may pass its row's sample, with a little taken off or added.
const INSIDE: f32 = 43.0;
const OUTSIDE: f32 = 46.0;

/// One head. Each `(query, rise)` has a logit that much above its others on key `key`.
fn rising_operands(
    case: &mut Case,
    [queries, keys, size]: [usize; 3],
    key: usize,
    rises: &[(usize, f32)],
) -> [Tensor; 3] {
    // The matrix unit rounds each eight products to the largest, so the first column has a group to itself.
    let mut with_first_column = |rows: usize, first: &dyn Fn(usize) -> f32| {
        let noise = case.noise(rows * size).into_iter().enumerate();
        let values = noise.map(|(at, noise)| match at % size {
            0 => first(at / size),
            1..8 => 0.0,
            _ => noise / 2.0,
        });
        case.input_of(rows, size, values)
    };
    let rise = |query| rises.iter().find(|rise| rise.0 == query).map(|rise| rise.1);
    let q = with_first_column(queries, &|query| rise(query).unwrap_or(0.0));
    let k = with_first_column(keys, &|at| f32::from(at == key) * (size as f32).sqrt());
    [q, k, case.input(keys, size)]
}

fn with_rises(
    case: &mut Case,
    sizes: [usize; 3],
    key: usize,
    rises: &[(usize, f32)],
) -> Result<Tensor> {
    let [q, k, v] = rising_operands(case, sizes, key, rises);
    case.g.attention(q, k, v, AttentionOptions::heads(1))
}

/// The same with the queries from a linear layer, which changes nothing but can take the scale.
fn with_scaled_rises(
    case: &mut Case,
    sizes: [usize; 3],
    key: usize,
    rises: &[(usize, f32)],
) -> Result<Tensor> {
    let [q, k, v] = rising_operands(case, sizes, key, rises);
    let q = case.unchanged_by_a_layer(q)?;
    case.g.attention(q, k, v, AttentionOptions::heads(1))
}

fn run(case: &Case, backend: &dyn Backend) -> Matrix {
    let mut capture = backend.capture(&case.g, Stages::Skip).unwrap();
    case.replay(&mut capture).unwrap()
}

/// The query tiles that take the second round. They are those with the very bits that forcing it gives.
fn redone(build: impl Fn(&mut Case) -> Result<Tensor>) -> Vec<usize> {
    redone_in(Precision::Exact, EXACT, build)
}

fn redone_in(
    precision: Precision,
    tolerance: f32,
    build: impl Fn(&mut Case) -> Result<Tensor>,
) -> Vec<usize> {
    let mut case = Case::new(false);
    let result = build(&mut case).unwrap();
    case.g.output("result", result);
    let expected = run(&case, &Cpu::new());
    let device = open_device();
    let [usual, forced] = [0, 1].map(|redo_period| {
        let options = Options {
            precision,
            guarded: true,
            redo_period,
            ..Options::default()
        };
        let found = run(&case, &Tensix::new(device.clone(), options));
        compare(
            &format!("period {redo_period}"),
            &found,
            &expected,
            tolerance,
        );
        found
    });
    let values = TILE * result.cols();
    let tiles = usual
        .values()
        .chunks(values)
        .zip(forced.values().chunks(values));
    let alike = tiles
        .enumerate()
        .filter(|(_, (usual, forced))| usual == forced);
    alike.map(|(tile, _)| tile).collect()
}

#[test]
fn only_the_query_tiles_outside_the_range_are_redone() {
    // Past 69 the exponential folds back, and at 139 it gives what the sample does.
    let rises = [INSIDE, OUTSIDE, 0.0, 70.0, 139.0, -300.0, 2000.0, INSIDE];
    let rises: Vec<_> = (0..)
        .zip(rises)
        .map(|(tile, rise)| (tile * 35, rise))
        .collect();
    // Keys that stay and keys in three runs, with the outlier in each; then each layout of Dst.
    for (keys, key, size) in [
        (200, 199, 64),
        (1300, 32, 64),
        (1300, 700, 64),
        (1300, 1299, 16),
        (300, 150, 96),
        (200, 150, 72),
        (1300, 32, 80),
    ] {
        let found = redone(|case| with_rises(case, [250, keys, size], key, &rises));
        assert_eq!(
            found,
            [1, 3, 4, 6],
            "key {key} of {keys}, in heads of {size}"
        );
    }
}

#[test]
fn scores_that_come_scaled_have_a_range_too() {
    // The range ends at 47, or for the straight form at 49, where the total grows too large. At 69 the curve folds back.
    let rises = [45.5, 50.5, 0.0, 69.0, 139.0, -300.0, 2000.0];
    let rises: Vec<_> = (0..).step_by(35).zip(rises).collect();
    for (precision, tolerance, size) in [
        (Precision::Exact, EXACT, 32),
        (Precision::Exact, EXACT, 64),
        (Precision::Fast, STRAIGHT, 32),
    ] {
        for (keys, key) in [(200, 199), (1300, 700)] {
            let found = redone_in(precision, tolerance, |case| {
                with_scaled_rises(case, [224, keys, size], key, &rises)
            });
            assert_eq!(found, [1, 3, 4, 6], "{precision:?}, {size}, {keys} keys");
        }
    }
}

#[test]
fn cores_with_many_query_tiles_redo_each_by_itself() {
    const TILES: usize = 1100;
    let outside = [0, 3, 4, 5, 7, 500, 501, 1099];
    let rises = outside.map(|tile| (tile * TILE + tile % TILE, OUTSIDE));
    for size in [16, 64] {
        let found = redone(|case| with_rises(case, [TILES * TILE, 160, size], 100, &rises));
        assert_eq!(found, outside, "heads of {size}");
    }
}

#[test]
fn a_core_redoes_its_tiles_without_the_column_that_shared_their_keys() {
    let size = [3800, 1152, 96];
    let build = |case: &mut Case| with_rises(case, size, 900, &[(40, OUTSIDE), (3799, 500.0)]);
    let launches = launches(Precision::Exact, build);
    assert!(launches[0].detail.ends_with("multicast"), "{launches:?}");
    assert_eq!(redone(build), [1, 118]);
}

#[test]
fn the_launch_that_adds_up_the_parts_of_the_keys_has_the_second_round() {
    let rises = [(3, INSIDE), (40, OUTSIDE), (70, 139.0)];
    let build = |case: &mut Case| with_rises(case, [100, 2000, 64], 1500, &rises);
    let launches = launches(Precision::Exact, build);
    assert!(launches[1].detail.contains("parts"), "{launches:?}");
    assert_eq!(redone(build), [1, 2]);
}

#[test]
fn a_mask_that_hides_the_sample_sets_off_the_second_round() {
    const KEYS: usize = 300;
    for (hidden, expected) in [(TILE - 1, [].as_slice()), (TILE, &[0, 1])] {
        let found = redone(|case| {
            let q = case.input(50, 64);
            let k = case.input(KEYS, 64);
            // No value may leak through a mask, however large it is.
            let values = case.noise(KEYS * 64).into_iter().enumerate();
            let v = values.map(|(at, value)| if at / 64 < hidden { 1e8 } else { value });
            let v = case.input_of(KEYS, 64, v);
            let mask = (0..KEYS).map(|key| if key < hidden { MASKED } else { 0.0 });
            let options = AttentionOptions::heads(1).key_mask(case.input_of(1, KEYS, mask));
            case.g.attention(q, k, v, options)
        });
        assert_eq!(found, expected, "{hidden} keys hidden");
    }
}
