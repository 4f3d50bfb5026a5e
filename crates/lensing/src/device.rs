//! Choosing and opening what a model runs on.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use lensing_graph::{Backend, Capture, Cpu, Graph, Plan, Stages, WithHostFunctions};
use lensing_ops::{Options, Tensix};
use lensing_runtime::card;

use crate::{Error, ErrorKind, Result};

/// How a Blackhole trades accuracy for speed. The CPU always computes in fp32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The closer of the two to fp32.
    #[default]
    Exact,
    /// Fewer bits in the large matrix products.
    Fast,
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "exact" => Ok(Self::Exact),
            "fast" => Ok(Self::Fast),
            _ => Err(Error::new(ErrorKind::Input, format!("there is no precision {name:?}; choose exact or fast"))),
        }
    }
}

/// What a device's name stands for.
enum Choice {
    Auto,
    Card(u32),
    Emulator,
    Ttsim,
    Cpu,
}

impl FromStr for Choice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "card" => Ok(Self::Card(0)),
            "emulator" => Ok(Self::Emulator),
            "ttsim" => Ok(Self::Ttsim),
            "cpu" => Ok(Self::Cpu),
            other => {
                other.strip_prefix("card:").and_then(|number| number.parse().ok()).map(Self::Card).ok_or_else(|| {
                    let problem =
                        format!("there is no device {name:?}; choose auto, card, card:N, emulator, ttsim or cpu");
                    Error::new(ErrorKind::Input, problem)
                })
            }
        }
    }
}

fn unusable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::new(ErrorKind::Device, cause)
}

/// Something that runs models. Clones are the same device.
#[derive(Clone)]
pub struct Device {
    pub(crate) backend: Arc<dyn Backend>,
    /// None for the CPU.
    pub(crate) precision: Option<Precision>,
}

impl Device {
    /// Opens `auto`, `card`, `card:N`, `emulator`, `ttsim` or `cpu`.
    ///
    /// `auto` takes a card, or the CPU where there is none. A busy or broken card is an error.
    pub fn open(name: &str, precision: Precision) -> Result<Self> {
        let driver = match name.parse()? {
            Choice::Cpu => None,
            Choice::Auto => card::open_any().map_err(unusable)?,
            Choice::Card(number) => Some(card::open(number).map_err(unusable)?),
            Choice::Emulator => Some(lensing_emulator::open()),
            Choice::Ttsim => {
                let library = std::env::var_os("LENSING_TTSIM").filter(|path| !path.is_empty()).ok_or_else(|| {
                    unusable("the device ttsim needs the vendor's simulator; set LENSING_TTSIM to its libttsim.so")
                })?;
                Some(lensing_emulator::open_ttsim(library).map_err(unusable)?)
            }
        };
        let Some(driver) = driver else {
            return Ok(Self { backend: Arc::new(WithHostFunctions(Cpu::new())), precision: None });
        };
        let policy = match precision {
            Precision::Exact => lensing_ops::Precision::Exact,
            Precision::Fast => lensing_ops::Precision::Fast,
        };
        let device = lensing_runtime::Device::open(driver).map_err(unusable)?;
        let tensix = Tensix::new(device, Options { precision: policy, ..Options::default() });
        Ok(Self { backend: Arc::new(WithHostFunctions(tensix)), precision: Some(precision) })
    }

    /// The name of the device that was opened, which is never `auto`.
    pub fn name(&self) -> String {
        self.backend.name()
    }

    /// Makes `graph` ready to run here, as often as needed.
    pub fn capture(&self, graph: &Graph, stages: Stages) -> Result<Box<dyn Capture>> {
        Ok(self.backend.capture(graph, stages)?)
    }

    /// What `graph` would run here, and where its tensors would lie. Its weights are loaded, but nothing runs.
    pub fn inspect(&self, graph: &Graph) -> Result<Plan> {
        Ok(self.capture(graph, Stages::Skip)?.plan())
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.name())
    }
}
