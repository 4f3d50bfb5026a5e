//! LocateAnything, from files to boxes.

mod files;
mod inputs;
mod network;

use lensing::{Device, Locator};
use lensing_tests::data;
use lensing_tests::locate::{copy_tiny, edit};
use serde_json::Value;
use tempfile::TempDir;

fn tiny(device: &Device) -> Locator {
    Locator::load(data("locate/tiny"), device).unwrap()
}

/// A copy of the tiny model, with a change to one of its JSON files.
fn tiny_with(file: &str, change: impl FnOnce(&mut Value)) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    copy_tiny(folder.path());
    edit(&folder.path().join(file), change);
    folder
}
