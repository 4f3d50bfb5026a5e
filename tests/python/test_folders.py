"""`lensing label` on folders as people have them, and on bad input."""

import os
import resource
import shutil
from pathlib import Path

import pytest
from PIL import Image

from support import MINI, copy_scenes, exports, read_json, refusal, report, run, scene

CAR = ["--prompt", "car", *MINI]


def test_awkward_names_each_get_their_own_labels(tmp_path: Path, out: Path) -> None:
    photos = tmp_path / "my photos"
    names = ["a.jpg", "a.png", "A.PNG", "b/c.png", "b__c.png", "images/улица 街 1.0.GIF", f"{'x' * 200}/{'é' * 99}.bmp"]
    for name, width in zip(names, range(300, 400), strict=False):
        (photos / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(scene(3)).resize((width, 250)).save(photos / name)
    copy_scenes(photos / ".cache", [1])
    for name in ["._a.jpg", "notes.txt", "b/Thumbs.db"]:
        (photos / name).write_text("no image")
    os.mkfifo(photos / "pipe.png")
    (photos / "b/circle").symlink_to(photos)

    summary = report("label", photos, *CAR, "--out", out)
    assert (summary["images"], summary["other_files"], summary["skipped"]) == (len(names), 3, [])
    images = read_json(out / "annotations.json")["images"]
    assert {image["file_name"]: image["width"] for image in images} == dict(zip(names, range(300, 400), strict=False))
    run("label", photos, *CAR, "--out", out, "--format", "yolo")
    copies = list((out / "images/train").iterdir())
    assert sorted(Image.open(copy).width for copy in copies) == list(range(300, 300 + len(names)))
    assert len({copy.stem.lower() for copy in copies}) == len(names)
    assert len({(out / "labels/train" / f"{copy.stem}.txt").read_text() for copy in copies}) == len(names)


def test_unreadable_files_are_reported_and_skipped(photos: Path, out: Path) -> None:
    (photos / "cut.png").write_bytes(scene(1).read_bytes()[:2000])
    (photos / "empty.jpg").touch()
    (photos / "gone.png").symlink_to("nowhere")
    (photos / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic" + bytes(20))
    shutil.copyfile(scene(1), os.fsencode(photos) + b"/latin-\xe9.png")

    done = run("label", photos, *CAR, "--out", out, status=3)
    assert "2 images labelled on cpu" in done.stdout and "5 files skipped" in done.stdout
    for cause in ["cut.png: the file is truncated", "empty.jpg: ", "gone.png: No such", "HEIC and AVIF", "not UTF-8"]:
        assert cause in done.stdout and cause in done.stderr
    assert len(read_json(out / "annotations.json")["images"]) == 2

    shutil.copyfile(scene(1), photos / "cut.png")
    summary = report("label", photos, *CAR, "--out", out, status=3)
    assert (summary["images"], summary["images_run"], len(summary["skipped"])) == (3, 1, 4)


@pytest.mark.parametrize("place", [".", "labels", ".."])
def test_a_run_never_labels_its_own_output(tmp_path: Path, place: str) -> None:
    photos = copy_scenes(tmp_path / "images", [3])
    command = ["label", photos, *CAR, "--format", "yolo", "--overlays", "--contact-sheet", "--out", photos / place]
    assert [report(*command)["images"] for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    "name, options",
    [
        ("annotations.json", []),
        ("data.yaml", ["--format=yolo"]),
        ("labels/train/scene-3.txt", ["--format=yolo"]),
        ("images/train/scene-3.png", ["--format=yolo-seg"]),
        ("overlays/scene-1.jpg", ["--overlays"]),
        ("contact-sheet/0001.jpg", ["--contact-sheet"]),
        (".lensing/journal.jsonl", []),
    ],
)
def test_a_file_that_is_not_ours_is_refused_before_any_work(
    photos: Path, out: Path, name: str, options: list[str]
) -> None:
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("mine")
    assert name in refusal("label", photos, *CAR, "--out", out, *options)
    assert [path.read_text() for path in out.rglob("*") if path.is_file()] == ["mine"]


def test_a_corrected_label_is_neither_overwritten_nor_removed(photos: Path, out: Path) -> None:
    command = ["label", copy_scenes(photos, [7]), *CAR, "--format", "yolo", "--out", out]
    run(*command)
    corrected = out / "labels/train/scene-3.txt"
    correction = corrected.read_text().replace("0", "1", 1)
    corrected.write_text(correction)
    assert "scene-3.txt would be overwritten" in refusal(*command)

    (photos / "scene-3.png").unlink()
    (photos / "scene-7.png").unlink()
    run(*command)
    assert corrected.read_text() == correction
    assert set(exports(out)) == {
        "data.yaml",
        "images/train/scene-1.png",
        "labels/train/scene-1.txt",
        "labels/train/scene-3.txt",
    }


def test_a_disk_that_fills_is_an_error_and_leaves_no_short_file(photos: Path, tmp_path: Path, out: Path) -> None:
    command = ["label", photos, *CAR, "--format", "yolo-seg", "--overlays", "--out"]
    run(*command, tmp_path / "whole")
    whole, failures = exports(tmp_path / "whole"), []
    # A limit on the size of files fails a write part-way, as a full disk does. This process ignores its signal.
    for room in [20, 300, max(map(len, whole.values())) - 1]:
        limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))  # noqa: B023, E731
        failures.append(refusal(*command, out, preexec_fn=limit, restore_signals=False))
        assert exports(out).items() < whole.items()
    assert all("cannot write" in failure for failure in failures)
    assert "journal.jsonl" in failures[1] and "overlays/" in failures[2]
    assert report(*command, out)["images_run"] == 0
    assert exports(out) == whole


def test_bad_arguments_are_refused_by_name(photos: Path, tmp_path: Path, out: Path) -> None:
    (tmp_path / "empty").mkdir()
    (tmp_path / "twice.csv").write_text("name,phrase\nauto,car\nvan,Car\n")
    (tmp_path / "latin.csv").write_bytes(b"caf\xe9\n")
    (tmp_path / "classes.yaml").write_text("car: red car\n")
    cases: list[tuple[list[object], str]] = [
        (["nowhere", *CAR], "cannot read the folder nowhere"),
        (["empty", *CAR], "there is no image in empty"),
        ([scene(1), *CAR], "is not a folder"),
        ([photos, *MINI], "nothing to look for"),
        ([photos, *MINI, "--prompt", " "], "a phrase is empty"),
        ([photos, *CAR, "--threshold", 50], "from 0 to 1"),
        ([photos, *CAR, "--dedupe", "nan"], "from 0 to 1"),
        ([photos, *MINI, "--classes", "twice.csv"], 'line 3: the phrase "car" already serves the class "auto"'),
        ([photos, *MINI, "--classes", "latin.csv"], "not UTF-8"),
        ([photos, *MINI, "--classes", "classes.yaml"], "name,phrase,threshold"),
    ]
    for arguments, words in cases:
        assert words in refusal("label", *arguments, "--out", out, cwd=tmp_path)
        assert not out.exists()
    originals = copy_scenes(out / "images/train", [1])
    assert "holds the originals" in refusal("label", originals, *CAR, "--format", "yolo", "--out", out)
