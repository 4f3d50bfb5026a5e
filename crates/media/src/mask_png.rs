//! A mask as a PNG file.
//!
//! In a large image, nearly all of a mask's rows are blank. A band of those is compressed once and then repeated, which
//! the `png` crate cannot do, so that the time follows the mask's height and the length of the file.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::DeflateEncoder;

use crate::{ImageError, Mask};

/// With fewer pixels than this in blank rows, compressing them all takes a few milliseconds.
const MIN_REPEATED_PIXELS: u64 = 8_000_000;
/// About the length of a band of blank rows.
const BAND_BYTES: usize = 1 << 17;
/// Deflate with a window of 32 KiB, by RFC 1950.
const ZLIB_HEADER: [u8; 2] = [0x78, 0x01];
const ADLER_MODULUS: u64 = 65_521;

impl Mask {
    /// [`Mask::to_bytes`] as an 8-bit grey PNG file.
    pub fn to_png(&self) -> Result<Vec<u8>, ImageError> {
        let blank_rows = self.height() - self.bounds().height();
        let is_sparse = u64::from(blank_rows) * u64::from(self.width()) >= MIN_REPEATED_PIXELS;
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.width(), self.height());
        // A row differs little from the one above, and the fastest compressor is made for runs of zeros.
        encoder.set_compression(png::Compression::Fastest);
        encoder.set_filter(png::Filter::Up);
        let written = encoder.write_header().and_then(|mut writer| {
            if is_sparse {
                writer.write_chunk(png::chunk::IDAT, &self.sparse_zlib_stream()?)?;
            } else {
                let mut stream = writer.stream_writer()?;
                self.for_each_row(0..self.height(), |row| stream.write_all(row))?;
                stream.finish()?;
            }
            writer.finish()
        });
        written.map_err(|error| ImageError::Encoding(error.to_string()))?;
        Ok(file)
    }

    /// Every row, after a zero that says that it is not filtered.
    fn sparse_zlib_stream(&self) -> io::Result<Vec<u8>> {
        let line = self.width() as usize + 1;
        let bounds = self.bounds();
        let band = deflated_zeros(BAND_BYTES)?;
        let add_blank_rows = |stream: &mut Vec<u8>, rows: u32| {
            let bytes = rows as usize * line;
            for _ in 0..bytes / BAND_BYTES {
                stream.extend_from_slice(&band);
            }
            deflated_zeros(bytes % BAND_BYTES).map(|rest| stream.extend(rest))
        };
        let mut stream = ZLIB_HEADER.to_vec();
        add_blank_rows(&mut stream, bounds.top)?;
        let mut encoder = DeflateEncoder::new(stream, Compression::fast());
        self.for_each_row(bounds.top..bounds.bottom, |row| {
            encoder.write_all(&[0])?;
            encoder.write_all(row)
        })?;
        let mut stream = encoder.flush_finish()?;
        add_blank_rows(&mut stream, self.height() - bounds.bottom)?;
        let mut stream = DeflateEncoder::new(stream, Compression::fast()).finish()?;
        stream.extend(self.adler32().to_be_bytes());
        Ok(stream)
    }

    /// The checksum of those rows. Each byte adds itself to the low half, and to the high half once for itself and once
    /// for each byte after it.
    fn adler32(&self) -> u32 {
        let line = u64::from(self.width()) + 1;
        let length = line * u64::from(self.height());
        let places = self
            .strips()
            .flat_map(|(x, ys)| ys.map(move |y| u64::from(y) * line + u64::from(x) + 1));
        let weight: u64 = places.map(|place| length - place).sum();
        let low = (1 + 255 * self.area()) % ADLER_MODULUS;
        let high = (length + 255 * (weight % ADLER_MODULUS)) % ADLER_MODULUS;
        (high << 16 | low) as u32
    }
}

/// Blocks that end on a whole byte and refer to nothing before them, so that they can stand anywhere in a stream.
fn deflated_zeros(count: usize) -> io::Result<Vec<u8>> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&vec![0; count])?;
    encoder.flush_finish()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use crate::{Mask, Rect};

    #[test]
    fn a_small_mask_in_a_large_image_is_a_short_and_valid_file() {
        let whole = Rect::of_size(3001, 2903);
        let corners = [
            [0, 0, 9, 7],
            [1500, 1400, 1560, 1430],
            [2990, 2900, 3001, 2903],
            [0; 4],
        ];
        for edges in corners {
            let mask = Mask::filled(whole, Rect::new(edges));
            let file = mask.to_png().unwrap();
            assert!(file.len() < 16_000, "{}", file.len());
            assert!(image::load_from_memory(&file).unwrap().as_bytes() == mask.to_bytes());
            // Unlike the PNG decoder, this one tests the checksum.
            let stream = mask.sparse_zlib_stream().unwrap();
            let inflated = flate2::read::ZlibDecoder::new(&stream[..]).read_to_end(&mut Vec::new());
            assert_eq!(inflated.unwrap(), 3002 * 2903);
        }
    }
}
