//! One video's session: what is followed, and all that is remembered of it.

use lensing_graph::{Matrix, Shape, Stages};
use lensing_model::track::{Rules, Track};
use lensing_model::{Clicks, Error, Phrases, Prepared, Result, Timing};

use crate::clicked::Clicked;
use crate::history::Recall;
use crate::phrases::Concepts;
use crate::{HoldBack, Step};

/// What to follow through a video.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
#[must_use]
pub struct Targets {
    /// Every instance of each is followed. Without any, the objects are those that clicks mark.
    pub phrases: Vec<String>,
    /// The video's length, if it is known. It matters only below 16 frames, where the models' own code has other banks.
    pub frames: Option<usize>,
}

impl Targets {
    /// The objects that will be clicked.
    pub fn clicked() -> Self {
        Self::default()
    }

    /// Every instance of each of `phrases`.
    pub fn phrases(phrases: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            phrases: phrases.into_iter().map(Into::into).collect(),
            frames: None,
        }
    }

    /// Refuses an empty phrase, and too many.
    pub fn check(&self) -> Result<()> {
        let count = self.phrases.len();
        if count > Tracking::MAX_OBJECTS {
            let problem = format!(
                "there are {count} phrases; give at most {}",
                Tracking::MAX_OBJECTS
            );
            return Err(Error::input(problem).in_field("prompts"));
        }
        let phrases = Phrases {
            prompts: self.phrases.clone(),
            ..Phrases::default()
        };
        if count > 0 { phrases.check() } else { Ok(()) }
    }
}

/// Clicks on one frame. They start an object, or correct the one that has this id already.
#[derive(Clone, Debug, PartialEq)]
pub struct ObjectPrompt {
    /// Any number.
    pub id: u32,
    /// A correction may have negative clicks alone.
    pub clicks: Clicks,
}

impl ObjectPrompt {
    /// Refuses clicks that lie outside a frame of `width` by `height`, or that leave nothing to go by.
    pub fn check(&self, width: u32, height: u32, is_correction: bool) -> Result<()> {
        let mut clicks = self.clicks.clone();
        if is_correction && !clicks.points.is_empty() {
            // The tracked mask will mark the object.
            clicks.earlier_logits = Some(Matrix::new(Shape::new(1, 1), vec![0.0]));
        }
        let named = |error: Error| Error::input(format!("object {}: {error}", self.id));
        clicks
            .check(width, height)
            .map_err(|error| named(error).in_field("objects"))
    }
}

enum Followed {
    Clicked(Clicked),
    Concepts(Concepts),
}

/// A video under way. It takes the frames in turn, and its memory does not grow with their number.
///
/// Its memories are on the device of the model that began it, and last until it is dropped.
pub struct Tracking {
    followed: Followed,
    rules: Rules,
    span: usize,
    frames_done: usize,
    size: Option<[u32; 2]>,
    /// Whether a frame failed halfway, which leaves the objects at different times.
    has_failed: bool,
}

impl Tracking {
    /// The most objects that are followed at once.
    pub const MAX_OBJECTS: usize = 64;

    /// Begins a video.
    pub fn new(model: &dyn Track, targets: &Targets) -> Result<Self> {
        targets.check()?;
        let rules = model.rules().clone();
        let followed = match (&targets.phrases[..], &rules.association) {
            ([], _) => Followed::Clicked(Clicked::default()),
            (_, None) => return Err(Rules::no_detector().in_field("prompts")),
            (phrases, Some(association)) => {
                Followed::Concepts(Concepts::new(phrases, association.clone()))
            }
        };
        let frames = targets
            .frames
            .unwrap_or(usize::MAX)
            .min(rules.pointer_frames);
        Ok(Self {
            followed,
            rules,
            span: frames.saturating_sub(1),
            frames_done: 0,
            size: None,
            has_failed: false,
        })
    }

    /// The queue that makes this video's results those of the model's own code. It holds back only a phrase's.
    pub fn hold_back(&self) -> HoldBack {
        match &self.followed {
            Followed::Clicked(_) => HoldBack::default(),
            Followed::Concepts(concepts) => concepts.hold_back(),
        }
    }

    /// How many frames it has taken.
    pub fn frames_done(&self) -> usize {
        self.frames_done
    }

    /// The ids that are being followed, in view or not.
    pub fn ids(&self) -> Vec<u32> {
        match &self.followed {
            Followed::Clicked(objects) => objects.ids().collect(),
            Followed::Concepts(concepts) => concepts.ids().collect(),
        }
    }

    /// Stops following an object, and frees its bank. If a phrase finds it again, it gets a new id.
    pub fn forget(&mut self, id: u32) {
        match &mut self.followed {
            Followed::Clicked(objects) => objects.forget(id),
            Followed::Concepts(concepts) => concepts.forget(id),
        }
    }

    /// Takes the next frame, and any `prompts` on it. If they or the frame are refused, nothing has changed.
    ///
    /// The encoder's `stages` are kept only where the first object starts.
    pub fn advance(
        &mut self,
        model: &mut dyn Track,
        image: &Prepared,
        prompts: &[ObjectPrompt],
        stages: Stages,
    ) -> Result<Step> {
        let size = [image.width(), image.height()];
        self.check(size, prompts)?;
        let mut step = Step {
            frame: self.frames_done,
            size,
            found: Vec::new(),
            removed: Vec::new(),
            unconfirmed: Vec::new(),
            omitted: 0,
            timing: Timing::default(),
            stages: Vec::new(),
        };
        let is_empty = self.ids().is_empty();
        let encoder_stages = if is_empty { stages } else { Stages::Skip };
        let recall = Recall {
            rules: &self.rules,
            span: self.span,
        };
        let detections = match &self.followed {
            Followed::Clicked(_) => Vec::new(),
            Followed::Concepts(concepts) => concepts.detect(model, image, &mut step.timing)?,
        };
        if !(is_empty && prompts.is_empty() && detections.iter().all(Vec::is_empty)) {
            let mut networks = model.encode(image, encoder_stages)?;
            self.has_failed = true;
            match &mut self.followed {
                Followed::Clicked(objects) => {
                    step.found =
                        objects.advance(&mut *networks, step.frame, recall, prompts, stages)?;
                }
                Followed::Concepts(concepts) => {
                    concepts.advance(&mut *networks, recall, &detections, stages, &mut step)?;
                }
            }
            self.has_failed = false;
            let (timing, kept) = networks.finish();
            step.timing += timing;
            step.stages = kept;
        }
        self.frames_done += 1;
        self.size = Some(size);
        Ok(step)
    }

    fn check(&self, [width, height]: [u32; 2], prompts: &[ObjectPrompt]) -> Result<()> {
        let refuse = |field: &str, problem: String| Err(Error::input(problem).in_field(field));
        if self.has_failed {
            return Err(Error::input(
                "an earlier frame of this video failed; begin it again",
            ));
        }
        if let Some([first_width, first_height]) = self.size.filter(|&size| size != [width, height])
        {
            let problem = format!(
                "frame {} is {width}x{height}, and the first was {first_width}x{first_height}; give frames of one size",
                self.frames_done
            );
            return refuse("image", problem);
        }
        if matches!(self.followed, Followed::Concepts(_)) && !prompts.is_empty() {
            return refuse(
                "objects",
                "this video is tracked by phrase, and takes no clicks".into(),
            );
        }
        let known = self.ids();
        let count = known.len()
            + prompts
                .iter()
                .filter(|prompt| !known.contains(&prompt.id))
                .count();
        if count > Self::MAX_OBJECTS {
            let problem = format!(
                "there are {count} objects; follow at most {} at once",
                Self::MAX_OBJECTS
            );
            return refuse("objects", problem);
        }
        for (place, prompt) in prompts.iter().enumerate() {
            if prompts[..place]
                .iter()
                .any(|earlier| earlier.id == prompt.id)
            {
                let problem = format!(
                    "the id {} is repeated on one frame; give its clicks together",
                    prompt.id
                );
                return refuse("objects", problem);
            }
            prompt.check(width, height, known.contains(&prompt.id))?;
        }
        Ok(())
    }
}
