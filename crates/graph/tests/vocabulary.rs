//! Ops that the builder composes of others, against their definitions in the plainest loops.

use lensing_graph::{
    AttentionOptions, Backend, Constant, Conv, Corners, Cpu, Graph, Grid, Result, Shape, Stages,
    Tensor, Weights, layers, rope_1d, rope_2d,
};

fn wave(rows: usize, cols: usize) -> Constant {
    let values = (0..rows * cols).map(|at| (((at + rows) * (at + 3) % 101) as f32).sin() * 1.2);
    Constant::new("wave", Shape::new(rows, cols), values.collect())
}

#[track_caller]
fn assert_computes<const N: usize>(
    operands: [&Constant; N],
    build: impl FnOnce(&mut Graph, [Tensor; N]) -> Result<Tensor>,
    element: impl Fn(usize, usize) -> f32,
) {
    let mut g = Graph::new();
    let operands = operands.map(|operand| g.constant(operand));
    let y = build(&mut g, operands).unwrap();
    g.output("y", y);
    let found = Cpu::new()
        .capture(&g, Stages::Skip)
        .unwrap()
        .run(&[], &mut |_| ())
        .unwrap()
        .take("y")
        .unwrap();
    for (at, found) in found.values().iter().enumerate() {
        let expected = element(at / y.cols(), at % y.cols());
        assert!(
            (found - expected).abs() < 1e-5,
            "element {at} is {found}, not {expected}"
        );
    }
}

#[test]
fn activations_and_softmax() {
    let x = wave(3, 7);
    let values = wave(3, 7).values();
    let at = |row: usize, col: usize| values[row * 7 + col];
    let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
    assert_computes(
        [&x],
        |g, [x]| g.silu(x),
        |r, c| at(r, c) * sigmoid(at(r, c)),
    );
    assert_computes(
        [&x],
        |g, [x]| g.quick_gelu(x),
        |r, c| at(r, c) * sigmoid(1.702 * at(r, c)),
    );
    assert_computes([&x], |g, [x]| g.tanh(x), |r, c| at(r, c).tanh());
    assert_computes([&x], |g, [x]| g.cos(x), |r, c| at(r, c).cos());
    let gelu = |x: f32| 0.5 * x * (1.0 + (0.797_884_6 * (x + 0.044_715 * x.powi(3))).tanh());
    assert_computes([&x], |g, [x]| g.gelu_tanh(x), |r, c| gelu(at(r, c)));
    assert_computes(
        [&x],
        |g, [x]| g.softmax(x),
        |r, c| at(r, c).exp() / (0..7).map(|c| at(r, c).exp()).sum::<f32>(),
    );
}

#[test]
fn top_k_prefers_the_earlier_of_equals() {
    let x = Constant::new("x", Shape::new(1, 5), vec![-0.0, 2.0, 0.0, 2.0, -1.0]);
    assert_computes(
        [&x],
        |g, [x]| Ok(g.top_k(x, 3)?.indices),
        |_, place| [1.0, 3.0, 0.0][place],
    );
    assert_computes(
        [&x],
        |g, [x]| Ok(g.top_k(x, 3)?.values),
        |_, place| [2.0, 2.0, 0.0][place],
    );
}

const GRID: Grid = Grid {
    height: 3,
    width: 4,
};

/// The two-channel image on `GRID` at a place between its pixels, with zeros outside.
fn between(image: &[f32], y: f32, x: f32, channel: usize) -> f32 {
    let tent = |distance: f32| (1.0 - distance.abs()).max(0.0);
    (0..12)
        .map(|at| tent(y - (at / 4) as f32) * tent(x - (at % 4) as f32) * image[at * 2 + channel])
        .sum()
}

#[test]
fn resizing_and_sampling_follow_both_corner_rules() {
    let image = wave(12, 2);
    let points = wave(40, 2);
    let to = Grid {
        height: 7,
        width: 3,
    };
    let pixels = image.values();
    let places = points.values();
    for corners in [Corners::Aligned, Corners::Outer] {
        let source = |at: usize, from: f32, to: f32| match corners {
            Corners::Aligned => at as f32 * (from - 1.0) / (to - 1.0),
            Corners::Outer => ((at as f32 + 0.5) * from / to - 0.5).clamp(0.0, from - 1.0),
        };
        let resized = |at, channel| {
            between(
                &pixels,
                source(at / 3, 3.0, 7.0),
                source(at % 3, 4.0, 3.0),
                channel,
            )
        };
        assert_computes(
            [&image],
            |g, [x]| g.resize_bilinear(x, GRID, to, corners),
            resized,
        );
        let pixel = |coordinate: f32, length: f32| match corners {
            Corners::Aligned => (coordinate + 1.0) / 2.0 * (length - 1.0),
            Corners::Outer => ((coordinate + 1.0) * length - 1.0) / 2.0,
        };
        let sampled = |at: usize, channel| {
            between(
                &pixels,
                pixel(places[2 * at + 1], 3.0),
                pixel(places[2 * at], 4.0),
                channel,
            )
        };
        assert_computes(
            [&image, &points],
            |g, [x, points]| g.grid_sample(x, GRID, points, corners),
            sampled,
        );
    }
}

#[test]
fn a_transposed_convolution_scatters_each_pixel() {
    let image = wave(12, 2);
    let weight = wave(2, 3 * 9);
    let conv = Conv {
        grid: GRID,
        kernel: 3,
        stride: 2,
        padding: 1,
    };
    assert_eq!(
        conv.transposed_output(),
        Grid {
            height: 5,
            width: 7
        }
    );
    let pixels = image.values();
    let weights = weight.values();
    let scattered = |at: usize, output: usize| {
        let terms = (0..12 * 2 * 9).map(|term| (term / 18, term / 9 % 2, term % 9));
        let reaching = terms.filter(|&(pixel, _, tap)| {
            (pixel / 4 * 2 + tap / 3, pixel % 4 * 2 + tap % 3) == (at / 7 + 1, at % 7 + 1)
        });
        reaching
            .map(|(pixel, input, tap)| {
                pixels[pixel * 2 + input] * weights[(input * 3 + output) * 9 + tap]
            })
            .sum()
    };
    assert_computes(
        [&image],
        |g, [x]| g.conv_transposed(x, &weight, None, conv),
        scattered,
    );
}

#[test]
fn pools_and_grouped_convolutions_read_the_pixels_under_their_kernel() {
    let image = wave(12, 4);
    let weight = wave(6, 2 * 9);
    let bias = wave(1, 6);
    let conv = Conv {
        grid: GRID,
        kernel: 3,
        stride: 2,
        padding: 1,
    };
    let [pixels, weights, biases] = [&image, &weight, &bias].map(Constant::values);
    // Each tap of an output pixel that lies in the image, with its value.
    let under = |at: usize, channel: usize| -> Vec<(usize, f32)> {
        let pairs = (0..9).flat_map(|tap| (0..12).map(move |pixel| (tap, pixel)));
        let met = pairs.filter(|(tap, pixel)| {
            (at / 2 * 2 + tap / 3, at % 2 * 2 + tap % 3) == (pixel / 4 + 1, pixel % 4 + 1)
        });
        met.map(|(tap, pixel)| (tap, pixels[pixel * 4 + channel]))
            .collect()
    };
    let values = |at, channel| under(at, channel).into_iter().map(|(_, value)| value);
    assert_computes(
        [&image],
        |g, [x]| g.max_pool(x, conv),
        |at, c| values(at, c).fold(f32::MIN, f32::max),
    );
    assert_computes(
        [&image],
        |g, [x]| g.average_pool(x, conv),
        |at, c| values(at, c).sum::<f32>() / 9.0,
    );
    let convolved = |at, output: usize| {
        let terms = (0..2).flat_map(|input| {
            under(at, output / 3 * 2 + input)
                .into_iter()
                .map(move |it| (input, it))
        });
        biases[output]
            + terms
                .map(|(input, (tap, value))| value * weights[output * 18 + input * 9 + tap])
                .sum::<f32>()
    };
    assert_computes(
        [&image, &bias],
        |g, [x, bias]| g.grouped_conv(x, &weight, Some(bias), conv, 2),
        convolved,
    );
}

#[test]
fn overlapping_patches_give_the_convolution_of_their_pixels() {
    let w = Weights::generated(|_, dims| {
        wave(1, dims.iter().product())
            .values()
            .iter()
            .map(|x| x / 16.0)
            .collect()
    });
    let grid = Grid {
        height: 8,
        width: 12,
    };
    let image = wave(96, 3);
    for [kernel, stride, padding] in [[7, 4, 3], [7, 2, 3], [3, 2, 1], [4, 2, 1], [4, 4, 0]] {
        let conv = Conv {
            grid,
            kernel,
            stride,
            padding,
        };
        let difference = |g: &mut Graph, [x]: [Tensor; 1]| {
            let dims = [grid.height / stride, stride, grid.width / stride, stride, 3];
            let patches = g.permute(
                x,
                &dims,
                &[0, 2, 4, 1, 3],
                Shape::new(conv.output().cells(), 3 * stride * stride),
            )?;
            let found = layers::overlapping_patch_embedding(g, &w, patches, 5, conv)?;
            let expected = layers::conv(g, &w, x, 5, conv)?;
            g.sub(found, expected)
        };
        assert_computes([&image], difference, |_, _| 0.0);
    }
}

#[test]
fn pools_and_groups_that_do_not_fit_are_refused() {
    let mut g = Graph::new();
    let x = g.input(Shape::new(12, 4));
    let conv = Conv {
        grid: GRID,
        kernel: 3,
        stride: 1,
        padding: 1,
    };
    for (refused, cause) in [
        (
            g.max_pool(x, Conv { padding: 3, ..conv }),
            "not shorter than its kernel",
        ),
        (
            g.average_pool(x, Conv { stride: 0, ..conv }),
            "cannot pool [12, 4]",
        ),
        (
            g.grouped_conv(x, &wave(6, 9), None, conv, 4),
            "6 outputs into 4 groups",
        ),
        (
            g.grouped_conv(x, &wave(6, 9), None, conv, 0),
            "into 0 groups",
        ),
        (
            g.grouped_conv(x, &wave(6, 9), None, conv, 2),
            "cannot convolve [12, 4] with [6, 9]",
        ),
    ] {
        let message = refused.unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn the_larger_and_the_smaller_repeat_a_row() {
    let x = wave(3, 7);
    let row = wave(1, 7);
    let (a, b) = (x.values(), row.values());
    assert_computes(
        [&x, &row],
        |g, [x, row]| g.maximum(x, row),
        |r, c| a[r * 7 + c].max(b[c]),
    );
    assert_computes(
        [&x, &row],
        |g, [x, row]| g.minimum(row, x),
        |r, c| a[r * 7 + c].min(b[c]),
    );
}

#[test]
fn rotating_halves_leaves_leading_tokens_alone() {
    type Angle = fn(usize, usize) -> f32;
    let x = wave(13, 16);
    let values = wave(13, 16).values();
    let along_line = |token: usize, pair: usize| token as f32 * 100f32.powf(-(pair as f32) / 4.0);
    let on_grid =
        |token: usize, pair: usize| [token / 4, token % 4][pair / 2] as f32 * [1.0, 0.1][pair % 2];
    let tables: [(Constant, Angle); 2] = [
        (rope_1d(1, 12, 8, 100.0), along_line),
        (
            rope_2d(1, GRID, 8, 100.0, |y, x| [y as f64, x as f64]),
            on_grid,
        ),
    ];
    for (table, angle) in tables {
        let rotated = |row: usize, col: usize| {
            let angle = if row == 0 {
                0.0
            } else {
                angle(row - 1, col % 4)
            };
            let at = row * 16 + col;
            values[at] * angle.cos()
                + if col % 8 < 4 {
                    -values[at + 4]
                } else {
                    values[at - 4]
                } * angle.sin()
        };
        assert_computes(
            [&x, &table],
            |g, [x, table]| g.rope_halves(x, table),
            rotated,
        );
    }
}

#[test]
fn a_relative_bias_picks_the_vector_for_each_distance() {
    // Keys of zeros leave only the bias, and values of an identity give the weights themselves.
    let operands = [wave(24, 24), wave(5, 12), wave(7, 12)];
    let [q, rows, columns] = operands.each_ref().map(Constant::values);
    let attend = |g: &mut Graph, [q, rows, columns]: [Tensor; 3]| {
        let identity = (0..24 * 24).map(|at| f32::from(at / 24 % 12 == at % 12));
        let v = g.constant(&Constant::new("identity", q.shape(), identity.collect()));
        let k = g.affine(q, 0.0, 0.0)?;
        let bias = g.relative_bias(q, GRID, rows, columns)?;
        g.attention(q, k, v, AttentionOptions::heads(2).windows(2).bias(bias))
    };
    let weight = |query: usize, col: usize| {
        let own = &q[query * 24 + col / 12 * 12..][..12];
        let product = |table: &[f32], distance: usize| -> f32 {
            own.iter()
                .zip(&table[distance * 12..])
                .map(|(a, b)| a * b)
                .sum()
        };
        let power = |key: usize| {
            let by_row = product(&rows, query % 12 / 4 + 2 - key / 4);
            (by_row + product(&columns, query % 4 + 3 - key % 4)).exp()
        };
        power(col % 12) / (0..12).map(power).sum::<f32>()
    };
    assert_computes(operands.each_ref(), attend, weight);
}
