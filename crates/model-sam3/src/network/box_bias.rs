//! The bias that draws each token's attention to its box.
//!
//! A small MLP for each axis turns a cell's distances from the two edges of a box into a bias for each head.

use std::sync::Arc;

use lensing_graph::{Accuracy, Constant, Graph, NO_ROW, Result, Shape, Tensor, Weights};

use super::decoder::tokens_of_a_phrase;
use super::position::{self, column};
use crate::Config;

/// Two edges on each of two axes.
const EDGES: usize = 4;

/// Both MLPs side by side, and repeated for a few cells, so that one wide layer does the work of many narrow ones.
pub struct BoxBias<'a> {
    config: &'a Config,
    path: String,
    /// The cells that pass through the layers in one row.
    cells: usize,
    /// The weight and the bias of each.
    layers: [[Tensor; 2]; 2],
    /// For each axis, where its biases lie in the last layer's result.
    places: [Arc<[u32]>; 2],
}

impl<'a> BoxBias<'a> {
    /// `w` are the weights of the whole decoder.
    pub fn new(g: &mut Graph, w: &Weights, config: &'a Config) -> Result<Self> {
        let side = config.vit().side();
        let heads = config.decoder.num_attention_heads;
        let tokens = tokens_of_a_phrase(config);
        let cells = if side.is_multiple_of(2) { 2 } else { 1 };
        let mut layer = |name: &str, dims: [usize; 2]| -> Result<[Tensor; 2]> {
            let axes = ["box_rpb_embed_y", "box_rpb_embed_x"].map(|axis| w.at(axis).at(name));
            let both = |tensor, dims: &[usize]| -> Result<_> {
                Ok([axes[0].get(tensor, dims)?, axes[1].get(tensor, dims)?])
            };
            let weight = block_diagonal(both("weight", &dims)?, cells);
            let bias = in_turn(both("bias", &dims[..1])?, cells);
            Ok([g.constant(&weight), g.constant(&bias)])
        };
        let places = |axis: usize| {
            let place = |at: usize| {
                let (token, head, cell) = (at / side / heads, at / side % heads, at % side);
                let row = cell / cells * tokens + token;
                (((row * cells + cell % cells) * 2 + axis) * heads + head) as u32
            };
            (0..tokens * heads * side).map(place).collect()
        };
        Ok(Self {
            config,
            path: w.at("box_rpb_embed").path().into(),
            cells,
            layers: [
                layer("layer1", [config.width(), 2])?,
                layer("layer2", [heads, config.width()])?,
            ],
            places: [places(0), places(1)],
        })
    }

    /// For each box and cell: the distances of that row from the box's top and bottom, and of that column from its sides.
    pub fn distances(&self, g: &mut Graph, boxes: Tensor) -> Result<Tensor> {
        /// Distances are in units of the image's side over this, and their logarithm is to this base.
        const BASE: f32 = 8.0;
        let side = self.config.vit().side();
        let spans = [column::Y, column::HEIGHT, column::X, column::WIDTH].repeat(side);
        let cell_edges = (0..EDGES * side).map(|at| (at / EDGES) as f32 / side as f32);
        let ones = vec![1.0; 2 * boxes.rows()];
        let ones = Constant::new("ones", Shape::new(boxes.rows(), 2), ones);
        g.with_accuracy(Accuracy::Fp32, |g| {
            let spans = position::repeat_columns(g, boxes, &spans, 1)?;
            let halves = position::row(g, "halves", [1.0, 0.5].repeat(2 * side));
            let spans = g.mul(spans, halves)?;
            // As complex numbers, (centre, reach) times (1, 1) is (centre - reach, centre + reach).
            let ones = g.constant(&ones);
            let edges = g.rope(spans, ones)?;
            let cells = position::row(g, "cell edges", cell_edges.collect());
            let distances = g.sub(cells, edges)?;
            let distances = g.affine(distances, BASE, 0.0)?;
            let distances = g.signed_log(distances)?;
            g.affine(distances, BASE.ln().recip(), 0.0)
        })
    }

    /// The biases by row and by column, each `[tokens, heads * side]`, of one phrase among those of `distances`.
    pub fn by_axis(&self, g: &mut Graph, distances: Tensor, phrase: usize) -> Result<[Tensor; 2]> {
        let tokens = tokens_of_a_phrase(self.config);
        let width = EDGES * self.cells;
        let shape = Shape::new(distances.cols() / width * tokens, width);
        let element = |at: usize| {
            let (group, token) = (at / width / tokens, at / width % tokens);
            ((phrase * tokens + token) * distances.cols() + group * width + at % width) as u32
        };
        // A token without a box gets the same bias for every cell, which softmax cannot see.
        let queries = self.config.decoder.num_queries;
        let if_boxed = |row: usize| match row % tokens < queries {
            true => row as u32,
            false => NO_ROW,
        };
        let [[first, first_bias], [second, second_bias]] = self.layers;
        g.scope(&self.path, |g| {
            let elements: Vec<_> = (0..shape.elements()).map(element).collect();
            let rows = g.gather_elements(distances, shape, elements)?;
            let rows = g.gather_rows(rows, (0..shape.rows).map(if_boxed).collect::<Vec<_>>())?;
            let hidden = g.linear(rows, first, Some(first_bias))?;
            let hidden = g.relu(hidden)?;
            let biases = g.linear(hidden, second, Some(second_bias))?;
            let shape = Shape::new(tokens, self.places[0].len() / tokens);
            let [by_row, by_column] = self.places.clone();
            Ok([
                g.gather_elements(biases, shape, by_row)?,
                g.gather_elements(biases, shape, by_column)?,
            ])
        })
    }
}

/// Two rows one after the other, `times` times.
fn in_turn([first, second]: [Constant; 2], times: usize) -> Constant {
    let shape = Shape::new(1, 2 * times * first.shape().cols);
    Constant::try_lazy(first.name().to_owned(), shape, move || {
        Ok([first.read()?, second.read()?].concat().repeat(times))
    })
}

/// Two matrices of one shape in turn along the diagonal, `times` times.
fn block_diagonal([first, second]: [Constant; 2], times: usize) -> Constant {
    let Shape { rows, cols } = first.shape();
    let shape = Shape::new(2 * times * rows, 2 * times * cols);
    Constant::try_lazy(first.name().to_owned(), shape, move || {
        let stacked = [first.read()?, second.read()?].concat().repeat(times);
        let mut values = vec![0.0; shape.elements()];
        for (row, part) in stacked.chunks(cols).enumerate() {
            values[row * shape.cols + row / rows * cols..][..cols].copy_from_slice(part);
        }
        Ok(values)
    })
}
