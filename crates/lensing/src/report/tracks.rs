//! What tracking reports for a frame.

use rayon::prelude::*;
use serde::Serialize;

use super::{MaskFormat, MaskReport};
use crate::Result;
use crate::track::{TrackedFrame, TrackedObject, Tracking};

/// The objects that are in view on one frame.
#[derive(Debug, Serialize)]
pub struct TracksReport {
    /// In the order of their ids.
    pub objects: Vec<ObjectReport>,
    /// How many detections were not followed, for their number. Left out if there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub num_omitted: Option<usize>,
}

/// One object on one frame.
#[derive(Debug, Serialize)]
pub struct ObjectReport {
    /// The same on every frame.
    pub id: u32,
    /// The phrase that found it. Left out for a clicked object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
    /// The predicted IoU, or for a phrase the score of its first detection.
    pub score: f32,
    /// Left, top, right and bottom.
    pub box_xyxy: [f32; 4],
    /// Its pixels.
    #[serde(flatten)]
    pub mask: Option<MaskReport>,
}

impl TracksReport {
    /// Encodes the masks of `tracked`, whose video is tracked for `phrases`.
    pub fn new(tracked: &TrackedFrame, phrases: &[String], format: MaskFormat) -> Result<Self> {
        let report = |object: &TrackedObject| {
            Ok(ObjectReport {
                id: object.id,
                prompt: object.phrase.and_then(|place| phrases.get(place)).cloned(),
                score: object.score,
                box_xyxy: object.box_xyxy,
                mask: MaskReport::new(Some(&object.mask), format)?,
            })
        };
        Ok(Self {
            objects: tracked
                .objects
                .par_iter()
                .map(report)
                .collect::<Result<_>>()?,
            num_omitted: Some(tracked.omitted).filter(|&count| count > 0),
        })
    }

    /// The memory that its masks take, which is about their length as JSON.
    pub fn mask_bytes(&self) -> usize {
        self.objects
            .iter()
            .flat_map(|object| &object.mask)
            .map(MaskReport::bytes)
            .sum()
    }

    /// What a user should know of this frame.
    pub fn warning(&self) -> Option<String> {
        let limit = Tracking::MAX_OBJECTS;
        self.num_omitted.map(|_| {
            format!("more than {limit} objects are in view, and only so many are followed")
        })
    }
}
