//! Labels for whole images.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use lensing_graph::{Config, Matrix, Stages};
use lensing_model_vit::{Encoder, Head};

use super::batches::{Batches, Encoded, batch_methods};
use crate::{Device, Image, Pretrained, Result};

/// A ViT or a DINOv2 with a classification head, on a device.
pub struct Classifier {
    batches: Batches,
    names: Vec<Arc<str>>,
    /// Whether each label has a probability of its own, so that they need not add up to 1.
    independent: bool,
}

/// What a [`Classifier`] says of one image.
#[derive(Clone, Debug)]
pub struct Classification {
    labels: Vec<Label>,
    logits: Vec<f32>,
    stages: Vec<(String, Matrix)>,
}

/// One of a classifier's labels, with its probability.
#[derive(Clone, Debug, PartialEq)]
pub struct Label {
    index: usize,
    name: Arc<str>,
    score: f32,
}

batch_methods!(Classifier);

impl Classifier {
    /// ViT-B/16, with ImageNet's 1,000 labels.
    pub const DEFAULT_MODEL: &str = "google/vit-base-patch16-224";

    /// Finds `model` as [`Pretrained::open`] does, and checks its config and its tensors.
    pub fn load(model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let files = Pretrained::open(model)?;
        let config = files.config()?;
        let encoder = Encoder::read(&config)?;
        if config.get::<[String; 1]>("architectures").is_ok_and(|[class]| !class.ends_with("Classification")) {
            return Err(config
                .refuse("architectures", "that has no labels; embed with it, or choose a classifier")
                .into());
        }
        config.only("problem_type", &["single_label_classification", "multi_label_classification"])?;
        let names = label_names(&config)?;
        let independent = names.len() == 1 || config.get_or("problem_type", String::new())?.starts_with("multi");
        Ok(Self { batches: Batches::load(&files, encoder, Head::Labels(names.len()), device)?, names, independent })
    }

    /// The labels of each image.
    pub fn classify(&mut self, images: &[Image]) -> Result<Vec<Classification>> {
        self.run(images, Stages::Skip)
    }

    /// Gives the very result of [`Classifier::classify`], with its [`stages`](Classification::stages) filled in.
    pub fn classify_with_stages(&mut self, images: &[Image]) -> Result<Vec<Classification>> {
        self.run(images, Stages::Keep)
    }

    fn run(&mut self, images: &[Image], stages: Stages) -> Result<Vec<Classification>> {
        Ok(self.batches.run(images, stages)?.into_iter().map(|encoded| self.rank(encoded)).collect())
    }

    fn rank(&self, Encoded { output: logits, stages, .. }: Encoded) -> Classification {
        let greatest = logits.iter().copied().fold(f32::MIN, f32::max);
        let total: f32 = logits.iter().map(|logit| (logit - greatest).exp()).sum();
        let score =
            |logit: f32| if self.independent { 1.0 / (1.0 + (-logit).exp()) } else { (logit - greatest).exp() / total };
        let mut order: Vec<usize> = (0..logits.len()).collect();
        order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let label = |index: usize| Label { index, name: self.names[index].clone(), score: score(logits[index]) };
        Classification { labels: order.into_iter().map(label).collect(), logits, stages }
    }
}

/// transformers calls a label without a name `LABEL_n`, and has two unless it is told otherwise.
fn label_names(config: &Config) -> Result<Vec<Arc<str>>> {
    let named: BTreeMap<usize, String> = config.get_or("id2label", BTreeMap::new())?;
    if named.is_empty() {
        return Ok((0..config.size_or("num_labels", 2)?).map(|index| format!("LABEL_{index}").into()).collect());
    }
    if !named.keys().copied().eq(0..named.len()) {
        return Err(config.refuse("id2label", "its keys must count from 0 without a gap").into());
    }
    Ok(named.into_values().map(Arc::from).collect())
}

impl Classification {
    /// Every label, the likeliest first.
    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    /// The model's raw output, by the labels' indices.
    pub fn logits(&self) -> &[f32] {
        &self.logits
    }

    /// The network's intermediate tensors by name, if they were asked for.
    pub fn stages(&self) -> &[(String, Matrix)] {
        &self.stages
    }
}

impl Label {
    /// Its place among the logits.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Its name in the model's config.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its probability: by softmax, or by sigmoid for a model with independent labels.
    pub fn score(&self) -> f32 {
        self.score
    }
}
