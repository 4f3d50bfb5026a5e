//! Where things are on the NoC, in the translated coordinates that both NoCs share.

use std::fmt;

/// Clock of the Tensix cores and the NoC at full power.
pub const CLOCK_HZ: u64 = 1_350_000_000;
/// DRAM banks of a card with none fused off.
pub const MAX_DRAM_BANKS: u32 = 8;
/// Size of one DRAM bank.
pub const DRAM_BANK_BYTES: u64 = 1 << 32;
/// How much of a bank programs may use. The vendor's stack keeps off the last 16 MiB, and so does lensing.
pub const DRAM_USABLE_BYTES: u32 = 0xFF00_0000;

const FIRST_TENSIX_Y: u8 = 2;
/// Columns 8 and 9 hold no Tensix cores. Translation moves fused-off columns to the end.
const TENSIX_X: [u8; 14] = [1, 2, 3, 4, 5, 6, 7, 10, 11, 12, 13, 14, 15, 16];
const FIRST_DRAM: NocNode = NocNode { x: 17, y: 12 };
pub(crate) const BANKS_PER_COLUMN: u32 = 4;
pub(crate) const PORTS_PER_BANK: u32 = 3;
/// Routers along x and along y of each NoC.
pub const TORUS: [u8; 2] = [17, 12];
/// The routers of the DRAM ports: each column's x, and the y of each port from top to bottom in translated order.
const DRAM_ROUTERS: ([u8; 2], [u8; 12]) = ([0, 9], [0, 1, 11, 2, 10, 3, 9, 4, 8, 5, 7, 6]);

/// An endpoint of the NoC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NocNode {
    /// Translated column.
    pub x: u8,
    /// Translated row.
    pub y: u8,
}

impl NocNode {
    /// The ARC node, which holds the management processor.
    pub const ARC: NocNode = NocNode { x: 8, y: 0 };
    /// The PCIe node that faces the host.
    pub const PCIE: NocNode = NocNode { x: 19, y: 24 };
    /// Width of [`NocNode::bits`].
    pub const BITS: u32 = 12;

    /// The form that registers hold: x in the low six bits, then y.
    pub const fn bits(self) -> u32 {
        (self.x as u32 & 63) | (self.y as u32 & 63) << 6
    }

    /// The node in the low twelve bits.
    pub const fn from_bits(bits: u32) -> NocNode {
        NocNode {
            x: (bits & 63) as u8,
            y: (bits >> 6 & 63) as u8,
        }
    }

    /// One of the three ports that each lead to the whole of `bank`.
    pub const fn dram(bank: u32, port: u32) -> NocNode {
        assert!(bank < MAX_DRAM_BANKS && port < PORTS_PER_BANK);
        NocNode {
            x: FIRST_DRAM.x + (bank / BANKS_PER_COLUMN) as u8,
            y: FIRST_DRAM.y + (bank % BANKS_PER_COLUMN * PORTS_PER_BANK + port) as u8,
        }
    }

    /// Where the node's router is on a chip with nothing fused off. Each NoC counts in the direction that it flows.
    pub fn router_on(self, noc: u8) -> (u8, u8) {
        let (x, y) = match self {
            NocNode::PCIE => (2, 0),
            NocNode { x, y } if self.dram_bank().is_some() => (
                DRAM_ROUTERS.0[usize::from(x - FIRST_DRAM.x)],
                DRAM_ROUTERS.1[usize::from(y - FIRST_DRAM.y)],
            ),
            NocNode { x, y } => (x, y),
        };
        if noc == 0 {
            (x, y)
        } else {
            (TORUS[0] - 1 - x, TORUS[1] - 1 - y)
        }
    }

    /// The bank behind this node, if it is a DRAM port.
    pub fn dram_bank(self) -> Option<u32> {
        let column = u32::from(self.x.checked_sub(FIRST_DRAM.x)?);
        let in_column = u32::from(self.y.checked_sub(FIRST_DRAM.y)?) / PORTS_PER_BANK;
        let bank = column * BANKS_PER_COLUMN + in_column;
        (in_column < BANKS_PER_COLUMN && bank < MAX_DRAM_BANKS).then_some(bank)
    }
}

impl fmt::Display for NocNode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {})", self.x, self.y)
    }
}

/// The usable Tensix cores, as a gapless rectangle. A core's index is `row * cols + col`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CoreGrid {
    /// Number of columns.
    pub cols: u32,
    /// Number of rows.
    pub rows: u32,
}

impl CoreGrid {
    /// A p150 with firmware 19.5 or later.
    pub const P150: CoreGrid = CoreGrid { cols: 12, rows: 10 };
    /// A chip with no column fused off.
    pub const FULL: CoreGrid = CoreGrid {
        cols: TENSIX_X.len() as u32,
        rows: 10,
    };

    /// Number of Tensix cores.
    pub const fn cores(self) -> u32 {
        self.cols * self.rows
    }

    /// The column and row of the Tensix core with this index.
    pub const fn position(self, index: u32) -> (u32, u32) {
        (index % self.cols, index / self.cols)
    }

    /// The node of the Tensix core with this index.
    pub const fn node(self, index: u32) -> NocNode {
        assert!(index < self.cores());
        let (col, row) = self.position(index);
        NocNode {
            x: TENSIX_X[col as usize],
            y: FIRST_TENSIX_Y + row as u8,
        }
    }

    /// The index of the Tensix core at `node`, if there is one.
    pub fn index(self, node: NocNode) -> Option<u32> {
        let col = TENSIX_X.iter().position(|&x| x == node.x)? as u32;
        let row = u32::from(node.y.checked_sub(FIRST_TENSIX_Y)?);
        (col < self.cols && row < self.rows).then_some(row * self.cols + col)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cores_skip_the_two_middle_columns() {
        let grid = CoreGrid::P150;
        assert_eq!(grid.node(6), NocNode { x: 7, y: 2 });
        assert_eq!(grid.node(7), NocNode { x: 10, y: 2 });
        assert_eq!(grid.node(119), NocNode { x: 14, y: 11 });
        assert!((0..grid.cores()).all(|index| grid.index(grid.node(index)) == Some(index)));
        for (x, y) in [(8, 2), (15, 2), (1, 1), (1, 12)] {
            assert_eq!(grid.index(NocNode { x, y }), None);
        }
    }

    #[test]
    fn every_port_leads_to_its_bank() {
        assert_eq!(NocNode::dram(7, 2), NocNode { x: 18, y: 23 });
        for bank in 0..MAX_DRAM_BANKS {
            assert!((0..3).all(|port| NocNode::dram(bank, port).dram_bank() == Some(bank)));
        }
        assert_eq!(NocNode::PCIE.dram_bank(), None);
        assert_eq!(NocNode { x: 17, y: 24 }.dram_bank(), None);
    }
}
