"""SortViT in PyTorch. Running this file saves a checkpoint of random weights, and its stages for dump/cat.png."""

import json
from pathlib import Path

import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn
from transformers import ViTImageProcessor

from dump_stages import dump_stages

SIDE, PATCH, WIDTH, DEPTH, HEADS, INNER, CLASSES = 48, 8, 64, 2, 2, 128, 10


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.proj = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        return self.proj(nn.functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(WIDTH, INNER), nn.Linear(INNER, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        # GroupSort (Anil et al., 2019), with groups of two.
        return self.fc2(self.fc1(x).unflatten(-1, (-1, 2)).sort(descending=True).values.flatten(-2))


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attn, self.gamma1 = nn.LayerNorm(WIDTH, 1e-6), Attention(), nn.Parameter(torch.ones(WIDTH))
        self.norm2, self.mlp, self.gamma2 = nn.LayerNorm(WIDTH, 1e-6), Mlp(), nn.Parameter(torch.ones(WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.gamma1 * self.attn(self.norm1(x))
        return x + self.gamma2 * self.mlp(self.norm2(x))


class SortViT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.patch_embed = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.cls_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + (SIDE // PATCH) ** 2, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.norm, self.head = nn.LayerNorm(WIDTH, 1e-6), nn.Linear(WIDTH, CLASSES)

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.patch_embed(pixels).flatten(2).transpose(1, 2)
        x = torch.cat([self.cls_token.expand(len(x), -1, -1), x], 1) + self.pos_embed
        return self.head(self.norm(self.blocks(x))[:, 0])


if __name__ == "__main__":
    here = Path(__file__).parent
    torch.manual_seed(0)
    model = SortViT()
    for parameter in model.parameters():
        parameter.data = (parameter.data + 0.05 * torch.randn_like(parameter)).half().float()
    processor = ViTImageProcessor(size=SIDE)
    processor.save_pretrained(here / "checkpoint")
    save_file({name: x.half() for name, x in model.state_dict().items()}, here / "checkpoint/model.safetensors")
    config = {
        "model_type": "sortvit",
        "image_size": SIDE,
        "patch_size": PATCH,
        "hidden_size": WIDTH,
        "num_hidden_layers": DEPTH,
        "num_attention_heads": HEADS,
        "intermediate_size": INNER,
        "num_labels": CLASSES,
        "group_size": 2,
    }
    (here / "checkpoint/config.json").write_text(json.dumps(config, indent=2) + "\n")

    pixels = processor(Image.open(here / "dump/cat.png"), return_tensors="pt").pixel_values
    stages = {f"blocks.{layer}": f"blocks.{layer}" for layer in range(DEPTH)} | {"logits": "head"}
    dump_stages(str(here / "dump/stages.safetensors"), model, stages, pixels)
