//! `lensing segment`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use lensing::report::{MaskFormat, Milliseconds, PromptReport, Report, cut_warning};
use lensing::staged::{Pending, Prepared};
use lensing::{Device, Image, Precision, Prompt, Sam3, Segmentation};

use crate::output::Output;
use crate::video::{Annotated, Clip, Input, VideoOptions};
use crate::{dump, print, printable, progress, tell, warn_of_cut};

const BOX: &str = "X0,Y0,X1,Y1";

#[derive(clap::Args)]
pub struct Arguments {
    /// A PNG, JPEG, WebP, TIFF, BMP or GIF file, or a video
    #[arg(value_name = "FILE")]
    image: PathBuf,
    /// What to find, such as "red car"; repeat it for more phrases
    #[arg(long = "prompt", value_name = "PHRASE")]
    phrases: Vec<String>,
    /// A box, in pixels, around an example of what to find; may be repeated
    #[arg(long, value_name = BOX, value_parser = parse_box, allow_hyphen_values = true)]
    like: Vec<[f32; 4]>,
    /// A box, in pixels, around an example of what to leave out; may be repeated
    #[arg(long, value_name = BOX, value_parser = parse_box, allow_hyphen_values = true)]
    unlike: Vec<[f32; 4]>,
    /// A Hub id, a folder, a .safetensors or .pt file, mini or synthetic
    #[arg(long, default_value = Sam3::DEFAULT_MODEL)]
    model: PathBuf,
    /// auto, card, card:N, emulator, emulator:p150-140, emulator:p100, ttsim or cpu
    #[arg(long, default_value = "auto")]
    device: String,
    /// exact or fast; the CPU always computes in fp32
    #[arg(long, default_value = "exact")]
    precision: Precision,
    /// Keep the instances that score above this
    #[arg(long, default_value_t = Prompt::DEFAULT_THRESHOLD, allow_negative_numbers = true)]
    threshold: f32,
    /// Keep at most this many instances for each phrase
    #[arg(long, value_name = "COUNT", default_value_t = Prompt::DEFAULT_MAX_INSTANCES)]
    max_instances: usize,
    /// The form of the masks in the JSON
    #[arg(long, default_value = "png", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(MaskFormat::NAMES).try_map(|name| name.parse::<MaskFormat>()))]
    mask_format: MaskFormat,
    /// Write the image or the video with the results drawn on it
    #[arg(long, value_name = "OUT.png")]
    overlay: Option<PathBuf>,
    /// Print JSON in place of a table; a video always gives a line of JSON for each frame
    #[arg(long)]
    json: bool,
    /// Write the network's stages for the first phrase, as safetensors
    #[arg(long, value_name = "FILE")]
    dump: Option<PathBuf>,
    /// Take the pixels as they are stored, without turning them as their EXIF data says
    #[arg(long)]
    ignore_exif: bool,
    #[command(flatten)]
    video: VideoOptions,
}

/// The hash of each capture's commands, as `lensing profile` gives it. The CPU has none.
type Buffers = BTreeMap<String, String>;

#[derive(serde::Serialize)]
struct Json {
    #[serde(flatten)]
    report: Report,
    #[serde(skip_serializing_if = "Buffers::is_empty")]
    buffers: Buffers,
}

/// Also takes a box as it is copied from the JSON: `[12.5, 40, 96, 128]`.
fn parse_box(text: &str) -> Result<[f32; 4], String> {
    let edges = text.trim().trim_matches(['[', ']', '(', ')']).split([',', ' ']).filter(|edge| !edge.is_empty());
    let edges: Option<Vec<f32>> = edges.map(|edge| edge.parse().ok()).collect();
    edges.and_then(|edges| edges.try_into().ok()).ok_or("give four numbers of pixels: left,top,right,bottom".into())
}

impl Arguments {
    /// One prompt for each phrase, all with the same examples.
    fn prompts(&self) -> Result<Vec<Prompt>> {
        let mut prompts: Vec<_> = self.phrases.iter().map(Prompt::new).collect();
        if prompts.is_empty() {
            if self.like.is_empty() && self.unlike.is_empty() {
                bail!("there is nothing to look for; give --prompt PHRASE or --like {BOX}");
            }
            prompts.push(Prompt::visual());
        }
        let complete = |prompt| {
            let prompt = self.like.iter().copied().fold(prompt, Prompt::like);
            let prompt = self.unlike.iter().copied().fold(prompt, Prompt::unlike);
            prompt.threshold(self.threshold).max_instances(self.max_instances)
        };
        Ok(prompts.into_iter().map(complete).collect())
    }

    fn load(&self) -> Result<(Device, Sam3)> {
        let device = Device::open(&self.device, self.precision)?;
        let model = Sam3::load(&self.model, &device)?;
        if self.device.eq_ignore_ascii_case("auto") {
            tell(&format!("running on {}", device.name()));
        }
        Ok((device, model))
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // All that can be refused quickly is refused before a model is fetched or run.
    let prompts = arguments.prompts()?;
    let started = Instant::now();
    let image = match arguments.video.open(&arguments.image, arguments.ignore_exif)? {
        Input::Image(image) => image,
        Input::Video(clip) => return segment_video(arguments, prompts, *clip),
    };
    let decoding = started.elapsed();
    prompts.iter().try_for_each(|prompt| prompt.check(&image))?;
    let inputs = [arguments.image.as_path(), &arguments.model];
    let overlay = arguments.overlay.as_deref().map(|path| Output::for_image(path, &inputs)).transpose()?;
    let taken: Vec<_> = inputs.into_iter().chain(arguments.overlay.as_deref()).collect();
    let dump = arguments.dump.as_deref().map(|path| Output::new(path, &taken)).transpose()?;

    let (device, mut model) = arguments.load()?;
    let results = segment(&mut model, &image, &prompts, dump.is_some())?;

    if let Some(output) = overlay {
        output.write_image(&lensing::overlay(&image, &results))?;
    }
    if let Some(output) = dump {
        output.write(&dump::safetensors(results[0].stages())?)?;
    }
    let buffers = model.buffers().into_iter().collect();
    let text = if arguments.json {
        let report = report(arguments, &image, model.input_size(), &device, &results, [decoding, Duration::ZERO])?;
        serde_json::to_string(&Json { report, buffers })?
    } else {
        table(&image, &device, &results, &buffers)
    };
    print(&text)
}

fn segment_video(arguments: &Arguments, prompts: Vec<Prompt>, mut clip: Clip) -> Result<()> {
    prompts.iter().try_for_each(|prompt| prompt.check(&clip.first.image))?;
    clip.plan_outputs(arguments.overlay.as_deref(), arguments.dump.as_deref(), &[&arguments.image, &arguments.model])?;
    let (device, mut model) = arguments.load()?;
    let (preparer, input_size) = (model.preparer(), model.input_size());
    let run = move |image: Prepared| {
        let pending = prompts.iter().map(|prompt| model.run(&image, prompt));
        Ok((pending.collect::<lensing::Result<Vec<_>>>()?, image.spent()))
    };
    let prepare = move |image: &Image| Ok(preparer.prepare(image));
    clip.annotate(("instance", &device.name()), prepare, run, |frame, (pending, preparing), draw| {
        let results: Vec<_> = pending.into_iter().map(Pending::finish).collect();
        let cut = results.iter().filter(|result| result.phrase_was_cut());
        Ok(Annotated {
            json: report(arguments, &frame.image, input_size, &device, &results, [frame.decoding, preparing])?,
            picture: draw.then(|| lensing::overlay(&frame.image, &results)),
            found: results.iter().map(|result| result.instances().len()).sum(),
            warnings: cut.map(|result| cut_warning(result.phrase())).collect(),
        })
    })
}

/// Answers each prompt, with a progress bar if standard error is a terminal.
fn segment(model: &mut Sam3, image: &Image, prompts: &[Prompt], keep_stages: bool) -> Result<Vec<Segmentation>> {
    let (bar, listener) = progress::bar();
    model.on_progress(listener);
    let answer = |(place, prompt): (usize, &Prompt)| {
        let first_with_stages = keep_stages && place == 0;
        let result =
            if first_with_stages { model.segment_with_stages(image, prompt) } else { model.segment(image, prompt) }?;
        if result.phrase_was_cut() {
            bar.suspend(|| warn_of_cut(result.phrase()));
        }
        Ok(result)
    };
    prompts.iter().enumerate().map(answer).collect()
}

/// `preparing` is what the results do not count themselves.
fn report(
    arguments: &Arguments,
    image: &Image,
    input_size: usize,
    device: &Device,
    results: &[Segmentation],
    [decoding, preparing]: [Duration; 2],
) -> Result<Report> {
    let (started, mask_format) = (Instant::now(), arguments.mask_format);
    let mut timings: Vec<_> = results.iter().map(Segmentation::timing).collect();
    timings[0].preprocess += preparing;
    Ok(Report {
        width: image.width(),
        height: image.height(),
        input_size,
        threshold: arguments.threshold,
        mask_format,
        device: device.name(),
        results: results.iter().map(|result| PromptReport::new(result, mask_format)).collect::<Result<_, _>>()?,
        timing_ms: Milliseconds::new(&timings, results.len(), decoding, started.elapsed()),
    })
}

/// A block for each phrase, with a line for each instance.
fn table(image: &Image, device: &Device, results: &[Segmentation], buffers: &Buffers) -> String {
    let mut lines = vec![format!("{}x{} pixels, segmented on {}", image.width(), image.height(), device.name())];
    for result in results {
        let (phrase, count) = (printable(result.phrase()), result.instances().len());
        let noun = if count == 1 { "instance" } else { "instances" };
        lines.push(format!("\n{phrase}: {count} {noun}, presence {:.3}", result.presence()));
        if count > 0 {
            lines.push(format!("{:>7}{:>9}{:>9}{:>9}{:>9}{:>11}", "score", "x0", "y0", "x1", "y1", "mask area"));
        }
        for instance in result.instances() {
            let (score, [x0, y0, x1, y1], area) = (instance.score(), instance.box_xyxy(), instance.mask().area());
            lines.push(format!("{score:>7.3}{x0:>9.1}{y0:>9.1}{x1:>9.1}{y1:>9.1}{area:>11}"));
        }
    }
    if !buffers.is_empty() {
        let hashes: Vec<_> = buffers.iter().map(|(capture, hash)| format!("{capture} {hash}")).collect();
        lines.push(format!("\ncommand buffers: {}", hashes.join(", ")));
    }
    lines.join("\n")
}
