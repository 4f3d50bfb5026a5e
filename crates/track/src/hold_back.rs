//! Holding frames back until it is known which of their objects were mistakes.

use std::collections::VecDeque;

use crate::Step;

/// The frames that later ones may still change. It is apart from [`Tracking`](crate::Tracking), so that they can be
/// had while a device is busy or after it has failed. The default holds nothing back.
#[derive(Default)]
pub struct HoldBack {
    held: VecDeque<Step>,
    /// A frame leaves once so many are held.
    frames: usize,
    /// A frame shows the objects that are confirmed this many frames later.
    confirmation: usize,
}

impl HoldBack {
    pub(crate) fn new(frames: usize, confirmation: usize) -> Self {
        Self {
            held: VecDeque::new(),
            frames,
            confirmation,
        }
    }

    /// Takes the next frame, and gives the oldest if that is final.
    pub fn push(&mut self, step: Step) -> Option<Step> {
        let removed = step.removed.clone();
        self.held.push_back(step);
        for step in &mut self.held {
            step.found.retain(|found| !removed.contains(&found.id));
        }
        if self.held.len() < self.frames {
            return None;
        }
        self.pop()
    }

    /// The oldest frame as it stands, for when no more will come.
    pub fn pop(&mut self) -> Option<Step> {
        let later = self.held.get(self.confirmation).or(self.held.back())?;
        let hidden = later.unconfirmed.clone();
        let mut step = self.held.pop_front()?;
        step.unconfirmed = hidden;
        Some(step)
    }
}
