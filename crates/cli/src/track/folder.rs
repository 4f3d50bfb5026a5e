//! A folder of images as the frames of a video.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use lensing::Image;
use lensing_media::video::Frame;
use lensing_media::{EXTENSIONS, FORMATS};

use crate::read_args::ReadArgs;

/// A run of digits, by its length and digits without leading zeros, or a run of anything else.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Number(usize, Vec<u8>),
    Text(Vec<u8>),
}

/// The order in which `2.png` comes before `10.png`.
fn natural_key(path: &Path) -> Vec<Part> {
    let name = path.file_stem().unwrap_or_default().as_encoded_bytes();
    let part = |run: &[u8]| {
        if !run[0].is_ascii_digit() {
            return Part::Text(run.to_ascii_lowercase());
        }
        let digits: Vec<u8> = run
            .iter()
            .copied()
            .skip_while(|&digit| digit == b'0')
            .collect();
        Part::Number(digits.len(), digits)
    };
    name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit())
        .map(part)
        .collect()
}

/// The images that lie in `folder` itself and are not hidden, in the order of their names.
pub fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder
        .read_dir()
        .and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries =
        entries.with_context(|| format!("cannot read the folder {}", folder.display()))?;
    let is_frame = |path: &PathBuf| {
        let is_hidden = path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        let extension = path.extension().unwrap_or_default();
        !is_hidden
            && !path.is_dir()
            && EXTENSIONS
                .iter()
                .any(|known| extension.eq_ignore_ascii_case(known))
    };
    let mut files: Vec<_> = entries
        .iter()
        .map(|entry| entry.path())
        .filter(is_frame)
        .collect();
    ensure!(
        !files.is_empty(),
        "there is no frame in {}; lensing takes the files in it that are named as {FORMATS}",
        folder.display()
    );
    files.sort_by_cached_key(|path| (natural_key(path), path.clone()));
    Ok(files)
}

fn check_size(path: &Path, image: &Image, [width, height]: [u32; 2]) -> Result<()> {
    ensure!(
        [image.width(), image.height()] == [width, height],
        "{} is {}x{}, and the first frame {width}x{height}; give frames of one size",
        path.display(),
        image.width(),
        image.height()
    );
    Ok(())
}

/// Refuses files whose headers show another size than that of the first. One that cannot be read ends the run later.
pub fn check_sizes(files: &[PathBuf], first: &Image, read: ReadArgs) -> Result<()> {
    let pixels = u64::from(first.width()) * u64::from(first.height());
    for path in files {
        let count = std::fs::read(path)
            .ok()
            .and_then(|file| Image::count_pixels(&file).ok());
        if count.is_some_and(|count| count != pixels)
            && let Ok(image) = read.open_quietly(path)
        {
            check_size(path, &image, [first.width(), first.height()])?;
        }
    }
    Ok(())
}

/// Reads `files` in turn, as if they were shown `rate` a second.
pub fn frames(
    files: Vec<PathBuf>,
    rate: f64,
    read: ReadArgs,
) -> impl Iterator<Item = Result<Frame>> + Send {
    let mut size = None;
    files.into_iter().enumerate().map(move |(place, path)| {
        let started = Instant::now();
        let image = if place == 0 {
            read.open(&path)
        } else {
            read.open_quietly(&path)
        }?;
        check_size(
            &path,
            &image,
            *size.get_or_insert([image.width(), image.height()]),
        )?;
        Ok(Frame {
            image,
            seconds: place as f64 / rate,
            decoding: started.elapsed(),
            damage: None,
        })
    })
}
