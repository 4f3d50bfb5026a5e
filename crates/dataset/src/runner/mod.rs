//! What runs the model on many images: this process's devices, or a server.

mod local;
mod remote;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use lensing::{AnyModel, ReadOptions, Tiling};

use crate::stamp::FileStamp;
use crate::{ImageResults, Watcher};
pub use remote::Remote;

/// Which weights answer.
pub struct ModelId {
    /// The model's name, as the user gave it.
    pub name: String,
    /// A hash of the weights.
    pub weights: String,
    /// The most instances that one pass can find of a phrase, if it has such a limit.
    pub queries: Option<usize>,
}

/// What holds for every image of a run.
#[derive(Clone, Copy)]
pub struct RunOptions {
    /// Every instance that scores above this is wanted.
    pub floor: f32,
    /// How images are read.
    pub options: ReadOptions,
    /// How they are cut into tiles.
    pub tiling: Tiling,
}

/// One image, and what to look for in it.
pub struct ImageQuery {
    /// Its file.
    pub path: PathBuf,
    /// There is at least one phrase, and no two are the same.
    pub phrases: Arc<[String]>,
}

/// What was found in an image, or why it cannot be read.
pub type Outcome = Result<(FileStamp, ImageResults), String>;

/// What runs the model.
pub enum ModelRunner {
    /// Devices of this process, each with a model that segments by phrase.
    Devices(Vec<AnyModel>),
    /// Another process.
    Remote(Remote),
}

impl ModelRunner {
    /// Gives `receive` each image's place in `queries` and its outcome, in any order. The first error ends the run.
    pub fn answer(
        self,
        run: RunOptions,
        queries: Vec<ImageQuery>,
        watcher: &dyn Watcher,
        mut receive: impl FnMut(usize, Outcome) -> Result<()>,
    ) -> Result<()> {
        watcher.begin("running the model", queries.len());
        let receive = |place, outcome: Outcome| {
            // An image that is read advances phrase by phrase.
            if outcome.is_err() {
                watcher.advance(1.0);
            }
            receive(place, outcome)
        };
        match self {
            Self::Devices(models) => local::answer(models, run, queries, watcher, receive),
            Self::Remote(server) => server.answer_all(run, &queries, watcher, receive),
        }
    }
}

/// What `read` makes of a file, with the file's stamp, or why that failed.
fn read_stamped<T>(
    path: &Path,
    read: impl FnOnce() -> Result<T>,
) -> Result<(FileStamp, T), String> {
    let attempt = || {
        let before = path.metadata()?;
        let contents = read()?;
        let stamp = FileStamp::of(path)?;
        ensure!(
            stamp.agrees_with(&before),
            "it changed while it was being read; run again"
        );
        Ok((stamp, contents))
    };
    attempt().map_err(|error| error.to_string())
}
