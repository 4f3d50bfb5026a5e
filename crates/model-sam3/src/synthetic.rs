//! Stand-in weights of any size: a pure function of each tensor's Hub name and shape.
//!
//! `tests/tools/synthetic.py` gives Meta's code the same values.

use rayon::prelude::*;

const TABLES: [&str; 7] = [
    "position_embedding",
    "token_embedding",
    "query_embed",
    "reference_points",
    "presence_token",
    "label_embed",
    "cls_embed",
];

/// How the names of the tracker's tables end. They are left unscaled.
const TRACKER_TABLES: [&str; 7] = [
    "_token.weight",
    "_tokens.weight",
    "_embed.weight",
    "_embedding",
    "_encoding",
    "_pointer",
    "_parameter",
];

/// Values scaled so that attention is selective, and tokens and queries stay distinct through every layer.
pub fn tensor(name: &str, dims: &[usize]) -> Vec<f32> {
    // The Hub stores these frequencies twice.
    let name = &name.replace("shared_image_embedding", "prompt_encoder.shared_embedding");
    let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
    let (scale, offset) = if name.starts_with("tracker_model.") && ends_in(&TRACKER_TABLES) {
        (1.0, 0.0)
    } else if ends_in(&["pred_obj_score_head.proj_out.bias"]) {
        // This keeps a tracked object present.
        (0.0625, 2.0)
    } else if name.ends_with(".bias") {
        (0.0625, 0.0)
    } else if dims.len() == 1 {
        (0.25, 1.0)
    } else if TABLES.iter().any(|table| name.contains(table)) {
        (1.5, 0.0)
    } else {
        let fan_in = if name.contains("scale_layers") {
            dims[0]
        } else {
            dims[1..].iter().product()
        };
        let sharp = ends_in(&["q_proj.weight", "k_proj.weight"]);
        let quiet = ends_in(&[
            "o_proj.weight",
            "out_proj.weight",
            "fc2.weight",
            "box_head.layer3.weight",
        ]);
        let gain = if sharp {
            1.5
        } else if quiet {
            0.375
        } else {
            1.0
        };
        ((gain * (3.0 / fan_in as f64).sqrt()) as f32, 0.0)
    };
    let seed = fnv1a(name);
    (0..dims.iter().product::<usize>())
        .into_par_iter()
        .map(|at| uniform(seed, at as u64) * scale + offset)
        .collect()
}

fn fnv1a(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// A value in [-1, 1), from the top 24 bits of a SplitMix64 stream.
fn uniform(seed: u64, place: u64) -> f32 {
    let z = (place + 1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .wrapping_add(seed);
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((z ^ z >> 31) >> 40) as f32 / (1 << 23) as f32 - 1.0
}
