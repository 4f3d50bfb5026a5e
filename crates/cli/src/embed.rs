//! `lensing embed`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use lensing::{Embedder, Embedding};
use serde::Serialize;

use crate::options::Options;
use crate::output::Output;
use crate::{dump, print, printable, progress};

/// Changes when the names or the layout of the features in a safetensors file do.
const FEATURES_VERSION: (&str, &str) = ("lensing_features", "1");

#[derive(clap::Args)]
pub struct Arguments {
    /// PNG, JPEG, WebP, TIFF, BMP or GIF files
    #[arg(required = true, value_name = "IMAGE")]
    images: Vec<PathBuf>,
    /// A DINOv2 or a ViT: a Hub id, a folder, or a weights file in one
    #[arg(long, default_value = Embedder::DEFAULT_MODEL)]
    model: PathBuf,
    /// Run at this many pixels a side, with the position embeddings resampled
    #[arg(long, value_name = "PIXELS")]
    size: Option<usize>,
    /// Write the class and patch features, as .safetensors or .npy
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Report<'a> {
    device: String,
    /// Height, then width.
    input_size: [usize; 2],
    grid: [usize; 2],
    channels: usize,
    results: Vec<ImageReport<'a>>,
}

#[derive(Serialize)]
struct ImageReport<'a> {
    image: String,
    norm: f32,
    cosine_to_first: f32,
    class_token: &'a [f32],
}

type Format = fn(&[Embedding]) -> Result<Vec<u8>>;

pub fn run(Arguments { images, model, size, out, options }: &Arguments) -> Result<()> {
    let checked = options.check_images(images)?;
    let mut taken: Vec<&Path> = images.iter().chain([model]).map(PathBuf::as_path).collect();
    let features = out.as_deref().map(|path| anyhow::Ok((format_of(path)?, Output::new(path, &taken)?))).transpose()?;
    taken.extend(out.as_deref());
    let dump = options.dump(&taken)?;
    let (device, mut model) = options.load(|device| {
        let mut model = Embedder::load(model, device)?;
        size.map_or(Ok(()), |side| model.set_size(side)).map(|()| model)
    })?;
    let (bar, listener) = progress::bar();
    model.on_progress(listener);
    let results = options.in_batches(images, &checked, model.batch_size(), |images, with_stages| {
        if with_stages { model.embed_with_stages(images) } else { model.embed(images) }
    })?;
    drop(bar);

    if let Some((format, output)) = features {
        output.write(&format(&results)?)?;
    }
    if let Some(output) = dump {
        output.write(&dump::vit_stages(results[0].stages())?)?;
    }
    let (first, size) = (&results[0], model.input_size());
    let report = Report {
        device: device.name(),
        input_size: [size.height, size.width],
        grid: [first.grid().height, first.grid().width],
        channels: first.class_token().len(),
        results: images.iter().zip(&results).map(|(image, result)| ImageReport::new(image, result, first)).collect(),
    };
    print(&if options.json { serde_json::to_string(&report)? } else { report.table() })
}

fn format_of(path: &Path) -> Result<Format> {
    match path.extension().map(|extension| extension.to_string_lossy().to_lowercase()).as_deref() {
        Some("safetensors") => Ok(safetensors),
        Some("npy") => Ok(npy),
        _ => bail!("cannot write {}: its name must end in .safetensors or .npy", path.display()),
    }
}

/// `class` is `[images, channels]`, and `patches` is `[images, height, width, channels]`.
fn safetensors(results: &[Embedding]) -> Result<Vec<u8>> {
    let (images, grid, channels) = (results.len(), results[0].grid(), results[0].class_token().len());
    let class: Vec<f32> = results.iter().flat_map(Embedding::class_token).copied().collect();
    let patches: Vec<f32> = results.iter().flat_map(|result| result.patches().values()).copied().collect();
    let patches = ("patches", vec![images, grid.height, grid.width, channels], &patches[..]);
    dump::serialize([("class", vec![images, channels], &class[..]), patches], FEATURES_VERSION)
}

/// One array of `[images, 1 + patches, channels]`, the class token first, in version 1.0 of NumPy's format.
fn npy(results: &[Embedding]) -> Result<Vec<u8>> {
    const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
    // With the magic, its own length and a newline, the header ends on a multiple of 64 bytes.
    const HEADER: usize = 128 - MAGIC.len() - size_of::<u16>();
    let shape = (results.len(), 1 + results[0].grid().cells(), results[0].class_token().len());
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape:?}}}");
    let mut file = [MAGIC, &(HEADER as u16).to_le_bytes(), format!("{header:0$}\n", HEADER - 1).as_bytes()].concat();
    let values = results.iter().flat_map(|result| result.class_token().iter().chain(result.patches().values()));
    file.extend(values.flat_map(|value| value.to_le_bytes()));
    Ok(file)
}

impl<'a> ImageReport<'a> {
    fn new(image: &Path, result: &'a Embedding, first: &Embedding) -> Self {
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let (class_token, first) = (result.class_token(), first.class_token());
        let norm = dot(class_token, class_token).sqrt();
        let cosine = dot(class_token, first) / (norm * dot(first, first).sqrt()).max(f32::MIN_POSITIVE);
        Self { image: image.display().to_string(), norm, cosine_to_first: cosine.clamp(-1.0, 1.0), class_token }
    }
}

impl Report<'_> {
    fn table(&self) -> String {
        let Self { device, input_size: [height, width], grid: [rows, columns], channels, results } = self;
        let mut lines = vec![
            format!("{width}x{height} pixels, embedded on {device}"),
            format!("a class token and {columns}x{rows} patches, each of {channels} channels\n"),
            format!("{:>9}{:>17}  image", "norm", "cosine to first"),
        ];
        let line = |result: &ImageReport| {
            format!("{:>9.2}{:>17.3}  {}", result.norm, result.cosine_to_first, printable(&result.image))
        };
        lines.extend(results.iter().map(line));
        lines.join("\n")
    }
}
