//! A client of `lensing serve`.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::sync_channel;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lensing::{Image, Prompt, ReadOptions, TileSize};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::found::ImageResults;
use crate::runner::{Outcome, read_stamped};
use crate::{ImageQuery, ModelId, RunOptions, Watcher};

/// Requests in flight for each of the server's devices: one being decoded, one running, and one being encoded.
const REQUESTS_PER_DEVICE: usize = 3;
/// How often a busy server is asked for the same image.
const MAX_TRIES: usize = 120;

/// A running `lensing serve`.
#[derive(Clone)]
pub struct Remote {
    client: HttpClient,
    info: ServerInfo,
}

#[derive(Clone)]
struct HttpClient {
    url: String,
    token: Option<String>,
    agent: ureq::Agent,
}

#[derive(Clone, Deserialize)]
struct ServerInfo {
    model: String,
    weights: String,
    threshold: Option<f32>,
    queries: Option<usize>,
    devices: Vec<serde::de::IgnoredAny>,
    limits: ServerLimits,
}

#[derive(Clone, Deserialize)]
struct ServerLimits {
    prompts: std::num::NonZeroUsize,
    max_instances: usize,
    tiled_instances: Option<usize>,
    body_bytes: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Remarks {
    warnings: Vec<String>,
    /// An API error's cause, and the field at fault.
    detail: String,
    field: Option<String>,
}

impl Remote {
    /// Asks the server what it runs. Its token, if it wants one, is in `LENSING_TOKEN`.
    pub fn connect(url: &str) -> Result<Self> {
        let scheme = if url.contains("://") { "" } else { "http://" };
        // A proxy is for the way out to the Hub. The client knows no NO_PROXY, so it would take that way to localhost.
        let agent = ureq::builder()
            .try_proxy_from_env(false)
            .timeout_connect(Duration::from_secs(10))
            .build();
        let token = std::env::var("LENSING_TOKEN")
            .ok()
            .filter(|token| !token.is_empty());
        let client = HttpClient {
            url: format!("{scheme}{}", url.trim_end_matches('/')),
            token,
            agent,
        };
        let request = client
            .request("GET", "info")
            .timeout(Duration::from_secs(30));
        let info = match client.body(request.call())? {
            (200, body) => client.parse(&body)?,
            (status, body) => return Err(client.api_error(status, &remarks(&body))),
        };
        Ok(Self { client, info })
    }

    /// The model that it runs.
    pub fn model(&self) -> ModelId {
        ModelId {
            name: self.info.model.clone(),
            weights: self.info.weights.clone(),
            queries: self.info.queries,
        }
    }

    /// The threshold that suits its model's scores.
    pub fn default_threshold(&self) -> f32 {
        self.info.threshold.unwrap_or(Prompt::DEFAULT_THRESHOLD)
    }

    /// Keeps the server's devices busy with `queries`, from a thread for each request in flight.
    pub(super) fn answer_all(
        &self,
        run: RunOptions,
        queries: &[ImageQuery],
        watcher: &dyn Watcher,
        mut receive: impl FnMut(usize, Outcome) -> Result<()>,
    ) -> Result<()> {
        let in_flight = REQUESTS_PER_DEVICE * self.info.devices.len().max(1);
        let next = &AtomicUsize::new(0);
        let stopped = &AtomicBool::new(false);
        thread::scope(|scope| {
            let (done, outcomes) = sync_channel(1);
            for done in vec![done; in_flight] {
                scope.spawn(move || {
                    while !stopped.load(Ordering::Relaxed) {
                        let place = next.fetch_add(1, Ordering::Relaxed);
                        let Some(query) = queries.get(place) else {
                            break;
                        };
                        let outcome = self.answer(run, query, watcher);
                        if done.send((place, outcome)).is_err() {
                            break;
                        }
                    }
                });
            }
            let received = outcomes
                .iter()
                .try_for_each(|(place, outcome)| receive(place, outcome?));
            stopped.store(true, Ordering::Relaxed);
            received
        })
    }

    fn answer(
        &self,
        run: RunOptions,
        query: &ImageQuery,
        watcher: &dyn Watcher,
    ) -> Result<Outcome> {
        let (stamp, file) = match read_stamped(&query.path, || {
            self.upload(&query.path, run.options, watcher)
        }) {
            Ok(read) => read,
            Err(unreadable) => return Ok(Err(unreadable)),
        };
        let mut whole = None::<ImageResults>;
        for phrases in query.phrases.chunks(self.info.limits.prompts.get()) {
            let (status, body) = self.predict(&file, phrases, run)?;
            let remarks = remarks(&body);
            // Such an error is about this image alone, so the run goes on. A timeout says nothing of the image.
            let blames_image = matches!(
                remarks.field.as_deref(),
                Some("image" | "body" | "bands" | "mask_format" | "tile")
            );
            if blames_image && status != 408 {
                return Ok(Err(remarks.detail.trim_start_matches("image: ").into()));
            } else if status != 200 {
                return Err(self.client.api_error(status, &remarks));
            }
            for warning in &remarks.warnings {
                watcher.warn(warning);
            }
            let found: ImageResults = self.client.parse(&body)?;
            ensure!(
                found.phrases().eq(phrases) && found.is_sound(),
                self.client.is_foreign()
            );
            watcher.advance(phrases.len() as f64 / query.phrases.len() as f64);
            match &mut whole {
                Some(whole) => {
                    whole.tiles += found.tiles;
                    whole.results.extend(found.results);
                }
                None => whole = Some(found),
            }
        }
        Ok(Ok((stamp, whole.context("there is no phrase")?)))
    }

    /// The file itself, or with any option a PNG of its pixels, since the server turns every image.
    fn upload(&self, path: &Path, options: ReadOptions, watcher: &dyn Watcher) -> Result<Vec<u8>> {
        let max_bytes = self.info.limits.body_bytes;
        let too_large = || {
            anyhow!(
                "it is above the server's limit of {} MiB; save it smaller",
                max_bytes >> 20
            )
        };
        let file = if options != ReadOptions::default() {
            let image = Image::open_with(path, options)?;
            if let Some(note) = image.reading().note() {
                watcher.scaled(path, &note);
            }
            image.encode("png")?
        } else if path.metadata()?.len() > max_bytes as u64 {
            return Err(too_large());
        } else {
            std::fs::read(path)?
        };
        if file.len() > max_bytes {
            Err(too_large())
        } else {
            Ok(file)
        }
    }

    /// Posts one request, and repeats it while the server is busy, or reopens its device.
    fn predict(&self, file: &[u8], phrases: &[String], run: RunOptions) -> Result<(u16, Vec<u8>)> {
        let limits = &self.info.limits;
        let max_instances = limits
            .tiled_instances
            .filter(|_| run.tiling.size() != TileSize::Off);
        let request = (self.client.request("POST", "predict_raw"))
            .query_pairs(phrases.iter().map(|phrase| ("prompts", phrase.as_str())))
            .query("threshold", &run.floor.to_string())
            .query(
                "max_instances",
                &max_instances.unwrap_or(limits.max_instances).to_string(),
            )
            .query("tile", &run.tiling.size().to_string())
            .query("tile_overlap", &run.tiling.overlap().to_string())
            .query("alpha", "white")
            .query("mask_format", "compressed_rle");
        let mut tries = 1;
        loop {
            match request.clone().send_bytes(file) {
                Err(ureq::Error::Status(503, reply)) if tries < MAX_TRIES => {
                    let seconds = reply
                        .header("Retry-After")
                        .and_then(|seconds| seconds.parse().ok());
                    thread::sleep(Duration::from_secs(seconds.unwrap_or(1).min(60)));
                    tries += 1;
                }
                reply => return self.client.body(reply),
            }
        }
    }
}

fn remarks(body: &[u8]) -> Remarks {
    serde_json::from_slice(body).unwrap_or_default()
}

impl HttpClient {
    fn request(&self, method: &str, route: &str) -> ureq::Request {
        let request = self.agent.request(method, &format!("{}/{route}", self.url));
        match &self.token {
            Some(token) => request.set("Authorization", &format!("Bearer {token}")),
            None => request,
        }
    }

    /// The status and the body of a reply.
    fn body(&self, reply: Result<ureq::Response, ureq::Error>) -> Result<(u16, Vec<u8>)> {
        let cause = match reply {
            Ok(reply) | Err(ureq::Error::Status(_, reply)) => {
                let status = reply.status();
                let mut body = Vec::new();
                match reply.into_reader().read_to_end(&mut body) {
                    Ok(_) => return Ok((status, body)),
                    Err(cause) => cause.to_string(),
                }
            }
            Err(ureq::Error::Transport(failure)) => std::error::Error::source(&failure)
                .map_or(failure.kind().to_string(), ToString::to_string),
        };
        bail!(
            "cannot reach the server {}: {cause}; check that `lensing serve` runs there",
            self.url
        )
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).with_context(|| self.is_foreign())
    }

    fn api_error(&self, status: u16, Remarks { detail, .. }: &Remarks) -> anyhow::Error {
        match status {
            401 => anyhow!(
                "the server {} wants its token; set LENSING_TOKEN to it",
                self.url
            ),
            404 => anyhow!(self.is_foreign()),
            _ => anyhow!(
                "the server {} answered with status {status}: {detail}",
                self.url
            ),
        }
    }

    fn is_foreign(&self) -> String {
        format!("{} does not answer as `lensing serve` does", self.url)
    }
}
