//! An image in memory.

use std::fmt;
use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};
use std::path::Path;
use std::sync::Arc;

use image::{ExtendedColorType, ImageFormat};

use crate::{Exif, ImageError, decode};

/// The most pixels that an image may have.
pub const MAX_PIXELS: u64 = 120_000_000;
/// The longest side that an image may have. Resizing takes time for each row, however short it is.
pub const MAX_SIDE: u32 = 200_000;

/// An upright 8-bit RGB image. Clones share their pixels.
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    width: u32,
    height: u32,
    rgb: Arc<Vec<u8>>,
    /// Each pixel's opacity, if its file had any that was not opaque. Only [`Image::over_white`] reads it.
    alpha: Option<Arc<Vec<u8>>>,
}

impl Image {
    #[doc(hidden)]
    pub const MAX_PIXELS: u64 = MAX_PIXELS;

    /// Reads a PNG, JPEG, WebP, TIFF, BMP or GIF file, whatever its extension, and turns it as its EXIF data says.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ImageError> {
        Self::open_with(path, Exif::Apply)
    }

    /// Like [`Image::open`], with a choice about EXIF orientation.
    pub fn open_with(path: impl AsRef<Path>, exif: Exif) -> Result<Self, ImageError> {
        let mut file = File::open(path).map_err(ImageError::Io)?;
        if file.rewind().is_ok() {
            return decode::decode(BufReader::new(file), exif);
        }
        // A pipe cannot seek.
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(ImageError::Io)?;
        Self::decode(&bytes, exif)
    }

    /// Like [`Image::open_with`], for a file's contents.
    pub fn decode(bytes: &[u8], exif: Exif) -> Result<Self, ImageError> {
        decode::decode(Cursor::new(bytes), exif)
    }

    /// How many pixels [`Image::decode`] would give, from the file's header alone.
    #[doc(hidden)]
    pub fn count_pixels(bytes: &[u8]) -> Result<u64, ImageError> {
        let (width, height) = decode::stored_size(bytes)?;
        check_size(width, height).map(|()| u64::from(width) * u64::from(height))
    }

    /// An image from its pixels: rows from the top, three bytes to a pixel.
    pub fn from_rgb(width: u32, height: u32, rgb: Vec<u8>) -> Result<Self, ImageError> {
        check_size(width, height)?;
        if rgb.is_empty() || rgb.len() != width as usize * height as usize * 3 {
            return Err(ImageError::WrongLength { width, height, bytes: rgb.len() });
        }
        Ok(Self::filled(width, height, rgb))
    }

    /// For pixels that are known to fit.
    pub(crate) fn filled(width: u32, height: u32, rgb: Vec<u8>) -> Self {
        Self { width, height, rgb: Arc::new(rgb), alpha: None }
    }

    /// With an opacity for each pixel.
    #[doc(hidden)]
    pub fn with_alpha(self, alpha: Vec<u8>) -> Result<Self, ImageError> {
        if alpha.len() * 3 != self.rgb.len() {
            return Err(ImageError::WrongLength { width: self.width, height: self.height, bytes: alpha.len() });
        }
        Ok(Self { alpha: alpha.iter().any(|&opacity| opacity < u8::MAX).then(|| Arc::new(alpha)), ..self })
    }

    /// As it looks on a white page, if its file had transparent pixels. [`Image::rgb`] ignores transparency.
    #[doc(hidden)]
    #[must_use]
    pub fn over_white(&self) -> Self {
        let Some(alpha) = &self.alpha else { return self.clone() };
        let blend =
            |level: u8, opacity: u8| u8::MAX - ((u32::from(u8::MAX - level) * u32::from(opacity) + 127) / 255) as u8;
        let pixels = self.rgb.as_chunks::<3>().0.iter().zip(alpha.iter());
        let rgb = pixels.flat_map(|(pixel, &opacity)| pixel.map(|level| blend(level, opacity))).collect();
        Self::filled(self.width, self.height, rgb)
    }

    /// Pixels in a row.
    pub fn width(&self) -> u32 {
        self.width
    }

    /// Rows.
    pub fn height(&self) -> u32 {
        self.height
    }

    /// The pixels: rows from the top, three bytes to a pixel.
    pub fn rgb(&self) -> &[u8] {
        &self.rgb
    }

    /// The contents of a file with this `extension`: `png`, `jpg`, `webp`, `tiff` or `bmp`.
    pub fn encode(&self, extension: &str) -> Result<Vec<u8>, ImageError> {
        use ImageFormat::{Bmp, Jpeg, Png, Tiff, WebP};
        let Some(format @ (Png | Jpeg | WebP | Tiff | Bmp)) = ImageFormat::from_extension(extension) else {
            return Err(ImageError::Encoding("its name must end in .png, .jpg, .webp, .tiff or .bmp".into()));
        };
        let (mut file, colour) = (Cursor::new(Vec::new()), ExtendedColorType::Rgb8);
        image::write_buffer_with_format(&mut file, &self.rgb, self.width, self.height, colour, format)
            .map_err(|error| ImageError::Encoding(format!("{error}; use PNG")))?;
        Ok(file.into_inner())
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}x{})", self.width, self.height)
    }
}

pub fn check_size(width: u32, height: u32) -> Result<(), ImageError> {
    let fits = u64::from(width) * u64::from(height) <= MAX_PIXELS && width.max(height) <= MAX_SIDE;
    if fits { Ok(()) } else { Err(ImageError::TooLarge { width, height }) }
}
