//! Long lists of offsets, held as sums of short ones.

use std::sync::Arc;

/// The offset of an element that has no source and is zero, as in padding.
pub const HOLE: i64 = i64::MIN;

/// `a + b`, unless either is a hole.
pub fn sum(a: i64, b: i64) -> i64 {
    if a == HOLE || b == HOLE { HOLE } else { a + b }
}

/// A list in which entry `i` is the base plus one term for each digit of `i`, in a mixed radix.
///
/// With evenly spaced terms these are a tensor's strides. Any other terms say a roll, a padding or a gather, at a cost
/// that grows with an axis and not with the tensor.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Offsets {
    base: i64,
    /// The terms of each digit, the slowest first. None has one term, and the first that is no hole is zero.
    digits: Vec<Arc<[i64]>>,
}

impl Offsets {
    /// `0, stride, 2 stride, …`.
    pub fn strided(count: usize, stride: usize) -> Self {
        Self::listed((0..count).map(|at| (at * stride) as i64).collect())
    }

    pub fn listed(list: Vec<i64>) -> Self {
        let base = first_real(&list).map_or(HOLE, |at| list[at]);
        let terms = list.iter().map(|&offset| match base {
            HOLE => 0,
            _ => sum(offset, -base),
        });
        let digits = (list.len() != 1).then(|| terms.collect());
        Self {
            base,
            digits: digits.into_iter().collect(),
        }
    }

    /// For each of these in turn, its sum with each of `inner`.
    pub fn then(mut self, inner: Self) -> Self {
        self.digits.extend(inner.digits);
        self.base = sum(self.base, inner.base);
        self
    }

    pub fn count(&self) -> usize {
        self.digits.iter().map(|terms| terms.len()).product()
    }

    /// The first offset that is no hole, if there is one.
    pub fn first(&self) -> Option<i64> {
        (self.base != HOLE).then_some(self.base)
    }

    pub fn has_holes(&self) -> bool {
        self.base == HOLE || self.digits.iter().any(|terms| terms.contains(&HOLE))
    }

    /// Whether all are the same.
    pub fn is_uniform(&self) -> bool {
        let mut terms = self.digits.iter().flat_map(|terms| terms.iter());
        terms.all(|&term| term == 0)
    }

    pub fn digits(&self) -> &[Arc<[i64]>] {
        &self.digits
    }

    pub fn at(&self, mut index: usize) -> i64 {
        self.digits.iter().rev().fold(self.base, |offset, terms| {
            let term = terms[index % terms.len()];
            index /= terms.len();
            sum(offset, term)
        })
    }

    pub fn to_vec(&self) -> Vec<i64> {
        expand(self.base, &self.digits)
    }

    /// The elements of `source` at these offsets.
    pub fn gather<T: Copy + Default>(&self, source: &[T]) -> Vec<T> {
        let (outer, last) = match self.digits.split_last() {
            Some((last, outer)) => (outer, &last[..]),
            None => (&[][..], &[0][..]),
        };
        let mut gathered = Vec::with_capacity(self.count());
        for start in expand(self.base, outer) {
            gathered.extend(last.iter().map(|&term| match sum(start, term) {
                HOLE => T::default(),
                offset => source[offset as usize],
            }));
        }
        gathered
    }

    /// The two lists of which this is [`Offsets::then`], if it is one whose inner has `count` entries. The outer has
    /// the base.
    pub fn split(&self, count: usize) -> Option<(Self, Self)> {
        let mut outer = self.clone();
        let mut inner = Self::default();
        let mut wanted = count;
        while let Some(terms) = outer
            .digits
            .pop_if(|terms| wanted.is_multiple_of(terms.len()))
        {
            wanted /= terms.len();
            inner.digits.insert(0, terms);
        }
        if wanted == 1 {
            return Some((outer, inner));
        }
        let mut straddling = Self::default();
        while !straddling.count().is_multiple_of(wanted) {
            straddling.digits.insert(0, outer.digits.pop()?);
        }
        let (slow, fast) = match &straddling.digits[..] {
            [only] => factorise(only, wanted)?,
            _ => factorise(&straddling.to_vec(), wanted)?,
        };
        Some((outer.then(slow), fast.then(inner)))
    }
}

fn first_real(list: &[i64]) -> Option<usize> {
    list.iter().position(|&offset| offset != HOLE)
}

fn expand(base: i64, digits: &[Arc<[i64]>]) -> Vec<i64> {
    digits.iter().fold(vec![base], |starts, terms| {
        let mut longer = Vec::with_capacity(starts.len() * terms.len());
        for start in starts {
            longer.extend(terms.iter().map(|&term| sum(start, term)));
        }
        longer
    })
}

/// `terms` as the sums of a term for each run of `count` and a term for each place in a run, if they are that.
pub fn factorise(terms: &[i64], count: usize) -> Option<(Offsets, Offsets)> {
    let first = first_real(terms)?;
    let pattern: Vec<i64> = terms[first - first % count..][..count]
        .iter()
        .map(|&term| sum(term, -terms[first]))
        .collect();
    let start = |run: &[i64]| {
        let start = run[first % count];
        let mut pairs = run.iter().zip(&pattern);
        pairs
            .all(|(&term, &step)| term == sum(start, step))
            .then_some(start)
    };
    let starts = terms.chunks(count).map(start).collect::<Option<_>>()?;
    Some((Offsets::listed(starts), Offsets::listed(pattern)))
}
