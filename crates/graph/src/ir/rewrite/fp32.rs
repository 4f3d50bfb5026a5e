//! The ops whose kernels work below fp32, spelt out in ops that keep it, for scopes that ask for [`Accuracy::Fp32`].

use std::f32::consts::FRAC_1_SQRT_2;

use crate::functions::{both_tails, join, part};
use crate::ir::{Attention, Bias, Op, Unary};
use crate::{Accuracy, Axis, Constant, Graph, MASKED, Result, Shape, Tensor};

/// Each head of each window takes a dozen launches.
const MAX_HEADS_IN_ALL_WINDOWS: usize = 256;

/// A graph with the same results, in which no attention and no GELU lies in an [`Accuracy::Fp32`] scope.
pub fn spell_out_fp32(graph: &Graph) -> Result<Graph> {
    graph.rewritten(|g, node, inputs| match (&node.op, node.accuracy) {
        (Op::Attention(form), Accuracy::Fp32) => attention(g, *form, inputs).map(Some),
        (Op::Unary(Unary::Gelu), Accuracy::Fp32) => gelu(g, inputs[0]).map(Some),
        _ => Ok(None),
    })
}

/// `max(x, 0) - |x| Φ(-|x|)`.
fn gelu(g: &mut Graph, x: Tensor) -> Result<Tensor> {
    let size = g.abs(x)?;
    let both_tails = both_tails(g, size, FRAC_1_SQRT_2)?;
    let twice = g.mul(both_tails, size)?;
    let loss = g.affine(twice, 0.5, 0.0)?;
    let positive = g.relu(x)?;
    g.sub(positive, loss)
}

fn table(g: &mut Graph, name: &str, shape: Shape, value: impl Fn(usize, usize) -> f32) -> Tensor {
    let values = (0..shape.elements()).map(|at| value(at / shape.cols, at % shape.cols));
    g.constant(&Constant::new(name, shape, values.collect()))
}

/// Two matmuls and a softmax for each head of each window.
fn attention(g: &mut Graph, form: Attention, operands: &[Tensor]) -> Result<Tensor> {
    let Attention {
        heads,
        kv_heads,
        windows,
        ..
    } = form;
    g.require(heads * windows <= MAX_HEADS_IN_ALL_WINDOWS, || {
        format!(
            "attention with Accuracy::Fp32 takes up to {MAX_HEADS_IN_ALL_WINDOWS} heads in all windows together, and \
             has {heads} in each of {windows}; give it Accuracy::Exact"
        )
    })?;
    let (key_mask, bias) = operands[3..].split_at(form.key_mask.into());
    let (queries, keys) = (operands[0].rows() / windows, operands[1].rows() / windows);
    let hides_later_keys = |query, key| if key > query { MASKED } else { 0.0 };
    let causal = form.causal.then(|| {
        table(
            g,
            "causal mask",
            Shape::new(queries, keys),
            hides_later_keys,
        )
    });
    let mut results = Vec::new();
    for window in 0..windows {
        let mut rows = |x| part(g, x, Axis::Rows, window, windows);
        let (q, mut k, v) = (rows(operands[0])?, rows(operands[1])?, rows(operands[2])?);
        // Softmax cannot see the keys' mean, and the matrix unit's bits are better spent on the rest. Hidden keys may
        // hold anything.
        if key_mask.is_empty() && form.bias != Bias::Mask {
            let sum = g.sum_rows(k)?;
            let mean = g.affine(sum, (keys as f32).recip(), 0.0)?;
            k = g.sub(k, mean)?;
        }
        let key_mask = key_mask
            .first()
            .map(|&mask| part(g, mask, Axis::Columns, window, windows))
            .transpose()?;
        let mut mixed = Vec::new();
        for head in 0..heads {
            let q = part(g, q, Axis::Columns, head, heads)?;
            let mut shared = |x| part(g, x, Axis::Columns, head / (heads / kv_heads), kv_heads);
            let (k, v) = (shared(k)?, shared(v)?);
            let products = g.linear(q, k, None)?;
            let mut logits = g.affine(products, form.scale, 0.0)?;
            for term in bias_terms(g, form, bias, queries, window, head)?
                .into_iter()
                .chain(key_mask)
                .chain(causal)
            {
                logits = g.add(logits, term)?;
            }
            let weights = g.softmax(logits)?;
            mixed.push(g.matmul(weights, v)?);
        }
        results.push(join(g, Axis::Columns, &mixed)?);
    }
    join(g, Axis::Rows, &results)
}

/// What the `bias` operands add to the logits of one head of one window.
fn bias_terms(
    g: &mut Graph,
    form: Attention,
    bias: &[Tensor],
    queries: usize,
    window: usize,
    head: usize,
) -> Result<Vec<Tensor>> {
    let grid = match form.bias {
        Bias::None | Bias::Mask => return Ok(bias.to_vec()),
        Bias::Table => {
            let period = bias[0].rows() / (form.heads * queries);
            let at = head * period + window % period;
            return Ok(vec![part(g, bias[0], Axis::Rows, at, form.heads * period)?]);
        }
        Bias::RowAndColumn(grid) => grid,
        Bias::Relative(_) => unreachable!("it has been spelt out"),
    };
    let shape = Shape::new(queries, grid.cells());
    let mut spread = |by_axis: Tensor, place_of_key: &dyn Fn(usize) -> usize| {
        let element = |at: usize| {
            let row = window * shape.rows + at / shape.cols;
            (row * by_axis.cols()
                + head * by_axis.cols() / form.heads
                + place_of_key(at % shape.cols)) as u32
        };
        g.gather_elements(
            by_axis,
            shape,
            (0..shape.elements()).map(element).collect::<Vec<_>>(),
        )
    };
    Ok(vec![
        spread(bias[0], &|key| key / grid.width)?,
        spread(bias[1], &|key| key % grid.width)?,
    ])
}
