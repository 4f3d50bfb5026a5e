//! The graphs between the feature pyramid and a phrase's masks.

use lensing_graph::{Accuracy, Graph, Input, Result, Shape, State, Tensor};

use super::decoder::{self, Decoder, tokens_of_a_phrase};
use super::encoder::{Context, DetrEncoder};
use super::{Graphs, ROW_MULTIPLE, geometry, heads};
use crate::Config;

/// The most phrases that one run of the decoder takes. The image as each of them sees it stays in L1 meanwhile.
pub const MAX_PHRASES: usize = 8;

/// What the graphs leave for each other.
pub struct DetectorStates {
    /// The class token after the geometry encoder's first self-attention.
    geometry_begun: State,
    decoder_begun: [State; 4],
    /// For each layer of the decoder.
    key_positions: Vec<State>,
    /// The coarsest feature map after the fusion encoder's first self-attention.
    fusion_begun: State,
    /// For each phrase of a batch, the fusion encoder's result.
    fused: [State; MAX_PHRASES],
    /// For each phrase of a batch, the decoder's.
    queries: [State; MAX_PHRASES],
}

impl DetectorStates {
    pub fn new(config: &Config) -> Self {
        let state = |name: &str, rows| State::new(name, Shape::new(rows, config.width()));
        let cells = config.grid().cells();
        Self {
            geometry_begun: state("the geometry encoder's start", 1),
            decoder_begun: decoder::begun_shapes(config)
                .map(|shape| State::new("the decoder's start", shape)),
            key_positions: (0..config.decoder.num_layers)
                .map(|_| state("the keys' positions", cells))
                .collect(),
            fusion_begun: state("features before fusion", cells),
            fused: std::array::from_fn(|_| state("fused features", cells)),
            queries: std::array::from_fn(|_| state("queries", config.decoder.num_queries)),
        }
    }
}

/// The states of one place in a batch, for a graph that names those of the first.
pub struct Slot {
    fused: [State; 2],
    queries: [State; 2],
}

impl Slot {
    pub fn bind_fused(&self) -> Input<'_> {
        let [state, to] = &self.fused;
        Input::Bind { state, to }
    }

    pub fn bind_queries(&self) -> Input<'_> {
        let [state, to] = &self.queries;
        Input::Bind { state, to }
    }
}

impl Graphs {
    pub fn slot(&self, place: usize) -> Slot {
        let first_and_own = |states: &[State]| [0, place].map(|at| states[at].clone());
        Slot {
            fused: first_and_own(&self.detector.fused),
            queries: first_and_own(&self.detector.queries),
        }
    }

    pub(super) fn constants(&self, g: &mut Graph) -> Result<()> {
        let w = self.weights.at("geometry_encoder");
        let class_token = geometry::begin(g, &w, &self.config, None)?;
        g.store(&self.detector.geometry_begun, class_token)?;
        let w = self.weights.at("detr_decoder");
        let positions = g.constant(&self.positions);
        g.with_accuracy(Accuracy::Exact, |g| {
            let decoder = Decoder::new(g, &w, &self.config, 1)?;
            for (state, x) in self.detector.decoder_begun.iter().zip(decoder.begin(g)?) {
                g.store(state, x)?;
            }
            for (layer, state) in self.detector.key_positions.iter().enumerate() {
                let projected = decoder.key_positions(g, layer, positions)?;
                g.store(state, projected)?;
            }
            Ok(())
        })
    }

    /// What the detector makes of the coarsest `features` before any prompt matters.
    pub(super) fn begin_detection(&self, g: &mut Graph, features: Tensor) -> Result<()> {
        let positions = g.constant(&self.positions);
        let class_token = g.load(&self.detector.geometry_begun);
        let w = self.weights.at("geometry_encoder");
        let geometry = geometry::finish(g, &w, &self.config, class_token, [features, positions])?;
        g.output("geometry", geometry);
        let begun = self.fusion_encoder(positions).begin(g, features)?;
        g.store(&self.detector.fusion_begun, begun)
    }

    pub(super) fn geometry(&self, g: &mut Graph, examples: usize) -> Result<()> {
        let examples = geometry::Examples::inputs(g, &self.config, examples);
        let features = g.load(&self.pyramid[2]);
        let positions = g.constant(&self.positions);
        let w = self.weights.at("geometry_encoder");
        let begun = geometry::begin(g, &w, &self.config, Some((examples, features)))?;
        let geometry = geometry::finish(g, &w, &self.config, begun, [features, positions])?;
        g.output("geometry", geometry);
        Ok(())
    }

    pub(super) fn detector(&self, g: &mut Graph, tokens: usize) -> Result<()> {
        let prompt = self.prompt_inputs(g, tokens);
        let fused = self.fuse(g, prompt)?;
        g.stage("fusion", fused);
        self.decode(g, prompt, &[fused])
    }

    pub(super) fn fusion(&self, g: &mut Graph) -> Result<()> {
        let prompt = self.prompt_inputs(g, ROW_MULTIPLE);
        self.fuse(g, prompt).map(drop)
    }

    pub(super) fn decoder(&self, g: &mut Graph, phrases: usize) -> Result<()> {
        let prompts = self.prompt_inputs(g, phrases * ROW_MULTIPLE);
        let states = &self.detector.fused[..phrases];
        let fused: Vec<_> = states.iter().map(|state| g.load(state)).collect();
        self.decode(g, prompts, &fused)
    }

    pub(super) fn masks(&self, g: &mut Graph, tokens: usize, capacity: usize) -> Result<()> {
        let w = self.weights.at("mask_decoder");
        g.scope(w.path(), |g| {
            let prompt = self.prompt_inputs(g, tokens);
            let numbers = g.index_input(capacity, self.config.decoder.num_queries);
            let levels = [&self.pyramid[0], &self.pyramid[1], &self.detector.fused[0]];
            let levels = levels.map(|state| g.load(state));
            let pixels = heads::decode_pixels(g, &w, &self.config, levels, prompt)?;
            let queries = g.load(&self.detector.queries[0]);
            let chosen = g.take_rows(queries, numbers)?;
            let logits = heads::mask_logits(g, &w, pixels, chosen)?;
            g.output("mask_logits", logits);
            let all_logits = heads::mask_logits(g, &w, pixels, queries)?;
            g.stage("mask_logits", all_logits);
            Ok(())
        })
    }

    fn prompt_inputs(&self, g: &mut Graph, tokens: usize) -> Context {
        let values = g.input(Shape::new(tokens, self.config.width()));
        let key_mask = g.input(Shape::new(1, tokens));
        Context::masked(values, key_mask)
    }

    fn fusion_encoder(&self, positions: Tensor) -> DetrEncoder {
        let w = self.weights.at("detr_encoder");
        DetrEncoder::new(w, &self.config.fusion, Some(positions))
    }

    fn fuse(&self, g: &mut Graph, prompt: Context) -> Result<Tensor> {
        let positions = g.constant(&self.positions);
        let begun = g.load(&self.detector.fusion_begun);
        let fused = self.fusion_encoder(positions).finish(g, begun, prompt)?;
        g.store(&self.detector.fused[0], fused)?;
        Ok(fused)
    }

    /// The decoder and the scores, for as many phrases as `fused` has. A phrase's rows of `class_logits` and
    /// `boxes_cxcywh` start at a multiple of [`tokens_of_a_phrase`], and its logits are in the column of its place.
    fn decode(&self, g: &mut Graph, prompts: Context, fused: &[Tensor]) -> Result<()> {
        let config = &self.config;
        let shape = Shape::new(fused.len(), prompts.values.rows());
        let mean_weights = g.with_accuracy(Accuracy::Fp32, |g| g.input(shape));
        let (tokens, queries) = (tokens_of_a_phrase(config), config.decoder.num_queries);
        g.with_accuracy(Accuracy::Exact, |g| {
            let begun = self.detector.decoder_begun.each_ref();
            let begun = begun.map(|state| g.load(state));
            let w = self.weights.at("detr_decoder");
            let decoder = Decoder::new(g, &w, config, fused.len())?;
            let found = decoder.finish(g, begun, &self.detector.key_positions, fused, prompts)?;
            for (place, state) in self.detector.queries[..fused.len()].iter().enumerate() {
                let own = g.slice_rows(found.queries, place * tokens, queries)?;
                g.store(state, own)?;
            }
            let first = g.slice_rows(found.queries, 0, queries)?;
            g.stage("decoder", first);
            let w = self.weights.at("dot_product_scoring");
            let logits = heads::score(g, &w, config, found.queries, prompts, mean_weights)?;
            for (name, x) in [("class_logits", logits), ("boxes_cxcywh", found.boxes)] {
                let to_last_query = g.slice_rows(x, 0, x.rows() - tokens + queries)?;
                g.output(name, to_last_query);
            }
            g.output("presence_logit", found.presence_logits);
            Ok(())
        })
    }
}
