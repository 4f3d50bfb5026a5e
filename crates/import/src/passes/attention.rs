//! Finds attention: a product, any scales, biases and masks, a softmax and another product, with reshapes between them.

use anyhow::Result;
use lensing_graph::MASKED;

use crate::Kind;
use crate::ir::{Id, Move, Net, Op, Pair, Reduction};
use crate::view::{Offsets, View, count};

/// How many ops may lie between the product and the softmax, or behind a mask.
const MAX_DEPTH: usize = 8;
/// A score that is replaced by this or less gets no weight.
const MAX_FILL: f32 = -1e4;

/// `product * scale`, times the factors, plus the terms.
struct Scores {
    product: Id,
    scale: f32,
    /// Each is the same for all keys of a query, and broadcasts to the sizes that follow it.
    factors: Vec<(Id, Vec<usize>)>,
    terms: Vec<Term>,
}

struct Term {
    x: Id,
    /// If present, `x` is a condition, and this is what the scores get where it holds and where it does not.
    choice: Option<[f32; 2]>,
    scale: f32,
    /// The shape that the scores have where it is added.
    dims: Vec<usize>,
}

pub fn rule(net: &mut Net, result: Id) -> Option<Result<Id>> {
    let (Op::MatMul, &[weights, values]) = (&net[result].op, &net[result].inputs[..]) else {
        return None;
    };
    let softmax = net.before_reshapes(weights);
    let Op::Softmax { guarded } = net[softmax].op else {
        return None;
    };
    let dims = &net[weights].dims;
    if net[softmax].dims.last() != dims.last() {
        return None;
    }
    let scores = scores(net, net[softmax].inputs[0], dims, MAX_DEPTH)?;
    (scores.scale > 0.0).then(|| build(net, scores, values, guarded))
}

/// How `x` is made of a product of `shape`.
fn scores(net: &Net, x: Id, shape: &[usize], depth: usize) -> Option<Scores> {
    let x = net.before_reshapes(x);
    let dims = &net[x].dims;
    if count(dims) != count(shape) {
        return None;
    }
    let depth = depth.checked_sub(1)?;
    let inner = |x: Id| scores(net, x, shape, depth);
    let with_term = |(mut scores, x, choice): (Scores, Id, _)| {
        let (scale, dims) = (1.0, dims.clone());
        scores.terms.push(Term {
            x,
            choice,
            scale,
            dims,
        });
        scores
    };
    if let Some((x, factor)) = net.scaled(x).filter(|(_, factor)| factor.is_normal()) {
        let mut scores = inner(x)?;
        scores.scale *= factor;
        scores
            .terms
            .iter_mut()
            .for_each(|term| term.scale *= factor);
        return Some(scores);
    }
    match net[x].op {
        Op::MatMul => (dims == shape).then(|| Scores {
            product: x,
            scale: 1.0,
            factors: Vec::new(),
            terms: Vec::new(),
        }),
        Op::Pair(Pair::Add) => {
            let mut sums = net.either_way(x, Pair::Add);
            sums.find_map(|[x, term]| Some((inner(x)?, term, None)))
                .map(with_term)
        }
        Op::Pair(Pair::Mul) => net.either_way(x, Pair::Mul).find_map(|[x, factor]| {
            let by_query = dims.last() == shape.last() && net[factor].dims.last() == Some(&1);
            let mut scores = inner(x).filter(|scores| by_query && scores.terms.is_empty())?;
            scores.factors.push((factor, dims.clone()));
            Some(scores)
        }),
        Op::Where => {
            let [condition, a, b] = [0, 1, 2].map(|place| net[x].inputs[place]);
            // Adding so much leaves nothing of the score, as replacing it does.
            let fill = |x: Id| {
                net.scalar(x)
                    .filter(|&fill| fill <= MAX_FILL)
                    .map(|fill| fill.min(MASKED))
            };
            let (kept, choice) = match (fill(a), fill(b)) {
                (Some(fill), _) => (b, [fill, 0.0]),
                (_, fill) => (a, [0.0, fill?]),
            };
            Some(with_term((inner(kept)?, condition, Some(choice))))
        }
        _ => None,
    }
}

fn build(net: &mut Net, scores: Scores, v: Id, guarded: bool) -> Result<Id> {
    let shape = net.dims(scores.product);
    let (mut q, q_scale) = unscaled(net, net[scores.product].inputs[0])?;
    let (k, k_scale) = unscaled(net, net[scores.product].inputs[1])?;
    let k = net.transpose(k, &[0, 2, 1])?;
    for (factor, mut dims) in scores.factors {
        let flat = net.dims(q);
        dims.pop();
        dims.push(flat[2]);
        let shaped = net.reshape(q, &dims)?;
        let scaled = net.pair(Pair::Mul, shaped, factor)?;
        q = net.reshape(scaled, &flat)?;
    }
    let mut terms = Vec::new();
    for term in scores.terms {
        let x = match term.choice {
            Some(choice) => {
                let [a, b] = choice.map(|value| net.number(value));
                net.select(term.x, a, b)?
            }
            None => term.x,
        };
        let x = net.with(Pair::Mul, x, term.scale)?;
        add_summands(net, x, &term.dims, MAX_DEPTH, &mut terms);
    }
    let seen = if guarded {
        sees_a_key(net, &terms, &shape)?
    } else {
        None
    };
    let (operands, terms): (Vec<Id>, _) = terms.into_iter().unzip();
    let op = Op::Attention {
        scale: scores.scale * q_scale * k_scale,
        terms,
    };
    let dims = [shape[0], shape[1], net[v].dims[2]];
    let mixed = net.add(
        op,
        &[&[q, k, v], &operands[..]].concat(),
        &dims,
        Kind::Float,
    )?;
    let zero = net.number(0.0);
    seen.map_or(Ok(mixed), |seen| net.select(seen, mixed, zero))
}

/// `x` without a positive factor that it was given before its last moves, and that factor.
fn unscaled(net: &mut Net, x: Id) -> Result<(Id, f32)> {
    let (root, chain) = net.moves_to(x);
    match net.scaled(root) {
        Some((plain, factor)) if factor.is_normal() && factor > 0.0 => {
            Ok((net.replay(&chain, plain)?, factor))
        }
        _ => Ok((x, 1.0)),
    }
}

/// Adds to `terms` the smallest tensors whose sum is `x`, each with its element for each score. The scores are of `dims`.
fn add_summands(
    net: &mut Net,
    mut x: Id,
    dims: &[usize],
    depth: usize,
    terms: &mut Vec<(Id, Offsets)>,
) {
    let sum = net.before_reshapes(x);
    if let Some(summands) = net.operands(sum, Pair::Add)
        && depth > 0
        && net.count(sum) == count(dims)
    {
        for summand in summands {
            add_summands(net, summand, &net.dims(sum), depth - 1, terms);
        }
        return;
    }
    if let Op::Move(Move::Broadcast) = net[x].op {
        x = net[x].inputs[0];
    }
    if let Some(array) = net.array(x) {
        x = net.constant(array.compact());
    }
    terms.push((x, View::contiguous(&net[x].dims).broadcast(dims).offsets));
}

/// For each query, whether its masks leave it a key. None if they are sure to.
fn sees_a_key(net: &mut Net, terms: &[(Id, Offsets)], shape: &[usize]) -> Result<Option<Id>> {
    let mut total = None;
    for (x, elements) in terms {
        if can_hide(net, *x, MAX_DEPTH) {
            let view = View::new(shape, elements.clone()).compact();
            let mask = net.pick(*x, &view.dims, view.offsets.to_vec())?;
            total = Some(total.map_or(Ok(mask), |total| net.pair(Pair::Add, total, mask))?);
        }
    }
    let Some(total) = total else { return Ok(None) };
    // The comparison comes first, so that a device ranks no infinities.
    let is_seen = net.with(Pair::Greater, total, f32::NEG_INFINITY)?;
    net.reduce(Reduction::Max, is_seen, &[2]).map(Some)
}

/// Whether `x` may hold minus infinity. What a layer has computed does not.
fn can_hide(net: &Net, x: Id, depth: usize) -> bool {
    match &net[x].op {
        _ if net[x].kind != Kind::Float => false,
        Op::Constant(array) => array
            .compact()
            .to_floats()
            .iter()
            .any(|value| value.is_infinite()),
        Op::Input(_) | Op::Concat(_) | Op::Function(_) => true,
        Op::Move(_) | Op::Pair(_) | Op::Where => {
            depth == 0 || net[x].inputs.iter().any(|&x| can_hide(net, x, depth - 1))
        }
        _ => false,
    }
}
