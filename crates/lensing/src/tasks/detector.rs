//! Boxes from phrases.

use std::path::Path;

use lensing_graph::{Grid, Stages};
use lensing_model::{Search, TaskKind};

use crate::{AnyModel, Detection, Device, Image, ModelPool, Result, Tiling, default_model};

/// OWL-ViT on a device: finds boxes around what phrases describe.
#[derive(Debug)]
pub struct Detector(pub(super) AnyModel, Tiling);

impl Detector {
    /// OWL-ViT B/32.
    pub const DEFAULT_MODEL: &str = default_model(TaskKind::Detect);
    /// transformers' threshold. OWL-ViT's scores are low even where it is right.
    pub const DEFAULT_THRESHOLD: f32 = Search::DEFAULT_THRESHOLD;
    /// The most phrases in one call.
    pub const MOST_PHRASES: usize = Search::MAX_PHRASES;

    /// Finds `model` as [`Pretrained::open`](crate::Pretrained::open) does, and checks its config and its tensors.
    pub fn load(model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        AnyModel::load_for(&[TaskKind::Detect], model, device)
            .map(|model| Self(model, Tiling::default()))
    }

    /// Has `masks`, a model that takes clicks, give each box one of [`Detection::masks`].
    pub fn with_masks(self, masks: impl AsRef<Path>) -> Result<Self> {
        Ok(Self(self.0.with_masks(masks)?, self.1))
    }

    /// Sets how [`Detector::detect`] cuts images into tiles. By default it does so only where they are crowded.
    pub fn set_tiling(&mut self, tiling: Tiling) {
        self.1 = tiling;
    }

    /// Refuses what [`Detector::detect`] would, without a model.
    pub fn check(phrases: &[impl AsRef<str>], threshold: f32) -> Result<()> {
        search(phrases, threshold).check()
    }

    /// The boxes that score above `threshold`. As in transformers, each goes to the phrase that fits it best.
    pub fn detect(
        &mut self,
        image: &Image,
        phrases: &[impl AsRef<str>],
        threshold: f32,
    ) -> Result<Detection> {
        self.run(image, &search(phrases, threshold), Stages::Skip)
    }

    /// Gives the very result of [`Detector::detect`], with its [`stages`](Detection::stages) filled in.
    pub fn detect_with_stages(
        &mut self,
        image: &Image,
        phrases: &[impl AsRef<str>],
        threshold: f32,
    ) -> Result<Detection> {
        self.run(image, &search(phrases, threshold), Stages::Keep)
    }

    /// The height and the width to which each image is stretched.
    pub fn input_size(&self) -> Grid {
        super::input_size(&self.0)
    }

    fn run(&mut self, image: &Image, search: &Search, stages: Stages) -> Result<Detection> {
        let prepared = self.0.prepare(image)?;
        let pool = ModelPool::new([&mut self.0]);
        pool.tiler(image, &prepared, self.1).detect(search, stages)
    }
}

fn search(phrases: &[impl AsRef<str>], threshold: f32) -> Search {
    Search {
        threshold,
        ..Search::new(phrases)
    }
}
