//! What a run of `lensing label` reports. Scripts read it, so a field is never renamed or removed.

use std::collections::BTreeMap;

use anyhow::Result;
use lensing::Tiling;
use rayon::prelude::*;
use serde::Serialize;

use crate::label::export::{Dataset, Item};
use crate::{ObjectLabel, Skipped, Watcher};

/// What a run did.
#[derive(Serialize)]
pub struct LabelSummary {
    /// The images in the exports.
    pub images: usize,
    /// Those of them that the model ran on now, for one phrase or more. The rest came from the journal.
    pub images_run: usize,
    /// Those of them that have no label.
    pub images_empty: usize,
    /// How they are cut into tiles.
    #[serde(flatten)]
    pub tiling: Tiling,
    /// The image tiles that were run for the labels, now or earlier.
    pub tiles: usize,
    /// What computed the labels, now or earlier.
    pub devices: Vec<String>,
    /// Each class, in order.
    pub classes: Vec<ClassCount>,
    /// The pairs of classes that label the same objects, the most frequent first.
    pub overlaps: Vec<Overlap>,
    /// The images that could not be read, or not be labelled completely.
    pub skipped: Vec<Skipped>,
    /// The files that are not named as images.
    pub other_files: usize,
}

/// How many labels a class got.
#[derive(Serialize)]
pub struct ClassCount {
    pub name: String,
    pub instances: usize,
}

/// How often two classes label one object.
#[derive(Serialize)]
pub struct Overlap {
    pub classes: [String; 2],
    pub objects: usize,
}

impl LabelSummary {
    pub(super) fn new(dataset: &Dataset, images_run: usize, watcher: &dyn Watcher) -> Result<Self> {
        watcher.begin("counting labels", dataset.items.len());
        let names = dataset.classes().names();
        let mut instances = vec![0; names.len()];
        let mut shared = BTreeMap::new();
        let mut images_empty = 0;
        let look_at = |item: &Item| {
            dataset
                .labels(item)
                .map(|labels| (overlapping_classes(&labels), labels))
        };
        for items in dataset.items.chunks(64) {
            for outcome in items.par_iter().map(look_at).collect::<Vec<_>>() {
                let (pairs, labels) = outcome?;
                for label in &labels {
                    instances[label.class] += 1;
                }
                for pair in pairs {
                    *shared.entry(pair).or_default() += 1;
                }
                images_empty += usize::from(labels.is_empty());
            }
            watcher.advance(items.len() as f64);
        }
        let overlap = |(pair, objects): ([usize; 2], _)| Overlap {
            classes: pair.map(|it| names[it].clone()),
            objects,
        };
        let mut overlaps: Vec<_> = shared.into_iter().map(overlap).collect();
        overlaps.sort_by_key(|overlap| std::cmp::Reverse(overlap.objects));
        let count = |(class, name): (usize, &String)| ClassCount {
            name: name.clone(),
            instances: instances[class],
        };
        Ok(Self {
            images: dataset.items.len(),
            images_run,
            images_empty,
            tiling: dataset.journal.tiling(),
            tiles: dataset.tiles(),
            devices: dataset.devices(),
            classes: dataset.classes().used().map(count).collect(),
            overlaps,
            skipped: dataset.folder.skipped.clone(),
            other_files: dataset.folder.other_files,
        })
    }
}

/// The classes, in order, of each two labels that show one object as different things.
fn overlapping_classes(labels: &[ObjectLabel]) -> Vec<[usize; 2]> {
    let pairs = labels
        .iter()
        .flat_map(|a| labels.iter().map(move |b| (a, b)));
    pairs
        .filter(|(a, b)| a.class < b.class && a.is_same_object(b))
        .map(|(a, b)| [a.class, b.class])
        .collect()
}
