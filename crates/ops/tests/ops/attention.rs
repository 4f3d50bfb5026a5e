use std::cmp::Ordering;

use lensing_graph::{
    AttentionBias, AttentionOptions, Constant, Conv, Grid, MASKED, Result, Shape, Tensor,
};
use lensing_ops::Precision;

use crate::harness::{Bench, Case, launches, random_sizes};

/// Seven-bit queries and weights, and a bf16 result.
pub const EXACT: f32 = 8e-3;
/// Five-bit values.
const FAST: f32 = 2e-2;
/// `EXACT` with a layer before it, which reads seven bits too.
const LAYERED: f32 = 1.2e-2;
/// Five-bit values, and weights from straight lines.
pub const STRAIGHT: f32 = 3.5e-2;

/// Queries and keys in a window, heads and their size.
type Size = [usize; 4];

fn attend(
    case: &mut Case,
    [queries, keys, heads, size]: Size,
    windows: usize,
    options: AttentionOptions,
) -> Result<Tensor> {
    let q = case.input(windows * queries, heads * size);
    let k = case.input(windows * keys, heads * size);
    let v = case.input(windows * keys, heads * size);
    case.g.attention(q, k, v, options.windows(windows))
}

#[test]
fn plain_attention() {
    let mut bench = Bench::new();
    let sizes = [
        [32, 32, 1, 32],
        [1, 1, 2, 64],
        [201, 33, 8, 32],
        [1, 576, 2, 32],
        [197, 197, 3, 64],
        [40, 100, 2, 72],
        [70, 70, 1, 128],
        [40, 620, 1, 224],
    ];
    for (precision, tolerance) in [(Precision::Exact, EXACT), (Precision::Fast, FAST)] {
        bench.precision = precision;
        for size in sizes
            .into_iter()
            .chain(random_sizes(15, 4, [150, 250, 3, 100]))
        {
            bench.check(size, tolerance, |case| {
                attend(case, size, 1, AttentionOptions::heads(size[2]))
            });
        }
    }
}

#[test]
fn a_layer_before_the_queries_or_the_keys_takes_the_scale() {
    let mut bench = Bench::new();
    for (precision, tolerance, size, form) in [
        (Precision::Exact, LAYERED, 32, "curved"),
        (Precision::Exact, LAYERED, 72, "curved"),
        (Precision::Fast, FAST, 64, "curved"),
        (Precision::Fast, STRAIGHT, 32, "straight"),
    ] {
        bench.precision = precision;
        for place in 0..2 {
            let build = |case: &mut Case| {
                let mut operands = [70, 200, 200].map(|rows| case.input(rows, 2 * size));
                operands[place] = case.unchanged_by_a_layer(operands[place])?;
                let [q, k, v] = operands;
                case.g.attention(q, k, v, AttentionOptions::heads(2))
            };
            let ops = launches(precision, build);
            assert!(ops.iter().any(|op| op.detail.contains(form)), "{ops:?}");
            bench.check((size, place), tolerance, build);
        }
    }
}

#[test]
fn cores_with_too_few_queries_take_parts_of_the_keys() {
    let bench = Bench::new();
    // Ragged keys, several windows, values in two parts, sums in the padding, and a column for each part.
    for (size @ [_, keys, heads, _], windows, is_multicast) in [
        ([1, 2000, 8, 32], 1, false),
        ([70, 1300, 2, 64], 2, false),
        ([40, 900, 1, 256], 1, false),
        ([40, 1500, 2, 80], 1, false),
        ([2600, 4800, 1, 128], 1, true),
    ] {
        let build = |case: &mut Case| {
            let hidden = |key: usize| (keys / 3..keys / 2).contains(&(key % keys));
            let mask = (0..windows * keys).map(|key| if hidden(key) { MASKED } else { 0.0 });
            let mask = case.input_of(1, windows * keys, mask);
            let options = AttentionOptions::heads(heads).key_mask(mask);
            attend(case, size, windows, options)
        };
        let ops = launches(Precision::Exact, build);
        let parts = ops.iter().find(|op| op.detail.contains("keys in"));
        let parts = parts.unwrap_or_else(|| panic!("{size:?}: {ops:?}"));
        assert_eq!(
            parts.detail.contains("multicast"),
            is_multicast,
            "{parts:?}"
        );
        bench.check(size, EXACT, build);
    }
}

#[test]
fn a_lone_heads_values_have_their_own_width() {
    let bench = Bench::new();
    for size @ [queries, keys, head, values, windows] in [
        [64, 1300, 256, 64, 2],
        [40, 70, 64, 16, 1],
        [33, 90, 20, 200, 3],
        [64, 70, 72, 96, 1],
        [64, 70, 96, 72, 1],
    ] {
        bench.check(size, EXACT, |case| {
            let q = case.input(windows * queries, head);
            let k = case.input(windows * keys, head);
            let v = case.input(windows * keys, values);
            case.g
                .attention(q, k, v, AttentionOptions::heads(1).windows(windows))
        });
    }
}

#[test]
fn windows_and_long_shares() {
    let bench = Bench::new();
    // The last gives each core more query tiles than it takes at once, and shares that cross heads.
    for (size, windows) in [
        ([64, 64, 2, 64], 9),
        ([49, 49, 2, 32], 4),
        ([5, 70, 3, 20], 3),
        ([1120, 40, 8, 32], 5),
        ([1100, 1250, 8, 32], 1),
    ] {
        bench.check((size, windows), EXACT, |case| {
            attend(case, size, windows, AttentionOptions::heads(size[2]))
        });
    }
}

#[test]
fn small_windows_share_tiles() {
    let bench = Bench::new();
    // Enough of them that each core takes several in a row; then some that fill neither their tiles nor the last.
    for (size, windows, tiles) in [
        ([16, 16, 2, 96], 800, 400),
        ([4, 16, 4, 32], 64, 8),
        ([16, 64, 1, 56], 6, 3),
        ([16, 16, 2, 32], 25, 13),
        ([9, 7, 2, 32], 10, 4),
    ] {
        let build = |case: &mut Case| attend(case, size, windows, AttentionOptions::heads(size[2]));
        let ops = launches(Precision::Exact, build);
        assert!(
            ops.iter()
                .any(|op| op.kernel == "attention" && op.shape.rows == 32 * tiles),
            "{ops:?}"
        );
        assert_eq!(
            ops.len() == 1,
            windows * size[0] == 32 * tiles && size[3] % 32 == 0,
            "{ops:?}"
        );
        bench.check((size, windows), EXACT, build);
    }
    bench.check("causal, with a key mask", EXACT, |case| {
        let mask = case.input_of(
            1,
            7 * 12,
            (0..7 * 12).map(|key| if key % 12 > key / 12 + 3 { MASKED } else { 0.0 }),
        );
        attend(
            case,
            [12, 12, 2, 32],
            7,
            AttentionOptions::heads(2).causal().key_mask(mask),
        )
    });
}

/// As in a hierarchical transformer: pooled queries in ragged windows, heads of 56, and a move before the output layer.
#[test]
fn padding_reaches_through_pools_and_moves() {
    let build = |case: &mut Case| {
        let x = case.input(3 * 196, 40);
        let linear = |case: &mut Case, x: Tensor, width| {
            let weights = case.weights(width, x.cols());
            let weights = case.g.constant(&weights);
            case.g.linear(x, weights, None)
        };
        let x = case
            .g
            .attention(x, x, x, AttentionOptions::heads(1).windows(3))?;
        let q = linear(case, x, 112)?;
        let k = linear(case, x, 112)?;
        let v = linear(case, x, 112)?;
        let q = case.g.max_pool(
            q,
            Conv {
                grid: Grid {
                    height: 3 * 14,
                    width: 14,
                },
                kernel: 2,
                stride: 2,
                padding: 0,
            },
        )?;
        let mixed = case
            .g
            .attention(q, k, v, AttentionOptions::heads(2).windows(3))?;
        let reversed = case
            .g
            .gather_rows(mixed, (0..3 * 49).rev().collect::<Vec<_>>())?;
        linear(case, reversed, 30)
    };
    let ops = launches(Precision::Exact, build);
    let after_first = ops
        .iter()
        .map(|op| op.kernel.as_str())
        .skip_while(|&kernel| kernel != "matmul");
    assert!(
        after_first.clone().all(|kernel| kernel != "shuffle"),
        "{ops:?}"
    );
    assert_eq!(
        after_first.filter(|&kernel| kernel == "gather").count(),
        4,
        "{ops:?}"
    );
    Bench::new().check("pooled queries", 1.5 * EXACT, build);
}

#[test]
fn a_column_of_the_grid_shares_long_runs_of_keys() {
    let bench = Bench::new();
    // The last has ragged ends, shares that cross heads, and cores that are left without a query.
    for (size, grid) in [
        ([960, 1152, 4, 96], None),
        ([900, 1170, 4, 72], None),
        ([1110, 1170, 7, 32], Some((39, 30))),
    ] {
        let build = |case: &mut Case| {
            let [queries, _, heads, _] = size;
            let mut options = AttentionOptions::heads(heads);
            if let Some((height, width)) = grid {
                // A mild bias leaves every key some weight.
                let [by_row, by_column] = [height, width].map(|side| {
                    let noise = case.noise(queries * heads * side);
                    case.input_of(queries, heads * side, noise.iter().map(|value| value / 4.0))
                });
                options = options.bias(AttentionBias::RowAndColumn {
                    grid: Grid { height, width },
                    by_row,
                    by_column,
                });
            }
            attend(case, size, 1, options)
        };
        let ops = launches(Precision::Exact, build);
        assert!(
            ops.iter().any(|op| op.detail.ends_with("multicast")),
            "{ops:?}"
        );
        bench.check(size, EXACT, build);
    }
}

#[test]
fn grouped_heads() {
    Bench::new().check("six on two", EXACT, |case| {
        let q = case.input(50, 6 * 32);
        let k = case.input(70, 2 * 32);
        let v = case.input(70, 2 * 32);
        case.g
            .attention(q, k, v, AttentionOptions::heads(6).kv_heads(2))
    });
}

#[test]
fn masks() {
    let bench = Bench::new();
    for (keys, windows, causal) in [
        (32, 1, true),
        (130, 1, true),
        (33, 1, false),
        (224, 1, false),
        (45, 3, true),
    ] {
        bench.check((keys, windows, causal), EXACT, |case| {
            // Whole chunks of keys are hidden, and the rest get a true bias.
            let hidden =
                |key: usize| !key.is_multiple_of(keys) && (key % 3 == 1 || key % keys < keys / 2);
            let values = case
                .noise(windows * keys)
                .into_iter()
                .enumerate()
                .map(|(key, bias)| if hidden(key) { MASKED } else { bias });
            let options =
                AttentionOptions::heads(2).key_mask(case.input_of(1, windows * keys, values));
            attend(
                case,
                [keys, keys, 2, 64],
                windows,
                if causal { options.causal() } else { options },
            )
        });
    }
}

#[test]
fn a_long_key_mask_counts_from_its_first_value_that_is_not_zero() {
    let bench = Bench::new();
    for (keys, windows, zeros) in [(640, 1, 640), (640, 1, 63), (650, 1, 650), (650, 2, 330)] {
        bench.check((keys, windows, zeros), EXACT, |case| {
            // The key that ends the zeros outweighs all others. Each window has fewer zeros than the one before.
            let value = |at: usize| match (at % keys).cmp(&(zeros >> (at / keys))) {
                Ordering::Less => 0.0,
                Ordering::Equal => 6.0,
                Ordering::Greater => MASKED,
            };
            let mask = case.input_of(2, windows * keys / 2, (0..windows * keys).map(value));
            let mask = case.g.reshape(mask, Shape::new(1, windows * keys))?;
            let options = AttentionOptions::heads(2).key_mask(mask);
            attend(case, [70, keys, 2, 64], windows, options)
        });
    }
}

#[test]
fn biases() {
    let bench = Bench::new();
    for (queries, height, width, windows) in [
        (41, 24, 24, 1),
        (64, 8, 8, 2),
        (35, 5, 7, 2),
        (130, 3, 14, 25),
    ] {
        let size = [queries, height * width, 2, 32];
        bench.check(("table", size, windows), EXACT, |case| {
            let options = AttentionOptions::heads(2).bias(AttentionBias::Table(
                case.input(2 * queries, height * width),
            ));
            attend(
                case,
                size,
                windows,
                if queries == height * width {
                    options.causal()
                } else {
                    options
                },
            )
        });
        bench.check(("by row and column", size, windows), EXACT, |case| {
            let by_row = case.input(windows * queries, 2 * height);
            let by_column = case.input(windows * queries, 2 * width);
            let bias = AttentionBias::RowAndColumn {
                grid: Grid { height, width },
                by_row,
                by_column,
            };
            attend(case, size, windows, AttentionOptions::heads(2).bias(bias))
        });
    }
}

/// The cases have a period of many tiles, a ragged last run, several rows of tiles for a core, and a lone row of keys.
#[test]
fn spread_makes_the_table_of_biases_that_keep_their_rows() {
    let bench = Bench::new();
    for (queries, heads, height, width) in [(40, 2, 19, 37), (450, 8, 5, 12), (7, 1, 1, 70)] {
        let build = |case: &mut Case| {
            // Both axes are moves of one tensor, which has all heads of a cell side by side.
            let cells = height + width;
            let biases = case.input(queries, cells * heads);
            let mut axis = |first: usize, side: usize| {
                let element = |at: usize| {
                    let (query, head, cell) = (at / side / heads, at / side % heads, at % side);
                    ((query * cells + first + cell) * heads + head) as u32
                };
                let shape = Shape::new(queries, heads * side);
                let elements: Vec<_> = (0..shape.elements()).map(element).collect();
                case.g.gather_elements(biases, shape, elements)
            };
            let bias = AttentionBias::RowAndColumn {
                grid: Grid { height, width },
                by_row: axis(0, height)?,
                by_column: axis(height, width)?,
            };
            let options = AttentionOptions::heads(heads).bias(bias);
            attend(case, [queries, height * width, heads, 32], 1, options)
        };
        let ops = launches(Precision::Exact, build);
        let kernels: Vec<_> = ops.iter().map(|op| op.kernel.as_str()).collect();
        assert_eq!(kernels, ["spread", "attention"]);
        bench.check((queries, heads, height, width), EXACT, build);
    }
}

/// Trained ViTs have logits in the hundreds, which overflow without a shift and underflow with a careless one.
#[test]
fn logits_of_plus_and_minus_400() {
    let mut bench = Bench::new();
    for (precision, tolerance) in [(Precision::Exact, EXACT), (Precision::Fast, FAST)] {
        bench.precision = precision;
        // Every logit of a row is near 400 or near -400; or a row has both, with the highest in any chunk of keys.
        for mixed in [false, true] {
            bench.check(("mixed", mixed), tolerance, |case| {
                let queries = 70;
                let keys = 300;
                let size = 64;
                let mut with_outlier = |rows: usize, outlier: &dyn Fn(usize) -> f32| {
                    // The matrix unit rounds each eight products to the largest, so the outlier has a group to itself.
                    let values =
                        case.noise(rows * size)
                            .into_iter()
                            .enumerate()
                            .map(|(at, noise)| match at % size {
                                0 => outlier(at / size),
                                1..8 => 0.0,
                                _ => noise,
                            });
                    case.input_of(rows, size, values)
                };
                let q = with_outlier(queries, &|query| if query % 2 == 0 { 64.0 } else { -64.0 });
                let k = with_outlier(keys, &|key| if mixed && key < 280 { -50.0 } else { 50.0 });
                let v = case.input(keys, size);
                case.g.attention(q, k, v, AttentionOptions::heads(1))
            });
        }
    }
}

#[test]
fn a_table_with_a_mask_in_it_differs_from_window_to_window() {
    let bench = Bench::new();
    for (period, is_constant, in_fp32) in [
        (4, true, false),
        (2, true, false),
        (4, false, false),
        (2, true, true),
    ] {
        bench.check((period, is_constant, in_fp32), EXACT, |case| {
            let shape = Shape::new(3 * period * 49, 49);
            let mut values = case.noise(shape.elements());
            for (at, value) in values.iter_mut().enumerate() {
                if (at + at / (49 * 49)) % 3 == 0 {
                    *value = MASKED;
                }
            }
            let table = if is_constant {
                case.g.constant(&Constant::new("table", shape, values))
            } else {
                case.input_of(shape.rows, shape.cols, values)
            };
            let options = AttentionOptions::heads(3).bias(AttentionBias::Table(table));
            let build = |case: &mut Case| attend(case, [49, 49, 3, 32], 4, options);
            if in_fp32 {
                case.in_fp32(build)
            } else {
                build(case)
            }
        });
    }
}
