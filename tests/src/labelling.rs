//! `lensing label` with the scripted model.

use std::path::Path;

use lensing::{ReadOptions, TileSize};
use lensing_dataset::label::{Export, LabelSummary, Labelling};
use lensing_dataset::{Classes, LabelRules, ModelId, ModelRunner, Watcher};

use crate::scripted::Scripted;

struct Silent;

impl Watcher for Silent {
    fn begin(&self, _: &str, _: usize) {}
    fn advance(&self, _: f64) {}
    fn scaled(&self, _: &Path, _: &str) {}
    fn warn(&self, _: &str) {}
}

/// Labels `folder` as COCO, into `folder/out`, with `model` on two devices.
pub fn label(
    folder: &Path,
    model: &Scripted,
    tile: Option<TileSize>,
    max_instances: usize,
) -> LabelSummary {
    let job = Labelling {
        folder,
        out: &folder.join("out"),
        rules: LabelRules {
            classes: Classes::of_names(&[Scripted::PHRASE.into()], 0.5).unwrap(),
            max_instances,
            dedupe: None,
        },
        floor: 0.1,
        options: ReadOptions::default(),
        tile,
        tile_overlap: None,
        exports: vec![Export::Coco],
        val: None,
    };
    let id = ModelId {
        name: "scripted".into(),
        weights: model.load().fingerprint(),
        queries: Some(model.queries),
    };
    let runner = || Ok(ModelRunner::Devices(vec![model.load(), model.load()]));
    job.run(|| Ok(id), runner, &Silent).unwrap()
}
