//! Chooses the nodes that stay in fp32: integers, and the arithmetic of coordinates.
//!
//! A bf16 coordinate moves in steps of 1/256 of the image. Coordinates are taken to be small tensors whose last axis
//! has up to four places, such as points and boxes, and whatever a sine, a rounding or a sampling reads.

use anyhow::{Result, ensure};
use lensing_graph::Accuracy;

use crate::Kind;
use crate::ir::{Function, Id, Net, Node, Op, Pair};
use crate::onnx::lies_in;

const MAX_COORDINATES: usize = 4;
/// Larger tensors with a short last axis are images.
const MAX_ELEMENTS: usize = 1 << 17;

fn is_narrow(net: &Net, x: Id) -> bool {
    net[x]
        .dims
        .last()
        .is_none_or(|&last| last <= MAX_COORDINATES)
        && net.count(x) <= MAX_ELEMENTS
}

fn is_arithmetic(op: &Op) -> bool {
    matches!(
        op,
        Op::Move(_) | Op::Concat(_) | Op::Retype | Op::Function(_) | Op::Pair(_) | Op::Where
    )
}

/// The accuracy of each node. Of the `wishes`, which name modules, the one for the innermost counts.
pub fn choose(net: &Net, wishes: &[(String, Accuracy)]) -> Result<Vec<Accuracy>> {
    for (module, _) in wishes {
        let mut nodes = net.nodes.iter();
        ensure!(
            nodes.any(|node| lies_in(&node.module, module)),
            "no layer lies in a module called {module:?}; the plan and the profile name them"
        );
    }
    let (given, wanted) = (from_inputs(net), towards_readers(net));
    let accuracy = |(index, node): (usize, &Node)| {
        let own = wishes
            .iter()
            .filter(|(module, _)| lies_in(&node.module, module));
        let compares = matches!(node.op, Op::Pair(Pair::Greater | Pair::Equal));
        match own.max_by_key(|(module, _)| module.len()) {
            _ if node.kind == Kind::Int || compares => Accuracy::Fp32,
            Some(&(_, accuracy)) => accuracy,
            None if given[index] || wanted[index] => Accuracy::Fp32,
            None => Accuracy::Device,
        }
    };
    Ok(net.nodes.iter().enumerate().map(accuracy).collect())
}

/// Coordinates that are inputs, what is worked out from them, and the linear layers that embed those.
fn from_inputs(net: &Net) -> Vec<bool> {
    let mut marks: Vec<bool> = Vec::new();
    for (index, node) in net.nodes.iter().enumerate() {
        let reads_some = node.inputs.iter().any(|&x| marks[x.0] && is_narrow(net, x));
        marks.push(match &node.op {
            Op::Input(_) => is_narrow(net, Id(index)),
            Op::Linear => reads_some,
            op => reads_some && is_arithmetic(op) && is_narrow(net, Id(index)),
        });
    }
    marks
}

/// Coordinates that are outputs or that an op needs, back to the linear layer that makes them.
fn towards_readers(net: &Net) -> Vec<bool> {
    let mut marks = vec![false; net.nodes.len()];
    for &(_, x) in &net.outputs {
        marks[x.0] |= is_narrow(net, x);
    }
    for (index, node) in net.nodes.iter().enumerate().rev() {
        let mut computed = node.inputs.clone();
        computed.retain(|&x| net.array(x).is_none());
        // A wide sum of two tensors is a residual stream, which would take the whole model with it.
        let passes_on = computed.len() == 1 || is_narrow(net, Id(index));
        let needy = match &node.op {
            Op::GridSample(_) => &node.inputs[1..],
            Op::Function(Function::Sin | Function::Cos | Function::Floor) => &computed,
            Op::Linear if marks[index] && is_narrow(net, node.inputs[0]) => &computed,
            op if marks[index] && passes_on && is_arithmetic(op) => &computed,
            _ => &[],
        };
        for x in needy {
            marks[x.0] = true;
        }
    }
    let keeps_fp32 =
        |op: &Op| is_arithmetic(op) || matches!(op, Op::Linear | Op::Input(_) | Op::TakeRows);
    let nodes = marks.into_iter().zip(&net.nodes);
    nodes
        .map(|(is_marked, node)| is_marked && keeps_fp32(&node.op))
        .collect()
}
