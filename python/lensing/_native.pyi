import os
from collections.abc import Sequence
from typing import TypeAlias, TypedDict, final, type_check_only

from typing_extensions import Self

__all__ = [
    "VERSION",
    "Device",
    "DeviceError",
    "Error",
    "Image",
    "Model",
    "ModelError",
    "Onnx",
    "ReadOptions",
    "Video",
    "default_model",
    "run",
]

_Path: TypeAlias = str | os.PathLike[str]
_Box: TypeAlias = Sequence[float]
_Values: TypeAlias = tuple[int, int, bytes]
_Given: TypeAlias = Sequence[tuple[str, Sequence[int], bytes]]
_Named: TypeAlias = list[tuple[str, str, list[int], bytes]]
_Marks: TypeAlias = tuple[int, list[tuple[list[float], bool]], list[float] | None]

VERSION: str

class Error(RuntimeError): ...
class ModelError(Error): ...
class DeviceError(Error): ...

@type_check_only
class Answer(TypedDict):
    prompt: str
    phrase_was_cut: bool
    saturation: str | None
    tiles: int
    presence: float
    scores: list[float]
    boxes: list[list[float]]
    masks: list[str]
    logits: list[_Values]

@type_check_only
class Ranking(TypedDict):
    labels: list[str]
    indices: list[int]
    scores: list[float]
    logits: list[float]

@type_check_only
class Features(TypedDict):
    class_token: list[float]
    patches: _Values
    grid: tuple[int, int]

@type_check_only
class Asked(TypedDict):
    task: str
    queries: list[str]
    mode: str
    temperature: float
    top_p: float
    repetition_penalty: float
    max_new_tokens: int
    seed: int | None

@type_check_only
class Located(TypedDict):
    boxes: list[tuple[str, list[float]]]
    points: list[tuple[str, list[float]]]
    text: str
    output_ids: list[int]
    forward_passes: int
    fallbacks: int
    malformed_boxes: int
    truncated: bool
    seed: int
    warnings: list[str]
    image: Image
    drawn: list[tuple[str, int, _Box, str | None]]

@type_check_only
class Tracked(TypedDict):
    frame: int
    ids: list[int]
    classes: list[int]
    scores: list[float]
    boxes: list[list[float]]
    masks: list[str]
    removed: list[int]
    omitted: int

@final
class Device:
    def __new__(cls, name: str, precision: str) -> Self: ...
    @property
    def name(self) -> str: ...

@final
class ReadOptions:
    def __new__(cls, ignore_exif: bool, alpha: str, range: str | None, bands: str | None) -> Self: ...

@final
class Image:
    def __new__(cls, width: int, height: int, rgb: bytes) -> Self: ...
    @staticmethod
    def open(path: _Path, options: ReadOptions) -> Image: ...
    @staticmethod
    def decode(file: bytes, options: ReadOptions) -> Image: ...
    @staticmethod
    def from_samples(width: int, height: int, bands: int, kind: str, bytes: bytes, options: ReadOptions) -> Image: ...
    @property
    def note(self) -> str | None: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    def rgb(self) -> bytearray: ...
    def run_lengths(self, compressed: str) -> list[int]: ...
    def cropped_run_lengths(self, compressed: str) -> tuple[list[int], list[int]]: ...
    def overlay(self, things: Sequence[tuple[str, int, _Box, str | None]]) -> Image: ...
    def preview(self, longest_side: float) -> bytes: ...

@final
class Model:
    def __new__(cls, tasks: list[str], model: _Path, masks: _Path | None, size: int | None, device: Device) -> Self: ...
    @property
    def batch_size(self) -> int: ...
    def segment(
        self,
        image: Image,
        prompts: list[str],
        exemplars: Sequence[tuple[_Box, bool, int | None]],
        threshold: float | None,
        max_instances: int | None,
        tiles: tuple[str, float | None],
    ) -> list[Answer]: ...
    def click(
        self,
        image: Image,
        points: Sequence[tuple[Sequence[float], bool]],
        box_xyxy: _Box | None,
        candidates: bool,
        logits: list[list[float]] | None,
    ) -> Answer: ...
    def detect(
        self,
        image: Image,
        phrases: list[str],
        threshold: float,
        max_instances: int | None,
        tiles: tuple[str, float | None],
    ) -> list[Answer]: ...
    def locate(self, image: Image, asked: Asked) -> Located: ...
    def classify(self, images: list[Image]) -> list[Ranking]: ...
    def embed(self, images: list[Image]) -> list[Features]: ...

@final
class Onnx:
    def __new__(cls, path: _Path, name: str, accuracy: Sequence[tuple[str, str]], device: Device) -> Self: ...
    @staticmethod
    def operators() -> list[str]: ...
    @property
    def inputs(self) -> list[str]: ...
    @property
    def limits(self) -> tuple[float, float]: ...
    def warm_up(self, inputs: _Given) -> None: ...
    def run(self, inputs: _Given) -> _Named: ...
    def stages(self, inputs: _Given, on_cpu: bool) -> _Named: ...
    def each_op(self, inputs: _Given) -> list[tuple[str, float, float | None]]: ...
    def profile(
        self, shapes: Sequence[Sequence[int]], precision: str
    ) -> tuple[float, list[tuple[str, str, float]], str]: ...

@final
class Video:
    def __new__(cls, model: Model, phrases: list[str], frames: int | None, holds_back: bool) -> Self: ...
    def step(self, image: Image, objects: list[_Marks]) -> Tracked | None: ...
    def pop(self) -> Tracked | None: ...
    def forget(self, id: int) -> None: ...

def default_model(task: str) -> str: ...
def run(command_line: list[str]) -> int: ...
