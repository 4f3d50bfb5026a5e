//! `Attention` and `RotaryEmbedding`, spelt out. The passes then find them as they find any other spelling.

use anyhow::{Result, bail, ensure};

use super::call::{Call, sizes};
use super::indexing::{band, gather_along};
use super::shapes::{image_dims, regroup};
use crate::Kind;
use crate::ir::{Function, Id, Net, Pair};

const SWAP_HEADS: [usize; 4] = [0, 2, 1, 3];

/// `x` as `[batch, heads, tokens, size]`. If it has three axes, the attribute `heads` says how to split it.
fn by_heads(net: &mut Net, call: &Call, x: Id, heads: &str) -> Result<Id> {
    let [batch, tokens, width] = net[x].dims[..] else {
        return image_dims(net, x).map(|_| x);
    };
    let heads = call.positive(heads, 0)?;
    let x = net.reshape(x, &[batch, tokens, heads, width / heads])?;
    net.transpose(x, &SWAP_HEADS)
}

/// Undoes [`by_heads`] if the first operand needed that.
fn like_first_operand(net: &mut Net, call: &Call, x: Id) -> Result<Id> {
    if net.rank(call.input(0)?) == 4 {
        return Ok(x);
    }
    let dims @ [batch, heads, tokens, size] = image_dims(net, x)?;
    regroup(net, x, &dims, &SWAP_HEADS, &[batch, tokens, heads * size])
}

pub fn attention(net: &mut Net, call: &Call) -> Result<Vec<Id>> {
    ensure!(
        call.optional(6).is_none(),
        "nonpad_kv_seqlen is not supported"
    );
    let q = by_heads(net, call, call.input(0)?, "q_num_heads")?;
    let [_, heads, queries, size] = image_dims(net, q)?;
    let mut with_past = |place: usize| {
        let x = by_heads(net, call, call.input(place)?, "kv_num_heads")?;
        call.optional(place + 3).map_or(Ok(x), |past| {
            image_dims(net, past)?;
            net.concat(2, &[past, x])
        })
    };
    let (all_keys, all_values) = (with_past(1)?, with_past(2)?);
    let mut for_each_head = |x: Id| {
        let own = net[x].dims[1];
        ensure!(
            own > 0 && heads.is_multiple_of(own),
            "{heads} heads cannot share {own}"
        );
        net.take(
            x,
            1,
            (0..heads).map(|head| (head * own / heads) as i64).collect(),
        )
    };
    let (k, v) = (for_each_head(all_keys)?, for_each_head(all_values)?);
    let keys = net[k].dims[2];

    let k = net.transpose(k, &[0, 1, 3, 2])?;
    let products = net.matmul(q, k)?;
    let mut scores = net.with(
        Pair::Mul,
        products,
        call.float("scale", (size as f32).sqrt().recip()),
    )?;
    let cap = call.float("softcap", 0.0);
    if cap > 0.0 {
        let scaled = net.with(Pair::Div, scores, cap)?;
        let bent = net.function(Function::Tanh, scaled)?;
        scores = net.with(Pair::Mul, bent, cap)?;
    }
    let hidden = net.number(f32::NEG_INFINITY);
    if let Some(mask) = call.optional(3) {
        ensure!(
            net[mask].dims.last() == Some(&keys),
            "its mask does not cover its keys"
        );
        scores = match net[mask].kind {
            Kind::Bool => net.select(mask, scores, hidden)?,
            _ => net.pair(Pair::Add, scores, mask)?,
        };
    }
    let past = call.optional(4).map_or(0, |past| net[past].dims[2]) as i64;
    let window = |name| Some(call.int(name, -1)).filter(|&size| size >= 0);
    let ahead = if call.flag("is_causal") {
        Some(0)
    } else {
        window("right_window_size")
    };
    let behind = window("left_window_size");
    if ahead.or(behind).is_some() {
        let least = behind.map_or(i64::MIN, |size| past - size);
        let most = ahead.map_or(i64::MAX, |size| past.saturating_add(size));
        let is_seen = band(net, [queries, keys], least, most)?;
        scores = net.select(is_seen, scores, hidden)?;
    }
    let weights = net.softmax(scores, true)?;
    let mixed = net.matmul(weights, v)?;
    Ok(vec![
        like_first_operand(net, call, mixed)?,
        all_keys,
        all_values,
    ])
}

pub fn rotary_embedding(net: &mut Net, call: &Call) -> Result<Id> {
    let x = by_heads(net, call, call.input(0)?, "num_heads")?;
    let size = net[x].dims[3];
    let turned = match sizes(&[call.int("rotary_embedding_dim", 0)])?[0] {
        0 => size,
        turned => turned,
    };
    ensure!(
        turned <= size && turned % 2 == 0,
        "cannot turn {turned} of {size} channels"
    );
    let half = turned as i64 / 2;
    // For each channel: its pair, its partner, and the sign with which that counts.
    let channel = |at: i64| match call.flag("interleaved") {
        true => (at / 2, at ^ 1, at % 2),
        false => (at % half, (at + half) % (2 * half), at / half),
    };
    let channels = || (0..2 * half).map(channel);
    let mut table = |place: usize| {
        let mut table = call.input(place)?;
        if let Some(positions) = call.optional(3) {
            ensure!(net.rank(table) == 2, "its table is no matrix");
            table = gather_along(net, table, 0, positions)?;
        }
        let [batch, tokens, pairs] = net[table].dims[..] else {
            bail!("its table does not have three axes");
        };
        let table = net.reshape(table, &[batch, 1, tokens, pairs])?;
        net.take(table, 3, channels().map(|(pair, ..)| pair).collect())
    };
    let (cos, sin) = (table(1)?, table(2)?);
    let signs = net.along_axis(
        channels()
            .map(|(.., second)| (2 * second - 1) as f32)
            .collect(),
        3,
        4,
    );
    let sin = net.pair(Pair::Mul, sin, signs)?;
    let (front, rest) = (net.slice(x, 3, 0..turned)?, net.slice(x, 3, turned..size)?);
    let partners = net.take(
        front,
        3,
        channels().map(|(_, partner, _)| partner).collect(),
    )?;
    let (own, other) = (
        net.pair(Pair::Mul, front, cos)?,
        net.pair(Pair::Mul, partners, sin)?,
    );
    let front = net.pair(Pair::Add, own, other)?;
    let result = net.concat(3, &[front, rest])?;
    like_first_operand(net, call, result)
}
