//! Finds RoPE, `x cos + turned(x) sin`, however its channels are paired and whichever tokens it leaves out.

use anyhow::Result;

use crate::Array;
use crate::ir::{Id, Net, Op, Pair, broadcast};
use crate::view::{Offsets, View};

/// How many ops `turned` may take.
const MAX_OPS: usize = 64;
const TOLERANCE: f32 = 1e-6;

pub fn rule(net: &mut Net, result: Id) -> Option<Result<Id>> {
    match net[result].op {
        Op::Concat(axis) if axis + 1 < net.rank(result) => over_all_tokens(net, result, axis),
        _ => {
            let mut sums = net.either_way(result, Pair::Add);
            let (x, order, table) = sums.find_map(|[own, other]| rotation(net, own, other))?;
            let table = net.constant(table);
            (net[x].dims == net[result].dims).then(|| {
                net.add(
                    Op::Rope(order.into()),
                    &[x, table],
                    &net.dims(x),
                    net[result].kind,
                )
            })
        }
    }
}

/// The tensor and the constant of which `x` is the product.
fn times_constant(net: &Net, x: Id) -> Option<(Id, &Array)> {
    let mut products = net.either_way(x, Pair::Mul);
    let found = products.find_map(|[y, constant]| Some((y, net.array(constant)?)));
    found.filter(|&(y, _)| net[y].dims == net[x].dims)
}

/// The operand, the order of its channels and the table for which `own + other` is an [`Op::Rope`].
fn rotation(net: &Net, own: Id, other: Id) -> Option<(Id, Vec<usize>, Array)> {
    let ((x, cos), (turned, sin)) = (times_constant(net, own)?, times_constant(net, other)?);
    let partners = partners(net, x, turned)?;
    let size = partners.len();
    let firsts = (0..size).filter(|&at| at < partners[at].0 && partners[partners[at].0].0 == at);
    let order: Vec<usize> = firsts.flat_map(|at| [at, partners[at].0]).collect();
    if order.len() != size {
        return None;
    }
    let (cos, sin) = (cos.compact(), sin.compact());
    let dims = broadcast(&broadcast(cos.dims(), sin.dims()).ok()?, &[size]).ok()?;
    let [cos, sin] = [cos, sin].map(|table| table.broadcast(&dims).to_floats());
    let mut table = Vec::new();
    for (cos, sin) in cos.chunks(size).zip(sin.chunks(size)) {
        for &[first, second] in order.as_chunks().0 {
            let [back, forth] = [first, second].map(|at| sin[at] * partners[at].1);
            let turns =
                (cos[first] - cos[second]).abs() <= TOLERANCE && (back + forth).abs() <= TOLERANCE;
            table.extend(turns.then_some([cos[first], forth])?);
        }
    }
    Some((x, order, Array::of_floats(&dims, table)))
}

/// For each channel of `turned`, the channel of `x` that it is for every token, and its sign.
fn partners(net: &Net, x: Id, turned: Id) -> Option<Vec<(usize, f32)>> {
    let size = *net[x]
        .dims
        .last()
        .filter(|_| net[x].dims == net[turned].dims)?;
    let (root, chain) = net.moves_to(x);
    let mut budget = MAX_OPS;
    let views = [
        signed_view(net, turned, root, &mut budget)?,
        net.view_of(root, &chain),
    ];
    let [turned, plain] = views.map(|view| {
        let (tokens, channels) = view
            .offsets
            .split(size)
            .filter(|_| !view.offsets.has_holes())?;
        let first = tokens.first()?;
        let tokens: Vec<i64> = tokens.to_vec().into_iter().map(|at| at - first).collect();
        let channels: Vec<i64> = channels.to_vec().into_iter().map(|at| at + first).collect();
        Some((tokens, channels))
    });
    let ((tokens, turned), (plain_tokens, plain)) = (turned?, plain?);
    let whole = net.count(root) as i64;
    let partner = |offset: i64| {
        let channel = plain.iter().position(|&own| own == offset % whole)?;
        Some((channel, if offset / whole % 2 == 0 { 1.0 } else { -1.0 }))
    };
    (tokens == plain_tokens).then(|| turned.into_iter().map(partner).collect())?
}

/// `x` as a view of `root`, in which each negation adds the number of elements of `root` to an offset.
fn signed_view(net: &Net, x: Id, root: Id, budget: &mut usize) -> Option<View> {
    *budget = budget.checked_sub(1)?;
    let node = &net[x];
    match &node.op {
        _ if x == root => Some(View::contiguous(&node.dims)),
        Op::Move(step) => {
            Some(step.apply(&signed_view(net, node.inputs[0], root, budget)?, &node.dims))
        }
        Op::Concat(axis) => {
            let parts = node
                .inputs
                .iter()
                .map(|&part| signed_view(net, part, root, budget));
            Some(View::concat(*axis, &parts.collect::<Option<Vec<_>>>()?))
        }
        _ => {
            let (positive, _) = net.scaled(x).filter(|&(_, factor)| factor == -1.0)?;
            let view = signed_view(net, positive, root, budget)?;
            let shift = Offsets::listed(vec![net.count(root) as i64]);
            Some(View::new(&node.dims, view.offsets.then(shift)))
        }
    }
}

/// Joined parts of one tensor, of which some are turned, become that tensor with a table that leaves the others alone.
fn over_all_tokens(net: &mut Net, result: Id, axis: usize) -> Option<Result<Id>> {
    let parts = net[result].inputs.clone();
    let order_of = |part: Id| match &net[part].op {
        Op::Rope(order) => Some(order.clone()),
        _ => None,
    };
    let order = parts.iter().find_map(|&part| order_of(part))?;
    let turned = |part: Id| {
        (order_of(part)? == order).then(|| (net[part].inputs[0], Some(net[part].inputs[1])))
    };
    let parts: Vec<_> = parts
        .iter()
        .map(|&part| turned(part).unwrap_or((part, None)))
        .collect();
    let root = net.moves_to(parts[0].0).0;
    if parts.iter().any(|&(x, _)| net.moves_to(x).0 != root) {
        return None;
    }
    let mut build = || {
        let unturned = net.constant(Array::of_floats(
            &[order.len()],
            [1.0, 0.0].repeat(order.len() / 2),
        ));
        let mut dims = vec![1; net.rank(result)];
        for &(_, table) in &parts {
            dims[axis] = 1;
            dims = broadcast(&dims, &net[table.unwrap_or(unturned)].dims)?;
        }
        let mut tables = Vec::new();
        for &(x, table) in &parts {
            dims[axis] = net[x].dims[axis];
            tables.push(net.expand(table.unwrap_or(unturned), &dims)?);
        }
        let plain: Vec<Id> = parts.iter().map(|&(x, _)| x).collect();
        let operands = [net.concat(axis, &plain)?, net.concat(axis, &tables)?];
        net.add(
            Op::Rope(order.clone()),
            &operands,
            &net.dims(result),
            net[result].kind,
        )
    };
    Some(build())
}
