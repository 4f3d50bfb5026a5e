//! What a device is asked to do, and what it gives back.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use lensing::{AnyModel, Error, ErrorKind};
use tokio::sync::mpsc;

use crate::error::{ApiError, Result};
use crate::queue::Home;

/// How many results a device may be ahead of the host. Each may hold the logits of 200 masks.
const RESULTS_AHEAD: usize = 4;

/// What a device gives for one phrase, or for a whole request of another task.
pub struct DeviceResult<T> {
    pub found: T,
    pub device: String,
    /// How long the job waited for it.
    pub queued: Duration,
}

/// A job's results. They come in order, and end with the first failure.
pub struct DeviceResults<T>(mpsc::Receiver<Result<DeviceResult<T>>>);

/// It is closed when the client has left.
type ResultSender<T> = mpsc::Sender<Result<DeviceResult<T>>>;

impl<T> DeviceResults<T> {
    pub async fn next(&mut self) -> Result<DeviceResult<T>> {
        self.0
            .recv()
            .await
            .ok_or_else(|| ApiError::unavailable("the server is stopping"))?
    }

    /// Waits until the job has been dropped, with all that it holds.
    pub async fn end(mut self) {
        while self.0.recv().await.is_some() {}
    }
}

/// A job's turn on a device.
pub struct Turn<'a> {
    pub device: &'a str,
    pub home: Home,
    pub queued: Duration,
    /// Called with the time that each result took.
    pub count: &'a dyn Fn(Duration),
}

/// A request's work for a device, whatever its task.
pub trait DeviceWork: Send {
    fn is_wanted(&self) -> bool;

    /// Sends `error` to the client. It waits only while the client has results still to take.
    fn fail(&self, error: ApiError);

    /// Fails only with a fault of the device, of which the client has not been told.
    fn run(&self, model: &mut AnyModel, turn: Turn) -> Result<(), Error>;
}

/// Where a job's results go.
pub struct Sink<'a, T> {
    client: &'a ResultSender<T>,
    turn: Turn<'a>,
    busy_since: Instant,
    has_sent: bool,
}

impl<T> Sink<'_, T> {
    pub fn home(&self) -> Home {
        self.turn.home
    }

    pub fn is_wanted(&self) -> bool {
        !self.client.is_closed()
    }

    /// Sends one result, and says whether the client wants more.
    pub fn send(&mut self, found: T) -> ControlFlow<()> {
        (self.turn.count)(self.busy_since.elapsed());
        let result = DeviceResult {
            found,
            device: self.turn.device.into(),
            queued: self.turn.queued,
        };
        let sent = self.client.blocking_send(Ok(result));
        self.busy_since = Instant::now();
        self.has_sent = true;
        if sent.is_ok() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}

struct TypedWork<T, F> {
    /// It is dropped before `client` tells of the end.
    run: F,
    client: ResultSender<T>,
}

/// The work that `run` does, and what it will send.
pub fn work<T: Send + 'static>(
    run: impl Fn(&mut AnyModel, &mut Sink<T>) -> Result<(), Error> + Send + 'static,
) -> (Box<dyn DeviceWork>, DeviceResults<T>) {
    let (client, results) = mpsc::channel(RESULTS_AHEAD);
    (Box::new(TypedWork { run, client }), DeviceResults(results))
}

impl<T: Send, F: Fn(&mut AnyModel, &mut Sink<T>) -> Result<(), Error> + Send> DeviceWork
    for TypedWork<T, F>
{
    fn is_wanted(&self) -> bool {
        !self.client.is_closed()
    }

    fn fail(&self, error: ApiError) {
        let _ = self.client.blocking_send(Err(error));
    }

    fn run(&self, model: &mut AnyModel, turn: Turn) -> Result<(), Error> {
        if !self.is_wanted() {
            return Ok(());
        }
        let mut sink = Sink {
            client: &self.client,
            turn,
            busy_since: Instant::now(),
            has_sent: false,
        };
        let ran = (self.run)(model, &mut sink);
        if !sink.has_sent {
            (sink.turn.count)(sink.busy_since.elapsed());
        }
        match ran {
            Err(error) if error.kind() == ErrorKind::Device => return Err(error),
            Err(error) => self.fail(error.into()),
            Ok(()) => {}
        }
        Ok(())
    }
}
