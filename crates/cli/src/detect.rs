//! `lensing detect`. Its JSON is that of `segment`, with masks only if they are asked for.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use lensing::model::{Search, TaskKind};
use lensing::report::Report;
use lensing::{Detector, ModelPool};

use crate::options::{Drawing, MaskOptions, Options, TileOptions, about};
use crate::{dump, print, print_json, progress, table, warn};

#[derive(clap::Args)]
pub struct Arguments {
    /// A PNG, JPEG, WebP, TIFF, BMP, GIF, HEIC or AVIF file
    image: PathBuf,
    /// What to find, such as "human face"; repeat it for more phrases
    #[arg(long = "prompt", value_name = "PHRASE")]
    phrases: Vec<String>,
    /// An OWL-ViT: a Hub id, a folder, or a weights file in one
    #[arg(long, default_value = Detector::DEFAULT_MODEL)]
    model: PathBuf,
    /// Keep the boxes that score above this
    #[arg(long, default_value_t = Detector::DEFAULT_THRESHOLD, allow_negative_numbers = true)]
    threshold: f32,
    /// Keep at most this many boxes for each phrase
    #[arg(long, value_name = "COUNT")]
    max_instances: Option<NonZeroUsize>,
    #[command(flatten)]
    tiles: TileOptions,
    #[command(flatten)]
    masks: MaskOptions,
    #[command(flatten)]
    drawing: Drawing,
    #[command(flatten)]
    options: Options,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments {
        image: file,
        phrases,
        model,
        threshold,
        masks,
        drawing,
        options,
        ..
    } = arguments;
    anyhow::ensure!(
        !phrases.is_empty(),
        "there is nothing to look for; give --prompt PHRASE"
    );
    let max_instances = arguments.max_instances.map(NonZeroUsize::get);
    let search = Search {
        threshold: *threshold,
        max_instances,
        ..Search::new(phrases)
    };
    search.check()?;
    let tiling = arguments.tiles.tiling()?;
    let started = Instant::now();
    let image = options.image(file)?;
    let decoding = started.elapsed();
    tiling.check(image.width(), image.height(), &[])?;
    let (overlay, dump) = drawing.outputs(options, &[file, model])?;

    let pool =
        ModelPool::new(options.load_all(|device| masks.load(TaskKind::Detect, model, device))?);
    let bar = progress::watch(&mut pool.lock(0));
    let prepared = pool.preparer().prepare(&image)?;
    let found = pool
        .tiler(&image, &prepared, tiling)
        .watched(progress::count_tiles(&bar))
        .detect(&search, options.stages())?;
    drop(bar);
    let report = Report::detected(
        about(&pool.lock(0), &image, decoding),
        *threshold,
        drawing.format(options),
        &found,
    )?;
    warn(report.warnings());

    if let Some(output) = overlay {
        output.write_image(&found.overlay(&image))?;
    }
    if let Some(output) = dump {
        output.write(&dump::vit_stages(found.stages())?)?;
    }
    if options.json {
        return print_json(&report);
    }
    print(&table::instances(&report, "searched", "best score"))
}
