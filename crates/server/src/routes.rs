//! The routes, what stands before all of them, and those that only tell of the server.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, delete, get, post};
use lensing::locate::Question;
use lensing::model::TaskKind;
use lensing::track::Tracking;
use lensing::{Clicks, Image, Prompt};
use serde_json::json;

use crate::error::{ApiError, Result, json_response};
use crate::models::ModelInfo;
use crate::queue::DeviceStatus;
use crate::tasks::predict;
use crate::{HttpService, body, call, log, metrics, page, tasks};

type ServiceState = State<Arc<HttpService>>;

/// The browser then lets the page reach nothing but this server, and run no script that a phrase might smuggle in.
const CONTENT_POLICY: &str = "default-src 'self'; img-src 'self' blob: data:; media-src blob:; base-uri 'none'; frame-ancestors 'none'";
/// The document is written by hand, and tests hold it to the routes and their fields. `utoipa` would need its derives on
/// the library's request and report types, and the same descriptions and limits again as attributes.
pub const OPENAPI: &str = include_str!("../openapi.json");
/// nginx's status for a client that left before its answer.
const CLIENT_LEFT: u16 = 499;

/// A path, and what answers it.
pub type ApiRoute = (String, MethodRouter<Arc<HttpService>>);

/// The routes of the API that need the token, if the server has one.
pub fn guarded() -> Vec<ApiRoute> {
    let mut routes = tasks::routes();
    routes.extend([
        ("/track/{session}".into(), delete(tasks::track::end)),
        ("/preview".into(), post(page::preview)),
        ("/info".into(), get(info)),
        ("/v1/models".into(), get(models)),
        ("/metrics".into(), get(scrape)),
    ]);
    routes
}

/// The routes of the API that anybody may call.
pub fn unguarded() -> Vec<ApiRoute> {
    vec![("/health".into(), get(health))]
}

pub fn router(service: Arc<HttpService>) -> Router {
    let mut router = Router::new();
    for (path, handler) in guarded() {
        router = router.route(&path, handler);
    }
    // A layer covers only the routes that were added before it.
    router = router.route_layer(from_fn_with_state(service.clone(), require_token));
    for (path, handler) in unguarded() {
        router = router.route(&path, handler);
    }
    let no_route = "there is no such route; /openapi.json lists them";
    let no_method = "this route does not take it; see /openapi.json";
    router
        .merge(page::files())
        .route("/openapi.json", get(async || json_response(OPENAPI)))
        .fallback(async move || ApiError::new(StatusCode::NOT_FOUND, "path", no_route))
        .method_not_allowed_fallback(async move || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method", no_method)
        })
        .layer(from_fn_with_state(service.clone(), front_door))
        .with_state(service)
}

/// Counts and logs a request when it is dropped, so also if its client has left.
struct Visit {
    service: Arc<HttpService>,
    method: Method,
    route: String,
    started: Instant,
    status: u16,
}

impl Drop for Visit {
    fn drop(&mut self) {
        let Self {
            method,
            route,
            status,
            ..
        } = &*self;
        let time = self.started.elapsed();
        self.service.metrics.count_request(route, *status, time);
        // Probes and scrapers would drown the rest.
        let is_routine = *method == Method::GET && matches!(status, 200 | 503);
        if !is_routine {
            log(&format!(
                "{:.10} {route} {status} {:.1} ms",
                method.as_str(),
                time.as_secs_f64() * 1000.0
            ));
        }
    }
}

async fn front_door(State(service): ServiceState, request: Request, next: Next) -> Response {
    let route = request
        .extensions()
        .get()
        .map_or("unknown", MatchedPath::as_str)
        .into();
    let method = request.method().clone();
    let allowed = service.guard.check_source(request.headers());
    let mut visit = Visit {
        service,
        method,
        route,
        started: Instant::now(),
        status: CLIENT_LEFT,
    };
    let mut response = match allowed {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    visit.status = response.status().as_u16();
    let policies = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(policies.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

async fn require_token(
    State(service): ServiceState,
    request: Request,
    next: Next,
) -> Result<Response> {
    service.guard.check_token(request.headers())?;
    Ok(next.run(request).await)
}

async fn health(State(service): ServiceState) -> impl IntoResponse {
    let devices = service.queue.devices();
    let ready = devices
        .iter()
        .filter(|device| device.status == DeviceStatus::Ready);
    let (code, status) = match ready.count() {
        0 => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
        ready if ready < devices.len() => (StatusCode::OK, "degraded"),
        _ => (StatusCode::OK, "ok"),
    };
    let body = json!({"status": status, "requests": service.queue.admitted(), "devices": devices});
    (code, json_response(body.to_string()))
}

async fn info(State(service): ServiceState) -> Response {
    let segmenter = service
        .models
        .iter()
        .find(|model| model.tasks.contains(&TaskKind::Segment));
    // As an f64, 0.1 would print with the error of an f32.
    let threshold = segmenter.and_then(|model| model.threshold?.to_string().parse::<f64>().ok());
    let info = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "model": service.identities[0].name,
        "weights": service.identities[0].weights,
        "models": service.identities,
        "precision": service.precision,
        "input_size": segmenter.and_then(|model| model.input_size).map(|size| size.width),
        "threshold": threshold,
        "queries": segmenter.and_then(|model| model.queries),
        "devices": service.queue.devices(),
        "limits": {
            "prompts": predict::MAX_PROMPTS,
            "phrase_characters": predict::MAX_PHRASE_CHARACTERS,
            "exemplars": Prompt::MAX_EXAMPLES,
            "points": Clicks::MAX_POINTS,
            "max_instances": predict::MAX_INSTANCES,
            "tiled_instances": predict::MAX_TILED_INSTANCES,
            "query_bytes": Question::MAX_QUERY_BYTES,
            "pixels": Image::MAX_PIXELS,
            "body_bytes": body::MAX_BODY_BYTES,
            "mask_bytes": call::MAX_MASK_BYTES,
            "queue": service.settings.queue,
            "sessions": service.settings.sessions,
            "session_seconds": service.settings.session_timeout.as_secs(),
            "objects": Tracking::MAX_OBJECTS,
        },
    });
    json_response(info.to_string())
}

async fn models(State(service): ServiceState) -> Response {
    let entry = |model: &ModelInfo| json!({"id": model.name, "object": "model", "created": 0, "owned_by": "lensing"});
    let data: Vec<_> = service.identities.iter().map(entry).collect();
    json_response(json!({"object": "list", "data": data}).to_string())
}

async fn scrape(State(service): ServiceState) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, metrics::CONTENT_TYPE)],
        service.metrics.render(&service.queue),
    )
}
