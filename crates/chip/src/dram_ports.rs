//! Which of a DRAM bank's three ports each NoC uses.
//!
//! The management firmware reads each bank through one port, on NoC 0. Requests on NoC 1 to that port hang the chip.

use crate::grid::{BANKS_PER_COLUMN, MAX_DRAM_BANKS, NocNode, PORTS_PER_BANK};

/// For each bank, in translated order, the port that the management firmware uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DramPorts([u32; MAX_DRAM_BANKS as usize]);

impl DramPorts {
    /// What [`TAG_DRAM_PORTS`](crate::arc::TAG_DRAM_PORTS) holds with released firmware, and stands for if absent.
    pub const RELEASED: u32 = 0x2;
    /// The ports of a p150 with released firmware.
    pub const P150: DramPorts = DramPorts([2, 0, 0, 0, 2, 2, 2, 2]);

    /// Follows the telemetry of ports and of usable banks, unless it names a port that a usable bank lacks.
    pub fn new(published: u32, usable: u32) -> Option<DramPorts> {
        let is_usable = |physical: u32| usable >> physical & 1 == 1;
        // Translation moves the column and the row of a fused-off bank to the end.
        let fused = (0..MAX_DRAM_BANKS).find(|&physical| !is_usable(physical));
        let mut order: Vec<u32> = (0..MAX_DRAM_BANKS).collect();
        order.sort_by_key(|physical| {
            fused.map(|fused| {
                (
                    physical / BANKS_PER_COLUMN == fused / BANKS_PER_COLUMN,
                    physical % BANKS_PER_COLUMN == fused % BANKS_PER_COLUMN,
                )
            })
        });
        let mut ports = [0; MAX_DRAM_BANKS as usize];
        for (port, physical) in ports.iter_mut().zip(order) {
            if is_usable(physical) {
                let number = published >> (4 * physical) & 0xF;
                // The firmware numbers the ports of the second column the other way round.
                let mirrored = (PORTS_PER_BANK - 1).checked_sub(number)?;
                *port = if physical < BANKS_PER_COLUMN {
                    number
                } else {
                    mirrored
                };
            }
        }
        Some(DramPorts(ports))
    }

    /// The port of `bank` to use from `noc`. As in the vendor's stack, NoC 0 shares the firmware's.
    pub fn node(self, bank: u32, noc: u32) -> NocNode {
        let port = match (noc, self.0[bank as usize]) {
            (0, managed) => managed,
            _ if !self.0.contains(&1) => 1,
            (_, 2) => 0,
            _ => 2,
        };
        NocNode::dram(bank, port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_ports(ports: Option<DramPorts>, expected: &[[u32; 2]]) {
        for (bank, pair) in (0..).zip(expected) {
            assert_eq!(
                [0, 1].map(|noc| ports.unwrap().node(bank, noc)),
                pair.map(|port| NocNode::dram(bank, port)),
                "bank {bank}"
            );
        }
    }

    /// The pairs are those of tt-metal's `blackhole_140_arch.yaml`.
    #[test]
    fn a_whole_chip_gets_the_vendors_ports() {
        let released = DramPorts::new(DramPorts::RELEASED, 0xFF);
        assert_eq!(released, Some(DramPorts::P150));
        assert_ports(
            released,
            &[&[[2, 1]][..], &[[0, 1]; 3], &[[2, 1]; 4]].concat(),
        );
        assert_ports(
            DramPorts::new(0x1110, 0xFF),
            &[&[[0, 2]][..], &[[1, 2]; 3], &[[2, 0]; 4]].concat(),
        );
        assert_eq!(DramPorts::new(0x30, 0xFF), None);
    }

    #[test]
    fn the_banks_after_a_fused_one_move_up() {
        assert_ports(
            DramPorts::new(0x11F0, 0xFD),
            &[&[[2, 0]; 4][..], &[[0, 2]], &[[1, 2]; 2]].concat(),
        );
        assert_ports(
            DramPorts::new(0xF_1110, 0xEF),
            &[&[[1, 2]; 3][..], &[[0, 2]], &[[2, 0]; 3]].concat(),
        );
    }
}
