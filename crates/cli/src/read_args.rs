//! The flags of every command that reads images.

use std::path::Path;

use anyhow::{Context, Result};
use lensing::{Bands, Exif, Image, ReadOptions, SampleRange};

use crate::tell;

#[derive(Clone, Copy, Default, clap::Args)]
pub struct ReadArgs {
    /// Take the pixels as they are stored, without turning them as their EXIF data says
    #[arg(long)]
    ignore_exif: bool,
    /// The sample values of black and white [default: by the depth that the samples use]
    #[arg(long, value_name = "BLACK,WHITE", allow_hyphen_values = true)]
    range: Option<SampleRange>,
    /// The bands to show as red, green and blue, or one to show as grey; the first is 1
    #[arg(long, value_name = "R,G,B")]
    bands: Option<Bands>,
}

impl ReadArgs {
    pub fn options(self) -> ReadOptions {
        let exif = if self.ignore_exif {
            Exif::Ignore
        } else {
            Exif::Apply
        };
        ReadOptions {
            exif,
            range: self.range,
            bands: self.bands,
            ..ReadOptions::default()
        }
    }

    /// Reads an image, and says how its samples were scaled.
    pub fn open(self, path: &Path) -> Result<Image> {
        let image = self.open_quietly(path)?;
        if let Some(note) = image.reading().note() {
            tell(&format!(
                "{}: {note}; --range chooses otherwise",
                path.display()
            ));
        }
        Ok(image)
    }

    pub fn open_quietly(self, path: &Path) -> Result<Image> {
        Image::open_with(path, self.options())
            .with_context(|| format!("cannot read the image {}", path.display()))
    }
}
