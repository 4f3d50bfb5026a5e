//! The backend's side that touches a card: uploading what the compiler made, and replaying it.

mod capture;
mod disk_cache;
mod guard;
mod repeats;
mod resident;
mod upload;
mod vetting;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lensing_graph::ir::Signature;
use lensing_graph::{Backend, Capture, Graph, Stages};
use lensing_runtime::Device;

use self::capture::TensixCapture;
use self::disk_cache::DiskCache;
use self::resident::Resident;
pub use self::vetting::vet;
use crate::{Options, Target, compile};

/// Runs graphs on a device's Tensix cores.
#[derive(Clone)]
pub struct Tensix {
    device: Device,
    target: Target,
    resident: Arc<Mutex<Resident>>,
}

impl Tensix {
    /// A backend on `device`.
    pub fn new(device: Device, options: Options) -> Self {
        Self {
            target: Target::of(&device, options),
            resident: Arc::new(Mutex::new(Resident::new(device.clone()))),
            device,
        }
    }

    /// A backend whose captures can only be timed. They have the same commands, but no weight is made or uploaded.
    pub fn timing_only(device: Device, options: Options) -> Self {
        let backend = Self::new(device, options);
        backend.lock().timing_only = true;
        backend
    }

    /// Whether a timed run gives a launch the time of an earlier one that does the same work, and does not run it.
    pub fn skip_repeats(&self, skips: bool) {
        self.lock().skips_repeats = skips;
    }

    /// Sets [`Options::redo_period`] for later captures.
    pub fn redo_every(&mut self, period: u32) {
        self.target.options.redo_period = period;
    }

    /// Keeps packed weights in `folder`, for later processes.
    #[must_use]
    pub fn cached_in(self, folder: Option<PathBuf>) -> Self {
        self.lock().disk = DiskCache::new(folder);
        self
    }

    fn capture_with(
        &self,
        graph: &Graph,
        stages: Stages,
        has_load_macro: bool,
    ) -> lensing_graph::Result<Box<dyn Capture>> {
        let signature = Signature::new(graph, stages)?;
        let compiled = compile(
            graph,
            stages,
            Target {
                has_load_macro,
                ..self.target
            },
        )?;
        Ok(Box::new(TensixCapture::new(self, signature, compiled)?))
    }

    /// Whoever holds this has the device to itself.
    fn lock(&self) -> MutexGuard<'_, Resident> {
        self.resident.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backend for Tensix {
    fn name(&self) -> String {
        self.device.name().into()
    }

    fn capture(&self, graph: &Graph, stages: Stages) -> lensing_graph::Result<Box<dyn Capture>> {
        let has_load_macro = match self.device.uses_load_macros() {
            Some(settled) => settled,
            None => vet(&self.device)?.is_empty(),
        };
        self.capture_with(graph, stages, has_load_macro)
    }
}
