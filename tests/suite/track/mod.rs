//! Tracking, against Meta's code and transformers. The ignored tests are those of `make verify`.

mod association;
mod mini;
mod stages;

use lensing::track::ObjectPrompt;
use lensing::{Clicks, Image, Mask};
use lensing_tests::data;
use serde::Deserialize;

/// A frame of a drawn street. The red car passes behind a tree, the blue one leaves, and a white one comes.
fn street(frame: usize) -> Image {
    Image::open(data(&format!("track/street/{frame:02}.png"))).unwrap()
}

fn click(id: u32, xy: [f32; 2]) -> ObjectPrompt {
    ObjectPrompt {
        id,
        clicks: Clicks::new().at(xy),
    }
}

/// On the first frame.
const RED_CAR: [f32; 2] = [138.0, 260.0];

/// One frame of a file of tracks.
#[derive(Deserialize)]
struct Line {
    objects: Vec<Object>,
}

#[derive(Clone, Deserialize)]
struct Object {
    id: u32,
    #[serde(default)]
    score: f32,
    /// The share of a drawn object that is in view.
    #[serde(default)]
    visible: f32,
    mask_rle: Rle,
}

#[derive(Clone, Deserialize)]
struct Rle {
    size: [u32; 2],
    counts: String,
}

impl Object {
    fn mask(&self) -> Mask {
        let Rle {
            size: [height, width],
            counts,
        } = &self.mask_rle;
        Mask::from_compressed_rle(*width, *height, counts).unwrap()
    }
}
