//! The host's side of the tracker's networks: it fills their inputs, and chooses among their outputs.

use std::time::Duration;

use lensing_graph::{Input, Matrix, Outputs, Shape, Stages, State};
use lensing_model::track::{Bank, EncodedFrame, Enlargement, Pointer, Prediction, Remembered};
use lensing_model::{Clicks, NamedStages, Prepared, Result, Timing};

use super::bank::BankInputs;
use super::{Kind, MASK_PROMPT_SCALE, TrackPass, Tracker, replays};
use crate::head::{Inputs, MASKS};
use crate::z_order;

/// This factor leaves the sigmoid nothing but the sign of an enlarged logit.
const BINARY_GAIN: f32 = (1 << 24) as f32;

/// A frame whose features are in the head's own states.
pub struct Frame<'a, R> {
    /// What builds the graphs.
    pub tracker: Tracker,
    /// The frame.
    pub image: &'a Prepared,
    /// Runs one of the tracker's graphs, and adds the time that this took.
    pub replay: R,
    /// The time so far.
    pub timing: Timing,
    /// The stages so far.
    pub stages: NamedStages,
    /// Whether the memory attention's opening has run on it, which at first it has not.
    pub is_opened: bool,
}

impl<R> Frame<'_, R>
where
    R: FnMut(TrackPass, Stages, &[Input<'_>], &mut Duration) -> lensing_graph::Result<Outputs>,
{
    /// One replay of the head. `banks` are empty, or one for each of `prompts`.
    fn decode(
        &mut self,
        prompts: &[Clicks],
        banks: &[Bank],
        stages: Stages,
    ) -> Result<Vec<Prediction>> {
        if !banks.is_empty() && !self.is_opened {
            let pass = TrackPass(Kind::Open);
            (self.replay)(pass, Stages::Skip, &[], &mut self.timing.prompt)?;
            self.is_opened = true;
        }
        let tracker = &self.tracker;
        let inputs = Inputs::new(prompts, self.image, tracker.head.config())?;
        let banks = (!banks.is_empty()).then(|| BankInputs::new(tracker, banks));
        let pass = TrackPass(Kind::Decode(
            inputs.batch,
            banks.as_ref().map(|banks| banks.capacity),
        ));
        let list = match &banks {
            Some(banks) => banks.with(inputs.list()),
            None => inputs.list(),
        };
        let mut outputs = (self.replay)(pass, stages, &list, &mut self.timing.prompt)?;
        let pointers = outputs.take("pointers")?;
        let (choices, kept) = tracker.head.choose(&mut outputs, prompts, stages)?;
        let mut predictions = Vec::new();
        for (place, choice) in choices.into_iter().enumerate() {
            let shape = choice.logits.shape();
            let (logits, pointer) = if choice.object_logit > 0.0 {
                (
                    choice.logits,
                    pointers.row(place * MASKS + choice.token).to_vec(),
                )
            } else {
                let blank = Matrix::new(shape, vec![Prediction::ABSENT; shape.elements()]);
                (blank, tracker.no_pointer.clone())
            };
            predictions.push(Prediction {
                logits,
                iou: choice.iou,
                object_logit: choice.object_logit,
                pointer,
            });
        }
        if stages == Stages::Keep {
            let pointer = &predictions[0].pointer;
            let pointer = Matrix::new(Shape::new(1, pointer.len()), pointer.clone());
            self.stages.extend(kept);
            self.stages.push(("pointer".into(), pointer));
        }
        Ok(predictions)
    }
}

/// `items` as their replays take them, each with the stages that it keeps.
fn in_replays<T>(mut items: &[T], mut stages: Stages) -> impl Iterator<Item = (&[T], Stages)> {
    replays(items.len()).map(move |size| {
        let (batch, rest) = items.split_at(size);
        items = rest;
        (batch, std::mem::replace(&mut stages, Stages::Skip))
    })
}

impl<R> EncodedFrame for Frame<'_, R>
where
    R: FnMut(TrackPass, Stages, &[Input<'_>], &mut Duration) -> lensing_graph::Result<Outputs>,
{
    fn propagate(&mut self, banks: &[Bank], stages: Stages) -> Result<Vec<Prediction>> {
        let mut predictions = Vec::new();
        for (banks, stages) in in_replays(banks, stages) {
            predictions.extend(self.decode(&vec![Clicks::new(); banks.len()], banks, stages)?);
        }
        Ok(predictions)
    }

    fn prompt(
        &mut self,
        clicks: &Clicks,
        bank: Option<&Bank>,
        stages: Stages,
    ) -> Result<Prediction> {
        let banks = bank.map_or(&[][..], std::slice::from_ref);
        Ok(self
            .decode(std::slice::from_ref(clicks), banks, stages)?
            .remove(0))
    }

    fn pointer(&mut self, mask: &Matrix) -> Result<Pointer> {
        let config = self.tracker.head.config();
        let side = config.mask_side();
        let mut squares = Vec::with_capacity(mask.values().len());
        for cell in z_order::cells(side) {
            let [top, left] =
                [cell as usize / side, cell as usize % side].map(|at| at * MASK_PROMPT_SCALE);
            for y in top..top + MASK_PROMPT_SCALE {
                squares.extend(&mask.row(y)[left..left + MASK_PROMPT_SCALE]);
            }
        }
        let no_points = Inputs::new(&[Clicks::new()], self.image, config)?;
        let inputs = [vec![Input::Values(&squares)], no_points.list()].concat();
        let pass = TrackPass(Kind::Pointer);
        let mut outputs = (self.replay)(pass, Stages::Skip, &inputs, &mut self.timing.prompt)?;
        let is_present = outputs.take("object_logit")?.values()[0] > 0.0 && squares.contains(&1.0);
        Ok(if is_present {
            outputs.take("pointers")?.row(0).to_vec()
        } else {
            self.tracker.no_pointer.clone()
        })
    }

    fn remember(
        &mut self,
        masks: &[Remembered],
        enlargement: Enlargement,
        stages: Stages,
    ) -> Result<Vec<State>> {
        let tracker = &self.tracker;
        let mut memories = Vec::new();
        for (masks, stages) in in_replays(masks, stages) {
            let logits = masks.iter().flat_map(|mask| {
                let gain = if mask.is_binary { BINARY_GAIN } else { 1.0 };
                mask.logits.values().iter().map(move |logit| logit * gain)
            });
            let is_absent = masks
                .iter()
                .flat_map(|mask| vec![f32::from(!mask.is_present); tracker.config.memory_width]);
            let values: [Vec<f32>; 2] = [logits.collect(), is_absent.collect()];
            let new: Vec<State> = tracker.written[..masks.len()]
                .iter()
                .map(State::another)
                .collect();
            let bindings = tracker
                .written
                .iter()
                .zip(&new)
                .map(|(state, to)| Input::Bind { state, to });
            let inputs: Vec<_> = values
                .iter()
                .map(|values| Input::Values(values))
                .chain(bindings)
                .collect();
            let pass = TrackPass(Kind::Remember(masks.len(), enlargement));
            self.stages.extend((self.replay)(
                pass,
                stages,
                &inputs,
                &mut self.timing.prompt,
            )?);
            memories.extend(new);
        }
        Ok(memories)
    }

    fn finish(self: Box<Self>) -> (Timing, NamedStages) {
        (self.timing, self.stages)
    }
}
