//! `lensing classify`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use lensing::{Classification, Classifier, Label};
use serde::Serialize;

use crate::options::Options;
use crate::{dump, print, printable, progress};

#[derive(clap::Args)]
pub struct Arguments {
    /// PNG, JPEG, WebP, TIFF, BMP or GIF files
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// A ViT or DINOv2 classifier: a Hub id, a folder, or a weights file in one
    #[arg(long, default_value = Classifier::DEFAULT_MODEL)]
    model: PathBuf,
    /// Print this many labels for each image
    #[arg(long, value_name = "COUNT", default_value = "5")]
    top: NonZeroUsize,
    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Report<'a> {
    device: String,
    results: Vec<ImageReport<'a>>,
}

#[derive(Serialize)]
struct ImageReport<'a> {
    image: String,
    labels: Vec<LabelReport<'a>>,
}

#[derive(Serialize)]
struct LabelReport<'a> {
    label: &'a str,
    index: usize,
    score: f32,
}

pub fn run(Arguments { images, model, top, options }: &Arguments) -> Result<()> {
    let checked = options.check_images(images)?;
    let dump = options.dump(&images.iter().chain([model]).map(PathBuf::as_path).collect::<Vec<_>>())?;
    let (device, mut model) = options.load(|device| Classifier::load(model, device))?;
    let (bar, listener) = progress::bar();
    model.on_progress(listener);
    let results = options.in_batches(images, &checked, model.batch_size(), |images, with_stages| {
        if with_stages { model.classify_with_stages(images) } else { model.classify(images) }
    })?;
    drop(bar);

    if let Some(output) = dump {
        output.write(&dump::vit_stages(results[0].stages())?)?;
    }
    let results = images.iter().zip(&results).map(|(image, result)| ImageReport::new(image, result, top.get()));
    let report = Report { device: device.name(), results: results.collect() };
    print(&if options.json { serde_json::to_string(&report)? } else { report.table() })
}

impl<'a> ImageReport<'a> {
    fn new(image: &std::path::Path, result: &'a Classification, top: usize) -> Self {
        let report = |label: &'a Label| LabelReport { label: label.name(), index: label.index(), score: label.score() };
        Self { image: image.display().to_string(), labels: result.labels().iter().take(top).map(report).collect() }
    }
}

impl Report<'_> {
    fn table(&self) -> String {
        let mut lines = vec![format!("classified on {}", self.device)];
        for result in &self.results {
            lines.push(format!("\n{}", printable(&result.image)));
            lines.extend(result.labels.iter().map(|label| format!("{:>7.3}  {}", label.score, printable(label.label))));
        }
        lines.join("\n")
    }
}
