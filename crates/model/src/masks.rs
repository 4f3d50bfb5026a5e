//! Two models as one: the first finds boxes, and the second turns each into a mask.

use std::sync::{Arc, Mutex, PoisonError};

use lensing_graph::{Grid, Stages};
use lensing_media::Mask;
use lensing_weights::Checkpoint;
use rayon::prelude::*;

use crate::error::require;
use crate::locate::{Answer, Locate, Question, Task};
use crate::{
    Candidate, Clicks, Decoded, Detect, Detection, Instance, Listener, Model, NamedStages, Pending,
    Prepared, Preparer, Prompt, Receiver, Result, Search, SegmentByClick, SegmentByPhrase,
    Segmentation, Timing, Workload, timed,
};

/// A detector or a locator whose results have masks. It also segments by phrase, and by click.
pub struct WithMasks {
    finder: Box<dyn Model>,
    masker: Box<dyn Model>,
    /// Whether the finder is a detector, which scores its boxes.
    detects: bool,
}

/// An image as each of the two takes it.
struct Both {
    finder: Prepared,
    masker: Prepared,
}

/// Masks that the device has made and the host has yet to enlarge.
struct Drafts {
    masks: Vec<Candidate>,
    timing: Timing,
    width: u32,
    height: u32,
}

impl Drafts {
    fn enlarge(&mut self) -> Vec<Mask> {
        let enlarge = |mask: &Candidate| mask.enlarged(self.width, self.height);
        timed(&mut self.timing.postprocess, || {
            self.masks.par_iter().map(enlarge).collect()
        })
    }
}

impl WithMasks {
    /// `finder` must detect or locate, and `masker` must segment by click.
    pub fn new(mut finder: Box<dyn Model>, mut masker: Box<dyn Model>) -> Result<Self> {
        let detects = finder.locator().is_err();
        if detects {
            finder.detector()?;
        }
        masker.click_segmenter()?;
        Ok(Self {
            finder,
            masker,
            detects,
        })
    }

    fn draft(&mut self, image: &Prepared, boxes: impl Iterator<Item = [f32; 4]>) -> Result<Drafts> {
        let Decoded { masks, timing, .. } = self
            .masker
            .click_segmenter()?
            .decode_boxes(image, &Vec::from_iter(boxes))?;
        Ok(Drafts {
            masks,
            timing,
            width: image.width(),
            height: image.height(),
        })
    }

    /// The phrases share one run of the detector, but none takes a box from another.
    fn segment_by_detector(
        &mut self,
        image: &Both,
        prompts: &[Prompt],
        stages: Stages,
        receive: Receiver,
    ) -> Result<()> {
        let threshold_of = |prompt: &Prompt| prompt.threshold.unwrap_or(Search::DEFAULT_THRESHOLD);
        for (batch, prompts) in prompts.chunks(Search::MAX_PHRASES).enumerate() {
            let threshold = prompts.iter().map(threshold_of).fold(1.0, f32::min);
            let search = Search {
                threshold,
                are_classes: true,
                ..Search::new(prompts.iter().map(|it| &it.phrase))
            };
            let stages = if batch == 0 { stages } else { Stages::Skip };
            let found = self
                .finder
                .detector()?
                .detect(&image.finder, &search, stages)?
                .finish();
            // The run's time and stages go to the first phrase.
            let mut shared = (found.timing(), found.stages().to_vec());
            for (place, prompt) in prompts.iter().enumerate() {
                let boxes = found
                    .of_phrase(place)
                    .map(|(found, _)| (found.score(), found.box_xyxy()));
                let mut boxes: Vec<_> = boxes
                    .filter(|&(score, _)| score > threshold_of(prompt))
                    .collect();
                let omitted = keep_best(&mut boxes, prompt);
                let drafts =
                    self.draft(&image.masker, boxes.iter().map(|&(_, box_xyxy)| box_xyxy))?;
                let (timing, stages) = std::mem::take(&mut shared);
                let found = PhraseBoxes {
                    boxes,
                    drafts,
                    presence: found.best_scores()[place],
                    phrase_was_cut: found.phrases_cut()[place],
                    is_saturated: found.saturated()[place],
                    omitted,
                    timing,
                    stages,
                };
                if receive(found.pending(prompt)).is_break() {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// A locator gives no scores, so each mask's predicted IoU stands in.
    fn segment_by_locator(
        &mut self,
        image: &Both,
        prompt: &Prompt,
        stages: Stages,
    ) -> Result<Pending<Segmentation>> {
        let question = Question::new(Task::Detect, [&prompt.phrase]);
        let answer = self
            .finder
            .locator()?
            .answer(&image.finder, &question, stages)?
            .finish();
        let corners = || answer.boxes.iter().map(|found| found.box_xyxy);
        let mut drafts = self.draft(&image.masker, corners())?;
        let mut ranked: Vec<_> = std::mem::take(&mut drafts.masks)
            .into_iter()
            .zip(corners())
            .collect();
        ranked.sort_by(|(a, _), (b, _)| b.score.total_cmp(&a.score));
        let presence = ranked.first().map_or(0.0, |(mask, _)| mask.score);
        ranked
            .retain(|(mask, _)| mask.score > prompt.threshold.unwrap_or(self.default_threshold()));
        let omitted = keep_best(&mut ranked, prompt);
        let boxes = ranked
            .iter()
            .map(|(mask, box_xyxy)| (mask.score, *box_xyxy))
            .collect();
        drafts.masks = ranked.into_iter().map(|(mask, _)| mask).collect();
        let spent = answer.timing;
        let timing = Timing {
            preprocess: spent.preprocess,
            image: spent.image,
            prompt: spent.prefill + spent.passes,
            postprocess: spent.sampling,
        };
        let found = PhraseBoxes {
            boxes,
            drafts,
            presence,
            phrase_was_cut: false,
            is_saturated: false,
            omitted,
            timing,
            stages: answer.stages,
        };
        Ok(found.pending(prompt))
    }
}

/// Cuts `ranked` to the length that `prompt` allows, and says how many that dropped.
fn keep_best<T>(ranked: &mut Vec<T>, prompt: &Prompt) -> usize {
    ranked
        .drain(prompt.max_instances.min(ranked.len())..)
        .count()
}

/// One phrase's scores and boxes, best first, with a draft for each.
struct PhraseBoxes {
    boxes: Vec<(f32, [f32; 4])>,
    drafts: Drafts,
    presence: f32,
    phrase_was_cut: bool,
    is_saturated: bool,
    omitted: usize,
    timing: Timing,
    stages: NamedStages,
}

impl PhraseBoxes {
    fn pending(self, prompt: &Prompt) -> Pending<Segmentation> {
        let Self {
            boxes,
            mut drafts,
            presence,
            phrase_was_cut,
            is_saturated,
            omitted,
            mut timing,
            stages,
        } = self;
        let phrase = prompt.phrase.clone();
        Pending::new(move || {
            let masks = boxes.into_iter().zip(drafts.enlarge());
            let instances = masks
                .map(|((score, box_xyxy), mask)| Instance::new(score, box_xyxy, mask))
                .collect();
            timing += drafts.timing;
            Segmentation::new(&phrase, presence, instances, timing, stages)
                .with_cuts(phrase_was_cut, omitted)
        })
        .with_saturation(is_saturated)
    }
}

impl Model for WithMasks {
    fn workloads(&self) -> Result<Vec<Workload>> {
        Ok(self
            .finder
            .workloads()?
            .into_iter()
            .chain(self.masker.workloads()?)
            .collect())
    }

    fn warm_up(&mut self) -> Result<()> {
        self.finder.warm_up()?;
        self.masker.warm_up()
    }

    fn fingerprint(&self) -> String {
        Checkpoint::default()
            .fingerprint(&[self.finder.fingerprint(), self.masker.click_fingerprint()])
    }

    fn preparer(&self) -> Preparer {
        let finder = self.finder.preparer();
        let masker = self.masker.preparer();
        Preparer::growing(
            move |image| {
                Ok(Both {
                    finder: finder.prepare(image)?,
                    masker: masker.prepare(image)?,
                })
            },
            |both| both.finder.extra_bytes() + both.masker.extra_bytes(),
        )
    }

    fn input_size(&self) -> Option<Grid> {
        self.finder.input_size().or(self.masker.input_size())
    }

    fn set_listener(&mut self, listener: Listener) {
        let shared = Arc::new(Mutex::new(listener));
        for model in [&mut self.finder, &mut self.masker] {
            let shared = shared.clone();
            model.set_listener(Box::new(move |step, share| {
                shared.lock().unwrap_or_else(PoisonError::into_inner)(step, share);
            }));
        }
    }

    fn buffers(&self) -> Vec<(String, String)> {
        [self.finder.buffers(), self.masker.buffers()].concat()
    }

    fn phrase_segmenter(&mut self) -> Result<&mut dyn SegmentByPhrase> {
        Ok(self)
    }

    fn click_segmenter(&mut self) -> Result<&mut dyn SegmentByClick> {
        Ok(self)
    }

    fn detector(&mut self) -> Result<&mut dyn Detect> {
        self.finder.detector()?;
        Ok(self)
    }

    fn locator(&mut self) -> Result<&mut dyn Locate> {
        self.finder.locator()?;
        Ok(self)
    }
}

impl Detect for WithMasks {
    fn detect(
        &mut self,
        image: &Prepared,
        search: &Search,
        stages: Stages,
    ) -> Result<Pending<Detection>> {
        let image: &Both = image.input()?;
        let mut found = self
            .finder
            .detector()?
            .detect(&image.finder, search, stages)?
            .finish();
        let mut drafts = self.draft(
            &image.masker,
            found.boxes().iter().map(|found| found.box_xyxy()),
        )?;
        Ok(Pending::new(move || {
            found.masks = Some(drafts.enlarge());
            found.timing += drafts.timing;
            found
        }))
    }
}

impl Locate for WithMasks {
    /// A point is taken as a click.
    fn locate(
        &mut self,
        image: &Prepared,
        question: &Question,
        stages: Stages,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<Pending<Answer>>> {
        let image: &Both = image.input()?;
        let Some(answer) =
            self.finder
                .locator()?
                .locate(&image.finder, question, stages, is_wanted)?
        else {
            return Ok(None);
        };
        let mut answer = answer.finish();
        let mut drafts = self.draft(
            &image.masker,
            answer.boxes.iter().map(|found| found.box_xyxy),
        )?;
        if !answer.points.is_empty() {
            let clicks: Vec<_> = answer
                .points
                .iter()
                .map(|point| Clicks::new().at(point.xy))
                .collect();
            let decoded =
                self.masker
                    .click_segmenter()?
                    .decode(&image.masker, &clicks, Stages::Skip)?;
            drafts.masks.extend(decoded.masks);
            drafts.timing += decoded.timing;
        }
        Ok(Some(Pending::new(move || {
            let of_boxes = answer.boxes.iter_mut().map(|found| &mut found.mask);
            let places = of_boxes.chain(answer.points.iter_mut().map(|found| &mut found.mask));
            for (place, mask) in places.zip(drafts.enlarge()) {
                *place = Some(mask);
            }
            let spent = drafts.timing;
            answer.timing.masks = spent.preprocess + spent.image + spent.prompt + spent.postprocess;
            answer
        })))
    }
}

impl SegmentByPhrase for WithMasks {
    fn default_threshold(&self) -> f32 {
        if self.detects {
            Search::DEFAULT_THRESHOLD
        } else {
            0.0
        }
    }

    fn segment(
        &mut self,
        image: &Prepared,
        prompts: &[Prompt],
        stages: Stages,
        receive: Receiver,
    ) -> Result<()> {
        for prompt in prompts {
            prompt.check(image.width(), image.height())?;
            require(prompt.examples.is_empty(), "exemplars", || {
                "this model takes no example boxes; leave them out, or choose SAM 3".into()
            })?;
        }
        let image: &Both = image.input()?;
        if self.detects {
            return self.segment_by_detector(image, prompts, stages, receive);
        }
        for (place, prompt) in prompts.iter().enumerate() {
            let stages = if place == 0 { stages } else { Stages::Skip };
            if receive(self.segment_by_locator(image, prompt, stages)?).is_break() {
                break;
            }
        }
        Ok(())
    }
}

impl SegmentByClick for WithMasks {
    fn decode(&mut self, image: &Prepared, prompts: &[Clicks], stages: Stages) -> Result<Decoded> {
        self.masker
            .click_segmenter()?
            .decode(&image.input::<Both>()?.masker, prompts, stages)
    }
}
