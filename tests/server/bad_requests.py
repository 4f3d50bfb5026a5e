"""Requests that must be refused, with the status and the field of each API error."""

import io
from typing import Any

from PIL import Image
from serving import encoded, scene

FILE = scene(1).read_bytes()
BOX = {"box_xyxy": [10, 10, 90, 90]}
RAW = "/predict_raw?prompts=car"


def blank_png(width: int, height: int) -> bytes:
    Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


# What to change in a good request to /predict.
FIELDS: list[tuple[int, str, dict[str, Any]]] = [
    (422, "image", {"image": None}),
    (422, "image", {"image": ""}),
    (422, "image", {"image": [137, 80]}),
    (422, "image", {"image": str(scene(1))}),
    (422, "image", {"image": scene(1).as_uri()}),
    (422, "image", {"image": encoded(FILE[:2000])}),
    (413, "image", {"image": encoded(blank_png(12_000, 10_001))}),
    (422, "prompts", {"prompts": []}),
    (422, "prompts", {"prompts": ["car"] * 257}),
    (422, "prompts[1]", {"prompts": ["car", " \t"]}),
    (422, "prompts[0]", {"prompts": [7]}),
    (422, "prompts[0]", {"prompts": ["a" * 4097]}),
    (422, "threshold", {"threshold": 50}),
    (422, "threshold", {"threshold": "NaN"}),
    (422, "thresholds", {"thresholds": [0.1, 0.2]}),
    (422, "thresholds[0]", {"thresholds": [-0.1]}),
    (422, "max_instances", {"max_instances": 0}),
    (422, "max_instances", {"max_instances": 1.5}),
    (422, "max_instances", {"max_instances": 201}),
    (422, "max_instances", {"max_instances": 100_001, "tile": "auto"}),
    (422, "tile", {"tile": "big"}),
    (422, "tile", {"tile": 0}),
    (422, "tile", {"tile": 0.5}),
    (422, "tile", {"tile": 448, "exemplars": [BOX]}),
    (422, "tile", {"tile": 32, "image": encoded(blank_png(2500, 2500))}),
    (422, "tile_overlap", {"tile_overlap": 0}),
    (422, "tile_overlap", {"tile_overlap": 64}),
    (422, "mask_format", {"mask_format": "jpeg"}),
    (422, "alpha", {"alpha": True}),
    (422, "range", {"range": [9, 1]}),
    (422, "bands", {"bands": {"red": 1}}),
    (422, "exemplars", {"exemplars": [BOX] * 65}),
    (422, "exemplars[0]", {"exemplars": [[10, 10, 90, 90]]}),
    (422, "exemplars[0]", {"exemplars": [BOX | {"postive": False}]}),
    (422, "exemplars[0].box_xyxy", {"exemplars": [{"box_xyxy": [1, 2, 3]}]}),
    (422, "exemplars[1].box_xyxy", {"exemplars": [BOX, {"box_xyxy": [10, 10, 1e99, 90]}]}),
    (422, "exemplars[0].positive", {"exemplars": [BOX | {"positive": "no"}]}),
    (422, "exemplars[0].prompt_index", {"exemplars": [BOX | {"prompt_index": 1}]}),
    (422, "exemplars[0].prompt_index", {"prompts": ["car", "person"], "exemplars": [BOX]}),
    (400, "body", {"image": [0] * 300_000}),
    (400, "body", {"image": [[[[[]]]]] * 50_000}),
]

PIXELS = {"Content_Type": "application/x-rgb24", "X_Width": "4", "X_Height": "4"}
# A path, a body and headers.
CALLS: list[tuple[int, str, str, bytes | None, dict[str, str]]] = [
    (400, "body", "/predict", b"", {}),
    (400, "body", "/predict", FILE, {}),
    (400, "body", "/predict", b"[" * 10_000, {}),
    (422, "body", "/predict", b"[]", {}),
    (422, "prompts", "/predict_raw", FILE, {}),
    (422, "threshold", f"{RAW}&threshold=0,5", FILE, {}),
    (422, "exemplars", f"{RAW}&exemplars=1,2,3,4", FILE, {}),
    (422, "image", RAW, b"", {}),
    (422, "image", RAW, b"--x\r\n\r\n" + FILE, {"Content_Type": "multipart/form-data; boundary=x"}),
    (422, "image", RAW, bytes(47), PIXELS),
    (422, "X-Height", RAW, bytes(48), PIXELS | {"X_Height": "-4"}),
    (422, "X-Width", RAW, bytes(48), {"Content_Type": "application/x-rgb24"}),
    (413, "body", RAW, b"", {"Content_Length": str(2**27 + 1)}),
    (403, "Host", "/health", None, {"Host": "localhost.other.test"}),
    (403, "Origin", RAW, FILE, {"Origin": "https://other.test"}),
    (403, "Origin", RAW, FILE, {"Origin": "null"}),
    (404, "path", "/page/../Cargo.toml", None, {}),
    (405, "method", "/predict", None, {}),
]
