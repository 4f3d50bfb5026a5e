//! `POST /predict` and `POST /predict_raw`.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use lensing::Sam3;
use lensing::staged::Prepared;

use crate::intake::Preparation;
use crate::jobs::Work;
use crate::receive::{self, Received};
use crate::refusal::{Refusal, Result};
use crate::request::Fields;
use crate::{Service, answer};

/// What the host needs of SAM 3.
pub struct Segmenting {
    preparation: Preparation<Prepared>,
    pub input_size: usize,
}

impl Segmenting {
    pub fn new(model: &Sam3, devices: usize) -> Self {
        let preparer = model.preparer();
        let preparation = Preparation::new(devices, move |image| Ok(preparer.prepare(image)));
        Self { preparation, input_size: model.input_size() }
    }

    fn of(service: &Service) -> Result<&Self> {
        service.segmenting.as_ref().ok_or_else(|| Refusal::without_model("SAM 3", Sam3::DEFAULT_MODEL))
    }
}

pub async fn json(State(service): State<Arc<Service>>, request: Request) -> Result<Response> {
    predict(&service, Segmenting::of(&service)?, receive::json(&service, request, Fields::new).await?).await
}

pub async fn raw(State(service): State<Arc<Service>>, request: Request) -> Result<Response> {
    predict(&service, Segmenting::of(&service)?, receive::raw(&service, request, Fields::from_query).await?).await
}

async fn predict(service: &Service, model: &Segmenting, received: Received<Fields>) -> Result<Response> {
    let Received { place, fields, upload } = received;
    let ready = service.intake.prepare(upload, &model.preparation, &service.pool).await?;
    let prompts = fields.prompts(ready.image.width(), ready.image.height())?;
    let count = prompts.len();
    let (work, outcomes) = Work::segment(ready.image.clone(), prompts);
    service.workers.submit(&place, ready.key, work);
    answer::collect(service, model.input_size, fields, ready, outcomes, count).await
}
