//! The decoder: queries that each refine a box, and a presence token that follows them.
//!
//! It takes several phrases at once, each in its own run of rows. A bf16 coordinate moves in steps of 1/256 of the
//! image, so all that holds one is kept in fp32.

use lensing_graph::layers::{self, MultiHeadAttention};
use lensing_graph::{
    Accuracy, AttentionBias, AttentionOptions, Axis, Constant, Graph, MASKED, NO_ROW, Result,
    Shape, State, Tensor, Weights,
};

use super::box_bias::BoxBias;
use super::encoder::Context;
use super::position::{self, column};
use super::{ROW_MULTIPLE, norm, two_layers};
use crate::Config;

/// The last layer's results.
pub struct Predictions {
    /// After the output norm, with a row for every token.
    pub queries: Tensor,
    /// Centre and size, as shares of the image, with a row for every token.
    pub boxes: Tensor,
    /// A row for each phrase.
    pub presence_logits: Tensor,
}

/// The queries, the presence token, and padding that no token attends to.
pub fn tokens_of_a_phrase(config: &Config) -> usize {
    (config.decoder.num_queries + 1).next_multiple_of(ROW_MULTIPLE)
}

/// One phrase's tokens after the first self-attention, the embeddings of their boxes, and their biases by row and by column.
pub type Begun = [Tensor; 4];

pub fn begun_shapes(config: &Config) -> [Shape; 4] {
    let width = config.width();
    let biases = config.decoder.num_attention_heads * config.vit().side();
    [width, width, biases, biases].map(|cols| Shape::new(tokens_of_a_phrase(config), cols))
}

pub struct Decoder<'a> {
    w: &'a Weights,
    config: &'a Config,
    phrases: usize,
    box_bias: BoxBias<'a>,
    /// A column with a one for each query, and a zero for each other token.
    has_box: Tensor,
    /// Hides the padding.
    token_mask: Tensor,
}

impl<'a> Decoder<'a> {
    pub fn new(g: &mut Graph, w: &'a Weights, config: &'a Config, phrases: usize) -> Result<Self> {
        let tokens = tokens_of_a_phrase(config);
        let queries = config.decoder.num_queries;
        let places = (0..tokens).cycle().take(phrases * tokens);
        let has_box = places.clone().map(|at| f32::from(at < queries)).collect();
        let mask = places.map(|at| if at > queries { MASKED } else { 0.0 });
        let column = Shape::new(phrases * tokens, 1);
        Ok(Self {
            w,
            config,
            phrases,
            box_bias: BoxBias::new(g, w, config)?,
            has_box: g.constant(&Constant::new("tokens with a box", column, has_box)),
            token_mask: position::row(g, "padding tokens", mask.collect()),
        })
    }

    /// The first layer as far as neither image nor prompt matters, for one phrase.
    pub fn begin(&self, g: &mut Graph) -> Result<Begun> {
        let Self { w, config, .. } = *self;
        g.scope(w.path(), |g| {
            let dims = [config.decoder.num_queries, config.width()];
            let queries = layers::parameter(g, w, "query_embed.weight", &dims)?;
            let presence = layers::parameter(g, w, "presence_token.weight", &[1, config.width()])?;
            let tokens = g.concat(Axis::Rows, queries, presence)?;
            let rows = (0..tokens.rows() as u32).chain(std::iter::repeat(NO_ROW));
            let rows: Vec<_> = rows.take(tokens_of_a_phrase(config)).collect();
            let tokens = g.gather_rows(tokens, rows)?;
            let boxes = self.first_boxes(g)?;
            let places = self.embed_boxes(g, boxes)?;
            let tokens = self.attend_to_itself(g, 0, tokens, places)?;
            let distances = self.box_bias.distances(g, boxes)?;
            let [by_row, by_column] = self.box_bias.by_axis(g, distances, 0)?;
            Ok([tokens, places, by_row, by_column])
        })
    }

    /// What the image's `positions` add to the keys of a layer. With that, keys and values are made of one tensor.
    pub fn key_positions(&self, g: &mut Graph, layer: usize, positions: Tensor) -> Result<Tensor> {
        let w = self.w.at("layers").at(layer).at("vision_cross_attn.k_proj");
        layers::linear_without_bias(g, &w, positions, positions.cols())
    }

    /// All that follows [`Decoder::begin`]. `images` has the image as each phrase sees it.
    pub fn finish(
        &self,
        g: &mut Graph,
        [tokens, places, by_row, by_column]: Begun,
        key_positions: &[State],
        images: &[Tensor],
        prompts: Context,
    ) -> Result<Predictions> {
        let Self { w, config, .. } = *self;
        g.scope(w.path(), |g| {
            let mut x = self.for_each_phrase(g, tokens)?;
            let mut places = self.for_each_phrase(g, places)?;
            let mut queries = x;
            let mut boxes = self.first_boxes(g)?;
            for (index, key_positions) in key_positions.iter().enumerate() {
                let mut distances = None;
                if index > 0 {
                    places = self.embed_boxes(g, boxes)?;
                    x = self.attend_to_itself(g, index, x, places)?;
                    distances = Some(self.box_bias.distances(g, boxes)?);
                }
                let bias = |g: &mut Graph, phrase| match distances {
                    Some(distances) => self.box_bias.by_axis(g, distances, phrase),
                    None => Ok([by_row, by_column]),
                };
                let layer = &w.at("layers").at(index);
                x = g.scope(layer.path(), |g| {
                    let placed = g.add(x, places)?;
                    let text = layer.at("text_cross_attn");
                    let options = self.options().windows(self.phrases);
                    let update = prompts.attend(g, &text, placed, options)?;
                    let x = add_and_norm(g, layer, "text_cross_attn_layer_norm", update, x)?;
                    let placed = g.add(x, places)?;
                    let vision = layer.at("vision_cross_attn");
                    let positions = g.load(key_positions);
                    let update =
                        self.attend_to_images(g, &vision, placed, images, positions, bias)?;
                    let x = add_and_norm(g, layer, "vision_cross_attn_layer_norm", update, x)?;
                    let inner = config.decoder.intermediate_size;
                    let update = layers::mlp(g, &layer.at("mlp"), x, inner, Graph::relu)?;
                    add_and_norm(g, layer, "mlp_layer_norm", update, x)
                })?;
                queries = norm(g, w, "output_layer_norm", x)?;
                boxes = refine(g, &w.at("box_head"), queries, boxes)?;
            }
            let rows = (config.decoder.num_queries as u32..).step_by(tokens.rows());
            let presence = g.gather_rows(x, rows.take(self.phrases).collect::<Vec<_>>())?;
            let presence = norm(g, w, "presence_layer_norm", presence)?;
            Ok(Predictions {
                queries,
                boxes,
                presence_logits: head(g, &w.at("presence_head"), presence, 1)?,
            })
        })
    }

    fn options(&self) -> AttentionOptions {
        AttentionOptions::heads(self.config.decoder.num_attention_heads)
    }

    fn for_each_phrase(&self, g: &mut Graph, x: Tensor) -> Result<Tensor> {
        if self.phrases == 1 {
            return Ok(x);
        }
        let rows: Vec<_> = (0..x.rows() as u32).collect();
        g.gather_rows(x, rows.repeat(self.phrases))
    }

    /// The other tokens get boxes too, which nothing reads.
    fn first_boxes(&self, g: &mut Graph) -> Result<Tensor> {
        let (tokens, phrases) = (tokens_of_a_phrase(self.config), self.phrases);
        let logits = self.w.rearranged(
            "reference_points.weight",
            &[self.config.decoder.num_queries, 4],
            &format!("for {phrases} phrases"),
            Shape::new(phrases * tokens, 4),
            move |mut logits| {
                logits.resize(4 * tokens, 0.0);
                logits.repeat(phrases)
            },
        )?;
        g.with_accuracy(Accuracy::Fp32, |g| {
            let logits = g.constant(&logits);
            g.sigmoid(logits)
        })
    }

    fn embed_boxes(&self, g: &mut Graph, boxes: Tensor) -> Result<Tensor> {
        let width = self.config.width();
        let columns = [column::Y, column::X, column::WIDTH, column::HEIGHT];
        let sines = g.with_accuracy(Accuracy::Fp32, |g| {
            position::embed(g, boxes, &columns, width / 2)
        })?;
        let places = two_layers(g, &self.w.at("ref_point_head"), sines, width, width)?;
        g.mul(places, self.has_box)
    }

    fn attend_to_itself(
        &self,
        g: &mut Graph,
        layer: usize,
        x: Tensor,
        places: Tensor,
    ) -> Result<Tensor> {
        let w = &self.w.at("layers").at(layer);
        let options = self.options().windows(self.phrases);
        let attention = MultiHeadAttention::new(options.key_mask(self.token_mask));
        g.scope(w.path(), |g| {
            let placed = g.add(x, places)?;
            let update = attention.apply(g, &w.at("self_attn"), [placed, placed, x])?;
            add_and_norm(g, w, "self_attn_layer_norm", update, x)
        })
    }

    /// The phrases take turns, since the keys, values and biases of all would not fit on a chip together.
    fn attend_to_images(
        &self,
        g: &mut Graph,
        w: &Weights,
        x: Tensor,
        images: &[Tensor],
        key_positions: Tensor,
        bias: impl Fn(&mut Graph, usize) -> Result<[Tensor; 2]>,
    ) -> Result<Tensor> {
        let tokens = tokens_of_a_phrase(self.config);
        let project = |g: &mut Graph, name, x: Tensor| layers::linear(g, &w.at(name), x, x.cols());
        g.scope(w.path(), |g| {
            let queries = project(g, "q_proj", x)?;
            let mut gathered = None;
            for (phrase, &image) in images.iter().enumerate() {
                let [by_row, by_column] = bias(g, phrase)?;
                let options = self.options().bias(AttentionBias::RowAndColumn {
                    grid: self.config.grid(),
                    by_row,
                    by_column,
                });
                let q = g.slice_rows(queries, phrase * tokens, tokens)?;
                let k = project(g, "k_proj", image)?;
                let k = g.add(k, key_positions)?;
                let v = project(g, "v_proj", image)?;
                let own = g.attention(q, k, v, options)?;
                gathered = Some(match gathered {
                    Some(earlier) => g.concat(Axis::Rows, earlier, own)?,
                    None => own,
                });
            }
            project(g, "o_proj", gathered.expect("there is a phrase"))
        })
    }
}

fn add_and_norm(
    g: &mut Graph,
    w: &Weights,
    name: &str,
    update: Tensor,
    x: Tensor,
) -> Result<Tensor> {
    let sum = g.add(update, x)?;
    norm(g, w, name, sum)
}

/// Moves `boxes` by what the box head predicts, in the space before the sigmoid.
fn refine(g: &mut Graph, w: &Weights, queries: Tensor, boxes: Tensor) -> Result<Tensor> {
    const MIN_SHARE: f32 = 1e-3;
    let log = |g: &mut Graph, x| {
        let held = g.clamp(x, MIN_SHARE, 1.0)?;
        g.log(held)
    };
    g.scope(w.path(), |g| {
        let offsets = head(g, w, queries, 4)?;
        g.with_accuracy(Accuracy::Fp32, |g| {
            let complement = g.affine(boxes, -1.0, 1.0)?;
            let above = log(g, boxes)?;
            let below = log(g, complement)?;
            let logits = g.sub(above, below)?;
            let logits = g.add(offsets, logits)?;
            g.sigmoid(logits)
        })
    })
}

/// Three linear layers, the last of which gives `outputs` values in fp32.
fn head(g: &mut Graph, w: &Weights, x: Tensor, outputs: usize) -> Result<Tensor> {
    let hidden = two_layers(g, w, x, x.cols(), x.cols())?;
    let hidden = g.relu(hidden)?;
    g.with_accuracy(Accuracy::Fp32, |g| {
        layers::linear(g, &w.at("layer3"), hidden, outputs)
    })
}
