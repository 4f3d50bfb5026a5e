//! What every model is: a [`Model`] that offers some tasks, each with one request type and one result type.
//!
//! A task takes three steps, so that the host's work can overlap the device's:
//!
//! ```text
//! Image --Preparer, on any thread--> Prepared --the task, on the device--> Pending --finish, on any thread--> result
//! ```
//!
//! A model's crate implements these traits, runs its graphs through a [`Session`], and exports a [`Family`].

#![forbid(unsafe_code)]

mod error;
mod family;
mod masks;
mod model;
mod regions;
mod scores;
mod session;
mod steps;
mod tasks;
pub mod tiling;

pub use error::{Error, ErrorKind, Result};
pub use family::{BuiltIn, Family, Source, fingerprint};
pub use lensing_weights::ModelFiles;
pub use masks::WithMasks;
pub use model::{Listener, Model, OwnedInput, Role, TaskKind, Workload};
pub use regions::replace_small_regions;
pub use scores::{box_in_pixels, saturates, sigmoid};
pub use session::{Network, Session};
pub use steps::{Backlog, Pending, Prepared, Preparer, Timing, timed};
pub use tasks::classify::{Classification, Classify, Label};
pub use tasks::click::{Candidate, Clicks, Decoded, Point, SegmentByClick};
pub use tasks::detect::{Detect, DetectedBox, Detection, Search};
pub use tasks::embed::{Embed, Embedding};
pub use tasks::locate;
pub use tasks::prompt::{Example, Exemplar, Phrases, Prompt};
pub use tasks::segment::{Instance, Receiver, SegmentByPhrase, Segmentation, overlay};
pub use tasks::track;

/// A network's intermediate tensors, by name.
pub type NamedStages = Vec<(String, lensing_graph::Matrix)>;
