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
//! [`Classifier`], [`Embedder`] and [`Detector`] run ViT, DINOv2 and OWL-ViT. [`Locator`] runs LocateAnything.
//!
//! Another model is read with [`Pretrained`], built with [`graph`], and run through [`Device::capture`]. [`Compare`] finds
//! its first wrong layer, [`Device::inspect`] shows its plan, and [`Profiler`] shows where its time goes.

mod compare;
mod device;
mod doctor;
mod download;
mod error;
mod hub;
pub mod locate;
mod model_files;
mod pretrained;
mod profile;
#[doc(hidden)]
pub mod report;
mod reset;
mod sam3;
mod selftest;
mod vit;

pub use compare::{Compare, Comparison, Difference};
pub use device::{Device, Precision};
pub use error::{Error, ErrorKind, Result};
pub use lensing_graph as graph;
pub use lensing_imaging::{Exif, Image, ImageError, Interpolation, Mask};
pub use lensing_model_sam3::{Instance, Prompt, Segmentation, Timing};
pub use lensing_model_vit::{Pixels, Preprocessor, Resize};
pub use locate::Locator;
pub use pretrained::Pretrained;
pub use profile::{Activity, Profile, ProfiledOp, Profiler, Times};
pub use sam3::{Sam3, overlay};
pub use vit::{Classification, Classifier, DetectedBox, Detection, Detector, Embedder, Embedding, Label};

/// [`Sam3::segment`] in three steps, so that the host's overlap the device's. None of it is a stable interface.
#[doc(hidden)]
pub mod staged {
    pub use lensing_model_sam3::{Pending, Prepared, Preparer};
}

/// What the commands that look after a card call. None of it is a stable interface.
#[doc(hidden)]
pub mod care {
    pub use lensing_runtime::health::{Finding, Verdict};

    pub use crate::device::open_blackhole;
    pub use crate::doctor::doctor;
    pub use crate::reset::reset;
    pub use crate::selftest::selftest;
}
