//! From what a device gives, phrase by phrase, to the JSON of an answer.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::Response;
use lensing::report::{Milliseconds, PromptReport, Report, cut_warning, in_ms};
use lensing::staged::{Pending, Prepared};
use serde::Serialize;

use crate::Service;
use crate::body::Held;
use crate::intake::Ready;
use crate::jobs::{self, Outcomes};
use crate::refusal::{Refusal, Result, json_response};
use crate::request::Fields;

pub const MAX_MASK_BYTES: usize = 256 << 20;

/// The command's JSON, with what only a server has to tell.
#[derive(Serialize)]
pub struct Answer<R> {
    #[serde(flatten)]
    report: R,
    queue_ms: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl<R> Answer<R> {
    pub fn new(report: R, queued: Duration, warnings: Vec<String>) -> Self {
        Self { report, queue_ms: in_ms(queued), warnings }
    }
}

/// Encodes each phrase's masks while the device works on the next.
pub async fn collect(
    service: &Service,
    input_size: usize,
    fields: Fields,
    ready: Ready<Prepared>,
    mut outcomes: Outcomes<Pending>,
    prompts: usize,
) -> Result<Response> {
    let Fields { threshold, mask_format, mut warnings, .. } = fields;
    let (mut results, mut timings, mut claim) = (Vec::new(), Vec::new(), service.memory.empty_claim());
    let (mut device, mut queued, mut encoding) = (String::new(), Duration::ZERO, Duration::ZERO);
    for _ in 0..prompts {
        let outcome = jobs::next(&mut outcomes).await?;
        (device, queued) = (outcome.device, outcome.queued);
        let encode = move || {
            let (found, started) = (outcome.found.finish(), Instant::now());
            let result = PromptReport::new(&found, mask_format).map_err(Refusal::internal)?;
            Ok((result, found.timing(), found.phrase_was_cut(), started.elapsed()))
        };
        let (result, timing, was_cut, spent) = service.pool.run(encode).await?;
        if claim.bytes() + result.mask_bytes() > MAX_MASK_BYTES {
            let remedy = "choose compressed_rle, a higher threshold or a lower max_instances";
            let problem = format!("the masks would take more than {} MiB; {remedy}", MAX_MASK_BYTES >> 20);
            return Err(Refusal::invalid("mask_format", problem));
        }
        claim.grow(result.mask_bytes())?;
        warnings.extend(was_cut.then(|| cut_warning(&result.prompt)));
        results.push(result);
        timings.push(timing);
        encoding += spent;
    }
    timings[0].preprocess += ready.preparing;
    let timing_ms = Milliseconds::new(&timings, prompts, ready.decoding, encoding);
    let Milliseconds { decode, preprocess, forward, postprocess, .. } = timing_ms;
    service.metrics.observe_answer([decode, preprocess, forward, postprocess], queued, timings[0].image.is_zero());

    let (width, height) = (ready.image.width(), ready.image.height());
    let report = Report { width, height, input_size, threshold, mask_format, device, results, timing_ms };
    let answer = Answer::new(report, queued, warnings);
    let bytes = service.pool.run(move || serde_json::to_vec(&answer).map_err(Refusal::internal)).await?;
    Ok(json_response(Body::from(Held { bytes, claim })))
}
