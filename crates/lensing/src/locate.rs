//! LocateAnything's questions and answers. [`Locator`] answers them.
//!
//! ```
//! use lensing::locate::{Question, Task};
//! use lensing::{Device, Image, Locator, Precision};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/locate")).unwrap();
//! let mut model = Locator::load("tiny", &Device::open("cpu", Precision::Exact)?)?;
//! let question = Question::new(Task::Detect, ["car", "person", "house"]).greedy();
//! let answer = model.locate(&Image::open("cases/a.png")?, &question)?;
//! for found in &answer.boxes {
//!     println!("{} at {:?}", found.label, found.box_xyxy);
//! }
//! # assert_eq!(answer.boxes.len(), 3);
//! # Ok::<(), lensing::Error>(())
//! ```

use std::fmt;
use std::path::Path;
use std::time::Duration;

use lensing_graph::{Plan, Stages};
use lensing_imaging::Annotation;
pub use lensing_model_locate::{Answer, LocatedBox, LocatedPoint, Mode, Question, Task, Timing};
use lensing_model_locate::{Config, Parts, Tokenizer};
#[doc(hidden)]
pub use lensing_model_locate::{Prepared, Preparer, TypicalRun};
use serde::Serialize;

use crate::pretrained::PREPROCESSOR;
use crate::report::in_ms;
use crate::{Device, Image, Pretrained, Result};

/// LocateAnything on a device: finds objects, text and the elements of a screen, as boxes or points.
///
/// It remembers the last image's features, so a further question about it skips the vision tower.
pub struct Locator(lensing_model_locate::Locator);

impl Locator {
    /// NVIDIA's weights on the Hub. Their licence allows no commercial use.
    pub const DEFAULT_MODEL: &str = "nvidia/LocateAnything-3B";
    #[doc(hidden)]
    pub const SYNTHETIC: &str = "synthetic-locate";
    /// The `model_type` in its `config.json`.
    #[doc(hidden)]
    pub const MODEL_TYPE: &str = Config::MODEL_TYPE;

    /// Finds `model` and checks its tensors. The weights move to `device` when the first question needs them.
    ///
    /// `model` is a Hub id with an optional `@revision`, a folder in the Hub's layout, or `synthetic-locate`, the
    /// full-size network with generated weights.
    pub fn load(model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        if model.as_ref() == Path::new(Self::SYNTHETIC) {
            return Self::new(Parts::synthetic(), device);
        }
        let files = Pretrained::open(model)?;
        let (config, tokenizer) = read_all_but_weights(&files)?;
        Self::new(Parts::new(config, tokenizer, files.checkpoint()?), device)
    }

    /// The network that the folder `model` describes, with generated weights.
    #[doc(hidden)]
    pub fn generate(model: impl AsRef<Path>, device: &Device) -> Result<Self> {
        let (config, tokenizer) = read_all_but_weights(&Pretrained::open(model)?)?;
        Self::new(Parts::generated(config, tokenizer), device)
    }

    fn new(parts: Parts, device: &Device) -> Result<Self> {
        Ok(Self(lensing_model_locate::Locator::new(parts, device.backend.clone())?))
    }

    /// Answers `question` about `image`, whose transparent parts are seen as white.
    pub fn locate(&mut self, image: &Image, question: &Question) -> Result<Answer> {
        self.answer(image, question, Stages::Skip)
    }

    /// Gives the very result of [`Locator::locate`], with its [`stages`](Answer::stages) filled in.
    pub fn locate_with_stages(&mut self, image: &Image, question: &Question) -> Result<Answer> {
        self.answer(image, question, Stages::Keep)
    }

    fn answer(&mut self, image: &Image, question: &Question, stages: Stages) -> Result<Answer> {
        let prepared = self.preparer().prepare(image)?;
        let mut answer = self.0.run(&prepared, question, stages, &|| true)?.expect("it was wanted throughout");
        answer.timing.preprocess += prepared.spent();
        Ok(answer)
    }

    /// What makes images ready for [`Locator::run`], on any thread.
    #[doc(hidden)]
    pub fn preparer(&self) -> Preparer {
        self.0.preparer()
    }

    /// The part of [`Locator::locate`] that needs the device. None if `is_wanted`, asked before each pass, says no.
    #[doc(hidden)]
    pub fn run(
        &mut self,
        image: &Prepared,
        question: &Question,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<Answer>> {
        Ok(self.0.run(image, question, Stages::Skip, is_wanted)?)
    }

    /// All that the model reads before it answers.
    #[doc(hidden)]
    pub fn prompt_ids(&self, image: &Image, question: &Question) -> Result<Vec<u32>> {
        Ok(self.0.prompt_ids(&self.preparer().prepare(image)?, question)?)
    }

    /// Moves the weights to the device now, so that no question has to wait for that.
    pub fn warm_up(&mut self) -> Result<()> {
        Ok(self.0.warm_up()?)
    }

    /// A hash of the weights, the config and the tokens, wherever their files lie. It reads all the weights.
    #[doc(hidden)]
    pub fn fingerprint(&self) -> String {
        self.0.fingerprint()
    }

    /// What the device runs for an image of 1120x840 and a short question, under the name of each capture.
    pub fn plans(&mut self) -> Result<Vec<(String, Plan)>> {
        Ok(self.0.plans()?)
    }

    /// The graphs of those plans, with inputs on which to time them.
    #[doc(hidden)]
    pub fn typical_runs(&mut self) -> Result<Vec<TypicalRun>> {
        Ok(self.0.typical_runs()?)
    }

    /// Has `listener` told now and then which step is under way, in words for people, and what share of it is done.
    pub fn on_progress(&mut self, listener: impl FnMut(&str, f32) + Send + 'static) {
        self.0.on_progress(listener);
    }
}

impl fmt::Debug for Locator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locator").finish_non_exhaustive()
    }
}

/// These files are small, so a model that cannot be used is refused before its weights are fetched.
fn read_all_but_weights(files: &Pretrained) -> Result<(Config, Tokenizer)> {
    const SETTINGS: &str = "tokenizer_config.json";
    let model = files.config()?;
    Config::check_type(&model)?;
    let settings = files.json(SETTINGS)?;
    let config = Config::read(&model, &files.json(PREPROCESSOR)?, &settings)?;
    let added = if settings.has(Tokenizer::ADDED_TOKENS) { SETTINGS } else { "added_tokens.json" };
    Ok((config, Tokenizer::open(&files.needed("vocab.json")?, &files.needed("merges.txt")?, &files.needed(added)?)?))
}

/// `image` with the boxes and points of `answer` drawn on it, in one colour for each label.
pub fn overlay(image: &Image, answer: &Answer) -> Image {
    overlay_after(image, answer, &mut Vec::new())
}

/// [`overlay`] for a video's frame: the `labels` of earlier frames keep their colours, and new ones join them.
#[doc(hidden)]
pub fn overlay_after(image: &Image, answer: &Answer, labels: &mut Vec<String>) -> Image {
    lensing_imaging::overlay(&image.over_white(), &annotations(image, answer, labels))
}

/// What [`overlay_after`] draws. A point is a small square.
#[doc(hidden)]
pub fn annotations(image: &Image, answer: &Answer, labels: &mut Vec<String>) -> Vec<Annotation<'static>> {
    let reach = (image.width().max(image.height()) as f32 / 250.0).max(2.0);
    let boxes = answer.boxes.iter().map(|found| (&found.label, found.box_xyxy));
    let squares = answer
        .points
        .iter()
        .map(|LocatedPoint { label, xy: [x, y], .. }| (label, [x - reach, y - reach, x + reach, y + reach]));
    let annotations = boxes.chain(squares).map(|(label, box_xyxy)| {
        let group = labels.iter().position(|known| known == label).unwrap_or_else(|| {
            labels.push(label.clone());
            labels.len() - 1
        });
        Annotation { label: format!("{:.32}", label.trim()), group, box_xyxy, mask: None }
    });
    annotations.collect()
}

/// An answer as JSON, for the command and the server. Scripts read it, so a field is never renamed or removed.
#[doc(hidden)]
#[derive(Serialize)]
pub struct Report {
    pub width: u32,
    pub height: u32,
    pub device: String,
    #[serde(flatten)]
    pub answer: Answer,
    pub timing_ms: Milliseconds,
}

#[doc(hidden)]
#[derive(Serialize)]
pub struct Milliseconds {
    pub decode: f64,
    pub preprocess: f64,
    pub image: f64,
    pub prefill: f64,
    pub passes: f64,
    pub sampling: f64,
    pub total: f64,
}

impl Report {
    /// For an image of `size`, whose file took `decoding` to read.
    pub fn new(answer: Answer, (width, height): (u32, u32), device: String, decoding: Duration) -> Self {
        let Timing { preprocess, image, prefill, passes, sampling, .. } = answer.timing;
        let parts = [decoding, preprocess, image, prefill, passes, sampling];
        let ([decode, preprocess, image, prefill, passes, sampling], total) =
            (parts.map(in_ms), in_ms(parts.iter().sum()));
        let timing_ms = Milliseconds { decode, preprocess, image, prefill, passes, sampling, total };
        Self { width, height, device, answer, timing_ms }
    }
}
