//! Images and videos: decoding, resizing, masks and overlays.
//!
//! ```text
//! an image file -> decode -+-> raster (depth, HDR, alpha) -> Image -> resize -> a model
//! a video file  -> video  -+
//! a model's logits -> Mask -> run lengths, polygons, PNG, or an overlay on the Image
//! ```
//!
//! Only what `lensing` exports from here is a stable interface.

#![forbid(unsafe_code)]

mod compressed_rle;
mod decode;
mod depth;
mod error;
mod font;
mod hdr;
mod image;
mod levels;
mod logits;
mod mask;
mod mask_geometry;
mod mask_png;
mod options;
mod overlay;
mod pillow;
mod plain;
mod polygons;
mod raster;
mod rect;
mod resize;
pub mod video;

pub use decode::{EXTENSIONS, FORMATS};
pub use error::ImageError;
pub use hdr::{Hdr, TransferFunction};
pub use image::{Image, shrink_to_fit};
pub use levels::Levels;
pub use logits::mask_from_logits;
pub use mask::Mask;
pub use mask_geometry::resize_mask;
pub use options::{Alpha, Bands, Exif, ReadOptions, Reading, SampleRange, Scaling};
pub use overlay::{Annotation, caption, overlay};
pub use pillow::resize_as_pillow;
pub use plain::{PlainCopy, encode_fine_jpeg};
pub use polygons::centre_polygons;
pub use raster::Samples;
pub use rect::{Rect, crop};
pub use resize::{Interpolation, resize, resize_with};
