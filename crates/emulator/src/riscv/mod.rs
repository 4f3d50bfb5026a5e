//! A Tensix core's RISC-V cores.

mod caches;
mod code;
mod decode;
mod fetch;
mod memory;
mod polling;

use lensing_chip::isa::{Opcode, REPLAY};
use lensing_chip::memory_map::*;

use crate::agenda::NEVER;
use crate::fault::{Result, refuse, require};
use crate::garbage;
use crate::pci::Fault;
use crate::tensix_core::ChipResources;
use crate::tensix_core::bus::{AccessOutcome, Bus};
use crate::timing::riscv as cycles;
use caches::{CodeCache, DataCache, Predictor};
pub use code::Code;
use decode::{CSR_BITS, DISCARD, Mnemonic, RiscInstruction};
use fetch::InstructionFetch;
use memory::StoreQueue;
use polling::{Polling, Spin};

const KNOWN_FEATURES: u32 =
    FEATURE_NO_PREDICTION | FEATURE_NO_DATA_CACHE | FEATURE_NO_FUSION | FEATURE_NO_PERIODIC_FLUSH;
/// The register that holds a return address.
const LINK: u8 = 1;

pub struct RiscCore {
    /// `x0` to `x31`, and room for [`DISCARD`].
    x: [u32; 64],
    /// When each of those can be used.
    ready: [u64; 64],
    pc: u32,
    time: u64,
    /// When its last load has returned.
    loaded_at: u64,
    stores: StoreQueue,
    /// The address after its last inline Tensix instruction, and how many shared that one's cycle.
    fused: (u32, u32),
    risc: Risc,
    features: u32,
    polling: Polling,
    /// The loop that it sleeps in.
    spin: Option<Spin>,
    predictor: Predictor,
    data_cache: DataCache,
    code_cache: CodeCache,
    fetch: InstructionFetch,
    local: Box<[u32]>,
}

impl RiscCore {
    pub fn new(risc: Risc) -> Self {
        Self {
            x: std::array::from_fn(|index| {
                if index == 0 {
                    0
                } else {
                    garbage::word(index as u64)
                }
            }),
            ready: [0; 64],
            pc: 0,
            time: 0,
            loaded_at: 0,
            stores: StoreQueue::default(),
            fused: (0, 0),
            risc,
            features: 0,
            polling: Polling::default(),
            spin: None,
            predictor: Predictor::new(),
            data_cache: DataCache::default(),
            code_cache: CodeCache::default(),
            fetch: InstructionFetch::new(),
            local: (0..risc.local_ram_bytes() / 4)
                .map(|index| garbage::word(index.into()))
                .collect(),
        }
    }

    pub fn reset(&mut self, pc: u32) {
        self.pc = pc;
        self.features = 0;
        self.spin = None;
        (self.data_cache, self.code_cache) = Default::default();
        self.fetch.invalidate();
    }

    pub fn pc(&self) -> u32 {
        self.pc
    }

    /// Gives the RISC-V core its turn, from `time` to about `horizon`. Returns when it can go on.
    pub fn run(
        &mut self,
        time: u64,
        horizon: u64,
        bus: &mut Bus,
        shared: &mut ChipResources,
    ) -> Result<u64> {
        if let Some(spin) = self.spin.take() {
            // What woke it may have come before it fell asleep.
            self.time = spin.first_pass_from(time);
            self.loaded_at = 0;
            self.ready[..usize::from(DISCARD)].fill(0);
        }
        self.time = self.time.max(time)
            + shared
                .schedule
                .delay(self.risc as u64 | u64::from(bus.index) << 8);
        self.polling.interrupt();
        self.execute(horizon, bus, shared).map_err(|Fault(reason)| {
            let instruction = if self.pc < L1_BYTES {
                let word = bus.l1.word(self.pc, &mut shared.workers);
                format!(", instruction {word:#010x}")
            } else {
                String::new()
            };
            Fault(format!(
                "{}, pc {:#x}{instruction}: {reason}",
                self.risc, self.pc
            ))
        })
    }

    #[inline(always)]
    fn execute(&mut self, horizon: u64, bus: &mut Bus, shared: &mut ChipResources) -> Result<u64> {
        use Mnemonic::*;
        macro_rules! done {
            ($access:expr) => {
                match $access? {
                    AccessOutcome::Done(value) => value,
                    AccessOutcome::Early => return Ok(self.time),
                    AccessOutcome::Blocked => return Ok(NEVER),
                }
            };
        }
        // The start of the line that it has fetched, and the number of the decoded code around that.
        let mut line_start = L1_BYTES + 4;
        let mut line = 0;
        loop {
            let pc = self.pc;
            if pc & !(cycles::FETCH_LINE_BYTES - 4) != line_start {
                require!(
                    pc < L1_BYTES && pc.is_multiple_of(4),
                    "instructions must be aligned words of L1"
                );
                line_start = pc & !(cycles::FETCH_LINE_BYTES - 1);
                self.time += self.fetch.enter(pc);
                line = shared.code.line(pc, &mut bus.l1, &mut shared.workers);
            }
            let RiscInstruction {
                kind,
                rd,
                rs1,
                rs2,
                immediate,
                ..
            } = shared.code.in_line(line, pc);
            let (first, second) = (usize::from(rs1) % 64, usize::from(rs2) % 64);
            self.time = self.time.max(self.ready[first].max(self.ready[second]));
            let a = self.x[first];
            let second = self.x[second];
            let b = second.wrapping_add(immediate);
            let address = a.wrapping_add(immediate);
            macro_rules! jump {
                ($target:expr) => {{
                    self.x[usize::from(rd) % 64] = pc + 4;
                    match self.jump($target, horizon, bus) {
                        Some(resume) => return Ok(resume),
                        None => continue,
                    }
                }};
            }
            macro_rules! branch {
                ($taken:expr) => {{
                    let taken = $taken;
                    let predicts = self.features & FEATURE_NO_PREDICTION == 0;
                    let missed = if predicts {
                        self.predictor.misses_branch(pc, taken)
                    } else {
                        taken
                    };
                    self.time += u64::from(missed) * cycles::MISPREDICTION;
                    if taken {
                        jump!(pc.wrapping_add(immediate))
                    } else {
                        0
                    }
                }};
            }
            let result = match kind {
                Add => a.wrapping_add(b),
                Sub => a.wrapping_sub(b),
                Sll => a.wrapping_shl(b),
                Slt => u32::from((a as i32) < b as i32),
                Sltu => u32::from(a < b),
                Xor => a ^ b,
                Srl => a.wrapping_shr(b),
                Sra => (a as i32).wrapping_shr(b) as u32,
                Or => a | b,
                And => a & b,
                Mul | Mulh | Mulhsu | Mulhu | Div | Divu | Rem | Remu => {
                    self.multiply_or_divide(kind, rd, a, b)
                }
                Sh1add => (a << 1).wrapping_add(b),
                Sh2add => (a << 2).wrapping_add(b),
                Sh3add => (a << 3).wrapping_add(b),
                Andn => a & !b,
                Orn => a | !b,
                Xnor => !(a ^ b),
                Min => (a as i32).min(b as i32) as u32,
                Minu => a.min(b),
                Max => (a as i32).max(b as i32) as u32,
                Maxu => a.max(b),
                Rol => a.rotate_left(b),
                Ror => a.rotate_right(b),
                Clz => a.leading_zeros(),
                Ctz => a.trailing_zeros(),
                Cpop => a.count_ones(),
                SextB => a as i8 as u32,
                SextH => a as i16 as u32,
                ZextH => a & 0xFFFF,
                OrcB => {
                    u32::from_le_bytes(a.to_le_bytes().map(|byte| if byte == 0 { 0 } else { 0xFF }))
                }
                Rev8 => a.swap_bytes(),
                Auipc => pc.wrapping_add(immediate),
                Jal => jump!(pc.wrapping_add(immediate)),
                Jalr => {
                    self.jump_indirectly(address & !1, rd == DISCARD && rs1 == LINK, bus, shared)?;
                    jump!(address & !1)
                }
                Beq => branch!(a == second),
                Bne => branch!(a != second),
                Blt => branch!((a as i32) < second as i32),
                Bge => branch!(a as i32 >= second as i32),
                Bltu => branch!(a < second),
                Bgeu => branch!(a >= second),
                Lb => done!(self.load::<1>(address, rd, bus, shared)) as i8 as u32,
                Lh => done!(self.load::<2>(address, rd, bus, shared)) as i16 as u32,
                Lw => done!(self.load::<4>(address, rd, bus, shared)),
                Lbu => done!(self.load::<1>(address, rd, bus, shared)) & 0xFF,
                Lhu => done!(self.load::<2>(address, rd, bus, shared)) & 0xFFFF,
                Sb => done!(self.store::<1>(address, second, bus, shared)),
                Sh => done!(self.store::<2>(address, second, bus, shared)),
                Sw => done!(self.store::<4>(address, second, bus, shared)),
                Fence => {
                    self.fence(bus);
                    0
                }
                Csrrw | Csrrs | Csrrc => {
                    self.csr(kind, immediate % (1 << CSR_BITS), a | immediate >> CSR_BITS)?
                }
                Tensix => done!(self.push(immediate, bus, shared)),
                Illegal => refuse!("it is illegal, or not modelled"),
            };
            self.x[usize::from(rd) % 64] = result;
            self.pc = pc + 4;
            self.time += 1;
        }
    }

    /// Returns when to go on, if the turn ends here.
    #[inline(always)]
    fn jump(&mut self, target: u32, horizon: u64, bus: &mut Bus) -> Option<u64> {
        let backward = target <= self.pc;
        self.pc = target;
        self.time += 1;
        if !backward {
            return None;
        }
        self.spin = self.polling.repeats(
            target,
            self.time,
            self.x.first_chunk().expect("there are more"),
        );
        if self.spin.is_some() {
            return Some(bus.agenda.sleep(self.risc as usize, self.polling.watch));
        }
        (self.time >= horizon + self.polling.grace()).then_some(self.time)
    }

    #[inline(always)]
    fn jump_indirectly(
        &mut self,
        target: u32,
        is_return: bool,
        bus: &mut Bus,
        shared: &mut ChipResources,
    ) -> Result {
        if self.predictor.misses_jump(self.pc, target) {
            self.time += if is_return {
                cycles::MISPREDICTED_RETURN
            } else {
                cycles::MISPREDICTION
            };
        }
        if is_return || target >= L1_BYTES {
            return Ok(());
        }
        let invalidations = bus.code_invalidations[self.risc as usize];
        if self.code_cache.follow(invalidations) {
            self.fetch.invalidate();
        }
        let fetch = |pc: u32| {
            shared
                .code
                .at(pc.min(L1_BYTES - 4), &mut bus.l1, &mut shared.workers)
                .word
        };
        self.code_cache.enter(target, fetch)
    }

    /// An inline Tensix instruction, which may share its cycle with those before it.
    #[inline(always)]
    fn push(&mut self, word: u32, bus: &mut Bus, shared: &ChipResources) -> Result<AccessOutcome> {
        self.polling.interrupt();
        if self.features & FEATURE_NO_FUSION != 0 {
            return bus.push(self.risc, word, self.pc, &mut self.time);
        }
        // The vendor's kernels do this, so like the other doubtful orders it is held against a program only on request.
        let records = shared.schedule.is_on() && Opcode::of(word) == Some(Opcode::REPLAY);
        require!(
            !records || REPLAY::decode(word).load_mode == 0,
            "fused instructions cannot be recorded for replay"
        );
        let earlier = if self.fused.0 == self.pc {
            self.fused.1 % cycles::FUSED_PUSHES
        } else {
            0
        };
        let mut time = self.time - u64::from(earlier > 0);
        let access = bus.push(self.risc, word, self.pc, &mut time)?;
        if let AccessOutcome::Done(_) = access {
            self.time = time;
            self.fused = (self.pc + 4, earlier + 1);
        }
        Ok(access)
    }

    #[inline(always)]
    fn multiply_or_divide(&mut self, kind: Mnemonic, rd: u8, a: u32, b: u32) -> u32 {
        let (signed_a, signed_b) = (i64::from(a as i32), i64::from(b as i32));
        if matches!(
            kind,
            Mnemonic::Div | Mnemonic::Divu | Mnemonic::Rem | Mnemonic::Remu
        ) {
            let dividend = if matches!(kind, Mnemonic::Div | Mnemonic::Rem) {
                signed_a.unsigned_abs() as u32
            } else {
                a
            };
            let nibbles = if b < 2 {
                0
            } else {
                dividend.checked_ilog2().unwrap_or(0) / 4 + 1
            };
            self.time += (cycles::DIVIDE + cycles::DIVIDE_PER_NIBBLE * u64::from(nibbles))
                .min(cycles::MAX_DIVIDE)
                - 1;
        } else {
            self.ready[usize::from(rd) % 64] = self.time + cycles::MULTIPLY_LATENCY;
        }
        match kind {
            Mnemonic::Mul => a.wrapping_mul(b),
            Mnemonic::Mulh => ((signed_a * signed_b) >> 32) as u32,
            Mnemonic::Mulhsu => ((signed_a * i64::from(b)) >> 32) as u32,
            Mnemonic::Mulhu => ((u64::from(a) * u64::from(b)) >> 32) as u32,
            Mnemonic::Div => signed_a.checked_div(signed_b).unwrap_or(-1) as u32,
            Mnemonic::Divu => a.checked_div(b).unwrap_or(u32::MAX),
            Mnemonic::Rem => signed_a.checked_rem(signed_b).unwrap_or(signed_a) as u32,
            _ => a.checked_rem(b).unwrap_or(a),
        }
    }

    fn csr(&mut self, kind: Mnemonic, number: u32, operand: u32) -> Result<u32> {
        require!(number == CSR_FEATURES, "CSR {number:#x} is not modelled");
        let new = match kind {
            Mnemonic::Csrrw => operand,
            Mnemonic::Csrrs => self.features | operand,
            _ => self.features & !operand,
        };
        require!(
            new & !KNOWN_FEATURES == 0,
            "features {:#x} are not modelled",
            new & !KNOWN_FEATURES
        );
        self.polling.interrupt();
        self.time += cycles::SERIALISING - 1;
        Ok(std::mem::replace(&mut self.features, new))
    }
}
