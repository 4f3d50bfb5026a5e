"""`/click`, and a model that finds boxes with `--masks`."""

import json
import subprocess
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

import pytest
from serving import CASES, DATA, LENSING, TINY, Reply, Server, encoded, serving

SAM2 = str(DATA / "sam2/tiny")
PHOTO = CASES / "a.png"
# The tiny locator has learnt only a few answers by heart, and gives one of them for this.
PHRASE = "car person house"
POINTS = [{"xy": [30, 110]}, {"xy": [150.5, 20], "positive": False}]


@pytest.fixture(scope="module")
def pair() -> Iterator[Server]:
    with serving("--masks", SAM2, model=TINY) as running:
        yield running


def click(server: Server, **fields: Any) -> Reply:
    return server.call("/click", json.dumps({"image": encoded(PHOTO.read_bytes()), "points": POINTS} | fields).encode())


def printed(command: str, *flags: str) -> Any:
    return json.loads(subprocess.check_output([LENSING, command, str(PHOTO), "--device=cpu", "--json", *flags]))


def test_both_routes_give_the_json_of_the_command(pair: Server) -> None:
    flags = ["--click=30,110", "--not=150.5,20", "--box=0,90,60,130", "--candidates", "--mask-format=rle"]
    wanted = printed("segment", "--model", SAM2, *flags)["results"]
    assert click(pair, box_xyxy=[0, 90, 60, 130], candidates=True, mask_format="rle").results == wanted
    query = {"points": json.dumps(POINTS), "box_xyxy": "[0, 90, 60, 130]", "candidates": "true", "mask_format": "rle"}
    assert pair.call(f"/click_raw?{urlencode(query)}", PHOTO.read_bytes()).results == wanted


def test_a_further_click_runs_only_the_decoder_even_after_a_phrase_of_another_model() -> None:
    with serving("--model", SAM2) as server:
        routes = [model["routes"] for model in server.call("/info").json["models"]]
        assert routes == [["/predict", "/track"], ["/click"]]
        first = click(server, points=POINTS[:1]).results
        assert server.predict().results and server.metric("image_reuses_total") == 0
        assert click(server).results != first and server.metric("image_reuses_total") == 1


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("points", {"points": None}),
        ("points", {"points": POINTS[1:]}),
        ("points", {"points": POINTS * 33}),
        ("points[0]", {"points": [[30, 110]]}),
        ("points[0]", {"points": [{"xy": [1, 2], "postive": False}]}),
        ("points[0].xy", {"points": [{"xy": [1, 2, 3]}]}),
        ("points[1].xy", {"points": [POINTS[0], {"xy": [197, 2]}]}),
        ("box_xyxy", {"box_xyxy": [30, 30, 30, 90]}),
        ("candidates", {"candidates": 3}),
    ],
)
def test_a_bad_field_is_named(pair: Server, field: str, fields: dict[str, Any]) -> None:
    assert click(pair, **fields).is_error(422, field)


def test_a_pair_gives_masks_on_its_own_route_and_segments_phrases(pair: Server) -> None:
    info = pair.call("/info").json
    models = ["--model", TINY, "--masks", SAM2]
    assert (info["models"][0]["routes"], info["threshold"]) == (["/locate", "/predict", "/click"], 0)
    points = pair.locate().json["points"]
    assert points == printed("locate", *models, "--task=point", "--query=tree")["points"] and points[0]["mask_png"]
    results = pair.predict(image=encoded(PHOTO.read_bytes()), prompts=[PHRASE]).results
    assert results == printed("segment", *models, "--prompt", PHRASE)["results"] and results[0]["instances"]
    assert pair.predict(exemplars=[{"box_xyxy": [1, 2, 30, 40]}]).is_error(422, "exemplars")
