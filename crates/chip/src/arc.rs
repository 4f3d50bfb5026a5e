//! What the management processor publishes, at [`NocNode::ARC`](crate::grid::NocNode::ARC).
//!
//! The telemetry table is a version, a count, and that many entries. An entry has a tag in its low half, and in its
//! high half the index of a word among the values.

use std::ops::Range;

/// Register: how far the processor's firmware has booted.
pub const BOOT_STATUS: u64 = 0x8003_0408;
/// In [`BOOT_STATUS`]: whether the firmware takes messages, and above that two bits for the start-up of the hardware.
pub const BOOT_STATE: u32 = 7;
/// That state once the start-up is done and messages are taken.
pub const BOOTED: u32 = 5;
/// In that state: both bits are set if the start-up has failed.
pub const BOOT_FAILED: u32 = 6;
/// Register: the address of two words, which give the address and the length of the message queue.
pub const QUEUE_CONTROL: u64 = 0x8003_042C;
/// Register: a write makes the processor look at its message queue.
pub const DOORBELL: u64 = 0x800B_0000;
/// Register: the address of the telemetry values.
pub const TELEMETRY_VALUES: u64 = 0x8003_0430;
/// Register: the address of the telemetry table.
pub const TELEMETRY_TABLE: u64 = 0x8003_0434;
/// The processor's memory, where both of those lie.
pub const MEMORY: Range<u64> = 0x1000_0000..0x1008_0000;
/// Offset of the count in the table.
pub const TABLE_COUNT: u64 = 4;
/// Offset of the first entry in the table.
pub const TABLE_ENTRIES: u64 = 8;

/// Tag: the power that the chip's cores draw, in watts.
pub const TAG_CORE_WATTS: u16 = 7;
/// Tag: the chip's temperature in degrees Celsius, signed, with 16 bits of fraction.
pub const TAG_TEMPERATURE: u16 = 11;
/// Tag: the Tensix clock in MHz.
pub const TAG_CLOCK_MHZ: u16 = 14;
/// Tag: two bits for each DRAM bank, the lower for "trained" and the upper for "failed". Since firmware 19.7 the high
/// half says the same of each bank's self-test.
pub const TAG_DRAM_STATUS: u16 = 22;
/// Tag: the version of the firmware bundle.
pub const TAG_FIRMWARE: u16 = 28;
/// Tag: a bit for each usable Tensix column. Without it, all are usable.
pub const TAG_TENSIX_COLUMNS: u16 = 34;
/// Tag: a bit for each usable DRAM bank. Without it, all are usable.
pub const TAG_DRAM_BANKS: u16 = 36;
/// Tag: whether NoC coordinates are translated.
pub const TAG_NOC_TRANSLATION: u16 = 40;
/// Tag: the power that the whole board draws, in watts.
pub const TAG_BOARD_WATTS: u16 = 54;
/// Tag: four bits for each DRAM bank, with the [port](crate::dram_ports) through which the firmware reads it.
pub const TAG_DRAM_PORTS: u16 = 72;

/// 19.3, the first firmware that writes [`THROTTLE`](crate::memory_map::THROTTLE).
pub const FIRST_TO_THROTTLE: u32 = 0x1303_0000;

/// What [`TAG_CLOCK_MHZ`] reads until someone asks for the fast clock.
pub const IDLE_CLOCK_MHZ: u32 = 800;

/// The driver's message queue: a header, then a ring of requests and one of responses. Positions count up to twice
/// the length of a ring.
pub mod queue {
    /// Offset of the position of the next request to be written.
    pub const REQUEST_WRITE: u64 = 0x00;
    /// Offset of the position of the next response to be read.
    pub const RESPONSE_READ: u64 = 0x04;
    /// Offset of the position of the next request to be read.
    pub const REQUEST_READ: u64 = 0x10;
    /// Offset of the position of the next response to be written.
    pub const RESPONSE_WRITE: u64 = 0x14;
    /// Size of the header, and of each message.
    pub const SLOT_BYTES: u64 = 32;
    /// The low byte of a message that sets the [`power`](super::power) flags, which are in its high half.
    pub const SET_POWER: u8 = 0x21;
}

/// What can be powered.
pub mod power {
    /// The Tensix clock runs at full speed.
    pub const FAST_CLOCK: u16 = 1;
    /// DRAM can be reached.
    pub const DRAM: u16 = 2;
    /// The Tensix cores are clocked.
    pub const TENSIX: u16 = 4;
    /// Every flag that a message can carry.
    pub const ALL: u16 = 0x7FFF;
}
