//! The mask of one object, from clicks and a box.

use lensing_graph::{Matrix, Stages};
use lensing_media::Mask;
use rayon::prelude::*;
use serde::Deserialize;

use super::{check_box, positive_by_default};
use crate::error::require;
use crate::{Instance, NamedStages, Pending, Prepared, Result, Segmentation, Timing, timed};

/// A model that turns clicks and boxes into masks. A further call about the same image runs only its decoder.
pub trait SegmentByClick {
    /// The mask of each of `prompts`, in their order. Many share a replay.
    ///
    /// There is at least one, and all lie within the image. Only a lone prompt has candidates, earlier logits or stages.
    fn decode(&mut self, image: &Prepared, prompts: &[Clicks], stages: Stages) -> Result<Decoded>;

    /// The mask of each of `boxes`, which may overhang the image. Without any, nothing runs.
    fn decode_boxes(&mut self, image: &Prepared, boxes: &[[f32; 4]]) -> Result<Decoded> {
        if boxes.is_empty() {
            return Ok(Decoded {
                masks: Vec::new(),
                presence: 0.0,
                timing: image.timing(),
                stages: Vec::new(),
            });
        }
        let sides = [image.width() as f32, image.height() as f32];
        let clamped =
            |edges: &[f32; 4]| std::array::from_fn(|edge| edges[edge].clamp(0.0, sides[edge % 2]));
        let prompts: Vec<_> = boxes
            .iter()
            .map(|edges| Clicks::new().within(clamped(edges)))
            .collect();
        self.decode(image, &prompts, Stages::Skip)
    }

    /// Checks `clicks` and answers them, best mask first. Each instance has its mask's bounds and its logits.
    fn click(
        &mut self,
        image: &Prepared,
        clicks: &Clicks,
        stages: Stages,
    ) -> Result<Pending<Segmentation>> {
        let (width, height) = (image.width(), image.height());
        clicks.check(width, height)?;
        let Decoded {
            mut masks,
            presence,
            mut timing,
            stages,
        } = self.decode(image, std::slice::from_ref(clicks), stages)?;
        masks.sort_by(|a, b| b.score.total_cmp(&a.score));
        Ok(Pending::new(move || {
            let instance = |candidate: Candidate| {
                let mask = candidate.enlarged(width, height);
                let bounds = mask.bounds().edges().map(|edge| edge as f32);
                Instance::new(candidate.score, bounds, mask).with_logits(candidate.logits)
            };
            let instances = timed(&mut timing.postprocess, || {
                masks.into_par_iter().map(instance).collect()
            });
            Segmentation::new(Clicks::PHRASE, presence, instances, timing, stages)
        }))
    }
}

/// What a mask decoder gives.
#[derive(Clone, Debug)]
pub struct Decoded {
    /// The masks, at the decoder's resolution.
    pub masks: Vec<Candidate>,
    /// The probability that there is an object at all.
    pub presence: f32,
    /// Begun by [`Prepared::timing`].
    pub timing: Timing,
    /// Empty unless they were asked for.
    pub stages: NamedStages,
}

/// A mask at the decoder's resolution.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// The predicted IoU.
    pub score: f32,
    /// A grid that is stretched over the whole image, positive in the mask. [`Clicks::refining`] takes it back.
    pub logits: Matrix,
    /// What is enlarged in place of `logits`, by a model that fills holes.
    pub filled: Option<Matrix>,
}

impl Candidate {
    /// Its mask in an image of `width` by `height`.
    pub fn enlarged(&self, width: u32, height: u32) -> Mask {
        let logits = self.filled.as_ref().unwrap_or(&self.logits);
        lensing_media::mask_from_logits(logits.values(), logits.shape().cols, width, height)
    }
}

/// Which object to segment: points on it and beside it, a box around it, or both. All are in the image's pixels.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
#[must_use]
pub struct Clicks {
    /// In the order in which they were given.
    pub points: Vec<Point>,
    /// Left, top, right and bottom.
    pub box_xyxy: Option<[f32; 4]>,
    /// Whether all three of the model's masks are wanted, and not only its choice.
    pub candidates: bool,
    /// The [`logits`](Instance::logits) of an earlier mask of the object. The model checks their shape.
    #[serde(skip)]
    pub earlier_logits: Option<Matrix>,
}

/// One click.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Point {
    /// From the left and from the top.
    pub xy: [f32; 2],
    /// Whether it is on the object.
    #[serde(default = "positive_by_default")]
    pub positive: bool,
}

impl Clicks {
    /// The most points in one request.
    pub const MAX_POINTS: usize = 64;
    /// What stands for the phrase in the result.
    pub const PHRASE: &str = "object";

    /// A request with no points and no box yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a point on the object.
    pub fn at(mut self, xy: [f32; 2]) -> Self {
        self.points.push(Point { xy, positive: true });
        self
    }

    /// Adds a point on something that is to be left out.
    pub fn not_at(mut self, xy: [f32; 2]) -> Self {
        self.points.push(Point {
            xy,
            positive: false,
        });
        self
    }

    /// Sets the box around the object.
    pub fn within(self, box_xyxy: [f32; 4]) -> Self {
        Self {
            box_xyxy: Some(box_xyxy),
            ..self
        }
    }

    /// Asks for all three masks, which are usually a whole, a part and a smaller part.
    pub fn candidates(self) -> Self {
        Self {
            candidates: true,
            ..self
        }
    }

    /// Starts from the [`logits`](Instance::logits) of an earlier mask.
    pub fn refining(self, logits: Matrix) -> Self {
        Self {
            earlier_logits: Some(logits),
            ..self
        }
    }

    /// Refuses what does not mark an object in an image of `width` by `height`.
    pub fn check(&self, width: u32, height: u32) -> Result<()> {
        let marks_an_object =
            self.points.iter().any(|point| point.positive) || self.box_xyxy.is_some();
        require(
            marks_an_object || self.earlier_logits.is_some(),
            "points",
            || "nothing marks the object; give a click on it, or a box around it".into(),
        )?;
        require(self.points.len() <= Self::MAX_POINTS, "points", || {
            format!(
                "there are {} clicks; give at most {}",
                self.points.len(),
                Self::MAX_POINTS
            )
        })?;
        for (place, &Point { xy: [x, y], .. }) in self.points.iter().enumerate() {
            let is_inside = (0.0..=width as f32).contains(&x) && (0.0..=height as f32).contains(&y);
            require(is_inside, &format!("points[{place}].xy"), || {
                format!(
                    "the click {x},{y} is outside the image; give pixels from 0,0 to {width},{height}"
                )
            })?;
        }
        let is_finite = |logits: &Matrix| logits.values().iter().all(|logit| logit.is_finite());
        require(
            self.earlier_logits.as_ref().is_none_or(is_finite),
            "earlier_logits",
            || {
                "the earlier mask's logits are not all numbers; give those of an earlier result"
                    .into()
            },
        )?;
        if let Some(box_xyxy) = self.box_xyxy {
            check_box("box_xyxy", box_xyxy, width, height)?;
        }
        Ok(())
    }
}
