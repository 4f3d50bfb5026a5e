"""Real weights agree with PyTorch on the CPU, and give its answer on the emulator."""

from typing import Any

import numpy as np
import pytest
import torch
import transformers as t
from numpy.typing import NDArray

import lensing
from real_models import DETR, DINOV2, MODELS, RESNET, SAM, VIT, Arrays, exported


def error(got: NDArray[Any], wanted: NDArray[Any]) -> float:
    assert got.shape == wanted.shape
    return float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))


def same_label(got: Arrays, wanted: Arrays) -> None:
    assert got["logits"].argmax() == wanted["logits"].argmax()


def same_features(got: Arrays, wanted: Arrays) -> None:
    ours, theirs = got["pooler_output"][0], wanted["pooler_output"][0]
    assert ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs) > 0.99


def same_objects(got: Arrays, wanted: Arrays) -> None:
    def objects(outputs: Arrays, threshold: float) -> list[tuple[int, NDArray[Any]]]:
        scores = torch.from_numpy(outputs["logits"][0]).softmax(-1)[:, :-1].numpy()
        boxes = outputs["pred_boxes"][0]
        return [(row.argmax(), box) for row, box in zip(scores, boxes, strict=True) if row.max() > threshold]

    # What either is sure of, the other finds too.
    for sure, other in [(objects(wanted, 0.9), objects(got, 0.7)), (objects(got, 0.9), objects(wanted, 0.7))]:
        assert sure
        for label, box in sure:
            assert any(label == kind and np.abs(box - place).max() < 0.02 for kind, place in other)


@torch.no_grad()
def same_masks(got: Arrays, wanted: Arrays) -> None:
    sam = t.SamModel.from_pretrained(SAM)
    on_the_helmet = torch.tensor([[760.0, 860.0]])
    places = torch.arange(128.0, 1024, 256)
    clicks = torch.cat([on_the_helmet, torch.cartesian_prod(places, places)])[None, :, None]

    def logits(outputs: Arrays) -> torch.Tensor:
        embeddings = torch.from_numpy(outputs["last_hidden_state"])
        return sam(image_embeddings=embeddings, input_points=clicks, multimask_output=False).pred_masks[0].flatten(1)

    def ious(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a & b).sum(1) / (a | b).sum(1)

    ours, theirs = logits(got), logits(wanted)
    found = ious(ours > 0, theirs > 0)
    # SAM's own test of a mask, with its own threshold. Where many logits lie near zero, any rounding moves the edge.
    is_stable = ious(theirs > 1, theirs > -1) > 0.95
    print(f"IoU: mean {found.mean():.3f}, least {found.min():.3f}, least of the stable {found[is_stable].min():.3f}")
    assert found.mean() > 0.97 and found[is_stable].min() > 0.97


ANSWERS = {VIT: same_label, RESNET: same_label, DINOV2: same_features, DETR: same_objects, SAM: same_masks}


@pytest.mark.parametrize("name", MODELS)
def test_the_cpu_agrees_with_pytorch(name: str) -> None:
    path, pixels, wanted = exported(name)
    got = lensing.compile(path, device="cpu")(pixels)
    errors = {key: error(got[key], wanted[key]) for key in wanted}
    print(name, errors)
    assert max(errors.values()) <= 1e-4


@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("name", MODELS)
def test_the_emulator_gives_pytorchs_answer(name: str, precision: str) -> None:
    path, pixels, wanted = exported(name)
    got = lensing.compile(path, device="emulator", precision=precision)(pixels)
    print(name, precision, {key: error(got[key], wanted[key]) for key in wanted})
    ANSWERS[name](got, wanted)
