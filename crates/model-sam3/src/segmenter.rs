//! Answers prompts: runs the network's captures, remembers what can be used again, and chooses the instances.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lensing_graph::{Backend, Grid, Input, Matrix, Outputs, Stages, Weights};
use lensing_media::Image;
use lensing_model::track::Track;
use lensing_model::{
    BuiltIn, Clicks, Decoded, Error, Instance, Listener, Model, NamedStages, Pending, Prepared,
    Preparer, Prompt, Receiver, Result, Role, SegmentByClick, SegmentByPhrase, Segmentation,
    Session, Timing, Workload, box_in_pixels, saturates, sigmoid, timed,
};
use lensing_model_sam2::{Batch, Replay};
use lensing_weights::Checkpoint;
use lru::LruCache;
use rayon::prelude::*;

use crate::inputs::{self, PromptInputs};
use crate::layout::Layout;
use crate::network::{ClickBranch, Graphs, Pass};
use crate::parts::Contents;
use crate::prepared::{self, ImageInput};
use crate::{Config, Parts, Tokenizer, tokenizer, tracker};

/// How many masks one run of a mask capture gives. Only those cross the bus, so few instances get a small one.
const MASK_CAPACITIES: [usize; 3] = [4, 16, 64];
const CACHED_PHRASES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Enough for the text, image, mask, click and tracking captures, and for several numbers of example boxes.
const CACHED_CAPTURES: usize = 32;

/// The small SAM 3 that knows drawn street scenes, and the full-size network with generated weights.
pub const BUILT_IN: &[BuiltIn] = &[
    BuiltIn {
        name: "mini",
        load: |backend| Ok(Box::new(Sam3::new(Parts::mini()?, backend)?)),
        checkpoint: || Ok(Parts::mini_checkpoint()?),
    },
    BuiltIn {
        name: "synthetic",
        load: |backend| Ok(Box::new(Sam3::new(Parts::synthetic()?, backend)?)),
        checkpoint: || Ok(Checkpoint::default()),
    },
];

/// A SAM 3 on a backend.
pub struct Sam3 {
    pub(crate) session: Session<Graphs>,
    tokenizer: Tokenizer,
    /// Text features by token ids.
    phrases: LruCache<Vec<u32>, Matrix>,
    /// The resized image whose features are in the network's states.
    encoded: Option<Image>,
    /// Whether the click head has that image's features too.
    is_ready_for_clicks: bool,
    /// Why it takes no clicks, if it takes none.
    click_refusal: Option<String>,
    preparer: Preparer,
    contents: Contents,
}

/// What the detector makes of one prompt.
pub(crate) struct Queries {
    /// One for each query.
    pub scores: Vec<f32>,
    presence: f32,
    /// Its other results.
    outputs: Outputs,
    phrase_was_cut: bool,
    stages: NamedStages,
}

/// The mask capture that a run for so many `masks` takes.
pub(crate) fn mask_capacity(masks: usize) -> usize {
    let [.., max_capacity] = MASK_CAPACITIES;
    let fitting = MASK_CAPACITIES
        .into_iter()
        .find(|&capacity| capacity >= masks);
    fitting.unwrap_or(max_capacity)
}

impl Sam3 {
    /// The values of the weights are read when a prompt first needs them.
    pub fn new(parts: Parts, backend: Arc<dyn Backend>) -> Result<Self> {
        let Parts {
            config,
            tokenizer,
            weights,
            layout,
            contents,
        } = parts;
        let clicks = click_branch(&config, &contents, &weights, layout);
        let click_refusal = clicks.as_ref().err().cloned();
        let preparer = prepared::preparer(config.clone());
        let network = Graphs::new(config, weights, clicks.ok());
        let tokens = tokenizer.vocabulary_size();
        let known = network.config().text.vocab_size;
        if tokens > known {
            return Err(Error::model(format!(
                "the tokenizer has {tokens} tokens and the model only {known}; put its tokenizer.json beside the weights"
            )));
        }
        let session = Session::new(network, backend, CACHED_CAPTURES);
        Ok(Self {
            session,
            tokenizer,
            phrases: LruCache::new(CACHED_PHRASES),
            encoded: None,
            is_ready_for_clicks: false,
            click_refusal,
            preparer,
            contents,
        })
    }

    fn config(&self) -> &Config {
        self.session.network.config()
    }

    /// Runs the detector.
    pub(crate) fn query(
        &mut self,
        image: &Prepared,
        prompt: &Prompt,
        stages: Stages,
        timing: &mut Timing,
    ) -> Result<Queries> {
        prompt.check(image.width(), image.height())?;
        if tokenizer::clean(&prompt.phrase).is_empty() {
            let problem = "a phrase is empty once its HTML entities are read; name what to find";
            return Err(Error::input(problem).in_field("prompts"));
        }
        let mut kept = self.encode_image(image.input()?, stages, timing)?;
        let (tokens, inputs) = timed(&mut timing.preprocess, || {
            let tokens = self
                .tokenizer
                .encode(&prompt.phrase, self.config().text.max_position_embeddings);
            let inputs = PromptInputs::new(&tokens.ids, &prompt.examples, image, self.config());
            (tokens, inputs)
        });
        let text = self.phrases.try_get_or_insert(tokens.ids.clone(), || {
            let ids = [Input::Indices(&tokens.ids)];
            let mut outputs =
                self.session
                    .run(Pass::Text, Stages::Skip, &ids, &mut timing.prompt)?;
            outputs.take("text")
        })?;
        let pass = Pass::Prompt {
            examples: prompt.examples.len(),
        };
        let mut outputs = self
            .session
            .run(pass, stages, &inputs.with(text), &mut timing.prompt)?;
        if stages == Stages::Keep {
            kept.push(("text".into(), text.clone()));
            kept.extend(outputs.clone());
        }

        let logits = outputs.take("class_logits")?;
        let presence = sigmoid(outputs.take("presence_logit")?.values()[0]);
        let scores: Vec<f32> = logits
            .values()
            .iter()
            .map(|&logit| sigmoid(logit) * presence)
            .collect();
        Ok(Queries {
            scores,
            presence,
            outputs,
            phrase_was_cut: tokens.cut,
            stages: kept,
        })
    }

    fn answer(
        &mut self,
        image: &Prepared,
        prompt: &Prompt,
        stages: Stages,
    ) -> Result<Pending<Segmentation>> {
        let mut timing = image.timing();
        let Queries {
            scores,
            presence,
            mut outputs,
            phrase_was_cut,
            stages: kept,
        } = self.query(image, prompt, stages, &mut timing)?;
        let boxes = outputs.take("boxes_cxcywh")?;
        let threshold = prompt.threshold.unwrap_or(self.default_threshold());
        let is_saturated = saturates(scores.iter().copied(), scores.len());
        let mut chosen = ranked(&scores, threshold);
        let omitted = chosen.len().saturating_sub(prompt.max_instances);
        chosen.truncate(prompt.max_instances);
        let logits = self.mask_logits(&chosen, &mut timing.prompt)?;
        let score_and_box = |&query: &u32| {
            (
                scores[query as usize],
                box_in_pixels(boxes.row(query as usize), image),
            )
        };
        let chosen: Vec<_> = chosen.iter().map(score_and_box).collect();

        let phrase = prompt.phrase.clone();
        let columns = self.session.network.mask_grid().width;
        let size = (image.width(), image.height());
        Ok(Pending::new(move || {
            let instances = timed(&mut timing.postprocess, || {
                instances(&chosen, &logits, columns, size)
            });
            Segmentation::new(&phrase, presence, instances, timing, kept)
                .with_cuts(phrase_was_cut, omitted)
        })
        .with_saturation(is_saturated))
    }

    /// Brings the features of `image` into the network's states, and returns the stages that are kept.
    pub(crate) fn encode_image(
        &mut self,
        image: &ImageInput,
        stages: Stages,
        timing: &mut Timing,
    ) -> Result<NamedStages> {
        if stages == Stages::Skip && self.encoded.as_ref() == Some(&image.resized) {
            return Ok(Vec::new());
        }
        // A run that fails may leave the states half written.
        self.encoded = None;
        self.is_ready_for_clicks = false;
        let outputs = self.session.run(
            Pass::Image,
            stages,
            &[Input::Values(&image.patches)],
            &mut timing.image,
        )?;
        self.encoded = Some(image.resized.clone());
        let mut kept = Vec::new();
        if stages == Stages::Keep {
            kept.push(("pixels".into(), inputs::pixels(&image.resized)));
        }
        kept.extend(outputs);
        Ok(kept)
    }

    /// Runs the tracker's neck on the image that was encoded last, and returns the stages that are kept.
    pub(crate) fn encode_for_clicks(
        &mut self,
        stages: Stages,
        timing: &mut Timing,
    ) -> Result<NamedStages> {
        if self.is_ready_for_clicks && stages == Stages::Skip {
            return Ok(Vec::new());
        }
        self.is_ready_for_clicks = false;
        let outputs = self
            .session
            .run(Pass::ClickNeck, stages, &[], &mut timing.image)?;
        self.is_ready_for_clicks = true;
        Ok(outputs.into_iter().collect())
    }

    /// The logits of the masks of `queries` from the last prompt, a batch at a time. Instances are made of these,
    /// and not of the stage of that name, which does not pass through the states.
    pub fn mask_logits(
        &mut self,
        queries: &[u32],
        spent: &mut Duration,
    ) -> lensing_graph::Result<Vec<Matrix>> {
        let [.., max_capacity] = MASK_CAPACITIES;
        let run = |batch: &[u32]| {
            let capacity = mask_capacity(batch.len());
            let mut rows = batch.to_vec();
            rows.resize(capacity, 0);
            let pass = Pass::Masks { capacity };
            let inputs = [Input::Indices(&rows)];
            let mut outputs = self.session.run(pass, Stages::Skip, &inputs, spent)?;
            outputs.take("mask_logits")
        };
        queries.chunks(max_capacity).map(run).collect()
    }
}

/// The passes for a phrase whose instances fit a mask capture of `capacity`.
fn passes(capacity: usize) -> [Pass; 4] {
    [
        Pass::Image,
        Pass::Text,
        Pass::Prompt { examples: 0 },
        Pass::Masks { capacity },
    ]
}

impl Model for Sam3 {
    /// For a phrase with ten instances.
    fn workloads(&self) -> Result<Vec<Workload>> {
        let roles = [Role::Image, Role::Text, Role::Prompt, Role::Prompt];
        let passes = passes(MASK_CAPACITIES[1]);
        Ok(self.session.workloads(passes.into_iter().zip(roles))?)
    }

    fn warm_up(&mut self) -> Result<()> {
        self.session.warm_up(passes(MASK_CAPACITIES[0]))?;
        if self.click_refusal.is_none() {
            self.session
                .warm_up([Pass::ClickNeck, Pass::Clicks(Batch::CLICK)])?;
        }
        Ok(())
    }

    fn fingerprint(&self) -> String {
        self.contents.fingerprint()
    }

    fn click_fingerprint(&self) -> String {
        self.contents.click_fingerprint()
    }

    fn preparer(&self) -> Preparer {
        self.preparer.clone()
    }

    fn input_size(&self) -> Option<Grid> {
        Some(Grid::square(self.config().input_size()))
    }

    fn set_listener(&mut self, listener: Listener) {
        self.session.listener = listener;
    }

    fn buffers(&self) -> Vec<(String, String)> {
        self.session.buffers()
    }

    fn phrase_segmenter(&mut self) -> Result<&mut dyn SegmentByPhrase> {
        Ok(self)
    }

    fn click_segmenter(&mut self) -> Result<&mut dyn SegmentByClick> {
        match &self.click_refusal {
            Some(refusal) => Err(Error::input(refusal.clone())),
            None => Ok(self),
        }
    }

    fn tracker(&mut self) -> Result<&mut dyn Track> {
        self.click_segmenter()?;
        let network = &mut self.session.network;
        if network.tracker.is_none() {
            let loaded = tracker::load(&self.contents.json()?, &network.click_branch().head);
            let refusal = |error| Error::model(format!("this SAM 3 cannot track: {error}"));
            network.tracker = Some(loaded.map_err(refusal)?);
        }
        Ok(self)
    }
}

impl SegmentByClick for Sam3 {
    fn decode(&mut self, image: &Prepared, prompts: &[Clicks], stages: Stages) -> Result<Decoded> {
        let mut timing = image.timing();
        let mut kept = self.encode_image(image.input()?, stages, &mut timing)?;
        // The neck for clicks has levels of its own under these names.
        kept.retain(|(name, _)| !name.starts_with("fpn."));
        kept.extend(self.encode_for_clicks(stages, &mut timing)?);
        let head = self.session.network.click_branch().head.clone();
        let replay: Replay = &mut |batch, stages, inputs, spent| {
            self.session.run(Pass::Clicks(batch), stages, inputs, spent)
        };
        let mut decoded = head.decode(replay, image, prompts, stages, timing)?;
        decoded.stages.splice(..0, kept);
        Ok(decoded)
    }
}

/// The branch for clicks, or why there is none. Phrases need none of its tensors, so they work either way.
fn click_branch(
    config: &Config,
    contents: &Contents,
    weights: &Weights,
    layout: Layout,
) -> Result<ClickBranch, String> {
    if contents.is_sam_3_1 {
        return Err("this is SAM 3.1, whose tracker is another network that lensing does not have, so it can neither \
                    track nor take clicks; give it a phrase and an image, or choose SAM 3"
            .into());
    }
    if !weights.has("tracker_model") {
        return Err(
            "this SAM 3 has no click head and no tracker, since its checkpoint lacks SAM 3's tracker_model; segment \
                    by phrase, or choose a model that has one"
                .into(),
        );
    }
    contents
        .json()
        .and_then(|json| ClickBranch::load(&json, config, weights))
        .map_err(|mut error| {
            if let lensing_graph::Error::MissingTensor { name } = &mut error {
                *name = layout.spell(name);
            }
            format!("this SAM 3 cannot take clicks: {error}")
        })
}

impl SegmentByPhrase for Sam3 {
    fn default_threshold(&self) -> f32 {
        Prompt::DEFAULT_THRESHOLD
    }

    fn queries(&self) -> Option<usize> {
        Some(self.config().decoder.num_queries)
    }

    fn segment(
        &mut self,
        image: &Prepared,
        prompts: &[Prompt],
        stages: Stages,
        receive: Receiver,
    ) -> Result<()> {
        for (place, prompt) in prompts.iter().enumerate() {
            let stages = if place == 0 { stages } else { Stages::Skip };
            if receive(self.answer(image, prompt, stages)?).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// The queries that score above `threshold`, best first.
fn ranked(scores: &[f32], threshold: f32) -> Vec<u32> {
    let mut queries: Vec<usize> = (0..scores.len())
        .filter(|&query| scores[query] > threshold)
        .collect();
    queries.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    queries.into_iter().map(|query| query as u32).collect()
}

/// Enlarges each mask. `logits` have a column for each of `chosen`, and the last matrix may have columns to spare.
fn instances(
    chosen: &[(f32, [f32; 4])],
    logits: &[Matrix],
    mask_width: usize,
    (width, height): (u32, u32),
) -> Vec<Instance> {
    let columns = logits
        .iter()
        .flat_map(|batch| (0..batch.shape().cols).map(move |column| (batch, column)));
    let instance = |((batch, column), &(score, box_xyxy)): ((&Matrix, usize), &(f32, [f32; 4]))| {
        let logits: Vec<f32> = batch.values()[column..]
            .iter()
            .step_by(batch.shape().cols)
            .copied()
            .collect();
        Instance::new(
            score,
            box_xyxy,
            lensing_media::mask_from_logits(&logits, mask_width, width, height),
        )
    };
    columns
        .collect::<Vec<_>>()
        .into_par_iter()
        .zip(chosen)
        .map(instance)
        .collect()
}
