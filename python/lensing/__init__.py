"""SAM 3 and other vision transformers on the Tenstorrent Blackhole.

model = lensing.Sam3("mini", device="cpu")
cars = model("street.png", "car")
print(cars.scores, cars.boxes, cars.masks.shape)
"""

import importlib
import typing

from . import _native
from ._compile import Compiled, compile
from ._images import ImageLike
from ._locator import Location, Locator
from ._models import Classifier, Detector, Embedder
from ._native import DeviceError, Error, ModelError
from ._reports import Comparison, Profile
from ._results import Classification, Detection, Embedding, Results, Segmentation
from ._segmenter import Sam3, Segmenter
from ._tracker import TrackedVideo, Tracker, Tracks

__version__ = _native.VERSION

__all__ = [
    "Classification",
    "Classifier",
    "Comparison",
    "Compiled",
    "Detection",
    "Detector",
    "DeviceError",
    "Embedder",
    "Embedding",
    "Error",
    "ImageLike",
    "Location",
    "Locator",
    "ModelError",
    "Profile",
    "Results",
    "Sam3",
    "Segmentation",
    "Segmenter",
    "TrackedVideo",
    "Tracker",
    "Tracks",
    "compile",
]

# Hidden from type checkers, which would then take any name for an attribute.
if not typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Imports `lensing.ray` only when it is used, since Ray is optional and slow to load."""
        if name == "ray":
            return importlib.import_module(".ray", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
