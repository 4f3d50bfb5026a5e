//! The two ways in which SAM 3's tensors are named. The network asks for the Hub's names.

use lensing_graph::{Checkpoint, StoredTensor};

use crate::{Error, Result};

/// Whose names a checkpoint has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// transformers', as in `model.safetensors`.
    Hub,
    /// Meta's, as in `sam3.pt`.
    Upstream,
}

/// The start of a name in Meta's layout and in the Hub's. `#` is a layer's number, and `*` is each of q, k and v, which
/// Meta stacks in one tensor.
type Pair = [&'static str; 2];

const ENCODER_LAYER: &[Pair] = &[
    ["self_attn.in_proj_", "self_attn.*_proj."],
    ["self_attn.out_proj.", "self_attn.o_proj."],
    ["cross_attn_image.in_proj_", "cross_attn.*_proj."],
    ["cross_attn_image.out_proj.", "cross_attn.o_proj."],
    ["linear#.", "mlp.fc#."],
    ["norm#.", "layer_norm#."],
];

/// Each module, and what is spelled differently within it. The first that matches counts.
#[rustfmt::skip]
const MODULES: &[(Pair, &[Pair])] = &[
    (["backbone.vision_backbone.trunk.blocks.#.", "vision_encoder.backbone.layers.#."], &[
        ["attn.qkv.", "attention.*_proj."],
        ["attn.proj.", "attention.o_proj."],
        ["norm#.", "layer_norm#."],
    ]),
    (["backbone.vision_backbone.trunk.", "vision_encoder.backbone."], &[
        ["pos_embed", "embeddings.position_embeddings"],
        ["patch_embed.proj.", "embeddings.patch_embeddings.projection."],
        ["ln_pre.", "layer_norm."],
    ]),
    (["backbone.vision_backbone.convs.0.dconv_2x2_0.", "vision_encoder.neck.fpn_layers.0.scale_layers.0."], &[]),
    (["backbone.vision_backbone.convs.#.", "vision_encoder.neck.fpn_layers.#."], &[
        ["dconv_2x2.", "scale_layers.0."],
        ["dconv_2x2_1.", "scale_layers.2."],
        ["conv_1x1.", "proj1."],
        ["conv_3x3.", "proj2."],
    ]),
    (["backbone.language_backbone.encoder.transformer.resblocks.#.", "text_encoder.text_model.encoder.layers.#."], &[
        ["attn.in_proj_", "self_attn.*_proj."],
        ["attn.out_proj.", "self_attn.out_proj."],
        ["ln_#.", "layer_norm#."],
        ["mlp.c_fc.", "mlp.fc1."],
        ["mlp.c_proj.", "mlp.fc2."],
    ]),
    (["backbone.language_backbone.encoder.", "text_encoder.text_model."], &[
        ["positional_embedding", "embeddings.position_embedding.weight"],
        ["token_embedding.", "embeddings.token_embedding."],
        ["ln_final.", "final_layer_norm."],
    ]),
    (["backbone.language_backbone.resizer.", "text_projection."], &[]),
    (["geometry_encoder.encode.#.", "geometry_encoder.layers.#."], ENCODER_LAYER),
    (["geometry_encoder.", "geometry_encoder."], &[
        ["norm.", "prompt_layer_norm."],
        ["img_pre_norm.", "vision_layer_norm."],
        ["encode_norm.", "output_layer_norm."],
    ]),
    (["transformer.encoder.layers.#.", "detr_encoder.layers.#."], ENCODER_LAYER),
    (["transformer.decoder.layers.#.", "detr_decoder.layers.#."], &[
        ["self_attn.in_proj_", "self_attn.*_proj."],
        ["self_attn.out_proj.", "self_attn.o_proj."],
        ["ca_text.in_proj_", "text_cross_attn.*_proj."],
        ["ca_text.out_proj.", "text_cross_attn.o_proj."],
        ["cross_attn.in_proj_", "vision_cross_attn.*_proj."],
        ["cross_attn.out_proj.", "vision_cross_attn.o_proj."],
        ["norm1.", "vision_cross_attn_layer_norm."],
        ["catext_norm.", "text_cross_attn_layer_norm."],
        ["norm2.", "self_attn_layer_norm."],
        ["norm3.", "mlp_layer_norm."],
        ["linear#.", "mlp.fc#."],
    ]),
    (["transformer.decoder.bbox_embed.", "detr_decoder.box_head."], STACK),
    (["transformer.decoder.boxRPB_embed_x.", "detr_decoder.box_rpb_embed_x."], STACK),
    (["transformer.decoder.boxRPB_embed_y.", "detr_decoder.box_rpb_embed_y."], STACK),
    (["transformer.decoder.presence_token_head.", "detr_decoder.presence_head."], STACK),
    (["transformer.decoder.ref_point_head.", "detr_decoder.ref_point_head."], STACK),
    (["transformer.decoder.", "detr_decoder."], &[
        ["norm.", "output_layer_norm."],
        ["presence_token_out_norm.", "presence_layer_norm."],
    ]),
    (["segmentation_head.", "mask_decoder."], &[
        ["mask_predictor.mask_embed.", "mask_embedder."],
        ["cross_attn_norm.", "prompt_cross_attn_norm."],
        ["cross_attend_prompt.in_proj_", "prompt_cross_attn.*_proj."],
        ["cross_attend_prompt.out_proj.", "prompt_cross_attn.o_proj."],
        ["instance_seg_head.", "instance_projection."],
    ]),
    (["dot_prod_scoring.prompt_mlp.out_norm.", "dot_product_scoring.text_mlp_out_norm."], &[]),
    (["dot_prod_scoring.prompt_mlp.", "dot_product_scoring.text_mlp."], STACK),
    (["dot_prod_scoring.", "dot_product_scoring."], &[["prompt_proj.", "text_proj."], ["hs_proj.", "query_proj."]]),
];

const STACK: &[Pair] = &[["layers.0.", "layer1."], ["layers.1.", "layer2."], ["layers.2.", "layer3."]];
const STACKED_PARTS: [&str; 3] = ["q", "k", "v"];

impl Layout {
    /// What this layout calls the tensor that the network asks for as `name`.
    pub fn spell(self, name: &str) -> String {
        let stacked = STACKED_PARTS
            .iter()
            .fold(name.to_owned(), |name, part| name.replace(&format!(".{part}_proj."), ".*_proj."));
        let upstream = (self == Self::Upstream).then(|| translate(&stacked, |[upstream, hub]| [hub, upstream]));
        upstream.flatten().unwrap_or_else(|| name.into())
    }
}

/// The detector's tensors under the Hub's names, whatever a trainer has wrapped them in.
pub fn detector(checkpoint: Checkpoint) -> Result<(Checkpoint, Layout)> {
    let tensors: Vec<_> = checkpoint.into_iter().map(|(name, tensor)| (unwrapped(&name), tensor)).collect();
    let anchors = [("vision_encoder.backbone.", Layout::Hub), ("backbone.vision_backbone.trunk.", Layout::Upstream)];
    let prefixes = tensors.iter().flat_map(|(name, _)| {
        anchors.iter().filter_map(|&(anchor, layout)| Some((&name[..name.find(anchor)?], layout)))
    });
    // A training checkpoint may hold further copies, such as a moving average. Meta's code takes `model`.
    let (prefix, layout) =
        prefixes.min_by_key(|(prefix, _)| (!prefix.starts_with("model."), prefix.len())).ok_or_else(|| {
            Error::Model("the weights hold no SAM 3 vision encoder; use a complete checkpoint of SAM 3".into())
        })?;
    let within = tensors.iter().filter_map(|(name, tensor)| Some((name.strip_prefix(prefix)?, tensor)));
    let renamed = within.flat_map(|(name, tensor)| match layout {
        Layout::Hub => vec![(name.to_owned(), tensor.clone())],
        Layout::Upstream => from_upstream(name, tensor),
    });
    Ok((renamed.collect(), layout))
}

/// `name` without what data parallelism and `torch.compile` add at any depth.
fn unwrapped(name: &str) -> String {
    name.split('.').filter(|part| !matches!(*part, "module" | "_orig_mod")).collect::<Vec<_>>().join(".")
}

/// The Hub tensors in one of Meta's. One that cannot be cut up is passed on whole, to be refused for its shape.
fn from_upstream(name: &str, tensor: &StoredTensor) -> Vec<(String, StoredTensor)> {
    let Some(hub) = translate(name, |pair| pair) else { return Vec::new() };
    let extent = |axis: usize| tensor.dims().get(axis).copied().unwrap_or(0);
    let or_whole = |part: Option<StoredTensor>| part.unwrap_or_else(|| tensor.clone());
    if hub.contains('*') {
        let rows = if extent(0).is_multiple_of(3) { extent(0) / 3 } else { 0 };
        let part = |(at, part)| (hub.replace('*', part), or_whole(tensor.narrow(0, at * rows..(at + 1) * rows)));
        STACKED_PARTS.into_iter().enumerate().map(part).collect()
    } else if name.ends_with("pos_embed") {
        // The first row is for a class token that SAM 3 does not have.
        vec![(hub, or_whole(tensor.narrow(1, 1..extent(1))))]
    } else {
        vec![(hub, tensor.clone())]
    }
}

/// Spells `name` the other way. `direction` turns a pair into what to look for and what to put in its place.
fn translate(name: &str, direction: fn(Pair) -> Pair) -> Option<String> {
    MODULES.iter().find_map(|&(module, parts)| {
        let (module, rest) = replace_start(name, direction(module))?;
        let (part, rest) =
            parts.iter().find_map(|&part| replace_start(rest, direction(part))).unwrap_or((String::new(), rest));
        Some(module + &part + rest)
    })
}

/// If `name` starts with `from`: `to` with the same layer number, and the rest of `name`.
fn replace_start(name: &str, [from, to]: Pair) -> Option<(String, &str)> {
    let Some((before, after)) = from.split_once('#') else { return Some((to.into(), name.strip_prefix(from)?)) };
    let rest = name.strip_prefix(before)?;
    let (number, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).filter(|&digits| digits > 0)?);
    Some((to.replace('#', number), rest.strip_prefix(after)?))
}
