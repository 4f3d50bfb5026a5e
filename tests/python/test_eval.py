"""`lensing eval` against pycocotools and the lvis package."""

import json
import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlparse

import numpy as np
import pytest
from lvis import LVIS, LVISEval, LVISResults
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from support import (
    FIGURES,
    LENSING,
    MINI,
    SCENES,
    drawn_truth,
    encode,
    error_line,
    pycocotools_figures,
    report,
    run,
    scene,
    write_json,
)

WIDTH, HEIGHT = 200, 150
NAMES = {3: "bus", 5: "cat", 9: "hot dog"}


def test_its_ap_is_that_of_pycocotools_on_the_output_of_label(labelled: Path, tmp_path: Path) -> None:
    truth = drawn_truth(range(16))
    ids = {image["file_name"]: image["id"] for image in truth["images"]}
    labels = COCO(labelled / "annotations.json")
    detections = [it | {"image_id": ids[labels.imgs[it["image_id"]]["file_name"]]} for it in labels.anns.values()]
    scores = report("eval", write_json(tmp_path / "truth.json", truth), "--images", SCENES, *MINI)
    print(scores["box"], scores["mask"])
    assert (scores["images"], scores["threshold"], scores["max_instances"]) == (16, 0.05, 100)
    assert scores["mask"]["ap"] > 50
    for kind in ["box", "mask"]:
        assert scores[kind] == pytest.approx(pycocotools_figures(tmp_path / "truth.json", detections, kind), abs=1e-9)


@pytest.mark.slow
def test_mask_ap_on_the_emulator_is_within_half_a_point_of_the_cpu(tmp_path: Path) -> None:
    command = ["eval", write_json(tmp_path / "truth.json", drawn_truth(range(16))), "--images", SCENES, "--model=mini"]
    cpu = report(*command, "--device=cpu")["mask"]["ap"]
    for precision in ["exact", "fast"]:
        scores = report(*command, "--device=emulator", "--precision", precision)
        print(f"{precision}: box AP {scores['box']['ap']:.2f}, mask AP {scores['mask']['ap']:.2f}; CPU {cpu:.2f}")
        assert scores["mask"]["ap"] == pytest.approx(cpu, abs=0.5)


@contextmanager
def server_that_finds(detections: list[dict[str, Any]]) -> Iterator[str]:
    """Stands in for `lensing serve`. A file ends in its image's id. It takes two phrases at a time, and is busy once."""
    statuses = iter([503])

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status: int, value: object) -> None:
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def do_GET(self) -> None:
            limits = {"prompts": 2, "max_instances": 300, "body_bytes": 9999}
            self.reply(200, {"model": "made up", "weights": "0", "devices": [{}], "limits": limits})

        def do_POST(self) -> None:
            image = int(self.rfile.read(int(self.headers["Content-Length"])).split()[-1])
            found = sorted((it for it in detections if it["image_id"] == image), key=lambda it: -it["score"])
            query = parse_qs(urlparse(self.path).query)
            results = []
            (most,) = map(int, query.get("max_instances", ["50"]))
            for name in query["prompts"][:2]:
                instances = [instance(it) for it in found if NAMES[it["category_id"]] == name]
                omitted = {"num_omitted": len(instances[most:])}
                results.append({"prompt": name, "presence": 1, "instances": instances[:most]} | omitted)
            self.reply(next(statuses, 200), {"width": WIDTH, "height": HEIGHT, "device": "cpu", "results": results})

    def instance(found: dict[str, Any]) -> dict[str, Any]:
        left, top, width, height = found["bbox"]
        return {
            "score": found["score"],
            "box_xyxy": [left, top, left + width, top + height],
            "mask_rle": found["segmentation"],
        }

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def rasterised(polygons: list[Any]) -> dict[str, Any]:
    """The mask, box and area that pycocotools gives `polygons`."""
    rle = coco_mask.merge(coco_mask.frPyObjects(polygons, HEIGHT, WIDTH))
    box = coco_mask.toBbox(rle).tolist()
    area = int(coco_mask.area(rle))
    return {"segmentation": encode(coco_mask.decode(rle)), "bbox": box, "area": area}


def made_up_truth(folder: Path, annotations: list[dict[str, Any]]) -> Path:
    ids = sorted({annotation["image_id"] for annotation in annotations}, reverse=True)
    for number in ids:
        (folder / f"{number}.png").write_text(str(number))
    truth = {
        "images": [{"id": number, "file_name": f"{number}.png", "width": WIDTH, "height": HEIGHT} for number in ids],
        "annotations": [annotation | {"id": place + 1} for place, annotation in enumerate(annotations)],
        "categories": [{"id": number, "name": name} for number, name in NAMES.items()],
    }
    return write_json(folder / "truth.json", truth)


def random_objects(repeats: int) -> tuple[list[Any], list[Any]]:
    """Annotations, and detections near them. One object is detected `repeats` times."""
    rng = np.random.default_rng(1)
    annotations: list[Any] = []
    detections: list[Any] = []
    for number in range(400):
        where = {"image_id": int(rng.integers(1, 30)), "category_id": int(rng.choice([3, 9]))}
        angles = np.sort(rng.uniform(0, 2 * np.pi, 9))
        reach = rng.choice([3, 15, 35, 80])
        corners = rng.uniform(0, [WIDTH, HEIGHT]) + reach * np.stack([np.cos(angles), np.sin(angles)], 1)
        crowd = number % 9 == 0
        polygons = [corners.ravel().tolist()]
        annotations.append(
            where | rasterised(polygons) | {"iscrowd": int(crowd)} | ({} if crowd else {"segmentation": polygons})
        )
        for _ in range(repeats if number == 2 else rng.integers(0, 4)):
            found = rasterised([(corners + rng.normal(0, reach / 10, corners.shape)).ravel().tolist()])
            mistake = {"category_id": 5} if rng.random() < 0.05 else {}
            detections += [where | found | mistake | {"score": int(rng.integers(1, 16)) / 16}] * (found["area"] > 0)
    return annotations, detections


def test_crowds_ties_sizes_and_the_cap_count_as_in_pycocotools(tmp_path: Path) -> None:
    annotations, detections = random_objects(130)
    truth = made_up_truth(tmp_path, annotations)
    with server_that_finds(detections) as url:
        scores = report("eval", truth, "--server", url)
        first = report("eval", truth, "--server", url, "--first", 10)
    for kind in ["box", "mask"]:
        assert scores[kind] == pytest.approx(pycocotools_figures(truth, detections, kind), abs=1e-9)
    assert [category["mask_ap"] is None for category in scores["categories"]] == [False, True, False]

    annotations, detections = ([it for it in some if it["image_id"] <= 10] for some in [annotations, detections])
    wanted = pycocotools_figures(made_up_truth(tmp_path, annotations), detections, "mask")
    assert first["mask"] == pytest.approx(wanted, abs=1e-9)


def test_lvis_is_scored_as_its_own_package_scores_it(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    annotations, detections = random_objects(130)
    # Some images get more than 300 detections, most of them of a category that they may not have been checked for.
    decoy = rasterised([[0, 0, 9, 0, 9, 9]]) | {"category_id": 5, "score": 0.55}
    detections += [decoy | {"image_id": number} for number in [annotations[2]["image_id"], 6, 7] for _ in range(290)]
    detections.sort(key=lambda it: it["category_id"])
    annotations = [it | {"ignore": int(place % 31 == 0)} for place, it in enumerate(annotations)]
    annotations = [it for it in annotations if it["category_id"] == 3 or it["image_id"] % 3]
    annotations.append(decoy | {"image_id": 8})
    (tmp_path / "val2017").mkdir()
    truth = json.loads(made_up_truth(tmp_path / "val2017", annotations).read_text())
    for image in truth["images"]:
        number = image["id"]
        image["coco_url"] = f"http://example.invalid/val2017/{image.pop('file_name')}"
        image["neg_category_ids"] = [9, 5] if number % 6 == 0 else []
        image["not_exhaustive_category_ids"] = [3] if number % 4 == 0 else []
    for category, frequency in zip(truth["categories"], "frc", strict=True):
        category |= {"name": category["name"].replace(" ", "_"), "frequency": frequency}
    path = write_json(tmp_path / "lvis.json", truth)
    with server_that_finds(detections) as url:
        scores = report("eval", path, "--server", url)
        assert report("eval", path, "--server", url, "--images", tmp_path / "val2017") == scores
    assert scores["federated"] and scores["categories"][2]["name"] == "hot_dog"

    # The package still uses this alias, which NumPy has dropped.
    monkeypatch.setattr(np, "float", float, raising=False)
    for kind, unused, their_kind in [("box", "segmentation", "bbox"), ("mask", "bbox", "segm")]:
        results = [{key: value for key, value in found.items() if key != unused} for found in detections]
        evaluation = LVISEval(lvis := LVIS(str(path)), LVISResults(lvis, results), their_kind)
        evaluation.run()
        names = [*FIGURES, "ap_rare", "ap_common", "ap_frequent"]
        wanted = {name: 100 * value for name, value in zip(names, evaluation.results.values(), strict=False)}
        assert scores[kind] == pytest.approx(wanted, abs=1e-9)


def test_label_loses_no_instance_to_a_server_s_limit(tmp_path: Path, out: Path) -> None:
    (photos := tmp_path / "photos").mkdir()
    box = rasterised([[0, 0, 9, 0, 9, 9]]) | {"category_id": 3}
    detections = []
    for number, scores in enumerate([[0.9] * 120 + [0.3] * 200, [0.9] * 320]):
        (photos / f"{number}.png").write_bytes(scene(3).read_bytes() + f" {number}".encode())
        detections += [box | {"image_id": number, "score": score} for score in scores]
    with server_that_finds(detections) as url:
        command = ["label", photos, "--prompt=bus", "--server", url, "--out", out]
        summary = report(*command, status=3)
        assert summary["classes"][0]["instances"] == 120
        assert [(it["file"], "without --server" in it["error"]) for it in summary["skipped"]] == [("1.png", True)]
        assert report(*command, "--threshold=0.2", status=3)["images"] == 0


def test_polygons_have_the_very_pixels_that_pycocotools_gives_them(tmp_path: Path) -> None:
    rng = np.random.default_rng(2)
    annotations: list[Any] = []
    detections: list[Any] = []
    while len(annotations) < 1500:
        centre = rng.choice([[0, 0], [50, 50], [WIDTH, HEIGHT]])
        corners = centre + rng.uniform(-4, 4, (rng.integers(1, 3), rng.integers(3, 7), 2)).round(rng.integers(3))
        polygons = corners.reshape(len(corners), -1).tolist()
        found = rasterised(polygons) | {"image_id": len(annotations) // 15, "category_id": 3}
        # One wrong pixel of so few takes the IoU below the last threshold.
        if 0 < found["area"] < 19:
            annotations.append(found | {"segmentation": polygons})
            detections.append(found | {"score": 1})
    with server_that_finds(detections) as url:
        assert report("eval", made_up_truth(tmp_path, annotations), "--server", url)["mask"]["ap"] == 100


def test_images_that_cannot_be_scored_are_reported_and_left_out(tmp_path: Path) -> None:
    truth = drawn_truth([3, 7, 11])
    truth["images"][1]["file_name"] = "gone.png"
    truth["images"][2] |= {"width": truth["images"][2]["height"], "height": truth["images"][2]["width"] + 1}
    truth["annotations"] = [it | {"segmentation": []} for it in truth["annotations"]]
    command = ["eval", write_json(tmp_path / "truth.json", truth), "--images", SCENES, *MINI]
    done = run(*command, status=3)
    for words in ["1 image evaluated on cpu", "threshold 0.05, and at most 100", "gone.png: No such", "annotated as"]:
        assert words in done.stdout
    assert "there is no mask AP" in done.stderr
    first = report(*command, "--first", 1)
    assert first["mask"] is None and f"{first['box']['ap']:.2f}" in done.stdout


@pytest.mark.parametrize("blank", [[[]], [[], []], {}, "", None, {"size": [251, 333], "counts": []}])
def test_a_blank_segmentation_is_no_mask(tmp_path: Path, blank: object) -> None:
    truth = drawn_truth([3])
    truth["categories"] = truth["categories"][:1]
    truth["annotations"] = [it | {"segmentation": blank} for it in truth["annotations"]]
    scores = report("eval", write_json(tmp_path / "truth.json", truth), "--images", SCENES, *MINI)
    assert scores["mask"] is None and scores["box"]["ap"] > 50


def test_an_image_needs_no_stated_size(tmp_path: Path) -> None:
    annotations, detections = random_objects(1)
    path = made_up_truth(tmp_path, [{key: it[key] for key in it if key != "area"} for it in annotations])
    truth = json.loads(path.read_text())
    sizes = [{}, {"width": None, "height": None}, {"width": 0, "height": 0}, {"width": "200", "height": "150"}]
    images = [{"id": it["id"], "file_name": it["file_name"]} | sizes[it["id"] % 4] for it in truth["images"]]
    with server_that_finds(detections) as url:
        wanted = report("eval", path, "--server", url)
        assert report("eval", write_json(path, truth | {"images": images}), "--server", url) == wanted


def test_it_reads_the_export_of_label_and_takes_bands(tmp_path: Path, out: Path) -> None:
    (tmp_path / "photos").mkdir()
    Image.merge("RGB", Image.open(scene(3)).split()[::-1]).save(tmp_path / "photos/bgr.png")
    run("label", tmp_path / "photos", "--prompt=red car", *MINI, "--bands=3,2,1", "--out", out)
    command = ["eval", out / "annotations.json", *MINI]
    assert report(*command)["mask"]["ap"] == 100
    assert report(*command, "--images", tmp_path / "photos", "--bands=3,2,1")["mask"]["ap"] == 100
    assert report(*command, "--images", tmp_path / "photos")["mask"]["ap"] < 100


def test_progress_shows_on_a_pipe_before_the_first_image_is_done(tmp_path: Path) -> None:
    truth = drawn_truth([3])
    truth["categories"] += [{"id": number, "name": f"car {number}"} for number in range(10, 5000)]
    command = [LENSING, "eval", write_json(tmp_path / "truth.json", truth), "--images", SCENES, *MINI]
    with subprocess.Popen(
        [*map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stderr
            line = next(line for line in process.stderr if line.startswith("running the model"))
            assert re.match(r"running the model: 0\.\d\d of 1 image", line)
        finally:
            process.kill()


@pytest.mark.parametrize(
    "part, change, words",
    [
        ("images", {"id": 107}, "the image id 107 is used twice"),
        ("images", {"width": 0}, "the size of scene-3.png is given as 0x251"),
        ("images", {"width": 334}, "annotation 1 of"),
        ("categories", {"name": ""}, "a phrase is empty"),
        ("annotations", {"bbox": [1, 2, 3]}, "line 1 column"),
        ("annotations", {"bbox": [9, 9, -3, 4]}, "is not left, top, width and height"),
        ("annotations", {"segmentation": [1, 2, 3, 4, 5, 6]}, "neither a list of polygons nor an RLE"),
        ("annotations", {"segmentation": {"size": [251, 333], "counts": "0o"}}, "in scene-3.png"),
        ("annotations", {}, "give --images"),
    ],
)
def test_a_bad_annotation_file_is_refused_by_its_fault(tmp_path: Path, part: str, change: Any, words: str) -> None:
    truth = drawn_truth([3, 7])
    truth[part][0] |= change
    assert words in error_line("eval", write_json(tmp_path / "truth.json", truth), *MINI)
