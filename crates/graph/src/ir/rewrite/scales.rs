//! Moving attention's scale into the linear layer that makes its queries or its keys.

use super::heads::{constant_of, is_linear_layer};
use crate::ir::{NodeIndex, Nodes, Op};
use crate::{Graph, Result, Tensor};

/// A graph with the same results, in which every attention has the scale `wanted`, if a linear layer serves nothing but
/// its queries or its keys and so can take the rest.
pub fn fold_scales(graph: &Graph, wanted: f32) -> Result<Graph> {
    const QUERIES: usize = 0;
    const KEYS: usize = 1;
    fold_into(&fold_into(graph, QUERIES, wanted)?, KEYS, wanted)
}

/// Whether a positive factor on the first operand is that factor on the result.
fn passes_factor(op: &Op) -> bool {
    matches!(
        op,
        Op::Rope | Op::GatherRows(_) | Op::Pool { .. } | Op::Permute { .. }
    )
}

/// For each node, the factor that all its readers ask for on behalf of attention's operand `place`.
fn agreed_factors(graph: &Graph, place: usize, wanted: f32) -> Vec<Option<f32>> {
    let readers = graph.reader_counts();
    let mut asked = vec![Vec::new(); readers.len()];
    let mut agreed = vec![None; readers.len()];
    for (index, node) in graph.nodes().iter().enumerate().rev() {
        let own: &Vec<f32> = &asked[index];
        agreed[index] = own
            .first()
            .copied()
            .filter(|first| own.len() == readers[index] && own.iter().all(|other| other == first));
        match (&node.op, agreed[index]) {
            (Op::Attention(form), _) if form.scale != wanted && is_usable(form.scale / wanted) => {
                asked[node.inputs[place].index()].push(form.scale / wanted);
            }
            (op, Some(factor)) if passes_factor(op) => asked[node.inputs[0].index()].push(factor),
            _ => {}
        }
    }
    agreed
}

fn is_usable(factor: f32) -> bool {
    factor.is_normal() && factor > 0.0
}

fn fold_into(graph: &Graph, place: usize, wanted: f32) -> Result<Graph> {
    let factors = agreed_factors(graph, place, wanted);
    let mut g = Graph::new();
    let mut copies = Vec::<Tensor>::new();
    let mut is_scaled = vec![false; factors.len()];
    for (index, node) in graph.nodes().iter().enumerate() {
        g.enter(node);
        let mut inputs: Vec<Tensor> = node.inputs.iter().map(|x| copies[x.index()]).collect();
        let mut op = node.op.clone();
        match (&mut op, factors[index]) {
            (Op::Attention(form), _) if is_scaled[node.inputs[place].index()] => {
                form.scale = wanted;
            }
            (_, Some(factor)) if is_linear_layer(graph, index) => {
                for (copy, &x) in inputs.iter_mut().zip(&node.inputs).skip(1) {
                    let constant = constant_of(graph, x).expect("it is a linear layer");
                    let times = move |all: Vec<f32>| all.iter().map(|one| one * factor).collect();
                    let recipe = format!("times {factor}");
                    *copy = g.constant(&constant.variant(recipe, x.shape(), times));
                }
                is_scaled[index] = true;
            }
            (op, _) if passes_factor(op) => is_scaled[index] = is_scaled[node.inputs[0].index()],
            _ => {}
        }
        copies.push(g.add_copy(op, inputs, node.shape)?);
    }
    Ok(g.with_exports(graph.map_exports(|x| Ok(copies[x.index()]))?))
}
