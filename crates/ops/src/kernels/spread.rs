//! A table of biases by the row and the column of each key, made by the cores that will read it.
//!
//! A row of its tiles takes three rounds of sums. The first *collects* the biases of its queries in a few tiles. The
//! second repeats those by column until they end where a tile does. The third adds those by row to that period.

use lensing_chip::abi::kernels::{
    DST_SLOTS, NO_SELECTORS, SUM_GOES_ON, SUM_IS_RESULT, SpreadArgs, SpreadRead, SpreadRecipe,
    SpreadStep,
};
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_chip::niu::MAX_BYTES;
use lensing_graph::{Grid, Shape};

use super::KernelOp;
use super::elementwise::{self, affine};
use super::scratch::{ALIGNMENT, Scratch};
use super::shuffle::{Element, ElementMap};
use crate::error::Result;
use crate::ir::{Launch, Program, Value};
use crate::tiles::tiles;

const RUN: usize = DST_SLOTS as usize;
const OUT_SLOTS: usize = 3;
/// The place among the kernel's sources of the selectors that only some rows need.
const OWN_SELECTORS: u32 = 2;

/// For each column of a tile, the column of another that it takes.
type Selector = [Option<u8>; TILE_SIDE];
/// A tile of one of the sources, by its page.
type Page = (usize, usize);

/// Selectors, each run of which is stored once.
#[derive(Clone, Debug, Default)]
struct Selectors(Vec<Selector>);

impl Selectors {
    fn place_of(&mut self, run: &[Selector]) -> usize {
        let known = self.0.windows(run.len()).position(|known| known == run);
        known.unwrap_or_else(|| {
            self.0.extend(run);
            self.0.len() - run.len()
        })
    }

    fn table(&self, program: &mut Program<Launch>) -> Value {
        let shape = Shape::new(TILE_SIDE, self.0.len() * TILE_SIDE);
        program.table(shape, Format::Bfp8, |row, col| {
            f32::from(self.0[col / TILE_SIDE][col % TILE_SIDE] == Some(row as u8))
        })
    }
}

/// A tile, and the first of a run of selectors to multiply it by.
type Term<Tile> = (Tile, usize);

/// The terms of the tiles that have these `columns`, each of which names a tile and a column of it.
fn terms<Tile: Copy + Ord>(
    columns: &[Option<(Tile, usize)>],
    selectors: &mut Selectors,
) -> Vec<Term<Tile>> {
    let mut used: Vec<Tile> = columns.iter().flatten().map(|&(tile, _)| tile).collect();
    used.sort_unstable();
    used.dedup();
    let term = |tile: Tile| {
        let selector = |columns: &[Option<(Tile, usize)>]| -> Selector {
            std::array::from_fn(|place| {
                let (from, col) = (*columns.get(place)?)?;
                (from == tile).then_some(col as u8)
            })
        };
        let run: Vec<_> = columns.chunks(TILE_SIDE).map(selector).collect();
        (tile, selectors.place_of(&run))
    };
    used.into_iter().map(term).collect()
}

/// Where each part of the scratch memory lies.
struct Rooms {
    fetched: u32,
    own_selectors: u32,
    selectors: u32,
    collected: u32,
    period: u32,
}

#[derive(Clone, Debug)]
pub struct Spread {
    pub sources: Vec<Value>,
    factor: f32,
    keys: usize,
    /// For each row of the result's tiles, the terms of each collected tile.
    collected: Vec<Vec<Vec<Term<Page>>>>,
    own_selectors: Selectors,
    /// The terms of each tile of the biases by column: a period, and enough of the next for any run.
    by_column: Vec<Vec<Term<usize>>>,
    period: usize,
    /// The terms of each run of the result's tiles.
    by_row: Vec<Vec<Term<usize>>>,
    selectors: Selectors,
}

impl Spread {
    /// A table of `rows` rows, times `factor`. A row's biases are the elements that `origin` names in its columns: for
    /// row `y` of the grid in column `2 y`, and for column `x` in `2 x + 1`. A row without any is padding.
    ///
    /// None unless each element keeps its row within its tile, and all fits.
    pub fn of(
        sources: &[Value],
        rows: usize,
        grid: Grid,
        factor: f32,
        origin: &ElementMap,
    ) -> Option<Self> {
        if sources.iter().any(|source| source.format != Format::Bf16) {
            return None;
        }
        let mut own_selectors = Selectors::default();
        let mut collect = |top: usize| {
            let cols = 0..2 * grid.height.max(grid.width);
            let columns = cols.map(|col| whole_column(sources, top, col, origin));
            let columns = columns.collect::<Option<Vec<_>>>()?;
            let each = columns.chunks(TILE_SIDE);
            let sums: Vec<_> = each.map(|tile| terms(tile, &mut own_selectors)).collect();
            sums.iter().all(|sum| !sum.is_empty()).then_some(sums)
        };
        let collected = (0..rows).step_by(TILE_SIDE).map(&mut collect);
        let collected = collected.collect::<Option<_>>()?;

        let keys = grid.cells();
        let period = (1..).find(|count| (count * TILE_SIDE).is_multiple_of(grid.width))?;
        let at = |col: usize| Some((col / TILE_SIDE, col % TILE_SIDE));
        let repeated = 0..tiles(keys).min(period + RUN - 1) * TILE_SIDE;
        let by_column: Vec<_> = repeated.map(|key| at(key % grid.width * 2 + 1)).collect();
        let by_row: Vec<_> = (0..keys).map(|key| at(key / grid.width * 2)).collect();
        let mut selectors = Selectors::default();
        let mut sums = |columns: &[_], run: usize| -> Vec<_> {
            let each = columns.chunks(run * TILE_SIDE);
            each.map(|run| terms(run, &mut selectors)).collect()
        };
        let spread = Self {
            sources: sources.to_vec(),
            factor,
            keys,
            collected,
            own_selectors,
            by_column: sums(&by_column, 1),
            period,
            by_row: sums(&by_row, RUN),
            selectors,
        };
        let (args, _, scratch) = spread.arguments();
        (scratch.fits() && args.recipe_cb.slot_bytes <= MAX_BYTES).then_some(spread)
    }

    fn arguments(&self) -> (SpreadArgs, Rooms, Scratch) {
        fn count<T>(sums: &[Vec<T>]) -> usize {
            sums.iter().map(Vec::len).sum()
        }
        let [kept, tile, selector] =
            [Format::Fp32, Format::Bf16, Format::Bfp8].map(Format::tile_bytes);
        let fetched = self.collected.iter().map(|sums| count(sums)).max();
        let fetched = fetched.unwrap_or(0);
        let steps = fetched + count(&self.by_column) + count(&self.by_row) + self.by_row.len();
        let recipe_bytes = size_of::<SpreadRecipe>()
            + 2 * fetched * size_of::<SpreadRead>()
            + steps * size_of::<SpreadStep>();
        let mut scratch = Scratch::default();
        let args = SpreadArgs {
            ops: elementwise::encode(&[affine(self.factor, 0.0)]),
            recipe_cb: scratch.circular_buffer(1, recipe_bytes.next_multiple_of(ALIGNMENT)),
            selectors_cb: scratch.circular_buffer(1, self.selectors.0.len() * selector),
            out_cb: scratch.circular_buffer(OUT_SLOTS, RUN * tile),
            ..SpreadArgs::default()
        };
        let rooms = Rooms {
            fetched: scratch.take(fetched * tile),
            own_selectors: scratch.take(fetched * selector),
            selectors: args.selectors_cb.address,
            collected: scratch.take(self.collected[0].len() * kept),
            period: scratch.take(self.by_column.len() * kept),
        };
        (args, rooms, scratch)
    }

    /// The recipe for a row of tiles whose collected tiles have these terms.
    fn recipe(&self, collected: &[Vec<Term<Page>>], rooms: &Rooms) -> Vec<u8> {
        let tile = |room: u32, place: usize| room + (place * Format::Bf16.tile_bytes()) as u32;
        let kept = |room: u32, place: usize| room + (place * Format::Fp32.tile_bytes()) as u32;
        let selector = |room: u32, place: usize| room + (place * Format::Bfp8.tile_bytes()) as u32;
        let step = |tiles, selectors, count: usize| SpreadStep {
            tiles,
            selectors,
            count: count as u32,
            to: SUM_GOES_ON,
            ..SpreadStep::default()
        };
        let end_sum = |steps: &mut Vec<SpreadStep>, to| {
            steps.last_mut().expect("a sum has a term").to = to;
        };
        let mut reads: Vec<SpreadRead> = Vec::new();
        let mut fetch = |source: u32, page: usize, to: u32| {
            let page = page as u32;
            let is_same = |read: &&SpreadRead| (read.source, read.page) == (source, page);
            let known = reads.iter().find(is_same).map(|read| read.to);
            known.unwrap_or_else(|| {
                reads.push(SpreadRead { source, page, to });
                to
            })
        };
        let mut steps = Vec::new();
        for (place, sum) in collected.iter().enumerate() {
            for &((source, page), own) in sum {
                let tiles = fetch(source as u32, page, tile(rooms.fetched, steps.len()));
                let own = fetch(
                    OWN_SELECTORS,
                    own,
                    selector(rooms.own_selectors, steps.len()),
                );
                // The vector unit would take longer to scale the whole table than all else does.
                steps.push(SpreadStep {
                    has_ops: 1,
                    ..step(tiles, own, 1)
                });
            }
            end_sum(&mut steps, kept(rooms.collected, place));
        }
        let product = |&(from, first): &Term<usize>, count| {
            let selectors = selector(rooms.selectors, first);
            step(kept(rooms.collected, from), selectors, count)
        };
        let second_round = steps.len();
        for (place, sum) in self.by_column.iter().enumerate() {
            steps.extend(sum.iter().map(|term| product(term, 1)));
            end_sum(&mut steps, kept(rooms.period, place));
        }
        let third_round = steps.len();
        for (first, sum) in (0..).step_by(RUN).zip(&self.by_row) {
            let count = RUN.min(tiles(self.keys) - first);
            let by_column = kept(rooms.period, first % self.period);
            steps.push(step(by_column, NO_SELECTORS, count));
            steps.extend(sum.iter().map(|term| product(term, count)));
            end_sum(&mut steps, SUM_IS_RESULT);
        }
        steps[second_round].waits = 1;
        steps[third_round].waits = 1;
        let start = SpreadRecipe {
            reads: reads.len() as u32,
            steps: steps.len() as u32,
        };
        [
            bytemuck::bytes_of(&start),
            bytemuck::cast_slice(&reads),
            bytemuck::cast_slice(&steps),
        ]
        .concat()
    }
}

/// The column of a source's tile that fills column `col` of the tile whose first row is `top`, if any fills it. The
/// outer none says that its elements do not come that way.
fn whole_column(
    sources: &[Value],
    top: usize,
    col: usize,
    origin: &ElementMap,
) -> Option<Option<(Page, usize)>> {
    let Some(first) = origin(top, col) else {
        return (top..top + TILE_SIDE)
            .all(|row| origin(row, col).is_none())
            .then_some(None);
    };
    let keeps_its_row = |row: usize| match origin(top + row, col) {
        Some(Element {
            source,
            row: from,
            col,
        }) => (source, from, col) == (first.source, first.row + row, first.col),
        None => origin(top + row, 0).is_none(),
    };
    let page = first.row / TILE_SIDE * sources[first.source].tile_cols() + first.col / TILE_SIDE;
    // Both sources may be one tensor, whose tiles need only be fetched once.
    let is_same = |source: &Value| source.id == sources[first.source].id;
    let source = sources.iter().position(is_same)?;
    (first.row.is_multiple_of(TILE_SIDE) && (1..TILE_SIDE).all(keeps_its_row))
        .then_some(Some(((source, page), first.col % TILE_SIDE)))
}

impl KernelOp for Spread {
    fn name(&self) -> String {
        "spread".into()
    }

    fn operands(&self) -> Vec<Value> {
        self.sources.clone()
    }

    fn block(&self, program: &mut Program<Launch>, out: Value) -> Result<()> {
        let (args, rooms, scratch) = self.arguments();
        let page_bytes = args.recipe_cb.slot_bytes as usize;
        let mut pages = Vec::new();
        for (row, collected) in self.collected.iter().enumerate() {
            pages.extend(self.recipe(collected, &rooms));
            pages.resize((row + 1) * page_bytes, 0);
        }
        let recipes = program.byte_table(page_bytes, pages);
        let own_selectors = self.own_selectors.table(program);
        let selectors = self.selectors.table(program);
        let launch = program
            .launch(args, scratch)
            .detail("biases by row and column")
            .read(self.sources[0], |args| &args.sources[0])
            .read(self.sources.get(1).copied(), |args| &args.sources[1])
            .read(own_selectors, |args| &args.sources[OWN_SELECTORS as usize])
            .read(recipes, |args| &args.recipes)
            .read(selectors, |args| &args.selectors)
            .write(out, |args| &args.out)
            .picks();
        program.push(launch);
        Ok(())
    }
}
