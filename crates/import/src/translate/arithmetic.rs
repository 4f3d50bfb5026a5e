//! Element-wise operators.

use anyhow::{Context, Result, bail, ensure};

use super::Operator;
use super::call::Call;
use crate::fold::zip;
use crate::ir::{Function, Id, Net, Op, Pair, broadcast};
use crate::onnx::number;
use crate::{Array, Kind};

const RELU: Function = Function::Clamp(0.0, f32::INFINITY);

pub const OPERATORS: &[Operator<Id>] = &[
    ("Abs", |net, call| {
        net.function(Function::Abs, call.input(0)?)
    }),
    ("Add", |net, call| of_all(net, call, Pair::Add)),
    ("And", |net, call| of_all(net, call, Pair::Min)),
    ("Cast", |net, call| {
        net.cast(call.input(0)?, number(call.int("to", 0))?.kind())
    }),
    ("CastLike", |net, call| {
        net.cast(call.input(0)?, net[call.input(1)?].kind)
    }),
    ("Ceil", ceil),
    ("Clip", clip),
    ("Cos", |net, call| {
        net.function(Function::Cos, call.input(0)?)
    }),
    ("Div", |net, call| of_all(net, call, Pair::Div)),
    ("Elu", elu),
    ("Equal", |net, call| of_all(net, call, Pair::Equal)),
    ("Erf", |net, call| {
        net.function(Function::Erf, call.input(0)?)
    }),
    ("Exp", |net, call| {
        net.function(Function::Exp, call.input(0)?)
    }),
    ("Floor", |net, call| {
        net.function(Function::Floor, call.input(0)?)
    }),
    ("Gelu", gelu),
    ("Greater", |net, call| greater(net, call, [0, 1], false)),
    ("GreaterOrEqual", |net, call| {
        greater(net, call, [1, 0], true)
    }),
    ("HardSigmoid", |net, call| {
        hard_sigmoid(
            net,
            call.input(0)?,
            call.float("alpha", 0.2),
            call.float("beta", 0.5),
        )
    }),
    ("HardSwish", |net, call| {
        let gate = hard_sigmoid(net, call.input(0)?, 1.0 / 6.0, 0.5)?;
        net.pair(Pair::Mul, call.input(0)?, gate)
    }),
    ("IsNaN", is_nan),
    ("LeakyRelu", |net, call| {
        let slope = net.number(call.float("alpha", 0.01));
        leaky(net, call.input(0)?, slope)
    }),
    ("Less", |net, call| greater(net, call, [1, 0], false)),
    ("LessOrEqual", |net, call| greater(net, call, [0, 1], true)),
    ("Log", |net, call| {
        net.function(Function::Log, call.input(0)?)
    }),
    ("Max", |net, call| of_all(net, call, Pair::Max)),
    ("Min", |net, call| of_all(net, call, Pair::Min)),
    ("Mish", |net, call| {
        let soft = softplus(net, call.input(0)?)?;
        let gate = net.function(Function::Tanh, soft)?;
        net.pair(Pair::Mul, call.input(0)?, gate)
    }),
    ("Mod", modulo),
    ("Mul", |net, call| of_all(net, call, Pair::Mul)),
    ("Neg", |net, call| net.with(Pair::Mul, call.input(0)?, -1.0)),
    ("Not", |net, call| net.not(call.input(0)?)),
    ("Or", |net, call| of_all(net, call, Pair::Max)),
    ("PRelu", |net, call| {
        leaky(net, call.input(0)?, call.input(1)?)
    }),
    ("Pow", power),
    ("Reciprocal", |net, call| net.reciprocal(call.input(0)?)),
    ("Relu", |net, call| net.function(RELU, call.input(0)?)),
    ("Round", round),
    ("Sigmoid", |net, call| {
        net.function(Function::Sigmoid, call.input(0)?)
    }),
    ("Sign", sign),
    ("Sin", |net, call| {
        net.function(Function::Sin, call.input(0)?)
    }),
    ("Softplus", |net, call| softplus(net, call.input(0)?)),
    ("Sqrt", |net, call| {
        net.function(Function::Sqrt, call.input(0)?)
    }),
    ("Sub", |net, call| of_all(net, call, Pair::Sub)),
    ("Sum", |net, call| of_all(net, call, Pair::Add)),
    ("Swish", |net, call| {
        let linear = call.float("alpha", 1.0);
        net.function(Function::Gated { linear, cubic: 0.0 }, call.input(0)?)
    }),
    ("Tanh", |net, call| {
        net.function(Function::Tanh, call.input(0)?)
    }),
    ("Where", |net, call| {
        net.select(call.input(0)?, call.input(1)?, call.input(2)?)
    }),
    ("Xor", |net, call| {
        let same = of_all(net, call, Pair::Equal)?;
        net.not(same)
    }),
];

fn of_all(net: &mut Net, call: &Call, pair: Pair) -> Result<Id> {
    let operands = call.all()?;
    let mut rest = operands[1..].iter();
    rest.try_fold(operands[0], |a, &b| net.pair(pair, a, b))
}

fn greater(net: &mut Net, call: &Call, [a, b]: [usize; 2], is_negated: bool) -> Result<Id> {
    let result = net.pair(Pair::Greater, call.input(a)?, call.input(b)?)?;
    if is_negated {
        net.not(result)
    } else {
        Ok(result)
    }
}

fn ceil(net: &mut Net, call: &Call) -> Result<Id> {
    let negated = net.with(Pair::Mul, call.input(0)?, -1.0)?;
    let floor = net.function(Function::Floor, negated)?;
    net.with(Pair::Mul, floor, -1.0)
}

fn clip(net: &mut Net, call: &Call) -> Result<Id> {
    let mut x = call.input(0)?;
    let bound = |place, none| call.optional(place).map_or(Some(none), |x| net.scalar(x));
    if let (Some(min), Some(max)) = (bound(1, f32::NEG_INFINITY), bound(2, f32::INFINITY))
        && min <= max
    {
        return net.function(Function::Clamp(min, max), x);
    }
    for (place, pair) in [(1, Pair::Max), (2, Pair::Min)] {
        if let Some(bound) = call.optional(place) {
            x = net.pair(pair, x, bound)?;
        }
    }
    Ok(x)
}

fn elu(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let alpha = call.float("alpha", 1.0);
    let negative = net.function(Function::Clamp(f32::NEG_INFINITY, 0.0), x)?;
    let curve = net.function(Function::Exp, negative)?;
    let curve = net.affine(curve, alpha, -alpha)?;
    let positive = net.function(RELU, x)?;
    net.pair(Pair::Add, positive, curve)
}

fn gelu(net: &mut Net, call: &Call) -> Result<Id> {
    let function = match call.text("approximate", "none") {
        "none" => Function::Gelu,
        "tanh" => Function::GELU_TANH,
        other => bail!("the approximation {other:?} is unknown"),
    };
    net.function(function, call.input(0)?)
}

fn hard_sigmoid(net: &mut Net, x: Id, scale: f32, offset: f32) -> Result<Id> {
    let line = net.affine(x, scale, offset)?;
    net.function(Function::Clamp(0.0, 1.0), line)
}

fn is_nan(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let is_softmax = matches!(net[x].op, Op::Softmax { .. });
    ensure!(
        is_softmax || net.array(x).is_some(),
        "it can only guard a softmax"
    );
    net.function(Function::IsNan, x)
}

fn leaky(net: &mut Net, x: Id, slope: Id) -> Result<Id> {
    let positive = net.function(RELU, x)?;
    let negative = net.function(Function::Clamp(f32::NEG_INFINITY, 0.0), x)?;
    let sloped = net.pair(Pair::Mul, negative, slope)?;
    net.pair(Pair::Add, sloped, positive)
}

fn modulo(net: &mut Net, call: &Call) -> Result<Id> {
    let (a, b) = (
        call.required(net, 0, "dividend")?,
        call.required(net, 1, "divisor")?,
    );
    // The result has the sign of the divisor, unless it is C's.
    let is_c = call.flag("fmod");
    let floats = |a: f32, b: f32| match a % b {
        0.0 if !is_c => 0f32.copysign(b),
        rest if !is_c && (rest < 0.0) != (b < 0.0) => rest + b,
        rest => rest,
    };
    let ints = |a: i64, b: i64| match a.checked_rem(b)? {
        rest if !is_c && rest != 0 && (rest < 0) != (b < 0) => Some(rest + b),
        rest => Some(rest),
    };
    Ok(net.constant(zip(&a, &b, floats, ints)?))
}

fn power(net: &mut Net, call: &Call) -> Result<Id> {
    /// A whole power is a run of products, since its base may be negative.
    const MAX_PRODUCTS: f32 = 16.0;
    let (base, exponent) = (call.input(0)?, call.input(1)?);
    if let (Some(a), Some(b)) = (net.array(base), net.array(exponent)) {
        let ints = |a: i64, b: i64| a.checked_pow(b.try_into().ok()?);
        let powers = zip(a, b, f32::powf, ints)?.cast(a.kind());
        return Ok(net.constant(powers));
    }
    ensure!(
        net[base].kind == Kind::Float,
        "its base is an integer that depends on an input"
    );
    let dims = broadcast(&net[base].dims, &net[exponent].dims)?;
    let through_log = |net: &mut Net| {
        let log = net.function(Function::Log, base)?;
        let product = net.pair(Pair::Mul, log, exponent)?;
        net.function(Function::Exp, product)
    };
    let is_positive = |base: &Array| base.compact().to_floats().iter().all(|&x| x > 0.0);
    if net.array(base).is_some_and(is_positive) {
        return through_log(net);
    }
    let value = net.scalar(exponent);
    let value = value.context("it needs one constant exponent, or a constant positive base")?;
    let positive = match value.abs() {
        0.0 => net.number(1.0),
        0.5 => net.function(Function::Sqrt, base)?,
        size if size.fract() != 0.0 => return through_log(net),
        size if size <= MAX_PRODUCTS => {
            (1..size as usize).try_fold(base, |x, _| net.pair(Pair::Mul, x, base))?
        }
        _ => bail!("a whole exponent may be {MAX_PRODUCTS} at most"),
    };
    let result = if value < 0.0 {
        net.reciprocal(positive)?
    } else {
        positive
    };
    net.expand(result, &dims)
}

/// To the nearest whole number, and from halfway to the even one.
fn round(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let floor = net.function(Function::Floor, x)?;
    let rest = net.pair(Pair::Sub, x, floor)?;
    let half = net.with(Pair::Mul, floor, 0.5)?;
    let whole_half = net.function(Function::Floor, half)?;
    let is_odd = net.pair(Pair::Greater, half, whole_half)?;
    let is_halfway = net.with(Pair::Equal, rest, 0.5)?;
    let is_beyond = net.with(Pair::Greater, rest, 0.5)?;
    let goes_up = net.select(is_halfway, is_odd, is_beyond)?;
    net.pair(Pair::Add, floor, goes_up)
}

fn sign(net: &mut Net, call: &Call) -> Result<Id> {
    let x = call.input(0)?;
    let zero = net.number(0.0);
    let above = net.pair(Pair::Greater, x, zero)?;
    let below = net.pair(Pair::Greater, zero, x)?;
    let above = net.cast(above, net[x].kind)?;
    net.pair(Pair::Sub, above, below)
}

/// `max(x, 0) + ln(1 + exp(-|x|))`, which cannot overflow.
fn softplus(net: &mut Net, x: Id) -> Result<Id> {
    let size = net.function(Function::Abs, x)?;
    let negated = net.with(Pair::Mul, size, -1.0)?;
    let small = net.function(Function::Exp, negated)?;
    let sum = net.with(Pair::Add, small, 1.0)?;
    let curve = net.function(Function::Log, sum)?;
    let positive = net.function(RELU, x)?;
    net.pair(Pair::Add, curve, positive)
}
