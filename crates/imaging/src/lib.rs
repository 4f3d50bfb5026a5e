//! Decoding, resizing, masks and overlays.
//!
//! Only what `lensing` exports from here is a stable interface.

mod compressed_rle;
mod decode;
mod error;
mod image;
mod mask;
mod mask_geometry;
mod overlay;
mod pillow;
mod plain;
mod polygons;
mod resize;
mod tiff_colours;

pub use decode::Exif;
pub use error::ImageError;
pub use image::Image;
pub use mask::Mask;
pub use overlay::{Annotation, caption, overlay};
pub use pillow::resize_as_pillow;
pub use plain::{encode_finely, is_plain};
pub use resize::{Interpolation, resize, resize_with};
