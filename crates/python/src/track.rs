//! One video under way.

use lensing::Clicks;
use lensing::graph::Stages;
use lensing::model::Point;
use lensing::track::{HoldBack, ObjectPrompt, Step, Targets, Tracking};
use pyo3::prelude::*;

use crate::calls::{Shared, wait_for};
use crate::image::Image;
use crate::model::Model;

/// An object's id, its points with whether each is positive, and its box.
type Marks = (u32, Vec<([f32; 2], bool)>, Option<[f32; 4]>);

/// One frame's objects.
#[derive(IntoPyObject)]
pub struct Tracked {
    frame: usize,
    ids: Vec<u32>,
    /// The place of each one's phrase, or 0.
    classes: Vec<usize>,
    scores: Vec<f32>,
    boxes: Vec<[f32; 4]>,
    /// In COCO's compressed runs.
    masks: Vec<String>,
    removed: Vec<u32>,
    omitted: usize,
}

impl Tracked {
    fn new(step: Step) -> Self {
        let tracked = step.finish();
        let objects = || tracked.objects.iter();
        Self {
            frame: tracked.frame,
            ids: objects().map(|object| object.id).collect(),
            classes: objects().map(|object| object.phrase.unwrap_or(0)).collect(),
            scores: objects().map(|object| object.score).collect(),
            boxes: objects().map(|object| object.box_xyxy).collect(),
            masks: objects()
                .map(|object| object.mask.to_compressed_rle())
                .collect(),
            removed: tracked.removed,
            omitted: tracked.omitted,
        }
    }
}

#[pyclass(frozen, module = "lensing._native")]
pub struct Video {
    model: Py<Model>,
    tracking: Shared<Tracking>,
    /// It has its own lock, so that its frames can be had after Ctrl-C, while the device is still busy.
    hold_back: Shared<HoldBack>,
}

#[pymethods]
impl Video {
    #[new]
    fn new(
        py: Python<'_>,
        model: Py<Model>,
        phrases: Vec<String>,
        frames: Option<usize>,
        holds_back: bool,
    ) -> PyResult<Self> {
        let mut targets = Targets::phrases(phrases);
        targets.frames = frames;
        let tracking = model.get().run(py, &[], move |model, _, _| {
            Tracking::new(model.lock(0).tracker()?, &targets)
        })?;
        let hold_back = if holds_back {
            tracking.hold_back()
        } else {
            HoldBack::default()
        };
        Ok(Self {
            model,
            tracking: Shared::new(tracking),
            hold_back: Shared::new(hold_back),
        })
    }

    /// Takes a frame, and gives the oldest that is not held back.
    fn step(&self, image: Bound<'_, Image>, objects: Vec<Marks>) -> PyResult<Option<Tracked>> {
        let prompt = |(id, points, box_xyxy): Marks| {
            let mut clicks = Clicks::new();
            clicks.points.extend(
                points
                    .into_iter()
                    .map(|(xy, positive)| Point { xy, positive }),
            );
            clicks.box_xyxy = box_xyxy;
            ObjectPrompt { id, clicks }
        };
        let prompts: Vec<_> = objects.into_iter().map(prompt).collect();
        let (py, tracking, hold_back) = (image.py(), self.tracking.clone(), self.hold_back.clone());
        let step = self
            .model
            .get()
            .run(py, &[image], move |model, images, _| {
                tracking.lock().advance(
                    model.lock(0).tracker()?,
                    &images[0],
                    &prompts,
                    Stages::Skip,
                )
            })?;
        Ok(py.detach(move || hold_back.lock().push(step).map(Tracked::new)))
    }

    /// The oldest frame that is held back.
    fn pop(&self, py: Python<'_>) -> Option<Tracked> {
        py.detach(|| self.hold_back.lock().pop().map(Tracked::new))
    }

    fn forget(&self, py: Python<'_>, id: u32) -> PyResult<()> {
        let tracking = self.tracking.clone();
        wait_for(py, move |_| {
            tracking.lock().forget(id);
            Ok(())
        })
    }
}
