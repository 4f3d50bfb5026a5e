//! Matrices as the device stores them.
//!
//! A matrix is its tiles in row-major order. A tile is two strips of 16 columns, each of 32 rows in order. The
//! unpacker does not care how 16x16 faces are ordered, and this way a run of tokens is a run of bytes.

use lensing_chip::abi::kernels::NO_INDEX;
use lensing_chip::format::{
    BFP8_GROUP, FACE_SIDE, Format, TILE_SIDE, TILE_VALUES, bf16_from_f32, bf16_to_f32,
    bfp8_from_f32,
};
use lensing_graph::Shape;
use lensing_graph::ir::vectorised;
use rayon::prelude::*;

/// Fewer are not worth a thread.
const MIN_TILES_PER_TASK: usize = 16;

/// The tiles that `length` rows, or columns, take.
pub fn tiles(length: usize) -> usize {
    length.div_ceil(TILE_SIDE)
}

/// `length` with its padding.
pub fn padded(length: usize) -> usize {
    length.next_multiple_of(TILE_SIDE)
}

/// What the last tile has of `length`, or zero if it is full.
pub fn ragged(length: usize) -> u32 {
    (length % TILE_SIDE) as u32
}

/// How many values come before this one in storage.
pub fn storage_index(shape: Shape, row: usize, col: usize) -> usize {
    let tile = row / TILE_SIDE * tiles(shape.cols) + col / TILE_SIDE;
    tile * TILE_VALUES
        + (col % TILE_SIDE / FACE_SIDE * TILE_SIDE + row % TILE_SIDE) * FACE_SIDE
        + col % FACE_SIDE
}

/// The elements of one tile in storage order.
fn tile(
    shape: Shape,
    index: usize,
    padding: f32,
    element: &impl Fn(usize, usize) -> f32,
) -> [f32; TILE_VALUES] {
    let top = index / tiles(shape.cols) * TILE_SIDE;
    let left = index % tiles(shape.cols) * TILE_SIDE;
    let mut values = [padding; TILE_VALUES];
    for (strip, left) in values
        .chunks_exact_mut(TILE_VALUES / 2)
        .zip([left, left + FACE_SIDE])
    {
        for (line, row) in strip.chunks_exact_mut(FACE_SIDE).zip(top..shape.rows) {
            line.iter_mut()
                .zip(left..shape.cols)
                .for_each(|(value, col)| *value = element(row, col));
        }
    }
    values
}

#[inline(always)]
fn encode(values: &[f32; TILE_VALUES], format: Format, bytes: &mut [u8]) {
    match format {
        Format::Fp32 | Format::Tf32 => bytes.copy_from_slice(bytemuck::cast_slice(values)),
        Format::Bf16 => {
            for (bytes, &value) in bytes.as_chunks_mut().0.iter_mut().zip(values) {
                *bytes = bf16_from_f32(value).to_le_bytes();
            }
        }
        Format::Bfp8 => {
            let (exponents, groups) = bytes.split_at_mut(TILE_VALUES / BFP8_GROUP);
            for ((exponent, group), values) in exponents
                .iter_mut()
                .zip(groups.as_chunks_mut().0)
                .zip(values.as_chunks().0)
            {
                (*exponent, *group) = bfp8_from_f32(values);
            }
        }
    }
}

/// The bytes of the matrix whose elements `element` gives by row and column.
pub fn pack(
    shape: Shape,
    format: Format,
    padding: f32,
    element: impl Fn(usize, usize) -> f32 + Sync,
) -> Vec<u8> {
    let mut bytes = vec![0; tiles(shape.rows) * tiles(shape.cols) * format.tile_bytes()];
    let each = bytes
        .par_chunks_mut(format.tile_bytes())
        .enumerate()
        .with_min_len(MIN_TILES_PER_TASK);
    each.for_each(|(index, bytes)| encode(&tile(shape, index, padding, &element), format, bytes));
    bytes
}

/// [`pack`] for row-major `values`. Every run waits for this, so it moves whole lines of a strip.
pub fn tilise(shape: Shape, format: Format, padding: f32, values: &[f32]) -> Vec<u8> {
    let row_bytes = tiles(shape.cols) * format.tile_bytes();
    let mut bytes = vec![0; tiles(shape.rows) * row_bytes];
    let rows_of_tiles = bytes
        .par_chunks_mut(row_bytes)
        .zip(values[..shape.elements()].par_chunks(TILE_SIDE * shape.cols))
        .with_min_len(MIN_TILES_PER_TASK.div_ceil(tiles(shape.cols)));
    rows_of_tiles.for_each(|(bytes, rows)| {
        vectorised(
            #[inline(always)]
            || tilise_row(rows, shape.cols, format, padding, bytes),
        );
    });
    bytes
}

/// Makes one row of tiles of up to 32 `rows`.
#[inline(always)]
fn tilise_row(rows: &[f32], cols: usize, format: Format, padding: f32, bytes: &mut [u8]) {
    for (index, bytes) in bytes.chunks_exact_mut(format.tile_bytes()).enumerate() {
        let mut tile = [padding; TILE_VALUES];
        let strips = tile.chunks_exact_mut(TILE_VALUES / 2);
        for (strip, left) in strips.zip((index * TILE_SIDE..cols).step_by(FACE_SIDE)) {
            let lines = strip.as_chunks_mut::<FACE_SIDE>().0;
            for (line, row) in lines.iter_mut().zip(rows.chunks_exact(cols)) {
                match row[left..].first_chunk() {
                    Some(whole) => *line = *whole,
                    None => line[..cols - left].copy_from_slice(&row[left..]),
                }
            }
        }
        encode(&tile, format, bytes);
    }
}

/// The bytes of a table of row numbers: a page for each row of tiles and each tap.
pub fn index_pages(rows: usize, taps: usize, index: impl Fn(usize, usize) -> u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    for top in (0..rows).step_by(TILE_SIDE) {
        for tap in 0..taps {
            for row in top..top + TILE_SIDE {
                let entry = if row < rows {
                    index(row, tap)
                } else {
                    NO_INDEX
                };
                bytes.extend(entry.to_le_bytes());
            }
        }
    }
    bytes
}

/// What is enough of each tile to hold all of a matrix: so many values at the start of each of its equal parts.
pub struct Used {
    pub parts: usize,
    pub values: usize,
}

impl Used {
    pub fn of(shape: Shape) -> Self {
        // Two rows of a strip are the least that DRAM sends.
        let strip = shape.rows.next_multiple_of(2).min(TILE_SIDE) * FACE_SIDE;
        match shape {
            Shape {
                cols: ..=FACE_SIDE, ..
            } => Self {
                parts: 1,
                values: strip,
            },
            Shape {
                rows: ..=FACE_SIDE, ..
            } => Self {
                parts: TILE_SIDE / FACE_SIDE,
                values: strip,
            },
            _ => Self {
                parts: 1,
                values: TILE_VALUES,
            },
        }
    }
}

/// The row-major values of a bf16 or fp32 matrix, from what is [`Used`] of each tile.
pub fn unpack(shape: Shape, format: Format, bytes: &[u8]) -> Vec<f32> {
    let used = Used::of(shape);
    let value_bytes = format.tile_bytes() / TILE_VALUES;
    let tile_bytes = used.parts * used.values * value_bytes;
    // If only the first strip is used, this is never needed.
    let strip_bytes = tile_bytes / 2;
    let mut values = vec![0.0; shape.elements()];
    let rows_of_tiles = values
        .par_chunks_mut(TILE_SIDE * shape.cols)
        .zip(bytes.par_chunks(tiles(shape.cols) * tile_bytes))
        .with_min_len(MIN_TILES_PER_TASK.div_ceil(tiles(shape.cols)));
    rows_of_tiles.for_each(|(rows, bytes)| {
        for (row, values) in rows.chunks_mut(shape.cols).enumerate() {
            for (strip, line) in values.chunks_mut(FACE_SIDE).enumerate() {
                let stored = &bytes[strip * strip_bytes + row * FACE_SIDE * value_bytes..];
                if format == Format::Bf16 {
                    for (value, &bytes) in line.iter_mut().zip(stored.as_chunks().0) {
                        *value = bf16_to_f32(u16::from_le_bytes(bytes));
                    }
                } else {
                    for (value, &bytes) in line.iter_mut().zip(stored.as_chunks().0) {
                        *value = f32::from_le_bytes(bytes);
                    }
                }
            }
        }
    });
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tilising_gives_the_bytes_of_packing_each_element() {
        for (rows, cols) in [(1, 1), (33, 50), (64, 32), (5, 81)] {
            let shape = Shape::new(rows, cols);
            let values: Vec<f32> = (0..rows * cols).map(|at| (at as f32).sin()).collect();
            for format in [Format::Bfp8, Format::Bf16, Format::Fp32] {
                let wanted = pack(shape, format, 0.5, |row, col| values[row * cols + col]);
                assert_eq!(tilise(shape, format, 0.5, &values), wanted);
            }
        }
    }

    #[test]
    fn a_ragged_matrix_comes_back_and_the_rest_is_padding() {
        let shape = Shape::new(33, 50);
        let bytes = pack(shape, Format::Fp32, -1.0, |row, col| {
            (row * shape.cols + col) as f32
        });
        assert!(
            unpack(shape, Format::Fp32, &bytes)
                .into_iter()
                .eq((0..shape.elements()).map(|index| index as f32))
        );
        let padding = bytes
            .as_chunks()
            .0
            .iter()
            .filter(|&&word| f32::from_le_bytes(word) == -1.0)
            .count();
        assert_eq!(padding, 4 * TILE_VALUES - shape.elements());
    }
}
