//! What tracking gives for a frame: first at the decoder's resolution, and then at the video's.

use lensing_graph::Matrix;
use lensing_media::{Annotation, Image, Mask, mask_from_logits};
use lensing_model::{NamedStages, Timing, timed};
use rayon::prelude::*;

/// An object at the decoder's resolution.
pub struct Found {
    pub id: u32,
    pub phrase: Option<usize>,
    pub score: f32,
    pub logits: Matrix,
    /// Among the objects of one phrase, the highest takes the pixels that several claim.
    pub priority: f32,
}

/// A frame for which the device has done its part. Later frames may yet take back some of its objects.
#[must_use]
pub struct Step {
    pub(crate) frame: usize,
    pub(crate) size: [u32; 2],
    pub(crate) found: Vec<Found>,
    /// The ids that this frame shows to have been mistakes.
    pub(crate) removed: Vec<u32>,
    pub(crate) unconfirmed: Vec<u32>,
    pub(crate) omitted: usize,
    pub(crate) timing: Timing,
    pub(crate) stages: NamedStages,
}

/// The objects that are in view on one frame.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TrackedFrame {
    /// Counts from 0.
    pub frame: usize,
    /// In the order of their ids.
    pub objects: Vec<TrackedObject>,
    /// The ids that this frame shows to have been mistakes. A [`HoldBack`](crate::HoldBack) has left them out of earlier ones.
    pub removed: Vec<u32>,
    /// How many detections did not become objects, since there were too many already.
    pub omitted: usize,
    /// Where the host's time went.
    pub timing: Timing,
    /// The first object's intermediate tensors by name, if they were asked for.
    pub stages: NamedStages,
}

/// One object on one frame.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TrackedObject {
    /// The same on every frame.
    pub id: u32,
    /// The place of the phrase that found it. None for a clicked object.
    pub phrase: Option<usize>,
    /// For a clicked object, the predicted IoU. A phrase's object keeps the score of its first detection.
    pub score: f32,
    /// The left, top, right and bottom of its mask.
    pub box_xyxy: [f32; 4],
    /// Its pixels. There are none if other objects of its phrase have taken them all.
    pub mask: Mask,
}

impl Step {
    /// Enlarges the masks.
    pub fn finish(mut self) -> TrackedFrame {
        let [width, height] = self.size;
        self.found
            .retain(|found| !self.unconfirmed.contains(&found.id));
        let objects = timed(&mut self.timing.postprocess, || {
            let enlarge = |Found { logits, .. }: &Found| {
                mask_from_logits(logits.values(), logits.shape().cols, width, height)
            };
            let masks: Vec<Mask> = self.found.par_iter().map(enlarge).collect();
            let in_view = || {
                self.found
                    .iter()
                    .zip(&masks)
                    .filter(|(_, mask)| mask.area() > 0)
            };
            let object = |(found, mask): (&Found, &Mask)| {
                let rivals = in_view().filter(|(other, _)| other.outranks(found));
                let mask = rivals.fold(mask.clone(), |mask, (_, taken)| without(&mask, taken));
                TrackedObject {
                    id: found.id,
                    phrase: found.phrase,
                    score: found.score,
                    box_xyxy: mask.bounds().edges().map(|edge| edge as f32),
                    mask,
                }
            };
            let mut objects: Vec<_> = in_view().map(object).collect();
            objects.sort_by_key(|object| object.id);
            objects
        });
        TrackedFrame {
            frame: self.frame,
            objects,
            removed: self.removed,
            omitted: self.omitted,
            timing: self.timing,
            stages: self.stages,
        }
    }
}

impl Found {
    fn outranks(&self, other: &Self) -> bool {
        let are_rivals = self.phrase.is_some() && self.phrase == other.phrase;
        are_rivals && (self.priority, other.id) > (other.priority, self.id)
    }
}

/// The pixels of `mask` that are not in `taken`.
fn without(mask: &Mask, taken: &Mask) -> Mask {
    // At the end of each run, one of the two masks starts or stops.
    let mut ends = Vec::new();
    for (which, runs) in [mask.run_lengths(), taken.run_lengths()].iter().enumerate() {
        let mut end = 0;
        ends.extend(runs.iter().map(|length| {
            end += length;
            (end, which)
        }));
    }
    ends.sort_unstable();
    let (mut runs, mut start, mut is_inside) = (Vec::new(), 0, [false; 2]);
    for (end, which) in ends {
        let is_kept = is_inside == [true, false];
        if is_kept != (runs.len() % 2 == 1) {
            runs.push(0);
        }
        runs.push(end - start);
        start = end;
        is_inside[which] ^= true;
    }
    Mask::from_run_lengths(mask.width(), mask.height(), &runs).expect("the runs cover the image")
}

impl TrackedFrame {
    /// `image` with each object drawn in its id's colour, under that number and its name among `phrases`.
    pub fn overlay(&self, image: &Image, phrases: &[String]) -> Image {
        let shown = self.objects.iter().filter(|object| object.mask.area() > 0);
        let annotations = shown.map(|object| Annotation {
            label: match object.phrase.and_then(|place| phrases.get(place)) {
                Some(phrase) => format!("{:.32} {}", phrase.trim(), object.id),
                None => object.id.to_string(),
            },
            group: object.id as usize,
            box_xyxy: object.box_xyxy,
            mask: Some(&object.mask),
        });
        lensing_media::overlay(image, &annotations.collect::<Vec<_>>())
    }
}
