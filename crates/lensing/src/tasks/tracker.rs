//! Masks with ids that last through a video.

use std::fmt;
use std::path::Path;

use lensing_graph::Stages;
use lensing_model::TaskKind;
use lensing_track::{HoldBack, ObjectPrompt, Step, Targets, TrackedFrame, Tracking};

use crate::{AnyModel, Device, Image, Result, default_model};

/// A model on a device that follows objects through videos.
///
/// ```
/// use lensing::track::{ObjectPrompt, Targets};
/// use lensing::{Clicks, Device, Image, Precision, Tracker};
///
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/track/street")).unwrap();
/// let mut model = Tracker::load("mini", &Device::open("cpu", Precision::Exact)?)?;
/// let mut video = model.begin(&Targets::clicked())?;
/// let car = ObjectPrompt { id: 7, clicks: Clicks::new().at([138.0, 260.0]) };
/// video.step(&Image::open("00.png")?, &[car])?;
/// let next = video.step(&Image::open("01.png")?, &[])?;
/// assert_eq!(next.objects[0].id, 7);
/// # Ok::<(), lensing::Error>(())
/// ```
#[derive(Debug)]
pub struct Tracker(pub(super) AnyModel);

/// One video that a [`Tracker`] is taking frame by frame.
pub struct TrackedVideo<'a> {
    model: &'a mut AnyModel,
    tracking: Tracking,
}

impl Tracker {
    /// Open weights that take clicks and boxes. Phrases need SAM 3.
    pub const DEFAULT_MODEL: &str = default_model(TaskKind::Track);

    /// Finds `model`, as [`Segmenter::load`](crate::Segmenter::load) does, and checks its tensors.
    pub fn load(model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        AnyModel::load_for(&[TaskKind::Track], model, device).map(Self)
    }

    /// Begins a video. To track backwards, give it the frames in reverse.
    pub fn begin(&mut self, targets: &Targets) -> Result<TrackedVideo<'_>> {
        let tracking = Tracking::new(self.0.tracker()?, targets)?;
        Ok(TrackedVideo {
            model: &mut self.0,
            tracking,
        })
    }
}

impl TrackedVideo<'_> {
    /// The objects on the next frame, after any `prompts` on it. A phrase's may include some that later prove mistakes.
    pub fn step(&mut self, image: &Image, prompts: &[ObjectPrompt]) -> Result<TrackedFrame> {
        self.advance(image, prompts, Stages::Skip).map(Step::finish)
    }

    /// The device's part of [`TrackedVideo::step`], whose result can go through a [`HoldBack`].
    pub fn advance(
        &mut self,
        image: &Image,
        prompts: &[ObjectPrompt],
        stages: Stages,
    ) -> Result<Step> {
        let image = self.model.preparer().prepare(image)?;
        self.tracking
            .advance(self.model.tracker()?, &image, prompts, stages)
    }

    /// The queue that leaves out those mistakes, by answering each frame some frames late.
    pub fn hold_back(&self) -> HoldBack {
        self.tracking.hold_back()
    }

    /// Stops following an object, and frees its bank.
    pub fn forget(&mut self, id: u32) {
        self.tracking.forget(id);
    }
}

impl fmt::Debug for TrackedVideo<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TrackedVideo")
            .field("ids", &self.tracking.ids())
            .finish_non_exhaustive()
    }
}
