//! A bare chip that runs probes, through its BARs alone.

use anyhow::{Result, ensure};
use lensing_chip::grid::{CoreGrid, NocNode};
use lensing_chip::memory_map::{Risc, SOFT_RESET, SOFT_RESET_ALL_CORES};
use lensing_emulator::chip::{Chip, Options};
use lensing_emulator::kmd::reach;
use lensing_emulator::pci::{Bar, PciDevice};

/// Where `probes/probe.h` finds its settings and leaves its results, and the room that each RISC-V core has for them.
const SETTINGS: u32 = 0x2_0000;
const SETTINGS_BYTES: u32 = 0x100;
const RESULTS: u32 = 0x2_1000;
const RESULTS_BYTES: u32 = 0x200;
/// Words that a Tensix core's probes share.
const SHARED: u32 = 0x2_0800;
const SHARED_BYTES: usize = 32;
/// A third of a second, which is far more than any published probe takes.
const PATIENCE: u64 = 450_000_000;

/// A RISC-V core, and `probes/NAME.c` as it was built for it.
macro_rules! probe {
    ($name:ident, Nc) => {
        probe!($name, Nc, "NC")
    };
    ($name:ident, $risc:ident) => {
        probe!($name, $risc, stringify!($risc))
    };
    ($name:ident, $risc:ident, $file:expr) => {
        (
            Risc::$risc,
            include_bytes!(concat!(
                env!("OUT_DIR"),
                "/",
                stringify!($name),
                "/",
                $file,
                ".bin"
            ))
            .as_slice(),
        )
    };
}
pub(crate) use probe;

pub struct BareChip {
    chip: Chip,
    /// For each Tensix core that has a probe, the RISC-V cores that stay in reset.
    held: Vec<(NocNode, u32)>,
}

impl BareChip {
    /// All 140 Tensix cores. The measured programs let multicasts cross, and were lucky.
    pub fn new() -> Self {
        let chip = Chip::new(Options {
            grid: CoreGrid::FULL,
            timing_only: true,
            crossing_multicasts: true,
            ..Options::default()
        });
        Self {
            chip,
            held: Vec::new(),
        }
    }

    /// Gives a RISC-V core a probe, which starts with [`Self::run`].
    pub fn load(
        &mut self,
        node: NocNode,
        (risc, code): (Risc, &[u8]),
        settings: &[u8],
    ) -> Result<()> {
        match self.held.iter_mut().find(|(known, _)| *known == node) {
            Some((_, held)) => *held &= !risc.reset_bit(),
            None => self
                .held
                .push((node, SOFT_RESET_ALL_CORES & !risc.reset_bit())),
        }
        self.write(node, risc.default_start(), code)?;
        self.write(node, SETTINGS + risc as u32 * SETTINGS_BYTES, settings)
    }

    /// Runs until every probe has ended.
    pub fn run(&mut self) -> Result<()> {
        for (node, held) in std::mem::take(&mut self.held) {
            self.write(node, SHARED, &[0; SHARED_BYTES])?;
            self.write(node, SOFT_RESET, &held.to_le_bytes())?;
        }
        self.chip.advance(PATIENCE)?;
        let waits = self.chip.deadlock();
        ensure!(!waits.is_empty(), "it takes more than {PATIENCE} cycles");
        for wait in waits {
            ensure!(wait.ends_with("loops for ever"), "it hangs: {wait}");
        }
        Ok(())
    }

    pub fn result(&mut self, node: NocNode, risc: Risc, index: u32) -> Result<u32> {
        let offset = reach(
            &mut self.chip,
            node,
            (RESULTS + risc as u32 * RESULTS_BYTES + 4 * index).into(),
        )?;
        let mut word = [0; 4];
        self.chip.read(Bar::SmallWindows, offset, &mut word)?;
        Ok(u32::from_le_bytes(word))
    }

    pub fn write(&mut self, node: NocNode, address: u32, bytes: &[u8]) -> Result<()> {
        let offset = reach(&mut self.chip, node, address.into())?;
        Ok(self.chip.write(Bar::SmallWindows, offset, bytes)?)
    }
}
