//! Turns a folder of images into a training set: runs what the journal lacks, and exports from the journal.

mod export;
mod folder;
mod journal;
mod labelling;
mod log;
mod outputs;
mod summary;

pub use export::{Export, TrackExports, TrackFormat, TrackSet};
pub use labelling::Labelling;
pub use summary::LabelSummary;
