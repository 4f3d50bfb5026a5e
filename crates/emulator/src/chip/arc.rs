//! The management processor: its telemetry, and the queue through which the driver sets the chip's power.

use std::collections::HashMap;

use lensing_chip::arc::*;
use lensing_chip::grid::MAX_DRAM_BANKS;

use super::Options;
use crate::fault::{Result, refuse, require};

const TABLE: u64 = MEMORY.start + 0x100;
const VALUES: u64 = MEMORY.start + 0x200;
const CONTROL: u64 = MEMORY.start + 0x300;
const QUEUE: u64 = MEMORY.start + 0x400;
const QUEUE_SLOTS: u32 = 4;
const TABLE_VERSION: u32 = 1;
/// 19.5, the first that fuses two columns off.
const FIRMWARE: u32 = 0x1305_0000;
/// Messages that change nothing here: the two chip states, the watchdog's period, and a test.
const ACCEPTED: [u8; 4] = [0xA0, 0xA3, 0xC1, 0x90];

pub struct Processor {
    /// The processor's registers, and the words of its memory that are not zero.
    words: HashMap<u64, u32>,
    power: u16,
    fast_clock_mhz: u32,
}

impl Processor {
    pub fn new(options: &Options) -> Self {
        let &Options {
            grid,
            banks,
            clock_hz,
            ..
        } = options;
        let fused = MAX_DRAM_BANKS - banks;
        let mut telemetry = vec![
            (TAG_CLOCK_MHZ, IDLE_CLOCK_MHZ),
            (TAG_DRAM_STATUS, 0x5555 >> (2 * fused) << (2 * fused)),
            (TAG_FIRMWARE, FIRMWARE),
            (TAG_TENSIX_COLUMNS, (1 << grid.cols) - 1),
            (TAG_DRAM_BANKS, options.usable_banks()),
            (TAG_NOC_TRANSLATION, 1),
        ];
        telemetry.extend(
            options
                .management_ports
                .map(|ports| (TAG_DRAM_PORTS, ports)),
        );
        let mut words = HashMap::from([
            (BOOT_STATUS, BOOTED),
            (TELEMETRY_TABLE, TABLE as u32),
            (TELEMETRY_VALUES, VALUES as u32),
            (TABLE, TABLE_VERSION),
            (TABLE + TABLE_COUNT, telemetry.len() as u32),
            (QUEUE_CONTROL, CONTROL as u32),
            (CONTROL, QUEUE as u32),
            (CONTROL + 4, QUEUE_SLOTS),
        ]);
        for (index, (tag, value)) in (0..).zip(telemetry) {
            words.insert(
                TABLE + TABLE_ENTRIES + 4 * index,
                u32::from(tag) | (index as u32) << 16,
            );
            words.insert(VALUES + 4 * index, value);
        }
        Self {
            words,
            power: power::ALL & !power::FAST_CLOCK,
            fast_clock_mhz: (clock_hz / 1_000_000) as u32,
        }
    }

    pub fn has_powered(&self, part: u16) -> bool {
        self.power & part != 0
    }

    fn word(&self, address: u64) -> Result<u32> {
        match self.words.get(&address) {
            Some(&word) => Ok(word),
            None if MEMORY.contains(&address) => Ok(0),
            None => refuse!(
                "nothing that is modelled can be read at {address:#x} of the management processor"
            ),
        }
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result {
        require!(
            (address | bytes.len() as u64).is_multiple_of(4),
            "the management processor is read in whole words"
        );
        for (index, bytes) in bytes.as_chunks_mut().0.iter_mut().enumerate() {
            *bytes = self.word(address + 4 * index as u64)?.to_le_bytes();
        }
        Ok(())
    }

    /// Gives whether this made it answer a request for power.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<bool> {
        require!(
            address.is_multiple_of(4) && bytes.len() == 4,
            "the management processor is written word by word"
        );
        if address == DOORBELL {
            return self.answer();
        }
        require!(
            MEMORY.contains(&address),
            "a write to {address:#x} of the management processor is not modelled"
        );
        self.words
            .insert(address, bytemuck::pod_read_unaligned(bytes));
        Ok(false)
    }

    /// Answers the oldest request, if there is one, and gives whether it was for power.
    fn answer(&mut self) -> Result<bool> {
        let position = self.word(QUEUE + queue::REQUEST_READ)? % (2 * QUEUE_SLOTS);
        if position == self.word(QUEUE + queue::REQUEST_WRITE)? {
            return Ok(false);
        }
        let slot = |ring: u32| {
            QUEUE + queue::SLOT_BYTES * u64::from(1 + ring * QUEUE_SLOTS + position % QUEUE_SLOTS)
        };
        let message = self.word(slot(0))?;
        let sets_power = message as u8 == queue::SET_POWER;
        if sets_power {
            self.power = (message >> 16) as u16;
            let mhz = if self.has_powered(power::FAST_CLOCK) {
                self.fast_clock_mhz
            } else {
                IDLE_CLOCK_MHZ
            };
            // The clock is the first of the values.
            self.words.insert(VALUES, mhz);
        } else {
            require!(
                ACCEPTED.contains(&(message as u8)),
                "the management message {message:#x} is not modelled"
            );
        }
        let next = (position + 1) % (2 * QUEUE_SLOTS);
        self.words.extend([
            (slot(1), 0),
            (QUEUE + queue::REQUEST_READ, next),
            (QUEUE + queue::RESPONSE_WRITE, next),
        ]);
        Ok(sets_power)
    }
}
