"""Good requests."""

import base64
import io
import json
import subprocess
from typing import Any
from urllib.parse import urlencode

import numpy as np
import pytest
from PIL import Image
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from pycocotools import mask as coco
from serving import DATA, LENSING, Server, encoded, golden, scene, serving

FILE = scene(1).read_bytes()
# pycocotools has not caught up with NumPy 2.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation")


def from_runs(rle: dict[str, Any]) -> np.ndarray:
    return coco.decode(coco.frPyObjects(rle, *rle["size"]))


def test_the_answer_is_that_of_the_command(server: Server) -> None:
    flags = ["--prompt", "car", "--prompt", "tree", "--model", "mini", "--device", "cpu", "--json"]
    printed = json.loads(subprocess.check_output([LENSING, "segment", scene(1), *flags]))
    answer = server.predict(prompts=["car", "tree"]).json
    for field in ("width", "height", "input_size", "threshold", "mask_format", "device", "results"):
        assert answer[field] == printed[field]
    assert answer["results"][0]["instances"] and answer["timing_ms"].keys() == printed["timing_ms"].keys()


def test_every_format_holds_the_same_masks(server: Server) -> None:
    # The instances that score lowest have ragged masks, with holes and many parts.
    formats = ("png", "rle", "compressed_rle", "polygons", "none")
    found = [server.predict(mask_format=name, threshold=0).results[0]["instances"] for name in formats]
    for png, rle, compressed, polygons, bare in zip(*found, strict=True):
        mask = from_runs(rle["mask_rle"])
        assert np.array_equal(Image.open(io.BytesIO(base64.b64decode(png["mask_png"]))), mask * 255)
        assert compressed["mask_rle"]["counts"] == coco.encode(mask)["counts"].decode()
        rings = polygons["mask_polygons"]
        filled = coco.decode(coco.merge(coco.frPyObjects(rings, *mask.shape))) if rings else np.zeros_like(mask)
        assert np.array_equal(filled, mask)
        assert bare == {"score": png["score"], "box_xyxy": png["box_xyxy"], "mask_area": mask.sum()}
    assert any(len(instance["mask_polygons"]) > 1 for instance in found[3])


def test_exemplars_and_thresholds_go_to_their_own_phrases(server: Server) -> None:
    wanted = [result for result in golden(6) if result["exemplars"] or result["prompt"] == "car"]
    exemplars = [box | {"prompt_index": at} for at, result in enumerate(wanted) for box in result["exemplars"]]
    prompts = [result["prompt"] for result in wanted]
    file = scene(6).read_bytes()
    fields = {"prompts": [*prompts, "car"], "thresholds": [0.5] * len(prompts) + [1], "mask_format": "rle"}
    results = server.predict(image=encoded(file), exemplars=exemplars, **fields).results
    assert [result["num_instances"] for result in results] == [len(result["instances"]) for result in wanted] + [0]
    for result, upstream in zip(results, wanted, strict=False):
        for ours, theirs in zip(result["instances"], upstream["instances"], strict=True):
            assert ours["box_xyxy"] == pytest.approx(theirs["box_xyxy"], abs=2)
    query = urlencode(fields | {"exemplars": json.dumps(exemplars)}, doseq=True)
    assert server.call(f"/predict_raw?{query}", file).results == results
    alone = server.predict(image=encoded(file), prompts=None, exemplars=wanted[1]["exemplars"], mask_format="rle")
    assert alone.results == results[1:2]


@pytest.mark.parametrize(
    "fields",
    [
        {"image": base64.encodebytes(FILE).decode().replace("\n", "\r\n")},
        {"image": f" data:image/png;base64,{encoded(FILE)}\n"},
        {"image": base64.urlsafe_b64encode(FILE).decode().rstrip("=")},
        {"prompts": "car", "threshold": "0.5", "max_instances": 50.0, "mask_format": "PNG"},
        {"threshold": None, "thresholds": None, "max_instances": None, "mask_format": None, "exemplars": None},
    ],
    ids=["line breaks", "data prefix", "for URLs", "loose types", "nulls"],
)
def test_other_spellings_give_the_same(server: Server, fields: dict[str, Any]) -> None:
    assert server.predict(**fields).results == server.predict().results


def test_a_body_may_be_bare_pixels_or_come_in_chunks_or_with_a_bom(server: Server) -> None:
    image = Image.open(scene(1)).convert("RGB")
    wanted = server.predict().results
    size = {"X_Width": str(image.width), "X_Height": str(image.height)}
    raw = "/predict_raw?prompts=car"
    assert server.call(raw, image.tobytes(), Content_Type="Application/X-RGB24; a=b", **size).results == wanted
    assert server.call(raw, iter([FILE[:100], FILE[100:]])).results == wanted
    with_bom = json.dumps({"image": encoded(FILE), "prompts": ["car"]}).encode("utf-8-sig")
    assert server.call("/predict", with_bom).results == wanted


def test_the_same_pixels_in_another_shape_are_another_image(server: Server) -> None:
    for width, height in [(8, 2), (2, 8)]:
        headers = {"Content_Type": "application/x-rgb24", "X_Width": str(width), "X_Height": str(height)}
        assert server.call("/predict_raw?prompts=car", bytes(48), **headers).json["width"] == width


@pytest.mark.parametrize("name", ["exif-6.jpg", "palette.tiff", "big.tiff", "lossy.webp", "palette.gif", "plain.bmp"])
def test_any_kind_of_file_is_read_upright(server: Server, name: str) -> None:
    answer = server.call("/predict_raw?prompts=car", (DATA / "images" / name).read_bytes()).json
    assert (answer["width"], answer["height"]) == Image.open(DATA / "images/photo.png").size


def test_the_same_bytes_again_need_no_image_pass(server: Server) -> None:
    server.predict(image=encoded(scene(2).read_bytes()))
    before = server.metric("image_reuses_total")
    first = server.predict()
    again = server.predict(prompts=["tree"])
    assert server.metric("image_reuses_total") == before + 1
    assert first.results != again.results


def test_what_was_ignored_or_cut_is_told_and_phrases_stay_out_of_the_log(server: Server) -> None:
    phrase = "<b>car</b>\r\nSet-Cookie: a=b \x1b[2J 车 " * 9
    reply = server.predict(prompts=[phrase], treshold=0.9)
    assert reply.results[0]["prompt"] == phrase and "Set-Cookie" not in reply.headers
    assert ["treshold" in reply.json["warnings"][0], "was cut" in reply.json["warnings"][1]] == [True, True]
    assert "Cookie" not in server.log.read_text() and "warnings" not in server.predict().json


def test_it_says_when_it_left_instances_out(server: Server) -> None:
    answer = server.predict(threshold=0, max_instances=3, mask_format="none").json
    assert (answer["results"][0]["num_instances"], answer["results"][0]["num_omitted"]) == (3, 37)
    assert answer["warnings"] == ['"car" has 40 instances, and max_instances kept the best 3']


def test_classify_and_embed_give_the_json_of_their_commands() -> None:
    model = str(DATA / "vit/tiny-vit")
    with serving(model=model) as server:
        schemas = server.call("/openapi.json").json["components"]["schemas"]
        for task, schema in [("classify", "Classified"), ("embed", "Embedded")]:
            wanted = json.loads(
                subprocess.check_output([LENSING, task, scene(1), "--model", model, "--device=cpu", "--json"])
            )
            del wanted["results"][0]["image"]
            got = server.call(f"/{task}", json.dumps({"image": encoded(FILE), "x": 1}).encode()).json
            assert got.keys() == schemas[schema]["properties"].keys() and got == got | wanted
        assert len(server.call("/classify_raw?top=1", FILE).results[0]["labels"]) == 1
        assert server.call("/classify_raw?top=0", FILE).is_error(422, "top")
        embedded = server.call("/embed_raw?patches=true", FILE).json
        assert np.shape(embedded["results"][0]["patches"]) == (np.prod(embedded["grid"]), embedded["channels"])
        assert "--model google/owlvit" in server.call("/detect_raw?prompts=car", FILE).json["detail"]


def test_detect_with_masks_gives_the_results_of_its_command() -> None:
    model = str(DATA / "vit/tiny-owlvit")
    masks = f"--masks={DATA / 'sam2/tiny'}"
    asked = ["--prompt=car", "--threshold=0", "--max-instances=3", "--mask-format=rle", "--device=cpu", "--json"]
    wanted = json.loads(subprocess.check_output([LENSING, "detect", scene(1), "--model", model, masks, *asked]))
    with serving(masks, model=model) as server:
        got = server.call("/detect_raw?prompts=car&threshold=0&max_instances=3&mask_format=rle", FILE).results
    assert got == wanted["results"] and ["mask_rle" in found for found in got[0]["instances"]] == [True] * 3


def test_the_server_describes_itself(server: Server) -> None:
    info = server.call("/info").json
    document = server.call("/openapi.json").json
    assert (info["model"], info["precision"], info["devices"][0]["name"]) == ("mini", "fp32", "cpu")
    # Journals of labelling runs store it, so it may never change.
    assert info["weights"] == "0d7dda065f5aeeb27b98f8d45471100c"
    assert [model["id"] for model in server.call("/v1/models").json["data"]] == ["mini"]
    schemas = document["components"]["schemas"]
    health = server.call("/health").json
    answer = server.predict(x=1).json
    for name, value in {"Info": info, "Health": health, "Device": health["devices"][0], "Answer": answer}.items():
        assert value.keys() == schemas[name]["properties"].keys()
    assert schemas["Prompts"]["maxItems"] == info["limits"]["prompts"]
    assert schemas["MaxInstances"]["maximum"] == info["limits"]["tiled_instances"]
    families = {family.name: family for family in text_string_to_metric_families(server.call("/metrics").body.decode())}
    assert {"route": "/predict", "status": "200"} in [sample.labels for sample in families["lensing_requests"].samples]
    assert families["lensing_device_up"].samples[0].value == 1


def test_each_route_takes_the_method_that_the_document_gives_it(server: Server) -> None:
    for path, methods in server.call("/openapi.json").json["paths"].items():
        takes = {"get": server.call(path).status != 405, "post": server.call(path, b"").status != 405}
        assert takes == {method: method in methods for method in takes}, path
