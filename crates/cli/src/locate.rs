//! `lensing locate`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use lensing::graph::Stages;
use lensing::locate::{self, Mode, Question, Task};
use lensing::model::{Prepared, TaskKind};
use lensing::report::{LocateReport, LocatedReport, Place};
use lensing::{AnyModel, Locator};

use crate::options::{Drawing, MaskOptions, Options, about};
use crate::video::{Annotated, Clip, Footage, VideoOptions};
use crate::{dump, print, printable, progress, table, warn};

#[derive(clap::Args)]
pub struct Arguments {
    /// A PNG, JPEG, WebP, TIFF, BMP, GIF, HEIC or AVIF file, or a video
    #[arg(value_name = "FILE")]
    image: PathBuf,
    /// detect, ground_multi, ground_single, ground_text, detect_text, ground_gui, point, or raw for your own words
    #[arg(long, default_value_t)]
    task: Task,
    /// What to find, such as "red car"; detect takes one for each category, and detect_text none
    #[arg(long = "query", value_name = "TEXT")]
    queries: Vec<String>,
    /// A Hub id, a folder, or synthetic-locate
    #[arg(long, default_value = Locator::DEFAULT_MODEL)]
    model: PathBuf,
    /// fast decodes a box in each pass, slow a token, and hybrid falls back to tokens for a doubtful box
    #[arg(long, default_value_t)]
    mode: Mode,
    /// Divide the logits by this; 0 always takes the likeliest token
    #[arg(long, default_value_t = Question::DEFAULT_TEMPERATURE, allow_negative_numbers = true)]
    temperature: f32,
    /// Keep only the likeliest tokens, up to this much probability; 1 keeps all
    #[arg(long, value_name = "SHARE", default_value_t = Question::DEFAULT_TOP_P, allow_negative_numbers = true)]
    top_p: f32,
    /// Make tokens that have appeared less likely; 1 is no penalty
    #[arg(long, value_name = "FACTOR", default_value_t = Question::DEFAULT_REPETITION_PENALTY)]
    #[arg(allow_negative_numbers = true)]
    repetition_penalty: f32,
    /// Cut the answer at about this length; a box takes six tokens
    #[arg(long, value_name = "COUNT", default_value_t = Question::DEFAULT_MAX_NEW_TOKENS, allow_negative_numbers = true)]
    max_new_tokens: usize,
    /// Another one draws other samples
    #[arg(long, value_name = "NUMBER", default_value_t = Question::DEFAULT_SEED, allow_negative_numbers = true)]
    seed: u64,
    #[command(flatten)]
    masks: MaskOptions,
    #[command(flatten)]
    drawing: Drawing,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    video: VideoOptions,
}

impl Arguments {
    fn question(&self) -> Result<Question> {
        let question = Question::new(self.task, &self.queries)
            .mode(self.mode)
            .temperature(self.temperature)
            .top_p(self.top_p)
            .repetition_penalty(self.repetition_penalty)
            .max_new_tokens(self.max_new_tokens)
            .seed(self.seed);
        question.check()?;
        Ok(question)
    }

    fn load(&self) -> Result<AnyModel> {
        self.options
            .load(|device| self.masks.load(TaskKind::Locate, &self.model, device))
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // All that can be refused quickly is refused before a model is fetched or run.
    let question = arguments.question()?;
    let Arguments {
        image: file,
        model,
        drawing,
        options,
        ..
    } = arguments;
    let started = Instant::now();
    let (image, decoding) = match arguments.video.open(file, options.read)? {
        Footage::Image(image) => (image, started.elapsed()),
        Footage::Video(clip) => return locate_in_video(arguments, question, *clip),
    };
    let (overlay, dump) = drawing.outputs(options, &[file, model])?;

    let mut model = arguments.load()?;
    let bar = progress::watch(&mut model);
    let prepared = model.prepare(&image)?;
    let answer = model
        .locator()?
        .answer(&prepared, &question, options.stages())?
        .finish();
    drop(bar);
    warn(answer.warnings());

    if let Some(output) = overlay {
        output.write_image(&locate::overlay(&image, &answer))?;
    }
    if let Some(output) = dump {
        output.write(&dump::safetensors(&answer.stages)?)?;
    }
    let report = LocateReport::new(
        about(&model, &image, decoding),
        drawing.format(options),
        &answer,
    )?;
    print(&if options.json {
        serde_json::to_string(&report)?
    } else {
        table(&report)
    })
}

fn locate_in_video(arguments: &Arguments, question: Question, mut clip: Clip) -> Result<()> {
    let Arguments {
        image: file,
        model,
        drawing,
        options,
        ..
    } = arguments;
    clip.plan_outputs(
        drawing.overlay.as_deref(),
        options.dump.as_deref(),
        &[file, model],
    )?;
    let run = move |model: &mut AnyModel, _: &lensing::Image, image: &Prepared| {
        model.locator()?.answer(image, &question, Stages::Skip)
    };
    let mut labels = Vec::new();
    clip.annotate(
        "result",
        arguments.load()?,
        run,
        |image, about, answer, draw| {
            let answer = answer.finish();
            Ok(Annotated {
                json: LocateReport::new(about, drawing.mask_format, &answer)?,
                picture: draw.then(|| locate::overlay_after(image, &answer, &mut labels)),
                found: answer.boxes.len() + answer.points.len(),
                warnings: answer.warnings(),
            })
        },
    )
}

/// A line for each box and each point. If there is neither, the model's own words.
fn table(report: &LocateReport) -> String {
    let LocateReport {
        width,
        height,
        device,
        boxes,
        points,
        answer,
        forward_passes,
        ..
    } = report;
    let noun = if *forward_passes == 1 {
        "pass"
    } else {
        "passes"
    };
    let mut lines = vec![format!(
        "{width}x{height} pixels, searched on {device} in {forward_passes} {noun}"
    )];
    for (things, headings) in [
        (boxes, &["x0", "y0", "x1", "y1"][..]),
        (points, &["x", "y"]),
    ] {
        if let Some(first) = things.first() {
            let headings: String = headings
                .iter()
                .map(|heading| format!("{heading:>9}"))
                .collect();
            lines.push(format!(
                "\n{headings}{}  label",
                table::area_heading(&first.mask)
            ));
        }
        for LocatedReport { label, place, mask } in things {
            let numbers = match place {
                Place::BoxXyxy(edges) => &edges[..],
                Place::Xy(xy) => xy,
            };
            let numbers: String = numbers
                .iter()
                .map(|number| format!("{number:>9.1}"))
                .collect();
            lines.push(format!(
                "{numbers}{}  {}",
                table::area(mask),
                printable(label)
            ));
        }
    }
    if boxes.is_empty() && points.is_empty() {
        lines.push(format!(
            "\nno boxes and no points; the answer is: {}",
            printable(answer)
        ));
    }
    lines.join("\n")
}
