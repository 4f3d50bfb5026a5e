//! Sine embeddings of places in the image, which SAM 3's detector shares with the tracker.

use std::f32::consts::TAU;

use lensing_graph::{Constant, Grid, Shape};

const TEMPERATURE: f32 = 10_000.0;

/// For a coordinate from 0 to 1. Even channels hold a sine, and odd ones the cosine of the same angle.
pub fn frequency(channel: usize, channels: usize) -> f32 {
    TAU / TEMPERATURE.powf((channel / 2 * 2) as f32 / channels as f32)
}

/// `[cells, width]`: for each cell, the embedding of its lower edge and then that of its right edge.
pub fn grid_embedding(grid: Grid, width: usize) -> Constant {
    let edge = |cell: usize, cells: usize| (cell + 1) as f32 / (cells as f32 + 1e-6);
    let embed = move || {
        let mut table = Vec::with_capacity(grid.cells() * width);
        for cell in 0..grid.cells() {
            let lower = edge(cell / grid.width, grid.height);
            let right = edge(cell % grid.width, grid.width);
            for coordinate in [lower, right] {
                for channel in (0..width / 2).step_by(2) {
                    let angle = coordinate * frequency(channel, width / 2);
                    table.extend([angle.sin(), angle.cos()]);
                }
            }
        }
        table
    };
    Constant::lazy("grid positions", Shape::new(grid.cells(), width), embed)
}
