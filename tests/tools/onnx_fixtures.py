"""Writes tests/data/onnx: one small model with many kinds of layers, as each of PyTorch's exporters writes it."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor, nn

DATA = Path(__file__).parents[1] / "data"
SIDE, WINDOW = 8, 4


def spelt_rms_norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def spelt_gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


class ShiftedWindows(nn.Module):
    """Swin's attention: a bias for each head, and a mask for each window."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.bias = nn.Parameter(torch.randn(2, WINDOW**2, WINDOW**2))
        regions = torch.randint(2, (4, 1, WINDOW**2, 1))
        self.register_buffer("mask", (regions != regions.transpose(2, 3)) * -100.0)

    def forward(self, x: Tensor) -> Tensor:
        width = x.shape[-1]
        windows = self.norm(x).roll((-2, -2), (1, 2)).reshape(-1, 2, WINDOW, 2, WINDOW, width).transpose(2, 3)
        q, k, v = self.qkv(windows).reshape(-1, WINDOW**2, 3, 2, width // 2).permute(2, 0, 3, 1, 4)
        scores = q @ k.transpose(2, 3) / math.sqrt(self.out.in_features / 2) + self.bias
        scores = (scores.view(-1, 4, 2, WINDOW**2, WINDOW**2) + self.mask).flatten(0, 1)
        mixed = self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))
        mixed = mixed.reshape(-1, 2, 2, WINDOW, WINDOW, width).transpose(2, 3).reshape(x.shape)
        return x + mixed.roll((2, 2), (1, 2))


class Rotary(nn.Module):
    """Attention with `rotate_half` on all tokens but the first, and SwiGLU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out, self.down = (nn.Linear(width, width) for _ in range(5))
        self.up = nn.Linear(width, 2 * width)
        self.register_buffer("angles", torch.randn(SIDE**2, width // 4).repeat(1, 2))

    def turn(self, x: Tensor) -> Tensor:
        patches = x[:, :, 1:]
        first, second = patches.chunk(2, -1)
        turned = patches * self.angles.cos() + torch.cat([-second, first], -1) * self.angles.sin()
        return torch.cat([x[:, :, :1], turned], 2)

    def forward(self, x: Tensor) -> Tensor:
        normed, size = spelt_rms_norm(x), self.out.in_features // 2
        q, k, v = (
            layer(normed).reshape(-1, 1 + SIDE**2, 2, size).transpose(1, 2) for layer in (self.q, self.k, self.v)
        )
        x = x + self.out(F.scaled_dot_product_attention(self.turn(q), self.turn(k), v).transpose(1, 2).flatten(2))
        gate, hidden = self.up(x).chunk(2, -1)
        return x + self.down(F.silu(gate) * hidden)


class Medley(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, 2, 1), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.windows, self.rotary = ShiftedWindows(width), Rotary(width)
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.box = nn.Linear(width, 4)
        self.wide = nn.Conv2d(width, width, (1, 3), padding=(0, 2), dilation=2, groups=width)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.windows(self.stem(pixels).permute(0, 2, 3, 1)).flatten(1, 2)
        x = self.rotary(torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1))
        image = spelt_gelu(self.wide(x[:, 1:].transpose(1, 2).reshape(-1, self.box.in_features, SIDE, SIDE)))
        features = F.interpolate(image, size=(10, 9), mode="bilinear")
        return features, self.box(x[:, 0]).sigmoid(), pixels.flatten(2).argmax(2)


def export(model: nn.Module, pixels: Tensor, path: Path, **options: Any) -> None:
    names = {"input_names": ["pixels"], "output_names": ["features", "box", "brightest"]}
    torch.onnx.export(model, (pixels,), path, verbose=False, **names, **options)
    # The rest of the notes hold this machine's paths.
    saved = onnx.load(path, load_external_data=False)
    del saved.graph.metadata_props[:], saved.graph.value_info[:]
    for item in [*saved.graph.node, *saved.graph.input, *saved.graph.output, *saved.graph.initializer]:
        scopes = [entry for entry in item.metadata_props if entry.key.endswith("name_scopes")]
        del item.metadata_props[:]
        item.metadata_props.extend(scopes)
    path.write_bytes(saved.SerializeToString())


def write_refused(path: Path) -> None:
    """Three operators that lensing lacks, around one that it has."""
    node, tensor = onnx.helper.make_node, onnx.helper.make_tensor_value_info
    nodes = [
        node("Atan", ["x"], ["a"], name="/blocks.0/Atan"),
        node("Relu", ["a"], ["b"], name="/blocks.0/Relu"),
        node("Warp", ["b"], ["y"], name="/head/Warp", domain="com.example"),
        node("NonZero", ["x"], ["z"], name="/picker/NonZero"),
    ]
    ports = [tensor(name, onnx.TensorProto.FLOAT, [2, 3]) for name in "xyz"]
    graph = onnx.helper.make_graph(nodes, "refused", ports[:1], ports[1:])
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    folder = DATA / "onnx"
    folder.mkdir(exist_ok=True)
    model, pixels = Medley(32).eval(), torch.randn(2, 3, 32, 32).bfloat16().float()
    model.stem[1].running_mean.normal_(0, 0.3)
    model.stem[1].running_var.uniform_(0.5, 1.5)
    np.save(folder / "pixels.npy", pixels.numpy())
    features, box, brightest = model(pixels)
    save_file(
        {"features": features.contiguous(), "box": box, "brightest": brightest.float()}, folder / "outputs.safetensors"
    )
    free = {"dynamic_axes": {"pixels": {0: "batch"}}, "do_constant_folding": False}
    export(model, pixels, folder / "traced.onnx", dynamo=False, opset_version=14, **free)
    export(model, pixels, folder / "dynamo.onnx", dynamo=True, opset_version=23)
    write_refused(folder / "refused.onnx")
    (DATA / "parsers/onnx").mkdir(exist_ok=True)
    export(Medley(4).eval(), pixels[:1], DATA / "parsers/onnx/medley.onnx", dynamo=True, external_data=False)
