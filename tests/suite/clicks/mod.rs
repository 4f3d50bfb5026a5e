//! Clicks and boxes, against transformers and Meta's code. The ignored tests are those of `make verify`.

mod sam2;
pub mod sam3;
mod sam_vit_base;

use lensing::{Clicks, Image, Mask};
use lensing_tests::{data, read_json};
use serde::Deserialize;

/// A prompt about the photograph, and transformers' answer.
#[derive(Deserialize)]
struct Case {
    #[serde(default)]
    on: Vec<[f32; 2]>,
    #[serde(default)]
    off: Vec<[f32; 2]>,
    #[serde(rename = "box")]
    box_xyxy: Option<[f32; 4]>,
    /// The case whose best mask it starts from.
    refines: Option<usize>,
    /// Best first.
    instances: Vec<Wanted>,
}

#[derive(Deserialize)]
struct Wanted {
    /// Among the masks that the model offered.
    place: usize,
    score: f32,
    counts: String,
}

impl Case {
    fn all_of(model: &str) -> Vec<Self> {
        read_json(&data(&format!("clicks/{model}.json")))
    }

    fn clicks(&self) -> Clicks {
        let mut clicks = Clicks::new();
        for &xy in &self.on {
            clicks = clicks.at(xy);
        }
        for &xy in &self.off {
            clicks = clicks.not_at(xy);
        }
        clicks.box_xyxy = self.box_xyxy;
        clicks.candidates = self.instances.len() > 1;
        clicks
    }
}

impl Wanted {
    fn iou(&self, mask: &Mask) -> f64 {
        Mask::from_compressed_rle(mask.width(), mask.height(), &self.counts)
            .unwrap()
            .iou(mask)
    }
}

fn photograph() -> Image {
    Image::open(data("vit/goldens/astronaut-768.png")).unwrap()
}
