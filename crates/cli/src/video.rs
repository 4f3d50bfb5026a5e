//! What `segment`, `locate` and `track` do with a video: a line of JSON for each frame, and the frames with their results drawn.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use lensing::model::Prepared;
use lensing::report::About;
use lensing::{AnyModel, Exif, Image, ImageError, Pipeline, ReadOptions};
use lensing_media::video::{Frame, FrameOptions, Video, VideoFormat, VideoWriter};
use serde::Serialize;
use signal_hook::consts::{SIGINT, SIGTERM};
use tempfile::NamedTempFile;

use crate::collection::{Incomplete, counted};
use crate::options::about;
use crate::output::Output;
use crate::read_args::ReadArgs;
use crate::{print, tell};

#[derive(clap::Args)]
#[command(next_help_heading = "For a video")]
pub struct VideoOptions {
    /// Take at most this many frames of each second [default: every frame]
    #[arg(long, value_name = "RATE", value_parser = rate, allow_negative_numbers = true)]
    pub fps: Option<f64>,
    /// Take only this much, from the start
    #[arg(long, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    pub max_seconds: Option<f64>,
}

/// Also takes a fraction, as in `30000/1001` or `1/60`.
fn rate(text: &str) -> Result<f64, &'static str> {
    let (frames, seconds) = text.split_once('/').unwrap_or((text, "1"));
    let rate = frames
        .trim()
        .parse::<f64>()
        .and_then(|frames| Ok(frames / seconds.trim().parse::<f64>()?));
    rate.ok()
        .filter(|rate| (0.001..=1000.0).contains(rate))
        .ok_or("give 0.001 to 1000 frames a second, such as 5 or 1/60")
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    text.trim()
        .parse()
        .ok()
        .filter(|&seconds| seconds > 0.0)
        .ok_or("give a number of seconds above 0")
}

/// What a command was given.
pub enum Footage {
    Image(Image),
    Video(Box<Clip>),
}

/// A video whose first frame could be read.
pub struct Clip {
    pub first: Frame,
    rest: Box<dyn Iterator<Item = Result<Frame>> + Send>,
    name: String,
    /// The frames a second of the annotated video.
    rate: f64,
    seconds: Option<f64>,
    overlay: Option<(Output, VideoFormat)>,
}

impl VideoOptions {
    /// Tells an image from a video by its contents.
    pub fn open(&self, path: &Path, read: ReadArgs) -> Result<Footage> {
        let Self { fps, max_seconds } = *self;
        match read.open(path) {
            Ok(image) => {
                let are_unset = fps.or(max_seconds).is_none();
                ensure!(
                    are_unset,
                    "{} is an image, and --fps and --max-seconds are for videos",
                    path.display()
                );
                return Ok(Footage::Image(image));
            }
            Err(error) if matches!(error.downcast_ref(), Some(ImageError::UnknownKind)) => {}
            Err(error) => return Err(error),
        }
        let open = || {
            let video = Video::open(path)?;
            let ReadOptions {
                exif, range, bands, ..
            } = read.options();
            ensure!(
                range.is_none() && bands.is_none(),
                "it is a video, and --range and --bands are for images"
            );
            let mut rest = video.frames(FrameOptions {
                fps,
                max_seconds,
                as_stored: exif == Exif::Ignore,
            })?;
            let first = rest.next().context("the video has no frames")??;
            let seconds = video
                .seconds
                .into_iter()
                .chain(max_seconds)
                .reduce(f64::min);
            let rate = fps.map_or(video.rate, |fps| fps.min(video.rate));
            let clip = Clip::new(path, first, rest.map(|frame| Ok(frame?)), rate, seconds);
            anyhow::Ok(Footage::Video(Box::new(clip)))
        };
        open().with_context(|| format!("cannot read {}", path.display()))
    }
}

/// What a command makes of one frame.
pub struct Annotated<J> {
    pub json: J,
    /// Needed only if it was asked for.
    pub picture: Option<Image>,
    pub found: usize,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
struct Line<J> {
    frame: usize,
    seconds: f64,
    #[serde(flatten)]
    json: J,
}

/// A run that ended early, and kept the frames that were done.
#[derive(Debug)]
pub struct CutShort {
    message: String,
    pub exit_status: u8,
}

impl fmt::Display for CutShort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Clip {
    /// The frames of `path`, which are shown `rate` a second for so many `seconds`.
    pub fn new(
        path: &Path,
        first: Frame,
        rest: impl Iterator<Item = Result<Frame>> + Send + 'static,
        rate: f64,
        seconds: Option<f64>,
    ) -> Self {
        Self {
            first,
            rest: Box::new(rest),
            name: path.display().to_string(),
            rate,
            seconds,
            overlay: None,
        }
    }

    /// All its frames, which can be had once.
    pub fn frames(&mut self) -> impl Iterator<Item = Result<Frame>> + Send + use<> {
        let rest = std::mem::replace(&mut self.rest, Box::new(std::iter::empty()));
        [Ok(self.first.clone())].into_iter().chain(rest)
    }

    /// Checks the files that the command was asked to write. None may be one of its `inputs`.
    pub fn plan_outputs(
        &mut self,
        overlay: Option<&Path>,
        dump: Option<&Path>,
        inputs: &[&Path],
    ) -> Result<()> {
        ensure!(
            dump.is_none(),
            "--dump is for one image, and {} is a video; leave it out",
            self.name
        );
        self.overlay = overlay
            .map(|path| Output::for_video(path, inputs))
            .transpose()?;
        Ok(())
    }

    /// `run` has a thread of its own. `finish` is told whether to draw. `noun` is what the model finds.
    pub fn annotate<R: Send + 'static, J: Serialize>(
        mut self,
        noun: &str,
        mut model: AnyModel,
        mut run: impl FnMut(&mut AnyModel, &Image, &Prepared) -> lensing::Result<R> + Send + 'static,
        mut finish: impl FnMut(&Image, About, R, bool) -> Result<Annotated<J>>,
    ) -> Result<()> {
        let device = model.device().name();
        let preparer = model.preparer();
        let prepare = move |frame: Result<Frame>| {
            frame.and_then(|frame| Ok((preparer.prepare(&frame.image)?, frame)))
        };
        let run = move |prepared: Result<(Prepared, Frame)>| {
            let (image, frame) = prepared?;
            anyhow::Ok((
                run(&mut model, &frame.image, &image)?,
                about(&model, &frame.image, frame.decoding),
                frame,
            ))
        };
        let mut pipeline = Pipeline::new(self.frames()).stage([prepare]).stage([run]);
        self.deliver(noun, &device, |is_interrupted, draw| {
            let Some((result, about, frame)) = pipeline.next_unless(is_interrupted)?.transpose()?
            else {
                return Ok(None);
            };
            Ok(Some((finish(&frame.image, about, result, draw)?, frame)))
        })
    }

    /// Prints and draws the frames that `next` gives. That is told how to notice Ctrl-C, and whether to draw.
    pub fn deliver<J: Serialize>(
        self,
        noun: &str,
        device: &str,
        mut next: impl FnMut(&dyn Fn() -> bool, bool) -> Result<Option<(Annotated<J>, Frame)>>,
    ) -> Result<()> {
        let Self {
            first,
            name,
            rate,
            seconds,
            overlay,
            ..
        } = self;
        let interrupted = interruption()?;
        let started = Instant::now();
        let origin = first.seconds;
        let is_interrupted = || interrupted.load(Ordering::Relaxed);
        let size = format!("{}x{}", first.image.width(), first.image.height());
        let mut overlay = overlay.map(|(output, format)| Overlay {
            output,
            format,
            rate,
            begun: None,
        });
        let bar = bar(seconds);
        let mut frames = 0;
        let mut found = 0;
        let mut latest = origin;
        let mut warned = Vec::new();
        let mut annotate_all = || {
            while let Some((annotated, frame)) = next(&is_interrupted, overlay.is_some())? {
                if let Some((overlay, picture)) = overlay.as_mut().zip(annotated.picture) {
                    overlay.add(picture, frame.seconds)?;
                }
                let line = serde_json::to_string(&Line {
                    frame: frames,
                    seconds: frame.seconds,
                    json: annotated.json,
                })?;
                bar.suspend(|| print(&line))?;
                let damage = frame
                    .damage
                    .map(|cause| format!("ffmpeg meets damage here or a little later ({cause})"));
                for warning in annotated.warnings.into_iter().chain(damage) {
                    if !warned.contains(&warning) {
                        bar.suspend(|| {
                            tell(&format!(
                                "warning: first at {:.2} s, {warning}",
                                frame.seconds
                            ))
                        });
                        warned.push(warning);
                    }
                }
                frames += 1;
                found += annotated.found;
                latest = frame.seconds;
                bar.set_position(((latest - origin + rate.recip()) * 1000.0) as u64);
                bar.set_message(format!(
                    "{}, {}",
                    counted(frames, "frame"),
                    counted(found, noun)
                ));
            }
            anyhow::Ok(())
        };
        let outcome = annotate_all();
        drop(bar);

        let was_asked = overlay.is_some();
        let saved = overlay.map_or(Ok(None), Overlay::save);
        let done = counted(frames, "frame");
        let spent = started.elapsed().as_secs_f64();
        if frames > 0 {
            let whereabouts = match &saved {
                Ok(Some(path)) => format!("; the annotated video is {path}"),
                _ if was_asked => String::new(),
                _ => "; --overlay OUT.mp4 would draw them".into(),
            };
            let found = counted(found, noun);
            let speed = frames as f64 / spent;
            let work = format!(
                "{done} of {size}, up to {latest:.2} s, in {spent:.1} s on {device} ({speed:.2} a second)"
            );
            tell(&format!("{work}: {found}{whereabouts}"));
        }
        let (cause, exit_status) = match (outcome, saved) {
            (_, Err(error)) => (error, 1),
            _ if is_interrupted() => (anyhow!("interrupted"), INTERRUPTED),
            (Ok(()), _) => return Ok(()),
            // Without a video to complete, a reader such as `head` may leave when it likes.
            (Err(error), _) if frames == 0 || (!was_asked && crate::is_broken_pipe(&error)) => {
                return Err(error);
            }
            (Err(error), _) => (error, Incomplete::EXIT_STATUS),
        };
        Err(anyhow!(CutShort {
            message: format!("{name}: {cause:#}; kept the results of {done}"),
            exit_status
        }))
    }
}

/// As shells report a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// A flag that is set by the first Ctrl-C or SIGTERM. A second one ends the process.
fn interruption() -> Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, flag.clone())?;
    }
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    // `exit` waits for a card's replay, and a handler may not call it.
    std::thread::spawn(move || {
        signals.forever().nth(1);
        std::process::exit(INTERRUPTED.into())
    });
    Ok(flag)
}

/// Counts the video's milliseconds, since few files state their number of frames.
fn bar(seconds: Option<f64>) -> ProgressBar {
    let (bar, template) = match seconds {
        Some(seconds) => (
            ProgressBar::new((seconds * 1000.0) as u64),
            "{msg:28} {bar:24} {percent:>3}% in {elapsed}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{msg:28} {spinner} {elapsed}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = bar
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
        .with_message("the first frame");
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// The annotated video. It takes its name once it is playable, and is not begun without a frame.
struct Overlay {
    output: Output,
    format: VideoFormat,
    rate: f64,
    begun: Option<(VideoWriter, NamedTempFile)>,
}

impl Overlay {
    fn add(&mut self, picture: Image, seconds: f64) -> Result<()> {
        let add = || {
            if let Some((writer, _)) = &mut self.begun {
                return anyhow::Ok(writer.add(picture, seconds)?);
            }
            let draft = self.output.draft()?;
            self.begun = Some((
                VideoWriter::start(draft.path(), self.format, self.rate, picture, seconds)?,
                draft,
            ));
            Ok(())
        };
        add().with_context(|| self.output.failure())
    }

    /// Gives the file's name, if there is one.
    fn save(self) -> Result<Option<String>> {
        let Some((writer, draft)) = self.begun else {
            return Ok(None);
        };
        writer
            .finish()
            .map_err(anyhow::Error::from)
            .and_then(|()| Ok(self.output.keep(draft)?))
            .with_context(|| self.output.failure())?;
        Ok(Some(self.output.path.display().to_string()))
    }
}
