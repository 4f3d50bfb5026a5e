//! Computing what depends on no input. Integers and element-wise ops are done here, and layers by the CPU reference.

use anyhow::{Context, Result, ensure};
use lensing_graph::{Backend, Cpu, Stages};

use crate::ir::{Function, Net, Node, Op, Pair, Reduction, broadcast};
use crate::lower::lower;
use crate::view::{count, interleave, with_last};
use crate::{Array, Kind};

/// 1 GiB of floats.
const MAX_ELEMENTS: usize = 1 << 28;

/// Fails if the host would have to hold too large an array of `dims`.
pub fn require_room(dims: &[usize]) -> Result<()> {
    ensure!(
        crate::array::checked_count(dims)? <= MAX_ELEMENTS,
        "a constant of {dims:?} is beyond the limit of 2^28 elements"
    );
    Ok(())
}

/// The value of `node`, whose operands are `inputs`.
pub fn fold(node: Node, inputs: &[Array]) -> Result<Array> {
    let Node { dims, kind, .. } = &node;
    let x = &inputs[0];
    if let Op::Move(step) = &node.op {
        return Ok(x.viewed(step.apply(&x.view, dims)));
    }
    require_room(dims)?;
    Ok(match &node.op {
        Op::Retype => x.cast(*kind),
        Op::Concat(axis) => concat(inputs, count(&dims[..*axis]), dims, *kind),
        Op::Function(function) => map(*function, x),
        Op::Pair(pair) => combine(*pair, x, &inputs[1])?,
        Op::Where => select(inputs, dims, *kind),
        Op::Reduce(reduction, axes) => {
            let pair = match reduction {
                Reduction::Max => Pair::Max,
                _ => Pair::Add,
            };
            let total = reduce(pair, x, axes)?;
            let terms = (x.view.count() / count(dims)) as f32;
            match reduction {
                Reduction::Mean => {
                    combine(Pair::Div, &total, &Array::filled(&[], terms).cast(*kind))?
                }
                _ => total,
            }
        }
        _ => by_reference(node, inputs)?,
    })
}

fn concat(parts: &[Array], runs: usize, dims: &[usize], kind: Kind) -> Array {
    if kind == Kind::Float {
        let lists: Vec<_> = parts.iter().map(Array::to_floats).collect();
        return Array::of_floats(dims, interleave(&lists, runs));
    }
    let lists: Vec<_> = parts.iter().map(Array::to_ints).collect();
    Array::of_ints(kind, dims, interleave(&lists, runs))
}

fn map(function: Function, x: &Array) -> Array {
    let once = x.compact();
    let kind = function.kind(x.kind());
    let mapped = if kind == Kind::Int {
        let values = once.to_ints().into_iter();
        let values = values.map(|x| function.apply(x as f64) as i64);
        Array::of_ints(kind, once.dims(), values.collect())
    } else {
        let values = once.to_floats().into_iter();
        let values = values.map(|x| function.apply(x.into()) as f32);
        Array::of_floats(once.dims(), values.collect()).cast(kind)
    };
    mapped.broadcast(x.dims())
}

pub fn combine(pair: Pair, a: &Array, b: &Array) -> Result<Array> {
    let floats = |a: f32, b: f32| pair.apply(a.into(), b.into()) as f32;
    let combined = zip(a, b, floats, |a, b| pair.apply_to_ints(a, b))?;
    Ok(combined.cast(pair.kind(a.kind(), b.kind())))
}

/// A function of each pair of elements: of `floats` if either array holds those. `ints` gives none if it has no result.
pub fn zip(
    a: &Array,
    b: &Array,
    floats: impl Fn(f32, f32) -> f32,
    ints: impl Fn(i64, i64) -> Option<i64>,
) -> Result<Array> {
    let whole = broadcast(a.dims(), b.dims())?;
    require_room(&whole)?;
    let (a, b) = (a.compact(), b.compact());
    let dims = broadcast(a.dims(), b.dims())?;
    let (a, b) = (a.broadcast(&dims), b.broadcast(&dims));
    let once = if a.kind().max(b.kind()) == Kind::Float {
        let pairs = a.to_floats().into_iter().zip(b.to_floats());
        Array::of_floats(&dims, pairs.map(|(a, b)| floats(a, b)).collect())
    } else {
        let pairs = a.to_ints().into_iter().zip(b.to_ints());
        let values: Option<_> = pairs.map(|(a, b)| ints(a, b)).collect();
        Array::of_ints(
            Kind::Int,
            &dims,
            values.context("its integers have no result")?,
        )
    };
    Ok(once.broadcast(&whole))
}

fn select(inputs: &[Array], dims: &[usize], kind: Kind) -> Array {
    let [condition, a, b] = [0, 1, 2].map(|place| inputs[place].broadcast(dims));
    let both = concat(&[a, b], 1, &[2, count(dims)], kind);
    let truths = condition.to_ints().into_iter().enumerate();
    let places = truths.map(|(at, truth)| (at + usize::from(truth == 0) * count(dims)) as i64);
    both.viewed(both.view.pick(dims, &places.collect::<Vec<_>>()))
}

/// `pair` of all elements along `axes`, which keep a length of one. `x` must not be empty.
pub fn reduce(pair: Pair, x: &Array, axes: &[usize]) -> Result<Array> {
    require_room(x.dims())?;
    let mut dims = x.dims().to_vec();
    axes.iter().for_each(|&axis| dims[axis] = 1);
    let length = x.view.count() / count(&dims);
    let runs = x.viewed(x.view.transpose(&with_last(dims.len(), axes)));
    Ok(if x.kind() == Kind::Float {
        let total = |run: &[f32]| {
            let step = |total, &x: &f32| pair.apply(total, x.into());
            run[1..].iter().fold(f64::from(run[0]), step) as f32
        };
        Array::of_floats(&dims, runs.to_floats().chunks(length).map(total).collect())
    } else {
        let total = |run: &[i64]| {
            let step = |total, &x: &i64| pair.apply_to_ints(total, x).unwrap_or(0);
            run[1..].iter().fold(run[0], step)
        };
        Array::of_ints(
            x.kind(),
            &dims,
            runs.to_ints().chunks(length).map(total).collect(),
        )
    })
}

fn by_reference(node: Node, inputs: &[Array]) -> Result<Array> {
    let mut net = Net::default();
    let inputs = inputs.iter().map(|x| net.constant(x.clone())).collect();
    let result = net.push(Node { inputs, ..node });
    net.outputs.push((String::new(), result));
    let accuracies = vec![Default::default(); net.nodes.len()];
    let program = lower(&net, &accuracies, Stages::Skip)?;
    let mut capture = Cpu::new().capture(program.graph(), Stages::Skip)?;
    let results = capture.run_unchecked(&[], &mut |_| ())?;
    Ok(program.collect(results).remove(0).1)
}
