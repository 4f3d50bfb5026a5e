//! Matrix products.

use anyhow::{Context, Result, ensure};

use super::Operator;
use super::call::Call;
use crate::ir::{Id, Net, Pair, Reduction};
use crate::view::count;

pub const OPERATORS: &[Operator<Id>] = &[
    ("Einsum", einsum),
    ("Gemm", gemm),
    ("MatMul", |net, call| {
        net.matmul(call.input(0)?, call.input(1)?)
    }),
];

fn gemm(net: &mut Net, call: &Call) -> Result<Id> {
    let mut operand = |place, name| match call.flag(name) {
        true => net.transpose(call.input(place)?, &[1, 0]),
        false => call.input(place),
    };
    let (a, b) = (operand(0, "transA")?, operand(1, "transB")?);
    let product = net.matmul(a, b)?;
    let product = net.with(Pair::Mul, product, call.float("alpha", 1.0))?;
    let Some(addend) = call.optional(2) else {
        return Ok(product);
    };
    let addend = net.with(Pair::Mul, addend, call.float("beta", 1.0))?;
    net.pair(Pair::Add, product, addend)
}

/// A tensor with a letter for each axis. The axes of an ellipsis get numbers, which count from the last.
struct Term {
    x: Id,
    labels: Vec<u32>,
}

/// The labels of `text`, whose ellipsis stands for `spare` axes.
fn labels(text: &str, spare: usize) -> Vec<u32> {
    let letters = |text: &str| text.chars().map(u32::from).collect::<Vec<_>>();
    match text.split_once("...") {
        Some((before, after)) => [
            letters(before),
            (0..spare as u32).rev().collect(),
            letters(after),
        ]
        .concat(),
        None => letters(text),
    }
}

impl Term {
    fn sizes(&self, net: &Net, labels: &[u32]) -> Vec<usize> {
        let size = |label: &u32| {
            let axis = self.labels.iter().position(|own| own == label);
            axis.map_or(1, |axis| net[self.x].dims[axis])
        };
        labels.iter().map(size).collect()
    }

    /// With its axes in the order of `wanted`, and summed over the others.
    fn arranged(&self, net: &mut Net, wanted: &[u32]) -> Result<Id> {
        let axis = |label: &u32| self.labels.iter().position(|own| own == label);
        let others = self.labels.iter().filter(|label| !wanted.contains(label));
        let summed: Vec<usize> = others.filter_map(axis).collect();
        let order: Vec<usize> = wanted
            .iter()
            .filter_map(axis)
            .chain(summed.clone())
            .collect();
        let x = net.reduce(Reduction::Sum, self.x, &summed)?;
        let x = net.transpose(x, &order)?;
        net.reshape(x, &self.sizes(net, wanted))
    }

    /// Its product with `other`, summed over every label but those that are `needed`.
    fn times(&self, net: &mut Net, other: &Self, needed: &[u32]) -> Result<Self> {
        let those = |a: &Self, b: &Self, is_shared: bool, is_needed: bool| {
            let mut labels = a.labels.clone();
            labels.retain(|label| {
                b.labels.contains(label) == is_shared && needed.contains(label) == is_needed
            });
            labels
        };
        let (batch, depth) = (
            those(self, other, true, true),
            those(self, other, true, false),
        );
        let (rows, cols) = (
            those(self, other, false, true),
            those(other, self, false, true),
        );
        let mut matrices = |term: &Self, first: &[u32], second: &[u32]| {
            let x = term.arranged(net, &[&batch, first, second].concat())?;
            let matrix = [first, second].map(|labels| count(&term.sizes(net, labels)));
            net.reshape(x, &[&term.sizes(net, &batch)[..], &matrix].concat())
        };
        let (a, b) = (
            matrices(self, &rows, &depth)?,
            matrices(other, &depth, &cols)?,
        );
        let product = net.matmul(a, b)?;
        let batch_sizes = net[product].dims[..batch.len()].to_vec();
        let dims = [batch_sizes, self.sizes(net, &rows), other.sizes(net, &cols)].concat();
        Ok(Self {
            x: net.reshape(product, &dims)?,
            labels: [batch, rows, cols].concat(),
        })
    }
}

fn einsum(net: &mut Net, call: &Call) -> Result<Id> {
    let equation = call.text("equation", "").replace(' ', "");
    let (left, right) = equation
        .split_once("->")
        .map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let operands = call.all()?;
    let misfit = || format!("{equation:?} does not fit its operands, or takes a diagonal");
    let is_plain = |c: char| c.is_ascii_alphabetic() || ".,->".contains(c);
    ensure!(
        left.split(',').count() == operands.len() && equation.chars().all(is_plain),
        misfit()
    );
    let is_distinct =
        |labels: &[u32]| (0..labels.len()).all(|at| !labels[..at].contains(&labels[at]));
    let mut terms = Vec::new();
    let mut most_spare = 0;
    for (text, x) in left.split(',').zip(operands) {
        let spare = net
            .rank(x)
            .checked_sub(labels(text, 0).len())
            .with_context(misfit)?;
        let labels = labels(text, spare);
        ensure!(
            labels.len() == net.rank(x) && is_distinct(&labels),
            misfit()
        );
        most_spare = most_spare.max(spare);
        terms.push(Term { x, labels });
    }
    let result = match right {
        Some(right) => labels(right, most_spare),
        None => {
            let once = ('A'..='z').filter(|&letter| left.matches(letter).count() == 1);
            labels(&format!("...{}", String::from_iter(once)), most_spare)
        }
    };
    let is_known = |label: &u32| terms.iter().any(|term| term.labels.contains(label));
    ensure!(
        is_distinct(&result) && result.iter().all(is_known),
        misfit()
    );
    // Constants go to the right, where they are weights.
    terms.sort_by_key(|term| net.array(term.x).is_some());
    let mut product = terms.remove(0);
    for (at, term) in terms.iter().enumerate() {
        let later = terms[at + 1..].iter().flat_map(|term| &term.labels);
        let needed: Vec<u32> = later.chain(&result).copied().collect();
        product = product.times(net, term, &needed)?;
    }
    product.arranged(net, &result)
}
