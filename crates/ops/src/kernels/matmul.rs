//! Matrix products with their epilogues.

use lensing_abi::kernels::{MatmulArgs, MatmulSplit, Operation, RowSource, Step};
use lensing_blackhole::format::Format;
use lensing_graph::Shape;

use super::blocking::{MOST_PULLERS, Problem};
use super::map::Chain;
use super::{binary, encode_steps, has_room, step_names};
use crate::error::Result;
use crate::program::{Home, Program, Spread, Value, workers};
use crate::tiles::{ragged, tiles};

/// Roughly what the vector unit spends on one tile.
fn step_cycles(step: &Step) -> usize {
    match step.operation {
        Operation::Affine | Operation::Abs => 100,
        Operation::AtLeast | Operation::AtMost => 130,
        Operation::Add | Operation::Subtract | Operation::SubtractFrom | Operation::Multiply => 130,
        Operation::Rotate => 170,
        Operation::Gelu => 450,
        _ => 900,
    }
}

/// For an operand that several tiles of a row read: if it is a tall constant, its copy in that row's L1.
fn nearby(program: &mut Program, operand: Value) -> Value {
    let Home::Resident(buffer) = &program.storage[operand.id].home else { return operand };
    let address = buffer.address();
    if operand.tile_rows() >= program.tiles() && !program.copies.contains_key(&address) {
        let copy = Chain::of(operand).emit(program, operand.format);
        program.spread(copy, Spread::Blocks(1));
        program.copies.insert(address, copy);
    }
    program.copies.get(&address).copied().unwrap_or(operand)
}

/// The right operand of a product.
#[derive(Clone, Copy)]
pub enum Right {
    /// A constant whose padding is zero, so that the left operand's does not matter.
    Weights(Value),
    /// Any other matrix.
    Computed { value: Value, transposed: bool },
}

/// `steps(left right + bias + side)`.
pub struct Product {
    pub shape: Shape,
    pub left: Value,
    /// For a convolution: the left operand is the rows that each tap lists, side by side.
    pub indices: Option<Value>,
    pub right: Right,
    pub phases: u32,
    /// With its row repeated to fill a tile.
    pub bias: Option<Value>,
    pub(super) side: Option<Value>,
    pub(super) adds_side: bool,
    pub steps: Vec<Step>,
}

impl Product {
    pub fn new(shape: Shape, left: Value, right: Right, phases: u32) -> Self {
        Self { shape, left, indices: None, right, phases, bias: None, side: None, adds_side: false, steps: Vec::new() }
    }

    pub fn takes_operand(&self) -> bool {
        self.side.is_none() && has_room(&self.steps, 1)
    }

    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn with(mut self, operation: Operation, operand: Value) -> Self {
        // The matrix unit adds for free, but reads only 11 bits of an operand.
        self.adds_side = operation == Operation::Add && self.steps.is_empty() && operand.format == Format::Bf16;
        self.side = Some(operand);
        if self.adds_side { self } else { self.then(binary(operation, 1)) }
    }

    pub fn emit(self, program: &mut Program, format: Format) -> Result<Value> {
        if let Some(out) = self.emit_thin(program, format) {
            return Ok(out);
        }
        let Self { shape, left, indices, right, phases, bias, side, adds_side, steps } = self;
        let (right, transposed, ragged_depth) = match right {
            Right::Weights(value) => (value, false, 0),
            Right::Computed { value, transposed } => (value, transposed, ragged(left.shape.cols)),
        };
        let side = side.map(|side| if side.tile_cols() < tiles(shape.cols) { nearby(program, side) } else { side });
        let (out, taps) = (program.result(shape, format), indices.map_or(0, |indices| indices.shape.cols));
        let problem = Problem {
            rows: tiles(shape.rows),
            cols: tiles(shape.cols),
            depth: left.tile_cols() * taps.max(1),
            taps,
            phases: phases as usize,
            step_cycles: steps.iter().map(step_cycles).sum(),
            left_bytes: left.tile_bytes(),
            right_bytes: right.tile_bytes(),
            bias_bytes: bias.map_or(0, Value::tile_bytes),
            side_bytes: side.map_or(0, Value::tile_bytes),
            out_bytes: out.tile_bytes(),
            left_in_blocks: &|team| program.can_lie_in_blocks(left, team),
            budget: program.scratch_budget([left, out]),
        };
        let Some((blocked, scratch)) = problem.best_arguments(workers(program.grid)) else {
            return Err(program.unsupported(format!("a convolution with {taps} taps does not fit in a tile's L1")));
        };
        let MatmulSplit { grid_rows, grid_cols, team, .. } = blocked.split;
        let fills_grid = grid_rows * grid_cols == workers(program.grid).tiles();
        let pulls_left = (taps, ragged_depth) == (0, 0)
            && match team as usize {
                1 => !matches!(program.storage[left.id].home, Home::Planned),
                team => fills_grid && team <= MOST_PULLERS && program.can_lie_in_blocks(left, team),
            };
        let near =
            [Some(out), side.filter(|side| side.shape == shape), Some(left).filter(|_| team as usize <= MOST_PULLERS)];
        for value in near.into_iter().flatten() {
            if fills_grid && program.can_lie_in_blocks(value, team as usize) {
                program.spread(value, Spread::Blocks(team as usize));
            }
        }
        let args = MatmulArgs {
            pulls_left: pulls_left.into(),
            ragged_depth,
            transposed: transposed.into(),
            adds_side: adds_side.into(),
            steps: encode_steps(&steps),
            ..blocked
        };
        let MatmulSplit { row_blocks, col_blocks, slice, group, .. } = args.split;
        let split = format!(
            "{grid_rows}x{grid_cols} tiles in teams of {team}, {row_blocks}x{col_blocks} blocks, {slice}x{group} a turn, \
             {phases}-phase {:?}",
            right.format
        );
        let split = split.to_lowercase();
        let fused = [(taps > 0, "gather"), (bias.is_some(), "bias"), (adds_side, "add")];
        let fused = fused.into_iter().filter(|&(present, _)| present).map(|(_, name)| name.into());
        let detail: Vec<String> = [split].into_iter().chain(fused).chain(step_names(&steps)).collect();
        program.launch(
            [Some(left), indices, Some(right), bias, side],
            out,
            scratch.summary(detail.join(", ")).multiplying(shape.elements() * left.shape.cols * taps.max(1), phases),
            move |places| MatmulArgs {
                left: RowSource { tensors: [places.of(left), places.of(None)], row_pages: left.tile_cols() as u32 },
                indices: places.of(indices),
                right: places.of(right),
                bias: places.of(bias),
                side: places.of(side),
                out: places.of(out),
                ..args
            },
        );
        Ok(out)
    }
}
