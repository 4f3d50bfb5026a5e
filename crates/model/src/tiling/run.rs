//! The books of one image's tiles: which are still to run, and what the others found.

use std::collections::VecDeque;
use std::sync::Arc;

use lensing_media::{Image, Mask, Rect};

use super::merge::{FLOOR_SHARE, View, merge};
use super::object::Object;
use super::tile::{ImageTile, Job, Query, TileResult};
use super::{TileSize, Tiling, layout};
use crate::{
    DetectedBox, Detection, Instance, Prepared, Prompt, Result, Search, Segmentation, Timing, timed,
};

/// How often the image, or a tile of the size that was asked for, may be split into four.
const MAX_SPLITS: usize = 5;

/// How far a [`TiledRun`] has come. The whole image counts as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TileProgress {
    /// The tiles whose results are in.
    pub done: usize,
    /// All that are known of. It grows when one is split.
    pub planned: usize,
}

/// One image's tiles, and their results so far. `T` is what they are merged into.
pub struct TiledRun<T> {
    overlap: f32,
    waiting: VecDeque<ImageTile>,
    progress: TileProgress,
    findings: Findings,
    conclude: Box<dyn FnOnce(Findings) -> T + Send>,
}

struct Findings {
    phrases: Vec<PhraseFindings>,
    /// Without the whole image.
    tiles: usize,
    timing: Timing,
}

#[derive(Default)]
struct PhraseFindings {
    views: Vec<View>,
    /// The highest of any view.
    presence: f32,
    phrase_was_cut: bool,
    has_masks: bool,
    /// Whether a view that was not split is.
    is_saturated: bool,
}

impl TiledRun<Vec<Segmentation>> {
    /// A run that answers each of `prompts`. `whole` is `image` as the model takes it, and `default_threshold` the model's.
    ///
    /// It runs the whole image too. So unless `tiling` [cuts](Tiling::cuts) the image, start one only for the prompts that
    /// a plain pass left saturated.
    pub fn segmenting(
        image: &Image,
        whole: &Prepared,
        prompts: &[Prompt],
        default_threshold: f32,
        tiling: Tiling,
    ) -> Result<Self> {
        tiling.check(image.width(), image.height(), prompts)?;
        let threshold_of = move |prompt: &Prompt| prompt.threshold.unwrap_or(default_threshold);
        let for_tiles = |prompt: &Prompt| {
            prompt.check(image.width(), image.height())?;
            Ok(Prompt::new(&prompt.phrase)
                .threshold(threshold_of(prompt).min(FLOOR_SHARE * default_threshold)))
        };
        let query = Query::Segment(prompts.iter().map(for_tiles).collect::<Result<_>>()?);
        let prompts = prompts.to_vec();
        let rect = Rect::of_size(image.width(), image.height());
        Ok(Self::new(
            image,
            whole,
            query,
            prompts.len(),
            tiling,
            move |mut findings| {
                let answer = |(mut found, prompt): (PhraseFindings, Prompt)| {
                    // The run's time goes to the first phrase.
                    let mut timing = std::mem::take(&mut findings.timing);
                    let mut objects = found.objects_above(threshold_of(&prompt), rect, &mut timing);
                    let omitted = objects.len().saturating_sub(prompt.max_instances);
                    objects.truncate(prompt.max_instances);
                    let instances = objects
                        .into_iter()
                        .map(|it| Instance::new(it.score, it.box_xyxy, mask_of(it, rect)));
                    let mut answer = Segmentation::new(
                        &prompt.phrase,
                        found.presence,
                        instances.collect(),
                        timing,
                        Vec::new(),
                    );
                    answer.is_saturated = found.is_saturated;
                    answer.tiles = findings.tiles;
                    answer.with_cuts(found.phrase_was_cut, omitted)
                };
                findings
                    .phrases
                    .into_iter()
                    .zip(prompts)
                    .map(answer)
                    .collect()
            },
        ))
    }
}

impl TiledRun<Detection> {
    /// The same as [`TiledRun::segmenting`], for a detector. Its phrases share their boxes, so all run on every tile.
    pub fn detecting(
        image: &Image,
        whole: &Prepared,
        search: &Search,
        tiling: Tiling,
    ) -> Result<Self> {
        search.check()?;
        tiling.check(image.width(), image.height(), &[])?;
        let query = Query::Detect(Search {
            threshold: search
                .threshold
                .min(FLOOR_SHARE * Search::DEFAULT_THRESHOLD),
            max_instances: None,
            ..search.clone()
        });
        let search = search.clone();
        let rect = Rect::of_size(image.width(), image.height());
        Ok(Self::new(
            image,
            whole,
            query,
            search.prompts.len(),
            tiling,
            move |findings| {
                let Findings {
                    mut phrases,
                    tiles,
                    mut timing,
                } = findings;
                let mut objects = Vec::new();
                for (phrase, found) in phrases.iter_mut().enumerate() {
                    let own = found.objects_above(search.threshold, rect, &mut timing);
                    objects.extend(own.into_iter().map(|object| (phrase, object)));
                }
                objects.sort_by(|(_, a), (_, b)| b.score.total_cmp(&a.score));
                let cut = phrases.iter().map(|found| found.phrase_was_cut).collect();
                let mut answer =
                    Detection::new(&search, std::iter::empty(), cut, timing, Vec::new());
                answer.best_scores = phrases.iter().map(|found| found.presence).collect();
                answer.saturated = phrases.iter().map(|found| found.is_saturated).collect();
                answer.tiles = tiles;
                let detected = |&(
                    phrase,
                    Object {
                        score, box_xyxy, ..
                    },
                ): &(usize, Object)| DetectedBox {
                    phrase,
                    score,
                    box_xyxy,
                };
                answer.boxes = objects.iter().map(detected).collect();
                let masks = objects.into_iter().map(|(_, object)| mask_of(object, rect));
                answer.masks = phrases[0].has_masks.then(|| masks.collect());
                answer.keep_best(search.max_instances.unwrap_or(usize::MAX));
                answer
            },
        ))
    }
}

impl<T> TiledRun<T> {
    fn new(
        image: &Image,
        whole: &Prepared,
        query: Query,
        phrases: usize,
        tiling: Tiling,
        conclude: impl FnOnce(Findings) -> T + Send + 'static,
    ) -> Self {
        let rect = Rect::of_size(image.width(), image.height());
        let root = ImageTile {
            job: Arc::new(Job {
                image: image.clone(),
                whole: whole.clone(),
                query,
            }),
            rect,
            depth: 0,
            has_grid: false,
            splits_left: if tiling.size() == TileSize::Off {
                0
            } else {
                MAX_SPLITS
            },
            phrases: (0..phrases).collect(),
        };
        let mut waiting = VecDeque::from([root.clone()]);
        if let TileSize::Pixels(side) = tiling.size()
            && tiling.cuts(image.width(), image.height())
        {
            let grid = layout::grid(rect, side, tiling.overlap());
            waiting.extend(grid.into_iter().map(|rect| ImageTile {
                rect,
                depth: 1,
                ..root.clone()
            }));
            waiting[0].has_grid = true;
        }
        Self {
            overlap: tiling.overlap(),
            progress: TileProgress {
                done: 0,
                planned: waiting.len(),
            },
            waiting,
            findings: Findings {
                phrases: (0..phrases).map(|_| PhraseFindings::default()).collect(),
                tiles: 0,
                timing: Timing::default(),
            },
            conclude: Box::new(conclude),
        }
    }

    /// A tile to run. None if all are handed out, though [`TiledRun::add`] may make more.
    pub fn next_tile(&mut self) -> Option<ImageTile> {
        self.waiting.pop_front()
    }

    /// How far it has come.
    pub fn progress(&self) -> TileProgress {
        self.progress
    }

    /// Takes a tile's result, and splits the tile for the phrases that saturate it.
    pub fn add(
        &mut self,
        TileResult {
            tile,
            answers,
            timing,
        }: TileResult,
    ) {
        let saturated = tile
            .phrases
            .iter()
            .zip(&answers)
            .filter(|(_, answer)| answer.is_saturated);
        let mut crowded: Arc<[usize]> = saturated.map(|(&place, _)| place).collect();
        if !crowded.is_empty() && matches!(tile.job.query, Query::Detect(_)) {
            crowded = tile.phrases.clone();
        }
        let quarters = if crowded.is_empty() || tile.has_grid || tile.splits_left == 0 {
            Vec::new()
        } else {
            layout::quarters(tile.rect, self.overlap)
        };
        for (place, answer) in tile.phrases.iter().zip(answers) {
            let is_split =
                tile.has_grid || (!quarters.is_empty() && crowded.binary_search(place).is_ok());
            let found = &mut self.findings.phrases[*place];
            found.presence = found.presence.max(answer.presence);
            found.phrase_was_cut = answer.phrase_was_cut;
            found.has_masks = answer.has_masks;
            found.is_saturated |= answer.is_saturated && !is_split;
            found.views.push(View {
                rect: tile.view(),
                depth: tile.depth,
                is_split,
                is_saturated: answer.is_saturated,
                pieces: answer.pieces,
            });
        }
        self.findings.timing += timing;
        self.findings.tiles += usize::from(tile.depth > 0);
        self.progress.done += 1;
        self.progress.planned += quarters.len();
        self.waiting
            .extend(quarters.into_iter().map(|rect| ImageTile {
                rect,
                depth: tile.depth + 1,
                splits_left: tile.splits_left - 1,
                phrases: crowded.clone(),
                ..tile.clone()
            }));
    }

    /// Merges what the tiles found.
    ///
    /// # Panics
    /// If the result of a tile is missing.
    pub fn finish(self) -> T {
        assert_eq!(
            self.progress.done, self.progress.planned,
            "a tile was not run"
        );
        (self.conclude)(self.findings)
    }
}

impl PhraseFindings {
    /// Best first.
    fn objects_above(&mut self, threshold: f32, image: Rect, timing: &mut Timing) -> Vec<Object> {
        let views = std::mem::take(&mut self.views);
        let mut objects = timed(&mut timing.postprocess, || merge(image, views));
        objects.retain(|object| object.score > threshold);
        objects
    }
}

fn mask_of(object: Object, image: Rect) -> Mask {
    if object.shape_is_mask {
        object.shape
    } else {
        Mask::filled(image, Rect::default())
    }
}
