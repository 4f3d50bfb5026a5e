//! What a LocateAnything is made of.

use lensing_graph::{Checkpoint, Weights};

use crate::{Config, Tokenizer, synthetic};

/// A config, a tokenizer and weights.
pub struct Parts {
    pub(crate) config: Config,
    pub(crate) tokenizer: Tokenizer,
    pub(crate) weights: Weights,
    /// Empty if the weights are generated.
    pub(crate) checkpoint: Checkpoint,
}

impl Parts {
    /// A trained model.
    pub fn new(config: Config, tokenizer: Tokenizer, checkpoint: Checkpoint) -> Self {
        Self { config, tokenizer, weights: Weights::new(checkpoint.clone()), checkpoint }
    }

    /// A model of any size with generated weights.
    pub fn generated(config: Config, tokenizer: Tokenizer) -> Self {
        let weights = Weights::generated_by(synthetic::tensor, include_str!("synthetic.rs"));
        Self { config, tokenizer, weights, checkpoint: Checkpoint::default() }
    }

    /// The full-size network with generated weights, and a tokenizer that has a token for each byte.
    pub fn synthetic() -> Self {
        let config = Config::full_size();
        let tokenizer = Tokenizer::of_bytes(synthetic::added_tokens(&config.ids));
        Self::generated(config, tokenizer)
    }
}
