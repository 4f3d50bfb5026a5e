"""Tiled inference over HTTP and on the page."""

import json
import subprocess
from pathlib import Path

from browsing import ask, choose, expect_idle, saved_lines
from PIL import Image
from playwright.sync_api import Page, expect
from serving import DATA, LENSING, scene, serving

FILE = scene(1).read_bytes()


def command(*words: str) -> dict:
    flags = ["--prompt=car", "--tile=400", "--device=cpu", "--json"]
    return json.loads(subprocess.check_output([LENSING, *words, scene(1), *flags]))


def test_two_devices_share_the_tiles_and_give_what_the_command_gives() -> None:
    wanted = command("segment", "--model=mini")
    with serving("--device=cpu") as server:
        tiled = server.predict(tile=400)
        assert (tiled.results, tiled.json["tiles"]) == (wanted["results"], 4)
        assert all(server.metric(f'phrases_total{{worker="{worker}"') > 0 for worker in range(2))
        assert server.call("/predict_raw?prompts=car&tile=400&max_instances=5000", FILE).results == tiled.results
        whole = server.predict()
        assert whole.json["tiles"] == 0 and server.predict(tile="auto").results == whole.results


def test_detect_tiles_as_its_command_does() -> None:
    model = str(DATA / "vit/tiny-owlvit")
    wanted = command("detect", "--model", model, "--threshold=0")
    with serving(model=model) as server:
        tiled = server.call("/detect_raw?prompts=car&threshold=0&tile=400", FILE)
    assert tiled.results == wanted["results"] and tiled.json["tiles"] == wanted["tiles"] >= 4


def test_the_page_offers_a_tile_size_for_a_large_image(page: Page, tmp_path: Path) -> None:
    size = page.get_by_label("Tile size in pixels")
    choose(page, scene(1))
    expect(size).to_be_hidden()
    wide = Image.new("RGB", (1280, 480))
    for left in (0, 640):
        wide.paste(Image.open(scene(1)), (left, 0))
    wide.save(tmp_path / "wide.png")
    choose(page, tmp_path / "wide.png")
    expect(page.locator("#tile-hint")).to_contain_text("1280×480")
    size.fill("3")
    ask(page, "car")
    expect(page.get_by_role("alert")).to_contain_text("Tile size in pixels: a tile's side is 3")
    size.fill("640")
    size.press("Enter")
    expect(page.locator("#status")).to_contain_text("in 3 tiles")
    expect_idle(page)
    assert saved_lines(page)[0]["tiles"] == 3
