//! The vector unit's instructions.

use lensing_blackhole::config::ALU_ACC_CTRL_SFPU_Fp32_enabled;
use lensing_blackhole::isa::{self, Opcode, SFP_STOCH_RND, SFPADDI, SFPCONFIG, SFPIADD, SFPLOAD, SFPLOADI, SFPMAD};

use super::registers::{Access, dst_row};
use super::{Issue, Pipeline, Surroundings, Tensix};
use crate::datapath::Op;
use crate::datapath::vector::{FLAG_STACK_DEPTH, Function, IMMEDIATE, ONE, Test, VectorOp, WRITABLE, ZERO};
use crate::refusal::{Result, refuse, require};
use crate::timing::tensix::VECTOR_LATENCY;

/// From here up, a destination would program `SFPLOADMACRO`.
const TEMPLATES: u8 = 12;
const SIGN: Function = Function::Insert { shift: 31, width: 1 };
const EXPONENT: Function = Function::Insert { shift: 23, width: 8 };
const FRACTION: Function = Function::Insert { shift: 0, width: 23 };

/// What the front end knows of the vector unit, none of which depends on values.
pub struct Scoreboard {
    /// The register that a multiply-add is about to write, and the one cycle in which that is too late for a reader.
    late: (u8, u64),
    /// Whether lane flags are in use: now in bit 0, and above it for each entry of their stack.
    flags_in_use: u32,
    depth: usize,
}

impl Scoreboard {
    pub fn new() -> Self {
        Self { late: (u8::MAX, 0), flags_in_use: 1, depth: 0 }
    }

    fn track_flags(&mut self, opcode: Opcode, word: u32) -> Result<Function> {
        let SFPIADD { imm12_math, lreg_c, lreg_dest, instr_mod1 } = SFPIADD::decode(word);
        require!(lreg_c | lreg_dest == 0);
        Ok(match (opcode, instr_mod1, imm12_math) {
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

/// An op on registers `b` and `c`.
#[inline(always)]
fn op(function: Function, destination: u8, b: u8, c: u8) -> VectorOp {
    VectorOp { function, destination, a: IMMEDIATE, b, c, test: Test::Unchanged, immediate: 0 }
}

/// An op whose `b` is a constant.
#[inline(always)]
fn immediate_op(function: Function, destination: u8, immediate: u32, c: u8) -> VectorOp {
    VectorOp { immediate, ..op(function, destination, IMMEDIATE, c) }
}

/// The instructions with a 12-bit immediate, a source, a destination and a mode.
#[inline(always)]
fn decode_simple(opcode: Opcode, word: u32) -> Result<VectorOp> {
    use Function::*;
    use Opcode::*;
    let isa::SFPIADD { imm12_math: immediate, lreg_c, lreg_dest, instr_mod1: mode } = isa::SFPIADD::decode(word);
    let (d, c, signed) = (lreg_dest as u8, lreg_c as u8, ((immediate << 20) as i32 >> 20) as u32);
    require!(d < if opcode == SFPSWAP { TEMPLATES } else { WRITABLE }, "register {d} cannot be the destination");
    let testing = |test, op| VectorOp { test, ..op };
    Ok(match (opcode, mode, immediate) {
        (SFPIADD, 0..=10, _) if mode & 3 != 3 => {
            let sum = match mode & 3 {
                0 => op(Add, d, d, c),
                1 => immediate_op(Add, d, signed, c),
                _ => op(Subtract, d, d, c),
            };
            testing([Test::Negative, Test::Unchanged, Test::NotNegative][mode as usize / 4], sum)
        }
        (SFPSHFT, 0 | 2, 0) => op(Shift { arithmetic: mode == 2 }, d, d, c),
        (SFPSHFT, 1 | 3 | 5 | 7, _) => {
            let shift = op(Shift { arithmetic: mode & 2 != 0 }, d, if mode & 4 != 0 { c } else { d }, IMMEDIATE);
            VectorOp { immediate: signed, ..shift }
        }
        (SFPSHFT2, 3 | 4, 0) => op(NextLane { wrap: mode == 3 }, d, IMMEDIATE, c),
        (SFPSHFT2, 5, 0..16) => op(Shift { arithmetic: false }, d, immediate as u8, c),
        (SFPSWAP, 0, 0) => op(Swap, IMMEDIATE, d, c),
        (SFPSWAP, 1..=3, 0) => op(Sort { rows: [0b1111, 0b0011, 0b0101][mode as usize - 1] }, IMMEDIATE, d, c),
        (SFPSWAP, 9, 0) => op(Sort { rows: 0 }, IMMEDIATE, d, c),
        (SFPMOV, 0 | 1, 0) => immediate_op(Xor, d, mode << 31, c),
        (SFPMOV, 2, 0) => op(CopyAll, d, IMMEDIATE, c),
        (SFPDIVP2, 0, 0..0x80 | 0xF80..) => immediate_op(SetExponent, d, immediate, c),
        (SFPDIVP2, 1, 0..0x80 | 0xF80..) => immediate_op(AddExponent, d, immediate, c),
        (SFPEXEXP, 0, 0) => immediate_op(Exponent, d, 127, c),
        (SFPEXEXP, 1, 0) => immediate_op(Exponent, d, 0, c),
        (SFPEXEXP, 2, 0) => testing(Test::Negative, immediate_op(Exponent, d, 127, c)),
        (SFPEXEXP, 10, 0) => testing(Test::NotNegative, immediate_op(Exponent, d, 127, c)),
        (SFPEXMAN, 0 | 1, 0) => immediate_op(Insert { shift: 23, width: 9 }, d, (1 - mode) << 23, c),
        (SFPSETEXP, 0, 0) => op(SetExponent, d, d, c),
        (SFPSETEXP, 1, 0..256) => immediate_op(SetExponent, d, immediate, c),
        (SFPSETEXP, 2, 0) => op(EXPONENT, d, d, c),
        (SFPSETMAN, 0, 0) => op(FRACTION, d, d, c),
        (SFPSETMAN, 1, 0) => immediate_op(FRACTION, d, 0, c),
        (SFPSETSGN, 0, 0) => op(SIGN, d, d, c),
        (SFPSETSGN, 1, 0 | 1) => immediate_op(SIGN, d, immediate << 31, c),
        (SFPABS, 0, 0) => op(AbsoluteInteger, d, IMMEDIATE, c),
        (SFPABS, 1, 0) => op(AbsoluteFloat, d, IMMEDIATE, c),
        (SFPAND | SFPOR, 0, 0) | (SFPAND | SFPOR, 1, 0..16) => {
            op(if opcode == SFPAND { And } else { Or }, d, if mode == 1 { immediate as u8 } else { d }, c)
        }
        (SFPXOR, 0, 0) => op(Xor, d, d, c),
        (SFPNOT, 0, 0) => immediate_op(Xor, d, u32::MAX, c),
        (SFPCAST, 0, 0) => op(IntegerToFloat, d, IMMEDIATE, c),
        (SFPCAST, 3, 0) => op(FlipIntegerForm, d, IMMEDIATE, c),
        (SFPARECIP, 0, 0) => op(Reciprocal, d, IMMEDIATE, c),
        (SFPGT | SFPLE, 1, 0) => testing(Test::NotZero, op(Greater { expected: opcode == SFPGT }, IMMEDIATE, d, c)),
        (SFPGT | SFPLE, 8, 0) => op(Greater { expected: opcode == SFPGT }, d, d, c),
        (SFPSETCC, 0 | 2 | 4 | 6, 0) if d == 0 => {
            let test = [Test::Negative, Test::NotZero, Test::NotNegative, Test::Zero][mode as usize / 2];
            testing(test, immediate_op(Or, IMMEDIATE, 0, c))
        }
        (SFPTRANSP, 0, 0) if c | d == 0 => op(Transpose, IMMEDIATE, IMMEDIATE, IMMEDIATE),
        _ => refuse!("this mode is not modelled"),
    })
}

#[inline(always)]
fn decode_multiply_add(opcode: Opcode, word: u32) -> Result<VectorOp> {
    let SFPMAD { lreg_src_a, lreg_src_b, lreg_src_c, lreg_dest, instr_mod1 } = SFPMAD::decode(word);
    let [a, b, c, d] = [lreg_src_a as u8, lreg_src_b as u8, lreg_src_c as u8, lreg_dest as u8];
    let function = Function::MultiplyAdd { negate_product: instr_mod1 & 1 != 0, negate_addend: instr_mod1 & 2 != 0 };
    let immediate = SFPADDI::decode(word).imm16_math << 16;
    require!(d < WRITABLE, "register {d} cannot be the destination");
    let (a, b, c) = match (opcode, instr_mod1) {
        (Opcode::SFPMAD, 0..4) => (a, b, c),
        (Opcode::SFPADD, 0..4) if a == ONE || b == ONE => (a, b, c),
        (Opcode::SFPMUL, 0..2) if c == ZERO => (a, b, c),
        (Opcode::SFPMULI, 0) => (IMMEDIATE, d, ZERO),
        (Opcode::SFPADDI, 0) => (IMMEDIATE, ONE, d),
        _ => refuse!("this mode is not modelled"),
    };
    Ok(VectorOp { a, immediate, ..op(function, d, b, c) })
}

fn decode_load_immediate(SFPLOADI { lreg_ind, instr_mod0, imm16 }: SFPLOADI) -> Result<VectorOp> {
    let d = lreg_ind as u8;
    require!(d < WRITABLE, "register {d} cannot be the destination");
    let whole = |value| immediate_op(Function::Or, d, value, IMMEDIATE);
    Ok(match instr_mod0 {
        0 => whole(imm16 << 16),
        // fp16, with no special exponents.
        1 => whole((imm16 & 0x8000) << 16 | ((imm16 & 0x7FFF) << 13) + ((127 - 15) << 23)),
        2 => whole(imm16),
        4 => whole(imm16 as i16 as u32),
        8 => immediate_op(Function::Insert { shift: 16, width: 16 }, d, imm16 << 16, d),
        10 => immediate_op(Function::Insert { shift: 0, width: 16 }, d, imm16, d),
        _ => refuse!("there is no such mode"),
    })
}

fn decode_round(fields: SFP_STOCH_RND) -> Result<VectorOp> {
    let (d, c, signed) = (fields.lreg_dest as u8, fields.lreg_src_c as u8, fields.instr_mod1 & 1 != 0);
    require!(d < WRITABLE && fields.rnd_mode == 0 && fields.imm8_math == 0);
    Ok(match fields.instr_mod1 {
        1 => op(Function::RoundToBf16, d, IMMEDIATE, c),
        2 | 3 => immediate_op(Function::RoundToInteger { signed }, d, 0xFF >> u32::from(signed), c),
        6 | 7 => immediate_op(Function::RoundToInteger { signed }, d, 0xFFFF >> u32::from(signed), c),
        _ => refuse!("this mode is not modelled"),
    })
}

fn decode_config(SFPCONFIG { imm16_math, config_dest, instr_mod1 }: SFPCONFIG) -> Result<Option<VectorOp>> {
    const LANE_CONFIGURATION: u32 = 15;
    Ok(match (config_dest, instr_mod1, imm16_math) {
        (11..=14, 0, 0) => Some(op(Function::SetConstant, config_dest as u8, IMMEDIATE, 0)),
        (11, 1, 0) => Some(immediate_op(Function::SetConstant, 11, (-1f32).to_bits(), IMMEDIATE)),
        (LANE_CONFIGURATION, 1, 0) => None,
        _ => refuse!("only constants, and clearing the lane configuration, are modelled"),
    })
}

/// Whether the chip's interlock knows that the op reads `register`.
fn is_interlocked(opcode: Opcode, word: u32, op: &VectorOp, register: u8) -> bool {
    let SFPIADD { lreg_c, lreg_dest, instr_mod1, .. } = SFPIADD::decode(word);
    let (as_c, as_d) = (lreg_c == register.into(), lreg_dest == register.into());
    match (opcode, op.function) {
        (_, Function::Sort { .. } | Function::NextLane { .. } | Function::SetConstant) => false,
        (Opcode::SFPLOADI, _) => SFPLOADI::decode(word).instr_mod0 == 8,
        (Opcode::SFPIADD | Opcode::SFPSHFT | Opcode::SFPSETSGN, _) => as_c,
        (Opcode::SFPAND | Opcode::SFPOR | Opcode::SFPSHFT2, _) if instr_mod1 != 0 => as_c || as_d,
        _ => true,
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
        let op = match opcode {
            Opcode::SFPLOAD | Opcode::SFPSTORE => Some(self.decode_dst_access(index, opcode, SFPLOAD::decode(word))?),
            Opcode::SFPMAD | Opcode::SFPADD | Opcode::SFPMUL | Opcode::SFPMULI | Opcode::SFPADDI => {
                Some(decode_multiply_add(opcode, word)?)
            }
            Opcode::SFPLOADI => Some(decode_load_immediate(SFPLOADI::decode(word))?),
            Opcode::SFP_STOCH_RND => Some(decode_round(SFP_STOCH_RND::decode(word))?),
            Opcode::SFPCONFIG => decode_config(SFPCONFIG::decode(word))?,
            Opcode::SFPENCC | Opcode::SFPPUSHC | Opcode::SFPPOPC | Opcode::SFPCOMPC => {
                Some(op(self.vector.track_flags(opcode, word)?, IMMEDIATE, IMMEDIATE, IMMEDIATE))
            }
            Opcode::SFPNOP => None,
            _ => {
                require!(opcode != Opcode::SFPSETCC || self.vector.flags_in_use & 1 != 0, "lane flags are not in use");
                Some(decode_simple(opcode, word)?)
            }
        };
        let Some(op) = op else {
            self.occupy(index, Pipeline::Vector, 0, 1, 0);
            return Ok(Issue::Done);
        };

        let (late, late_cycle) = self.vector.late;
        let reads_late = (op.a == late) | (op.b == late) | (op.c == late);
        if reads_late && self.threads[index].time == late_cycle {
            let interlocked = is_interlocked(opcode, word, &op, late);
            require!(interlocked, "the chip does not wait for the multiply-add just before to write register {late}");
        }
        let cycles = if matches!(op.function, Function::Swap | Function::Sort { .. } | Function::NextLane { .. }) {
            2
        } else {
            1
        };
        let ready = if reads_late { late_cycle + 1 } else { 0 };
        let until = self.occupy(index, Pipeline::Vector, ready, cycles, VECTOR_LATENCY);
        let time = self.threads[index].time;
        match op.function {
            Function::MultiplyAdd { .. } => self.vector.late = (op.destination, time + 1),
            Function::Load { address } | Function::Store { address, .. } => {
                self.dst.touch(
                    address,
                    time,
                    Access { by: Pipeline::Vector, writes: opcode == Opcode::SFPSTORE, until },
                )?;
            }
            _ => {}
        }
        outside.queue(Op::Vector(op));
        Ok(Issue::Done)
    }

    #[inline(always)]
    fn decode_dst_access(&mut self, index: usize, opcode: Opcode, fields: SFPLOAD) -> Result<VectorOp> {
        const AS_CONFIGURED: u32 = 0;
        const FP32: u32 = 3;
        const INTEGER: u32 = 4;
        const SIGN_MAGNITUDE: u32 = 12;
        let thread = &mut self.threads[index];
        let flush_denormals = match fields.instr_mod0 {
            FP32 => true,
            AS_CONFIGURED if self.config.of(thread).is_set(ALU_ACC_CTRL_SFPU_Fp32_enabled) => true,
            INTEGER | SIGN_MAGNITUDE => false,
            _ => refuse!("only the 32-bit modes are modelled"),
        };
        let (register, address) = (fields.lreg_ind as u8, dst_row(thread.dst_row(fields.dest_reg_addr)));
        require!(register < TEMPLATES && address.is_multiple_of(2));
        thread.modify_rows(fields.sfpu_addr_mode, false)?;
        Ok(match opcode {
            Opcode::SFPLOAD => op(Function::Load { address }, register, IMMEDIATE, IMMEDIATE),
            _ => op(Function::Store { address, flush_denormals }, IMMEDIATE, IMMEDIATE, register),
        })
    }
}
