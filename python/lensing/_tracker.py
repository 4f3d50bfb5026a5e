"""Masks with ids that last through a video."""

from __future__ import annotations

import operator
import os
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._images import ImageLike, ReadOptions, load
from ._models import _Model, _Name, _Phrases, phrases
from ._results import _NOTEBOOK_SIDE, _array, _unpacked
from ._segmenter import _marks

if TYPE_CHECKING:
    import supervision
    from typing_extensions import Unpack

_Objects: TypeAlias = Iterable[Mapping[str, Any]]
_KEYS = ["id", "clicks", "not", "box"]


class Tracks:
    """The objects that are in view on one frame, in the order of their ids. `len()` counts them."""

    frame: int
    """Counts from 0."""
    ids: NDArray[np.int64]
    """Of shape (N,)."""
    prompts: list[str]
    """The phrase that found each, or "object" for a clicked one."""
    scores: NDArray[np.float32]
    """The predicted IoU of a clicked object. A phrase's object keeps the score of its first detection."""
    boxes: NDArray[np.float32]
    """Of shape (N, 4): the left, top, right and bottom of each mask."""
    removed: list[int]
    """The ids that this frame shows to have been mistakes."""

    def __init__(self, tracked: _native.Tracked, asked: Sequence[str], image: _native.Image) -> None:
        self.frame, self.removed = tracked["frame"], tracked["removed"]
        self.ids = np.array(tracked["ids"], np.int64)
        self.prompts = [asked[place] if asked else "object" for place in tracked["classes"]]
        self.scores = np.array(tracked["scores"], np.float32)
        self.boxes = np.array(tracked["boxes"], np.float32).reshape(-1, 4)
        self._classes, self._rles, self._image = tracked["classes"], tracked["masks"], image
        if tracked["omitted"]:
            warnings.warn("more objects are found than can be followed at once, and some are left out", stacklevel=3)

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Tracks of frame {self.frame}: ids {self.ids.tolist()}>"

    @cached_property
    def masks(self) -> NDArray[np.bool_]:
        """Of shape (N, H, W). They take their memory only when first asked for."""
        return _unpacked(self._rles, self._image)

    @property
    def image(self) -> NDArray[np.uint8]:
        """A copy of the frame, as HxWx3 RGB."""
        return _array(self._image)

    def overlay(self) -> NDArray[np.uint8]:
        """The frame with each object drawn in the colour of its id."""
        return _array(self._drawn())

    def to_supervision(self) -> supervision.Detections:
        """With the ids as `tracker_id`, each phrase's place as `class_id`, and its text as `class_name`."""
        import supervision

        return supervision.Detections(
            xyxy=self.boxes,
            mask=self.masks,
            confidence=self.scores,
            class_id=np.array(self._classes, np.int64),
            tracker_id=self.ids,
            data={"class_name": np.array(self.prompts, np.str_)},
        )

    def _repr_png_(self) -> bytes:
        return self._drawn().preview(_NOTEBOOK_SIDE)

    def _drawn(self) -> _native.Image:
        objects = zip(self.prompts, self.ids.tolist(), self.boxes.tolist(), self._rles, strict=True)
        things = [(f"{name.strip():.32} {number}", number, box, rle) for name, number, box, rle in objects if any(box)]
        return self._image.overlay(things)


class TrackedVideo:
    """One video or camera, which `Tracker.begin` gives. Its memory does not grow with the number of frames."""

    def __init__(self, video: _native.Video, asked: list[str]) -> None:
        self._video, self._asked = video, asked

    def step(self, image: ImageLike, objects: _Objects = (), **reading: Unpack[ReadOptions]) -> Tracks:
        """The objects on the next frame. A phrase's may include some that a later result lists as `removed`.

        Each of `objects` is a dict with an "id" and any of "clicks", "not" and "box", in this frame's pixels. A new id
        starts an object, and a known one corrects it.
        """
        marks, pixels = [_object(given, _KEYS) for given in _listed(objects)], load(image, reading)
        tracked = self._video.step(pixels, marks)
        assert tracked, "nothing is held back"
        return Tracks(tracked, self._asked, pixels)

    def forget(self, id: int) -> None:
        """Stops following an object, and frees what is remembered of it."""
        self._video.forget(_whole(id, "id"))


class Tracker(_Model):
    """SAM 2 or SAM 3: follows objects through videos. It is made as `Segmenter` is.

    The default model, SAM 2.1 tiny, takes clicks and boxes. Phrases need SAM 3 or "mini".
    """

    def __init__(self, model: _Name | None = None, device: str = "auto", *, precision: str = "exact") -> None:
        super().__init__(["track"], _native.default_model("track") if model is None else model, device, precision)

    def begin(self, prompt: str | _Phrases | None = None) -> TrackedVideo:
        """A video that answers each frame at once, for every instance of `prompt`, or else for what is clicked."""
        asked = [] if prompt is None else phrases(prompt)
        return TrackedVideo(_native.Video(self._model, asked, None, False), asked)

    def __call__(
        self,
        frames: Iterable[ImageLike],
        prompt: str | _Phrases | None = None,
        *,
        objects: _Objects = (),
        **reading: Unpack[ReadOptions],
    ) -> Iterator[Tracks]:
        """A result for each of `frames`, as the command gives them: those of a phrase come late, without its mistakes.

        `objects` are as for `TrackedVideo.step`, and each may name its "frame", which is otherwise 0.
        """
        if isinstance(frames, str | bytes | os.PathLike):
            raise TypeError("`frames` must yield images; read a video's with a library such as supervision or OpenCV")
        asked = [] if prompt is None else phrases(prompt)
        script: dict[int, list[_native._Marks]] = {}
        for given in _listed(objects):
            marks = _object(given, [*_KEYS, "frame"])
            script.setdefault(_whole(given.get("frame", 0), "frame"), []).append(marks)
        if bool(asked) == bool(script):
            raise ValueError("give either a phrase or `objects` to follow")
        length = len(frames) if isinstance(frames, Sized) else None
        if length is not None:
            _check_frames(script, length)
        return _follow(_native.Video(self._model, asked, length, True), frames, asked, script, reading)


def _follow(
    video: _native.Video,
    frames: Iterable[ImageLike],
    asked: list[str],
    script: dict[int, list[_native._Marks]],
    reading: ReadOptions,
) -> Iterator[Tracks]:
    """After a failure or Ctrl-C, it yields the frames that were held back before it raises."""
    held: deque[_native.Image] = deque()
    failure, count = None, 0
    try:
        for count, frame in enumerate(frames, 1):
            held.append(load(frame, reading))
            if tracked := video.step(held[-1], script.get(count - 1, [])):
                yield Tracks(tracked, asked, held.popleft())
    except (Exception, KeyboardInterrupt) as error:
        failure = error
    while tracked := video.pop():
        yield Tracks(tracked, asked, held.popleft())
    if failure:
        raise failure
    _check_frames(script, count)


def _check_frames(prompted: Iterable[int], length: int) -> None:
    if (last := max(prompted, default=-1)) >= length:
        raise ValueError(f"there is a prompt on frame {last}, but only {length} frames, which count from 0")


def _listed(objects: _Objects) -> _Objects:
    return [objects] if isinstance(objects, Mapping) else objects


def _whole(number: Any, name: str) -> int:
    if not 0 <= operator.index(number) < 2**32:
        raise ValueError(f"the {name} is {number}; give a whole number from 0 to 2^32 - 1")
    return operator.index(number)


def _object(given: Mapping[str, Any], keys: list[str]) -> _native._Marks:
    if not isinstance(given, Mapping) or "id" not in given or not given.keys() <= set(keys):
        raise ValueError(f'an object is a dict with "id" and any of {keys[1:]}, not {given!r:.80}')
    points = {name: () if given.get(name) is None else given[name] for name in ("clicks", "not")}
    return _whole(given["id"], "id"), *_marks(points, given.get("box"))
