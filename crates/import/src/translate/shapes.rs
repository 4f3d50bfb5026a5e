//! Operators that change a tensor's shape, or cut and join it.

use anyhow::{Context, Result, bail, ensure};

use super::Operator;
use super::call::{Call, place, places, sizes};
use crate::array::checked_count;
use crate::ir::{Id, Net};
use crate::view::{HOLE, count};
use crate::{Array, Kind};

pub const OPERATORS: &[Operator<Id>] = &[
    ("Concat", |net, call| {
        let (_, axis) = call.operand_and_axis(net, 0)?;
        net.concat(axis, &call.all()?)
    }),
    ("DepthToSpace", depth_to_space),
    ("Dropout", |net, call| {
        let trains = call.fixed_number(net, 2, "training_mode")?.unwrap_or(0.0) != 0.0;
        ensure!(
            !trains,
            "it is in training mode; call eval() before the export"
        );
        call.input(0)
    }),
    ("Expand", |net, call| {
        let dims = sizes(&call.required(net, 1, "shape")?.to_ints())?;
        net.expand(call.input(0)?, &dims)
    }),
    ("Flatten", flatten),
    ("Identity", |_, call| call.input(0)),
    ("Pad", pad),
    ("Reshape", reshape),
    ("Slice", slice),
    ("SpaceToDepth", space_to_depth),
    ("Squeeze", squeeze),
    ("Tile", tile),
    ("Transpose", transpose),
    ("Unsqueeze", unsqueeze),
];

/// The sizes of a batch of images.
pub fn image_dims(net: &Net, x: Id) -> Result<[usize; 4]> {
    let dims = <[usize; 4]>::try_from(net.dims(x)).ok();
    dims.with_context(|| format!("its operand is {:?}, and needs four axes", net[x].dims))
}

/// Sees `x` as `split`, moves those axes into `order`, and reads them out into `dims`.
pub fn regroup(
    net: &mut Net,
    x: Id,
    split: &[usize],
    order: &[usize],
    dims: &[usize],
) -> Result<Id> {
    let x = net.reshape(x, split)?;
    let x = net.transpose(x, order)?;
    net.reshape(x, dims)
}

fn depth_to_space(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let [images, channels, height, width] = image_dims(net, x)?;
    let side = call.positive("blocksize", 0)?;
    let channels = channels / side / side;
    let (split, order) = match call.text("mode", "DCR") {
        "DCR" => (
            [images, side, side, channels, height, width],
            [0, 3, 4, 1, 5, 2],
        ),
        "CRD" => (
            [images, channels, side, side, height, width],
            [0, 1, 4, 2, 5, 3],
        ),
        other => bail!("the mode {other:?} is unknown"),
    };
    regroup(
        net,
        x,
        &split,
        &order,
        &[images, channels, height * side, width * side],
    )
}

fn space_to_depth(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let [images, channels, height, width] = image_dims(net, x)?;
    let side = call.positive("blocksize", 0)?;
    let (height, width) = (height / side, width / side);
    let order = match call.text("mode", "DCR") {
        "DCR" => [0, 3, 5, 1, 2, 4],
        "CRD" => [0, 1, 3, 5, 2, 4],
        other => bail!("the mode {other:?} is unknown"),
    };
    let dims = [images, channels.saturating_mul(side * side), height, width];
    regroup(
        net,
        x,
        &[images, channels, height, side, width, side],
        &order,
        &dims,
    )
}

fn flatten(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let dims = net.dims(x);
    let axis = match call.int("axis", 1) {
        end if end == dims.len() as i64 => dims.len(),
        axis => place(axis, dims.len())?,
    };
    net.reshape(x, &[count(&dims[..axis]), count(&dims[axis..])])
}

fn pad(net: &mut Net, call: &Call) -> Result<Id> {
    let mut x = call.input(0)?;
    let pads = call.required(net, 1, "pads")?.to_ints();
    let axes = axes_or_all(net, call, 3)?;
    ensure!(
        pads.len() == 2 * axes.len(),
        "its pads {pads:?} do not fit its axes"
    );
    let mode = call.text("mode", "constant");
    ensure!(
        ["constant", "edge", "reflect", "wrap"].contains(&mode),
        "the mode {mode:?} is unknown"
    );
    let one = net.constant(Array::filled(&[], 1.0).cast(Kind::Bool));
    let mut is_inside = net.expand(one, &net.dims(x))?;
    for (at, &axis) in axes.iter().enumerate() {
        let length = net[x].dims[axis] as i64;
        let (before, after) = (pads[at], pads[axes.len() + at]);
        let padded = sizes(&[before.saturating_add(after).saturating_add(length)])?[0];
        ensure!(
            mode == "constant" || length > 0 && before.min(after) >= 0,
            "only the mode \"constant\" can crop"
        );
        let source = |at: usize| match ((at as i64).saturating_sub(before), mode) {
            (at, _) if (0..length).contains(&at) => at,
            (at, "edge") => at.clamp(0, length - 1),
            (at, "wrap") => at.rem_euclid(length),
            (at, "reflect") => {
                length - 1 - (at.rem_euclid((2 * length - 2).max(1)) - length + 1).abs()
            }
            _ => HOLE,
        };
        let sources: Vec<i64> = (0..padded).map(source).collect();
        is_inside = net.take(is_inside, axis, sources.clone())?;
        x = net.take(x, axis, sources)?;
    }
    match call
        .optional(2)
        .filter(|&fill| net.scalar(fill) != Some(0.0))
    {
        Some(fill) => {
            let fill = net.reshape(fill, &[])?;
            net.select(is_inside, x, fill)
        }
        None => Ok(x),
    }
}

/// The axes of the first operand that the operand at `place`, or else the attribute, lists.
pub fn axes_or_all(net: &Net, call: &Call, place: usize) -> Result<Vec<usize>> {
    let rank = net.rank(call.input(0)?);
    match call.list(net, place, "axes")? {
        Some(axes) => places(&axes, rank),
        None => Ok((0..rank).collect()),
    }
}

fn reshape(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let mut wanted = call.required(net, 1, "shape")?.to_ints();
    for (size, &old) in wanted.iter_mut().zip(&net[x].dims) {
        if *size == 0 && !call.flag("allowzero") {
            *size = old as i64;
        }
    }
    let free = wanted.iter().position(|&size| size == -1);
    if let Some(free) = free {
        wanted[free] = 1;
    }
    let mut dims = sizes(&wanted)?;
    if let Some(free) = free {
        dims[free] = net.count(x) / checked_count(&dims)?.max(1);
    }
    net.reshape(x, &dims)
}

fn slice(net: &mut Net, call: &Call) -> Result<Id> {
    let mut x = call.input(0)?;
    let starts = call.required(net, 1, "starts")?.to_ints();
    let ends = call.required(net, 2, "ends")?.to_ints();
    let axes = axes_or_all(net, call, 3)?;
    let steps = call.list(net, 4, "steps")?.unwrap_or(vec![1; starts.len()]);
    ensure!(
        ends.len() == starts.len() && steps.len() == starts.len() && axes.len() >= starts.len(),
        "its starts, ends, axes and steps differ in length"
    );
    for (((start, end), step), axis) in starts.into_iter().zip(ends).zip(steps).zip(axes) {
        ensure!(step != 0, "a step is zero");
        let length = net[x].dims[axis] as i64;
        let [start, end] = [start, end].map(|at| if at < 0 { at + length } else { at });
        let stride = step.unsigned_abs() as usize;
        let kept = if step > 0 {
            (start.max(0)..end.min(length)).step_by(stride).collect()
        } else {
            let range = end.clamp(-1, length) + 1..=start.max(0).min(length - 1);
            range.rev().step_by(stride).collect()
        };
        x = net.take(x, axis, kept)?;
    }
    Ok(x)
}

pub fn split(net: &mut Net, call: &Call) -> Result<Vec<Id>> {
    let (x, axis) = call.operand_and_axis(net, 0)?;
    let length = net[x].dims[axis];
    let parts = call.node.outputs.len().max(1);
    let lengths = match call.list(net, 1, "split")? {
        Some(lengths) => sizes(&lengths)?,
        None => {
            let each = length.div_ceil(parts);
            (0..parts)
                .map(|part| each.min(length.saturating_sub(part * each)))
                .collect()
        }
    };
    ensure!(
        lengths.len() == parts && lengths.iter().sum::<usize>() == length,
        "cannot split a length of {length} into {lengths:?}"
    );
    let mut end = 0;
    let part = |length: usize| {
        end += length;
        net.slice(x, axis, end - length..end)
    };
    lengths.into_iter().map(part).collect()
}

/// `dims` without those at `axes`.
pub fn without(dims: &[usize], axes: &[usize]) -> Vec<usize> {
    let kept = (0..dims.len()).filter(|axis| !axes.contains(axis));
    kept.map(|axis| dims[axis]).collect()
}

fn squeeze(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let dims = net.dims(x);
    let axes = match call.list(net, 1, "axes")? {
        Some(axes) => places(&axes, dims.len())?,
        None => (0..dims.len()).filter(|&axis| dims[axis] == 1).collect(),
    };
    net.reshape(x, &without(&dims, &axes))
}

fn tile(net: &mut Net, call: &Call) -> Result<Id> {
    let mut x = call.input(0)?;
    let repeats = sizes(&call.required(net, 1, "repeats")?.to_ints())?;
    ensure!(
        repeats.len() == net.rank(x),
        "its repeats {repeats:?} do not fit its axes"
    );
    for (axis, repeats) in repeats.into_iter().enumerate() {
        let length = net[x].dims[axis];
        let total = checked_count(&[length * repeats])?;
        x = net.take(x, axis, (0..total).map(|at| (at % length) as i64).collect())?;
    }
    Ok(x)
}

fn transpose(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let order = match call.ints("perm") {
        Some(order) => places(&order, net.rank(x))?,
        None => (0..net.rank(x)).rev().collect(),
    };
    net.transpose(x, &order)
}

fn unsqueeze(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let mut dims = net.dims(x);
    let axes = call.list(net, 1, "axes")?.context("it lacks its axes")?;
    checked_count(&vec![1; axes.len()])?;
    let mut axes = places(&axes, dims.len() + axes.len())?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| dims.insert(axis, 1));
    net.reshape(x, &dims)
}
