//! `lensing label`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use lensing_dataset::label::{Export, LabelSummary, Labelling};
use lensing_dataset::{Classes, LabelRules, Watcher};

use crate::collection::{Incomplete, Labeller, MAX_NAMED, MORE, counted, share, skipped_lines};
use crate::watcher::Progress;
use crate::{print, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder of images; its subfolders are taken too
    folder: PathBuf,
    /// A class, named by its phrase, such as "red car"; repeat it for more classes
    #[arg(long = "prompt", value_name = "PHRASE")]
    phrases: Vec<String>,
    /// A CSV file under the header name,phrase,threshold, a list with one class a line, or YOLO's data.yaml
    #[arg(long, value_name = "FILE")]
    classes: Option<PathBuf>,
    /// The form of the labels
    #[arg(long, value_enum, default_value = "coco", ignore_case = true)]
    format: Format,
    /// The folder for the labels, and for the journal from which a later run goes on
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The share of the images that YOLO holds out for validation [default: as in the last run, or 0.1]
    #[arg(long, value_name = "SHARE", value_parser = held_out, allow_negative_numbers = true)]
    val: Option<f32>,
    /// Keep the instances that score above this, where the class file gives no threshold [default: 0.5, or with
    /// --masks the model's own]
    #[arg(long, value_parser = share, allow_negative_numbers = true)]
    threshold: Option<f32>,
    /// Have the journal keep scores down to this, so that any threshold from here up needs no new run
    #[arg(long, value_name = "SCORE", default_value = "0.1", value_parser = share, allow_negative_numbers = true)]
    floor: f32,
    /// Keep at most this many instances of each phrase in an image
    #[arg(long, value_name = "COUNT")]
    max_instances: Option<NonZeroUsize>,
    /// Drop an instance whose mask overlaps a better one's, of any phrase, with an IoU above this [default: 0.5,
    /// and only between the phrases of one class]
    #[arg(long, value_name = "IOU", value_parser = share, allow_negative_numbers = true)]
    dedupe: Option<f32>,
    /// Write each image with its labels drawn on it, to DIR/overlays
    #[arg(long)]
    overlays: bool,
    /// Write the same as pages of thumbnails, to DIR/contact-sheet
    #[arg(long)]
    contact_sheet: bool,
    #[command(flatten)]
    source: Labeller,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// DIR/annotations.json and coco-images, with boxes and masks
    Coco,
    /// DIR/data.yaml, images and labels, with boxes
    Yolo,
    /// The same with polygons
    YoloSeg,
}

fn held_out(text: &str) -> Result<f32, String> {
    share(text)
        .ok()
        .filter(|&share| share < 1.0)
        .ok_or("give a number of at least 0 and below 1".into())
}

impl Arguments {
    fn selection(&self, watcher: &dyn Watcher) -> Result<LabelRules> {
        let threshold = self
            .threshold
            .map_or_else(|| self.source.default_threshold(), Ok)?;
        let mut classes = Classes::default();
        if let Some(path) = &self.classes {
            classes.add_file(path, threshold, &|warning| watcher.warn(warning))?;
        }
        for phrase in &self.phrases {
            classes.add(phrase, phrase, threshold)?;
        }
        ensure!(
            !classes.names().is_empty(),
            "there is nothing to look for; give --prompt PHRASE or --classes FILE"
        );
        let max_instances = self.max_instances.map_or(usize::MAX, NonZeroUsize::get);
        Ok(LabelRules {
            classes,
            max_instances,
            dedupe: self.dedupe,
        })
    }

    fn exports(&self) -> Vec<Export> {
        let labels = match self.format {
            Format::Coco => Export::Coco,
            Format::Yolo => Export::Yolo,
            Format::YoloSeg => Export::YoloSeg,
        };
        let mut exports = vec![labels];
        if self.overlays {
            exports.push(Export::Overlays);
        }
        if self.contact_sheet {
            exports.push(Export::ContactSheet);
        }
        exports
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments {
        folder,
        out,
        floor,
        source,
        ..
    } = arguments;
    // A bad size or overlap is refused before anything is written.
    source.tiles.tiling()?;
    let progress = Progress::new();
    let selection = arguments.selection(&progress)?;
    let exports = arguments.exports();
    let job = Labelling {
        folder,
        out,
        rules: selection,
        floor: *floor,
        options: source.read.options(),
        tile: source.tiles.tile,
        tile_overlap: source.tiles.tile_overlap,
        exports,
        val: arguments.val,
    };
    let summary = job.run(|| source.model(), || source.runner(), &progress)?;
    drop(progress);
    let printed = print(&if arguments.json {
        serde_json::to_string(&summary)?
    } else {
        table(&summary, &job)
    });
    Incomplete::check(&summary.skipped).and(printed)
}

fn table(summary: &LabelSummary, job: &Labelling) -> String {
    let LabelSummary {
        images,
        images_run,
        images_empty,
        tiling,
        tiles,
        devices,
        classes,
        overlaps,
        skipped,
        other_files,
    } = summary;
    let devices = if devices.is_empty() {
        String::new()
    } else {
        format!(" on {}", devices.join(", "))
    };
    let mut lines = vec![
        printable(&format!(
            "{} labelled{devices}, into {}",
            counted(*images, "image"),
            job.out.display()
        )),
        format!(
            "{images_run} run now, {} from the journal; {images_empty} with nothing found",
            images - images_run
        ),
    ];
    if *tiles > 0 {
        lines.push(format!(
            "{tiles} tiles besides the whole images, with --tile {}",
            tiling.size()
        ));
    }
    if *other_files > 0 {
        let files = counted(*other_files, "other file");
        lines.push(format!("{files} passed over, not named as images"));
    }
    lines.push(format!("\n{:>10}  class", "instances"));
    for class in classes {
        lines.push(format!("{:>10}  {}", class.instances, class.name));
    }
    if !overlaps.is_empty() {
        lines.push(format!(
            "\n{:>10}  labelled as both; --dedupe 0.5 keeps only the better",
            "objects"
        ));
        for pair in overlaps.iter().take(MAX_NAMED) {
            let both = pair.classes.join(" and ");
            lines.push(format!("{:>10}  {both}", pair.objects));
        }
        if overlaps.len() > MAX_NAMED {
            lines.push(MORE.into());
        }
    }
    lines.extend(skipped_lines(skipped));
    lines.join("\n")
}
