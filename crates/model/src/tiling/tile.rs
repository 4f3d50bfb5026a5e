//! One image tile's way through a model.

use std::ops::ControlFlow;
use std::sync::Arc;

use lensing_graph::Stages;
use lensing_media::{Image, Rect, crop};

use super::layout::without_margins;
use super::object::Object;
use crate::{
    Backlog, Model, Pending, Prepared, Preparer, Prompt, Result, Search, Segmentation, Timing,
};

/// What all tiles of a run share.
pub(super) struct Job {
    pub image: Image,
    pub whole: Prepared,
    pub query: Query,
}

/// What a model is asked about each tile.
pub(super) enum Query {
    Segment(Vec<Prompt>),
    Detect(Search),
}

/// A part of an image that is to be run, or all of it.
#[derive(Clone)]
pub struct ImageTile {
    pub(super) job: Arc<Job>,
    pub(super) rect: Rect,
    /// The whole image has 0.
    pub(super) depth: usize,
    /// Whether it is the whole image, and tiles of a given size cover it.
    pub(super) has_grid: bool,
    /// How often it may yet be split.
    pub(super) splits_left: usize,
    /// The places of the phrases that it is for.
    pub(super) phrases: Arc<[usize]>,
}

/// What a model found in an [`ImageTile`].
pub struct TileResult {
    pub(super) tile: ImageTile,
    /// One for each of the tile's phrases.
    pub(super) answers: Vec<TileAnswer>,
    pub(super) timing: Timing,
}

pub(super) struct TileAnswer {
    pub presence: f32,
    pub phrase_was_cut: bool,
    pub is_saturated: bool,
    /// Whether the model makes masks.
    pub has_masks: bool,
    pub pieces: Vec<Object>,
}

impl ImageTile {
    /// Cuts it out and makes it ready for the model. Any thread can do that.
    pub fn prepare(&self, preparer: &Preparer) -> Result<Prepared> {
        if self.depth == 0 {
            Ok(self.job.whole.clone())
        } else {
            preparer.prepare(&crop(&self.job.image, self.rect))
        }
    }

    /// Runs `model` on what [`ImageTile::prepare`] gave.
    pub fn run(&self, model: &mut dyn Model, prepared: &Prepared) -> Result<Pending<TileResult>> {
        match &self.job.query {
            Query::Segment(prompts) => self.clone().segment(model, prepared, prompts),
            Query::Detect(search) => self.clone().detect(model, prepared, search),
        }
    }

    pub(super) fn image_rect(&self) -> Rect {
        Rect::of_size(self.job.image.width(), self.job.image.height())
    }

    /// The tile without its margins.
    pub(super) fn view(&self) -> Rect {
        without_margins(self.rect, self.image_rect())
    }

    fn segment(
        self,
        model: &mut dyn Model,
        prepared: &Prepared,
        prompts: &[Prompt],
    ) -> Result<Pending<TileResult>> {
        let prompts: Vec<_> = self
            .phrases
            .iter()
            .map(|&place| prompts[place].clone())
            .collect();
        let mut answers = Backlog::default();
        model
            .phrase_segmenter()?
            .segment(prepared, &prompts, Stages::Skip, &mut |answer| {
                answers.push(answer);
                ControlFlow::Continue(())
            })?;
        Ok(Pending::new(move || {
            let (image, view) = (self.image_rect(), self.view());
            let mut timing = Timing::default();
            let answer = |found: Segmentation| {
                timing += found.timing();
                let pieces = found.instances().iter().map(|it| {
                    Object::new(
                        image,
                        self.rect,
                        view,
                        it.score(),
                        it.box_xyxy(),
                        Some(it.mask()),
                    )
                });
                TileAnswer {
                    presence: found.presence(),
                    phrase_was_cut: found.phrase_was_cut(),
                    is_saturated: found.is_saturated(),
                    has_masks: true,
                    pieces: pieces.collect(),
                }
            };
            TileResult {
                answers: answers.finish().into_iter().map(answer).collect(),
                timing,
                tile: self,
            }
        }))
    }

    fn detect(
        self,
        model: &mut dyn Model,
        prepared: &Prepared,
        search: &Search,
    ) -> Result<Pending<TileResult>> {
        let pending = model.detector()?.detect(prepared, search, Stages::Skip)?;
        Ok(Pending::new(move || {
            let found = pending.finish();
            let (image, view) = (self.image_rect(), self.view());
            let answer = |&place: &usize| {
                let pieces = found.of_phrase(place).map(|(it, mask)| {
                    Object::new(image, self.rect, view, it.score(), it.box_xyxy(), mask)
                });
                TileAnswer {
                    presence: found.best_scores()[place],
                    phrase_was_cut: found.phrases_cut()[place],
                    is_saturated: found.saturated()[place],
                    has_masks: found.masks().is_some(),
                    pieces: pieces.collect(),
                }
            };
            TileResult {
                answers: self.phrases.iter().map(answer).collect(),
                timing: found.timing(),
                tile: self,
            }
        }))
    }
}
