//! Answers phrases: in batches through the decoder, and through the mask head only where they find something.

use std::ops::ControlFlow;
use std::time::Duration;

use lensing_graph::{Input, Matrix, Outputs, Stages};
use lensing_model::{
    Error, NamedStages, Pending, Prepared, Prompt, Receiver, Result, Role, SegmentByPhrase,
    Segmentation, Timing, box_in_pixels, saturates, sigmoid, timed,
};

use crate::inputs::{ExampleInputs, PromptTokens, decoder_inputs};
use crate::network::{MAX_PHRASES, Pass, ROW_MULTIPLE, tokens_of_a_phrase};
use crate::segmenter::{instances, ranked};
use crate::{Config, Sam3, tokenizer};

/// How many masks a capture of the mask head gives. Only those cross the bus, so few instances get a small one.
const MASK_CAPACITIES: [usize; 4] = [4, 16, 64, 128];
/// What a phrase finds in a typical request.
const TYPICAL_INSTANCES: usize = 10;

pub fn mask_capacity(config: &Config, instances: usize) -> usize {
    let fitting = MASK_CAPACITIES.into_iter().find(|&room| room >= instances);
    fitting
        .unwrap_or(usize::MAX)
        .min(config.decoder.num_queries)
}

/// The passes for one short phrase whose instances fit a mask head of `capacity`.
pub fn passes(capacity: usize) -> [Pass; 5] {
    let tokens = ROW_MULTIPLE;
    [
        Pass::Constants,
        Pass::Image,
        Pass::Text,
        Pass::Detector { tokens },
        Pass::Masks { tokens, capacity },
    ]
}

/// How many of the waiting phrases go together. Powers of two keep the captures few.
fn batch_size(waiting: usize) -> usize {
    1 << waiting.min(MAX_PHRASES).ilog2()
}

/// Each pass with its role and its number of runs, for an image with `count` short phrases.
pub fn typical_runs(config: &Config, count: usize, with_masks: usize) -> Vec<(Pass, Role, usize)> {
    let [constants, image, text, detector, masks] =
        passes(mask_capacity(config, TYPICAL_INSTANCES));
    let mut runs = vec![
        (constants, Role::Load, 1),
        (image, Role::Image, 1),
        (text, Role::Text, count),
        (Pass::Fusion, Role::Prompt, count - count % 2),
    ];
    let mut left = count;
    while left > 1 {
        let phrases = batch_size(left);
        runs.push((Pass::Decoder { phrases }, Role::Prompt, left / phrases));
        left %= phrases;
    }
    runs.push((detector, Role::Prompt, left));
    runs.push((masks, Role::Prompt, with_masks));
    runs.retain(|&(_, _, times)| times > 0);
    runs
}

/// A prompt on its way through the network.
struct Question<'a> {
    prompt: &'a Prompt,
    tokens: PromptTokens,
    was_cut: bool,
    stages: Stages,
    kept: NamedStages,
    timing: Timing,
}

impl Question<'_> {
    fn can_join_a_batch(&self) -> bool {
        self.tokens.count() == ROW_MULTIPLE && self.stages == Stages::Skip
    }
}

/// The decoder's results for one phrase, by query.
struct Detections {
    presence: f32,
    scores: Vec<f32>,
    boxes_cxcywh: Vec<f32>,
}

impl Sam3 {
    /// The logits that the instances of these `queries` are made of: a column for each, and perhaps some to spare.
    pub fn mask_logits(
        &mut self,
        image: &Prepared,
        prompt: &Prompt,
        queries: &[u32],
    ) -> Result<Matrix> {
        let mut batch = [self.question(image, prompt, Stages::Skip, true)?];
        self.run_detector(&mut batch)?;
        self.run_mask_head(&mut batch[0], queries, 0)
    }

    /// The score and the logits of each query that scores above `threshold`, in the queries' order.
    pub(crate) fn scored_logits(
        &mut self,
        image: &Prepared,
        prompt: &Prompt,
        threshold: f32,
        timing: &mut Timing,
    ) -> Result<Vec<(f32, Vec<f32>)>> {
        let mut batch = [self.question(image, prompt, Stages::Skip, true)?];
        let scores = self.run_detector(&mut batch)?.remove(0).scores;
        let mut chosen = ranked(&scores, threshold);
        chosen.sort_unstable();
        let mut found = Vec::new();
        if !chosen.is_empty() {
            let logits = self.run_mask_head(&mut batch[0], &chosen, 0)?;
            for (column, &query) in chosen.iter().enumerate() {
                let own = logits.values()[column..]
                    .iter()
                    .step_by(logits.shape().cols);
                found.push((scores[query as usize], own.copied().collect()));
            }
        }
        *timing += batch[0].timing;
        Ok(found)
    }

    /// A prompt that is refused ends the run once those before it have their answers.
    pub(crate) fn answer_all(
        &mut self,
        image: &Prepared,
        prompts: &[Prompt],
        stages: Stages,
        receive: Receiver,
    ) -> Result<()> {
        let mut waiting = Vec::new();
        for (place, prompt) in prompts.iter().enumerate() {
            let stages = if place == 0 { stages } else { Stages::Skip };
            let question = self.question(image, prompt, stages, place == 0);
            let joins = question.as_ref().is_ok_and(Question::can_join_a_batch);
            if !joins && self.answer(image, &mut waiting, receive)?.is_break() {
                return Ok(());
            }
            waiting.push(question?);
            let is_complete = !joins || waiting.len() == MAX_PHRASES || place + 1 == prompts.len();
            if is_complete && self.answer(image, &mut waiting, receive)?.is_break() {
                return Ok(());
            }
        }
        Ok(())
    }

    /// Encodes what `prompt` needs, unless that is known: the image, the phrase and the example boxes.
    fn question<'a>(
        &mut self,
        image: &Prepared,
        prompt: &'a Prompt,
        stages: Stages,
        is_first: bool,
    ) -> Result<Question<'a>> {
        prompt.check(image.width(), image.height())?;
        if tokenizer::clean(&prompt.phrase).is_empty() {
            let problem = "a phrase is empty once its HTML entities are read; name what to find";
            return Err(Error::input(problem).in_field("prompts"));
        }
        let mut timing = image.timing();
        let mut kept = Vec::new();
        // To tell that it is the same image takes a good part of a phrase's time.
        if is_first {
            kept = self.encode_image(image.input()?, stages, &mut timing)?;
        }
        let words = timed(&mut timing.preprocess, || {
            let length = self.config().text.max_position_embeddings;
            self.tokenizer.encode(&prompt.phrase, length)
        });
        let geometry = self.geometry(image, prompt, &mut timing)?;
        let text = self.phrases.try_get_or_insert(words.ids.clone(), || {
            let ids = [Input::Indices(&words.ids)];
            let mut outputs =
                self.session
                    .run(Pass::Text, Stages::Skip, &ids, &mut timing.prompt)?;
            outputs.take("text")
        })?;
        let tokens = PromptTokens::new(&words.ids, text, &geometry);
        if stages == Stages::Keep {
            kept.extend([("text".into(), text.clone()), ("geometry".into(), geometry)]);
        }
        Ok(Question {
            prompt,
            tokens,
            was_cut: words.cut,
            stages,
            kept,
            timing,
        })
    }

    fn geometry(
        &mut self,
        image: &Prepared,
        prompt: &Prompt,
        timing: &mut Timing,
    ) -> Result<Matrix> {
        let examples = prompt.examples.len();
        if examples == 0 {
            return Ok(self.plain_geometry.clone().expect("an image is encoded"));
        }
        let given = timed(&mut timing.preprocess, || {
            ExampleInputs::new(&prompt.examples, image, self.config())
        });
        let pass = Pass::Geometry { examples };
        let mut outputs =
            self.session
                .run(pass, Stages::Skip, &given.inputs(), &mut timing.prompt)?;
        Ok(outputs.take("geometry")?)
    }

    /// Answers all that are `waiting`, in their order.
    fn answer(
        &mut self,
        image: &Prepared,
        waiting: &mut Vec<Question>,
        receive: Receiver,
    ) -> Result<ControlFlow<()>> {
        while !waiting.is_empty() {
            let mut batch: Vec<_> = waiting.drain(..batch_size(waiting.len())).collect();
            let detections = self.run_detector(&mut batch)?;
            for (place, (question, found)) in batch.into_iter().zip(detections).enumerate() {
                if receive(self.choose(image, question, &found, place)?).is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Runs the fusion encoder and the decoder. The phrases get equal shares of the time.
    fn run_detector(&mut self, batch: &mut [Question]) -> Result<Vec<Detections>> {
        let phrases = batch.len();
        let mut spent = Duration::ZERO;
        let pass = if let [only] = batch {
            let tokens = only.tokens.count();
            Pass::Detector { tokens }
        } else {
            for (place, question) in batch.iter().enumerate() {
                let slot = self.session.network.slot(place);
                let inputs = [&question.tokens.inputs()[..], &[slot.bind_fused()]].concat();
                self.session
                    .run(Pass::Fusion, Stages::Skip, &inputs, &mut spent)?;
            }
            Pass::Decoder { phrases }
        };
        let prompts: Vec<_> = batch.iter().map(|question| &question.tokens).collect();
        let values = decoder_inputs(&prompts);
        let inputs = values.each_ref().map(|values| Input::Values(values));
        let stages = batch[0].stages;
        let outputs = self.session.run(pass, stages, &inputs, &mut spent)?;
        if stages == Stages::Keep {
            batch[0].kept.extend(outputs.clone());
        }
        for question in batch {
            question.timing.prompt += spent / phrases as u32;
        }
        detections(self.config(), outputs)
    }

    /// Chooses the instances of the phrase at `place` in the last batch, and has their masks made.
    fn choose(
        &mut self,
        image: &Prepared,
        mut question: Question,
        found: &Detections,
        place: usize,
    ) -> Result<Pending<Segmentation>> {
        let prompt = question.prompt;
        let threshold = prompt.threshold.unwrap_or(self.default_threshold());
        let is_saturated = saturates(found.scores.iter().copied(), found.scores.len());
        let mut chosen = ranked(&found.scores, threshold);
        let omitted = chosen.len().saturating_sub(prompt.max_instances);
        chosen.truncate(prompt.max_instances);
        let needs_masks = !chosen.is_empty() || question.stages == Stages::Keep;
        let logits = needs_masks
            .then(|| self.run_mask_head(&mut question, &chosen, place))
            .transpose()?;
        let score_and_box = |&query: &u32| {
            let cxcywh = &found.boxes_cxcywh[4 * query as usize..][..4];
            (found.scores[query as usize], box_in_pixels(cxcywh, image))
        };
        let chosen: Vec<_> = chosen.iter().map(score_and_box).collect();

        let phrase = prompt.phrase.clone();
        let presence = found.presence;
        let columns = self.session.network.mask_grid().width;
        let size = (image.width(), image.height());
        let Question {
            was_cut,
            kept,
            mut timing,
            ..
        } = question;
        Ok(Pending::new(move || {
            let instances = timed(&mut timing.postprocess, || {
                logits.map_or(Vec::new(), |all| instances(&chosen, &all, columns, size))
            });
            Segmentation::new(&phrase, presence, instances, timing, kept)
                .with_cuts(was_cut, omitted)
        })
        .with_saturation(is_saturated))
    }

    /// A column for each of `queries`, and some to spare.
    fn run_mask_head(
        &mut self,
        question: &mut Question,
        queries: &[u32],
        place: usize,
    ) -> Result<Matrix> {
        let capacity = mask_capacity(self.config(), queries.len());
        let mut rows = queries.to_vec();
        rows.resize(capacity, 0);
        let slot = self.session.network.slot(place);
        let [values, key_mask] = question.tokens.inputs();
        let rows = Input::Indices(&rows);
        let inputs = [
            values,
            key_mask,
            rows,
            slot.bind_fused(),
            slot.bind_queries(),
        ];
        let tokens = question.tokens.count();
        let pass = Pass::Masks { tokens, capacity };
        let spent = &mut question.timing.prompt;
        let mut outputs = self.session.run(pass, question.stages, &inputs, spent)?;
        // The stage of this name, which has every query, comes after the output.
        let logits = outputs.take("mask_logits")?;
        question.kept.extend(outputs);
        Ok(logits)
    }
}

/// Each phrase's part of the decoder's `outputs`.
fn detections(config: &Config, mut outputs: Outputs) -> Result<Vec<Detections>> {
    let logits = outputs.take("class_logits")?;
    let boxes = outputs.take("boxes_cxcywh")?;
    let presence_logits = outputs.take("presence_logit")?;
    let of_phrase = |(place, &presence_logit): (usize, &f32)| {
        let first = place * tokens_of_a_phrase(config);
        let rows = first..first + config.decoder.num_queries;
        let presence = sigmoid(presence_logit);
        let score = |row| sigmoid(logits.row(row)[place]) * presence;
        Detections {
            presence,
            scores: rows.clone().map(score).collect(),
            boxes_cxcywh: rows.flat_map(|row| boxes.row(row)).copied().collect(),
        }
    };
    let each = presence_logits.values().iter().enumerate();
    Ok(each.map(of_phrase).collect())
}
