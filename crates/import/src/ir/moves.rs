//! Ops that only say where elements lie. Each checks its arguments, and adds nothing if it changes nothing.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Id, Net, Op, broadcast};
use crate::array::checked_count;
use crate::view::{HOLE, View, chosen, inverse, with_last};

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    Reshape,
    Transpose(Vec<usize>),
    Broadcast,
    /// See [`View::take`].
    Take(usize, Arc<[i64]>),
    /// See [`View::pick`].
    Pick(Arc<[i64]>),
}

impl Move {
    /// `dims` are the result's.
    pub fn apply(&self, view: &View, dims: &[usize]) -> View {
        match self {
            Self::Reshape => view.reshape(dims),
            Self::Transpose(order) => view.transpose(order),
            Self::Broadcast => view.broadcast(dims),
            Self::Take(axis, places) => view.take(*axis, places),
            Self::Pick(elements) => view.pick(dims, elements),
        }
    }
}

impl Net {
    fn moved(&mut self, x: Id, step: Move, dims: &[usize]) -> Result<Id> {
        self.add(Op::Move(step), &[x], dims, self[x].kind)
    }

    pub fn reshape(&mut self, x: Id, dims: &[usize]) -> Result<Id> {
        ensure!(
            checked_count(dims)? == self.count(x),
            "cannot reshape {:?} to {dims:?}",
            self[x].dims
        );
        let source = self.before_reshapes(x);
        match [x, source].into_iter().find(|&x| self[x].dims == dims) {
            Some(same) => Ok(same),
            None => self.moved(x, Move::Reshape, dims),
        }
    }

    /// The earliest tensor with the elements of `x` in the same order.
    pub fn before_reshapes(&self, mut x: Id) -> Id {
        while let Op::Move(Move::Reshape) = self[x].op {
            x = self[x].inputs[0];
        }
        x
    }

    pub fn transpose(&mut self, x: Id, order: &[usize]) -> Result<Id> {
        let dims = self.dims(x);
        ensure!(
            order.len() == dims.len() && (0..dims.len()).all(|axis| order.contains(&axis)),
            "{order:?} is no order of the axes of {dims:?}"
        );
        if order.is_sorted() {
            return Ok(x);
        }
        self.moved(x, Move::Transpose(order.to_vec()), &chosen(&dims, order))
    }

    /// What `build`, which works along the last axis, makes of `x` along `axis`.
    pub fn along(
        &mut self,
        x: Id,
        axis: usize,
        build: impl FnOnce(&mut Self, Id) -> Result<Id>,
    ) -> Result<Id> {
        let order = with_last(self.rank(x), &[axis]);
        let x = self.transpose(x, &order)?;
        let built = build(self, x)?;
        self.transpose(built, &inverse(&order))
    }

    pub fn expand(&mut self, x: Id, dims: &[usize]) -> Result<Id> {
        let dims = broadcast(&self[x].dims, dims)?;
        if checked_count(&dims)? == self.count(x) {
            return self.reshape(x, &dims);
        }
        self.moved(x, Move::Broadcast, &dims)
    }

    /// The listed places along `axis`. A [`HOLE`] gives zeros.
    pub fn take(&mut self, x: Id, axis: usize, places: Vec<i64>) -> Result<Id> {
        let mut dims = self.dims(x);
        check_places(&places, dims[axis])?;
        if places.iter().copied().eq(0..dims[axis] as i64) {
            return Ok(x);
        }
        dims[axis] = places.len();
        self.moved(x, Move::Take(axis, places.into()), &dims)
    }

    pub fn slice(&mut self, x: Id, axis: usize, range: Range<usize>) -> Result<Id> {
        self.take(x, axis, range.map(|at| at as i64).collect())
    }

    /// The listed elements, counted in row-major order. They must fill `dims`.
    pub fn pick(&mut self, x: Id, dims: &[usize], elements: Vec<i64>) -> Result<Id> {
        check_places(&elements, self.count(x))?;
        self.moved(x, Move::Pick(elements.into()), dims)
    }

    /// There must be some `parts`.
    pub fn concat(&mut self, axis: usize, parts: &[Id]) -> Result<Id> {
        let mut dims = self.dims(parts[0]);
        dims[axis] = 0;
        for &part in parts {
            let other = &self[part].dims;
            let agrees = |at: usize| at == axis || other[at] == dims[at];
            ensure!(
                other.len() == dims.len() && (0..dims.len()).all(agrees),
                "cannot join {:?} and {other:?} along axis {axis}",
                self[parts[0]].dims
            );
            dims[axis] += other[axis];
        }
        let kinds = parts.iter().map(|&part| self[part].kind);
        let kind = kinds.fold(self[parts[0]].kind, Ord::max);
        let mut parts = parts.to_vec();
        parts.retain(|&part| self.count(part) > 0);
        match parts[..] {
            [only] => Ok(only),
            _ => self.add(Op::Concat(axis), &parts, &dims, kind),
        }
    }

    /// The tensor that `x` is made of by moves alone, and the results of those moves in order.
    pub fn moves_to(&self, mut x: Id) -> (Id, Vec<Id>) {
        let mut chain = Vec::new();
        while let Op::Move(_) = self[x].op {
            chain.push(x);
            x = self[x].inputs[0];
        }
        chain.reverse();
        (x, chain)
    }

    /// The view of `root` that the moves of `chain` give.
    pub fn view_of(&self, root: Id, chain: &[Id]) -> View {
        let start = View::contiguous(&self[root].dims);
        chain.iter().fold(start, |view, &x| match &self[x].op {
            Op::Move(step) => step.apply(&view, &self[x].dims),
            _ => view,
        })
    }

    /// The moves of `chain` made of `x` instead.
    pub fn replay(&mut self, chain: &[Id], x: Id) -> Result<Id> {
        chain.iter().try_fold(x, |x, &step| {
            self.add(self[step].op.clone(), &[x], &self.dims(step), self[x].kind)
        })
    }
}

fn check_places(places: &[i64], length: usize) -> Result<()> {
    for &place in places {
        ensure!(
            place == HOLE || (0..length as i64).contains(&place),
            "the index {place} lies outside a length of {length}"
        );
    }
    Ok(())
}
