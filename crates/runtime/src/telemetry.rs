//! Asking the card what it has.

use std::collections::HashMap;
use std::time::Duration;

use lensing_chip::arc;
use lensing_chip::dram_ports::DramPorts;
use lensing_chip::grid::{CoreGrid, MAX_DRAM_BANKS, NocNode};

use crate::file::Release;
use crate::link::Link;
use crate::{Error, Result};

/// Far more than any firmware publishes; a larger count is not a table.
const MAX_ENTRIES: u32 = 1024;
/// The firmware refreshes its values ten times a second.
const CLOCK_PATIENCE: Duration = Duration::from_secs(2);
const CLOCK_INTERVAL: Duration = Duration::from_millis(10);

/// The parts of the chip that work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChipLayout {
    /// The usable Tensix cores.
    pub grid: CoreGrid,
    /// The number of usable DRAM banks.
    pub banks: u32,
}

/// All that booting needs to know of a card.
#[derive(Clone, Copy)]
pub(crate) struct Board {
    pub layout: ChipLayout,
    pub ports: DramPorts,
    /// Whether the card's firmware has written the throttle word since the card was opened.
    pub throttles: bool,
}

/// The values that the card's firmware publishes, by their tags.
#[derive(Debug)]
pub struct Telemetry(HashMap<u16, u32>);

impl Telemetry {
    /// Follows the table through `read`, which gives the management processor's word at an address.
    pub fn parse(device: &str, mut read: impl FnMut(u64) -> Result<u32>) -> Result<Telemetry> {
        let unusable = |reason: &str| Error::Unusable {
            device: device.to_owned(),
            reason: reason.to_owned(),
        };
        let state = read(arc::BOOT_STATUS)? & arc::BOOT_STATE;
        if state & arc::BOOT_FAILED == arc::BOOT_FAILED {
            return Err(unusable(
                "its management firmware failed to start the chip; check its power cable, then run `lensing reset`",
            ));
        }
        if state != arc::BOOTED {
            return Err(unusable(
                "its management firmware has not started; wait, or run `lensing reset`",
            ));
        }
        let table = u64::from(read(arc::TELEMETRY_TABLE)?);
        let values = u64::from(read(arc::TELEMETRY_VALUES)?);

        // A read of an address that leads nowhere can hang the chip.
        let mut word = |address: u64| {
            if !arc::MEMORY.contains(&address) || !address.is_multiple_of(4) {
                return Err(unusable(
                    "its firmware publishes no telemetry; update it with tt-flash",
                ));
            }
            read(address)
        };
        let mut tags = HashMap::new();
        for index in 0..word(table + arc::TABLE_COUNT)?.min(MAX_ENTRIES) {
            let entry = word(table + arc::TABLE_ENTRIES + 4 * u64::from(index))?;
            tags.insert(entry as u16, word(values + 4 * u64::from(entry >> 16))?);
        }
        Ok(Telemetry(tags))
    }

    pub(crate) fn read(link: &mut Link) -> Result<Telemetry> {
        Telemetry::parse(&link.name(), |address| {
            link.read_value(NocNode::ARC, address)
        })
    }

    /// What the card publishes once the clock that was asked for has come. It need not reach its top: heat lowers it.
    pub(crate) fn once_powered(link: &mut Link) -> Result<Telemetry> {
        let deadline = link.now() + CLOCK_PATIENCE;
        loop {
            let overdue = link.now() > deadline;
            let telemetry = Telemetry::read(link)?;
            let asked_for_more = link.release >= Release::POWER;
            let idle_mhz = telemetry
                .clock_mhz()
                .filter(|&mhz| asked_for_more && mhz <= arc::IDLE_CLOCK_MHZ);
            match idle_mhz {
                None => return Ok(telemetry),
                Some(mhz) if overdue => {
                    let advice = "check its cooling and its power cable, then run `lensing reset`";
                    return Err(link.unusable(format!("its clock stays at {mhz} MHz; {advice}")));
                }
                Some(_) => link.pause(CLOCK_INTERVAL)?,
            }
        }
    }

    /// The Tensix clock.
    pub fn clock_mhz(&self) -> Option<u32> {
        self.0.get(&arc::TAG_CLOCK_MHZ).copied()
    }

    /// The power that the chip's cores draw, in watts.
    pub fn core_watts(&self) -> Option<u32> {
        self.0.get(&arc::TAG_CORE_WATTS).copied()
    }

    /// The power that the whole board draws, in watts.
    pub fn board_watts(&self) -> Option<u32> {
        self.0.get(&arc::TAG_BOARD_WATTS).copied()
    }

    /// The chip's temperature in degrees Celsius.
    pub fn celsius(&self) -> Option<f32> {
        let fixed = self.0.get(&arc::TAG_TEMPERATURE)?.cast_signed();
        Some(fixed as f32 / 65536.0)
    }

    /// The version of the firmware bundle.
    pub fn firmware(&self) -> Option<String> {
        let [major, minor, patch, _] = self.0.get(&arc::TAG_FIRMWARE)?.to_be_bytes();
        Some(format!("{major}.{minor}.{patch}"))
    }

    fn mask(&self, tag: u16, bits: u32) -> u32 {
        self.0.get(&tag).unwrap_or(&u32::MAX) & ((1 << bits) - 1)
    }

    /// The usable Tensix cores, or why there are none.
    pub(crate) fn grid(&self) -> std::result::Result<CoreGrid, String> {
        if self.0.get(&arc::TAG_NOC_TRANSLATION) == Some(&0) {
            return Err(
                "its firmware does not translate NoC coordinates; update it with tt-flash"
                    .to_owned(),
            );
        }
        match self
            .mask(arc::TAG_TENSIX_COLUMNS, CoreGrid::FULL.cols)
            .count_ones()
        {
            0 => Err("it reports no Tensix cores; check its power cable".to_owned()),
            cols => Ok(CoreGrid {
                cols,
                ..CoreGrid::FULL
            }),
        }
    }

    /// The number of usable DRAM banks, or why they cannot be used.
    pub(crate) fn banks(&self) -> std::result::Result<u32, String> {
        let banks = self.mask(arc::TAG_DRAM_BANKS, MAX_DRAM_BANKS);
        const ADVICE: &str = "check its power cable, then run `lensing reset`";
        let status = self.0.get(&arc::TAG_DRAM_STATUS);
        for bank in (0..MAX_DRAM_BANKS).filter(|bank| banks >> bank & 1 == 1) {
            if status.is_some_and(|status| status >> (2 * bank) & 3 != 1) {
                return Err(format!("DRAM bank {bank} is not trained; {ADVICE}"));
            }
            if status.is_some_and(|status| status >> (17 + 2 * bank) & 1 == 1) {
                return Err(format!(
                    "DRAM bank {bank} has failed its self-test; {ADVICE}"
                ));
            }
        }
        match banks.count_ones() {
            0 => Err("it reports no DRAM; check its power cable".to_owned()),
            count => Ok(count),
        }
    }

    /// What booting needs to know, or why the card cannot be used.
    pub(crate) fn board(&self, link: &Link) -> Result<Board> {
        let published = self
            .0
            .get(&arc::TAG_DRAM_PORTS)
            .copied()
            .unwrap_or(DramPorts::RELEASED);
        let unknown = || {
            link.unusable(format!("its firmware uses DRAM ports that lensing does not know ({published:#x}); update lensing"))
        };
        Ok(Board {
            layout: self.layout().map_err(|reason| link.unusable(reason))?,
            ports: DramPorts::new(published, self.mask(arc::TAG_DRAM_BANKS, MAX_DRAM_BANKS))
                .ok_or_else(unknown)?,
            // It writes the word at each request for power.
            throttles: link.release >= Release::POWER
                && self.0.get(&arc::TAG_FIRMWARE) >= Some(&arc::FIRST_TO_THROTTLE),
        })
    }

    /// What works, or why the card cannot be used.
    pub fn layout(&self) -> std::result::Result<ChipLayout, String> {
        Ok(ChipLayout {
            grid: self.grid()?,
            banks: self.banks()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(tags: &[(u16, u32)]) -> std::result::Result<ChipLayout, String> {
        Telemetry(tags.iter().copied().collect()).layout()
    }

    #[test]
    fn masks_are_counted_and_a_missing_one_means_all() {
        assert_eq!(
            layout(&[]),
            Ok(ChipLayout {
                grid: CoreGrid::FULL,
                banks: 8
            })
        );
        let p100 = [
            (arc::TAG_TENSIX_COLUMNS, 0x3DF7),
            (arc::TAG_DRAM_BANKS, 0xFB),
            (arc::TAG_DRAM_STATUS, 0x5545),
        ];
        assert_eq!(
            layout(&p100),
            Ok(ChipLayout {
                grid: CoreGrid::P150,
                banks: 7
            })
        );
    }

    #[test]
    fn a_temperature_is_signed_and_has_a_fraction() {
        let celsius = |word| Telemetry([(arc::TAG_TEMPERATURE, word)].into()).celsius();
        assert_eq!(
            [0x3D_8000, 0xFFFF_0000].map(celsius),
            [Some(61.5), Some(-1.0)]
        );
    }

    #[test]
    fn a_card_that_cannot_work_says_why() {
        assert!(
            layout(&[(arc::TAG_DRAM_STATUS, 0x5595)])
                .unwrap_err()
                .contains("bank 3 is not trained")
        );
        assert!(
            layout(&[(arc::TAG_TENSIX_COLUMNS, 0)])
                .unwrap_err()
                .contains("no Tensix cores")
        );
        assert!(
            layout(&[(arc::TAG_DRAM_BANKS, 0)])
                .unwrap_err()
                .contains("no DRAM")
        );
        assert!(
            layout(&[(arc::TAG_NOC_TRANSLATION, 0)])
                .unwrap_err()
                .contains("translate")
        );
    }
}
