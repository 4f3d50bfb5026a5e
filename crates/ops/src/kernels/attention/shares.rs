//! Which cores take which of an attention's queries.
//!
//! Even shares for all cores balance the arithmetic best. But a core reads the keys and values of
//! every head that its share touches, and where it has few queries for each, that reading sets the pace.
//! Cutting the keys into parts gives each core more queries, and fewer keys to read.

use lensing_chip::abi::kernels::{AttentionSplit, BF16_TILE_BYTES};
use lensing_chip::grid::CoreGrid;

use crate::target::workers;

/// What each core gets over both NoCs while all of them read from all others.
const FAR_BYTES_PER_CYCLE: u32 = 8;
/// What all of them get together from DRAM.
const DRAM_BYTES_PER_CYCLE: u32 = 300;
/// The keys and values that a core can be expected to hold beside all else.
const MAX_TILES_IN_L1: u32 = 128;
/// What it gets from itself and its neighbours.
const NEAR_BYTES_PER_CYCLE: u32 = 24;
/// What the first core of a column can read and pass on.
const MULTICAST_BYTES_PER_CYCLE: u32 = 18;
/// What a tile of scores takes, what each tile of a query adds, and what it takes at least.
const BASE_CYCLES: u32 = 105;
const CYCLES_PER_QK_TILE: u32 = 35;
const MIN_CYCLES: u32 = 150;
/// What it takes besides where no other lane fills the wait for its exponentials.
const LONE_CYCLES: u32 = 130;
/// A query tile's offsets, and the packing of its result.
const QUERY_CYCLES: u32 = 700;
/// The start and the end of the launch that adds up the keys' parts.
const LAUNCH_CYCLES: u32 = 5000;
/// The estimate is rough, so it must show this much gain over even shares.
const MARGIN_PERCENT: u64 = 15;

/// The tiles of a query tile's weighted values and total weights.
pub fn totals_tiles(split: AttentionSplit) -> u32 {
    split.value_tiles.div_ceil(split.value_parts) + 1 - split.sums_in_padding
}

/// What each of `readers` gets while they read from all cores.
fn far_rate(grid: CoreGrid, readers: u32) -> u32 {
    (FAR_BYTES_PER_CYCLE * grid.cores() / readers).min(NEAR_BYTES_PER_CYCLE)
}

/// What the launch takes, together with that which adds up its parts.
fn cycles(split: AttentionSplit, grid: CoreGrid) -> u64 {
    let is_multicast = split.shares_keys != 0;
    let (shares, cores_in_share) = if is_multicast {
        (grid.cols, grid.rows)
    } else {
        (grid.cores() - split.first_core, 1)
    };
    let keys = split.key_tiles.div_ceil(split.key_parts);
    let keys_stay = keys <= split.run && split.key_parts == 1;
    let results = split.windows * split.heads * split.value_parts * split.query_tiles;
    let units = results * split.key_parts;
    let tile = (BASE_CYCLES + CYCLES_PER_QK_TILE * split.qk_tiles).max(MIN_CYCLES);
    let start = |share: u32| (u64::from(units) * u64::from(share) / u64::from(shares)) as u32;
    let mut computing = 0;
    let mut reads = 0;
    for share in 0..shares {
        let own: Vec<_> = (start(share)..start(share + 1)).collect();
        let mut busy = 0;
        for of_one_head in own.chunk_by(|_, next| !next.is_multiple_of(split.query_tiles)) {
            let items = (of_one_head.len() as u32).div_ceil(cores_in_share * split.block);
            let mut count = (of_one_head.len() as u32).div_ceil(cores_in_share);
            if is_multicast {
                count = count.next_multiple_of(items);
            }
            let lone = match split.lanes {
                1 => count,
                _ if is_multicast => count / items % 2 * items,
                _ => count % 2,
            };
            busy += u64::from(keys) * u64::from(count * tile + lone * LONE_CYCLES)
                + u64::from(count * QUERY_CYCLES);
            reads += if keys_stay { 1 } else { items };
        }
        computing = busy.max(computing);
    }
    let readers = shares.min(units);
    let heads = split.windows * split.heads / split.heads_per_kv;
    let stored = heads * split.key_tiles * (split.head_tiles + split.value_tiles);
    let rate = if is_multicast {
        MULTICAST_BYTES_PER_CYCLE
    } else if split.qk_tiles > split.head_tiles || stored / grid.cores() > MAX_TILES_IN_L1 {
        // Every core reads the keys' places from the same pages of DRAM, or keys that L1 has no room for.
        (DRAM_BYTES_PER_CYCLE / readers).max(1)
    } else if split.first_core > 0 {
        NEAR_BYTES_PER_CYCLE
    } else {
        far_rate(grid, readers)
    };
    let key_tiles = split.qk_tiles + split.value_tiles.div_ceil(split.value_parts);
    let tiles_read = u64::from(reads * key_tiles + u32::from(split.table_windows > 0) * units);
    let reading = tiles_read * u64::from(keys * BF16_TILE_BYTES) / u64::from(rate * readers);
    let mut total = reading.max(computing);
    if !is_multicast {
        // Reads that share the links with everyone else's hold the arithmetic up now and then.
        total += reading.min(computing) / 8;
    }
    if split.key_parts > 1 {
        let tiles = results.div_ceil(grid.cores()) * split.key_parts * totals_tiles(split);
        let rate = far_rate(grid, results.min(grid.cores()));
        total += u64::from(LAUNCH_CYCLES) + u64::from(tiles) * u64::from(BF16_TILE_BYTES / rate);
    }
    total
}

/// `even`, or a quicker way to share out that or one of the splits `in_parts`.
pub fn share_out(
    even: AttentionSplit,
    in_parts: impl Iterator<Item = AttentionSplit>,
    grid: CoreGrid,
    keys_are_sharded: bool,
) -> AttentionSplit {
    let worker_cores = workers(grid).cores();
    let mut others = Vec::new();
    if keys_are_sharded && even.windows >= worker_cores {
        // Each core takes the windows that it holds.
        others.push(AttentionSplit {
            first_core: grid.cores() - worker_cores,
            ..even
        });
    }
    for split in std::iter::once(even).chain(in_parts) {
        others.push(split);
        // A shorter stream would be over before the multicasts had made up for their start.
        if split.key_tiles / split.key_parts >= 2 * split.run && split.table_windows == 0 {
            others.push(AttentionSplit {
                shares_keys: 1,
                ..split
            });
        }
    }
    let to_beat = cycles(even, grid) / 100 * (100 - MARGIN_PERCENT);
    let timed = others.into_iter().map(|split| (cycles(split, grid), split));
    timed
        .filter(|&(cycles, _)| cycles < to_beat)
        .min_by_key(|&(cycles, _)| cycles)
        .map_or(even, |(_, split)| split)
}
