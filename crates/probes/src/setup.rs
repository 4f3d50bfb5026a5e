//! Loading probes into bare Tensix cores, starting them together, and reading their results.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use lensing_chip::dram_ports::DramPorts;
use lensing_chip::grid::{CLOCK_HZ, CoreGrid, NocNode};
use lensing_chip::memory_map::{Risc, WALL_CLOCK};
use lensing_emulator::chip::{Chip, Options};
use lensing_emulator::kmd::StandIn;
use lensing_runtime::bare::{self, BareCores};

/// Where `c/probe.h` finds its settings and leaves its results, and the room that each RISC-V core has for them.
const SETTINGS: u32 = 0x2_0000;
const SETTINGS_BYTES: u32 = 0x100;
const RESULTS: u32 = 0x2_1000;
const RESULT_WORDS: usize = 128;
/// Words that a Tensix core's probes share, the time of their start, and a word for the end of each.
const SHARED: u32 = 0x2_0800;
const START_TIME: u32 = SHARED + 32;
const ENDED: u32 = SHARED + 48;
const SHARED_BYTES: usize = 80;
/// Far more than any published probe takes.
const PATIENCE: Duration = Duration::from_millis(400);
const INTERVAL: Duration = Duration::from_micros(100);

/// A RISC-V core, and `c/NAME.c` as it was built for it.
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

/// Where probes run.
pub enum Bench<'a> {
    /// Each time, a fresh emulator with all 140 Tensix cores and no arithmetic. It lets multicasts cross, as the
    /// measured programs did, which were lucky.
    Emulator,
    /// A card, or what stands in for one. Set-ups that it lacks the parts for, or that could hang it, are [`Unfit`].
    Card(BareCores<'a>),
}

/// Why a set-up does not run on a card.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(pub(crate) String);

impl Bench<'_> {
    pub(crate) fn dram_ports(&self) -> DramPorts {
        match self {
            Bench::Emulator => DramPorts::P150,
            Bench::Card(cores) => cores.dram_ports(),
        }
    }
}

/// The probes of one run, and what they find in L1.
#[derive(Default)]
pub struct Setup {
    writes: Vec<(NocNode, u32, Vec<u8>)>,
    riscs: Vec<(NocNode, Risc)>,
    /// The far end of each kind of request, with its NoC.
    targets: Vec<(NocNode, u32)>,
    /// Why it may not run on a card, whatever the card.
    unfit: Option<&'static str>,
}

/// The words that each probe of a run has left.
pub struct Results(HashMap<(NocNode, Risc), [u32; RESULT_WORDS]>);

impl Results {
    pub fn of(&self, node: NocNode, risc: Risc) -> &[u32] {
        &self.0[&(node, risc)]
    }
}

impl Setup {
    /// Gives a RISC-V core a probe.
    pub fn load(&mut self, node: NocNode, (risc, code): (Risc, &[u8]), settings: &[u8]) {
        self.riscs.push((node, risc));
        self.write(node, risc.default_start(), code);
        self.write(node, SETTINGS + risc as u32 * SETTINGS_BYTES, settings);
    }

    pub fn write(&mut self, node: NocNode, address: u32, bytes: &[u8]) {
        self.writes.push((node, address, bytes.to_vec()));
    }

    /// Notes that a probe sends requests to `node` on `noc`.
    pub fn reach(&mut self, node: NocNode, noc: u32) {
        self.targets.push((node, noc));
    }

    pub fn keep_off_cards(&mut self, reason: &'static str) {
        self.unfit = Some(reason);
    }

    /// Runs until every probe has ended.
    pub fn run(&self, bench: &mut Bench) -> Result<Results> {
        match bench {
            Bench::Card(cores) => {
                self.check_fit(cores).map_err(Unfit)?;
                self.run_on(cores)
            }
            Bench::Emulator => {
                let chip = Chip::new(Options {
                    grid: CoreGrid::FULL,
                    timing_only: true,
                    crossing_multicasts: true,
                    ..Options::default()
                });
                let driver = Box::new(StandIn::new("emulator", chip, CLOCK_HZ));
                bare::open(driver, |mut cores| self.run_on(&mut cores))?
            }
        }
    }

    fn check_fit(&self, cores: &BareCores) -> Result<(), String> {
        if let Some(reason) = self.unfit {
            return Err(reason.to_owned());
        }
        let layout = cores.layout();
        let senders = self.riscs.iter().map(|&(node, _)| (node, 0));
        for (node, noc) in senders.chain(self.targets.iter().copied()) {
            match node.dram_bank() {
                None if layout.grid.index(node).is_none() => {
                    return Err(format!("the card has no Tensix core at {node}"));
                }
                Some(bank) if bank >= layout.banks => {
                    return Err(format!("the card has no DRAM bank {bank}"));
                }
                Some(bank) if noc == 1 && node == cores.dram_ports().node(bank, 0) => {
                    return Err(
                        "NoC 1 could hang on the management firmware's port of a bank".to_owned(),
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The Tensix cores that run one of the probes that `counts` picks.
    fn nodes(&self, counts: fn(Risc) -> bool) -> Vec<NocNode> {
        let mut nodes: Vec<_> = self
            .riscs
            .iter()
            .filter(|(_, risc)| counts(*risc))
            .map(|&(node, _)| node)
            .collect();
        nodes.sort_by_key(|node| node.bits());
        nodes.dedup();
        nodes
    }

    fn run_on(&self, cores: &mut BareCores) -> Result<Results> {
        let mut clearing = Setup::default();
        for node in self.nodes(|risc| risc.thread().is_some()) {
            for probe in [probe!(clear, T0), probe!(clear, T1), probe!(clear, T2)] {
                clearing.load(node, probe, &[]);
            }
        }
        for slack in [4, 40, 400] {
            if !clearing.riscs.is_empty() {
                cores.run(|cores| clearing.execute(cores, slack))??;
            }
            if cores.run(|cores| self.execute(cores, slack))?? {
                let read = |&(node, risc): &(NocNode, Risc)| {
                    let address = RESULTS + (risc as usize * RESULT_WORDS * 4) as u32;
                    Ok(((node, risc), cores.read(node, address)?))
                };
                return self
                    .riscs
                    .iter()
                    .map(read)
                    .collect::<Result<_>>()
                    .map(Results);
            }
        }
        bail!("the host is too busy to start the probes together")
    }

    /// Gives whether every probe heard of the start in time. That lies `slack` times as far ahead as the host took to
    /// reach them all before.
    fn execute(&self, cores: &mut BareCores, slack: u32) -> Result<bool> {
        /// For a RISC-V core to leave its reset.
        const BOOT_CYCLES: u32 = 1000;
        for (node, address, bytes) in &self.writes {
            cores.write(*node, *address, bytes)?;
        }
        let nodes = self.nodes(|_| true);
        let clock = |cores: &mut BareCores| cores.read::<u32>(nodes[0], WALL_CLOCK);
        let before = clock(cores)?;
        for &node in &nodes {
            cores.write(node, SHARED, &[0; SHARED_BYTES])?;
            let own = self.riscs.iter().filter(|(other, _)| *other == node);
            cores.start(node, own.map(|&(_, risc)| risc))?;
        }
        let now = clock(cores)?;
        let ahead = now
            .wrapping_sub(before)
            .saturating_mul(slack)
            .min(CLOCK_HZ as u32 / 10)
            + BOOT_CYCLES;
        for &node in &nodes {
            cores.write(
                node,
                START_TIME,
                &now.wrapping_add(ahead).max(1).to_le_bytes(),
            )?;
        }
        let is_in_time = clock(cores)?.wrapping_sub(now) < ahead;
        self.await_end(cores)?;
        Ok(is_in_time)
    }

    fn await_end(&self, cores: &mut BareCores) -> Result<()> {
        let deadline = cores.now() + PATIENCE;
        for &(node, risc) in &self.riscs {
            loop {
                let is_overdue = cores.now() > deadline;
                if cores.read::<u32>(node, ENDED + 4 * risc as u32)? != 0 {
                    break;
                }
                ensure!(
                    !is_overdue,
                    "{risc} of Tensix core {node} has not ended after {PATIENCE:?}{}",
                    cores
                        .deadlock()
                        .iter()
                        .map(|wait| format!("; {wait}"))
                        .collect::<String>()
                );
                cores.pause(INTERVAL)?;
            }
        }
        Ok(())
    }
}
