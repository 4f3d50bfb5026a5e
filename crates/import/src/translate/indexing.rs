//! Operators that read and write elements by their indices.

use anyhow::{Result, bail, ensure};
use lensing_graph::Corners;

use super::Operator;
use super::call::{Call, place, sizes};
use super::shapes::{image_dims, regroup, without};
use crate::fold::require_room;
use crate::ir::{Axis, Id, Net, Op, Pair};
use crate::view::{View, count};
use crate::{Array, Kind};

pub const OPERATORS: &[Operator<Id>] = &[
    ("Gather", |net, call| {
        let (x, axis) = call.operand_and_axis(net, 0)?;
        gather_along(net, x, axis, call.input(1)?)
    }),
    ("GatherElements", gather_elements),
    ("GatherND", gather_nd),
    ("GridSample", grid_sample),
    ("ScatterElements", scatter_elements),
    ("ScatterND", scatter_nd),
    ("Trilu", triangle),
];

fn from_start(indices: &Array, length: usize) -> Result<Vec<i64>> {
    require_room(indices.dims())?;
    let indices = indices.to_ints().into_iter();
    indices
        .map(|index| Ok(place(index, length)? as i64))
        .collect()
}

/// The same for indices that depend on an input.
fn wrapped(net: &mut Net, indices: Id, length: usize) -> Result<Id> {
    let ranking = &net[net.moves_to(indices).0];
    if let Op::TopK { indices: true } = ranking.op
        && net[ranking.inputs[0]].dims.last() <= Some(&length)
    {
        return Ok(indices);
    }
    let module = net.module.clone();
    net.indices.push((Axis { length, module }, indices));
    let zero = net.number(0.0);
    let is_negative = net.pair(Pair::Greater, zero, indices)?;
    let is_negative = net.cast(is_negative, Kind::Int)?;
    let shift = net.with(Pair::Mul, is_negative, length as f32)?;
    net.pair(Pair::Add, indices, shift)
}

/// The rows of `table` that `indices` lists, which depend on an input.
fn take_rows(net: &mut Net, table: Id, indices: Id) -> Result<Id> {
    net.require_elements(table)?;
    ensure!(
        net[table].dims[0] <= 1 << 24,
        "it chooses among more than 2^24 places"
    );
    let dims = [net.count(indices), net[table].dims[1]];
    let indices = net.reshape(indices, &dims[..1])?;
    net.add(Op::TakeRows, &[table, indices], &dims, net[table].kind)
}

pub fn gather_along(net: &mut Net, x: Id, axis: usize, indices: Id) -> Result<Id> {
    let dims = net.dims(x);
    let result = [&dims[..axis], &net[indices].dims, &dims[axis + 1..]].concat();
    if let Some(indices) = net.array(indices) {
        let taken = net.take(x, axis, from_start(indices, dims[axis])?)?;
        return net.reshape(taken, &result);
    }
    let (outer, length, inner) = (count(&dims[..axis]), dims[axis], count(&dims[axis + 1..]));
    let table = regroup(
        net,
        x,
        &[outer, length, inner],
        &[1, 0, 2],
        &[length, outer * inner],
    )?;
    let indices = wrapped(net, indices, length)?;
    let rows = take_rows(net, table, indices)?;
    regroup(
        net,
        rows,
        &[net.count(indices), outer, inner],
        &[1, 0, 2],
        &result,
    )
}

/// For each of `indices`, the element of a tensor of `dims` that is at its place on every axis but `axis`, and first on that.
fn lines(dims: &[usize], indices: &[usize], axis: usize) -> Result<Vec<i64>> {
    let fits = |at: usize| at == axis || indices[at] <= dims[at];
    ensure!(
        indices.len() == dims.len() && (0..dims.len()).all(fits) && count(dims) > 0,
        "the indices {indices:?} do not fit {dims:?}"
    );
    require_room(indices)?;
    let mut view = View::contiguous(dims);
    for (at, &length) in indices.iter().enumerate() {
        let places: Vec<i64> = (0..length as i64)
            .map(|place| place * i64::from(at != axis))
            .collect();
        view = view.take(at, &places);
    }
    Ok(view.offsets.to_vec())
}

/// The elements of a tensor of `dims` that GatherElements' `indices` name.
fn elements(dims: &[usize], indices: &Array, axis: usize) -> Result<Vec<i64>> {
    let stride = count(&dims[axis + 1..]) as i64;
    let pairs = lines(dims, indices.dims(), axis)?
        .into_iter()
        .zip(from_start(indices, dims[axis])?);
    Ok(pairs.map(|(line, index)| line + index * stride).collect())
}

fn gather_elements(net: &mut Net, call: &Call) -> Result<Id> {
    let (x, axis) = call.operand_and_axis(net, 0)?;
    let mut indices = call.input(1)?;
    let (mut dims, result) = (net.dims(x), net.dims(indices));
    if let Some(indices) = net.array(indices) {
        return net.pick(x, &result, elements(&dims, indices, axis)?);
    }
    // Where the indices only repeat along the last axis, whole rows move.
    let last = dims.len() - 1;
    let (root, chain) = net.moves_to(indices);
    let view = net.view_of(root, &chain).compact();
    let mut width = 1;
    if axis < last && view.dims.get(last) == Some(&1) && result[last] == dims[last] {
        indices = net.slice(indices, last, 0..1)?;
        width = std::mem::replace(&mut dims[last], 1);
    }
    let lines = lines(&dims, &net[indices].dims, axis)?;
    let lines = net.constant(Array::of_ints(Kind::Int, &net.dims(indices), lines));
    let indices = wrapped(net, indices, dims[axis])?;
    let steps = net.with(Pair::Mul, indices, count(&dims[axis + 1..]) as f32)?;
    let rows = net.pair(Pair::Add, steps, lines)?;
    let table = net.reshape(x, &[count(&dims), width])?;
    let taken = take_rows(net, table, rows)?;
    net.reshape(taken, &result)
}

/// How many leading axes of `dims` the tuples of `indices` cover, with `batches` of their own, and the place of each
/// tuple when those axes count as one.
fn tuples(dims: &[usize], indices: &Array, batches: usize) -> Result<(usize, Vec<i64>)> {
    let own = indices.dims();
    let length = own.last().copied().unwrap_or(0);
    ensure!(
        length > 0
            && batches < own.len()
            && batches + length <= dims.len()
            && own[..batches] == dims[..batches],
        "the indices {own:?} do not fit {dims:?}"
    );
    let each = count(&own[batches..own.len() - 1]);
    let flat = |(at, tuple): (usize, &[i64])| {
        let mut pairs = tuple.iter().zip(&dims[batches..]);
        pairs.try_fold((at / each) as i64, |flat, (&index, &length)| {
            Ok(flat * length as i64 + place(index, length)? as i64)
        })
    };
    let places = indices
        .to_ints()
        .chunks(length)
        .enumerate()
        .map(flat)
        .collect::<Result<_>>()?;
    Ok((batches + length, places))
}

fn gather_nd(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let dims = net.dims(x);
    let indices = call.required(net, 1, "indices")?;
    let (covered, places) = tuples(&dims, &indices, sizes(&[call.int("batch_dims", 0)])?[0])?;
    let table = net.reshape(x, &[&[count(&dims[..covered])], &dims[covered..]].concat())?;
    let taken = net.take(table, 0, places)?;
    let leading = without(indices.dims(), &[indices.dims().len() - 1]);
    net.reshape(taken, &[&leading, &dims[covered..]].concat())
}

/// The first operand as rows of `row` each, with those at `places` replaced by the rows of the third.
fn scatter(net: &mut Net, call: &Call, row: &[usize], places: Vec<i64>) -> Result<Id> {
    let reduction = call.text("reduction", "none");
    ensure!(
        reduction == "none",
        "the reduction {reduction:?} is not supported"
    );
    let x = call.input(0)?;
    let rows = net.count(x) / count(row).max(1);
    let old = net.reshape(x, &[&[rows], row].concat())?;
    let new = net.reshape(call.input(2)?, &[&[places.len()], row].concat())?;
    net.require_elements(x)?;
    let mut sources: Vec<i64> = (0..rows as i64).collect();
    for (at, place) in places.into_iter().enumerate() {
        sources[place as usize] = (rows + at) as i64;
    }
    let both = net.concat(0, &[old, new])?;
    let result = net.take(both, 0, sources)?;
    net.reshape(result, &net.dims(x))
}

fn scatter_elements(net: &mut Net, call: &Call) -> Result<Id> {
    let (x, axis) = call.operand_and_axis(net, 0)?;
    let places = elements(&net[x].dims, &call.required(net, 1, "indices")?, axis)?;
    scatter(net, call, &[], places)
}

fn scatter_nd(net: &mut Net, call: &Call) -> Result<Id> {
    let dims = net.dims(call.input(0)?);
    let (covered, places) = tuples(&dims, &call.required(net, 1, "indices")?, 0)?;
    scatter(net, call, &dims[covered..], places)
}

fn grid_sample(net: &mut Net, call: &Call) -> Result<Id> {
    let (x, points) = (call.input(0)?, call.input(1)?);
    match (
        call.text("mode", "linear"),
        call.text("padding_mode", "zeros"),
    ) {
        ("linear" | "bilinear", "zeros") => {}
        (mode, padding) => bail!("the mode {mode:?} with the padding {padding:?} is not supported"),
    }
    let [images, channels, ..] = image_dims(net, x)?;
    let [batch, height, width, pair] = image_dims(net, points)?;
    ensure!(
        batch == images && pair == 2,
        "its points do not fit its images"
    );
    net.require_elements(x)?;
    let corners = if call.flag("align_corners") {
        Corners::Aligned
    } else {
        Corners::Outer
    };
    let dims = [images, channels, height, width];
    net.add(Op::GridSample(corners), &[x, points], &dims, Kind::Float)
}

/// Whether each key lies from `least` to `most` places after each query.
pub fn band(net: &mut Net, [queries, keys]: [usize; 2], least: i64, most: i64) -> Result<Id> {
    require_room(&[queries, keys])?;
    let lead = |at: usize| (at % keys) as i64 - (at / keys) as i64;
    let truths = (0..queries * keys).map(|at| (least..=most).contains(&lead(at)));
    Ok(net.constant(Array::bools(&[queries, keys], truths.collect())?))
}

fn triangle(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let [.., rows, cols] = net[x].dims[..] else {
        bail!("its operand is no matrix");
    };
    let diagonal = call.fixed_number(net, 1, "diagonal")?.unwrap_or(0.0) as i64;
    let is_kept = match call.int("upper", 1) {
        0 => band(net, [rows, cols], i64::MIN, diagonal)?,
        _ => band(net, [rows, cols], diagonal, i64::MAX)?,
    };
    let zero = net.constant(Array::filled(&[], 0.0).cast(net[x].kind));
    net.select(is_kept, x, zero)
}
