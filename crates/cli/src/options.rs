//! The flags that commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use lensing::graph::Stages;
use lensing::model::TaskKind;
use lensing::report::{About, MaskFormat};
use lensing::{AnyModel, Device, Image, Precision, TileSize, Tiling, default_model};

use crate::output::Output;
use crate::read_args::ReadArgs;
use crate::tell;

#[derive(clap::Args)]
pub struct MaskOptions {
    #[arg(help = format!(
        "Turn each box that the model finds into a mask, with this model for clicks [default: {}]",
        default_model(TaskKind::Click)
    ))]
    #[arg(long, value_name = "MODEL", num_args = 0..=1, default_missing_value = default_model(TaskKind::Click))]
    pub masks: Option<PathBuf>,
}

impl MaskOptions {
    /// `model` for `task`, with masks if they were asked for.
    pub fn load(&self, task: TaskKind, model: &Path, device: &Device) -> lensing::Result<AnyModel> {
        AnyModel::load_with(&[task], model, self.masks.as_deref(), device)
    }

    /// The model for `task` if none is named.
    pub fn default_model(&self, task: TaskKind) -> &'static Path {
        Path::new(default_model(if self.masks.is_some() {
            TaskKind::Detect
        } else {
            task
        }))
    }

    /// What records call `model` with these masks.
    pub fn describe(&self, model: &Path) -> String {
        let masks = self
            .masks
            .as_ref()
            .map(|masks| format!(" --masks {}", masks.display()));
        format!("{}{}", model.display(), masks.unwrap_or_default())
    }
}

/// For commands that segment.
#[derive(clap::Args)]
pub struct SegmenterOptions {
    #[arg(help = format!(
        "A Hub id, a folder, a .safetensors or .pt file, mini or synthetic [default: {}; with --masks {}; for clicks {}]",
        default_model(TaskKind::Segment), default_model(TaskKind::Detect), default_model(TaskKind::Click)
    ))]
    #[arg(long)]
    model: Option<PathBuf>,
    #[command(flatten)]
    pub masks: MaskOptions,
}

impl SegmenterOptions {
    pub fn name(&self, task: TaskKind) -> &Path {
        self.model
            .as_deref()
            .unwrap_or(self.masks.default_model(task))
    }

    pub fn load(&self, task: TaskKind, device: &Device) -> lensing::Result<AnyModel> {
        self.masks.load(task, self.name(task), device)
    }
}

/// For commands that find every instance of a phrase.
#[derive(clap::Args)]
pub struct TileOptions {
    /// Also run overlapping tiles of the image: auto does so where it is crowded, and a size always, which finds
    /// small objects in a large image [default: auto; for label, as in the last run]
    #[arg(long, value_name = "auto|off|PIXELS", allow_negative_numbers = true)]
    pub tile: Option<TileSize>,
    /// The share of a tile's side that its neighbour covers too, from 0.05 to 0.5 [default: 0.25]
    #[arg(long, value_name = "SHARE", allow_negative_numbers = true)]
    pub tile_overlap: Option<f32>,
}

impl TileOptions {
    pub fn tiling(&self) -> lensing::Result<Tiling> {
        Tiling::default().with(self.tile, self.tile_overlap)
    }
}

/// For commands that find things in one image or video.
#[derive(clap::Args)]
pub struct Drawing {
    /// The form of any masks in the JSON
    #[arg(long, default_value = "png", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(MaskFormat::NAMES).try_map(|name| name.parse::<MaskFormat>()))]
    pub mask_format: MaskFormat,
    /// Write a copy with the results drawn on it
    #[arg(long, value_name = "OUT.png")]
    pub overlay: Option<PathBuf>,
}

impl Drawing {
    /// Where an image's overlay and its stages go, which must be none of the `inputs`.
    pub fn outputs(
        &self,
        options: &Options,
        inputs: &[&Path],
    ) -> Result<(Option<Output>, Option<Output>)> {
        let overlay = self
            .overlay
            .as_deref()
            .map(|path| Output::for_image(path, inputs))
            .transpose()?;
        let taken: Vec<_> = inputs
            .iter()
            .copied()
            .chain(self.overlay.as_deref())
            .collect();
        Ok((overlay, options.dump(&taken)?))
    }

    /// A table shows no masks, so none are encoded for it.
    pub fn format(&self, options: &Options) -> MaskFormat {
        if options.json {
            self.mask_format
        } else {
            MaskFormat::None
        }
    }
}

/// For commands that run on any number of devices.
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
    pub fn load<M>(&self, load: impl Fn(&Device) -> lensing::Result<M>) -> Result<Vec<M>> {
        let devices = Device::open_all(&self.device, self.precision)?;
        let names: Vec<_> = devices.iter().map(Device::name).collect();
        let models = devices.iter().map(load).collect::<lensing::Result<_>>()?;
        if names != self.device {
            tell(&format!("running on {}", names.join(", ")));
        }
        Ok(models)
    }
}

/// For commands that run one model on one device.
#[derive(clap::Args)]
pub struct Options {
    /// auto, card, card:N, emulator, emulator:p150-140, emulator:p100, ttsim or cpu; for tiles, repeat it or give card:all
    #[arg(long, default_value = "auto")]
    device: Vec<String>,
    /// exact or fast; the CPU always computes in fp32
    #[arg(long, default_value = "exact")]
    precision: Precision,
    /// Print JSON in place of a table; a video always gives a line of JSON for each frame
    #[arg(long)]
    pub json: bool,
    /// Write the network's stages for the first image and phrase, as safetensors
    #[arg(long, value_name = "FILE")]
    pub dump: Option<PathBuf>,
    #[command(flatten)]
    pub read: ReadArgs,
}

impl Options {
    pub fn image(&self, path: &Path) -> Result<Image> {
        self.read.open(path)
    }

    /// Where the stages go, which must be none of the files that are `taken`.
    pub fn dump(&self, taken: &[&Path]) -> Result<Option<Output>> {
        self.dump
            .as_deref()
            .map(|path| Output::new(path, taken))
            .transpose()
    }

    /// Whether the first run keeps its stages.
    pub fn stages(&self) -> Stages {
        if self.dump.is_some() {
            Stages::Keep
        } else {
            Stages::Skip
        }
    }

    /// Opens the device and has `load` put a model on it. If that works, says which device `auto` chose.
    pub fn load(
        &self,
        load: impl FnOnce(&Device) -> lensing::Result<AnyModel>,
    ) -> Result<AnyModel> {
        ensure!(
            self.device.len() == 1,
            "only the tiles of `segment` and `detect` are shared among devices; give --device once"
        );
        let model = load(&Device::open(&self.device[0], self.precision)?)?;
        if self.device[0].eq_ignore_ascii_case("auto") {
            tell(&format!("running on {}", model.device().name()));
        }
        Ok(model)
    }

    /// The same for a command whose image tiles several devices can share.
    pub fn load_all(
        &self,
        load: impl Fn(&Device) -> lensing::Result<AnyModel>,
    ) -> Result<Vec<AnyModel>> {
        match &self.device[..] {
            [one] if !one.eq_ignore_ascii_case("card:all") => Ok(vec![self.load(load)?]),
            several => Devices {
                device: several.into(),
                precision: self.precision,
            }
            .load(load),
        }
    }
}

/// For the report on `image`, whose file took `decoding` to read.
pub fn about(model: &AnyModel, image: &Image, decoding: Duration) -> About {
    let input_size = model.input_size().map(|size| size.width);
    About {
        width: image.width(),
        height: image.height(),
        input_size,
        device: model.device().name(),
        decoding,
    }
}
