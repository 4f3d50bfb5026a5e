//! Streaming attention, on operands whose heads and windows each start a tile.

mod shares;

use std::f32::consts::LOG2_E;

use lensing_chip::abi::kernels::{
    AttentionArgs, AttentionSplit, BF16_TILE_BYTES, DST_SLOTS, Exponential, FP32_TILE_BYTES,
    KEY_CHUNK, MARK_BYTES, SCORE_PHASES, STATISTICS, STEPS_PER_DOUBLING,
};
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_graph::{MASKED, Shape};

use super::KernelOp;
use super::scratch::Scratch;
use crate::Target;
use crate::error::Result;
use crate::ir::{ExtentField, Launch, MaskInput, PatchValue, Program, Storage, Value};
use crate::precision::{A_GAIN, B_GAIN, Fidelity};
use crate::tiles::ragged;

/// A longer run of keys would save little more.
const MAX_RUN: u32 = 3 * KEY_CHUNK;
/// Query tiles that share one passing of keys that do not fit in L1.
const MAX_STREAMED_BLOCK: u32 = 12;
/// The scale of a graph's attention whose products count in steps of the exponential, once they have [`A_GAIN`].
pub const STEP_SCALE: f32 = 1.0 / (A_GAIN * LOG2_E * STEPS_PER_DOUBLING as f32);
/// With more parts of the keys, adding up their totals would take longer than they save.
const MAX_KEY_PARTS: u32 = 16;
const SCORE_FIDELITY: Fidelity = Fidelity::HiFi2;
const _: () = assert!(SCORE_FIDELITY as u32 == SCORE_PHASES);

/// What is known of the keys that the table hides. The kernel leaves those out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MaskKind {
    /// Any key may be seen.
    Dense,
    /// No query sees a key after itself. The table may hold a bias besides.
    Causal { table_is_mask: bool },
    /// The host reads the mask's causal extent at each run.
    Input(MaskInput),
}

/// The operands are those of [`AttentionArgs`].
#[derive(Clone, Debug)]
pub struct Attention {
    pub q: Value,
    pub k: Value,
    pub v: Value,
    /// The queries' further columns, and the keys'.
    pub bias: Option<(Value, Value)>,
    pub key_mask: Option<Value>,
    /// The key mask holds zeros for this many keys.
    pub unmasked_keys: usize,
    /// The input that it is made of, from which the host can tell more at each run.
    pub key_mask_input: Option<MaskInput>,
    pub table: Option<Value>,
    /// The windows that have their own part of the table. The parts repeat for the rest.
    pub table_windows: usize,
    pub heads: usize,
    /// Columns at the end of each head's values that mean nothing.
    pub padding: usize,
    pub windows: usize,
    /// Queries in a window, without padding.
    pub queries: usize,
    /// Keys in a window, without padding.
    pub keys: usize,
    pub mask_kind: MaskKind,
    /// The factor on the sum of products, mask and table.
    pub scale: f32,
    /// For the product with the values: LoFi or HiFi2.
    pub value_fidelity: Fidelity,
}

/// The size of a row's largest score from which its weights would be wrong.
///
/// That score is subtracted in bf16, and the exponential reaches only so far on each side of what is left.
fn offset_limit(scale: f32) -> f32 {
    /// With room for the gain in `scale`, and for rounding.
    const MAX_LOGIT: f32 = 10_150.0;
    const REACH_IN_DOUBLINGS: f32 = 47.0;
    // Below 2ⁿ, rounding to bf16 moves a value by at most 2ⁿ / 512.
    let within_reach = (512.0 * REACH_IN_DOUBLINGS / (scale * LOG2_E))
        .log2()
        .floor()
        .exp2();
    within_reach.min(MAX_LOGIT / scale)
}

/// How many doublings below zero a row's largest score is put: the largest sampled one in the first round, which leaves
/// 28 above the least weight, and the largest of all in the second.
fn doublings_below_zero(exponential: Exponential) -> [f32; 2] {
    if exponential == Exponential::Scaling {
        [64.0, 28.0]
    } else {
        // These forms add no headroom of their own. With the offset's margin for rounding, the fraction puts the score
        // midway between two powers of two, which suits rows of few keys best.
        [100.25, 64.0]
    }
}

fn bf16_bits(value: f32) -> u32 {
    value.to_bits() >> 16
}

/// The tiles of a head's values that fit in Dst beside a tile of scores and the total weight.
const MAX_VALUE_TILES: u32 = 2 * DST_SLOTS - 2;

/// The lanes for so many tiles of totals, and the key tiles in a batch.
fn lanes_and_batch(totals: u32) -> (u32, u32) {
    const MAX_BATCH: u32 = 2;
    let lanes = if totals < DST_SLOTS { 2 } else { 1 };
    (lanes, MAX_BATCH.min(2 * DST_SLOTS / lanes - totals))
}

impl Attention {
    /// Whether every core reads the keys and values at about the same time, which a few owners
    /// could not serve.
    pub fn keys_are_read_by_all(&self, target: &Target) -> bool {
        self.windows < target.grid.rows as usize / 2
    }

    /// The table, if a row of it is all that a core has to work on, so that it can lie in that core's L1.
    pub fn local_table(&self, target: &Target) -> Option<Value> {
        let units = self.work_units();
        self.table
            .filter(|table| table.tile_rows() == units && units <= target.worker_cores())
    }

    fn head_tiles(&self) -> u32 {
        (self.q.tile_cols() / self.heads) as u32
    }

    fn value_tiles(&self) -> u32 {
        self.head_tiles() * self.v.tile_cols() as u32 / self.k.tile_cols() as u32
    }

    fn value_parts(&self) -> u32 {
        self.value_tiles().div_ceil(MAX_VALUE_TILES)
    }

    /// The cores share out one tile of queries for each head and part of the values.
    fn work_units(&self) -> usize {
        self.q.tile_rows() * self.heads * self.value_parts() as usize
    }

    /// The split with the largest blocks and longest runs that could be of use.
    fn largest_split(&self, target: &Target, key_parts: u32) -> AttentionSplit {
        let head_tiles = self.head_tiles();
        let value_parts = self.value_parts();
        let query_tiles = (self.q.tile_rows() / self.windows) as u32;
        let key_tiles = (self.k.tile_rows() / self.windows) as u32;
        let keys_in_part = key_tiles.div_ceil(key_parts);
        let units_per_core = (self.work_units() as u32 * key_parts).div_ceil(target.grid.cores());
        let has_local_table = self.local_table(target).is_some();
        // Summing the weights in the padding makes room for a second lane in heads of 72 or 80.
        let sums_in_padding = self.value_tiles() == DST_SLOTS - 1 && self.padding >= TILE_SIDE / 2;
        let (lanes, batch) =
            lanes_and_batch(self.value_tiles().div_ceil(value_parts) + u32::from(!sums_in_padding));
        // Among so few keys a mask often hides a row's whole first tile, as between windows that share a tile.
        let may_hide = self.table.is_some() || self.unmasked_keys < self.keys;
        let samples_all = may_hide && (2..=KEY_CHUNK).contains(&key_tiles);
        let max_block = if keys_in_part > MAX_RUN && self.table.is_none() {
            MAX_STREAMED_BLOCK
        } else {
            STATISTICS
        };
        let takes_pairs = lanes == 2 && query_tiles.is_multiple_of(2) && units_per_core > 1;
        let units_per_core = units_per_core.next_multiple_of(1 + u32::from(takes_pairs));
        AttentionSplit {
            windows: self.windows as u32,
            heads: self.heads as u32,
            heads_per_kv: (self.q.tile_cols() / self.k.tile_cols()) as u32,
            head_tiles,
            value_tiles: self.value_tiles(),
            qk_tiles: head_tiles + self.bias.map_or(0, |(_, places)| places.tile_cols() as u32),
            query_tiles,
            key_tiles,
            first_masked: self
                .key_mask
                .map_or(key_tiles, |_| (self.unmasked_keys / TILE_SIDE) as u32),
            table_windows: self.table.map_or(0, |_| self.table_windows as u32),
            seen_ahead: if matches!(self.mask_kind, MaskKind::Causal { .. }) {
                1
            } else {
                key_tiles
            },
            clear_ahead: match self.mask_kind {
                MaskKind::Causal {
                    table_is_mask: true,
                } => 0,
                _ => i32::MIN as u32,
            },
            value_parts,
            key_parts,
            block: max_block.min(units_per_core).min(query_tiles),
            run: MAX_RUN.min(keys_in_part.next_multiple_of(KEY_CHUNK)),
            batch,
            lanes,
            sums_in_padding: sums_in_padding.into(),
            takes_pairs: takes_pairs.into(),
            samples_all: samples_all.into(),
            first_core: if has_local_table {
                (target.cores() - target.worker_cores()) as u32
            } else {
                0
            },
            ..AttentionSplit::default()
        }
    }

    /// The largest split within the budget, or else the smallest.
    fn fitting_split(&self, program: &Program<Launch>, key_parts: u32) -> AttentionSplit {
        // The result is as large as the queries.
        let budget = program.scratch_budget(&[self.q, self.k, self.v, self.q], 0);
        let mut split = self.largest_split(&program.target, key_parts);
        while self.circular_buffers(split, &program.target).1.used > budget {
            if split.block > STATISTICS {
                split.block = STATISTICS;
            } else if split.run > KEY_CHUNK {
                split.run -= KEY_CHUNK;
            } else if split.block > 1 {
                split.block /= 2;
            } else {
                break;
            }
        }
        split
    }

    fn split(&self, program: &Program<Launch>) -> AttentionSplit {
        let mut split = self.fitting_split(program, 1);
        if self.mask_kind == MaskKind::Dense && split.first_core == 0 {
            let keys_are_sharded = program.tensors[self.k.id].team().is_some();
            let max_parts = MAX_KEY_PARTS.min(split.key_tiles / KEY_CHUNK);
            let in_parts = (2..=max_parts).map(|parts| self.fitting_split(program, parts));
            split = shares::share_out(split, in_parts, program.target.grid, keys_are_sharded);
        }
        AttentionSplit {
            masks_stay: self.masks_stay(split).into(),
            ..split
        }
    }

    /// Whether each item has the same masks, and their chunks fall into the same slots of the
    /// circular buffer.
    fn masks_stay(&self, split: AttentionSplit) -> bool {
        let chunks = split.key_tiles.div_ceil(KEY_CHUNK);
        let slots = 2 * split.run / KEY_CHUNK;
        let mask_repeats = self
            .key_mask
            .is_none_or(|mask| mask.tile_cols() == split.key_tiles as usize);
        let table_repeats = self.table.is_none_or(|table| table.tile_rows() == 1);
        mask_repeats
            && table_repeats
            && self.mask_kind == MaskKind::Dense
            && split.key_parts == 1
            && split.key_tiles <= split.run
            && slots.is_multiple_of(chunks)
    }

    fn circular_buffers(&self, split: AttentionSplit, target: &Target) -> (AttentionArgs, Scratch) {
        const TILE_BYTES: usize = BF16_TILE_BYTES as usize;
        const CHUNK: usize = KEY_CHUNK as usize;
        let block = split.block as usize;
        let qk_tiles = split.qk_tiles as usize;
        let value_tiles = split.value_tiles.div_ceil(split.value_parts) as usize;
        let slots = 2 * split.run as usize / CHUNK;
        let mask_tiles = usize::from(self.key_mask.is_some()) + self.table.map_or(0, |_| block);
        let total_tiles = if split.key_tiles.div_ceil(split.key_parts) > split.run {
            block * (value_tiles + 1)
        } else {
            0
        };
        // A causal share can be longer than an even one, and so can those that start anew with each head of a column.
        let even_share = self.work_units().div_ceil(target.worker_cores());
        let units = self.work_units() / split.query_tiles as usize;
        let max_share =
            even_share + split.query_tiles as usize + 2 * units.div_ceil(target.grid.cols as usize);
        // Beside a long stream of keys, the wait for the next queries costs less than their room would.
        let is_crowded = split.key_tiles > MAX_RUN && split.qk_tiles >= DST_SLOTS;
        let query_slots = if is_crowded { 1 } else { 2 };
        let result_bytes = if split.key_parts > 1 {
            shares::totals_tiles(split) as usize * TILE_BYTES
        } else {
            value_tiles * TILE_BYTES + MARK_BYTES as usize
        };
        let mut scratch = Scratch::default();
        let args = AttentionArgs {
            split,
            ones: scratch.take(TILE_BYTES),
            out_cb: scratch.circular_buffer(block, result_bytes),
            redo_list: scratch.take(max_share * size_of::<[u32; 2]>()),
            queries_cb: scratch.circular_buffer(query_slots, block * qk_tiles * TILE_BYTES),
            keys_cb: scratch.circular_buffer(slots, CHUNK * (qk_tiles + mask_tiles) * TILE_BYTES),
            values_cb: scratch.circular_buffer(slots, CHUNK * (value_tiles + 1) * TILE_BYTES),
            offsets_cb: scratch.circular_buffer(1, block * TILE_BYTES),
            totals_cb: scratch.circular_buffer(1, total_tiles * FP32_TILE_BYTES as usize),
            ..AttentionArgs::default()
        };
        (args, scratch)
    }

    /// Straight lines err about as much as values at LoFi do. Only where heads are narrow does their speed show.
    fn exponential(&self, split: AttentionSplit) -> Exponential {
        if self.scale != STEP_SCALE * A_GAIN {
            Exponential::Scaling
        } else if self.value_fidelity == Fidelity::LoFi && split.qk_tiles == 1 {
            Exponential::Straight
        } else {
            Exponential::Curved
        }
    }

    /// With `partials` it adds those up, and reads the other operands only for a second round.
    fn launch(
        &self,
        program: &mut Program<Launch>,
        split: AttentionSplit,
        partials: Option<Value>,
        out: Value,
    ) -> Result<()> {
        let (mut args, mut scratch) = self.circular_buffers(split, &program.target);
        if let Some(partials) = partials {
            let tiles = partials.tile_cols() / (split.heads * split.value_parts) as usize;
            let mut shared = Scratch::up_to(args.queries_cb.address);
            args.partials_cb = shared.circular_buffer(2, tiles * partials.tile_bytes());
            scratch.used = scratch.used.max(shared.used);
        }
        let head_cols = split.qk_tiles as usize * TILE_SIDE;
        scratch.check(program, || {
            format!("attention with {head_cols} columns to a head and its bias")
        })?;
        let has_mask = self.key_mask.is_some() || self.table.is_some();
        // What the weights lose as A, their total loses too. So only the values' loss is undone.
        let gain = if self.value_fidelity == Fidelity::LoFi {
            B_GAIN
        } else {
            1.0
        };
        // The tile of ones is added to the offsets.
        let shift = |doublings: f32| (-doublings / (self.scale * LOG2_E) - 1.0).to_bits();
        let exponential = self.exponential(split);
        let [sample_shift, maximum_shift] = doublings_below_zero(exponential).map(shift);
        let args = AttentionArgs {
            sample_shift,
            maximum_shift,
            redo_period: program.target.options.redo_period,
            ragged_keys: ragged(self.keys),
            ragged_queries: ragged(self.queries),
            offset_limit: bf16_bits(offset_limit(self.scale)),
            masked_offset: if has_mask {
                bf16_bits(-MASKED / 1024.0)
            } else {
                u32::MAX
            },
            exponential,
            scale: (self.scale * LOG2_E * STEPS_PER_DOUBLING as f32).to_bits(),
            // The kernel adds the sums' two strips, which in the padding are one and the same.
            gain: (gain * (1 + split.sums_in_padding) as f32).to_bits(),
            value_phases: self.value_fidelity.phases(),
            with_macros: program.target.has_load_macro.into(),
            ..args
        };
        let (query_bias, key_places) = self.bias.unzip();
        let extent = |field| match self.mask_kind {
            MaskKind::Input(mask) => Some(PatchValue::CausalExtent(mask, field)),
            _ => None,
        };
        // Among few keys the mask costs little, and a prediction is then right for any.
        let long_mask = self.key_mask_input.filter(|_| split.key_tiles > MAX_RUN);
        let multicast = if split.shares_keys != 0 {
            ", multicast"
        } else {
            ""
        };
        let (parts, keys) = match (partials, split.key_parts) {
            (Some(_), _) => (", adding up the parts".into(), 0),
            (None, 1) => (String::new(), self.keys),
            (None, parts) => (format!(" in {parts} parts"), self.keys),
        };
        let form = match args.exponential {
            Exponential::Curved => ", curved",
            Exponential::Straight => ", straight",
            _ => "",
        };
        let result_cols = self.heads * split.value_tiles as usize * TILE_SIDE;
        let launch = program
            .launch(args, scratch)
            .detail(format!(
                "{} heads, {} x {} keys{parts}{form}{multicast}",
                self.heads, self.windows, self.keys
            ))
            .read(self.q, |args| &args.q)
            .read(self.k, |args| &args.k)
            .read(self.v, |args| &args.v)
            .read(query_bias, |args| &args.query_bias)
            .read(key_places, |args| &args.key_places)
            .read(self.key_mask, |args| &args.key_mask)
            .read(self.table, |args| &args.table)
            .read(partials, |args| &args.partials)
            .write(out, |args| &args.out)
            .patch(extent(ExtentField::SeenAhead), |args| {
                &args.split.seen_ahead
            })
            .patch(extent(ExtentField::ClearAhead), |args| {
                &args.split.clear_ahead
            })
            .patch(long_mask.map(PatchValue::UnmaskedTiles), |args| {
                &args.split.first_masked
            })
            .multiplies(self.q.shape.elements() * keys, SCORE_FIDELITY)
            .multiplies(out.shape.rows * result_cols * keys, self.value_fidelity)
            .stops_early(self.mask_kind != MaskKind::Dense || partials.is_some());
        program.push(launch);
        Ok(())
    }
}

impl KernelOp for Attention {
    fn name(&self) -> String {
        "attention".into()
    }

    fn operands(&self) -> Vec<Value> {
        let (query_bias, key_places) = self.bias.unzip();
        let optional = [query_bias, key_places, self.key_mask, self.table];
        [self.q, self.k, self.v]
            .into_iter()
            .chain(optional.into_iter().flatten())
            .collect()
    }

    fn block(&self, program: &mut Program<Launch>, out: Value) -> Result<()> {
        let split = self.split(program);
        if split.key_parts == 1 {
            return self.launch(program, split, None, out);
        }
        let tiles = split.heads * split.value_parts * split.key_parts * shares::totals_tiles(split);
        let shape = Shape::new(out.shape.rows, tiles as usize * TILE_SIDE);
        let partials = program.tiled(shape, Format::Bf16, Storage::Intermediate);
        self.launch(program, split, None, partials)?;
        self.launch(program, self.fitting_split(program, 1), Some(partials), out)
    }
}
