//! Operators whose results are always known before a run.

use anyhow::{Context, Result, bail, ensure};

use super::Operator;
use super::call::{Call, sizes};
use crate::array::checked_count;
use crate::fold::require_room;
use crate::ir::{Id, Net};
use crate::view::count;
use crate::{Array, Kind};

pub const SHAPE_BY_VALUES: &str = "the shape of its result depends on the values of an input";

pub const OPERATORS: &[Operator<Id>] = &[
    ("Constant", constant),
    ("ConstantOfShape", constant_of_shape),
    ("NonZero", non_zero),
    ("Range", range),
    ("Shape", shape),
    ("Size", |net, call| {
        let size = net.count(call.input(0)?) as i64;
        Ok(net.constant(Array::of_ints(Kind::Int, &[], vec![size])))
    }),
];

fn constant(net: &mut Net, call: &Call) -> Result<Id> {
    ensure!(call.node.attributes.len() == 1, "it must have one value");
    let (name, value) = call
        .node
        .attributes
        .iter()
        .next()
        .context("it has no value")?;
    let array = match (name.as_str(), &value.tensor) {
        ("value", Some(tensor)) => tensor.clone(),
        ("value_float", _) => Array::filled(&[], value.float),
        ("value_floats", _) => Array::floats(&[value.floats.len()], value.floats.clone())?,
        ("value_int", _) => Array::ints(&[], vec![value.int])?,
        ("value_ints", _) => Array::ints(&[value.ints.len()], value.ints.clone())?,
        _ => bail!("its {name} is not supported"),
    };
    Ok(net.constant(array))
}

fn constant_of_shape(net: &mut Net, call: &Call) -> Result<Id> {
    let dims = sizes(&call.required(net, 0, "shape")?.to_ints())?;
    let value = call
        .attribute("value")
        .and_then(|value| value.tensor.clone());
    let value = net.constant(value.unwrap_or(Array::filled(&[], 0.0)));
    let value = net.reshape(value, &[])?;
    net.expand(value, &dims)
}

fn non_zero(net: &mut Net, call: &Call) -> Result<Id> {
    let x = net.array(call.input(0)?).context(SHAPE_BY_VALUES)?;
    let dims = x.dims();
    require_room(dims)?;
    let truths = x.cast(Kind::Bool).to_ints();
    let found: Vec<usize> = (0..truths.len()).filter(|&at| truths[at] != 0).collect();
    let result = [dims.len(), found.len()];
    require_room(&result)?;
    let along = |axis: usize| {
        let stride = count(&dims[axis + 1..]);
        found
            .iter()
            .map(move |at| (at / stride % dims[axis]) as i64)
    };
    let indices = (0..dims.len()).flat_map(along).collect();
    Ok(net.constant(Array::of_ints(Kind::Int, &result, indices)))
}

fn range(net: &mut Net, call: &Call) -> Result<Id> {
    let kind = net[call.input(0)?].kind;
    let number = |place, role| -> Result<f64> {
        let array = call.required(net, place, role)?;
        ensure!(array.view.count() == 1, "its {role} is no single number");
        Ok(match kind {
            Kind::Float => array.to_floats()[0].into(),
            _ => array.to_ints()[0] as f64,
        })
    };
    let (start, limit, delta) = (
        number(0, "start")?,
        number(1, "limit")?,
        number(2, "delta")?,
    );
    let dims = [((limit - start) / delta).ceil() as usize];
    let values = (0..checked_count(&dims)?).map(|at| start + at as f64 * delta);
    Ok(net.constant(match kind {
        Kind::Float => Array::of_floats(&dims, values.map(|x| x as f32).collect()),
        _ => Array::of_ints(Kind::Int, &dims, values.map(|x| x as i64).collect()),
    }))
}

fn shape(net: &mut Net, call: &Call) -> Result<Id> {
    let dims = net.dims(call.input(0)?);
    let rank = dims.len() as i64;
    let bound = |name, default| match call.int(name, default) {
        at if at < 0 => (at + rank).max(0) as usize,
        at => at.min(rank) as usize,
    };
    let kept = dims
        .get(bound("start", 0)..bound("end", rank))
        .unwrap_or_default();
    let values = kept.iter().map(|&size| size as i64).collect();
    Ok(net.constant(Array::of_ints(Kind::Int, &[kept.len()], values)))
}
