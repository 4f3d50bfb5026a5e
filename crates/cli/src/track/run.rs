//! The passes over a video: back from the prompts if that was asked for, and then from its start to its end.

use std::cell::Cell;
use std::collections::{HashSet, VecDeque};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish};
use lensing::graph::Stages;
use lensing::model::{NamedStages, Prepared};
use lensing::report::{MaskFormat, TracksReport};
use lensing::track::{Step, Targets, TrackedObject, Tracking};
use lensing::{AnyModel, Pipeline};
use lensing_dataset::label::TrackExports;
use lensing_media::video::Frame;

use super::prompts::Script;
use super::source::Kept;
use crate::dump;
use crate::output::Output;
use crate::video::{Annotated, Clip};

/// Each takes megabytes, and all are held until the end.
const MAX_DUMPED_FRAMES: usize = 32;

/// For each frame up to `latest_start`, the objects whose first prompt, in `starts`, comes later.
pub fn follow_backwards(
    model: &mut AnyModel,
    targets: &Targets,
    starts: &Script,
    frames: &Kept,
    latest_start: Option<usize>,
) -> Result<VecDeque<Vec<TrackedObject>>> {
    let mut earlier = VecDeque::new();
    let Some(last) = latest_start else {
        return Ok(earlier);
    };
    let mut tracking = Tracking::new(model.tracker()?, targets)?;
    let preparer = model.preparer();
    let bar = ProgressBar::new(last as u64 + 1).with_finish(ProgressFinish::AndClear);
    for frame in bar.wrap_iter((0..=last).rev()) {
        let (image, prompts) = (preparer.prepare(&frames.frame(frame)?)?, starts.on(frame));
        let mut objects = tracking
            .advance(model.tracker()?, &image, prompts, Stages::Skip)?
            .finish()
            .objects;
        objects.retain(|object| prompts.iter().all(|prompt| prompt.id != object.id));
        earlier.push_front(objects);
    }
    Ok(earlier)
}

pub struct Run {
    pub targets: Targets,
    pub script: Script,
    /// What [`follow_backwards`] gave.
    pub earlier: VecDeque<Vec<TrackedObject>>,
    pub mask_format: MaskFormat,
    pub exports: Option<TrackExports>,
    pub dump: Option<Output>,
}

impl Run {
    /// However it ends, every frame that the device has done is printed, drawn and exported.
    pub fn follow(self, mut model: AnyModel, mut clip: Clip) -> Result<()> {
        let Self {
            targets,
            script,
            mut earlier,
            mask_format,
            mut exports,
            dump,
        } = self;
        let mut tracking = Tracking::new(model.tracker()?, &targets)?;
        let mut hold_back = tracking.hold_back();
        let is_sam2 = model.tracker()?.rules().association.is_none();
        let (device, preparer) = (model.device().name(), model.preparer());

        let prepare = move |frame: Result<Frame>| {
            frame.and_then(|frame| Ok((preparer.prepare(&frame.image)?, frame)))
        };
        let mut frames_to_dump = if dump.is_some() { MAX_DUMPED_FRAMES } else { 0 };
        let mut number = 0;
        let run = move |prepared: Result<(Prepared, Frame)>| -> Result<(Step, Frame)> {
            let (image, frame) = prepared?;
            let stages = if frames_to_dump > 0 {
                Stages::Keep
            } else {
                Stages::Skip
            };
            let step = tracking.advance(model.tracker()?, &image, script.on(number), stages)?;
            frames_to_dump = frames_to_dump.saturating_sub(tracking.ids().len().min(1));
            number += 1;
            Ok((step, frame))
        };
        let mut pipeline = Pipeline::new(clip.frames()).stage([prepare]).stage([run]);

        let (mut held, mut ending) = (VecDeque::new(), None);
        let (mut seen, mut stages) = (HashSet::new(), NamedStages::new());
        // After Ctrl-C, up to two finished frames may be on their way here.
        let last_looks = Cell::new(2_u8);
        let outcome = clip.deliver("object", &device, |is_interrupted, draw| {
            let step = loop {
                if ending.is_some() {
                    match hold_back.pop() {
                        Some(step) => break step,
                        None => return ending.take().transpose().map(|_| None),
                    }
                }
                let is_over = || {
                    is_interrupted() && last_looks.replace(last_looks.get().saturating_sub(1)) == 0
                };
                let next = pipeline.next_unless(is_over).map_err(Into::into);
                match next.and_then(Option::transpose) {
                    Ok(Some((step, frame))) => {
                        held.push_back(frame);
                        if let Some(step) = hold_back.push(step) {
                            break step;
                        }
                    }
                    last => ending = Some(last.map(drop)),
                }
            };
            let frame = held.pop_front().expect("each step has its frame");
            let mut tracked = step.finish();
            tracked
                .objects
                .extend(earlier.pop_front().unwrap_or_default());
            tracked.objects.sort_by_key(|object| object.id);
            let number = tracked.frame;
            stages.extend(
                tracked
                    .stages
                    .drain(..)
                    .map(|(name, stage)| (format!("f{number}.{name}"), stage)),
            );
            if let Some(exports) = &mut exports {
                exports.add(&frame.image, &tracked)?;
            }
            let json = TracksReport::new(&tracked, &targets.phrases, mask_format)?;
            let annotated = Annotated {
                picture: draw.then(|| tracked.overlay(&frame.image, &targets.phrases)),
                found: tracked
                    .objects
                    .iter()
                    .filter(|object| seen.insert(object.id))
                    .count(),
                warnings: json.warning().into_iter().collect(),
                json,
            };
            Ok(Some((annotated, frame)))
        });
        let has_files = exports.is_some() || dump.is_some();
        let exported = exports.map_or(Ok(()), TrackExports::finish);
        let dumped = dump.map_or(Ok(()), |output| {
            output.write(&dump::track_stages(&stages, is_sam2)?)
        });
        // A reader such as `head` may leave when it likes, but then the files lack frames.
        let outcome = outcome.map_err(|error| match has_files && crate::is_broken_pipe(&error) {
            true => anyhow::anyhow!("{error:#}; the files have only the frames so far"),
            false => error,
        });
        exported.and(dumped).and(outcome)
    }
}
