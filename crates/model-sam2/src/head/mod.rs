//! The click head: from an image's three feature maps and a prompt to masks.

mod answers;
mod mask_decoder;
mod prompt_encoder;
mod prompts;
mod two_way;

use std::sync::{Arc, OnceLock};

use lensing_graph::{
    Accuracy, Constant, Graph, Input, Result, Shape, State, Tensor, Weights, layers,
};

pub use self::answers::Replay;
use self::mask_decoder::SQUARE;
pub(crate) use self::prompt_encoder::MASKS;
pub use self::prompts::Batch;
pub(crate) use self::prompts::Inputs;
pub(crate) use self::two_way::mlp;
use self::two_way::{Sides, TwoWay};
use crate::{HeadConfig, z_order};

/// What a head reads of one image, on the device: finest first, in Z-order. A row of the finest holds a square of pixels.
#[derive(Clone)]
pub struct Features([State; 3]);

/// A click head's weights, and the features of the image that it is asked about. Clones share both.
#[derive(Clone)]
pub struct Head {
    config: HeadConfig,
    weights: Weights,
    features: Features,
    max_hole: usize,
    /// For each logit of a mask in raster order, its place in Z-order.
    places: Arc<OnceLock<Vec<u32>>>,
}

impl Head {
    /// The tensors beside a head's own that only tracking reads.
    pub const TRACKER_TENSORS: [&str; 9] = [
        "mask_downsample",
        "memory_attention",
        "memory_encoder",
        "memory_temporal_positional_encoding",
        "no_memory_positional_encoding",
        "no_object_pointer",
        "object_pointer_proj",
        "occlusion_spatial_embedding_parameter",
        "temporal_positional_encoding_projection_layer",
    ];

    /// `weights` hold `prompt_encoder` and `mask_decoder`. Holes of up to `max_hole` logits in a mask are filled.
    pub fn new(config: HeadConfig, weights: Weights, max_hole: usize) -> Self {
        let cells = config.side * config.side;
        let width = config.width;
        let shapes = [
            (4 * cells, SQUARE * width / 8),
            (4 * cells, width / 4),
            (cells, width),
        ];
        let features = Features(
            shapes.map(|(rows, cols)| State::new("features for clicks", Shape::new(rows, cols))),
        );
        Self {
            config,
            weights,
            features,
            max_hole,
            places: Arc::default(),
        }
    }

    /// Its sizes.
    pub fn config(&self) -> &HeadConfig {
        &self.config
    }

    /// Room for the features of another image.
    pub fn other_features(&self) -> Features {
        Features(self.features.0.each_ref().map(State::another))
    }

    /// `inputs`, and what has a run store or load `features` in place of the head's own.
    pub fn bind<'a>(&'a self, inputs: &[Input<'a>], features: &'a Features) -> Vec<Input<'a>> {
        let bindings = self
            .features
            .0
            .iter()
            .zip(&features.0)
            .map(|(state, to)| Input::Bind { state, to });
        inputs.iter().copied().chain(bindings).collect()
    }

    /// The weight and bias of a neck's last convolution at `level` 0 or 1, which reads `channels` through a square
    /// `kernel`, together with the head's own that narrows its result.
    pub fn narrowed(
        &self,
        level: usize,
        conv: &Weights,
        channels: usize,
        kernel: usize,
    ) -> Result<(Constant, Constant)> {
        let own = self.weights.at(format!("mask_decoder.conv_s{level}"));
        let width = self.config.width;
        layers::then_pointwise_conv(
            [conv, &own],
            [width, channels, kernel, kernel],
            width / (8 >> level),
        )
    }

    /// Has `g` leave a feature map, in Z-order, for the prompts that follow. Levels 0 and 1 are [narrowed](Self::narrowed).
    pub fn store(&self, g: &mut Graph, level: usize, x: Tensor) -> Result<()> {
        let state = &self.features.0[level];
        let x = match level {
            0 => g.reshape(x, state.shape())?,
            _ => x,
        };
        g.store(state, x)
    }

    /// The graph that answers a batch of prompts. It is small and its errors are the masks' own, so it is always exact.
    pub fn graph(&self, batch: Batch) -> Result<Graph> {
        let mut g = Graph::new();
        g.with_accuracy(Accuracy::Exact, |g| {
            let [fine, middle, coarse] = self.load(g);
            let image = self.without_memory(g, coarse)?;
            self.answer(g, batch, [fine, middle, image])
        })?;
        Ok(g)
    }

    pub(crate) fn weights(&self) -> &Weights {
        &self.weights
    }

    /// The feature maps, finest first.
    pub(crate) fn load(&self, g: &mut Graph) -> [Tensor; 3] {
        self.features.0.each_ref().map(|state| g.load(state))
    }

    /// What takes the place of the memory attention on an image that has no past.
    pub(crate) fn without_memory(&self, g: &mut Graph, coarse: Tensor) -> Result<Tensor> {
        let dims = [1, 1, self.config.width];
        let no_memory = layers::parameter(g, &self.weights, "no_memory_embedding", &dims)?;
        g.scope(self.weights.at("no_memory_embedding").path(), |g| {
            g.add(coarse, no_memory)
        })
    }

    /// Adds the prompts' inputs and the decoder's outputs, and gives the final tokens. The coarsest map, `image`, is
    /// either one for all prompts or one for each.
    pub(crate) fn answer(
        &self,
        g: &mut Graph,
        batch: Batch,
        [fine, middle, image]: [Tensor; 3],
    ) -> Result<Tensor> {
        let first = g.gather_rows(image, z_order::rows(self.config.side))?;
        g.stage("conditioned", first);
        let sides = self.attend(g, batch, image, |g| {
            let squares = Shape::new(self.config.mask_side().pow(2) / SQUARE, SQUARE);
            batch.has_mask.then(|| g.input(squares))
        })?;
        g.stage("tokens", sides.tokens);
        let w = self.weights.at("mask_decoder");
        g.scope(w.path(), |g| {
            mask_decoder::decode(g, &w, &self.config, batch.prompts, sides, [fine, middle])
        })?;
        Ok(sides.tokens)
    }

    /// Like [`Head::answer`] for one prompt whose earlier mask is `squares`, but its only output is `object_logit`.
    pub(crate) fn read_mask(
        &self,
        g: &mut Graph,
        image: Tensor,
        squares: Tensor,
    ) -> Result<Tensor> {
        let Sides { tokens, .. } = self.attend(g, Batch::CLICK, image, |_| Some(squares))?;
        let w = self.weights.at("mask_decoder");
        g.scope(w.path(), |g| mask_decoder::presence(g, &w, 1, tokens))?;
        Ok(tokens)
    }

    /// The prompt encoder and the two-way transformer. `earlier` is asked for a mask after the tokens' inputs are added.
    fn attend(
        &self,
        g: &mut Graph,
        batch: Batch,
        image: Tensor,
        earlier: impl FnOnce(&mut Graph) -> Option<Tensor>,
    ) -> Result<Sides> {
        let w = &self.weights;
        let config = &self.config;
        let prompts = batch.prompts;
        let (transformer, image) = g.scope(w.at("prompt_encoder").path(), |g| -> Result<_> {
            let tokens = prompt_encoder::tokens(g, w, config, prompts * batch.tokens)?;
            g.stage("prompt", tokens);
            let token_mask = g.input(Shape::new(1, tokens.rows()));
            let dense = match earlier(g) {
                Some(squares) => prompt_encoder::mask(g, w, config, squares)?,
                None => {
                    let name = "prompt_encoder.no_mask_embed.weight";
                    layers::parameter(g, w, name, &[1, config.width])?
                }
            };
            let image = g.add(image, dense)?;
            let cells = g.constant(&prompt_encoder::image_positions(w, config)?);
            let positions = Sides {
                tokens,
                image: repeat(g, cells, prompts)?,
            };
            let transformer = TwoWay {
                config,
                prompts,
                positions,
                token_mask,
            };
            Ok((
                transformer,
                repeat(g, image, positions.image.rows() / image.rows())?,
            ))
        })?;
        transformer.apply(g, &w.at("mask_decoder.transformer"), image)
    }
}

fn repeat(g: &mut Graph, x: Tensor, times: usize) -> Result<Tensor> {
    if times == 1 {
        Ok(x)
    } else {
        g.gather_rows(x, (0..x.rows() as u32).collect::<Vec<_>>().repeat(times))
    }
}
