//! The network as several graphs, which hand their large results to each other in states on the device.
//!
//! ```text
//! patches -> vit -> neck ---------+-------------------------------+
//!                                 v                               v
//! ids -> text ----------------> fusion -> decoder -> scoring    mask head -> masks of the chosen queries
//! example boxes -> geometry ------^          +--------------------^
//!
//! vit -> the tracker's neck -> click head or tracker -> masks of single objects
//! ```

mod box_bias;
mod clicks;
mod decoder;
mod detector;
mod encoder;
mod geometry;
mod heads;
mod neck;
mod position;
mod text;
mod vit;

use std::fmt;

use lensing_graph::layers::{Block, FeedForward, MultiHeadAttention, Norm};
use lensing_graph::{
    Accuracy, Constant, Graph, Grid, Result, Shape, State, Tensor, Weights, layers,
};
use lensing_model::Network;
use lensing_model::track::Rules;
use lensing_model_sam2::sines::grid_embedding;
use lensing_model_sam2::{Batch, TrackPass, Tracker};

pub use self::clicks::ClickBranch;
pub use self::decoder::tokens_of_a_phrase;
use self::detector::DetectorStates;
pub use self::detector::MAX_PHRASES;
use crate::Config;

/// What Meta's code has in every norm.
const EPSILON: f32 = 1e-5;
/// Each phrase takes a multiple of this many rows, so that a device treats it alike wherever it lies in a batch.
pub const ROW_MULTIPLE: usize = 32;

/// One of the network's graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// The layers that neither image nor prompt affects. Their results stay on the device.
    Constants,
    /// From token ids to the output `text`.
    Text,
    /// From patches to the feature pyramid, and on as far as no prompt matters. Its results stay on the device, but
    /// for the `geometry` of a prompt without example boxes.
    Image,
    /// From [`ExampleInputs`](crate::inputs::ExampleInputs) to their `geometry`.
    Geometry { examples: usize },
    /// [`Pass::Fusion`] and [`Pass::Decoder`] for one prompt of so many tokens.
    Detector { tokens: usize },
    /// From a short prompt to the image as it sees it, which stays on the device.
    Fusion,
    /// From short prompts to their `class_logits`, `boxes_cxcywh` and `presence_logit`.
    Decoder { phrases: usize },
    /// From a prompt of so many tokens and the numbers of its queries to their `mask_logits`, one in each column.
    Masks { tokens: usize, capacity: usize },
    /// From the ViT's tokens to what the click head reads.
    ClickNeck,
    /// The click head.
    Clicks(Batch),
    /// The rest of the tracker.
    Track(TrackPass),
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Constants => "constant layers",
            Self::Text => "text encoder",
            Self::Image => "image encoder",
            Self::Geometry { .. } => "geometry encoder",
            Self::Detector { .. } => "detector",
            Self::Fusion => "fusion encoder",
            Self::Decoder { phrases } => return write!(f, "decoder for {phrases} phrases"),
            Self::Masks { .. } => "mask head",
            Self::ClickNeck => "neck for clicks",
            Self::Clicks(batch) => return batch.fmt(f),
            Self::Track(pass) => return pass.fmt(f),
        })
    }
}

/// SAM 3's weights, and what its graphs share.
pub struct Graphs {
    config: Config,
    weights: Weights,
    /// The sine embedding of each cell of the coarsest feature map.
    positions: Constant,
    /// The feature maps, finest first.
    pyramid: [State; 3],
    detector: DetectorStates,
    clicks: Option<ClickBranch>,
    /// Loaded when it is first asked for.
    pub tracker: Option<(Tracker, Rules)>,
}

impl Graphs {
    pub fn new(config: Config, weights: Weights, clicks: Option<ClickBranch>) -> Self {
        let grids = neck::grids(&config);
        let width = config.width();
        let state = |name: &str, rows| State::new(name, Shape::new(rows, width));
        let large =
            |name: &str, grid: Grid| State::bfp8_eligible(name, Shape::new(grid.cells(), width));
        Self {
            positions: grid_embedding(config.grid(), width),
            pyramid: [
                large("fpn.0", grids[0]),
                large("fpn.1", grids[1]),
                state("fpn.2", grids[2].cells()),
            ],
            detector: DetectorStates::new(&config),
            clicks,
            tracker: None,
            config,
            weights,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// # Panics
    /// If it was made without one.
    pub fn click_branch(&self) -> &ClickBranch {
        self.clicks
            .as_ref()
            .expect("only a model with a click head is asked for clicks")
    }

    /// # Panics
    /// If none has been loaded.
    pub fn tracker(&self) -> &(Tracker, Rules) {
        self.tracker
            .as_ref()
            .expect("a tracker is loaded before it is handed out")
    }

    /// The extent of a mask's logits.
    pub fn mask_grid(&self) -> Grid {
        neck::grids(&self.config)[0]
    }

    fn text(&self, g: &mut Graph) -> Result<()> {
        let config = &self.config.text;
        let ids = g.index_input(config.max_position_embeddings, config.vocab_size);
        let tokens = text::encode(g, &self.weights.at("text_encoder.text_model"), config, ids)?;
        let projection = self.weights.at("text_projection");
        let features = layers::linear(g, &projection, tokens, self.config.width())?;
        g.output("text", features);
        Ok(())
    }

    fn image(&self, g: &mut Graph) -> Result<()> {
        let w = self.weights.at("vision_encoder");
        let vit = self.config.vit();
        let patch_values = 3 * vit.patch_size * vit.patch_size;
        let patches = g.input(Shape::new(self.config.grid().cells(), patch_values));
        let tokens = vit::encode(g, &w.at("backbone"), vit, patches)?;
        if let Some(clicks) = &self.clicks {
            clicks.keep_tokens(g, tokens)?;
        }
        // The finest level comes last, when nothing else needs room beside its large tensors.
        let mut levels = Vec::new();
        for level in (0..self.pyramid.len()).rev() {
            let layer = w.at("neck.fpn_layers").at(level);
            let features = neck::level(g, &layer, &self.config, level, tokens)?;
            if levels.is_empty() {
                self.begin_detection(g, features)?;
            }
            levels.push(features);
        }
        for (state, features) in self.pyramid.iter().zip(levels.into_iter().rev()) {
            g.stage(state.name(), features);
            g.store(state, features)?;
        }
        Ok(())
    }
}

impl Network for Graphs {
    type Pass = Pass;

    fn graph(&self, pass: Pass) -> Result<Graph> {
        let mut g = Graph::new();
        match pass {
            Pass::Text => g.with_accuracy(Accuracy::Exact, |g| self.text(g)),
            Pass::Image => self.image(&mut g),
            Pass::Constants => self.constants(&mut g),
            Pass::Geometry { examples } => self.geometry(&mut g, examples),
            Pass::Detector { tokens } => self.detector(&mut g, tokens),
            Pass::Fusion => self.fusion(&mut g),
            Pass::Decoder { phrases } => self.decoder(&mut g, phrases),
            Pass::Masks { tokens, capacity } => self.masks(&mut g, tokens, capacity),
            Pass::ClickNeck => self.click_branch().neck(&mut g, &self.config),
            Pass::Clicks(batch) => return self.click_branch().head.graph(batch),
            Pass::Track(pass) => return self.tracker().0.graph(pass),
        }?;
        Ok(g)
    }
}

/// The layer norm `name` of `w`.
fn norm(g: &mut Graph, w: &Weights, name: &str, x: Tensor) -> Result<Tensor> {
    layers::layer_norm(g, &w.at(name), x, EPSILON)
}

/// The linear layers `layer1`, to `inner` channels, and `layer2`, to `width`, with ReLU between them.
fn two_layers(g: &mut Graph, w: &Weights, x: Tensor, inner: usize, width: usize) -> Result<Tensor> {
    let names_and_widths = [("layer1", inner), ("layer2", width)];
    layers::stack(g, w, x, &names_and_widths, Graph::relu)
}

/// The block of the ViT and of the text encoder, whose attention layer is called `name`.
fn block(name: &'static str, attention: MultiHeadAttention, inner: usize) -> Block {
    let mlp = FeedForward::mlp(inner, Graph::gelu);
    Block::new(Norm::Layer(EPSILON), attention, mlp).named([
        "layer_norm1",
        name,
        "layer_norm2",
        "mlp",
    ])
}
