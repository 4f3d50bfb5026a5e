//! Convolutions and pools, in one or two dimensions. Those that only cut out or put down patches may have any number.

use anyhow::{Context, Result, bail, ensure};
use lensing_graph::ir::Pooling;
use lensing_graph::{Sliding, Sweep};

use super::Operator;
use super::call::{Call, sizes};
use super::norms::by_channel;
use super::shapes::regroup;
use crate::array::checked_count;
use crate::ir::{Id, Net, Op, Pair};
use crate::view::{HOLE, count, with_last};

pub const OPERATORS: &[Operator<Id>] = &[
    ("AveragePool", |net, call| pool(net, call, Pooling::Average)),
    ("Conv", conv),
    ("ConvTranspose", conv_transposed),
    ("MaxPool", |net, call| pool(net, call, Pooling::Max)),
];

/// The attribute `name`, which has `count` sizes.
fn each_axis(call: &Call, name: &str, count: usize, default: i64) -> Result<Vec<usize>> {
    let values = call.ints(name).unwrap_or(vec![default; count]);
    ensure!(
        values.len() == count,
        "its {name} {values:?} do not fit its axes"
    );
    sizes(&values)
}

/// How a kernel of these sizes moves over an image of those, with the padding that the attribute `pads` gives.
pub fn sweeps_over(call: &Call, image: &[usize], kernel: &[usize]) -> Result<Vec<Sweep>> {
    let rank = kernel.len();
    ensure!(
        rank > 0 && image.len() == rank,
        "its kernel {kernel:?} does not fit an image of {image:?}"
    );
    let strides = each_axis(call, "strides", rank, 1)?;
    let dilations = each_axis(call, "dilations", rank, 1)?;
    let pads = each_axis(call, "pads", 2 * rank, 0)?;
    ensure!(
        ![kernel, &strides, &dilations].concat().contains(&0),
        "a size or a step is zero"
    );
    let sweep = |axis: usize| Sweep {
        extent: image[axis],
        kernel: kernel[axis],
        stride: strides[axis],
        dilation: dilations[axis],
        padding: [pads[axis], pads[rank + axis]],
    };
    Ok((0..rank).map(sweep).collect())
}

fn stated_sweeps(net: &Net, call: &Call, x: Id, kernel: &[usize]) -> Result<Vec<Sweep>> {
    net.require_elements(x)?;
    sweeps_over(call, net[x].dims.get(2..).unwrap_or_default(), kernel)
}

/// `total` in two halves, of which the attribute `auto_pad` says where the larger goes.
fn halves(call: &Call, total: usize) -> [usize; 2] {
    match call.text("auto_pad", "") {
        "SAME_UPPER" => [total / 2, total.div_ceil(2)],
        _ => [total.div_ceil(2), total / 2],
    }
}

fn keeps_size(call: &Call) -> bool {
    call.text("auto_pad", "").starts_with("SAME")
}

fn sweeps(net: &Net, call: &Call, x: Id, kernel: &[usize]) -> Result<Vec<Sweep>> {
    let mut sweeps = stated_sweeps(net, call, x, kernel)?;
    for sweep in sweeps.iter_mut().filter(|_| keeps_size(call)) {
        let covered = (sweep.extent.div_ceil(sweep.stride) - 1) * sweep.stride + sweep.reach();
        sweep.padding = halves(call, covered.saturating_sub(sweep.extent));
    }
    Ok(sweeps)
}

/// What `build` makes of `x` as images of two dimensions.
fn as_images(
    net: &mut Net,
    x: Id,
    sweeps: &[Sweep],
    build: impl FnOnce(&mut Net, Id, Sliding) -> Result<Id>,
) -> Result<Id> {
    let (down, across) = match *sweeps {
        [across] => (Sweep::identity(1), across),
        [down, across] => (down, across),
        _ => bail!(
            "it works in {} dimensions, and the limit is two",
            sweeps.len()
        ),
    };
    let dims = net.dims(x);
    ensure!(
        down.fits() && across.fits(),
        "its kernel is larger than {dims:?}"
    );
    let images = dims[0];
    checked_count(&[
        images,
        down.outputs(),
        across.outputs(),
        down.kernel,
        across.kernel,
    ])?;
    let x = net.reshape(x, &[images, dims[1], down.extent, across.extent])?;
    let result = build(
        net,
        x,
        Sliding {
            images,
            down,
            across,
        },
    )?;
    let outputs = sweeps.iter().map(|sweep| sweep.outputs());
    let dims: Vec<usize> = [images, net[result].dims[1]]
        .into_iter()
        .chain(outputs)
        .collect();
    net.reshape(result, &dims)
}

/// The image, the constant weight with its sizes, and the number of groups.
fn operands(net: &Net, call: &Call) -> Result<(Id, Id, Vec<usize>, usize)> {
    let dims = call.required(net, 1, "weights")?.dims().to_vec();
    let groups = call.positive("group", 1)?;
    ensure!(
        dims.len() > 2 && count(&dims) > 0 && dims[0].is_multiple_of(groups),
        "its weights {dims:?} form no {groups} groups"
    );
    Ok((call.input(0)?, call.input(1)?, dims, groups))
}

fn with_bias(net: &mut Net, call: &Call, x: Id) -> Result<Id> {
    let Some(bias) = call.optional(2) else {
        return Ok(x);
    };
    let bias = by_channel(net, bias, x)?;
    net.pair(Pair::Add, x, bias)
}

fn has_patches(sweep: &Sweep) -> bool {
    sweep.kernel == sweep.stride && sweep.dilation == 1 && sweep.padding == [0; 2]
}

/// The transpose of `rank` axes that moves the last to the second place.
fn channels_first(rank: usize) -> Vec<usize> {
    [0, rank - 1].into_iter().chain(1..rank - 1).collect()
}

fn convolve(net: &mut Net, x: Id, weight: Id, sweeps: &[Sweep], groups: usize) -> Result<Id> {
    as_images(net, x, sweeps, |net, x, sliding| {
        let [outputs, inputs] = [0, 1].map(|axis| net[weight].dims[axis]);
        let weight = net.reshape(
            weight,
            &[outputs, inputs, sliding.down.kernel, sliding.across.kernel],
        )?;
        net.conv(x, weight, sliding, groups)
    })
}

fn conv(net: &mut Net, call: &Call) -> Result<Id> {
    let (x, weight, dims, groups) = operands(net, call)?;
    let sweeps = sweeps(net, call, x, &dims[2..])?;
    ensure!(
        net[x].dims[1] == dims[1] * groups,
        "its weights {dims:?} do not fit {:?}",
        net[x].dims
    );
    let result = if sweeps.len() > 2 && groups == 1 && sweeps.iter().all(has_patches) {
        patch_embedding(net, x, weight, &sweeps)?
    } else {
        convolve(net, x, weight, &sweeps, groups)?
    };
    with_bias(net, call, result)
}

/// A linear layer on each patch, as for the tubelets of a video.
fn patch_embedding(net: &mut Net, mut x: Id, weight: Id, sweeps: &[Sweep]) -> Result<Id> {
    let mut split = net[x].dims[..2].to_vec();
    let mut patches = vec![split[0]];
    for (axis, sweep) in (2..).zip(sweeps) {
        let whole = sweep.extent / sweep.kernel;
        x = net.slice(x, axis, 0..whole * sweep.kernel)?;
        split.extend([whole, sweep.kernel]);
        patches.push(whole);
    }
    let (outputs, depth) = (net[weight].dims[0], count(&net[weight].dims[1..]));
    patches.push(depth);
    let order: Vec<usize> = (0..split.len())
        .step_by(2)
        .chain((1..split.len()).step_by(2))
        .collect();
    let x = regroup(net, x, &split, &order, &patches)?;
    let weight = regroup(net, weight, &[outputs, depth], &[1, 0], &[depth, outputs])?;
    let embedded = net.matmul(x, weight)?;
    net.transpose(embedded, &channels_first(patches.len()))
}

fn conv_transposed(net: &mut Net, call: &Call) -> Result<Id> {
    let (mut x, mut weight, dims, groups) = operands(net, call)?;
    let mut sweeps = stated_sweeps(net, call, x, &dims[2..])?;
    ensure!(
        net[x].dims[1] == dims[0],
        "its weights {dims:?} do not fit {:?}",
        net[x].dims
    );
    let extra = each_axis(call, "output_padding", sweeps.len(), 0)?;
    let stated = call
        .attribute("output_shape")
        .map(|_| each_axis(call, "output_shape", sweeps.len(), 0));
    let stated = stated.transpose()?;
    let mut lengths = Vec::new();
    for (axis, sweep) in sweeps.iter_mut().enumerate() {
        let whole = (sweep.extent - 1) * sweep.stride + sweep.reach() + extra[axis];
        let same = keeps_size(call).then_some(sweep.extent * sweep.stride);
        let wanted = stated.as_ref().map(|sizes| sizes[axis]).or(same);
        if let Some(wanted) = wanted {
            sweep.padding = halves(call, whole.saturating_sub(wanted));
        }
        let left = whole.checked_sub(sweep.padding[0] + sweep.padding[1]);
        lengths.push(wanted.or(left).context("its padding leaves nothing")?);
    }
    let fills = |(sweep, &length): (&Sweep, &usize)| {
        has_patches(sweep) && length == sweep.extent * sweep.stride
    };
    if groups == 1 && sweeps.iter().zip(&lengths).all(fills) {
        let result = put_down_patches(net, x, weight, &lengths)?;
        return with_bias(net, call, result);
    }
    // It is a plain convolution, with the kernel turned round, of the image with zeros between its pixels.
    for ((axis, sweep), length) in (2..).zip(&mut sweeps).zip(lengths) {
        let extent = checked_count(&[length + sweep.reach() - 1])?;
        let source = |at: usize| {
            let spread = (at + sweep.padding[0]).checked_sub(sweep.reach() - 1);
            let spread =
                spread.filter(|at| at % sweep.stride == 0 && at / sweep.stride < sweep.extent);
            spread.map_or(HOLE, |at| (at / sweep.stride) as i64)
        };
        x = net.take(x, axis, (0..extent).map(source).collect())?;
        weight = net.take(weight, axis, (0..sweep.kernel as i64).rev().collect())?;
        *sweep = Sweep {
            kernel: sweep.kernel,
            dilation: sweep.dilation,
            ..Sweep::identity(extent)
        };
    }
    let (inputs, taps) = (dims[0] / groups, count(&dims[2..]));
    let swapped = [groups * dims[1], inputs, taps];
    let weight = regroup(
        net,
        weight,
        &[groups, inputs, dims[1], taps],
        &[0, 2, 1, 3],
        &swapped,
    )?;
    let result = convolve(net, x, weight, &sweeps, groups)?;
    with_bias(net, call, result)
}

/// One linear layer gives each pixel's whole patch, pixel after pixel, so that putting them down moves whole rows.
fn put_down_patches(net: &mut Net, x: Id, weight: Id, lengths: &[usize]) -> Result<Id> {
    let (image, dims) = (net.dims(x), net.dims(weight));
    let (inputs, outputs, taps) = (dims[0], dims[1], count(&dims[2..]));
    let weight = regroup(
        net,
        weight,
        &[inputs, outputs, taps],
        &[0, 2, 1],
        &[inputs, taps * outputs],
    )?;
    let pixels = net.transpose(x, &with_last(image.len(), &[1]))?;
    let patches = net.matmul(pixels, weight)?;
    let split = [&image[..1], &image[2..], &dims[2..], &[outputs]].concat();
    let paired = (1..=lengths.len()).flat_map(|axis| [axis, axis + lengths.len()]);
    let order: Vec<usize> = [0, split.len() - 1].into_iter().chain(paired).collect();
    regroup(
        net,
        patches,
        &split,
        &order,
        &[&[image[0], outputs], lengths].concat(),
    )
}

fn pool(net: &mut Net, call: &Call, pooling: Pooling) -> Result<Id> {
    let x = call.input(0)?;
    let stated = sweeps(
        net,
        call,
        x,
        &sizes(&call.ints("kernel_shape").unwrap_or_default())?,
    )?;
    let mut sweeps = stated.clone();
    for sweep in &mut sweeps {
        let [before, after] = sweep.padding;
        let span = before + sweep.extent + after;
        let last = span
            .saturating_sub(sweep.reach())
            .next_multiple_of(sweep.stride);
        // A last window that would start in the padding is left out.
        if call.flag("ceil_mode") && last < before + sweep.extent {
            sweep.padding[1] += last + sweep.reach() - span;
        }
        let padding = before.max(sweep.padding[1]);
        ensure!(
            padding < sweep.kernel,
            "its padding is not shorter than its kernel"
        );
        ensure!(
            padding == 0 || sweep.dilation == 1,
            "it is both dilated and padded"
        );
    }
    let mut result = as_images(net, x, &sweeps, |net, x, sliding| {
        let dims = [
            sliding.images,
            net[x].dims[1],
            sliding.down.outputs(),
            sliding.across.outputs(),
        ];
        net.add(Op::Pool(sliding, pooling), &[x], &dims, net[x].kind)
    })?;
    if pooling == Pooling::Max {
        return Ok(result);
    }
    // The graph's average counts every tap.
    for (axis, (sweep, stated)) in (2..).zip(sweeps.iter().zip(stated)) {
        let [before, after] = stated.padding;
        let counted = match call.flag("count_include_pad") {
            true => 0..before + sweep.extent + after,
            false => before..before + sweep.extent,
        };
        let gain = |output: usize| {
            let taps = (0..sweep.kernel).map(|tap| output * sweep.stride + tap * sweep.dilation);
            sweep.kernel as f32 / taps.filter(|at| counted.contains(at)).count() as f32
        };
        let gains: Vec<f32> = (0..sweep.outputs()).map(gain).collect();
        if gains.iter().any(|&gain| gain != 1.0) {
            let gains = net.along_axis(gains, axis, net.rank(result));
            result = net.pair(Pair::Mul, result, gains)?;
        }
    }
    Ok(result)
}
