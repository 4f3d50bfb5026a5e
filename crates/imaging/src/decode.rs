//! From a file's bytes to upright RGB pixels.

use std::io::{BufRead, Cursor, Seek};

use image::metadata::Orientation;
use image::{DynamicImage, GenericImageView, ImageDecoder, ImageFormat, ImageReader, Limits, RgbImage, Rgba};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::image::{MAX_PIXELS, check_size};
use crate::{Image, ImageError, tiff_colours};

/// What to do with a file's EXIF orientation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exif {
    /// Turn the image as a viewer does. Coordinates then refer to the turned image.
    #[default]
    Apply,
    /// Take the pixels as they are stored.
    Ignore,
}

pub fn decode(mut file: impl BufRead + Seek, exif: Exif) -> Result<Image, ImageError> {
    let (mut image, orientation) = match format(file.fill_buf().map_err(ImageError::Io)?)? {
        ImageFormat::Jpeg => decode_jpeg(file)?,
        ImageFormat::Tiff => decode_tiff(file)?,
        format => decode_other(ImageReader::with_format(file, format))?,
    };
    if exif == Exif::Apply {
        image.apply_orientation(orientation);
    }
    let alpha = image.color().has_alpha().then(|| image.pixels().map(|(_, _, Rgba([.., opacity]))| opacity).collect());
    let rgb = image.into_rgb8();
    let image = Image::from_rgb(rgb.width(), rgb.height(), rgb.into_raw())?;
    alpha.into_iter().try_fold(image, Image::with_alpha)
}

/// The width and the height in a file's header.
pub fn stored_size(file: &[u8]) -> Result<(u32, u32), ImageError> {
    match format(file)? {
        ImageFormat::Jpeg => jpeg_headers(file).map(|(_, size)| size),
        ImageFormat::Tiff => {
            tiff::decoder::Decoder::new(Cursor::new(file)).and_then(|mut tiff| tiff.dimensions()).map_err(damaged)
        }
        format => ImageReader::with_format(Cursor::new(file), format).into_dimensions().map_err(explain),
    }
}

fn format(start: &[u8]) -> Result<ImageFormat, ImageError> {
    const BIG_TIFF: [&[u8]; 2] = [b"II+\0", b"MM\0+"];
    const HEIF_BRANDS: [&[u8]; 4] = [b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypavif"];
    match image::guess_format(start) {
        Ok(format) if format.reading_enabled() => Ok(format),
        _ if BIG_TIFF.iter().any(|magic| start.starts_with(magic)) => Ok(ImageFormat::Tiff),
        _ if start.is_empty() => Err(damaged("it is empty")),
        _ if start.get(4..12).is_some_and(|brand| HEIF_BRANDS.contains(&brand)) => {
            Err(ImageError::Unsupported("HEIC and AVIF files are not read".into()))
        }
        _ => Err(ImageError::UnknownKind),
    }
}

/// The `image` crate fills in the missing part of a truncated JPEG without a word, so its decoder is driven directly.
fn decode_jpeg(mut file: impl BufRead) -> Result<(DynamicImage, Orientation), ImageError> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(ImageError::Io)?;
    let (mut decoder, (width, height)) = jpeg_headers(&bytes)?;
    check_size(width, height)?;
    decoder.set_options(decoder.options().set_strict_mode(true));
    let rgb = RgbImage::from_raw(width, height, decoder.decode().map_err(damaged)?);
    let orientation = decoder.exif().and_then(|exif| Orientation::from_exif_chunk(exif));
    Ok((rgb.ok_or_else(|| damaged("pixels are missing"))?.into(), orientation.unwrap_or(Orientation::NoTransforms)))
}

type Jpeg<'a> = JpegDecoder<ZCursor<&'a [u8]>>;

/// A decoder that has read the headers, and the size that they state.
fn jpeg_headers(file: &[u8]) -> Result<(Jpeg<'_>, (u32, u32)), ImageError> {
    let options = DecoderOptions::default()
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX)
        .jpeg_set_out_colorspace(ColorSpace::RGB);
    // Cameras leave stray bytes between headers, and no pixel is lost by that. Only the scans are read strictly.
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(file), options.set_strict_mode(false));
    decoder.decode_headers().map_err(damaged)?;
    let (width, height) = decoder.dimensions().ok_or_else(|| damaged("it states no size"))?;
    Ok((decoder, (width as u32, height as u32)))
}

fn decode_tiff(mut file: impl BufRead + Seek) -> Result<(DynamicImage, Orientation), ImageError> {
    match decode_other(ImageReader::with_format(&mut file, ImageFormat::Tiff)) {
        Err(unsupported @ ImageError::Unsupported(_)) => {
            let mut bytes = Vec::new();
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(ImageError::Io)?;
            tiff_colours::decode(bytes)?.ok_or(unsupported)
        }
        decoded => decoded,
    }
}

fn decode_other(mut reader: ImageReader<impl BufRead + Seek>) -> Result<(DynamicImage, Orientation), ImageError> {
    /// Four fp32 channels, and as much again for the decoder's own use.
    const MOST_BYTES_PER_PIXEL: u64 = 32;
    let mut limits = Limits::no_limits();
    limits.max_alloc = Some(MAX_PIXELS * MOST_BYTES_PER_PIXEL);
    reader.limits(limits);
    let mut decoder = reader.into_decoder().map_err(explain)?;
    let (width, height) = decoder.dimensions();
    check_size(width, height)?;
    let orientation = decoder.orientation().map_err(explain)?;
    Ok((DynamicImage::from_decoder(decoder).map_err(explain)?, orientation))
}

fn explain(error: image::ImageError) -> ImageError {
    match error {
        image::ImageError::Unsupported(error) => ImageError::Unsupported(one_line(error)),
        other => damaged(other),
    }
}

pub fn damaged(detail: impl ToString) -> ImageError {
    ImageError::Damaged(one_line(detail))
}

fn one_line(text: impl ToString) -> String {
    text.to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
