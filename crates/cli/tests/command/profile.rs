//! `lensing profile`.

use lensing_tests::{assert_refused, data};
use serde_json::Value;

use crate::User;

fn json(user: &User, arguments: &[&str]) -> Value {
    let output = user.run(&[arguments, &["--device", "emulator", "--json"]].concat());
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The predicted time of one run of a capture.
fn milliseconds(capture: &Value) -> f64 {
    let parts = capture["predicted"].as_object().unwrap().values();
    parts.map(|part| part.as_f64().unwrap()).sum()
}

#[test]
fn many_phrases_count_each_capture_as_often_as_it_runs() {
    let flags = ["--model", "mini", "--phrases", "5", "--with-masks", "2"];
    let report = json(&User::new(), &[&["profile"], &flags[..]].concat());
    let captures = report["captures"].as_array().unwrap();
    let runs = |capture: &Value| capture["runs"].as_u64().unwrap();
    let named = captures
        .iter()
        .map(|it| (it["name"].as_str().unwrap(), runs(it)));
    assert_eq!(
        named.collect::<Vec<_>>(),
        [
            ("constant layers", 1),
            ("image encoder", 1),
            ("text encoder", 5),
            ("fusion encoder", 4),
            ("decoder for 4 phrases", 1),
            ("detector", 1),
            ("mask head", 2),
        ]
    );
    let counted =
        [1, 3, 4, 5, 6].map(|at| milliseconds(&captures[at]) * runs(&captures[at]) as f64);
    assert!((report["total_ms"].as_f64().unwrap() - counted.iter().sum::<f64>()).abs() < 1e-6);
}

#[test]
fn it_times_the_buffers_that_segment_replays_and_writes_their_trace() {
    let user = User::new();
    let report = json(
        &user,
        &["profile", "--model", "mini", "--trace", "trace.json"],
    );
    let segmented = json(
        &user,
        &[
            "segment",
            "street.png",
            "--prompt",
            "car",
            "--model",
            "mini",
        ],
    );
    for capture in ["image encoder", "text encoder", "detector"] {
        assert_eq!(
            report["buffers"][capture].as_str().unwrap(),
            segmented["buffers"][capture],
            "{capture}"
        );
    }
    assert_eq!(
        (&report["predicted"], &report["measured"]),
        (&Value::Bool(true), &Value::Null)
    );
    let ops = report["ops"].as_array().unwrap();
    let in_ops: f64 = ops
        .iter()
        .filter(|op| op["capture"] != "constant layers")
        .map(|op| op["predicted_ms"].as_f64().unwrap())
        .sum();
    let total: f64 = ["text_ms", "image_ms", "prompt_ms"]
        .iter()
        .map(|part| report[part].as_f64().unwrap())
        .sum();
    assert!(0.0 < in_ops && in_ops < total, "{in_ops} of {total}");

    let trace: Value =
        serde_json::from_slice(&std::fs::read(user.file("trace.json")).unwrap()).unwrap();
    let slices: Vec<_> = trace["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["ph"] == "X")
        .collect();
    // Each of five captures has a slice for itself, one for its upload and one for its download.
    assert_eq!(slices.len(), ops.len() + 5 * 3);
    let end = slices
        .iter()
        .map(|it| it["ts"].as_f64().unwrap() + it["dur"].as_f64().unwrap())
        .fold(0.0, f64::max);
    let total = total + milliseconds(&report["captures"][0]);
    assert!((end / 1e3 - total).abs() < 1e-6, "{end} and {total}");
}

#[test]
fn a_batch_gives_a_rate_and_bad_flags_are_refused() {
    let user = User::new();
    let model = data("vit/tiny-vit");
    let model = model.to_str().unwrap();
    let report = json(&user, &["profile", "--model", model, "--batch", "3"]);
    let images =
        report["images_per_second"].as_f64().unwrap() * report["image_ms"].as_f64().unwrap() / 1e3;
    assert!((images - 3.0).abs() < 1e-9, "{images}");
    for (arguments, words) in [
        (["--model", model, "--batch", "0"], "1 to 64"),
        (["--model", model, "--only", "nothing"], "--only"),
        (["--model", model, "--clock", "5000"], "MHz"),
        (["--model", "mini", "--batch", "2"], "--batch"),
        (["--model", model, "--phrases", "2"], "--phrases"),
        (
            ["--model=mini", "--phrases=2", "--with-masks", "3"],
            "--with-masks",
        ),
    ] {
        let output = user.run(&[&["profile", "--device", "emulator"], &arguments[..]].concat());
        assert_refused(
            Err::<(), _>(String::from_utf8_lossy(&output.stderr)),
            &[words],
        );
        assert_eq!(output.status.code(), Some(1));
    }
}
