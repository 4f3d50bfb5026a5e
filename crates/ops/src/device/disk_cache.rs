//! Packed weights on disk, so that a second start need not pack them again.
//!
//! Each is a file named after its key, a hash of the values' origin, their packing and [`PACKER`].
//! It holds the packed bytes and then their hash, which is seeded with the key.
//! The cache only ever saves time: whatever goes wrong with it, the weights are packed as if it were not there.

use std::fs::{self, DirBuilder, File};
use std::hash::Hash;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use lensing_graph::Constant;
use lensing_graph::ir::{HasOrigin, Origin};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::packing::PACKER;

/// Names the format's version. Files without it are not ours, and are left alone.
const SUFFIX: &str = ".packed-1";
/// Fewer values are packed in less time than a file takes.
const MIN_VALUES: usize = 1 << 17;
/// Room for two full-size models in both precisions.
const CAPACITY_BYTES: u64 = 8 << 30;
const PRUNINGS_TO_CAPACITY: u64 = 32;

pub struct DiskCache {
    /// None if nothing is to be cached.
    folder: Option<PathBuf>,
    capacity: u64,
    /// How many more bytes may be written before the folder is pruned.
    allowance: u64,
}

impl DiskCache {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self {
            folder,
            capacity: CAPACITY_BYTES,
            allowance: 0,
        }
    }

    /// What `pack` makes of the values of `constant`. `recipe` must hold all else that this depends on.
    pub fn packed(
        &mut self,
        constant: &Constant,
        recipe: impl Hash,
        pack: impl FnOnce(&[f32]) -> Vec<u8>,
    ) -> lensing_graph::Result<Vec<u8>> {
        let Some(folder) = self
            .folder
            .clone()
            .filter(|_| constant.work() >= MIN_VALUES)
        else {
            return Ok(pack(&constant.read()?));
        };
        let mut values = None;
        let origin = match constant.origin() {
            Some(origin) => origin,
            None => Origin::of(bytemuck::cast_slice::<f32, u8>(
                values.insert(constant.read()?),
            )),
        };
        let Origin(key) = Origin::of((PACKER, origin, recipe));
        let path = folder.join(format!("{key:032x}{SUFFIX}"));
        if let Some(packed) = read(&path, key) {
            return Ok(packed);
        }
        let packed = pack(&values.map_or_else(|| constant.read(), Ok)?);
        if self.write(&folder, &path, &packed, key).is_err() {
            // Nothing more is written, but what is there can still be read.
            self.capacity = 0;
        }
        Ok(packed)
    }

    /// The file appears whole or not at all. It is not synced, as the checksum shows what a crash has done to it.
    fn write(&mut self, folder: &Path, path: &Path, packed: &[u8], key: u128) -> io::Result<()> {
        const OWNER_ONLY: u32 = 0o700;
        let length = packed.len() as u64;
        if length > self.capacity {
            return Ok(());
        }
        if length > self.allowance {
            DirBuilder::new()
                .recursive(true)
                .mode(OWNER_ONLY)
                .create(folder)?;
            self.allowance = length.max(self.capacity / PRUNINGS_TO_CAPACITY);
            prune(folder, self.capacity - self.allowance)?;
        }
        self.allowance -= length;
        // A draft that a killed process leaves behind has the suffix too, and is pruned in its turn.
        let mut draft = tempfile::Builder::new()
            .suffix(SUFFIX)
            .tempfile_in(folder)?;
        draft.write_all(packed)?;
        draft.write_all(&checksum(packed, key))?;
        draft
            .persist(path)
            .map(drop)
            .map_err(|failure| failure.error)
    }
}

fn checksum(packed: &[u8], key: u128) -> [u8; 16] {
    xxh3_128_with_seed(packed, key as u64).to_le_bytes()
}

/// The packed bytes in a file, unless it is missing or damaged.
fn read(path: &Path, key: u128) -> Option<Vec<u8>> {
    let mut bytes = fs::read(path).ok()?;
    let (packed, _) = bytes
        .split_last_chunk()
        .filter(|&(packed, stated)| checksum(packed, key) == *stated)?;
    bytes.truncate(packed.len());
    // That is when it was last used. A folder that is only readable keeps its times.
    let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    Some(bytes)
}

/// Removes the files that have gone unused the longest, until the rest take at most `room` bytes.
fn prune(folder: &Path, room: u64) -> io::Result<()> {
    let about = |entry: fs::DirEntry| {
        let file = entry
            .metadata()
            .ok()
            .filter(|_| entry.file_name().to_string_lossy().ends_with(SUFFIX))?;
        Some((file.modified().ok()?, file.len(), entry.path()))
    };
    let mut files: Vec<_> = folder.read_dir()?.flatten().filter_map(about).collect();
    files.sort_unstable();
    let mut total = 0;
    for (_, length, path) in files.into_iter().rev() {
        total += length;
        if total > room {
            // Another process may be pruning too.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use lensing_graph::Shape;

    use super::*;

    fn filled(value: f32) -> Constant {
        Constant::new(
            "weights",
            Shape::new(1, MIN_VALUES),
            vec![value; MIN_VALUES],
        )
    }

    /// Whether it had to be packed. Either way the bytes must be right.
    fn is_packed(cache: &mut DiskCache, value: u8, recipe: u8) -> bool {
        let mut packed = false;
        let bytes = cache.packed(&filled(value.into()), recipe, |values| {
            packed = true;
            [values[0] as u8, recipe].repeat(500)
        });
        assert_eq!(bytes.unwrap(), [value, recipe].repeat(500));
        packed
    }

    fn files(folder: &Path) -> Vec<PathBuf> {
        folder
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect()
    }

    #[test]
    fn only_the_same_values_and_recipe_are_found_again() {
        let folder = tempfile::tempdir().unwrap();
        let start = |(value, recipe)| {
            is_packed(
                &mut DiskCache::new(Some(folder.path().join("new"))),
                value,
                recipe,
            )
        };
        assert_eq!(
            [(1, 1), (1, 1), (1, 2), (2, 1), (1, 1)].map(start),
            [true, false, true, true, false]
        );
    }

    #[test]
    fn a_damaged_file_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let mut cache = DiskCache::new(Some(folder.path().into()));
        is_packed(&mut cache, 2, 2);
        let of_another_key = fs::read(&files(folder.path())[0]).unwrap();
        prune(folder.path(), 0).unwrap();
        is_packed(&mut cache, 1, 1);
        let path = &files(folder.path())[0];
        let good = fs::read(path).unwrap();
        let flipped = [&good[..9], &[!good[9]], &good[10..]].concat();
        for damaged in [
            Vec::new(),
            good[..600].into(),
            good.repeat(2),
            flipped,
            of_another_key,
        ] {
            fs::write(path, damaged).unwrap();
            assert_eq!([(); 2].map(|()| is_packed(&mut cache, 1, 1)), [true, false]);
        }
    }

    #[test]
    fn a_folder_that_cannot_be_written_costs_only_time() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut cache = DiskCache::new(Some(file.path().join("cache")));
        assert_eq!([(); 2].map(|()| is_packed(&mut cache, 1, 1)), [true; 2]);
    }

    #[test]
    fn the_longest_unused_makes_room_and_strangers_stay() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("notes.txt"), [0; 5000]).unwrap();
        let mut cache = DiskCache {
            capacity: 3100,
            ..DiskCache::new(Some(folder.path().into()))
        };
        let mut later = |value| {
            for file in files(folder.path())
                .into_iter()
                .map(|path| File::open(path).unwrap())
            {
                file.set_modified(
                    file.metadata().unwrap().modified().unwrap() - Duration::from_secs(60),
                )
                .unwrap();
            }
            is_packed(&mut cache, value, 0)
        };
        assert_eq!(
            [1, 2, 3, 1, 4, 1, 3, 2].map(&mut later),
            [true, true, true, false, true, false, false, true]
        );
        assert!(folder.path().join("notes.txt").exists() && files(folder.path()).len() == 4);
    }
}
