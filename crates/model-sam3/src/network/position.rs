//! Sine embeddings of places in the image. A coordinate runs from 0 to 1.

use std::f32::consts::FRAC_PI_2;

use lensing_graph::{Constant, Graph, Result, Shape, Tensor};
use lensing_model_sam2::sines::frequency;

/// The columns of a box.
pub mod column {
    pub const X: usize = 0;
    pub const Y: usize = 1;
    pub const WIDTH: usize = 2;
    pub const HEIGHT: usize = 3;
}

/// A constant of one row.
pub fn row(g: &mut Graph, name: &str, values: Vec<f32>) -> Tensor {
    g.constant(&Constant::new(name, Shape::new(1, values.len()), values))
}

/// The listed `columns` of `x` side by side, each `times` times.
pub fn repeat_columns(g: &mut Graph, x: Tensor, columns: &[usize], times: usize) -> Result<Tensor> {
    let shape = Shape::new(x.rows(), columns.len() * times);
    let element =
        |at: usize| (at / shape.cols * x.cols() + columns[at % shape.cols / times]) as u32;
    let elements: Vec<u32> = (0..shape.elements()).map(element).collect();
    g.gather_elements(x, shape, elements)
}

/// The embeddings of the listed `columns` of `boxes`, side by side, each in `channels` channels.
pub fn embed(g: &mut Graph, boxes: Tensor, columns: &[usize], channels: usize) -> Result<Tensor> {
    let frequencies: Vec<_> = (0..channels)
        .map(|channel| frequency(channel, channels))
        .collect();
    let frequencies = row(g, "frequencies", frequencies.repeat(columns.len()));
    let coordinates = repeat_columns(g, boxes, columns, channels)?;
    let angles = g.mul(coordinates, frequencies)?;
    let phases = row(g, "phases", [0.0, FRAC_PI_2].repeat(angles.cols() / 2));
    let angles = g.add(angles, phases)?;
    g.sin(angles)
}
