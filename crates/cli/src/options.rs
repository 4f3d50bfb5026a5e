//! The flags that commands share.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lensing::{Device, Exif, Image, Precision, Sam3};

use crate::output::Output;
use crate::tell;

/// For commands that run SAM 3 on any number of devices.
#[derive(clap::Args)]
pub struct ModelOptions {
    /// A Hub id, a folder, a .safetensors or .pt file, mini or synthetic
    #[arg(long, default_value = Sam3::DEFAULT_MODEL)]
    pub model: PathBuf,
    #[command(flatten)]
    pub devices: Devices,
}

impl ModelOptions {
    pub fn load(&self) -> Result<Vec<(Device, Sam3)>> {
        self.devices.load(|device| Sam3::load(&self.model, device))
    }
}

#[derive(clap::Args)]
pub struct Devices {
    /// auto, card, card:N, card:all, emulator, ttsim or cpu; repeat it to share the work
    #[arg(long, default_value = "auto")]
    device: Vec<String>,
    /// exact or fast; the CPU always computes in fp32
    #[arg(long, default_value = "exact")]
    pub precision: Precision,
}

impl Devices {
    /// Opens each and has `load` put a model on it. If that works, says which devices were not named outright.
    pub fn load<M>(&self, load: impl Fn(&Device) -> lensing::Result<M>) -> Result<Vec<(Device, M)>> {
        let devices = Device::open_all(&self.device, self.precision)?;
        let names: Vec<_> = devices.iter().map(Device::name).collect();
        let load = |device: Device| load(&device).map(|model| (device, model));
        let models = devices.into_iter().map(load).collect::<lensing::Result<_>>()?;
        if names != self.device {
            tell(&format!("running on {}", names.join(", ")));
        }
        Ok(models)
    }
}

/// For the commands for ViTs.
#[derive(clap::Args)]
pub struct Options {
    /// auto, card, card:N, emulator, emulator:p150-140, emulator:p100, ttsim or cpu
    #[arg(long, default_value = "auto")]
    device: String,
    /// exact or fast; the CPU always computes in fp32
    #[arg(long, default_value = "exact")]
    precision: Precision,
    /// Print JSON in place of a table
    #[arg(long)]
    pub json: bool,
    /// Write the network's stages for the first image, as safetensors
    #[arg(long, value_name = "FILE")]
    pub dump: Option<PathBuf>,
    /// Take the pixels as they are stored, without turning them as their EXIF data says
    #[arg(long)]
    pub ignore_exif: bool,
}

impl Options {
    pub fn image(&self, path: &Path) -> Result<Image> {
        open_image(path, self.ignore_exif)
    }

    /// Where the stages go, which must be none of the files that are `taken`.
    pub fn dump(&self, taken: &[&Path]) -> Result<Option<Output>> {
        self.dump.as_deref().map(|path| Output::new(path, taken)).transpose()
    }

    /// Opens the device and has `load` put a model on it. If that works, says which device `auto` chose.
    pub fn load<M>(&self, load: impl FnOnce(&Device) -> lensing::Result<M>) -> Result<(Device, M)> {
        let device = Device::open(&self.device, self.precision)?;
        let model = load(&device)?;
        if self.device.eq_ignore_ascii_case("auto") {
            tell(&format!("running on {}", device.name()));
        }
        Ok((device, model))
    }

    /// Refuses a bad image before any work is done. Of several it keeps only pipes, which can be read but once: all of
    /// them might not fit in memory.
    pub fn check_images(&self, paths: &[PathBuf]) -> Result<Vec<Option<Image>>> {
        paths.iter().map(|path| Ok(Some(self.image(path)?).filter(|_| paths.len() == 1 || !path.is_file()))).collect()
    }

    /// The results of `run` for all images, which it is given `batch_size` at a time, with whether to keep its stages.
    pub fn in_batches<T>(
        &self,
        paths: &[PathBuf],
        checked: &[Option<Image>],
        batch_size: usize,
        mut run: impl FnMut(&[Image], bool) -> lensing::Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let mut results = Vec::new();
        for (paths, checked) in paths.chunks(batch_size).zip(checked.chunks(batch_size)) {
            let images =
                paths.iter().zip(checked).map(|(path, kept)| kept.clone().map_or_else(|| self.image(path), Ok));
            results.extend(run(&images.collect::<Result<Vec<_>>>()?, self.dump.is_some() && results.is_empty())?);
        }
        Ok(results)
    }
}

pub fn open_image(path: &Path, ignore_exif: bool) -> Result<Image> {
    let exif = if ignore_exif { Exif::Ignore } else { Exif::Apply };
    Image::open_with(path, exif).with_context(|| format!("cannot read the image {}", path.display()))
}
