//! The library from files to instances. It is one program, so that it is linked once.

mod cards;
mod checkpoints;
mod clicks;
mod compare;
mod devices;
mod endurance;
mod images;
mod layers;
mod locate;
mod non_finite;
mod onnx;
mod parsers;
mod profile;
mod prompts;
mod sam3;
mod samples;
mod selftest;
mod signals;
mod tiling;
mod tiny_vits;
mod track;
mod trained;
mod vits;
mod weights;
mod weights_cache;

use lensing::{Device, Image, Precision};
use lensing_tests::data;

fn cpu() -> Device {
    Device::open("cpu", Precision::Exact).unwrap()
}

/// A 640x480 street.
fn scene() -> Image {
    Image::open(data("sam3/scenes/scene-1.png")).unwrap()
}

/// Seeded copies of `file` with a few bytes changed.
fn corruptions(file: &[u8], count: usize) -> impl Iterator<Item = Vec<u8>> {
    let mut state = file.len() as u64;
    let mut next = move || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize
    };
    (0..count).map(move |_| {
        let mut copy = file.to_vec();
        for _ in 0..=next() % 3 {
            copy[next() % file.len()] = next() as u8;
        }
        copy
    })
}
