//! All that the model has found so far. Every export is made from this alone.
//!
//! Every later release must open what this one writes: add only fields with defaults, or else raise the version and
//! keep reading the old one.
//!
//! In version 1, every record had all of the journal's phrases and no `samples`. Its lines are valid in version 2.
//! A record without `tiling` is of one pass over the whole image, and does not tell which phrases are saturated.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use lensing::{TileSize, Tiling};
use lensing_media::ReadOptions;
use serde::{Deserialize, Serialize};

use crate::Watcher;
use crate::found::ImageResults;
use crate::label::log::{Heading, LineLog, STATE, Span, cannot_write};
use crate::stamp::FileStamp;

const HEADING: Heading = Heading {
    format: "lensing-journal",
    version: 2,
};
/// The most work that a power cut can undo.
const SYNC_EVERY: Duration = Duration::from_secs(10);

/// What all of a journal's records share.
#[derive(Serialize, Deserialize)]
pub struct JournalTerms {
    /// The name is for people. Only `weights` is compared.
    pub model: String,
    pub weights: String,
    pub ignore_exif: bool,
}

/// The `--range` and `--bands` by which an image's samples became pixels.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SampleChoice {
    pub range: Option<String>,
    pub bands: Option<String>,
}

/// The answers for some phrases in one image. They add to the earlier ones for the same pixels, and replace any others.
#[derive(Serialize, Deserialize)]
struct JournalRecord {
    file: String,
    stamp: FileStamp,
    samples: Option<SampleChoice>,
    /// It has the instances that score above this.
    floor: f32,
    tiling: Option<Tiling>,
    found: ImageResults,
}

/// A line which says how later runs cut images into tiles, unless they are told otherwise.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct TilingChoice {
    tiling: Tiling,
}

/// A line which says that an image has the pixels of its records under other `samples` too.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Confirmation {
    file: String,
    samples: SampleChoice,
}

/// What is kept in memory of an image's records.
pub struct JournalEntry {
    pub stamp: FileStamp,
    /// None if it was read as version 1 read images.
    pub samples: Option<SampleChoice>,
    pub width: u32,
    pub height: u32,
    /// Its records, the oldest first.
    parts: Vec<RecordSummary>,
}

struct RecordSummary {
    /// In sorted order.
    phrases: Arc<[String]>,
    floor: f32,
    tiling: Option<Tiling>,
    tiles: usize,
    saturated: Box<[String]>,
    device: String,
    span: Span,
}

#[derive(Default)]
struct JournalIndex {
    entries: HashMap<String, JournalEntry>,
    /// Most records have the same phrases, so each list is kept once.
    phrase_lists: HashSet<Arc<[String]>>,
}

pub struct Journal {
    log: LineLog,
    terms: JournalTerms,
    tiling: Tiling,
    index: JournalIndex,
    synced: Instant,
}

impl Journal {
    /// Opens the journal in `out`, or starts it. One that has results under other `terms` is refused.
    ///
    /// `queries` are the model's.
    pub fn open(
        out: &Path,
        terms: JournalTerms,
        queries: Option<usize>,
        watcher: &dyn Watcher,
    ) -> Result<Self> {
        let path = out.join(STATE).join("journal.jsonl");
        std::fs::create_dir_all(out.join(STATE)).with_context(|| cannot_write(out))?;
        let mut earlier = None::<JournalTerms>;
        let mut index = JournalIndex::default();
        let mut tiling = Tiling::default();
        let mut lines = 0;
        let mut damaged = 0;
        let mut log = LineLog::open(&path, HEADING, |span, line| {
            lines += 1;
            if lines == 1 {
                earlier = serde_json::from_slice(line).ok();
            } else if let Some(mut record) = serde_json::from_slice::<JournalRecord>(line)
                .ok()
                .filter(|it| it.found.is_sound())
            {
                if let (None, Some(queries)) = (record.tiling, queries) {
                    record.found.mark_saturated(queries);
                }
                index.add(record, span);
            } else if let Ok(choice) = serde_json::from_slice::<TilingChoice>(line) {
                tiling = choice.tiling;
            } else if let Ok(confirmation) = serde_json::from_slice(line) {
                index.confirm(confirmation);
            } else {
                damaged += 1;
            }
        })?;
        let terms = match earlier {
            _ if lines <= 1 => {
                let terms = JournalTerms {
                    model: terms.model_name(),
                    ..terms
                };
                log.restart()?;
                log.append(&terms)?;
                terms
            }
            Some(earlier) => match earlier.difference(&terms) {
                Some(difference) => bail!(
                    "{} was labelled {difference}, or choose another --out",
                    out.display()
                ),
                None => earlier,
            },
            None => bail!(
                "the second line of {} is damaged; delete the file to start again",
                path.display()
            ),
        };
        if damaged > 0 {
            watcher.warn(&format!(
                "{} has damaged lines ({damaged}), which are passed over",
                path.display()
            ));
        }
        Ok(Self {
            log,
            terms,
            tiling,
            index,
            synced: Instant::now(),
        })
    }

    pub fn terms(&self) -> &JournalTerms {
        &self.terms
    }

    /// That of this run once it is chosen, and until then that of the last.
    pub fn tiling(&self) -> Tiling {
        self.tiling
    }

    pub fn choose_tiling(&mut self, tiling: Tiling) -> Result<()> {
        if std::mem::replace(&mut self.tiling, tiling) != tiling {
            self.log.append(&TilingChoice { tiling })?;
        }
        Ok(())
    }

    pub fn entry(&self, file: &str) -> Option<&JournalEntry> {
        self.index.entries.get(file)
    }

    /// Every image that it has, even if that has been deleted since.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.index.entries.keys().map(Path::new)
    }

    /// The latest answers for `phrases`, perhaps among others.
    pub fn found(&self, entry: &JournalEntry, phrases: &[String]) -> Result<ImageResults> {
        let mut found = ImageResults {
            width: entry.width,
            height: entry.height,
            device: String::new(),
            tiles: 0,
            results: Vec::new(),
        };
        for part in entry.parts_with(phrases).rev() {
            found
                .results
                .extend(self.log.read::<JournalRecord>(part.span)?.found.results);
        }
        Ok(found)
    }

    pub fn add(
        &mut self,
        file: &str,
        stamp: FileStamp,
        samples: SampleChoice,
        floor: f32,
        found: ImageResults,
    ) -> Result<()> {
        let record = JournalRecord {
            file: file.into(),
            stamp,
            samples: Some(samples),
            floor,
            tiling: Some(self.tiling),
            found,
        };
        let span = self.log.append(&record)?;
        self.index.add(record, span);
        if self.synced.elapsed() > SYNC_EVERY {
            self.sync()
        } else {
            Ok(())
        }
    }

    /// Notes that the results for `file` hold under `samples` too.
    pub fn confirm(&mut self, file: &str, samples: SampleChoice) -> Result<()> {
        let confirmation = Confirmation {
            file: file.into(),
            samples,
        };
        self.log.append(&confirmation)?;
        self.index.confirm(confirmation);
        Ok(())
    }

    pub fn sync(&mut self) -> Result<()> {
        self.synced = Instant::now();
        self.log.sync()
    }
}

impl JournalIndex {
    fn add(&mut self, record: JournalRecord, span: Span) {
        let JournalRecord {
            file,
            stamp,
            samples,
            floor,
            tiling,
            found,
        } = record;
        let saturated = found.saturated_phrases().map(String::from).collect();
        let phrases: Arc<[String]> = found
            .phrases()
            .map(String::from)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let phrases = self.phrase_lists.get(&phrases).cloned().unwrap_or(phrases);
        self.phrase_lists.insert(phrases.clone());
        let ImageResults {
            width,
            height,
            device,
            tiles,
            ..
        } = found;
        let has_same_pixels = |it: &JournalEntry| {
            (it.stamp.xxh3, &it.samples, it.width, it.height)
                == (stamp.xxh3, &samples, width, height)
        };
        let mut parts = self
            .entries
            .remove(&file)
            .filter(has_same_pixels)
            .map_or(Vec::new(), |it| it.parts);
        parts.reserve_exact(1);
        parts.push(RecordSummary {
            phrases,
            floor,
            tiling,
            tiles,
            saturated,
            device,
            span,
        });
        self.entries.insert(
            file,
            JournalEntry {
                stamp,
                samples,
                width,
                height,
                parts,
            },
        );
    }

    fn confirm(&mut self, Confirmation { file, samples }: Confirmation) {
        if let Some(entry) = self.entries.get_mut(&file) {
            entry.samples = Some(samples);
        }
    }
}

impl JournalEntry {
    /// The score down to which it has the instances of `phrase`, if that was run as `tiling` would run it.
    pub fn floor(&self, phrase: &str, tiling: Tiling) -> Option<f32> {
        let part = &self.parts[self.latest(phrase)?];
        let splits = self.is_saturated(phrase) && tiling.size() != TileSize::Off;
        let needs_one_pass = !splits && !tiling.cuts(self.width, self.height);
        (part.tiling == Some(tiling) || (part.tiles == 0 && needs_one_pass)).then_some(part.floor)
    }

    /// Whether `phrase` was run at all.
    pub fn has(&self, phrase: &str) -> bool {
        self.latest(phrase).is_some()
    }

    /// Whether instances of `phrase` may be missing, since it fills the model's queries.
    pub fn is_saturated(&self, phrase: &str) -> bool {
        self.latest(phrase)
            .is_some_and(|part| self.parts[part].saturated.iter().any(|it| it == phrase))
    }

    /// How many image tiles were run for the answers for `phrases`.
    pub fn tiles(&self, phrases: &[String]) -> usize {
        self.parts_with(phrases).map(|part| part.tiles).sum()
    }

    /// What computed the answers for `phrases`.
    pub fn devices(&self, phrases: &[String]) -> impl Iterator<Item = &str> {
        self.parts_with(phrases).map(|part| part.device.as_str())
    }

    fn parts_with(
        &self,
        phrases: &[String],
    ) -> impl DoubleEndedIterator<Item = &RecordSummary> + use<'_> {
        let parts: BTreeSet<_> = phrases
            .iter()
            .filter_map(|phrase| self.latest(phrase))
            .collect();
        parts.into_iter().map(|part| &self.parts[part])
    }

    fn latest(&self, phrase: &str) -> Option<usize> {
        self.parts.iter().rposition(|part| {
            part.phrases
                .binary_search_by(|it| it.as_str().cmp(phrase))
                .is_ok()
        })
    }
}

impl SampleChoice {
    pub fn of(options: ReadOptions) -> Self {
        Self {
            range: options.range.map(|it| it.to_string()),
            bands: options.bands.map(|it| it.to_string()),
        }
    }

    /// `options` with this range and these bands.
    pub fn applied_to(&self, options: ReadOptions) -> Option<ReadOptions> {
        let range = self.range.as_deref().map(str::parse).transpose().ok()?;
        let bands = self.bands.as_deref().map(str::parse).transpose().ok()?;
        Some(ReadOptions {
            range,
            bands,
            ..options
        })
    }
}

impl JournalTerms {
    /// The model, and that of its masks, without the folders of their paths, which are nobody else's business.
    pub fn model_name(&self) -> String {
        const BEFORE_MASKS: &str = " --masks ";
        let short = |model| {
            Path::new(model)
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
        };
        self.model
            .split(BEFORE_MASKS)
            .map(short)
            .collect::<Vec<_>>()
            .join(BEFORE_MASKS)
    }

    /// What these terms have that `asked` has not, and the remedy.
    fn difference(&self, asked: &Self) -> Option<String> {
        if self.weights != asked.weights {
            let [then, now] =
                [self, asked].map(|terms| format!("{} ({:.8})", terms.model, terms.weights));
            Some(format!(
                "with other weights: {then}, not {now}; give that --model"
            ))
        } else if self.ignore_exif != asked.ignore_exif {
            Some(format!(
                "{} --ignore-exif; do the same",
                if self.ignore_exif { "with" } else { "without" }
            ))
        } else {
            None
        }
    }
}
