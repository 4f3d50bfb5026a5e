//! Training sets: labelling a folder of images, and scoring a model against a labelled one.
//!
//! ```text
//! Classes -> ModelRunner -> ImageResults -> LabelRules -+-> label   a journal, and the exports that are made from it
//!                                                       +-> eval    average precision
//! ```
//!
//! Nothing here is a stable interface, but the files that it writes are.

#![forbid(unsafe_code)]

mod class_file;
mod classes;
pub mod eval;
mod found;
pub mod label;
mod rules;
mod runner;
mod stamp;
mod text;
mod watcher;

pub use classes::Classes;
pub use found::ImageResults;
pub use rules::{LabelRules, ObjectLabel};
pub use runner::{ImageQuery, ModelId, ModelRunner, Remote, RunOptions};
pub use text::read_text;
pub use watcher::{Skipped, Watcher};
