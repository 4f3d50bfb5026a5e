//! What a SAM 3 is made of, and where that can come from.

use std::collections::HashSet;
use std::path::Path;

use lensing_graph::Weights;
use lensing_model::Network;
use lensing_weights::{Checkpoint, ModelFiles};

use crate::layout::{Layout, Tensors};
use crate::network::{Graphs, Pass};
use crate::phrases;
use crate::{Config, Error, Result, Tokenizer, synthetic};

const MINI_CONFIG: &str = include_str!("../mini/config.json");
const MINI_TOKENIZER: &str = include_str!("../mini/tokenizer.json");
static MINI_WEIGHTS: &[u8] = include_bytes!("../mini/model.safetensors");
// The tracker has files of its own, since journals know `mini` by a fingerprint of the others.
const MINI_TRACKER_CONFIG: &str = include_str!("../mini-tracker/config.json");
static MINI_TRACKER_WEIGHTS: &[u8] = include_bytes!("../mini-tracker/tracker.safetensors");

/// What Meta's checkpoints hold and no answer depends on.
const SPARE: [&str; 12] = [
    // The detector drops the neck's coarsest level, and so the pixel decoder's last step.
    "vision_encoder.neck.fpn_layers.3",
    "mask_decoder.pixel_decoder.conv_layers.2",
    "mask_decoder.pixel_decoder.norms.2",
    // The semantic mask and CLIP's pooled output, as each layout leaves their names.
    "mask_decoder.semantic_projection",
    "mask_decoder.semantic_seg_head",
    "text_encoder.text_projection",
    "text_encoder.text_model.text_projection",
    // The detector takes boxes as examples, and no points.
    "geometry_encoder.points_direct_project",
    "geometry_encoder.points_pool_project",
    "geometry_encoder.points_pos_enc_project",
    // The click branch checks these, and phrases work whatever is wrong with them.
    "tracker_model",
    "tracker_neck",
];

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
    /// The detector's tensors. Empty if the weights are generated.
    checkpoint: Checkpoint,
    /// The same with the tracker's, which only clicks read.
    with_tracker: Checkpoint,
    /// The config's and the tokenizer's files. One that is absent is empty.
    texts: [String; 2],
    /// The tracker's config, where that is apart from the detector's.
    tracker_config: Option<&'static str>,
    pub is_sam_3_1: bool,
}

impl Contents {
    /// The whole `config.json`, of which [`Config`] holds the detector's part. It is empty if there is none.
    pub fn json(&self) -> lensing_graph::Result<lensing_graph::Config> {
        let text = self.tracker_config.unwrap_or(&self.texts[0]);
        lensing_graph::Config::parse(if text.is_empty() { "{}" } else { text })
    }

    /// A hash of every value and text, in hexadecimal.
    pub fn fingerprint(&self) -> String {
        self.checkpoint.fingerprint(&self.texts)
    }

    /// The same with the tracker's values.
    pub fn click_fingerprint(&self) -> String {
        self.with_tracker.fingerprint(&self.texts)
    }
}

impl Parts {
    /// The small SAM 3 that was trained on drawn street scenes.
    pub fn mini() -> Result<Self> {
        let config = Config::parse(MINI_CONFIG).map_err(Error::Model)?;
        let mut mini = Self::new(
            config,
            mini_tokenizer()?,
            Self::mini_checkpoint()?,
            [MINI_CONFIG, MINI_TOKENIZER].map(String::from),
        )?;
        mini.contents.tracker_config = Some(MINI_TRACKER_CONFIG);
        Ok(mini)
    }

    /// The tensors of [`Parts::mini`].
    pub fn mini_checkpoint() -> Result<Checkpoint> {
        let detector = Checkpoint::from_static(MINI_WEIGHTS)?.into_iter();
        Ok(detector
            .chain(Checkpoint::from_static(MINI_TRACKER_WEIGHTS)?)
            .collect())
    }

    /// The full-size network with generated weights, and mini's tokenizer.
    pub fn synthetic() -> Result<Self> {
        let weights = Weights::generated_by(synthetic::tensor, include_str!("synthetic.rs"));
        let contents = Contents {
            checkpoint: Checkpoint::default(),
            with_tracker: Checkpoint::default(),
            texts: ["", MINI_TOKENIZER].map(String::from),
            tracker_config: None,
            is_sam_3_1: false,
        };
        Ok(Self {
            config: Config::default(),
            tokenizer: mini_tokenizer()?,
            weights,
            layout: Layout::Hub,
            contents,
        })
    }

    /// Weights in either layout. Without a `config.json` or a `tokenizer.json`, the real model's is used.
    pub fn open(files: &ModelFiles) -> lensing_model::Result<Self> {
        let (config, config_text) = match files.optional("config.json")? {
            Some(path) => read(&path, Config::parse)?,
            None => (Config::default(), String::new()),
        };
        let (tokenizer, tokenizer_text) = match files.optional("tokenizer.json")? {
            Some(path) => read(&path, Tokenizer::parse)?,
            None => (Tokenizer::clip(), String::new()),
        };
        Ok(Self::new(
            config,
            tokenizer,
            files.checkpoint()?,
            [config_text, tokenizer_text],
        )?)
    }

    fn new(
        config: Config,
        tokenizer: Tokenizer,
        checkpoint: Checkpoint,
        texts: [String; 2],
    ) -> Result<Self> {
        let Tensors {
            all,
            detector,
            layout,
            is_sam_3_1,
        } = Tensors::find(&checkpoint)?;
        let weights = Weights::new(all.clone());
        check_tensors(&config, &weights, layout)?;
        Ok(Self {
            config,
            tokenizer,
            weights,
            layout,
            contents: Contents {
                checkpoint: detector,
                with_tracker: all,
                texts,
                tracker_config: None,
                is_sam_3_1,
            },
        })
    }
}

/// Fails with the tensors that are missing, misshapen or unknown, as `layout` names them.
fn check_tensors(config: &Config, weights: &Weights, layout: Layout) -> lensing_graph::Result<()> {
    let checked = weights.check(&SPARE, |weights| {
        let network = Graphs::new(config.clone(), weights.clone(), None);
        let examples = Pass::Geometry { examples: 1 };
        for pass in phrases::passes(1).into_iter().chain([examples]) {
            network.graph(pass)?;
        }
        Ok(())
    });
    checked.map_err(|mut error| {
        if let lensing_graph::Error::Mismatch { missing, .. } = &mut error {
            // Meta stacks q, k and v in one tensor.
            let mut seen = HashSet::new();
            *missing = missing
                .iter()
                .map(|name| layout.spell(name))
                .filter(|name| seen.insert(name.clone()))
                .collect();
        }
        error
    })
}

fn mini_tokenizer() -> Result<Tokenizer> {
    Tokenizer::parse(MINI_TOKENIZER).map_err(Error::Model)
}

/// What `parse` makes of a file, and its text.
fn read<T>(path: &Path, parse: fn(&str) -> Result<T, String>) -> Result<(T, String)> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("{error}; it must be a readable UTF-8 file"));
    let parsed = text.and_then(|text| Ok((parse(text.trim_start_matches('\u{feff}'))?, text)));
    parsed.map_err(|problem| Error::File {
        path: path.into(),
        problem,
    })
}
