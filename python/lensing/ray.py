"""Labels a Ray Data set with SAM 3, with one actor for each card. It needs `pip install lensing[ray]`.

images = ray.data.read_binary_files("s3://bucket/photos", include_paths=True)
lensing.ray.label(images, ["car", "person"]).write_parquet("s3://bucket/labels")
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import ray
import ray.data

from . import _native
from ._images import ReadOptions, checked, load
from ._models import _Masks, _Name, _Tile, most, phrases
from ._segmenter import Segmenter

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["label"]

# The resource under which Ray counts a node's Tenstorrent cards.
_CARDS = "TTNPU"
_BATCH_SIZE = 16
# While one has the device, the others decode images and enlarge masks.
_THREADS = 3

_INSTANCE = pa.struct(
    {
        "prompt": pa.string(),
        "score": pa.float32(),
        "box_xyxy": pa.list_(pa.float32()),
        "mask_rle": pa.struct({"size": pa.list_(pa.int32()), "counts": pa.string()}),
    }
)
_ADDED = pa.schema(
    {
        "width": pa.int32(),
        "height": pa.int32(),
        "device": pa.string(),
        "tiles": pa.int32(),
        "instances": pa.list_(_INSTANCE),
        "error": pa.string(),
    }
)


def label(
    images: ray.data.Dataset,
    prompts: str | Sequence[str],
    *,
    model: _Name | None = None,
    masks: _Masks = False,
    device: str = "card",
    precision: str = "exact",
    workers: int | None = None,
    column: str = "bytes",
    threshold: float | None = None,
    max_instances: int | None = None,
    tile: _Tile = "auto",
    tile_overlap: float | None = None,
    **reading: Unpack[ReadOptions],
) -> ray.data.Dataset:
    """A lazy data set with one row for each of `images`, whose `column` has files' contents, paths or arrays.

    Each row loses its pixels, keeps its other columns, and gains `width`, `height`, `device`, `tiles`, `instances` and
    `error`. An image that cannot be read has an `error` and no instances. One that is too crowded for all of them to be
    found has both.

    `workers` is the number of actors. It defaults to that of the cluster's cards, and to 1 on another device.
    """
    checked(reading)
    on_cards = device == "card"
    if workers is None:
        workers = int(ray.cluster_resources().get(_CARDS, 0)) if on_cards else 1
        if workers == 0:
            raise _native.DeviceError(f'the Ray cluster has no card (resource {_CARDS}); add one, or give device="cpu"')
    question = (phrases(prompts), threshold, most(max_instances), (str(tile), tile_overlap))
    return images.map_batches(
        _Labeller,
        fn_constructor_args=((model, masks, device, precision), question, column, reading),
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_size=_BATCH_SIZE,
        batch_format="pyarrow",
        resources={_CARDS: 1} if on_cards else {},
    )


class _Labeller:
    def __init__(
        self,
        model: tuple[_Name | None, _Masks, str, str],
        question: tuple[list[str], float | None, int | None, tuple[str, float | None]],
        column: str,
        reading: ReadOptions,
    ) -> None:
        name, masks, device, precision = model
        if device == "card":
            # Ray's ids are positions, as in this variable, and not the numbers of device files. Ray can be told not to
            # set it.
            os.environ["TT_VISIBLE_DEVICES"] = ",".join(ray.get_runtime_context().get_accelerator_ids()[_CARDS])
        self.model = Segmenter(name, device, precision=precision, masks=masks)
        self.question, self.column, self.reading = question, column, reading
        self.threads = ThreadPoolExecutor(_THREADS)

    def __call__(self, batch: pa.Table) -> pa.Table:
        if self.column not in batch.column_names:
            raise ValueError(
                f"the data set has no column {self.column!r}; give one of {batch.column_names} as `column`"
            )
        images = batch[self.column].to_pylist()
        added = pa.Table.from_pylist(list(self.threads.map(self.row, images)), _ADDED)
        has_paths = any(isinstance(image, str) for image in images)
        kept = [name for name in batch.column_names if name not in _ADDED.names and (has_paths or name != self.column)]
        return pa.table({name: batch[name] for name in kept} | {name: added[name] for name in _ADDED.names})

    def row(self, image: Any) -> dict[str, Any]:
        try:
            pixels = load(b"" if image is None else image, self.reading)
        except (OSError, ValueError) as error:
            return {"instances": [], "error": str(error)}
        asked, threshold, max_instances, tiles = self.question
        answers = self.model._model.segment(pixels, asked, [], threshold, max_instances, tiles)
        instances = [
            {"prompt": phrase, "score": score, "box_xyxy": box, "mask_rle": {"size": pixels.shape, "counts": rle}}
            for phrase, answer in zip(asked, answers, strict=True)
            for score, box, rle in zip(answer["scores"], answer["boxes"], answer["masks"], strict=True)
        ]
        height, width = pixels.shape
        return {
            "width": width,
            "height": height,
            "device": self.model.device,
            "tiles": max(answer["tiles"] for answer in answers),
            "instances": instances,
            "error": next(filter(None, (answer["saturation"] for answer in answers)), None),
        }
