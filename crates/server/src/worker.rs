//! A device's thread: it runs jobs from the queue, and reopens the device after a fault.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::error::ApiError;
use crate::jobs::Turn;
use crate::models::{Models, Reopen};
use crate::queue::{DeviceStatus, QueuedJob};
use crate::{HttpService, log};

/// The pause between attempts to reopen a device doubles from the first to the second of these.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);

pub struct Worker {
    /// The index of its device in the queue.
    number: usize,
    name: String,
    service: Arc<HttpService>,
    reopen: Reopen,
}

impl Worker {
    pub fn new(number: usize, models: &Models, service: Arc<HttpService>, reopen: Reopen) -> Self {
        Self {
            number,
            name: models.device().name(),
            service,
            reopen,
        }
    }

    /// Returns when the server closes.
    pub fn run(self, mut models: Models) {
        // The old models are dropped before the device is opened again, since a card has one user at a time.
        while self.work_until_fault(models) {
            match self.reopened() {
                Some(reopened) => models = reopened,
                None => return,
            }
        }
    }

    /// False if the server closed first.
    fn work_until_fault(&self, mut models: Models) -> bool {
        let Self {
            number,
            name,
            service,
            ..
        } = self;
        let number = *number;
        let queue = service.queue.clone();
        models.on_progress(move |step, share| {
            queue.update(number, |device| device.note_progress(step, share))
        });
        while let Some(job) = service.queue.next_job(number) {
            if let Err(fault) = self.run_job(&mut models, &job) {
                log(&format!(
                    "error: {name} failed, and will be reopened: {fault}"
                ));
                let error =
                    ApiError::unavailable(format!("{name} failed, and is being reopened: {fault}"));
                service.queue.note_fault(number, fault);
                job.work.fail(error);
                return true;
            }
        }
        false
    }

    /// Fails only with a fault of the device, of which the client has not been told.
    fn run_job(&self, models: &mut Models, job: &QueuedJob) -> Result<(), String> {
        let metrics = &self.service.metrics;
        let count = |time| metrics.count_run(job.target.task, self.number, &self.name, time);
        let turn = Turn {
            device: &self.name,
            home: self.service.queue.home(self.number),
            queued: job.submitted.elapsed(),
            count: &count,
        };
        let model = &mut models.0[job.target.model].model;
        contained(|| job.work.run(model, turn))
    }

    /// Tries to open the device until that works, or the server closes.
    fn reopened(&self) -> Option<Models> {
        let queue = &self.service.queue;
        let mut pause = MIN_PAUSE;
        loop {
            match self.open() {
                Ok(models) => {
                    log(&format!("{} is open again", self.name));
                    queue.update(self.number, |device| device.status = DeviceStatus::Ready);
                    return Some(models);
                }
                Err(problem) => {
                    log(&format!("error: cannot reopen {}: {problem}", self.name));
                    queue.update(self.number, |device| device.last_fault = Some(problem));
                }
            }
            if !queue.wait_until(Instant::now() + pause) {
                return None;
            }
            pause = MAX_PAUSE.min(2 * pause);
        }
    }

    fn open(&self) -> Result<Models, String> {
        let models = contained(|| {
            let mut models = (self.reopen)(&self.name)?;
            models.warm_up()?;
            Ok(models)
        })?;
        if models.identities() != self.service.identities {
            return Err("the model's files have changed; restart the server".into());
        }
        Ok(models)
    }
}

/// Runs `work`, and makes a fault of its error or its panic. The models are then dropped, so nothing half done is seen again.
fn contained<T>(work: impl FnOnce() -> lensing::Result<T>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(|error| error.to_string()),
        Err(_) => Err("lensing panicked; its log has the cause".into()),
    }
}
