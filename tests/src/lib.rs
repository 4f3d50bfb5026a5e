//! What the tests share: where their data is, and how results are held against those of Meta's code.

#![forbid(unsafe_code)]

pub mod answers;
pub mod labelling;
pub mod locate;
pub mod rows;
pub mod scripted;
pub mod stages;

use std::fmt::Debug;
use std::path::{Path, PathBuf};

/// A file or folder in `tests/data`.
pub fn data(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("data")
        .join(name)
}

/// One of the files of the built-in `mini`.
pub fn mini_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../crates/model-sam3/mini")
        .join(name)
}

/// The contents of a JSON file.
pub fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> T {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Asserts that `result` is an error of one line, which holds each of `words`.
#[track_caller]
pub fn assert_refused<T: Debug, E: ToString>(result: Result<T, E>, words: &[&str]) {
    let message = result
        .map_err(|error| error.to_string())
        .expect_err("this must be refused");
    assert_eq!(message.lines().count(), 1, "{message}");
    assert!(
        words.iter().all(|word| message.contains(word)),
        "{message:?} lacks one of {words:?}"
    );
}

/// `|got - wanted| / |wanted|` in the L2 norm. A lone value near zero has no useful relative error, so the divisor is
/// at least 1.
pub fn relative_error(
    got: impl IntoIterator<Item = f32>,
    wanted: impl IntoIterator<Item = f32>,
) -> f64 {
    let got: Vec<_> = got.into_iter().collect();
    let wanted: Vec<_> = wanted.into_iter().collect();
    assert_eq!(got.len(), wanted.len());
    let distance: f64 = got
        .iter()
        .zip(&wanted)
        .map(|(a, b)| f64::from(a - b).powi(2))
        .sum();
    let size: f64 = wanted.iter().map(|&value| f64::from(value).powi(2)).sum();
    (distance / size.max(1.0)).sqrt()
}
