//! The page's files, and the picture that it shows of an image.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use lensing::model::Preparer;
use lensing::{Image, ReadOptions};
use lensing_media::{encode_fine_jpeg, resize};

use crate::HttpService;
use crate::body::{self, ClaimedBytes};
use crate::error::Result;
use crate::intake::Upload;

const MAX_PREVIEW_SIDE: u32 = 2560;

macro_rules! scripts {
    ($($name:literal),*) => {
        [$((concat!("/page/", $name, ".js"), include_bytes!(concat!("../page/", $name, ".js")).as_slice())),*]
    };
}

pub fn files() -> Router<Arc<HttpService>> {
    let scripts = scripts!(
        "activity",
        "downloads",
        "elements",
        "errors",
        "examples",
        "following",
        "gestures",
        "instances",
        "locating",
        "objects",
        "page",
        "picture",
        "results",
        "runs",
        "service",
        "source",
        "tasks",
        "timeline",
        "undo",
        "video"
    );
    let file = |kind, content: &'static [u8]| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], content) })
    };
    let mut router = Router::new()
        .route(
            "/",
            file(
                "text/html; charset=utf-8",
                include_bytes!("../page/index.html"),
            ),
        )
        .route(
            "/page/page.css",
            file(
                "text/css; charset=utf-8",
                include_bytes!("../page/page.css"),
            ),
        )
        .route(
            "/page/sample.png",
            file("image/png", include_bytes!("../page/sample.png")),
        );
    for (path, script) in scripts {
        router = router.route(path, file("text/javascript; charset=utf-8", script));
    }
    router
}

/// `POST /preview`: the image as the models see it. It needs no device, and so no place in the queue.
pub async fn preview(State(service): State<Arc<HttpService>>, body: Body) -> Result<Response> {
    let content = body::read(body, &service.memory, service.settings.client_timeout).await?;
    let upload = Upload {
        content,
        raw_size: None,
        options: ReadOptions::default(),
        parsing: Duration::ZERO,
    };
    let preparer = Preparer::new(small_jpeg);
    let image = service
        .intake
        .prepare(upload, &preparer, None, &service.pool)
        .await?
        .image;
    let jpeg: &Vec<u8> = image.input()?;
    let mut claim = service.memory.empty_claim();
    claim.grow(jpeg.len())?;
    let size = [("X-Width", image.width()), ("X-Height", image.height())];
    let body = Body::from(ClaimedBytes {
        bytes: jpeg.clone(),
        claim,
    });
    Ok((size, [(header::CONTENT_TYPE, "image/jpeg")], body).into_response())
}

fn small_jpeg(image: &Image) -> lensing::Result<Vec<u8>> {
    let longest = image.width().max(image.height()).max(MAX_PREVIEW_SIDE);
    let shrunk = |side: u32| (side * MAX_PREVIEW_SIDE).div_ceil(longest);
    Ok(encode_fine_jpeg(&resize(
        image,
        shrunk(image.width()),
        shrunk(image.height()),
    ))?)
}
