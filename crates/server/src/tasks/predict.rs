//! `/predict`: every instance of each phrase.

use axum::response::Response;
use lensing::graph::Stages;
use lensing::model::tiling::TiledRun;
use lensing::model::{Pending, Phrases, TaskKind};
use lensing::report::{MaskFormat, PromptReport, Report};
use lensing::{Alpha, Segmentation, TileSize, Tiling};

use super::{MaskFields, TaskRequest, TileFields};
use crate::call::Call;
use crate::error::{ApiError, Result};
use crate::fields::Fields;

pub const MAX_PROMPTS: usize = 256;
pub const MAX_INSTANCES: usize = 200;
pub const MAX_TILED_INSTANCES: usize = 100_000;
pub const MAX_PHRASE_CHARACTERS: usize = 4096;
/// The ttnn service's default.
const DEFAULT_MAX_INSTANCES: usize = 50;

pub struct PredictRequest(Phrases, MaskFormat, Tiling);

impl TaskRequest for PredictRequest {
    const TASK: TaskKind = TaskKind::Segment;
    /// The ttnn service ignores alpha.
    const ALPHA: Alpha = Alpha::Ignore;
    const REPEATED: &[&str] = &["prompts", "thresholds"];
    const DOCUMENTS: &[&str] = &["exemplars"];

    fn read(fields: &mut Fields) -> Result<Self> {
        let mut phrases: Phrases = fields.take()?;
        let tiles: TileFields = fields.take()?;
        limit(&phrases.prompts, &mut phrases.max_instances, &tiles)?;
        phrases.check()?;
        // The ttnn service runs one pass.
        let tiling = tiles.tiling(TileSize::Off)?;
        Ok(Self(
            phrases,
            fields.take::<MaskFields>()?.mask_format,
            tiling,
        ))
    }

    fn may_tile(&self) -> bool {
        self.2.size() != TileSize::Off
    }

    /// Encodes each phrase's masks while the device works on the next.
    async fn answer(self, mut call: Call) -> Result<Response> {
        let Self(phrases, format, tiling) = self;
        let (width, height) = (call.image.width(), call.image.height());
        let prompts = phrases.prompts(width, height)?;
        tiling.check(width, height, &prompts)?;
        let mut results: Vec<_> = prompts.iter().map(|_| None).collect();
        if !tiling.cuts(width, height) {
            let asked = prompts.clone();
            let mut per_phrase = call.submit(move |model, image, sink| {
                model
                    .phrase_segmenter()?
                    .segment(image, &asked, Stages::Skip, &mut |found| sink.send(found))
            });
            for (result, prompt) in results.iter_mut().zip(&prompts) {
                let found = call.next(&mut per_phrase).await?;
                if !(found.is_saturated() && tiling.splits_for(prompt)) {
                    *result = Some(encode(&mut call, found, format).await?);
                }
            }
        }
        let (places, crowded): (Vec<_>, Vec<_>) = results
            .iter_mut()
            .zip(prompts)
            .filter(|(result, _)| result.is_none())
            .unzip();
        if !crowded.is_empty() {
            let threshold = call.model().threshold.unwrap_or_default();
            let tiled = call
                .run_tiles(|image, whole| {
                    TiledRun::segmenting(image, whole, &crowded, threshold, tiling)
                })
                .await?;
            for (place, found) in places.into_iter().zip(tiled) {
                call.check_room_for(found.instances().len(), format)?;
                *place = Some(encode(&mut call, Pending::ready(found), format).await?);
            }
        }
        let results = results.into_iter().flatten().collect();
        let threshold = phrases
            .threshold
            .or(call.model().threshold)
            .unwrap_or_default();
        let report = Report::new(call.about(), threshold, format, results);
        call.respond_with_instances(report).await
    }
}

async fn encode(
    call: &mut Call,
    found: Pending<Segmentation>,
    format: MaskFormat,
) -> Result<PromptReport> {
    let result = call
        .on_pool(move || PromptReport::new(&found.finish(), format))
        .await?;
    call.claim_masks(result.mask_bytes())?;
    Ok(result)
}

/// Holds a request to the server's limits, which the library does not have.
pub(super) fn limit(
    prompts: &[String],
    max_instances: &mut Option<usize>,
    tiles: &TileFields,
) -> Result<()> {
    if prompts.len() > MAX_PROMPTS {
        return Err(ApiError::invalid(
            "prompts",
            format!("give 1 to {MAX_PROMPTS} phrases, not {}", prompts.len()),
        ));
    }
    if let Some(place) = prompts
        .iter()
        .position(|phrase| phrase.chars().nth(MAX_PHRASE_CHARACTERS).is_some())
    {
        let problem =
            format!("it has more than {MAX_PHRASE_CHARACTERS} characters; give a few words");
        return Err(ApiError::invalid(format!("prompts[{place}]"), problem));
    }
    let (default, most) = if tiles.are_asked_for() {
        (MAX_TILED_INSTANCES, MAX_TILED_INSTANCES)
    } else {
        (DEFAULT_MAX_INSTANCES, MAX_INSTANCES)
    };
    if *max_instances.get_or_insert(default) > most {
        return Err(ApiError::invalid(
            "max_instances",
            format!("give a whole number from 1 to {most}"),
        ));
    }
    Ok(())
}
