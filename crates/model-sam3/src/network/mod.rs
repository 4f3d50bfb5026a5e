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

mod clicks;
mod decoder;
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
    Accuracy, Axis, Constant, Graph, Grid, Result, Shape, State, Tensor, Weights, layers,
};
use lensing_model::Network;
use lensing_model::track::Rules;
use lensing_model_sam2::sines::grid_embedding;
use lensing_model_sam2::{Batch, TrackPass, Tracker};

pub use self::clicks::ClickBranch;
use self::encoder::{Context, DetrEncoder};
use crate::Config;

/// What Meta's code has in every norm.
const EPSILON: f32 = 1e-5;

/// One of the network's graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// From token ids to the output `text`.
    Text,
    /// From patches to the feature pyramid, and on as far as no prompt matters. Its results stay on the device.
    Image,
    /// From [`PromptInputs`](crate::inputs::PromptInputs) to `class_logits`, `boxes_cxcywh` and `presence_logit`.
    Prompt { examples: usize },
    /// From query numbers to their `mask_logits` under the last prompt, one in each column.
    Masks { capacity: usize },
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
            Self::Text => "text encoder",
            Self::Image => "image encoder",
            Self::Prompt { .. } => "detector",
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
    /// The geometry encoder's result for a prompt without example boxes.
    plain_geometry: State,
    /// The coarsest feature map after the fusion encoder's first self-attention.
    fusion_begun: State,
    decoder_begun: [State; 4],
    pixel_features: State,
    mask_embeddings: State,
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
            plain_geometry: state("geometry without examples", 1),
            fusion_begun: state("features before fusion", grids[2].cells()),
            decoder_begun: decoder::begun_shapes(&config)
                .map(|shape| State::new("the decoder's start", shape)),
            pixel_features: large("pixel features", grids[0]),
            mask_embeddings: state("mask embeddings", config.decoder.num_queries),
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

    /// What the detector makes of the coarsest `features` before any prompt matters.
    fn begin_detection(&self, g: &mut Graph, features: Tensor) -> Result<()> {
        let positions = g.constant(&self.positions);
        let geometry = self.geometry(g, None, [features, positions])?;
        g.store(&self.plain_geometry, geometry)?;
        let begun = self.fusion(positions).begin(g, features)?;
        g.store(&self.fusion_begun, begun)?;
        let w = self.weights.at("detr_decoder");
        let begun = g.with_accuracy(Accuracy::Exact, |g| decoder::begin(g, &w, &self.config))?;
        for (state, x) in self.decoder_begun.iter().zip(begun) {
            g.store(state, x)?;
        }
        Ok(())
    }

    fn geometry(
        &self,
        g: &mut Graph,
        examples: Option<geometry::Examples>,
        image: [Tensor; 2],
    ) -> Result<Tensor> {
        let w = self.weights.at("geometry_encoder");
        geometry::encode(g, &w, &self.config, examples, image)
    }

    fn fusion(&self, positions: Tensor) -> DetrEncoder {
        let w = self.weights.at("detr_encoder");
        DetrEncoder::new(w, &self.config.fusion, Some(positions))
    }

    fn prompt(&self, g: &mut Graph, examples: usize) -> Result<()> {
        let w = &self.weights;
        let config = &self.config;
        let tokens = config.text.max_position_embeddings;
        let text = g.input(Shape::new(tokens, config.width()));
        let per_token = Shape::new(1, text.rows() + examples + 1);
        let key_mask = g.input(per_token);
        let mean_weights = g.with_accuracy(Accuracy::Fp32, |g| g.input(per_token));
        let examples = (examples > 0).then(|| geometry::Examples::inputs(g, config, examples));
        let [finest, middle, coarsest] = self.pyramid.each_ref().map(|state| g.load(state));
        let positions = g.constant(&self.positions);

        let geometry = match examples {
            Some(_) => self.geometry(g, examples, [coarsest, positions])?,
            None => g.load(&self.plain_geometry),
        };
        g.stage("geometry", geometry);
        let prompt = Context::masked(g.concat(Axis::Rows, text, geometry)?, key_mask);
        let begun = g.load(&self.fusion_begun);
        let fused = self.fusion(positions).finish(g, begun, prompt)?;
        g.stage("fusion", fused);

        let image = Context::positioned(g, fused, positions)?;
        let queries = g.with_accuracy(Accuracy::Exact, |g| {
            let begun = self.decoder_begun.each_ref().map(|state| g.load(state));
            let found = decoder::finish(g, &w.at("detr_decoder"), config, begun, image, prompt)?;
            let scoring = w.at("dot_product_scoring");
            let logits = heads::score(g, &scoring, config, found.queries, prompt, mean_weights)?;
            g.output("class_logits", logits);
            g.output("boxes_cxcywh", found.boxes);
            g.output("presence_logit", found.presence_logit);
            Result::<Tensor>::Ok(found.queries)
        })?;
        g.stage("decoder", queries);

        let w = w.at("mask_decoder");
        let pixels = heads::decode_pixels(g, &w, config, [finest, middle, fused], prompt)?;
        let masks = g.with_accuracy(Accuracy::Exact, |g| heads::embed_masks(g, &w, queries))?;
        let all_logits = heads::mask_logits(g, &w, pixels, masks)?;
        g.stage("mask_logits", all_logits);
        g.store(&self.pixel_features, pixels)?;
        g.store(&self.mask_embeddings, masks)
    }

    fn masks(&self, g: &mut Graph, capacity: usize) -> Result<()> {
        let queries = g.index_input(capacity, self.config.decoder.num_queries);
        let pixels = g.load(&self.pixel_features);
        let masks = g.load(&self.mask_embeddings);
        let chosen = g.take_rows(masks, queries)?;
        let logits = heads::mask_logits(g, &self.weights.at("mask_decoder"), pixels, chosen)?;
        g.output("mask_logits", logits);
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
            Pass::Prompt { examples } => self.prompt(&mut g, examples),
            Pass::Masks { capacity } => g.scope("masks", |g| self.masks(g, capacity)),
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
