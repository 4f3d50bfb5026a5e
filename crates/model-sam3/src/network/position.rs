//! Sine embeddings of places in the image. A coordinate runs from 0 to 1.

use std::f32::consts::{FRAC_PI_2, TAU};

use lensing_graph::{Axis, Constant, Graph, Grid, Result, Shape, Tensor, Unary};

const TEMPERATURE: f32 = 10_000.0;

/// The columns of a box.
pub mod column {
    pub const X: usize = 0;
    pub const Y: usize = 1;
    pub const WIDTH: usize = 2;
    pub const HEIGHT: usize = 3;
}

/// Even channels hold a sine, and odd ones the cosine of the same angle.
fn frequency(channel: usize, channels: usize) -> f32 {
    TAU / TEMPERATURE.powf((channel / 2 * 2) as f32 / channels as f32)
}

/// `[cells, width]`: for each cell, the embedding of its lower edge and then that of its right edge.
pub fn grid_embedding(grid: Grid, width: usize) -> Constant {
    Constant::lazy("grid positions", Shape::new(grid.cells(), width), move || {
        let edge = |cell: usize, cells: usize| (cell + 1) as f32 / (cells as f32 + 1e-6);
        let edges = |cell| [edge(cell / grid.width, grid.height), edge(cell % grid.width, grid.width)];
        let angles = |edge: f32| (0..width / 2).step_by(2).map(move |channel| edge * frequency(channel, width / 2));
        (0..grid.cells()).flat_map(edges).flat_map(angles).flat_map(|angle| [angle.sin(), angle.cos()]).collect()
    })
}

/// A constant of one row.
pub fn row(g: &mut Graph, name: &str, values: Vec<f32>) -> Tensor {
    g.constant(&Constant::new(name, Shape::new(1, values.len()), values))
}

/// The embeddings of the listed `columns` of `boxes`, side by side, each in `channels` channels.
pub fn embed(g: &mut Graph, boxes: Tensor, columns: &[usize], channels: usize) -> Result<Tensor> {
    let frequencies = row(g, "frequencies", (0..channels).map(|channel| frequency(channel, channels)).collect());
    let angles_of = |g: &mut Graph, column| {
        let coordinate = g.slice_columns(boxes, column, 1)?;
        g.mul(coordinate, frequencies)
    };
    let mut angles = angles_of(g, columns[0])?;
    for &column in &columns[1..] {
        let more = angles_of(g, column)?;
        angles = g.concat(Axis::Columns, angles, more)?;
    }
    let phases = row(g, "phases", [0.0, FRAC_PI_2].repeat(angles.cols() / 2));
    let angles = g.add(angles, phases)?;
    g.unary(Unary::Sin, angles)
}
