//! `lensing profile`.

mod json;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use lensing::model::{Role, Workload};
use lensing::track::Tracking;
use lensing::{Device, Precision, Profile};

use crate::onnx::{OnnxArgs, is_onnx};
use crate::output::Output;
use crate::setting::Setting;
use crate::{print, progress};

#[derive(clap::Args)]
pub struct Arguments {
    /// A Hub id, a folder, a weights file, an .onnx file, or a built-in model such as mini
    #[arg(long)]
    model: PathBuf,
    #[command(flatten)]
    setting: Setting,
    /// For a model that classifies or embeds: the images in one run [default: 1]
    #[arg(long, value_name = "IMAGES")]
    batch: Option<usize>,
    /// Time one frame of `track` with so many objects, whose banks are full; for SAM 3, with one phrase
    #[arg(long, value_name = "COUNT", conflicts_with = "batch")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=Tracking::MAX_OBJECTS as i64))]
    objects: Option<u16>,
    /// For a model that segments by phrase: the phrases about one image [default: 1]
    #[arg(long, value_name = "N", conflicts_with_all = ["batch", "objects"])]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    phrases: Option<u16>,
    /// How many of those phrases find something, and so need masks [default: all]
    #[arg(long, value_name = "K", requires = "phrases")]
    with_masks: Option<u16>,
    /// Predict for this clock [default: the card's, or 1350]
    #[arg(long, value_name = "MHZ")]
    clock: Option<u32>,
    /// Run only this capture, such as "detector", or these layers, such as "backbone.layers.3"; may be repeated
    #[arg(long, value_name = "PART")]
    only: Vec<String>,
    /// Predict by running every launch, even one that repeats an earlier launch's work; several times slower
    #[arg(long)]
    every_launch: bool,
    /// Have attention redo one query tile in this many, as it does where logits outgrow their sample [default: none]
    #[arg(long, value_name = "TILES", value_parser = clap::value_parser!(u32).range(1..))]
    redo_every: Option<u32>,
    /// Give an op and its repeats in other layers one line
    #[arg(long, conflicts_with = "json")]
    summary: bool,
    /// Print JSON in place of tables
    #[arg(long)]
    json: bool,
    /// Write a trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    onnx: OnnxArgs,
}

/// A model's captures, in the order in which it runs them.
struct Run {
    profiles: Vec<Profile>,
    /// The role of each profile.
    roles: Vec<Role>,
    /// How often each runs.
    repeats: Vec<u32>,
    /// The phrases and how many of them have masks, if `--phrases` gave them.
    phrases: Option<(u16, u16)>,
    /// Whether it is one frame of tracking.
    tracks: bool,
    /// Whether the model writes its answer pass by pass.
    decodes: bool,
    /// Whether `--only` left parts out, so that the totals are not those of a request.
    is_partial: bool,
    device: String,
    clock_mhz: u32,
    /// For a model without prompts, if all of it ran.
    batch: Option<usize>,
}

/// Times for the phrase, for the image, for the rest of a prompt, and for a pass of decoding.
struct Totals {
    text: Duration,
    image: Duration,
    prompt: Duration,
    pass: Duration,
}

impl Run {
    /// By the emulator's clock and, if there is a card, by its timers.
    fn totals(&self) -> (Totals, Option<Totals>) {
        let sum = |time: fn(&Profile) -> Option<Duration>| {
            let [mut text, mut image, mut prompt, mut pass] = [Duration::ZERO; 4];
            let runs = self.roles.iter().zip(&self.repeats);
            for (profile, (role, &repeats)) in self.profiles.iter().zip(runs) {
                *match role {
                    Role::Load => continue,
                    Role::Text => &mut text,
                    Role::Image => &mut image,
                    Role::Prompt => &mut prompt,
                    Role::Pass => &mut pass,
                } += time(profile)? * repeats;
            }
            Some(Totals {
                text,
                image,
                prompt,
                pass,
            })
        };
        let predicted =
            sum(|profile| Some(profile.predicted.total())).expect("each has a prediction");
        (predicted, sum(|profile| Some(profile.measured?.total())))
    }

    fn images_per_second(&self, totals: &Totals) -> Option<f64> {
        self.batch
            .map(|images| images as f64 / totals.image.as_secs_f64())
    }

    fn headline(&self, totals: &Totals) -> String {
        let [text, image, prompt, pass] =
            [totals.text, totals.image, totals.prompt, totals.pass].map(milliseconds);
        if self.is_partial {
            format!(
                "{:.3} ms for the parts that --only chose",
                text + image + prompt + pass
            )
        } else if self.tracks {
            format!("a frame {image:.3} ms, {:.1} frames/s", 1000.0 / image)
        } else if let Some(rate) = self.images_per_second(totals) {
            format!("{image:.3} ms, {rate:.0} images/s")
        } else if let Some((count, with_masks)) = self.phrases {
            format!(
                "image {image:.3} ms, phrases {prompt:.3} ms; image and {count} phrases, {with_masks} with masks, {:.3} ms",
                image + prompt
            )
        } else if self.decodes {
            format!(
                "prefill {:.3} ms, of which the vision tower {image:.3} ms; pass {pass:.3} ms",
                image + prompt
            )
        } else {
            format!(
                "text {text:.3} ms, image {image:.3} ms, prompt {prompt:.3} ms; image and one prompt {:.3} ms",
                image + prompt
            )
        }
    }

    fn tables(&self, summary: bool) -> String {
        let mut text = String::new();
        for (profile, repeats) in self.profiles.iter().zip(&self.repeats) {
            let ops = if summary {
                profile.summary()
            } else {
                profile.to_string()
            };
            let times = match (repeats, self.tracks) {
                (1, _) => String::new(),
                (_, true) => format!(", {repeats} times a frame"),
                (_, false) => format!(", {repeats} times"),
            };
            text += &format!("The {} on {}{times}\n{ops}\n\n", profile.name, self.device);
        }
        let (predicted, measured) = self.totals();
        text += &format!(
            "Predicted at {} MHz: {}",
            self.clock_mhz,
            self.headline(&predicted)
        );
        if let Some(measured) = measured {
            text += &format!("\nMeasured: {}", self.headline(&measured));
        }
        text
    }
}

fn milliseconds(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}

/// The model's graphs with how often each runs, and the images in one run.
fn workloads(
    arguments: &Arguments,
    phrases: Option<(u16, u16)>,
) -> Result<(Vec<(Workload, usize)>, usize)> {
    let Arguments {
        model,
        setting,
        batch,
        onnx,
        ..
    } = arguments;
    if is_onnx(model) {
        ensure!(
            batch.is_none(),
            "an ONNX model takes its batch from its inputs; leave out --batch"
        );
        ensure!(
            phrases.is_none(),
            "an ONNX model takes no phrases; leave out --phrases"
        );
        let program = onnx.import(model, &onnx.open(model)?, setting.size)?;
        let images = match program.shapes().next() {
            Some(&[images, _, _, _, ..]) => images,
            _ => 1,
        };
        return Ok((
            vec![(
                Workload::new("model", Role::Image, program.graph().clone()),
                1,
            )],
            images,
        ));
    }
    onnx.refuse()?;
    // Nothing is captured on this device.
    let model = setting.load(model, &Device::open("cpu", Precision::Exact)?)?;
    let once = |workloads: Vec<Workload>| workloads.into_iter().map(|it| (it, 1)).collect();
    let runs = match (phrases, batch) {
        (Some((count, with_masks)), _) => {
            model.phrase_workloads(count.into(), with_masks.into())?
        }
        (None, Some(images)) => once(model.batch_workloads(*images)?),
        (None, None) => once(model.workloads()?),
    };
    Ok((runs, batch.unwrap_or(1)))
}

/// The graphs of one frame of tracking, and how often each runs.
fn frame_workloads(arguments: &Arguments, objects: usize) -> Result<Vec<(Workload, usize)>> {
    let Arguments {
        model,
        setting,
        onnx,
        ..
    } = arguments;
    ensure!(
        !is_onnx(model),
        "an ONNX model cannot track; leave out --objects"
    );
    onnx.refuse()?;
    let mut model = setting.load(model, &Device::open("cpu", Precision::Exact)?)?;
    Ok(model.tracker()?.frame_workloads(objects)?)
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments {
        model,
        setting,
        clock,
        only,
        ..
    } = arguments;
    let trace = arguments
        .trace
        .as_deref()
        .map(|path| Output::new(path, &[model]))
        .transpose()?;
    let phrases = arguments
        .phrases
        .map(|count| (count, arguments.with_masks.unwrap_or(count)));
    ensure!(
        phrases.is_none_or(|(count, with_masks)| with_masks <= count),
        "--with-masks is more than --phrases; give at most as many"
    );
    let mut profiler = setting.profiler(*clock)?;
    profiler.redo_every(arguments.redo_every.unwrap_or(0));
    if arguments.every_launch {
        profiler.every_launch();
    }
    let (runs, images) = match arguments.objects {
        Some(objects) => (frame_workloads(arguments, objects.into())?, 1),
        None => workloads(arguments, phrases)?,
    };
    let (workloads, counts): (Vec<_>, Vec<_>) = runs.into_iter().unzip();

    let (bar, listener) = progress::bar();
    profiler.on_progress(listener);
    profiler.only(only.iter().map(|part| part.trim()));
    let mut profiles = Vec::new();
    let mut roles = Vec::new();
    let mut repeats = Vec::new();
    for (workload, count) in workloads.iter().zip(counts) {
        let profile = profiler.profile_workload(workload)?;
        if !profile.ops.is_empty() {
            profiles.push(profile);
            roles.push(workload.role);
            repeats.push(count as u32);
        }
    }
    drop(bar);
    ensure!(
        !profiles.is_empty(),
        "no capture or layer matches --only; `lensing inspect --plan` lists them"
    );

    let decodes = workloads.iter().any(|workload| workload.role == Role::Pass);
    let takes_prompts = workloads
        .iter()
        .any(|workload| workload.role != Role::Image);
    let batch = (!takes_prompts && only.is_empty()).then_some(images);
    let run = Run {
        profiles,
        roles,
        repeats,
        phrases,
        tracks: arguments.objects.is_some(),
        decodes,
        is_partial: !only.is_empty(),
        device: profiler.device(),
        clock_mhz: profiler.clock_mhz(),
        batch,
    };
    if let Some(output) = trace {
        output.write(json::trace(&run).to_string().as_bytes())?;
    }
    print(&if arguments.json {
        json::report(&run).to_string()
    } else {
        run.tables(arguments.summary)
    })
}
