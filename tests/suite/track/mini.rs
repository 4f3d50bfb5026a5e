//! `mini`'s trained tracker on a drawn street, and what a video refuses.

use std::collections::BTreeSet;

use lensing::graph::Stages;
use lensing::track::{ObjectPrompt, Targets, TrackedFrame, Tracking};
use lensing::{Clicks, Tracker};
use lensing_tests::rows::{self, Row};
use lensing_tests::{assert_refused, data, read_json};

use super::{Line, RED_CAR, click, street};
use crate::clicks::sam3::with_tracker;
use crate::{cpu, scene};

const BLUE_CAR: [f32; 2] = [208.0, 372.0];

fn mini(row: &Row) -> Tracker {
    Tracker::load("mini", &row.device()).unwrap()
}

fn truth() -> Vec<Line> {
    read_json(&data("track/street/truth.json"))
}

/// `prompts` has those of each frame.
fn follow(model: &mut Tracker, prompts: &[&[ObjectPrompt]]) -> Vec<TrackedFrame> {
    let mut video = model.begin(&Targets::clicked()).unwrap();
    let frames = prompts.iter().enumerate();
    frames
        .map(|(frame, prompts)| video.step(&street(frame), prompts).unwrap())
        .collect()
}

fn assert_counts_the_cars(row: &Row) {
    let mut model = mini(row);
    let mut video = model.begin(&Targets::phrases(["car"])).unwrap();
    let mut hold_back = video.hold_back();
    let step = |frame| hold_back.push(video.advance(&street(frame), &[], Stages::Skip).unwrap());
    let mut steps: Vec<_> = (0..24).filter_map(step).collect();
    steps.extend(std::iter::from_fn(|| hold_back.pop()));
    let (mut in_view, mut pairs) = (0, Vec::new());
    for (step, line) in steps.into_iter().zip(truth()) {
        let found = step.finish().objects;
        for car in line.objects.iter().filter(|car| car.visible >= 0.7) {
            in_view += 1;
            let same = found
                .iter()
                .filter(|object| object.mask.iou(&car.mask()) >= 0.5);
            pairs.extend(same.map(|object| (car.id, object.id)));
        }
    }
    assert!(
        pairs.len() * 100 >= in_view * 85,
        "{} of {in_view}",
        pairs.len()
    );
    let pairs = BTreeSet::from_iter(pairs);
    let (cars, ids): (BTreeSet<_>, BTreeSet<_>) = pairs.iter().copied().unzip();
    assert_eq!([pairs.len(), cars.len(), ids.len()], [3; 3], "{pairs:?}");
}

#[test]
fn each_car_has_one_id_even_after_a_tree_has_hidden_it() {
    assert_counts_the_cars(&rows::CPU);
}

#[test]
#[ignore = "takes two minutes"]
fn each_car_has_one_id_on_the_device() {
    assert_counts_the_cars(&rows::EXACT);
    assert_counts_the_cars(&rows::FAST);
}

/// Seven objects take replays of four, two and one.
fn assert_alike_together_and_alone(row: &Row, least: f64) {
    let places = [
        RED_CAR,
        BLUE_CAR,
        [330.0, 220.0],
        [120.0, 170.0],
        [556.0, 140.0],
        RED_CAR,
        BLUE_CAR,
    ];
    let all: Vec<_> = (0..).zip(places).map(|(id, xy)| click(id, xy)).collect();
    let mut model = mini(row);
    let together = follow(&mut model, &[&all, &[]]).pop().unwrap().objects;
    assert_eq!(together.len(), all.len());
    assert!(together[0].mask.iou(&together[1].mask) < 0.1);
    for (prompt, twins) in [(0, [0, 5]), (1, [1, 6])] {
        let alone = follow(&mut model, &[&all[prompt..=prompt], &[]])
            .pop()
            .unwrap()
            .objects;
        assert!(
            twins
                .iter()
                .all(|&twin| together[twin].mask.iou(&alone[0].mask) >= least)
        );
    }
}

#[test]
fn objects_that_share_replays_get_the_masks_that_they_get_alone() {
    assert_alike_together_and_alone(&rows::CPU, 0.999);
}

#[test]
#[ignore = "takes a minute"]
fn they_do_on_the_device_too() {
    assert_alike_together_and_alone(&rows::EXACT, 0.95);
}

#[test]
fn a_correction_moves_an_object_and_leaves_the_others_alone() {
    let mut model = mini(&rows::CPU);
    let first = [click(1, RED_CAR), click(2, RED_CAR)];
    let to_the_blue_car = ObjectPrompt {
        id: 2,
        clicks: Clicks::new()
            .within([118.0, 340.0, 234.0, 394.0])
            .not_at([172.0, 260.0]),
    };
    let plain = follow(&mut model, &[&first, &[], &[], &[]]);
    let corrected = follow(&mut model, &[&first, &[], &[to_the_blue_car], &[]]);
    let blue = truth()[2].objects[1].mask();
    assert!(
        plain[2].objects[1].mask.iou(&blue) == 0.0 && corrected[2].objects[1].mask.iou(&blue) > 0.3
    );
    assert_ne!(corrected[3].objects[1], plain[3].objects[1]);
    assert!(corrected[3].objects[0].mask.iou(&plain[3].objects[0].mask) > 0.999);
}

#[test]
fn a_refused_frame_changes_nothing_and_a_forgotten_object_is_gone() {
    let mut model = mini(&rows::CPU);
    let first = [click(1, RED_CAR), click(2, BLUE_CAR)];
    let wanted = follow(&mut model, &[&first, &[]]).pop().unwrap();
    let mut video = model.begin(&Targets::clicked()).unwrap();
    video.step(&street(0), &first).unwrap();
    assert_refused(video.step(&scene(), &[]), &["640x480", "640x400"]);
    let many: Vec<_> = (3..)
        .take(Tracking::MAX_OBJECTS - 1)
        .map(|id| click(id, RED_CAR))
        .collect();
    let negative = ObjectPrompt {
        id: 3,
        clicks: Clicks::new().not_at(RED_CAR),
    };
    for (prompts, words) in [
        (
            &[click(3, RED_CAR), click(3, BLUE_CAR)][..],
            ["id 3", "repeated"],
        ),
        (&[click(3, [641.0, 5.0])], ["object 3", "outside"]),
        (&[negative], ["object 3", "nothing marks"]),
        (&many, ["65 objects", "64"]),
    ] {
        assert_refused(video.step(&street(1), prompts), &words);
    }
    let next = video.step(&street(1), &[]).unwrap();
    assert_eq!((next.frame, next.objects), (1, wanted.objects));
    video.forget(1);
    let ids: Vec<_> = video
        .step(&street(2), &[])
        .unwrap()
        .objects
        .iter()
        .map(|object| object.id)
        .collect();
    assert_eq!(ids, [2]);
}

#[test]
fn a_model_that_cannot_track_says_why() {
    let load = |path: &std::path::Path| {
        Tracker::load(path, &cpu()).and_then(|mut model| model.begin(&Targets::clicked()).map(drop))
    };
    assert_refused(load(&data("vit/tiny-owlvit")), &["cannot track"]);
    assert_refused(
        load(with_tracker(|name| !name.starts_with("tracker")).path()),
        &["no tracker"],
    );
    assert_refused(
        load(with_tracker(|name| !name.contains("memory_encoder")).path()),
        &["memory_encoder"],
    );
    let mut sam2 = Tracker::load(Tracker::DEFAULT_MODEL, &cpu()).unwrap();
    assert_refused(
        sam2.begin(&Targets::phrases(["car"])),
        &["cannot track by phrase"],
    );
    let mut model = mini(&rows::CPU);
    let mut video = model.begin(&Targets::phrases(["car"])).unwrap();
    assert_refused(
        video.step(&street(0), &[click(1, RED_CAR)]),
        &["takes no clicks"],
    );
}
