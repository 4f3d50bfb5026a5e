//! Objects that clicks and boxes mark. Each is followed on its own, so their masks may overlap.

use lensing_graph::Stages;
use lensing_model::track::{EncodedFrame, Enlargement, Prediction, Remembered};
use lensing_model::{Clicks, Result};

use crate::ObjectPrompt;
use crate::history::{History, Recall, Sighting};
use crate::results::Found;

/// The objects so far by their ids, in the order of their first prompts.
#[derive(Default)]
pub struct Clicked(Vec<(u32, History)>);

impl Clicked {
    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|&(id, _)| id)
    }

    pub fn forget(&mut self, id: u32) {
        self.0.retain(|&(known, _)| known != id);
    }

    /// Follows every object onto `frame`, and then applies `prompts`, which are checked.
    pub fn advance(
        &mut self,
        networks: &mut dyn EncodedFrame,
        frame: usize,
        recall: Recall,
        prompts: &[ObjectPrompt],
        stages: Stages,
    ) -> Result<Vec<Found>> {
        let is_prompted = |id: u32| prompts.iter().any(|prompt| prompt.id == id);
        let stages_if = |is_first: bool| if is_first { stages } else { Stages::Skip };
        let banks = self
            .0
            .iter()
            .flat_map(|(_, history)| history.banks(frame, recall));
        let banks: Vec<_> = banks.collect();
        let keeps_stages = self.ids().next().is_some_and(|first| !is_prompted(first));
        let mut predictions = networks.propagate(&banks, stages_if(keeps_stages))?;

        for ObjectPrompt { id, clicks } in prompts {
            let clicks = at_most(clicks, recall.rules.max_points);
            let known = self.ids().position(|known| known == *id);
            if let Some(place) = known {
                let clicks = clicks.refining(predictions[place].logits.clone());
                let bank = Some(&banks[place]).filter(|_| recall.rules.corrects_with_bank);
                predictions[place] = networks.prompt(&clicks, bank, stages_if(place == 0))?;
            } else {
                predictions.push(networks.prompt(&clicks, None, stages_if(self.0.is_empty()))?);
                self.0.push((*id, History::default()));
            }
        }

        let masks = self
            .ids()
            .zip(&predictions)
            .map(|(id, prediction)| Remembered {
                logits: &prediction.logits,
                is_binary: is_prompted(id),
                is_present: prediction.object_logit > 0.0,
            });
        let masks: Vec<_> = masks.collect();
        let memories = networks.remember(&masks, Enlargement::ThroughInput, stages)?;
        let mut found = Vec::new();
        for (((id, history), prediction), memory) in
            self.0.iter_mut().zip(predictions).zip(memories)
        {
            history.record(
                frame,
                vec![Sighting::new(&prediction, memory, is_prompted(*id))],
            );
            history.prune(frame + 1, recall);
            let Prediction { logits, iou, .. } = prediction;
            found.push(Found {
                id: *id,
                phrase: None,
                score: iou,
                logits,
                priority: 0.0,
            });
        }
        Ok(found)
    }
}

/// `clicks` without the middle ones, if they have more than `max_points`. A box counts as the first two.
fn at_most(clicks: &Clicks, max_points: usize) -> Clicks {
    let mut kept = clicks.clone();
    kept.candidates = false;
    let corners = if clicks.box_xyxy.is_some() { 2 } else { 0 };
    let excess = (clicks.points.len() + corners).saturating_sub(max_points);
    if excess > 0 {
        let first = (max_points / 2).saturating_sub(corners);
        kept.points.drain(first..first + excess);
    }
    kept
}
