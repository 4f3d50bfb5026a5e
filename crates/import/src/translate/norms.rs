//! Norms. Each becomes a bare norm, a product and a sum, which the pass `affine` joins again where they are constant.

use anyhow::{Result, ensure};

use super::Operator;
use super::call::Call;
use crate::ir::{Function, Id, Net, Pair, Reduction};
use crate::view::count;

pub const OPERATORS: &[Operator<Id>] = &[
    ("BatchNormalization", batch_norm),
    ("GroupNormalization", |net, call| {
        ensure!(call.opset >= 21, "it needs opset 21 or later");
        group_norm(net, call, Some(call.positive("num_groups", 0)?))
    }),
    ("InstanceNormalization", |net, call| {
        group_norm(net, call, None)
    }),
    ("RMSNormalization", |net, call| last_axes(net, call, false)),
];

fn epsilon(call: &Call) -> f32 {
    call.float("epsilon", 1e-5)
}

/// A value for each channel of `x`, in a shape that broadcasts with it.
pub fn by_channel(net: &mut Net, values: Id, x: Id) -> Result<Id> {
    ensure!(net.rank(x) >= 2, "its operand has no channels");
    let mut dims = vec![1; net.rank(x) - 1];
    dims[0] = net[x].dims[1];
    net.reshape(values, &dims)
}

fn scale_and_shift_channels(net: &mut Net, x: Id, scale: Id, shift: Id) -> Result<Id> {
    let (scale, shift) = (by_channel(net, scale, x)?, by_channel(net, shift, x)?);
    let scaled = net.pair(Pair::Mul, x, scale)?;
    net.pair(Pair::Add, scaled, shift)
}

fn batch_norm(net: &mut Net, call: &Call) -> Result<Id> {
    ensure!(
        !call.flag("training_mode"),
        "it is in training mode; call eval() before the export"
    );
    let variance = net.with(Pair::Add, call.input(4)?, epsilon(call))?;
    let deviation = net.function(Function::Sqrt, variance)?;
    let scale = net.pair(Pair::Div, call.input(1)?, deviation)?;
    let mean = net.pair(Pair::Mul, call.input(3)?, scale)?;
    let shift = net.pair(Pair::Sub, call.input(2)?, mean)?;
    scale_and_shift_channels(net, call.input(0)?, scale, shift)
}

/// Without `groups`, each channel is one.
fn group_norm(net: &mut Net, call: &Call, groups: Option<usize>) -> Result<Id> {
    let x = call.input(0)?;
    let dims = net.dims(x);
    ensure!(dims.len() >= 2, "its operand has no channels");
    net.require_elements(x)?;
    let groups = groups.unwrap_or(dims[1]);
    ensure!(
        dims[1].is_multiple_of(groups),
        "{} channels form no {groups} groups",
        dims[1]
    );
    let grouped = net.reshape(x, &[dims[0], groups, count(&dims[1..]) / groups])?;
    let normed = net.norm(grouped, &[2], true, epsilon(call))?;
    let normed = net.reshape(normed, &dims)?;
    scale_and_shift_channels(net, normed, call.input(1)?, call.input(2)?)
}

fn last_axes(net: &mut Net, call: &Call, centred: bool) -> Result<Id> {
    let (x, first) = call.operand_and_axis(net, -1)?;
    let axes: Vec<usize> = (first..net.rank(x)).collect();
    let normed = net.norm(x, &axes, centred, epsilon(call))?;
    let scaled = net.pair(Pair::Mul, normed, call.input(1)?)?;
    call.optional(2)
        .map_or(Ok(scaled), |bias| net.pair(Pair::Add, scaled, bias))
}

/// Its result, then the mean and the inverse of the deviation, which cost nothing unless they are read.
pub fn layer_norm(net: &mut Net, call: &Call) -> Result<Vec<Id>> {
    let result = last_axes(net, call, true)?;
    if call.node.outputs.len() == 1 {
        return Ok(vec![result]);
    }
    let (x, first) = call.operand_and_axis(net, -1)?;
    let axes: Vec<usize> = (first..net.rank(x)).collect();
    let mean = net.reduce(Reduction::Mean, x, &axes)?;
    let centred = net.pair(Pair::Sub, x, mean)?;
    let squares = net.pair(Pair::Mul, centred, centred)?;
    let variance = net.reduce(Reduction::Mean, squares, &axes)?;
    let variance = net.with(Pair::Add, variance, epsilon(call))?;
    let deviation = net.function(Function::Sqrt, variance)?;
    Ok(vec![result, mean, net.reciprocal(deviation)?])
}
