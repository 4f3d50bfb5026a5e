//! Pools, and depthwise and grouped convolutions.

use lensing_graph::{Backend, Conv, Grid, Result, Sliding, Stages, Sweep, Tensor};
use lensing_ops::{Options, Tensix};

use crate::harness::{BF16, Bench, Case, open_device, random_sizes};

/// Height, width, kernel, stride and padding.
fn conv([height, width, kernel, stride, padding]: [usize; 5]) -> Conv {
    Conv {
        grid: Grid { height, width },
        kernel,
        stride,
        padding,
    }
}

#[test]
fn pools() {
    let bench = Bench::new();
    let fixed = [
        // Windows of 8x8 as one tall image, enough of them for `select`.
        ([512, 8, 2, 2, 0], 40),
        // Each four neighbouring rows.
        ([2003, 2, 2, 2, 0], 70),
        ([29, 37, 3, 2, 1], 70),
        ([20, 20, 5, 1, 2], 33),
        ([56, 56, 56, 56, 0], 20),
        ([9, 11, 2, 3, 1], 5),
        ([1, 1, 1, 1, 0], 1),
    ];
    let random = random_sizes(20, 3, [20, 40, 4, 3, 300]).into_iter();
    for (size, channels) in fixed
        .into_iter()
        .chain(random.map(|[h, w, k, s, c]| ([h + 3, w + 3, k, s, k / 2], c)))
    {
        let conv = conv(size);
        bench.check(("max", size), 0.0, |case| {
            // Every value is negative, so zeros from the padding would show.
            let values = case
                .noise(conv.grid.cells() * channels)
                .into_iter()
                .map(|value| value - 4.0);
            let x = case.input_of(conv.grid.cells(), channels, values);
            case.g.max_pool(x, conv)
        });
        bench.check(("average", size), 1.5 * BF16, |case| {
            let x = case.input(conv.grid.cells(), channels);
            case.g.average_pool(x, conv)
        });
    }
}

#[test]
fn pools_keep_every_bit_of_fp32() {
    let bench = Bench::new();
    let convs = [conv([13, 17, 3, 2, 1]), conv([150, 2, 2, 2, 0])];
    for (conv, is_max, tolerance) in convs
        .into_iter()
        .flat_map(|conv| [(conv, true, 0.0), (conv, false, 2e-7)])
    {
        bench.check((conv, is_max), tolerance, |case| {
            let x = case.wide_input(conv.grid.cells(), 40, -9.0, 9.0);
            case.in_fp32(|case| {
                if is_max {
                    case.g.max_pool(x, conv)
                } else {
                    case.g.average_pool(x, conv)
                }
            })
        });
    }
}

/// `groups` is their number, and the input and output channels of each.
fn convolve(
    case: &mut Case,
    conv: Conv,
    [groups, inputs, outputs]: [usize; 3],
    has_bias: bool,
) -> Result<Tensor> {
    let x = case.input(conv.grid.cells(), groups * inputs);
    let weights = case.weights(groups * outputs, inputs * conv.kernel * conv.kernel);
    let bias = has_bias.then(|| case.constant(1, groups * outputs));
    case.g.grouped_conv(x, &weights, bias, conv, groups)
}

#[test]
fn depthwise_and_grouped_convolutions() {
    let bench = Bench::new();
    let fixed = [
        ([64, 64, 7, 1, 3], [72, 1, 1]),
        ([15, 13, 3, 2, 1], [40, 1, 1]),
        ([6, 300, 3, 1, 0], [3, 1, 1]),
        ([16, 16, 8, 8, 0], [20, 1, 1]),
        ([9, 9, 5, 1, 4], [10, 1, 3]),
        ([14, 14, 3, 1, 1], [32, 4, 4]),
        ([12, 9, 3, 2, 1], [5, 24, 24]),
        ([7, 7, 1, 1, 0], [2, 130, 7]),
    ];
    let random = random_sizes(21, 3, [20, 20, 4, 3, 3, 9, 20, 20]).into_iter();
    let random = random
        .map(|[h, w, k, s, p, groups, i, o]| ([h + 3, w + 3, k, s, p - 1], [groups + 1, i, o]));
    for (index, (size, groups)) in fixed.into_iter().chain(random).enumerate() {
        bench.check((size, groups), 1.5 * BF16, |case| {
            convolve(case, conv(size), groups, index % 3 != 2)
        });
    }
    for groups in [[40, 1, 1], [3, 6, 10]] {
        bench.check(("fp32", groups), 1e-3, |case| {
            case.in_fp32(|case| convolve(case, conv([9, 9, 3, 1, 1]), groups, true))
        });
    }
}

#[test]
fn the_weights_of_a_depthwise_convolution_grow_with_its_channels_alone() {
    let backend = Tensix::new(open_device(), Options::default());
    let resident_bytes = |channels| {
        let mut case = Case::new(false);
        let result = convolve(&mut case, conv([8, 8, 7, 1, 3]), [channels, 1, 1], false).unwrap();
        case.g.output("result", result);
        backend
            .capture(&case.g, Stages::Skip)
            .unwrap()
            .plan()
            .resident_bytes
    };
    assert!(resident_bytes(512) <= 2 * resident_bytes(256));
}

#[test]
fn rectangular_dilated_and_unevenly_padded_kernels_on_batches() {
    let bench = Bench::new();
    let sweep = |[extent, kernel, stride, dilation, before, after]: [usize; 6]| Sweep {
        extent,
        kernel,
        stride,
        dilation,
        padding: [before, after],
    };
    for (images, down, across) in [
        (1, [9, 1, 1, 1, 0, 0], [20, 7, 1, 1, 3, 3]),
        (3, [11, 3, 2, 1, 0, 1], [8, 2, 1, 1, 1, 0]),
        (2, [13, 3, 2, 3, 0, 0], [12, 2, 3, 2, 0, 0]),
        (2, [10, 5, 1, 1, 2, 2], [9, 4, 2, 1, 1, 3]),
    ] {
        let conv = Sliding {
            images,
            down: sweep(down),
            across: sweep(across),
        };
        bench.check(("max", conv), 0.0, |case| {
            let x = case.input(conv.inputs(), 20);
            case.g.max_pool(x, conv)
        });
        for groups in [1, 4, 20] {
            bench.check((conv, groups), 2.0 * BF16, |case| {
                let x = case.input(conv.inputs(), 20);
                let weights = case.weights(20, 20 / groups * conv.taps());
                case.g.grouped_conv(x, &weights, None, conv, groups)
            });
        }
    }
}
