//! Folds constant factors and sums by channel into the linear layer, convolution or norm before them: biases and BatchNorm.

use anyhow::Result;

use crate::Array;
use crate::ir::{Id, Move, Net, Op, Pair};
use crate::view::inverse;

pub fn rule(net: &mut Net, result: Id) -> Option<Result<Id>> {
    let Op::Pair(pair @ (Pair::Add | Pair::Sub | Pair::Mul | Pair::Div)) = net[result].op else {
        return None;
    };
    let (x, constant) = match net[result].inputs[..] {
        [a, b] if net.array(b).is_some() => (a, b),
        [a, b] if matches!(pair, Pair::Add | Pair::Mul) => (b, a),
        _ => return None,
    };
    let (layer, chain) = net.moves_to(x);
    let axis = match net[layer].op {
        Op::Linear | Op::Norm { .. } => net.rank(layer) - 1,
        Op::Conv { .. } => 1,
        _ => return None,
    };
    let is_shared = chain.iter().chain([&layer]).any(|&x| net[x].is_shared);
    if is_shared || net[x].dims != net[result].dims || net[layer].kind != net[result].kind {
        return None;
    }
    let constant = net.array(constant)?;
    let values = by_channel(net, constant.broadcast(&net[x].dims), &chain, axis)?;
    let channels = net[layer].dims[axis];
    let distinct = constant.compact().view.count();
    let scales = matches!(pair, Pair::Mul | Pair::Div);
    let is_unwise = match net[layer].op {
        // In bfp8, neighbouring outputs share an exponent, and layer scales differ by orders of magnitude. The
        // kernel's epilogue applies them instead.
        Op::Linear => scales && distinct > 1,
        // A norm over whole images needs one weight for all, to be a group norm.
        Op::Norm { .. } => distinct != 1 && distinct != channels,
        _ => false,
    };
    let is_usable = |value: &f32| value.is_finite() && (pair != Pair::Div || *value != 0.0);
    if is_unwise || !values.to_floats().iter().all(is_usable) {
        return None;
    }
    Some(fold(net, layer, &chain, pair, values))
}

/// `constant`, which has the shape that the moves of `chain` end in, as a list along `axis` of what they start from.
fn by_channel(net: &Net, constant: Array, chain: &[Id], axis: usize) -> Option<Array> {
    let mut view = constant.view.clone();
    for &step in chain.iter().rev() {
        view = match &net[step].op {
            Op::Move(Move::Reshape) => view.reshape(&net[net[step].inputs[0]].dims),
            Op::Move(Move::Transpose(order)) => view.transpose(&inverse(order)),
            _ => return None,
        };
    }
    let view = view.compact();
    let length = view.dims[axis];
    (view.count() == length).then(|| constant.viewed(view.reshape(&[length])))
}

fn fold(net: &mut Net, layer: Id, chain: &[Id], pair: Pair, values: Array) -> Result<Id> {
    let mut node = net[layer].clone();
    net.module = node.module.clone();
    let values = net.constant(values);
    node.inputs[2] = net.pair(pair, node.inputs[2], values)?;
    if let Pair::Mul | Pair::Div = pair {
        let mut dims = vec![1; net.rank(node.inputs[1])];
        dims[0] = net.count(values);
        let by_output = net.reshape(values, &dims)?;
        node.inputs[1] = net.pair(pair, node.inputs[1], by_output)?;
    }
    let folded = net.push(node);
    net.replay(chain, folded)
}
