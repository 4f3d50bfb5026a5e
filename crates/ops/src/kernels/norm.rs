//! Layer norm and RMS norm.

use lensing_abi::kernels::{NORM_CHUNK, NORM_COLS_PER_PARAMETER_TILE, NormArgs};
use lensing_blackhole::format::{Format, TILE_SIDE};
use lensing_graph::Shape;

use super::Scratch;
use super::shuffle::Element;
use crate::error::Result;
use crate::program::{Program, Value};
use crate::tiles::{ragged, tiles};

const RING_SLOTS: usize = 4;
const SERVED: usize = NORM_COLS_PER_PARAMETER_TILE as usize;

/// The shape of the parameters for rows of `cols` values.
pub fn parameters_shape(cols: usize) -> Shape {
    Shape::new(TILE_SIDE, tiles(cols).div_ceil(SERVED) * TILE_SIDE)
}

/// The weight (source 0) or bias (source 1) that the parameters hold at a place, if the row has that column.
pub fn parameter_origin(cols: usize, row: usize, col: usize) -> Option<Element> {
    let rows_each = TILE_SIDE / SERVED;
    let col = (col / TILE_SIDE * SERVED + row / rows_each) * TILE_SIDE + col % TILE_SIDE;
    (col < cols).then_some(Element { source: row % rows_each / (rows_each / 2), row: 0, col })
}

pub struct Norm {
    pub x: Value,
    pub parameters: Value,
    pub centred: bool,
    pub epsilon: f32,
}

impl Norm {
    pub fn emit(self, program: &mut Program, format: Format) -> Result<Value> {
        let Self { x, parameters, centred, epsilon } = self;
        let (out, mut scratch) = (program.result(x.shape, format), Scratch::default());
        let per_value = (x.shape.cols as f32).recip();
        let args = NormArgs {
            ragged_cols: ragged(x.shape.cols),
            mean_factor: if centred { per_value } else { 0.0 }.to_bits(),
            square_factor: per_value.to_bits(),
            epsilon: epsilon.to_bits(),
            input_ring: scratch.ring(RING_SLOTS, NORM_CHUNK as usize * x.tile_bytes()),
            parameters_ring: scratch.ring(1, parameters.tile_cols() * parameters.tile_bytes()),
            out_ring: scratch.ring(RING_SLOTS, NORM_CHUNK as usize * out.tile_bytes()),
            ..NormArgs::default()
        };
        scratch.check(program, || format!("a norm over {} columns", x.shape.cols))?;
        program.launch(
            [x, parameters],
            out,
            scratch.summary(if centred { "layer norm" } else { "RMS norm" }),
            move |places| NormArgs { x: places.of(x), parameters: places.of(parameters), out: places.of(out), ..args },
        );
        Ok(out)
    }
}
