//! What a user gets back.

use std::time::Duration;

use lensing_graph::Matrix;
use lensing_imaging::Mask;

/// The answer to one prompt.
#[derive(Clone, Debug)]
pub struct Segmentation {
    pub(crate) phrase: String,
    pub(crate) phrase_was_cut: bool,
    pub(crate) presence: f32,
    pub(crate) instances: Vec<Instance>,
    pub(crate) timing: Timing,
    pub(crate) stages: Vec<(String, Matrix)>,
}

impl Segmentation {
    /// The prompt's phrase, as it was given.
    pub fn phrase(&self) -> &str {
        &self.phrase
    }

    /// Whether the phrase had more tokens than the model reads, so that its tail was dropped.
    pub fn phrase_was_cut(&self) -> bool {
        self.phrase_was_cut
    }

    /// The probability that the image shows any instance at all.
    pub fn presence(&self) -> f32 {
        self.presence
    }

    /// What was found, best first.
    pub fn instances(&self) -> &[Instance] {
        &self.instances
    }

    /// Where the host's time went.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// The network's intermediate tensors by name, if they were asked for.
    pub fn stages(&self) -> &[(String, Matrix)] {
        &self.stages
    }
}

/// One thing that was found.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    pub(crate) score: f32,
    pub(crate) box_xyxy: [f32; 4],
    pub(crate) mask: Mask,
}

impl Instance {
    /// The probability of this instance times that of presence.
    pub fn score(&self) -> f32 {
        self.score
    }

    /// Left, top, right and bottom, in the image's pixels. The model predicts it, so it may overhang the image.
    pub fn box_xyxy(&self) -> [f32; 4] {
        self.box_xyxy
    }

    /// Its pixels.
    pub fn mask(&self) -> &Mask {
        &self.mask
    }
}

/// Wall-clock times of one prompt on this host. Loading weights and capturing graphs are in none of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// Resizing and tokenising.
    pub preprocess: Duration,
    /// The image encoder. Zero when the image is the previous prompt's.
    pub image: Duration,
    /// The rest of the network.
    pub prompt: Duration,
    /// Enlarging the masks.
    pub postprocess: Duration,
}
