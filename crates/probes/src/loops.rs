//! Loops for T0, T1 and T2 that are assembled here and timed by `c/loops.c`.
//!
//! The measured programs had their instructions written out, at a length that a row may change.

use anyhow::{Result, ensure};
use lensing_chip::format::{Format, TILE_VALUES};
use lensing_chip::grid::NocNode;
use lensing_chip::isa::{DMANOP, STALLWAIT, block, until};
use lensing_chip::memory_map::Risc;

use crate::setup::{Bench, Setup, probe};

pub const CORE: NocNode = NocNode { x: 1, y: 2 };
const PROBES: [(Risc, &[u8]); 3] = [probe!(loops, T0), probe!(loops, T1), probe!(loops, T2)];
/// Where `c/loops.c` finds each loop.
const BODIES: u32 = 0x3_0000;
const BODY_BYTES: u32 = 0x4000;
/// The most instructions in a loop, which leaves room for its end.
pub const MAX_BODY: u32 = BODY_BYTES / 4 - 16;

/// `addi t1, t1, 1`.
pub const ADDITION: u32 = 0x0013_0313;

/// A Tensix instruction as a RISC-V core has it in its code.
pub const fn inline(word: u32) -> u32 {
    word.rotate_left(2)
}

/// What one RISC-V core runs.
#[derive(Clone, Default)]
pub struct Loop {
    body: Vec<u32>,
    /// Whether its time includes that of the Tensix instructions that it has issued.
    drains: bool,
    /// Cycles by which it starts later than the others.
    delay: u32,
}

impl Loop {
    pub fn of_risc(body: impl IntoIterator<Item = u32>) -> Self {
        Self {
            body: body.into_iter().collect(),
            ..Self::default()
        }
    }

    pub fn of_tensix(body: impl IntoIterator<Item = u32>) -> Self {
        Self {
            drains: true,
            ..Self::of_risc(body.into_iter().map(inline))
        }
    }

    pub fn after(self, delay: u32) -> Self {
        Self { delay, ..self }
    }

    /// A function that times as many passes as `a0` says. `a1` points to its results, `a2` to the clock, and `a3` to
    /// the register that waits for the Tensix thread.
    fn assemble(&self) -> Vec<u32> {
        const READ_CLOCK: u32 = 0x0006_2383; // lw t2, 0(a2)
        const NOTE_START: u32 = 0x0075_A023; // sw t2, 0(a1)
        const NOTE_END: u32 = 0x0075_A223; // sw t2, 4(a1)
        const FENCE: u32 = 0x0FF0_000F;
        const RETURN: u32 = 0x0000_8067;
        // sw zero, 0(a3); lw t2, 0(a3); andi t2, t2, 0
        const DRAIN: [u32; 3] = [0x0006_A023, 0x0006_A383, 0x0003_F393];

        let mut code = [vec![READ_CLOCK, NOTE_START], self.pass()].concat();
        if self.drains {
            let idle = STALLWAIT {
                stall_res: block::TDMA,
                wait_res: until::UNPACKER0_IDLE
                    | until::UNPACKER1_IDLE
                    | until::PACKER_IDLE
                    | until::MATRIX_IDLE
                    | until::VECTOR_IDLE,
            };
            code.extend([idle.encode(), DMANOP {}.encode()].map(inline));
            code.extend(DRAIN);
        } else {
            code.push(FENCE);
        }
        code.extend([READ_CLOCK, NOTE_END, RETURN]);
        code
    }

    /// The body, and the instructions that count `a0` down and go back.
    pub fn pass(&self) -> Vec<u32> {
        const COUNT_DOWN: u32 = 0xFFF5_0513; // addi a0, a0, -1
        const BRANCH_UNLESS_DONE: u32 = 0x8005_1063; // bnez a0, backwards
        const SKIP_IF_DONE: u32 = 0x0005_0463; // beqz a0, 8
        const JUMP: u32 = 0x8000_006F; // j backwards
        /// The most instructions that a branch can go back.
        const REACH: usize = 1024;

        let mut code = [self.body.as_slice(), &[COUNT_DOWN]].concat();
        let is_far = code.len() > REACH;
        code.extend(is_far.then_some(SKIP_IF_DONE));
        let back = (4 * code.len() as u32).wrapping_neg();
        code.push(if is_far {
            JUMP | (back & 0x7FE) << 20 | (back & 0x800) << 9 | back & 0xF_F000
        } else {
            BRANCH_UNLESS_DONE | (back & 0x7E0) << 20 | (back & 0x1E) << 7 | (back & 0x800) >> 4
        });
        code
    }
}

/// The loops of T0, T1 and T2, and the set-up that they share. Dst is 32 bits wide, and the packer writes fp32.
pub struct Loops {
    pub threads: [Loop; 3],
    /// Whether an untimed round comes first.
    pub warms_up: bool,
    pub unpack_format: Format,
    pub unpack_values: u32,
    /// Whether the matrix unit is given a bank of each source.
    pub fills_sources: bool,
    pub accumulates: bool,
    /// The most that semaphore 0 counts.
    pub capacity: u32,
}

/// When a loop started and ended, by its core's clock.
#[derive(Clone, Copy)]
pub struct Interval {
    pub start: u32,
    pub end: u32,
}

impl Interval {
    pub fn cycles(self) -> f64 {
        self.end.wrapping_sub(self.start).into()
    }
}

impl Loops {
    pub fn new(threads: [Loop; 3]) -> Self {
        Self {
            threads,
            warms_up: false,
            unpack_format: Format::Bf16,
            unpack_values: TILE_VALUES as u32,
            fills_sources: false,
            accumulates: false,
            capacity: 1,
        }
    }

    /// Runs each loop `repeats` times, beside whatever else `setup` has been given. An empty loop has no interval.
    pub fn run(
        &self,
        bench: &mut Bench,
        mut setup: Setup,
        repeats: [u32; 3],
    ) -> Result<[Option<Interval>; 3]> {
        for (index, thread) in self.threads.iter().enumerate() {
            ensure!(
                thread.body.len() <= MAX_BODY as usize,
                "a loop can have at most {MAX_BODY} instructions"
            );
            let address = BODIES + index as u32 * BODY_BYTES;
            setup.write(CORE, address, bytemuck::cast_slice(&thread.assemble()));
            let settings = [
                if thread.body.is_empty() {
                    0
                } else {
                    repeats[index]
                },
                thread.delay,
                1 + u32::from(self.warms_up),
                self.unpack_format as u32,
                self.unpack_values,
                self.fills_sources.into(),
                self.accumulates.into(),
                self.capacity,
            ];
            setup.load(CORE, PROBES[index], bytemuck::bytes_of(&settings));
        }
        let results = setup.run(bench)?;
        let mut intervals = [None; 3];
        for (index, (risc, _)) in PROBES.into_iter().enumerate() {
            if !self.threads[index].body.is_empty() {
                intervals[index] = Some(Interval {
                    start: results.of(CORE, risc)[0],
                    end: results.of(CORE, risc)[1],
                });
            }
        }
        Ok(intervals)
    }

    /// The cycles from the first start to the last end, with no other traffic.
    pub fn total(&self, bench: &mut Bench, repeats: u32) -> Result<f64> {
        let intervals = self.run(bench, Setup::default(), [repeats; 3])?;
        let ran: Vec<_> = intervals.into_iter().flatten().collect();
        let spans = ran.iter().flat_map(|first| {
            ran.iter()
                .map(|last| last.end.wrapping_sub(first.start) as i32)
        });
        Ok(spans.max().unwrap_or(0).into())
    }

    /// What one more pass adds to [`Self::total`].
    pub fn slope(&self, bench: &mut Bench) -> Result<f64> {
        const REPEATS: u32 = 32;
        Ok((self.total(bench, 2 * REPEATS)? - self.total(bench, REPEATS)?) / f64::from(REPEATS))
    }
}
