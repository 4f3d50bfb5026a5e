//! Moves of whole rows, by `select` where that is quicker and otherwise by `gather`.

use lensing_chip::abi::kernels::NO_INDEX;
use lensing_chip::format::TILE_SIDE;
use lensing_graph::{Shape, Sliding};

use crate::ir::{FusedOp, Program, Value};
use crate::kernels::gather::Gather;
use crate::kernels::select::Select;
use crate::tiles::{padded, tiles};

/// `rows` rows of `x`, which `row` chooses.
pub fn gather_rows(
    program: &mut Program<FusedOp>,
    x: Value,
    rows: usize,
    row: impl Fn(usize) -> u32,
) -> Value {
    gather_parts(
        program,
        x,
        Shape::new(rows, x.shape.cols),
        x.tile_cols(),
        row,
    )
}

/// A matrix of the rows, or parts of rows, that `entry` chooses. `row_pages` is as in [`Gather`].
pub fn gather_parts(
    program: &mut Program<FusedOp>,
    x: Value,
    shape: Shape,
    row_pages: usize,
    entry: impl Fn(usize) -> u32,
) -> Value {
    let entries: Vec<_> = (0..shape.rows).map(entry).collect();
    gather_entries(program, x, shape, row_pages, 1, &entries)
}

/// A matrix in which each row is several rows of `x` side by side. `row` chooses them by the row and the part.
pub fn join_rows(
    program: &mut Program<FusedOp>,
    x: Value,
    shape: Shape,
    row: impl Fn(usize, usize) -> u32,
) -> Value {
    let parts = shape.cols / x.shape.cols;
    let entries = joined_entries(shape.rows, parts, row);
    gather_entries(program, x, shape, x.tile_cols(), parts, &entries)
}

/// The pixels under each place of a convolution's kernel side by side, each padded to whole tiles.
///
/// None unless that is no larger than the image and `select` can make it. A matmul would fetch such taps row by row.
pub fn select_patches(
    program: &mut Program<FusedOp>,
    image: Value,
    conv: Sliding,
) -> Option<Value> {
    let (rows, taps) = (
        conv.images * conv.down.outputs() * conv.across.outputs(),
        conv.taps(),
    );
    if conv.is_pointwise() || rows * taps > image.shape.rows {
        return None;
    }
    let pixel = |row, tap| conv.tapped(row, tap).map_or(NO_INDEX, |pixel| pixel as u32);
    let entries = joined_entries(rows, taps, pixel);
    let select = Select::of(&program.target, image, image.tile_cols(), taps, &entries)?;
    let shape = Shape::new(rows, taps * padded(image.shape.cols));
    Some(program.emit(select, shape, image.format))
}

/// The entries for `rows` rows of `parts` parts, which take turns tile by tile.
fn joined_entries(rows: usize, parts: usize, row: impl Fn(usize, usize) -> u32) -> Vec<u32> {
    let entry = |at: usize| {
        let joined = at / TILE_SIDE / parts * TILE_SIDE + at % TILE_SIDE;
        if joined < rows {
            row(joined, at / TILE_SIDE % parts)
        } else {
            NO_INDEX
        }
    };
    (0..padded(rows) * parts).map(entry).collect()
}

fn gather_entries(
    program: &mut Program<FusedOp>,
    x: Value,
    shape: Shape,
    row_pages: usize,
    parts: usize,
    entries: &[u32],
) -> Value {
    if let Some(select) = Select::of(&program.target, x, row_pages, parts, entries) {
        return program.emit(select, shape, x.format);
    }
    let indices = program.index_table(entries.len(), 1, |row, _| entries[row]);
    Gather {
        row_pages,
        cols: tiles(shape.cols) / parts,
        parts,
        ..Gather::new(x, indices)
    }
    .emit(program, shape)
}
