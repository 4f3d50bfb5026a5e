//! Following objects through a video. All of it is the host's work, and a model's networks are behind
//! [`Track`](lensing_model::track::Track).
//!
//! ```text
//! a frame, and any clicks on it -> Tracking::advance -> Step -> HoldBack -> TrackedFrame
//! ```
//!
//! Only what `lensing` exports from here is a stable interface.

#![forbid(unsafe_code)]

mod clicked;
mod history;
mod hold_back;
mod phrases;
mod results;
mod tracking;

pub use hold_back::HoldBack;
pub use results::{Step, TrackedFrame, TrackedObject};
pub use tracking::{ObjectPrompt, Targets, Tracking};
