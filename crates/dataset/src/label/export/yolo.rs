//! YOLO's tree. It is flat, since not every reader walks subfolders.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use xxhash_rust::xxh3::xxh3_64;

use super::copies::{self, CopyNames};
use super::split::{self, YoloSplit};
use super::{Dataset, Export, outline};
use crate::label::folder::{Folder, Photo};
use crate::label::outputs::{Ledger, OutputFolder, YoloForm};
use crate::{ObjectLabel, Watcher};

pub const IMAGES: &str = "images";
pub const LABELS: &str = "labels";
pub const DATA: &str = "data.yaml";
const DEFAULT_VAL: f32 = 0.1;

/// Where in its pixel a vertex lies. Some readers round coordinates and others truncate them, and this suits both.
const WITHIN_PIXEL: f64 = 0.25;

/// The tree that an earlier run made, if any of it is left.
pub fn made(ledger: &Ledger) -> Option<Export> {
    // A ledger of version 1 does not say which kind it was. A box has five fields, and a polygon more.
    let shows_polygons = || {
        let fields = |path| {
            let text = fs::read_to_string(path).ok()?;
            Some(text.lines().next()?.split(' ').count())
        };
        ledger
            .below(LABELS)
            .find_map(fields)
            .is_some_and(|fields| fields > 5)
    };
    [DATA, IMAGES, LABELS]
        .iter()
        .find_map(|name| ledger.below(name).next())?;
    let polygons = ledger
        .yolo
        .as_ref()
        .map_or_else(shows_polygons, |form| form.polygons);
    Some(if polygons {
        Export::YoloSeg
    } else {
        Export::Yolo
    })
}

/// Looks at both splits, so that an image never moves away from a label that someone has corrected.
pub fn check(folder: &Folder, out: &Path, ledger: &Ledger) -> Result<()> {
    for split in YoloSplit::BOTH {
        let images = out.join(IMAGES).join(split.name());
        let real = images.canonicalize().ok();
        for photo in &folder.photos {
            ensure!(
                !real
                    .as_ref()
                    .is_some_and(|real| folder.path(photo).starts_with(real)),
                "{} would get a copy of each image, and holds the originals; choose another --out",
                images.display()
            );
            image_names(photo, split).check(ledger)?;
            ledger.check(&labels_name(photo, split))?;
        }
    }
    ledger.check(DATA)
}

pub fn write(
    dataset: &Dataset,
    polygons: bool,
    outputs: &OutputFolder,
    watcher: &dyn Watcher,
) -> Result<()> {
    watcher.begin("writing YOLO", dataset.items.len());
    let form = outputs.choose_yolo(|ledger| form(dataset, polygons, ledger))?;
    let put_text = |name: &str, text: &str| {
        outputs.put(name, Some(xxh3_64(text.as_bytes())), |out| {
            Ok(out.write_all(text.as_bytes())?)
        })
    };
    let splits = super::each(&dataset.items, watcher, |item| {
        let split = YoloSplit::of(&item.photo.file, form.val, &form.moved);
        // An image without its labels would count as background, so they come first.
        let lines: String = dataset
            .labels(item)?
            .iter()
            .map(|label| line(label, polygons))
            .collect();
        put_text(&labels_name(item.photo, split), &lines)?;
        copies::put(dataset, item, image_names(item.photo, split), outputs)?;
        Ok(split)
    })?;
    outputs.sweep(IMAGES)?;
    outputs.sweep(LABELS)?;
    let (names, devices) = (dataset.classes().names(), dataset.devices().join(", "));
    put_text(
        DATA,
        &data(names, &devices, splits.contains(&YoloSplit::Val)),
    )
}

fn form(dataset: &Dataset, polygons: bool, ledger: &Ledger) -> YoloForm {
    let val = dataset
        .labelling
        .val
        .or(ledger.yolo.as_ref().map(|earlier| earlier.val))
        .unwrap_or(DEFAULT_VAL);
    let earlier = ledger.yolo.as_ref().filter(|earlier| earlier.val == val);
    let mut moved = earlier
        .map(|earlier| earlier.moved.clone())
        .unwrap_or_default();
    let is_new = |photo| {
        YoloSplit::BOTH
            .iter()
            .all(|&split| !ledger.has(&labels_name(photo, split)))
    };
    let files: Vec<_> = dataset
        .items
        .iter()
        .map(|item| (item.photo.file.as_str(), is_new(item.photo)))
        .collect();
    split::fill(&files, val, &mut moved);
    YoloForm {
        polygons,
        val,
        moved,
    }
}

fn labels_name(photo: &Photo, split: YoloSplit) -> String {
    format!("{LABELS}/{}/{}.txt", split.name(), photo.stem)
}

/// The names for a copy, with extensions that every trainer takes.
fn image_names(photo: &Photo, split: YoloSplit) -> CopyNames {
    let original = photo.file.rsplit('.').next().unwrap_or_default();
    let extension = match original.to_lowercase().as_str() {
        "jpg" | "jpeg" | "jpe" | "jfif" => "jpg",
        "webp" => "webp",
        _ => "png",
    };
    let name = |extension| format!("{IMAGES}/{}/{}.{extension}", split.name(), photo.stem);
    CopyNames {
        own: name(extension),
        png: name("png"),
    }
}

pub fn line(label: &ObjectLabel, polygons: bool) -> String {
    let [left, top, width, height] = label.box_xywh;
    let pairs = if polygons {
        outline::around(&label.mask)
            .into_iter()
            .map(|pixel| pixel.map(|at| f64::from(at) + WITHIN_PIXEL))
            .collect()
    } else {
        vec![[left + width / 2.0, top + height / 2.0], [width, height]]
    };
    let [across, down] = [label.mask.width(), label.mask.height()].map(f64::from);
    let shares: String = pairs
        .iter()
        .map(|[x, y]| format!(" {:.6} {:.6}", x / across, y / down))
        .collect();
    format!("{}{shares}\n", label.class)
}

pub fn data(names: &[String], devices: &str, holds_out: bool) -> String {
    let lines: String = names
        .iter()
        .enumerate()
        .map(|(class, name)| format!("  {class}: {}\n", quoted(name)))
        .collect();
    let val = if holds_out {
        "val"
    } else {
        "train  # No image is held out, and trainers need the key."
    };
    format!(
        "# Model-labelled by lensing, on {}.\ntrain: {IMAGES}/train\nval: {IMAGES}/{val}\nnc: {}\nnames:\n{lines}",
        quoted(devices),
        names.len()
    )
}

/// A YAML string, so that a class called `no` or `1` stays text. What YAML bars, or takes for a line break, is escaped.
fn quoted(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '\0'..='\u{1f}'
        | '\u{7f}'..='\u{9f}'
        | '\u{2028}'
        | '\u{2029}'
        | '\u{feff}'
        | '\u{fffe}'
        | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
