//! The vector unit's instructions.

use lensing_chip::config::ALU_ACC_CTRL_SFPU_Fp32_enabled;
use lensing_chip::isa::{Opcode, SFPIADD, SFPLOAD};

use super::registers::{DstAccess, dst_row};
use super::vector_decode::{AS_BF16, AS_CONFIGURED, Duty, FLAGS, Lateness, VectorInstruction};
use super::{Coprocessor, Issue, Surroundings, UnitPipeline};
use crate::datapath::DatapathOp;
use crate::datapath::vector::{FLAG_STACK_DEPTH, KnownBits, LaneFunction};
use crate::fault::{Result, refuse, require};
use crate::timing::coprocessor::{VECTOR_HOLD, VECTOR_LATENCY};

const PROGRAMMABLE_CONSTANTS: u32 = 0xF << 11;
const LANE_CONFIGURATION: u32 = 1 << 30;

/// What the last instruction has yet to write.
#[derive(Clone, Copy, Default)]
pub struct Late {
    pub registers: u32,
    /// The cycle in which a reader would miss it.
    pub cycle: u64,
    pub lateness: Lateness,
    pub word: u32,
}

/// What the front end knows of the vector unit, none of which depends on tensor values.
pub struct Scoreboard {
    pub late: Late,
    register0: KnownBits,
    /// Whether lane flags are in use: now in bit 0, and above it for each entry of their stack.
    flags_in_use: u32,
    depth: usize,
    /// What this program has yet to set: a bit for each constant register, [`FLAGS`] and [`LANE_CONFIGURATION`].
    unset: u32,
}

impl Scoreboard {
    pub fn new() -> Self {
        Self {
            late: Late::default(),
            register0: KnownBits::default(),
            flags_in_use: 1,
            depth: 0,
            unset: 0,
        }
    }

    pub fn forget_set_up(&mut self) {
        self.unset = PROGRAMMABLE_CONSTANTS | FLAGS | LANE_CONFIGURATION;
    }

    /// Notes what an instruction sets up, or faults because it needs what has not been.
    #[cold]
    fn follow_set_up(&mut self, decoded: &VectorInstruction) -> Result {
        if matches!(decoded.op.function, LaneFunction::ResetFlags { .. }) {
            self.unset &= !FLAGS;
        } else if decoded.duty != Duty::Skip {
            require!(
                self.unset & (FLAGS | LANE_CONFIGURATION) == 0,
                "lanes are enabled as the previous program left them"
            );
            let register = (self.unset & decoded.reads).trailing_zeros();
            require!(
                self.unset & decoded.reads == 0,
                "register {register} is as the previous program left it"
            );
            self.unset &= !decoded.writes;
        } else if Opcode::of(decoded.word) == Some(Opcode::SFPCONFIG) && self.unset & FLAGS == 0 {
            self.unset &= !LANE_CONFIGURATION;
        }
        Ok(())
    }

    fn track_flags(&mut self, opcode: Opcode, word: u32) -> Result<LaneFunction> {
        let SFPIADD {
            imm12_math,
            lreg_c,
            lreg_dest,
            instr_mod1,
        } = SFPIADD::decode(word);
        require!(opcode == Opcode::SFPSETCC || lreg_c | lreg_dest == 0);
        Ok(match (opcode, instr_mod1, imm12_math) {
            (Opcode::SFPSETCC, ..) => {
                require!(self.flags_in_use & 1 != 0, "lane flags are not in use");
                LaneFunction::Or
            }
            (Opcode::SFPENCC, 0, 0) => LaneFunction::ResetFlags {
                to: true,
                in_use: self.flags_in_use & 1 != 0,
            },
            (Opcode::SFPENCC, 10, 0..4) => {
                self.flags_in_use = self.flags_in_use & !1 | imm12_math & 1;
                LaneFunction::ResetFlags {
                    to: imm12_math & 2 != 0,
                    in_use: imm12_math & 1 != 0,
                }
            }
            (Opcode::SFPPUSHC, 0, 0) => {
                require!(
                    self.depth < FLAG_STACK_DEPTH,
                    "the stack of lane flags is full"
                );
                self.depth += 1;
                self.flags_in_use = self.flags_in_use << 1 | self.flags_in_use & 1;
                LaneFunction::PushFlags
            }
            (Opcode::SFPPOPC, 0, 0) => {
                require!(self.depth > 0, "the stack of lane flags is empty");
                self.depth -= 1;
                self.flags_in_use >>= 1;
                LaneFunction::PopFlags
            }
            (Opcode::SFPCOMPC, 0, 0) => {
                let needed = if self.depth == 0 { 1 } else { 3 };
                require!(
                    self.flags_in_use & needed == needed,
                    "lane flags are not in use"
                );
                LaneFunction::ComplementFlags
            }
            _ => refuse!("this mode is not modelled"),
        })
    }
}

impl Coprocessor {
    #[inline(always)]
    pub(super) fn vector(
        &mut self,
        index: usize,
        opcode: Opcode,
        word: u32,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        let mut decoded = *outside.vector_cache.get(opcode, word)?;
        let late = self.vector.late;
        let thread = &self.threads[index];
        let mut ready = 0;
        if late.lateness == Lateness::MultiplyAdd {
            if decoded.interlocked & late.registers != 0 {
                ready = late.cycle + 1;
            } else {
                // However long the RISC-V core took between the two, a queue that has backed up issues them together.
                let missed = decoded.reads & late.registers != 0 && thread.previous == late.word;
                let register = late.registers.trailing_zeros();
                require!(
                    !missed,
                    "the chip does not wait for the multiply-add just before to write register {register}"
                );
            }
        } else if late.lateness == Lateness::TwoCycles && opcode != Opcode::SFPNOP {
            ready = late.cycle + 1;
        }
        if decoded.duty == Duty::Macro {
            decoded = self.decode_macro_load(index, word)?;
        } else if decoded.duty == Duty::Address {
            let fields = SFPLOAD::decode(word);
            decoded.op.immediate = self
                .vector_address(index, fields.dest_reg_addr, fields.instr_mod0)?
                .into();
        }
        if decoded.duty == Duty::Address {
            let row = decoded.op.immediate as u16;
            let writes = decoded.op.function != LaneFunction::Load;
            if !self.await_half(
                index,
                UnitPipeline::Vector,
                row,
                writes,
                ready,
                outside.agenda,
            )? {
                return Ok(Issue::Early);
            }
        }
        self.occupy(index, UnitPipeline::Vector, ready, 1, VECTOR_LATENCY);

        let time = self.threads[index].time;
        if decoded.duty == Duty::Flags {
            decoded.op.function = self.vector.track_flags(opcode, word)?;
        }
        if let Some(validity) = &mut self.validity
            && decoded.duty == Duty::Address
        {
            let writes = decoded.op.function != LaneFunction::Load;
            validity.access(index, time, decoded.op.immediate as u16, writes)?;
        }
        if self.macros.is_active(time) {
            self.issue_beside_schedule(time, &decoded, outside)?;
        } else {
            self.execute_vector(time, &decoded, outside)?;
        }
        self.vector.late = Late {
            registers: decoded.writes,
            cycle: time + 1,
            lateness: decoded.lateness,
            word,
        };
        if opcode == Opcode::SFPLOADMACRO {
            self.schedule_macro(index, word, decoded.op.destination)?;
        } else if decoded.duty == Duty::Configure {
            self.macros
                .configure(opcode, word, self.vector.register0.whole())?;
        }
        if decoded.duty == Duty::Address {
            self.threads[index].modify_rows(SFPLOAD::decode(word).sfpu_addr_mode, false)?;
        }
        Ok(Issue::Done)
    }

    /// The address in Dst that a load's or a store's `offset` means, in the width that its `mode` asks for.
    #[inline(always)]
    pub(super) fn vector_address(&self, index: usize, offset: u32, mode: u32) -> Result<u16> {
        let thread = &self.threads[index];
        let wide = match mode {
            AS_CONFIGURED => self
                .config
                .of(thread)
                .is_set(ALU_ACC_CTRL_SFPU_Fp32_enabled),
            _ => mode != AS_BF16,
        };
        let address = dst_row(thread.dst_row(offset), wide);
        require!(address.is_multiple_of(2));
        Ok(address)
    }

    /// Queues the op of an instruction that executes at `time`, whether a thread issued it or a macro scheduled it.
    #[inline(always)]
    pub(super) fn execute_vector(
        &mut self,
        time: u64,
        decoded: &VectorInstruction,
        outside: &mut Surroundings,
    ) -> Result {
        if self.vector.unset & (decoded.reads | decoded.writes | FLAGS | LANE_CONFIGURATION) != 0 {
            self.vector.follow_set_up(decoded)?;
        }
        let op = decoded.op;
        match decoded.duty {
            Duty::Skip | Duty::Configure => return Ok(()),
            Duty::Address => {
                let writes = op.function != LaneFunction::Load;
                let access = DstAccess {
                    by: UnitPipeline::Vector,
                    writes,
                    until: time + 1 + VECTOR_LATENCY,
                };
                let row = op.immediate as u16;
                self.dst.touch(row, time, access)?;
                self.hold_half(UnitPipeline::Vector, row, time + VECTOR_HOLD);
            }
            _ => {}
        }
        if decoded.writes & 1 != 0 {
            let known = &mut self.vector.register0;
            *known = if decoded.duty == Duty::Immediate {
                op.fold(*known)
            } else {
                KnownBits::default()
            };
        }
        outside.queue(DatapathOp::Vector(op));
        Ok(())
    }
}
