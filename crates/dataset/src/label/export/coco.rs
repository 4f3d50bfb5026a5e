//! COCO's annotation file, with one image or annotation a line, and the images that it names.

use std::collections::HashSet;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use super::copies::{self, CopyNames};
use super::{Dataset, Item};
use crate::found::CompressedRle;
use crate::label::folder::{Folder, Photo};
use crate::label::outputs::{Ledger, OutputFolder};
use crate::{ObjectLabel, Watcher};

pub const FILE: &str = "annotations.json";
/// Not `images`, which YOLO has, and which often holds the originals.
pub const IMAGES: &str = "coco-images";

#[derive(Serialize)]
pub struct CocoAnnotation {
    id: usize,
    image_id: usize,
    category_id: usize,
    score: f32,
    bbox: [f64; 4],
    area: u64,
    iscrowd: u8,
    /// Run lengths and not polygons, which cannot have holes.
    segmentation: CompressedRle,
    #[serde(skip_serializing_if = "Option::is_none")]
    track_id: Option<u64>,
}

impl CocoAnnotation {
    pub fn new(id: usize, image_id: usize, label: &ObjectLabel, track_id: Option<u64>) -> Self {
        Self {
            id,
            image_id,
            category_id: label.class + 1,
            score: label.score,
            bbox: label.box_xywh,
            area: label.mask.area(),
            iscrowd: 0,
            segmentation: (&label.mask).into(),
            track_id,
        }
    }
}

pub fn check(folder: &Folder, ledger: &Ledger) -> Result<()> {
    let names = namer(folder);
    for photo in &folder.photos {
        names(photo).check(ledger)?;
    }
    ledger.check(FILE)
}

/// A copy has the path of its original. If it must be a PNG, that is added to its name.
fn namer(folder: &Folder) -> impl Fn(&Photo) -> CopyNames + Sync {
    const MAX_NAME_BYTES: usize = 255;
    let files: HashSet<_> = folder
        .photos
        .iter()
        .map(|photo| photo.file.as_str())
        .collect();
    move |photo| {
        let mut png = format!("{}.png", photo.file);
        let name_bytes = Path::new(&png).file_name().map_or(0, |name| name.len());
        if files.contains(png.as_str()) || name_bytes > MAX_NAME_BYTES {
            png.replace_range(
                png.len() - name_bytes..,
                &format!("{:016x}.png", xxh3_64(photo.file.as_bytes())),
            );
        }
        CopyNames {
            own: format!("{IMAGES}/{}", photo.file),
            png: format!("{IMAGES}/{png}"),
        }
    }
}

pub fn write(dataset: &Dataset, outputs: &OutputFolder, watcher: &dyn Watcher) -> Result<()> {
    watcher.begin("copying images for COCO", dataset.items.len());
    let names = namer(dataset.folder);
    let copies = super::each(&dataset.items, watcher, |item| {
        copies::put(dataset, item, names(item.photo), outputs)
    })?;

    watcher.begin("writing COCO", dataset.items.len());
    outputs.put(FILE, None, |out| write_json(out, dataset, &copies, watcher))?;
    outputs.sweep(IMAGES)
}

/// `copies` has the name of each item's image.
fn write_json(
    out: &mut dyn Write,
    dataset: &Dataset,
    copies: &[String],
    watcher: &dyn Watcher,
) -> Result<()> {
    let terms = dataset.journal.terms();
    let info = json!({
        "description": "Model-labelled by lensing", "model": terms.model_name(), "weights": terms.weights,
        "devices": dataset.devices(), "ignore_exif": terms.ignore_exif, "image_folder": IMAGES,
    });
    write!(
        out,
        "{{\"info\": {},\n\"licenses\": [],\n\"categories\": [",
        ascii(&info)?
    )?;
    for ((class, name), number) in dataset.classes().used().zip(1..) {
        element(
            out,
            number,
            &json!({"id": class + 1, "name": name, "supercategory": ""}),
        )?;
    }
    write!(out, "\n],\n\"images\": [")?;
    for (&Item { id, photo, entry }, copy) in dataset.items.iter().zip(copies) {
        let file = &copy[IMAGES.len() + 1..];
        let mut image =
            json!({"id": id, "file_name": file, "width": entry.width, "height": entry.height});
        if file != photo.file {
            image["original"] = photo.file.as_str().into();
        }
        element(out, id, &image)?;
    }
    write!(out, "\n],\n\"annotations\": [")?;
    let mut ids = 1..;
    for item in &dataset.items {
        for (label, id) in dataset.labels(item)?.iter().zip(&mut ids) {
            element(out, id, &CocoAnnotation::new(id, item.id, label, None))?;
        }
        watcher.advance(1.0);
    }
    Ok(writeln!(out, "\n]}}")?)
}

/// Writes the `number`th element of a list, from 1.
pub fn element(out: &mut dyn Write, number: usize, value: &impl Serialize) -> Result<()> {
    let comma = if number > 1 { "," } else { "" };
    Ok(write!(out, "{comma}\n{}", ascii(value)?)?)
}

/// JSON with all else escaped, because pycocotools reads in the locale's encoding.
pub fn ascii(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(value)?;
    let escape = |unit: u16| {
        if unit < 128 {
            char::from(unit as u8).into()
        } else {
            format!("\\u{unit:04x}")
        }
    };
    Ok(if json.is_ascii() {
        json
    } else {
        json.encode_utf16().map(escape).collect()
    })
}
