//! Element-wise chains, and their sums over rows.

use lensing_abi::kernels::{DST_SLOTS, FP32_TILE_BYTES, MAP_SLOTS, MapArgs, Operation, Step};
use lensing_blackhole::format::{Format, TILE_SIDE};
use lensing_graph::Shape;

use super::{Scratch, binary, encode_steps, has_room, step_names};
use crate::program::{Program, Value};
use crate::tiles::{ragged, tiles};

/// Steps on the first operand. An operand with fewer tiles than `shape` along an axis repeats along it.
#[derive(Clone)]
pub struct Chain {
    pub shape: Shape,
    pub operands: Vec<Value>,
    pub steps: Vec<Step>,
}

impl Chain {
    pub fn of(x: Value) -> Self {
        Self { shape: x.shape, operands: vec![x], steps: Vec::new() }
    }

    pub fn takes_operand(&self) -> bool {
        self.operands.len() < DST_SLOTS as usize && has_room(&self.steps, 1)
    }

    pub fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    pub fn with(mut self, operation: Operation, operand: Value) -> Self {
        self.steps.push(binary(operation, self.operands.len()));
        self.operands.push(operand);
        self
    }

    pub fn emit(self, program: &mut Program, format: Format) -> Value {
        let out = program.result(self.shape, format);
        self.launch(program, out, false);
        out
    }

    /// An fp32 matrix of few rows, without padding rows, whose columns have the same sums as the chain's.
    pub fn emit_partial_sums(mut self, program: &mut Program) -> Value {
        // The kernel reads padding as zeros, which steps would turn into something else.
        if ragged(self.shape.rows) != 0 && !self.steps.is_empty() {
            self = Self::of(self.emit(program, Format::Fp32));
        }
        let parts = (program.tiles() / tiles(self.shape.cols)).clamp(1, tiles(self.shape.rows));
        let out = program.result(Shape::new(parts * TILE_SIDE, self.shape.cols), Format::Fp32);
        self.launch(program, out, true);
        out
    }

    fn launch(self, program: &mut Program, out: Value, sums: bool) {
        let Self { shape, operands, steps } = self;
        let batch = if sums { 1 } else { DST_SLOTS as usize / operands.len() };
        let mut scratch = Scratch::default();
        let args = MapArgs {
            operand_count: operands.len() as u32,
            batch: batch as u32,
            sums: sums.into(),
            ragged_rows: if sums { ragged(shape.rows) } else { 0 },
            steps: encode_steps(&steps),
            input_ring: scratch.ring(MAP_SLOTS as usize, (DST_SLOTS * FP32_TILE_BYTES) as usize),
            out_ring: scratch.ring(MAP_SLOTS as usize, batch * out.tile_bytes()),
            ..MapArgs::default()
        };
        let detail: Vec<_> = step_names(&steps).chain(sums.then(|| "sum over rows".into())).collect();
        program.launch(operands.clone(), out, scratch.summary(detail.join(", ")), move |places| MapArgs {
            operands: std::array::from_fn(|index| places.of(operands.get(index).copied())),
            out: places.of(out),
            ..args
        });
    }
}

/// `x` in `format`, converted only if need be.
pub fn convert(program: &mut Program, x: Value, format: Format) -> Value {
    if x.format == format { x } else { Chain::of(x).emit(program, format) }
}
