//! An image's tiles on their way through the queue. Each is a job of its own, so all devices share them, and other
//! requests get their turns in between.

use std::sync::Arc;

use lensing::model::tiling::{ImageTile, TileResult, TiledRun};
use tokio::task::JoinSet;

use crate::HttpService;
use crate::error::{ApiError, Result};
use crate::jobs::{self, DeviceResult};
use crate::queue::{JobTarget, Ticket};

/// One is being cut out or finished while the other runs.
const TILES_PER_DEVICE: usize = 2;

/// What the tiles of one request share.
#[derive(Clone)]
pub struct TileRunner {
    pub service: Arc<HttpService>,
    pub ticket: Ticket,
    pub target: JobTarget,
}

impl TileRunner {
    /// Runs every tile of `run`, and tells where the first one ran. If the client leaves, no more are begun.
    pub async fn complete<T>(self, run: &mut TiledRun<T>) -> Result<DeviceResult<()>> {
        let room = TILES_PER_DEVICE * self.service.queue.devices().len();
        let mut under_way = JoinSet::new();
        let mut begun = 0;
        let mut first = None;
        loop {
            while under_way.len() < room
                && let Some(tile) = run.next_tile()
            {
                under_way.spawn(self.clone().run(tile, begun));
                begun += 1;
            }
            let Some(result) = under_way.join_next().await else {
                return Ok(first.expect("a run has the whole image"));
            };
            let DeviceResult {
                found,
                device,
                queued,
            } = result.map_err(ApiError::internal)??;
            first.get_or_insert(DeviceResult {
                found: (),
                device,
                queued,
            });
            run.add(found);
        }
    }

    async fn run(self, tile: ImageTile, number: usize) -> Result<DeviceResult<TileResult>> {
        let Self {
            service,
            ticket,
            mut target,
        } = self;
        let preparer = service.models[target.model].preparer.clone();
        let prepare = move || Ok((tile.prepare(&preparer)?, tile));
        let (prepared, tile) = service.pool.run(prepare).await?;
        let (work, mut results) = jobs::work(move |model, sink| {
            let _ = sink.send(tile.run(&mut **model, &prepared)?);
            Ok(())
        });
        // The first is the whole image, whose features a device may hold.
        if number > 0 {
            target.image = target.image.of_tile(number);
        }
        service.queue.submit(&ticket, target, work);
        let DeviceResult {
            found,
            device,
            queued,
        } = results.next().await?;
        let found = service.pool.run(|| Ok(found.finish())).await?;
        Ok(DeviceResult {
            found,
            device,
            queued,
        })
    }
}
