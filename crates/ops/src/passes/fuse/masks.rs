//! Attention's masks and biases, in the kernel's terms.
//!
//! The kernel adds them before it scales, so what the caller gave is divided by the scale.

use std::collections::HashMap;

use lensing_chip::abi::kernels::Operation;
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_graph::ir::{Attention, Bias, Node, Op};
use lensing_graph::{Constant, Grid, MASKED, Matrix, Shape, Tensor};

use super::Fuser;
use super::attention::Runs;
use super::movement::compose;
use crate::error::Result;
use crate::ir::{MaskInput, Value};
use crate::kernels::elementwise::{affine, at_least};
use crate::kernels::map::{Map, convert};
use crate::kernels::matmul::{B, Matmul};
use crate::kernels::relative::relative_biases;
use crate::kernels::shuffle::Element;
use crate::kernels::spread::Spread;
use crate::precision::{A_GAIN, Fidelity};
use crate::tiles::padded;

#[derive(Clone, Copy)]
pub struct KeyMask {
    pub value: Option<Value>,
    /// So many keys at the start of each window need none.
    pub unmasked_keys: usize,
}

/// What is added to each query's scores. The fields are those of the kernel's op.
pub struct ScoreTerms {
    pub bias: Option<(Value, Value)>,
    pub table: Option<Value>,
    pub table_windows: usize,
}

/// Layers that share a mask share what is made of it.
#[derive(Default)]
pub struct SharedMasks {
    /// By the caller's mask and the bits of the scale.
    for_each_query: HashMap<(Tensor, u32), Value>,
    /// By the caller's mask, the length of a window and the bits of the scale.
    for_keys: HashMap<(Option<Tensor>, usize, u32), KeyMask>,
}

/// A bias by the row and by the column of each key.
#[derive(Clone, Copy)]
struct GridBias<'a> {
    by_axis: &'a [Tensor],
    grid: Grid,
    queries: Runs,
    heads: usize,
}

impl GridBias<'_> {
    /// A query's biases for one head: one for each row of the keys' grid, then one for each column.
    fn width(self) -> usize {
        padded(self.grid.height + self.grid.width)
    }

    /// Where the bias at place `at` of those comes from, for a padded query.
    fn origin(self, query: usize, head: usize, at: usize) -> Option<Element> {
        let row = self.queries.to_plain(query)?;
        let Grid { height, width } = self.grid;
        match at.checked_sub(height) {
            None => Some(Element::first(row, head * height + at)),
            Some(x) => (x < width).then_some(Element {
                source: 1,
                row,
                col: head * width + x,
            }),
        }
    }

    /// Whether each core gets so few queries that reading where the keys lie would cost it more
    /// than reading their biases.
    fn is_better_as_table(self, cores: usize) -> bool {
        self.queries.padded_total() / TILE_SIDE * self.heads <= 2 * cores
    }
}

/// One if a query's bias at place `at` is among the two that `key` gets, and else zero.
fn marks(grid: Grid, key: usize, at: usize) -> f32 {
    f32::from(at == key / grid.width || at == grid.height + key % grid.width)
}

impl Fuser<'_> {
    /// The caller's `bias` operands together with the mask `hidden`, for windows of `keys` keys.
    pub(super) fn score_terms(
        &mut self,
        form: Attention,
        bias: &[Tensor],
        queries: Runs,
        hidden: Option<Value>,
        keys: usize,
    ) -> Result<ScoreTerms> {
        let scale = form.scale * A_GAIN;
        let mut terms = ScoreTerms {
            bias: None,
            table: hidden,
            table_windows: 1,
        };
        match form.bias {
            Bias::None => {}
            Bias::Table => {
                let parts = Runs::of(bias[0].rows(), bias[0].rows() / queries.length);
                terms.table_windows = parts.count / form.heads;
                terms.table = Some(match self.constant(bias[0]).filter(|_| hidden.is_none()) {
                    Some(table) => self.scaled_table(&table, parts, scale)?,
                    None => {
                        let given = self.pad_runs(bias[0], parts, Runs::of(keys, 1))?;
                        self.scaled_sum(given, hidden, scale)
                    }
                });
            }
            Bias::Mask => {
                let mask = self.query_mask(bias[0], scale)?;
                terms.table = Some(match hidden {
                    Some(hidden) => Map::of(mask)
                        .with(Operation::Add, hidden)
                        .emit(&mut self.program, Format::Bf16),
                    None => mask,
                });
            }
            Bias::RowAndColumn(grid) => {
                let bias = GridBias {
                    by_axis: bias,
                    grid,
                    queries,
                    heads: form.heads,
                };
                if bias.is_better_as_table(self.program.target.cores()) {
                    terms.table = Some(self.grid_table(bias, hidden, scale)?);
                    terms.table_windows = queries.count;
                } else {
                    let factor = self.grid_factor(bias)?;
                    terms.bias = Some((factor, self.key_places(grid, keys, form.scale)));
                }
            }
            Bias::Relative(grid) => {
                let factor = self.relative_factor(bias, grid, queries, form)?;
                terms.bias = Some((factor, self.key_places(grid, keys, 1.0)));
            }
        }
        Ok(terms)
    }

    /// `table / scale` with each run of `rows` padded, made by the host.
    fn scaled_table(&mut self, table: &Constant, rows: Runs, scale: f32) -> Result<Value> {
        let values = table.read()?;
        let keys = table.shape().cols;
        let shape = Shape::new(rows.padded_total(), padded(keys));
        Ok(self.program.table(shape, Format::Bf16, |row, key| {
            let row = rows.to_plain(row).filter(|_| key < keys);
            row.map_or(0.0, |row| values[row * keys + key].max(MASKED) / scale)
        }))
    }

    /// Each query's biases for every row and column. The kernel multiplies them by [`Self::key_places`].
    fn grid_factor(&mut self, bias: GridBias) -> Result<Value> {
        let width = bias.width();
        let shape = Shape::new(bias.queries.padded_total(), bias.heads * width);
        let query_bias = self.arrange(bias.by_axis, shape, Format::Bf16, &|row, col| {
            bias.origin(row, col / width, col % width)
        })?;
        Ok(convert(&mut self.program, query_bias, Format::Bf16))
    }

    /// The same from the `operands` of a relative bias, and divided by the scale.
    fn relative_factor(
        &mut self,
        operands: &[Tensor],
        grid: Grid,
        queries: Runs,
        form: Attention,
    ) -> Result<Value> {
        let Attention { heads, scale, .. } = form;
        let read = |x: Tensor| -> Result<Matrix> {
            let table = self.constant(x).expect("other tables have been spelt out");
            let values = table.read()?.into_iter().map(|value| value / scale);
            Ok(Matrix::new(x.shape(), values.collect()))
        };
        let tables = [read(operands[1])?, read(operands[2])?];
        let q = self.pad_runs(operands[0], queries, Runs::of(operands[0].cols(), heads))?;
        Ok(relative_biases(&mut self.program, q, heads, grid, &tables))
    }

    /// A table that marks the row and the column of each of a window's `keys`.
    fn key_places(&mut self, grid: Grid, keys: usize, scale: f32) -> Value {
        let shape = Shape::new(keys, padded(grid.height + grid.width));
        self.program
            .table(shape, Format::Bf16, |key, at| marks(grid, key, at) / scale)
    }

    /// The same sums made ahead, as a table for each head and window: by `spread` if it can, or else by that matmul.
    fn grid_table(&mut self, bias: GridBias, hidden: Option<Value>, scale: f32) -> Result<Value> {
        let queries = bias.queries.padded_total();
        let rows = bias.heads * queries;
        let keys = bias.grid.cells();
        if hidden.is_none() {
            let in_turn = |row: usize, col: usize| {
                let Grid { height, width } = bias.grid;
                let (first, cells) = [(0, height), (height, width)][col % 2];
                let at = Some(col / 2).filter(|&cell| cell < cells)?;
                bias.origin(row % queries, row / queries, first + at)
            };
            let moves = self.operands_of_move(bias.by_axis, Format::Bf16)?;
            let (sources, origin) = compose(moves, in_turn);
            if let Some(spread) = Spread::of(&sources, rows, bias.grid, scale.recip(), &origin) {
                return Ok(self
                    .program
                    .emit(spread, Shape::new(rows, keys), Format::Bf16));
            }
        }
        let origin = |row, col| bias.origin(row % queries, row / queries, col);
        let query_bias = self.arrange(
            bias.by_axis,
            Shape::new(rows, bias.width()),
            Format::Bf16,
            &origin,
        )?;
        let key_places =
            self.program
                .table(Shape::new(bias.width(), keys), Format::Bfp8, |at, key| {
                    marks(bias.grid, key, at)
                });
        let mut table = Matmul::new(
            Shape::new(rows, keys),
            query_bias,
            B::Weights(key_places),
            Fidelity::HiFi3,
        )
        .then(affine(scale.recip(), 0.0));
        if let Some(hidden) = hidden {
            table = table.with(Operation::Add, hidden);
        }
        Ok(table.emit(&mut self.program, Format::Bf16))
    }

    /// The caller's mask together with one that hides each window's padding.
    pub(super) fn key_mask(
        &mut self,
        given: Option<Tensor>,
        keys: Runs,
        scale: f32,
    ) -> Result<KeyMask> {
        let key = (given, keys.length, scale.to_bits());
        if let Some(&known) = self.masks.for_keys.get(&key) {
            return Ok(known);
        }
        let made = self.new_key_mask(given, keys, scale)?;
        self.masks.for_keys.insert(key, made);
        Ok(made)
    }

    fn new_key_mask(&mut self, given: Option<Tensor>, keys: Runs, scale: f32) -> Result<KeyMask> {
        let Some(given) = given else {
            return Ok(KeyMask {
                value: self.padding_mask(keys),
                unmasked_keys: keys.length,
            });
        };
        let shape = Shape::new(TILE_SIDE, keys.padded_total());
        if let Some(constant) = self.constant(given) {
            let values = constant.read()?;
            let element = |_, col| keys.to_plain(col).map_or(MASKED, |key| values[key] / scale);
            let untouched =
                |window: &[f32]| window.iter().take_while(|&&value| value == 0.0).count();
            return Ok(KeyMask {
                value: Some(self.program.table(shape, Format::Bf16, element)),
                unmasked_keys: values.chunks(keys.length).map(untouched).min().unwrap_or(0),
            });
        }
        let given = if keys.is_aligned() && !keys.shifts() {
            self.broadcast(given, shape, Format::Bf16)?
        } else {
            self.arrange(&[given], shape, Format::Bf16, &|_, col| {
                Some(Element::first(0, keys.to_plain(col)?))
            })?
        };
        let padding = self.padding_mask(keys);
        Ok(KeyMask {
            value: Some(self.scaled_sum(given, padding, scale)),
            unmasked_keys: 0,
        })
    }

    /// A mask for one window that hides its padding, if it has any.
    fn padding_mask(&mut self, keys: Runs) -> Option<Value> {
        let shape = Shape::new(TILE_SIDE, padded(keys.length));
        (!keys.is_aligned()).then(|| self.mask_table(shape, |_, key| key >= keys.length))
    }

    /// The caller's mask for each query, in which minus infinity becomes finite.
    fn query_mask(&mut self, mask: Tensor, scale: f32) -> Result<Value> {
        let key = (mask, scale.to_bits());
        if let Some(&known) = self.masks.for_each_query.get(&key) {
            return Ok(known);
        }
        let given = self.pad_runs(mask, Runs::of(mask.rows(), 1), Runs::of(mask.cols(), 1))?;
        let made = Map::of(given)
            .then(at_least(MASKED))
            .then(affine(scale.recip(), 0.0))
            .emit(&mut self.program, Format::Bf16);
        self.masks.for_each_query.insert(key, made);
        Ok(made)
    }

    /// An attention's mask for each query, if each run gives it.
    pub(super) fn mask_input(&self, node: &Node) -> Option<MaskInput> {
        let Op::Attention(Attention {
            bias: Bias::Mask, ..
        }) = node.op
        else {
            return None;
        };
        let mask = *node.inputs.last()?;
        Some(MaskInput {
            input: self.input_place(mask)?,
            keys: mask.cols(),
        })
    }

    /// A `mask` for windows of `keys` keys, if each run gives it, in whatever shape.
    pub(super) fn key_mask_input(&self, mask: Tensor, keys: usize) -> Option<MaskInput> {
        let node = self.node(mask);
        let given = match &node.op {
            Op::Permute { order, .. } if order.is_sorted() => node.inputs[0],
            _ => mask,
        };
        let input = self.input_place(given)?;
        Some(MaskInput { input, keys })
    }

    pub(super) fn mask_table(
        &mut self,
        shape: Shape,
        hides: impl Fn(usize, usize) -> bool + Sync,
    ) -> Value {
        self.program.table(shape, Format::Bf16, |row, col| {
            if hides(row, col) { MASKED } else { 0.0 }
        })
    }

    /// `given / scale + mask`.
    fn scaled_sum(&mut self, given: Value, mask: Option<Value>, scale: f32) -> Value {
        let mut sum = Map::of(given).then(affine(scale.recip(), 0.0));
        if let Some(mask) = mask {
            sum = sum.with(Operation::Add, mask);
        }
        sum.emit(&mut self.program, Format::Bf16)
    }
}
