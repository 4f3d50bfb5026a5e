//! Features of whole images and of their patches.

use std::path::Path;

use lensing_graph::{Grid, Matrix, Stages};
use lensing_model_vit::{Encoder, Head};

use super::batches::{Batches, Encoded, batch_methods};
use crate::{Device, Image, Pretrained, Result};

/// A DINOv2 or a ViT on a device, which gives its tokens after the last norm.
pub struct Embedder {
    batches: Batches,
}

/// The features of one image.
#[derive(Clone, Debug)]
pub struct Embedding {
    class_token: Vec<f32>,
    patches: Matrix,
    grid: Grid,
    stages: Vec<(String, Matrix)>,
}

batch_methods!(Embedder);

impl Embedder {
    /// DINOv2 ViT-S/14.
    pub const DEFAULT_MODEL: &str = "facebook/dinov2-small";

    /// Finds `model` as [`Pretrained::open`] does, and checks its config and its tensors.
    pub fn load(model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let files = Pretrained::open(model)?;
        Ok(Self { batches: Batches::load(&files, Encoder::read(&files.config()?)?, Head::Features, device)? })
    }

    /// Runs at `side` by `side` pixels from now on, with the position embeddings resampled as in transformers.
    ///
    /// Images get there as [`Preprocessor::with_size`](crate::Preprocessor::with_size) says.
    pub fn set_size(&mut self, side: usize) -> Result<()> {
        self.batches.set_size(side)
    }

    /// The features of each image.
    pub fn embed(&mut self, images: &[Image]) -> Result<Vec<Embedding>> {
        self.run(images, Stages::Skip)
    }

    /// Gives the very result of [`Embedder::embed`], with its [`stages`](Embedding::stages) filled in.
    pub fn embed_with_stages(&mut self, images: &[Image]) -> Result<Vec<Embedding>> {
        self.run(images, Stages::Keep)
    }

    fn run(&mut self, images: &[Image], stages: Stages) -> Result<Vec<Embedding>> {
        let grid = self.batches.grid();
        let embedding = |Encoded { output, patches, stages }| Embedding {
            class_token: output,
            patches: patches.expect("this head gives them"),
            grid,
            stages,
        };
        Ok(self.batches.run(images, stages)?.into_iter().map(embedding).collect())
    }
}

impl Embedding {
    /// The feature of the whole image.
    pub fn class_token(&self) -> &[f32] {
        &self.class_token
    }

    /// A row for each patch, in raster order.
    pub fn patches(&self) -> &Matrix {
        &self.patches
    }

    /// The grid that the patches form.
    pub fn grid(&self) -> Grid {
        self.grid
    }

    /// The network's intermediate tensors by name, if they were asked for.
    pub fn stages(&self) -> &[(String, Matrix)] {
        &self.stages
    }
}
