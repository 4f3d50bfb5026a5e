//! `lensing run`, and ONNX models in `compare`, `inspect` and `profile`.

use std::fs;

use lensing::graph::Checkpoint;
use lensing_tests::{assert_refused, data, relative_error};
use serde_json::Value;

use crate::User;

/// A user who has the test's models and their input.
fn user() -> User {
    let user = User::new();
    for file in fs::read_dir(data("onnx")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), user.home.path().join(file.file_name())).unwrap();
    }
    user
}

#[track_caller]
fn succeeds(user: &User, line: &str) -> Vec<u8> {
    let output = user.run(&line.split(' ').collect::<Vec<_>>());
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

#[track_caller]
fn fails(user: &User, line: &str, words: &[&str]) {
    let output = user.run(&line.split(' ').collect::<Vec<_>>());
    assert_refused(Err::<(), _>(String::from_utf8_lossy(&output.stderr)), words);
    assert_eq!(output.status.code(), Some(1));
}

#[test]
fn run_writes_each_output_with_its_name_shape_and_kind() {
    let user = user();
    succeeds(
        &user,
        "run dynamo.onnx --input pixels=pixels.npy --out out.safetensors --device cpu",
    );
    let [got, wanted] = ["out", "outputs"]
        .map(|name| Checkpoint::open(user.file(&format!("{name}.safetensors"))).unwrap());
    for name in ["features", "box"] {
        let (got, wanted) = (got.get(name).unwrap(), wanted.get(name).unwrap());
        assert_eq!(got.dims(), wanted.dims());
        assert!(relative_error(got.values(), wanted.values()) < 1e-5);
    }
    let bytes = fs::read(user.file("out.safetensors")).unwrap();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    assert_eq!(
        file.tensor("brightest").unwrap().dtype(),
        safetensors::Dtype::I64
    );
}

#[test]
fn an_image_is_prepared_by_flags_or_by_the_file_beside_the_model() {
    let user = user();
    let run = "run traced.onnx street.png --device cpu --out";
    fails(
        &user,
        &format!("{run} a"),
        &["--mean", "preprocessor_config.json"],
    );
    succeeds(&user, &format!("{run} a --mean 0.5,0.4,0.3 --std 0.25"));
    succeeds(&user, &format!("{run} other --mean 0.5 --std 0.25"));
    let settings = r#"{"size": {"height": 32, "width": 32}, "resample": 2, "image_mean": [0.5, 0.4, 0.3], "image_std": 0.25}"#;
    fs::write(user.file("preprocessor_config.json"), settings).unwrap();
    succeeds(&user, &format!("{run} b"));
    let [a, b, other] = ["a", "b", "other"].map(|name| fs::read(user.file(name)).unwrap());
    assert!(a == b && a != other);
}

#[test]
fn bad_arguments_are_named_and_overwrite_nothing() {
    let user = user();
    let run = |rest: &str, words: &[&str]| fails(&user, &format!("run --device cpu {rest}"), words);
    run("dynamo.onnx --out a", &["--input pixels=FILE"]);
    run(
        "dynamo.onnx --input image=pixels.npy --out a",
        &["names no input", "pixels"],
    );
    run(
        "dynamo.onnx pixels.npy pixels=pixels.npy --out a",
        &["twice"],
    );
    run(
        "dynamo.onnx pixels.npy --out a --accuracy box=best",
        &["device, exact or fp32"],
    );
    run(
        "street.png pixels.npy --out a",
        &["street.png", "no ONNX model"],
    );
    for taken in ["dynamo.onnx", "dynamo.onnx.data", "pixels.npy"] {
        run(
            &format!("dynamo.onnx pixels.npy --out {taken}"),
            &["another use"],
        );
    }
    assert!(!user.file("a").exists());
    fails(
        &user,
        "profile --model traced.onnx",
        &["[batch, 3, 32, 32]", "--input"],
    );
    fails(&user, "profile --model mini --input pixels.npy", &[".onnx"]);
}

#[test]
fn compare_inspect_and_profile_name_the_modules() {
    let user = user();
    let has = |line: &str, list: &str, field: &str, value: &str| {
        let report: Value = serde_json::from_slice(&succeeds(
            &user,
            &format!("{line} --device emulator --json"),
        ))
        .unwrap();
        let rows = report.pointer(list).and_then(Value::as_array).unwrap();
        assert!(
            rows.iter().any(|row| row[field] == value),
            "{line}: {report}"
        );
    };
    has(
        "compare --model traced.onnx --input pixels.npy",
        "/tensors",
        "name",
        "rotary.up",
    );
    has(
        "inspect dynamo.onnx",
        "/captures/0/ops",
        "layer",
        "windows.norm",
    );
    has(
        "profile --model traced.onnx --input pixels.npy",
        "/ops",
        "layer",
        "windows.norm",
    );
}
