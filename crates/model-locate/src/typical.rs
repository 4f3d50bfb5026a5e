//! The work by which the model is timed and warmed up: a photograph, and a question with three categories.

use lensing_graph::{Graph, Grid, Input};

use crate::config::BLOCK;
use crate::network::{Network, Sizes, Step, image_tokens, patches};
use crate::prompt::Prompt;
use crate::rows::Rows;
use crate::{Config, Preparer, Question, Result};

/// NVIDIA measures with a short side of 840 pixels.
const IMAGE_SIZE: (u32, u32) = (1120, 840);
/// The chat template and the question, at about a token for each word.
const TEXT_TOKENS: usize = 48;
/// The answer so far, when the timed pass starts.
const ANSWER_TOKENS: usize = 10 * BLOCK;

/// A graph, with inputs whose masks are those of a real run.
pub struct TypicalRun {
    /// What reports call it.
    pub name: String,
    /// What runs.
    pub graph: Graph,
    given: Given,
}

enum Given {
    Patches(Vec<f32>),
    Rows(Rows),
}

impl TypicalRun {
    /// The graph's inputs, in order.
    pub fn inputs(&self) -> Vec<Input<'_>> {
        match &self.given {
            Given::Patches(values) => vec![Input::Values(values)],
            Given::Rows(rows) => rows.inputs(),
        }
    }
}

struct Typical {
    grid: Grid,
    prompt: Prompt,
    /// The length of the sequence at which the answer would be cut.
    limit: usize,
    sizes: Sizes,
}

impl Typical {
    fn new(config: &Config, preparer: &Preparer) -> Result<Self> {
        let grid = preparer.grid(IMAGE_SIZE.0, IMAGE_SIZE.1)?;
        let length = (image_tokens(grid) + TEXT_TOKENS).min(config.longest_sequence).max(1);
        let limit = (length + Question::DEFAULT_MAX_NEW_TOKENS).min(config.longest_sequence);
        let prompt = Prompt { ids: vec![0; length], image: 0..image_tokens(grid) };
        Ok(Self { grid, prompt, limit, sizes: Sizes::new(grid, length, limit, config) })
    }

    fn steps(&self) -> [Step; 3] {
        [Step::Vision(self.grid), Step::Prefill(self.sizes), Step::Pass { cache: self.sizes.cache }]
    }
}

pub fn steps(config: &Config, preparer: &Preparer) -> Result<[Step; 3]> {
    Ok(Typical::new(config, preparer)?.steps())
}

pub fn runs(network: &mut Network, preparer: &Preparer) -> Result<Vec<TypicalRun>> {
    let typical = Typical::new(&network.config, preparer)?;
    let (window, cached) = ([0; BLOCK], typical.limit.min(typical.prompt.ids.len() + ANSWER_TOKENS));
    let given = [
        Given::Patches(vec![0.0; patches(network.config.vision, typical.grid).elements()]),
        Given::Rows(Rows::prefill(&typical.prompt, &window, typical.sizes)),
        Given::Rows(Rows::pass(&vec![0; cached + BLOCK], cached, &window, typical.sizes)),
    ];
    // All are held at once, so that they share their states.
    let graphs: Vec<_> = typical.steps().map(|step| network.graph(step)).into_iter().collect::<Result<_, _>>()?;
    let run = |((step, (graph, _)), given): ((Step, _), _)| TypicalRun { name: step.to_string(), graph, given };
    Ok(typical.steps().into_iter().zip(graphs).zip(given).map(run).collect())
}
