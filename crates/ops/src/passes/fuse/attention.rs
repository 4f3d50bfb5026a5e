//! Attention, whose kernel wants every head and window to start a tile.

use lensing_chip::abi::kernels::{KEY_CHUNK, NO_INDEX};
use lensing_chip::format::{Format, TILE_SIDE};
use lensing_graph::ir::{self, Bias, Node};
use lensing_graph::{Shape, Tensor};

use super::movement::Move;
use super::rows::gather_rows;
use super::{Fuser, Lowered};
use crate::error::Result;
use crate::ir::Value;
use crate::kernels::attention::{Attention, MaskKind};
use crate::kernels::map::convert;
use crate::kernels::shuffle::{Element, shuffle};
use crate::precision::{A_GAIN, Fidelity};
use crate::tiles::{padded, ragged};

/// An axis made of `count` runs of `length`, each of which the kernel wants padded to whole tiles.
#[derive(Clone, Copy)]
pub struct Runs {
    pub count: usize,
    pub length: usize,
    /// The last run is short if this is less than the others make it.
    total: usize,
}

impl Runs {
    pub fn of(total: usize, count: usize) -> Self {
        Self {
            count,
            length: total / count,
            total,
        }
    }

    /// With each `factor` runs as one.
    pub fn packed(self, factor: usize) -> Self {
        Self {
            count: self.count.div_ceil(factor),
            length: self.length * factor,
            ..self
        }
    }

    pub fn padded_total(self) -> usize {
        self.count * padded(self.length)
    }

    pub fn is_aligned(self) -> bool {
        ragged(self.length) == 0
    }

    /// Whether anything moves. A lone run's padding is the tensor's own.
    pub fn shifts(self) -> bool {
        self.count > 1 && !self.is_aligned() || self.total < self.count * self.length
    }

    pub fn to_padded(self, at: usize) -> usize {
        at / self.length * padded(self.length) + at % self.length
    }

    pub fn to_plain(self, at: usize) -> Option<usize> {
        let (run, within) = (at / padded(self.length), at % padded(self.length));
        Some(run * self.length + within).filter(|&plain| within < self.length && plain < self.total)
    }
}

/// How many small windows share a tile of queries, under a mask that keeps them apart.
fn windows_in_a_tile(form: ir::Attention, queries: Runs, keys: Runs) -> usize {
    // With more keys than this, reading the mask would cost more than the padding does.
    const MAX_KEYS: usize = KEY_CHUNK as usize * TILE_SIDE;
    let fitting = (TILE_SIDE / queries.length).min(MAX_KEYS / keys.length);
    if form.bias == Bias::None {
        fitting.clamp(1, form.windows)
    } else {
        1
    }
}

impl Fuser<'_> {
    pub(super) fn attention(
        &mut self,
        index: usize,
        node: &Node,
        form: ir::Attention,
    ) -> Result<Lowered> {
        if !(form.scale.is_normal() && form.scale > 0.0) {
            return Err(self.program.unsupported(format!(
                "attention needs a positive scale, not {}",
                form.scale
            )));
        }
        let (qkv, extras) = node.inputs.split_at(3);
        let (q, k, v) = (qkv[0], qkv[1], qkv[2]);
        let (key_mask, bias) = extras.split_at(form.key_mask.into());
        let scale = form.scale * A_GAIN;

        let (own_queries, own_keys) = (
            Runs::of(q.rows(), form.windows),
            Runs::of(k.rows(), form.windows),
        );
        let packing = windows_in_a_tile(form, own_queries, own_keys);
        let (queries, keys) = (own_queries.packed(packing), own_keys.packed(packing));
        let (query_heads, key_heads) = (
            Runs::of(q.cols(), form.heads),
            Runs::of(k.cols(), form.kv_heads),
        );

        let hides = |query, key| {
            query / own_queries.length != key / own_keys.length || form.causal && key > query
        };
        let hidden = (form.causal || packing > 1)
            .then(|| self.mask_table(Shape::new(queries.length, keys.length), hides));
        let terms = self.score_terms(form, bias, queries, hidden, keys.length)?;
        self.materialise_siblings(index, qkv)?;
        let given_mask = key_mask.first().copied();
        let key_mask = self.key_mask(given_mask, keys, scale)?;
        let value_heads = Runs::of(v.cols(), form.kv_heads);
        let attention = Attention {
            q: self.pad_runs(q, queries, query_heads)?,
            k: self.pad_runs(k, keys, key_heads)?,
            v: self.pad_runs(v, keys, value_heads)?,
            bias: terms.bias,
            key_mask: key_mask.value,
            unmasked_keys: key_mask.unmasked_keys,
            key_mask_input: given_mask.and_then(|mask| self.key_mask_input(mask, keys.length)),
            table: terms.table,
            table_windows: terms.table_windows,
            heads: form.heads,
            padding: form.padding + padded(value_heads.length) - value_heads.length,
            windows: queries.count,
            queries: queries.length,
            keys: keys.length,
            mask_kind: if form.causal {
                MaskKind::Causal {
                    table_is_mask: form.bias == Bias::None,
                }
            } else {
                self.mask_input(node)
                    .map_or(MaskKind::Dense, MaskKind::Input)
            },
            scale,
            value_fidelity: self
                .weight_form(node, Format::Bf16)
                .fidelity
                .min(Fidelity::HiFi2),
        };
        let result_heads = Runs::of(node.shape.cols, form.heads);
        let shape = Shape::new(attention.q.shape.rows, result_heads.padded_total());
        let out = self.program.emit(attention, shape, Format::Bf16);
        self.unpad_runs(out, node.shape, queries, result_heads)
    }

    /// `x` in bf16, with each run starting a tile and zeros after each run of columns.
    pub(super) fn pad_runs(&mut self, x: Tensor, rows: Runs, cols: Runs) -> Result<Value> {
        let shape = Shape::new(rows.padded_total(), cols.padded_total());
        let value = if !cols.is_aligned() {
            let origin = |row, col| Some(Element::first(rows.to_plain(row)?, cols.to_plain(col)?));
            self.arrange(&[x], shape, Format::Bf16, &origin)?
        } else if rows.shifts() {
            let plain = self.value(x, Format::Bf16)?;
            gather_rows(&mut self.program, plain, shape.rows, |row| {
                rows.to_plain(row).map_or(NO_INDEX, |row| row as u32)
            })
        } else {
            self.value(x, Format::Bf16)?
        };
        Ok(convert(&mut self.program, value, Format::Bf16))
    }

    /// The matrix of `shape` that `padded` holds in padded runs.
    fn unpad_runs(
        &mut self,
        padded: Value,
        shape: Shape,
        rows: Runs,
        cols: Runs,
    ) -> Result<Lowered> {
        Ok(if cols.shifts() {
            let origin = |row, col| Some(Element::first(rows.to_padded(row), cols.to_padded(col)));
            shuffle(&mut self.program, &[padded], shape, &origin)?.into()
        } else if rows.shifts() {
            let narrowed = Value {
                shape: Shape::new(padded.shape.rows, shape.cols),
                ..padded
            };
            Lowered::Move(Move::rows(narrowed, shape.rows, move |row| {
                rows.to_padded(row)
            }))
        } else {
            Value { shape, ..padded }.into()
        })
    }
}
