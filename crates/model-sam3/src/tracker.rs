//! SAM 3 as a tracker: its detector, and the networks that it shares with SAM 2 behind a neck of their own.

use lensing_graph::{Config as Json, Input, Matrix, Shape, Stages};
use lensing_model::track::{Association, Detected, EncodedFrame, Enlargement, Rules, Track};
use lensing_model::{Prepared, Prompt, Result, Timing, Workload};
use lensing_model_sam2::{Frame, Head, Tracker};

use crate::inputs;
use crate::network::Pass;
use crate::phrases::{mask_capacity, passes};
use crate::prepared::ImageInput;
use crate::segmenter::Sam3;

const MAX_POINTS: usize = 16;
/// So many frames are held in memory at most.
const MAX_DELAY: usize = 256;

/// The tracker around `head`, and Meta's rules for it. `json` is the whole config.
pub fn load(json: &Json, head: &Head) -> lensing_graph::Result<(Tracker, Rules)> {
    let tracker = Tracker::load(&json.at("tracker_config"), head)?;
    let association: Association = json.whole()?;
    if association.hotstart_delay > MAX_DELAY {
        return Err(json.refuse("hotstart_delay", format!("it must be at most {MAX_DELAY}")));
    }
    let rules = Rules {
        skips_unclear_frames: true,
        corrects_with_bank: false,
        max_points: MAX_POINTS,
        association: Some(association),
        ..tracker.rules()
    };
    Ok((tracker, rules))
}

impl Track for Sam3 {
    fn rules(&self) -> &Rules {
        &self.session.network.tracker().1
    }

    fn detect(
        &mut self,
        frame: &Prepared,
        phrase: &str,
        threshold: f32,
        timing: &mut Timing,
    ) -> Result<Vec<Detected>> {
        let found = self.scored_logits(frame, &Prompt::new(phrase), threshold, timing)?;
        let grid = self.session.network.mask_grid();
        let detected = |(score, logits)| Detected {
            score,
            logits: Matrix::new(Shape::new(grid.height, grid.width), logits),
        };
        Ok(found.into_iter().map(detected).collect())
    }

    fn encode<'a>(
        &'a mut self,
        image: &'a Prepared,
        stages: Stages,
    ) -> Result<Box<dyn EncodedFrame + 'a>> {
        let mut timing = image.timing();
        let input: &ImageInput = image.input()?;
        self.encode_image(input, Stages::Skip, &mut timing)?;
        let mut kept = self.encode_for_clicks(stages, &mut timing)?;
        if stages == Stages::Keep {
            kept.insert(0, ("pixels".into(), inputs::pixels(&input.resized)));
        }
        Ok(Box::new(Frame {
            tracker: self.session.network.tracker().0.clone(),
            image,
            replay: |pass, stages, inputs: &[Input], spent: &mut _| {
                self.session.run(Pass::Track(pass), stages, inputs, spent)
            },
            timing,
            stages: kept,
            is_opened: false,
        }))
    }

    /// For one phrase, which finds each of the objects.
    fn frame_workloads(&self, objects: usize) -> Result<Vec<(Workload, usize)>> {
        let (tracker, rules) = self.session.network.tracker();
        let capacity = mask_capacity(self.config(), objects);
        let [.., detector, masks] = passes(capacity);
        let shared = [
            (Pass::Image, 1),
            (detector, 1),
            (masks, 1),
            (Pass::ClickNeck, 1),
        ];
        let own = tracker
            .passes(objects, rules.prompt_frames, Enlargement::Direct)
            .into_iter();
        let own = own.map(|(pass, runs)| (Pass::Track(pass), runs));
        Ok(self
            .session
            .frame_workloads(shared.into_iter().chain(own))?)
    }
}
