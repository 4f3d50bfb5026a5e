//! What a device is asked to do, and what it gives back.

use std::time::{Duration, Instant};

use lensing::locate::{self, Answer, Question};
use lensing::staged::{Pending, Prepared};
use lensing::{Error, ErrorKind, Prompt};
use tokio::sync::mpsc;

use crate::models::Models;
use crate::refusal::{Refusal, Result};

/// How many phrases a device may be ahead of the host. Each may hold the logits of 200 masks.
const PHRASES_AHEAD: usize = 4;

/// What a device gives for one phrase or one question.
pub struct Outcome<T> {
    pub found: T,
    pub device: String,
    /// How long the job waited for it.
    pub queued: Duration,
}

/// They come in the order of the prompts, and end with the first failure.
pub type Outcomes<T> = mpsc::Receiver<Result<Outcome<T>>>;
/// Closed when the client has left.
type Client<T> = mpsc::Sender<Result<Outcome<T>>>;

pub enum Work {
    Segment { image: Prepared, prompts: Vec<Prompt>, client: Client<Pending> },
    Locate { image: locate::Prepared, question: Question, client: Client<Answer> },
}

/// Which model a job is for.
#[derive(Clone, Copy)]
pub enum Kind {
    Segment,
    Locate,
}

pub async fn next<T>(outcomes: &mut Outcomes<T>) -> Result<Outcome<T>> {
    outcomes.recv().await.ok_or_else(|| Refusal::unavailable("the server is stopping"))?
}

impl Work {
    pub fn segment(image: Prepared, prompts: Vec<Prompt>) -> (Self, Outcomes<Pending>) {
        let (client, outcomes) = mpsc::channel(PHRASES_AHEAD);
        (Self::Segment { image, prompts, client }, outcomes)
    }

    pub fn locate(image: locate::Prepared, question: Question) -> (Self, Outcomes<Answer>) {
        let (client, outcomes) = mpsc::channel(1);
        (Self::Locate { image, question, client }, outcomes)
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Segment { .. } => Kind::Segment,
            Self::Locate { .. } => Kind::Locate,
        }
    }

    pub fn is_wanted(&self) -> bool {
        match self {
            Self::Segment { client, .. } => !client.is_closed(),
            Self::Locate { client, .. } => !client.is_closed(),
        }
    }

    /// Waits only while the client has outcomes still to take.
    pub fn refuse(&self, refusal: Refusal) {
        match self {
            Self::Segment { client, .. } => drop(client.blocking_send(Err(refusal))),
            Self::Locate { client, .. } => drop(client.blocking_send(Err(refusal))),
        }
    }

    /// Tells `count` how long each phrase or question took.
    /// Fails only with a fault of the device, of which the client has not been told.
    pub fn run(
        &self,
        models: &mut Models,
        device: &str,
        queued: Duration,
        count: impl Fn(Duration),
    ) -> Result<(), Error> {
        const CHECKED: &str = "a route whose model is absent makes no job";
        let refuse = |error: Error| {
            self.refuse(match (error.kind(), self.kind()) {
                (ErrorKind::Device, _) => return Err(error),
                // Only the model knows whether a prompt's tokens fit.
                (ErrorKind::Input, Kind::Locate) => Refusal::invalid("queries", error),
                _ => Refusal::internal(error),
            });
            Ok(())
        };
        match self {
            Self::Segment { image, prompts, client } => {
                let (_, model) = models.segmenter.as_mut().expect(CHECKED);
                for prompt in prompts.iter().take_while(|_| self.is_wanted()) {
                    match counted(&count, || model.run(image, prompt)) {
                        Ok(found) => drop(client.blocking_send(Ok(Outcome { found, device: device.into(), queued }))),
                        Err(error) => return refuse(error),
                    }
                }
            }
            Self::Locate { image, question, client } if self.is_wanted() => {
                let (_, model) = models.locator.as_mut().expect(CHECKED);
                match counted(&count, || model.run(image, question, &|| self.is_wanted())) {
                    Ok(Some(found)) => drop(client.blocking_send(Ok(Outcome { found, device: device.into(), queued }))),
                    Ok(None) => {}
                    Err(error) => return refuse(error),
                }
            }
            Self::Locate { .. } => {}
        }
        Ok(())
    }
}

fn counted<T>(count: impl Fn(Duration), work: impl FnOnce() -> T) -> T {
    let (started, result) = (Instant::now(), work());
    count(started.elapsed());
    result
}
