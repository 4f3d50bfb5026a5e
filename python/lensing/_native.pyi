import os
from collections.abc import Sequence
from typing import ClassVar, TypeAlias, TypedDict, final, type_check_only

from typing_extensions import Self

__all__ = [
    "VERSION",
    "Classifier",
    "Detector",
    "Device",
    "DeviceError",
    "Embedder",
    "Error",
    "Image",
    "Locator",
    "ModelError",
    "Sam3",
    "run",
]

_Path: TypeAlias = str | os.PathLike[str]
_Box: TypeAlias = Sequence[float]

VERSION: str

class Error(RuntimeError): ...
class ModelError(Error): ...
class DeviceError(Error): ...

@type_check_only
class Answer(TypedDict):
    phrase_was_cut: bool
    presence: float
    scores: list[float]
    boxes: list[list[float]]
    masks: list[str]

@type_check_only
class Ranking(TypedDict):
    labels: list[str]
    indices: list[int]
    scores: list[float]
    logits: list[float]

@type_check_only
class Features(TypedDict):
    class_token: list[float]
    patches: bytes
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
    drawn: list[tuple[str, int, _Box, None]]

@final
class Device:
    def __new__(cls, name: str, precision: str) -> Self: ...
    @property
    def name(self) -> str: ...

@final
class Image:
    def __new__(cls, width: int, height: int, rgb: bytes) -> Self: ...
    @staticmethod
    def open(path: _Path, ignore_exif: bool) -> Image: ...
    @staticmethod
    def decode(file: bytes, ignore_exif: bool) -> Image: ...
    def with_alpha(self, alpha: bytes) -> Image: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    def rgb(self) -> bytearray: ...
    def run_lengths(self, compressed: str) -> list[int]: ...
    def overlay(self, things: Sequence[tuple[str, int, _Box, str | None]]) -> Image: ...
    def preview(self, longest_side: float) -> bytes: ...

@final
class Sam3:
    DEFAULT_MODEL: ClassVar[str]
    def __new__(cls, model: _Path, device: Device) -> Self: ...
    def segment(
        self,
        image: Image,
        phrases: list[str],
        like: Sequence[_Box],
        unlike: Sequence[_Box],
        threshold: float,
        most: int,
    ) -> list[Answer]: ...

@final
class Locator:
    DEFAULT_MODEL: ClassVar[str]
    def __new__(cls, model: _Path, device: Device) -> Self: ...
    def locate(self, image: Image, asked: Asked) -> Located: ...

@final
class Detector:
    DEFAULT_MODEL: ClassVar[str]
    def __new__(cls, model: _Path, device: Device) -> Self: ...
    def detect(self, image: Image, phrases: list[str], threshold: float, most: int) -> list[Answer]: ...

@final
class Classifier:
    DEFAULT_MODEL: ClassVar[str]
    def __new__(cls, model: _Path, device: Device) -> Self: ...
    @property
    def batch_size(self) -> int: ...
    def classify(self, images: list[Image]) -> list[Ranking]: ...

@final
class Embedder:
    DEFAULT_MODEL: ClassVar[str]
    def __new__(cls, model: _Path, device: Device, size: int | None) -> Self: ...
    @property
    def batch_size(self) -> int: ...
    def embed(self, images: list[Image]) -> list[Features]: ...

def run(command_line: list[str]) -> int: ...
