//! Ops that only move values: by whole rows where they can, and element by element otherwise.
//!
//! A move with a single reader stays pending. If that reader is another move, the two become one.

use std::sync::Arc;

use lensing_chip::abi::kernels::{NO_INDEX, SECOND_SOURCE};
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_graph::ir::{Node, NodeIndex, Op};
use lensing_graph::{Axis, Constant, NO_ROW, Shape, Tensor};

use super::rows::{gather_parts, join_rows};
use super::{Fuser, Lowered};
use crate::error::Result;
use crate::ir::{FusedOp, Program, Storage, Value};
use crate::kernels::gather::Gather;
use crate::kernels::index::Index;
use crate::kernels::map::convert;
use crate::kernels::shuffle::{Element, ElementMap, shuffle};
use crate::precision::activation_format;
use crate::tiles::{ragged, tiles};

const _: () = assert!(NO_ROW == NO_INDEX);

/// A matrix of the elements of one or two others, which has not been made yet.
#[derive(Clone)]
pub struct Move {
    /// In one format.
    sources: Vec<Value>,
    shape: Shape,
    origin: Arc<ElementMap<'static>>,
    /// Whether every element stays in its column, and goes where the rest of its row goes.
    by_rows: bool,
}

impl Move {
    fn identity(x: Value) -> Self {
        Self::rows(x, x.shape.rows, |row| row)
    }

    /// `count` rows of `x`, which `row` chooses.
    pub fn rows(
        x: Value,
        count: usize,
        row: impl Fn(usize) -> usize + Send + Sync + 'static,
    ) -> Self {
        let origin = Arc::new(move |at, col| Some(Element::first(row(at), col)));
        Self {
            sources: vec![x],
            shape: Shape::new(count, x.shape.cols),
            origin,
            by_rows: true,
        }
    }

    pub fn emit(self, program: &mut Program<FusedOp>) -> Result<Value> {
        let Self {
            sources,
            shape,
            origin,
            by_rows,
        } = self;
        if !by_rows {
            return shuffle(program, &sources, shape, &*origin);
        }
        let entry = |row| {
            origin(row, 0).map_or(NO_INDEX, |at| {
                at.source as u32 * SECOND_SOURCE + at.row as u32
            })
        };
        let x = sources[0];
        // Rows that are dropped from the last tiles become padding.
        let is_shortened = shape.rows <= x.shape.rows && tiles(shape.rows) == x.tile_rows();
        if is_shortened && (0..shape.rows).all(|row| entry(row) == row as u32) {
            return Ok(Value { shape, ..x });
        }
        let Some(&second) = sources.get(1) else {
            return Ok(gather_parts(program, x, shape, x.tile_cols(), entry));
        };
        let indices = program.index_table(shape.rows, 1, |row, _| entry(row));
        Ok(Gather {
            second: Some(second),
            ..Gather::new(x, indices)
        }
        .emit(program, shape))
    }
}

/// The sources of all `operands`, and the origin among those of each element that `origin` picks
/// from the operands.
pub(super) fn compose<O: Fn(usize, usize) -> Option<Element>>(
    operands: Vec<Move>,
    origin: O,
) -> (
    Vec<Value>,
    impl Fn(usize, usize) -> Option<Element> + use<O>,
) {
    let sources = operands
        .iter()
        .flat_map(|operand| operand.sources.clone())
        .collect();
    let composed = move |row, col| {
        let outer = origin(row, col)?;
        let inner = (operands[outer.source].origin)(outer.row, outer.col)?;
        Some(Element {
            source: outer.source + inner.source,
            ..inner
        })
    };
    (sources, composed)
}

/// For each place in a permuted array, in row-major order, the place from which it comes.
fn permutation(dims: &[usize], order: &[usize]) -> impl Fn(usize) -> usize + Sync + use<> {
    let size_and_stride = |&axis: &usize| (dims[axis], dims[axis + 1..].iter().product());
    let innermost_first: Vec<(usize, usize)> = order.iter().rev().map(size_and_stride).collect();
    move |mut place| {
        let mut from = 0;
        for &(size, stride) in &innermost_first {
            from += place % size * stride;
            place /= size;
        }
        from
    }
}

impl Fuser<'_> {
    /// One or two tensors in one format: the wider of those in which they were computed, or else `format`.
    fn in_one_format(&mut self, sources: &[Tensor], format: Format) -> Result<Vec<Value>> {
        let mut computed = Vec::new();
        for &x in sources {
            if self.constant(x).is_none() {
                computed.push(self.value(x, format)?.format);
            }
        }
        let format = computed
            .into_iter()
            .max_by_key(|format| format.value_bytes())
            .unwrap_or(format);
        sources.iter().map(|&x| self.converted(x, format)).collect()
    }

    fn unmoved(&mut self, operands: &[Tensor], format: Format) -> Result<Vec<Move>> {
        Ok(self
            .in_one_format(operands, format)?
            .into_iter()
            .map(Move::identity)
            .collect())
    }

    /// The moves that are pending for `operands`, if one kernel can read all their sources.
    /// Otherwise, the operands.
    pub(super) fn operands_of_move(
        &mut self,
        operands: &[Tensor],
        format: Format,
    ) -> Result<Vec<Move>> {
        let pending = |x: &Tensor| match &self.lowered[x.index()] {
            Some(Lowered::Move(pending)) => Some(pending.clone()),
            Some(Lowered::Materialised(value)) => Some(Move::identity(*value)),
            _ => None,
        };
        if let Some(moves) = operands.iter().map(pending).collect::<Option<Vec<_>>>() {
            let formats: Vec<_> = moves
                .iter()
                .flat_map(|it| &it.sources)
                .map(|value| value.format)
                .collect();
            if formats.len() <= 2 && formats.first() == formats.last() {
                return Ok(moves);
            }
        }
        self.unmoved(operands, format)
    }

    /// The elements that `origin` names as a table in `format`, if all `sources` are constants.
    fn fold_constants(
        &mut self,
        sources: &[Tensor],
        shape: Shape,
        format: Format,
        origin: &ElementMap,
    ) -> Result<Option<Value>> {
        let Some(constants) = sources
            .iter()
            .map(|&x| self.constant(x))
            .collect::<Option<Vec<_>>>()
        else {
            return Ok(None);
        };
        let values = constants
            .iter()
            .map(Constant::read)
            .collect::<lensing_graph::Result<Vec<_>>>()?;
        let element = |at: Element| values[at.source][at.row * sources[at.source].cols() + at.col];
        Ok(Some(self.program.table(shape, format, |row, col| {
            origin(row, col).map_or(0.0, element)
        })))
    }

    /// A matrix of the elements that `origin` names, and zeros elsewhere. Of constants it is a table in `format`.
    pub(super) fn arrange(
        &mut self,
        sources: &[Tensor],
        shape: Shape,
        format: Format,
        origin: &ElementMap,
    ) -> Result<Value> {
        if let Some(table) = self.fold_constants(sources, shape, format, origin)? {
            return Ok(table);
        }
        let (sources, origin) = compose(self.operands_of_move(sources, format)?, origin);
        shuffle(&mut self.program, &sources, shape, &origin)
    }

    /// A node that only moves its operands' elements. `by_rows` is as in [`Move`].
    fn defer(
        &mut self,
        node: &Node,
        by_rows: bool,
        origin: impl Fn(usize, usize) -> Option<Element> + Send + Sync + 'static,
    ) -> Result<Lowered> {
        let format = activation_format(node.accuracy);
        if !by_rows
            && let Some(table) = self.fold_constants(&node.inputs, node.shape, format, &origin)?
        {
            return Ok(table.into());
        }
        let mut operands = self.operands_of_move(&node.inputs, format)?;
        // Rows that are repeated move faster as rows.
        let available: usize = node.inputs.iter().map(|x| x.rows()).sum();
        let repeats_rows = by_rows && tiles(node.shape.rows) > tiles(available) + 1;
        if repeats_rows && operands.iter().any(|operand| !operand.by_rows) {
            operands = self.unmoved(&node.inputs, format)?;
        }
        let by_rows = by_rows && operands.iter().all(|operand| operand.by_rows);
        let (sources, origin) = compose(operands, origin);
        Ok(Lowered::Move(Move {
            sources,
            shape: node.shape,
            origin: Arc::new(origin),
            by_rows,
        }))
    }

    fn every_row(&mut self, rows: usize) -> Value {
        self.program.index_table(rows, 1, |row, _| row as u32)
    }

    pub(super) fn gather_rows(&mut self, node: &Node, rows: Arc<[u32]>) -> Result<Lowered> {
        self.defer(node, true, move |row, col| {
            (rows[row] != NO_ROW).then(|| Element::first(rows[row] as usize, col))
        })
    }

    pub(super) fn take_rows(&mut self, node: &Node) -> Result<Value> {
        let x = self.operand(node, 0)?;
        let numbers = node.inputs[1];
        let indices = match self.node(numbers).op {
            Op::IndexInput { .. } => self.operand(node, 1)?,
            _ => self.computed_indices(numbers, x.shape.rows)?,
        };
        Ok(Gather::new(x, indices).emit(&mut self.program, node.shape))
    }

    /// A table for a gather from `limit` rows, out of numbers in row-major order.
    fn computed_indices(&mut self, numbers: Tensor, limit: usize) -> Result<Value> {
        let count = numbers.shape().elements();
        let column = if numbers.cols() == 1 {
            self.value(numbers, Format::Fp32)?
        } else {
            self.arrange(&[numbers], Shape::new(count, 1), Format::Fp32, &|at, _| {
                Some(Element::at(at, numbers.shape()))
            })?
        };
        let numbers = convert(&mut self.program, column, Format::Fp32);
        let indices = self.program.indices(count, 1, Storage::Intermediate);
        self.program.emit_into(Index { numbers, limit }, indices);
        Ok(indices)
    }

    pub(super) fn gather_elements(&mut self, node: &Node, elements: Arc<[u32]>) -> Result<Lowered> {
        let from = node.inputs[0].shape();
        let cols = node.shape.cols;
        self.defer(node, false, move |row, col| {
            Some(Element::at(elements[row * cols + col] as usize, from))
        })
    }

    pub(super) fn slice_columns(&mut self, node: &Node, start: usize) -> Result<Lowered> {
        if ragged(start) != 0 {
            return self.defer(node, false, move |row, col| {
                Some(Element::first(row, start + col))
            });
        }
        let whole = Gather::new(self.operand(node, 0)?, self.every_row(node.shape.rows));
        let part = Gather {
            source_col: tiles(start),
            cols: tiles(node.shape.cols),
            ..whole
        };
        Ok(part.emit(&mut self.program, node.shape).into())
    }

    pub(super) fn concat(&mut self, node: &Node, axis: Axis) -> Result<Lowered> {
        let first = node.inputs[0].shape();
        if axis == Axis::Rows || ragged(first.cols) != 0 {
            return self.defer(node, axis == Axis::Rows, move |row, col| {
                Some(match axis {
                    Axis::Rows if row >= first.rows => Element {
                        source: 1,
                        row: row - first.rows,
                        col,
                    },
                    Axis::Columns if col >= first.cols => Element {
                        source: 1,
                        row,
                        col: col - first.cols,
                    },
                    _ => Element::first(row, col),
                })
            });
        }
        let sources = self.in_one_format(&node.inputs, activation_format(node.accuracy))?;
        let indices = self.every_row(node.shape.rows);
        let out = Gather::new(sources[0], indices).emit(&mut self.program, node.shape);
        self.program.emit_into(
            Gather {
                out_col: tiles(first.cols),
                ..Gather::new(sources[1], indices)
            },
            out,
        );
        Ok(out.into())
    }

    pub(super) fn permute(
        &mut self,
        node: &Node,
        dims: &[usize],
        order: &[usize],
    ) -> Result<Lowered> {
        let (from, to) = (node.inputs[0].shape(), node.shape);
        let origin = permutation(dims, order);
        let element = move |row: usize, col: usize| Element::at(origin(row * to.cols + col), from);
        // So many neighbouring elements stay together.
        let run: usize = (0..dims.len())
            .rev()
            .take_while(|&axis| order[axis] == axis)
            .map(|axis| dims[axis])
            .product();

        let joins_rows = to.cols > from.cols
            && to.cols.is_multiple_of(from.cols)
            && run.is_multiple_of(from.cols);
        if joins_rows && ragged(from.cols) == 0 && self.constant(node.inputs[0]).is_none() {
            let x = self.operand(node, 0)?;
            return Ok(join_rows(&mut self.program, x, to, |row, part| {
                element(row, part * from.cols).row as u32
            })
            .into());
        }
        let keeps_runs = run.is_multiple_of(to.cols);
        let splits_rows =
            to.cols < from.cols && from.cols.is_multiple_of(to.cols) && ragged(to.cols) == 0;
        if keeps_runs && splits_rows {
            // A row of the result may start at any tile of a row, so the entries name pages.
            let x = self.operand(node, 0)?;
            let entry = |row| {
                let start = element(row, 0);
                let page = start.row / TILE_SIDE * x.tile_cols() + start.col / TILE_SIDE;
                (page * TILE_SIDE + start.row % TILE_SIDE) as u32
            };
            return Ok(gather_parts(&mut self.program, x, to, 1, entry).into());
        }
        self.defer(node, keeps_runs && from.cols == to.cols, move |row, col| {
            Some(element(row, col))
        })
    }
}
