//! Choosing and opening what a model runs on.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use lensing_graph::ir::WithHostFunctions;
use lensing_graph::{Backend, Capture, Cpu, Graph, Plan, Stages};
use lensing_ops::{Options, Tensix};
use lensing_runtime::Driver;
use lensing_runtime::card::{self, Host};

use crate::{Error, ErrorKind, Result};

/// How a Blackhole trades accuracy for speed. The CPU always computes in fp32.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The closer of the two to fp32.
    #[default]
    Exact,
    /// Fewer bits in the large matmuls.
    Fast,
}

impl Precision {
    pub(crate) fn options(self) -> Options {
        let precision = match self {
            Self::Exact => lensing_ops::Precision::Exact,
            Self::Fast => lensing_ops::Precision::Fast,
        };
        Options {
            precision,
            ..Options::default()
        }
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "exact" => Ok(Self::Exact),
            "fast" => Ok(Self::Fast),
            _ => Err(Error::input(format!(
                "there is no precision {name:?}; choose exact or fast"
            ))),
        }
    }
}

pub(crate) fn unusable(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::new(ErrorKind::Device, cause)
}

/// The driver of the device with this name, or none for the CPU.
fn open_driver(name: &str) -> Result<Option<Box<dyn Driver>>> {
    let lower = name.to_lowercase();
    if let Some(number) = card::parse_name(&lower) {
        return Host::default().open(number).map(Some).map_err(unusable);
    }
    match lower.as_str() {
        "cpu" => Ok(None),
        "auto" => match Host::default().open(None) {
            Err(lensing_runtime::Error::NoCard | lensing_runtime::Error::NoneVisible { .. }) => {
                Ok(None)
            }
            opened => opened.map(Some).map_err(unusable),
        },
        "ttsim" => open_ttsim().map(Some),
        other => lensing_emulator::open_board(other)
            .map(Some)
            .ok_or_else(|| unknown_device(name)),
    }
}

fn open_ttsim() -> Result<Box<dyn Driver>> {
    match std::env::var_os("LENSING_TTSIM") {
        Some(library) if !library.is_empty() => {
            lensing_emulator::open_ttsim(library).map_err(unusable)
        }
        _ => Err(unusable(
            "the device ttsim needs the vendor's simulator; set LENSING_TTSIM to its libttsim.so",
        )),
    }
}

fn unknown_device(name: &str) -> Error {
    let emulators = lensing_emulator::BOARDS.map(|(name, _)| name).join(", ");
    Error::input(format!(
        "there is no device {name:?}; choose auto, card, card:N, {emulators}, ttsim or cpu"
    ))
}

/// The driver of the real or simulated card with this name.
pub fn open_blackhole(name: &str) -> Result<Box<dyn Driver>> {
    let problem = || Error::input("this needs a Blackhole, not the CPU; choose card or emulator");
    open_driver(name)?.ok_or_else(problem)
}

/// The folder for packed weights, unless `LENSING_CACHE` is `off` or the user has no home.
fn weights_cache() -> Option<PathBuf> {
    let cache = match std::env::var_os("LENSING_CACHE") {
        Some(folder) if folder.eq_ignore_ascii_case("off") => return None,
        Some(folder) if !folder.is_empty() => folder.into(),
        _ => dirs::cache_dir()?.join("lensing"),
    };
    Some(cache.join("weights"))
}

/// Something that runs models. Clones are the same device.
#[derive(Clone)]
pub struct Device {
    pub(crate) backend: Arc<dyn Backend>,
    /// None for the CPU.
    pub(crate) precision: Option<Precision>,
}

impl Device {
    /// Opens `auto`, `card`, `card:N`, `emulator`, `ttsim` or `cpu`. The emulator is a p150 with 120 Tensix cores, unless
    /// it is named `emulator:p150-140` or `emulator:p100`.
    ///
    /// `card` takes the first that is free. So does `auto`, which takes the CPU where there is no card at all. Both
    /// see only the cards that `TT_VISIBLE_DEVICES` names, if it is set.
    ///
    /// Weights that were packed for a Blackhole are kept in `~/.cache/lensing`, or where `LENSING_CACHE` says.
    pub fn open(name: &str, precision: Precision) -> Result<Self> {
        Ok(match open_driver(name)? {
            Some(driver) => Self::cached(
                lensing_runtime::Device::open(driver).map_err(unusable)?,
                precision,
                weights_cache(),
            ),
            None => Self {
                backend: Arc::new(WithHostFunctions(Cpu::new())),
                precision: None,
            },
        })
    }

    /// Opens each of `names` as [`Device::open`] does. `card:all` stands for every visible card.
    pub fn open_all(names: &[impl AsRef<str>], precision: Precision) -> Result<Vec<Self>> {
        let mut devices: Vec<Self> = Vec::new();
        for name in names.iter().map(AsRef::as_ref) {
            let each = if name.eq_ignore_ascii_case("card:all") {
                Host::default()
                    .chosen(None)
                    .map_err(unusable)?
                    .iter()
                    .map(|number| format!("card:{number}"))
                    .collect()
            } else {
                vec![name.to_owned()]
            };
            for name in each {
                let device = Self::open(&name, precision)?;
                // Drivers before 2.10 let a process open a card twice.
                let name = device.name();
                if card::parse_name(&name).is_some()
                    && devices.iter().any(|other| other.name() == name)
                {
                    let problem =
                        format!("{name} is chosen twice; name each card once, or give card:all");
                    return Err(Error::input(problem));
                }
                devices.push(device);
            }
        }
        Ok(devices)
    }

    /// A Blackhole that is already open, such as an emulator with injected faults. It keeps no packed weights.
    pub fn on(device: lensing_runtime::Device, precision: Precision) -> Self {
        Self::cached(device, precision, None)
    }

    /// [`Device::on`], with a folder for packed weights.
    pub fn cached(
        device: lensing_runtime::Device,
        precision: Precision,
        folder: Option<PathBuf>,
    ) -> Self {
        let tensix = Tensix::new(device, precision.options()).cached_in(folder);
        Self {
            backend: Arc::new(WithHostFunctions(tensix)),
            precision: Some(precision),
        }
    }

    /// The name of the device that was opened, which is never `auto`.
    pub fn name(&self) -> String {
        self.backend.name()
    }

    /// `exact`, `fast`, or `fp32` for the CPU.
    pub fn arithmetic(&self) -> &'static str {
        match self.precision {
            Some(Precision::Exact) => "exact",
            Some(Precision::Fast) => "fast",
            None => "fp32",
        }
    }

    /// What a [`Session`](crate::model::Session) captures its graphs on.
    pub fn backend(&self) -> Arc<dyn Backend> {
        self.backend.clone()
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
