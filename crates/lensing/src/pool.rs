//! One model on several devices, which share the tiles of an image.

use std::borrow::BorrowMut;
use std::ops::{ControlFlow, DerefMut};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::thread;

use crossbeam_channel::unbounded;
use lensing_graph::Stages;
use lensing_model::tiling::{ImageTile, TileProgress, TileResult, TiledRun};
use lensing_model::{Backlog, Prepared, Preparer, Search};
use parking_lot::{Mutex, MutexGuard};

use crate::{AnyModel, Detection, Error, Image, Prompt, Result, Segmentation, TileSize, Tiling};

/// While one has the device, the other cuts out its next tile or enlarges its masks.
const THREADS_PER_DEVICE: usize = 2;

/// The same model on one or more devices, owned or borrowed. Threads may share it.
pub struct ModelPool<M = AnyModel> {
    models: Vec<Mutex<M>>,
    preparer: Preparer,
}

impl<M: BorrowMut<AnyModel> + Send> ModelPool<M> {
    /// A pool of `models`, which have the same weights.
    ///
    /// # Panics
    /// If there is none.
    pub fn new(models: impl IntoIterator<Item = M>) -> Self {
        let models: Vec<_> = models.into_iter().collect();
        Self {
            preparer: models[0].borrow().preparer(),
            models: models.into_iter().map(Mutex::new).collect(),
        }
    }

    /// Waits for the model at this place, and keeps other threads from it until the result is dropped.
    pub fn lock(&self, place: usize) -> impl DerefMut<Target = AnyModel> + '_ {
        MutexGuard::map(self.models[place].lock(), BorrowMut::borrow_mut)
    }

    /// What makes images ready for its models.
    pub fn preparer(&self) -> &Preparer {
        &self.preparer
    }

    /// What answers requests about `image`, of which `prepared` is made, with `tiling`.
    pub fn tiler<'a>(
        &'a self,
        image: &'a Image,
        prepared: &'a Prepared,
        tiling: Tiling,
    ) -> Tiler<'a, M> {
        Tiler {
            pool: self,
            image,
            prepared,
            tiling,
            watch: Box::new(|_| ControlFlow::Continue(())),
        }
    }

    fn run_tile(&self, device: usize, tile: &ImageTile) -> Result<TileResult> {
        let prepared = tile.prepare(&self.preparer)?;
        let pending = tile.run(&mut **self.lock(device), &prepared)?;
        Ok(pending.finish())
    }
}

/// One image and a [`ModelPool`]. A plain pass over the whole image takes the first device, and tiles take all.
pub struct Tiler<'a, M> {
    pool: &'a ModelPool<M>,
    image: &'a Image,
    prepared: &'a Prepared,
    tiling: Tiling,
    watch: Box<dyn FnMut(Option<TileProgress>) -> ControlFlow<()> + 'a>,
}

impl<'a, M: BorrowMut<AnyModel> + Send> Tiler<'a, M> {
    /// Has `watch` told of each tile that is done, and with None of each phrase of a plain pass. It may stop the request,
    /// which then fails.
    #[must_use]
    pub fn watched(self, watch: impl FnMut(Option<TileProgress>) -> ControlFlow<()> + 'a) -> Self {
        Self {
            watch: Box::new(watch),
            ..self
        }
    }

    /// The answer to each of `prompts`. `stages` are those of the first on the whole image.
    pub fn segment(&mut self, prompts: &[Prompt], stages: Stages) -> Result<Vec<Segmentation>> {
        self.tiling
            .check(self.image.width(), self.image.height(), prompts)?;
        if self.is_cut() {
            let mut results = self.segment_tiles(prompts)?;
            if stages == Stages::Keep && !prompts.is_empty() {
                let first = self.segment_whole(&prompts[..1], stages)?.remove(0);
                results[0] = results[0].clone().replacing(first);
            }
            return Ok(results);
        }
        let mut results = self.segment_whole(prompts, stages)?;
        let crowded: Vec<_> = (0..prompts.len())
            .filter(|&place| {
                results[place].is_saturated() && self.tiling.splits_for(&prompts[place])
            })
            .collect();
        if !crowded.is_empty() {
            let again: Vec<_> = crowded
                .iter()
                .map(|&place| prompts[place].clone())
                .collect();
            for (place, tiled) in crowded.into_iter().zip(self.segment_tiles(&again)?) {
                results[place] = tiled.replacing(results[place].clone());
            }
        }
        Ok(results)
    }

    /// [`Tiler::segment`] without the plain pass, for prompts that are known to need tiles.
    pub fn segment_tiles(&mut self, prompts: &[Prompt]) -> Result<Vec<Segmentation>> {
        let threshold = self.pool.lock(0).phrase_segmenter()?.default_threshold();
        self.complete(TiledRun::segmenting(
            self.image,
            self.prepared,
            prompts,
            threshold,
            self.tiling,
        )?)
    }

    /// The boxes that `search` keeps. `stages` are those of the whole image.
    pub fn detect(&mut self, search: &Search, stages: Stages) -> Result<Detection> {
        let run = TiledRun::detecting(self.image, self.prepared, search, self.tiling)?;
        if self.is_cut() && stages == Stages::Skip {
            return self.complete(run);
        }
        let pending = self
            .pool
            .lock(0)
            .detector()?
            .detect(self.prepared, search, stages)?;
        let first = pending.finish();
        if self.is_cut()
            || (first.saturated().contains(&true) && self.tiling.size() != TileSize::Off)
        {
            Ok(self.complete(run)?.replacing(first))
        } else {
            Ok(first)
        }
    }

    fn is_cut(&self) -> bool {
        self.tiling.cuts(self.image.width(), self.image.height())
    }

    fn segment_whole(&mut self, prompts: &[Prompt], stages: Stages) -> Result<Vec<Segmentation>> {
        let mut answers = Backlog::default();
        self.pool.lock(0).phrase_segmenter()?.segment(
            self.prepared,
            prompts,
            stages,
            &mut |answer| {
                answers.push(answer);
                (self.watch)(None)
            },
        )?;
        let results = answers.finish();
        if results.len() < prompts.len() {
            return Err(stopped());
        }
        Ok(results)
    }

    /// Runs each tile on the first device that is free.
    fn complete<T>(&mut self, mut run: TiledRun<T>) -> Result<T> {
        let pool = self.pool;
        let threads = THREADS_PER_DEVICE * pool.models.len();
        thread::scope(|scope| {
            let (hand_out, tiles) = unbounded::<ImageTile>();
            let (hand_in, results) = unbounded();
            for device in (0..pool.models.len()).cycle().take(threads) {
                let (tiles, hand_in) = (tiles.clone(), hand_in.clone());
                scope.spawn(move || {
                    for tile in tiles {
                        // The caller waits for every result, so it has to hear of a panic too.
                        let _ = hand_in.send(catch_unwind(AssertUnwindSafe(|| {
                            pool.run_tile(device, &tile)
                        })));
                    }
                });
            }
            let mut under_way = 0;
            loop {
                if (self.watch)(Some(run.progress())).is_break() {
                    return Err(stopped());
                }
                while under_way < threads
                    && let Some(tile) = run.next_tile()
                {
                    hand_out.send(tile).expect("this scope holds a receiver");
                    under_way += 1;
                }
                if under_way == 0 {
                    return Ok(());
                }
                let result = results.recv().expect("this scope holds a sender");
                run.add(result.unwrap_or_else(|panic| resume_unwind(panic))?);
                under_way -= 1;
            }
        })?;
        Ok(run.finish())
    }
}

fn stopped() -> Error {
    Error::input("the request was stopped")
}
