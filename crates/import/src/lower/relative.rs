//! Finds SAM's and ViTDet's bias: the queries' products with tables that go by the distance to the key.

use anyhow::Result;
use lensing_graph::{AttentionBias, Grid, Tensor};

use super::{Lowerer, Source, Value};
use crate::Array;
use crate::view::{HOLE, View};

/// Attention's queries.
pub(super) struct Queries<'a> {
    /// `[windows * heads, queries, size]`.
    pub x: &'a Value,
    pub matrix: Tensor,
    /// For each column of a head in `matrix`, its channel or a hole.
    pub channels: &'a [i64],
}

impl Lowerer<'_> {
    /// The bias whose `terms` for rows and for columns are each `[windows * heads, queries, places]`, if it is one.
    pub(super) fn relative_bias(
        &mut self,
        queries: &Queries,
        grid: Grid,
        terms: &[Value; 2],
    ) -> Result<Option<AttentionBias>> {
        if queries.x.view.dims[1] != grid.cells() {
            return Ok(None);
        }
        let by_row = self.table_of_distances(queries, &terms[0], |query| query / grid.width);
        let by_column = self.table_of_distances(queries, &terms[1], |query| query % grid.width);
        let Some((by_row, by_column)) = by_row.zip(by_column) else {
            return Ok(None);
        };
        Ok(Some(AttentionBias::Relative {
            grid,
            q: queries.matrix,
            by_row: self.table(by_row, "by_row")?,
            by_column: self.table(by_column, "by_column")?,
        }))
    }

    /// A row for each distance, if every element of `term` is its own query times the row for its distance.
    fn table_of_distances(
        &self,
        queries: &Queries,
        term: &Value,
        place: impl Fn(usize) -> usize,
    ) -> Option<Array> {
        let (Source::Linear(_, _, [weight, _]), Some(factor)) =
            (&self.sources[term.source], self.factors.get(&term.source))
        else {
            return None;
        };
        let rows = |view: &View| {
            let (starts, steps) = view.offsets.split(*view.dims.last()?)?;
            Some((starts.to_vec(), steps.to_vec()))
        };
        let ((own_starts, own_steps), (starts, steps)) =
            (rows(&queries.x.view)?, rows(&factor.view)?);
        if factor.source != queries.x.source || steps != own_steps || term.view.offsets.has_holes()
        {
            return None;
        }
        let [count, length] = [1, 2].map(|axis| term.view.dims[axis]);
        let width = weight.dims()[0] as i64;
        let mut columns = vec![HOLE; 2 * length - 1];
        for (query, elements) in term.view.offsets.to_vec().chunks(length).enumerate() {
            let distances = &mut columns[place(query % count)..][..length];
            for (column, element) in distances.iter_mut().rev().zip(elements) {
                let is_own = starts[(element / width) as usize] == own_starts[query];
                if !is_own || ![HOLE, element % width].contains(column) {
                    return None;
                }
                *column = element % width;
            }
        }
        Some(weight.viewed(weight.view.take(0, &columns).take(1, queries.channels)))
    }
}
