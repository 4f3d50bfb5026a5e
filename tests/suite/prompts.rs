//! Phrases, boxes and settings.

use std::sync::mpsc;

use lensing::{Device, ErrorKind, Precision, Prompt, Sam3};
use lensing_model_sam3::Tokenizer;
use lensing_tests::{assert_refused, data, read_json};

use crate::{cpu, scene};

#[test]
fn phrases_give_the_token_ids_of_upstream() {
    #[derive(serde::Deserialize)]
    struct Case {
        prompt: String,
        ids: Vec<u32>,
    }
    let tokenizer = Tokenizer::clip();
    let cases = read_json::<Vec<Case>>(&data("sam3/full/token-ids.json"));
    assert!(cases.len() > 30);
    for Case { prompt, ids } in cases {
        assert_eq!(tokenizer.encode(&prompt, 32).ids, ids, "for {prompt:?}");
    }
}

#[test]
fn a_phrase_is_cut_only_past_thirty_tokens_of_its_own() {
    let tokenizer = Tokenizer::clip();
    assert!(!tokenizer.encode(&"a ".repeat(30), 32).cut);
    assert!(tokenizer.encode(&"a ".repeat(31), 32).cut);
    assert!(tokenizer.encode(&"ab".repeat(1_000_000), 32).cut);
}

#[test]
fn bad_prompts_are_refused_and_leave_the_model_usable() {
    let mut model = Sam3::load("mini", &cpu()).unwrap();
    let image = scene();
    let car = Prompt::new("car");
    let cases = [
        (Prompt::new(""), "empty"),
        (Prompt::new(" \t\u{feff}&nbsp;"), "empty"),
        (
            car.clone().like([0.0, 0.0, 641.0, 480.0]),
            "within 0,0,640,480",
        ),
        (car.clone().unlike([-1.0, 0.0, 10.0, 10.0]), "outside"),
        (car.clone().like([f32::NAN, 0.0, 10.0, 10.0]), "outside"),
        (
            car.clone().like([100.0, 100.0, 40.0, 30.0]),
            "left, top, right and bottom",
        ),
        (car.clone().like([0.1, 0.2, 0.5, 0.9]), "not fractions"),
        (
            (0..65).fold(car.clone(), |prompt, _| prompt.like([0.0, 0.0, 9.0, 9.0])),
            "at most 64",
        ),
        (car.clone().threshold(50.0), "from 0 to 1"),
        (car.clone().threshold(f32::NAN), "from 0 to 1"),
        (car.clone().max_instances(0), "at least 1"),
    ];
    for (prompt, words) in cases {
        let result = model.segment(&image, prompt);
        assert_eq!(
            result.as_ref().err().map(lensing::Error::kind),
            Some(ErrorKind::Input)
        );
        assert_refused(result, &[words]);
    }
    assert!(!model.segment(&image, car).unwrap().instances().is_empty());
}

#[test]
fn the_best_instances_above_the_threshold_are_kept() {
    let mut model = Sam3::load("mini", &cpu()).unwrap();
    let image = scene();
    let mut scores = |prompt: Prompt| -> Vec<f32> {
        model
            .segment(&image, prompt)
            .unwrap()
            .instances()
            .iter()
            .map(|instance| instance.score())
            .collect()
    };
    let all = scores(Prompt::new("car").threshold(0.0));
    assert!(all.is_sorted_by(|a, b| a >= b));
    assert_eq!(scores(Prompt::new("car").threshold(all[7])), all[..7]);
    assert_eq!(
        scores(Prompt::new("car").threshold(0.0).max_instances(3)),
        all[..3]
    );
    assert!(scores(Prompt::new("car").threshold(1.0)).is_empty());
}

#[test]
fn a_further_phrase_runs_only_what_is_new() {
    let mut model = Sam3::load("mini", &cpu()).unwrap();
    let (sender, finished) = mpsc::channel();
    model.on_progress(move |step, share| {
        if share == 1.0 {
            sender.send(step.replace("running the ", "")).unwrap();
        }
    });
    let mut steps = |phrase: &str| {
        model
            .segment(&scene(), Prompt::new(phrase).threshold(1.0))
            .unwrap();
        let mut steps: Vec<String> = finished.try_iter().collect();
        steps.dedup();
        steps
    };
    assert_eq!(
        steps("car"),
        [
            "constant layers",
            "image encoder",
            "text encoder",
            "detector"
        ]
    );
    assert_eq!(steps("tree"), ["text encoder", "detector"]);
    assert_eq!(steps(" CAR"), ["detector"]);
}

#[test]
fn unknown_devices_and_precisions_are_refused() {
    assert_refused(Device::open("gpu", Precision::Exact), &["gpu", "emulator"]);
    assert_refused(Device::open("card:x", Precision::Exact), &["card:N"]);
    assert_refused("fp8".parse::<Precision>(), &["exact or fast"]);
}
