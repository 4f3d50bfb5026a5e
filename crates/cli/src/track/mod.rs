//! `lensing track`.

mod folder;
mod prompts;
mod run;
mod source;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use lensing::model::TaskKind;
use lensing::report::MaskFormat;
use lensing::track::Targets;
use lensing::{AnyModel, default_model};
use lensing_dataset::label::{TrackExports, TrackFormat, TrackSet};

use self::prompts::{Entry, Script};
use self::run::{Run, follow_backwards};
use self::source::Source;
use crate::clicks::{BOX, Marks};
use crate::options::Options;
use crate::video::VideoOptions;

#[derive(clap::Args)]
#[command(mut_arg("dump", |dump| dump.help("Write the first object's stages on its first 32 frames, as safetensors")))]
#[command(mut_arg("json", |json| json.hide(true)))]
pub struct Arguments {
    /// A video, or a folder whose images are its frames
    #[arg(value_name = "VIDEO_OR_FOLDER")]
    source: PathBuf,
    /// Follow every instance of this, such as "red car"; repeat it for more phrases
    #[arg(long = "prompt", value_name = "PHRASE")]
    phrases: Vec<String>,
    /// Follow the objects of a JSON list of {"id", "frame", "clicks", "not", "box"}
    #[arg(long, value_name = "FILE.json")]
    prompts: Option<PathBuf>,
    /// Also follow each clicked object back from its first prompt to the first frame
    #[arg(long)]
    backwards: bool,
    #[arg(help = format!(
        "A Hub id, a folder, a weights file or mini [default: {}; for phrases {}]",
        default_model(TaskKind::Track), default_model(TaskKind::Segment)
    ))]
    #[arg(long)]
    model: Option<PathBuf>,
    /// The form of the masks in the JSON
    #[arg(long, default_value = "compressed_rle", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(MaskFormat::NAMES).try_map(|name| name.parse::<MaskFormat>()))]
    mask_format: MaskFormat,
    /// Write a video in which each object keeps its colour and its number
    #[arg(long, value_name = "OUT.mp4")]
    overlay: Option<PathBuf>,
    /// Also export the tracks in this form; may be repeated
    #[arg(
        long = "format",
        value_name = "FORMAT",
        ignore_case = true,
        requires = "out"
    )]
    #[arg(value_parser = PossibleValuesParser::new(TrackFormat::NAMES).try_map(|name| name.parse::<TrackFormat>()))]
    formats: Vec<TrackFormat>,
    /// A new or empty folder for the exports
    #[arg(long, value_name = "DIR", requires = "formats")]
    out: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    object: OneObject,
    #[command(flatten)]
    video: VideoOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "For one object, whose id is 1")]
struct OneObject {
    #[command(flatten)]
    marks: Marks,
    /// The frame that these are on, counted from 0 [default: 0]
    #[arg(long, value_name = "NUMBER")]
    frame: Option<usize>,
}

impl Arguments {
    /// The clicks, of which there are none for phrases.
    fn script(&self) -> Result<Script> {
        let OneObject {
            marks: Marks { click, not, around },
            frame,
        } = &self.object;
        let has_flags = !click.is_empty() || !not.is_empty() || around.is_some();
        let kinds = [has_flags, self.prompts.is_some(), !self.phrases.is_empty()];
        ensure!(
            kinds.contains(&true),
            "there is nothing to follow; give --prompt PHRASE, --click X,Y, --box {BOX} or --prompts FILE.json"
        );
        ensure!(
            kinds.iter().filter(|&&is_given| is_given).count() == 1,
            "--prompt follows every instance of a phrase, --prompts the objects in a file, and --click, --not and --box \
             one object; give one kind"
        );
        ensure!(
            has_flags || frame.is_none(),
            "--frame is for --click and --box; leave it out"
        );
        ensure!(
            self.phrases.is_empty() || !self.backwards,
            "--backwards is for clicked objects, and a phrase is looked for from the first frame on; leave it out"
        );
        match &self.prompts {
            Some(path) => Script::read(path),
            None if has_flags => Script::new(vec![Entry {
                id: 1,
                frame: frame.unwrap_or(0),
                clicks: Some(click.clone()),
                not: Some(not.clone()),
                around: *around,
            }]),
            None => Ok(Script::default()),
        }
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    // All that can be refused quickly is refused before a model is fetched or run.
    let Arguments {
        source: path,
        options,
        ..
    } = arguments;
    let script = arguments.script()?;
    let mut targets = Targets::phrases(&arguments.phrases);
    targets.check()?;
    let starts = script.starts();
    let latest_start = starts
        .last_frame()
        .filter(|&frame| arguments.backwards && frame > 0);
    let Source {
        mut clip,
        length,
        kept,
    } = Source::open(
        path,
        &arguments.video,
        options.read,
        script.last_frame().unwrap_or(0),
        latest_start.map_or(0, |frame| frame.saturating_add(1)),
    )?;
    targets.frames = length;
    script.check(clip.first.image.width(), clip.first.image.height())?;

    let task = if targets.phrases.is_empty() {
        TaskKind::Track
    } else {
        TaskKind::Segment
    };
    let name = arguments
        .model
        .as_deref()
        .unwrap_or(Path::new(default_model(task)));
    let mut taken = vec![path.as_path(), name];
    taken.extend(arguments.prompts.as_deref());
    taken.extend(kept.files());
    clip.plan_outputs(arguments.overlay.as_deref(), None, &taken)?;
    taken.extend(arguments.overlay.as_deref());
    let dump = options.dump(&taken)?;
    let set = |out| {
        TrackSet::new(
            out,
            &arguments.formats,
            &targets.phrases,
            &Vec::from_iter(script.ids()),
        )
    };
    let set = arguments.out.as_deref().map(set).transpose()?;

    let mut model = options.load(|device| {
        let mut model = AnyModel::load_for(&[task], name, device)?;
        model.tracker()?;
        Ok(model)
    })?;
    let earlier = follow_backwards(&mut model, &targets, &starts, &kept, latest_start)?;
    drop(kept);
    let exports =
        set.map(|set| TrackExports::begin(set, &name.to_string_lossy(), &model.device().name()));
    let run = Run {
        targets,
        script,
        earlier,
        mask_format: arguments.mask_format,
        exports,
        dump,
    };
    run.follow(model, clip)
}
