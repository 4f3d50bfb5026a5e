//! `lensing segment`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use lensing::graph::Stages;
use lensing::model::{Exemplar, Phrases, Prepared, TaskKind};
use lensing::report::Report;
use lensing::{AnyModel, Clicks, Image, ModelPool, Prompt, TileSize};

use crate::clicks::{BOX, Marks, parse_box};
use crate::options::{Drawing, Options, SegmenterOptions, TileOptions, about};
use crate::video::{Annotated, Clip, Footage, VideoOptions};
use crate::{dump, print, print_json, progress, table, warn};

const EXAMPLE: &str = "[PHRASE=]X0,Y0,X1,Y1";

#[derive(clap::Args)]
pub struct Arguments {
    /// A PNG, JPEG, WebP, TIFF, BMP, GIF, HEIC or AVIF file, or a video
    #[arg(value_name = "FILE")]
    image: PathBuf,
    /// What to find, such as "red car"; repeat it for more phrases
    #[arg(long = "prompt", value_name = "PHRASE")]
    phrases: Vec<String>,
    /// A box, in pixels, around an example of what to find; with several phrases it names its own; may be repeated
    #[arg(long, value_name = EXAMPLE, value_parser = parse_example, allow_hyphen_values = true)]
    like: Vec<NamedBox>,
    /// A box around an example of what to leave out, of one phrase or of all; may be repeated
    #[arg(long, value_name = EXAMPLE, value_parser = parse_example, allow_hyphen_values = true)]
    unlike: Vec<NamedBox>,
    /// Keep the instances that score above this [default: 0.5, or with --masks the model's own]
    #[arg(long, allow_negative_numbers = true)]
    threshold: Option<f32>,
    /// Keep at most this many instances for each phrase [default: all]
    #[arg(long, value_name = "COUNT")]
    max_instances: Option<usize>,
    #[command(flatten)]
    tiles: TileOptions,
    #[command(flatten)]
    model: SegmenterOptions,
    #[command(flatten)]
    drawing: Drawing,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    clicks: ClickOptions,
    #[command(flatten)]
    video: VideoOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For one object, in place of phrases")]
struct ClickOptions {
    #[command(flatten)]
    marks: Marks,
    /// Give all three of the model's masks, best first
    #[arg(long)]
    candidates: bool,
}

/// A box, and the phrase that it names.
type NamedBox = (Option<String>, [f32; 4]);

/// The hash of each capture's commands, as `lensing profile` gives it. The CPU has none.
type Buffers = BTreeMap<String, String>;

#[derive(serde::Serialize)]
struct Json {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Buffers::is_empty")]
    buffers: Buffers,
}

fn parse_example(text: &str) -> Result<NamedBox, &'static str> {
    let (phrase, edges) = text.rsplit_once('=').unzip();
    Ok((phrase.map(String::from), parse_box(edges.unwrap_or(text))?))
}

/// What the flags ask for.
enum Request {
    Phrases(Phrases),
    Clicks(Clicks),
}

impl Arguments {
    fn request(&self) -> Result<Request> {
        let phrases = self.phrases()?;
        let tiling = self.tiles.tiling()?;
        let mut clicks = Clicks::new();
        for &xy in &self.clicks.marks.click {
            clicks = clicks.at(xy);
        }
        for &xy in &self.clicks.marks.not {
            clicks = clicks.not_at(xy);
        }
        clicks.box_xyxy = self.clicks.marks.around;
        clicks.candidates = self.clicks.candidates;
        if clicks != Clicks::new() {
            ensure!(
                phrases == Phrases::default(),
                "--click, --not, --box and --candidates are for one object, and --prompt, --like, --unlike, --threshold \
                 and --max-instances for every instance of a phrase; give one kind"
            );
            ensure!(
                !matches!(tiling.size(), TileSize::Pixels(_)),
                "clicks and --box work only on the whole image; leave out --tile"
            );
            return Ok(Request::Clicks(clicks));
        }
        ensure!(
            !phrases.prompts.is_empty() || !phrases.exemplars.is_empty(),
            "there is nothing to look for; give --prompt PHRASE, --like {BOX}, --click X,Y or --box {BOX}"
        );
        if let Some(place) = phrases.unnamed_exemplar() {
            let [x0, y0, x1, y1] = phrases.exemplars[place].box_xyxy;
            let named = format!("{}={x0},{y0},{x1},{y1}", phrases.prompts[0]);
            bail!(
                "with several phrases, an example box must name the one that it shows, as in --like {named:?}"
            );
        }
        phrases.check()?;
        Ok(Request::Phrases(phrases))
    }

    fn phrases(&self) -> Result<Phrases> {
        let place_of = |name: &String| {
            let place = self
                .phrases
                .iter()
                .position(|phrase| phrase.trim().to_lowercase() == name.trim().to_lowercase());
            place.with_context(|| {
                format!("an example box names {name:?}, which is no phrase; add --prompt {name:?}")
            })
        };
        let examples = self
            .like
            .iter()
            .map(|like| (like, true))
            .chain(self.unlike.iter().map(|unlike| (unlike, false)));
        let exemplars = examples.map(|((name, box_xyxy), positive)| {
            Ok(Exemplar {
                box_xyxy: *box_xyxy,
                positive,
                prompt_index: name.as_ref().map(place_of).transpose()?,
            })
        });
        Ok(Phrases {
            prompts: self.phrases.clone(),
            threshold: self.threshold,
            thresholds: Vec::new(),
            max_instances: self.max_instances,
            exemplars: exemplars.collect::<Result<_>>()?,
        })
    }

    /// The checked prompts about `image`.
    fn prompts(&self, phrases: &Phrases, image: &Image) -> Result<Vec<Prompt>> {
        let prompts = phrases.prompts(image.width(), image.height())?;
        self.tiles
            .tiling()?
            .check(image.width(), image.height(), &prompts)?;
        Ok(prompts)
    }

    /// The model on each device, and the threshold that its instances will have passed.
    fn load_for_phrases(&self) -> Result<(Vec<AnyModel>, f32)> {
        let mut models = self
            .options
            .load_all(|device| self.model.load(TaskKind::Segment, device))?;
        let threshold = self
            .threshold
            .unwrap_or(models[0].phrase_segmenter()?.default_threshold());
        Ok((models, threshold))
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // All that can be refused quickly is refused before a model is fetched or run.
    let request = arguments.request()?;
    let Arguments {
        image: file,
        model,
        drawing,
        options,
        ..
    } = arguments;
    let started = Instant::now();
    let (image, decoding) = match (arguments.video.open(file, options.read)?, &request) {
        (Footage::Image(image), _) => (image, started.elapsed()),
        (Footage::Video(clip), Request::Phrases(phrases)) => {
            return segment_video(arguments, phrases, *clip);
        }
        (Footage::Video(_), Request::Clicks(_)) => {
            bail!(
                "{} is a video, and clicks and --box are for one image; give a frame, or --prompt",
                file.display()
            )
        }
    };
    let task = if matches!(request, Request::Clicks(_)) {
        TaskKind::Click
    } else {
        TaskKind::Segment
    };
    let (overlay, dump) = drawing.outputs(options, &[file, model.name(task)])?;

    let (model, threshold, results) = match request {
        Request::Phrases(phrases) => {
            let prompts = arguments.prompts(&phrases, &image)?;
            let (mut models, threshold) = arguments.load_for_phrases()?;
            let bar = progress::watch(&mut models[0]);
            let prepared = models[0].prepare(&image)?;
            let results = ModelPool::new(&mut models)
                .tiler(&image, &prepared, arguments.tiles.tiling()?)
                .watched(progress::count_tiles(&bar))
                .segment(&prompts, options.stages())?;
            (models.swap_remove(0), threshold, results)
        }
        Request::Clicks(clicks) => {
            clicks.check(image.width(), image.height())?;
            let mut model = options.load(|device| model.load(task, device))?;
            let _bar = progress::watch(&mut model);
            let prepared = model.prepare(&image)?;
            let found = model
                .click_segmenter()?
                .click(&prepared, &clicks, options.stages())?;
            (model, 0.0, vec![found.finish()])
        }
    };
    let report = Report::segmented(
        about(&model, &image, decoding),
        threshold,
        drawing.format(options),
        &results,
    )?;
    warn(report.warnings());

    if let Some(output) = overlay {
        output.write_image(&lensing::overlay(&image, &results))?;
    }
    if let Some(output) = dump {
        output.write(&dump::safetensors(results[0].stages())?)?;
    }
    if options.json {
        let buffers = model.buffers().into_iter().collect();
        return print_json(&Json { report, buffers });
    }
    print(&table::instances(&report, "segmented", "presence"))
}

fn segment_video(arguments: &Arguments, phrases: &Phrases, mut clip: Clip) -> Result<()> {
    let Arguments {
        image: file,
        model,
        drawing,
        options,
        ..
    } = arguments;
    let prompts = arguments.prompts(phrases, &clip.first.image)?;
    let tiling = arguments.tiles.tiling()?;
    clip.plan_outputs(
        drawing.overlay.as_deref(),
        options.dump.as_deref(),
        &[file, model.name(TaskKind::Segment)],
    )?;
    let (mut others, threshold) = arguments.load_for_phrases()?;
    let model = others.remove(0);
    let run = move |model: &mut AnyModel, image: &Image, prepared: &Prepared| {
        ModelPool::new([model].into_iter().chain(&mut others))
            .tiler(image, prepared, tiling)
            .segment(&prompts, Stages::Skip)
    };
    clip.annotate("instance", model, run, |image, about, results, draw| {
        let json = Report::segmented(about, threshold, drawing.mask_format, &results)?;
        Ok(Annotated {
            picture: draw.then(|| lensing::overlay(image, &results)),
            found: results.iter().map(|result| result.instances().len()).sum(),
            warnings: json.warnings(),
            json,
        })
    })
}
