//! Answers prompts: runs the network's captures, remembers what can be used again, and chooses the instances.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lensing_graph::{Backend, Capture, Graph, Input, Matrix, Outputs, Plan, Recent, Stages};
use lensing_imaging::Image;

use crate::inputs::{self, PromptInputs};
use crate::network::{Network, Pass};
use crate::parts::Contents;
use crate::{Config, Error, Parts, Pending, Prepared, Preparer, Prompt, Result, Segmentation, Timing, Tokenizer};

/// How many masks one run of a mask capture gives. Only those cross the bus, so few instances get a small one.
const MASK_CAPACITIES: [usize; 3] = [4, 16, 64];
/// What a phrase with few instances takes.
const USUAL_PASSES: [Pass; 4] =
    [Pass::Image, Pass::Text, Pass::Prompt { examples: 0 }, Pass::Masks { capacity: MASK_CAPACITIES[0] }];
const REMEMBERED_PHRASES: usize = 256;
/// Enough for the text, image and mask captures, and for several numbers of example boxes.
const REMEMBERED_CAPTURES: usize = 12;

type Listener = Box<dyn FnMut(&str, f32) + Send>;

/// A SAM 3 on a backend.
pub struct Segmenter {
    runner: Runner,
    tokenizer: Tokenizer,
    /// Text features by token ids.
    phrases: Recent<Vec<u32>, Matrix>,
    /// The resized image whose features are in the network's states.
    encoded: Option<Image>,
    /// The last image that [`Segmenter::segment`] was given.
    prepared: Option<(Image, Prepared)>,
    preparer: Preparer,
    contents: Contents,
}

impl Segmenter {
    /// Checks every tensor's name and shape. The values are read when a prompt first needs them.
    pub fn new(parts: Parts, backend: Arc<dyn Backend>) -> Result<Self> {
        use lensing_graph::Error::{MisshapenTensor, MissingTensor};
        let Parts { config, tokenizer, weights, layout, contents } = parts;
        let (preparer, network) = (Preparer::new(config.clone()), Network::new(config, weights));
        for pass in [Pass::Image, Pass::Text, Pass::Prompt { examples: 1 }] {
            network.graph(pass).map_err(|mut error| {
                if let MissingTensor { name } | MisshapenTensor { name, .. } = &mut error {
                    *name = layout.spell(name);
                }
                error
            })?;
        }
        let (tokens, known) = (tokenizer.vocabulary_size(), network.config().text.vocab_size);
        if tokens > known {
            return Err(Error::Model(format!(
                "the tokenizer has {tokens} tokens and the model only {known}; put its tokenizer.json beside the weights"
            )));
        }
        let runner =
            Runner { network, backend, captures: Recent::new(REMEMBERED_CAPTURES), listener: Box::new(|_, _| ()) };
        Ok(Self {
            runner,
            tokenizer,
            phrases: Recent::new(REMEMBERED_PHRASES),
            encoded: None,
            prepared: None,
            preparer,
            contents,
        })
    }

    /// The model's sizes.
    pub fn config(&self) -> &Config {
        self.runner.network.config()
    }

    /// A hash of the weights, the config and the tokenizer. It reads all the weights.
    pub fn fingerprint(&self) -> String {
        self.contents.fingerprint()
    }

    /// What makes images ready for [`Segmenter::run`].
    pub fn preparer(&self) -> Preparer {
        self.preparer.clone()
    }

    /// Brings the weights to the device now, so that no prompt has to wait for that.
    pub fn warm_up(&mut self) -> Result<()> {
        Ok(USUAL_PASSES.into_iter().try_for_each(|pass| self.runner.capture(pass, Stages::Skip).map(drop))?)
    }

    /// The plan of each pass for a phrase with few instances.
    pub fn plans(&self) -> Result<Vec<(String, Plan)>> {
        let Runner { network, backend, .. } = &self.runner;
        let plan = |pass: Pass| Ok((pass.to_string(), backend.capture(&network.graph(pass)?, Stages::Skip)?.plan()));
        USUAL_PASSES.into_iter().map(plan).collect()
    }

    /// The graphs that a phrase with ten instances runs, by name and in order.
    pub fn graphs(&self) -> Result<Vec<(String, Graph)>> {
        let [image, text, prompt, _] = USUAL_PASSES;
        let passes = [image, text, prompt, Pass::Masks { capacity: MASK_CAPACITIES[1] }];
        passes.into_iter().map(|pass| Ok((pass.to_string(), self.runner.network.graph(pass)?))).collect()
    }

    /// The name and the [`hash`](Plan::hash) of each capture that it holds, the last used last.
    pub fn buffers(&self) -> Vec<(String, String)> {
        let hashes = self.runner.captures.iter().map(|((pass, _), capture)| (pass.to_string(), capture.plan().hash));
        hashes.filter(|(_, hash)| !hash.is_empty()).collect()
    }

    /// Has `listener` told which step is under way, and what share of it is done.
    pub fn on_progress(&mut self, listener: impl FnMut(&str, f32) + Send + 'static) {
        self.runner.listener = Box::new(listener);
    }

    /// Finds what `prompt` asks for in `image`.
    pub fn segment(&mut self, image: &Image, prompt: &Prompt, stages: Stages) -> Result<Segmentation> {
        prompt.check(image)?;
        let known = self.prepared.take().filter(|(known, _)| known == image).map(|(_, prepared)| prepared);
        let is_new = known.is_none();
        let prepared = known.unwrap_or_else(|| self.preparer.prepare(image));
        self.prepared = Some((image.clone(), prepared.clone()));
        let mut found = self.run(&prepared, prompt, stages)?.finish();
        if is_new {
            found.timing.preprocess += prepared.spent();
        }
        Ok(found)
    }

    /// The part of [`Segmenter::segment`] that needs the device.
    pub fn run(&mut self, image: &Prepared, prompt: &Prompt, stages: Stages) -> Result<Pending> {
        prompt.check_for_size(image.width(), image.height())?;
        let mut timing = Timing::default();
        let mut kept = self.encode_image(image, stages, &mut timing)?;
        let (tokens, inputs) = timed(&mut timing.preprocess, || {
            let tokens = self.tokenizer.encode(&prompt.phrase, self.config().text.max_position_embeddings);
            let inputs = PromptInputs::new(&tokens.ids, &prompt.examples, image, self.config());
            (tokens, inputs)
        });
        let text = self.phrases.get_or_make(tokens.ids.clone(), || {
            self.runner.run(Pass::Text, Stages::Skip, &[Input::Indices(&tokens.ids)], &mut timing.prompt)?.take("text")
        })?;
        let pass = Pass::Prompt { examples: prompt.examples.len() };
        let mut outputs = self.runner.run(pass, stages, &inputs.with(text), &mut timing.prompt)?;
        if stages == Stages::Keep {
            kept.push(("text".into(), text.clone()));
            kept.extend(outputs.clone());
        }

        let (logits, boxes) = (outputs.take("class_logits")?, outputs.take("boxes_cxcywh")?);
        let presence = sigmoid(outputs.take("presence_logit")?.values()[0]);
        let scores: Vec<f32> = logits.values().iter().map(|&logit| sigmoid(logit) * presence).collect();
        if !scores.iter().chain(boxes.values()).all(|value| value.is_finite()) {
            return Err(Error::Model("the model's scores or boxes are not numbers; check its weights for NaN".into()));
        }
        let chosen = choose(&scores, prompt);
        let logits = self.mask_logits(&chosen, &mut timing.prompt)?;
        let score_and_box = |&query: &u32| (scores[query as usize], corners(boxes.row(query as usize), image));
        let (phrase, phrase_was_cut) = (prompt.phrase.clone(), tokens.cut);
        Ok(Pending {
            answer: Segmentation { phrase, phrase_was_cut, presence, instances: Vec::new(), timing, stages: kept },
            chosen: chosen.iter().map(score_and_box).collect(),
            logits,
            mask_columns: self.runner.network.mask_grid().width,
            width: image.width(),
            height: image.height(),
        })
    }

    /// Brings the features of `image` into the network's states, and returns the stages that are kept.
    fn encode_image(&mut self, image: &Prepared, stages: Stages, timing: &mut Timing) -> Result<Vec<(String, Matrix)>> {
        if stages == Stages::Skip && self.encoded.as_ref() == Some(&image.resized) {
            return Ok(Vec::new());
        }
        // A run that fails may leave the states half written.
        self.encoded = None;
        let outputs =
            self.runner.run(Pass::Image, stages, &[Input::Values(&image.patches.values)], &mut timing.image)?;
        self.encoded = Some(image.resized.clone());
        let pixels = (stages == Stages::Keep).then(|| ("pixels".into(), inputs::pixels(&image.resized)));
        Ok(pixels.into_iter().chain(outputs).collect())
    }

    /// The logits of the masks of `queries` from the last prompt, a batch at a time.
    fn mask_logits(&mut self, queries: &[u32], spent: &mut Duration) -> lensing_graph::Result<Vec<Matrix>> {
        let [.., most] = MASK_CAPACITIES;
        let run = |batch: &[u32]| {
            let capacity = MASK_CAPACITIES.into_iter().find(|&capacity| capacity >= batch.len()).unwrap_or(most);
            let mut rows = batch.to_vec();
            rows.resize(capacity, 0);
            self.runner
                .run(Pass::Masks { capacity }, Stages::Skip, &[Input::Indices(&rows)], spent)?
                .take("mask_logits")
        };
        queries.chunks(most).map(run).collect()
    }
}

/// Runs the network's passes, capturing each when it is first needed.
struct Runner {
    network: Network,
    backend: Arc<dyn Backend>,
    captures: Recent<(Pass, Stages), Box<dyn Capture>>,
    listener: Listener,
}

impl Runner {
    /// The capture of `pass`, and the listener, since both are borrowed from here.
    fn capture(&mut self, pass: Pass, stages: Stages) -> lensing_graph::Result<(&mut Box<dyn Capture>, &mut Listener)> {
        let capture = self.captures.get_or_make((pass, stages), || {
            (self.listener)(&format!("loading the {pass}"), 0.0);
            self.backend.capture(&self.network.graph(pass)?, stages)
        })?;
        Ok((capture, &mut self.listener))
    }

    fn run(
        &mut self,
        pass: Pass,
        stages: Stages,
        inputs: &[Input],
        spent: &mut Duration,
    ) -> lensing_graph::Result<Outputs> {
        let (capture, listener) = self.capture(pass, stages)?;
        let step = format!("running the {pass}");
        timed(spent, || capture.run(inputs, &mut |share| listener(&step, share)))
    }
}

fn timed<T>(spent: &mut Duration, work: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let result = work();
    *spent += start.elapsed();
    result
}

fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The queries that `prompt` keeps, best first.
fn choose(scores: &[f32], prompt: &Prompt) -> Vec<u32> {
    let mut queries: Vec<usize> = (0..scores.len()).filter(|&query| scores[query] > prompt.threshold).collect();
    queries.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    queries.into_iter().take(prompt.max_instances).map(|query| query as u32).collect()
}

/// A box's edges in pixels, from its centre and size as shares of the image.
fn corners(cxcywh: &[f32], image: &Prepared) -> [f32; 4] {
    let sides = [image.width() as f32, image.height() as f32];
    [(0, -0.5), (1, -0.5), (0, 0.5), (1, 0.5)]
        .map(|(axis, half)| (cxcywh[axis] + half * cxcywh[axis + 2]) * sides[axis])
}
