//! Attention: its batch becomes windows and heads, and its terms become the masks and biases that the graph has.

use anyhow::Result;
use lensing_graph::{AttentionBias, AttentionOptions, Grid, MASKED, Tensor};

use super::matrices::{line, stored_order};
use super::relative::Queries;
use super::{Lowerer, Source, Value};
use crate::Array;
use crate::fold::{combine, require_room};
use crate::ir::Pair;
use crate::view::{HOLE, Offsets, View, count};

/// The axes of the scores.
const WINDOWS: usize = 0;
const HEADS: usize = 1;
const QUERIES: usize = 2;
const KEYS: usize = 3;

/// A tensor that is added to the scores, and its element for each of those.
struct Term<'a> {
    x: &'a Value,
    elements: &'a Offsets,
}

impl Term<'_> {
    /// Its value for scores of `dims`, with a length of one where it only repeats.
    fn over(&self, dims: &[usize]) -> Result<Value> {
        let elements = View::new(dims, self.elements.clone()).compact();
        require_room(&elements.dims)?;
        Ok(self
            .x
            .viewed(self.x.view.pick(&elements.dims, &elements.offsets.to_vec())))
    }

    fn varies_along(&self, dims: &[usize], axis: usize) -> bool {
        View::new(dims, self.elements.clone()).compact().dims[axis] > 1
    }
}

impl Lowerer<'_> {
    pub(super) fn attention(
        &mut self,
        operands: &[Value],
        scale: f32,
        elements: &[Offsets],
    ) -> Result<Value> {
        let (q, k, v) = (&operands[0], &operands[1], &operands[2]);
        let [batch, queries, size] = [0, 1, 2].map(|axis| q.view.dims[axis]);
        let value_size = v.view.dims[2];
        let heads = [q, k, v]
            .map(|x| self.heads_of(x))
            .into_iter()
            .fold(1, usize::max);
        let windows = batch / heads;
        // Scores do not depend on the order of a head's channels, so the order that RoPE has left will do.
        let width = size.max(value_size);
        let widened = |mut channels: Vec<i64>| {
            channels.resize(width, HOLE);
            channels
        };
        let mut by_token = |x: &Value, channels: &[i64]| {
            let view = x
                .view
                .take(2, channels)
                .reshape(&[windows, heads, x.view.dims[1], width]);
            self.matrix(&x.viewed(view.transpose(&[0, 2, 1, 3])), heads * width)
        };
        let dims = [windows, heads, queries, k.view.dims[1]];
        let order = widened(stored_order(&q.view));
        let (q, k) = (by_token(q, &order)?, by_token(k, &order)?);
        let v = by_token(v, &widened((0..value_size as i64).collect()))?;
        let own = Queries {
            x: &operands[0],
            matrix: q,
            channels: &order,
        };

        let terms = operands[3..].iter().zip(elements);
        let terms = terms.map(|(x, elements)| Term { x, elements }).collect();
        let options = AttentionOptions::heads(heads).windows(windows).scale(scale);
        let options = self.with_terms(options, &own, terms, dims)?;
        let mixed = self.emit(|g| g.attention(q, k, v, options))?;
        let view = View::contiguous(&[windows, queries, heads, width]).transpose(&[0, 2, 1, 3]);
        Ok(self.value(Source::Tensor(mixed), view.slice(3, 0..value_size)))
    }

    /// How many members of the batch of `x` lie side by side in a row.
    fn heads_of(&self, x: &Value) -> usize {
        let Some(width) = self.width(x) else { return 1 };
        let starts = line(&x.view, 0);
        let is_beside =
            |pair: &&[i64]| pair[0] != pair[1] && pair[0] / width as i64 == pair[1] / width as i64;
        let heads = 1 + starts.windows(2).take_while(is_beside).count();
        if starts.len().is_multiple_of(heads) {
            heads
        } else {
            1
        }
    }

    fn with_terms(
        &mut self,
        mut options: AttentionOptions,
        own: &Queries,
        terms: Vec<Term>,
        dims: [usize; 4],
    ) -> Result<AttentionOptions> {
        let is_constant = |term: &Term| self.array(term.x).is_some();
        let (constant, computed): (Vec<_>, Vec<_>) = terms.into_iter().partition(is_constant);
        let is_for_keys = |x: &Value| x.view.dims[HEADS] == 1 && x.view.dims[QUERIES] == 1;
        let mut values = Vec::from_iter(self.constant_sum(&constant, dims)?);
        if values.iter().all(is_for_keys)
            && let Some(bias) = self.by_row_and_column(own, &computed, dims)?
        {
            options = options.bias(bias);
        } else {
            for term in computed {
                values.push(term.over(&dims)?);
            }
        }
        let (for_keys, others): (Vec<_>, Vec<_>) = values.into_iter().partition(is_for_keys);
        let [windows, heads, queries, keys] = dims;
        if let Some(mask) = self.total(&for_keys, [windows, 1, 1, keys], windows * keys)? {
            options = options.key_mask(mask);
        }
        let longest = |axis: usize| others.iter().map(|x| x.view.dims[axis]).max().unwrap_or(1);
        let period = longest(WINDOWS);
        let is_mask = period == 1 && longest(HEADS) == 1;
        let table = [period, if is_mask { 1 } else { heads }, queries, keys];
        Ok(match self.total(&others, table, keys)? {
            Some(mask) if is_mask => options.mask(mask),
            Some(table) => options.bias(AttentionBias::Table(table)),
            None => options,
        })
    }

    /// The sum of constant `terms`, cut to what does not repeat. It is none if it is zero.
    fn constant_sum(&mut self, terms: &[Term], dims: [usize; 4]) -> Result<Option<Value>> {
        let mut total = Array::filled(&[1; 4], 0.0);
        for term in terms {
            if let Some(array) = self.array(&term.over(&dims)?) {
                total = combine(Pair::Add, &total, &array)?;
            }
        }
        let mut total = combine(Pair::Max, &total, &Array::filled(&[], MASKED))?;
        for axis in [WINDOWS, HEADS, QUERIES, KEYS] {
            let (length, inner) = (total.dims()[axis], count(&total.dims()[axis + 1..]));
            let values = total.to_floats();
            // The windows of one image repeat for the next.
            let mut periods = (1..length)
                .filter(|&period| period == 1 || axis == WINDOWS && length % period == 0);
            let repeats = |&period: &usize| {
                let mut runs = values.chunks(length * inner);
                runs.all(|run| run[period * inner..] == run[..(length - period) * inner])
            };
            if let Some(period) = periods.find(repeats) {
                total = total.viewed(total.view.slice(axis, 0..period));
            }
        }
        Ok((total.scalar() != Some(0.0)).then(|| self.constant(total)))
    }

    /// Two `terms` of which one goes by a key's row in some grid, and the other by its column.
    fn by_row_and_column(
        &mut self,
        own: &Queries,
        terms: &[Term],
        dims: [usize; 4],
    ) -> Result<Option<AttentionBias>> {
        let [first, second] = terms else {
            return Ok(None);
        };
        let [windows, heads, queries, keys] = dims;
        for (by_row, by_column) in [(first, second), (second, first)] {
            let is_in_first_row = |&key: &usize| by_row.elements.at(key) == by_row.elements.at(0);
            let width = (0..keys).take_while(is_in_first_row).count();
            let height = keys / width;
            let fine = [windows, heads, queries, height, width];
            if height * width != keys
                || by_row.varies_along(&fine, 4)
                || by_column.varies_along(&fine, 3)
            {
                continue;
            }
            let along = |term: &Term, lengths: [usize; 2]| -> Result<Value> {
                let x = term.over(&fine)?;
                let view = x.view.broadcast(&[&fine[..3], &lengths].concat());
                Ok(x.viewed(view.reshape(&[windows * heads, queries, count(&lengths)])))
            };
            let grid = Grid { height, width };
            let terms = [along(by_row, [height, 1])?, along(by_column, [1, width])?];
            if let Some(bias) = self.relative_bias(own, grid, &terms)? {
                return Ok(Some(bias));
            }
            let mut by_query = |x: &Value, length: usize| {
                let view = x.view.reshape(&[windows, heads, queries, length]);
                self.finite(&x.viewed(view.transpose(&[0, 2, 1, 3])), heads * length)
            };
            return Ok(Some(AttentionBias::RowAndColumn {
                grid,
                by_row: by_query(&terms[0], height)?,
                by_column: by_query(&terms[1], width)?,
            }));
        }
        Ok(None)
    }

    /// The sum of `terms` as scores of `dims`, with the heads first and `cols` to a row.
    fn total(&mut self, terms: &[Value], dims: [usize; 4], cols: usize) -> Result<Option<Tensor>> {
        let mut total = None;
        for term in terms {
            let view = term
                .view
                .broadcast(&dims)
                .transpose(&[HEADS, WINDOWS, QUERIES, KEYS]);
            let term = self.finite(&term.viewed(view), cols)?;
            total = Some(total.map_or(Ok(term), |total| self.emit(|g| g.add(total, term)))?);
        }
        Ok(total)
    }

    /// `x` as a matrix in which a mask is no lower than the graph's own, so that scaling it cannot overflow.
    fn finite(&mut self, x: &Value, cols: usize) -> Result<Tensor> {
        let matrix = self.matrix(x, cols)?;
        let is_product = matches!(self.sources[x.source], Source::Linear(..));
        if is_product || self.array(x).is_some() {
            return Ok(matrix);
        }
        self.emit(|g| g.clamp(matrix, MASKED, f32::INFINITY))
    }
}
