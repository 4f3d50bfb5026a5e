"""Five models with their real weights. Each is exported once, and kept with its input and PyTorch's outputs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers as t
from numpy.typing import NDArray
from PIL import Image

ROOT = Path(__file__).parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
VIT, DINOV2, RESNET = "google/vit-base-patch16-224", "facebook/dinov2-small", "timm/resnet18.a1_in1k"
SAM, DETR = "facebook/sam-vit-base", "facebook/detr-resnet-50"
PHOTO = ROOT / "tests/data/vit/goldens/astronaut-768.png"
CAT = ROOT / "tests/data/sam3/full/chelsea-1008.png"
Arrays = dict[str, NDArray[Any]]


def _pixels(name: str, photo: Path) -> torch.Tensor:
    return t.AutoImageProcessor.from_pretrained(name)(
        Image.open(photo).convert("RGB"), return_tensors="pt"
    ).pixel_values


def _resnet() -> tuple[torch.nn.Module, torch.Tensor]:
    model = timm.create_model(f"hf_hub:{RESNET}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return model, transform(Image.open(CAT).convert("RGB"))[None]


MODELS: dict[str, Callable[[], tuple[torch.nn.Module, torch.Tensor]]] = {
    VIT: lambda: (t.ViTForImageClassification.from_pretrained(VIT), _pixels(VIT, CAT)),
    DINOV2: lambda: (t.Dinov2Model.from_pretrained(DINOV2), _pixels(DINOV2, CAT)),
    RESNET: _resnet,
    DETR: lambda: (t.DetrForObjectDetection.from_pretrained(DETR), _pixels(DETR, PHOTO)),
    SAM: lambda: (t.SamModel.from_pretrained(SAM).vision_encoder, _pixels(SAM, PHOTO)),
}


@torch.no_grad()
def exported(name: str) -> tuple[Path, NDArray[Any], Arrays]:
    """The ONNX file, the pixels of a photograph, and what PyTorch makes of them."""
    folder = TARGET / "imported" / f"{name.replace('/', '--')}-torch-{torch.__version__}"
    if not (folder / "arrays.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        model, pixels = MODELS[name]()
        result = model.eval()(pixels)
        outputs = {"logits": result} if isinstance(result, torch.Tensor) else dict(result)
        torch.onnx.export(
            model, (pixels,), folder / "model.onnx", input_names=["pixels"], output_names=list(outputs), verbose=False
        )
        np.savez(folder / "arrays.npz", pixels=pixels.numpy(), **{key: x.numpy() for key, x in outputs.items()})
    arrays = dict(np.load(folder / "arrays.npz"))
    return folder / "model.onnx", arrays.pop("pixels"), arrays
