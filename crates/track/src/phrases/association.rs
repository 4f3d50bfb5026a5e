//! Meta's rules for one phrase: which detections start tracks, and which tracks were mistakes.

use lensing_model::track::{Association, Detected};

use super::masks::Bits;

/// A track is reconditioned only if its object logit is above this.
const MIN_LOGIT_TO_RECONDITION: f32 = 0.8;

/// A detection that has passed NMS.
pub struct Detection {
    pub found: Detected,
    bits: Bits,
}

/// `found` in their order, less each that overlaps a stronger one that is kept.
pub fn suppress(found: Vec<Detected>, max_iou: f32) -> Vec<Detection> {
    let measure = |found: Detected| Detection {
        bits: Bits::new(&found.logits),
        found,
    };
    let mut all: Vec<_> = found.into_iter().map(measure).enumerate().collect();
    all.sort_by(|(_, a), (_, b)| a.found.score.total_cmp(&b.found.score));
    let mut kept: Vec<(usize, Detection)> = Vec::new();
    for (place, weaker) in all.into_iter().rev() {
        if max_iou <= 0.0
            || kept
                .iter()
                .all(|(_, kept)| kept.bits.iou(&weaker.bits) <= max_iou)
        {
            kept.push((place, weaker));
        }
    }
    kept.sort_by_key(|&(place, _)| place);
    kept.into_iter().map(|(_, detection)| detection).collect()
}

/// What the rules know of one track.
pub struct Record {
    pub id: u32,
    pub score: f32,
    born: usize,
    misses: usize,
    keep_alive: i32,
    /// Older tracks by their ids, each with the number of detections that it has shared with this one.
    shared: Vec<(u32, usize)>,
    last_occluded: Option<usize>,
    /// How many frames in a row, up to the latest, have not shown it.
    pub out_of_view: usize,
    touches_in_a_row: usize,
    is_confirmed: bool,
}

/// What becomes of a track on one frame.
#[derive(Clone, Copy, Default)]
pub struct Verdict {
    pub is_removed: bool,
    pub is_hidden: bool,
    pub is_blanked: bool,
    /// The detection that makes this a prompt frame for it.
    pub reconditioned_by: Option<usize>,
}

/// A track on the frame at hand.
pub struct Live<'a> {
    pub record: &'a mut Record,
    pub bits: Bits,
    pub object_logit: f32,
}

impl Record {
    pub fn new(id: u32, score: f32, frame: usize, rules: &Association) -> Self {
        let mut record = Self {
            id,
            score,
            born: frame,
            misses: 0,
            keep_alive: rules.init_trk_keep_alive,
            shared: Vec::new(),
            last_occluded: None,
            out_of_view: 0,
            touches_in_a_row: 0,
            is_confirmed: !rules.masklet_confirmation_enable,
        };
        record.confirm(true, rules);
        record
    }

    pub fn is_confirmed(&self) -> bool {
        self.is_confirmed
    }

    /// Whether the rules can still remove it.
    pub fn is_young(&self, frame: usize, rules: &Association) -> bool {
        frame - self.born < rules.hotstart_delay
    }

    fn confirm(&mut self, is_touched: bool, rules: &Association) {
        self.touches_in_a_row = if is_touched {
            self.touches_in_a_row + 1
        } else {
            0
        };
        self.is_confirmed |=
            self.touches_in_a_row >= rules.masklet_confirmation_consecutive_det_thresh;
    }

    fn share_with(&mut self, older: u32) {
        match self.shared.iter_mut().find(|(id, _)| *id == older) {
            Some((_, count)) => *count += 1,
            None => self.shared.push((older, 1)),
        }
    }
}

/// Judges `tracks`, which come oldest first. Gives a verdict on each, and the places of the detections that start new ones.
pub fn associate(
    rules: &Association,
    frame: usize,
    tracks: &mut [Live],
    detections: &[Detection],
) -> (Vec<Verdict>, Vec<usize>) {
    let with_each_track = |detection: &Detection| {
        tracks
            .iter()
            .map(|track| detection.bits.iou(&track.bits))
            .collect()
    };
    let ious: Vec<Vec<f32>> = detections.iter().map(with_each_track).collect();
    let mut verdicts = vec![Verdict::default(); tracks.len()];
    let mut births = Vec::new();
    let reconditions = frame.checked_rem(rules.recondition_every_nth_frame) == Some(0);
    for (place, (detection, ious)) in detections.iter().zip(&ious).enumerate() {
        let score = detection.found.score;
        let touched: Vec<usize> = (0..ious.len())
            .filter(|&track| ious[track] >= rules.assoc_iou_thresh)
            .collect();
        let [oldest, younger @ ..] = &touched[..] else {
            births.extend((tracks.is_empty() || score >= rules.new_det_thresh).then_some(place));
            continue;
        };
        let oldest_id = tracks[*oldest].record.id;
        for &track in younger {
            if tracks[track].record.is_young(frame, rules) {
                tracks[track].record.share_with(oldest_id);
            }
        }
        let best = younger.iter().fold(*oldest, |best, &track| {
            if ious[track] > ious[best] {
                track
            } else {
                best
            }
        });
        let is_sure = score >= rules.high_conf_thresh
            && ious[best] >= rules.high_iou_thresh
            && tracks[best].object_logit > MIN_LOGIT_TO_RECONDITION;
        if reconditions && is_sure {
            verdicts[best].reconditioned_by = Some(place);
        }
    }
    for (place, (track, verdict)) in tracks.iter_mut().zip(&mut verdicts).enumerate() {
        let best_iou = ious.iter().map(|ious| ious[place]).reduce(f32::max);
        judge(rules, frame, track, best_iou, verdict);
    }
    blank_intruders(rules, frame, tracks, &mut verdicts);
    for (Live { record, .. }, verdict) in tracks.iter_mut().zip(&verdicts) {
        let is_unseen = record.last_occluded == Some(frame) || verdict.is_hidden;
        record.out_of_view = if is_unseen { record.out_of_view + 1 } else { 0 };
    }
    (verdicts, births)
}

/// Counts a track's touches and misses. `best_iou` is with any detection.
fn judge(
    rules: &Association,
    frame: usize,
    track: &mut Live,
    best_iou: Option<f32>,
    verdict: &mut Verdict,
) {
    let reaches = |threshold: f32| best_iou.is_some_and(|iou| iou >= threshold);
    let (record, is_empty) = (&mut *track.record, track.bits.area == 0);
    let is_touched = reaches(rules.assoc_iou_thresh);
    let is_missed = !is_empty && !reaches(rules.trk_assoc_iou_thresh);
    if is_touched {
        record.keep_alive = record
            .keep_alive
            .saturating_add(1)
            .min(rules.max_trk_keep_alive);
    }
    if is_missed || is_empty && rules.decrease_trk_keep_alive_for_empty_masklets {
        record.keep_alive = record
            .keep_alive
            .saturating_sub(1)
            .max(rules.min_trk_keep_alive);
    }
    record.misses += usize::from(is_missed);
    record.confirm(is_touched, rules);
    let is_duplicate = record
        .shared
        .iter()
        .any(|&(_, count)| count >= rules.hotstart_dup_thresh);
    let is_unfounded = record.misses >= rules.hotstart_unmatch_thresh.max(1);
    verdict.is_removed = record.is_young(frame, rules) && (is_unfounded || is_duplicate);
    verdict.is_hidden = !rules.suppress_unmatched_only_within_hotstart
        && record.misses > 0
        && record.keep_alive <= 0;
}

/// A track that comes back into view on top of another has probably taken that one for its own object.
fn blank_intruders(
    rules: &Association,
    frame: usize,
    tracks: &mut [Live],
    verdicts: &mut [Verdict],
) {
    let min_iou = rules.suppress_overlapping_based_on_recent_occlusion_threshold;
    for (track, verdict) in tracks.iter().zip(&mut *verdicts) {
        let is_senior = |other: &&Live| {
            other.record.last_occluded.is_some()
                && other.record.last_occluded < track.record.last_occluded
        };
        let mut seniors = tracks.iter().filter(is_senior);
        verdict.is_blanked =
            min_iou > 0.0 && seniors.any(|other| other.bits.iou(&track.bits) >= min_iou);
    }
    for (track, verdict) in tracks.iter_mut().zip(verdicts) {
        if track.bits.area == 0 || verdict.is_blanked {
            track.record.last_occluded = Some(frame);
        }
    }
}
