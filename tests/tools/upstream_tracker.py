"""Meta's SAM 3 tracker (`sam3` 0.1.4) on the CPU at any size, filled from tensors under the Hub's names."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import sam3.model.sam3_tracker_base as base
import sam3.model_builder as builder
import torch

import upstream
from upstream import Tensors

NECK = "detector.backbone.vision_backbone.sam2_convs."
HEAD = {r"(?<!mer)\.layers\.0": ".proj_in", r"(?<!mer)\.layers\.2": ".proj_out", r"(?<!mer)\.layers\.1": ".layers.0"}
# Per module: its prefix below `tracker.`, its prefix below `tracker_model.`, and what the Hub spells otherwise.
MODULES: list[tuple[str, str, dict[str, Any]]] = [
    ("transformer.encoder.", "memory_attention.", {"norm": "layer_norm", "out_proj": "o_proj"}),
    ("maskmem_backbone.", "memory_encoder.", {
        r"encoder\.12": "final_conv",
        r"encoder\.(\d+)": lambda m: f"layers.{int(m[1]) // 3}.{'layer_norm' if int(m[1]) % 3 else 'conv'}",
        "pix_feat_proj": "feature_projection", "fuser": "memory_fuser", "gamma": "scale", "dwconv": "depthwise_conv",
        "pwconv": "pointwise_conv", r"\.norm": ".layer_norm", "out_proj": "projection"}),
    ("sam_prompt_encoder.", "prompt_encoder.", {
        "pe_layer.*": "shared_embedding.positional_embedding", r"point_embeddings\.\d": "point_embed",
        "downscaling.0": "embed.conv1", "downscaling.1": "embed.layer_norm1", "downscaling.3": "embed.conv2",
        "downscaling.4": "embed.layer_norm2", "downscaling.6": "embed.conv3"}),
    ("sam_mask_decoder.", "mask_decoder.", {
        "norm": "layer_norm", "out_proj": "o_proj", "lin1": "proj_in", "lin2": "proj_out",
        "output_upscaling.0": "upscale_conv1", "output_upscaling.1": "upscale_layer_norm",
        "output_upscaling.3": "upscale_conv2", **HEAD}),
    ("", "", {
        "maskmem_tpos_enc": "memory_temporal_positional_encoding", "no_mem_embed": "no_memory_embedding",
        "no_mem_pos_enc": "no_memory_positional_encoding", "no_obj_ptr": "no_object_pointer",
        "no_obj_embed_spatial": "occlusion_spatial_embedding_parameter", "obj_ptr_proj": "object_pointer_proj",
        "obj_ptr_tpos_proj": "temporal_positional_encoding_projection_layer", **HEAD}),
]  # fmt: skip
GAUSSIAN = "tracker_model.prompt_encoder.shared_embedding.positional_embedding"
GAUSSIAN_COPY = "tracker_model.shared_image_embedding.positional_embedding"  # the Hub stores it twice


def hub_name(name: str) -> str:
    """The Hub's name for a tensor of sam3.pt. The four `point_embeddings.N` are the rows of one Hub tensor."""
    if name.startswith(NECK):
        [twin] = upstream.hub_names(name.replace(NECK, "backbone.vision_backbone.convs."))
        return twin.replace("vision_encoder.neck.", "tracker_neck.")
    old, new, spellings = next(m for m in MODULES if name.startswith(f"tracker.{m[0]}"))
    rest = name.removeprefix(f"tracker.{old}")
    for pattern, spelling in spellings.items():
        rest = re.sub(pattern, spelling, rest)
    return f"tracker_model.{new}{rest}"


def named(tracker: Any, neck: torch.nn.Module) -> Tensors:
    """The tensors as sam3.pt names them."""
    return {**tracker.state_dict(prefix="tracker."), **neck.state_dict(prefix=NECK)}


def to_hub(tensors: Tensors) -> Tensors:
    groups: dict[str, list[torch.Tensor]] = {}
    for name, value in tensors.items():
        groups.setdefault(hub_name(name), []).append(value)
    return {name: torch.cat(rows) for name, rows in {**groups, GAUSSIAN_COPY: groups[GAUSSIAN]}.items()}


def fill(tensors: Tensors, hub: Tensors) -> None:
    for name, tensor in tensors.items():
        row = re.search(r"point_embeddings\.(\d)", name)
        tensor.copy_(hub[hub_name(name)][int(row[1])] if row else hub[hub_name(name)])


def build(config: Any) -> Any:
    """The tracker of `build_sam3_video_model`, sized by a `tracker_config`."""
    width, memory, decoder = config.memory_attention_hidden_size, config.memory_encoder_output_channels, config.mask_decoder_config  # fmt: skip
    patch = config.prompt_encoder_config.patch_size
    grid = config.image_size // patch
    sizes: dict[tuple[Any, str], dict[str, Any]] = {
        (builder, "PositionEmbeddingSine"): {"num_pos_feats": memory, "precompute_resolution": None},
        (builder, "SimpleMaskDownSampler"): {"embed_dim": width, "interpol_size": [16 * grid] * 2},
        (builder, "CXBlock"): {"dim": width},
        (builder, "SimpleMaskEncoder"): {"in_dim": width, "out_dim": memory},
        (builder, "RoPEAttention"): {"embedding_dim": width, "kv_in_dim": memory, "feat_sizes": [grid, grid]},
        (builder, "TransformerDecoderLayerv2"): {
            "d_model": width, "dim_feedforward": config.memory_attention_feed_forward_hidden_size},
        (builder, "TransformerEncoderCrossAttention"): {"d_model": width, "num_layers": config.memory_attention_num_layers},
        (builder, "TransformerWrapper"): {"d_model": width},
        (builder, "Sam3TrackerPredictor"): {"image_size": config.image_size, "backbone_stride": patch},
        (base, "TwoWayTransformer"): {"mlp_dim": decoder.mlp_dim, "num_heads": decoder.num_attention_heads},
        (base, "MaskDecoder"): {"iou_head_hidden_dim": decoder.iou_head_hidden_dim},
    }  # fmt: skip

    def resized(make: Callable, overrides: dict[str, Any]) -> Callable:
        return lambda **given: make(**{name: overrides.get(name, value) for name, value in {**defaults(make), **given}.items()})  # fmt: skip

    def defaults(make: Callable) -> dict[str, int]:
        return {"SimpleMaskDownSampler": {"embed_dim": 256}, "SimpleMaskEncoder": {"in_dim": 256}}.get(
            make.__name__, {}
        )

    with ExitStack() as patches:
        for (module, name), overrides in sizes.items():
            patches.enter_context(mock.patch.object(module, name, resized(getattr(module, name), overrides)))
        tracker = builder.build_tracker(apply_temporal_disambiguation=True).eval()
    start = tracker.init_state
    tracker.init_state = lambda **given: start(**given, offload_state_to_cpu=True)
    return tracker


def build_neck(config: Any) -> torch.nn.Module:
    """The tracker's four neck levels, sized by the detector's `vision_config`."""
    trunk = torch.nn.Identity()
    trunk.channel_list = [config.backbone_config.hidden_size]
    return builder.Sam3DualViTDetNeck(trunk, None, config.fpn_hidden_size).convs.eval()


@contextmanager
def without_cuda() -> Iterator[None]:
    def same(tensor: torch.Tensor, **_: Any) -> torch.Tensor:
        return tensor

    with mock.patch.object(torch.Tensor, "cuda", same), mock.patch.object(torch.Tensor, "pin_memory", same):
        yield
