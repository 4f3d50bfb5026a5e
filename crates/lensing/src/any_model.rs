//! Whichever model a name stands for.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::path::Path;

use lensing_graph::{Plan, Stages};
use lensing_model::locate::{Question, Task};
use lensing_model::{Model, NamedStages, Prepared, Search, TaskKind, WithMasks};

use crate::{Clicks, Device, Error, Image, Prompt, Result, registry};

/// Any [`Model`] on a device. It is asked for a task, such as by [`Model::detector`], and not for its kind.
pub struct AnyModel {
    model: Box<dyn Model>,
    device: Device,
    /// The image that [`AnyModel::prepare`] was given last.
    last: Option<(Image, Prepared)>,
}

impl AnyModel {
    /// Finds `model` and checks its tensors. The weights move to `device` when they are first needed.
    ///
    /// `model` is a Hub id with an optional `@revision`, a folder, a weights file, or the name of a built-in model.
    pub fn load(model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        Self::load_for(&[], model, device)
    }

    /// [`AnyModel::load`], which refuses a model that offers none of `tasks`, if it can before fetching its weights.
    pub fn load_for(tasks: &[TaskKind], model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let mut model = registry::load(model.as_ref(), tasks, device)?;
        let offers_any = tasks.iter().any(|task| task.check(&mut *model).is_ok());
        if !offers_any && let Some(first) = tasks.first() {
            first.check(&mut *model)?;
        }
        Ok(Self::new(model, device))
    }

    /// [`AnyModel::load_for`]; or, given `masks`, a model that detects or locates [`with_masks`](AnyModel::with_masks).
    pub fn load_with(
        tasks: &[TaskKind],
        model: &Path,
        masks: Option<&Path>,
        device: &Device,
    ) -> Result<Self> {
        let Some(masks) = masks else {
            return Self::load_for(tasks, model, device);
        };
        let tasks = if tasks.iter().any(|task| task.finds_boxes()) {
            tasks
        } else {
            &[TaskKind::Detect, TaskKind::Locate]
        };
        Self::load_for(tasks, model, device)?.with_masks(masks)
    }

    /// A model that was put on the [`backend`](Device::backend) of `device` by other means.
    pub fn new(model: Box<dyn Model>, device: &Device) -> Self {
        Self {
            model,
            device: device.clone(),
            last: None,
        }
    }

    /// Has `masks`, a model that segments by click, turn each box of this detector or locator into a mask.
    ///
    /// Together they also segment by phrase.
    pub fn with_masks(self, masks: impl AsRef<Path>) -> Result<Self> {
        let masker = Self::load_for(&[TaskKind::Click], masks, &self.device)?;
        Ok(Self::new(
            Box::new(WithMasks::new(self.model, masker.model)?),
            &self.device,
        ))
    }

    /// What it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The tasks that it offers, its main one first.
    pub fn tasks(&mut self) -> Vec<TaskKind> {
        TaskKind::ALL
            .into_iter()
            .filter(|task| task.check(&mut *self.model).is_ok())
            .collect()
    }

    /// Has `listener` told now and then which step is under way, in words for people, and what share of it is done.
    pub fn on_progress(&mut self, listener: impl FnMut(&str, f32) + Send + 'static) {
        self.model.set_listener(Box::new(listener));
    }

    /// What the device runs for a typical request, under the name of each capture.
    pub fn plans(&self) -> Result<Vec<(String, Plan)>> {
        self.workloads()?
            .into_iter()
            .map(|work| Ok((work.name, self.device.inspect(&work.graph)?)))
            .collect()
    }

    /// Makes `image` ready for a task, unless it was the last one.
    pub fn prepare(&mut self, image: &Image) -> Result<Prepared> {
        let prepared = match self.last.take() {
            Some((known, prepared)) if known == *image => prepared,
            _ => self.preparer().prepare(image)?,
        };
        self.last = Some((image.clone(), prepared.clone()));
        Ok(prepared)
    }

    /// Runs a model that embeds at `side` by `side` pixels from now on.
    pub fn set_size(&mut self, side: usize) -> Result<()> {
        self.last = None;
        let no_size = |_| Error::input("only a model that embeds takes --size; leave it out");
        self.embedder().map_err(no_size)?.set_size(side)
    }

    /// The stages of its main task for `image`, and for `phrases` if that takes any. A click is in the image's middle.
    pub fn stages(&mut self, image: &Image, phrases: &[String]) -> Result<NamedStages> {
        let prepared = [self.prepare(image)?];
        let keep = Stages::Keep;
        let [image] = &prepared;
        let task = *self
            .tasks()
            .first()
            .ok_or_else(|| Error::model("this model offers no task"))?;
        Ok(match (task, phrases) {
            (TaskKind::Classify, []) => self.classifier()?.classify(&prepared, keep)?[0]
                .stages()
                .to_vec(),
            (TaskKind::Embed, []) => self.embedder()?.embed(&prepared, keep)?[0]
                .stages()
                .to_vec(),
            (TaskKind::Click | TaskKind::Track, []) => {
                let click =
                    Clicks::new().at([image.width(), image.height()].map(|side| side as f32 / 2.0));
                self.click_segmenter()?
                    .click(image, &click, keep)?
                    .finish()
                    .stages()
                    .to_vec()
            }
            (TaskKind::Classify | TaskKind::Embed | TaskKind::Click | TaskKind::Track, _) => {
                return Err(Error::input(
                    "this model takes no prompt; leave out --prompt",
                ));
            }
            (_, []) => {
                return Err(Error::input(
                    "this model needs something to look for; give --prompt PHRASE",
                ));
            }
            (TaskKind::Segment, [phrase]) => {
                let mut answers =
                    self.phrase_segmenter()?
                        .segment_all(image, &[Prompt::new(phrase)], keep)?;
                answers.remove(0).finish().stages().to_vec()
            }
            (TaskKind::Segment, _) => {
                return Err(Error::input(
                    "this model is compared on one phrase; give --prompt once",
                ));
            }
            (TaskKind::Detect, _) => self
                .detector()?
                .detect(image, &Search::new(phrases), keep)?
                .finish()
                .stages()
                .to_vec(),
            (TaskKind::Locate, _) => {
                let question = Question::new(Task::Detect, phrases).max_new_tokens(1);
                self.locator()?
                    .answer(image, &question, keep)?
                    .finish()
                    .stages
            }
        })
    }
}

impl Deref for AnyModel {
    type Target = dyn Model;

    fn deref(&self) -> &Self::Target {
        &*self.model
    }
}

impl DerefMut for AnyModel {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut *self.model
    }
}

impl fmt::Debug for AnyModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AnyModel")
            .field("input_size", &self.input_size())
            .finish_non_exhaustive()
    }
}
