//! What is written from the journal. One image's labels are in memory at a time, for each thread.

mod coco;
mod copies;
mod dataset;
mod outline;
mod review;
mod split;
mod tracks;
mod yolo;

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};
use rayon::iter::Either;
use rayon::prelude::*;

pub(super) use dataset::{Dataset, Item};
pub use tracks::{TrackExports, TrackFormat, TrackSet};

use crate::label::folder::Folder;
use crate::label::outputs::{Ledger, OutputFolder};
use crate::{Skipped, Watcher};

/// One thing that a run can write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Export {
    /// `annotations.json` and its images.
    Coco,
    /// YOLO's tree, with boxes.
    Yolo,
    /// YOLO's tree, with polygons.
    YoloSeg,
    /// Each image with its labels drawn on it.
    Overlays,
    /// The same, small, and many to a page.
    ContactSheet,
}

impl Export {
    /// The exports that earlier runs made, and of which something is left.
    pub(super) fn made(ledger: &Ledger) -> impl Iterator<Item = Self> {
        let has = |name| ledger.below(name).next().is_some();
        let exports = [
            (has(coco::FILE) || has(coco::IMAGES)).then_some(Self::Coco),
            yolo::made(ledger),
            has(review::OVERLAYS).then_some(Self::Overlays),
            has(review::SHEETS).then_some(Self::ContactSheet),
        ];
        exports.into_iter().flatten()
    }

    /// Two exports of the same name write the same files.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Coco => "COCO",
            Self::Yolo | Self::YoloSeg => "YOLO",
            Self::Overlays => "overlay",
            Self::ContactSheet => "contact sheet",
        }
    }

    /// Refuses an export that would replace a file that is not ours.
    pub(super) fn check(self, folder: &Folder, out: &Path, ledger: &Ledger) -> Result<()> {
        let mut photos = folder.photos.iter();
        match self {
            Self::Coco => coco::check(folder, ledger),
            Self::Yolo | Self::YoloSeg => yolo::check(folder, out, ledger),
            Self::Overlays => {
                photos.try_for_each(|photo| ledger.check(&review::overlay_name(photo)))
            }
            Self::ContactSheet => {
                review::sheet_names(photos.len()).try_for_each(|name| ledger.check(&name))
            }
        }
    }

    /// Fails with [`Unreadable`] if it has to be made again without some images.
    pub(super) fn write(
        self,
        dataset: &Dataset,
        outputs: &OutputFolder,
        watcher: &dyn Watcher,
    ) -> Result<()> {
        match self {
            Self::Coco => coco::write(dataset, outputs, watcher),
            Self::Yolo | Self::YoloSeg => {
                yolo::write(dataset, self == Self::YoloSeg, outputs, watcher)
            }
            Self::Overlays => review::write_overlays(dataset, outputs, watcher),
            Self::ContactSheet => review::write_sheets(dataset, outputs, watcher),
        }
    }
}

/// Images that have results, and whose files cannot be read now.
#[derive(Debug)]
pub(super) struct Unreadable(pub Vec<Skipped>);

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} images cannot be read", self.0.len())
    }
}

/// What `make` gives for each of `items`, in parallel. It goes on past unreadable images, to name them all at once.
fn each<T: Send>(
    items: &[Item],
    watcher: &dyn Watcher,
    make: impl Fn(&Item) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let attempt = |item: &Item| {
        let outcome = make(item)
            .map(Either::Left)
            .or_else(|error| error.downcast::<Skipped>().map(Either::Right));
        watcher.advance(1.0);
        outcome
    };
    let outcomes: Vec<_> = items.par_iter().map(attempt).collect::<Result<_>>()?;
    let mut made = Vec::new();
    let mut skipped = Vec::new();
    for outcome in outcomes {
        match outcome {
            Either::Left(value) => made.push(value),
            Either::Right(image) => skipped.push(image),
        }
    }
    ensure!(skipped.is_empty(), Unreadable(skipped));
    Ok(made)
}
