//! The models that a server holds on each of its devices, and which of them does each task.

use std::sync::Arc;

use lensing::model::{Preparer, TaskKind};
use lensing::{AnyModel, Device, Error, Result};

use crate::intake::ImageCache;
use crate::tasks::route;

/// Opens the device with this name again, and puts the models on it.
pub type Reopen = Arc<dyn Fn(&str) -> Result<Models> + Send + Sync>;

/// One device's models. The one that segments by phrase comes first.
pub struct Models(pub(crate) Vec<ServedModel>);

pub(crate) struct ServedModel {
    name: String,
    pub model: AnyModel,
    /// The tasks that it does for this server, its main one first.
    pub tasks: Vec<TaskKind>,
}

/// A model, as `/info` shows it.
#[derive(Clone, PartialEq, serde::Serialize)]
pub struct ModelInfo {
    pub name: String,
    pub route: &'static str,
    pub routes: Vec<&'static str>,
    pub weights: String,
}

/// What the host's threads need of a model, which itself stays on its device's thread.
pub struct HostModel {
    pub tasks: Vec<TaskKind>,
    pub input_size: Option<lensing::graph::Grid>,
    /// The default threshold, if the model segments by phrase.
    pub threshold: Option<f32>,
    /// The most instances that one pass can find of a phrase, if it has such a limit.
    pub queries: Option<usize>,
    pub preparer: Preparer,
    pub cache: ImageCache,
}

impl HostModel {
    /// One for each of `models`, in their order, on a server with this many `devices`.
    pub fn all(models: &mut Models, devices: usize) -> Vec<Self> {
        let describe = |ServedModel { model, tasks, .. }: &mut ServedModel| Self {
            tasks: tasks.clone(),
            input_size: model.input_size(),
            threshold: model
                .phrase_segmenter()
                .ok()
                .map(|model| model.default_threshold()),
            queries: model
                .phrase_segmenter()
                .ok()
                .and_then(|model| model.queries()),
            preparer: model.preparer(),
            cache: ImageCache::new(devices),
        };
        models.0.iter_mut().map(describe).collect()
    }
}

impl Models {
    /// Each of `models`, with the name that the user gave it, does its main task, and any other that none has as its main.
    ///
    /// # Panics
    /// If there is none.
    pub fn new(models: Vec<(String, AnyModel)>) -> Result<Self> {
        assert!(!models.is_empty(), "a server needs a model");
        let mut served: Vec<ServedModel> = Vec::new();
        for (name, mut model) in models {
            let main = model.tasks()[0];
            if let Some(other) = served.iter().find(|other| other.tasks == [main]) {
                let verb = main.verb();
                let other = &other.name;
                return Err(Error::input(format!(
                    "a server holds at most one model to {verb}, so not both {other:?} and {name:?}"
                )));
            }
            served.push(ServedModel {
                name,
                model,
                tasks: vec![main],
            });
        }
        for place in 0..served.len() {
            for task in served[place].model.tasks() {
                if served.iter().all(|other| !other.tasks.contains(&task)) {
                    served[place].tasks.push(task);
                }
            }
        }
        served.sort_by_key(|served| !served.tasks.contains(&TaskKind::Segment));
        Ok(Self(served))
    }

    pub(crate) fn device(&self) -> &Device {
        self.0[0].model.device()
    }

    pub(crate) fn warm_up(&mut self) -> Result<()> {
        self.0
            .iter_mut()
            .try_for_each(|served| served.model.warm_up())
    }

    /// This is slow, since a fingerprint reads all the weights.
    pub(crate) fn identities(&self) -> Vec<ModelInfo> {
        let identity = |ServedModel { name, model, tasks }: &ServedModel| ModelInfo {
            name: name.clone(),
            route: route(tasks[0]),
            routes: tasks.iter().copied().map(route).collect(),
            weights: model.fingerprint(),
        };
        self.0.iter().map(identity).collect()
    }

    pub(crate) fn on_progress(&mut self, listener: impl FnMut(&str, f32) + Clone + Send + 'static) {
        for served in &mut self.0 {
            served.model.on_progress(listener.clone());
        }
    }
}
