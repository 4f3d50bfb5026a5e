//! Which cores take which of an attention's queries.
//!
//! Even shares for all cores balance the arithmetic best. But a core reads the keys and values of
//! every head that its share touches, and where it has few queries for each, that reading sets the pace.

use lensing_chip::abi::kernels::{AttentionSplit, BF16_TILE_BYTES};
use lensing_chip::grid::CoreGrid;

use crate::target::workers;

/// What each core gets over both NoCs while all of them read from all others.
const FAR_BYTES_PER_CYCLE: u32 = 8;
/// What all of them get together from DRAM.
const DRAM_BYTES_PER_CYCLE: u32 = 300;
/// What it gets from itself and its neighbours.
const NEAR_BYTES_PER_CYCLE: u32 = 24;
/// What the first core of a column can read and pass on.
const MULTICAST_BYTES_PER_CYCLE: u32 = 10;
/// What a tile of scores takes, what each tile of a query adds, and what it takes at least.
const BASE_CYCLES: u32 = 120;
const CYCLES_PER_QK_TILE: u32 = 35;
const MIN_CYCLES: u32 = 185;
/// The estimate is rough, so it must show this much gain over even shares.
const MARGIN_PERCENT: u32 = 15;

/// What the launch spends on each key tile, if each reader gets at least `min_rate` bytes a cycle.
fn cycles(split: AttentionSplit, grid: CoreGrid, min_rate: u32) -> u32 {
    let is_multicast = split.shares_keys != 0;
    let (shares, cores_in_share) = if is_multicast {
        (grid.cols, grid.rows)
    } else {
        (grid.cores() - split.first_core, 1)
    };
    let keys_fit = split.key_tiles <= split.run;
    let units = split.windows * split.heads * split.value_parts * split.query_tiles;
    let start = |share: u32| (u64::from(units) * u64::from(share) / u64::from(shares)) as u32;
    let mut max_queries = 0;
    let mut reads = 0;
    for share in 0..shares {
        let own: Vec<_> = (start(share)..start(share + 1)).collect();
        let mut queries = 0;
        for of_one_head in own.chunk_by(|_, next| !next.is_multiple_of(split.query_tiles)) {
            let count = (of_one_head.len() as u32).div_ceil(cores_in_share);
            queries += count;
            reads += if keys_fit {
                1
            } else {
                count.div_ceil(split.block)
            };
        }
        max_queries = queries.max(max_queries);
    }
    let readers = shares.min(units);
    let rate = if is_multicast {
        min_rate
    } else if split.qk_tiles > split.head_tiles {
        // Every core reads the keys' places from the same pages of DRAM.
        (DRAM_BYTES_PER_CYCLE / readers).max(1)
    } else {
        (FAR_BYTES_PER_CYCLE * grid.cores() / readers).max(min_rate)
    };
    let tiles_read = split.qk_tiles + split.value_tiles.div_ceil(split.value_parts);
    let reading = (tiles_read * BF16_TILE_BYTES / rate).saturating_mul(reads) / readers;
    let computing =
        max_queries * (BASE_CYCLES + CYCLES_PER_QK_TILE * split.qk_tiles).max(MIN_CYCLES) * 2
            / split.lanes;
    reading.max(computing)
}

/// `even`, or a quicker way to share it out.
pub fn share_out(even: AttentionSplit, grid: CoreGrid, keys_are_sharded: bool) -> AttentionSplit {
    let worker_cores = workers(grid).cores();
    let (other, rate) = if keys_are_sharded && even.windows >= worker_cores {
        // Each core takes the windows that it holds.
        (
            AttentionSplit {
                first_core: grid.cores() - worker_cores,
                ..even
            },
            NEAR_BYTES_PER_CYCLE,
        )
    } else if even.key_tiles >= 2 * even.run && even.table_windows == 0 {
        // A shorter stream would be over before the multicasts had made up for their start.
        (
            AttentionSplit {
                shares_keys: 1,
                ..even
            },
            MULTICAST_BYTES_PER_CYCLE,
        )
    } else {
        return even;
    };
    let to_beat = cycles(even, grid, FAR_BYTES_PER_CYCLE) / 100 * (100 - MARGIN_PERCENT);
    if cycles(other, grid, rate) < to_beat {
        other
    } else {
        even
    }
}
