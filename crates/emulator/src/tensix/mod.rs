//! The front end of the Tensix coprocessor: three threads that decode, wait, count and take time.
//!
//! It holds no tensor values. It checks each instruction and queues its arithmetic as an [`Op`].

mod config;
mod counters;
mod expander;
mod matrix;
mod pack;
mod registers;
mod sync;
mod unpack;
mod vector;
mod vector_decode;

use std::collections::VecDeque;

use lensing_blackhole::config::THREAD_WORDS;
use lensing_blackhole::isa::{self, Opcode, Unit};

use crate::agenda::{Agenda, NEVER, THREADS, feeding_core, thread_agent};
use crate::datapath::Op;
use crate::l1::L1;
use crate::pci::Fault;
use crate::refusal::{Result, refuse};
use crate::streams::Streams;
use crate::timing;
use crate::workers::Workers;
use config::Config;
use counters::{AddressCounters, RowCounters};
use expander::Expander;
use registers::{DstUse, Src};
use sync::{Gate, Semaphore};
pub use vector_decode::VectorCache;

const GPRS: usize = 64;

/// The rest of the tile, as instructions affect it.
pub struct Surroundings<'a> {
    pub agenda: &'a mut Agenda,
    pub l1: &'a mut L1,
    pub streams: &'a mut Streams,
    pub workers: &'a mut Workers,
    pub vector_cache: &'a mut VectorCache,
}

impl Surroundings<'_> {
    #[inline(always)]
    fn queue(&mut self, op: Op) {
        self.l1.queue(op, self.workers);
    }
}

/// How an attempt to issue an instruction ended.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Issue {
    Done,
    /// Until another agent changes a semaphore or hands over a bank.
    Blocked,
    /// Until the agents that are behind have caught up.
    Early,
}

/// A unit that works on after its instructions have issued.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
enum Pipeline {
    #[default]
    Scalar,
    Unpacker0,
    Unpacker1,
    Packer,
    Matrix,
    Vector,
}

const PIPELINES: usize = 6;

struct Pushed {
    word: u32,
    pc: u32,
    time: u64,
}

/// What a core waits for its thread to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Awaited {
    QueueSpace,
    ExpanderIdle,
    Idle,
}

struct Thread {
    time: u64,
    queue: VecDeque<Pushed>,
    expander: Expander,
    /// Where the instruction now being expanded was pushed.
    pc: u32,
    gate: Gate,
    /// When each pipeline will have finished this thread's instructions.
    idle_at: [u64; PIPELINES],
    awaited: Option<Awaited>,
    words: [u16; THREAD_WORDS],
    rows: RowCounters,
    /// For the two unpackers and the packer.
    addresses: [AddressCounters; 3],
    gprs: [u32; GPRS],
}

impl Thread {
    #[inline(always)]
    fn retire(&mut self) {
        self.expander.advance();
        self.time += 1;
    }
}

pub struct Tensix {
    threads: [Thread; THREADS],
    /// A bit for each thread that is [`Issue::Blocked`].
    blocked: u8,
    config: Config,
    semaphores: [Semaphore; 8],
    src: [Src; 2],
    dst: DstUse,
    /// When each pipeline can start another instruction.
    free_at: [u64; PIPELINES],
    /// Where the packer goes on, until an instruction says that it is the last.
    pack_address: Option<u32>,
    vector: vector::Scoreboard,
}

impl Tensix {
    pub fn new() -> Self {
        let thread = |_| Thread {
            time: 0,
            queue: VecDeque::with_capacity(timing::tensix::QUEUE_DEPTH),
            expander: Expander::default(),
            pc: 0,
            gate: Gate::default(),
            idle_at: [0; PIPELINES],
            awaited: None,
            words: [0; THREAD_WORDS],
            rows: RowCounters::default(),
            addresses: Default::default(),
            gprs: std::array::from_fn(|index| crate::garbage::word(index as u64)),
        };
        Self {
            threads: std::array::from_fn(thread),
            blocked: 0,
            config: Config::new(),
            semaphores: Default::default(),
            src: Default::default(),
            dst: DstUse::new(),
            free_at: [0; PIPELINES],
            pack_address: None,
            vector: vector::Scoreboard::new(),
        }
    }

    /// Returns false if the queue is full. The core is then woken when it is not.
    #[inline]
    pub fn push(&mut self, index: usize, word: u32, pc: u32, time: u64, agenda: &mut Agenda) -> bool {
        let thread = &mut self.threads[index];
        if thread.queue.len() == timing::tensix::QUEUE_DEPTH {
            thread.awaited = Some(Awaited::QueueSpace);
            return false;
        }
        let time = time + timing::core::PUSH;
        thread.queue.push_back(Pushed { word, pc, time });
        if self.blocked & 1 << index == 0 {
            agenda.wake(thread_agent(index), time.max(thread.time));
        }
        true
    }

    /// When the thread is or was idle in the given sense. If that is not yet known, its core is woken once it may be.
    pub fn idle_time(&mut self, index: usize, sense: Awaited) -> Option<u64> {
        let thread = &mut self.threads[index];
        let time = if sense == Awaited::Idle {
            let drained = thread.queue.is_empty() && thread.expander.peek().is_none() && thread.gate.is_resolved();
            drained.then(|| thread.idle_at.into_iter().fold(thread.time.max(thread.gate.opens_at), u64::max))
        } else {
            let queued = thread.queue.iter().any(|pushed| Opcode::of(pushed.word) == Some(Opcode::MOP));
            (!queued && !thread.expander.is_in_mop()).then_some(0)
        };
        thread.awaited = time.is_none().then_some(sense);
        time
    }

    /// Discards what the thread's core pushed, up to the MOP expander. A latched wait stays.
    pub fn core_held(&mut self, index: usize) {
        let thread = &mut self.threads[index];
        thread.awaited = None;
        thread.queue.clear();
        while thread.expander.is_in_mop() {
            thread.expander.advance();
        }
        if thread.expander.peek().is_none() && thread.gate.is_resolved() {
            self.blocked &= !(1 << index);
        }
    }

    /// The soft reset of the unpackers, the packers and the Src banks.
    pub fn reset_units(&mut self, time: u64, agenda: &mut Agenda) {
        for (index, thread) in self.threads.iter_mut().enumerate() {
            let opcode = thread.expander.peek().and_then(Opcode::of);
            if opcode.is_some_and(|opcode| opcode.unit() == Unit::Unpacker) && thread.gate.is_resolved() {
                thread.expander.advance();
                self.blocked &= !(1 << index);
                agenda.wake(thread_agent(index), time);
            }
        }
        (self.src, self.pack_address) = Default::default();
    }

    pub fn gprs(&mut self, index: usize) -> &mut [u32; GPRS] {
        &mut self.threads[index].gprs
    }

    pub fn mop_config(&mut self, index: usize) -> &mut [u32] {
        &mut self.threads[index].expander.template
    }

    /// Gives a thread its turn, from `time`. Returns when it can go on.
    pub fn run(&mut self, index: usize, time: u64, outside: &mut Surroundings) -> Result<u64> {
        self.threads[index].time = self.threads[index].time.max(time);
        loop {
            let thread = &mut self.threads[index];
            let Some(word) = thread.expander.peek() else {
                let pushed = thread.queue.pop_front();
                if thread.awaited.is_some_and(|awaited| awaited != Awaited::Idle || pushed.is_none()) {
                    thread.awaited = None;
                    outside.agenda.wake(feeding_core(index), thread.time);
                }
                let Some(Pushed { word, pc, time }) = pushed else { return Ok(NEVER) };
                (thread.time, thread.pc) = (thread.time.max(time), pc);
                thread.expander.expand(word).map_err(|fault| locate(fault, index, pc, word))?;
                thread.time += u64::from(thread.expander.peek().is_none());
                continue;
            };
            let issue = self.issue(index, word, outside);
            let thread = &mut self.threads[index];
            match issue.map_err(|fault| locate(fault, index, thread.pc, thread.expander.peek().unwrap_or(word)))? {
                Issue::Done => thread.retire(),
                Issue::Early => return Ok(thread.time),
                Issue::Blocked => {
                    self.blocked |= 1 << index;
                    return Ok(NEVER);
                }
            }
        }
    }

    #[inline(always)]
    fn issue(&mut self, index: usize, word: u32, outside: &mut Surroundings) -> Result<Issue> {
        let Some(opcode) = Opcode::of(word) else { refuse!("the opcode is not modelled, or a reserved bit is set") };
        if self.threads[index].gate.is_latched() && !self.pass_gate(index, opcode) {
            return Ok(Issue::Blocked);
        }
        let unit = opcode.unit();
        // Nearly all instructions are one of these, which the host predicts better than a jump through a table.
        if opcode == Opcode::MVMUL {
            self.multiply(index, word, outside)
        } else if unit == Unit::Vector {
            self.vector(index, opcode, word, outside)
        } else {
            self.issue_rarer(index, opcode, word, outside)
        }
    }

    #[inline(never)]
    fn issue_rarer(&mut self, index: usize, opcode: Opcode, word: u32, outside: &mut Surroundings) -> Result<Issue> {
        let unit = opcode.unit();
        // A store by the thread's own core overtakes queued instructions, so the core must not lag behind.
        let reads_config = matches!(unit, Unit::Unpacker | Unit::Packer);
        if reads_config && outside.agenda.is_behind(feeding_core(index), self.threads[index].time) {
            return Ok(Issue::Early);
        }
        match unit {
            Unit::Matrix => self.matrix(index, opcode, word, outside),
            Unit::Vector => unreachable!("`issue` takes these"),
            Unit::Unpacker if opcode == Opcode::UNPACR => self.unpack(index, isa::UNPACR::decode(word), outside),
            Unit::Unpacker => self.fill(index, isa::UNPACR_NOP::decode(word), outside),
            Unit::Packer => self.pack(index, isa::PACR::decode(word), outside),
            Unit::Sync => self.sync(index, opcode, word, outside.agenda),
            Unit::Config => self.configure(index, opcode, word),
            Unit::Scalar => self.scalar(index, opcode, word, outside),
            Unit::Counters => counters::update(&mut self.threads[index].addresses, opcode, word).map(|()| Issue::Done),
            Unit::Expander if opcode == Opcode::NOP => Ok(Issue::Done),
            Unit::Expander => refuse!("it came out of an expander, which cannot nest"),
        }
    }

    /// Starts an instruction in a pipeline, not before `ready`. Returns when it will be finished.
    #[inline(always)]
    fn occupy(&mut self, index: usize, pipeline: Pipeline, ready: u64, cycles: u64, latency: u64) -> u64 {
        let (thread, free_at) = (&mut self.threads[index], &mut self.free_at[pipeline as usize]);
        thread.time = thread.time.max(ready).max(*free_at);
        *free_at = thread.time + cycles;
        thread.idle_at[pipeline as usize] = *free_at + latency;
        *free_at + latency
    }

    /// Lets blocked threads try again.
    #[inline]
    fn wake_blocked(&mut self, agenda: &mut Agenda, which: impl Fn(&Thread) -> bool) {
        for (index, thread) in self.threads.iter().enumerate() {
            if self.blocked & 1 << index != 0 && which(thread) {
                self.blocked &= !(1 << index);
                agenda.wake(thread_agent(index), thread.time);
            }
        }
    }
}

#[cold]
fn locate(Fault(reason): Fault, thread: usize, pc: u32, word: u32) -> Fault {
    Fault(format!("core T{thread}, pc {pc:#x}, {}: {reason}", isa::disassemble(word)))
}
