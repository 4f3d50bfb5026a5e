//! What `lensing segment` prints, writes and refuses.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use lensing::graph::{Checkpoint, Matrix, Shape};
use lensing::{Exif, Image};
use lensing_tests::stages::Golden;
use lensing_tests::{data, read_json, rows};
use serde_json::{Value, json};

use crate::User;

fn street<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    [&["street.png", "--model", "mini"], arguments].concat()
}

fn keys(object: &Value) -> String {
    object
        .as_object()
        .unwrap()
        .keys()
        .cloned()
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_json_has_its_fields_and_keeps_the_phrases_in_order() {
    let phrases = ["car", "an \"elephant\"\n", "car"];
    let answer = User::new().json(&street(
        &phrases.map(|phrase| ["--prompt", phrase]).concat(),
    ));
    assert_eq!(
        keys(&answer),
        "device height input_size mask_format results threshold tiles timing_ms width"
    );
    assert_eq!(
        keys(&answer["timing_ms"]),
        "decode forward forward_per_prompt postprocess preprocess total"
    );
    let settings = [
        "width",
        "height",
        "input_size",
        "threshold",
        "mask_format",
        "device",
    ]
    .map(|key| &answer[key]);
    assert_eq!(json!(settings), json!([640, 480, 336, 0.5, "png", "cpu"]));
    let results = answer["results"].as_array().unwrap();
    assert_eq!(
        results
            .iter()
            .map(|result| &result["prompt"])
            .collect::<Vec<_>>(),
        phrases
    );
    assert_eq!(results[0], results[2]);
    assert_eq!(keys(&results[0]), "instances num_instances presence prompt");
    assert_eq!(
        results[0]["num_instances"],
        results[0]["instances"].as_array().unwrap().len()
    );
    assert_eq!(
        keys(&results[0]["instances"][0]),
        "box_xyxy mask_area mask_png score"
    );
}

#[test]
fn the_mask_formats_hold_the_same_mask() {
    let user = User::new();
    let best = |format| {
        user.json(&street(&["--prompt", "car", "--mask-format", format]))["results"][0]["instances"]
            [0]
        .take()
    };
    let png = best("png");
    let rle = best("rle");
    let none = best("none");
    assert_eq!(keys(&none), "box_xyxy mask_area score");
    assert_eq!(rle["mask_rle"]["size"], json!([480, 640]));

    let mask = Image::decode(
        &BASE64_STANDARD
            .decode(png["mask_png"].as_str().unwrap())
            .unwrap(),
        Exif::Apply,
    )
    .unwrap();
    let by_column: Vec<u8> = (0..640 * 480)
        .map(|at| mask.rgb()[(at % 480 * 640 + at / 480) * 3])
        .collect();
    let runs: Vec<usize> = by_column.chunk_by(|a, b| a == b).map(<[u8]>::len).collect();
    assert_eq!(rle["mask_rle"]["counts"], json!(runs));
    assert_eq!(
        none["mask_area"],
        by_column.iter().filter(|&&level| level == 255).count()
    );
}

#[test]
fn example_boxes_give_the_answers_of_upstream_with_or_without_a_phrase() {
    let user = User::new();
    let scene = read_json::<Value>(&data("sam3/scenes/scene-1.json"));
    let [.., alone, with_phrase] = &scene["results"].as_array().unwrap()[..] else {
        panic!("the scene has no results")
    };
    let edges = alone["exemplars"][0]["box_xyxy"].to_string();
    let phrase = with_phrase["prompt"].as_str().unwrap();
    for (wanted, arguments) in [
        (alone, &["--like", &edges][..]),
        (with_phrase, &["--unlike", &edges, "--prompt", phrase]),
    ] {
        let got = &user.json(&street(arguments))["results"][0];
        assert_eq!(got["prompt"], wanted["prompt"]);
        assert_eq!(
            got["num_instances"],
            wanted["instances"].as_array().unwrap().len()
        );
        assert!(
            (got["presence"].as_f64().unwrap() - wanted["presence"].as_f64().unwrap()).abs() < 1e-4
        );
    }
}

#[test]
fn with_several_phrases_an_example_box_names_its_own_or_is_refused() {
    let user = User::new();
    let both = ["--prompt", "person", "--prompt", "car"];
    let results = |arguments: &[&str]| user.json(&street(arguments))["results"].take();
    let named = results(&[&both[..], &["--like", "Car=145,347,259,404"]].concat());
    assert_eq!(named[0], results(&both[..2])[0]);
    assert_eq!(
        named[1],
        results(&["--prompt", "car", "--like", "145,347,259,404"])[0]
    );
    user.is_refused(
        &street(&[&both[..], &["--like", "1,2,30,40"]].concat()),
        &["--like \"person=1,2,30,40\""],
    );
    user.is_refused(
        &street(&[&both[..], &["--like", "bus=1,2,30,40"]].concat()),
        &["\"bus\"", "no phrase"],
    );
}

#[test]
fn the_table_has_a_line_for_each_instance() {
    let output = User::new().segment(&street(&[
        "--prompt",
        "car\x1b",
        "--threshold",
        "0",
        "--max-instances",
        "3",
    ]));
    let table = String::from_utf8(output.stdout).unwrap();
    let lines: Vec<&str> = table.lines().collect();
    assert_eq!(lines[0], "640x480 pixels, segmented on cpu");
    assert!(
        lines[2].starts_with("car\\u{1b}: 3 instances, presence"),
        "{table}"
    );
    assert_eq!(lines.len(), 7);
}

#[test]
fn the_dump_has_the_first_phrases_stages_and_changes_no_result() {
    let user = User::new();
    let image = data("sam3/mini/scene-336.png");
    let arguments = [
        image.to_str().unwrap(),
        "--model",
        "mini",
        "--prompt",
        "car",
        "--prompt",
        "tree",
    ];
    let with_dump = user.json(&[&arguments[..], &["--dump", "stages"]].concat());
    assert_eq!(with_dump["results"], user.json(&arguments)["results"]);

    let dump = Checkpoint::open(user.file("stages")).unwrap();
    assert_eq!(dump.get("class_logits").unwrap().dims(), [40]);
    let stages = dump.into_iter().map(|(name, stage)| {
        (
            name,
            Matrix::new(
                Shape::new(stage.dims()[0], stage.dims().get(1).copied().unwrap_or(1)),
                stage.values(),
            ),
        )
    });
    Golden::open(&data("sam3/mini/stages.safetensors"))
        .assert_near(&stages.collect::<Vec<_>>(), &rows::CPU.mini);
}

#[test]
fn the_overlay_is_upright_unless_exif_is_ignored() {
    let user = User::new();
    let image = data("images/exif-6.jpg");
    for (extra, size) in [(&[][..], (45, 30)), (&["--ignore-exif"], (30, 45))] {
        let arguments = [
            image.to_str().unwrap(),
            "--model",
            "mini",
            "--prompt",
            "car",
            "--overlay",
            "out.jpg",
        ];
        let answer = user.json(&[&arguments, extra].concat());
        let overlay = Image::open(user.file("out.jpg")).unwrap();
        assert_eq!((overlay.width(), overlay.height()), size);
        assert_eq!(answer["width"], size.0);
    }
}

#[test]
fn a_long_phrase_is_cut_with_a_warning() {
    let output = User::new().segment(&street(&["--prompt", &"red car ".repeat(20)]));
    assert!(output.status.success());
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .starts_with("warning: the phrase \"red car")
    );
}

#[test]
fn bad_input_gets_one_line_and_leaves_every_file_as_it_was() {
    let user = User::new();
    let image = fs::read(user.file("street.png")).unwrap();
    fs::write(user.file("half.png"), &image[..image.len() / 2]).unwrap();
    fs::write(user.file("earlier.png"), "kept").unwrap();
    user.is_refused(&["half.png", "--prompt", "car"], &["half.png", "truncated"]);
    user.is_refused(
        &["new\nline.png", "--prompt", "car"],
        &["new\\nline.png", "No such file"],
    );
    user.is_refused(&street(&[]), &["--prompt", "--like"]);
    user.is_refused(&street(&["--prompt", "car", "--prompt", " "]), &["empty"]);
    user.is_refused(
        &street(&["--like", "-5,0,20,20"]),
        &["outside", "0,0,640,480"],
    );
    user.is_refused(&street(&["--like", "1,2,3"]), &["--like", "four numbers"]);
    user.is_refused(
        &street(&["--prompt", "car", "--threshold", "-1"]),
        &["from 0 to 1"],
    );
    user.is_refused(
        &street(&["--prompt", "car", "--overlay", "./street.png"]),
        &["another name"],
    );
    user.is_refused(
        &street(&["--prompt", "car", "--overlay", "a.png", "--dump", "a.png"]),
        &["another name"],
    );
    user.is_refused(
        &street(&["--prompt", "car", "--overlay", "a.svg"]),
        &["a.svg", ".png"],
    );
    user.is_refused(
        &street(&["--prompt", "car", "--dump", "absent/stages"]),
        &["absent/stages", "no such folder"],
    );
    user.is_refused(
        &street(&["--prompt", "car", "--dump", "absent/"]),
        &["name a file"],
    );
    user.is_refused(
        &[
            "street.png",
            "--prompt",
            "car",
            "--model",
            "runs/best.pt",
            "--overlay",
            "earlier.png",
        ],
        &["no model"],
    );
    assert_eq!(fs::read(user.file("street.png")).unwrap(), image);
    assert_eq!(fs::read(user.file("earlier.png")).unwrap(), b"kept");
    assert_eq!(user.home.path().read_dir().unwrap().count(), 3);
}
