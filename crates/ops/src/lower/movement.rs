//! Ops that only move values: by whole rows of tiles' columns where they can, and element by element otherwise.

use lensing_abi::kernels::{NO_INDEX, SECOND_SOURCE};
use lensing_blackhole::format::{Format, TILE_SIDE};
use lensing_graph::{Axis, NO_ROW, Node, Op, Shape, Tensor};

use super::Lowering;
use crate::error::Result;
use crate::kernels::gather::{Gather, gather_rows};
use crate::kernels::map::convert;
use crate::kernels::ranking::row_numbers;
use crate::kernels::shuffle::{Element, shuffle};
use crate::precision::activation_format;
use crate::program::Value;
use crate::tiles::{ragged, tiles};

const _: () = assert!(NO_ROW == NO_INDEX);

/// For each place in a permuted array, in row-major order, the place from which it comes.
fn permutation(dims: &[usize], order: &[usize]) -> impl Fn(usize) -> usize + Sync + use<> {
    let axes: Vec<(usize, usize)> =
        order.iter().rev().map(|&axis| (dims[axis], dims[axis + 1..].iter().product())).collect();
    move |place| axes.iter().fold((place, 0), |(rest, from), &(size, step)| (rest / size, from + rest % size * step)).1
}

impl Lowering<'_, '_> {
    /// One or two tensors in one format: the wider of those in which they were computed, or else `format`.
    fn alike(&mut self, sources: &[Tensor], format: Format) -> Result<Vec<Value>> {
        let computed: Vec<_> = sources.iter().filter(|&&x| self.constant(x).is_none()).collect();
        let formats = computed.into_iter().map(|&x| Ok(self.value(x, format)?.format)).collect::<Result<Vec<_>>>()?;
        let format = formats.into_iter().max_by_key(|format| format.value_bytes()).unwrap_or(format);
        sources.iter().map(|&x| self.value(x, format).map(|value| convert(self.program, value, format))).collect()
    }

    /// A matrix of the elements that `origin` names, and zeros elsewhere. Of constants it is a table in `format`.
    pub(super) fn arrange(
        &mut self,
        sources: &[Tensor],
        shape: Shape,
        format: Format,
        origin: impl Fn(usize, usize) -> Option<Element> + Sync,
    ) -> Result<Value> {
        if let Some(constants) = sources.iter().map(|&x| self.constant(x)).collect::<Option<Vec<_>>>() {
            let values: Vec<_> = constants.iter().map(|constant| constant.values()).collect();
            let element = |at: Element| values[at.source][at.row * sources[at.source].cols() + at.col];
            return self.program.table(shape, format, |row, col| origin(row, col).map_or(0.0, element));
        }
        let sources = self.alike(sources, format)?;
        shuffle(self.program, &sources, shape, origin)
    }

    fn rearrange(&mut self, node: &Node, origin: impl Fn(usize, usize) -> Element + Sync) -> Result<Value> {
        self.arrange(&node.inputs, node.shape, activation_format(node.accuracy), |row, col| Some(origin(row, col)))
    }

    fn every_row(&mut self, rows: usize) -> Result<Value> {
        self.program.index_table(rows, 1, |row, _| row as u32)
    }

    pub(super) fn gather_rows(&mut self, node: &Node, rows: &[u32]) -> Result<Value> {
        let x = self.operand(node, 0)?;
        gather_rows(self.program, x, rows.len(), |row| rows[row])
    }

    pub(super) fn take_rows(&mut self, node: &Node) -> Result<Value> {
        let (x, numbers) = (self.operand(node, 0)?, node.inputs[1]);
        let indices = if matches!(self.graph.nodes()[numbers.index()].op, Op::IndexInput { .. }) {
            self.operand(node, 1)?
        } else {
            let origin = |at: usize, _| Some(Element::at(at, numbers.shape()));
            let column = match numbers.cols() {
                1 => self.value(numbers, Format::Fp32)?,
                _ => self.arrange(&[numbers], Shape::new(node.shape.rows, 1), Format::Fp32, origin)?,
            };
            row_numbers(self.program, column, x.shape.rows)
        };
        Ok(Gather::new(x, indices).emit(self.program, node.shape))
    }

    pub(super) fn gather_elements(&mut self, node: &Node, elements: &[u32]) -> Result<Value> {
        self.rearrange(node, |row, col| {
            Element::at(elements[row * node.shape.cols + col] as usize, node.inputs[0].shape())
        })
    }

    pub(super) fn slice_columns(&mut self, node: &Node, start: usize) -> Result<Value> {
        if ragged(start) != 0 {
            return self.rearrange(node, |row, col| Element { source: 0, row, col: start + col });
        }
        let whole = Gather::new(self.operand(node, 0)?, self.every_row(node.shape.rows)?);
        Ok(Gather { source_col: tiles(start), cols: tiles(node.shape.cols), ..whole }.emit(self.program, node.shape))
    }

    pub(super) fn concat(&mut self, node: &Node, axis: Axis) -> Result<Value> {
        let first = node.inputs[0].shape();
        if axis == Axis::Columns && ragged(first.cols) != 0 {
            return self.rearrange(node, |row, col| match col.checked_sub(first.cols) {
                None => Element { source: 0, row, col },
                Some(col) => Element { source: 1, row, col },
            });
        }
        let sources = self.alike(&node.inputs, activation_format(node.accuracy))?;
        let (a, b) = (sources[0], sources[1]);
        if axis == Axis::Rows {
            let index =
                |row: usize, _| row.checked_sub(first.rows).map_or(row as u32, |row| SECOND_SOURCE + row as u32);
            let indices = self.program.index_table(node.shape.rows, 1, index)?;
            return Ok(Gather { second: Some(b), ..Gather::new(a, indices) }.emit(self.program, node.shape));
        }
        let indices = self.every_row(node.shape.rows)?;
        let out = Gather::new(a, indices).emit(self.program, node.shape);
        Gather { out_col: a.tile_cols(), ..Gather::new(b, indices) }.emit_into(self.program, out);
        Ok(out)
    }

    pub(super) fn permute(&mut self, node: &Node, dims: &[usize], order: &[usize]) -> Result<Value> {
        let (from, to, origin) = (node.inputs[0].shape(), node.shape, permutation(dims, order));
        let element = |row: usize, col: usize| Element::at(origin(row * to.cols + col), from);
        let unmoved: usize =
            (0..dims.len()).rev().take_while(|&axis| order[axis] == axis).map(|axis| dims[axis]).product();
        let moves_rows = unmoved.is_multiple_of(to.cols)
            && (from.cols == to.cols || from.cols.is_multiple_of(to.cols) && ragged(to.cols) == 0);
        if !moves_rows {
            return self.rearrange(node, element);
        }
        // A row of the result may start at any tile of a row, so the entries name pages.
        let x = self.operand(node, 0)?;
        let indices = self.program.index_table(to.rows, 1, |row, _| {
            let Element { row, col, .. } = element(row, 0);
            ((row / TILE_SIDE * x.tile_cols() + col / TILE_SIDE) * TILE_SIDE + row % TILE_SIDE) as u32
        })?;
        Ok(Gather { row_pages: 1, cols: tiles(to.cols), ..Gather::new(x, indices) }.emit(self.program, to))
    }
}
