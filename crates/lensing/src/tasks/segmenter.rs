//! Masks, from phrases and from clicks.

use std::path::Path;

use lensing_graph::Stages;
use lensing_model::TaskKind;

use crate::{
    AnyModel, Clicks, Device, Image, Mask, ModelPool, Prompt, Result, Segmentation, Tiling,
    default_model,
};

/// A model on a device that finds every instance of a phrase, or the one object that clicks mark.
///
/// It caches the last image's features and those of recent phrases, so further prompts and clicks cost little.
#[derive(Debug)]
pub struct Segmenter(pub(super) AnyModel, Tiling);

/// SAM 3, which is the default [`Segmenter`].
pub type Sam3 = Segmenter;

impl Segmenter {
    /// Meta's SAM 3 on the Hub. It is gated, so it needs a token.
    pub const DEFAULT_MODEL: &str = default_model(TaskKind::Segment);
    /// Open weights that take clicks and boxes, but no phrases.
    pub const DEFAULT_CLICK_MODEL: &str = default_model(TaskKind::Click);

    /// Finds `model` and checks its tensors. The weights move to `device` when the first prompt needs them.
    ///
    /// `model` is one of:
    /// - a Hub id, with an optional `@revision`;
    /// - a folder, a `.safetensors` file or a PyTorch file; SAM 3 may be in the Hub's layout or in Meta's;
    /// - `mini`, a small built-in SAM 3 that knows only drawn street scenes;
    /// - `synthetic`, the full-size SAM 3 with generated weights.
    pub fn load(model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        AnyModel::load_for(&[TaskKind::Segment, TaskKind::Click], model, device)
            .map(|model| Self(model, Tiling::default()))
    }

    /// A model that detects or locates, whose boxes `masks`, a model that takes clicks, turns into masks.
    pub fn load_with_masks(
        model: impl AsRef<Path>,
        masks: impl AsRef<Path>,
        device: &Device,
    ) -> Result<Self> {
        AnyModel::load_with(
            &[TaskKind::Segment],
            model.as_ref(),
            Some(masks.as_ref()),
            device,
        )
        .map(|model| Self(model, Tiling::default()))
    }

    /// Sets how [`Segmenter::segment`] cuts images into tiles. By default it does so only where they are crowded.
    pub fn set_tiling(&mut self, tiling: Tiling) {
        self.1 = tiling;
    }

    /// Finds what `prompt` asks for: a phrase, or a [`Prompt`] with example boxes or other settings.
    pub fn segment(&mut self, image: &Image, prompt: impl Into<Prompt>) -> Result<Segmentation> {
        self.by_phrase(image, prompt.into(), Stages::Skip)
    }

    /// Gives the very result of [`Segmenter::segment`], with its [`stages`](Segmentation::stages) filled in.
    pub fn segment_with_stages(
        &mut self,
        image: &Image,
        prompt: impl Into<Prompt>,
    ) -> Result<Segmentation> {
        self.by_phrase(image, prompt.into(), Stages::Keep)
    }

    /// The mask of the object that `clicks` mark, or all candidates for it. A score is the predicted IoU.
    pub fn click(&mut self, image: &Image, clicks: &Clicks) -> Result<Segmentation> {
        self.by_click(image, clicks, Stages::Skip)
    }

    /// Gives the very result of [`Segmenter::click`], with its [`stages`](Segmentation::stages) filled in.
    pub fn click_with_stages(&mut self, image: &Image, clicks: &Clicks) -> Result<Segmentation> {
        self.by_click(image, clicks, Stages::Keep)
    }

    /// The mask of the object in each of `boxes`, which may overhang the image. Many share a run of the decoder.
    pub fn masks(&mut self, image: &Image, boxes: &[[f32; 4]]) -> Result<Vec<Mask>> {
        let prepared = self.0.prepare(image)?;
        let decoded = self.0.click_segmenter()?.decode_boxes(&prepared, boxes)?;
        Ok(decoded
            .masks
            .iter()
            .map(|mask| mask.enlarged(image.width(), image.height()))
            .collect())
    }

    /// The side of the square to which the model stretches each image.
    pub fn input_size(&self) -> usize {
        super::input_size(&self.0).width
    }

    fn by_phrase(&mut self, image: &Image, prompt: Prompt, stages: Stages) -> Result<Segmentation> {
        let prepared = self.0.prepare(image)?;
        let pool = ModelPool::new([&mut self.0]);
        let mut tiler = pool.tiler(image, &prepared, self.1);
        Ok(tiler.segment(&[prompt], stages)?.remove(0))
    }

    fn by_click(&mut self, image: &Image, clicks: &Clicks, stages: Stages) -> Result<Segmentation> {
        let image = self.0.prepare(image)?;
        Ok(self
            .0
            .click_segmenter()?
            .click(&image, clicks, stages)?
            .finish())
    }
}
