//! SAM 3 and other vision transformers on the Tenstorrent Blackhole.
//!
//! ```
//! use lensing::{Device, Image, Precision, Sam3};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/sam3/scenes")).unwrap();
//! let device = Device::open("cpu", Precision::Exact)?;
//! let mut model = Sam3::load("mini", &device)?;
//! let found = model.segment(&Image::open("scene-1.png")?, "car")?;
//! for car in found.instances() {
//!     println!("{:.2} at {:?}, {} pixels", car.score(), car.box_xyxy(), car.mask().area());
//! }
//! # assert!(!found.instances().is_empty());
//! # Ok::<(), lensing::Error>(())
//! ```
//!
//! [`Segmenter`], [`Tracker`], [`Detector`], [`Locator`], [`Classifier`] and [`Embedder`] each do one task. [`AnyModel`] holds any of
//! their models, with the steps of a task apart, so that a [`Pipeline`] can overlap the host's work with the device's.
//! A [`ModelPool`] shares the tiles of one image among several devices.
//!
//! A model from PyTorch runs through [`onnx`]. For more control, it is read with [`Pretrained`], built with [`graph`], and run through [`Device::capture`]. [`Compare`] finds
//! its first wrong layer, [`Device::inspect`] shows its plan, and [`Profiler`] shows where its time goes.

#![forbid(unsafe_code)]

mod any_model;
mod compare;
mod device;
pub mod diagnostics;
pub mod graph;
pub mod locate;
pub mod onnx;
mod pipeline;
mod pool;
mod pretrained;
mod profile;
mod registry;
pub mod report;
mod sam3;
mod tasks;

pub use any_model::AnyModel;
pub use compare::{Compare, Comparison, Difference};
pub use device::{Device, Precision};
pub use lensing_media::{
    Alpha, Bands, Exif, Image, ImageError, Interpolation, Mask, ReadOptions, Reading, Rect,
    SampleRange, Samples, Scaling,
};
pub use lensing_model as model;
pub use lensing_model::tiling::{TileSize, Tiling};
pub use lensing_model::{
    Classification, Clicks, DetectedBox, Detection, Embedding, Error, ErrorKind, Instance, Label,
    Prompt, Result, Segmentation, Timing, overlay,
};
pub use lensing_model_vit::{Pixels, Preprocessor, Resize};
pub use lensing_runtime::shutdown::wait_for_cards;
pub use lensing_track as track;
pub use pipeline::Pipeline;
pub use pool::{ModelPool, Tiler};
pub use pretrained::Pretrained;
pub use profile::{Activity, Profile, ProfiledOp, Profiler, Times};
pub use registry::{default_model, stored_tensors};
pub use tasks::{Classifier, Detector, Embedder, Locator, Sam3, Segmenter, TrackedVideo, Tracker};
