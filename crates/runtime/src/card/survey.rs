//! Checking cards from the host's side, and then from within.

use super::{Host, PciSlot, Power};
use crate::health::Finding;
use crate::{Driver, Result};

impl Host {
    /// The name and the findings of the card with this number, or else of every card. `examine` checks one from
    /// within.
    pub fn survey(
        &self,
        number: Option<u32>,
        examine: fn(Box<dyn Driver>) -> Vec<Finding>,
    ) -> Result<Vec<(String, Vec<Finding>)>> {
        let survey = |number| {
            let mut findings = Vec::new();
            if let Some(slot) = self.slot_of(number) {
                findings.push(link(&slot));
            }
            match self.open_file(number, Power::On) {
                Ok(driver) => {
                    findings.push(Finding::good(
                        "access",
                        "the device file opens, and nobody else has it",
                    ));
                    findings.extend(examine(driver));
                }
                Err(error) => findings.push(Finding::bad("access", error)),
            }
            (format!("card:{number}"), findings)
        };
        Ok(self.chosen(number)?.into_iter().map(survey).collect())
    }
}

fn link(slot: &PciSlot) -> Finding {
    let state = |which: &str| {
        let speed = slot.attribute(&format!("{which}_link_speed"))?;
        Some(format!(
            "x{} at {}",
            slot.attribute(&format!("{which}_link_width"))?,
            speed.trim_end_matches(" PCIe")
        ))
    };
    match (state("current"), state("max")) {
        (Some(now), Some(best)) if now == best => Finding::good("link", now),
        (Some(now), Some(best)) => Finding::doubtful(
            "link",
            format!("{now}, so transfers are slower; use a slot that offers {best}"),
        ),
        _ => Finding::doubtful(
            "link",
            "its speed is hidden, as in some virtual machines; see `lspci -vv` on the host",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::FakeMachine;
    use crate::health::Verdict::{Bad, Doubtful, Good};

    #[test]
    fn every_card_is_surveyed_as_far_as_it_goes() {
        let machine = FakeMachine::new();
        for (number, slot, width) in [(0, "a", "16"), (1, "b", "4")] {
            machine.plug_in(slot, "0x1e52", "0xb140");
            machine.bind(slot, number);
            for (which, width) in [("current", width), ("max", "16")] {
                machine.put(
                    &format!("sys/bus/pci/devices/{slot}/{which}_link_speed"),
                    "32.0 GT/s PCIe\n",
                );
                machine.put(
                    &format!("sys/bus/pci/devices/{slot}/{which}_link_width"),
                    width,
                );
            }
        }
        machine.put("proc/driver/tenstorrent/1/pids", "1\n");
        let cards = machine.host.survey(None, crate::health::examine).unwrap();
        let verdicts = |card: usize| {
            cards[card]
                .1
                .iter()
                .map(|it| (it.subject, it.verdict))
                .collect::<Vec<_>>()
        };
        // An ordinary file takes no ioctl.
        assert_eq!(
            verdicts(0),
            [("link", Good), ("access", Good), ("driver", Bad)]
        );
        assert_eq!(verdicts(1), [("link", Doubtful), ("access", Bad)]);
        assert!(cards[1].1[0].text.starts_with("x4 at 32.0 GT/s, "));
    }
}
