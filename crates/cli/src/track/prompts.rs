//! The clicks for a whole video, from a file or from flags.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lensing::Clicks;
use lensing::track::{ObjectPrompt, Tracking};
use serde::Deserialize;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// One element of the file.
#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "an object with \"id\", \"frame\", \"clicks\", \"not\" and \"box\""
)]
pub struct Entry {
    pub id: u32,
    #[serde(default)]
    pub frame: usize,
    pub clicks: Option<Vec<[f32; 2]>>,
    pub not: Option<Vec<[f32; 2]>>,
    #[serde(rename = "box")]
    pub around: Option<[f32; 4]>,
}

/// Prompts by their frames.
#[derive(Clone, Default)]
pub struct Script(BTreeMap<usize, Vec<ObjectPrompt>>);

impl Script {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let is_small = path.metadata()?.len() <= MAX_FILE_BYTES;
            ensure!(is_small, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
            let text = lensing_dataset::read_text(path)?;
            let entries: Vec<Entry> = serde_json::from_str(&text)
                .context("it must be a JSON list such as [{\"id\": 1, \"frame\": 0, \"clicks\": [[120, 80]]}]")?;
            ensure!(!entries.is_empty(), "its list is empty; add an object");
            Self::new(entries)
        };
        read().with_context(|| format!("cannot use the prompts in {}", path.display()))
    }

    pub fn new(entries: Vec<Entry>) -> Result<Self> {
        let mut script = Self::default();
        let mut ids = Vec::new();
        for Entry {
            id,
            frame,
            clicks: on,
            not,
            around,
        } in entries
        {
            let clicks = on.into_iter().flatten().fold(Clicks::new(), Clicks::at);
            let mut clicks = not.into_iter().flatten().fold(clicks, Clicks::not_at);
            clicks.box_xyxy = around;
            let prompts = script.0.entry(frame).or_default();
            ensure!(
                prompts.iter().all(|earlier| earlier.id != id),
                "the id {id} is repeated on frame {frame}; give each object its own id, and its clicks on a frame together"
            );
            prompts.push(ObjectPrompt { id, clicks });
            if !ids.contains(&id) {
                ids.push(id);
            }
            ensure!(
                ids.len() <= Tracking::MAX_OBJECTS,
                "there are more than {} objects, which is the limit; follow them in several runs",
                Tracking::MAX_OBJECTS
            );
        }
        Ok(script)
    }

    pub fn on(&self, frame: usize) -> &[ObjectPrompt] {
        self.0.get(&frame).map_or(&[], Vec::as_slice)
    }

    /// The last frame that has a prompt.
    pub fn last_frame(&self) -> Option<usize> {
        self.0.keys().next_back().copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = u32> {
        self.0.values().flatten().map(|prompt| prompt.id)
    }

    /// Only each object's first prompt.
    pub fn starts(&self) -> Self {
        let (mut starts, mut known) = (Self::default(), Vec::new());
        for (&frame, prompts) in &self.0 {
            for prompt in prompts {
                if !known.contains(&prompt.id) {
                    known.push(prompt.id);
                    starts.0.entry(frame).or_default().push(prompt.clone());
                }
            }
        }
        starts
    }

    /// Refuses a prompt that does not fit frames of `width` by `height`.
    pub fn check(&self, width: u32, height: u32) -> Result<()> {
        let starts = self.starts();
        for (&frame, prompts) in &self.0 {
            for prompt in prompts {
                let is_correction = !starts.on(frame).contains(prompt);
                prompt
                    .check(width, height, is_correction)
                    .with_context(|| format!("on frame {frame}"))?;
            }
        }
        Ok(())
    }
}
