//! Reads and writes videos through the ffmpeg program. Knows no model.
//!
//! ```text
//! Video::open -> Frames -> Pipeline: prepare -> run -> the caller -> Writer
//! ```
//!
//! Internal to lensing: the command is stable, and nothing here is.

mod ffmpeg;
mod frames;
mod pipeline;
mod probe;
mod writer;

pub use frames::{Frame, Frames, Selection};
pub use pipeline::Pipeline;
pub use probe::Video;
pub use writer::{Format, Writer};
