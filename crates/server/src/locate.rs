//! `POST /locate` and `POST /locate_raw`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use lensing::Locator;
use lensing::locate::{Milliseconds, Prepared, Report};

use crate::Service;
use crate::answer::Answer;
use crate::intake::{Preparation, Ready};
use crate::jobs::{self, Outcome, Work};
use crate::question::Asked;
use crate::receive::{self, Received};
use crate::refusal::{Refusal, Result, json_response};

/// What the host needs of LocateAnything.
pub struct Locating(Preparation<Prepared>);

impl Locating {
    pub fn new(model: &Locator, devices: usize) -> Self {
        let preparer = model.preparer();
        let refusal = |error| Refusal::invalid("image", error);
        Self(Preparation::new(devices, move |image| preparer.prepare(image).map_err(refusal)))
    }

    fn of(service: &Service) -> Result<&Self> {
        service.locating.as_ref().ok_or_else(|| Refusal::without_model("LocateAnything", Locator::DEFAULT_MODEL))
    }
}

pub async fn json(State(service): State<Arc<Service>>, request: Request) -> Result<Response> {
    locate(&service, Locating::of(&service)?, receive::json(&service, request, Asked::new).await?).await
}

pub async fn raw(State(service): State<Arc<Service>>, request: Request) -> Result<Response> {
    locate(&service, Locating::of(&service)?, receive::raw(&service, request, Asked::from_query).await?).await
}

async fn locate(service: &Service, model: &Locating, received: Received<Asked>) -> Result<Response> {
    let Received { place, fields: Asked { question, mut warnings }, upload } = received;
    let Ready { key, image, decoding, preparing } = service.intake.prepare(upload, &model.0, &service.pool).await?;
    // This model's input grows with the image, so a queue of large ones must count against the limit of memory.
    let mut claim = service.memory.empty_claim();
    claim.grow(image.bytes())?;
    let size = (image.width(), image.height());
    let (work, mut outcomes) = Work::locate(image, question);
    service.workers.submit(&place, key, work);

    let Outcome { found: mut answer, device, queued } = jobs::next(&mut outcomes).await?;
    answer.timing.preprocess += preparing;
    warnings.extend(answer.warnings());
    let reused_image = answer.timing.image.is_zero();
    let report = Report::new(answer, size, device, decoding);
    let Milliseconds { decode, preprocess, image, prefill, passes, sampling, .. } = report.timing_ms;
    service.metrics.observe_answer([decode, preprocess, image + prefill + passes, sampling], queued, reused_image);
    serde_json::to_vec(&Answer::new(report, queued, warnings)).map(json_response).map_err(Refusal::internal)
}
