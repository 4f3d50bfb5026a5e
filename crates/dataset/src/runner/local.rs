//! Running many images on this process's devices. Reading, the devices and the enlarging of masks all go on at once.
//!
//! Each device takes whole images, and all of them share the tiles of an image that has any.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use lensing::graph::Stages;
use lensing::model::tiling::TileProgress;
use lensing::model::{Pending, Prepared, Preparer};
use lensing::report::cut_warning;
use lensing::{AnyModel, Image, ModelPool, Pipeline, Prompt, Segmentation, Tiling};

use super::{ImageQuery, Outcome, RunOptions, read_stamped};
use crate::Watcher;
use crate::found::{ImageResults, PhraseResult};
use crate::stamp::FileStamp;

/// A large JPEG takes a CPU core a few times as long as it should take a card.
const READERS_PER_DEVICE: usize = 4;

/// An image on its way from a reader to a device.
struct ReadImage {
    stamp: FileStamp,
    image: Image,
    prepared: Prepared,
    prompts: Vec<Prompt>,
    /// Its path and a note, if its samples were scaled.
    scaling: Option<(PathBuf, String)>,
}

/// What leaves a device. Answers go phrase by phrase, since each may hold the logits of hundreds of masks.
enum DeviceOutput<A> {
    Unreadable {
        place: usize,
        cause: String,
    },
    Scaled {
        path: PathBuf,
        note: String,
    },
    /// So much of an image's work is done, in answers that are still to come.
    Progress(f64),
    Answer {
        facts: ImageFacts,
        phrase: usize,
        /// The share of the image's work that has not been told of as `Progress`.
        share: f64,
        answer: A,
    },
}

/// The image that an answer is about, and how many answers it will have.
#[derive(Clone)]
struct ImageFacts {
    place: usize,
    stamp: FileStamp,
    width: u32,
    height: u32,
    device: String,
    phrases: usize,
}

struct PackedAnswer {
    result: PhraseResult,
    tiles: usize,
    warning: Option<String>,
}

impl DeviceOutput<Pending<Segmentation>> {
    /// Enlarges and packs the masks of an answer, and adds a warning if its phrase was cut.
    fn finished(self) -> DeviceOutput<PackedAnswer> {
        match self {
            Self::Unreadable { place, cause } => DeviceOutput::Unreadable { place, cause },
            Self::Scaled { path, note } => DeviceOutput::Scaled { path, note },
            Self::Progress(share) => DeviceOutput::Progress(share),
            Self::Answer {
                facts,
                phrase,
                share,
                answer,
            } => {
                let result = answer.finish();
                let warning = result
                    .phrase_was_cut()
                    .then(|| cut_warning(result.phrase()));
                DeviceOutput::Answer {
                    facts,
                    phrase,
                    share,
                    answer: PackedAnswer {
                        result: (&result).into(),
                        tiles: result.tiles(),
                        warning,
                    },
                }
            }
        }
    }
}

pub fn answer(
    models: Vec<AnyModel>,
    run: RunOptions,
    queries: Vec<ImageQuery>,
    watcher: &dyn Watcher,
    mut receive: impl FnMut(usize, Outcome) -> Result<()>,
) -> Result<()> {
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let reader_count = cpus.min(READERS_PER_DEVICE * models.len());
    let readers = models.iter().cycle().take(reader_count).map(|model| {
        let preparer = model.preparer();
        move |(place, query)| (place, read(query, run, &preparer))
    });
    let read = Pipeline::new(queries.into_iter().enumerate()).stage(readers);
    let finishers = vec![
        |output: lensing::Result<DeviceOutput<_>>| output
            .map(DeviceOutput::finished);
        models.len()
    ];
    let devices = 0..models.len();
    let pool = Arc::new(ModelPool::new(models));
    let drivers = devices.map(|device| {
        let pool = pool.clone();
        move |(place, read), pass_on: PassOn| {
            if let Err(error) = drive(&pool, device, run.tiling, place, read, pass_on) {
                let _ = pass_on(Err(error));
            }
        }
    });

    let mut begun: HashMap<usize, Vec<(usize, PackedAnswer)>> = HashMap::new();
    for output in read.stage_of_many(drivers).stage(finishers) {
        let (facts, phrase, answer) = match output?? {
            DeviceOutput::Unreadable { place, cause } => {
                receive(place, Err(cause))?;
                continue;
            }
            DeviceOutput::Scaled { path, note } => {
                watcher.scaled(&path, &note);
                continue;
            }
            DeviceOutput::Progress(share) => {
                watcher.advance(share);
                continue;
            }
            DeviceOutput::Answer {
                facts,
                phrase,
                share,
                answer,
            } => {
                watcher.advance(share);
                (facts, phrase, answer)
            }
        };
        if let Some(warning) = &answer.warning {
            watcher.warn(warning);
        }
        let ImageFacts {
            place,
            stamp,
            width,
            height,
            device,
            phrases,
        } = facts;
        let mut answers = begun.remove(&place).unwrap_or_default();
        answers.push((phrase, answer));
        if answers.len() < phrases {
            begun.insert(place, answers);
            continue;
        }
        answers.sort_by_key(|&(phrase, _)| phrase);
        let found = ImageResults {
            width,
            height,
            device,
            tiles: answers
                .iter()
                .map(|(_, answer)| answer.tiles)
                .max()
                .unwrap_or(0),
            results: answers
                .into_iter()
                .map(|(_, answer)| answer.result)
                .collect(),
        };
        receive(place, Ok((stamp, found)))?;
    }
    Ok(())
}

/// A reader's part for one image.
fn read(query: ImageQuery, run: RunOptions, preparer: &Preparer) -> Result<ReadImage, String> {
    let (stamp, (prepared, image)) = read_stamped(&query.path, || {
        let image = Image::open_with(&query.path, run.options)?;
        run.tiling.check(image.width(), image.height(), &[])?;
        Ok((preparer.prepare(&image)?, image))
    })?;
    let prompt = |phrase| Prompt::new(phrase).threshold(run.floor);
    Ok(ReadImage {
        stamp,
        prompts: query.phrases.iter().map(prompt).collect(),
        scaling: image.reading().note().map(|note| (query.path, note)),
        image,
        prepared,
    })
}

type PassOn<'a> =
    &'a mut dyn FnMut(lensing::Result<DeviceOutput<Pending<Segmentation>>>) -> ControlFlow<()>;

/// The device's part for one image.
fn drive(
    pool: &ModelPool,
    device: usize,
    tiling: Tiling,
    place: usize,
    read: Result<ReadImage, String>,
    pass_on: PassOn,
) -> lensing::Result<()> {
    let ReadImage {
        stamp,
        image,
        prepared,
        prompts,
        scaling,
    } = match read {
        Ok(ready) => ready,
        Err(cause) => {
            let _ = pass_on(Ok(DeviceOutput::Unreadable { place, cause }));
            return Ok(());
        }
    };
    if let Some((path, note)) = scaling {
        let _ = pass_on(Ok(DeviceOutput::Scaled { path, note }));
    }
    let facts = ImageFacts {
        place,
        stamp,
        width: image.width(),
        height: image.height(),
        device: pool.lock(device).device().name(),
        phrases: prompts.len(),
    };
    let per_phrase = 1.0 / prompts.len() as f64;
    let output = |phrase, share, answer| {
        let facts = facts.clone();
        Ok(DeviceOutput::Answer {
            facts,
            phrase,
            share,
            answer,
        })
    };
    let mut crowded = Vec::new();
    if tiling.cuts(image.width(), image.height()) {
        crowded.extend(0..prompts.len());
    } else {
        let mut answered = 0;
        pool.lock(device).phrase_segmenter()?.segment(
            &prepared,
            &prompts,
            Stages::Skip,
            &mut |answer| {
                let phrase = answered;
                answered += 1;
                if answer.is_saturated() && tiling.splits_for(&prompts[phrase]) {
                    crowded.push(phrase);
                    return ControlFlow::Continue(());
                }
                pass_on(output(phrase, per_phrase, answer))
            },
        )?;
    }
    if crowded.is_empty() {
        return Ok(());
    }

    let again: Vec<_> = crowded
        .iter()
        .map(|&phrase| prompts[phrase].clone())
        .collect();
    let mut told = 0.0;
    let tell = |progress: Option<TileProgress>| {
        // More tiles may be planned at any time, and progress must not go back.
        let share = progress
            .map_or(0.0, |it| it.done as f64 / it.planned as f64)
            .max(told);
        let gain = share - std::mem::replace(&mut told, share);
        pass_on(Ok(DeviceOutput::Progress(
            gain * per_phrase * again.len() as f64,
        )))
    };
    let results = pool
        .tiler(&image, &prepared, tiling)
        .watched(tell)
        .segment_tiles(&again)?;
    for (phrase, result) in crowded.into_iter().zip(results) {
        let _ = pass_on(output(phrase, 0.0, Pending::ready(result)));
    }
    Ok(())
}
