//! What follows the two-way transformer: the image is enlarged, and each mask's token becomes a filter over it.

use lensing_graph::{
    Accuracy, Axis, Constant, Graph, Grid, Result, Shape, Tensor, Weights, layers,
};

use super::prompt_encoder::{MASKS, Token};
use super::two_way::{Sides, mlp};
use crate::HeadConfig;

const EPSILON: f32 = 1e-6;
/// Pixels in the square that one row of the finest level holds.
pub const SQUARE: usize = 4;

/// Adds the outputs of each of `prompts`: its row of `iou`, and `mask_logits.N` with a row for each square of pixels, in
/// Z-order. A row holds every mask's logit for the square's first pixel, then for the next.
pub fn decode(
    g: &mut Graph,
    w: &Weights,
    config: &HeadConfig,
    prompts: usize,
    Sides { tokens, image }: Sides,
    [fine, middle]: [Tensor; 2],
) -> Result<()> {
    let cells = image.rows() / prompts;
    presence(g, w, prompts, tokens)?;

    // Candidates often lie closer than a step of bf16.
    let iou_tokens = of_each_prompt(g, tokens, prompts, Token::Iou)?;
    let iou = g.with_accuracy(Accuracy::Fp32, |g| {
        let head = w.at("iou_prediction_head");
        let logits = mlp(
            g,
            &head,
            iou_tokens,
            config.iou_layers,
            config.iou_width,
            MASKS,
        )?;
        g.sigmoid(logits)
    })?;
    g.output("iou", iou);

    let filters = filters(g, &w.at("output_hypernetworks_mlps"), tokens, prompts)?;
    for prompt in 0..prompts {
        let own = |g: &mut Graph, x, rows| {
            if prompts == 1 {
                Ok(x)
            } else {
                g.slice_rows(x, prompt * rows, rows)
            }
        };
        let image = own(g, image, cells)?;
        let filters = own(g, filters, SQUARE * MASKS)?;
        let squares = enlarge(g, w, image, [fine, middle])?;
        let logits = g.linear(squares, filters, None)?;
        g.output(format!("mask_logits.{prompt}"), logits);
    }
    Ok(())
}

/// Adds the output `object_logit`, with a row for each of `prompts`.
pub fn presence(g: &mut Graph, w: &Weights, prompts: usize, tokens: Tensor) -> Result<()> {
    let object_tokens = of_each_prompt(g, tokens, prompts, Token::Object)?;
    let head = w.at("pred_obj_score_head");
    let object_logit = mlp(g, &head, object_tokens, 3, tokens.cols(), 1)?;
    g.output("object_logit", object_logit);
    Ok(())
}

fn of_each_prompt(g: &mut Graph, tokens: Tensor, prompts: usize, token: Token) -> Result<Tensor> {
    let row = |at: usize| (at * tokens.rows() / prompts + token as usize) as u32;
    g.gather_rows(tokens, (0..prompts).map(row).collect::<Vec<_>>())
}

/// Four times the resolution. The last step leaves each square's pixels side by side, as they are in `fine`.
fn enlarge(
    g: &mut Graph,
    w: &Weights,
    image: Tensor,
    [fine, middle]: [Tensor; 2],
) -> Result<Tensor> {
    // The squares of an image that is one pixel wide come out in Z-order.
    let column = Grid {
        height: image.rows(),
        width: 1,
    };
    let x = layers::transposed_conv(g, &w.at("upscale_conv1"), image, middle.cols(), column, 2)?;
    let x = g.add(x, middle)?;
    let x = layers::layer_norm(g, &w.at("upscale_layer_norm"), x, EPSILON)?;
    let x = g.gelu(x)?;
    let x = layers::transposed_conv_squares(g, &w.at("upscale_conv2"), x, fine.cols() / SQUARE, 2)?;
    let x = g.add(x, fine)?;
    g.gelu(x)
}

/// For each prompt, a block-diagonal matrix that applies every mask's filter to every pixel of a square. Four masks alone
/// would fill an eighth of a tile, and the rest would cross the bus for nothing.
fn filters(g: &mut Graph, w: &Weights, tokens: Tensor, prompts: usize) -> Result<Tensor> {
    let width = tokens.cols();
    let channels = tokens.cols() / 8;
    // A network costs no more on all tokens than on its own, since a prompt's tokens are one tile.
    let mut network = |mask: usize| mlp(g, &w.at(mask), tokens, 3, width, channels);
    let [a, b, c, d] = [network(0)?, network(1)?, network(2)?, network(3)?];
    let first = g.concat(Axis::Rows, a, b)?;
    let second = g.concat(Axis::Rows, c, d)?;
    let all = g.concat(Axis::Rows, first, second)?;

    let shape = Shape::new(prompts * SQUARE * MASKS, SQUARE * channels);
    let element = |at: usize| {
        let prompt = at / shape.cols / (SQUARE * MASKS);
        let mask = at / shape.cols % MASKS;
        let token = prompt * tokens.rows() / prompts + Token::FirstMask as usize + mask;
        ((mask * tokens.rows() + token) * channels + at % channels) as u32
    };
    let elements: Vec<u32> = (0..shape.elements()).map(element).collect();
    let repeated = g.gather_elements(all, shape, elements)?;
    let on_diagonal =
        |at: usize| f32::from(at / shape.cols / MASKS % SQUARE == at % shape.cols / channels);
    let ones = (0..shape.elements()).map(on_diagonal).collect();
    let diagonal = g.constant(&Constant::new("diagonal blocks", shape, ones));
    g.mul(repeated, diagonal)
}
