//! The properties that `make fuzz` checks, on the fuzzer's first inputs and on seeded damage to them.

#[path = "../fuzz/src/lib.rs"]
mod properties;

use std::fs;

use lensing_tests::data;

use crate::corruptions;

/// `folder` holds only sound inputs, among the files whose names end in `suffix`.
fn check(property: fn(&[u8]) -> bool, folder: &str, suffix: &str, copies: usize) {
    let paths = fs::read_dir(data(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut outcomes = Vec::new();
    for path in paths.filter(|path| path.to_string_lossy().ends_with(suffix)) {
        let sound = fs::read(&path).unwrap();
        assert!(property(&sound), "{path:?} was refused");
        outcomes.extend(corruptions(&sound, copies).map(|damaged| property(&damaged)));
        outcomes
            .extend((0..16).map(|sixteenths| property(&sound[..sound.len() * sixteenths / 16])));
    }
    assert!(
        outcomes.contains(&true) && outcomes.contains(&false),
        "the damage is too slight or too gross"
    );
}

#[test]
fn pickles() {
    check(properties::checkpoint, "parsers/checkpoint", "", 2000);
}

#[test]
fn onnx_models() {
    check(properties::onnx, "parsers/onnx", "", 2000);
}

#[test]
fn tiffs() {
    check(properties::tiff, "images", ".tiff", 100);
}

#[test]
fn a_tiff_that_claims_a_vast_palette_is_refused() {
    assert!(!properties::tiff(
        &fs::read(data("parsers/tiff/vast-palette")).unwrap()
    ));
}

#[test]
fn telemetry_tables() {
    check(properties::telemetry, "parsers/telemetry", "", 5000);
}

#[test]
fn messages_from_qemu() {
    check(properties::qemu, "parsers/qemu", "", 5000);
}

#[test]
fn instruction_words() {
    check(properties::instructions, "parsers/instructions", "", 5000);
}
