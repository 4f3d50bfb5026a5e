//! `lensing serve`.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use lensing::{Device, Locator, Sam3};
use lensing_server::{HostName, Models, Settings};

use crate::any_model::Kind;
use crate::options::Devices;

const TOKEN_VARIABLE: &str = "LENSING_TOKEN";

#[derive(clap::Args)]
pub struct Arguments {
    /// A SAM 3 or a LocateAnything, as segment and locate take them; give one of each to serve both
    #[arg(long, default_value = Sam3::DEFAULT_MODEL)]
    model: Vec<PathBuf>,
    #[command(flatten)]
    devices: Devices,
    /// The address to listen on; 0.0.0.0 for all interfaces
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The port to listen on; 0 for any [default: 20000, or the next free one]
    #[arg(long)]
    port: Option<u16>,
    /// A name, such as a proxy's, that Host and Origin headers may hold; may be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<HostName>,
    /// The bearer token that requests must carry; LENSING_TOKEN gives it unseen by other users
    #[arg(long)]
    token: Option<String>,
    /// The most requests that may be waiting or running
    #[arg(long, value_name = "COUNT", default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    queue: u16,
    /// Drop a client that sends or takes nothing for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u16).range(1..))]
    client_timeout: u16,
}

/// What each device is to hold.
#[derive(Default)]
struct Chosen {
    segmenter: Option<PathBuf>,
    locator: Option<PathBuf>,
}

impl Chosen {
    fn among(models: Vec<PathBuf>) -> Result<Self> {
        let mut chosen = Self::default();
        for model in models {
            // SAM 3 needs no config, nor the Hub once its weights are cached. Loading it reports what else is wrong.
            let locates = model != Path::new(Sam3::DEFAULT_MODEL) && matches!(Kind::of(&model), Ok(Kind::Locator));
            let place = if locates { &mut chosen.locator } else { &mut chosen.segmenter };
            if let Some(other) = place.replace(model.clone()) {
                Kind::of(&model).and(Kind::of(&other))?;
                bail!("a server holds at most one SAM 3 and one LocateAnything, so not both {other:?} and {model:?}");
            }
        }
        Ok(chosen)
    }

    fn load(&self, device: &Device) -> lensing::Result<Models> {
        let name = |model: &Path| model.to_string_lossy().into_owned();
        let segmenter = self.segmenter.as_deref().map(|model| Sam3::load(model, device).map(|it| (name(model), it)));
        let locator = self.locator.as_deref().map(|model| Locator::load(model, device).map(|it| (name(model), it)));
        Ok(Models { segmenter: segmenter.transpose()?, locator: locator.transpose()? })
    }
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments { model, devices, host, port, allow_host, token, queue, client_timeout } = arguments;
    let token = token.or_else(|| Some(std::env::var_os(TOKEN_VARIABLE)?.to_string_lossy().into()));
    let token = token.map(|token| token.trim().to_owned());
    // An empty token is most likely a secret that went missing, and must not open the server to all.
    let is_usable = |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        token.as_ref().is_none_or(is_usable),
        "the token is empty, or is not ASCII without spaces; correct --token or {TOKEN_VARIABLE}, or give neither"
    );
    let listener = lensing_server::bind(&host, port).with_context(|| {
        format!("cannot listen on {host}{}", port.map(|port| format!(", port {port}")).unwrap_or_default())
    })?;

    let settings = Settings {
        allowed_hosts: allow_host,
        token,
        queue: queue.into(),
        client_timeout: Duration::from_secs(client_timeout.into()),
    };
    let chosen = Chosen::among(model)?;
    let loaded = devices.load(|device| chosen.load(device))?;
    let reopen = Arc::new(move |name: &str| chosen.load(&Device::open(name, devices.precision)?));
    Ok(lensing_server::serve(listener, loaded, reopen, settings, lensing_server::signalled)?)
}
