//! Finds layer norm, RMS norm and `F.normalize`, along any axes.

use anyhow::Result;

use crate::ir::{Function, Id, Move, Net, Op, Pair, Reduction};

/// A least length that only keeps zeros from being divided by zero.
const MAX_FLOOR: f32 = 1e-10;

pub fn rule(net: &mut Net, result: Id) -> Option<Result<Id>> {
    let (deviation, root) = quotient(net, result)?;
    let (total, epsilon) = under_root(net, root)?;
    let Op::Reduce(reduction @ (Reduction::Mean | Reduction::Sum), axes) = net[total].op.clone()
    else {
        return None;
    };
    let squared = net.operands(net[total].inputs[0], Pair::Mul)?;
    if !squared.iter().all(|&x| is_same(net, x, deviation))
        || net[deviation].dims != net[result].dims
    {
        return None;
    }
    let uncentred = net.operands(deviation, Pair::Sub).and_then(|[x, mean]| {
        let is_mean = matches!(&net[mean].op, Op::Reduce(Reduction::Mean, over) if *over == axes);
        (is_mean && net[mean].inputs == [x]).then_some(x)
    });
    let terms = match reduction {
        Reduction::Sum => (net.count(deviation) / net.count(total)) as f32,
        _ => 1.0,
    };
    let normed = net.norm(
        uncentred.unwrap_or(deviation),
        &axes,
        uncentred.is_some(),
        epsilon / terms,
    );
    Some(normed.and_then(|normed| net.with(Pair::Mul, normed, terms.sqrt().recip())))
}

/// The dividend and the divisor, also of a product with a reciprocal.
fn quotient(net: &Net, x: Id) -> Option<(Id, Id)> {
    let by_reciprocal = net.either_way(x, Pair::Mul).find_map(|[dividend, factor]| {
        let [one, divisor] = net.operands(factor, Pair::Div)?;
        (net.scalar(one) == Some(1.0)).then_some((dividend, divisor))
    });
    by_reciprocal.or(net.operands(x, Pair::Div).map(Into::into))
}

/// What `root` is the square root of, and the epsilon that is added to that.
fn under_root(net: &Net, mut root: Id) -> Option<(Id, f32)> {
    let mut epsilon = 0.0;
    if let Op::Move(Move::Broadcast) = net[root].op {
        root = net[root].inputs[0];
    }
    if let Op::Function(Function::Clamp(floor @ 0.0..=MAX_FLOOR, f32::INFINITY)) = net[root].op {
        (root, epsilon) = (net[root].inputs[0], floor * floor);
    }
    let Op::Function(Function::Sqrt) = net[root].op else {
        return None;
    };
    let sum = net[root].inputs[0];
    let mut sums = net.either_way(sum, Pair::Add);
    let with_epsilon = sums.find_map(|[total, small]| Some((total, epsilon + net.scalar(small)?)));
    with_epsilon.or(Some((sum, epsilon)))
}

/// Some models subtract the mean twice, once for the variance.
fn is_same(net: &Net, a: Id, b: Id) -> bool {
    let difference = net.operands(a, Pair::Sub);
    a == b || difference.is_some() && difference == net.operands(b, Pair::Sub)
}
