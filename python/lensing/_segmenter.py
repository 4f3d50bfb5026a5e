"""Masks, from phrases and from clicks."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._images import ImageLike, ReadOptions, load
from ._models import _Masks, _Model, _Name, _Phrases, _results, _Tile, most, phrases
from ._results import Results, Segmentation

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Examples: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


class Segmenter(_Model):
    """Finds every instance of a phrase, or the object that clicks mark, each with a mask, a box and a score.

    `model` is a Hub id, a folder, a weights file, "mini" or "synthetic"; by default SAM 3. `device` is "auto", "card",
    "card:N", "emulator" or "cpu". `precision` is "exact" or "fast".

    With `masks`, `model` is one that detects or locates, by default OWL-ViT, and a model for clicks turns each of its
    boxes into a mask: the one that `masks` names, or with True the default.
    """

    def __init__(
        self, model: _Name | None = None, device: str = "auto", *, precision: str = "exact", masks: _Masks = False
    ) -> None:
        if model is None:
            model = _native.default_model("detect" if masks else "segment")
        super().__init__(["segment", "click"], model, device, precision, masks)

    @overload
    def __call__(
        self,
        image: ImageLike,
        prompt: str | None = None,
        *,
        threshold: float | None = None,
        max_instances: int | None = None,
        tile: _Tile = "auto",
        tile_overlap: float | None = None,
        like: _Examples = (),
        unlike: _Examples = (),
        **reading: Unpack[ReadOptions],
    ) -> Segmentation: ...
    @overload
    def __call__(
        self,
        image: ImageLike,
        prompt: _Phrases,
        *,
        threshold: float | None = None,
        max_instances: int | None = None,
        tile: _Tile = "auto",
        tile_overlap: float | None = None,
        like: _Examples = (),
        unlike: _Examples = (),
        **reading: Unpack[ReadOptions],
    ) -> Results[Segmentation]: ...
    def __call__(
        self,
        image: ImageLike,
        prompt: str | _Phrases | None = None,
        *,
        threshold: float | None = None,
        max_instances: int | None = None,
        tile: _Tile = "auto",
        tile_overlap: float | None = None,
        like: _Examples = (),
        unlike: _Examples = (),
        **reading: Unpack[ReadOptions],
    ) -> Segmentation | Results[Segmentation]:
        """The instances of a phrase that score above `threshold`, or a list with those of each of several phrases.

        `like` and `unlike` are boxes around examples of what to find and what to leave out. They need no phrase. With
        several phrases, `like` is a dict from a phrase to its boxes, and `unlike` may be.

        `tile` also runs overlapping tiles of the image: "auto" where it is crowded, "off" never, and a side in pixels
        always, which finds small objects in a large image. `tile_overlap` is a share of that side.
        """
        asked = [] if prompt is None else phrases(prompt)
        exemplars = _exemplars(like, "like", asked) + _exemplars(unlike, "unlike", asked)
        if not asked and not exemplars:
            raise ValueError("there is nothing to look for; give a phrase, or example boxes as `like`")
        pixels = load(image, reading)
        answers = self._model.segment(
            pixels, asked, exemplars, threshold, most(max_instances), (str(tile), tile_overlap)
        )
        results = _results(Segmentation, answers, pixels)
        return results[0] if prompt is None or isinstance(prompt, str) else results

    def click(
        self,
        image: ImageLike,
        points: ArrayLike = (),
        *,
        exclude: ArrayLike = (),
        box: ArrayLike | None = None,
        candidates: bool = False,
        logits: ArrayLike | None = None,
        **reading: Unpack[ReadOptions],
    ) -> Segmentation:
        """The mask of the object that has `points` on it and none of `exclude`, within `box`. All are in pixels.

        `candidates` gives all three of the model's masks, best first. `logits` are those of an earlier mask to start
        from, such as `result.logits[0]`. A score is the predicted IoU.
        """
        clicks, around = _marks({"points": points, "exclude": exclude}, box)
        earlier = None if logits is None else np.asarray(logits, np.float32).squeeze()
        if earlier is not None and earlier.ndim != 2:
            raise ValueError(f"`logits` has the shape {earlier.shape}; give those of one mask, as in result.logits[0]")
        pixels = load(image, reading)
        rows = None if earlier is None else earlier.tolist()
        return Segmentation(self._model.click(pixels, clicks, around, candidates, rows), pixels)


class Sam3(Segmenter):
    """SAM 3, which is the default `Segmenter`."""


def _rows(given: ArrayLike, name: str, length: int) -> list[list[float]]:
    rows = np.asarray(given, np.float32)
    if rows.size and (rows.ndim not in (1, 2) or rows.shape[-1] != length):
        wanted = "[left, top, right, bottom]" if length == 4 else "[x, y]"
        raise ValueError(f"`{name}` has the shape {rows.shape}; give {wanted}, or a list of those")
    return rows.reshape(-1, length).tolist()


def _marks(
    points: Mapping[str, ArrayLike], box: ArrayLike | None
) -> tuple[list[tuple[list[float], bool]], list[float] | None]:
    """`points` has those on an object and then those beside it, each under the name that its caller knows."""
    on, off = (_rows(given, name, 2) for name, given in points.items())
    boxes = [] if box is None else _rows(box, "box", 4)
    if len(boxes) > 1:
        raise ValueError(f"`box` holds {len(boxes)} boxes; give the one around the object")
    return [(point, True) for point in on] + [(point, False) for point in off], boxes[0] if boxes else None


def _exemplars(given: _Examples, name: str, asked: list[str]) -> list[tuple[list[float], bool, int | None]]:
    """Each box, whether it is positive, and the place of its phrase."""
    positive = name == "like"
    if not isinstance(given, Mapping):
        boxes = _rows(given, name, 4)
        if positive and boxes and len(asked) > 1:
            named = {asked[0]: boxes[0]}
            raise ValueError(f"with several phrases, an example box must name the one that it shows: like={named!r}")
        return [(box, positive, None) for box in boxes]
    for phrase in given.keys() - set(asked):
        raise ValueError(f"`{name}` names {phrase!r}, which is none of the phrases; add it to them")
    return [(box, positive, asked.index(phrase)) for phrase, own in given.items() for box in _rows(own, name, 4)]
