//! A Tensix core's address space, apart from each RISC-V core's private memory.

use std::ops::Range;

use lensing_chip::config::RISCV_IC_INVALIDATE_InvalidateAll;
use lensing_chip::grid::NocNode;
use lensing_chip::memory_map::*;

use super::niu::{self, Nius};
use crate::activity::{ActivityLog, Sample, Traffic};
use crate::agenda::{Agenda, RISCS};
use crate::coprocessor::{Coprocessor, ThreadWait};
use crate::fault::{Result, refuse, require};
use crate::l1::L1;
use crate::noc::Nocs;
use crate::streams::{self, Streams};
use crate::timing::riscv as cycles;
use crate::workers::ArithmeticPool;

const WALL_CLOCK_HIGH: u32 = WALL_CLOCK + 4;
const WALL_CLOCK_HIGH_LATCHED: u32 = WALL_CLOCK + 8;
const SEMAPHORES: Range<u32> = TENSIX_SEMAPHORES..TENSIX_SEMAPHORES + 8 * 4;
const GPRS: Range<u32> = TENSIX_GPRS..TENSIX_GPRS + 64 * 4;
const MOP_TEMPLATE: Range<u32> = MOP_CONFIG..MOP_CONFIG + 9 * 4;
const CONFIG: Range<u32> = TENSIX_CONFIG..TENSIX_CONFIG + 0x1_0000;
/// The order of the RISC-V cores in the bits that invalidate their instruction caches.
const INVALIDATION_BITS: [Risc; RISCS] = [Risc::B, Risc::T0, Risc::T1, Risc::T2, Risc::Nc];

/// How a RISC-V core's access ended.
pub enum AccessOutcome {
    Done(u32),
    /// To be tried again once the agents that are behind have caught up.
    Early,
    /// To be tried again when the RISC-V core is woken.
    Blocked,
}

/// A RISC-V core's store to L1.
#[derive(Clone, Copy)]
pub struct Store {
    pub address: u32,
    pub value: u32,
    pub bytes: u8,
    /// A fence has followed it, so the RISC-V core's loads from L1 cannot overtake it.
    pub is_fenced: bool,
    /// When it lands, unless the RISC-V core forces it to earlier.
    pub due: u64,
}

pub struct Bus {
    pub agenda: Agenda,
    pub l1: L1,
    pub soft_reset: u32,
    /// Each RISC-V core's last store, if a schedule holds it back. Stores to registers overtake it.
    pub held_stores: [Option<Store>; RISCS],
    /// How often each RISC-V core's instruction cache has been invalidated.
    pub code_invalidations: [u32; RISCS],
    pub index: u8,
    pub node: NocNode,
    pub traffic: Traffic,
    pub coprocessor: Coprocessor,
    pub nius: Nius,
    pub streams: Streams,
    /// The registers from [`T_RESET_PC`] to [`BLOCK_CLOCK_GATING`].
    start_up: [u32; 8],
    unit_gates: u32,
    /// Switches for debugging, on which nothing that is modelled depends.
    disabled_features: u32,
}

fn word_index(address: u32, first: u32) -> usize {
    (address - first) as usize / 4
}

fn thread_of(risc: Risc) -> Result<usize> {
    let Some(thread) = risc.thread() else {
        refuse!("only T0, T1 and T2 reach a Tensix thread")
    };
    Ok(thread as usize)
}

impl Bus {
    pub fn new(index: u8, node: NocNode) -> Self {
        Self {
            agenda: Agenda::new(),
            l1: L1::new(),
            soft_reset: SOFT_RESET_ALL_CORES,
            held_stores: [None; RISCS],
            code_invalidations: [0; RISCS],
            index,
            node,
            traffic: Traffic::default(),
            coprocessor: Coprocessor::new(),
            nius: Nius::new(index, node),
            streams: Streams::new(),
            start_up: [0; 8],
            unit_gates: 0,
            disabled_features: 0,
        }
    }

    /// Lets the clock of every idle unit stop, as the management firmware and the vendor's kernels do.
    pub fn gate_clocks(&mut self) {
        self.start_up[word_index(BLOCK_CLOCK_GATING, T_RESET_PC)] = u32::MAX;
        self.unit_gates = 0x3F;
    }

    pub fn reset_pc(&self, risc: Risc) -> u32 {
        let register = |address| self.start_up[word_index(address, T_RESET_PC)];
        let enabled = match risc.thread() {
            Some(thread) => register(T_RESET_PC_ENABLE) >> thread,
            None => register(NC_RESET_PC_ENABLE),
        };
        match risc.reset_pc_register() {
            Some(address) if enabled & 1 != 0 => register(address),
            _ => risc.default_start(),
        }
    }

    #[inline]
    pub fn write_l1(
        &mut self,
        address: usize,
        bytes: &[u8],
        time: u64,
        workers: &mut ArithmeticPool,
    ) {
        let span = address..address + bytes.len();
        self.l1
            .bytes_mut(span.clone(), workers)
            .copy_from_slice(bytes);
        self.agenda.changed(span, time);
    }

    #[inline]
    pub fn land(
        &mut self,
        Store {
            address,
            value,
            bytes,
            ..
        }: Store,
        time: u64,
        workers: &mut ArithmeticPool,
    ) {
        let (mask, shift) = (u32::MAX >> (32 - 8 * bytes), address % 4 * 8);
        self.agenda
            .amend_later_changes(address, mask << shift, value << shift, time);
        self.agenda
            .note_change(address, self.l1.word(address, workers), time);
        self.write_l1(
            address as usize,
            &value.to_le_bytes()[..bytes.into()],
            time + cycles::L1_STORE,
            workers,
        );
    }

    #[inline]
    pub fn land_held_store(&mut self, risc: Risc, time: u64, workers: &mut ArithmeticPool) {
        if let Some(store) = self.held_stores[risc as usize].take() {
            self.land(store, time, workers);
        }
    }

    /// From a RISC-V core's load of this register to the first use of its value.
    #[inline]
    pub fn latency(address: u32) -> u64 {
        match address {
            ..TENSIX_GPRS => cycles::REGISTER_LOAD,
            TENSIX_DONE..TENSIX_CONFIG => cycles::SEMAPHORE_LOAD,
            _ => cycles::TENSIX_LOAD,
        }
    }

    /// Whether a RISC-V core that polls this register is woken when it changes.
    #[inline]
    pub fn announces_changes(address: u32) -> bool {
        Nius::is_counter(address)
            || SEMAPHORES.contains(&address)
            || streams::ADDRESSES.contains(&address)
    }

    #[inline]
    pub fn push(
        &mut self,
        risc: Risc,
        word: u32,
        pc: u32,
        time: &mut u64,
    ) -> Result<AccessOutcome> {
        let thread = if risc == Risc::B { 0 } else { thread_of(risc)? };
        *time = self.coprocessor.room_at(thread).max(*time);
        let accepted = self
            .coprocessor
            .push(thread, word, pc, *time, &mut self.agenda);
        Ok(if accepted {
            AccessOutcome::Done(0)
        } else {
            AccessOutcome::Blocked
        })
    }

    /// A RISC-V core's load from a register, which may advance its `time`.
    pub fn load(
        &mut self,
        risc: Risc,
        address: u32,
        time: &mut u64,
        log: Option<&ActivityLog>,
    ) -> Result<AccessOutcome> {
        Ok(AccessOutcome::Done(match address {
            WALL_CLOCK if !self.agenda.may_publish(*time) => return Ok(AccessOutcome::Early),
            WALL_CLOCK => {
                if let Some(log) = log {
                    let busy = self.coprocessor.busy();
                    let traffic = self.traffic;
                    log.add(Sample {
                        core: self.index.into(),
                        risc,
                        cycle: *time,
                        busy,
                        traffic,
                    });
                }
                *time as u32
            }
            _ if niu::ADDRESSES.contains(&address) => return self.nius.load(risc, address, time),
            TENSIX_DONE | MOP_DONE => {
                let sense = if address == MOP_DONE {
                    ThreadWait::ExpanderIdle
                } else {
                    ThreadWait::Idle
                };
                let Some(idle) = self.coprocessor.idle_time(thread_of(risc)?, sense) else {
                    return Ok(AccessOutcome::Blocked);
                };
                *time = idle.max(*time);
                0
            }
            _ if SEMAPHORES.contains(&address) => {
                thread_of(risc)?;
                self.coprocessor
                    .semaphore(word_index(address, SEMAPHORES.start))
            }
            _ if GPRS.contains(&address) => {
                self.coprocessor.gprs(thread_of(risc)?)[word_index(address, GPRS.start)]
            }
            _ if CONFIG.contains(&address) && risc != Risc::Nc => self
                .coprocessor
                .read_config(word_index(address, CONFIG.start))?,
            UNIT_CLOCK_GATING if risc != Risc::Nc => self.unit_gates,
            _ => self.read_register(address, *time)?,
        }))
    }

    /// A RISC-V core's store to a register, which may advance its `clock`.
    pub fn store(
        &mut self,
        risc: Risc,
        address: u32,
        value: u32,
        pc: u32,
        clock: &mut u64,
        network: &mut Nocs,
    ) -> Result<AccessOutcome> {
        let time = *clock;
        match address {
            TENSIX_PUSH => return self.push(risc, value, pc, clock),
            _ if niu::ADDRESSES.contains(&address) => {
                return self
                    .nius
                    .store(risc, address, value, time, network, &mut self.agenda);
            }
            TENSIX_DONE | MOP_DONE => _ = thread_of(risc)?,
            _ if !self.agenda.may_publish(time) => return Ok(AccessOutcome::Early),
            _ if SEMAPHORES.contains(&address) => {
                thread_of(risc)?;
                require!(value < 2, "a semaphore takes 0 to go up and 1 to go down");
                // A RISC-V core that empties a semaphore cannot know whether a thread has just done so. The chip stops
                // at zero.
                let which = word_index(address, SEMAPHORES.start);
                if value == 0 || self.coprocessor.semaphore(which) > 0 {
                    self.coprocessor
                        .step_semaphore(which, value == 0, time, &mut self.agenda)?;
                }
            }
            _ if GPRS.contains(&address) => {
                self.coprocessor.gprs(thread_of(risc)?)[word_index(address, GPRS.start)] = value
            }
            _ if MOP_TEMPLATE.contains(&address) => {
                self.coprocessor.write_mop_config(
                    thread_of(risc)?,
                    word_index(address, MOP_CONFIG),
                    value,
                    time,
                )?;
            }
            _ if CONFIG.contains(&address) && risc != Risc::Nc => {
                let word = word_index(address, CONFIG.start);
                self.coprocessor.write_config(word, value)?;
                if word == RISCV_IC_INVALIDATE_InvalidateAll.word {
                    for (bit, risc) in INVALIDATION_BITS.into_iter().enumerate() {
                        self.code_invalidations[risc as usize] += value >> bit & 1;
                    }
                }
            }
            UNIT_CLOCK_GATING if risc != Risc::Nc => self.unit_gates = value,
            _ => self.write_register(address, value, time)?,
        }
        Ok(AccessOutcome::Done(0))
    }

    /// Reads a register that the NoC reaches too.
    pub fn read_register(&mut self, address: u32, time: u64) -> Result<u32> {
        Ok(match address {
            SOFT_RESET => self.soft_reset,
            WALL_CLOCK => time as u32,
            WALL_CLOCK_HIGH | WALL_CLOCK_HIGH_LATCHED => (time >> 32) as u32,
            T_RESET_PC..=BLOCK_CLOCK_GATING => self.start_up[word_index(address, T_RESET_PC)],
            _ if niu::ADDRESSES.contains(&address) => self.nius.read(address, time)?,
            DISABLED_FEATURES => self.disabled_features,
            _ if streams::ADDRESSES.contains(&address) => self.streams.read(address)?,
            _ => refuse!("nothing that is modelled can be read at {address:#x}"),
        })
    }

    /// Writes a register that the NoC reaches too.
    pub fn write_register(&mut self, address: u32, value: u32, time: u64) -> Result {
        match address {
            SOFT_RESET => {
                if value == SOFT_RESET_ALL_CORES | SOFT_RESET_UNITS {
                    let gates = self.read_register(BLOCK_CLOCK_GATING, time)? | self.unit_gates;
                    self.coprocessor
                        .reset_units(gates != 0, time, &mut self.agenda);
                } else {
                    require!(
                        value & !SOFT_RESET_ALL_CORES == 0,
                        "soft reset {value:#x} holds more than RISC-V cores"
                    );
                }
                self.soft_reset = value;
            }
            T_RESET_PC..=BLOCK_CLOCK_GATING => {
                self.start_up[word_index(address, T_RESET_PC)] = value
            }
            _ if streams::ADDRESSES.contains(&address) => {
                self.streams.write(address, value, time, &mut self.agenda)?
            }
            DISABLED_FEATURES => self.disabled_features = value,
            _ => refuse!("nothing that is modelled can be written at {address:#x}"),
        }
        Ok(())
    }
}
