//! The jobs that wait for a device, and the state of each device.
//!
//! The queue is no channel, because a job goes to the device that holds its image's features, and jobs whose clients
//! have left are taken out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use lensing::model::TaskKind;
use parking_lot::{Condvar, Mutex};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::{ApiError, Result};
use crate::intake::ImageKey;
use crate::jobs::DeviceWork;

/// A request's place in the queue, which is free once both the request and its job have ended.
pub type Ticket = Arc<OwnedSemaphorePermit>;

/// What a job is for.
#[derive(Clone, Copy)]
pub struct JobTarget {
    pub task: TaskKind,
    /// The index of its model.
    pub model: usize,
    pub image: ImageKey,
    /// Where it must run, if it goes on from what a device holds.
    pub home: Option<Home>,
}

/// A device between two faults. What it holds lasts no longer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Home {
    device: usize,
    faults: u64,
}

pub struct QueuedJob {
    pub target: JobTarget,
    pub work: Box<dyn DeviceWork>,
    pub submitted: Instant,
    _ticket: Ticket,
}

/// A device, as `/health` shows it.
#[derive(Clone, Default, Serialize)]
pub struct DeviceState {
    pub name: String,
    pub status: DeviceStatus,
    pub faults: u64,
    pub last_fault: Option<String>,
    /// What it is doing, and the share of that which is done.
    step: Option<String>,
    progress: Option<f32>,
    #[serde(skip)]
    is_waiting: bool,
    /// For each model, the image whose features it holds.
    #[serde(skip)]
    images: HashMap<usize, ImageKey>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceStatus {
    #[default]
    Ready,
    Reopening,
}

struct QueueState {
    jobs: VecDeque<QueuedJob>,
    devices: Vec<DeviceState>,
    closed: bool,
}

pub struct JobQueue {
    state: Mutex<QueueState>,
    changed: Condvar,
    tickets: Arc<Semaphore>,
    capacity: usize,
}

impl DeviceState {
    pub fn note_progress(&mut self, step: &str, share: f32) {
        self.step = Some(step.into());
        self.progress = Some(share);
    }

    /// The device is to be reopened, which loses all that it held.
    fn note_fault(&mut self, fault: String) {
        *self = Self {
            name: self.name.clone(),
            status: DeviceStatus::Reopening,
            faults: self.faults + 1,
            last_fault: Some(fault),
            ..Self::default()
        };
    }
}

impl QueueState {
    fn check_some_device_works(&self) -> Result<()> {
        if self
            .devices
            .iter()
            .any(|device| device.status == DeviceStatus::Ready)
        {
            return Ok(());
        }
        let DeviceState {
            name, last_fault, ..
        } = &self.devices[0];
        Err(ApiError::unavailable(format!(
            "{name} is being reopened after a fault: {}",
            last_fault.as_deref().unwrap_or_default()
        )))
    }
}

impl JobQueue {
    /// A queue for the devices with these `names`, which admits `capacity` requests.
    pub fn new(names: Vec<String>, capacity: usize) -> Self {
        let devices = names.into_iter().map(|name| DeviceState {
            name,
            ..DeviceState::default()
        });
        let state = QueueState {
            jobs: VecDeque::new(),
            devices: devices.collect(),
            closed: false,
        };
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            tickets: Arc::new(Semaphore::new(capacity)),
            capacity,
        }
    }

    /// Fails if the queue is full, or no device works.
    pub fn admit(&self) -> Result<Ticket> {
        let mut state = self.state.lock();
        state.check_some_device_works()?;
        state.jobs.retain(|job| job.work.is_wanted());
        let full = |_| {
            ApiError::unavailable(format!(
                "the queue of {} requests is full; try again",
                self.capacity
            ))
        };
        self.tickets
            .clone()
            .try_acquire_owned()
            .map(Arc::new)
            .map_err(full)
    }

    pub fn submit(&self, ticket: &Ticket, target: JobTarget, work: Box<dyn DeviceWork>) {
        let job = QueuedJob {
            target,
            work,
            submitted: Instant::now(),
            _ticket: ticket.clone(),
        };
        self.state.lock().jobs.push_back(job);
        self.changed.notify_all();
    }

    pub fn devices(&self) -> Vec<DeviceState> {
        self.state.lock().devices.clone()
    }

    /// How many requests are waiting or running.
    pub fn admitted(&self) -> usize {
        self.capacity - self.tickets.available_permits()
    }

    /// Has each thread end when no job is left.
    pub fn close(&self) {
        self.state.lock().closed = true;
        self.changed.notify_all();
    }

    /// Waits for the oldest job, passing over those whose image another waiting device has encoded already. None once
    /// the queue is closed and has no job for `device`.
    pub fn next_job(&self, device: usize) -> Option<QueuedJob> {
        let mut state = self.state.lock();
        loop {
            let QueueState {
                jobs,
                devices,
                closed,
            } = &mut *state;
            let own = &mut devices[device];
            own.is_waiting = true;
            own.step = None;
            own.progress = None;
            let is_mine = |job: &QueuedJob| {
                if let Some(home) = job.target.home {
                    // Any device can tell a job that its home is lost.
                    return home.device == device || devices[home.device].faults != home.faults;
                }
                let holds = |device: &DeviceState| {
                    device.is_waiting
                        && device.images.get(&job.target.model) == Some(&job.target.image)
                };
                holds(&devices[device]) || !devices.iter().any(holds)
            };
            if let Some(job) = jobs
                .iter()
                .position(is_mine)
                .and_then(|place| jobs.remove(place))
            {
                let own = &mut devices[device];
                own.is_waiting = false;
                own.images.insert(job.target.model, job.target.image);
                self.changed.notify_all();
                return Some(job);
            }
            if *closed {
                return None;
            }
            self.changed.wait(&mut state);
        }
    }

    /// Waits for `deadline`, and meanwhile fails every job if no device works. False if the queue is closed first.
    pub fn wait_until(&self, deadline: Instant) -> bool {
        let mut state = self.state.lock();
        while !state.closed && Instant::now() < deadline {
            if let Err(error) = state.check_some_device_works() {
                for job in state.jobs.drain(..) {
                    job.work.fail(error.clone());
                }
            }
            self.changed.wait_until(&mut state, deadline);
        }
        !state.closed
    }

    pub fn home(&self, device: usize) -> Home {
        let faults = self.state.lock().devices[device].faults;
        Home { device, faults }
    }

    /// `device` is to be reopened, so others must answer the jobs that waited for it.
    pub fn note_fault(&self, device: usize, fault: String) {
        self.update(device, |device| device.note_fault(fault));
        self.changed.notify_all();
    }

    pub fn update(&self, device: usize, change: impl FnOnce(&mut DeviceState)) {
        change(&mut self.state.lock().devices[device]);
    }
}
