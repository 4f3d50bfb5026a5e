//! What the management processor publishes. It takes no messages.

use lensing_blackhole::arc::*;
use lensing_blackhole::grid::{CLOCK_HZ, Grid, MAX_DRAM_BANKS};

use crate::refusal::{Result, refuse, require};

const TABLE: u64 = MEMORY.start + 0x100;
const VALUES: u64 = MEMORY.start + 0x200;
const TABLE_VERSION: u32 = 1;
/// The processor has started, and is ready.
const BOOTED: u32 = 4 | BOOT_READY;
/// 19.5, the first that fuses two columns off.
const FIRMWARE: u32 = 0x1305_0000;

fn word(grid: Grid, address: u64) -> Result<u32> {
    let telemetry = [
        (TAG_CLOCK_MHZ, (CLOCK_HZ / 1_000_000) as u32),
        (TAG_DRAM_STATUS, 0x5555_5555 >> (32 - 2 * MAX_DRAM_BANKS)),
        (TAG_FIRMWARE, FIRMWARE),
        (TAG_TENSIX_COLUMNS, (1 << grid.cols) - 1),
        (TAG_DRAM_BANKS, (1 << MAX_DRAM_BANKS) - 1),
        (TAG_NOC_TRANSLATION, 1),
    ];
    let entry = |first: u64| {
        let index = address.checked_sub(first)? as usize / 4;
        telemetry.get(index).map(|&(tag, value)| (u32::from(tag) | (index as u32) << 16, value))
    };
    Ok(match (address, entry(TABLE + TABLE_ENTRIES), entry(VALUES)) {
        (BOOT_STATUS, ..) => BOOTED,
        (TELEMETRY_TABLE, ..) => TABLE as u32,
        (TELEMETRY_VALUES, ..) => VALUES as u32,
        (TABLE, ..) => TABLE_VERSION,
        _ if address == TABLE + TABLE_COUNT => telemetry.len() as u32,
        (_, Some((entry, _)), _) => entry,
        (_, _, Some((_, value))) => value,
        _ if MEMORY.contains(&address) => 0,
        _ => refuse!("nothing that is modelled can be read at {address:#x} of the management processor"),
    })
}

pub fn read(grid: Grid, address: u64, bytes: &mut [u8]) -> Result {
    require!((address | bytes.len() as u64).is_multiple_of(4), "the management processor is read in whole words");
    for (index, bytes) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
        *bytes = word(grid, address + 4 * index as u64)?.to_le_bytes();
    }
    Ok(())
}
