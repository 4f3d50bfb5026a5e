//! What each vector instruction means, as far as its word alone says.

use lensing_blackhole::isa::{self, Opcode, SFP_STOCH_RND, SFPADDI, SFPCONFIG, SFPIADD, SFPLOAD, SFPLOADI, SFPMAD};

use crate::datapath::vector::{Function, IMMEDIATE, ONE, Test, VectorOp, WRITABLE, ZERO};
use crate::refusal::{Result, refuse, require};

/// From here up, a destination would program `SFPLOADMACRO`.
const TEMPLATES: u8 = 12;
/// The mode of a load or a store that takes its format from the configuration.
pub const AS_CONFIGURED: u32 = 0;
const SIGN: Function = Function::Insert { shift: 31, width: 1 };
const EXPONENT: Function = Function::Insert { shift: 23, width: 8 };
const FRACTION: Function = Function::Insert { shift: 0, width: 23 };

/// What the front end has to do about an instruction, besides queueing its op.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    None,
    /// There is no op.
    Skip,
    /// Note that the result comes a cycle late.
    LateResult,
    /// Find the address in Dst.
    Address,
    /// Follow, or check, the state of the lane flags.
    Flags,
}

#[derive(Clone, Copy)]
pub struct Decoded {
    word: u32,
    pub op: VectorOp,
    pub duty: Duty,
    pub cycles: u8,
    /// A bit for each writable register that it reads, and for each that the chip's interlock knows it to read.
    pub reads: u8,
    pub interlocked: u8,
}

/// Recently decoded instructions, shared by all tiles.
pub struct VectorCache(Vec<Option<Decoded>>);

impl VectorCache {
    const INDEX_BITS: u32 = 12;

    pub fn new() -> Self {
        Self(vec![None; 1 << Self::INDEX_BITS])
    }

    #[inline(always)]
    pub(super) fn get(&mut self, opcode: Opcode, word: u32) -> Result<&Decoded> {
        let entry = &mut self.0[(word.wrapping_mul(0x9E37_79B1) >> (32 - Self::INDEX_BITS)) as usize];
        if entry.as_ref().is_none_or(|decoded| decoded.word != word) {
            *entry = Some(decode(opcode, word)?);
        }
        Ok(entry.as_ref().expect("it has just been filled"))
    }
}

#[cold]
fn decode(opcode: Opcode, word: u32) -> Result<Decoded> {
    let nothing = op(Function::Or, IMMEDIATE, IMMEDIATE, IMMEDIATE);
    let (op, duty) = match opcode {
        Opcode::SFPLOAD | Opcode::SFPSTORE => (decode_dst_access(opcode, SFPLOAD::decode(word))?, Duty::Address),
        Opcode::SFPMAD | Opcode::SFPADD | Opcode::SFPMUL | Opcode::SFPMULI | Opcode::SFPADDI => {
            (decode_multiply_add(opcode, word)?, Duty::LateResult)
        }
        Opcode::SFPLOADI => (decode_load_immediate(SFPLOADI::decode(word))?, Duty::None),
        Opcode::SFP_STOCH_RND => (decode_round(SFP_STOCH_RND::decode(word))?, Duty::None),
        Opcode::SFPCONFIG => {
            decode_config(SFPCONFIG::decode(word))?.map_or((nothing, Duty::Skip), |op| (op, Duty::None))
        }
        Opcode::SFPENCC | Opcode::SFPPUSHC | Opcode::SFPPOPC | Opcode::SFPCOMPC => (nothing, Duty::Flags),
        Opcode::SFPSETCC => (decode_simple(opcode, word)?, Duty::Flags),
        Opcode::SFPNOP => (nothing, Duty::Skip),
        _ => (decode_simple(opcode, word)?, Duty::None),
    };
    let reads =
        (0..WRITABLE).filter(|register| op.function == Function::Transpose || [op.a, op.b, op.c].contains(register));
    let interlocked = reads.clone().filter(|&register| is_interlocked(opcode, word, &op, register));
    let bit = |register: u8| 1u8 << register;
    let slow = matches!(op.function, Function::Swap | Function::Sort { .. } | Function::NextLane { .. });
    Ok(Decoded {
        word,
        op,
        duty,
        cycles: 1 + u8::from(slow),
        reads: reads.map(bit).sum(),
        interlocked: interlocked.map(bit).sum(),
    })
}

fn decode_dst_access(opcode: Opcode, SFPLOAD { lreg_ind, instr_mod0, .. }: SFPLOAD) -> Result<VectorOp> {
    const FP32: u32 = 3;
    const INTEGER: u32 = 4;
    const SIGN_MAGNITUDE: u32 = 12;
    let register = lreg_ind as u8;
    require!(register < TEMPLATES);
    let flush_denormals = match instr_mod0 {
        AS_CONFIGURED | FP32 => true,
        INTEGER | SIGN_MAGNITUDE => false,
        _ => refuse!("only the 32-bit modes are modelled"),
    };
    Ok(match opcode {
        Opcode::SFPLOAD => op(Function::Load, register, IMMEDIATE, IMMEDIATE),
        _ => op(Function::Store { flush_denormals }, IMMEDIATE, IMMEDIATE, register),
    })
}

/// An op on registers `b` and `c`.
fn op(function: Function, destination: u8, b: u8, c: u8) -> VectorOp {
    VectorOp { function, destination, a: IMMEDIATE, b, c, test: Test::Unchanged, immediate: 0 }
}

/// An op whose `b` is a constant.
fn immediate_op(function: Function, destination: u8, immediate: u32, c: u8) -> VectorOp {
    VectorOp { immediate, ..op(function, destination, IMMEDIATE, c) }
}

/// The instructions with a 12-bit immediate, a source, a destination and a mode.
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
        1 => whole((imm16 & 0x8000) << 16 | (((imm16 & 0x7FFF) << 13) + ((127 - 15) << 23))),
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
