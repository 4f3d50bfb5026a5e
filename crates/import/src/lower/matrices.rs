//! Making a matrix of a view, by the cheapest moves that do it: none, whole rows, or at worst single elements.

use anyhow::Result;
use lensing_graph::{Accuracy, Axis, Constant, NO_ROW, Shape, Tensor};

use super::layout::{Layout, moves_by_rows};
use super::{Lowerer, Source, Value, stored};
use crate::Array;
use crate::fold::require_room;
use crate::ir::Id;
use crate::program::Feed;
use crate::view::{HOLE, Offsets, View, count, sum};

/// A device can start a row at any multiple of this many columns without moving single elements.
const COLUMN_STEP: usize = 32;

fn is_run(list: &[i64]) -> bool {
    list[0] != HOLE
        && list
            .iter()
            .copied()
            .eq(list[0]..list[0] + list.len() as i64)
}

/// `offsets` as the start of each row of `cols`, and the steps from there, of which the least is zero.
fn starts_and_steps(offsets: &Offsets, cols: usize) -> Option<(Vec<i64>, Vec<i64>)> {
    let (starts, steps) = offsets.split(cols)?;
    let steps = steps.to_vec();
    let least = *steps.iter().filter(|&&step| step != HOLE).min()?;
    let shifted = |list: Vec<i64>, by: i64| list.into_iter().map(|at| sum(at, by)).collect();
    Some((shifted(starts.to_vec(), least), shifted(steps, -least)))
}

impl Lowerer<'_> {
    /// The elements of `x` in row-major order, `cols` to a row.
    pub(super) fn matrix(&mut self, x: &Value, cols: usize) -> Result<Tensor> {
        let offsets = &x.view.offsets;
        let key = (x.source, offsets.clone(), cols);
        if let Some(&made) = self.matrices.get(&key) {
            return Ok(made);
        }
        let shape = Shape::new(x.view.count() / cols, cols);
        let view = x.view.reshape(&[shape.rows, cols]);
        let made = match (self.sources[x.source].clone(), self.width(x)) {
            _ if offsets.first().is_none() => {
                self.table(Array::filled(&view.dims, 0.0), "zeros")?
            }
            (Source::Constant(array), _) => self.table(array.viewed(view), "constant")?,
            (Source::Input(node, place), _) => self.input(node, place, offsets, shape)?,
            (Source::OfInputs(node, _), _) => self.as_node(node, |this| this.of_inputs(&view))?,
            (_, width) => self.moved(x.source, width.unwrap_or(1), offsets, shape)?,
        };
        self.matrices.insert(key, made);
        Ok(made)
    }

    /// The matrix `array`, named after the current module and its `role` there.
    pub(super) fn weights(&self, array: Array, role: &str) -> Result<Constant> {
        require_room(array.dims())?;
        let name = format!("{}.{role}", self.net[self.current].module);
        let rows = array.dims()[0];
        let shape = Shape::new(rows, array.view.count() / rows);
        Ok(Constant::lazy(
            name.trim_start_matches('.'),
            shape,
            move || array.to_floats(),
        ))
    }

    pub(super) fn table(&mut self, array: Array, role: &str) -> Result<Tensor> {
        let constant = self.weights(array, role)?;
        self.emit(|g| Ok(g.constant(&constant)))
    }

    /// All of `array` as one row.
    pub(super) fn row(&mut self, array: &Array, role: &str) -> Result<Tensor> {
        self.table(
            array.viewed(array.view.reshape(&[1, array.view.count()])),
            role,
        )
    }

    fn input(&mut self, node: Id, place: usize, offsets: &Offsets, shape: Shape) -> Result<Tensor> {
        let offsets = offsets.clone();
        self.feeds.push(Feed { place, offsets });
        let is_precise = [node, self.current]
            .map(|x| self.accuracies[x.0])
            .contains(&Accuracy::Fp32);
        let accuracy = if is_precise {
            Accuracy::Fp32
        } else {
            Accuracy::Device
        };
        self.emit(|g| Ok(g.with_accuracy(accuracy, |g| g.input(shape))))
    }

    /// `source` is a matrix that is `width` wide.
    fn moved(
        &mut self,
        source: usize,
        width: usize,
        offsets: &Offsets,
        shape: Shape,
    ) -> Result<Tensor> {
        let every_column: Vec<i64> = (0..width as i64).collect();
        if let Some((starts, steps)) = starts_and_steps(offsets, shape.cols) {
            let left = starts
                .iter()
                .find(|&&start| start != HOLE)
                .map_or(0, |start| start % width as i64);
            let lines: Vec<i64> = starts.iter().map(|&start| sum(start, -left)).collect();
            let columns: Vec<i64> = steps.iter().map(|&step| sum(step, left)).collect();
            if moves_by_rows(&lines, width) && columns.iter().all(|&column| column < width as i64) {
                let x = self.columns(source, columns)?;
                return self.rows(x, &lines, width);
            }
            if is_run(&steps)
                && width.is_multiple_of(shape.cols)
                && moves_by_rows(&starts, shape.cols)
            {
                return self.parts_of_rows(source, width, &starts, shape.cols);
            }
        }
        if shape.cols.is_multiple_of(width)
            && let Some((starts, steps)) = starts_and_steps(offsets, width)
            && steps == every_column
            && moves_by_rows(&starts, width)
        {
            let x = self.columns(source, every_column)?;
            let x = self.rows(x, &starts, width)?;
            return self.emit(|g| g.reshape(x, shape));
        }
        let x = self.columns(source, every_column)?;
        self.elements(x, offsets, shape)
    }

    /// The listed columns of `source`. Those of a linear layer are a layer with fewer or reordered weights.
    fn columns(&mut self, source: usize, columns: Vec<i64>) -> Result<Tensor> {
        let key = (source, columns);
        if let Some(&made) = self.selections.get(&key) {
            return Ok(made);
        }
        let columns = &key.1;
        let made = match self.sources[source].clone() {
            Source::Linear(node, x, parameters) => self.as_node(node, |this| {
                let [weight, bias] =
                    parameters.map(|array| array.viewed(array.view.take(0, columns)));
                let (weight, bias) = (this.table(weight, "weight")?, this.row(&bias, "bias")?);
                this.emit(|g| g.linear(x, weight, Some(bias)))
            })?,
            Source::Tensor(x) if is_run(columns) && columns.len() == x.cols() => x,
            Source::Tensor(x) if is_run(columns) => {
                self.emit(|g| g.slice_columns(x, columns[0] as usize, columns.len()))?
            }
            Source::Tensor(x) => {
                let shape = Shape::new(x.rows(), columns.len());
                self.elements(x, &stored(x).take(1, columns).offsets, shape)?
            }
            _ => unreachable!("only a source with a width has columns"),
        };
        self.selections.insert(key, made);
        Ok(made)
    }

    /// The rows of `x` that start at `starts`, where each row counts as `width` elements.
    fn rows(&mut self, x: Tensor, starts: &[i64], width: usize) -> Result<Tensor> {
        let row = |&start: &i64| match start {
            HOLE => NO_ROW,
            _ => (start / width as i64) as u32,
        };
        let rows: Vec<u32> = starts.iter().map(row).collect();
        if rows.iter().copied().eq(0..x.rows() as u32) {
            return Ok(x);
        }
        self.emit(|g| g.gather_rows(x, rows))
    }

    /// The runs of `length` that begin at `starts`, where each row of `source` holds several.
    fn parts_of_rows(
        &mut self,
        source: usize,
        width: usize,
        starts: &[i64],
        length: usize,
    ) -> Result<Tensor> {
        let can_pad =
            matches!(self.sources[source], Source::Linear(..)) && 2 * length >= COLUMN_STEP;
        let padded = if can_pad {
            length.next_multiple_of(COLUMN_STEP)
        } else {
            length
        };
        let column = |at: usize| match at % padded {
            within if within < length => (at / padded * length + within) as i64,
            _ => HOLE,
        };
        let x = self.columns(source, (0..width / length * padded).map(column).collect())?;
        let x = self.emit(|g| g.reshape(x, Shape::new(x.shape().elements() / padded, padded)))?;
        let x = self.rows(x, starts, length)?;
        if padded == length {
            return Ok(x);
        }
        self.emit(|g| g.slice_columns(x, 0, length))
    }

    fn elements(&mut self, mut x: Tensor, offsets: &Offsets, shape: Shape) -> Result<Tensor> {
        require_room(&[shape.rows, shape.cols])?;
        let zero = x.shape().elements() as u32;
        if offsets.has_holes() {
            let rows: Vec<u32> = (0..x.rows() as u32).chain([NO_ROW]).collect();
            x = self.emit(|g| g.gather_rows(x, rows))?;
        }
        let element = |offset: i64| if offset == HOLE { zero } else { offset as u32 };
        let elements: Vec<u32> = offsets.to_vec().into_iter().map(element).collect();
        self.emit(|g| g.gather_elements(x, shape, elements))
    }

    /// Parts of one source are still a view of it. Others are joined by rows, unless `axis` runs along the columns.
    pub(super) fn concat(&mut self, axis: usize, parts: &[Value]) -> Result<Value> {
        if parts.iter().all(|part| part.source == parts[0].source) {
            let views: Vec<View> = parts.iter().map(|part| part.view.clone()).collect();
            return Ok(parts[0].viewed(View::concat(axis, &views)));
        }
        let size = |part: &&Value| (self.width(part).is_some(), part.view.count());
        let guide = parts.iter().max_by_key(size).unwrap_or(&parts[0]);
        let layout = Layout::around(&guide.view, axis, self.width(guide));
        let by_columns = self.runs_along_columns(guide, axis);
        let order = if by_columns { [0, 1, 2] } else { [0, 2, 1] };
        let mut matrices = Vec::new();
        for part in parts {
            let view = layout.arrange(&part.view).transpose(&order);
            let cols = if by_columns {
                view.count() / layout.rows
            } else {
                layout.cols
            };
            matrices.push((self.matrix(&part.viewed(view.clone()), cols)?, view.dims));
        }
        let tensors: Vec<Tensor> = matrices.iter().map(|(x, _)| *x).collect();
        let along = if by_columns {
            Axis::Columns
        } else {
            Axis::Rows
        };
        let joined = self.emit(|g| g.concat_all(along, &tensors))?;
        let mut end = 0;
        let view = |(x, dims): (Tensor, Vec<usize>)| {
            let length = if by_columns { x.cols() } else { x.rows() };
            end += length;
            let part = stored(joined).slice(by_columns.into(), end - length..end);
            layout.restore(&part.reshape(&dims).transpose(&order))
        };
        let views: Vec<View> = matrices.into_iter().map(view).collect();
        Ok(self.value(Source::Tensor(joined), View::concat(axis, &views)))
    }

    /// Whether a step along `axis` of `x` changes the column.
    pub(super) fn runs_along_columns(&self, x: &Value, axis: usize) -> bool {
        let Some(width) = self.width(x) else {
            return axis + 1 == x.view.dims.len() && x.view.dims[axis] > 1;
        };
        let steps = Offsets::listed(line(&x.view, axis));
        steps
            .digits()
            .iter()
            .any(|steps| !moves_by_rows(steps, width))
    }
}

/// The offsets along `axis` from the first element of `view`.
pub fn line(view: &View, axis: usize) -> Vec<i64> {
    let stride = count(&view.dims[axis + 1..]);
    (0..view.dims[axis])
        .map(|at| view.offsets.at(at * stride))
        .collect()
}

/// The order of the last axis of `view` in which its elements are stored.
pub fn stored_order(view: &View) -> Vec<i64> {
    let offsets = line(view, view.dims.len() - 1);
    let mut order: Vec<i64> = (0..offsets.len() as i64).collect();
    if !offsets.contains(&HOLE) {
        order.sort_by_key(|&at| offsets[at as usize]);
    }
    order
}
