//! The HTTP service behind `lensing serve`, and its page.
//!
//! ```text
//! listen -> guard -> routes -> tasks -+-> receive, fields   read and check
//!                                     +-> intake            decode and resize, on the pool
//!                                     +-> queue, worker     one thread for each device
//!                                     +-> call              enlarge and encode masks, on the pool
//!                                     +-> tiles             the same steps for each tile of an image
//! ```
//!
//! Internal to lensing: the routes and their JSON are stable, and nothing here is.

#![forbid(unsafe_code)]

mod body;
mod call;
mod error;
mod fields;
mod guard;
mod intake;
mod jobs;
mod listen;
mod log;
mod metrics;
mod models;
#[cfg(test)]
mod openapi;
mod page;
mod pool;
mod queue;
mod receive;
mod routes;
mod sessions;
mod tasks;
mod tiles;
mod values;
mod worker;

use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

pub use guard::HostName;
pub use listen::{bind, signalled};
use log::log;
use models::HostModel;
pub use models::{Models, Reopen};
use worker::Worker;

/// How a server is to run.
pub struct ServerSettings {
    /// Names, besides those of loopback, that `HostModel` and `Origin` headers may hold.
    pub allowed_hosts: Vec<HostName>,
    /// The bearer token that requests must carry.
    pub token: Option<String>,
    /// The most requests that are waiting or running.
    pub queue: usize,
    /// How long a client may send or take nothing.
    pub client_timeout: Duration,
    /// The most videos that are tracked at once.
    pub sessions: usize,
    /// How long one may wait for its next frame.
    pub session_timeout: Duration,
}

/// What all requests share.
struct HttpService {
    settings: ServerSettings,
    guard: guard::AccessGuard,
    memory: body::MemoryBudget,
    pool: pool::HostPool,
    intake: intake::Intake,
    queue: Arc<queue::JobQueue>,
    sessions: sessions::Sessions,
    metrics: metrics::Metrics,
    identities: Vec<models::ModelInfo>,
    precision: &'static str,
    /// In the order of each device's models.
    models: Vec<HostModel>,
}

impl HttpService {
    fn new(devices: &mut [Models], settings: ServerSettings, address: IpAddr) -> io::Result<Self> {
        let names: Vec<_> = devices
            .iter()
            .map(|models| models.device().name())
            .collect();
        let first = &mut devices[0];
        Ok(Self {
            guard: guard::AccessGuard::new(&settings, address),
            memory: body::MemoryBudget::new(),
            pool: pool::HostPool::new()?,
            intake: intake::Intake::new(),
            sessions: sessions::Sessions::new(settings.sessions, settings.session_timeout),
            metrics: metrics::Metrics::new(),
            identities: first.identities(),
            precision: first.device().arithmetic(),
            models: HostModel::all(first, names.len()),
            queue: Arc::new(queue::JobQueue::new(names, settings.queue)),
            settings,
        })
    }
}

/// Answers requests with each device's `models` until the future that `stop` makes is ready, and then finishes those under way.
///
/// # Panics
/// If there is no device.
pub fn serve<F: Future>(
    listener: TcpListener,
    mut models: Vec<Models>,
    reopen: Reopen,
    settings: ServerSettings,
    stop: impl FnOnce() -> io::Result<F>,
) -> io::Result<()> {
    let _flush = log::FlushOnDrop;
    log::capture_panics();
    warm_up(&mut models).map_err(io::Error::other)?;
    let service = Arc::new(HttpService::new(
        &mut models,
        settings,
        listener.local_addr()?.ip(),
    )?);

    let mut threads = Vec::new();
    for (number, models) in models.into_iter().enumerate() {
        let worker = Worker::new(number, &models, service.clone(), reopen.clone());
        threads.push(thread::spawn(move || worker.run(models)));
    }
    let served = answer_requests(listener, &service, stop);
    service.queue.close();
    for thread in threads {
        // A worker's panic has been logged already.
        let _ = thread.join();
    }
    log("Application shutdown complete.");
    served
}

/// Puts the weights on all devices at once.
fn warm_up(models: &mut [Models]) -> lensing::Result<()> {
    thread::scope(|scope| {
        let loads: Vec<_> = models
            .iter_mut()
            .map(|models| scope.spawn(|| models.warm_up()))
            .collect();
        for load in loads {
            load.join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        }
        Ok(())
    })
}

fn answer_requests<F: Future>(
    listener: TcpListener,
    service: &Arc<HttpService>,
    stop: impl FnOnce() -> io::Result<F>,
) -> io::Result<()> {
    let address = listener.local_addr()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    // `stop` may register signals, which needs a runtime.
    let _inside = runtime.enter();
    let stop = stop()?;
    let swept = service.clone();
    runtime.spawn(async move {
        loop {
            tokio::time::sleep(swept.settings.session_timeout).await;
            swept.sessions.expire();
        }
    });
    let app = routes::router(service.clone());
    log(&format!("Listening on http://{address}"));
    if !address.ip().is_loopback() && service.settings.token.is_none() {
        log(
            "warning: whoever can reach this address can use the server; set LENSING_TOKEN to require a token",
        );
    }
    log("Application startup complete.");
    runtime.block_on(listen::accept(
        listener,
        app,
        service.settings.client_timeout,
        stop,
    ))
}
