//! Operators that sum, rank or weigh along axes.

use anyhow::{Context, Result, ensure};

use super::Operator;
use super::call::{Call, place, sizes};
use super::indexing::band;
use super::shapes::{axes_or_all, without};
use crate::ir::{Function, Id, Net, Op, Pair, Reduction};
use crate::{Kind, fold};

pub const OPERATORS: &[Operator<Id>] = &[
    ("ArgMax", |net, call| arg_max(net, call, 1.0)),
    ("ArgMin", |net, call| arg_max(net, call, -1.0)),
    ("CumSum", cumulative_sum),
    ("GlobalAveragePool", |net, call| {
        over_pixels(net, call, Reduction::Mean)
    }),
    ("GlobalMaxPool", |net, call| {
        over_pixels(net, call, Reduction::Max)
    }),
    ("LogSoftmax", log_softmax),
    ("ReduceL1", |net, call| {
        reduce(net, call, |net, x, axes| {
            let sizes = net.function(Function::Abs, x)?;
            net.reduce(Reduction::Sum, sizes, axes)
        })
    }),
    ("ReduceL2", |net, call| reduce(net, call, length)),
    ("ReduceMax", |net, call| {
        reduce(net, call, |net, x, axes| {
            net.reduce(Reduction::Max, x, axes)
        })
    }),
    ("ReduceMean", |net, call| {
        reduce(net, call, |net, x, axes| {
            net.reduce(Reduction::Mean, x, axes)
        })
    }),
    ("ReduceMin", |net, call| reduce(net, call, minimum)),
    ("ReduceProd", |net, call| reduce(net, call, product)),
    ("ReduceSum", |net, call| {
        reduce(net, call, |net, x, axes| {
            net.reduce(Reduction::Sum, x, axes)
        })
    }),
    ("ReduceSumSquare", |net, call| {
        reduce(net, call, sum_of_squares)
    }),
    ("Softmax", |net, call| {
        let (x, axis) = call.operand_and_axis(net, -1)?;
        net.along(x, axis, |net, x| net.softmax(x, false))
    }),
];

fn reduce(
    net: &mut Net,
    call: &Call,
    build: fn(&mut Net, Id, &[usize]) -> Result<Id>,
) -> Result<Id> {
    let x = call.input(0)?;
    let mut axes = axes_or_all(net, call, 1)?;
    if call
        .list(net, 1, "axes")?
        .is_none_or(|axes| axes.is_empty())
    {
        let end = if call.flag("noop_with_empty_axes") {
            0
        } else {
            net.rank(x)
        };
        axes = (0..end).collect();
    }
    let reduced = build(net, x, &axes)?;
    drop_axes(net, call, reduced, &axes)
}

fn drop_axes(net: &mut Net, call: &Call, x: Id, axes: &[usize]) -> Result<Id> {
    match call.int("keepdims", 1) {
        0 => net.reshape(x, &without(&net[x].dims, axes)),
        _ => Ok(x),
    }
}

fn sum_of_squares(net: &mut Net, x: Id, axes: &[usize]) -> Result<Id> {
    let squares = net.pair(Pair::Mul, x, x)?;
    net.reduce(Reduction::Sum, squares, axes)
}

fn length(net: &mut Net, x: Id, axes: &[usize]) -> Result<Id> {
    let sum = sum_of_squares(net, x, axes)?;
    net.function(Function::Sqrt, sum)
}

fn minimum(net: &mut Net, x: Id, axes: &[usize]) -> Result<Id> {
    let flip = |net: &mut Net, x: Id| match net[x].kind {
        Kind::Bool => net.not(x),
        _ => net.with(Pair::Mul, x, -1.0),
    };
    let flipped = flip(net, x)?;
    let largest = net.reduce(Reduction::Max, flipped, axes)?;
    flip(net, largest)
}

fn product(net: &mut Net, x: Id, axes: &[usize]) -> Result<Id> {
    net.require_elements(x)?;
    let factors = net
        .array(x)
        .context("it can only multiply constants, such as a shape")?;
    Ok(net.constant(fold::reduce(Pair::Mul, factors, axes)?))
}

fn over_pixels(net: &mut Net, call: &Call, reduction: Reduction) -> Result<Id> {
    let x = call.input(0)?;
    net.reduce(reduction, x, &(2..net.rank(x)).collect::<Vec<_>>())
}

fn log_softmax(net: &mut Net, call: &Call) -> Result<Id> {
    let (x, axis) = call.operand_and_axis(net, -1)?;
    let largest = net.reduce(Reduction::Max, x, &[axis])?;
    let shifted = net.pair(Pair::Sub, x, largest)?;
    let weights = net.function(Function::Exp, shifted)?;
    let total = net.reduce(Reduction::Sum, weights, &[axis])?;
    let log = net.function(Function::Log, total)?;
    net.pair(Pair::Sub, shifted, log)
}

/// A product with a triangle of ones.
fn cumulative_sum(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let axis = call
        .fixed_number(net, 1, "axis")?
        .context("it lacks its axis")?;
    let axis = place(axis as i64, net.rank(x))?;
    let square = [net[x].dims[axis]; 2];
    let gap = i64::from(call.flag("exclusive"));
    let ones = if call.flag("reverse") {
        band(net, square, i64::MIN, -gap)?
    } else {
        band(net, square, gap, i64::MAX)?
    };
    net.along(x, axis, |net, x| net.matmul(x, ones))
}

/// The `k` largest of `x * sign` along `axis`, or their places.
fn ranked(net: &mut Net, x: Id, axis: usize, k: usize, sign: f32, indices: bool) -> Result<Id> {
    ensure!(
        k <= net[x].dims[axis],
        "its operand {:?} has no {k} values",
        net[x].dims
    );
    let x = net.with(Pair::Mul, x, sign)?;
    net.along(x, axis, |net, x| {
        let mut dims = net.dims(x);
        dims[net.rank(x) - 1] = k;
        let kind = if indices { Kind::Int } else { net[x].kind };
        let found = net.add(Op::TopK { indices }, &[x], &dims, kind)?;
        net.with(Pair::Mul, found, if indices { 1.0 } else { sign })
    })
}

fn arg_max(net: &mut Net, call: &Call, sign: f32) -> Result<Id> {
    let (mut x, axis) = call.operand_and_axis(net, 0)?;
    let length = net[x].dims[axis] as i64;
    let from_the_end = call.flag("select_last_index");
    if from_the_end {
        x = net.take(x, axis, (0..length).rev().collect())?;
    }
    let mut found = ranked(net, x, axis, 1, sign, true)?;
    if from_the_end {
        found = net.affine(found, -1.0, (length - 1) as f32)?;
    }
    drop_axes(net, call, found, &[axis])
}

pub fn top_k(net: &mut Net, call: &Call) -> Result<Vec<Id>> {
    let (x, axis) = call.operand_and_axis(net, -1)?;
    let k = call.fixed_number(net, 1, "k")?.context("it lacks its k")?;
    let k = sizes(&[k as i64])?[0];
    let sign = if call.int("largest", 1) == 0 {
        -1.0
    } else {
        1.0
    };
    let results = [false, true].map(|indices| ranked(net, x, axis, k, sign, indices));
    results.into_iter().collect()
}
