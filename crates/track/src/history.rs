//! What is remembered of past frames, and which of them make up a bank.

use std::collections::VecDeque;

use lensing_graph::State;
use lensing_model::sigmoid;
use lensing_model::track::{Bank, Pointer, Prediction, Rules};

/// A frame whose presence times IoU is no more than this is unclear.
const MAX_UNCLEAR: f32 = 0.01;

/// One object on one frame.
pub struct Sighting {
    memory: State,
    pointer: Pointer,
    /// From 0, where the object is as likely absent as not, to 1.
    presence: f32,
    iou: f32,
    is_prompted: bool,
}

impl Sighting {
    pub fn new(prediction: &Prediction, memory: State, is_prompted: bool) -> Self {
        Self {
            memory,
            pointer: prediction.pointer.clone(),
            presence: (2.0 * sigmoid(prediction.object_logit) - 1.0).max(0.0),
            iou: prediction.iou,
            is_prompted,
        }
    }
}

struct Past {
    frame: usize,
    members: Vec<Sighting>,
}

impl Past {
    fn is_prompt(&self) -> bool {
        self.members.iter().any(|member| member.is_prompted)
    }

    fn is_clear(&self) -> bool {
        let mean = |of: fn(&Sighting) -> f32| {
            self.members.iter().map(of).sum::<f32>() / self.members.len() as f32
        };
        mean(|member| member.presence) * mean(|member| member.iou) > MAX_UNCLEAR
    }
}

/// The frames of a bank, newest first. A gap among the `recent` ones still takes its row and its distance.
struct Selection<'a> {
    prompts: Vec<&'a Past>,
    recent: Vec<Option<&'a Past>>,
    /// How many of the recent ones give pointers.
    pointers: usize,
}

/// A model's rules for banks, and the length of the video as far as it matters to them.
#[derive(Clone, Copy)]
pub struct Recall<'a> {
    pub rules: &'a Rules,
    /// The most recent frames that give pointers.
    pub span: usize,
}

/// The past of a group of objects, whose banks are all of the same frames. A clicked object is a group of one.
#[derive(Default)]
pub struct History(VecDeque<Past>);

impl History {
    /// Adds the newest frame, or replaces it.
    pub fn record(&mut self, frame: usize, members: Vec<Sighting>) {
        self.0.retain(|past| past.frame != frame);
        self.0.push_front(Past { frame, members });
    }

    pub fn remove(&mut self, member: usize) {
        for past in &mut self.0 {
            past.members.remove(member);
        }
    }

    /// Each member's bank for `frame`.
    pub fn banks(&self, frame: usize, recall: Recall) -> Vec<Bank> {
        let Selection {
            prompts,
            recent,
            pointers,
        } = self.select(frame, recall);
        let numbered = |count: usize| {
            let places = recent.iter().take(count).enumerate();
            places.filter_map(|(place, past)| Some((place, (*past)?)))
        };
        let prompts_row = recall.rules.recent_frames;
        let bank = |member: usize| {
            let memories = (prompts.iter().map(|&past| (prompts_row, past)))
                .chain(numbered(recall.rules.recent_frames));
            let pointers = (prompts.iter().map(|&past| (frame - past.frame, past)))
                .chain(numbered(pointers).map(|(place, past)| (place + 1, past)));
            Bank {
                memories: memories
                    .map(|(row, past)| (past.members[member].memory.clone(), row))
                    .collect(),
                pointers: pointers
                    .map(|(distance, past)| (past.members[member].pointer.clone(), distance))
                    .collect(),
                span: recall.span,
                prompt_frames: prompts.len(),
            }
        };
        (0..self.0[0].members.len()).map(bank).collect()
    }

    /// Drops what the bank of `frame` has no use for, since no later one will. For that to hold, a prompt frame stays
    /// one even if the member that made it so is removed.
    pub fn prune(&mut self, frame: usize, recall: Recall) {
        let Selection {
            prompts, recent, ..
        } = self.select(frame, recall);
        let used = prompts.into_iter().chain(recent.into_iter().flatten());
        let used: Vec<usize> = used.map(|past| past.frame).collect();
        self.0.retain(|past| used.contains(&past.frame));
        for past in self.0.iter_mut().filter(|past| past.is_prompt()) {
            for member in &mut past.members {
                member.is_prompted = true;
            }
        }
    }

    fn select(&self, frame: usize, Recall { rules, span }: Recall) -> Selection<'_> {
        let prompts = self.0.iter().filter(|past| past.is_prompt());
        let prompts: Vec<_> = prompts.take(rules.prompt_frames).collect();
        let earlier_by = |age: usize| {
            let past = self.0.iter().find(|past| past.frame + age == frame)?;
            prompts
                .iter()
                .all(|prompt| prompt.frame != past.frame)
                .then_some(past)
        };
        let (recent, pointers) = if rules.skips_unclear_frames {
            let clear = self
                .0
                .iter()
                .filter(|past| !past.is_prompt() && past.is_clear());
            let mut recent: Vec<_> = clear.take(span).map(Some).collect();
            if recent
                .first()
                .copied()
                .flatten()
                .is_none_or(|newest| newest.frame + 1 < frame)
            {
                recent.insert(0, earlier_by(1));
            }
            let all_but_the_oldest = recent.len() - 1;
            (recent, all_but_the_oldest)
        } else {
            (
                (1..=span.max(rules.recent_frames))
                    .map(earlier_by)
                    .collect(),
                span,
            )
        };
        Selection {
            prompts,
            recent,
            pointers,
        }
    }
}
