//! `/track`: the next frame of a video, in a session that remembers the earlier ones.

use std::sync::Arc;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use lensing::Clicks;
use lensing::graph::Stages;
use lensing::model::{Point, TaskKind};
use lensing::report::{About, MaskFormat, Milliseconds, TracksReport};
use lensing::track::{ObjectPrompt, Targets, Tracking};
use serde::{Deserialize, Serialize};

use super::{MaskFields, TaskRequest, TileFields, predict};
use crate::HttpService;
use crate::call::Call;
use crate::error::{ApiError, Result};
use crate::fields::Fields;
use crate::sessions::gone;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Given {
    session: Option<String>,
    frame: Option<usize>,
    prompts: Vec<String>,
    objects: Vec<Object>,
    forget: Vec<u32>,
}

#[derive(Deserialize)]
struct Object {
    id: u32,
    #[serde(default)]
    points: Vec<Point>,
    box_xyxy: Option<[f32; 4]>,
}

pub struct TrackRequest(Given, MaskFormat);

#[derive(Serialize)]
struct Answer {
    session: String,
    frame: usize,
    width: u32,
    height: u32,
    device: String,
    #[serde(flatten)]
    tracks: TracksReport,
    removed: Vec<u32>,
    timing_ms: Milliseconds,
}

impl Object {
    fn prompt(self) -> ObjectPrompt {
        let mut clicks = Clicks::new();
        (clicks.points, clicks.box_xyxy) = (self.points, self.box_xyxy);
        ObjectPrompt {
            id: self.id,
            clicks,
        }
    }
}

impl TaskRequest for TrackRequest {
    const TASK: TaskKind = TaskKind::Track;
    const REPEATED: &[&str] = &["prompts"];
    const DOCUMENTS: &[&str] = &["objects", "forget"];

    fn read(fields: &mut Fields) -> Result<Self> {
        let given: Given = fields.take()?;
        predict::limit(&given.prompts, &mut None, &TileFields::default())?;
        Targets::phrases(&given.prompts).check()?;
        if given.session.is_none() && given.prompts.is_empty() && given.objects.is_empty() {
            return Err(ApiError::invalid(
                "session",
                "give that of the last answer, or begin with prompts or objects",
            ));
        }
        Ok(Self(given, fields.take::<MaskFields>()?.mask_format))
    }

    async fn answer(self, mut call: Call) -> Result<Response> {
        let Self(
            Given {
                session,
                frame,
                prompts,
                objects,
                forget,
            },
            format,
        ) = self;
        let lease = Arc::new(match &session {
            Some(id) => call.sessions().resume(id)?,
            None => call.sessions().begin(Targets::phrases(&prompts))?,
        });
        let phrases = lease.0.targets.phrases.clone();
        if !prompts.is_empty() && prompts != phrases {
            return Err(ApiError::invalid(
                "prompts",
                "a session keeps those that it began with; leave them out",
            ));
        }
        let next = lease
            .0
            .tracking
            .lock()
            .as_ref()
            .map_or(0, Tracking::frames_done);
        if frame.is_some_and(|frame| frame != next) {
            return Err(ApiError::new(
                StatusCode::CONFLICT,
                "frame",
                format!("the session's next one is {next}"),
            ));
        }

        let objects: Vec<_> = objects.into_iter().map(Object::prompt).collect();
        let leased = lease.clone();
        call.pin(lease.0.home.get().copied());
        let mut results = call.submit(move |model, image, sink| {
            let session = &leased.0;
            let mut step = None;
            if *session.home.get_or_init(|| sink.home()) == sink.home() {
                let tracking = &mut *session.tracking.lock();
                let tracking = match tracking {
                    Some(tracking) => tracking,
                    None => tracking.insert(Tracking::new(model.tracker()?, &session.targets)?),
                };
                step = Some(tracking.advance(model.tracker()?, image, &objects, Stages::Skip)?);
                forget.iter().for_each(|&id| tracking.forget(id));
            }
            let _ = sink.send(step);
            Ok(())
        });
        let step = call.next(&mut results).await;
        // The job's share of the lease must end before the client can send its next frame.
        results.end().await;
        let Some(step) = step? else {
            call.sessions().end(&lease.0.id)?;
            return Err(gone());
        };

        let About {
            width,
            height,
            device,
            decoding,
            ..
        } = call.about();
        let session = lease.0.id.clone();
        let report = move || {
            let tracked = step.finish();
            Ok(Answer {
                session,
                frame: tracked.frame,
                width,
                height,
                device,
                tracks: TracksReport::new(&tracked, &phrases, format)?,
                timing_ms: Milliseconds::new(decoding, tracked.timing, phrases.len()),
                removed: tracked.removed,
            })
        };
        let answer = call.on_pool(report).await?;
        call.claim_masks(answer.tracks.mask_bytes())?;
        call.warnings.extend(answer.tracks.warning());
        let Milliseconds {
            decode,
            preprocess,
            forward,
            postprocess,
            ..
        } = answer.timing_ms;
        call.observe([decode, preprocess, forward, postprocess], false);
        let response = call.respond(answer).await?;
        lease.keep();
        Ok(response)
    }
}

/// `DELETE /track/{session}`.
pub async fn end(
    State(service): State<Arc<HttpService>>,
    Path(session): Path<String>,
) -> Result<StatusCode> {
    service
        .sessions
        .end(&session)
        .map(|()| StatusCode::NO_CONTENT)
}
