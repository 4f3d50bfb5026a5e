//! The runtime's face: an open, booted card.

mod transfers;

use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use lensing_chip::abi::command::COMMAND_BYTES;
use lensing_chip::abi::l1::STAMP_WORDS;
use lensing_chip::dram_ports::DramPorts;
use lensing_chip::grid::{CLOCK_HZ, CoreGrid};
use lensing_chip::memory_map::THROTTLE;

use crate::bare::BareCores;
use crate::buffer::Dram;
use crate::jobs::{DEFAULT_TIMEOUT, Firmware};
use crate::link::Link;
use crate::telemetry::{Board, Telemetry};
use crate::{
    Buffer, Capabilities, CommandBuffer, Driver, Error, LoadedCommands, Result, Timeline, probes,
    recovery,
};

/// A card with the firmware running. Clones share it, and their calls take turns.
#[derive(Clone)]
pub struct Device(Arc<BootedCard>);

struct BootedCard {
    name: String,
    board: Board,
    capabilities: Capabilities,
    uses_load_macros: OnceLock<bool>,
    dram: Arc<Dram>,
    firmware: Mutex<Firmware>,
}

impl Device {
    /// Powers the card up, reads what it has, and boots every Tensix core.
    pub fn open(driver: Box<dyn Driver>) -> Result<Device> {
        let mut link = Link::open(driver)?;
        let board = Telemetry::once_powered(&mut link)?.board(&link)?;
        Ok(Device::take_over(link, board)?.0)
    }

    /// Boots the card, and gives whether an earlier process had left a job unfinished.
    pub(crate) fn take_over(mut link: Link, board: Board) -> Result<(Device, bool)> {
        if !recovery::let_finish(&mut link, board.layout.grid, DEFAULT_TIMEOUT)? {
            return Ok((Device::boot(link, board)?, false));
        }
        recovery::check_paths(&mut link, board.layout.grid)?;
        let device = Device::boot(link, board).map_err(recovery::blame)?;
        if device.is_uncleared() {
            return Err(recovery::needs_reset(device.name().to_owned()));
        }
        probes::noc(&device).map_err(recovery::blame)?;
        Ok((device, true))
    }

    fn boot(link: Link, board: Board) -> Result<Device> {
        let name = link.name();
        let capabilities = link.capabilities();
        let firmware = Mutex::new(Firmware::boot(link, board)?);
        let device = Device(Arc::new(BootedCard {
            name,
            board,
            capabilities,
            uses_load_macros: OnceLock::new(),
            dram: Dram::new(board.layout.banks),
            firmware,
        }));
        if !capabilities.is_card {
            device.settle_load_macros(capabilities.load_macro);
        }
        Ok(device)
    }

    /// Whether the cores would start only without clearing what an earlier program left.
    pub(crate) fn is_uncleared(&self) -> bool {
        self.firmware().is_uncleared
    }

    /// What the driver calls the device.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The usable Tensix cores.
    pub fn grid(&self) -> CoreGrid {
        self.0.board.layout.grid
    }

    /// The number of usable DRAM banks.
    pub fn dram_banks(&self) -> u32 {
        self.0.board.layout.banks
    }

    /// The port of each bank that each NoC uses.
    pub fn dram_ports(&self) -> DramPorts {
        self.0.board.ports
    }

    /// Whether kernels use load macros. On a card that is open until somebody has tried them.
    pub fn uses_load_macros(&self) -> Option<bool> {
        self.0.uses_load_macros.get().copied()
    }

    /// Settles that, unless it has been.
    pub fn settle_load_macros(&self, are_usable: bool) {
        self.0.uses_load_macros.get_or_init(|| are_usable);
    }

    /// What it can do that a simulator may refuse.
    pub fn capabilities(&self) -> Capabilities {
        self.0.capabilities
    }

    /// Sets for how much of the device's time one command may run before it counts as a hang.
    pub fn set_timeout(&self, timeout: Duration) {
        self.firmware().timeout = timeout;
    }

    /// Reserves DRAM. `page_bytes` is a multiple of 64.
    pub fn allocate(&self, page_bytes: u32, pages: u32) -> Result<Buffer> {
        self.0.dram.allocate(page_bytes, pages)
    }

    /// Moves a command buffer to DRAM.
    pub fn load(&self, commands: CommandBuffer) -> Result<LoadedCommands> {
        for buffer in &commands.kept {
            self.0.dram.check_owns(buffer)?;
        }
        let pages = self.allocate(COMMAND_BYTES, commands.commands.len() as u32)?;
        self.write(&pages, bytemuck::cast_slice(&commands.commands))?;
        Ok(LoadedCommands {
            source: commands,
            pages,
        })
    }

    /// Changes words of loaded commands. Each word comes with the index of its command, and its offset in the
    /// arguments.
    pub fn patch(
        &self,
        loaded: &mut LoadedCommands,
        words: impl IntoIterator<Item = (usize, usize, u32)>,
    ) -> Result<()> {
        let mut changed = false;
        for (command, offset, word) in words {
            let slot = &mut loaded.source.commands[command].arguments[offset / size_of::<u32>()];
            changed |= std::mem::replace(slot, word) != word;
        }
        if changed {
            self.write(&loaded.pages, loaded.bytes())?;
        }
        Ok(())
    }

    /// Runs every command, and gives the device's time that this took.
    ///
    /// `on_progress` hears now and then how many commands have finished, of how many. It must not call the device.
    pub fn replay(
        &self,
        loaded: &LoadedCommands,
        on_progress: &mut dyn FnMut(usize, usize),
    ) -> Result<Duration> {
        let total = loaded.labels().len();
        let mut firmware = self.firmware();
        let elapsed = self.run(&mut firmware, loaded, 0..total, &mut |finished| {
            on_progress(finished, total)
        })?;
        if let Some(from_end) = firmware.take_out_of_range()? {
            return Err(Error::OutOfRange {
                command: total.saturating_sub(from_end + 1),
            });
        }
        on_progress(total, total);
        Ok(elapsed)
    }

    /// Runs a range of commands, and reads the leader's own timer. `on_progress` hears which command has been reached.
    pub fn time(
        &self,
        loaded: &LoadedCommands,
        commands: Range<usize>,
        on_progress: &mut dyn FnMut(usize),
    ) -> Result<Timeline> {
        /// The circular buffer of time stamps must also hold the end of the last command.
        const MAX_AT_ONCE: usize = STAMP_WORDS as usize - 1;
        if commands.end > loaded.labels().len() {
            return Err(Error::Misuse(format!(
                "the command buffer has no commands {commands:?}"
            )));
        }
        let mut firmware = self.firmware();
        let mut timeline = Timeline::default();
        for first in commands.clone().step_by(MAX_AT_ONCE) {
            let piece = first..commands.end.min(first + MAX_AT_ONCE);
            timeline.elapsed += self.run(&mut firmware, loaded, piece.clone(), &mut |done| {
                on_progress(first + done)
            })?;
            timeline
                .cycles
                .extend(firmware.stamped_cycles(piece.len())?);
        }
        // Timed commands run on whatever memory holds.
        firmware.take_out_of_range()?;
        Ok(timeline)
    }

    /// The device's time since it was opened.
    pub fn now(&self) -> Duration {
        self.firmware().link.now()
    }

    /// Stops the firmware for good, and lends the cores to `work`. Clones of the device take no job afterwards.
    pub fn into_bare<T>(self, work: impl FnOnce(BareCores) -> T) -> Result<T> {
        let mut firmware = self.firmware();
        firmware.stop()?;
        Ok(work(BareCores {
            link: &mut firmware.link,
            board: self.0.board,
        }))
    }

    /// What the card's firmware publishes now.
    pub fn telemetry(&self) -> Result<Telemetry> {
        Telemetry::read(&mut self.firmware().link)
    }

    /// The firmware's count of the changes of its throttle, which is on while that is odd.
    pub fn throttle_changes(&self) -> Result<u32> {
        self.firmware()
            .link
            .read_value(self.grid().node(0), THROTTLE)
    }

    /// The Tensix clock as the card reports it now, or else its nominal rate.
    pub fn clock_hz(&self) -> Result<u64> {
        let reported = self.telemetry()?.clock_mhz().filter(|&mhz| mhz > 0);
        Ok(reported.map_or(CLOCK_HZ, |mhz| u64::from(mhz) * 1_000_000))
    }

    fn run(
        &self,
        firmware: &mut Firmware,
        loaded: &LoadedCommands,
        commands: Range<usize>,
        on_progress: &mut dyn FnMut(usize),
    ) -> Result<Duration> {
        self.0.dram.check_owns(&loaded.pages)?;
        let started = firmware.link.now();
        let first = commands.start;
        if !commands.is_empty() {
            let describe = |place| loaded.source.describe(first + place);
            firmware.replay(loaded.pages.address(), commands, &describe, on_progress)?;
        }
        Ok(firmware.link.now() - started)
    }

    /// After a panic in a callback the state is still sound: the next job finds the last one finished or refuses.
    fn firmware(&self) -> MutexGuard<'_, Firmware> {
        self.0
            .firmware
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
