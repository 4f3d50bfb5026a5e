//! How a matrix product is cut up over the grid: the split that fits in L1 and has the least estimated time.
//!
//! The estimate only ranks splits. It comes from published rates and has not been held against a card.

use lensing_abi::kernels::{BOUNCE_MARGIN, FP32_TILE_BYTES, INDEX_PAGE_BYTES, MatmulArgs};
use lensing_blackhole::grid::Grid;

use super::Scratch;

const PHASE_CYCLES: usize = 16;
/// To pack one tile from 32-bit Dst.
const PACK_CYCLES: usize = 35;
/// To take a half of Dst and aim the unpackers.
const GROUP_CYCLES: usize = 40;
const NOC_BYTES_PER_CYCLE: usize = 56;
/// A read's round trip, or a multicast's handshake.
const TRANSFER_LATENCY: usize = 500;
/// A gathered tile takes several small reads.
const GATHER_PENALTY: usize = 4;
/// One slot fills while the other is multiplied.
const OPERAND_SLOTS: usize = 2;

/// A product's extents in tiles, and the size of each operand's tiles.
pub struct Problem {
    pub rows: usize,
    pub cols: usize,
    pub depth: usize,
    pub taps: usize,
    pub phases: usize,
    pub group: usize,
    pub left_bytes: usize,
    pub right_bytes: usize,
    pub bias_bytes: usize,
    pub side_bytes: usize,
    pub out_bytes: usize,
}

/// One axis of a tile's work, as a number of parts and the length of the longest.
#[derive(Clone, Copy)]
struct Cut {
    parts: usize,
    length: usize,
}

/// The useful ways to cut up a `lines`th of `total`. No part is empty.
fn cuts(total: usize, lines: usize) -> Vec<Cut> {
    let mut cuts: Vec<_> =
        (1..=total / lines).map(|parts| Cut { parts, length: total.div_ceil(lines * parts) }).collect();
    cuts.dedup_by_key(|cut| cut.length);
    cuts
}

#[derive(Clone, Copy)]
struct Split {
    grid_rows: usize,
    grid_cols: usize,
    shares_left: bool,
    rows: Cut,
    cols: Cut,
    depth: Cut,
}

impl Problem {
    /// The arguments that describe the best split, or none if nothing fits.
    pub(super) fn best_arguments(&self, grid: Grid) -> Option<(MatmulArgs, Scratch)> {
        let splits = [true, false].into_iter().flat_map(|shares_left| self.splits(grid, shares_left));
        let fitting = splits.filter_map(|split| Some((self.cycles(split), self.arguments(split)?)));
        fitting.min_by_key(|&(cycles, _)| cycles).map(|(_, args)| args)
    }

    fn splits(&self, grid: Grid, shares_left: bool) -> Vec<Split> {
        let grid_cols = (grid.cols as usize).min(if shares_left { self.cols } else { self.rows });
        let (rows_across, col_lines) = if shares_left { (1, grid_cols) } else { (grid_cols, 1) };
        let grid_rows = (grid.rows as usize).min(self.rows / rows_across);
        let (col_cuts, depth_cuts) = (cuts(self.cols, col_lines), cuts(self.depth, 1));
        let mut splits = Vec::new();
        for rows in cuts(self.rows, grid_rows * rows_across) {
            for &cols in &col_cuts {
                splits.extend(depth_cuts.iter().map(|&depth| Split {
                    grid_rows,
                    grid_cols,
                    shares_left,
                    rows,
                    cols,
                    depth,
                }));
            }
        }
        splits
    }

    fn cycles(&self, split: Split) -> usize {
        let Split { rows, cols, depth, .. } = split;
        let transfer = |bytes: usize| bytes / NOC_BYTES_PER_CYCLE + TRANSFER_LATENCY;
        let (left, right) =
            (rows.length * depth.length * self.left_bytes, cols.length * depth.length * self.right_bytes);
        let left = transfer(if self.taps > 0 { left * GATHER_PENALTY } else { left })
            + usize::from(split.shares_left && split.grid_cols > 1) * transfer(left);
        let right = transfer(right) + usize::from(split.grid_rows > 1) * transfer(right);
        let (block, groups) = (rows.length * cols.length, rows.length * cols.length.div_ceil(self.group));
        let compute = block * PACK_CYCLES.max(depth.length * self.phases * PHASE_CYCLES) + groups * GROUP_CYCLES;
        let write = transfer(block * (self.side_bytes + self.out_bytes));
        let each_block = (depth.parts * compute.max(left)).max(depth.parts * right + write);
        // Nothing overlaps the first slice's arrival or the last block's departure.
        left.max(right) + rows.parts * cols.parts * each_block + write
    }

    fn arguments(&self, split: Split) -> Option<(MatmulArgs, Scratch)> {
        let Split { rows, cols, depth, .. } = split;
        let (mut scratch, block) = (Scratch::default(), rows.length * cols.length);
        // With several slices, a block's results leave while the next one's first slices are multiplied.
        let block_slots = if depth.parts == 1 { 2 } else { 1 };
        let bounce_bytes = if self.taps > 0 { depth.length * self.left_bytes + BOUNCE_MARGIN as usize } else { 0 };
        let args = MatmulArgs {
            depth: self.depth as u32,
            phases: self.phases as u32,
            grid_rows: split.grid_rows as u32,
            grid_cols: split.grid_cols as u32,
            shares_left: split.shares_left.into(),
            row_blocks: rows.parts as u32,
            col_blocks: cols.parts as u32,
            slices: depth.parts as u32,
            group: self.group as u32,
            left_ring: scratch.ring(OPERAND_SLOTS, rows.length * depth.length * self.left_bytes),
            right_ring: scratch.ring(OPERAND_SLOTS, cols.length * depth.length * self.right_bytes),
            extras_ring: scratch.ring(block_slots, cols.length * self.bias_bytes + block * self.side_bytes),
            sums: scratch.ring(1, if depth.parts > 1 { block * FP32_TILE_BYTES as usize } else { 0 }),
            out_ring: scratch.ring(block_slots, block * self.out_bytes),
            index_scratch: scratch.take(rows.length * self.taps * INDEX_PAGE_BYTES as usize),
            bounce: scratch.take(bounce_bytes),
            ..MatmulArgs::default()
        };
        scratch.fits().then_some((args, scratch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(rows: usize, cols: usize, depth: usize, taps: usize) -> MatmulArgs {
        let (left_bytes, right_bytes, bias_bytes, side_bytes, out_bytes) = (2048, 2048, 2048, 0, 2048);
        let problem = Problem {
            rows,
            cols,
            depth,
            taps,
            phases: 2,
            group: 4,
            left_bytes,
            right_bytes,
            bias_bytes,
            side_bytes,
            out_bytes,
        };
        problem.best_arguments(Grid { cols: 12, rows: 10 }).unwrap().0
    }

    #[test]
    fn a_wide_product_multicasts_both_operands_over_the_whole_grid() {
        let args = best(162, 148, 32, 0);
        assert_eq!((args.grid_rows, args.grid_cols, args.shares_left), (10, 12, 1));
    }

    #[test]
    fn a_tall_convolution_gives_each_tile_its_own_rows() {
        let args = best(2592, 8, 72, 9);
        assert_eq!((args.grid_rows, args.grid_cols, args.shares_left), (10, 12, 0));
    }
}
