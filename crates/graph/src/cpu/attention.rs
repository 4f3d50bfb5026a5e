//! Attention, a block of queries at a time, so that scores stay in cache.

use gemm_common::Parallelism;

use super::matmul::{Strided, multiply};
use super::{View, for_each_chunk, math, movement};
use crate::ir::{Attention, Bias};
use crate::{MASKED, Shape};

const QUERIES_AT_ONCE: usize = 96;

pub fn attention(form: Attention, operands: &[View], out: &mut [f32]) {
    let q = operands[0];
    let all_keys = operands[1].shape.rows;
    let width = q.shape.cols;
    let head_size = q.shape.cols / form.heads;
    let value_size = operands[2].shape.cols / form.kv_heads;
    let out_width = form.heads * value_size;
    let (queries, keys) = (q.shape.rows / form.windows, all_keys / form.windows);
    let (key_mask, bias) = operands[3..].split_at(usize::from(form.key_mask));
    let terms = Terms {
        form,
        queries,
        keys,
        key_mask: key_mask.first().map(|mask| mask.values),
        bias,
    };
    let [k, v] = [operands[1], operands[2]].map(|x| {
        let mut by_head = vec![0.0; x.values.len()];
        movement::permute(
            x.values,
            &[all_keys, form.kv_heads, x.shape.cols / form.kv_heads],
            &[1, 0, 2],
            &mut by_head,
        );
        by_head
    });
    for_each_chunk(out, queries * out_width, &|window, out| {
        let seen = terms.keys_seen(window);
        for_each_chunk(out, QUERIES_AT_ONCE * out_width, &|block, out| {
            let first = window * queries + block * QUERIES_AT_ONCE;
            let count = out.len() / out_width;
            let mut scores = vec![0.0; count * seen];
            let mut mixed = vec![0.0; count * value_size];
            for head in 0..form.heads {
                let start = head / (form.heads / form.kv_heads) * all_keys + window * keys;
                let [k, v] = [(&k, head_size), (&v, value_size)].map(|(x, size)| {
                    Strided::new(&x[start * size..], Shape::new(seen, size), size)
                });
                let q = Strided::new(
                    &q.values[first * width + head * head_size..],
                    Shape::new(count, head_size),
                    width,
                );
                multiply(
                    q,
                    k.transposed(),
                    form.scale,
                    None,
                    &mut scores,
                    Parallelism::None,
                );
                for (query, scores) in (first..).zip(scores.chunks_mut(seen)) {
                    terms.add_to(scores, query, head);
                    softmax(scores);
                }
                let weights = Strided::new(&scores, Shape::new(count, seen), seen);
                multiply(weights, v, 1.0, None, &mut mixed, Parallelism::None);
                for (out, mixed) in out.chunks_mut(out_width).zip(mixed.chunks(value_size)) {
                    out[head * value_size..][..value_size].copy_from_slice(mixed);
                }
            }
        });
    });
}

/// All that is added to the dot products.
struct Terms<'a> {
    form: Attention,
    /// In one window.
    queries: usize,
    keys: usize,
    key_mask: Option<&'a [f32]>,
    bias: &'a [View<'a>],
}

impl Terms<'_> {
    /// The keys of a window up to the last that its mask shows. The empty end of a memory bank then costs nothing.
    fn keys_seen(&self, window: usize) -> usize {
        let mask = self.key_mask.filter(|_| !self.form.causal);
        let own = mask.map(|mask| &mask[window * self.keys..][..self.keys]);
        let last = own.and_then(|own| own.iter().rposition(|&term| term != MASKED));
        last.map_or(self.keys, |last| last + 1)
    }

    fn add_to(&self, scores: &mut [f32], query: usize, head: usize) {
        let window = query / self.queries;
        let within = query % self.queries;
        let add = |scores: &mut [f32], terms: &[f32]| {
            scores
                .iter_mut()
                .zip(terms)
                .for_each(|(score, t)| *score += t)
        };
        match self.form.bias {
            Bias::None => {}
            Bias::Table => {
                let each_head = self.bias[0].shape.rows / self.form.heads;
                add(
                    scores,
                    self.bias[0].row(head * each_head + query % each_head),
                )
            }
            Bias::Mask => add(scores, self.bias[0].row(within)),
            Bias::RowAndColumn(grid) => {
                let by_row = &self.bias[0].row(query)[head * grid.height..];
                let by_column = &self.bias[1].row(query)[head * grid.width..];
                add_by_axis(scores, &by_row[..grid.height], &by_column[..grid.width]);
            }
            Bias::Relative(grid) => {
                let q = self.bias[0];
                let own = &q.row(query)[head * q.shape.cols / self.form.heads..];
                let along = |table: View, place: usize, length: usize| -> Vec<f32> {
                    let product = |row| table.row(row).iter().zip(own).map(|(a, b)| a * b).sum();
                    (place..place + length).rev().map(product).collect()
                };
                // A padded window has more keys than its grid.
                let cell = query % self.keys % grid.cells();
                let by_row = along(self.bias[1], cell / grid.width, grid.height);
                let by_column = along(self.bias[2], cell % grid.width, grid.width);
                add_by_axis(scores, &by_row, &by_column);
            }
        }
        if let Some(mask) = self.key_mask {
            add(scores, &mask[window * self.keys..]);
        }
        if self.form.causal {
            scores[within + 1..].fill(f32::NEG_INFINITY);
        }
    }
}

fn add_by_axis(scores: &mut [f32], by_row: &[f32], by_column: &[f32]) {
    for (scores, by_row) in scores.chunks_mut(by_column.len()).zip(by_row) {
        scores
            .iter_mut()
            .zip(by_column)
            .for_each(|(score, by_column)| *score += by_row + by_column);
    }
}

fn softmax(scores: &mut [f32]) {
    /// Weights below exp(-60) cannot reach an fp32 sum, and their subnormal products would be slow.
    const NEGLIGIBLE: f32 = -60.0;
    math::vectorised(
        #[inline(always)]
        || {
            let greatest = math::max(scores);
            for score in scores.iter_mut() {
                let below = *score - greatest;
                let weight = math::exp(if below < NEGLIGIBLE {
                    NEGLIGIBLE
                } else {
                    below
                });
                *score = if below < NEGLIGIBLE { 0.0 } else { weight };
            }
            let share = math::sum(scores, |weight| weight).recip();
            for weight in scores {
                *weight *= share;
            }
        },
    );
}
