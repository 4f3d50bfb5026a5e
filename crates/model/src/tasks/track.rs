//! A tracker's networks, one frame at a time. What they are asked, and what is remembered, is for `lensing-track` to decide.

use lensing_graph::{Matrix, Stages, State};
use serde::Deserialize;

use crate::{Clicks, Error, NamedStages, Prepared, Result, Timing, Workload};

/// A model that follows objects through a video. It holds nothing of any video, so it can serve several in turn.
pub trait Track {
    /// How it was trained to be used.
    fn rules(&self) -> &Rules;

    /// The instances of `phrase` that score above `threshold`, in the order of the detector's queries.
    fn detect(
        &mut self,
        _frame: &Prepared,
        _phrase: &str,
        _threshold: f32,
        _timing: &mut Timing,
    ) -> Result<Vec<Detected>> {
        Err(Rules::no_detector())
    }

    /// Brings the features of `frame` to the device, unless [`Track::detect`] just has.
    fn encode<'a>(
        &'a mut self,
        frame: &'a Prepared,
        stages: Stages,
    ) -> Result<Box<dyn EncodedFrame + 'a>>;

    /// The graphs of one frame with so many `objects`, whose banks are full, and how often each runs.
    fn frame_workloads(&self, objects: usize) -> Result<Vec<(Workload, usize)>>;
}

/// A frame whose features are on the device. `stages` are kept for the first object of a call.
pub trait EncodedFrame {
    /// Finds each object from its bank. Several share a replay.
    fn propagate(&mut self, banks: &[Bank], stages: Stages) -> Result<Vec<Prediction>>;

    /// Finds the object that `clicks` mark, with or without a bank.
    fn prompt(
        &mut self,
        clicks: &Clicks,
        bank: Option<&Bank>,
        stages: Stages,
    ) -> Result<Prediction>;

    /// The pointer of an object that is given by its `mask`, of ones and zeros, four times as fine as logits are.
    fn pointer(&mut self, mask: &Matrix) -> Result<Pointer>;

    /// Leaves a memory of each mask on the device. Several share a replay.
    fn remember(
        &mut self,
        masks: &[Remembered],
        enlargement: Enlargement,
        stages: Stages,
    ) -> Result<Vec<State>>;

    /// The time that all this took, and the stages that were kept.
    fn finish(self: Box<Self>) -> (Timing, NamedStages);
}

/// One vector that stands for an object on a frame.
pub type Pointer = Vec<f32>;

/// What the memory attention reads of one object's past.
#[derive(Clone, Debug, Default)]
pub struct Bank {
    /// Each with its row of the table of ages. There is at least one.
    pub memories: Vec<(State, usize)>,
    /// Each with its distance in frames.
    pub pointers: Vec<(Pointer, usize)>,
    /// The distance that counts as one.
    pub span: usize,
    /// How many of the memories are of prompt frames.
    pub prompt_frames: usize,
}

/// The decoder's answer for one object.
#[derive(Clone, Debug)]
pub struct Prediction {
    /// A square grid that is stretched over the frame, positive in the mask. It is far below zero if the object is absent.
    pub logits: Matrix,
    /// The predicted IoU.
    pub iou: f32,
    /// Positive if the object is present.
    pub object_logit: f32,
    /// For later frames' banks.
    pub pointer: Pointer,
}

impl Prediction {
    /// Every logit of an absent object.
    pub const ABSENT: f32 = -1024.0;
}

/// One instance of a phrase.
#[derive(Clone, Debug)]
pub struct Detected {
    /// From 0 to 1.
    pub score: f32,
    /// On the grid of [`Prediction::logits`].
    pub logits: Matrix,
}

/// A mask for the memory encoder.
#[derive(Clone, Copy, Debug)]
pub struct Remembered<'a> {
    /// On the grid of [`Prediction::logits`].
    pub logits: &'a Matrix,
    /// Whether each pixel counts as in or out, as on a prompt frame, and not by its probability.
    pub is_binary: bool,
    /// Whether the object is in view.
    pub is_present: bool,
}

/// How logits reach the memory encoder's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Enlargement {
    /// They become probabilities at the size of the model's input, and those are enlarged further if need be.
    ThroughInput,
    /// They become probabilities at the memory encoder's size.
    Direct,
}

/// What differs among trackers, apart from their networks.
#[derive(Clone, Debug)]
pub struct Rules {
    /// The most recent frames whose memories are in a bank.
    pub recent_frames: usize,
    /// The most prompt frames in a bank.
    pub prompt_frames: usize,
    /// One more than the most recent frames whose pointers are in a bank.
    pub pointer_frames: usize,
    /// Whether a bank passes over the frames on which its object was not clearly seen.
    pub skips_unclear_frames: bool,
    /// Whether a correction is decoded with the object's bank, and not only with its mask.
    pub corrects_with_bank: bool,
    /// Of more points than this, the first and the last count.
    pub max_points: usize,
    /// None for a model without a detector.
    pub association: Option<Association>,
}

impl Rules {
    /// The error of a model that is given a phrase, and has no [`Association`].
    pub fn no_detector() -> Error {
        Error::input("this model cannot track by phrase; give it clicks or a box, or choose SAM 3")
    }
}

/// How detections become tracks. The fields have the names of a Hub `config.json`, and by default SAM 3's values.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Association {
    /// A detection must score above this.
    pub score_threshold_detection: f32,
    /// Of two detections with more IoU than this, the weaker is dropped. Zero drops none.
    pub det_nms_thresh: f32,
    /// A detection *touches* a track from this IoU on.
    pub assoc_iou_thresh: f32,
    /// A track that is in view is *missed* unless a detection has this IoU with it.
    pub trk_assoc_iou_thresh: f32,
    /// A detection that touches no track becomes one from this score on.
    pub new_det_thresh: f32,
    /// A track can be removed for so many frames, and results are held back for as long.
    pub hotstart_delay: usize,
    /// It is removed once it has been missed so often.
    pub hotstart_unmatch_thresh: usize,
    /// It is removed once it has shared so many detections with one older track.
    pub hotstart_dup_thresh: usize,
    /// If not, an older track is hidden while its keep-alive count is at zero or below.
    pub suppress_unmatched_only_within_hotstart: bool,
    /// A track's first keep-alive count, which a touch raises and a miss lowers.
    pub init_trk_keep_alive: i32,
    /// The greatest count.
    pub max_trk_keep_alive: i32,
    /// The least count.
    pub min_trk_keep_alive: i32,
    /// Whether being out of view lowers it too.
    pub decrease_trk_keep_alive_for_empty_masklets: bool,
    /// Of two tracks with this IoU, the one that was out of view more recently is blanked. Zero blanks none.
    pub suppress_overlapping_based_on_recent_occlusion_threshold: f32,
    /// Holes and specks of up to so many logits are cleaned away.
    pub fill_hole_area: usize,
    /// Frames at this interval can become prompt frames. Zero makes none.
    pub recondition_every_nth_frame: usize,
    /// The score that a detection needs for that.
    pub high_conf_thresh: f32,
    /// The IoU that it needs with its track.
    pub high_iou_thresh: f32,
    /// Whether a track is hidden until several frames in a row have touched it.
    pub masklet_confirmation_enable: bool,
    /// How many.
    pub masklet_confirmation_consecutive_det_thresh: usize,
    /// A track is retired once it has been out of view for so many frames in a row. This rule is lensing's own. Zero
    /// retires none, as in Meta's code.
    pub retire_after_frames: usize,
}

impl Default for Association {
    fn default() -> Self {
        Self {
            score_threshold_detection: 0.5,
            det_nms_thresh: 0.1,
            assoc_iou_thresh: 0.1,
            trk_assoc_iou_thresh: 0.5,
            new_det_thresh: 0.7,
            hotstart_delay: 15,
            hotstart_unmatch_thresh: 8,
            hotstart_dup_thresh: 8,
            suppress_unmatched_only_within_hotstart: true,
            init_trk_keep_alive: 30,
            max_trk_keep_alive: 30,
            min_trk_keep_alive: -1,
            decrease_trk_keep_alive_for_empty_masklets: false,
            suppress_overlapping_based_on_recent_occlusion_threshold: 0.7,
            fill_hole_area: 16,
            recondition_every_nth_frame: 16,
            high_conf_thresh: 0.8,
            high_iou_thresh: 0.8,
            masklet_confirmation_enable: false,
            masklet_confirmation_consecutive_det_thresh: 3,
            retire_after_frames: 300,
        }
    }
}
