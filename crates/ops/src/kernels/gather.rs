//! Copying whole rows.

use lensing_chip::abi::kernels::{
    BOUNCE_MARGIN, GatherArgs, GatherScratch, INDEX_PAGE_BYTES, RowSource,
};
use lensing_graph::Shape;

use super::KernelOp;
use super::scratch::Scratch;
use crate::error::Result;
use crate::ir::{Block, FusedOp, Launch, Mode, Program, Value};

/// A copy of the rows that `indices` lists into a block of tiles.
#[derive(Clone, Copy, Debug)]
pub struct Gather {
    pub source: Value,
    /// For the entries that have `SECOND_SOURCE` added.
    pub second: Option<Value>,
    pub indices: Value,
    /// Pages from one entry's tiles to those of the entry 32 higher.
    pub row_pages: usize,
    pub source_col: usize,
    pub out_row: usize,
    pub out_col: usize,
    pub cols: usize,
    /// So many runs of `cols` follow each other in the result, each with its own entries.
    pub parts: usize,
}

/// The tiles of a row that a RISC-V core takes at a time, so that the busiest of `movers` has the
/// least to do.
fn best_chunk(rows: usize, cols: usize, movers: usize) -> usize {
    const MAX_CHUNK: usize = 8;
    /// The round trips for each chunk take about as long as this many tiles.
    const LATENCY_TILES: usize = 2;
    let cost =
        |&chunk: &usize| (rows * cols.div_ceil(chunk)).div_ceil(movers) * (chunk + LATENCY_TILES);
    (1..=MAX_CHUNK).min_by_key(cost).expect("there are some")
}

/// The room of B and of NC, for chunks of `chunk_bytes`.
pub(super) fn mover_scratch(scratch: &mut Scratch, chunk_bytes: usize) -> [GatherScratch; 2] {
    std::array::from_fn(|_| GatherScratch {
        indices: scratch.take(INDEX_PAGE_BYTES as usize),
        tiles: scratch.take(chunk_bytes),
        bounce: scratch.take(chunk_bytes + BOUNCE_MARGIN as usize),
    })
}

impl Gather {
    /// Whole rows of `source`, by their numbers.
    pub fn new(source: Value, indices: Value) -> Self {
        let cols = source.tile_cols();
        Self {
            source,
            second: None,
            indices,
            row_pages: cols,
            source_col: 0,
            out_row: 0,
            out_col: 0,
            cols,
            parts: 1,
        }
    }

    pub fn emit(self, program: &mut Program<FusedOp>, shape: Shape) -> Value {
        program.emit(self, shape, self.source.format)
    }
}

impl KernelOp for Gather {
    fn name(&self) -> String {
        "gather".into()
    }

    fn operands(&self) -> Vec<Value> {
        [Some(self.source), self.second, Some(self.indices)]
            .into_iter()
            .flatten()
            .collect()
    }

    fn block(&self, program: &mut Program<Launch>, out: Value) -> Result<()> {
        let rows = program.tensors[self.indices.id].pages.rows;
        let chunk = best_chunk(rows, self.cols, 2 * program.target.cores());
        let mut scratch = Scratch::default();
        let args = GatherArgs {
            source: RowSource {
                row_pages: self.row_pages as u32,
                ..RowSource::default()
            },
            source_col: self.source_col as u32,
            out_page: (self.out_row * out.tile_cols() + self.out_col) as u32,
            cols: self.cols as u32,
            parts: self.parts as u32,
            chunk: chunk as u32,
            scratch: mover_scratch(&mut scratch, chunk * out.tile_bytes()),
            ..GatherArgs::default()
        };
        let written = Block {
            rows: self.out_row..self.out_row + rows / self.parts,
            cols: self.out_col..self.out_col + self.parts * self.cols,
        };
        let launch = program
            .launch(args, scratch)
            .read(self.source, |args| &args.source.tensors[0])
            .read(self.second, |args| &args.source.tensors[1])
            .read(self.indices, |args| &args.indices)
            .access(out, Mode::Write(Some(written)), |args| &args.out)
            .picks();
        program.push(launch);
        Ok(())
    }
}
