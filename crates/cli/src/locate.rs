//! `lensing locate`.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use lensing::locate::{self, Answer, LocatedBox, LocatedPoint, Mode, Prepared, Question, Report, Task};
use lensing::{Image, Locator};

use crate::options::Options;
use crate::output::Output;
use crate::video::{Annotated, Clip, Input, VideoOptions};
use crate::{dump, print, printable, progress, tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// A PNG, JPEG, WebP, TIFF, BMP or GIF file, or a video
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
    /// Make sampling repeatable [default: a new one, which the JSON gives]
    #[arg(long, value_name = "NUMBER", allow_negative_numbers = true)]
    seed: Option<u64>,
    /// Write the image or the video with the results drawn on it
    #[arg(long, value_name = "OUT.png")]
    overlay: Option<PathBuf>,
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
            .max_new_tokens(self.max_new_tokens);
        question.check()?;
        Ok(self.seed.into_iter().fold(question, Question::seed))
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // All that can be refused quickly is refused before a model is fetched or run.
    let (question, options) = (arguments.question()?, &arguments.options);
    let started = Instant::now();
    let (image, decoding) = match arguments.video.open(&arguments.image, options.ignore_exif)? {
        Input::Image(image) => (image, started.elapsed()),
        Input::Video(clip) => return locate_in_video(arguments, question, *clip),
    };
    let mut taken = vec![arguments.image.as_path(), &arguments.model];
    let overlay = arguments.overlay.as_deref().map(|path| Output::for_image(path, &taken)).transpose()?;
    taken.extend(arguments.overlay.as_deref());
    let dump = options.dump(&taken)?;

    let (device, mut model) = options.load(|device| Locator::load(&arguments.model, device))?;
    let (bar, listener) = progress::bar();
    model.on_progress(listener);
    let answer =
        if dump.is_some() { model.locate_with_stages(&image, &question) } else { model.locate(&image, &question) }?;
    drop(bar);
    answer.warnings().iter().for_each(|warning| tell(&format!("warning: {warning}")));

    if let Some(output) = overlay {
        output.write_image(&locate::overlay(&image, &answer))?;
    }
    if let Some(output) = dump {
        output.write(&dump::safetensors(&answer.stages)?)?;
    }
    let report = Report::new(answer, (image.width(), image.height()), device.name(), decoding);
    print(&if options.json { serde_json::to_string(&report)? } else { table(&report) })
}

fn locate_in_video(arguments: &Arguments, question: Question, mut clip: Clip) -> Result<()> {
    let Arguments { image: file, model, overlay, options, .. } = arguments;
    clip.plan_outputs(overlay.as_deref(), options.dump.as_deref(), &[file, model])?;
    let (device, mut model) = options.load(|device| Locator::load(model, device))?;
    let preparer = model.preparer();
    let run = move |image: Prepared| {
        let mut answer = model.run(&image, &question, &|| true)?.context("the answer was abandoned")?;
        answer.timing.preprocess += image.spent();
        Ok(answer)
    };
    let prepare = move |image: &Image| Ok(preparer.prepare(image)?);
    let mut labels = Vec::new();
    clip.annotate(("result", &device.name()), prepare, run, |frame, answer, draw| {
        let (image, found, warnings) = (&frame.image, answer.boxes.len() + answer.points.len(), answer.warnings());
        let picture = draw.then(|| locate::overlay_after(image, &answer, &mut labels));
        let json = Report::new(answer, (image.width(), image.height()), device.name(), frame.decoding);
        Ok(Annotated { json, picture, found, warnings })
    })
}

/// A line for each box and each point. If there is neither, the model's own words.
fn table(Report { width, height, device, answer, .. }: &Report) -> String {
    let Answer { boxes, points, text, forward_passes, .. } = answer;
    let noun = if *forward_passes == 1 { "pass" } else { "passes" };
    let mut lines = vec![format!("{width}x{height} pixels, searched on {device} in {forward_passes} {noun}")];
    if !boxes.is_empty() {
        lines.push(format!("\n{:>9}{:>9}{:>9}{:>9}  label", "x0", "y0", "x1", "y1"));
    }
    for LocatedBox { label, box_xyxy: [x0, y0, x1, y1], .. } in boxes {
        lines.push(format!("{x0:>9.1}{y0:>9.1}{x1:>9.1}{y1:>9.1}  {}", printable(label)));
    }
    if !points.is_empty() {
        lines.push(format!("\n{:>9}{:>9}  label", "x", "y"));
    }
    for LocatedPoint { label, xy: [x, y], .. } in points {
        lines.push(format!("{x:>9.1}{y:>9.1}  {}", printable(label)));
    }
    if boxes.is_empty() && points.is_empty() {
        lines.push(format!("\nno boxes and no points; the answer is: {}", printable(text)));
    }
    lines.join("\n")
}
