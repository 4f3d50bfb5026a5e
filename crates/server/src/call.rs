//! A request whose image is ready, on its way through a device to its answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::Response;
use lensing::model::tiling::TiledRun;
use lensing::model::{Prepared, TaskKind};
use lensing::report::{About, MaskFormat, Milliseconds, Report, in_ms};
use lensing::{AnyModel, Image};
use serde::Serialize;

use crate::HttpService;
use crate::body::{Claim, ClaimedBytes};
use crate::error::{ApiError, Result, json_response};
use crate::intake::{PreparedUpload, Upload};
use crate::jobs::{self, DeviceResult, DeviceResults, Sink};
use crate::models::HostModel;
use crate::queue::{Home, JobTarget, Ticket};
use crate::receive::Received;
use crate::sessions::Sessions;
use crate::tasks::TaskRequest;
use crate::tiles::TileRunner;

pub const MAX_MASK_BYTES: usize = 256 << 20;

pub struct Call {
    service: Arc<HttpService>,
    pub image: Prepared,
    /// The image as it came, if the request may need tiles of it.
    upload: Option<Upload>,
    pub warnings: Vec<String>,
    target: JobTarget,
    ticket: Ticket,
    decoding: Duration,
    /// The device that has answered, and how long the request waited for it.
    device: String,
    queued: Duration,
    /// For an input that grows with the image, and for the masks of the answer.
    input_claim: Claim,
    mask_claim: Claim,
}

/// The command's JSON, with what only a server has to tell.
#[derive(Serialize)]
struct ResponseBody<R> {
    #[serde(flatten)]
    report: R,
    queue_ms: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl Call {
    /// Decodes and resizes the image for the model with the index `model`, which does `task`.
    pub async fn new<F: TaskRequest>(
        service: Arc<HttpService>,
        task: TaskKind,
        model: usize,
        received: Received<F>,
    ) -> Result<(Self, F)> {
        let Received {
            ticket,
            request,
            mut warnings,
            upload,
        } = received;
        let kept = request
            .may_tile()
            .then(|| upload.copy(&service.memory))
            .transpose()?;
        let HostModel {
            preparer, cache, ..
        } = &service.models[model];
        let PreparedUpload {
            key,
            image,
            reading,
            decoding,
        } = service
            .intake
            .prepare(upload, preparer, Some(cache), &service.pool)
            .await?;
        warnings.extend(reading.note());
        let mut input_claim = service.memory.empty_claim();
        input_claim.grow(image.extra_bytes())?;
        let call = Self {
            image,
            upload: kept,
            warnings,
            target: JobTarget {
                task,
                model,
                image: key,
                home: None,
            },
            ticket,
            decoding,
            device: String::new(),
            queued: Duration::ZERO,
            input_claim,
            mask_claim: service.memory.empty_claim(),
            service,
        };
        Ok((call, request))
    }

    pub fn model(&self) -> &HostModel {
        &self.service.models[self.target.model]
    }

    pub fn sessions(&self) -> &Sessions {
        &self.service.sessions
    }

    /// Its jobs will run on `home`, if it has one.
    pub fn pin(&mut self, home: Option<Home>) {
        self.target.home = home;
    }

    /// Queues `run` for a device.
    pub fn submit<T: Send + 'static>(
        &self,
        run: impl Fn(&mut AnyModel, &Prepared, &mut Sink<T>) -> lensing::Result<()> + Send + 'static,
    ) -> DeviceResults<T> {
        let image = self.image.clone();
        let (work, results) = jobs::work(move |model, sink| run(model, &image, sink));
        self.service.queue.submit(&self.ticket, self.target, work);
        results
    }

    /// Waits for the device's next result.
    pub async fn next<T>(&mut self, results: &mut DeviceResults<T>) -> Result<T> {
        let DeviceResult {
            found,
            device,
            queued,
        } = results.next().await?;
        self.device = device;
        self.queued = queued;
        Ok(found)
    }

    /// The one result of `run` on a device.
    pub async fn run<T: Send + 'static>(
        &mut self,
        run: impl Fn(&mut AnyModel, &Prepared) -> lensing::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut results = self.submit(move |model, image, sink| {
            let _ = sink.send(run(model, image)?);
            Ok(())
        });
        self.next(&mut results).await
    }

    /// Runs the tiles that `begin` plans for the decoded image, on all devices, and merges their results. A request can
    /// do so once.
    pub async fn run_tiles<T: Send + 'static>(
        &mut self,
        begin: impl FnOnce(&Image, &Prepared) -> lensing::Result<TiledRun<T>>,
    ) -> Result<T> {
        let HttpService { intake, pool, .. } = &*self.service;
        let upload = self
            .upload
            .take()
            .expect("the request said that it may tile");
        let started = Instant::now();
        let pixels = self.image.width() * self.image.height();
        let (image, _room) = intake.decode_for_tiles(upload, pixels, pool).await?;
        self.decoding += started.elapsed();
        let mut run = begin(&image, &self.image)?;
        let runner = TileRunner {
            service: self.service.clone(),
            ticket: self.ticket.clone(),
            target: self.target,
        };
        let first = runner.complete(&mut run).await?;
        if self.device.is_empty() {
            (self.device, self.queued) = (first.device, first.queued);
        }
        self.on_pool(|| Ok(run.finish())).await
    }

    /// Does the host's heavy `work` on the pool.
    pub async fn on_pool<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> lensing::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.service
            .pool
            .run(|| work().map_err(ApiError::internal))
            .await
    }

    /// The head of a report. It names the device only once that has answered.
    pub fn about(&self) -> About {
        let (width, height) = (self.image.width(), self.image.height());
        let input_size = self.model().input_size.map(|size| size.width);
        About {
            width,
            height,
            input_size,
            device: self.device.clone(),
            decoding: self.decoding,
        }
    }

    /// Counts encoded masks against the limits of the answer and of the server.
    pub fn claim_masks(&mut self, bytes: usize) -> Result<()> {
        self.check_mask_bytes(bytes)?;
        self.mask_claim.grow(bytes)
    }

    /// Refuses so many masks before they are encoded, if they cannot fit. A PNG has every pixel of the image.
    pub fn check_room_for(&self, masks: usize, format: MaskFormat) -> Result<()> {
        const BEST_DEFLATE_RATIO: usize = 1032;
        let pixels = self.image.width() as usize * self.image.height() as usize;
        match format {
            MaskFormat::Png => self.check_mask_bytes(masks * (pixels / BEST_DEFLATE_RATIO)),
            _ => Ok(()),
        }
    }

    fn check_mask_bytes(&self, bytes: usize) -> Result<()> {
        if self.mask_claim.bytes() + bytes > MAX_MASK_BYTES {
            let remedy = "choose compressed_rle, a higher threshold or a lower max_instances";
            let problem = format!(
                "the masks would take more than {} MiB; {remedy}",
                MAX_MASK_BYTES >> 20
            );
            return Err(ApiError::invalid("mask_format", problem));
        }
        Ok(())
    }

    /// Notes the milliseconds of decoding, preprocessing, the network and postprocessing for `/metrics`.
    pub fn observe(&self, milliseconds: [f64; 4], reused_image: bool) {
        self.service
            .metrics
            .observe_answer(milliseconds, self.queued, reused_image);
    }

    /// [`Call::respond`], with the warnings and the times of `report`.
    pub async fn respond_with_instances(mut self, report: Report) -> Result<Response> {
        self.warnings.extend(report.warnings());
        for result in report.results.iter().filter(|it| it.num_omitted > 0) {
            let prompt = &result.prompt;
            let kept = result.num_instances;
            let all = kept + result.num_omitted;
            self.warnings.push(format!(
                "\"{prompt:.40}\" has {all} instances, and max_instances kept the best {kept}"
            ));
        }
        let Milliseconds {
            decode,
            preprocess,
            forward,
            postprocess,
            ..
        } = report.timing_ms;
        let reused_image = report
            .results
            .iter()
            .all(|result| result.timing.image.is_zero());
        self.observe([decode, preprocess, forward, postprocess], reused_image);
        self.respond(report).await
    }

    pub async fn respond(self, report: impl Serialize + Send + 'static) -> Result<Response> {
        drop(self.input_claim);
        let answer = ResponseBody {
            report,
            queue_ms: in_ms(self.queued),
            warnings: self.warnings,
        };
        let bytes = self
            .service
            .pool
            .run(move || serde_json::to_vec(&answer).map_err(ApiError::internal))
            .await?;
        Ok(json_response(Body::from(ClaimedBytes {
            bytes,
            claim: self.mask_claim,
        })))
    }
}
