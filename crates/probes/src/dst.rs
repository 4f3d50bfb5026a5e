//! The matrix unit and the vector unit at work on Dst together.

use anyhow::{Result, ensure};
use lensing_chip::isa::{
    ELWMUL, MVMUL, SEMGET, SEMPOST, SEMWAIT, SFPLOAD, SFPMAD, SFPSTORE, STALLWAIT, block, until,
};

use crate::conditions::Conditions;
use crate::loops::{Loop, Loops};
use crate::setup::Bench;

const HALF_ROWS: u32 = 256;
/// The matrix unit writes the first tile of a half. The vector unit keeps clear of it, unless it is handed that tile.
const THIRD_TILE: u32 = 128;
/// The items of a loop whose length the row does not give.
const USUAL_ITEMS: u32 = 16;
const MAX_ITEMS: u32 = 256;

/// One instruction of the vector unit's part of an item.
#[derive(Clone, Copy)]
enum VectorStep {
    Load,
    MultiplyAdd,
    Store,
}

struct Work {
    is_matmul: bool,
    steps: Vec<VectorStep>,
}

impl Work {
    fn of(conditions: &Conditions) -> Self {
        let names = [
            (VectorStep::Load, "SFPLOAD"),
            (VectorStep::MultiplyAdd, "SFPMAD"),
            (VectorStep::Store, "SFPSTORE"),
        ];
        let has_all = conditions.says("load, multiply-add, store");
        let named = names
            .into_iter()
            .filter(|(_, name)| has_all || conditions.says(name));
        Self {
            is_matmul: conditions.says("MVMUL"),
            steps: named.map(|(step, _)| step).collect(),
        }
    }

    /// Eight blocks in turn, so that none waits for its own result.
    fn matrix(&self, first_row: u32, count: u32) -> Vec<u32> {
        let instruction = |index| {
            let dst = first_row + 8 * (index % 8);
            if self.is_matmul {
                MVMUL {
                    dst,
                    ..Default::default()
                }
                .encode()
            } else {
                ELWMUL {
                    dst,
                    ..Default::default()
                }
                .encode()
            }
        };
        (0..count).map(instruction).collect()
    }

    /// Four items at a time, step by step, so that none waits for its own result.
    fn vector(&self, first_row: u32, items: u32) -> Vec<u32> {
        const AS_FP32: u32 = 3;
        const ZERO: u32 = 9;
        const ONE: u32 = 10;
        let instruction = |step, item: u32| {
            let register = item % 4;
            let row = first_row + 4 * (item % 16);
            match step {
                VectorStep::Load => SFPLOAD {
                    lreg_ind: register,
                    instr_mod0: AS_FP32,
                    sfpu_addr_mode: 0,
                    dest_reg_addr: row,
                }
                .encode(),
                VectorStep::MultiplyAdd => SFPMAD {
                    lreg_src_a: register,
                    lreg_src_b: ONE,
                    lreg_src_c: ZERO,
                    lreg_dest: register,
                    instr_mod1: 0,
                }
                .encode(),
                VectorStep::Store => SFPSTORE {
                    lreg_ind: register,
                    instr_mod0: AS_FP32,
                    sfpu_addr_mode: 0,
                    dest_reg_addr: row,
                }
                .encode(),
            }
        };
        // The studies whose items end in a multiply-add ran them one after another.
        let together = if matches!(self.steps.last(), Some(VectorStep::Store)) {
            4
        } else {
            1
        };
        let mut words = Vec::new();
        for first in (0..items).step_by(together as usize) {
            for &step in &self.steps {
                words.extend(
                    (first..items.min(first + together)).map(|item| instruction(step, item)),
                );
            }
        }
        words
    }

    /// T1 fills each half in turn, and T0 works on it once semaphore 0 says so.
    fn handed_over(&self, items: u32) -> [Loop; 3] {
        const WHILE_ZERO: u32 = 1;
        const WHILE_FULL: u32 = 2;
        let section = |unit, condition, work: Vec<u32>, idle, signal| {
            let wait = SEMWAIT {
                stall_res: unit | block::SYNC,
                sem_sel: 1,
                wait_sem_cond: condition,
            };
            let finish = STALLWAIT {
                stall_res: block::SYNC,
                wait_res: idle,
            };
            [vec![wait.encode()], work, vec![finish.encode(), signal]].concat()
        };
        let take = SEMGET { sem_sel: 1 }.encode();
        let post = SEMPOST { sem_sel: 1 }.encode();
        let halves = [0, HALF_ROWS].into_iter();
        let consumer = halves.clone().flat_map(|row| {
            section(
                block::VECTOR,
                WHILE_ZERO,
                self.vector(row, items),
                until::VECTOR_IDLE,
                take,
            )
        });
        let producer = halves.flat_map(|row| {
            section(
                block::MATRIX,
                WHILE_FULL,
                self.matrix(row, items),
                until::MATRIX_IDLE,
                post,
            )
        });
        [
            Loop::of_tensix(consumer),
            Loop::of_tensix(producer),
            Loop::default(),
        ]
    }
}

/// Cycles for each item, which is the vector unit's steps and the matrix instructions beside them.
pub fn measure(conditions: &Conditions, bench: &mut Bench) -> Result<Option<f64>> {
    let work = Work::of(conditions);
    let forms = ["T1 issues", "an item is", "independent MVMUL"];
    if !forms.iter().any(|words| conditions.says(words)) {
        return Ok(None);
    }
    let count = |pattern| {
        let [count] = conditions.whole(pattern).unwrap_or([USUAL_ITEMS]);
        ensure!(
            (1..=MAX_ITEMS).contains(&count),
            "{count} items are not between 1 and {MAX_ITEMS}"
        );
        Ok(count)
    };
    let vector_row = if conditions.says("same half") {
        THIRD_TILE
    } else {
        HALF_ROWS
    };
    let [capacity] = conditions.whole("capacity #").unwrap_or([1]);
    ensure!(
        (1..=2).contains(&capacity),
        "Dst has two halves, so a capacity of {capacity} cannot be used"
    );
    let (threads, items) = if conditions.says("semaphore") {
        let items = count("# items a section")?;
        (work.handed_over(items), 2 * items)
    } else if conditions.says("one thread") {
        let items = count("bursts of #")?;
        // Short bursts are repeated, so that the loop's own instructions do not count.
        let bursts = USUAL_ITEMS.div_ceil(items);
        let matrix = work.matrix(0, bursts * items);
        let vector = work.vector(vector_row, items);
        let words = matrix
            .chunks(items as usize)
            .flat_map(|burst| [burst, &vector].concat());
        let thread = Loop::of_tensix(words);
        ([Loop::default(), thread, Loop::default()], bursts * items)
    } else {
        let items = count("T0 issues # ")?;
        let matrix = Loop::of_tensix(work.matrix(0, count("T1 issues # ")?));
        let vector = Loop::of_tensix(work.vector(vector_row, items));
        ([vector, matrix, Loop::default()], items)
    };
    let loops = Loops {
        fills_sources: true,
        capacity,
        ..Loops::new(threads)
    };
    Ok(Some(loops.slope(bench)? / f64::from(items)))
}
