//! The map of L1, the same on every core.

use std::ops::Range;

use crate::memory_map::{self, Risc};

use crate::abi::command::COMMAND_BYTES;

/// Room for each RISC-V core's firmware and kernels, in the order of [`Risc::ALL`].
const IMAGE_KIB: [u32; 5] = [47, 46, 32, 19, 35];

/// Where a RISC-V core's image lies. It starts running at the first byte.
pub const fn image(risc: Risc) -> Range<u32> {
    let mut start = 0;
    let mut earlier = 0;
    while earlier < risc as usize {
        start += IMAGE_KIB[earlier] * 1024;
        earlier += 1;
    }
    start..start + IMAGE_KIB[risc as usize] * 1024
}

shared! {
    /// The core's timer as each of the last commands started, indexed by epoch modulo [`STAMP_WORDS`]. On the leader,
    /// the word after the last of a replay holds the time of its end.
    pub const STAMPS: u32 = image(Risc::T2).end;
    /// Number of those stamps.
    pub const STAMP_WORDS: u32 = 1024;

    /// The core's [`Identity`](crate::abi::mailbox::Identity).
    pub const IDENTITY: u32 = STAMPS + 4 * STAMP_WORDS;
    /// The core's [`Mailbox`](crate::abi::mailbox::Mailbox).
    pub const MAILBOX: u32 = IDENTITY + 512;
    /// Two commands: the one that runs, and the next.
    pub const COMMAND_SLOTS: u32 = MAILBOX + 512;

    /// Number of words that a kernel has for the counters of its circular buffers and for NoC semaphores.
    pub const SYNC_WORDS: u32 = 64;
    /// From one such word to the next. A NoC atomic needs a 16-byte line.
    pub const SYNC_STRIDE: u32 = 16;
    /// Size of one set of those words.
    pub const SYNC_SET_BYTES: u32 = SYNC_WORDS * SYNC_STRIDE;
    /// Two sets, used in turn. A core clears one while a command uses the other, so a command finds its set zero on
    /// every core, even on those that have yet to start it.
    pub const SYNC_SETS: u32 = COMMAND_SLOTS + 2 * COMMAND_BYTES;

    /// A page that always holds zeros.
    pub const ZEROS: u32 = SYNC_SETS + 2 * SYNC_SET_BYTES;
    /// Size of that page.
    pub const ZEROS_BYTES: u32 = 4096;

    /// Start of the memory that kernels use as they please. It keeps nothing from one replay to the next.
    pub const ARENA_START: u32 = (ZEROS + ZEROS_BYTES).next_multiple_of(4096);
    /// End of that memory.
    pub const ARENA_END: u32 = memory_map::L1_BYTES;
}

const _: () = {
    assert!(size_of::<crate::abi::mailbox::Identity>() as u32 <= MAILBOX - IDENTITY);
    assert!(size_of::<crate::abi::mailbox::Mailbox>() as u32 <= COMMAND_SLOTS - MAILBOX);
    assert!(size_of::<crate::abi::Command>() as u32 == COMMAND_BYTES);
};
