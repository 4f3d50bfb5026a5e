//! The vector unit's instructions.

use lensing_blackhole::config::ALU_ACC_CTRL_SFPU_Fp32_enabled;
use lensing_blackhole::isa::{Opcode, SFPIADD, SFPLOAD};

use super::registers::{Access, dst_row};
use super::vector_decode::{AS_CONFIGURED, Duty};
use super::{Issue, Pipeline, Surroundings, Tensix};
use crate::datapath::Op;
use crate::datapath::vector::{FLAG_STACK_DEPTH, Function, VectorOp};
use crate::refusal::{Result, refuse, require};
use crate::timing::tensix::VECTOR_LATENCY;

/// What the front end knows of the vector unit, none of which depends on values.
pub struct Scoreboard {
    /// A bit for the register that a multiply-add is about to write, and the cycle in which a reader would miss it.
    late: (u8, u64),
    /// Whether lane flags are in use: now in bit 0, and above it for each entry of their stack.
    flags_in_use: u32,
    depth: usize,
}

impl Scoreboard {
    pub fn new() -> Self {
        Self { late: (0, 0), flags_in_use: 1, depth: 0 }
    }

    fn track_flags(&mut self, opcode: Opcode, word: u32) -> Result<Function> {
        let SFPIADD { imm12_math, lreg_c, lreg_dest, instr_mod1 } = SFPIADD::decode(word);
        require!(opcode == Opcode::SFPSETCC || lreg_c | lreg_dest == 0);
        Ok(match (opcode, instr_mod1, imm12_math) {
            (Opcode::SFPSETCC, ..) => {
                require!(self.flags_in_use & 1 != 0, "lane flags are not in use");
                Function::Or
            }
            (Opcode::SFPENCC, 0, 0) => Function::ResetFlags { to: true, in_use: self.flags_in_use & 1 != 0 },
            (Opcode::SFPENCC, 10, 0..4) => {
                self.flags_in_use = self.flags_in_use & !1 | imm12_math & 1;
                Function::ResetFlags { to: imm12_math & 2 != 0, in_use: imm12_math & 1 != 0 }
            }
            (Opcode::SFPPUSHC, 0, 0) => {
                require!(self.depth < FLAG_STACK_DEPTH, "the stack of lane flags is full");
                (self.depth, self.flags_in_use) = (self.depth + 1, self.flags_in_use << 1 | self.flags_in_use & 1);
                Function::PushFlags
            }
            (Opcode::SFPPOPC, 0, 0) => {
                require!(self.depth > 0, "the stack of lane flags is empty");
                (self.depth, self.flags_in_use) = (self.depth - 1, self.flags_in_use >> 1);
                Function::PopFlags
            }
            (Opcode::SFPCOMPC, 0, 0) => {
                let needed = if self.depth == 0 { 1 } else { 3 };
                require!(self.flags_in_use & needed == needed, "lane flags are not in use");
                Function::ComplementFlags
            }
            _ => refuse!("this mode is not modelled"),
        })
    }
}

impl Tensix {
    #[inline(always)]
    pub(super) fn vector(
        &mut self,
        index: usize,
        opcode: Opcode,
        word: u32,
        outside: &mut Surroundings,
    ) -> Result<Issue> {
        let decoded = outside.vector_cache.get(opcode, word)?;
        let (late, late_cycle) = self.vector.late;
        let missed = decoded.reads & !decoded.interlocked & late != 0 && self.threads[index].time == late_cycle;
        require!(!missed, "the chip does not wait for the multiply-add just before to write register {}", late.ilog2());
        let ready = if decoded.reads & late != 0 { late_cycle + 1 } else { 0 };
        let until = self.occupy(index, Pipeline::Vector, ready, decoded.cycles.into(), VECTOR_LATENCY);

        let thread = &mut self.threads[index];
        let mut immediate = decoded.op.immediate;
        if decoded.duty == Duty::LateResult {
            self.vector.late = (1 << decoded.op.destination, thread.time + 1);
        } else if decoded.duty == Duty::Address {
            let SFPLOAD { instr_mod0, sfpu_addr_mode, dest_reg_addr, .. } = SFPLOAD::decode(word);
            let wide = instr_mod0 != AS_CONFIGURED || self.config.of(thread).is_set(ALU_ACC_CTRL_SFPU_Fp32_enabled);
            require!(wide, "16-bit Dst is not modelled");
            let address = dst_row(thread.dst_row(dest_reg_addr));
            require!(address.is_multiple_of(2));
            let access = Access { by: Pipeline::Vector, writes: opcode == Opcode::SFPSTORE, until };
            self.dst.touch(address, thread.time, access)?;
            thread.modify_rows(sfpu_addr_mode, false)?;
            immediate = address.into();
        } else if decoded.duty != Duty::None {
            if decoded.duty == Duty::Flags {
                let op = VectorOp { function: self.vector.track_flags(opcode, word)?, ..decoded.op };
                outside.queue(Op::Vector(op));
            }
            return Ok(Issue::Done);
        }
        outside.l1.queue(Op::Vector(VectorOp { immediate, ..decoded.op }), outside.workers);
        Ok(Issue::Done)
    }
}
