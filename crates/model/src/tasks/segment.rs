//! The masks of every instance of a phrase.

use std::ops::ControlFlow;

use lensing_graph::{Matrix, Stages};
use lensing_media::{Annotation, Image, Mask};

use crate::{NamedStages, Pending, Prepared, Prompt, Result, Timing};

/// Takes each prompt's answer as soon as the device has it, and may end the run.
pub type Receiver<'a> = &'a mut dyn FnMut(Pending<Segmentation>) -> ControlFlow<()>;

/// A model that finds every instance of a phrase, each with a mask.
pub trait SegmentByPhrase {
    /// The score that an instance must exceed where its prompt has no threshold.
    fn default_threshold(&self) -> f32;

    /// The most instances that one pass can find of a phrase, if it has such a limit.
    fn queries(&self) -> Option<usize> {
        None
    }

    /// Answers each of `prompts` on its own, in their order. `stages` are kept only for the first.
    fn segment(
        &mut self,
        image: &Prepared,
        prompts: &[Prompt],
        stages: Stages,
        receive: Receiver,
    ) -> Result<()>;

    /// [`SegmentByPhrase::segment`], for few enough prompts that all their answers fit in memory.
    fn segment_all(
        &mut self,
        image: &Prepared,
        prompts: &[Prompt],
        stages: Stages,
    ) -> Result<Vec<Pending<Segmentation>>> {
        let mut answers = Vec::new();
        self.segment(image, prompts, stages, &mut |answer| {
            answers.push(answer);
            ControlFlow::Continue(())
        })?;
        Ok(answers)
    }
}

/// The answer to one prompt.
#[derive(Clone, Debug)]
pub struct Segmentation {
    phrase: String,
    phrase_was_cut: bool,
    presence: f32,
    instances: Vec<Instance>,
    omitted: usize,
    pub(crate) is_saturated: bool,
    pub(crate) tiles: usize,
    timing: Timing,
    stages: NamedStages,
}

impl Segmentation {
    /// For a model to return. `instances` come best first.
    pub fn new(
        phrase: &str,
        presence: f32,
        instances: Vec<Instance>,
        timing: Timing,
        stages: NamedStages,
    ) -> Self {
        Self {
            phrase: phrase.into(),
            phrase_was_cut: false,
            presence,
            instances,
            omitted: 0,
            is_saturated: false,
            tiles: 0,
            timing,
            stages,
        }
    }

    /// Notes whether the phrase was cut, and how many instances were left out for their number.
    #[must_use]
    pub fn with_cuts(self, phrase_was_cut: bool, omitted: usize) -> Self {
        Self {
            phrase_was_cut,
            omitted,
            ..self
        }
    }

    /// Takes the place of `first`, a plain pass over the whole image, and keeps its time and its stages.
    #[must_use]
    pub fn replacing(mut self, first: Self) -> Self {
        self.timing += first.timing;
        self.stages = first.stages;
        self
    }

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

    /// How many more instances passed the threshold than [`Prompt::max_instances`] allowed.
    pub fn omitted(&self) -> usize {
        self.omitted
    }

    /// Whether confident instances fill nearly all of the model's queries, in the image or in an image tile that was
    /// split no further. Instances may then be missing.
    pub fn is_saturated(&self) -> bool {
        self.is_saturated
    }

    /// How many image tiles were run besides the whole image, for it and for the prompts that were tiled with it.
    pub fn tiles(&self) -> usize {
        self.tiles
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

impl Pending<Segmentation> {
    /// For a model to note whether the answer [is saturated](Segmentation::is_saturated).
    pub fn with_saturation(self, is_saturated: bool) -> Self {
        let mut pending = Self::new(move || Segmentation {
            is_saturated,
            ..self.finish()
        });
        pending.is_saturated = is_saturated;
        pending
    }

    /// [`Segmentation::is_saturated`], which is known before the masks are enlarged.
    pub fn is_saturated(&self) -> bool {
        self.is_saturated
    }
}

/// One thing that was found.
#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    score: f32,
    box_xyxy: [f32; 4],
    mask: Mask,
    logits: Option<Matrix>,
}

impl Instance {
    /// For a model to return.
    pub fn new(score: f32, box_xyxy: [f32; 4], mask: Mask) -> Self {
        Self {
            score,
            box_xyxy,
            mask,
            logits: None,
        }
    }

    pub(crate) fn with_logits(self, logits: Matrix) -> Self {
        Self {
            logits: Some(logits),
            ..self
        }
    }

    /// For a phrase, the probability of this instance times that of presence. For clicks, the predicted IoU.
    pub fn score(&self) -> f32 {
        self.score
    }

    /// Left, top, right and bottom, in the image's pixels. For a phrase it is predicted, and may overhang the image.
    pub fn box_xyxy(&self) -> [f32; 4] {
        self.box_xyxy
    }

    /// Its pixels.
    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    /// For clicks: its mask at the decoder's resolution, which [`Clicks::refining`](crate::Clicks::refining) takes.
    pub fn logits(&self) -> Option<&Matrix> {
        self.logits.as_ref()
    }
}

/// `image` with the masks, boxes and scores that were found in it, in one colour for each prompt.
pub fn overlay(image: &Image, results: &[Segmentation]) -> Image {
    let annotations = results.iter().enumerate().flat_map(|(group, result)| {
        result.instances().iter().map(move |instance| Annotation {
            label: format!("{:.32} {:.2}", result.phrase().trim(), instance.score()),
            group,
            box_xyxy: instance.box_xyxy(),
            mask: Some(instance.mask()),
        })
    });
    lensing_media::overlay(image, &annotations.collect::<Vec<_>>())
}
