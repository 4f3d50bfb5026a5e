//! Each query's biases for the rows and the columns of a grid, from tables that go by distance.
//!
//! Along an axis of `n` places, a query has `2 n - 1` products with the table, and needs the `n` that start at its own
//! place. The kernel makes their discrete Fourier transform, in which that shift is a rotation.

use std::f64::consts::TAU;

use lensing_chip::abi::kernels::{BF16_TILE_BYTES, Operation, RELATIVE_PHASES, RelativeArgs};
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_graph::{Grid, Matrix, Shape};

use super::scratch::Scratch;
use super::{KernelOp, elementwise};
use crate::error::Result;
use crate::ir::{FusedOp, Launch, Program, Value};
use crate::precision::Fidelity;
use crate::tiles::padded;

/// The most rows and columns that a grid may have together. The inverse transform grows with the square of that.
pub const MAX_PLACES: usize = 256;
const SLOTS: usize = 3;
const FIDELITY: Fidelity = Fidelity::HiFi3;
const _: () = assert!(FIDELITY as u32 == RELATIVE_PHASES);

/// The transform along one axis. Its spectrum has a real and an imaginary column for each of `length` frequencies.
struct Transform<'a> {
    table: &'a Matrix,
    length: usize,
    /// The roots of unity, one for each distance.
    roots: Vec<[f64; 2]>,
}

impl<'a> Transform<'a> {
    fn new(table: &'a Matrix) -> Self {
        let distances = table.shape().rows;
        let angles = (0..distances).map(|at| TAU * at as f64 / distances as f64);
        Self {
            table,
            length: distances.div_ceil(2),
            roots: angles.map(|angle| [angle.cos(), angle.sin()]).collect(),
        }
    }

    /// Column `col` of the factors that shift by `places`.
    fn twiddle(&self, places: usize, col: usize) -> f64 {
        self.roots[col / 2 * places % self.roots.len()][col % 2]
    }

    /// The same for their complex conjugates.
    fn conjugate(&self, places: usize, col: usize) -> f64 {
        self.twiddle(places, col) * [1.0, -1.0][col % 2]
    }

    /// What a query's `channel` adds to column `col` of its spectrum.
    fn forward(&self, channel: usize, col: usize) -> f64 {
        let Shape { rows, cols } = self.table.shape();
        if channel >= cols {
            return 0.0;
        }
        let column = self.table.values()[channel..].iter().step_by(cols);
        let term = |(distance, &value)| f64::from(value) * self.conjugate(distance, col);
        // Every frequency but zero stands for its negative too.
        let weight = if col < 2 { 1.0 } else { 2.0 };
        column.enumerate().map(term).sum::<f64>() * weight / rows as f64
    }

    /// What column `col` of a shifted spectrum adds to the bias for the keys at `place`.
    fn inverse(&self, col: usize, place: usize) -> f64 {
        self.conjugate(self.length - 1 - place, col)
    }
}

/// The axis that `at` belongs to and its place there, where each axis takes `each` for every one of its places.
fn axis_of(axes: &[Transform; 2], each: usize, at: usize) -> Option<(usize, usize)> {
    match at.checked_sub(each * axes[0].length) {
        None => Some((0, at)),
        Some(at) => (at < each * axes[1].length).then_some((1, at)),
    }
}

/// The operands are those of [`RelativeArgs`].
#[derive(Clone, Debug)]
pub struct Relative {
    queries: Value,
    heads: usize,
    transforms: Value,
    twiddles: Value,
}

/// Emits, for each head, a query's bias for every row of `grid` and then for every column, padded to whole tiles.
///
/// Each head and each window of `queries` starts a tile. The `tables` are for rows and for columns.
pub fn relative_biases(
    program: &mut Program<FusedOp>,
    queries: Value,
    heads: usize,
    grid: Grid,
    tables: &[Matrix; 2],
) -> Value {
    let axes = tables.each_ref().map(Transform::new);
    let width = padded(grid.height + grid.width);
    let (head_size, spectrum) = (padded(queries.shape.cols / heads), 2 * width);
    let forward = |channel, col| {
        let (axis, col) = axis_of(&axes, 2, col)?;
        Some(axes[axis].forward(channel, col))
    };
    let inverse = |col, at| {
        let ((axis, col), (own, place)) = (axis_of(&axes, 2, col)?, axis_of(&axes, 1, at)?);
        (axis == own).then(|| axes[axis].inverse(col, place))
    };
    // A matrix's rows of tiles lie end to end.
    let forward_cols = head_size / TILE_SIDE * spectrum;
    let shape = Shape::new(TILE_SIDE, forward_cols + spectrum / TILE_SIDE * width);
    let transforms = program.table(shape, Format::Bf16, |row, col| {
        let value = match col.checked_sub(forward_cols) {
            None => forward(col / spectrum * TILE_SIDE + row, col % spectrum),
            Some(col) => inverse(col / width * TILE_SIDE + row, col % width),
        };
        value.unwrap_or(0.0) as f32
    });
    let shape = Shape::new(grid.cells(), spectrum);
    let twiddles = program.table(shape, Format::Bf16, |query, col| {
        let places = [query / grid.width, query % grid.width];
        axis_of(&axes, 2, col).map_or(0.0, |(axis, col)| {
            axes[axis].twiddle(places[axis], col) as f32
        })
    });
    let op = Relative {
        queries,
        heads,
        transforms,
        twiddles,
    };
    program.emit(
        op,
        Shape::new(queries.shape.rows, heads * width),
        Format::Bf16,
    )
}

impl KernelOp for Relative {
    fn name(&self) -> String {
        "relative".into()
    }

    fn operands(&self) -> Vec<Value> {
        vec![self.queries, self.transforms, self.twiddles]
    }

    fn block(&self, program: &mut Program<Launch>, out: Value) -> Result<()> {
        let row_bytes = |x: Value| x.tile_cols() * BF16_TILE_BYTES as usize;
        let mut scratch = Scratch::default();
        let args = RelativeArgs {
            heads: self.heads as u32,
            rotation: elementwise::encode(&[elementwise::binary(Operation::Rotate, 1)]),
            transforms_cb: scratch.circular_buffer(1, row_bytes(self.transforms)),
            twiddles_cb: scratch.circular_buffer(2, row_bytes(self.twiddles)),
            queries_cb: scratch.circular_buffer(SLOTS, row_bytes(self.queries) / self.heads),
            spectra_cb: scratch.circular_buffer(2, row_bytes(self.twiddles)),
            out_cb: scratch.circular_buffer(SLOTS, row_bytes(out) / self.heads),
            ..RelativeArgs::default()
        };
        let head_size = self.queries.shape.cols / self.heads;
        scratch.check(program, || {
            format!("a relative bias for heads of {head_size} channels")
        })?;
        let launch = program
            .launch(args, scratch)
            .detail("biases by distance")
            .read(self.queries, |args| &args.queries)
            .read(self.transforms, |args| &args.transforms)
            .read(self.twiddles, |args| &args.twiddles)
            .write(out, |args| &args.out)
            .multiplies(out.shape.elements() * head_size, FIDELITY);
        program.push(launch);
        Ok(())
    }
}
