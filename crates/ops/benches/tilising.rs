//! The milliseconds that the host takes to tilise SAM 3's patches, and to read four masks' logits out of their tiles.
//!
//! It prints the median in the slower of the two precisions, which `tests/server/bench.py` adds to a request's time.

use std::hint::black_box;
use std::time::{Duration, Instant};

use lensing_chip::format::{FACE_SIDE, Format};
use lensing_graph::Shape;
use lensing_ops::{tilise, unpack};

const RUNS: usize = 15;

fn median(format: Format) -> Duration {
    let patches = Shape::new(72 * 72, 3 * 14 * 14);
    let values: Vec<f32> = (0..patches.elements())
        .map(|at| (at as f32).sin())
        .collect();
    let logits = Shape::new(288 * 288, 4);
    let downloaded = vec![0x3f; logits.rows * FACE_SIDE * size_of::<u16>()];
    let mut times = [(); RUNS].map(|()| {
        let started = Instant::now();
        black_box(tilise(patches, format, 0.0, black_box(&values)));
        black_box(unpack(logits, Format::Bf16, black_box(&downloaded)));
        started.elapsed()
    });
    times.sort();
    times[RUNS / 2]
}

fn main() {
    let slower = median(Format::Bf16).max(median(Format::Bfp8));
    println!("{:.2}", slower.as_secs_f64() * 1e3);
}
