//! What `label` and `eval` share: where the model runs, and how a run with gaps ends.

use anyhow::{Result, ensure};
use lensing::model::TaskKind;
use lensing::{AnyModel, Device, Prompt};
use lensing_dataset::{ModelId, ModelRunner, Remote, Skipped};

use crate::options::{Devices, SegmenterOptions, TileOptions};
use crate::read_args::ReadArgs;

/// The longest list in a summary, and the line that ends a longer one.
pub const MAX_NAMED: usize = 20;
pub const MORE: &str = "  and more; --json lists all";

#[derive(clap::Args)]
pub struct Labeller {
    #[command(flatten)]
    pub tiles: TileOptions,
    #[command(flatten)]
    segmenter: SegmenterOptions,
    #[command(flatten)]
    devices: Devices,
    /// Use a running `lensing serve`, with its model and devices; its token goes in LENSING_TOKEN
    #[arg(long, value_name = "URL", conflicts_with_all = ["model", "masks", "device", "precision"])]
    server: Option<String>,
    #[command(flatten)]
    pub read: ReadArgs,
}

impl Labeller {
    /// Takes no card, so that an export from the journal needs none.
    pub fn model(&self) -> Result<ModelId> {
        if let Some(url) = &self.server {
            return Ok(Remote::connect(url)?.model());
        }
        let name = self
            .segmenter
            .masks
            .describe(self.segmenter.name(TaskKind::Segment));
        let mut model = self.on_cpu()?;
        Ok(ModelId {
            name,
            weights: model.fingerprint(),
            queries: model.phrase_segmenter()?.queries(),
        })
    }

    /// The threshold that suits the model's scores. Without masks from another model, that needs no loading.
    pub fn default_threshold(&self) -> Result<f32> {
        Ok(match (&self.server, &self.segmenter.masks.masks) {
            (Some(url), _) => Remote::connect(url)?.default_threshold(),
            (None, Some(_)) => self.on_cpu()?.phrase_segmenter()?.default_threshold(),
            (None, None) => Prompt::DEFAULT_THRESHOLD,
        })
    }

    fn on_cpu(&self) -> lensing::Result<AnyModel> {
        self.segmenter.load(
            TaskKind::Segment,
            &Device::open("cpu", self.devices.precision)?,
        )
    }

    pub fn runner(&self) -> Result<ModelRunner> {
        Ok(match &self.server {
            Some(url) => ModelRunner::Remote(Remote::connect(url)?),
            None => ModelRunner::Devices(
                self.devices
                    .load(|device| self.segmenter.load(TaskKind::Segment, device))?,
            ),
        })
    }
}

/// Reads a flag's score or IoU.
pub fn share(text: &str) -> Result<f32, String> {
    text.parse()
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("give a number from 0 to 1".into())
}

/// A run that has done all that it could, but had to skip images.
#[derive(Debug)]
pub struct Incomplete(usize);

impl Incomplete {
    pub const EXIT_STATUS: u8 = 3;

    pub fn check(skipped: &[Skipped]) -> Result<()> {
        ensure!(skipped.is_empty(), Self(skipped.len()));
        Ok(())
    }
}

impl std::fmt::Display for Incomplete {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} could not be used; the rest is done",
            counted(self.0, "file")
        )
    }
}

/// A summary's lines about the files that were skipped.
pub fn skipped_lines(skipped: &[Skipped]) -> Vec<String> {
    if skipped.is_empty() {
        return Vec::new();
    }
    let mut lines = vec![format!("\n{} skipped:", counted(skipped.len(), "file"))];
    for it in skipped.iter().take(MAX_NAMED) {
        lines.push(crate::printable(&format!("  {}: {}", it.file, it.error)));
    }
    if skipped.len() > MAX_NAMED {
        lines.push(MORE.into());
    }
    lines
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
