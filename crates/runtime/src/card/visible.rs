//! `TT_VISIBLE_DEVICES`, which means what it does to the vendor's runtime and to Ray.

use super::Host;
use crate::{Error, Result};

pub const VARIABLE: &str = "TT_VISIBLE_DEVICES";

impl Host {
    /// The device files among `numbers` that a list names. An entry is part of a PCI address, or a position among
    /// them in the order of their addresses. So a container that has only `/dev/tenstorrent/2` calls it 0.
    pub(super) fn visible_among(&self, numbers: Vec<u32>, list: &str) -> Result<Vec<u32>> {
        let address_of = |number| Some(self.slot_of(number)?.0.file_name()?.to_str()?.to_owned());
        let mut devices: Vec<_> = numbers
            .into_iter()
            .map(|number| (address_of(number), number))
            .collect();
        devices.sort_unstable();

        let mut visible = Vec::new();
        for entry in list
            .split(',')
            .map(str::trim)
            .filter(|entry| !entry.is_empty())
        {
            if devices.is_empty() {
                return Err(Error::NoDriver);
            }
            let part = entry.contains([':', '.']).then(|| entry.to_lowercase());
            let is_named = |place: usize, address: &Option<String>| match (&part, address) {
                (Some(part), Some(address)) => address.contains(part),
                _ => entry.parse() == Ok(place),
            };
            let named: Vec<_> = (0..)
                .zip(&devices)
                .filter_map(|(place, (address, number))| {
                    is_named(place, address).then_some(*number)
                })
                .collect();
            if named.is_empty() {
                return Err(Error::NotVisible {
                    entry: entry.to_owned(),
                    count: devices.len(),
                });
            }
            visible.extend(named);
        }
        visible.sort_unstable();
        visible.dedup();
        Ok(visible)
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::FakeMachine;
    use super::*;

    fn chosen(machine: &mut FakeMachine, list: &str) -> Result<Vec<u32>> {
        machine.host.visible = Some(list.to_owned());
        machine.host.chosen(None)
    }

    #[test]
    fn a_container_with_only_card_2_calls_it_0() {
        let mut machine = FakeMachine::new();
        assert!(matches!(chosen(&mut machine, "0"), Err(Error::NoCard)));
        for slot in ["0000:01:00.0", "0000:02:00.0", "0000:03:00.0"] {
            machine.plug_in(slot, "0x1e52", "0xb140");
        }
        assert!(matches!(chosen(&mut machine, "0"), Err(Error::NoDriver)));
        assert!(matches!(
            chosen(&mut machine, ""),
            Err(Error::NoneVisible { .. })
        ));
        machine.bind("0000:03:00.0", 2);
        assert_eq!(chosen(&mut machine, "0").unwrap(), [2]);
        assert_eq!(machine.host.open(None).unwrap().name(), "card:2");
        assert!(matches!(
            chosen(&mut machine, "2"),
            Err(Error::NotVisible { .. })
        ));
    }

    #[test]
    fn entries_are_positions_by_address_or_parts_of_addresses() {
        let mut machine = FakeMachine::new();
        for (slot, device, number) in [
            ("0000:c1:00.0", "0xb140", 0),
            ("0000:01:00.0", "0xb140", 1),
            ("0000:21:00.0", "0x401e", 2),
        ] {
            machine.plug_in(slot, "0x1e52", device);
            machine.bind(slot, number);
        }
        for (list, numbers) in [
            ("0", &[1][..]),
            ("2, 0,2,", &[0, 1]),
            ("1,2", &[0]),
            ("C1:00.0", &[0]),
            ("0000:", &[0, 1]),
        ] {
            assert_eq!(chosen(&mut machine, list).unwrap(), numbers, "{list}");
        }
        for list in ["", "1"] {
            assert!(matches!(
                chosen(&mut machine, list),
                Err(Error::NoneVisible { .. })
            ));
            assert_eq!(machine.host.open(Some(0)).unwrap().name(), "card:0");
        }
        for entry in ["3", "-1", "all", "ff:00"] {
            let error = chosen(&mut machine, &format!("0,{entry}"))
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(&format!("{entry:?}, which is none of the 3")),
                "{error}"
            );
        }
    }
}
