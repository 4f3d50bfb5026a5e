//! SAM 3's click head: mini's detector with a small generated tracker, against Meta's code.

use std::fs;
use std::time::Duration;

use lensing::{Clicks, Image, Segmenter};
use lensing_tests::stages::Golden;
use lensing_tests::{assert_refused, data, mini_file, read_json, rows};
use safetensors::SafeTensors;
use serde_json::Value;
use tempfile::TempDir;

use crate::cpu;

/// A checkpoint in the Hub's layout, with those of the tracker's tensors that `keeps` chooses.
pub fn with_tracker(keeps: impl Fn(&str) -> bool) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let files = [
        mini_file("model.safetensors"),
        data("sam3/small/tracker.safetensors"),
    ]
    .map(|file| fs::read(file).unwrap());
    let tensors = files
        .iter()
        .flat_map(|file| SafeTensors::deserialize(file).unwrap().tensors());
    safetensors::serialize_to_file(
        tensors.filter(|(name, _)| keeps(name)),
        None,
        &folder.path().join("model.safetensors"),
    )
    .unwrap();
    let mut config: Value = read_json(&mini_file("config.json"));
    config["tracker_config"] = read_json(&data("sam3/small/tracker_config.json"));
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    fs::copy(
        mini_file("tokenizer.json"),
        folder.path().join("tokenizer.json"),
    )
    .unwrap();
    folder
}

fn street() -> Image {
    Image::open(data("sam3/small/street.png")).unwrap()
}

fn click() -> Clicks {
    Clicks::new().at([138.0, 260.0])
}

#[test]
fn a_click_has_the_stages_of_metas_code() {
    let folder = with_tracker(|_| true);
    for row in [&rows::CPU, &rows::EXACT, &rows::FAST] {
        let found = Segmenter::load(folder.path(), &row.device())
            .unwrap()
            .click_with_stages(&street(), &click())
            .unwrap();
        Golden::open(&data("sam3/small/stages.safetensors"))
            .assert_near(found.stages(), &row.clicks);
    }
}

#[test]
fn phrases_and_clicks_share_one_pass_of_the_vit() {
    let folder = with_tracker(|_| true);
    let mut model = Segmenter::load(folder.path(), &cpu()).unwrap();
    let alone = model.click(&street(), &click()).unwrap();
    let on_another = model.click(&crate::scene(), &click()).unwrap();
    assert_ne!(
        on_another.instances()[0].logits(),
        alone.instances()[0].logits()
    );

    let steps = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let told = steps.clone();
    model.on_progress(move |step, _| told.lock().unwrap().push(step.to_owned()));
    let cars = model.segment(&street(), "car").unwrap();
    assert_eq!(
        cars.instances(),
        rows::CPU
            .load("mini")
            .segment(&street(), "car")
            .unwrap()
            .instances()
    );
    steps.lock().unwrap().clear();
    assert_eq!(
        model.click(&street(), &click()).unwrap().instances(),
        alone.instances()
    );
    let mut ran = steps.lock().unwrap().clone();
    ran.dedup();
    assert_eq!(
        ran,
        ["running the neck for clicks", "running the mask decoder"]
    );
    assert_eq!(
        model
            .click(&street(), &click().not_at([5.0, 5.0]))
            .unwrap()
            .timing()
            .image,
        Duration::ZERO
    );
}

#[test]
fn a_checkpoint_without_a_tracker_or_with_part_of_one_says_so() {
    let folder = with_tracker(|name| !name.starts_with("tracker"));
    assert_refused(
        Segmenter::load(folder.path(), &cpu())
            .unwrap()
            .click(&street(), &click()),
        &["no click head", "tracker_model"],
    );
    let folder = with_tracker(|name| !name.contains("iou_token"));
    let mut model = Segmenter::load(folder.path(), &cpu()).unwrap();
    assert_refused(
        model.click(&street(), &click()),
        &["cannot take clicks", "iou_token"],
    );
    assert!(
        !model
            .segment(&street(), "car")
            .unwrap()
            .instances()
            .is_empty()
    );
}

#[test]
fn as_a_maker_of_masks_its_fingerprint_covers_the_tracker() {
    let fingerprints = [
        with_tracker(|_| true),
        with_tracker(|name| !name.contains("no_object_pointer")),
    ]
    .map(|folder| {
        let finder = lensing::AnyModel::load(data("locate/tiny"), &cpu()).unwrap();
        finder.with_masks(folder.path()).unwrap().fingerprint()
    });
    assert_ne!(fingerprints[0], fingerprints[1]);
}
