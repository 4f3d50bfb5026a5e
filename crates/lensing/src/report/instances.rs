//! What segmenting and detecting report. A detector without masks leaves out their fields.

use std::time::Duration;

use lensing_model::timed;
use rayon::prelude::*;
use serde::Serialize;

use super::{About, MaskFormat, MaskReport, cut_warning, in_ms, saturation_warning};
use crate::{Detection, Mask, Result, Segmentation, Timing};

/// The answer for one image.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The image's width.
    pub width: u32,
    /// The image's height.
    pub height: u32,
    /// The side of the square to which the model stretches the image.
    pub input_size: Option<usize>,
    /// The score that instances had to exceed.
    pub threshold: f32,
    /// The form of the masks.
    pub mask_format: MaskFormat,
    /// The device's name.
    pub device: String,
    /// How many image tiles were run besides the whole image.
    pub tiles: usize,
    /// One for each prompt.
    pub results: Vec<PromptReport>,
    /// Where the host's time went.
    pub timing_ms: Milliseconds,
}

/// The answer to one prompt.
#[derive(Debug, Serialize)]
pub struct PromptReport {
    /// The phrase.
    pub prompt: String,
    /// The probability that the image shows any instance.
    pub presence: f32,
    /// The length of `instances`.
    pub num_instances: usize,
    /// How many more passed the threshold than were allowed. Left out if there are none.
    #[serde(skip_serializing_if = "is_zero")]
    pub num_omitted: usize,
    /// Whether it fills the model's queries, so that instances may be missing. Left out if it does not.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub saturated: bool,
    /// Best first.
    pub instances: Vec<InstanceReport>,
    /// Encoding the masks counts as `postprocess`.
    #[serde(skip)]
    pub timing: Timing,
    #[serde(skip)]
    phrase_was_cut: bool,
    #[serde(skip)]
    tiles: usize,
}

/// One thing that was found.
#[derive(Debug, Serialize)]
pub struct InstanceReport {
    /// How sure the model is.
    pub score: f32,
    /// Left, top, right and bottom.
    pub box_xyxy: [f32; 4],
    /// Its pixels.
    #[serde(flatten)]
    pub mask: Option<MaskReport>,
}

/// The parts of [`Timing`], over all prompts.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Milliseconds {
    /// Reading the image.
    pub decode: f64,
    /// Resizing and tokenising.
    pub preprocess: f64,
    /// The network.
    pub forward: f64,
    /// The mean without the image encoder.
    pub forward_per_prompt: f64,
    /// Enlarging and encoding the masks.
    pub postprocess: f64,
    /// All of these.
    pub total: f64,
}

impl Milliseconds {
    /// From the `sum` of the times of so many `prompts`.
    pub fn new(decoding: Duration, sum: Timing, prompts: usize) -> Self {
        let forward = sum.image + sum.prompt;
        Self {
            decode: in_ms(decoding),
            preprocess: in_ms(sum.preprocess),
            forward: in_ms(forward),
            forward_per_prompt: in_ms(sum.prompt / prompts.max(1) as u32),
            postprocess: in_ms(sum.postprocess),
            total: in_ms(decoding + sum.preprocess + forward + sum.postprocess),
        }
    }
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Report {
    /// From the report of each prompt.
    pub fn new(
        about: About,
        threshold: f32,
        mask_format: MaskFormat,
        results: Vec<PromptReport>,
    ) -> Self {
        let About {
            width,
            height,
            input_size,
            device,
            decoding,
        } = about;
        let mut sum = Timing::default();
        for result in &results {
            sum += result.timing;
        }
        let timing_ms = Milliseconds::new(decoding, sum, results.len());
        Self {
            width,
            height,
            input_size,
            threshold,
            mask_format,
            device,
            tiles: results.iter().map(|result| result.tiles).max().unwrap_or(0),
            results,
            timing_ms,
        }
    }

    /// From what a segmenter found.
    pub fn segmented(
        about: About,
        threshold: f32,
        format: MaskFormat,
        results: &[Segmentation],
    ) -> Result<Self> {
        let results = results
            .iter()
            .map(|result| PromptReport::new(result, format))
            .collect::<Result<_>>()?;
        Ok(Self::new(about, threshold, format, results))
    }

    /// From what a detector found. It has no score for presence, so the best box's stands in.
    pub fn detected(
        about: About,
        threshold: f32,
        format: MaskFormat,
        found: &Detection,
    ) -> Result<Self> {
        let report = |(place, phrase): (usize, &String)| {
            let boxes = found
                .of_phrase(place)
                .map(|(found, mask)| (found.score(), found.box_xyxy(), mask));
            let mut timing = if place == 0 {
                found.timing()
            } else {
                Timing::default()
            };
            let instances = timed(&mut timing.postprocess, || {
                instances(boxes.collect(), format)
            })?;
            Ok(PromptReport {
                prompt: phrase.clone(),
                presence: found.best_scores()[place],
                num_instances: instances.len(),
                num_omitted: found.omitted()[place],
                saturated: found.saturated()[place],
                tiles: found.tiles(),
                instances,
                timing,
                phrase_was_cut: found.phrases_cut()[place],
            })
        };
        let results = found
            .phrases()
            .iter()
            .enumerate()
            .map(report)
            .collect::<Result<_>>()?;
        Ok(Self::new(
            about,
            threshold,
            found.masks().map_or(MaskFormat::None, |_| format),
            results,
        ))
    }

    /// A line for people about each phrase that was cut, or is saturated.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = |result: &PromptReport| {
            let cut = result.phrase_was_cut.then(|| cut_warning(&result.prompt));
            cut.into_iter().chain(
                result
                    .saturated
                    .then(|| saturation_warning(&result.prompt, result.tiles)),
            )
        };
        self.results.iter().flat_map(warnings).collect()
    }
}

impl PromptReport {
    /// Encodes the masks of `result`.
    pub fn new(result: &Segmentation, format: MaskFormat) -> Result<Self> {
        let found = result
            .instances()
            .iter()
            .map(|found| (found.score(), found.box_xyxy(), Some(found.mask())));
        let mut timing = result.timing();
        let instances = timed(&mut timing.postprocess, || {
            instances(found.collect(), format)
        })?;
        Ok(Self {
            prompt: result.phrase().into(),
            presence: result.presence(),
            num_instances: instances.len(),
            num_omitted: result.omitted(),
            saturated: result.is_saturated(),
            tiles: result.tiles(),
            instances,
            timing,
            phrase_was_cut: result.phrase_was_cut(),
        })
    }

    /// The memory that its masks take, which is about their length as JSON.
    pub fn mask_bytes(&self) -> usize {
        self.instances
            .iter()
            .flat_map(|instance| &instance.mask)
            .map(MaskReport::bytes)
            .sum()
    }
}

fn instances(
    found: Vec<(f32, [f32; 4], Option<&Mask>)>,
    format: MaskFormat,
) -> Result<Vec<InstanceReport>> {
    let report = |(score, box_xyxy, mask)| {
        Ok(InstanceReport {
            score,
            box_xyxy,
            mask: MaskReport::new(mask, format)?,
        })
    };
    found.into_par_iter().map(report).collect()
}
