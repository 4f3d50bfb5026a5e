//! `SFPLOADMACRO`: a load that schedules an instruction on each of the vector unit's other four sub-units.
//!
//! Nothing stalls for a scheduled instruction. Wherever the chip would drop one or read a stale value, this faults.

use lensing_chip::isa::{self, Opcode, SFPCONFIG, SFPLOAD, SFPLOADMACRO, SFPNOP, SFPSTORE};

use super::registers::DstAccess;
use super::vector::Late;
use super::vector_decode::{
    self, Duty, FLAGS, LANE_MODES, Lateness, SubUnit, VectorInstruction, VectorRegisters,
};
use super::{Coprocessor, Surroundings, UnitPipeline};
use crate::datapath::vector::{BONUS, LaneFunction, WRITABLE};
use crate::fault::{Result, refuse, require};
use crate::inject::MacroDefect;
use crate::timing::coprocessor::VECTOR_LATENCY;

const MACROS: usize = 4;
/// In the order of their bytes in a sequence.
const SUB_UNITS: [SubUnit; 4] = [
    SubUnit::Simple,
    SubUnit::MultiplyAdd,
    SubUnit::Round,
    SubUnit::Store,
];
const DELAYS: usize = 8;

// A sub-unit's byte of a sequence.
const CHOICE: u32 = 7;
const DELAY_SHIFT: u32 = 3;
const USES_BONUS: u32 = 0x40;
/// The loaded register replaces operand B and not C. For a store, the template's own register is stored.
const REPLACES_B: u32 = 0x80;

// The miscellaneous word, whose low four bits are the mode of stores.
const LOAD_MODE_SHIFT: u32 = 4;
const COUNTS_INSTRUCTIONS_SHIFT: u32 = 8;

/// What one macro schedules on each sub-unit.
type MacroSteps = [Option<VectorInstruction>; SUB_UNITS.len()];

#[derive(Default)]
pub struct MacroQueue {
    /// `None` is whatever the previous program left.
    templates: [Option<u32>; MACROS],
    sequences: [Option<u32>; MACROS],
    miscellaneous: Option<u32>,
    /// By macro and loaded register, as far as they have been needed.
    plans: Box<[[Option<MacroSteps>; WRITABLE as usize]; MACROS]>,
    /// A circular buffer by delay, from `head`.
    slots: [MacroSteps; DELAYS],
    head: usize,
    /// Four bits for each delay, one for each sub-unit that has an instruction waiting.
    waiting: u32,
    /// The first cycle that has not been played out.
    clock: u64,
    /// What the last cycle's scheduled instructions have yet to write.
    late: Late,
    /// The thread whose macros are waiting, unless it has drained and so has nothing more to issue.
    pub owner: Option<usize>,
    /// An injected defect. What it breaks gives wrong values and no fault, as on a card.
    defect: Option<MacroDefect>,
}

impl MacroQueue {
    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.waiting != 0
    }

    /// Whether an instruction at `time` can meet a scheduled one.
    #[inline(always)]
    pub fn is_active(&self, time: u64) -> bool {
        self.is_waiting() || time <= self.late.cycle
    }

    /// Executes an `SFPCONFIG` of the macros or the lanes' modes, or an instruction that writes itself to a template.
    pub fn configure(&mut self, opcode: Opcode, word: u32, register0: Option<u32>) -> Result {
        require!(
            !self.is_waiting(),
            "instructions that a macro scheduled are still waiting"
        );
        let SFPCONFIG {
            imm16_math,
            config_dest,
            instr_mod1,
        } = SFPCONFIG::decode(word);
        if opcode == Opcode::SFPCONFIG && config_dest == LANE_MODES {
            require!(
                register0 == Some(0),
                "only modelled where SFPLOADI has cleared register 0"
            );
            return Ok(());
        }
        let (target, value) = match vector_decode::template_written(opcode, word) {
            Some(template) => (template, Some(word)),
            None if instr_mod1 == 1 && config_dest as usize >= MACROS => {
                (config_dest as usize, Some(imm16_math))
            }
            None => (config_dest as usize, register0),
        };
        require!(
            value.is_some(),
            "only modelled where SFPLOADI has set register 0"
        );
        let mut targets = self
            .templates
            .iter_mut()
            .chain(&mut self.sequences)
            .chain([&mut self.miscellaneous]);
        *targets.nth(target).expect("the decoder has checked it") = value;
        *self.plans = Default::default();
        Ok(())
    }

    #[cold]
    fn plan(&self, sequence: u32, loaded: u8) -> Result<MacroSteps> {
        let mut plan = MacroSteps::default();
        for ((step, sub_unit), bits) in plan
            .iter_mut()
            .zip(SUB_UNITS)
            .zip(sequence.to_le_bytes().map(u32::from))
        {
            let word = match bits & CHOICE {
                0 => continue,
                1 => refuse!("sequence {sequence:#x} makes the undefined choice 1"),
                2 => SFPNOP {}.encode(),
                3 => SFPSTORE::default().encode(),
                choice => match self.templates[choice as usize - MACROS] {
                    Some(word) => word,
                    None => refuse!("template {} has not been set", choice as usize - MACROS),
                },
            };
            let fits = |&opcode: &Opcode| {
                SubUnit::of(opcode) == sub_unit
                    || (opcode == Opcode::SFPNOP && sub_unit != SubUnit::Store)
            };
            let Some(opcode) = Opcode::of(word).filter(fits) else {
                refuse!(
                    "the {sub_unit:?} sub-unit cannot execute {}",
                    isa::disassemble(word)
                )
            };
            let named = VectorRegisters::of(opcode, word);
            let result = if bits & USES_BONUS != 0 {
                BONUS
            } else {
                loaded
            };
            let registers = match (sub_unit, bits & REPLACES_B != 0) {
                (SubUnit::Store, true) if result != BONUS => named,
                (SubUnit::Store, _) => VectorRegisters { d: result, ..named },
                (_, true) => VectorRegisters {
                    b: loaded,
                    c: named.c,
                    d: result,
                },
                (_, false) => VectorRegisters {
                    b: named.b,
                    c: loaded,
                    d: result,
                },
            };
            let decoded = vector_decode::decode(opcode, word, registers)?;
            let plain = !matches!(decoded.duty, Duty::Flags | Duty::Configure);
            require!(
                plain,
                "scheduling {} is not modelled",
                isa::disassemble(word)
            );
            *step = Some(VectorInstruction {
                sub_unit,
                ..decoded
            });
        }
        Ok(plan)
    }

    /// Whether delays pass only as instructions issue.
    fn counts_instructions(&self) -> bool {
        let sub_units = self.miscellaneous.unwrap_or(0) >> COUNTS_INSTRUCTIONS_SHIFT & 0xF;
        self.waiting & (sub_units * 0x1111_1111) != 0
            && self.defect != Some(MacroDefect::CountsCycles)
    }
}

/// Faults if the instructions of one cycle, or what `late` has yet to write, get in each other's way.
fn check_cycle(group: &[VectorInstruction], late: Late) -> Result {
    let mut sub_units = 0;
    let mut written = 0;
    let mut bonus_writers = 0;
    for decoded in group {
        let sub_unit = decoded.sub_unit;
        let name = || isa::disassemble(decoded.word);
        let overwritten = if late.lateness == Lateness::TwoCycles {
            decoded.writes
        } else {
            0
        };
        let stale = late.registers & (decoded.reads | overwritten);
        let twice = written & decoded.writes;
        if stale | twice != 0 {
            let name = name();
            let register = (stale | twice).trailing_zeros();
            require!(
                stale == 0,
                "{name} uses register {register} a cycle before its result is there"
            );
            refuse!("{name} writes register {register} in the same cycle as another instruction");
        }
        require!(
            sub_units & sub_unit.bit() == 0,
            "the chip drops it: a macro has the {sub_unit:?} sub-unit this cycle"
        );
        sub_units |= sub_unit.bit();
        written |= decoded.writes;
        bonus_writers += u32::from(sub_unit.shares_a_port() && decoded.op.destination == BONUS);
    }
    let working = |sub_unit: SubUnit| {
        group
            .iter()
            .any(|one| one.sub_unit == sub_unit && one.duty != Duty::Skip)
    };
    let (simple, round) = (working(SubUnit::Simple), working(SubUnit::Round));
    require!(
        !simple || !round || bonus_writers == 1,
        "of a simple and a round instruction, just one must write L16"
    );
    require!(
        late.lateness != Lateness::TwoCycles || !(simple || round),
        "a swap or a rotation needs the next cycle too"
    );
    let swaps = group.iter().any(|one| {
        matches!(
            one.op.function,
            LaneFunction::Swap | LaneFunction::Sort { .. }
        )
    });
    require!(
        !swaps || !working(SubUnit::MultiplyAdd),
        "a swap needs the MultiplyAdd sub-unit too"
    );
    Ok(())
}

impl Coprocessor {
    pub fn set_macro_defect(&mut self, defect: Option<MacroDefect>) {
        self.macros.defect = defect;
    }

    /// The load that an `SFPLOADMACRO` starts with.
    pub(super) fn decode_macro_load(&self, index: usize, word: u32) -> Result<VectorInstruction> {
        let thread = &self.threads[index];
        let configured = Opcode::of(thread.previous) == Some(Opcode::SFPCONFIG);
        require!(
            !configured,
            "it may or may not see what the SFPCONFIG just before it writes"
        );
        let SFPLOADMACRO {
            lreg_ind,
            instr_mod0,
            dest_reg_addr,
            ..
        } = SFPLOADMACRO::decode(word);
        let register = (lreg_ind & 3 | (dest_reg_addr & 1) << 2) as u8;
        let mut load = VectorInstruction::dst_access(Opcode::SFPLOAD, word, register, instr_mod0)?;
        load.op.immediate = self
            .vector_address(index, dest_reg_addr & !1, instr_mod0)?
            .into();
        Ok(load)
    }

    /// Schedules what follows that load, which went to register `loaded`.
    pub(super) fn schedule_macro(&mut self, index: usize, word: u32, loaded: u8) -> Result {
        let SFPLOAD {
            lreg_ind,
            instr_mod0,
            dest_reg_addr,
            ..
        } = SFPLOAD::decode(word);
        let which = lreg_ind as usize >> 2;
        let time = self.threads[index].time;
        let (Some(sequence), Some(miscellaneous)) =
            (self.macros.sequences[which], self.macros.miscellaneous)
        else {
            refuse!("sequence {which} and the miscellaneous word have not both been set")
        };
        let mut plan = match self.macros.plans[which][usize::from(loaded)] {
            Some(plan) => plan,
            None => {
                let plan = self.macros.plan(sequence, loaded)?;
                *self.macros.plans[which][usize::from(loaded)].insert(plan)
            }
        };
        let mut delays = sequence
            .to_le_bytes()
            .map(|bits| usize::from(bits >> DELAY_SHIFT) % DELAYS);
        if let (Some(MacroDefect::EarlyStores), [.., delay]) = (self.macros.defect, &mut delays) {
            *delay /= 2;
        }
        if let ([.., Some(store)], [.., delay]) = (&mut plan, delays) {
            let own_mode = miscellaneous >> LOAD_MODE_SHIFT >> which & 1 != 0;
            let mode = if own_mode {
                instr_mod0
            } else {
                miscellaneous & 0xF
            };
            let address = self.vector_address(index, dest_reg_addr & !1, mode)?;
            *store = VectorInstruction::dst_access(Opcode::SFPSTORE, store.word, store.op.c, mode)?;
            store.op.immediate = address.into();
            let until = time + 2 + delay as u64 + VECTOR_LATENCY;
            self.dst.touch(
                address,
                time,
                DstAccess {
                    by: UnitPipeline::Vector,
                    writes: true,
                    until,
                },
            )?;
        }
        let macros = &mut self.macros;
        for (place, (step, delay)) in plan.into_iter().zip(delays).enumerate() {
            let bit = 1 << (SUB_UNITS.len() * delay + place);
            let replaces = macros.waiting & bit != 0 && (delay != 0 || step.is_some());
            require!(
                !replaces || macros.defect.is_some(),
                "the chip forgets an earlier macro's instruction on the {:?} sub-unit",
                SUB_UNITS[place]
            );
            if step.is_some() {
                macros.waiting |= bit;
                macros.slots[(macros.head + delay) % DELAYS][place] = step;
            }
        }
        macros.owner = Some(index);
        macros.clock = time + 1;
        Ok(())
    }

    /// Executes an instruction that a thread issues at `time`, and what is scheduled until then.
    #[inline(never)]
    pub(super) fn issue_beside_schedule(
        &mut self,
        time: u64,
        issued: &VectorInstruction,
        outside: &mut Surroundings,
    ) -> Result {
        self.play_schedule(time, outside)?;
        self.play_cycle(time, Some(issued), outside)
    }

    /// Plays out the cycles before `time`, in which no vector instruction issues.
    pub(super) fn play_schedule(&mut self, time: u64, outside: &mut Surroundings) -> Result {
        while self.macros.is_waiting() && self.macros.clock < time {
            if self.macros.waiting & 0xF == 0 && self.macros.counts_instructions() {
                break;
            }
            self.play_cycle(self.macros.clock, None, outside)?;
        }
        Ok(())
    }

    fn play_cycle(
        &mut self,
        time: u64,
        issued: Option<&VectorInstruction>,
        outside: &mut Surroundings,
    ) -> Result {
        let macros = &mut self.macros;
        let due = std::mem::take(&mut macros.slots[macros.head]);
        macros.waiting &= !0xF;
        if issued.is_some() || !macros.counts_instructions() {
            macros.waiting >>= SUB_UNITS.len();
            macros.head = (macros.head + 1) % DELAYS;
        }
        macros.clock = time + 1;

        let mut group = [VectorInstruction::NOTHING; SUB_UNITS.len() + 1];
        let mut count = 0;
        for decoded in due.iter().flatten() {
            group[count] = *decoded;
            count += 1;
        }
        let scheduled = count;
        if let [.., Some(store)] = due {
            self.check_half_kept(store.op.immediate as u16)?;
        }
        let macros = &mut self.macros;
        if let Some(issued) = issued {
            group[count] = *issued;
            count += 1;
        }
        let now = |late: Late| {
            if late.cycle == time {
                late
            } else {
                Late::default()
            }
        };
        if macros.defect.is_none() {
            check_cycle(&group[..count], now(macros.late))?;
            if now(self.vector.late).lateness != Lateness::None {
                check_cycle(&group[..scheduled], self.vector.late)?;
            }
        }
        macros.late = Late {
            cycle: time + 1,
            ..Late::default()
        };
        for late in group[..scheduled]
            .iter()
            .filter(|decoded| decoded.lateness != Lateness::None)
        {
            macros.late.registers |= late.writes;
            macros.late.lateness = macros.late.lateness.max(late.lateness);
        }
        if let Some(owner) = macros.owner.filter(|_| scheduled > 0) {
            self.threads[owner].finish_at(UnitPipeline::Vector, time + 1 + VECTOR_LATENCY);
        }

        // All read before any writes, so an op goes after those that read what it writes.
        let mut left = &mut group[..count];
        while !left.is_empty() {
            let is_read = |place: usize| {
                let reads = |(other, decoded): (usize, &VectorInstruction)| {
                    if other == place {
                        0
                    } else {
                        decoded.reads | FLAGS
                    }
                };
                left.iter()
                    .enumerate()
                    .map(reads)
                    .any(|reads| reads & left[place].writes != 0)
            };
            let unread = (0..left.len()).find(|&place| !is_read(place));
            let Some(next) = unread.or(self.macros.defect.map(|_| 0)) else {
                refuse!(
                    "instructions that read each other's destinations in one cycle are not modelled"
                )
            };
            left.swap(0, next);
            self.execute_vector(time, &left[0], outside)?;
            left = &mut left[1..];
        }
        Ok(())
    }
}
