"""The models. Each is made from a name, a device and a precision, and called with an image."""

from __future__ import annotations

import operator
import os
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

import numpy as np

from . import _native
from ._images import ImageLike, ReadOptions, load
from ._results import Classification, Detection, Embedding, Results, Segmentation, _matrix

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Name = str | os.PathLike[str]
_Masks = bool | _Name | None
_Phrases = list[str] | tuple[str, ...]
_Tile = Literal["auto", "off"] | int
_Result = TypeVar("_Result", bound=Detection)
_Each = TypeVar("_Each")

_DETECTOR, _CLASSIFIER, _EMBEDDER = map(_native.default_model, ["detect", "classify", "embed"])

# A card can be opened only once, and a notebook's cell makes its new model while the old one still holds the card.
_devices: weakref.WeakValueDictionary[tuple[str, str], _native.Device] = weakref.WeakValueDictionary()
_devices_lock = threading.Lock()


def open_device(name: str, precision: str) -> _native.Device:
    with _devices_lock:
        device = _devices.get((name, precision)) or _native.Device(name, precision)
        _devices[name, precision] = _devices[device.name, precision] = device
    return device


class _Model:
    def __init__(
        self,
        tasks: list[str],
        model: _Name,
        device: str,
        precision: str,
        masks: _Masks = False,
        size: int | None = None,
    ) -> None:
        self._name = os.path.expanduser(model)
        masks = _native.default_model("click") if masks is True else masks
        self._masks = os.path.expanduser(masks) if masks else None
        self._device = open_device(device, precision)
        self._model = _native.Model(tasks, self._name, self._masks, size, self._device)

    @property
    def device(self) -> str:
        """The name of the device that it runs on, which is never `auto`."""
        return self._device.name

    def __repr__(self) -> str:
        return f"lensing.{type(self).__name__}({self._name!r}, device={self.device!r})"


class Detector(_Model):
    """OWL-ViT: finds boxes around what phrases describe. It is made as `Segmenter` is.

    With `masks`, each result is a `Segmentation`.
    """

    def __init__(
        self, model: _Name = _DETECTOR, device: str = "auto", *, precision: str = "exact", masks: _Masks = False
    ) -> None:
        super().__init__(["detect"], model, device, precision, masks)

    @overload
    def __call__(
        self,
        image: ImageLike,
        prompt: str,
        *,
        threshold: float = 0.1,
        max_instances: int | None = None,
        tile: _Tile = "auto",
        tile_overlap: float | None = None,
        **reading: Unpack[ReadOptions],
    ) -> Detection: ...
    @overload
    def __call__(
        self,
        image: ImageLike,
        prompt: _Phrases,
        *,
        threshold: float = 0.1,
        max_instances: int | None = None,
        tile: _Tile = "auto",
        tile_overlap: float | None = None,
        **reading: Unpack[ReadOptions],
    ) -> Results[Detection]: ...
    def __call__(
        self,
        image: ImageLike,
        prompt: str | _Phrases,
        *,
        threshold: float = 0.1,
        max_instances: int | None = None,
        tile: _Tile = "auto",
        tile_overlap: float | None = None,
        **reading: Unpack[ReadOptions],
    ) -> Detection | Results[Detection]:
        """The boxes that score above `threshold`. Of several phrases, each box goes to the one that fits it best.

        `tile` and `tile_overlap` are as for `Segmenter`.
        """
        asked, pixels = phrases(prompt), load(image, reading)
        answers = self._model.detect(pixels, asked, threshold, most(max_instances), (str(tile), tile_overlap))
        results = _results(Segmentation if self._masks else Detection, answers, pixels)
        return results[0] if isinstance(prompt, str) else results


class Classifier(_Model):
    """A ViT or a DINOv2 with a classification head. It is made as `Segmenter` is."""

    def __init__(self, model: _Name = _CLASSIFIER, device: str = "auto", *, precision: str = "exact") -> None:
        super().__init__(["classify"], model, device, precision)

    @overload
    def __call__(self, image: ImageLike, **reading: Unpack[ReadOptions]) -> Classification: ...
    @overload
    def __call__(
        self, image: list[Any] | tuple[ImageLike, ...], **reading: Unpack[ReadOptions]
    ) -> list[Classification]: ...
    def __call__(
        self, image: ImageLike | Sequence[ImageLike], **reading: Unpack[ReadOptions]
    ) -> Classification | list[Classification]:
        """The labels of an image, or of each of a list of images, which run in batches."""
        return _in_batches(self._classify, self._model.batch_size, image, reading)

    def _classify(self, images: list[_native.Image]) -> Iterable[Classification]:
        for ranking in self._model.classify(images):
            scores, logits = np.array([ranking["scores"], ranking["logits"]], np.float32)
            indices = np.array(ranking["indices"], np.int64)
            yield Classification(labels=ranking["labels"], scores=scores, indices=indices, logits=logits)


class Embedder(_Model):
    """A DINOv2 or a ViT, which gives features. It is made as `Segmenter` is; `size` runs it at so many pixels a side."""

    def __init__(
        self,
        model: _Name = _EMBEDDER,
        device: str = "auto",
        *,
        precision: str = "exact",
        size: int | None = None,
    ) -> None:
        super().__init__(["embed"], model, device, precision, size=size)

    @overload
    def __call__(self, image: ImageLike, **reading: Unpack[ReadOptions]) -> Embedding: ...
    @overload
    def __call__(self, image: list[Any] | tuple[ImageLike, ...], **reading: Unpack[ReadOptions]) -> list[Embedding]: ...
    def __call__(
        self, image: ImageLike | Sequence[ImageLike], **reading: Unpack[ReadOptions]
    ) -> Embedding | list[Embedding]:
        """The features of an image, or of each of a list of images, which run in batches."""
        return _in_batches(self._embed, self._model.batch_size, image, reading)

    def _embed(self, images: list[_native.Image]) -> Iterable[Embedding]:
        for features in self._model.embed(images):
            patches = _matrix(features["patches"]).reshape(*features["grid"], -1)
            yield Embedding(class_token=np.array(features["class_token"], np.float32), patches=patches)


def phrases(prompt: str | Iterable[str]) -> list[str]:
    asked = list(prompt) if isinstance(prompt, Iterable) and not isinstance(prompt, str) else [prompt]
    if not asked:
        raise ValueError("there is nothing to look for; give at least one phrase")
    if not all(isinstance(phrase, str) for phrase in asked):
        raise TypeError(f"a prompt is a phrase or a list of phrases, not {prompt!r:.80}")
    return asked


def most(max_instances: int | None) -> int | None:
    if max_instances is not None and operator.index(max_instances) < 1:
        raise ValueError(f"max_instances is {max_instances}; allow at least 1, or give None for all")
    return max_instances and min(max_instances, sys.maxsize)


def _results(kind: type[_Result], answers: list[_native.Answer], image: _native.Image) -> Results[_Result]:
    for phrase in (answer["prompt"] for answer in answers if answer["phrase_was_cut"]):
        warnings.warn(f'the phrase "{phrase:.40}…" has more tokens than the model reads, and was cut', stacklevel=3)
    for saturation in filter(None, (answer["saturation"] for answer in answers)):
        warnings.warn(saturation, stacklevel=3)
    return Results(kind(answer, image) for answer in answers)


def _in_batches(
    run: Callable[[list[_native.Image]], Iterable[_Each]], size: int, given: Any, reading: ReadOptions
) -> _Each | list[_Each]:
    """Holds only one batch's pixels at a time."""
    several = isinstance(given, list | tuple)
    images = given if several else [given]
    results: list[_Each] = []
    for start in range(0, len(images), size):
        results += run([load(image, reading, stacklevel=4) for image in images[start : start + size]])
    return results if several else results[0]
