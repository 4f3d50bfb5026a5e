//! SAM 3 as a model: its tasks, and what it remembers of the last image and of earlier phrases.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lensing_graph::{Backend, Grid, Input, Matrix, Stages, Weights};
use lensing_media::Image;
use lensing_model::track::Track;
use lensing_model::{
    BuiltIn, Clicks, Decoded, Error, Instance, Listener, Model, NamedStages, Prepared, Preparer,
    Prompt, Receiver, Result, SegmentByClick, SegmentByPhrase, Session, Timing, Workload,
};
use lensing_model_sam2::{Batch, Replay};
use lensing_weights::Checkpoint;
use lru::LruCache;
use rayon::prelude::*;

use crate::layout::Layout;
use crate::network::{ClickBranch, Graphs, Pass};
use crate::parts::Contents;
use crate::prepared::{self, ImageInput};
use crate::{Config, Parts, Tokenizer, inputs, phrases, tracker};

const CACHED_PHRASES: NonZeroUsize = NonZeroUsize::new(256).unwrap();
/// Enough for every size of batch and of mask head, for clicks and tracking, and for several numbers of example boxes.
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
    pub(crate) tokenizer: Tokenizer,
    /// Text features by token ids.
    pub(crate) phrases: LruCache<Vec<u32>, Matrix>,
    /// Whether [`Pass::Constants`] has run.
    has_constants: bool,
    /// The geometry encoder's result for the encoded image, without example boxes.
    pub(crate) plain_geometry: Option<Matrix>,
    /// The resized image whose features are in the network's states.
    encoded: Option<Image>,
    /// Whether the click head has that image's features too.
    is_ready_for_clicks: bool,
    /// Why it takes no clicks, if it takes none.
    click_refusal: Option<String>,
    preparer: Preparer,
    contents: Contents,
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
            has_constants: false,
            plain_geometry: None,
            encoded: None,
            is_ready_for_clicks: false,
            click_refusal,
            preparer,
            contents,
        })
    }

    pub(crate) fn config(&self) -> &Config {
        self.session.network.config()
    }

    /// This is part of loading, so its time counts for no request.
    fn run_constant_layers(&mut self) -> Result<()> {
        if !self.has_constants {
            let mut spent = Duration::ZERO;
            self.session
                .run(Pass::Constants, Stages::Skip, &[], &mut spent)?;
            self.has_constants = true;
        }
        Ok(())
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
        self.run_constant_layers()?;
        let mut outputs = self.session.run(
            Pass::Image,
            stages,
            &[Input::Values(&image.patches)],
            &mut timing.image,
        )?;
        self.plain_geometry = Some(outputs.take("geometry")?);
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
}

impl Model for Sam3 {
    fn workloads(&self) -> Result<Vec<Workload>> {
        let once = self.phrase_workloads(1, 1)?.into_iter();
        Ok(once.map(|(workload, _)| workload).collect())
    }

    fn phrase_workloads(&self, count: usize, with_masks: usize) -> Result<Vec<(Workload, usize)>> {
        let runs = phrases::typical_runs(self.config(), count, with_masks);
        let passes = runs.iter().map(|&(pass, role, _)| (pass, role));
        let workloads = self.session.workloads(passes)?.into_iter();
        Ok(workloads.zip(runs.iter().map(|run| run.2)).collect())
    }

    fn warm_up(&mut self) -> Result<()> {
        let capacity = phrases::mask_capacity(self.config(), 1);
        self.session.warm_up(phrases::passes(capacity))?;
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
        self.answer_all(image, prompts, stages, receive)
    }
}

/// The queries that score above `threshold`, best first.
pub(crate) fn ranked(scores: &[f32], threshold: f32) -> Vec<u32> {
    let mut queries: Vec<usize> = (0..scores.len())
        .filter(|&query| scores[query] > threshold)
        .collect();
    queries.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    queries.into_iter().map(|query| query as u32).collect()
}

/// Enlarges each mask. `logits` have a column for each of `chosen`, and may have columns to spare.
pub(crate) fn instances(
    chosen: &[(f32, [f32; 4])],
    logits: &Matrix,
    mask_width: usize,
    (width, height): (u32, u32),
) -> Vec<Instance> {
    let instance = |(column, &(score, box_xyxy)): (usize, &(f32, [f32; 4]))| {
        let logits: Vec<f32> = logits.values()[column..]
            .iter()
            .step_by(logits.shape().cols)
            .copied()
            .collect();
        Instance::new(
            score,
            box_xyxy,
            lensing_media::mask_from_logits(&logits, mask_width, width, height),
        )
    };
    chosen.par_iter().enumerate().map(instance).collect()
}
