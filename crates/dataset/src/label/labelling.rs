//! One run of `lensing label`, from the folder to the exports.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use lensing::report::saturation_warning;
use lensing::{TileSize, Tiling};
use lensing_media::{Exif, Image, ReadOptions};
use rayon::prelude::*;

use crate::label::LabelSummary;
use crate::label::export::{Dataset, Export, Unreadable};
use crate::label::folder::{Folder, Photo};
use crate::label::journal::{Journal, JournalEntry, JournalTerms, SampleChoice};
use crate::label::outputs::{Ledger, OutputFolder};
use crate::stamp::FileStamp;
use crate::{
    ImageQuery, ImageResults, LabelRules, ModelId, ModelRunner, RunOptions, Skipped, Watcher,
};

/// What to label, and what to write.
pub struct Labelling<'a> {
    /// The folder of images.
    pub folder: &'a Path,
    /// The folder of the exports and the journal.
    pub out: &'a Path,
    /// Which instances become labels.
    pub rules: LabelRules,
    /// The journal keeps the instances that score above this, or above the lowest threshold if that is lower.
    pub floor: f32,
    /// How images are read.
    pub options: ReadOptions,
    /// When images are cut into tiles, if not as in the last run.
    pub tile: Option<TileSize>,
    /// The overlap of those tiles, if not that of the last run.
    pub tile_overlap: Option<f32>,
    /// What to write, beside what earlier runs wrote.
    pub exports: Vec<Export>,
    /// The share of the images that YOLO holds out, if not that of the last run or else a tenth.
    pub val: Option<f32>,
}

impl Labelling<'_> {
    /// Calls `model` once all that can be refused quickly has passed, and `runner` only if an image needs to be run.
    pub fn run(
        &self,
        model: impl FnOnce() -> Result<ModelId>,
        runner: impl FnOnce() -> Result<ModelRunner>,
        watcher: &dyn Watcher,
    ) -> Result<LabelSummary> {
        let mut folder = Folder::walk(self.folder, self.out)?;
        let exports = self.due_exports(&folder, watcher)?;
        let ModelId {
            name,
            weights,
            queries,
        } = model()?;
        let terms = JournalTerms {
            model: name,
            weights,
            ignore_exif: self.options.exif == Exif::Ignore,
        };
        let mut journal = Journal::open(self.out, terms, queries, watcher)?;
        check_reach(&folder, &journal)?;
        journal.choose_tiling(journal.tiling().with(self.tile, self.tile_overlap)?)?;
        for skipped in &folder.skipped {
            skipped.tell(watcher);
        }
        folder.skipped.sort();

        let pending = self.pending(&folder, &mut journal, watcher)?;
        let mut ran = HashSet::new();
        if !pending.is_empty() {
            ran.extend(pending.iter().map(|(photo, _)| photo.file.clone()));
            let skipped = self.run_model(runner()?, pending, &mut journal, watcher)?;
            folder.skip(skipped);
        }
        folder.skip(self.incomplete(&folder, &journal, watcher)?);

        while let Err(error) =
            self.export(&exports, &Dataset::new(&folder, &journal, self), watcher)
        {
            let Unreadable(skipped) = error.downcast()?;
            for skipped in &skipped {
                skipped.tell(watcher);
            }
            folder.skip(skipped);
        }
        let images_run = folder
            .photos
            .iter()
            .filter(|photo| ran.contains(&photo.file))
            .count();
        LabelSummary::new(&Dataset::new(&folder, &journal, self), images_run, watcher)
    }

    /// Runs the `pending` images into the journal, and returns those that had to be skipped.
    fn run_model(
        &self,
        runner: ModelRunner,
        pending: Vec<(&Photo, ImageQuery)>,
        journal: &mut Journal,
        watcher: &dyn Watcher,
    ) -> Result<Vec<Skipped>> {
        let thresholds = self.rules.classes.thresholds();
        let floor = thresholds
            .map(|(_, threshold)| threshold)
            .fold(self.floor, f32::min);
        let run = RunOptions {
            floor,
            options: self.options,
            tiling: journal.tiling(),
        };
        let (photos, queries): (Vec<_>, Vec<_>) = pending.into_iter().unzip();
        let mut skipped = Vec::new();
        runner.answer(run, queries, watcher, |place, outcome| {
            let file = &photos[place].file;
            let failure = match outcome {
                Ok((stamp, found)) => self.record(journal, file, stamp, floor, found)?,
                Err(error) => Some(error),
            };
            if let Some(error) = failure {
                skipped.push(Skipped::new(file, error).told(watcher));
            }
            Ok(())
        })?;
        journal.sync()?;
        Ok(skipped)
    }

    /// Adds `found` to the journal. Returns the reason if the image cannot be labelled even so.
    fn record(
        &self,
        journal: &mut Journal,
        file: &str,
        stamp: FileStamp,
        floor: f32,
        found: ImageResults,
    ) -> Result<Option<String>> {
        let cut_at = found.cut_at();
        journal.add(
            file,
            stamp,
            SampleChoice::of(self.options),
            cut_at.unwrap_or(floor),
            found,
        )?;
        if self
            .lacking(journal.entry(file), journal.tiling())
            .is_empty()
        {
            return Ok(None);
        }
        Ok(Some(match cut_at {
            Some(score) => format!(
                "the server sends no instance below {score} for it; run it without --server"
            ),
            None => "it changed during the run; run again".into(),
        }))
    }

    /// The photos in which objects may be missing. A trainer would learn those as background.
    fn incomplete(
        &self,
        folder: &Folder,
        journal: &Journal,
        watcher: &dyn Watcher,
    ) -> Result<Vec<Skipped>> {
        let mut skipped = Vec::new();
        for photo in &folder.photos {
            let Some(entry) = journal.entry(&photo.file) else {
                continue;
            };
            let thresholds = self.rules.classes.thresholds();
            for (phrase, threshold) in thresholds.filter(|(phrase, _)| entry.is_saturated(phrase)) {
                let phrases = [phrase.to_owned()];
                let found = journal.found(entry, &phrases)?;
                let labels = found
                    .instances(phrase)?
                    .iter()
                    .filter(|it| it.score > threshold);
                // Nothing is missing if it has as many as were asked for.
                if labels.count() < self.rules.max_instances {
                    let error = saturation_warning(phrase, entry.tiles(&phrases));
                    skipped.push(Skipped::new(&photo.file, error).told(watcher));
                    break;
                }
            }
        }
        Ok(skipped)
    }

    /// The exports that are asked for, and those that earlier runs made and that would go stale.
    fn due_exports(&self, folder: &Folder, watcher: &dyn Watcher) -> Result<Vec<Export>> {
        let ledger = Ledger::read(self.out)?;
        for export in &self.exports {
            export.check(folder, self.out, &ledger)?;
        }
        let mut exports = self.exports.clone();
        for made in Export::made(&ledger)
            .filter(|made| self.exports.iter().all(|it| it.name() != made.name()))
        {
            // Part of an export is never refreshed alone, since its class ids might then differ from the rest's.
            match made.check(folder, self.out, &ledger) {
                Ok(()) => exports.push(made),
                Err(cause) => watcher.warn(&format!(
                    "the {} export is not brought up to date: {cause}",
                    made.name()
                )),
            }
        }
        if self.val.is_some()
            && !exports
                .iter()
                .any(|export| matches!(export, Export::Yolo | Export::YoloSeg))
        {
            watcher.warn("--val has no effect, since only YOLO's tree is split");
        }
        Ok(exports)
    }

    fn export(&self, exports: &[Export], dataset: &Dataset, watcher: &dyn Watcher) -> Result<()> {
        let outputs = OutputFolder::open(self.out)?;
        for export in exports {
            export.write(dataset, &outputs, watcher)?;
        }
        outputs.finish()
    }

    /// The photos for which the journal lacks answers, each with the phrases to run.
    fn pending<'f>(
        &self,
        folder: &'f Folder,
        journal: &mut Journal,
        watcher: &dyn Watcher,
    ) -> Result<Vec<(&'f Photo, ImageQuery)>> {
        watcher.begin("checking the journal", folder.photos.len());
        let samples = SampleChoice::of(self.options);
        let is_current = |photo: &Photo| {
            let holds = |entry| self.has_pixels_of(entry, &folder.path(photo), watcher);
            let is_current = journal.entry(&photo.file).is_some_and(holds);
            watcher.advance(1.0);
            is_current
        };
        let verdicts: Vec<bool> = folder.photos.par_iter().map(is_current).collect();
        let mut pending = Vec::new();
        // Most photos lack the same phrases, so each list is made once.
        let mut phrase_lists = HashMap::<Vec<&str>, Arc<[String]>>::new();
        for (photo, is_current) in folder.photos.iter().zip(verdicts) {
            if is_current
                && journal
                    .entry(&photo.file)
                    .is_some_and(|entry| entry.samples.as_ref() != Some(&samples))
            {
                journal.confirm(&photo.file, samples.clone())?;
            }
            let entry = journal.entry(&photo.file).filter(|_| is_current);
            let tiling = journal.tiling();
            let lacking = self.lacking(entry, tiling);
            if let Some(floor) = lacking
                .iter()
                .find_map(|phrase| entry?.floor(phrase, tiling))
            {
                watcher.warn(&format!(
                    "a threshold is below the journal's floor of {floor}, so its phrase runs again"
                ));
            } else if entry.is_some_and(|entry| lacking.iter().any(|phrase| entry.has(phrase))) {
                watcher.warn("some images are now cut into other tiles than when they were labelled, so they run again");
            }
            if !lacking.is_empty() {
                let phrases = phrase_lists
                    .entry(lacking)
                    .or_insert_with_key(|it| it.iter().map(|&it| it.into()).collect());
                let query = ImageQuery {
                    path: folder.path(photo),
                    phrases: phrases.clone(),
                };
                pending.push((photo, query));
            }
        }
        Ok(pending)
    }

    /// The phrases that `entry` does not have down to their thresholds and with `tiling`, in sorted order.
    fn lacking(&self, entry: Option<&JournalEntry>, tiling: Tiling) -> Vec<&str> {
        let lacks = |&(phrase, threshold): &(&str, f32)| {
            entry
                .and_then(|entry| entry.floor(phrase, tiling))
                .is_none_or(|floor| floor > threshold)
        };
        let mut phrases: Vec<_> = self
            .rules
            .classes
            .thresholds()
            .filter(lacks)
            .map(|(phrase, _)| phrase)
            .collect();
        phrases.sort_unstable();
        phrases
    }

    /// Whether the model would see in the file at `path` what it saw for `entry`.
    fn has_pixels_of(&self, entry: &JournalEntry, path: &Path, watcher: &dyn Watcher) -> bool {
        if entry.stamp.found_at(path).is_none() {
            return false;
        } else if entry.samples == Some(SampleChoice::of(self.options)) {
            return true;
        }
        let Ok(now) = Image::open_with(path, self.options) else {
            return false;
        };
        let earlier = match &entry.samples {
            Some(samples) => samples.applied_to(self.options),
            None => Some(ReadOptions {
                range: None,
                bands: None,
                ..self.options
            }),
        };
        let then = match earlier {
            Some(options) if options == self.options => Some(now.clone()),
            other => other.and_then(|options| Image::open_with(path, options).ok()),
        };
        let then = then.filter(|then| entry.samples.is_some() || !then.reading().revised);
        let is_same = then.is_some_and(|then| then.rgb() == now.rgb());
        if !is_same {
            watcher.warn(
                "some images give other pixels than when they were labelled, so they run again",
            );
        }
        is_same
    }
}

/// Refuses to take labelled images for deleted when they may only be out of reach.
fn check_reach(folder: &Folder, journal: &Journal) -> Result<()> {
    let places: HashMap<_, _> = folder
        .out_of_reach
        .iter()
        .map(|place| (Path::new(&place.file), place))
        .collect();
    let hidden = || {
        journal
            .files()
            .filter_map(|file| file.ancestors().find_map(|place| places.get(place)))
    };
    if let Some(Skipped { file, error }) = hidden().min() {
        bail!(
            "cannot reach {}: {error}; the exports are left as they are, since labelled images ({}) would be lost. \
             Mount the drive, or remove this to drop them",
            folder.root.join(file).display(),
            hidden().count()
        );
    }
    Ok(())
}
