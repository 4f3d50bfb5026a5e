//! The flags of the commands that examine any model.

use std::path::Path;

use lensing::{AnyModel, Device, Precision, Profiler, Result};

/// What runs where.
#[derive(clap::Args)]
pub struct Setting {
    /// card, card:N, emulator, ttsim or cpu [default: a card, or else the emulator]
    #[arg(long)]
    device: Option<String>,
    /// exact or fast
    #[arg(long, default_value = "exact")]
    precision: Precision,
    /// For a model that embeds, or an ONNX model: run at this many pixels a side
    #[arg(long, value_name = "PIXELS")]
    pub size: Option<usize>,
}

impl Setting {
    /// The CPU has no kernels to inspect and is itself the reference, so it is never the default here.
    pub fn device(&self) -> Result<Device> {
        let device = Device::open(self.device.as_deref().unwrap_or("auto"), self.precision)?;
        if self.device.is_none() && device.name() == "cpu" {
            Device::open("emulator", self.precision)
        } else {
            Ok(device)
        }
    }

    pub fn profiler(&self, clock_mhz: Option<u32>) -> Result<Profiler> {
        Profiler::open(
            self.device.as_deref().unwrap_or("auto"),
            self.precision,
            clock_mhz,
        )
    }

    pub fn load(&self, model: &Path, device: &Device) -> Result<AnyModel> {
        let mut model = AnyModel::load(model, device)?;
        if let Some(side) = self.size {
            model.set_size(side)?;
        }
        Ok(model)
    }
}
