"""From whatever a user calls an image to upright RGB pixels."""

import os
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from . import _native


@runtime_checkable
class PilImage(Protocol):
    """Known by its form, since Pillow need not be installed."""

    def getexif(self) -> Any: ...
    def getbands(self) -> tuple[str, ...]: ...


ImageLike: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | PilImage | NDArray[np.uint8]
"""A path, a file's contents, a PIL image, or an array of height by width by RGB."""

_WANTED = "give an HxWx3 uint8 array of RGB"


def load(image: ImageLike, ignore_exif: bool) -> _native.Image:
    if isinstance(image, str | os.PathLike):
        return _open(os.fsdecode(image), ignore_exif)
    if isinstance(image, bytes | bytearray | memoryview):
        return _native.Image.decode(bytes(image), ignore_exif)
    if isinstance(image, PilImage):
        return _from_pil(image, ignore_exif)
    if hasattr(image, "__array__"):
        return _from_array(np.asarray(image))
    raise TypeError(f"an image is a path, bytes, a PIL image or an HxWx3 uint8 array, not {type(image).__name__}")


def _open(path: str, ignore_exif: bool) -> _native.Image:
    try:
        return _native.Image.open(os.path.expanduser(path), ignore_exif)
    except (OSError, ValueError) as error:
        raise type(error)(f"cannot read the image {path}: {error}") from None


def _from_pil(image: Any, ignore_exif: bool) -> _native.Image:
    from PIL import ImageOps

    if not ignore_exif:
        image = ImageOps.exif_transpose(image)
    pixels = _from_array(_colours(image))
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        return pixels.with_alpha(image.convert("RGBA").getchannel("A").tobytes())
    return pixels


def _colours(image: Any) -> NDArray[Any]:
    if image.getbands() not in [("I",), ("F",)]:
        return np.asarray(image.convert("RGB"))
    # Pillow's conversion would clip these to white.
    levels = np.asarray(image)
    if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
        raise ValueError(f"a PIL image of mode {image.mode} has no fixed white; scale it to 8 bits")
    return np.dstack([np.rint(levels / 257).astype(np.uint8)] * 3)


def _from_array(array: NDArray[Any]) -> _native.Image:
    if array.ndim == 3 and array.shape[2] == 3 and array.dtype == np.uint8:
        return _native.Image(array.shape[1], array.shape[0], array.tobytes())
    remedies = []
    if array.ndim == 2:
        remedies.append("repeat grey with numpy.dstack([array] * 3)")
    elif array.ndim == 3 and array.shape[2] == 4:
        remedies.append("drop alpha with array[..., :3]")
    elif array.ndim == 3 and array.shape[0] == 3 and array.shape[2] != 3:
        remedies.append("put channels last with array.transpose(1, 2, 0)")
    if array.dtype != np.uint8:
        remedies.append("scale it to 0..255 and use astype(numpy.uint8)")
    remedy = ": " + ", and ".join(remedies) if remedies else ""
    raise ValueError(f"the image is {array.dtype} of shape {array.shape}; {_WANTED}{remedy}")
