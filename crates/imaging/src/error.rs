//! Why an image cannot be used.

use crate::image::{MAX_PIXELS, MAX_SIDE};

/// A failure to read, make or encode an image.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    /// The file could not be read.
    #[error("{0}; check the path")]
    Io(std::io::Error),
    /// The file does not start as an image does.
    #[error("it is not a PNG, JPEG, WebP, TIFF, BMP or GIF image; convert it to PNG or JPEG")]
    UnknownKind,
    /// The file is an image of a kind that is not read.
    #[error("{0}; convert it to PNG or JPEG")]
    Unsupported(String),
    /// The file is of a known kind, but incomplete or corrupt.
    #[error("the file is truncated or damaged ({0}); copy or export it again")]
    Damaged(String),
    /// The image has too many pixels.
    #[error("{width}x{height} pixels is above the limit of {} megapixels and {MAX_SIDE} pixels a side; scale it down or cut it up", MAX_PIXELS / 1_000_000)]
    TooLarge {
        /// Its width.
        width: u32,
        /// Its height.
        height: u32,
    },
    /// Raw pixels do not match their stated size, or there are none.
    #[error(
        "{bytes} bytes are not an RGB image of {width}x{height}; give three for each pixel, and at least one pixel"
    )]
    WrongLength {
        /// The stated width.
        width: u32,
        /// The stated height.
        height: u32,
        /// The number of bytes given.
        bytes: usize,
    },
    /// Run lengths do not make a mask of their stated size.
    #[error("the mask is malformed: {0}")]
    Mask(String),
    /// The image cannot be encoded in the format that was asked for.
    #[error("{0}")]
    Encoding(String),
}
