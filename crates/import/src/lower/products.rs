//! Linear layers and matmuls.

use std::collections::HashMap;

use anyhow::Result;
use lensing_graph::Tensor;

use super::matrices::stored_order;
use super::{Lowerer, Source, Value};
use crate::Array;
use crate::fold::require_room;
use crate::view::View;

/// A batch of constant matrices is one linear layer if it has at most so many distinct columns for each of one's own.
const MAX_SPARE_COLUMNS: usize = 4;

impl Lowerer<'_> {
    /// The rows come in their row-major order. Whatever order the channels lie in, the weights take.
    pub(super) fn linear(&mut self, x: &Value, [weight, bias]: [Array; 2]) -> Result<Value> {
        let last = x.view.dims.len() - 1;
        let order = stored_order(&x.view);
        let x = self.matrix(&x.viewed(x.view.take(last, &order)), order.len())?;
        Ok(self.waiting_linear(x, [weight.viewed(weight.view.take(1, &order)), bias]))
    }

    fn waiting_linear(&mut self, x: Tensor, parameters: [Array; 2]) -> Value {
        let view = View::contiguous(&[x.rows(), parameters[0].dims()[0]]);
        self.value(Source::Linear(self.current, x, parameters), view)
    }

    pub(super) fn matmul(&mut self, a: &Value, b: &Value) -> Result<Value> {
        if let Some(product) = self.with_few_columns(a, b)? {
            return Ok(product);
        }
        let [batches, depth, cols] = [0, 1, 2].map(|axis| b.view.dims[axis]);
        let a = self.matrix(a, depth)?;
        let transposed = self.runs_along_columns(b, 1);
        let b = if transposed {
            self.matrix(&b.viewed(b.view.transpose(&[0, 2, 1])), depth)?
        } else {
            self.matrix(b, cols)?
        };
        let product = self.emit(|g| g.batched_matmul(a, b, batches, transposed))?;
        Ok(self.tensor(product))
    }

    /// A product with constants that share their columns, as tables of relative positions do. Each row meets every
    /// distinct column, and the result is a view of that.
    fn with_few_columns(&mut self, a: &Value, b: &Value) -> Result<Option<Value>> {
        let Some(b) = self.array(b) else {
            return Ok(None);
        };
        let [batches, depth, cols] = [0, 1, 2].map(|axis| b.dims()[axis]);
        require_room(b.dims())?;
        let columns = b.viewed(b.view.transpose(&[0, 2, 1])).to_floats();
        let mut known: HashMap<Vec<u32>, usize> = HashMap::new();
        let mut distinct = Vec::new();
        let place = |column: &[f32]| {
            let bits = column.iter().map(|value| value.to_bits()).collect();
            *known.entry(bits).or_insert_with(|| {
                distinct.extend(column);
                distinct.len() / depth - 1
            })
        };
        let places: Vec<usize> = columns.chunks(depth).map(place).collect();
        let width = known.len();
        if width > MAX_SPARE_COLUMNS * cols {
            return Ok(None);
        }
        let parameters = [
            Array::of_floats(&[width, depth], distinct),
            Array::filled(&[width], 0.0),
        ];
        let all = self.by_rows(a, |this, a| Ok(this.waiting_linear(a, parameters)))?;
        let factor = a.viewed(self.row_layout(a).arrange(&a.view));
        self.factors.insert(all.source, factor);
        let rows = a.view.dims[1];
        let dims = [batches, rows, cols];
        require_room(&dims)?;
        let row = |row: usize| {
            let own = places[row / rows * cols..][..cols].iter();
            own.map(move |place| (row * width + place) as i64)
        };
        let elements: Vec<i64> = (0..batches * rows).flat_map(row).collect();
        Ok(Some(all.viewed(all.view.pick(&dims, &elements))))
    }
}
