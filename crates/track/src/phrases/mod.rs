//! Every instance of a phrase, as in Meta's `sam3` 0.1.4: the detector runs on each frame, and the tracker keeps the ids.
//!
//! Phrases share a frame's features, the replays and the numbering. Otherwise none sees another's objects.

mod association;
mod masks;

use std::cmp::Reverse;

use lensing_graph::Stages;
use lensing_model::track::{Association, EncodedFrame, Enlargement, Prediction, Remembered, Track};
use lensing_model::{Prepared, Result, Timing, sigmoid, timed};
use rayon::prelude::*;

use self::association::{Detection, Live, Record, associate, suppress};
use self::masks::{Bits, Fine, blanked, cleaned};
use crate::history::{History, Recall, Sighting};
use crate::results::Found;
use crate::{HoldBack, Step, Tracking};

/// The object logit of a mask that is given.
const CERTAIN: f32 = 10.0;

/// The tracks that one phrase started on one frame.
struct Group {
    phrase: usize,
    records: Vec<Record>,
    history: History,
}

/// A track on the frame at hand, once the rules have spoken.
struct Followed {
    prediction: Prediction,
    is_prompted: bool,
    is_present: bool,
}

/// The phrases, and their tracks.
pub struct Concepts {
    phrases: Vec<String>,
    rules: Association,
    /// Oldest first, so their ids rise.
    groups: Vec<Group>,
    next_id: u32,
}

impl Concepts {
    pub fn new(phrases: &[String], rules: Association) -> Self {
        Self {
            phrases: phrases.to_vec(),
            rules,
            groups: Vec::new(),
            next_id: 0,
        }
    }

    pub fn hold_back(&self) -> HoldBack {
        let confirmation = self.rules.masklet_confirmation_consecutive_det_thresh;
        HoldBack::new(self.rules.hotstart_delay, confirmation.saturating_sub(1))
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        self.groups.iter().flat_map(|group| &group.records)
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.records().map(|record| record.id)
    }

    pub fn forget(&mut self, id: u32) {
        for group in &mut self.groups {
            if let Some(member) = group.records.iter().position(|record| record.id == id) {
                group.records.remove(member);
                group.history.remove(member);
            }
        }
        self.groups.retain(|group| !group.records.is_empty());
    }

    /// Each phrase's detections.
    pub fn detect(
        &self,
        model: &mut dyn Track,
        image: &Prepared,
        timing: &mut Timing,
    ) -> Result<Vec<Vec<Detection>>> {
        let detect = |phrase: &String| {
            let found =
                model.detect(image, phrase, self.rules.score_threshold_detection, timing)?;
            Ok(timed(&mut timing.postprocess, || {
                suppress(found, self.rules.det_nms_thresh)
            }))
        };
        self.phrases.iter().map(detect).collect()
    }

    /// Follows every track onto the frame of `step`, and starts and ends tracks.
    pub fn advance(
        &mut self,
        networks: &mut dyn EncodedFrame,
        recall: Recall,
        detections: &[Vec<Detection>],
        stages: Stages,
        step: &mut Step,
    ) -> Result<()> {
        let frame = step.frame;
        let banks = self
            .groups
            .iter()
            .flat_map(|group| group.history.banks(frame, recall));
        let tracked = networks.propagate(&banks.collect::<Vec<_>>(), stages)?;
        let newborn = self.update(networks, tracked, detections, stages, step)?;
        // Meta's code runs the first frame when it gets the phrase, and again with the video. The counts show it.
        if frame == 0 {
            self.update(networks, newborn, detections, stages, step)?;
        }
        for group in &mut self.groups {
            if !group.records[0].is_young(frame + 1, &self.rules) {
                group.history.prune(frame + 1, recall);
            }
        }
        let unconfirmed = self.records().filter(|record| !record.is_confirmed());
        step.unconfirmed = unconfirmed.map(|record| record.id).collect();
        Ok(())
    }

    /// Applies the rules to `tracked`, which has a prediction for each track. Gives those of the new tracks.
    fn update(
        &mut self,
        networks: &mut dyn EncodedFrame,
        mut tracked: Vec<Prediction>,
        detections: &[Vec<Detection>],
        stages: Stages,
        step: &mut Step,
    ) -> Result<Vec<Prediction>> {
        let frame = step.frame;
        step.found.clear();
        tracked.par_iter_mut().for_each(|prediction| {
            prediction.logits = cleaned(&prediction.logits, self.rules.fill_hole_area);
        });
        let follow = |prediction| Followed {
            prediction,
            is_prompted: frame == 0,
            is_present: false,
        };
        let mut followed: Vec<_> = tracked.into_iter().map(follow).collect();
        let mut births = Vec::new();
        for (phrase, detections) in detections.iter().enumerate() {
            let born = self.judge(networks, phrase, &mut followed, detections, step)?;
            births.extend(born.into_iter().map(|place| (phrase, &detections[place])));
        }

        let masks = followed.iter().map(|track| Remembered {
            logits: &track.prediction.logits,
            is_binary: false,
            is_present: track.is_present,
        });
        let memories =
            networks.remember(&masks.collect::<Vec<_>>(), Enlargement::Direct, stages)?;
        let mut sightings = (followed.iter().zip(memories))
            .map(|(track, memory)| Sighting::new(&track.prediction, memory, track.is_prompted));
        for group in &mut self.groups {
            group.history.record(
                frame,
                sightings.by_ref().take(group.records.len()).collect(),
            );
        }

        for &id in &step.removed {
            self.forget(id);
        }
        self.retire(births.len());
        let room = Tracking::MAX_OBJECTS - self.records().count();
        step.omitted = births.len().saturating_sub(room);
        if step.omitted > 0 {
            births.sort_by(|(_, a), (_, b)| b.found.score.total_cmp(&a.found.score));
            births.truncate(room);
            births.sort_by_key(|&(phrase, _)| phrase);
        }
        let mut newborn = Vec::new();
        for group in births.chunk_by(|(a, _), (b, _)| a == b) {
            newborn.extend(self.start_group(networks, group, step)?);
        }
        Ok(newborn)
    }

    /// Forgets the tracks that have long been out of view, and as many of the others that are out of view as must
    /// make room for `births`. Meta's code keeps all, so that each frame costs more than the one before.
    fn retire(&mut self, births: usize) {
        let absent = self.records().filter(|record| record.out_of_view > 0);
        let mut absent: Vec<_> = absent
            .map(|record| (record.out_of_view, record.id))
            .collect();
        absent.sort_by_key(|&(frames, _)| Reverse(frames));
        let excess = (self.records().count() + births).saturating_sub(Tracking::MAX_OBJECTS);
        let patience = self.rules.retire_after_frames;
        for (place, (frames, id)) in absent.into_iter().enumerate() {
            if place < excess || (1..=frames).contains(&patience) {
                self.forget(id);
            }
        }
    }

    /// Applies the rules to the tracks of one phrase, and gives the places of the detections that start new ones.
    fn judge(
        &mut self,
        networks: &mut dyn EncodedFrame,
        phrase: usize,
        followed: &mut [Followed],
        detections: &[Detection],
        step: &mut Step,
    ) -> Result<Vec<usize>> {
        let records = self.groups.iter_mut().flat_map(|group| {
            let is_own = group.phrase == phrase;
            group
                .records
                .iter_mut()
                .map(move |record| is_own.then_some(record))
        });
        let own = records.zip(followed).filter_map(|(record, track)| {
            let live = Live {
                record: record?,
                bits: Bits::new(&track.prediction.logits),
                object_logit: track.prediction.object_logit,
            };
            Some((live, track))
        });
        let (mut live, mut own): (Vec<_>, Vec<_>) = own.unzip();
        let (verdicts, births) = associate(&self.rules, step.frame, &mut live, detections);

        for ((Live { record, .. }, track), verdict) in live.iter().zip(&mut own).zip(verdicts) {
            let prediction = &mut track.prediction;
            if verdict.is_blanked {
                prediction.logits = blanked(&prediction.logits);
            }
            if verdict.is_removed {
                step.removed.push(record.id);
            } else if !verdict.is_hidden {
                step.found.push(Found {
                    id: record.id,
                    phrase: Some(phrase),
                    score: record.score,
                    logits: prediction.logits.clone(),
                    priority: sigmoid(prediction.object_logit),
                });
            }
            // Only the pointer comes from the detection. The memory is still of the tracked mask.
            if let Some(place) = verdict.reconditioned_by {
                prediction.pointer =
                    networks.pointer(&Fine::new(&detections[place].found.logits).binary())?;
                track.is_prompted = true;
            }
        }

        let fine: Vec<_> = own
            .iter()
            .map(|track| Fine::new(&track.prediction.logits))
            .collect();
        let is_present = |place: usize| !fine[place].is_empty() && !Fine::is_overrun(&fine, place);
        let are_present: Vec<bool> = (0..fine.len()).into_par_iter().map(is_present).collect();
        for (track, is_present) in own.into_iter().zip(are_present) {
            track.is_present = is_present;
            if !is_present {
                track.prediction.logits = blanked(&track.prediction.logits);
            }
        }
        Ok(births)
    }

    /// Starts a track from each of `births`, which are of one phrase.
    fn start_group(
        &mut self,
        networks: &mut dyn EncodedFrame,
        births: &[(usize, &Detection)],
        step: &mut Step,
    ) -> Result<Vec<Prediction>> {
        let phrase = births[0].0;
        let fine: Vec<_> = births
            .iter()
            .map(|(_, born)| Fine::new(&born.found.logits))
            .collect();
        let (mut records, mut predictions) = (Vec::new(), Vec::new());
        for (place, (_, Detection { found, .. })) in births.iter().enumerate() {
            predictions.push(Prediction {
                logits: Fine::as_prompt(&fine, place),
                iou: 1.0,
                object_logit: if fine[place].is_empty() {
                    -CERTAIN
                } else {
                    CERTAIN
                },
                pointer: networks.pointer(&fine[place].binary())?,
            });
            records.push(Record::new(
                self.next_id,
                found.score,
                step.frame,
                &self.rules,
            ));
            step.found.push(Found {
                id: self.next_id,
                phrase: Some(phrase),
                score: found.score,
                logits: cleaned(&found.logits, self.rules.fill_hole_area),
                priority: found.score,
            });
            self.next_id = self.next_id.wrapping_add(1);
        }
        let masks = predictions.iter().map(|prediction| Remembered {
            logits: &prediction.logits,
            is_binary: true,
            is_present: prediction.object_logit > 0.0,
        });
        let memories = networks.remember(
            &masks.collect::<Vec<_>>(),
            Enlargement::ThroughInput,
            Stages::Skip,
        )?;
        let sightings = predictions.iter().zip(memories);
        let mut history = History::default();
        history.record(
            step.frame,
            sightings
                .map(|(prediction, memory)| Sighting::new(prediction, memory, true))
                .collect(),
        );
        self.groups.push(Group {
            phrase,
            records,
            history,
        });
        Ok(predictions)
    }
}
