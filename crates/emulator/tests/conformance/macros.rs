//! `SFPLOADMACRO`, and the modes that ttsim lacks, held to instructions that it has.

use lensing_chip::config::ADDR_MOD_DST_SEC0_DestIncr;
use lensing_chip::format::Format::Fp32;
use lensing_chip::memory_map::{Risc, WALL_CLOCK};

use crate::operands::{ORDINARY, Random};
use crate::program::{RiscProgram, op};
use crate::rig::{Case, OUTPUT};
use crate::strictness::{assert_faults, chip};

const AS_FP32: u32 = 3;
const NEXT_VECTOR: u32 = 1;
/// As a destination, this and the next three make an instruction a template.
const TEMPLATE: u32 = 12;
const SORT: u32 = 1;

// In a sub-unit's byte of a sequence.
const STORE: u32 = 3;
const FIRST_TEMPLATE: u32 = 4;
const DELAY: u32 = 8;
const TO_L16: u32 = 0x40;
const LOADED_IS_B: u32 = 0x80;

// In the miscellaneous word.
const STORES_AS_LOADED: u32 = 0xF0;
const DELAYS_COUNT_INSTRUCTIONS: u32 = 0xF00;

/// Sets macro 0 up. The bytes are for the simple, multiply-add, round and store sub-units.
fn set_up(
    templates: &[u32],
    [simple, multiply_add, round, store]: [u32; 4],
    miscellaneous: u32,
) -> Vec<u32> {
    let sequence = [
        op!(SFPLOADI, instr_mod0: 2, imm16: multiply_add << 8 | simple),
        op!(SFPLOADI, instr_mod0: 8, imm16: store << 8 | round),
        op!(SFPCONFIG, config_dest: 4),
        op!(SFPCONFIG, config_dest: 8, instr_mod1: 1, imm16_math: miscellaneous),
        op!(SFPNOP),
    ];
    [templates, &sequence].concat()
}

/// Macro 0, on the next vector.
fn load_macro(register: u32) -> u32 {
    op!(SFPLOADMACRO, lreg_ind: register & 3, dest_reg_addr: register >> 2, instr_mod0: AS_FP32, sfpu_addr_mode: NEXT_VECTOR)
}

fn load(lreg_ind: u32) -> u32 {
    op!(SFPLOAD, lreg_ind, instr_mod0: AS_FP32)
}

fn store(lreg_ind: u32) -> u32 {
    op!(SFPSTORE, lreg_ind, instr_mod0: AS_FP32, sfpu_addr_mode: NEXT_VECTOR)
}

/// Runs `body` for each vector of two tiles. Returns what Dst then holds, and the cycles.
fn run(before: &[u32], body: impl Fn(u32) -> Vec<u32>, after: &[u32]) -> (Vec<u8>, u32) {
    let mut case = Case::new("macros");
    let mut random = Random::new("macros");
    let mut program = RiscProgram::with_units();
    program.configure_thread(ADDR_MOD_DST_SEC0_DestIncr.word + NEXT_VECTOR as usize, 2);
    for slot in 0..2 {
        program.load_dst(64 * slot, case.place(&random.tile(ORDINARY, Fp32)));
    }
    let constants = [
        op!(SFPLOADI, lreg_ind: 6, imm16: 0x4339),
        op!(SFPLOADI, lreg_ind: 7, imm16: 0x467E),
    ];
    for &word in constants.iter().chain(before) {
        program.tensix(word);
    }
    program.drain();
    program.report_word(WALL_CLOCK);
    for word in (0..64)
        .flat_map(body)
        .chain([op!(SFPNOP); 4])
        .chain(after.iter().copied())
    {
        program.tensix(word);
    }
    program.settle();
    program.drain();
    program.report_word(WALL_CLOCK);
    program.report_dst(0, 132);
    let output = case.on(Risc::T0, program).run(&mut chip()).unwrap();
    let clock = |place: usize| u32::from_le_bytes(output.as_chunks().0[place]);
    (output[8..].to_vec(), clock(1) - clock(0))
}

/// [`run`] from the replay buffer, so that fetching instructions takes no time. `body` must repeat every four vectors.
fn run_replayed(before: &[u32], body: impl Fn(u32) -> Vec<u32>) -> (Vec<u8>, u32) {
    let words: Vec<_> = (0..4).flat_map(body).collect();
    let len = words.len() as u32;
    let before = [before, &[op!(REPLAY, len, load_mode: 1)], &words].concat();
    let replay = |vector| Vec::from_iter((vector % 4 == 0).then_some(op!(REPLAY, len)));
    run(&before, replay, &[])
}

/// An approximate exponential: scale, round to an integer, and shift that into the exponent.
#[test]
fn a_macro_does_five_instructions_in_a_cycle() {
    let scale = |lreg_dest| op!(SFPMAD, lreg_src_a: 6, lreg_src_c: 7, lreg_dest);
    let round = |lreg_dest| op!(SFP_STOCH_RND, lreg_dest, instr_mod1: 7);
    let shift = |lreg_dest| op!(SFPSHFT, imm12_math: 16, lreg_dest, instr_mod1: 5);
    let (expected, plain_cycles) = run_replayed(&[], |_| {
        vec![load(0), scale(0), round(0), shift(0), store(0)]
    });
    let sequence = [
        (FIRST_TEMPLATE + 2) | (3 * DELAY) | TO_L16,
        FIRST_TEMPLATE | LOADED_IS_B,
        (FIRST_TEMPLATE + 1) | (2 * DELAY),
        STORE | (4 * DELAY) | TO_L16,
    ];
    let templates = [scale(TEMPLATE), round(TEMPLATE + 1), shift(TEMPLATE + 2)];
    for counting in [0, DELAYS_COUNT_INSTRUCTIONS] {
        let before = set_up(&templates, sequence, STORES_AS_LOADED | counting);
        let (values, cycles) = run_replayed(&before, |vector| vec![load_macro(1 + vector % 4)]);
        assert!(values == expected);
        assert_eq!(
            (f64::from(plain_cycles - cycles) / 64.0).round(),
            5.0,
            "six cycles for a vector become one: {plain_cycles} and {cycles}"
        );
        let with_gaps = |vector| {
            [
                vec![load_macro(vector % 4)],
                vec![op!(NOP); vector as usize % 3],
            ]
            .concat()
        };
        assert!(run(&before, with_gaps, &[]).0 == expected);
    }
}

#[test]
fn a_scheduled_swap_keeps_a_running_maximum() {
    let next = op!(INCRWC, rwc_d: 2);
    let expected = run(
        &[],
        |_| vec![load(0), op!(SFPSWAP, lreg_c: 6, instr_mod1: SORT), next],
        &[store(6)],
    )
    .0;
    let swap = op!(SFPSWAP, lreg_c: 6, lreg_dest: TEMPLATE, instr_mod1: SORT);
    let before = set_up(
        &[swap],
        [FIRST_TEMPLATE | LOADED_IS_B, 0, 0, 0],
        DELAYS_COUNT_INSTRUCTIONS,
    );
    assert!(
        run(
            &before,
            |vector| vec![load_macro(vector % 2), op!(SFPNOP)],
            &[store(6)]
        )
        .0 == expected
    );
}

#[test]
fn rounding_a_float_ignores_the_bit_that_is_for_integers() {
    let rounded = |instr_mod1| {
        run(
            &[],
            |_| {
                vec![
                    load(0),
                    op!(SFP_STOCH_RND, instr_mod1),
                    op!(SFPCAST),
                    store(0),
                ]
            },
            &[],
        )
        .0
    };
    assert!(rounded(14) == rounded(6) && rounded(14) != rounded(7));
}

#[test]
fn a_register_that_was_cleared_by_halves_clears_the_lanes_modes() {
    let half = |instr_mod0| op!(SFPLOADI, instr_mod0);
    let doubled = |before: &[u32]| {
        run(
            before,
            |_| vec![load(0), op!(SFPMULI, imm16_math: 0x4000), store(0)],
            &[],
        )
        .0
    };
    assert!(
        doubled(&[load(0), half(10), half(8), op!(SFPCONFIG, config_dest: 15)]) == doubled(&[])
    );
    let mut program = RiscProgram::with_units();
    for word in [load(0), half(10), op!(SFPCONFIG, config_dest: 15)] {
        program.tensix(word);
    }
    assert_faults(Risc::T0, program, 1, &["has cleared register 0"]);
}

#[test]
fn the_round_sub_unit_shifts_like_the_simple_one() {
    for imm12_math in [16, 0xFF0] {
        let shifted = |word| run(&[], |_| vec![load(0), word, store(0)], &[]).0;
        assert!(
            shifted(op!(SFPSHFT2, imm12_math, instr_mod1: 6))
                == shifted(op!(SFPSHFT, imm12_math, instr_mod1: 1))
        );
    }
}

#[test]
fn a_lookup_follows_its_mode() {
    let table = [
        (0, 0x3C00),
        (1, 0x4000),
        (2, 0x4400),
        (4, 0xBC00),
        (5, 0x3800),
        (6, 0x4200),
    ];
    let before = table.map(|(lreg_ind, imm16)| op!(SFPLOADI, lreg_ind, imm16));
    let floats = |bytes: Vec<u8>| {
        bytes[8..][..2 * 4096]
            .as_chunks()
            .0
            .iter()
            .map(|word| f32::from_le_bytes(*word))
            .collect()
    };
    let inputs: Vec<f32> = floats(run(&[], |_| vec![], &[]).0);
    for instr_mod1 in [0, 3, 4, 7] {
        let outputs = floats(
            run(
                &before,
                |_| vec![load(3), op!(SFPLUTFP32, lreg_dest: 7, instr_mod1), store(7)],
                &[],
            )
            .0,
        );
        for (&x, y) in inputs.iter().zip(outputs) {
            // As pairs of fp16, the lower halves are zero bits, which stand for 2^-15.
            let six = instr_mod1 & 2 != 0;
            let tiny = (2f32.powi(-15), 2f32.powi(-15));
            let (slope, offset) = match x.abs() {
                ..0.5 | 1.0..1.5 | 2.0..4.0 if six => tiny,
                ..1.0 => {
                    if six {
                        (1.0, -1.0)
                    } else {
                        (0.0078125, -0.0078125)
                    }
                }
                ..2.0 => {
                    if six {
                        (2.0, 0.5)
                    } else {
                        (2.0, tiny.0)
                    }
                }
                _ => {
                    if six {
                        (4.0, 3.0)
                    } else {
                        (512.0, 32.0)
                    }
                }
            };
            let line = slope.mul_add(x.abs(), offset);
            let expected = if instr_mod1 & 4 != 0 {
                line.copysign(x)
            } else {
                line
            };
            assert!(
                (y - expected).abs() <= 1e-6 * slope.max(expected.abs()),
                "mode {instr_mod1} at {x}: {y}"
            );
        }
    }
}

#[test]
fn what_no_interlock_covers_is_a_fault() {
    let scale = op!(SFPMULI, imm16_math: 0x4000, lreg_dest: TEMPLATE);
    let not = op!(SFPNOT, lreg_dest: TEMPLATE + 1);
    let round = op!(SFP_STOCH_RND, lreg_dest: TEMPLATE + 2, instr_mod1: 1);
    let swap = op!(SFPSWAP, lreg_c: 6, lreg_dest: TEMPLATE + 3, instr_mod1: SORT);
    let [scales, inverts, rounds, swaps] = [0, 1, 2, 3].map(|template| FIRST_TEMPLATE + template);
    let first = load_macro(0);
    let nop = op!(SFPNOP);
    for (sequence, words, expected) in [
        (
            [0, scales, 0, STORE | DELAY],
            vec![first, nop, nop],
            "SFPSTORE() uses register 0 a cycle before",
        ),
        (
            [0, scales, 0, 0],
            vec![first, nop, store(0)],
            "uses register 0 a cycle before",
        ),
        (
            [inverts | DELAY, 0, 0, 0],
            vec![first, op!(SFPADDI), nop],
            "uses register 0 a cycle before",
        ),
        (
            [inverts, 0, 0, 0],
            vec![first, op!(SFPMOV, lreg_dest: 5)],
            "the chip drops it",
        ),
        ([inverts, 0, 0, 0], vec![first, first], "in the same cycle"),
        (
            [inverts, 0, rounds | DELAY, 0],
            vec![first, load_macro(1), nop],
            "just one must write L16",
        ),
        (
            [swaps | LOADED_IS_B, 0, 0, 0],
            vec![first, nop, op!(SFPMOV, lreg_c: 4, lreg_dest: 5)],
            "needs the next cycle",
        ),
        (
            [swaps | LOADED_IS_B, 0, 0, 0],
            vec![first, op!(SFPADDI, lreg_dest: 5)],
            "needs the MultiplyAdd sub-unit",
        ),
        ([0, inverts, 0, 0], vec![first], "cannot execute SFPNOT"),
        (
            [0, 0, 0, STORE | (7 * DELAY)],
            vec![first, nop],
            "would wait for ever",
        ),
        (
            [0, 0, 0, STORE],
            vec![first, op!(PACR)],
            "a wait is missing",
        ),
        (
            [0, 0, 0, STORE],
            vec![
                op!(SFPLOADMACRO, dest_reg_addr: 64, instr_mod0: AS_FP32),
                op!(PACR),
            ],
            "the Packer pipeline has used since its load",
        ),
        (
            [0; 4],
            vec![op!(SFPCONFIG, config_dest: 4, instr_mod1: 1), first],
            "may or may not see",
        ),
        ([0; 4], vec![op!(SFPLOADMACRO, lreg_ind: 4)], "sequence 1"),
    ] {
        let mut program = RiscProgram::with_units();
        program.aim_packer(OUTPUT, Fp32);
        let before = set_up(
            &[scale, not, round, swap],
            sequence,
            DELAYS_COUNT_INSTRUCTIONS,
        );
        program.back_to_back(&[before, words].concat());
        program.settle();
        assert_faults(Risc::T0, program, 1, &[expected]);
    }
}
