//! What a SAM 3 is made of, and where that can come from.

use std::path::Path;

use lensing_graph::{Checkpoint, Weights};

use crate::layout::{self, Layout};
use crate::{Config, Error, Result, Tokenizer, synthetic};

const MINI_CONFIG: &str = include_str!("../mini/config.json");
const MINI_TOKENIZER: &str = include_str!("../mini/tokenizer.json");
static MINI_WEIGHTS: &[u8] = include_bytes!("../mini/model.safetensors");

/// A config, a tokenizer and weights.
pub struct Parts {
    pub(crate) config: Config,
    pub(crate) tokenizer: Tokenizer,
    pub(crate) weights: Weights,
    pub(crate) layout: Layout,
    pub(crate) contents: Contents,
}

/// All that a model's answers depend on.
pub(crate) struct Contents {
    /// Empty if the weights are generated.
    checkpoint: Checkpoint,
    /// The config's and the tokenizer's files. One that is absent is empty.
    texts: [String; 2],
}

impl Contents {
    /// A hash of every value and text, in hexadecimal.
    pub fn fingerprint(&self) -> String {
        self.checkpoint.fingerprint(&self.texts)
    }
}

impl Parts {
    /// The small SAM 3 that was trained on drawn street scenes.
    pub fn mini() -> Result<Self> {
        let config = Config::parse(MINI_CONFIG).map_err(Error::Model)?;
        Self::new(config, mini_tokenizer()?, Self::mini_checkpoint()?, [MINI_CONFIG, MINI_TOKENIZER].map(String::from))
    }

    /// The tensors of [`Parts::mini`].
    pub fn mini_checkpoint() -> Result<Checkpoint> {
        Ok(Checkpoint::from_static(MINI_WEIGHTS)?)
    }

    /// The full-size network with generated weights, and mini's tokenizer.
    pub fn synthetic() -> Result<Self> {
        let weights = Weights::generated_by(synthetic::tensor, include_str!("synthetic.rs"));
        let contents = Contents { checkpoint: Checkpoint::default(), texts: ["", MINI_TOKENIZER].map(String::from) };
        Ok(Self { config: Config::default(), tokenizer: mini_tokenizer()?, weights, layout: Layout::Hub, contents })
    }

    /// A weights file in either layout. Without a `config.json` or a `tokenizer.json`, the real model's is used.
    pub fn open(weights: &Path, config: Option<&Path>, tokenizer: Option<&Path>) -> Result<Self> {
        let (config, config_text) = config.map_or(Ok(Default::default()), |path| read(path, Config::parse))?;
        let (tokenizer, tokenizer_text) =
            tokenizer.map_or_else(|| Ok((Tokenizer::clip(), String::new())), |path| read(path, Tokenizer::parse))?;
        Self::new(config, tokenizer, Checkpoint::open(weights)?, [config_text, tokenizer_text])
    }

    /// Refuses a `config.json` that is not SAM 3's, before its weights are fetched.
    pub fn check_config(path: &Path) -> Result<()> {
        read(path, Config::parse).map(drop)
    }

    fn new(config: Config, tokenizer: Tokenizer, checkpoint: Checkpoint, texts: [String; 2]) -> Result<Self> {
        let (checkpoint, layout) = layout::detector(checkpoint)?;
        let depths = [
            ("vision_encoder.backbone", config.vit().num_hidden_layers),
            ("text_encoder.text_model.encoder", config.text.num_hidden_layers),
            ("geometry_encoder", config.geometry.num_layers),
            ("detr_encoder", config.fusion.num_layers),
            ("detr_decoder", config.decoder.num_layers),
        ];
        for (module, depth) in depths {
            let beyond = format!("{module}.layers.{depth}.");
            if let Some(name) = checkpoint.names().find(|name| name.starts_with(&beyond)) {
                let name = layout.spell(name);
                return Err(Error::Model(format!(
                    "the tensor {name} lies beyond the config's {depth} layers; use the config.json of these weights"
                )));
            }
        }
        Ok(Self {
            config,
            tokenizer,
            weights: Weights::new(checkpoint.clone()),
            layout,
            contents: Contents { checkpoint, texts },
        })
    }
}

fn mini_tokenizer() -> Result<Tokenizer> {
    Tokenizer::parse(MINI_TOKENIZER).map_err(Error::Model)
}

/// What `parse` makes of a file, and its text.
fn read<T>(path: &Path, parse: fn(&str) -> Result<T, String>) -> Result<(T, String)> {
    let text = std::fs::read_to_string(path).map_err(|error| format!("{error}; it must be a readable UTF-8 file"));
    let parsed = text.and_then(|text| Ok((parse(text.trim_start_matches('\u{feff}'))?, text)));
    parsed.map_err(|problem| Error::File { path: path.into(), problem })
}
