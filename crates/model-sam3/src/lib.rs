//! SAM 3's detector and tracker, with its pre- and post-processing. It follows Meta's `sam3` 0.1.4 wherever ports differ.
//!
//! Only what `lensing` exports from here is a stable interface.

#![forbid(unsafe_code)]

mod config;
mod error;
mod inputs;
mod layout;
mod network;
mod parts;
mod phrases;
mod prepared;
mod segmenter;
mod synthetic;
mod tokenizer;
mod tracker;

pub use config::Config;
pub use error::{Error, Result};
pub use parts::Parts;
pub use segmenter::{BUILT_IN, Sam3};
pub use tokenizer::{Tokenizer, Tokens};
