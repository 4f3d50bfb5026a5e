//! Resetting a card, which only its owner's command does.

use std::time::Duration;
use std::{fs, thread};

use super::{Host, PciSlot, Power};
use crate::file::{DriverFile, Release};
use crate::ioctl::Reset;
use crate::{Driver, Error, Result};

/// The marker clears before the card's firmware has booted, for which the vendor's tools leave this long.
const BOOT_TIME: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_millis(100);
/// Ten seconds' worth.
const LOOKS: u32 = 100;
/// The driver sets this bit of the PCI command register, and a reset clears it.
const MARKER: u8 = 1 << 6;
const COMMAND_REGISTER: usize = 4;

impl Host {
    /// Resets the card with this number, or else the only visible one, unless it is in use. Gives the number that it
    /// has afterwards, which differs if it left the bus and came back.
    pub fn reset(&self, number: Option<u32>) -> Result<u32> {
        let &[number] = &self.chosen(number)?[..] else {
            return Err(Error::Misuse(
                "this machine has several cards; name one with --device card:N".to_owned(),
            ));
        };
        self.take_steps(
            number,
            |number| self.open_file(number, Power::Untouched),
            thread::sleep,
        )
    }

    /// The sequence of the vendor's runtime.
    fn take_steps(
        &self,
        number: u32,
        open: impl Fn(u32) -> Result<Box<dyn Driver>>,
        sleep: impl Fn(Duration),
    ) -> Result<u32> {
        let mut file = DriverFile(open(number)?);
        file.identify(Release::RESET)?;
        let slot = self
            .slot_of(number)
            .ok_or_else(|| file.unusable("/sys does not list it; mount /sys".to_owned()))?;
        let failure = file
            .unusable("it did not come back from its reset; switch the host off and on".to_owned());
        // A badly hung card takes the next step only after this one. It fails, and does no harm, where the card has
        // no bridge above it, as in a virtual machine.
        take_step(&mut file, Reset::LINK)?;
        if !take_step(&mut file, Reset::CHIP)? {
            return Err(failure);
        }
        // The driver cannot let a card that leaves the bus go while its file is open.
        drop(file);

        sleep(BOOT_TIME);
        for _ in 0..LOOKS {
            // A new device file is forbidden until udev has seen to it.
            if let Some(number) = returned(&slot)
                && let Ok(driver) = open(number)
            {
                let has_resumed = take_step(&mut DriverFile(driver), Reset::RESUME)?;
                return has_resumed.then_some(number).ok_or(failure);
            }
            sleep(INTERVAL);
        }
        Err(failure)
    }
}

/// Gives whether the step succeeded.
fn take_step(file: &mut DriverFile, step: u32) -> Result<bool> {
    let request = Reset {
        output_room: Reset::OUTPUT_BYTES,
        step,
        ..Reset::default()
    };
    Ok(file.call(request)?.failed == 0)
}

/// The number of the card in `slot`, if it is on the bus and has been through a reset.
fn returned(slot: &PciSlot) -> Option<u32> {
    let command = *fs::read(slot.0.join("config"))
        .ok()?
        .get(COMMAND_REGISTER)?;
    slot.number().filter(|_| command & MARKER == 0)
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::sync::{Arc, Mutex};

    use lensing_chip::pcie;

    use super::super::tests::FakeMachine;
    use super::*;
    use crate::ioctl::{DeviceInfo, DriverInfo, Ioctl};
    use crate::{Capabilities, Mapping};

    #[derive(Default)]
    struct State {
        has_bridge: bool,
        is_hung: bool,
        /// The time since the chip's reset, if it has had one.
        booting: Option<Duration>,
    }

    /// A card that takes a chip's reset only over a working link, and then needs two seconds.
    #[derive(Clone)]
    struct SlowCard(Arc<Mutex<State>>);

    impl Driver for SlowCard {
        fn ioctl(&mut self, request: u32, argument: &mut [u8]) -> io::Result<()> {
            let reply = match request {
                DeviceInfo::REQUEST => bytemuck::bytes_of(&DeviceInfo {
                    vendor_id: pcie::VENDOR_ID,
                    device_id: pcie::DEVICE_ID,
                    ..Default::default()
                })
                .to_vec(),
                DriverInfo::REQUEST => bytemuck::bytes_of(&DriverInfo {
                    major: 2,
                    minor: 10,
                    ..Default::default()
                })
                .to_vec(),
                _ => {
                    let state = &mut *self.0.lock().unwrap();
                    let call: Reset = bytemuck::pod_read_unaligned(argument);
                    let succeeds = match call.step {
                        Reset::LINK => {
                            state.is_hung &= !state.has_bridge;
                            state.has_bridge
                        }
                        Reset::CHIP => {
                            state.booting = (!state.is_hung).then_some(Duration::ZERO);
                            true
                        }
                        _ => state.booting >= Some(Duration::from_secs(2)),
                    };
                    bytemuck::bytes_of(&Reset {
                        failed: (!succeeds).into(),
                        ..call
                    })
                    .to_vec()
                }
            };
            argument.copy_from_slice(&reply);
            Ok(())
        }
        fn name(&self) -> &str {
            "card:0"
        }
        fn capabilities(&self) -> Capabilities {
            Capabilities::CARD
        }
        fn other_users(&self) -> Vec<u32> {
            Vec::new()
        }
        fn map(&mut self, _: u64, _: usize) -> io::Result<Mapping> {
            unreachable!("a reset maps nothing")
        }
        fn read(&mut self, _: Mapping, _: usize, _: &mut [u8]) -> io::Result<()> {
            unreachable!()
        }
        fn write(&mut self, _: Mapping, _: usize, _: &[u8]) -> io::Result<()> {
            unreachable!()
        }
        fn now(&self) -> Duration {
            unreachable!()
        }
        fn wait(&mut self, _: Duration) -> io::Result<()> {
            unreachable!()
        }
    }

    #[test]
    fn the_link_is_reset_first_and_the_firmware_gets_time_to_boot() {
        let machine = FakeMachine::new();
        machine.plug_in("a", "0x1e52", "0xb140");
        machine.bind("a", 0);
        machine.put("sys/bus/pci/devices/a/config", "....\x06");
        for (has_bridge, is_hung, comes_back) in [
            (true, true, true),
            (false, false, true),
            (false, true, false),
        ] {
            let card = SlowCard(Arc::new(Mutex::new(State {
                has_bridge,
                is_hung,
                ..State::default()
            })));
            let sleep = |time| {
                if let Some(booting) = &mut card.0.lock().unwrap().booting {
                    *booting += time;
                }
            };
            let outcome = machine
                .host
                .take_steps(0, |_| Ok(Box::new(card.clone())), sleep);
            assert_eq!(
                outcome.is_ok(),
                comes_back,
                "bridge {has_bridge}, hung {is_hung}"
            );
        }
    }

    #[test]
    fn no_card_is_reset_by_guesswork_or_under_its_user() {
        let machine = FakeMachine::new();
        assert!(matches!(machine.host.reset(None), Err(Error::NoCard)));
        machine.bind("a", 0);
        machine.bind("b", 1);
        assert!(
            machine
                .host
                .reset(None)
                .unwrap_err()
                .to_string()
                .contains("several cards")
        );
        machine.put("proc/driver/tenstorrent/1/pids", "1\n");
        assert!(matches!(
            machine.host.reset(Some(1)),
            Err(Error::Busy { .. })
        ));
    }

    #[test]
    fn a_card_is_found_again_by_its_slot_once_the_marker_is_gone() {
        let machine = FakeMachine::new();
        machine.plug_in("a", "0x1e52", "0xb140");
        machine.bind("a", 3);
        let slot = machine.host.slot_of(3).unwrap();
        assert_eq!(returned(&slot), None);
        for (config, number) in [("....\x46", None), ("....\x06", Some(3))] {
            machine.put("sys/bus/pci/devices/a/config", config);
            assert_eq!(returned(&slot), number);
        }
    }
}
