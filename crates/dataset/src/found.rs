//! What the model found in one image, in the form that the journal stores and a server sends.

use anyhow::{Context, Result};
use lensing::model::saturates;
use lensing::{Mask, Segmentation};
use serde::{Deserialize, Serialize};

/// The model's answers for one image.
#[derive(Serialize, Deserialize)]
pub struct ImageResults {
    /// The image's width.
    pub width: u32,
    /// The image's height.
    pub height: u32,
    /// What computed the answers.
    pub device: String,
    /// How many image tiles were run besides the whole image.
    #[serde(default)]
    pub tiles: usize,
    pub(crate) results: Vec<PhraseResult>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PhraseResult {
    prompt: String,
    presence: f32,
    /// Best first.
    instances: Vec<StoredInstance>,
    /// Whether it fills the model's queries, so that instances may be missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    saturated: bool,
    /// How many more a server found than it would send.
    #[serde(default, skip_serializing)]
    num_omitted: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredInstance {
    pub score: f32,
    pub box_xyxy: [f32; 4],
    mask_rle: CompressedRle,
}

/// A mask as COCO writes it.
#[derive(Serialize, Deserialize)]
pub(crate) struct CompressedRle {
    /// Height, then width.
    size: [u32; 2],
    counts: String,
}

impl From<&Mask> for CompressedRle {
    fn from(mask: &Mask) -> Self {
        Self {
            size: [mask.height(), mask.width()],
            counts: mask.to_compressed_rle(),
        }
    }
}

impl From<&Segmentation> for PhraseResult {
    fn from(result: &Segmentation) -> Self {
        let instance = |instance: &lensing::Instance| StoredInstance {
            score: instance.score(),
            box_xyxy: instance.box_xyxy(),
            mask_rle: instance.mask().into(),
        };
        let instances = result.instances().iter().map(instance).collect();
        Self {
            prompt: result.phrase().into(),
            presence: result.presence(),
            instances,
            saturated: result.is_saturated(),
            num_omitted: 0,
        }
    }
}

impl ImageResults {
    pub(crate) fn instances(&self, phrase: &str) -> Result<&[StoredInstance]> {
        let answer = self.results.iter().find(|answer| answer.prompt == phrase);
        Ok(&answer
            .with_context(|| format!("there is no answer for the phrase {phrase:?}"))?
            .instances)
    }

    pub(crate) fn mask(&self, instance: &StoredInstance) -> Result<Mask> {
        Ok(Mask::from_compressed_rle(
            self.width,
            self.height,
            &instance.mask_rle.counts,
        )?)
    }

    pub(crate) fn phrases(&self) -> impl Iterator<Item = &str> {
        self.results.iter().map(|answer| answer.prompt.as_str())
    }

    /// The phrases of which instances may be missing, since they fill the model's queries.
    pub fn saturated_phrases(&self) -> impl Iterator<Item = &str> {
        let saturated = self.results.iter().filter(|answer| answer.saturated);
        saturated.map(|answer| answer.prompt.as_str())
    }

    /// Works out which phrases are saturated, in the results of a release that did not tell.
    pub(crate) fn mark_saturated(&mut self, queries: usize) {
        for answer in &mut self.results {
            answer.saturated = saturates(
                answer.instances.iter().map(|instance| instance.score),
                queries,
            );
        }
    }

    /// Whether no mask is damaged, as one from outside this process may be.
    pub(crate) fn is_sound(&self) -> bool {
        self.results
            .iter()
            .flat_map(|answer| &answer.instances)
            .all(|instance| self.mask(instance).is_ok())
    }

    /// The score above which no instance is missing, if a server has left any out.
    pub(crate) fn cut_at(&self) -> Option<f32> {
        let cut = self.results.iter().filter(|answer| answer.num_omitted > 0);
        cut.filter_map(|answer| Some(answer.instances.last()?.score))
            .reduce(f32::max)
    }
}
