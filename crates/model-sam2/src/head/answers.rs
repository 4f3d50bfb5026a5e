//! The host's side of the head: it replays a batch of prompts, and chooses among each one's four masks.

use std::time::Duration;

use lensing_graph::{Input, Matrix, Outputs, Shape, Stages};
use lensing_model::{
    Candidate, Clicks, Decoded, NamedStages, Prepared, Result, Timing, replace_small_regions,
    sigmoid, timed,
};

use super::Head;
use super::prompt_encoder::MASKS;
use super::prompts::{self, Batch, Inputs, LEADING_TOKENS};
use crate::config::Stability;
use crate::z_order;

/// The three masks that are meant for an ambiguous prompt.
const CANDIDATES: [usize; 3] = [1, 2, 3];

/// The logit that a hole is filled with.
const FILLED: f32 = 10.0;

/// Runs the head's graph for a batch, and adds the time that this took.
pub type Replay<'a> =
    &'a mut dyn FnMut(Batch, Stages, &[Input<'_>], &mut Duration) -> lensing_graph::Result<Outputs>;

/// What the decoder gave for one prompt.
struct MaskSet<'a> {
    iou: Vec<f32>,
    object_logit: f32,
    /// As the graph lays them out.
    logits: Matrix,
    /// For each cell of a mask in raster order, its place in Z-order.
    places: &'a [u32],
    points: usize,
    /// A lone point is, and so is a tracked frame without any.
    is_ambiguous: bool,
    chosen: usize,
}

impl MaskSet<'_> {
    fn logits_of(&self, mask: usize) -> impl Iterator<Item = f32> {
        self.places
            .iter()
            .map(move |&place| self.logits.values()[place as usize * MASKS + mask])
    }

    fn picture(&self, mask: usize) -> Matrix {
        let side = self.places.len().isqrt();
        Matrix::new(Shape::new(side, side), self.logits_of(mask).collect())
    }

    fn is_stable(&self, mask: usize, Stability { delta, share }: Stability) -> bool {
        let area = |threshold: f32| {
            self.logits_of(mask)
                .filter(|&logit| logit > threshold)
                .count() as f32
        };
        let (inner, outer) = (area(delta), area(-delta));
        outer == 0.0 || inner / outer >= share
    }

    /// An ambiguous prompt gets the best candidate. So does any whose own mask is unstable.
    fn choose(&self, stability: Option<Stability>) -> usize {
        if !self.is_ambiguous && stability.is_none_or(|stability| self.is_stable(0, stability)) {
            return 0;
        }
        let mut best = CANDIDATES[0];
        for mask in CANDIDATES {
            if self.iou[mask] > self.iou[best] {
                best = mask;
            }
        }
        best
    }
}

/// The mask that a tracker takes of one prompt's four.
pub(crate) struct Choice {
    pub logits: Matrix,
    pub iou: f32,
    pub object_logit: f32,
    /// The mask whose token makes the pointer.
    pub token: usize,
}

impl Head {
    /// Answers `prompts` about the image whose features it holds, with their masks one after the other. Only a lone
    /// prompt may have an earlier mask or keep its `stages`.
    pub fn decode(
        &self,
        replay: Replay<'_>,
        image: &Prepared,
        prompts: &[Clicks],
        stages: Stages,
        timing: Timing,
    ) -> Result<Decoded> {
        let mut decoded = Decoded {
            masks: Vec::new(),
            presence: 0.0,
            timing,
            stages: Vec::new(),
        };
        for batch in prompts.chunks(Batch::MAX_PROMPTS) {
            let inputs = Inputs::new(batch, image, &self.config)?;
            let mut outputs = replay(
                inputs.batch,
                stages,
                &inputs.list(),
                &mut decoded.timing.prompt,
            )?;
            let sets = self.mask_sets(&mut outputs, batch)?;
            for (masks, clicks) in sets.iter().zip(batch) {
                let chosen = [masks.chosen];
                let wanted = if clicks.candidates {
                    &CANDIDATES[..]
                } else {
                    &chosen
                };
                let candidate = |&mask: &usize| self.candidate(masks, mask);
                timed(&mut decoded.timing.postprocess, || {
                    decoded.masks.extend(wanted.iter().map(candidate))
                });
                decoded.presence = decoded.presence.max(sigmoid(masks.object_logit));
            }
            if stages == Stages::Keep {
                decoded.stages = kept_stages(&mut outputs, &sets[0])?;
            }
        }
        Ok(decoded)
    }

    /// What a tracker takes of one replay's `outputs`, and the stages of its first prompt.
    pub(crate) fn choose(
        &self,
        outputs: &mut Outputs,
        prompts: &[Clicks],
        stages: Stages,
    ) -> Result<(Vec<Choice>, NamedStages)> {
        let sets = self.mask_sets(outputs, prompts)?;
        let choice = |masks: &MaskSet| Choice {
            logits: masks.picture(masks.chosen),
            iou: masks.iou[masks.chosen],
            object_logit: masks.object_logit,
            token: if masks.is_ambiguous { masks.chosen } else { 0 },
        };
        let kept = match stages {
            Stages::Keep => kept_stages(outputs, &sets[0])?,
            Stages::Skip => Vec::new(),
        };
        Ok((sets.iter().map(choice).collect(), kept))
    }

    fn mask_sets(&self, outputs: &mut Outputs, prompts: &[Clicks]) -> Result<Vec<MaskSet<'_>>> {
        let places = self
            .places
            .get_or_init(|| z_order::rows(self.config.mask_side()));
        let iou = outputs.take("iou")?;
        let object_logits = outputs.take("object_logit")?;
        let set = |(place, clicks): (usize, &Clicks)| {
            let points = prompts::points(clicks).len();
            let mut masks = MaskSet {
                iou: iou.row(place).to_vec(),
                object_logit: object_logits.row(place)[0],
                logits: outputs.take(&format!("mask_logits.{place}"))?,
                places,
                points,
                is_ambiguous: clicks.candidates
                    || points == 1
                    || points == 0 && clicks.earlier_logits.is_none(),
                chosen: 0,
            };
            masks.chosen = masks.choose(self.config.stability);
            Ok(masks)
        };
        prompts.iter().enumerate().map(set).collect()
    }

    fn candidate(&self, masks: &MaskSet, mask: usize) -> Candidate {
        let logits = masks.picture(mask);
        Candidate {
            score: masks.iou[mask],
            filled: (self.max_hole > 0)
                .then(|| replace_small_regions(&logits, false, self.max_hole, FILLED)),
            logits,
        }
    }
}

/// The first prompt's stages without the rows of padding, and with its masks as columns in raster order.
fn kept_stages(outputs: &mut Outputs, masks: &MaskSet) -> Result<NamedStages> {
    let conditioned = ("conditioned".into(), outputs.take("conditioned")?);
    let chosen = [masks.chosen];
    let shown = if masks.is_ambiguous {
        &CANDIDATES[..]
    } else {
        &chosen
    };
    let end = LEADING_TOKENS + masks.points.max(1) + 1;
    let mut rows_from = |name: &str, start: usize| -> Result<_> {
        let all = outputs.take(name)?;
        let cols = all.shape().cols;
        let values = all.values()[start * cols..end * cols].to_vec();
        let rows = Matrix::new(Shape::new(end - start, cols), values);
        Ok((name.to_owned(), rows))
    };
    let columns: Vec<Vec<f32>> = shown
        .iter()
        .map(|&mask| masks.logits_of(mask).collect())
        .collect();
    let shape = Shape::new(masks.places.len(), shown.len());
    let logits = Matrix::new(
        shape,
        (0..shape.elements())
            .map(|at| columns[at % shape.cols][at / shape.cols])
            .collect(),
    );
    let row = |values: &[f32]| Matrix::new(Shape::new(1, values.len()), values.to_vec());
    Ok(vec![
        conditioned,
        rows_from("prompt", LEADING_TOKENS)?,
        rows_from("tokens", 0)?,
        ("mask_logits".into(), logits),
        ("iou".into(), row(&masks.iou)),
        ("object_logit".into(), row(&[masks.object_logit])),
    ])
}
