//! `lensing eval`.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lensing::report::saturation_warning;
use lensing_dataset::eval::{Annotations, Evaluation, LVIS_MAX_DETECTIONS, Precisions, Scores};
use lensing_dataset::{Classes, ImageQuery, LabelRules, RunOptions, Skipped, Watcher};
use serde::Serialize;

use crate::collection::{Incomplete, Labeller, counted, share, skipped_lines};
use crate::watcher::Progress;
use crate::{print, printable, table};

/// The most detections of one category in one image that pycocotools counts.
const COCO_MAX_DETECTIONS: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// A COCO or LVIS annotation file; the names of its categories are the phrases
    annotations: PathBuf,
    /// The folder of its images [default: the file's own, or the copies if `lensing label` wrote it]
    #[arg(long, value_name = "FOLDER")]
    images: Option<PathBuf>,
    /// Take only this many images, those with the lowest ids
    #[arg(long, value_name = "COUNT")]
    first: Option<NonZeroUsize>,
    /// Count the instances that score above this
    #[arg(long, default_value = "0.05", value_parser = share, allow_negative_numbers = true)]
    threshold: f32,
    /// Count at most this many instances of each category in an image [default: 100, or 300 for LVIS]
    #[arg(long, value_name = "COUNT")]
    max_instances: Option<NonZeroUsize>,
    #[command(flatten)]
    source: Labeller,
    /// Print JSON in place of a table
    #[arg(long)]
    json: bool,
}

/// Scripts read it, so a field is never renamed or removed.
#[derive(Serialize)]
struct Report {
    images: usize,
    tiles: usize,
    devices: Vec<String>,
    threshold: f32,
    max_instances: usize,
    federated: bool,
    #[serde(flatten)]
    scores: Scores,
    skipped: Vec<Skipped>,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let report = evaluate(arguments, &Progress::new())?;
    let printed = print(&if arguments.json {
        serde_json::to_string(&report)?
    } else {
        report.table()
    });
    Incomplete::check(&report.skipped).and(printed)
}

fn evaluate(arguments: &Arguments, watcher: &dyn Watcher) -> Result<Report> {
    let Arguments {
        annotations,
        source,
        ..
    } = arguments;
    let threshold = arguments.threshold;
    let tiling = source.tiles.tiling()?;
    let first = arguments.first.map_or(usize::MAX, NonZeroUsize::get);
    let truth = Annotations::open(annotations, first, &|warning| watcher.warn(warning))?;
    let phrases: Vec<_> = truth
        .categories
        .iter()
        .map(|category| category.phrase.clone())
        .collect();
    let classes = Classes::of_names(&phrases, threshold).context("cannot use a category's name")?;
    let folder = arguments.images.as_ref().unwrap_or(&truth.folder);
    let files: Vec<_> = truth
        .pictures
        .iter()
        .map(|picture| picture.file(folder))
        .collect();
    let phrases: Arc<[String]> = classes.phrases().into();
    let tasks: Vec<_> = files
        .iter()
        .map(|file| ImageQuery {
            path: folder.join(file),
            phrases: phrases.clone(),
        })
        .collect();
    let any_is_there = tasks.iter().any(|task| task.path.is_file());
    ensure!(
        any_is_there,
        "there is no {}, nor any other of the images; give --images FOLDER",
        tasks[0].path.display()
    );

    let federated = truth.is_federated;
    let usual = if federated {
        LVIS_MAX_DETECTIONS
    } else {
        COCO_MAX_DETECTIONS
    };
    let max_instances = arguments.max_instances.map_or(usual, NonZeroUsize::get);
    let selection = LabelRules {
        classes,
        max_instances,
        dedupe: None,
    };
    let question = RunOptions {
        floor: threshold,
        options: source.read.options(),
        tiling,
    };
    let mut evaluation = Evaluation::new(&truth);
    let mut devices = BTreeSet::new();
    let mut tiles = 0;
    let mut skipped = Vec::new();
    source
        .runner()?
        .answer(question, tasks, watcher, |place, outcome| {
            let picture = &truth.pictures[place];
            match outcome.and_then(|(_, found)| {
                picture
                    .check_size([found.width, found.height])
                    .map(|()| found)
            }) {
                Ok(found) => {
                    evaluation.add(
                        place,
                        [found.width, found.height],
                        &selection.labels(&found)?,
                    )?;
                    for phrase in found.saturated_phrases() {
                        watcher.warn(&format!(
                            "{}: {}",
                            files[place],
                            saturation_warning(phrase, found.tiles)
                        ));
                    }
                    tiles += found.tiles;
                    devices.insert(found.device);
                }
                Err(error) => skipped.push(Skipped::new(files[place], error).told(watcher)),
            }
            Ok(())
        })?;
    ensure!(
        skipped.len() < files.len(),
        "none of the images could be used, so there is nothing to score"
    );
    skipped.sort();
    let images = files.len() - skipped.len();
    let devices = Vec::from_iter(devices);
    Ok(Report {
        images,
        tiles,
        devices,
        threshold,
        max_instances,
        federated,
        scores: evaluation.scores(),
        skipped,
    })
}

impl Report {
    fn table(&self) -> String {
        let Self {
            images,
            tiles,
            devices,
            threshold,
            max_instances,
            federated,
            scores,
            skipped,
        } = self;
        let points =
            |ap: Option<f64>| format!("{:>9}", ap.map_or("-".into(), |ap| format!("{ap:.2}")));
        let row = |name: &str, precisions: &Precisions| {
            let &Precisions {
                ap,
                ap50,
                ap75,
                ap_small,
                ap_medium,
                ap_large,
                ref by_frequency,
            } = precisions;
            let groups = by_frequency
                .iter()
                .flat_map(|it| [it.ap_rare, it.ap_common, it.ap_frequent]);
            let values = [ap, ap50, ap75, ap_small, ap_medium, ap_large]
                .into_iter()
                .chain(groups);
            format!("{name:<7}{}", values.map(points).collect::<String>())
        };
        let headings = |headings: &[&str]| {
            headings
                .iter()
                .map(|heading| format!("{heading:>9}"))
                .collect::<String>()
        };
        let (rules, groups) = match federated {
            true => (
                "; scored by LVIS's rules",
                headings(&["rare", "common", "frequent"]),
            ),
            false => ("", String::new()),
        };
        let tiles = table::in_tiles(*tiles);
        let mut lines = vec![
            printable(&format!(
                "{} evaluated on {}{tiles}",
                counted(*images, "image"),
                devices.join(", ")
            )),
            format!(
                "threshold {threshold}, and at most {max_instances} instances of a category in an image{rules}\n"
            ),
            format!(
                "{:7}{}{groups}",
                "",
                headings(&["AP", "AP50", "AP75", "small", "medium", "large"])
            ),
            row("box", &scores.boxes),
        ];
        lines.extend(scores.masks.as_ref().map(|masks| row("mask", masks)));
        lines.push(format!(
            "\nobjects{}  category",
            headings(&["box AP", "mask AP"])
        ));
        lines.extend(scores.categories.iter().map(|it| {
            format!(
                "{:>7}{}{}  {}",
                it.objects,
                points(it.box_ap),
                points(it.mask_ap),
                printable(&it.name)
            )
        }));
        lines.extend(skipped_lines(skipped));
        lines.join("\n")
    }
}
