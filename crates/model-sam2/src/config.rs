//! The sizes in a Hub `config.json`. A field that is left out has the value of SAM 2.1 tiny, as in transformers.

use lensing_graph::{Config as Json, Result};

const STAGES: usize = 4;
/// Pixels along a cell of the coarsest feature map that the head reads.
const STRIDE: usize = 16;
const MAX_IMAGE_SIZE: usize = 4096;
pub(crate) const MAX_WIDTH: usize = 8192;
pub(crate) const MAX_LAYERS: usize = 256;

/// The sizes of a SAM 2.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) hiera: Hiera,
    pub(crate) head: HeadConfig,
}

#[derive(Clone, Debug)]
pub(crate) struct Hiera {
    pub stages: [Stage; STAGES],
    pub global_blocks: Vec<usize>,
    pub mlp_ratio: f64,
    pub epsilon: f32,
    /// The extent of the learned positions that are stretched over the image.
    pub background: [usize; 2],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Stage {
    pub blocks: usize,
    pub width: usize,
    pub heads: usize,
    pub window: usize,
}

/// The sizes of a click head: the prompt encoder and the mask decoder.
#[derive(Clone, Debug)]
pub struct HeadConfig {
    /// The side of the square to which images are stretched.
    pub image_size: usize,
    /// Cells along a side of the coarsest feature map.
    pub side: usize,
    /// Channels of the feature maps and the tokens.
    pub width: usize,
    pub(crate) mask_channels: usize,
    pub(crate) mask_epsilon: f32,
    pub(crate) layers: usize,
    pub(crate) heads: usize,
    pub(crate) mlp_width: usize,
    /// Channels between the linear layers of a cross-attention.
    pub(crate) cross_width: usize,
    pub(crate) iou_layers: usize,
    pub(crate) iou_width: usize,
    pub(crate) stability: Option<Stability>,
}

/// A mask is stable if moving its threshold by `delta` each way leaves this `share` of its area.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stability {
    pub delta: f32,
    pub share: f32,
}

pub(crate) fn size_up_to(json: &Json, name: &str, default: usize, max: usize) -> Result<usize> {
    let size = json.size_or(name, default)?;
    if size > max {
        Err(json.refuse(name, format!("it must be at most {max}")))
    } else {
        Ok(size)
    }
}

fn sizes<const N: usize>(
    json: &Json,
    name: &str,
    default: [usize; N],
    max: usize,
) -> Result<[usize; N]> {
    let sizes = json.get_or(name, default.to_vec())?.try_into().ok();
    let sizes =
        sizes.filter(|sizes: &[usize; N]| sizes.iter().all(|size| (1..=max).contains(size)));
    sizes.ok_or_else(|| {
        json.refuse(
            name,
            format!("it must be {N} whole numbers from 1 to {max}"),
        )
    })
}

pub(crate) fn require(json: &Json, name: &str, holds: bool, rule: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(json.refuse(name, rule))
    }
}

impl Config {
    /// The `model_type` of the image model, and that of the video model, which holds it.
    pub const MODEL_TYPES: [&str; 2] = ["sam2", "sam2_video"];

    /// Reads a `config.json`, and refuses by name a choice that none of Meta's models makes.
    pub fn read(json: &Json) -> Result<Self> {
        json.only("model_type", &Self::MODEL_TYPES)?;
        let vision = json.at("vision_config");
        vision.only("fpn_kernel_size", &[1])?;
        vision.only("fpn_stride", &[1])?;
        vision.only("fpn_padding", &[0])?;
        vision.only("fpn_top_down_levels", &[[2, 3]])?;
        vision.only("num_feature_levels", &[3])?;
        let head = HeadConfig::read(json, 1024, STRIDE)?;
        json.only("prompt_encoder_config.patch_size", &[STRIDE])?;
        require(
            json,
            "prompt_encoder_config.image_size",
            head.side.is_multiple_of(2),
            "it must be a multiple of 32",
        )?;
        let hiera = Hiera::read(&vision.at("backbone_config"), 4 * head.side)?;
        Ok(Self { hiera, head })
    }
}

impl Hiera {
    /// For a first stage of `side` by `side` tokens.
    fn read(json: &Json, side: usize) -> Result<Self> {
        json.only("hidden_act", &["gelu"])?;
        json.only("num_channels", &[3])?;
        json.only("num_query_pool_stages", &[STAGES - 1])?;
        json.only("patch_kernel_size", &[[7, 7]])?;
        json.only("patch_stride", &[[4, 4]])?;
        json.only("patch_padding", &[[3, 3]])?;
        json.only("query_stride", &[[2, 2]])?;
        let blocks = sizes(json, "blocks_per_stage", [1, 2, 7, 2], MAX_LAYERS)?;
        let widths = sizes(json, "embed_dim_per_stage", [96, 192, 384, 768], MAX_WIDTH)?;
        require(
            json,
            "embed_dim_per_stage",
            widths.is_sorted_by(|a, b| a < b),
            "each must be more than the last",
        )?;
        let heads = sizes(
            json,
            "num_attention_heads_per_stage",
            [1, 2, 4, 8],
            MAX_WIDTH,
        )?;
        let windows = sizes(json, "window_size_per_stage", [8, 4, 14, 7], side)?;
        let fits = side.is_multiple_of(windows[0])
            && windows[..STAGES - 1].iter().all(|window| window % 2 == 0);
        require(
            json,
            "window_size_per_stage",
            fits,
            "all but the last must be even, and the first divide the image",
        )?;
        let mlp_ratio = json.get_or("mlp_ratio", 4.0)?;
        require(
            json,
            "mlp_ratio",
            (1.0..=64.0).contains(&mlp_ratio),
            "it must be from 1 to 64",
        )?;
        Ok(Self {
            stages: std::array::from_fn(|at| Stage {
                blocks: blocks[at],
                width: widths[at],
                heads: heads[at],
                window: windows[at],
            }),
            global_blocks: json.get_or("global_attention_blocks", vec![5, 7, 9])?,
            mlp_ratio,
            epsilon: json.get_or("layer_norm_eps", 1e-6)?,
            background: sizes(
                json,
                "window_positional_embedding_background_size",
                [7, 7],
                side,
            )?,
        })
    }
}

impl HeadConfig {
    /// Reads `prompt_encoder_config` and `mask_decoder_config`, with these defaults for the image and its patches.
    pub fn read(json: &Json, image_size: usize, patch_size: usize) -> Result<Self> {
        let prompt = json.at("prompt_encoder_config");
        let decoder = json.at("mask_decoder_config");
        prompt.only("hidden_act", &["gelu"])?;
        prompt.only("num_point_embeddings", &[4])?;
        decoder.only("num_multimask_outputs", &[3])?;
        let image_size = size_up_to(&prompt, "image_size", image_size, MAX_IMAGE_SIZE)?;
        let patch_size = prompt.size_or("patch_size", patch_size)?;
        require(
            &prompt,
            "patch_size",
            image_size.is_multiple_of(patch_size),
            "it must divide image_size",
        )?;
        let width = size_up_to(&decoder, "hidden_size", 256, MAX_WIDTH)?;
        require(
            &decoder,
            "hidden_size",
            width.is_multiple_of(8),
            "it must be a multiple of 8",
        )?;
        let heads = decoder.size_or("num_attention_heads", 8)?;
        let rate = decoder.size_or("attention_downsample_rate", 2)?;
        let splits = width.is_multiple_of(heads * rate);
        require(
            &decoder,
            "num_attention_heads",
            splits,
            "it must divide hidden_size / attention_downsample_rate",
        )?;
        let mask_channels = size_up_to(&prompt, "mask_input_channels", 16, MAX_WIDTH)?;
        require(
            &prompt,
            "mask_input_channels",
            mask_channels.is_multiple_of(4),
            "it must be a multiple of 4",
        )?;
        let stability = Stability {
            delta: decoder.get_or("dynamic_multimask_stability_delta", 0.05)?,
            share: decoder.get_or("dynamic_multimask_stability_thresh", 0.98)?,
        };
        Ok(Self {
            image_size,
            side: image_size / patch_size,
            width,
            mask_channels,
            mask_epsilon: prompt.get_or("layer_norm_eps", 1e-6)?,
            layers: size_up_to(&decoder, "num_hidden_layers", 2, MAX_LAYERS)?,
            heads,
            mlp_width: decoder.size_or("mlp_dim", 2048)?,
            cross_width: width / rate,
            iou_layers: size_up_to(&decoder, "iou_head_depth", 3, MAX_LAYERS)?,
            iou_width: decoder.size_or("iou_head_hidden_dim", 256)?,
            stability: decoder
                .get_or("dynamic_multimask_via_stability", true)?
                .then_some(stability),
        })
    }

    /// Logits along a side of a mask.
    pub fn mask_side(&self) -> usize {
        4 * self.side
    }
}
