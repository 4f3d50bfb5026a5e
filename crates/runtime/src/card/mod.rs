//! The real cards of this machine: finding, opening, checking and resetting them.

mod bus_error;
mod device_file;
mod reset;
mod survey;
mod visible;

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use lensing_chip::pcie;

use crate::{Driver, Error, Result};
use device_file::{Card, Power};

/// The number in `card:N`, or no number for `card`, if `name` has one of these forms.
pub fn parse_name(name: &str) -> Option<Option<u32>> {
    match name.strip_prefix("card")? {
        "" => Some(None),
        rest => rest.strip_prefix(':')?.parse().ok().map(Some),
    }
}

/// A machine, as `/dev`, `/sys` and `/proc` show it.
pub struct Host {
    root: PathBuf,
    /// The value of [`visible::VARIABLE`].
    visible: Option<String>,
}

impl Default for Host {
    /// This machine.
    fn default() -> Host {
        Host {
            root: "/".into(),
            visible: env::var_os(visible::VARIABLE).map(|list| list.to_string_lossy().into_owned()),
        }
    }
}

/// One of Tenstorrent's devices on the PCI bus.
struct PciSlot(PathBuf);

impl PciSlot {
    fn attribute(&self, name: &str) -> Option<String> {
        let text = fs::read_to_string(self.0.join(name)).ok()?;
        Some(text.trim().to_owned())
    }

    fn has_id(&self, name: &str, id: u16) -> bool {
        self.attribute(name) == Some(format!("{id:#06x}"))
    }

    fn is_blackhole(&self) -> bool {
        self.has_id("device", pcie::DEVICE_ID)
    }

    /// The number of its device file, once the driver has taken it.
    fn number(&self) -> Option<u32> {
        names_in(&self.0.join("tenstorrent"))
            .find_map(|name| name.strip_prefix("tenstorrent!")?.parse().ok())
    }
}

/// The names in a folder. One that cannot be read counts as empty.
fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok())
}

impl Host {
    /// Opens the card with this number, or else the first visible one that can be opened, for this process alone.
    ///
    /// [`Error::NoCard`] means that the machine has none, and [`Error::NoneVisible`] that all are hidden. One that is
    /// busy, forbidden or without its driver gives another error.
    pub fn open(&self, number: Option<u32>) -> Result<Box<dyn Driver>> {
        let mut first_error = None;
        for number in self.chosen(number)? {
            match self.open_file(number, Power::On) {
                Ok(driver) => return Ok(driver),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or(Error::NoCard))
    }

    /// This number, or else those of all cards that `TT_VISIBLE_DEVICES` leaves, of which there is then at least one.
    pub fn chosen(&self, number: Option<u32>) -> Result<Vec<u32>> {
        if let Some(number) = number {
            return Ok(vec![number]);
        }
        let is_blackhole =
            |&number: &u32| self.slot_of(number).is_none_or(|slot| slot.is_blackhole());
        let mut numbers: Vec<_> = names_in(&self.device_files())
            .filter_map(|name| name.parse().ok())
            .collect();
        let has_files = numbers.iter().any(is_blackhole);
        if !has_files && !self.slots().any(|slot| slot.is_blackhole()) {
            return Err(Error::NoCard);
        }
        if let Some(list) = &self.visible {
            numbers = self.visible_among(numbers, list)?;
        }
        numbers.retain(is_blackhole);
        numbers.sort_unstable();
        match (numbers.is_empty(), &self.visible) {
            (false, _) => Ok(numbers),
            (true, Some(list)) => Err(Error::NoneVisible { list: list.clone() }),
            (true, None) => Err(Error::NoDriver),
        }
    }

    fn device_files(&self) -> PathBuf {
        self.root.join("dev/tenstorrent")
    }

    fn slots(&self) -> impl Iterator<Item = PciSlot> {
        let folder = self.root.join("sys/bus/pci/devices");
        names_in(&folder)
            .map(move |name| PciSlot(folder.join(name)))
            .filter(|slot| slot.has_id("vendor", pcie::VENDOR_ID))
    }

    fn slot_of(&self, number: u32) -> Option<PciSlot> {
        self.slots().find(|slot| slot.number() == Some(number))
    }

    fn open_file(&self, number: u32, power: Power) -> Result<Box<dyn Driver>> {
        let device = format!("card:{number}");
        let path = self.device_files().join(number.to_string());
        let list = self
            .root
            .join(format!("proc/driver/tenstorrent/{number}/pids"));
        match Card::open(device.clone(), &path, list.clone(), power) {
            Ok(card) => match card.other_users() {
                users if users.is_empty() => Ok(Box::new(card)),
                users => Err(Error::Busy { device, users }),
            },
            Err(cause) => Err(match cause.kind() {
                io::ErrorKind::WouldBlock => Error::Busy {
                    device,
                    users: device_file::users(&list),
                },
                io::ErrorKind::NotFound => Error::NoSuchCard { path },
                io::ErrorKind::PermissionDenied => Error::Forbidden { path },
                _ => Error::Open { path, cause },
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A machine in a temporary folder.
    pub struct FakeMachine {
        pub host: Host,
        _folder: tempfile::TempDir,
    }

    impl FakeMachine {
        pub fn new() -> FakeMachine {
            let folder = tempfile::tempdir().unwrap();
            FakeMachine {
                host: Host {
                    root: folder.path().into(),
                    visible: None,
                },
                _folder: folder,
            }
        }

        pub fn put(&self, path: &str, contents: &str) {
            let path = self.host.root.join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }

        pub fn plug_in(&self, slot: &str, vendor: &str, device: &str) {
            self.put(
                &format!("sys/bus/pci/devices/{slot}/vendor"),
                &format!("{vendor}\n"),
            );
            self.put(
                &format!("sys/bus/pci/devices/{slot}/device"),
                &format!("{device}\n"),
            );
        }

        pub fn bind(&self, slot: &str, number: u32) {
            self.put(
                &format!("sys/bus/pci/devices/{slot}/tenstorrent/tenstorrent!{number}/dev"),
                "",
            );
            self.put(&format!("dev/tenstorrent/{number}"), "");
        }
    }

    #[test]
    fn no_card_differs_from_a_card_that_cannot_be_opened() {
        let machine = FakeMachine::new();
        machine.plug_in("other", "0x8086", "0xb140");
        machine.plug_in("wormhole", "0x1e52", "0x401e");
        machine.bind("wormhole", 1);
        assert!(matches!(machine.host.open(None), Err(Error::NoCard)));
        assert!(matches!(
            machine.host.open(Some(0)),
            Err(Error::NoSuchCard { .. })
        ));

        machine.plug_in("blackhole", "0x1e52", "0xb140");
        assert!(matches!(machine.host.open(None), Err(Error::NoDriver)));

        // A folder stands for a device file that will not open.
        machine.put("dev/tenstorrent/0/inside", "");
        assert!(matches!(machine.host.open(None), Err(Error::Open { .. })));

        machine.put("dev/tenstorrent/10", "");
        machine.put("dev/tenstorrent/2", "");
        assert_eq!(machine.host.open(None).unwrap().name(), "card:2");
    }

    /// An ordinary file ignores `O_EXCL`, as drivers before 2.10 do.
    #[test]
    fn a_card_that_another_program_holds_is_passed_over_whatever_the_driver() {
        let machine = FakeMachine::new();
        let own = std::process::id();
        machine.put("dev/tenstorrent/0", "");
        machine.put("dev/tenstorrent/1", "");
        machine.put("proc/driver/tenstorrent/1/pids", &format!("{own}\n"));
        for (other, named) in [
            (own + 1, format!("process {}", own + 1)),
            (0, "another process".to_owned()),
        ] {
            machine.put(
                "proc/driver/tenstorrent/0/pids",
                &format!("{own}\n{other}\n"),
            );
            let error = machine.host.open(Some(0)).err().unwrap().to_string();
            assert!(
                error.starts_with(&format!("card:0 is in use by {named};")),
                "{error}"
            );
            assert_eq!(machine.host.open(None).unwrap().name(), "card:1");
        }
    }

    #[test]
    fn only_card_and_card_n_name_a_card() {
        assert_eq!(
            ["card", "card:12"].map(parse_name),
            [Some(None), Some(Some(12))]
        );
        assert_eq!(
            ["card:", "card1", "card:-1", "cpu"].map(parse_name),
            [None; 4]
        );
    }
}
