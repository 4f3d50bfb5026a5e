//! Boxes from phrases.

use lensing_graph::{Matrix, Stages};
use lensing_media::{Annotation, Image, Mask};
use serde::Deserialize;

use super::{check_max_instances, check_phrase, check_threshold};
use crate::error::require;
use crate::scores::{CONFIDENT_SCORE, fills};
use crate::{NamedStages, Pending, Prepared, Result, Timing, sigmoid};

/// A model that finds boxes around what phrases describe.
pub trait Detect {
    /// Checks `search`, and gives the boxes that it keeps.
    fn detect(
        &mut self,
        image: &Prepared,
        search: &Search,
        stages: Stages,
    ) -> Result<Pending<Detection>>;
}

/// What a detector is asked.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default)]
pub struct Search {
    /// The phrases.
    pub prompts: Vec<String>,
    /// Boxes that score above it are kept.
    pub threshold: f32,
    /// For each phrase. None keeps all.
    pub max_instances: Option<usize>,
    /// Whether the phrases name classes. The model may then word them as suits it, and a box counts for every class that
    /// it fits, not only for the one that fits it best.
    #[serde(skip)]
    pub are_classes: bool,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            prompts: Vec::new(),
            threshold: Self::DEFAULT_THRESHOLD,
            max_instances: None,
            are_classes: false,
        }
    }
}

impl Search {
    /// transformers' threshold. OWL-ViT's scores are low even where it is right.
    pub const DEFAULT_THRESHOLD: f32 = 0.1;
    /// The most phrases in one search.
    pub const MAX_PHRASES: usize = 2048;

    /// For `phrases`, with the defaults.
    pub fn new(phrases: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            prompts: phrases
                .into_iter()
                .map(|phrase| phrase.as_ref().into())
                .collect(),
            ..Self::default()
        }
    }

    /// Refuses an empty phrase and a setting out of range.
    pub fn check(&self) -> Result<()> {
        let count = self.prompts.len();
        require((1..=Self::MAX_PHRASES).contains(&count), "prompts", || {
            format!(
                "there are {count} prompts; give from 1 to {}",
                Self::MAX_PHRASES
            )
        })?;
        for (place, phrase) in self.prompts.iter().enumerate() {
            check_phrase(&format!("prompts[{place}]"), phrase)?;
        }
        check_threshold("threshold", self.threshold)?;
        self.max_instances.map_or(Ok(()), check_max_instances)
    }
}

/// What a detector found in one image.
#[derive(Clone, Debug)]
pub struct Detection {
    phrases: Vec<String>,
    cut: Vec<bool>,
    pub(crate) best_scores: Vec<f32>,
    omitted: Vec<usize>,
    pub(crate) saturated: Vec<bool>,
    pub(crate) tiles: usize,
    pub(crate) boxes: Vec<DetectedBox>,
    /// One for each box, or none.
    pub(crate) masks: Option<Vec<Mask>>,
    pub(crate) timing: Timing,
    stages: NamedStages,
}

/// One thing that was found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DetectedBox {
    pub(crate) phrase: usize,
    pub(crate) score: f32,
    pub(crate) box_xyxy: [f32; 4],
}

impl Detection {
    /// What `search` keeps of a model's proposals, each of which is a box and its logit for every phrase.
    ///
    /// `cut` tells for each phrase whether its tail was dropped.
    pub fn new<'a>(
        search: &Search,
        proposals: impl Iterator<Item = ([f32; 4], &'a [f32])>,
        cut: Vec<bool>,
        timing: Timing,
        stages: NamedStages,
    ) -> Self {
        let mut best_logits = vec![f32::MIN; search.prompts.len()];
        let mut boxes = Vec::new();
        let mut queries = 0;
        let mut confident = vec![0; search.prompts.len()];
        for (box_xyxy, logits) in proposals {
            queries += 1;
            let mut fittest = 0;
            for (phrase, &logit) in logits.iter().enumerate() {
                best_logits[phrase] = best_logits[phrase].max(logit);
                if logit > logits[fittest] {
                    fittest = phrase;
                }
            }
            let phrases = if search.are_classes {
                0..logits.len()
            } else {
                fittest..fittest + 1
            };
            let scored = phrases.map(|phrase| DetectedBox {
                phrase,
                score: sigmoid(logits[phrase]),
                box_xyxy,
            });
            for found in scored {
                confident[found.phrase] += usize::from(found.score > CONFIDENT_SCORE);
                if found.score > search.threshold {
                    boxes.push(found);
                }
            }
        }
        boxes.sort_by(|a, b| b.score.total_cmp(&a.score));
        let best_scores = best_logits.into_iter().map(sigmoid).collect();
        // Phrases that are no classes take boxes from each other.
        let all_confident = confident.iter().sum();
        let is_saturated = |&own: &usize| {
            own > 0
                && fills(
                    if search.are_classes {
                        own
                    } else {
                        all_confident
                    },
                    queries,
                )
        };
        let mut found = Self {
            phrases: search.prompts.clone(),
            cut,
            best_scores,
            omitted: vec![0; search.prompts.len()],
            saturated: confident.iter().map(is_saturated).collect(),
            tiles: 0,
            boxes,
            masks: None,
            timing,
            stages,
        };
        found.keep_best(search.max_instances.unwrap_or(usize::MAX));
        found
    }

    /// Takes the place of `first`, a plain pass over the whole image, and keeps its time and its stages.
    #[must_use]
    pub fn replacing(mut self, first: Self) -> Self {
        self.timing += first.timing;
        self.stages = first.stages;
        self
    }

    /// The phrases, as they were given.
    pub fn phrases(&self) -> &[String] {
        &self.phrases
    }

    /// For each phrase, whether it had more tokens than the model reads, so that its tail was dropped.
    pub fn phrases_cut(&self) -> &[bool] {
        &self.cut
    }

    /// For each phrase, the highest score that any box has for it, whatever the threshold.
    pub fn best_scores(&self) -> &[f32] {
        &self.best_scores
    }

    /// For each phrase, how many boxes above the threshold were left out for their number.
    pub fn omitted(&self) -> &[usize] {
        &self.omitted
    }

    /// For each phrase, whether it [is saturated](crate::Segmentation::is_saturated).
    pub fn saturated(&self) -> &[bool] {
        &self.saturated
    }

    /// How many image tiles were run besides the whole image.
    pub fn tiles(&self) -> usize {
        self.tiles
    }

    /// What was found, best first.
    pub fn boxes(&self) -> &[DetectedBox] {
        &self.boxes
    }

    /// A mask for each box, if the detector was given a partner that makes them.
    pub fn masks(&self) -> Option<&[Mask]> {
        self.masks.as_deref()
    }

    /// Each box of the phrase at this place, best first, with its mask if there is one.
    pub fn of_phrase(&self, phrase: usize) -> impl Iterator<Item = (&DetectedBox, Option<&Mask>)> {
        self.with_masks()
            .filter(move |(found, _)| found.phrase == phrase)
    }

    /// Where the host's time went. The text encoder counts as `prompt`, and all the rest of the network as `image`.
    pub fn timing(&self) -> Timing {
        self.timing
    }

    /// The network's intermediate tensors by name, if they were asked for.
    pub fn stages(&self) -> &[(String, Matrix)] {
        &self.stages
    }

    /// Keeps only the `count` best boxes of each phrase.
    pub fn keep_best(&mut self, count: usize) {
        let mut seen = vec![0; self.phrases.len()];
        let is_kept = |found: &DetectedBox| {
            seen[found.phrase] += 1;
            self.omitted[found.phrase] += usize::from(seen[found.phrase] > count);
            seen[found.phrase] <= count
        };
        let kept: Vec<bool> = self.boxes.iter().map(is_kept).collect();
        retain(&mut self.boxes, &kept);
        if let Some(masks) = &mut self.masks {
            retain(masks, &kept);
        }
    }

    /// `image` with the boxes, their scores and any masks, in one colour for each phrase.
    pub fn overlay(&self, image: &Image) -> Image {
        let annotations = self.with_masks().map(|(found, mask)| Annotation {
            label: format!(
                "{:.32} {:.2}",
                self.phrases[found.phrase].trim(),
                found.score
            ),
            group: found.phrase,
            box_xyxy: found.box_xyxy,
            mask,
        });
        // The best are drawn last, so that their labels lie on top.
        lensing_media::overlay(image, &annotations.rev().collect::<Vec<_>>())
    }

    fn with_masks(&self) -> impl DoubleEndedIterator<Item = (&DetectedBox, Option<&Mask>)> {
        self.boxes
            .iter()
            .enumerate()
            .map(|(place, found)| (found, self.masks().map(|masks| &masks[place])))
    }
}

fn retain<T>(items: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    items.retain(|_| kept.next() == Some(&true));
}

impl DetectedBox {
    /// The place of its phrase in [`Detection::phrases`].
    pub fn phrase(&self) -> usize {
        self.phrase
    }

    /// The probability that it shows its phrase.
    pub fn score(&self) -> f32 {
        self.score
    }

    /// Left, top, right and bottom, in the image's pixels. It may overhang the image.
    pub fn box_xyxy(&self) -> [f32; 4] {
        self.box_xyxy
    }
}
