//! `/detect`: boxes around what phrases describe.

use axum::response::Response;
use lensing::graph::Stages;
use lensing::model::tiling::TiledRun;
use lensing::model::{Search, TaskKind};
use lensing::report::{MaskFormat, PromptReport, Report};
use lensing::{TileSize, Tiling};

use super::{MaskFields, TaskRequest, TileFields, predict};
use crate::call::Call;
use crate::error::Result;
use crate::fields::Fields;

pub struct DetectRequest(Search, MaskFormat, Tiling);

impl TaskRequest for DetectRequest {
    const TASK: TaskKind = TaskKind::Detect;
    const REPEATED: &[&str] = &["prompts"];

    fn read(fields: &mut Fields) -> Result<Self> {
        let mut search: Search = fields.take()?;
        let tiles: TileFields = fields.take()?;
        predict::limit(&search.prompts, &mut search.max_instances, &tiles)?;
        search.check()?;
        let tiling = tiles.tiling(TileSize::Auto)?;
        Ok(Self(
            search,
            fields.take::<MaskFields>()?.mask_format,
            tiling,
        ))
    }

    fn may_tile(&self) -> bool {
        self.2.size() != TileSize::Off
    }

    async fn answer(self, mut call: Call) -> Result<Response> {
        let may_tile = self.may_tile();
        let Self(search, format, tiling) = self;
        let threshold = search.threshold;
        let mut found = None;
        if !tiling.cuts(call.image.width(), call.image.height()) {
            let asked = search.clone();
            let pending = call
                .run(move |model, image| model.detector()?.detect(image, &asked, Stages::Skip))
                .await?;
            found = Some(call.on_pool(|| Ok(pending.finish())).await?);
        }
        let found = match found {
            Some(found) if !(may_tile && found.saturated().contains(&true)) => found,
            _ => {
                call.run_tiles(|image, whole| TiledRun::detecting(image, whole, &search, tiling))
                    .await?
            }
        };
        call.check_room_for(found.masks().map_or(0, <[_]>::len), format)?;
        let about = call.about();
        let report = call
            .on_pool(move || Report::detected(about, threshold, format, &found))
            .await?;
        call.claim_masks(report.results.iter().map(PromptReport::mask_bytes).sum())?;
        call.respond_with_instances(report).await
    }
}
