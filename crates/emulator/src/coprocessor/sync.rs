//! Semaphores, and the gate at which a thread waits.

use lensing_chip::isa::{ATGETM, Opcode, SEMINIT, SEMWAIT, STALLWAIT, until};
use lensing_chip::memory_map::TENSIX_SEMAPHORES;

use super::{Coprocessor, Issue, Surroundings, UnitPipeline};
use crate::agenda::{Agenda, NEVER, feeding_risc};
use crate::fault::{Result, require};
use crate::timing::coprocessor::{GATE, SEMAPHORE_GATE};

const BLOCK_EVERYTHING: u32 = 0x1FF;
const MAX_COUNT: u32 = 15;

#[derive(Clone, Copy, Default)]
pub struct Semaphore {
    count: u32,
    maximum: u32,
}

impl Semaphore {
    /// Sets the count, and makes it the maximum.
    pub fn fill(&mut self, count: u32) {
        *self = Self {
            count,
            maximum: count,
        };
    }
}

/// The first mutex, which is the only one in use.
#[derive(Default)]
pub struct ThreadMutex {
    holder: Option<usize>,
    free_at: u64,
}

/// The part of a wait whose end is not yet known.
#[derive(Clone, Copy)]
enum Condition {
    Positive(usize),
    BelowMaximum(usize),
    /// The matrix unit holds a bank of SrcA, of SrcB, or of both.
    SourcesValid([bool; 2]),
}

/// The latched `STALLWAIT` or `SEMWAIT`. Instructions that it does not block pass it.
#[derive(Default)]
pub struct Gate {
    blocks: u32,
    condition: Option<Condition>,
    pub opens_at: u64,
}

impl Gate {
    pub fn while_zero(semaphore: usize) -> Self {
        Self {
            blocks: BLOCK_EVERYTHING,
            condition: Some(Condition::Positive(semaphore)),
            opens_at: 0,
        }
    }

    pub fn while_full(semaphore: usize) -> Self {
        Self {
            condition: Some(Condition::BelowMaximum(semaphore)),
            ..Self::while_zero(semaphore)
        }
    }

    #[inline(always)]
    pub fn is_latched(&self) -> bool {
        self.blocks != 0
    }

    pub fn is_resolved(&self) -> bool {
        self.condition.is_none()
    }

    /// What the gate waits for, if the end of that is not yet known.
    pub fn awaited(&self) -> Option<String> {
        Some(match self.condition? {
            Condition::Positive(which) => format!("semaphore {which} to be posted"),
            Condition::BelowMaximum(which) => format!("semaphore {which} to be taken"),
            Condition::SourcesValid(_) => "a bank of Src from an unpacker".to_owned(),
        })
    }
}

impl Coprocessor {
    /// Whether the instruction gets through a latched gate, for which it may have to wait.
    #[inline]
    pub(super) fn pass_gate(&mut self, index: usize, opcode: Opcode) -> bool {
        let thread = &mut self.threads[index];
        let blocked = match opcode {
            Opcode::STALLWAIT | Opcode::SEMWAIT => true,
            Opcode::NOP => thread.gate.blocks == BLOCK_EVERYTHING,
            _ => thread.gate.blocks & opcode.unit().blocked_by() != 0,
        };
        if blocked && thread.gate.is_resolved() {
            thread.time = thread.time.max(thread.gate.opens_at);
            thread.gate.blocks = 0;
        }
        !blocked || thread.gate.is_resolved()
    }

    pub(super) fn sync(
        &mut self,
        index: usize,
        opcode: Opcode,
        word: u32,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        let time = self.threads[index].time;
        if opcode == Opcode::STALLWAIT
            && STALLWAIT::decode(word).wait_res & until::VECTOR_IDLE != 0
            && self.owns_schedule(index)
        {
            self.play_schedule(NEVER, outside)?;
            require!(
                !self.macros.is_waiting(),
                "it would wait for ever: a macro counts instructions that do not come"
            );
        }
        let agenda = &mut *outside.agenda;
        if opcode == Opcode::STALLWAIT {
            self.stall(index, STALLWAIT::decode(word))?;
            self.resolve_waits(time, agenda);
            return Ok(Issue::Done);
        }
        if !agenda.may_publish(time) {
            return Ok(Issue::Early);
        }
        if matches!(opcode, Opcode::ATGETM | Opcode::ATRELM) {
            require!(ATGETM::decode(word).mutex_index == 0);
            return self.use_mutex(index, opcode == Opcode::ATGETM, agenda);
        }
        let SEMWAIT {
            stall_res,
            sem_sel,
            wait_sem_cond,
        } = SEMWAIT::decode(word);
        require!(sem_sel.is_power_of_two());
        let which = sem_sel.ilog2() as usize;
        let Semaphore { count, maximum } = self.semaphores[which];
        match opcode {
            Opcode::SEMINIT => {
                let SEMINIT {
                    max_value,
                    init_value,
                    ..
                } = SEMINIT::decode(word);
                require!(init_value <= max_value);
                self.semaphores[which].maximum = max_value;
                self.set_semaphore(which, init_value, time, agenda);
            }
            Opcode::SEMWAIT => {
                require!(stall_res != 0 && matches!(wait_sem_cond, 1 | 2));
                let condition = if wait_sem_cond == 1 {
                    Condition::Positive(which)
                } else {
                    Condition::BelowMaximum(which)
                };
                self.threads[index].gate = Gate {
                    blocks: stall_res,
                    condition: Some(condition),
                    opens_at: time + 1 + GATE + SEMAPHORE_GATE,
                };
                self.resolve_waits(time, agenda);
            }
            _ => {
                let post = opcode == Opcode::SEMPOST;
                require!(
                    !post || count < maximum,
                    "semaphore {which} is already at its maximum of {maximum}"
                );
                if let Some(validity) = &mut self.validity {
                    validity.signal(index, time);
                }
                self.step_semaphore(which, post, time, agenda)?;
            }
        }
        Ok(Issue::Done)
    }

    fn use_mutex(&mut self, index: usize, takes: bool, agenda: &mut Agenda) -> Result<Issue> {
        let mutex = &mut self.mutex;
        let thread = &mut self.threads[index];
        require!(
            takes != (mutex.holder == Some(index)),
            "the thread {} the mutex",
            if takes { "holds" } else { "lacks" }
        );
        if !takes {
            *mutex = ThreadMutex {
                holder: None,
                free_at: thread.time + 1,
            };
            self.wake_blocked(agenda, |thread| thread.gate.is_resolved());
        } else if mutex.holder.is_some() {
            return Ok(Issue::Blocked);
        } else {
            mutex.holder = Some(index);
            thread.time = thread.time.max(mutex.free_at);
        }
        Ok(Issue::Done)
    }

    fn stall(
        &mut self,
        index: usize,
        STALLWAIT {
            stall_res,
            wait_res,
        }: STALLWAIT,
    ) -> Result {
        const IDLE: [(u32, UnitPipeline); 6] = [
            (until::SCALAR_IDLE, UnitPipeline::Scalar),
            (until::UNPACKER0_IDLE, UnitPipeline::Unpacker0),
            (until::UNPACKER1_IDLE, UnitPipeline::Unpacker1),
            (until::PACKER_IDLE, UnitPipeline::Packer),
            (until::MATRIX_IDLE, UnitPipeline::Matrix),
            (until::VECTOR_IDLE, UnitPipeline::Vector),
        ];
        let known = until::BITS.iter().fold(0, |known, (_, bit)| known | bit);
        require!(stall_res != 0 && wait_res != 0 && wait_res & !known == 0);
        let thread = &mut self.threads[index];
        let idle_at = IDLE.map(|(bit, pipeline)| {
            if wait_res & bit != 0 {
                thread.idle_at[pipeline as usize]
            } else {
                0
            }
        });
        let sources = [until::SRCA_VALID, until::SRCB_VALID].map(|bit| wait_res & bit != 0);
        thread.gate = Gate {
            blocks: stall_res,
            condition: sources
                .contains(&true)
                .then_some(Condition::SourcesValid(sources)),
            opens_at: idle_at.into_iter().fold(thread.time + 1, u64::max) + GATE,
        };
        Ok(())
    }

    /// Ends the waits whose conditions hold, after a change at `time`.
    #[inline]
    pub(super) fn resolve_waits(&mut self, time: u64, agenda: &mut Agenda) {
        for index in 0..self.threads.len() {
            let Some(condition) = self.threads[index].gate.condition else {
                continue;
            };
            let seen_at = time + SEMAPHORE_GATE;
            let met_at = match condition {
                Condition::Positive(which) => (self.semaphores[which].count > 0).then_some(seen_at),
                Condition::BelowMaximum(which) => (self.semaphores[which].count
                    < self.semaphores[which].maximum)
                    .then_some(seen_at),
                Condition::SourcesValid(needed) => self.sources_ready(needed),
            };
            let Some(met_at) = met_at else { continue };
            let thread = &mut self.threads[index];
            thread.gate.condition = None;
            thread.gate.opens_at = thread.gate.opens_at.max(met_at + GATE);
            if thread.awaited.take().is_some() {
                agenda.wake(feeding_risc(index), met_at);
            }
            self.wake_blocked(agenda, |thread| thread.gate.is_resolved());
        }
    }

    pub fn semaphore(&self, which: usize) -> u32 {
        self.semaphores[which].count
    }

    pub fn step_semaphore(
        &mut self,
        which: usize,
        up: bool,
        time: u64,
        agenda: &mut Agenda,
    ) -> Result {
        let count = self.semaphores[which].count;
        require!(
            if up { count < MAX_COUNT } else { count > 0 },
            "semaphore {which} cannot go past {count}"
        );
        self.set_semaphore(which, if up { count + 1 } else { count - 1 }, time, agenda);
        Ok(())
    }

    fn set_semaphore(&mut self, which: usize, count: u32, time: u64, agenda: &mut Agenda) {
        self.semaphores[which].count = count;
        agenda.word_changed(TENSIX_SEMAPHORES + 4 * which as u32, time);
        self.resolve_waits(time, agenda);
    }
}
