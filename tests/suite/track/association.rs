//! The rules for phrases against Meta's code. Both ran with a script in place of the networks.
//!
//! A case's first item has its options, and each other one a frame. A mask is `level` in the rectangles of `box`,
//! where those are odd in number, and `-level` elsewhere.

use std::fs;

use lensing::graph::{Matrix, Shape, Stages, State};
use lensing::model::track::{
    Association, Bank, Detected, EncodedFrame, Enlargement, Pointer, Prediction, Remembered, Rules,
    Track,
};
use lensing::model::{NamedStages, Prepared, Preparer, Timing, Workload};
use lensing::track::{Targets, TrackedFrame, Tracking};
use lensing::{Clicks, Image, Result};
use lensing_tests::{data, read_json};
use serde::Deserialize;
use serde_json::Value;

use super::Object;

const SIDE: usize = 64;

#[derive(Clone, Default, Deserialize)]
struct Frame {
    frame: usize,
    detections: Vec<Answer>,
    tracked: Vec<Answer>,
    born: Vec<u32>,
    removed: Vec<u32>,
    reconditioned: Vec<u32>,
    /// The ids whose memories are of an absent object.
    blank: Vec<u32>,
    objects: Vec<Object>,
    banks: Vec<GroupBank>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Answer {
    id: u32,
    score: f32,
    object_logit: f32,
    iou: f32,
    level: f32,
    #[serde(rename = "box")]
    rectangles: Vec<usize>,
}

/// Memories as their frames and rows, and pointers as their frames and distances.
#[derive(Clone, Deserialize)]
struct GroupBank {
    ids: Vec<u32>,
    memories: Vec<[usize; 2]>,
    pointers: Vec<[usize; 2]>,
}

impl Answer {
    fn logits(&self) -> Matrix {
        let logit = |at: usize| {
            let covers = |&&[x0, y0, x1, y1]: &&[usize; 4]| {
                (x0..x1).contains(&(at % SIDE)) && (y0..y1).contains(&(at / SIDE))
            };
            let layers = self.rectangles.as_chunks().0.iter().filter(covers).count();
            if layers % 2 == 1 {
                self.level
            } else {
                -self.level
            }
        };
        Matrix::new(
            Shape::new(SIDE, SIDE),
            (0..SIDE * SIDE).map(logit).collect(),
        )
    }
}

/// Answers from `now`, and notes what it is asked. Its memories and pointers tell their frames.
struct Scripted {
    rules: Rules,
    now: Frame,
    ids: Vec<u32>,
    blank: Vec<u32>,
    pointers_made: usize,
    is_metas_case: bool,
}

impl Scripted {
    fn new(association: Association) -> Self {
        Self {
            rules: Rules {
                recent_frames: 6,
                prompt_frames: 4,
                pointer_frames: 16,
                skips_unclear_frames: true,
                corrects_with_bank: false,
                max_points: 16,
                association: Some(association),
            },
            now: Frame::default(),
            ids: Vec::new(),
            blank: Vec::new(),
            pointers_made: 0,
            is_metas_case: false,
        }
    }

    fn assert_is_metas(&self, id: u32, bank: &Bank) {
        let wanted = self
            .now
            .banks
            .iter()
            .find(|bank| bank.ids.contains(&id))
            .unwrap();
        let memory = |(memory, row): &(State, usize)| [memory.name().parse().unwrap(), *row];
        let pointer = |(pointer, distance): &(Pointer, usize)| [pointer[0] as usize, *distance];
        let mut got: [Vec<_>; 2] = [
            bank.memories.iter().map(memory).collect(),
            bank.pointers.iter().map(pointer).collect(),
        ];
        got.iter_mut().for_each(|list| list.sort_unstable());
        assert_eq!(
            got,
            [&wanted.memories[..], &wanted.pointers],
            "the bank of {id} on frame {}",
            self.now.frame
        );
    }
}

impl Track for Scripted {
    fn rules(&self) -> &Rules {
        &self.rules
    }

    fn detect(
        &mut self,
        _: &Prepared,
        _: &str,
        threshold: f32,
        _: &mut Timing,
    ) -> Result<Vec<Detected>> {
        let kept = self
            .now
            .detections
            .iter()
            .filter(|answer| answer.score > threshold);
        Ok(kept
            .map(|answer| Detected {
                score: answer.score,
                logits: answer.logits(),
            })
            .collect())
    }

    fn encode<'a>(&'a mut self, _: &'a Prepared, _: Stages) -> Result<Box<dyn EncodedFrame + 'a>> {
        Ok(Box::new(self))
    }

    fn frame_workloads(&self, _: usize) -> Result<Vec<(Workload, usize)>> {
        Ok(Vec::new())
    }
}

impl EncodedFrame for &mut Scripted {
    fn propagate(&mut self, banks: &[Bank], _: Stages) -> Result<Vec<Prediction>> {
        assert_eq!(banks.len(), self.ids.len());
        let predict = |(&id, bank)| {
            if self.is_metas_case {
                self.assert_is_metas(id, bank);
            }
            let answer = self
                .now
                .tracked
                .iter()
                .find(|answer| answer.id == id)
                .unwrap();
            Ok(Prediction {
                logits: answer.logits(),
                iou: answer.iou,
                object_logit: answer.object_logit,
                pointer: vec![self.now.frame as f32],
            })
        };
        self.ids.iter().zip(banks).map(predict).collect()
    }

    fn prompt(&mut self, _: &Clicks, _: Option<&Bank>, _: Stages) -> Result<Prediction> {
        panic!("a phrase needs no clicks")
    }

    fn pointer(&mut self, _: &Matrix) -> Result<Pointer> {
        self.pointers_made += 1;
        Ok(vec![self.now.frame as f32])
    }

    fn remember(
        &mut self,
        masks: &[Remembered],
        enlargement: Enlargement,
        _: Stages,
    ) -> Result<Vec<State>> {
        // The first frame's second pass is about the tracks that its first has started.
        let ids = if self.now.frame == 0 {
            &self.now.born
        } else {
            &self.ids
        };
        if enlargement == Enlargement::Direct {
            let absent = ids.iter().zip(masks).filter(|(_, mask)| !mask.is_present);
            self.blank.extend(absent.map(|(&id, _)| id));
        }
        let memory = |_| State::new(self.now.frame.to_string(), Shape::new(1, 1));
        Ok(masks.iter().map(memory).collect())
    }

    fn finish(self: Box<Self>) -> (Timing, NamedStages) {
        Default::default()
    }
}

fn blank_frame() -> Prepared {
    let image = Image::from_rgb(SIDE as u32, SIDE as u32, vec![0; 3 * SIDE * SIDE]).unwrap();
    Preparer::new(|_| Ok(())).prepare(&image).unwrap()
}

fn assert_is_printed(wanted: &Frame, got: &TrackedFrame) {
    let object = |object: &Object| (object.id, object.score, object.mask());
    let mut objects: Vec<_> = wanted.objects.iter().map(object).collect();
    objects.sort_by_key(|object| object.0);
    let printed = got
        .objects
        .iter()
        .map(|object| (object.id, object.score, object.mask.clone()));
    assert_eq!((got.frame, printed.collect()), (wanted.frame, objects));
}

fn assert_decided_as_by_meta(case: Vec<Value>) {
    let frames: Vec<_> = case[1..]
        .iter()
        .map(|frame| Frame::deserialize(frame).unwrap())
        .collect();
    let mut model = Scripted::new(Association::deserialize(&case[0]["options"]).unwrap());
    model.is_metas_case = true;
    let mut targets = Targets::phrases(["thing"]);
    targets.frames = Some(frames.len());
    let mut tracking = Tracking::new(&model, &targets).unwrap();
    let (mut hold_back, mut printed) = (tracking.hold_back(), Vec::new());
    for frame in &frames {
        (model.now, model.ids, model.blank, model.pointers_made) =
            (frame.clone(), tracking.ids(), Vec::new(), 0);
        let step = tracking
            .advance(&mut model, &blank_frame(), &[], Stages::Skip)
            .unwrap();
        printed.extend(hold_back.push(step));
        let mut ids = [&model.ids[..], &frame.born].concat();
        ids.retain(|id| !frame.removed.contains(id));
        assert_eq!(
            (tracking.ids(), &model.blank, model.pointers_made),
            (
                ids,
                &frame.blank,
                frame.born.len() + frame.reconditioned.len()
            ),
            "on frame {}",
            frame.frame
        );
    }
    assert_eq!(printed.len(), frames.len().saturating_sub(14));
    printed.extend(std::iter::from_fn(|| hold_back.pop()));
    assert_eq!(printed.len(), frames.len());
    for (wanted, step) in frames.iter().zip(printed) {
        assert_is_printed(wanted, &step.finish());
    }
}

#[test]
fn every_case_has_metas_ids_masks_and_banks() {
    let files: Vec<_> = fs::read_dir(data("track/association")).unwrap().collect();
    assert!(files.len() >= 12);
    for file in files {
        let path = file.unwrap().path();
        println!("{}", path.display());
        assert_decided_as_by_meta(read_json(&path));
    }
}

/// A sure detection, or a tracked mask, at one of 81 places that do not touch.
fn square(place: usize) -> Answer {
    Answer {
        score: 0.7 + place as f32 / 1000.0,
        object_logit: 4.0,
        iou: 0.9,
        level: 4.0,
        rectangles: [0, 5]
            .iter()
            .flat_map(|side| [place % 9 * 7 + side, place / 9 * 7 + side])
            .collect(),
        ..Answer::default()
    }
}

/// Takes a frame that shows the objects `in_view`, each at the place of its id.
fn show(model: &mut Scripted, tracking: &mut Tracking, in_view: &[u32]) -> TrackedFrame {
    model.ids = tracking.ids();
    let tracked = |&id: &u32| {
        let mut answer = Answer {
            id,
            ..square(id as usize)
        };
        if !in_view.contains(&id) {
            (answer.object_logit, answer.rectangles) = (-4.0, Vec::new());
        }
        answer
    };
    model.now = Frame {
        frame: tracking.frames_done(),
        detections: in_view.iter().map(|&id| square(id as usize)).collect(),
        tracked: model.ids.iter().map(tracked).collect(),
        ..Frame::default()
    };
    let step = tracking.advance(model, &blank_frame(), &[], Stages::Skip);
    step.unwrap().finish()
}

fn begin(association: Association) -> (Scripted, Tracking) {
    let model = Scripted::new(association);
    let tracking = Tracking::new(&model, &Targets::phrases(["thing"])).unwrap();
    (model, tracking)
}

#[test]
fn an_object_that_stays_out_of_view_is_retired_and_is_no_mistake() {
    for (retire_after_frames, left) in [(20, &[1][..]), (0, &[0, 1])] {
        let (mut model, mut tracking) = begin(Association {
            retire_after_frames,
            ..Association::default()
        });
        // Coming back starts the count anew.
        for _ in 0..2 {
            show(&mut model, &mut tracking, &[0, 1]);
            for _ in 0..19 {
                show(&mut model, &mut tracking, &[1]);
            }
            assert_eq!(tracking.ids(), [0, 1]);
        }
        assert!(show(&mut model, &mut tracking, &[1]).removed.is_empty());
        assert_eq!(tracking.ids(), left);
    }
}

#[test]
fn at_the_limit_the_objects_that_left_first_make_room() {
    let (mut model, mut tracking) = begin(Association::default());
    let limit = Tracking::MAX_OBJECTS as u32;
    let but = |count: u32, gone: &[u32]| Vec::from_iter((0..count).filter(|id| !gone.contains(id)));
    show(&mut model, &mut tracking, &but(limit, &[]));
    show(&mut model, &mut tracking, &but(limit, &[9]));
    let found = show(&mut model, &mut tracking, &but(limit + 1, &[3, 9]));
    assert_eq!((found.omitted, tracking.ids()), (0, but(limit + 1, &[9])));
    // No object that is in view gives way.
    let found = show(&mut model, &mut tracking, &but(limit + 3, &[3, 9]));
    assert_eq!(
        (found.omitted, tracking.ids()),
        (1, but(limit + 2, &[3, 9]))
    );
}

#[test]
fn detections_past_the_limit_are_counted_and_the_best_become_objects() {
    let (mut model, mut tracking) = begin(Association::default());
    let all = Vec::from_iter(0..Tracking::MAX_OBJECTS as u32 + 3);
    let found = show(&mut model, &mut tracking, &all);
    assert_eq!(found.objects.len(), Tracking::MAX_OBJECTS);
    assert!(
        found
            .objects
            .iter()
            .all(|object| object.score >= square(3).score)
    );
}
