//! Tensix cores without lensing's firmware, for probes that bring their own code.

use std::time::Duration;

use lensing_chip::dram_ports::DramPorts;
use lensing_chip::grid::NocNode;
use lensing_chip::memory_map::{self as map, Risc};

use crate::link::Link;
use crate::shutdown::RunningJob;
use crate::telemetry::{Board, ChipLayout, Telemetry};
use crate::{Driver, Result, boot};

/// A card whose RISC-V cores run only what the caller loads. Nodes must be those of its Tensix cores.
pub struct BareCores<'a> {
    pub(crate) link: &'a mut Link,
    pub(crate) board: Board,
}

/// Powers a card up, and lends it to `work` without booting it.
pub fn open<T>(driver: Box<dyn Driver>, work: impl FnOnce(BareCores) -> T) -> Result<T> {
    let mut link = Link::open(driver)?;
    let board = Telemetry::once_powered(&mut link)?.board(&link)?;
    Ok(work(BareCores {
        link: &mut link,
        board,
    }))
}

impl BareCores<'_> {
    /// The parts of the chip that work.
    pub fn layout(&self) -> ChipLayout {
        self.board.layout
    }

    /// The port of each bank that each NoC may use.
    pub fn dram_ports(&self) -> DramPorts {
        self.board.ports
    }

    /// Runs `work`, which starts RISC-V cores and waits for them, and then holds them all in reset. Like a replay, it
    /// keeps the process from ending.
    pub fn run<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let _running = self.link.capabilities().is_card.then(RunningJob::begin);
        let outcome = work(self);
        boot::halt(self.link, self.board.layout.grid)?;
        Ok(outcome)
    }

    /// Starts some RISC-V cores of a Tensix core, each at its [`Risc::default_start`].
    pub fn start(&mut self, node: NocNode, riscs: impl Iterator<Item = Risc>) -> Result<()> {
        let held = riscs.fold(map::SOFT_RESET_ALL_CORES, |held, risc| {
            held & !risc.reset_bit()
        });
        self.link.write_words(
            node,
            &[
                (map::T_RESET_PC_ENABLE, 0),
                (map::NC_RESET_PC_ENABLE, 0),
                (map::SOFT_RESET, held),
            ],
        )
    }

    /// Stores whole words in L1.
    pub fn write(&mut self, node: NocNode, address: u32, bytes: &[u8]) -> Result<()> {
        self.link.write(node, address, bytes)
    }

    /// Loads whole words of L1, or the wall clock.
    pub fn read<T: bytemuck::Pod>(&mut self, node: NocNode, address: u32) -> Result<T> {
        self.link.read_value(node, address)
    }

    /// The device's time since it was opened.
    pub fn now(&self) -> Duration {
        self.link.now()
    }

    /// Lets some of that time pass.
    pub fn pause(&mut self, time: Duration) -> Result<()> {
        self.link.pause(time)
    }

    /// See [`Driver::deadlock`].
    pub fn deadlock(&mut self) -> Vec<String> {
        self.link.deadlock()
    }
}
