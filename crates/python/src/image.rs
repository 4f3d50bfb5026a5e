//! Images, and drawing on them.

use std::path::PathBuf;

use lensing::{Exif, ImageError, Mask};
use lensing_imaging::Annotation;
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::calls::{raise, wait_for};

/// A label, its group, its box, and its mask in COCO's compressed runs.
pub type Drawn = (String, usize, [f32; 4], Option<String>);

/// An upright RGB image.
#[pyclass(frozen, module = "lensing._native")]
pub struct Image(pub lensing::Image);

fn exif(ignore: bool) -> Exif {
    if ignore { Exif::Ignore } else { Exif::Apply }
}

#[pymethods]
impl Image {
    #[new]
    fn new(width: u32, height: u32, rgb: &[u8]) -> PyResult<Self> {
        lensing::Image::from_rgb(width, height, rgb.into()).map(Self).map_err(raise)
    }

    /// Lets results be pickled.
    fn __getnewargs__(&self) -> (u32, u32, &[u8]) {
        (self.0.width(), self.0.height(), self.0.rgb())
    }

    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf, ignore_exif: bool) -> PyResult<Self> {
        match wait_for(py, move |_| Ok(lensing::Image::open_with(path, exif(ignore_exif))))? {
            Err(ImageError::Io(error)) => Err(error.into()),
            opened => opened.map(Self).map_err(raise),
        }
    }

    #[staticmethod]
    fn decode(py: Python<'_>, file: &[u8], ignore_exif: bool) -> PyResult<Self> {
        py.detach(|| lensing::Image::decode(file, exif(ignore_exif))).map(Self).map_err(raise)
    }

    /// With an opacity for each pixel.
    fn with_alpha(&self, alpha: &[u8]) -> PyResult<Self> {
        self.0.clone().with_alpha(alpha.into()).map(Self).map_err(raise)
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

    fn overlay(&self, py: Python<'_>, things: Vec<Drawn>) -> PyResult<Self> {
        let mask = |(.., mask): &Drawn| mask.as_deref().map(|mask| self.mask(mask)).transpose();
        let masks = things.iter().map(mask).collect::<PyResult<Vec<_>>>()?;
        let annotations: Vec<_> = (things.into_iter().zip(&masks))
            .map(|((label, group, box_xyxy, _), mask)| Annotation { label, group, box_xyxy, mask: mask.as_ref() })
            .collect();
        Ok(Self(py.detach(|| lensing_imaging::overlay(&self.0, &annotations))))
    }

    /// A PNG file, scaled down if a side is longer than `longest_side`.
    fn preview(&self, py: Python<'_>, longest_side: f64) -> PyResult<Vec<u8>> {
        let sides = [self.0.width(), self.0.height()].map(f64::from);
        let scale = (longest_side / sides[0].max(sides[1])).min(1.0);
        let [width, height] = sides.map(|side| (side * scale).ceil() as u32);
        wait_for(py, {
            let image = self.0.clone();
            move |_| Ok(lensing_imaging::resize(&image, width, height).encode("png")?)
        })
    }
}

impl Image {
    fn mask(&self, compressed: &str) -> PyResult<Mask> {
        Mask::from_compressed_rle(self.0.width(), self.0.height(), compressed).map_err(raise)
    }
}
