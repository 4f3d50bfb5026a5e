//! The front end of the Tensix coprocessor: three threads that decode, wait, count and take time.
//!
//! It holds no tensor values. It checks each instruction and queues its arithmetic as a [`DatapathOp`].

mod config;
mod counters;
mod expander;
mod halves;
mod l1_use;
mod leftovers;
mod load_macro;
mod matrix;
mod pack;
mod pipelines;
mod registers;
mod scalar;
mod sync;
mod unpack;
mod validity;
mod vector;
mod vector_decode;

use std::collections::VecDeque;

use lensing_chip::config::THREAD_WORDS;
use lensing_chip::isa::{self, Opcode, Unit};

use crate::agenda::{Agenda, NEVER, THREADS, feeding_risc, thread_agent};
use crate::datapath::DatapathOp;
use crate::fault::{Result, refuse, require};
use crate::l1::L1;
use crate::pci::Fault;
use crate::streams::Streams;
use crate::timing::coprocessor::{MOP_TRANSITION, PUSH, QUEUE_DEPTH};
use crate::workers::ArithmeticPool;
use config::ConfigBanks;
use counters::{AddressCounters, RowCounters};
use expander::Expander;
use halves::HalfLock;
use l1_use::L1Use;
use load_macro::MacroQueue;
use pipelines::{Jitter, Occupancy, PIPELINES, UnitPipeline};
use registers::{DstUse, SrcBanks};
use sync::{Gate, Semaphore, ThreadMutex};
use validity::Validity;
pub use vector_decode::VectorCache;

const GPRS: usize = 64;

/// The rest of the Tensix core, as instructions affect it.
pub struct Surroundings<'a> {
    pub agenda: &'a mut Agenda,
    pub l1: &'a mut L1,
    pub streams: &'a mut Streams,
    pub workers: &'a mut ArithmeticPool,
    pub vector_cache: &'a mut VectorCache,
}

impl Surroundings<'_> {
    #[inline(always)]
    fn queue(&mut self, op: DatapathOp) {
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

struct Pushed {
    word: u32,
    pc: u32,
    time: u64,
}

/// What a RISC-V core waits for its thread to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ThreadWait {
    QueueSpace,
    ExpanderIdle,
    Idle,
}

struct Thread {
    time: u64,
    queue: VecDeque<Pushed>,
    /// When each of the last instructions left the queue, by its number among all that were pushed.
    left_queue_at: [u64; QUEUE_DEPTH.next_power_of_two()],
    taken: usize,
    expander: Expander,
    /// Where the instruction now being expanded was pushed, and when its expansion began.
    pc: u32,
    began_at: u64,
    /// When the last `MOP` had been expanded.
    mop_done_at: u64,
    /// The last instruction that passed the gate.
    previous: u32,
    gate: Gate,
    /// When each pipeline will have finished this thread's instructions.
    idle_at: [u64; PIPELINES],
    awaited: Option<ThreadWait>,
    words: [u16; THREAD_WORDS],
    rows: RowCounters,
    /// The address counters of the two unpackers and the packer.
    addresses: [AddressCounters; 3],
    gprs: [u32; GPRS],
}

impl Thread {
    #[inline(always)]
    fn retire(&mut self, word: u32) {
        self.expander.advance();
        self.time += 1;
        self.previous = word;
    }

    /// Notes that a pipeline works for this thread until `time`, and returns that.
    #[inline(always)]
    fn finish_at(&mut self, pipeline: UnitPipeline, time: u64) -> u64 {
        let idle_at = &mut self.idle_at[pipeline as usize];
        *idle_at = time.max(*idle_at);
        time
    }

    /// Expands the next pushed instruction, once all of the last one has issued.
    #[inline]
    fn take(&mut self, Pushed { word, pc, time }: Pushed) -> Result {
        // A stall within the expansion would have hidden the pause.
        let unbroken = self
            .expander
            .plain_mop_length()
            .is_some_and(|length| self.time == self.began_at + length);
        let pause = if unbroken && Opcode::of(word) != Some(Opcode::MOP) {
            MOP_TRANSITION
        } else {
            0
        };
        self.time = time.max(self.time + pause);
        self.pc = pc;
        self.began_at = self.time;
        self.left_queue_at[self.taken % self.left_queue_at.len()] = self.time;
        self.taken += 1;
        self.expander.expand(word)?;
        self.time += u64::from(self.expander.peek().is_none());
        Ok(())
    }

    fn has_mop(&self) -> bool {
        self.expander.is_in_mop()
            || self
                .queue
                .iter()
                .any(|pushed| Opcode::of(pushed.word) == Some(Opcode::MOP))
    }
}

/// A Tensix core's coprocessor. Methods that take an `index` act for the thread with that number.
pub struct Coprocessor {
    threads: [Thread; THREADS],
    /// A bit for each thread that is [`Issue::Blocked`].
    blocked: u8,
    config: ConfigBanks,
    semaphores: [Semaphore; 8],
    src: [SrcBanks; 2],
    dst: DstUse,
    halves: [HalfLock; 2],
    mutex: ThreadMutex,
    l1_use: L1Use,
    units: [Occupancy; PIPELINES],
    /// Where the packer's values and exponents go on, until an instruction says that it is the last.
    pack_addresses: Option<(u32, u32)>,
    vector: vector::Scoreboard,
    macros: MacroQueue,
    jitter: Jitter,
    /// Whether a previous program's configuration may still be in force.
    has_leftovers: bool,
    /// Kept only under a schedule, since what it refuses is usually harmless.
    validity: Option<Box<Validity>>,
}

impl Coprocessor {
    pub fn new() -> Self {
        let thread = |_| Thread {
            time: 0,
            queue: VecDeque::with_capacity(QUEUE_DEPTH),
            expander: Expander::default(),
            left_queue_at: Default::default(),
            taken: 0,
            pc: 0,
            began_at: 0,
            mop_done_at: 0,
            previous: 0,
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
            config: ConfigBanks::new(),
            semaphores: Default::default(),
            src: Default::default(),
            dst: DstUse::new(),
            halves: Default::default(),
            mutex: ThreadMutex::default(),
            l1_use: L1Use::default(),
            units: Default::default(),
            pack_addresses: None,
            macros: MacroQueue::default(),
            jitter: Jitter::default(),
            has_leftovers: false,
            validity: None,
            vector: vector::Scoreboard::new(),
        }
    }

    /// When the queue had room for the next push. The thread may have run ahead of its RISC-V core.
    #[inline]
    pub fn room_at(&self, index: usize) -> u64 {
        let Thread {
            queue,
            left_queue_at,
            taken,
            ..
        } = &self.threads[index];
        let freed = (taken + queue.len())
            .checked_sub(QUEUE_DEPTH)
            .filter(|freed| freed < taken);
        freed.map_or(0, |freed| left_queue_at[freed % left_queue_at.len()])
    }

    /// Returns false if the queue is full. The RISC-V core is then woken when it is not.
    #[inline]
    pub fn push(
        &mut self,
        index: usize,
        word: u32,
        pc: u32,
        time: u64,
        agenda: &mut Agenda,
    ) -> bool {
        let thread = &mut self.threads[index];
        if thread.queue.len() == QUEUE_DEPTH {
            thread.awaited = Some(ThreadWait::QueueSpace);
            return false;
        }
        let time = time + PUSH + self.jitter.delay();
        thread.queue.push_back(Pushed { word, pc, time });
        if self.blocked & 1 << index == 0 {
            agenda.wake(thread_agent(index), time.max(thread.time));
        }
        true
    }

    /// When the thread is or was idle in the given sense. If that is not yet known, its RISC-V core is woken once it
    /// may be.
    pub fn idle_time(&mut self, index: usize, sense: ThreadWait) -> Option<u64> {
        let thread = &mut self.threads[index];
        let time = if sense == ThreadWait::Idle {
            let drained = thread.queue.is_empty()
                && thread.expander.peek().is_none()
                && thread.gate.is_resolved();
            if drained && self.macros.owner == Some(index) {
                self.macros.owner = None;
            }
            drained.then(|| {
                thread
                    .idle_at
                    .into_iter()
                    .fold(thread.time.max(thread.gate.opens_at), u64::max)
            })
        } else {
            (!thread.has_mop()).then_some(thread.mop_done_at)
        };
        thread.awaited = time.is_none().then_some(sense);
        time
    }

    /// Discards what the thread's RISC-V core pushed, up to the MOP expander. A latched wait stays.
    pub fn risc_held(&mut self, index: usize) {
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
    pub fn reset_units(&mut self, are_gated: bool, time: u64, agenda: &mut Agenda) {
        for (index, thread) in self.threads.iter_mut().enumerate() {
            let opcode = thread.expander.peek().and_then(Opcode::of);
            if opcode.is_some_and(|opcode| opcode.unit() == Unit::Unpacker)
                && thread.gate.is_resolved()
            {
                thread.expander.advance();
                self.blocked &= !(1 << index);
                thread.time = thread.time.max(time);
                agenda.wake(thread_agent(index), time);
            }
        }
        // A unit whose clock has stopped misses the reset. One that had an instruction to abort was not idle.
        if !are_gated {
            (self.src, self.pack_addresses) = Default::default();
        }
    }

    pub fn gprs(&mut self, index: usize) -> &mut [u32; GPRS] {
        &mut self.threads[index].gprs
    }

    /// A RISC-V core's store to its thread's `MOP` template.
    pub fn write_mop_config(&mut self, index: usize, word: usize, value: u32, time: u64) -> Result {
        let thread = &mut self.threads[index];
        require!(
            !thread.has_mop() && thread.mop_done_at <= time,
            "a MOP still reads the template, so a wait is missing"
        );
        thread.expander.template[word] = value;
        Ok(())
    }

    /// What the thread is stuck on, if it is.
    pub fn waits_for(&self, index: usize) -> Option<String> {
        let thread = &self.threads[index];
        let word = thread
            .expander
            .peek()
            .filter(|_| self.blocked & 1 << index != 0);
        let awaited = match thread.gate.awaited() {
            Some(condition) => condition,
            None => match Opcode::of(word?)?.unit() {
                Unit::Unpacker => "the matrix unit to release a bank of Src".to_owned(),
                Unit::Matrix => "a bank of Src from an unpacker".to_owned(),
                _ => "the mutex".to_owned(),
            },
        };
        let held = word.map_or("the gate".to_owned(), isa::disassemble);
        Some(format!("pc {:#x}, {held} waits for {awaited}", thread.pc))
    }

    /// Gives a thread its turn. Returns when it can go on.
    ///
    /// A thread keeps its own time, which may be well before its turn's: whatever it waited for says when that came.
    pub fn run(&mut self, index: usize, outside: &mut Surroundings) -> Result<u64> {
        loop {
            let thread = &mut self.threads[index];
            let Some(word) = thread.expander.peek() else {
                if thread.expander.was_mop() {
                    thread.mop_done_at = thread.time;
                }
                let pushed = thread.queue.pop_front();
                if thread
                    .awaited
                    .is_some_and(|awaited| awaited != ThreadWait::Idle || pushed.is_none())
                {
                    thread.awaited = None;
                    outside.agenda.wake(feeding_risc(index), thread.time);
                }
                let Some(pushed @ Pushed { word, pc, .. }) = pushed else {
                    return Ok(NEVER);
                };
                thread
                    .take(pushed)
                    .map_err(|fault| locate(fault, index, pc, word))?;
                continue;
            };
            let issue = self.issue(index, word, outside);
            let thread = &mut self.threads[index];
            let issue = issue.map_err(|fault| {
                let word = thread.expander.peek().unwrap_or(word);
                locate(fault, index, thread.pc, word)
            })?;
            match issue {
                Issue::Done => thread.retire(word),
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
        let Some(opcode) = Opcode::of(word) else {
            refuse!("the opcode is not modelled, or a reserved bit is set")
        };
        if self.threads[index].gate.is_latched() && !self.pass_gate(index, opcode) {
            return Ok(Issue::Blocked);
        }
        if self.has_leftovers {
            self.check_leftovers(index, opcode)?;
        }
        let unit = opcode.unit();
        if unit != Unit::Vector && self.owns_schedule(index) {
            self.play_schedule(self.threads[index].time, outside)?;
        }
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
    fn issue_rarer(
        &mut self,
        index: usize,
        opcode: Opcode,
        word: u32,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        let unit = opcode.unit();
        // A store by the thread's own RISC-V core overtakes queued instructions, so that core must not lag behind.
        let reads_config = matches!(unit, Unit::Unpacker | Unit::Packer);
        if reads_config
            && outside
                .agenda
                .is_behind(feeding_risc(index), self.threads[index].time)
        {
            return Ok(Issue::Early);
        }
        match unit {
            Unit::Matrix => self.matrix(index, opcode, word, outside),
            Unit::Vector => unreachable!("`issue` takes these"),
            Unit::Unpacker if opcode == Opcode::UNPACR => {
                self.unpack(index, isa::UNPACR::decode(word), outside)
            }
            Unit::Unpacker => self.fill(index, isa::UNPACR_NOP::decode(word), outside),
            Unit::Packer => self.pack(index, isa::PACR::decode(word), outside),
            Unit::Sync => self.sync(index, opcode, word, outside),
            Unit::Config => self.configure(index, opcode, word),
            Unit::Scalar => self.scalar(index, opcode, word, outside),
            Unit::Counters => counters::update(&mut self.threads[index].addresses, opcode, word)
                .map(|()| Issue::Done),
            Unit::Expander if opcode == Opcode::NOP => Ok(Issue::Done),
            Unit::Expander => refuse!("it came out of an expander, which cannot nest"),
        }
    }

    /// Whether macros have scheduled instructions that no other thread's could still come before.
    #[inline(always)]
    fn owns_schedule(&self, index: usize) -> bool {
        self.macros.is_waiting() && self.macros.owner.is_none_or(|owner| owner == index)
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
    Fault(format!(
        "T{thread}, pc {pc:#x}, {}: {reason}",
        isa::disassemble(word)
    ))
}
