//! The two ways in which SAM 3's tensors are named. The network asks for the Hub's names.

use std::collections::BTreeMap;

use lensing_weights::{Checkpoint, StoredTensor};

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
/// Each module, and what is spelled differently within it. The first that matches counts.
type Table = &'static [(Pair, &'static [Pair])];

const ENCODER_LAYER: &[Pair] = &[
    ["self_attn.in_proj_", "self_attn.*_proj."],
    ["self_attn.out_proj.", "self_attn.o_proj."],
    ["cross_attn_image.in_proj_", "cross_attn.*_proj."],
    ["cross_attn_image.out_proj.", "cross_attn.o_proj."],
    ["linear#.", "mlp.fc#."],
    ["norm#.", "layer_norm#."],
];

const NECK_LEVEL: &[Pair] = &[
    ["dconv_2x2.", "scale_layers.0."],
    ["dconv_2x2_1.", "scale_layers.2."],
    ["conv_1x1.", "proj1."],
    ["conv_3x3.", "proj2."],
];

#[rustfmt::skip]
const DETECTOR: Table = &[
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
    (["backbone.vision_backbone.convs.#.", "vision_encoder.neck.fpn_layers.#."], NECK_LEVEL),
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

/// Meta keeps the tracker's neck in the detector's backbone, and the rest under `tracker.`.
#[rustfmt::skip]
const TRACKER: Table = &[
    (["backbone.vision_backbone.sam2_convs.0.dconv_2x2_0.", "tracker_neck.fpn_layers.0.scale_layers.0."], &[]),
    (["backbone.vision_backbone.sam2_convs.#.", "tracker_neck.fpn_layers.#."], NECK_LEVEL),
    (["tracker.transformer.encoder.layers.#.", "tracker_model.memory_attention.layers.#."], &[
        ["self_attn.out_proj.", "self_attn.o_proj."],
        ["cross_attn_image.out_proj.", "cross_attn_image.o_proj."],
        ["norm#.", "layer_norm#."],
    ]),
    (["tracker.transformer.encoder.norm.", "tracker_model.memory_attention.layer_norm."], &[]),
    (["tracker.maskmem_backbone.mask_downsampler.encoder.", "tracker_model.memory_encoder.mask_downsampler."], &[
        ["0.", "layers.0.conv."], ["1.", "layers.0.layer_norm."],
        ["3.", "layers.1.conv."], ["4.", "layers.1.layer_norm."],
        ["6.", "layers.2.conv."], ["7.", "layers.2.layer_norm."],
        ["9.", "layers.3.conv."], ["10.", "layers.3.layer_norm."],
        ["12.", "final_conv."],
    ]),
    (["tracker.maskmem_backbone.fuser.layers.#.", "tracker_model.memory_encoder.memory_fuser.layers.#."], &[
        ["gamma", "scale"],
        ["dwconv.", "depthwise_conv."],
        ["norm.", "layer_norm."],
        ["pwconv#.", "pointwise_conv#."],
    ]),
    (["tracker.maskmem_backbone.", "tracker_model.memory_encoder."], &[
        ["pix_feat_proj.", "feature_projection."],
        ["out_proj.", "projection."],
    ]),
    (["tracker.sam_prompt_encoder.", "tracker_model.prompt_encoder."], &[
        ["pe_layer.positional_encoding_gaussian_matrix", "shared_embedding.positional_embedding"],
        ["mask_downscaling.0.", "mask_embed.conv1."], ["mask_downscaling.1.", "mask_embed.layer_norm1."],
        ["mask_downscaling.3.", "mask_embed.conv2."], ["mask_downscaling.4.", "mask_embed.layer_norm2."],
        ["mask_downscaling.6.", "mask_embed.conv3."],
    ]),
    (["tracker.sam_mask_decoder.transformer.layers.#.", "tracker_model.mask_decoder.transformer.layers.#."], &[
        ["self_attn.out_proj.", "self_attn.o_proj."],
        ["cross_attn_token_to_image.out_proj.", "cross_attn_token_to_image.o_proj."],
        ["cross_attn_image_to_token.out_proj.", "cross_attn_image_to_token.o_proj."],
        ["norm#.", "layer_norm#."],
        ["mlp.lin1.", "mlp.proj_in."],
        ["mlp.lin2.", "mlp.proj_out."],
    ]),
    (["tracker.sam_mask_decoder.output_hypernetworks_mlps.#.", "tracker_model.mask_decoder.output_hypernetworks_mlps.#."], MLP),
    (["tracker.sam_mask_decoder.iou_prediction_head.", "tracker_model.mask_decoder.iou_prediction_head."], MLP),
    (["tracker.sam_mask_decoder.pred_obj_score_head.", "tracker_model.mask_decoder.pred_obj_score_head."], MLP),
    (["tracker.sam_mask_decoder.", "tracker_model.mask_decoder."], &[
        ["transformer.final_attn_token_to_image.out_proj.", "transformer.final_attn_token_to_image.o_proj."],
        ["transformer.norm_final_attn.", "transformer.layer_norm_final_attn."],
        ["output_upscaling.0.", "upscale_conv1."],
        ["output_upscaling.1.", "upscale_layer_norm."],
        ["output_upscaling.3.", "upscale_conv2."],
    ]),
    (["tracker.obj_ptr_proj.", "tracker_model.object_pointer_proj."], MLP),
    (["tracker.", "tracker_model."], &[
        ["maskmem_tpos_enc", "memory_temporal_positional_encoding"],
        ["no_mem_embed", "no_memory_embedding"],
        ["no_mem_pos_enc", "no_memory_positional_encoding"],
        ["no_obj_ptr", "no_object_pointer"],
        ["no_obj_embed_spatial", "occlusion_spatial_embedding_parameter"],
        ["obj_ptr_tpos_proj.", "temporal_positional_encoding_projection_layer."],
    ]),
];

/// SAM 3.1's tracker and its two necks. It is another network, so only that model's detector is read.
const SAM_3_1_TRACKER: [&str; 3] = [
    "tracker.model.",
    "backbone.vision_backbone.interactive_convs.",
    "backbone.vision_backbone.propagation_convs.",
];

fn is_of_sam_3_1(name: &str) -> bool {
    SAM_3_1_TRACKER.iter().any(|start| name.starts_with(start))
}

const STACK: &[Pair] = &[
    ["layers.0.", "layer1."],
    ["layers.1.", "layer2."],
    ["layers.2.", "layer3."],
];
const MLP: &[Pair] = &[
    ["layers.0.", "proj_in."],
    ["layers.1.", "layers.0."],
    ["layers.2.", "proj_out."],
];
const STACKED_PARTS: [&str; 3] = ["q", "k", "v"];

impl Layout {
    /// What this layout calls the tensor that the network asks for as `name`.
    pub fn spell(self, name: &str) -> String {
        if self == Self::Hub {
            return name.into();
        }
        let mut stacked = name.to_owned();
        for part in STACKED_PARTS {
            stacked = stacked.replace(&format!(".{part}_proj."), ".*_proj.");
        }
        let backwards = |[upstream, hub]: Pair| [hub, upstream];
        translate(DETECTOR, &stacked, backwards)
            .or_else(|| translate(TRACKER, name, backwards))
            .unwrap_or_else(|| name.into())
    }
}

/// A checkpoint under the Hub's names, whatever a trainer has wrapped it in.
pub struct Tensors {
    /// The detector's tensors without a prefix, `tracker_model.*`, `tracker_neck.*`, and any that are unknown.
    pub all: Checkpoint,
    /// What a fingerprint covers. Journals store those, so this set must stay as it is.
    pub detector: Checkpoint,
    pub layout: Layout,
    /// Whether SAM 3.1's tracker was left out.
    pub is_sam_3_1: bool,
}

impl Tensors {
    pub fn find(checkpoint: &Checkpoint) -> Result<Self> {
        let checkpoint = without_averages(checkpoint.unwrapped())?;
        let (prefix, layout) = find_detector(&checkpoint)?.ok_or_else(|| {
            Error::Model(
                "the weights hold no SAM 3 vision encoder; use a complete checkpoint of SAM 3"
                    .into(),
            )
        })?;
        let parent = prefix
            .strip_suffix("detector.")
            .or(prefix.strip_suffix("detector_model."))
            .unwrap_or(prefix);
        let beside_detector = |(name, tensor): (String, StoredTensor)| {
            let is_tracker = |name: &&str| {
                ["tracker.", "tracker_model.", "tracker_neck."]
                    .iter()
                    .any(|it| name.starts_with(it))
            };
            let moved = name
                .strip_prefix(parent)
                .filter(is_tracker)
                .map(|name| format!("{prefix}{name}"));
            (moved.unwrap_or(name), tensor)
        };
        let all = checkpoint
            .clone()
            .into_iter()
            .map(beside_detector)
            .collect::<Checkpoint>()
            .below(prefix);
        let is_sam_3_1 = all.names().any(is_of_sam_3_1);
        let within = checkpoint
            .below(prefix)
            .into_iter()
            .filter(|(name, _)| !name.starts_with("../"));
        Ok(match layout {
            Layout::Hub => Self {
                all,
                detector: within.collect(),
                layout,
                is_sam_3_1,
            },
            Layout::Upstream => {
                let detector =
                    within.filter_map(|(name, tensor)| detector_from_upstream(&name, &tensor));
                Self {
                    all: from_upstream(all),
                    detector: detector.flatten().collect(),
                    layout,
                    is_sam_3_1,
                }
            }
        })
    }
}

fn find_detector(checkpoint: &Checkpoint) -> lensing_graph::Result<Option<(&str, Layout)>> {
    if let Some(prefix) = checkpoint.prefix_of("vision_encoder.backbone")? {
        return Ok(Some((prefix, Layout::Hub)));
    }
    Ok(checkpoint
        .prefix_of("backbone.vision_backbone.trunk")?
        .map(|prefix| (prefix, Layout::Upstream)))
}

/// Of several copies Meta's code takes `model`, so a checkpoint with one of that name needs no choice.
fn without_averages(checkpoint: Checkpoint) -> lensing_graph::Result<Checkpoint> {
    let Err(lensing_graph::Error::Copies { names }) = find_detector(&checkpoint) else {
        return Ok(checkpoint);
    };
    let (trained, others): (Vec<_>, Vec<_>) = names
        .iter()
        .partition(|name| name.split('.').next() == Some("model"));
    if trained.len() != 1 {
        return Ok(checkpoint);
    }
    let is_average = |name: &str| {
        others
            .iter()
            .any(|other| name.starts_with(&format!("{other}.")))
    };
    Ok(checkpoint
        .into_iter()
        .filter(|(name, _)| !is_average(name))
        .collect())
}

/// Meta's tensors under the Hub's names. One that has no such name gets one that no model asks for.
fn from_upstream(upstream: Checkpoint) -> Checkpoint {
    let mut hub = BTreeMap::new();
    for (name, tensor) in upstream {
        // That is where Meta's image model keeps the tracker, if it was built for clicks.
        let name = name.replacen("inst_interactive_predictor.model.", "tracker.", 1);
        if is_of_sam_3_1(&name) {
            continue;
        }
        let other = || {
            vec![(
                translate(TRACKER, &name, |pair| pair).unwrap_or(format!("../{name}")),
                tensor.clone(),
            )]
        };
        hub.extend(detector_from_upstream(&name, &tensor).unwrap_or_else(other));
    }
    let points = [0, 1, 2, 3]
        .map(|label| format!("tracker_model.prompt_encoder.point_embeddings.{label}.weight"));
    let rows: Option<Vec<_>> = points.iter().map(|name| hub.get(name)).collect();
    if let Some(table) = rows.and_then(|rows| StoredTensor::concatenated(&rows)) {
        hub.retain(|name, _| !points.contains(name));
        hub.insert(
            "tracker_model.prompt_encoder.point_embed.weight".into(),
            table,
        );
    }
    if let Some(shared) =
        hub.get("tracker_model.prompt_encoder.shared_embedding.positional_embedding")
    {
        hub.insert(
            "tracker_model.shared_image_embedding.positional_embedding".into(),
            shared.clone(),
        );
    }
    hub.into_iter().collect()
}

/// The Hub tensors in one of Meta's detector. One that cannot be cut up is passed on whole, to be refused for its shape.
fn detector_from_upstream(
    name: &str,
    tensor: &StoredTensor,
) -> Option<Vec<(String, StoredTensor)>> {
    let hub = translate(DETECTOR, name, |pair| pair)?;
    let extent = |axis: usize| tensor.dims().get(axis).copied().unwrap_or(0);
    let or_whole = |part: Option<StoredTensor>| part.unwrap_or_else(|| tensor.clone());
    Some(if hub.contains('*') {
        let rows = if extent(0).is_multiple_of(3) {
            extent(0) / 3
        } else {
            0
        };
        let part = |(at, part)| {
            (
                hub.replace('*', part),
                or_whole(tensor.narrow(0, at * rows..(at + 1) * rows)),
            )
        };
        STACKED_PARTS.into_iter().enumerate().map(part).collect()
    } else if name.ends_with("pos_embed") {
        // The first row is for a class token that SAM 3 does not have.
        vec![(hub, or_whole(tensor.narrow(1, 1..extent(1))))]
    } else {
        vec![(hub, tensor.clone())]
    })
}

/// Spells `name` the other way. `direction` turns a pair into what to look for and what to put in its place.
fn translate(table: Table, name: &str, direction: fn(Pair) -> Pair) -> Option<String> {
    table.iter().find_map(|&(module, parts)| {
        let (module, rest) = replace_start(name, direction(module))?;
        let (part, rest) = parts
            .iter()
            .find_map(|&part| replace_start(rest, direction(part)))
            .unwrap_or((String::new(), rest));
        Some(module + &part + rest)
    })
}

/// If `name` starts with `from`: `to` with the same layer number, and the rest of `name`.
fn replace_start(name: &str, [from, to]: Pair) -> Option<(String, &str)> {
    let Some((before, after)) = from.split_once('#') else {
        return Some((to.into(), name.strip_prefix(from)?));
    };
    let rest = name.strip_prefix(before)?;
    let (number, rest) = rest.split_at(
        rest.find(|c: char| !c.is_ascii_digit())
            .filter(|&digits| digits > 0)?,
    );
    Some((to.replace('#', number), rest.strip_prefix(after)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A line for each tensor of the tracker: the Hub's name and Meta's. Tensors that follow the same rule are left out.
    const TRACKER_NAMES: &str = include_str!("../tests/tracker-names.txt");
    const ANCHOR: &str = "detector.backbone.vision_backbone.trunk.ln_pre.weight";

    /// Tensors of one row, which all differ.
    fn checkpoint(names: impl IntoIterator<Item = String>) -> Checkpoint {
        let mini = crate::Parts::mini_checkpoint().unwrap();
        let table = mini
            .get("detector_model.text_encoder.text_model.embeddings.token_embedding.weight")
            .unwrap();
        names
            .into_iter()
            .enumerate()
            .map(|(row, name)| (name, table.narrow(0, row..row + 1).unwrap()))
            .collect()
    }

    fn pairs() -> impl Iterator<Item = (&'static str, Vec<String>)> {
        TRACKER_NAMES.lines().map(|line| {
            let mut names = line.split(' ');
            (names.next().unwrap(), names.map(String::from).collect())
        })
    }

    fn tracker_names(tensors: &Tensors) -> Vec<&str> {
        tensors
            .all
            .names()
            .filter(|name| !name.starts_with("vision_encoder."))
            .collect()
    }

    #[test]
    fn metas_tracker_gets_the_hubs_names_and_stays_out_of_the_fingerprint() {
        let upstream = checkpoint(
            [ANCHOR.into()]
                .into_iter()
                .chain(pairs().flat_map(|(_, names)| names)),
        );
        let tensors = Tensors::find(&upstream).unwrap();
        for (hub, names) in pairs() {
            let wanted: Vec<f32> = names
                .iter()
                .flat_map(|name| upstream.get(name).unwrap().values())
                .collect();
            assert_eq!(tensors.all.get(hub).expect(hub).values(), wanted, "{hub}");
        }
        assert_eq!(tracker_names(&tensors).len(), pairs().count());
        assert_eq!(
            Vec::from_iter(tensors.detector.names()),
            ["vision_encoder.backbone.layer_norm.weight"]
        );
    }

    #[test]
    fn the_hubs_tracker_keeps_its_names_under_any_prefix() {
        let names = pairs()
            .map(|(hub, _)| hub)
            .chain(["detector_model.vision_encoder.backbone.layer_norm.weight"]);
        let tensors = Tensors::find(&checkpoint(
            names.map(|name| format!("state_dict.module.{name}")),
        ))
        .unwrap();
        let mut wanted: Vec<&str> = pairs().map(|(hub, _)| hub).collect();
        wanted.sort_unstable();
        assert_eq!(
            (tracker_names(&tensors), tensors.detector.names().count()),
            (wanted, 1)
        );
    }

    #[test]
    fn the_tracker_of_sam_3_1_is_left_out() {
        let names = [
            ANCHOR,
            "tracker.model.interactive_sam_mask_decoder.iou_token.weight",
            "detector.backbone.vision_backbone.interactive_convs.0.conv_1x1.weight",
            "detector.backbone.vision_backbone.propagation_convs.0.conv_1x1.weight",
        ];
        let tensors = Tensors::find(&checkpoint(names.map(String::from))).unwrap();
        assert_eq!(tracker_names(&tensors), [""; 0]);
        assert!(tensors.is_sam_3_1);
    }
}
