//! The whole chip, and the one loop that owns its time.

mod arc;
mod dram;
mod pcie;
mod power;
mod transfers;

use std::num::NonZero;
use std::sync::Arc;

use lensing_chip::arc::power::{DRAM, TENSIX};
use lensing_chip::dram_ports::DramPorts;
use lensing_chip::grid::{CLOCK_HZ, CoreGrid, MAX_DRAM_BANKS, NocNode};

use crate::activity::ActivityLog;
use crate::agenda::NEVER;
use crate::coprocessor::VectorCache;
use crate::fault::{Result, refuse, require};
use crate::inject::MacroDefect;
use crate::l1::L1;
use crate::noc::{NocEndpoint, NocEvent, Nocs, Rectangle};
use crate::pci::{Bar, Fault, HostMemory, PciDevice};
use crate::riscv::Code;
use crate::schedule::Schedule;
use crate::tensix_core::bus::Bus;
use crate::tensix_core::{ChipResources, TensixCore};
use crate::timing::WINDOW;
use crate::timing::noc::HOST_BYTES_PER_SECOND;
use crate::workers::ArithmeticPool;
use pcie::PcieNode;
use transfers::Payloads;

/// What to emulate, and with what. The last two fields change neither a result nor a cycle count.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The usable Tensix cores: at most [`CoreGrid::FULL`].
    pub grid: CoreGrid,
    /// The usable DRAM banks: at most [`MAX_DRAM_BANKS`].
    pub banks: u32,
    /// The clock of the Tensix cores and the NoCs. DRAM and the host link keep their bytes per second.
    pub clock_hz: u64,
    /// Skips the Tensix arithmetic, so that the packer writes nothing. The cycles are those of a full run, unless a
    /// RISC-V core's path depends on a result.
    pub timing_only: bool,
    /// Zero, or the seed of delays to RISC-V cores, units, stores and transfers. A correct program gives the same bits
    /// under each. Any other than zero also refuses a few orders of instructions that are undefined but usually
    /// harmless.
    pub schedule: u64,
    /// Lets a multicast wait for another that holds one of its routers, as on a card that is lucky. If not, it is a
    /// fault.
    pub crossing_multicasts: bool,
    /// What the firmware publishes as [`TAG_DRAM_PORTS`](lensing_chip::arc::TAG_DRAM_PORTS), if anything. A request on
    /// NoC 1 to one of those ports is then a fault.
    pub management_ports: Option<u32>,
    /// For tests: how the load macros differ from the documented ones.
    pub macro_defect: Option<MacroDefect>,
    /// Cycles that Tensix cores run ahead of the NoCs. A busy core's coprocessor may hear of an arrival this much late,
    /// so a short window predicts time better, and a long one is faster.
    pub window: NonZero<u64>,
    /// Host threads that do arithmetic, counting the caller's.
    pub threads: usize,
    /// Whether to use AVX2 and FMA on a host that has them.
    pub vectorised: bool,
}

impl Default for Options {
    /// A p150, as fast as the host allows.
    fn default() -> Self {
        /// The event loop cannot keep more threads than about this busy.
        const MAX_THREADS: usize = 8;
        let threads = std::thread::available_parallelism()
            .map_or(1, NonZero::get)
            .min(MAX_THREADS);
        Self {
            grid: CoreGrid::P150,
            banks: MAX_DRAM_BANKS,
            clock_hz: CLOCK_HZ,
            timing_only: false,
            schedule: 0,
            crossing_multicasts: false,
            management_ports: None,
            macro_defect: None,
            window: WINDOW,
            threads,
            vectorised: true,
        }
    }
}

impl Options {
    /// The banks that are fused off are not the last ones: only translation moves them there.
    fn usable_banks(&self) -> u32 {
        ((1 << self.banks) - 1) << (MAX_DRAM_BANKS - self.banks)
    }

    pub(crate) fn dram_ports(&self) -> Option<DramPorts> {
        DramPorts::new(self.management_ports?, self.usable_banks())
    }
}

/// A Blackhole in software.
pub struct Chip {
    grid: CoreGrid,
    clock_hz: u64,
    /// The time that the host sees, and the end of the window that the Tensix cores are in.
    now: u64,
    horizon: u64,
    window: u64,
    cores: Vec<TensixCore>,
    /// When each Tensix core next has something to do.
    due: Vec<u64>,
    shared: ChipResources,
    dram: Vec<dram::DramBank>,
    management: arc::Processor,
    /// The management firmware's counter, which is odd while it throttles.
    throttle: u32,
    pcie: PcieNode,
    payloads: Payloads,
    /// After a fault time stands still, though the host may still look around.
    fault: Option<Fault>,
}

impl Chip {
    /// A chip just out of reset.
    pub fn new(options: Options) -> Self {
        let Options {
            grid,
            banks,
            clock_hz,
            timing_only,
            schedule,
            window,
            threads,
            vectorised,
            ..
        } = options;
        let core = |index| {
            let mut core = TensixCore::new(index as u8, grid.node(index));
            core.bus.coprocessor.set_macro_defect(options.macro_defect);
            if schedule != 0 {
                let seed = schedule
                    .wrapping_mul(grid.cores().into())
                    .wrapping_add(index.into());
                core.bus.coprocessor.set_jitter(seed.max(1));
            }
            core
        };
        let workers = if timing_only {
            ArithmeticPool::none()
        } else {
            ArithmeticPool::new(threads, vectorised)
        };
        let mut chip = Self {
            grid,
            clock_hz,
            now: 0,
            horizon: 0,
            window: window.get(),
            cores: (0..grid.cores()).map(core).collect(),
            due: vec![NEVER; grid.cores() as usize],
            shared: ChipResources {
                log: None,
                schedule: Schedule::new(schedule),
                network: Nocs::new(&options),
                workers,
                code: Code::default(),
                vector_cache: VectorCache::new(),
            },
            dram: (0..banks).map(|_| dram::DramBank::new()).collect(),
            management: arc::Processor::new(&options),
            throttle: 0,
            pcie: PcieNode::new(),
            payloads: Payloads::default(),
            fault: None,
        };
        chip.follow_power();
        chip
    }

    /// From now on, notes every reading of a wall clock.
    pub fn log_activity(&mut self) -> ActivityLog {
        self.shared.log.get_or_insert_default().clone()
    }

    /// Fills registers and counters with what another program might have left there.
    pub fn leave_used(&mut self) {
        for TensixCore { bus, .. } in &mut self.cores {
            bus.gate_clocks();
            bus.nius.leave_used();
            bus.coprocessor.leave_used();
        }
    }

    /// Tensix cores run alone to the end of a window. The NoCs then follow, and each core that they wake catches up at
    /// once, so they see every request in its order. It stops early at a write to the host.
    fn run_until(&mut self, end: u64) -> Result {
        loop {
            for (core, due) in self.cores.iter_mut().zip(&mut self.due) {
                if *due < self.horizon {
                    core.run(self.horizon, &mut self.shared)?;
                    *due = core.bus.agenda.earliest();
                }
            }
            while let Some((time, event)) =
                self.shared.network.next_before(self.horizon.min(end))?
            {
                let changed = match event {
                    NocEvent::Transfer(id, step) => self
                        .act(id, step, time)
                        .map_err(|fault| self.shared.network.locate(id, fault))?,
                    NocEvent::StoreLands { core, risc } => {
                        let bus = &mut self.cores[usize::from(core)].bus;
                        // The RISC-V core may have forced that store, and be holding a later one.
                        if bus.held_stores[risc as usize].is_some_and(|held| held.due <= time) {
                            bus.land_held_store(risc, time, &mut self.shared.workers);
                        }
                        NocEndpoint::Core(core)
                    }
                    NocEvent::LaneFree(_) => unreachable!("the network takes these itself"),
                };
                match changed {
                    NocEndpoint::Core(index) => {
                        let core = &mut self.cores[usize::from(index)];
                        core.run(self.horizon, &mut self.shared)?;
                        self.due[usize::from(index)] = core.bus.agenda.earliest();
                    }
                    NocEndpoint::Host => {
                        self.now = self.now.max(time);
                        return Ok(());
                    }
                    NocEndpoint::Dram(_) | NocEndpoint::Arc => {}
                }
            }
            let next = self.next_activity();
            if self.horizon >= end || next >= end {
                self.now = end;
                return Ok(());
            }
            // The windows do not depend on when the host looks, and so neither does any time.
            self.horizon = next + self.window;
        }
    }

    fn next_activity(&self) -> u64 {
        self.due
            .iter()
            .copied()
            .fold(self.shared.network.earliest(), u64::min)
    }

    fn bus(&mut self, core: u8) -> &mut Bus {
        &mut self.cores[usize::from(core)].bus
    }

    fn bank(&mut self, bank: u8) -> Result<&mut dram::DramBank> {
        require!(self.management.has_powered(DRAM), "DRAM is powered down");
        let Some(memory) = self.dram.get_mut(usize::from(bank)) else {
            refuse!("DRAM bank {bank} is fused off")
        };
        Ok(memory)
    }

    /// What a window that is aimed at `node` reaches.
    fn aimed_at(&self, node: NocNode) -> Result<NocEndpoint> {
        let endpoint = NocEndpoint::at(self.grid, node)?;
        let gated =
            matches!(endpoint, NocEndpoint::Core(_)) && !self.management.has_powered(TENSIX);
        require!(!gated, "Tensix core {node} is powered down");
        Ok(endpoint)
    }

    fn load(&mut self, from: NocEndpoint, address: u64, bytes: &mut [u8], time: u64) -> Result {
        match from {
            NocEndpoint::Core(index) => {
                let bus = &mut self.cores[usize::from(index)].bus;
                match L1::span(address, bytes.len()) {
                    Some(span) => {
                        bytes.copy_from_slice(bus.l1.bytes(span, &mut self.shared.workers))
                    }
                    None => bytes.copy_from_slice(
                        &bus.read_register(register(address, bytes)?, time)?
                            .to_le_bytes(),
                    ),
                }
                Ok(())
            }
            NocEndpoint::Dram(bank) => self.bank(bank)?.read(address, bytes),
            NocEndpoint::Host => {
                let (memory, at) = self.pcie.translate(address, bytes.len())?;
                memory.read(at, bytes)
            }
            NocEndpoint::Arc => self.management.read(address, bytes),
        }
    }

    fn store(&mut self, to: NocEndpoint, address: u64, bytes: &[u8], time: u64) -> Result {
        match to {
            NocEndpoint::Core(index) => {
                let core = &mut self.cores[usize::from(index)];
                match L1::span(address, bytes.len()) {
                    Some(span) => {
                        core.bus
                            .write_l1(span.start, bytes, time, &mut self.shared.workers)
                    }
                    None => core.bus.write_register(
                        register(address, bytes)?,
                        bytemuck::pod_read_unaligned(bytes),
                        time,
                    )?,
                }
                core.follow_reset(time);
                self.due[usize::from(index)] = core.bus.agenda.earliest();
                Ok(())
            }
            NocEndpoint::Dram(bank) => self.bank(bank)?.write(address, bytes),
            NocEndpoint::Host => {
                let (memory, at) = self.pcie.translate(address, bytes.len())?;
                memory.write(at, bytes)
            }
            NocEndpoint::Arc => {
                if self.management.write(address, bytes)? {
                    self.follow_power();
                }
                Ok(())
            }
        }
    }
}

/// The address of an access to a Tensix core that misses L1, if it has the shape of one to a register.
fn register(address: u64, bytes: &[u8]) -> Result<u32> {
    let shaped = bytes.len() == 4 && address.is_multiple_of(4) && address <= u32::MAX.into();
    require!(
        shaped,
        "{} bytes at {address:#x} are neither in L1 nor one register",
        bytes.len()
    );
    Ok(address as u32)
}

impl PciDevice for Chip {
    fn attach(&mut self, memory: Arc<dyn HostMemory>) {
        self.pcie.memory = Some(memory);
    }

    fn read(&mut self, bar: Bar, offset: u64, bytes: &mut [u8]) -> Result {
        let Some(target) = self.pcie.window(bar, offset, bytes.len())? else {
            bytes.copy_from_slice(&self.pcie.register(bar, offset, bytes.len())?.to_le_bytes());
            return Ok(());
        };
        require!(
            target.multicast_start.is_none(),
            "a multicast window cannot be read"
        );
        self.load(self.aimed_at(target.node)?, target.address, bytes, self.now)
    }

    fn write(&mut self, bar: Bar, offset: u64, bytes: &[u8]) -> Result {
        let Some(target) = self.pcie.window(bar, offset, bytes.len())? else {
            let register = self.pcie.register(bar, offset, bytes.len())?;
            *register = bytemuck::pod_read_unaligned(bytes);
            return Ok(());
        };
        let Some(start) = target.multicast_start else {
            return self.store(self.aimed_at(target.node)?, target.address, bytes, self.now);
        };
        let cores = Rectangle::new(self.grid, start, target.node, target.noc)?.cores(self.grid);
        for core in cores {
            self.store(NocEndpoint::Core(core), target.address, bytes, self.now)?;
        }
        Ok(())
    }

    fn deadlock(&mut self) -> Vec<String> {
        if self.next_activity() != NEVER {
            return Vec::new();
        }
        let mut waits = Vec::<(String, NocNode, u32)>::new();
        for core in &mut self.cores {
            for wait in core.waits(&mut self.shared.workers) {
                match waits.iter_mut().find(|(same, ..)| *same == wait) {
                    Some((.., others)) => *others += 1,
                    None => waits.push((wait, core.bus.node, 0)),
                }
            }
        }
        // What few Tensix cores wait for is likelier to be the cause.
        waits.sort_by_key(|&(.., others)| others);
        let line = |(wait, node, others)| match others {
            0 => format!("Tensix core {node}: {wait}"),
            _ => format!("Tensix core {node} and {others} more: {wait}"),
        };
        waits.into_iter().map(line).collect()
    }

    fn write_cycles(&self, bytes: usize) -> u64 {
        bytes as u64 * self.clock_hz / HOST_BYTES_PER_SECOND
    }

    fn advance(&mut self, cycles: u64) -> Result<u64> {
        /// Leaves the agenda its spare bits: about 27 years.
        const END_OF_TIME: u64 = 1 << 60;
        if !self.management.has_powered(TENSIX) {
            return Ok(cycles);
        }
        let start = self.now;
        if self.fault.is_none() {
            self.fault = self
                .run_until(start.saturating_add(cycles).min(END_OF_TIME))
                .err();
        }
        self.fault.clone().map_or(Ok(self.now - start), Err)
    }
}
