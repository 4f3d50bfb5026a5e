//! The routes that take an image: two for each task, one with JSON and one with the file as its body.

pub mod click;
pub mod detect;
pub mod locate;
pub mod predict;
pub mod track;
pub mod whole_image;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::response::Response;
use axum::routing::post;
use lensing::model::TaskKind;
use lensing::report::MaskFormat;
use lensing::{Alpha, TileSize, Tiling};
use serde::Deserialize;

use crate::call::Call;
use crate::error::{ApiError, Result};
use crate::fields::{Fields, as_flag};
use crate::routes::ApiRoute;
use crate::{HttpService, receive};

/// One task's request, without its image.
pub trait TaskRequest: Sized + Send + 'static {
    const TASK: TaskKind;
    /// What becomes of transparency if the request does not say.
    const ALPHA: Alpha = Alpha::White;
    /// The fields that a query may repeat.
    const REPEATED: &[&str] = &[];
    /// The fields that a query gives in JSON.
    const DOCUMENTS: &[&str] = &[];

    /// Takes its fields, and refuses all that it can without the image.
    fn read(fields: &mut Fields) -> Result<Self>;

    /// Whether its image may be cut into tiles.
    fn may_tile(&self) -> bool {
        false
    }

    fn answer(self, call: Call) -> impl Future<Output = Result<Response>> + Send;
}

/// The field of every task that may give masks.
#[derive(Default, Deserialize)]
#[serde(default)]
struct MaskFields {
    mask_format: MaskFormat,
}

/// The fields of the tasks that find every instance of a phrase.
#[derive(Default, Deserialize)]
#[serde(default)]
struct TileFields {
    #[serde(deserialize_with = "as_flag")]
    tile: Option<TileSize>,
    tile_overlap: Option<f32>,
}

impl TileFields {
    /// Whether the request itself asks for tiles, and so for more instances than one pass can find.
    fn are_asked_for(&self) -> bool {
        self.tile.is_some_and(|size| size != TileSize::Off)
    }

    fn tiling(&self, default: TileSize) -> lensing::Result<Tiling> {
        Tiling::default().with(self.tile.or(Some(default)), self.tile_overlap)
    }
}

pub const fn route(task: TaskKind) -> &'static str {
    match task {
        TaskKind::Segment => "/predict",
        TaskKind::Click => "/click",
        TaskKind::Track => "/track",
        TaskKind::Detect => "/detect",
        TaskKind::Locate => "/locate",
        TaskKind::Classify => "/classify",
        TaskKind::Embed => "/embed",
    }
}

pub fn routes() -> Vec<ApiRoute> {
    [
        pair::<predict::PredictRequest>(),
        pair::<click::ClickRequest>(),
        pair::<track::TrackRequest>(),
        pair::<detect::DetectRequest>(),
        pair::<locate::LocateRequest>(),
        pair::<whole_image::ClassifyRequest>(),
        pair::<whole_image::EmbedRequest>(),
    ]
    .concat()
}

fn pair<E: TaskRequest>() -> [ApiRoute; 2] {
    let path = route(E::TASK);
    [
        (path.into(), post(handle::<E, false>)),
        (format!("{path}_raw"), post(handle::<E, true>)),
    ]
}

async fn handle<E: TaskRequest, const RAW: bool>(
    State(service): State<Arc<HttpService>>,
    request: Request,
) -> Result<Response> {
    let model = service
        .models
        .iter()
        .position(|model| model.tasks.contains(&E::TASK));
    let model = model.ok_or_else(|| ApiError::without_model(E::TASK))?;
    let received = if RAW {
        receive::raw::<E>(&service, request).await
    } else {
        receive::json(&service, request).await
    };
    let (call, request) = Call::new(service, E::TASK, model, received?).await?;
    request.answer(call).await
}
