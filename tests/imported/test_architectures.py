"""Small models of many architectures with random weights, through both of PyTorch's exporters."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import timm
import torch
import transformers as t

import lensing

VIT = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 96, "patch_size": 8}
SWIN = {"embed_dim": 32, "depths": [2, 2], "num_heads": [1, 2], "window_size": 4}
SAM = {"window_size": 3, "global_attn_indexes": [1], "mlp_dim": 96, "output_channels": 32}
LIMITS = {("cpu", "exact"): 1e-5, ("emulator", "exact"): 0.03, ("emulator", "fast"): 0.1}


def depth_anything() -> torch.nn.Module:
    backbone = t.Dinov2Config(**VIT, image_size=48, out_indices=[1, 2], reshape_hidden_states=False)
    neck = {"neck_hidden_sizes": [24, 48], "reassemble_factors": [2, 1], "reassemble_hidden_size": 64}
    return t.DepthAnythingForDepthEstimation(t.DepthAnythingConfig(backbone_config=backbone, patch_size=8, **neck))


MODELS: dict[str, Callable[[], torch.nn.Module]] = {
    "siglip": lambda: t.SiglipVisionModel(t.SiglipVisionConfig(**VIT, image_size=64)),
    "dinov3": lambda: t.DINOv3ViTModel(t.DINOv3ViTConfig(**VIT, num_register_tokens=2, use_gated_mlp=True)),
    "eva02": lambda: timm.create_model("eva02_tiny_patch14_224", img_size=64, patch_size=16, depth=1),
    "swin": lambda: t.SwinModel(t.SwinConfig(**SWIN, image_size=64)),
    "swin-v2": lambda: t.Swinv2Model(t.Swinv2Config(**SWIN, image_size=64)),
    "sam": lambda: t.SamVisionModel(t.SamVisionConfig(**VIT, **SAM, image_size=64)),
    "convnext": lambda: t.ConvNextModel(t.ConvNextConfig(num_stages=2, hidden_sizes=[24, 48], depths=[1, 1])),
    "depth-anything": depth_anything,
}


class Tensors(torch.nn.Module):
    """The older exporter takes only a plain result."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: torch.Tensor) -> Any:
        result = self.model(pixels)
        return result if isinstance(result, torch.Tensor) else result[0]


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_it_agrees_with_pytorch_and_moves_only_whole_rows(name: str, dynamo: bool, tmp_path: Path) -> None:
    torch.manual_seed(0)
    model, pixels = Tensors(MODELS[name]()).eval(), torch.randn(2, 3, 64, 64)
    # With the usual small weights attention is uniform, and hides mistakes.
    for weight in model.parameters():
        weight.normal_(0.5, 0.2) if weight.ndim == 1 else weight.normal_(0, weight[0].numel() ** -0.5)
    wanted, path = model(pixels).numpy(), tmp_path / "model.onnx"
    torch.onnx.export(model, (pixels,), path, dynamo=dynamo, opset_version=23 if dynamo else 14, verbose=False)
    for (device, precision), limit in LIMITS.items():
        net = lensing.compile(path, device=device, precision=precision)
        (got,) = net(pixels.numpy()).values()
        assert np.linalg.norm(got - wanted) <= limit * np.linalg.norm(wanted), (device, precision)
    kernels = {launch.kernel for launch in net.profile().launches}
    assert not kernels & {"shuffle", "top_k"}
