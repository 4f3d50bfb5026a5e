"""What the models return."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native

if TYPE_CHECKING:
    import supervision

_NOTEBOOK_SIDE = 1400


def _array(image: _native.Image) -> NDArray[np.uint8]:
    return np.frombuffer(image.rgb(), np.uint8).reshape(*image.shape, 3)


def _matrix(values: tuple[int, int, bytes]) -> NDArray[np.float32]:
    rows, columns, content = values
    return np.frombuffer(content, np.float32).reshape(rows, columns).copy()


def _unpacked(rles: Sequence[str], image: _native.Image) -> NDArray[np.bool_]:
    height, width = image.shape
    masks = np.empty((len(rles), height, width), np.bool_)
    for mask, rle in zip(masks, rles, strict=True):
        mask[:] = _pixels(image.run_lengths(rle), width, height)
    return masks


def _pixels(runs: Sequence[int], width: int, height: int) -> NDArray[np.bool_]:
    return np.repeat(np.arange(len(runs)) % 2 == 1, np.asarray(runs, np.int64)).reshape(width, height).T


class _Found(ABC):
    """What was found in one image, for one phrase or for several."""

    @abstractmethod
    def _by_phrase(self) -> Sequence[Detection]: ...

    @property
    def image(self) -> NDArray[np.uint8]:
        """A copy of the image, as HxWx3 RGB and turned upright. Boxes and masks are in its pixels."""
        return _array(self._by_phrase()[0]._image)

    def overlay(self) -> NDArray[np.uint8]:
        """The image with the results drawn on it, in one colour for each phrase."""
        return _array(self._drawn())

    def to_supervision(self) -> supervision.Detections:
        """All instances, with their phrase's place as `class_id` and the phrase as `class_name`."""
        import supervision

        results = self._by_phrase()
        class_ids = np.repeat(np.arange(len(results)), [len(result) for result in results])
        masks = [result.masks for result in results if isinstance(result, Segmentation)]
        return supervision.Detections(
            xyxy=np.concatenate([result.boxes for result in results]),
            mask=np.concatenate(masks) if masks else None,
            confidence=np.concatenate([result.scores for result in results]),
            class_id=class_ids,
            data={"class_name": np.array([result.prompt for result in results])[class_ids]},
        )

    def _repr_png_(self) -> bytes | None:
        return self._drawn().preview(_NOTEBOOK_SIDE) if self._by_phrase() else None

    def _drawn(self) -> _native.Image:
        results = self._by_phrase()
        things = [
            (f"{result.prompt.strip():.32} {score:.2f}", group, box, result._rles[place] if result._rles else None)
            for group, result in enumerate(results)
            for place, (score, box) in enumerate(zip(result.scores, result.boxes.tolist(), strict=True))
        ]
        return results[0]._image.overlay(things)


class Detection(_Found):
    """One phrase's instances in one image, best first. `len()` counts them."""

    prompt: str
    """The phrase, as it was given."""
    presence: float
    """The probability that the image shows any instance. A `Detector` gives its best score."""
    scores: NDArray[np.float32]
    """Of shape (N,)."""
    boxes: NDArray[np.float32]
    """Of shape (N, 4): left, top, right and bottom, in pixels. A box may overhang the image."""
    tiles: int = 0
    """How many tiles of the image were run besides the whole image."""
    saturated: bool = False
    """Whether the phrase fills the model's queries, so that instances may be missing."""

    def __init__(self, answer: _native.Answer, image: _native.Image) -> None:
        self.prompt, self.presence = answer["prompt"], answer["presence"]
        self.scores = np.array(answer["scores"], np.float32)
        self.boxes = np.array(answer["boxes"], np.float32).reshape(-1, 4)
        self.tiles, self.saturated = answer["tiles"], answer["saturation"] is not None
        self._rles, self._image = answer["masks"], image

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.prompt!r}: {len(self)} found, presence {self.presence:.3f}>"

    def _by_phrase(self) -> Sequence[Detection]:
        return [self]


class Segmentation(Detection):
    """A `Detection` with masks."""

    logits: NDArray[np.float32] | None
    """For clicks, each mask at the decoder's resolution: of shape (N, rows, columns). `click` takes one back."""

    def __init__(self, answer: _native.Answer, image: _native.Image) -> None:
        super().__init__(answer, image)
        self.logits = np.stack([_matrix(values) for values in answer["logits"]]) if answer["logits"] else None

    @cached_property
    def masks(self) -> NDArray[np.bool_]:
        """Of shape (N, H, W). They take their memory only when first asked for."""
        return _unpacked(self._rles, self._image)

    def cropped_mask(self, index: int) -> tuple[NDArray[np.bool_], tuple[int, int]]:
        """One mask within its bounds, and the left and the top of those. It takes no memory for the rest of the image."""
        (left, top, right, bottom), runs = self._image.cropped_run_lengths(self._rles[index])
        return _pixels(runs, right - left, bottom - top), (left, top)


_Result = TypeVar("_Result", bound=Detection)


class Results(list[_Result], _Found):
    """A list with one result for each phrase, which can be drawn or converted as a whole."""

    def _by_phrase(self) -> Sequence[Detection]:
        return self


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Classification:
    """Every label of one image, the likeliest first."""

    labels: list[str]
    scores: NDArray[np.float32]
    """Their probabilities."""
    indices: NDArray[np.int64]
    """Their places in `logits`."""
    logits: NDArray[np.float32]
    """The model's raw output."""

    def __repr__(self) -> str:
        best = (f"{label!r} {score:.3f}" for label, score in zip(self.labels[:3], self.scores, strict=False))
        return f"<Classification: {', '.join(best)}>"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Embedding:
    """The features of one image."""

    class_token: NDArray[np.float32]
    """Of shape (channels,)."""
    patches: NDArray[np.float32]
    """Of shape (rows, columns, channels)."""

    def __repr__(self) -> str:
        return f"<Embedding: a class token, and patches of shape {self.patches.shape}>"
