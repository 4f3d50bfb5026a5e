//! Finds GELU, SiLU and their like in any spelling, by the values that a run of smooth ops gives.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use crate::ir::{Function, Id, Net, Op, Pair};

/// GELU through `tanh` takes ten.
const MAX_OPS: usize = 16;
/// Far below the 5e-4 by which the two GELUs differ, and above what constants of seven digits cause.
const TOLERANCE: f64 = 5e-6;

/// A gate that is flatter cannot be told from a straight line.
const MIN_GATE: f32 = 0.5;

pub fn rule(net: &mut Net, result: Id) -> Option<Result<Id>> {
    // Walks back, the latest first, and tries each tensor through which all paths go.
    let mut open = BTreeSet::from([result]);
    let mut ops = Vec::new();
    while ops.len() < MAX_OPS {
        let op = open.pop_last()?;
        if !is_smooth(net, op) || net[op].dims != net[result].dims {
            return None;
        }
        ops.insert(0, op);
        open.extend(net[op].inputs.iter().filter(|&&x| net.scalar(x).is_none()));
        if let (1, Some(&x)) = (open.len(), open.first())
            && ops.len() > 1
            && net[x].dims == net[result].dims
            && let Some(function) = identify(|at| evaluate(net, &ops, x, at))
        {
            return Some(net.function(function, x));
        }
    }
    None
}

fn is_smooth(net: &Net, x: Id) -> bool {
    matches!(
        net[x].op,
        Op::Pair(Pair::Add | Pair::Sub | Pair::Mul | Pair::Div)
            | Op::Function(Function::Erf | Function::Tanh | Function::Sigmoid | Function::Exp)
    )
}

/// What the last of `ops` gives where `x` is `at`.
fn evaluate(net: &Net, ops: &[Id], x: Id, at: f64) -> f64 {
    let mut values = HashMap::from([(x, at)]);
    let mut last = at;
    for &op in ops {
        let operand = |place: usize| {
            let input = net[op].inputs[place];
            net.scalar(input).map_or_else(|| values[&input], f64::from)
        };
        last = match net[op].op {
            Op::Pair(pair) => pair.apply(operand(0), operand(1)),
            Op::Function(function) => function.apply(operand(0)),
            _ => f64::NAN,
        };
        values.insert(op, last);
    }
    last
}

fn identify(f: impl Fn(f64) -> f64) -> Option<Function> {
    let agrees = |function: &Function| {
        let mut probes = (-40..=40).map(|step| f64::from(step * i32::abs(step)) / 50.0);
        probes.all(|x| (f(x) - function.apply(x)).abs() <= TOLERANCE * x.abs().max(1.0))
    };
    // The gate of `x sigmoid(linear x)` gives its factor away at any one point.
    let linear = -(1.0 / f(1.0) - 1.0).ln() as f32;
    let fitted = (linear >= MIN_GATE && linear.is_finite())
        .then_some(Function::Gated { linear, cubic: 0.0 });
    let known = [Function::Gelu, Function::GELU_TANH, Function::SILU];
    known.into_iter().chain(fitted).find(agrees)
}
