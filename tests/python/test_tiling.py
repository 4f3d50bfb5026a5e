"""Tiled inference with mini, through the command and the package."""

import importlib.util
import json
import shutil
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import lensing
from support import DATA, LENSING, MINI, ROOT, copy_scenes, decode, error_line, exports, report, run, scene

SIDE = 448
CAR = ["--prompt=car", *MINI]
STREET = scene(1)
OWL = ["--model", DATA / "vit/tiny-owlvit", "--device=cpu", "--prompt=car", "--threshold=0"]


def drawn_scenes(first: int) -> list[Image.Image]:
    spec = importlib.util.spec_from_file_location("scenes", ROOT / "tests/tools/scenes.py")
    assert spec and spec.loader
    scenes = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(scenes)
    return [scenes.draw(seed, SIDE, SIDE).image for seed in range(first, first + 12)]


def xywh(boxes: Any) -> Any:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def check_strips(first: int, paddings: list[int]) -> None:
    """A dozen scenes side by side, after grey paddings that move the seams."""
    model = lensing.Sam3("mini", device="cpu")
    scenes = drawn_scenes(first)
    alone = [model(image, "car").boxes.clip(0, SIDE) + [SIDE * place, 0] * 2 for place, image in enumerate(scenes)]
    for padding in paddings:
        strip = np.hstack([np.full((SIDE, padding, 3), 128, np.uint8), *scenes])
        wanted = np.concatenate(alone) + [padding, 0] * 2
        found = model(strip, "car", tile=SIDE)
        ious = coco_mask.iou(xywh(found.boxes), xywh(wanted), [0] * len(wanted))
        # A box counts for one car at most.
        matched = len({row.argmax() for row in ious if row.max() > 0.7})
        print(f"scenes from {first}, padding {padding}: {matched} of {len(wanted)}, {len(found) - matched} extra")
        assert matched >= 0.9 * len(wanted) and len(found) - matched <= 0.15 * len(wanted)
    assert len(model(strip, "car")) < 0.2 * len(wanted), "one pass would have done"


def test_tiles_find_the_cars_of_a_strip() -> None:
    check_strips(0, [0, 150])


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 12, 24, 36])
def test_tiles_find_the_cars_of_a_strip_wherever_the_seams_fall(first: int) -> None:
    check_strips(first, list(range(0, SIDE, 56)))


def test_the_package_and_two_devices_give_what_the_command_gives(tmp_path: Path) -> None:
    asked = ["segment", STREET, *CAR, "--tile=480", "--tile-overlap=0.1", "--mask-format=compressed_rle"]
    wanted = report(*asked)
    assert report(*asked, "--device=cpu", "--dump", tmp_path / "stages")["results"] == wanted["results"]
    run("segment", STREET, *CAR, "--dump", tmp_path / "whole")
    assert (tmp_path / "stages").read_bytes() == (tmp_path / "whole").read_bytes()

    found = lensing.Sam3("mini", device="cpu")(STREET, "car", tile=480, tile_overlap=0.1)
    assert found.tiles == wanted["tiles"] > 0 and len(found) > 0 and not found.saturated
    for place, instance in zip(range(len(found)), wanted["results"][0]["instances"], strict=True):
        crop, (left, top) = found.cropped_mask(place)
        mask = decode(instance["mask_rle"])
        assert np.array_equal(mask[top:, left:][: crop.shape[0], : crop.shape[1]], crop)
        assert crop.sum() == mask.sum() and crop[0].any() and crop[:, -1].any()


def test_a_detector_is_tiled_with_and_without_masks() -> None:
    asked = ["detect", scene(1), *OWL, "--tile=480", "--max-instances=3", "--mask-format=none"]
    for masks in [[], [f"--masks={DATA / 'sam2/tiny'}"]]:
        found = report(*asked, *masks)
        assert found["tiles"] >= 2
        assert ["mask_area" in it for it in found["results"][0]["instances"]] == [bool(masks)] * 3
    detector = lensing.Detector(DATA / "vit/tiny-owlvit", device="cpu")
    assert detector(scene(1), "car", tile=480).tiles >= 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--prompt=car", "--tile=big"], "auto, off"),
        (["--prompt=car", "--tile", "-448"], "auto, off"),
        (["--prompt=car", "--tile=8"], "at least 32"),
        (["--prompt=car", "--tile-overlap=64"], "0.05 to 0.5"),
        (["--like=1,1,50,50", "--tile=200"], "example boxes"),
        (["--click=9,9", "--tile=200"], "leave out --tile"),
    ],
)
def test_what_cannot_be_tiled_is_refused(flags: list[str], words: str) -> None:
    assert words in error_line("segment", STREET, *MINI, *flags)


@contextmanager
def served(*flags: object) -> Iterator[str]:
    command = [str(LENSING), "serve", *map(str, flags), "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            yield next(line for line in server.stderr if "Listening on" in line).split()[-1]
        finally:
            server.terminate()


def test_the_journal_keeps_the_tiling_and_runs_only_what_it_changes(photos: Path, tmp_path: Path, out: Path) -> None:
    copy_scenes(photos, [2])
    command = ["label", photos, *CAR, "--out", out]
    assert report(*command)["tiles"] == 0
    tiled = report(*command, "--tile=480")
    assert (tiled["images_run"], tiled["tile"]) == (2, "480") and tiled["tiles"] >= 4
    assert report(*command) == tiled | {"images_run": 0}
    with served(*MINI) as url:
        run("label", photos, "--prompt=car", "--tile=480", "--server", url, "--out", tmp_path / "remote")
    assert exports(tmp_path / "remote") == exports(out)
    scores = report("eval", out / "annotations.json", *MINI, "--tile=480")
    assert scores["tiles"] == tiled["tiles"] and scores["mask"]["ap"] == pytest.approx(100)
    assert report(*command, "--tile=auto")["images_run"] == 2


@pytest.fixture
def credulous(tmp_path: Path) -> Path:
    """A mini whose every query is sure of every phrase."""
    folder = shutil.copytree(ROOT / "crates/model-sam3/mini", tmp_path / "credulous")
    file = bytearray((folder / "model.safetensors").read_bytes())
    start = 8 + struct.unpack("<Q", file[:8])[0]
    zero, four = b"\0\0", b"\x80\x40"  # in bf16
    for name, tensor in json.loads(file[8:start]).items():
        if any(layer in name for layer in ["scoring.query_proj", "scoring.text_proj", "presence_head.layer3"]):
            first, end = tensor["data_offsets"]
            file[start + first : start + end] = (four if name.endswith("bias") else zero) * ((end - first) // 2)
    (folder / "model.safetensors").write_bytes(file)
    return folder


def test_a_phrase_that_stays_saturated_is_reported_everywhere(credulous: Path, tmp_path: Path, out: Path) -> None:
    (tmp_path / "photos").mkdir()
    image = tmp_path / "photos/crowd.png"
    Image.open(STREET).resize((100, 75)).save(image)
    model = ["--model", credulous, "--device=cpu"]
    done = run("segment", image, *model, "--prompt=car", "--json")
    found = json.loads(done.stdout)
    assert (found["tiles"], found["results"][0]["saturated"]) == (4, True) and "may be missing" in done.stderr
    with pytest.warns(UserWarning, match="may be missing"):
        assert lensing.Sam3(credulous, device="cpu")(image, "car", tile="off").saturated

    command = ["label", image.parent, "--prompt=car", "--out"]
    summary = report(*command, out, *model, status=3)
    assert summary["images"] == 0 and "smallest tiles" in summary["skipped"][0]["error"]
    with served(*model) as url:
        assert report(*command, tmp_path / "remote", "--server", url, status=3) == summary
