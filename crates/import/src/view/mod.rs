//! Arrays of any rank as views of flat storage. Reshapes, transposes, slices, rolls and paddings change only the view.

mod offsets;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use self::offsets::{HOLE, Offsets, factorise, sum};

/// The number of elements in an array of `dims`.
pub fn count(dims: &[usize]) -> usize {
    dims.iter().product()
}

/// The transpose that undoes `order`.
pub fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    for (place, &axis) in order.iter().enumerate() {
        inverse[axis] = place;
    }
    inverse
}

/// The entries of `list` at `places`.
pub fn chosen<T: Copy>(list: &[T], places: &[usize]) -> Vec<T> {
    places.iter().map(|&place| list[place]).collect()
}

/// The transpose of `rank` axes that puts `axes` last.
pub fn with_last(rank: usize, axes: &[usize]) -> Vec<usize> {
    let others = (0..rank).filter(|axis| !axes.contains(axis));
    others.chain(axes.iter().copied()).collect()
}

/// Where each element of an array lies in some storage, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub dims: Vec<usize>,
    pub offsets: Offsets,
}

/// Neighbouring axes whose offsets cannot be told apart. Most are alone.
struct Group {
    axes: Range<usize>,
    offsets: Offsets,
}

fn joined(parts: impl IntoIterator<Item = Offsets>) -> Offsets {
    parts.into_iter().fold(Offsets::default(), Offsets::then)
}

impl View {
    pub fn new(dims: &[usize], offsets: Offsets) -> Self {
        Self {
            dims: dims.to_vec(),
            offsets,
        }
    }

    /// The view of an array that is stored in row-major order.
    pub fn contiguous(dims: &[usize]) -> Self {
        if dims.contains(&0) {
            return Self::new(dims, Offsets::listed(Vec::new()));
        }
        let axis = |axis: usize| Offsets::strided(dims[axis], count(&dims[axis + 1..]));
        Self::new(dims, joined((0..dims.len()).map(axis)))
    }

    pub fn count(&self) -> usize {
        count(&self.dims)
    }

    pub fn reshape(&self, dims: &[usize]) -> Self {
        Self::new(dims, self.offsets.clone())
    }

    /// The finest groups, in order, and the offset that they all start from.
    fn groups(&self) -> (Offsets, Vec<Group>) {
        let mut groups = Vec::new();
        let mut rest = self.offsets.clone();
        let mut end = self.dims.len();
        for start in (0..end).rev() {
            if let Some((outer, offsets)) = rest.split(count(&self.dims[start..end])) {
                groups.push(Group {
                    axes: start..end,
                    offsets,
                });
                (rest, end) = (outer, start);
            }
        }
        groups.reverse();
        (rest, groups)
    }

    /// Axis `order[i]` moves to place `i`.
    pub fn transpose(&self, order: &[usize]) -> Self {
        let dims = chosen(&self.dims, order);
        let is_long = |axis: &usize| self.dims[*axis] != 1;
        let order: Vec<usize> = order.iter().copied().filter(is_long).collect();
        if order.is_sorted() || self.count() == 0 {
            return self.reshape(&dims);
        }
        let (mut offsets, groups) = self.groups();
        let mut start = 0;
        for end in 1..=order.len() {
            // The shortest runs of the new axes that hold whole groups.
            let run = &order[start..end];
            let is_touched = |group: &&Group| run.iter().any(|axis| group.axes.contains(axis));
            let touched = || groups.iter().filter(is_touched);
            let old_order: Vec<usize> = touched()
                .flat_map(|group| group.axes.clone())
                .filter(is_long)
                .collect();
            if old_order.len() > run.len() {
                continue;
            }
            let old = joined(touched().map(|group| group.offsets.clone()));
            offsets = offsets.then(if old_order == run {
                old
            } else {
                let axis = |&axis: &usize| {
                    let later = old_order.iter().filter(|&&other| other > axis);
                    let stride = later.map(|&other| self.dims[other]).product();
                    Offsets::strided(self.dims[axis], stride)
                };
                Offsets::listed(joined(run.iter().map(axis)).gather(&old.to_vec()))
            });
            start = end;
        }
        Self { dims, offsets }
    }

    /// The listed places along `axis`. A [`HOLE`] gives zeros.
    pub fn take(&self, axis: usize, places: &[i64]) -> Self {
        let mut dims = self.dims.clone();
        dims[axis] = places.len();
        if dims.contains(&0) {
            return Self::contiguous(&dims);
        }
        if self.count() == 0 {
            let hole = Self::new(&[], Offsets::listed(vec![HOLE]));
            return hole.broadcast(&dims);
        }
        let (base, groups) = self.groups();
        let taken = groups.into_iter().map(|Group { axes, offsets }| {
            if !axes.contains(&axis) {
                return offsets;
            }
            let inner = count(&self.dims[axis + 1..axes.end]);
            let mut list = Vec::new();
            for run in offsets.to_vec().chunks(self.dims[axis] * inner) {
                for &place in places {
                    match place {
                        HOLE => list.extend(std::iter::repeat_n(HOLE, inner)),
                        _ => list.extend(&run[place as usize * inner..][..inner]),
                    }
                }
            }
            Offsets::listed(list)
        });
        Self::new(&dims, base.then(joined(taken)))
    }

    /// The places in `range` along `axis`.
    pub fn slice(&self, axis: usize, range: Range<usize>) -> Self {
        self.take(axis, &range.map(|at| at as i64).collect::<Vec<_>>())
    }

    /// An array of `dims` with the listed elements, counted in row-major order.
    pub fn pick(&self, dims: &[usize], elements: &[i64]) -> Self {
        let offset = |&element: &i64| match element {
            HOLE => HOLE,
            _ => self.offsets.at(element as usize),
        };
        Self::new(dims, Offsets::listed(elements.iter().map(offset).collect()))
    }

    /// Repeated until it is of `dims`, which may have more axes in front.
    pub fn broadcast(&self, dims: &[usize]) -> Self {
        let padded = [&vec![1; dims.len() - self.dims.len()], &self.dims[..]].concat();
        let mut view = self.reshape(&padded);
        for axis in (0..dims.len()).filter(|&axis| padded[axis] != dims[axis]) {
            let places = (0..dims[axis]).map(|at| (at % padded[axis]) as i64);
            view = view.take(axis, &places.collect::<Vec<_>>());
        }
        view
    }

    /// With a length of one along each axis that only repeats.
    pub fn compact(&self) -> Self {
        if self.count() == 0 {
            return self.clone();
        }
        let (mut offsets, groups) = self.groups();
        let mut dims = self.dims.clone();
        for group in groups {
            if group.offsets.is_uniform() {
                dims[group.axes].fill(1);
            } else {
                offsets = offsets.then(group.offsets);
            }
        }
        Self { dims, offsets }
    }

    /// Views of one storage, one after the other along `axis`. There must be some, and none may be empty.
    pub fn concat(axis: usize, parts: &[Self]) -> Self {
        let mut dims = parts[0].dims.clone();
        dims[axis] = parts.iter().map(|part| part.dims[axis]).sum();
        // Only the axes in which the parts differ need a list.
        let around = |axes: Range<usize>| {
            let mut shared = None;
            let mut middles = Vec::new();
            for part in parts {
                let (rest, inner) = part.offsets.split(count(&part.dims[axes.end..]))?;
                let (outer, middle) = rest.split(count(&part.dims[axes.clone()]))?;
                let base = outer.first()?;
                let outer = outer.to_vec().into_iter().map(|at| sum(at, -base));
                let sides = (outer.collect::<Vec<_>>(), inner.to_vec());
                if *shared.get_or_insert_with(|| sides.clone()) != sides {
                    return None;
                }
                middles.push(Offsets::listed(vec![base]).then(middle).to_vec());
            }
            let (outer, inner) = shared?;
            let middle = interleave(&middles, count(&dims[axes.start..axis]));
            Some(joined([outer, middle, inner].map(Offsets::listed)))
        };
        let mut ranges: Vec<Range<usize>> = (0..=axis)
            .flat_map(|start| (axis + 1..=dims.len()).map(move |end| start..end))
            .collect();
        ranges.sort_by_key(|axes| count(&dims[axes.clone()]));
        let offsets = ranges.into_iter().find_map(around).unwrap_or_else(|| {
            let lists: Vec<_> = parts.iter().map(|part| part.offsets.to_vec()).collect();
            Offsets::listed(interleave(&lists, count(&dims[..axis])))
        });
        Self { dims, offsets }
    }
}

/// Cuts each of `lists` into `runs` equal runs, and takes one from each in turn.
pub fn interleave<T: Copy>(lists: &[Vec<T>], runs: usize) -> Vec<T> {
    let mut joined = Vec::new();
    for run in 0..runs {
        for list in lists {
            let length = list.len() / runs;
            joined.extend(&list[run * length..][..length]);
        }
    }
    joined
}
