//! How a matmul is cut up over the grid: the split that fits in L1 and has the least estimated time.
//!
//! A *team* of neighbouring cores shares rows of the result, and so A. Each core cuts its part
//! into blocks, and K into K-blocks. A *subblock* is the columns that pass through Dst together, and
//! a *step* is one K-block of one subblock.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use lensing_chip::abi::kernels::{
    BOUNCE_MARGIN, DST_SLOTS, INDEX_PAGE_BYTES, MatmulArgs, MatmulHalo, MatmulSplit, OPERAND_SLOTS,
    TileFormat,
};
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_chip::grid::CoreGrid;
use lensing_graph::Conv;

use crate::kernels::scratch::Scratch;
use crate::target::workers;

/// A goes in bursts of about this size: long enough to hide the latencies, short enough to start soon.
const BURST_BYTES: usize = 48 * 1024;
/// In a larger team, one owner could not serve all who pull from it.
const MAX_PULLERS: usize = 4;
/// In a team of up to this many, the member that reads A for all gets it sooner from the team than from all cores.
const MAX_SHARERS: usize = 6;
/// What a split in K-blocks loses if there is room for only two slots of B.
const TIGHT_PERCENT: usize = 3;
/// Two such K-blocks of A and of B fit the least budget, even in fp32.
const FIXED_K_BLOCK: usize = 16;

/// How A comes about.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ASource {
    /// It is stored, and its padding meets zeros.
    Plain,
    /// It is stored, and its padding must be cleared.
    Ragged,
    /// By a table of rows.
    Gathered { taps: usize },
    /// From the halo blocks of an image.
    Halo(Conv),
}

/// The extents of a launch's matmuls in tiles, and the size of each operand's tiles.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Problem {
    pub grid: CoreGrid,
    pub rows: usize,
    pub cols: usize,
    pub k: usize,
    pub fixes_k_blocks: bool,
    pub matmuls: usize,
    /// How many of the matmuls have the epilogue.
    pub with_epilogue: usize,
    pub phases: usize,
    /// What the vector unit spends on a tile of the result.
    pub epilogue_cycles: usize,
    pub a: ASource,
    pub a_bytes: usize,
    pub b_bytes: usize,
    pub bias_bytes: usize,
    pub operand_bytes: usize,
    /// The most tiles of the epilogue operand that a row of a step needs.
    pub operand_width: usize,
    pub out_bytes: usize,
    pub a_in_dram: bool,
    /// A bit for each size of team for which A can be block-sharded.
    pub a_teams: u32,
    /// The size of team for which a reader needs the result block-sharded.
    pub out_team: Option<usize>,
    /// The scratch memory that it may take.
    pub budget: usize,
}

/// The best way to solve a problem.
#[derive(Clone, Copy)]
pub struct Blocking {
    /// Without the tensors and the epilogue.
    pub args: MatmulArgs,
    pub scratch: Scratch,
    pub cycles: usize,
    /// Whether the results can stay on the cores that make them.
    pub fills_grid: bool,
    /// Whether A should lie within the team.
    pub shards_a: bool,
}

/// One axis of a core's work, as a number of parts and the length of the longest.
#[derive(Clone, Copy)]
pub struct Cut {
    pub parts: usize,
    pub length: usize,
}

/// The useful ways to cut up one of `shares` equal shares of `total`. No part is empty.
fn cuts(total: usize, shares: usize) -> Vec<Cut> {
    let cut = |parts| Cut {
        parts,
        length: total.div_ceil(shares * parts),
    };
    let mut cuts: Vec<_> = (1..=total / shares).map(cut).collect();
    cuts.dedup_by_key(|cut| cut.length);
    cuts
}

/// One candidate.
#[derive(Clone, Copy)]
pub struct Split {
    pub grid_rows: usize,
    pub grid_cols: usize,
    pub team: usize,
    pub fills_grid: bool,
    pub a_is_near: bool,
    pub rows: Cut,
    pub cols: Cut,
    pub k: Cut,
    pub subblock: usize,
}

impl Split {
    pub fn cores(&self) -> usize {
        self.grid_rows * self.grid_cols
    }

    /// The subblocks in a block.
    pub fn subblocks(&self) -> usize {
        self.cols.length.div_ceil(self.subblock)
    }

    /// The blocks of each core.
    pub fn blocks(&self) -> usize {
        self.rows.parts * self.cols.parts
    }
}

impl Problem {
    /// None if nothing fits. A model's layers pose the same few problems again and again, so
    /// answers are kept.
    pub fn solve(&self) -> Option<Blocking> {
        static SOLVED: LazyLock<Mutex<HashMap<Problem, Option<Blocking>>>> =
            LazyLock::new(Mutex::default);
        let mut solved = SOLVED.lock().unwrap_or_else(PoisonError::into_inner);
        *solved.entry(*self).or_insert_with(|| self.search())
    }

    fn search(&self) -> Option<Blocking> {
        let fits = |scratch: Scratch| scratch.used <= self.budget;
        let teams = 1..=self.cols.min(self.grid.cols as usize);
        let best = teams
            .filter(|&team| self.out_team.is_none_or(|wanted| team == wanted))
            .flat_map(|team| self.splits(team))
            .filter(|&split| fits(self.arguments(split, 2).1))
            .min_by_key(|&split| {
                // The pulls of each K-block hold B up, and at LoFi two slots cannot bridge that.
                let is_tight =
                    self.phases == 1 && split.k.parts > 1 && !fits(self.arguments(split, 3).1);
                self.cycles(split) * if is_tight { 100 + TIGHT_PERCENT } else { 100 }
            })?;
        // Further slots for B smooth over the delays of a busy NoC.
        let (args, scratch) = (2..=4)
            .rev()
            .map(|slots| self.arguments(best, slots))
            .find(|&(_, scratch)| fits(scratch))?;
        Some(Blocking {
            args,
            scratch,
            cycles: self.cycles(best),
            fills_grid: best.fills_grid,
            shards_a: best.a_is_near || self.a == ASource::Plain && best.team <= MAX_SHARERS,
        })
    }

    /// The ways to cut K into equal K-blocks after a first that may be shorter. They suit the pages
    /// of the weights, or have all taps of their channels.
    fn k_cuts(&self) -> Vec<Cut> {
        if self.fixes_k_blocks {
            let length = self.k.min(FIXED_K_BLOCK);
            let parts = self.k.div_ceil(length);
            return vec![Cut { parts, length }];
        }
        let lengths = match self.a {
            ASource::Halo(conv) => [1, 2, 4].map(|tiles| tiles * conv.kernel.pow(2)).to_vec(),
            _ => vec![2, 4, 8, 16, 24, 32, 48, 64],
        };
        let lengths = lengths
            .into_iter()
            .filter(|&length| length < self.k)
            .chain([self.k]);
        lengths
            .map(|length| Cut {
                parts: self.k.div_ceil(length),
                length,
            })
            .collect()
    }

    fn splits(&self, team: usize) -> Vec<Split> {
        let grid = workers(self.grid);
        let teams_in_row = (grid.cols as usize / team).min(self.rows.div_ceil(grid.rows as usize));
        let grid_rows = (grid.rows as usize).min(self.rows / teams_in_row);
        let grid_cols = teams_in_row * team;
        let fills_grid = grid_rows * grid_cols == grid.cores() as usize;
        let a_is_near = fills_grid && team <= MAX_PULLERS && self.a_teams >> team & 1 != 0;
        let col_cuts = cuts(self.cols, team);
        let k_cuts = self.k_cuts();
        let mut splits = Vec::new();
        for rows in cuts(self.rows, grid_rows * teams_in_row) {
            for &cols in &col_cuts {
                // Only the partial sums between K-blocks grow with a block's width.
                for &k in k_cuts.iter().filter(|k| k.parts > 1 || cols.parts == 1) {
                    for subblock in 1..=cols.length.min(DST_SLOTS as usize) {
                        splits.push(Split {
                            grid_rows,
                            grid_cols,
                            team,
                            fills_grid,
                            a_is_near,
                            rows,
                            cols,
                            k,
                            subblock,
                        });
                    }
                }
            }
        }
        splits
    }

    /// Whether each core reads A for itself: from its team, or from DRAM if it has none.
    pub fn pulls_a(&self, split: Split) -> bool {
        self.a == ASource::Plain
            && if split.team == 1 {
                self.a_in_dram
            } else {
                split.a_is_near
            }
    }

    pub fn first_k_block(&self, split: Split) -> usize {
        self.k - (split.k.parts - 1) * split.k.length
    }

    /// A few roundings to bf16 vanish beside the error of LoFi, and such sums return to Dst much sooner.
    fn partials_format(&self, split: Split) -> Format {
        if self.phases == 1 && split.k.parts <= 4 {
            Format::Bf16
        } else {
            Format::Fp32
        }
    }

    /// The size of a tile of partial sums, if there are any.
    pub fn partial_bytes(&self, split: Split) -> usize {
        if split.k.parts > 1 {
            self.partials_format(split).tile_bytes()
        } else {
            0
        }
    }

    /// The rows of A that are fetched together.
    pub fn burst(&self, split: Split) -> usize {
        match self.a {
            ASource::Halo(_) => split.rows.length,
            _ => (BURST_BYTES / (split.k.length * self.a_bytes)).clamp(1, split.rows.length),
        }
    }

    /// The size of each strip of a halo block, with room for its borders.
    pub fn strip_bytes(&self, split: Split, conv: Conv) -> usize {
        let pixels = split.rows.length * TILE_SIDE;
        let width = conv.grid.width;
        let with_halo =
            pixels + (conv.kernel - 1) * (pixels.div_ceil(width) + width + conv.kernel) + 2;
        with_halo.div_ceil(2 * TILE_SIDE) * self.a_bytes
    }

    fn arguments(&self, split: Split, b_slots: usize) -> (MatmulArgs, Scratch) {
        let Split {
            rows,
            cols,
            k,
            subblock,
            ..
        } = split;
        let mut scratch = Scratch::default();
        let k_blocks_held = (split.blocks() * k.parts).min(2);
        let row_bytes = k.length * self.a_bytes;
        let mut halo = MatmulHalo::default();
        let a_cb = if let ASource::Halo(conv) = self.a {
            let strip_bytes = self.strip_bytes(split, conv);
            halo = MatmulHalo {
                height: conv.grid.height as u32,
                width: conv.grid.width as u32,
                kernel: conv.kernel as u32,
                strip_bytes: strip_bytes as u32,
            };
            scratch.circular_buffer(
                k_blocks_held,
                2 * k.length / conv.kernel.pow(2) * strip_bytes,
            )
        } else {
            scratch.circular_buffer(k_blocks_held * rows.length, row_bytes)
        };
        let taps = if let ASource::Gathered { taps } = self.a {
            taps
        } else {
            0
        };
        let operand_tiles = rows.length * subblock.min(self.operand_width);
        let partial_tiles = self.matmuls * rows.length * cols.length;
        let args = MatmulArgs {
            halo,
            pulls_a: self.pulls_a(split).into(),
            split: MatmulSplit {
                rows: self.rows as u32,
                cols: self.cols as u32,
                k: self.k as u32,
                matmuls: self.matmuls as u32,
                with_epilogue: self.with_epilogue as u32,
                grid_rows: split.grid_rows as u32,
                grid_cols: split.grid_cols as u32,
                team: split.team as u32,
                row_blocks: rows.parts as u32,
                col_blocks: cols.parts as u32,
                first_k_block: self.first_k_block(split) as u32,
                k_block: k.length as u32,
                subblock: subblock as u32,
                burst: self.burst(split) as u32,
            },
            phases: self.phases as u32,
            partials_format: TileFormat(self.partials_format(split) as u32),
            a_cb,
            b_cb: scratch.circular_buffer(
                b_slots,
                // The second part of a subblock finds its bias half a tile further on.
                subblock * k.length * self.b_bytes + self.bias_bytes * 3 / 2,
            ),
            operand_cb: scratch
                .circular_buffer(OPERAND_SLOTS as usize, operand_tiles * self.operand_bytes),
            partials_cb: scratch.circular_buffer(1, partial_tiles * self.partial_bytes(split)),
            out_cb: scratch.circular_buffer(
                rows.length + rows.length.div_ceil(2),
                subblock * self.out_bytes,
            ),
            index_scratch: scratch.take(rows.length * taps * INDEX_PAGE_BYTES as usize),
            bounce: scratch.take(if taps > 0 {
                row_bytes + BOUNCE_MARGIN as usize
            } else {
                0
            }),
            ..MatmulArgs::default()
        };
        (args, scratch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn best(rows: usize, cols: usize, k: usize, a: ASource, epilogue_cycles: usize) -> MatmulSplit {
        let problem = Problem {
            grid: CoreGrid::P150,
            rows,
            cols,
            k,
            fixes_k_blocks: false,
            matmuls: 1,
            with_epilogue: 1,
            phases: 2,
            epilogue_cycles,
            a,
            a_bytes: 2048,
            b_bytes: 2048,
            bias_bytes: 2048,
            operand_bytes: 0,
            operand_width: 0,
            out_bytes: 2048,
            a_in_dram: false,
            a_teams: !0,
            out_team: None,
            budget: 740 * 1024,
        };
        problem.solve().unwrap().args.split
    }

    #[test]
    fn a_costly_epilogue_gets_all_of_k_to_hide_behind() {
        let split = best(162, 148, 32, ASource::Plain, 450);
        assert_eq!(
            (split.grid_rows, split.grid_cols, split.first_k_block),
            (9, 12, 32)
        );
    }

    #[test]
    fn a_tall_convolution_gives_each_core_its_own_rows() {
        let split = best(2592, 8, 72, ASource::Gathered { taps: 9 }, 0);
        assert_eq!((split.grid_rows, split.grid_cols, split.team), (9, 12, 1));
    }
}
