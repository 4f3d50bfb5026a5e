//! The models that a server holds on each of its devices.

use std::sync::Arc;

use lensing::{Locator, Result, Sam3};

/// Opens the device with this name again, and puts the models on it.
pub type Reopen = Arc<dyn Fn(&str) -> Result<Models> + Send + Sync>;

/// One device's models, each with the name that the user gave it. At least one is there.
pub struct Models {
    /// For `/predict`.
    pub segmenter: Option<(String, Sam3)>,
    /// For `/locate`.
    pub locator: Option<(String, Locator)>,
}

/// A model, as `/info` shows it.
#[derive(Clone, PartialEq, Eq, serde::Serialize)]
pub struct Identity {
    pub name: String,
    pub route: &'static str,
    pub weights: String,
}

impl Models {
    pub(crate) fn warm_up(&mut self) -> Result<()> {
        self.segmenter.iter_mut().try_for_each(|(_, model)| model.warm_up())?;
        self.locator.iter_mut().try_for_each(|(_, model)| model.warm_up())
    }

    /// SAM 3 comes first. It reads all the weights.
    pub(crate) fn identities(&self) -> Vec<Identity> {
        let identity = |name: &String, route, weights| Identity { name: name.clone(), route, weights };
        let segmenter = self.segmenter.iter().map(|(name, model)| identity(name, "/predict", model.fingerprint()));
        let locator = self.locator.iter().map(|(name, model)| identity(name, "/locate", model.fingerprint()));
        segmenter.chain(locator).collect()
    }

    pub(crate) fn on_progress(&mut self, listener: impl FnMut(&str, f32) + Clone + Send + 'static) {
        self.segmenter.iter_mut().for_each(|(_, model)| model.on_progress(listener.clone()));
        self.locator.iter_mut().for_each(|(_, model)| model.on_progress(listener.clone()));
    }
}
