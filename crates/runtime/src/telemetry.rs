//! Asking the card what it has.

use std::collections::HashMap;

use lensing_blackhole::arc;
use lensing_blackhole::grid::{Grid, MAX_DRAM_BANKS, Node};

use crate::Result;
use crate::link::Link;

/// Far more than any firmware publishes; a larger count is not a table.
const MAX_ENTRIES: u32 = 1024;

/// The parts of the chip that work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub grid: Grid,
    pub banks: u32,
}

impl Layout {
    pub fn read(link: &mut Link) -> Result<Layout> {
        let tags = read_tags(link)?;
        Layout::from_tags(&tags).map_err(|reason| link.unusable(reason))
    }

    fn from_tags(tags: &HashMap<u16, u32>) -> std::result::Result<Layout, String> {
        let mask = |tag, bits: u32| tags.get(&tag).unwrap_or(&u32::MAX) & ((1 << bits) - 1);
        let cols = mask(arc::TAG_TENSIX_COLUMNS, Grid::FULL.cols).count_ones();
        let banks = mask(arc::TAG_DRAM_BANKS, MAX_DRAM_BANKS);
        if cols == 0 || banks == 0 {
            return Err("it reports no Tensix tiles or no DRAM; check its power cable".to_owned());
        }
        if tags.get(&arc::TAG_NOC_TRANSLATION) == Some(&0) {
            return Err("its firmware does not translate NoC coordinates; update it with tt-flash".to_owned());
        }
        let trained = |bank: u32| tags.get(&arc::TAG_DRAM_STATUS).is_none_or(|status| status >> (2 * bank) & 3 == 1);
        if let Some(bank) = (0..MAX_DRAM_BANKS).find(|&bank| banks >> bank & 1 == 1 && !trained(bank)) {
            return Err(format!("DRAM bank {bank} is not trained; check the card's power cable, then reset it"));
        }
        Ok(Layout { grid: Grid { cols, ..Grid::FULL }, banks: banks.count_ones() })
    }
}

fn read_tags(link: &mut Link) -> Result<HashMap<u16, u32>> {
    let status: u32 = link.read_value(Node::ARC, arc::BOOT_STATUS)?;
    if status == u32::MAX {
        return Err(link.unusable("it does not answer on the bus; reset it with `tt-smi -r`, or restart the host"));
    }
    if status & arc::BOOT_READY == 0 {
        return Err(link.unusable("its management firmware has not started; wait, or reset it with `tt-smi -r`"));
    }
    let table = u64::from(link.read_value::<u32>(Node::ARC, arc::TELEMETRY_TABLE)?);
    let values = u64::from(link.read_value::<u32>(Node::ARC, arc::TELEMETRY_VALUES)?);

    // A read of an address that leads nowhere can hang the chip.
    let mut word = |address: u64| match arc::MEMORY.contains(&address) && address.is_multiple_of(4) {
        true => link.read_value::<u32>(Node::ARC, address),
        false => Err(link.unusable("its firmware publishes no telemetry; update it with tt-flash")),
    };
    let mut tags = HashMap::new();
    for index in 0..word(table + arc::TABLE_COUNT)?.min(MAX_ENTRIES) {
        let entry = word(table + arc::TABLE_ENTRIES + 4 * u64::from(index))?;
        tags.insert(entry as u16, word(values + 4 * u64::from(entry >> 16))?);
    }
    Ok(tags)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(tags: &[(u16, u32)]) -> std::result::Result<Layout, String> {
        Layout::from_tags(&tags.iter().copied().collect())
    }

    #[test]
    fn masks_are_counted_and_a_missing_one_means_all() {
        assert_eq!(layout(&[]), Ok(Layout { grid: Grid::FULL, banks: 8 }));
        let p100 = [(arc::TAG_TENSIX_COLUMNS, 0x3DF7), (arc::TAG_DRAM_BANKS, 0xFB), (arc::TAG_DRAM_STATUS, 0x5545)];
        assert_eq!(layout(&p100), Ok(Layout { grid: Grid::P150, banks: 7 }));
    }

    #[test]
    fn a_card_that_cannot_work_says_why() {
        assert!(layout(&[(arc::TAG_DRAM_STATUS, 0x5595)]).unwrap_err().contains("bank 3 is not trained"));
        assert!(layout(&[(arc::TAG_TENSIX_COLUMNS, 0)]).unwrap_err().contains("no Tensix tiles"));
        assert!(layout(&[(arc::TAG_NOC_TRANSLATION, 0)]).unwrap_err().contains("translate"));
    }
}
