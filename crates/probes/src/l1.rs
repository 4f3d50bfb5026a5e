//! The unpackers and the packer, beside each other and beside the NoC's traffic through the same L1.

use anyhow::{Context, Result};
use lensing_chip::format::Format;
use lensing_chip::grid::NocNode;
use lensing_chip::isa::{PACR, SEMGET, SEMPOST, SEMWAIT, UNPACR, block};

use crate::conditions::Conditions;
use crate::loops::{CORE, Loop, Loops};
use crate::setup::{Bench, Setup};
use crate::traffic::flood;

const NEIGHBOUR: NocNode = NocNode { x: 2, y: 2 };
const TILES: u32 = 8192;
/// Longer than [`TILES`] tiles take.
const FLOOD_CYCLES: u32 = 64 * TILES;

fn unpack(unpacker: u32) -> u32 {
    UNPACR {
        unpack_block_selection: unpacker,
        ovrd_thread_id: 1,
        last: 1,
        ..Default::default()
    }
    .encode()
}

fn pack_tile() -> impl Iterator<Item = u32> {
    const STEPS: u32 = 16;
    (1..=STEPS).map(|step| {
        let last = u32::from(step == STEPS);
        PACR {
            last,
            ..Default::default()
        }
        .encode()
    })
}

/// The cycles of a tile on `thread`, while `sender` writes packets of some bytes to its L1.
fn per_tile(
    bench: &mut Bench,
    loops: &Loops,
    thread: usize,
    traffic: Option<(NocNode, u32)>,
) -> Result<f64> {
    let mut setup = Setup::default();
    if let Some((sender, bytes)) = traffic {
        flood(&mut setup, sender, CORE, bytes, FLOOD_CYCLES)?;
    }
    // The other unit must not finish first.
    let mut repeats = [4 * TILES; 3];
    repeats[thread] = TILES;
    let interval = loops.run(bench, setup, repeats)?[thread].context("the loop is empty")?;
    Ok(interval.cycles() / f64::from(TILES))
}

/// Cycles for each tile, or for each pair of them.
pub fn unpacking(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    /// The emulator has no fp8. This much of a bfp8 tile has as many bytes as a tile of that.
    const AS_LONG_AS_FP8: u32 = 960;
    const STREAMED_BYTES: u32 = 8192;
    if !conditions.says("unpacker") {
        return Ok(None);
    }
    let unpackers = 1 + u32::from(conditions.says("each unpacker"));
    let packing = if conditions.says("packer runs") {
        Loop::of_tensix(pack_tile())
    } else {
        Loop::default()
    };
    let unpacking = Loop::of_tensix((0..unpackers).map(unpack));
    let mut loops = Loops::new([unpacking, Loop::default(), packing]);
    if conditions.says("fp8") {
        loops.unpack_format = Format::Bfp8;
        if !conditions.says("bfp8") {
            loops.unpack_values = AS_LONG_AS_FP8;
        }
    }
    let bytes = conditions.bytes("# B writes").unwrap_or(STREAMED_BYTES);
    per_tile(
        bench,
        &loops,
        0,
        conditions.says("NoC").then_some((CORE, bytes)),
    )
    .map(Some)
}

/// Cycles for each tile, or what the other traffic adds to them.
pub fn packing(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    const USUAL_BYTES: u32 = 4096;
    if conditions.says("SEMPOST") {
        return hand_off(bench).map(Some);
    }
    if !conditions.says("tile") {
        return Ok(None);
    }
    let beside = |unpacking| Loops {
        accumulates: conditions.says("added to fp32"),
        ..Loops::new([unpacking, Loop::default(), Loop::of_tensix(pack_tile())])
    };
    let unpacking = Loop::of_tensix(conditions.says("unpacker").then(|| unpack(0)));
    let sender = if conditions.says("another tile writes") {
        Some(NEIGHBOUR)
    } else {
        conditions.says("NoC").then_some(CORE)
    };
    let bytes = conditions.bytes("# B writes").unwrap_or(USUAL_BYTES);
    let mut cycles = per_tile(
        bench,
        &beside(unpacking),
        2,
        sender.map(|sender| (sender, bytes)),
    )?;
    if conditions.says("added to the time") {
        cycles -= per_tile(bench, &beside(Loop::default()), 2, None)?;
    }
    Ok(Some(cycles))
}

/// From T1's post until T2, which was waiting for it, has packed a tile.
fn hand_off(bench: &mut Bench) -> Result<f64> {
    const WHILE_ZERO: u32 = 1;
    const LATER: u32 = 500;
    let wait = SEMWAIT {
        stall_res: block::TDMA | block::SYNC,
        sem_sel: 1,
        wait_sem_cond: WHILE_ZERO,
    };
    let take = SEMGET { sem_sel: 1 }.encode();
    let packing = Loop::of_tensix([wait.encode()].into_iter().chain(pack_tile()).chain([take]));
    let posting = Loop::of_tensix([SEMPOST { sem_sel: 1 }.encode()]).after(LATER);
    let loops = Loops {
        warms_up: true,
        ..Loops::new([Loop::default(), posting, packing])
    };
    let [_, posted, packed] = loops.run(bench, Setup::default(), [1; 3])?;
    let (posted, packed) = posted.zip(packed).context("a loop is empty")?;
    Ok(packed.end.wrapping_sub(posted.start).into())
}
