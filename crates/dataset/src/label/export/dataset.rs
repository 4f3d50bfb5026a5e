//! The photos that have results, as the exports see them.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use lensing_media::{Image, ImageError, ReadOptions};
use xxhash_rust::xxh3::xxh3_64;

use crate::label::Labelling;
use crate::label::folder::{Folder, Photo};
use crate::label::journal::{Journal, JournalEntry, SampleChoice};
use crate::{Classes, ObjectLabel, Skipped};

pub struct Dataset<'a> {
    /// In the order of their paths.
    pub items: Vec<Item<'a>>,
    pub folder: &'a Folder,
    pub journal: &'a Journal,
    pub labelling: &'a Labelling<'a>,
    phrases: Vec<String>,
}

#[derive(Clone, Copy)]
pub struct Item<'a> {
    /// It counts from 1, since pycocotools takes 0 for none.
    pub id: usize,
    pub photo: &'a Photo,
    pub entry: &'a JournalEntry,
}

impl<'a> Dataset<'a> {
    pub fn new(folder: &'a Folder, journal: &'a Journal, labelling: &'a Labelling) -> Self {
        let item = |(photo, id): (&'a Photo, usize)| {
            Some(Item {
                id,
                photo,
                entry: journal.entry(&photo.file)?,
            })
        };
        let items = folder.photos.iter().zip(1..).filter_map(item).collect();
        Self {
            items,
            folder,
            journal,
            labelling,
            phrases: labelling.rules.classes.phrases(),
        }
    }

    /// The devices that computed the labels, in sorted order.
    pub fn devices(&self) -> Vec<String> {
        let devices: BTreeSet<_> = self
            .items
            .iter()
            .flat_map(|item| item.entry.devices(&self.phrases))
            .collect();
        devices.into_iter().map(String::from).collect()
    }

    /// The image tiles that were run for the labels.
    pub fn tiles(&self) -> usize {
        self.items
            .iter()
            .map(|item| item.entry.tiles(&self.phrases))
            .sum()
    }

    pub fn classes(&self) -> &Classes {
        &self.labelling.rules.classes
    }

    pub fn labels(&self, item: &Item) -> Result<Vec<ObjectLabel>> {
        self.labelling
            .rules
            .labels(&self.journal.found(item.entry, &self.phrases)?)
    }

    /// What `decode` makes of the very file that the model saw.
    pub fn read<T>(
        &self,
        item: &Item,
        decode: impl FnOnce(&[u8], ReadOptions) -> Result<T, ImageError>,
    ) -> Result<T, Skipped> {
        let read = || {
            let file = std::fs::read(self.folder.path(item.photo))?;
            ensure!(
                xxh3_64(&file) == item.entry.stamp.xxh3,
                "it has changed; touch it and run again"
            );
            Ok(decode(&file, self.labelling.options)?)
        };
        read().map_err(|error| Skipped::new(&item.photo.file, error))
    }

    pub fn image(&self, item: &Item) -> Result<Image, Skipped> {
        self.read(item, Image::decode)
    }

    /// A hash of what the pixels of `item` depend on.
    pub fn pixels_recipe(&self, item: &Item) -> u64 {
        let SampleChoice { range, bands } = SampleChoice::of(self.labelling.options);
        let ignore_exif = self.journal.terms().ignore_exif;
        let contents = item.entry.stamp.xxh3;
        xxh3_64(format!("{contents} {ignore_exif} {range:?} {bands:?}").as_bytes())
    }
}
