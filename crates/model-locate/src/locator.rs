//! Answers questions: the image through the vision tower, the prompt through the prefill, and then pass after pass.

use std::sync::Arc;

use lensing_graph::{Backend, Checkpoint, Input, Matrix, Plan, Shape, Stages};
use lensing_imaging::Image;

use crate::generation::Generation;
use crate::network::{Network, Sizes, Step, image_tokens};
use crate::prompt::{self, Template};
use crate::rows::Rows;
use crate::runner::{Runner, timed};
use crate::{Answer, Error, Parts, Prepared, Preparer, Question, Result, Timing, Tokenizer, TypicalRun, typical};

/// A LocateAnything on a backend.
pub struct Locator {
    runner: Runner,
    tokenizer: Tokenizer,
    template: Template,
    preparer: Preparer,
    /// Empty if the weights are generated.
    checkpoint: Checkpoint,
    /// The resized image that the vision tower saw last.
    encoded: Option<Image>,
}

impl Locator {
    /// Checks every tensor's name and shape. The values are read when a question first needs them.
    pub fn new(parts: Parts, backend: Arc<dyn Backend>) -> Result<Self> {
        let Parts { config, tokenizer, weights, checkpoint } = parts;
        let known = config.text.vocabulary;
        if let Some((id, _)) = tokenizer.tokens().pop_last().filter(|&(id, _)| id as usize >= known) {
            return Err(Error::Model(format!(
                "the tokenizer has a token {id} and the model only {known} tokens; use the model's own tokenizer files"
            )));
        }
        let (template, preparer) = (Template::new(&tokenizer)?, Preparer::new(&config));
        let runner = Runner::new(Network::new(config, weights)?, backend);
        Ok(Self { runner, tokenizer, template, preparer, checkpoint, encoded: None })
    }

    /// A hash of the weights, the config and the tokens. It reads all the weights.
    pub fn fingerprint(&self) -> String {
        let texts = [format!("{:?}", self.runner.network.config), format!("{:?}", self.tokenizer.tokens())];
        self.checkpoint.fingerprint(&texts)
    }

    /// What makes images ready for [`Locator::run`].
    pub fn preparer(&self) -> Preparer {
        self.preparer.clone()
    }

    /// Has `listener` told which step is under way, and what share of it is done.
    pub fn on_progress(&mut self, listener: impl FnMut(&str, f32) + Send + 'static) {
        self.runner.listener = Box::new(listener);
    }

    /// The three graphs for a photograph and a short question, in order, with inputs on which to time them.
    pub fn typical_runs(&mut self) -> Result<Vec<TypicalRun>> {
        typical::runs(&mut self.runner.network, &self.preparer)
    }

    /// Brings the weights to the device now, so that no question has to wait for that.
    pub fn warm_up(&mut self) -> Result<()> {
        self.plans().map(drop)
    }

    /// The plan of each of [`Locator::typical_runs`].
    pub fn plans(&mut self) -> Result<Vec<(String, Plan)>> {
        // A capture that is made anew may have new states.
        self.encoded = None;
        let steps = typical::steps(&self.runner.network.config, &self.preparer)?;
        steps
            .into_iter()
            .map(|step| Ok((step.to_string(), self.runner.capture(step, Stages::Skip)?.0.plan())))
            .collect()
    }

    /// All that the model reads before it answers `question` about `image`.
    pub fn prompt_ids(&self, image: &Prepared, question: &Question) -> Result<Vec<u32>> {
        Ok(self.prompt(image, question)?.ids)
    }

    fn prompt(&self, image: &Prepared, question: &Question) -> Result<prompt::Prompt> {
        question.check()?;
        Ok(self.template.prompt(image_tokens(image.grid), &prompt::question(question, &self.tokenizer)?))
    }

    /// Answers `question`, unless `is_wanted`, which is asked before each pass, says no.
    pub fn run(
        &mut self,
        image: &Prepared,
        question: &Question,
        stages: Stages,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<Answer>> {
        let (config, mut timing) = (self.runner.network.config.clone(), Timing::default());
        let prompt = timed(&mut timing.preprocess, || self.prompt(image, question))?;
        let mut generation = Generation::new(&prompt.ids, question, &config.ids, config.longest_sequence)?;
        let sizes = Sizes::new(image.grid, prompt.ids.len(), generation.limit(), &config);
        let mut kept = self.encode_image(image, stages, &mut timing)?;

        let mut cached = 0;
        while !generation.is_over() {
            if !is_wanted() {
                return Ok(None);
            }
            let (window, doing) = (generation.window(), format!("running pass {}", generation.passes + 1));
            let logits = if cached == 0 {
                let (step, rows) = ((Step::Prefill(sizes), stages), Rows::prefill(&prompt, &window, sizes));
                let mut outputs = self.runner.run(step, "reading the prompt", &rows.inputs(), &mut timing.prefill)?;
                let logits = outputs.take("logits")?;
                kept.extend(outputs.into_iter().map(|(name, stage)| (name, first_rows(&stage, rows.used))));
                kept.extend(
                    (stages == Stages::Keep).then(|| ("logits".into(), first_rows(&logits, generation.predicted()))),
                );
                logits
            } else {
                let (step, rows) =
                    (Step::Pass { cache: sizes.cache }, Rows::pass(generation.tokens(), cached, &window, sizes));
                self.runner.run((step, Stages::Skip), &doing, &rows.inputs(), &mut timing.passes)?.take("logits")?
            };
            cached = generation.tokens().len();
            timed(&mut timing.sampling, || generation.advance(&logits))?;
        }
        Ok(Some(Answer {
            forward_passes: generation.passes,
            fallbacks: generation.fallbacks,
            truncated: generation.was_cut(),
            seed: generation.seed,
            timing,
            stages: kept,
            ..Answer::read(generation.output(), &config.ids, &self.tokenizer, [image.width(), image.height()])
        }))
    }

    /// Brings the features of `image` into the network's state, and returns the stages that are kept.
    fn encode_image(&mut self, image: &Prepared, stages: Stages, timing: &mut Timing) -> Result<Vec<(String, Matrix)>> {
        let step = Step::Vision(image.grid);
        if stages == Stages::Skip && self.encoded.as_ref() == Some(&image.resized) && self.runner.holds(step) {
            return Ok(Vec::new());
        }
        // A run that fails may leave the state half written.
        self.encoded = None;
        let patches = [Input::Values(&image.patches)];
        let outputs = self.runner.run((step, stages), "running the vision tower", &patches, &mut timing.image)?;
        self.encoded = Some(image.resized.clone());
        let pixels = (stages == Stages::Keep).then(|| ("pixels".into(), self.preparer.pixels(image)));
        Ok(pixels.into_iter().chain(outputs).collect())
    }
}

fn first_rows(matrix: &Matrix, rows: usize) -> Matrix {
    let shape = Shape::new(rows, matrix.shape().cols);
    Matrix::new(shape, matrix.values()[..shape.elements()].to_vec())
}
