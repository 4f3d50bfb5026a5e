//! Choosing the matrix that a tensor of any rank is laid out in, so that it need not move.

use crate::view::{HOLE, Offsets, View, chosen, count, factorise, inverse, with_last};

/// All axes of a tensor but one, cut into pieces and sorted into rows and columns.
pub struct Layout {
    /// The axis that is left out.
    axis: usize,
    /// The lengths of the others.
    others: Vec<usize>,
    /// The same, in pieces.
    sizes: Vec<usize>,
    /// The pieces of the rows and then those of the columns, the slowest first.
    order: Vec<usize>,
    pub rows: usize,
    pub cols: usize,
}

/// A piece of an axis, and how it runs through a matrix.
struct Piece {
    size: usize,
    is_column: bool,
    /// Its furthest step, by which pieces are sorted. One that only repeats goes first.
    reach: u64,
}

/// Whether `terms` only step from row to row of a matrix that is `width` wide.
pub fn moves_by_rows(terms: &[i64], width: usize) -> bool {
    terms
        .iter()
        .all(|&term| term == HOLE || term % width as i64 == 0)
}

/// Cuts `terms` into pieces, unless one would step along rows and columns at once.
fn cut(terms: &[i64], width: usize, pieces: &mut Vec<Piece>) -> Option<()> {
    let steps = || terms.iter().filter(|&&term| term != HOLE);
    let even = terms
        .windows(2)
        .take_while(|pair| pair[1].wrapping_sub(pair[0]) == terms[1])
        .count()
        + 1;
    let is_in_row = |term: &&i64| term.unsigned_abs() < width as u64;
    for run in [even, terms.iter().take_while(is_in_row).count()] {
        if (2..terms.len()).contains(&run)
            && terms.len().is_multiple_of(run)
            && let Some((slow, fast)) = factorise(terms, run)
        {
            cut(&slow.to_vec(), width, pieces)?;
            return cut(&fast.to_vec(), width, pieces);
        }
    }
    let is_column = !moves_by_rows(terms, width);
    let reach = steps()
        .map(|step| step.unsigned_abs())
        .max()
        .filter(|&reach| reach > 0);
    pieces.push(Piece {
        size: terms.len(),
        is_column,
        reach: reach.unwrap_or(u64::MAX),
    });
    (!is_column || steps().all(|step| is_in_row(&step))).then_some(())
}

fn pieces(offsets: &Offsets, width: usize) -> Option<Vec<Piece>> {
    let mut pieces = Vec::new();
    for terms in offsets.digits() {
        cut(terms, width, &mut pieces)?;
    }
    Some(pieces)
}

impl Layout {
    /// The layout around `axis` in which `view` already lies in a matrix that is `width` wide.
    ///
    /// Where there is none, the last of the other axes gives the columns, unless `axis` is the last of all and does.
    pub fn around(view: &View, axis: usize, width: Option<usize>) -> Self {
        let mut others = view.dims.clone();
        let is_columns = others.remove(axis) > 1 && axis == others.len();
        let found = width.and_then(|width| pieces(&view.slice(axis, 0..1).offsets, width));
        let pieces = found.unwrap_or_else(|| {
            let piece = |at: usize| Piece {
                size: others[at],
                is_column: !is_columns && at + 1 == others.len(),
                reach: 0,
            };
            (0..others.len()).map(piece).collect()
        });
        let mut order: Vec<usize> = (0..pieces.len()).collect();
        order.sort_by_key(|&at| (pieces[at].is_column, u64::MAX - pieces[at].reach));
        let columns = pieces.iter().filter(|piece| piece.is_column);
        let cols = columns.map(|piece| piece.size).product();
        Self {
            axis,
            rows: count(&others) / cols,
            cols,
            sizes: pieces.iter().map(|piece| piece.size).collect(),
            others,
            order,
        }
    }

    /// Whether it keeps the row-major order.
    pub fn is_plain(&self) -> bool {
        self.order.is_sorted()
    }

    /// The order of the pieces, with the axis that is left out after them.
    fn full_order(&self) -> Vec<usize> {
        [&self.order[..], &[self.order.len()]].concat()
    }

    /// `view` as `[rows, cols, the axis that is left out]`. That axis may have any length.
    pub fn arrange(&self, view: &View) -> View {
        let length = view.dims[self.axis];
        view.transpose(&with_last(view.dims.len(), &[self.axis]))
            .reshape(&[&self.sizes[..], &[length]].concat())
            .transpose(&self.full_order())
            .reshape(&[self.rows, self.cols, length])
    }

    /// Undoes [`Layout::arrange`].
    pub fn restore(&self, view: &View) -> View {
        let length = view.count() / self.rows / self.cols;
        view.reshape(&[chosen(&self.sizes, &self.order), vec![length]].concat())
            .transpose(&inverse(&self.full_order()))
            .reshape(&[&self.others[..], &[length]].concat())
            .transpose(&inverse(&with_last(self.others.len() + 1, &[self.axis])))
    }
}
