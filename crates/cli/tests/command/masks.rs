//! Clicks and `--masks`, on a tiny SAM 2 with random weights.

use lensing::graph::Checkpoint;
use lensing::{Clicks, Device, Image, Precision, Segmenter};
use lensing_tests::{assert_refused, data};
use serde_json::{Value, json};

use crate::User;
use crate::vits::{save_blank_detector, words};

const RLE: &str = "--device cpu --mask-format compressed_rle";

/// A user with the models `sam2`, `owl` and `locator`.
fn user() -> User {
    let user = User::new();
    for (name, model) in [
        ("sam2", "sam2/tiny"),
        ("locator", "locate/tiny"),
        ("a.png", "locate/cases/a.png"),
    ] {
        std::os::unix::fs::symlink(data(model), user.file(name)).unwrap();
    }
    save_blank_detector(&user);
    user
}

fn library() -> Segmenter {
    Segmenter::load(
        data("sam2/tiny"),
        &Device::open("cpu", Precision::Exact).unwrap(),
    )
    .unwrap()
}

fn counts(things: &Value) -> Vec<&str> {
    things
        .as_array()
        .unwrap()
        .iter()
        .map(|thing| thing["mask_rle"]["counts"].as_str().unwrap())
        .collect()
}

/// The mask that the library gives for the box of each of `things` alone.
fn masks_of_boxes(image: &Image, things: &Value) -> Vec<String> {
    let mut model = library();
    let boxes = things
        .as_array()
        .unwrap()
        .iter()
        .map(|thing| serde_json::from_value(thing["box_xyxy"].clone()).unwrap());
    boxes
        .map(|edges| model.masks(image, &[edges]).unwrap()[0].to_compressed_rle())
        .collect()
}

#[test]
fn clicks_give_the_masks_of_the_library_best_first_with_an_overlay_and_a_dump() {
    let user = user();
    let line =
        "segment street.png --model sam2 --click 200,380 --not [20.5,30] --box 100,300,300,420";
    let image = Image::open(user.file("street.png")).unwrap();
    let clicks = Clicks::new()
        .at([200.0, 380.0])
        .not_at([20.5, 30.0])
        .within([100.0, 300.0, 300.0, 420.0]);
    for (flags, clicks, count) in [
        ("--dump stages", clicks.clone(), 1),
        ("--candidates", clicks.candidates(), 3),
    ] {
        let report = user.reports(&format!("{line} {RLE} --overlay out.png {flags}"));
        let [result] = &report["results"].as_array().unwrap()[..] else {
            panic!("{report}")
        };
        let wanted = library().click(&image, &clicks).unwrap();
        let masks: Vec<_> = wanted
            .instances()
            .iter()
            .map(|found| found.mask().to_compressed_rle())
            .collect();
        assert_eq!(
            (&result["prompt"], &result["num_instances"]),
            (&json!("object"), &json!(count))
        );
        assert_eq!(counts(&result["instances"]), masks);
        assert!(
            wanted
                .instances()
                .is_sorted_by(|a, b| a.score() >= b.score())
        );
        assert_eq!(
            Image::open(user.file("out.png")).unwrap(),
            lensing::overlay(&image, &[wanted])
        );
    }
    assert!(
        Checkpoint::open(user.file("stages"))
            .unwrap()
            .get("mask_logits")
            .is_some()
    );
    assert!(
        user.prints(&format!("{line} --device cpu"))
            .contains("object: 1 instance")
    );
}

#[test]
fn detect_and_locate_keep_their_boxes_and_give_each_its_mask() {
    let user = user();
    let locate =
        "locate a.png --model locator --query car --query person --query house --temperature 0";
    for (line, image, things) in [
        (
            "detect street.png --model owl --prompt car",
            "street.png",
            "/results/0/instances",
        ),
        (locate, "a.png", "/boxes"),
    ] {
        let found = |flags| {
            user.reports(&format!("{line} {RLE}{flags}"))
                .pointer_mut(things)
                .unwrap()
                .take()
        };
        let bare = found("");
        let mut masked = found(" --masks sam2");
        assert!(counts(&masked).len() > 2);
        assert_eq!(
            counts(&masked),
            masks_of_boxes(&Image::open(user.file(image)).unwrap(), &bare)
        );
        for thing in masked.as_array_mut().unwrap() {
            thing
                .as_object_mut()
                .unwrap()
                .retain(|key, _| !key.starts_with("mask_"));
        }
        assert_eq!(masked, bare);
        assert!(
            user.prints(&format!("{line} --device cpu --masks sam2"))
                .contains("y1  mask area")
        );
    }
    let pointed = user.reports(&format!(
        "locate a.png --model locator --task point --query tree {RLE} --masks sam2"
    ));
    let clicked = user.reports(&format!(
        "segment a.png --model sam2 {RLE} --click {}",
        pointed["points"][0]["xy"]
    ));
    assert_eq!(
        counts(&pointed["points"])[0],
        counts(&clicked["results"][0]["instances"])[0]
    );
}

#[test]
fn a_pair_segments_each_phrase_on_its_own_and_labels_a_folder() {
    let user = user();
    let pair = "--model owl --masks sam2";
    let report = user.reports(&format!(
        "segment street.png --prompt car --prompt bus {pair} {RLE}"
    ));
    let detected = user.reports(&format!("detect street.png --prompt bus {pair} {RLE}"));
    assert_eq!(
        (&report["results"][1], &report["threshold"]),
        (&detected["results"][0], &json!(0.1))
    );

    // The blank detector's boxes score exactly SAM 3's threshold, which they would not pass.
    std::fs::create_dir(user.file("photos")).unwrap();
    std::fs::copy(user.file("street.png"), user.file("photos/street.png")).unwrap();
    let summary = user.reports(&format!(
        "label photos --prompt car {pair} --device cpu --out labels"
    ));
    assert_ne!(summary["classes"][0]["instances"], 0);
    let scores = user.reports(&format!(
        "eval labels/annotations.json --images photos {pair} --device cpu"
    ));
    assert!(scores["mask"]["ap"].as_f64().unwrap() > 0.0, "{scores}");
}

#[test]
fn compare_inspect_and_profile_take_a_model_for_clicks() {
    let user = user();
    assert!(
        user.prints("compare street.png --model sam2 --device cpu")
            .contains("mask_logits")
    );
    assert_eq!(
        user.reports("inspect sam2 --plan --device cpu")["captures"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    let times = user.reports("profile --model sam2 --device emulator");
    assert!(
        ["image_ms", "prompt_ms"]
            .iter()
            .all(|part| times[part].as_f64().unwrap() > 0.0)
    );
}

#[test]
fn bad_input_gets_one_line_with_the_cause_and_the_remedy() {
    let user = user();
    let cases: [(&str, &[&str]); 11] = [
        (
            "--model sam2 --click 641,20",
            &["641,20 is outside", "640,480"],
        ),
        ("--model sam2 --click NaN,20", &["outside"]),
        ("--model sam2 --click 20", &["--click", "two numbers"]),
        (
            "--model sam2 --box 30,30,30,90",
            &["is empty", "left, top, right and bottom"],
        ),
        (
            "--model sam2 --not 20,20",
            &["nothing marks the object", "give a click"],
        ),
        (
            "--model sam2 --prompt car",
            &["cannot segment by phrase", "give it clicks"],
        ),
        (
            "--model sam2 --prompt car --click 20,20",
            &["give one kind"],
        ),
        (
            "--model owl --click 20,20",
            &["cannot segment by click", "sam2"],
        ),
        (
            "--model owl --prompt car",
            &["cannot segment by phrase", "--masks"],
        ),
        (
            "--model mini --prompt car --masks sam2",
            &["cannot detect or locate"],
        ),
        (
            "--model owl --masks sam2 --like 1,2,30,40",
            &["no example boxes"],
        ),
    ];
    for (flags, wanted) in cases {
        user.is_refused(&words(&format!("street.png {flags}")), wanted);
    }
    let output = user.run(&words(
        "detect street.png --prompt car --model owl --masks locator",
    ));
    assert_refused(
        Err::<(), _>(String::from_utf8_lossy(&output.stderr)),
        &["cannot segment by click"],
    );
}
