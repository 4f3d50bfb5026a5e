//! Each task's result, as a dictionary.

use lensing::graph::Matrix;
use lensing::report::saturation_warning;
use lensing::{Classification, Detection, Embedding, Instance, Label, Mask, Segmentation, locate};
use pyo3::prelude::*;

use crate::image::{Drawn, Image};

/// One phrase's answer, or that to clicks.
#[derive(IntoPyObject)]
pub struct Instances {
    prompt: String,
    phrase_was_cut: bool,
    /// What to tell the user, if the phrase is saturated.
    saturation: Option<String>,
    tiles: usize,
    presence: f32,
    scores: Vec<f32>,
    boxes: Vec<[f32; 4]>,
    /// In COCO's compressed runs. A detector alone gives none.
    masks: Vec<String>,
    /// Only clicks give them.
    logits: Vec<Values>,
}

/// A matrix: its rows and columns, and the bytes of its values, which are far too many for a list.
type Values = (usize, usize, Vec<u8>);

fn values(matrix: &Matrix) -> Values {
    (
        matrix.shape().rows,
        matrix.shape().cols,
        matrix
            .values()
            .iter()
            .flat_map(|value| value.to_ne_bytes())
            .collect(),
    )
}

impl Instances {
    pub fn segmented(result: &Segmentation) -> Self {
        let instances = || result.instances().iter();
        Self {
            prompt: result.phrase().into(),
            phrase_was_cut: result.phrase_was_cut(),
            saturation: result
                .is_saturated()
                .then(|| saturation_warning(result.phrase(), result.tiles())),
            tiles: result.tiles(),
            presence: result.presence(),
            scores: instances().map(Instance::score).collect(),
            boxes: instances().map(Instance::box_xyxy).collect(),
            masks: instances()
                .map(|instance| instance.mask().to_compressed_rle())
                .collect(),
            logits: instances()
                .filter_map(Instance::logits)
                .map(values)
                .collect(),
        }
    }

    /// A detector has no score for presence, so the best box's stands in.
    pub fn detected(found: &Detection, phrase: usize) -> Self {
        let boxes = || found.of_phrase(phrase);
        Self {
            prompt: found.phrases()[phrase].clone(),
            phrase_was_cut: found.phrases_cut()[phrase],
            saturation: found.saturated()[phrase]
                .then(|| saturation_warning(&found.phrases()[phrase], found.tiles())),
            tiles: found.tiles(),
            presence: found.best_scores()[phrase],
            scores: boxes().map(|(found, _)| found.score()).collect(),
            boxes: boxes().map(|(found, _)| found.box_xyxy()).collect(),
            masks: boxes()
                .filter_map(|(_, mask)| mask)
                .map(Mask::to_compressed_rle)
                .collect(),
            logits: Vec::new(),
        }
    }
}

#[derive(IntoPyObject)]
pub struct Located {
    boxes: Vec<(String, [f32; 4])>,
    points: Vec<(String, [f32; 2])>,
    text: String,
    output_ids: Vec<u32>,
    forward_passes: usize,
    fallbacks: usize,
    malformed_boxes: usize,
    truncated: bool,
    seed: u64,
    warnings: Vec<String>,
    /// The image as the model saw it, and what an overlay draws on that: the boxes and then the points, with any masks.
    image: Image,
    drawn: Vec<Drawn>,
}

impl Located {
    pub fn new(answer: locate::Answer, image: lensing::Image) -> Self {
        let annotations = answer.annotations(&image, &mut Vec::new()).into_iter();
        let drawn = annotations.map(|it| {
            (
                it.label,
                it.group,
                it.box_xyxy,
                it.mask.map(Mask::to_compressed_rle),
            )
        });
        Self {
            drawn: drawn.collect(),
            image: Image(image),
            warnings: answer.warnings(),
            boxes: answer
                .boxes
                .into_iter()
                .map(|found| (found.label, found.box_xyxy))
                .collect(),
            points: answer
                .points
                .into_iter()
                .map(|found| (found.label, found.xy))
                .collect(),
            text: answer.text,
            output_ids: answer.output_ids,
            forward_passes: answer.forward_passes,
            fallbacks: answer.fallbacks,
            malformed_boxes: answer.malformed_boxes,
            truncated: answer.truncated,
            seed: answer.seed,
        }
    }
}

/// Every label, the likeliest first.
#[derive(IntoPyObject)]
pub struct Ranking {
    labels: Vec<String>,
    indices: Vec<usize>,
    scores: Vec<f32>,
    logits: Vec<f32>,
}

impl Ranking {
    pub fn new(result: &Classification) -> Self {
        Self {
            labels: result
                .labels()
                .iter()
                .map(|label| label.name().into())
                .collect(),
            indices: result.labels().iter().map(Label::index).collect(),
            scores: result.labels().iter().map(Label::score).collect(),
            logits: result.logits().into(),
        }
    }
}

#[derive(IntoPyObject)]
pub struct Features {
    class_token: Vec<f32>,
    patches: Values,
    grid: (usize, usize),
}

impl Features {
    pub fn new(result: &Embedding) -> Self {
        let grid = (result.grid().height, result.grid().width);
        Self {
            class_token: result.class_token().into(),
            patches: values(result.patches()),
            grid,
        }
    }
}
