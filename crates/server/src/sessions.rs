//! The videos that clients are tracking. Each takes one frame at a time, on the device that holds its memories.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use lensing::track::{Targets, Tracking};
use parking_lot::Mutex;
use ring::rand::{SystemRandom, generate};

use crate::error::{ApiError, Result};
use crate::queue::Home;

pub struct Session {
    pub id: String,
    pub targets: Targets,
    /// Both are set by its first frame.
    pub home: OnceLock<Home>,
    pub tracking: Mutex<Option<Tracking>>,
    /// When its last request ended. None until a client has been told its id.
    idle_since: Mutex<Option<Instant>>,
}

/// The sole use of a session, which a request shares with its job.
pub struct Lease(pub Arc<Session>);

pub struct Sessions {
    open: Mutex<HashMap<String, Arc<Session>>>,
    limit: usize,
    timeout: Duration,
}

impl Lease {
    /// A new session outlives its first request only after this.
    pub fn keep(&self) {
        *self.0.idle_since.lock() = Some(Instant::now());
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(since) = &mut *self.0.idle_since.lock() {
            *since = Instant::now();
        }
    }
}

fn is_leased(session: &Arc<Session>) -> bool {
    Arc::strong_count(session) > 1
}

impl Sessions {
    pub fn new(limit: usize, timeout: Duration) -> Self {
        Self {
            open: Mutex::default(),
            limit,
            timeout,
        }
    }

    /// Ends those that have been idle for too long.
    pub fn expire(&self) {
        let is_recent = |since: Instant| since.elapsed() < self.timeout;
        let is_live = |session: &Arc<Session>| {
            is_leased(session) || session.idle_since.lock().is_some_and(is_recent)
        };
        self.open.lock().retain(|_, session| is_live(session));
    }

    /// Fails if there are too many. It never ends another's session to make room.
    pub fn begin(&self, targets: Targets) -> Result<Lease> {
        self.expire();
        let mut open = self.open.lock();
        if open.len() >= self.limit {
            let problem = format!(
                "{} videos are being tracked, which is the limit; try again",
                self.limit
            );
            return Err(ApiError::unavailable(problem));
        }
        let random = generate(&SystemRandom::new()).map_err(ApiError::internal)?;
        let session = Arc::new(Session {
            id: format!("{:032x}", u128::from_le_bytes(random.expose())),
            targets,
            home: OnceLock::new(),
            tracking: Mutex::default(),
            idle_since: Mutex::default(),
        });
        open.insert(session.id.clone(), session.clone());
        Ok(Lease(session))
    }

    pub fn resume(&self, id: &str) -> Result<Lease> {
        self.expire();
        let open = self.open.lock();
        let session = open.get(id).ok_or_else(gone)?;
        if is_leased(session) {
            let problem = "it is still busy with a frame; send one at a time";
            return Err(ApiError::new(StatusCode::CONFLICT, "session", problem));
        }
        Ok(Lease(session.clone()))
    }

    /// A frame that is under way is still answered.
    pub fn end(&self, id: &str) -> Result<()> {
        self.open.lock().remove(id).map(drop).ok_or_else(gone)
    }
}

pub fn gone() -> ApiError {
    let problem = "it has ended, expired or been lost with its device; begin the video again";
    ApiError::new(StatusCode::NOT_FOUND, "session", problem)
}
