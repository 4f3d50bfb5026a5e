//! Images, and drawing on them.

use std::path::PathBuf;

use lensing::{Exif, ImageError, Mask, Samples};
use lensing_media::Annotation;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::calls::{raise, wait_for};

/// A label, its group, its box, and its mask in COCO's compressed runs.
pub type Drawn = (String, usize, [f32; 4], Option<String>);

/// An upright RGB image.
#[pyclass(frozen, module = "lensing._native")]
pub struct Image(pub lensing::Image);

/// Checked choices on how to read an image.
#[pyclass(frozen, module = "lensing._native")]
pub struct ReadOptions(lensing::ReadOptions);

#[pymethods]
impl ReadOptions {
    #[new]
    fn new(
        ignore_exif: bool,
        alpha: &str,
        range: Option<&str>,
        bands: Option<&str>,
    ) -> PyResult<Self> {
        Ok(Self(lensing::ReadOptions {
            exif: if ignore_exif {
                Exif::Ignore
            } else {
                Exif::Apply
            },
            alpha: alpha.parse().map_err(raise)?,
            range: range.map(str::parse).transpose().map_err(raise)?,
            bands: bands.map(str::parse).transpose().map_err(raise)?,
        }))
    }
}

#[pymethods]
impl Image {
    #[new]
    fn new(width: u32, height: u32, rgb: &[u8]) -> PyResult<Self> {
        lensing::Image::from_rgb(width, height, rgb.into())
            .map(Self)
            .map_err(raise)
    }

    /// Lets results be pickled.
    fn __getnewargs__(&self) -> (u32, u32, &[u8]) {
        (self.0.width(), self.0.height(), self.0.rgb())
    }

    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf, options: &ReadOptions) -> PyResult<Self> {
        let options = options.0;
        match wait_for(py, move |_| Ok(lensing::Image::open_with(path, options)))? {
            Err(ImageError::Io(error)) => Err(error.into()),
            opened => opened.map(Self).map_err(raise),
        }
    }

    #[staticmethod]
    fn decode(py: Python<'_>, file: &[u8], options: &ReadOptions) -> PyResult<Self> {
        py.detach(|| lensing::Image::decode(file, options.0))
            .map(Self)
            .map_err(raise)
    }

    /// `bytes` are little-endian. Integers that are not `u8` or `u16` come as floats of 32 bits.
    #[staticmethod]
    fn from_samples(
        width: u32,
        height: u32,
        bands: usize,
        kind: &str,
        bytes: &[u8],
        options: &ReadOptions,
    ) -> PyResult<Self> {
        let floats = || {
            bytes
                .as_chunks()
                .0
                .iter()
                .map(|&sample| f32::from_le_bytes(sample))
                .collect()
        };
        let samples = match kind {
            "u8" => Samples::U8(bytes.into()),
            "u16" => Samples::U16(
                bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|&sample| u16::from_le_bytes(sample))
                    .collect(),
            ),
            "integers" => Samples::Integers(floats()),
            _ => Samples::Floats(floats()),
        };
        lensing::Image::from_samples(width, height, bands, samples, options.0)
            .map(Self)
            .map_err(raise)
    }

    /// How its samples were scaled, unless that was chosen.
    #[getter]
    fn note(&self) -> Option<String> {
        self.0.reading().note()
    }

    /// Its height and width.
    #[getter]
    fn shape(&self) -> (u32, u32) {
        (self.0.height(), self.0.width())
    }

    fn rgb<'py>(&self, py: Python<'py>) -> Bound<'py, PyByteArray> {
        PyByteArray::new(py, self.0.rgb())
    }

    /// The runs of a mask of this image.
    fn run_lengths(&self, compressed: &str) -> PyResult<Vec<u32>> {
        Ok(self.mask(compressed)?.run_lengths().into())
    }

    /// The bounds of a mask of this image, and its runs within them.
    fn cropped_run_lengths(&self, compressed: &str) -> PyResult<([u32; 4], Vec<u32>)> {
        let mask = self.mask(compressed)?;
        Ok((
            mask.bounds().edges(),
            mask.cropped(mask.bounds()).run_lengths().into(),
        ))
    }

    fn overlay(&self, py: Python<'_>, things: Vec<Drawn>) -> PyResult<Self> {
        let mask = |(.., mask): &Drawn| mask.as_deref().map(|mask| self.mask(mask)).transpose();
        let masks = things.iter().map(mask).collect::<PyResult<Vec<_>>>()?;
        let annotations: Vec<_> = (things.into_iter().zip(&masks))
            .map(|((label, group, box_xyxy, _), mask)| Annotation {
                label,
                group,
                box_xyxy,
                mask: mask.as_ref(),
            })
            .collect();
        Ok(Self(
            py.detach(|| lensing_media::overlay(&self.0, &annotations)),
        ))
    }

    /// A PNG file, scaled down if a side is longer than `longest_side`.
    fn preview(&self, py: Python<'_>, longest_side: f64) -> PyResult<Vec<u8>> {
        let sides = [self.0.width(), self.0.height()].map(f64::from);
        let scale = (longest_side / sides[0].max(sides[1])).min(1.0);
        let [width, height] = sides.map(|side| (side * scale).ceil() as u32);
        wait_for(py, {
            let image = self.0.clone();
            move |_| Ok(lensing_media::resize(&image, width, height).encode("png")?)
        })
    }
}

impl Image {
    fn mask(&self, compressed: &str) -> PyResult<Mask> {
        Mask::from_compressed_rle(self.0.width(), self.0.height(), compressed).map_err(raise)
    }
}
