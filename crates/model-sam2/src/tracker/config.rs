//! The tracker's sizes in a Hub `config.json`. A field that is left out has the value of Meta's models.

use lensing_graph::{Config as Json, Result};

use crate::HeadConfig;
use crate::config::{MAX_LAYERS, MAX_WIDTH, require, size_up_to};

/// The most frames of any one kind in a bank.
const MAX_FRAMES: usize = 64;

#[derive(Clone, Debug)]
pub struct Config {
    pub layers: usize,
    pub mlp_width: usize,
    pub rope_theta: f64,
    /// Channels of a memory.
    pub memory_width: usize,
    pub fuser_layers: usize,
    pub fuser_width: usize,
    /// What turns a probability into the memory encoder's input: a factor and an addend.
    pub mask_range: [f32; 2],
    /// Rows in the table of ages: one for each recent frame, and one for all prompt frames.
    pub ages: usize,
    pub prompt_frames: usize,
    pub pointer_frames: usize,
    /// SAM 2 lacks these two, which SAM 2.1 added.
    pub has_occlusion_vector: bool,
    pub has_pointer_distances: bool,
}

impl Config {
    pub fn read(json: &Json, head: &HeadConfig) -> Result<Self> {
        for name in [
            "memory_attention_hidden_size",
            "memory_encoder_hidden_size",
            "mask_downsampler_embed_dim",
            "memory_fuser_embed_dim",
        ] {
            json.only(name, &[head.width])?;
        }
        for (name, value) in [
            ("memory_attention_num_attention_heads", 1),
            ("memory_attention_downsample_rate", 1),
            ("mask_downsampler_kernel_size", 3),
            ("mask_downsampler_stride", 2),
            ("mask_downsampler_padding", 1),
            ("mask_downsampler_total_stride", 16),
            ("memory_fuser_kernel_size", 7),
            ("memory_fuser_padding", 3),
            ("multimask_min_pt_num", 0),
            ("multimask_max_pt_num", 1),
        ] {
            json.only(name, &[value])?;
        }
        json.only("memory_attention_feed_forward_hidden_act", &["relu"])?;
        json.only("mask_downsampler_hidden_act", &["gelu"])?;
        json.only("memory_fuser_hidden_act", &["gelu"])?;
        json.only("multimask_output_in_sam", &[true])?;
        json.only("multimask_output_for_tracking", &[true])?;
        let memory_width = size_up_to(json, "memory_encoder_output_channels", 64, MAX_WIDTH)?;
        require(
            json,
            "memory_encoder_output_channels",
            head.width.is_multiple_of(memory_width) && memory_width.is_multiple_of(4),
            "it must be a multiple of 4 that divides the decoder's hidden_size",
        )?;
        let older_theta = json.get_or("memory_attention_rope_theta", 10_000.0)?;
        Ok(Self {
            layers: size_up_to(json, "memory_attention_num_layers", 4, MAX_LAYERS)?,
            mlp_width: json.size_or("memory_attention_feed_forward_hidden_size", 2048)?,
            rope_theta: json.get_or("rope_parameters.rope_theta", older_theta)?,
            memory_width,
            fuser_layers: size_up_to(json, "memory_fuser_num_layers", 2, MAX_LAYERS)?,
            fuser_width: json.size_or("memory_fuser_intermediate_dim", 1024)?,
            mask_range: [
                json.get_or("sigmoid_scale_for_mem_enc", 20.0)?,
                json.get_or("sigmoid_bias_for_mem_enc", -10.0)?,
            ],
            ages: size_up_to(json, "num_maskmem", 7, MAX_FRAMES)?,
            prompt_frames: size_up_to(json, "max_cond_frame_num", 4, MAX_FRAMES)?,
            pointer_frames: size_up_to(json, "max_object_pointers_in_encoder", 16, MAX_FRAMES)?,
            has_occlusion_vector: json.get_or("enable_occlusion_spatial_embedding", true)?,
            has_pointer_distances: json
                .get_or("enable_temporal_pos_encoding_for_object_pointers", true)?,
        })
    }
}
