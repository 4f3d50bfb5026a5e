//! `lensing serve`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use lensing::model::TaskKind;
use lensing::{AnyModel, Device, Error};
use lensing_server::{HostName, Models, ServerSettings};

use crate::options::{Devices, MaskOptions};

const TOKEN_VARIABLE: &str = "LENSING_TOKEN";

#[derive(clap::Args)]
pub struct Arguments {
    /// Any model that another command takes; repeat it to serve one for each task [default: that of segment]
    #[arg(long)]
    model: Vec<PathBuf>,
    #[command(flatten)]
    masks: MaskOptions,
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
    /// The most videos that may be tracked at once
    #[arg(long, value_name = "COUNT", default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    sessions: u16,
    /// End the session of a video that sends no frame for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = value_parser!(u16).range(1..))]
    session_timeout: u16,
}

/// What each device is to hold. Each model that finds boxes gets the `masks`.
fn load(names: &[PathBuf], masks: &MaskOptions, device: &Device) -> lensing::Result<Models> {
    let mut models = Vec::new();
    let mut has_masks = false;
    for name in names {
        let mut model = AnyModel::load(name, device)?;
        let finds_boxes = model.tasks().iter().any(|task| task.finds_boxes());
        has_masks |= finds_boxes;
        models.push(match &masks.masks {
            Some(masker) if finds_boxes => (masks.describe(name), model.with_masks(masker)?),
            _ => (name.display().to_string(), model),
        });
    }
    if masks.masks.is_some() && !has_masks {
        return Err(Error::input(
            "--masks is for a model that detects or locates; add one, or leave it out",
        ));
    }
    Models::new(models)
}

pub fn run(arguments: Arguments) -> Result<()> {
    let Arguments {
        mut model,
        masks,
        devices,
        host,
        port,
        allow_host,
        token,
        queue,
        client_timeout,
        sessions,
        session_timeout,
    } = arguments;
    let token = token.or_else(|| Some(std::env::var_os(TOKEN_VARIABLE)?.to_string_lossy().into()));
    let token = token.map(|token| token.trim().to_owned());
    // An empty token is most likely a secret that went missing, and must not open the server to all.
    let is_usable =
        |token: &String| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        token.as_ref().is_none_or(is_usable),
        "the token is empty, or is not ASCII without spaces; correct --token or {TOKEN_VARIABLE}, or give neither"
    );
    let listener = lensing_server::bind(&host, port).with_context(|| {
        format!(
            "cannot listen on {host}{}",
            port.map(|port| format!(", port {port}"))
                .unwrap_or_default()
        )
    })?;

    let settings = ServerSettings {
        allowed_hosts: allow_host,
        token,
        queue: queue.into(),
        client_timeout: Duration::from_secs(client_timeout.into()),
        sessions: sessions.into(),
        session_timeout: Duration::from_secs(session_timeout.into()),
    };
    if model.is_empty() {
        model.push(masks.default_model(TaskKind::Segment).into());
    }
    let loaded = devices.load(|device| load(&model, &masks, device))?;
    let reopen =
        Arc::new(move |name: &str| load(&model, &masks, &Device::open(name, devices.precision)?));
    Ok(lensing_server::serve(
        listener,
        loaded,
        reopen,
        settings,
        lensing_server::signalled,
    )?)
}
