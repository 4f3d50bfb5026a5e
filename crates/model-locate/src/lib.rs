//! NVIDIA's LocateAnything: MoonViT, a projector and Qwen2.5, which decodes a whole box in one pass.
//!
//! Only what `lensing` exports from here is a stable interface.

mod answer;
mod blocks;
mod config;
mod error;
mod generation;
mod locator;
mod network;
mod parts;
mod prepared;
mod prompt;
mod question;
mod rows;
mod runner;
mod sampling;
mod synthetic;
#[cfg(test)]
mod testing;
mod tokenizer;
mod typical;

pub use answer::{Answer, LocatedBox, LocatedPoint, Timing};
pub use config::Config;
pub use error::{Error, Result};
pub use locator::Locator;
pub use parts::Parts;
pub use prepared::{Prepared, Preparer};
pub use question::{Mode, Question, Task};
pub use tokenizer::Tokenizer;
pub use typical::TypicalRun;
