//! Layer norm and RMS norm.

use lensing_chip::abi::kernels::{DST_SLOTS, NORM_BAND_ROWS, NORM_CHUNK, NormArgs, NormShards};
use lensing_chip::format::{FACE_SIDE, Format, TILE_SIDE, TILE_VALUES};
use lensing_graph::Shape;

use super::KernelOp;
use super::scratch::Scratch;
use super::shuffle::Element;
use crate::error::Result;
use crate::ir::{Launch, Program, Value};
use crate::tiles::{ragged, storage_index};

const BAND_ROWS: usize = NORM_BAND_ROWS as usize;

/// The shape of the parameters for rows of `cols` values.
pub fn parameters_shape(cols: usize) -> Shape {
    Shape::new(
        TILE_SIDE,
        (cols * BAND_ROWS).div_ceil(TILE_VALUES) * TILE_SIDE,
    )
}

/// The weight (source 0) or bias (source 1) that the parameters hold at a place, if the row has that column.
pub fn parameter_origin(cols: usize, row: usize, col: usize) -> Option<Element> {
    let line = storage_index(parameters_shape(cols), row, col) / FACE_SIDE;
    let col = line / BAND_ROWS * FACE_SIDE + col % FACE_SIDE;
    (col < cols).then_some(Element {
        source: line % BAND_ROWS / (BAND_ROWS / 2),
        row: 0,
        col,
    })
}

#[derive(Clone, Copy, Debug)]
pub struct Norm {
    pub x: Value,
    /// None stands for weights of one, and no bias.
    pub parameters: Option<Value>,
    pub centred: bool,
    pub epsilon: f32,
}

impl Norm {
    /// Those that both forms take. A row's sum counts each value `counted` times.
    fn statistics(&self, counted: f32) -> NormArgs {
        let per_value = (self.x.shape.cols as f32).recip();
        NormArgs {
            mean_factor: if self.centred {
                per_value / counted
            } else {
                0.0
            }
            .to_bits(),
            square_factor: per_value.to_bits(),
            epsilon: self.epsilon.to_bits(),
            ..NormArgs::default()
        }
    }

    /// The form in which each core keeps its shard, if a matmul has sharded `x`. The two forms differ in their
    /// last bits, so the choice does not depend on where the tensors come to lie.
    fn in_shards(&self, program: &Program<Launch>, out: Value) -> Option<(NormArgs, Scratch)> {
        /// Every member gets the sums of all others.
        const MAX_TEAM: usize = 6;
        const MAX_BYTES: usize = 512 * 1024;
        let Self { x, parameters, .. } = *self;
        let team = program.tensors[x.id].team()?;
        let rows = x.tile_rows().div_ceil(program.target.worker_cores() / team);
        let mut scratch = Scratch::default();
        let mut take = |tiles| scratch.take(tiles * x.tile_bytes());
        let shards = NormShards {
            team: team as u32,
            copy: take(rows * x.tile_cols().div_ceil(team)),
            sums: take(rows * team),
            factors: take(rows * 2),
            selector: take(1),
        };
        let suits = parameters.is_none()
            && [x.format, out.format] == [Format::Bf16; 2]
            && ragged(x.shape.cols) == 0
            && program.can_shard(x, team)
            && team <= MAX_TEAM
            && scratch.used <= MAX_BYTES;
        suits.then(|| {
            (
                NormArgs {
                    shards,
                    ..self.statistics(2.0)
                },
                scratch,
            )
        })
    }

    /// The form in bands, with room for as many at a time as are of use.
    fn in_bands(&self, program: &Program<Launch>, out: Value) -> (NormArgs, Scratch) {
        /// One is read, one is normalised and one is written.
        const MAX_BANDS: usize = 3;
        let each = self
            .x
            .shape
            .rows
            .div_ceil(BAND_ROWS * program.target.worker_cores());
        (2..=MAX_BANDS.min(each + 1))
            .rev()
            .map(|bands| self.with_room_for(bands, out))
            .find(|(_, scratch)| scratch.fits())
            .unwrap_or_else(|| self.with_room_for(1, out))
    }

    fn with_room_for(&self, bands: usize, out: Value) -> (NormArgs, Scratch) {
        let Self { x, parameters, .. } = *self;
        let band_tiles = parameters_shape(x.shape.cols).cols / TILE_SIDE;
        let chunk = parameters.map_or(DST_SLOTS, |_| NORM_CHUNK) as usize;
        let mut scratch = Scratch::default();
        let args = NormArgs {
            bands: x.shape.rows.div_ceil(BAND_ROWS) as u32,
            chunk: chunk as u32,
            ragged_cols: ragged(x.shape.cols),
            input_cb: scratch.circular_buffer(bands, band_tiles * x.tile_bytes()),
            parameters_cb: scratch
                .circular_buffer(1, band_tiles * parameters.map_or(0, Value::tile_bytes)),
            out_cb: scratch
                .circular_buffer(bands * band_tiles.div_ceil(chunk), chunk * out.tile_bytes()),
            ..self.statistics(1.0)
        };
        (args, scratch)
    }
}

impl KernelOp for Norm {
    fn name(&self) -> String {
        if self.centred {
            "layer_norm"
        } else {
            "rms_norm"
        }
        .into()
    }

    fn operands(&self) -> Vec<Value> {
        [self.x].into_iter().chain(self.parameters).collect()
    }

    fn block(&self, program: &mut Program<Launch>, out: Value) -> Result<()> {
        let (mut args, scratch) = self
            .in_shards(program, out)
            .unwrap_or_else(|| self.in_bands(program, out));
        scratch.check(program, || {
            format!("a norm over {} columns", self.x.shape.cols)
        })?;
        args.with_macros = program.target.has_load_macro.into();
        let launch = program
            .launch(args, scratch)
            .detail(format!(
                "{} norm{}",
                if self.centred { "layer" } else { "RMS" },
                if args.shards.team > 0 {
                    " in shards"
                } else {
                    ""
                }
            ))
            .read(self.x, |args| &args.x)
            .read(self.parameters, |args| &args.parameters)
            .write(out, |args| &args.out)
            .keeps_layout(true);
        program.push(launch);
        Ok(())
    }
}
