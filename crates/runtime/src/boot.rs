//! Loading the firmware into every Tensix core, and stopping it.

use std::mem::offset_of;
use std::time::Duration;

use lensing_chip::abi::l1;
use lensing_chip::abi::mailbox::{Identity, Mailbox, NOT_BOOTED, Place, SIGNATURE};
use lensing_chip::grid::{CoreGrid, NocNode};
use lensing_chip::memory_map::{self as map, Risc};

use crate::Result;
use crate::link::Link;
use crate::telemetry::{Board, ChipLayout};

/// Long enough for the transfers of a stopped RISC-V core to land.
const SETTLING_TIME: Duration = Duration::from_micros(100);
/// The bits of [`map::UNIT_CLOCK_GATING`] that the vendor's kernels run with.
const IDLE_UNITS: u32 = 0x3F;

/// What the RISC-V cores do as they start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Start {
    /// They set only what they rely on, as a simulator that starts afresh needs.
    Plain,
    /// They clear the coprocessor first, and keep its idle units clocked for the next [`halt`].
    Ungated,
    /// They clear it, and let the clocks of idle units stop.
    Gated,
}

/// Holds every RISC-V core of the grid in reset, and where possible clears the units that they fed.
///
/// A unit whose clock is gated may miss that. The host reaches only one of the two registers with gates.
pub(crate) fn halt(link: &mut Link, grid: CoreGrid) -> Result<()> {
    const HOLD: (u32, u32) = (map::SOFT_RESET, map::SOFT_RESET_ALL_CORES);
    const PULSE: (u32, u32) = (
        map::SOFT_RESET,
        map::SOFT_RESET_ALL_CORES | map::SOFT_RESET_UNITS,
    );
    let nodes = (0..grid.cores()).map(|core| grid.node(core));
    for node in nodes.clone() {
        link.write_words(node, &[HOLD])?;
    }
    link.pause(SETTLING_TIME)?;
    if link.capabilities().unit_resets {
        for node in nodes {
            let gates = link.read_value(node, map::BLOCK_CLOCK_GATING)?;
            link.write_words(node, &[(map::BLOCK_CLOCK_GATING, 0), PULSE])?;
            link.write_words(node, &[HOLD, (map::BLOCK_CLOCK_GATING, gates)])?;
        }
    }
    Ok(())
}

/// Copies the images to every halted Tensix core.
pub(crate) fn load(link: &mut Link, board: Board) -> Result<()> {
    let grid = board.layout.grid;
    for node in (0..grid.cores()).map(|core| grid.node(core)) {
        for risc in Risc::ALL {
            let image = lensing_kernels_riscv::image(risc);
            // B's image has zeros in the throttle's line, which must not replace what the card's firmware put there.
            if risc == Risc::B && board.throttles {
                link.write(node, 0, &image[..map::THROTTLE as usize])?;
                link.write(
                    node,
                    map::THROTTLE_END,
                    &image[map::THROTTLE_END as usize..],
                )?;
            } else {
                link.write(node, l1::image(risc).start, image)?;
            }
        }
    }
    Ok(())
}

/// Releases the RISC-V cores of every Tensix core, which must be halted and loaded.
pub(crate) fn start(link: &mut Link, board: Board, start: Start) -> Result<()> {
    let ChipLayout { grid, banks } = board.layout;
    // Only the leader touches host memory, so one word to it is all that a killed process needs.
    link.write_on_close(
        grid.node(0),
        l1::MAILBOX + offset_of!(Mailbox, orphaned) as u32,
        1,
    )?;

    let mut release: Vec<_> = Risc::ALL
        .iter()
        .filter_map(|&risc| Some((risc.reset_pc_register()?, l1::image(risc).start)))
        .collect();
    release.extend([
        (map::T_RESET_PC_ENABLE, 0b111),
        (map::NC_RESET_PC_ENABLE, 1),
        (map::DST_CLOCK_GATING, 0),
        (map::SOFT_RESET, 0),
    ]);

    let mut state = initial_state(board, link.host_address, start);
    for index in 0..grid.cores() {
        let node = grid.node(index);
        let (col, row) = grid.position(index);
        let place = Place {
            col,
            row,
            index,
            cols: grid.cols,
            rows: grid.rows,
            tiles: grid.cores(),
            banks,
        };
        put(
            &mut state,
            l1::IDENTITY + offset_of!(Identity, place) as u32,
            &place,
        );
        link.write(node, l1::IDENTITY, &state)?;
        link.write_words(node, &release)?;
    }
    Ok(())
}

/// What every Tensix core starts with between its images and its arena, but for its place.
fn initial_state(board: Board, host_address: u64, start: Start) -> Vec<u8> {
    let ChipLayout { grid, banks } = board.layout;
    let mut identity = Identity {
        may_be_used: (start != Start::Plain).into(),
        unit_gates: if start == Start::Gated { IDLE_UNITS } else { 0 },
        host_node: NocNode::PCIE.bits(),
        host_address: [host_address as u32, (host_address >> 32) as u32],
        ..Identity::default()
    };
    for (noc, nodes) in (0..).zip(&mut identity.bank_nodes) {
        for (bank, node) in (0..banks).zip(nodes) {
            *node = board.ports.node(bank, noc).bits();
        }
    }
    let core_nodes: &mut [u16] = bytemuck::cast_slice_mut(&mut identity.core_nodes);
    for (core, node) in (0..grid.cores()).zip(core_nodes) {
        *node = grid.node(core).bits() as u16;
    }

    let mut mailbox = Mailbox::default();
    mailbox.signature.value = SIGNATURE;
    for risc in &mut mailbox.riscs {
        risc.finished = NOT_BOOTED;
    }

    let mut state = vec![0; (l1::ARENA_START - l1::IDENTITY) as usize];
    put(&mut state, l1::IDENTITY, &identity);
    put(&mut state, l1::MAILBOX, &mailbox);
    state
}

/// Stores `value` at an L1 address in the bytes that [`initial_state`] gives.
fn put<T: bytemuck::Pod>(state: &mut [u8], address: u32, value: &T) {
    state[(address - l1::IDENTITY) as usize..][..size_of::<T>()]
        .copy_from_slice(bytemuck::bytes_of(value));
}
