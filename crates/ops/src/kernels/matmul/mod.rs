//! Matmuls and convolutions, with their epilogues.

mod cost;
mod gemv;
mod split;

use lensing_chip::abi::kernels::{
    CircularBuffer, DST_SLOTS, ElementwiseOp, HALO_WIDTH_MULTIPLE, MAX_MATMULS, MatmulArgs,
    MatmulSplit, Operation, PREFETCHED_SLOTS,
};
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_graph::{Conv, Shape};

use self::split::{ASource, Problem};
use super::{KernelOp, elementwise};
use crate::error::Result;
use crate::ir::{EarlyReads, FusedOp, Launch, Program, Value};
use crate::precision::Fidelity;
use crate::tiles::{ragged, tiles};

/// The second operand of a matmul.
#[derive(Clone, Copy, Debug)]
pub enum B {
    /// A constant whose padding is zero, so that A's does not matter.
    Weights(Value),
    /// Any other matrix.
    Computed { value: Value, transposed: bool },
}

impl B {
    fn value(self) -> Value {
        let (Self::Weights(value) | Self::Computed { value, .. }) = self;
        value
    }
}

/// How a convolution makes A of the image.
#[derive(Clone, Copy, Debug)]
pub enum Taps {
    /// The rows that each tap of this table lists, side by side.
    Listed(Value),
    /// Each core reads its pixels once, with their halo, and finds every tap at an offset.
    Halo(Conv),
}

impl Taps {
    /// Whether a convolution can read `image` in halo blocks.
    pub fn suits_halo(conv: Conv, image: Value) -> bool {
        /// The weights of a K-block, and the halo, must leave room in L1.
        const MAX_KERNEL: usize = 5;
        const MAX_HALO_PIXELS: usize = 1024;
        let Conv {
            grid,
            kernel,
            stride,
            padding,
        } = conv;
        let keeps_extent = stride == 1 && kernel == 2 * padding + 1;
        let rows_suit =
            grid.width >= TILE_SIDE / 2 && grid.width.is_multiple_of(HALO_WIDTH_MULTIPLE as usize);
        let fits =
            (2..=MAX_KERNEL).contains(&kernel) && (kernel - 1) * grid.width <= MAX_HALO_PIXELS;
        keeps_extent && rows_suit && fits && image.format == Format::Bf16
    }
}

/// `epilogue(a b + bias)`.
#[derive(Clone, Debug)]
pub struct Matmul {
    pub shape: Shape,
    pub a: Value,
    pub taps: Option<Taps>,
    pub b: B,
    pub fidelity: Fidelity,
    /// Whether K is cut by its length alone, so that no bit of a row depends on how many rows there are.
    pub fixes_k_blocks: bool,
    /// With its row repeated to fill a tile.
    pub bias: Option<Value>,
    /// The one tensor that the epilogue can read, such as a residual or a table of RoPE.
    pub operand: Option<Value>,
    /// So many of its last rows of tiles do not repeat, and serve the result's last.
    pub operand_tail: usize,
    /// Whether the matrix unit adds the operand, before the epilogue's ops.
    adds_operand: bool,
    pub epilogue: Vec<ElementwiseOp>,
}

impl Matmul {
    pub fn new(shape: Shape, a: Value, b: B, fidelity: Fidelity) -> Self {
        Self {
            shape,
            a,
            taps: None,
            b,
            fidelity,
            fixes_k_blocks: false,
            bias: None,
            operand: None,
            operand_tail: 0,
            adds_operand: false,
            epilogue: Vec::new(),
        }
    }

    pub fn takes_operand(&self) -> bool {
        self.operand.is_none() && elementwise::has_room(&self.epilogue, 1)
    }

    pub fn then(mut self, op: ElementwiseOp) -> Self {
        self.epilogue.push(op);
        self
    }

    pub fn with(mut self, operation: Operation, operand: Value) -> Self {
        // The matrix unit adds for free, but reads only 11 bits of an operand.
        self.adds_operand = operation == Operation::Add
            && self.epilogue.is_empty()
            && operand.format == Format::Bf16;
        self.operand = Some(operand);
        if self.adds_operand {
            self
        } else {
            self.then(elementwise::binary(operation, 1))
        }
    }

    pub fn emit(self, program: &mut Program<FusedOp>, format: Format) -> Value {
        let shape = self.shape;
        program.emit(self, shape, format)
    }

    fn has_epilogue(&self) -> bool {
        self.operand.is_some() || !self.epilogue.is_empty()
    }

    fn indices(&self) -> Option<Value> {
        match self.taps? {
            Taps::Listed(indices) => Some(indices),
            Taps::Halo(_) => None,
        }
    }

    fn tap_count(&self) -> usize {
        match self.taps {
            Some(Taps::Listed(indices)) => indices.shape.cols,
            Some(Taps::Halo(conv)) => conv.kernel.pow(2),
            None => 1,
        }
    }

    /// The multiplications that it stands for, without padding.
    fn macs(&self) -> usize {
        self.shape.elements() * self.a.shape.cols * self.tap_count()
    }

    /// What it does beside multiplying, in order.
    fn fused_names(&self) -> Vec<String> {
        let taps = self.taps.map(|taps| match taps {
            Taps::Listed(_) => "gathered taps",
            Taps::Halo(_) => "halo blocks",
        });
        let additions = [
            taps,
            self.bias.map(|_| "bias"),
            self.adds_operand.then_some("add"),
        ];
        additions
            .into_iter()
            .flatten()
            .map(String::from)
            .chain(elementwise::names(&self.epilogue))
            .collect()
    }

    /// As in "HiFi2 bf16".
    fn arithmetic(&self) -> String {
        let format = format!("{:?}", self.b.value().format).to_lowercase();
        format!("{:?} {format}", self.fidelity)
    }
}

impl KernelOp for Matmul {
    fn name(&self) -> String {
        [vec!["matmul".into()], self.fused_names()]
            .concat()
            .join("+")
    }

    fn operands(&self) -> Vec<Value> {
        [
            Some(self.a),
            self.indices(),
            Some(self.b.value()),
            self.bias,
            self.operand,
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn block(&self, program: &mut Program<Launch>, out: Value) -> Result<()> {
        match self.as_gemv(program, out) {
            Some(gemv) => program.push(gemv),
            None => Group(&[(self, out)]).block(program)?,
        }
        Ok(())
    }
}

/// Matmuls of one A for one launch, each with its result.
#[derive(Clone, Copy)]
pub struct Group<'a>(pub &'a [(&'a Matmul, Value)]);

impl Group<'_> {
    /// Whether one launch can make them all, and sooner than a launch for each.
    pub fn pays(self, program: &Program<Launch>) -> bool {
        /// For a barrier and a launch's start.
        const LAUNCH_CYCLES: usize = 1500;
        let members = self.0;
        let first = members[0].0;
        let form = |matmul: &Matmul| {
            let (B::Weights(weights), None) = (matmul.b, matmul.taps) else {
                return None;
            };
            let pages = (weights.format, program.tensors[weights.id].page_bytes);
            Some((
                matmul.shape,
                matmul.a,
                matmul.fidelity,
                pages,
                matmul.bias.map(|bias| bias.format),
            ))
        };
        let can_follow = |matmul: &Matmul| {
            let has_same_epilogue = matmul.operand == first.operand
                && matmul.operand_tail == first.operand_tail
                && matmul.epilogue == first.epilogue;
            form(matmul) == form(first) && (has_same_epilogue || !matmul.has_epilogue())
        };
        let is_possible = members.len() <= MAX_MATMULS as usize
            && !program.streams_weights
            && form(first).is_some()
            && members.is_sorted_by_key(|(matmul, _)| !matmul.has_epilogue())
            && members.iter().all(|(matmul, _)| can_follow(matmul));
        if !is_possible {
            return false;
        }
        let cycles = |members: &[(&Matmul, Value)]| {
            Some(Group(members).problem(program).solve()?.cycles + LAUNCH_CYCLES)
        };
        let apart: Option<usize> = members.chunks(1).map(cycles).sum();
        cycles(members)
            .zip(apart)
            .is_some_and(|(together, apart)| together < apart)
    }

    fn problem(self, program: &Program<Launch>) -> Problem {
        let (first, out) = self.0[0];
        let Matmul {
            a, bias, operand, ..
        } = *first;
        let grid = program.target.grid;
        let dst_slots = DST_SLOTS as usize;
        let (rows, cols) = (tiles(first.shape.rows), tiles(first.shape.cols));
        let operand_is_narrow =
            !first.adds_operand && operand.is_some_and(|it| it.tile_cols() <= dst_slots / 2);
        let teams = (1..=grid.cols).filter(|&team| program.can_shard(a, team as usize));
        // A result in DRAM leaves its room to the tensor that A was made from, beside which A has to lie.
        let room_for_tile = if program.tensors[out.id].is_intermediate() {
            out.tile_bytes()
        } else {
            out.tile_bytes().max(a.tile_bytes())
        };
        Problem {
            grid,
            rows,
            cols,
            k: a.tile_cols() * first.tap_count(),
            fixes_k_blocks: first.fixes_k_blocks,
            matmuls: self.0.len(),
            with_epilogue: self
                .0
                .iter()
                .filter(|(matmul, _)| matmul.has_epilogue())
                .count(),
            phases: first.fidelity.phases() as usize,
            epilogue_cycles: elementwise::cycles(&first.epilogue),
            a: match (first.taps, first.b) {
                (Some(Taps::Listed(indices)), _) => ASource::Gathered {
                    taps: indices.shape.cols,
                },
                (Some(Taps::Halo(conv)), _) => ASource::Halo(conv),
                (None, B::Computed { .. }) if ragged(a.shape.cols) != 0 => ASource::Ragged,
                (None, _) => ASource::Plain,
            },
            a_bytes: a.tile_bytes(),
            b_bytes: first.b.value().tile_bytes(),
            bias_bytes: bias.map_or(0, Value::tile_bytes),
            operand_bytes: operand.map_or(0, Value::tile_bytes),
            operand_width: if operand_is_narrow {
                dst_slots / 2
            } else {
                dst_slots
            },
            out_bytes: out.tile_bytes(),
            a_in_dram: !program.tensors[a.id].is_intermediate(),
            a_teams: teams.map(|team| 1 << team).sum(),
            out_team: program.tensors[out.id]
                .team()
                .filter(|&team| program.can_shard(out, team)),
            budget: program.scratch_budget(&[a], self.0.len() * rows * cols * room_for_tile),
        }
    }

    fn early_reads(self, b_cb: CircularBuffer) -> EarlyReads {
        let operands = |(matmul, _): &(&Matmul, Value)| [Some(matmul.b.value()), matmul.bias];
        EarlyReads {
            reads: self
                .0
                .iter()
                .flat_map(operands)
                .flatten()
                .map(|value| value.id)
                .collect(),
            bytes: b_cb.address as usize
                ..(b_cb.address + PREFETCHED_SLOTS * b_cb.slot_bytes) as usize,
        }
    }

    /// Appends the launch, and shards its tensors into the blocks that its cores compute.
    pub fn block(self, program: &mut Program<Launch>) -> Result<()> {
        let first = self.0[0].0;
        let problem = self.problem(program);
        let Some(blocking) = problem.solve() else {
            let taps = first.tap_count();
            return Err(program.unsupported(format!(
                "a convolution with {taps} taps does not fit in a core's L1"
            )));
        };
        if blocking.fills_grid {
            let whole_operand = first.operand.filter(|operand| operand.shape == first.shape);
            let inputs = [whole_operand, blocking.shards_a.then_some(first.a)];
            for value in inputs
                .into_iter()
                .flatten()
                .chain(self.0.iter().map(|&(_, out)| out))
            {
                program.try_shard(value, blocking.args.split.team as usize);
            }
        }
        let args = MatmulArgs {
            ragged_k: if problem.a == ASource::Ragged {
                ragged(first.a.shape.cols)
            } else {
                0
            },
            transposed: matches!(
                first.b,
                B::Computed {
                    transposed: true,
                    ..
                }
            )
            .into(),
            operand_tail: first.operand_tail as u32,
            adds_operand: first.adds_operand.into(),
            epilogue: elementwise::encode(&first.epilogue),
            ..blocking.args
        };
        let mut launch = program
            .launch(args, blocking.scratch)
            .detail(detail(first, args.split))
            .early(self.early_reads(args.b_cb))
            .read(first.a, |args| &args.a)
            .read(first.indices(), |args| &args.indices)
            .read(first.operand, |args| &args.operand);
        for (place, &(matmul, out)) in self.0.iter().enumerate() {
            launch = launch
                .read(matmul.b.value(), |args| &args.matmuls[place].b)
                .read(matmul.bias, |args| &args.matmuls[place].bias)
                .write(out, |args| &args.matmuls[place].out)
                .multiplies(matmul.macs(), matmul.fidelity);
        }
        program.push(launch);
        Ok(())
    }
}

fn detail(matmul: &Matmul, split: MatmulSplit) -> String {
    let MatmulSplit {
        matmuls,
        grid_rows,
        grid_cols,
        team,
        row_blocks,
        col_blocks,
        k_block,
        subblock,
        ..
    } = split;
    let mut parts = Vec::new();
    if matmuls > 1 {
        parts.push(format!("{matmuls} matmuls"));
    }
    parts.push(format!("{grid_rows}x{grid_cols} cores in teams of {team}"));
    parts.push(format!(
        "{row_blocks}x{col_blocks} blocks, K-block {k_block}, subblock {subblock}"
    ));
    parts.push(matmul.arithmetic());
    parts.extend(matmul.fused_names());
    parts.join(", ")
}
