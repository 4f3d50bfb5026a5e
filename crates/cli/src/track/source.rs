//! The video or the folder that is tracked, and the look ahead that comes before any model is loaded.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use lensing::{Image, ReadOptions};

use super::folder;
use crate::collection::counted;
use crate::read_args::ReadArgs;
use crate::video::{Clip, Footage, VideoOptions};

/// The frames a second of a folder, unless `--fps` gives them.
const FOLDER_RATE: f64 = 30.0;
/// No model's banks depend on a video's length beyond this.
const FRAMES_COUNTED: usize = 16;

pub struct Source {
    pub clip: Clip,
    /// None if it goes on beyond what was counted.
    pub length: Option<usize>,
    /// The frames that were asked to be kept.
    pub kept: Kept,
}

/// The first frames, to be read in any order.
pub enum Kept {
    Files(Vec<PathBuf>, ReadArgs),
    /// A file without a name, which no kind of exit leaves behind, and where each frame's PNG lies in it.
    Spool(File, Vec<Range<u64>>),
    None,
}

impl Kept {
    pub fn frame(&self, frame: usize) -> Result<Image> {
        match self {
            Self::Files(files, read) => read.open_quietly(&files[frame]),
            Self::Spool(file, places) => {
                let Range { start, end } = places[frame];
                let mut png = vec![0; (end - start) as usize];
                file.read_exact_at(&mut png, start)?;
                Ok(Image::decode(&png, ReadOptions::default())?)
            }
            Self::None => bail!("frame {frame} was not kept"),
        }
    }

    /// A folder's frames, which no output may replace.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let files = match self {
            Self::Files(files, _) => &files[..],
            _ => &[],
        };
        files.iter().map(PathBuf::as_path)
    }

    fn add(&mut self, image: &Image) -> Result<()> {
        if matches!(self, Self::None) {
            *self = Self::Spool(tempfile::tempfile()?, Vec::new());
        }
        if let Self::Spool(file, places) = self {
            let (png, start) = (
                image.encode("png")?,
                places.last().map_or(0, |last| last.end),
            );
            file.write_all(&png)?;
            places.push(start..start + png.len() as u64);
        }
        Ok(())
    }
}

impl Source {
    /// Refuses a source without the frame `last_prompt`. Its first `kept` frames can be read again.
    pub fn open(
        path: &Path,
        video: &VideoOptions,
        read: ReadArgs,
        last_prompt: usize,
        kept: usize,
    ) -> Result<Self> {
        let source = if path.is_dir() {
            Self::of_folder(path, video, read)?
        } else {
            Self::of_video(path, video, read, last_prompt, kept)?
        };
        if let Some(length) = source.length {
            ensure!(
                last_prompt < length,
                "there is a prompt on frame {last_prompt}, but {} gives only {}, from 0 to {}",
                path.display(),
                counted(length, "frame"),
                length - 1
            );
        }
        Ok(source)
    }

    fn of_folder(path: &Path, video: &VideoOptions, read: ReadArgs) -> Result<Self> {
        let rate = video.fps.unwrap_or(FOLDER_RATE);
        let mut files = folder::files(path)?;
        let wanted = |&place: &usize| {
            video
                .max_seconds
                .is_none_or(|seconds| (place as f64 / rate) < seconds)
        };
        files.truncate((0..files.len()).take_while(wanted).count());
        let mut frames = folder::frames(files.clone(), rate, read);
        let first = frames.next().expect("the first frame is always wanted")?;
        folder::check_sizes(&files, &first.image, read)?;
        Ok(Self {
            clip: Clip::new(path, first, frames, rate, Some(files.len() as f64 / rate)),
            length: Some(files.len()),
            kept: Kept::Files(files, read),
        })
    }

    /// Few videos state their number of frames, so the first are decoded twice.
    fn of_video(
        path: &Path,
        video: &VideoOptions,
        read: ReadArgs,
        last_prompt: usize,
        keep: usize,
    ) -> Result<Self> {
        let open = || match video.open(path, read)? {
            Footage::Video(clip) => Ok(*clip),
            Footage::Image(_) => bail!(
                "{} is one image; give a video or a folder of frames, or use `lensing segment`",
                path.display()
            ),
        };
        let enough = last_prompt.saturating_add(1).max(FRAMES_COUNTED);
        let (mut count, mut kept) = (0, Kept::None);
        // The run itself will report any damage.
        for frame in open()?.frames().take(enough).map_while(Result::ok) {
            if count < keep {
                kept.add(&frame.image)
                    .context("cannot keep the frames for --backwards in the temporary folder")?;
            }
            count += 1;
        }
        ensure!(count > 0, "{} has no frames", path.display());
        Ok(Self {
            clip: open()?,
            length: (count < enough).then_some(count),
            kept,
        })
    }
}
