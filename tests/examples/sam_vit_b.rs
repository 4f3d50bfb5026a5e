//! Predicts the time of SAM ViT-B's encoder as a porter would write it, from the public layers alone.
//!
//! usage: sam_vit_b [MHZ]

use std::error::Error;

use lensing::graph::layers::{
    Block, FeedForward, MultiHeadAttention, Norm, WindowOrder, conv_without_bias, layer_norm,
    patch_embedding,
};
use lensing::graph::{AttentionOptions, Conv, Graph, Grid, Result, Shape, Tensor, Weights};
use lensing::{Precision, Profiler};

const SIDE: usize = 64;
const PATCH: usize = 16;
const WIDTH: usize = 768;
const NECK: usize = 256;
const WINDOW: usize = 14;
const EPSILON: f32 = 1e-6;

fn block(g: &mut Graph, w: &Weights, x: Tensor, is_global: bool) -> Result<Tensor> {
    let side = if is_global { SIDE } else { WINDOW };
    let order = WindowOrder::new(Grid::square(SIDE), side);
    let attention = MultiHeadAttention::new(AttentionOptions::heads(12).windows(order.windows()))
        .fused("qkv", "proj")
        .relative_bias(Grid::square(side), ["rel_pos_h", "rel_pos_w"]);
    let mlp = FeedForward::mlp(4 * WIDTH, Graph::gelu).named(["lin1", "lin2"]);
    let block = Block::new(Norm::Layer(EPSILON), attention, mlp).named([
        "layer_norm1",
        "attn",
        "layer_norm2",
        "mlp",
    ]);
    if is_global {
        return block.apply(g, w, x);
    }
    block.apply_with(g, w, x, |g, attention, w, x| {
        let windows = g.gather_rows(x, order.windowed())?;
        let attended = attention.apply(g, w, [windows; 3])?;
        g.gather_rows(attended, order.raster())
    })
}

fn encoder(w: &Weights) -> Result<Graph> {
    let mut g = Graph::new();
    let patches = g.input(Shape::new(SIDE * SIDE, 3 * PATCH * PATCH));
    let embedded = patch_embedding(&mut g, &w.at("patch_embed"), patches, WIDTH, PATCH, true)?;
    let positions = g.constant(&w.get("pos_embed", &[SIDE * SIDE, WIDTH])?);
    let mut x = g.add(embedded, positions)?;
    for layer in 0..12 {
        x = block(&mut g, &w.at("layers").at(layer), x, layer % 3 == 2)?;
    }
    for (step, kernel) in [(1, 1), (2, 3)] {
        let conv = Conv {
            grid: Grid::square(SIDE),
            kernel,
            stride: 1,
            padding: kernel / 2,
        };
        x = conv_without_bias(&mut g, &w.at(format!("neck.conv{step}")), x, NECK, conv)?;
        x = layer_norm(&mut g, &w.at(format!("neck.layer_norm{step}")), x, EPSILON)?;
    }
    g.output("embeddings", x);
    Ok(g)
}

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let mhz = std::env::args().nth(1).map(|mhz| mhz.parse()).transpose()?;
    // The weights' values do not affect a prediction.
    let weights = Weights::generated(|_, dims| vec![0.0; dims.iter().product()]);
    let mut profiler = Profiler::open("emulator", Precision::Fast, mhz)?;
    println!(
        "{}",
        profiler
            .profile("SAM ViT-B's encoder", &encoder(&weights)?)?
            .summary()
    );
    Ok(())
}
