"""The page, in headless Chromium."""

import io
import json
import re
import shutil
import subprocess
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import Browser, Page, expect, sync_playwright
from serving import CASES, PATIENCE, TINY, Server, case, encoded, golden, scene, serving

expect.set_options(timeout=PATIENCE * 1000)
CARS = golden(6)[0]
WITHOUT_ONE = next(result for result in golden(6) if result["prompt"] == "car" and result["exemplars"])
SIZE = Image.open(scene(6)).size


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    path = shutil.which("chromium")
    assert path, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu"])


@pytest.fixture
def page(browser: Browser, server: Server) -> Iterator[Page]:
    """Fails if a script does, or if the page asks anybody but its server."""
    page = browser.new_page(viewport={"width": 1280, "height": 900})
    faults: list[Exception] = []
    asked: list[str] = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: asked.append(request.url))
    page.goto(f"http://127.0.0.1:{server.port}/")
    yield page
    page.close()
    assert not faults and all("://127.0.0.1:" in address for address in asked)


def expect_shown(page: Page, count: int) -> None:
    expect(page.get_by_role("status").first).to_contain_text(f"{count} instance")
    expect(page.locator("#masks > g:not([hidden])")).to_have_count(count)


def search(page: Page, phrases: str) -> None:
    page.locator("#file").set_input_files(scene(6))
    expect(page.locator("#file-name")).to_contain_text("scene-6.png")
    page.get_by_label("What to find").fill(phrases)
    page.keyboard.press("Enter")


def union(instances: list[dict[str, Any]]) -> np.ndarray:
    runs = [instance["mask_rle"]["counts"] for instance in instances]
    return np.any([np.repeat(np.arange(len(counts)) % 2, counts).reshape(SIZE).T for counts in runs], axis=0)


def assert_drawn(page: Page, instances: list[dict[str, Any]]) -> None:
    """The pixels that masks tint on the screen are those of `instances`."""
    expect_shown(page, len(instances))
    styles = ["#masks rect, #examples { opacity: 0 }", "#masks, #examples { opacity: 0 }"]
    session = page.context.new_cdp_session(page)
    for domain in ("DOM", "CSS"):
        session.send(f"{domain}.enable")
    frame = session.send("Page.getFrameTree")["frameTree"]["frame"]["id"]
    sheet = session.send("CSS.createStyleSheet", {"frameId": frame})
    shots = []
    for style in styles:
        session.send("CSS.setStyleSheetText", sheet | {"text": style})
        shots.append(np.asarray(Image.open(io.BytesIO(page.locator("#picture").screenshot())).resize(SIZE), int))
    session.send("CSS.setStyleSheetText", sheet | {"text": ""})
    tinted, wanted = np.abs(shots[0] - shots[1]).max(axis=2) > 10, union(instances)
    assert (tinted & wanted).sum() / (tinted | wanted).sum() > 0.9


def test_a_phrase_and_a_dragged_box_give_the_masks_of_upstream(page: Page) -> None:
    search(page, "car")
    assert_drawn(page, CARS["instances"])
    expect(page.locator("#device")).to_contain_text("mini on cpu")
    expect(page.locator("#timings")).to_contain_text("Network")

    page.get_by_text("Leave out").click()
    area, edges = page.locator("#picture").bounding_box(), WITHOUT_ONE["exemplars"][0]["box_xyxy"]
    assert area
    for (x, y), press in [(edges[2:], page.mouse.down), (edges[:2], page.mouse.up)]:
        page.mouse.move(area["x"] + x * area["width"] / SIZE[0], area["y"] + y * area["height"] / SIZE[1], steps=3)
        press()
    assert_drawn(page, WITHOUT_ONE["instances"])
    assert [int(field.input_value()) for field in page.locator("#boxes input").all()] == pytest.approx(edges, abs=2)
    page.get_by_role("button", name="Remove").click()
    expect_shown(page, len(CARS["instances"]))


def test_the_threshold_and_toggles_need_no_run_and_shape_the_downloads(page: Page, server: Server) -> None:
    search(page, "car")
    expect_shown(page, 3)
    phrases = server.metric("phrases_total")
    page.get_by_label("Threshold").press("End")
    expect_shown(page, 0)
    page.get_by_label("Threshold").fill("0.5")
    page.get_by_role("checkbox").nth(1).press("Space")
    expect_shown(page, 2)
    assert server.metric("phrases_total") == phrases

    def download(name: str) -> Path:
        with page.expect_download() as saved:
            page.get_by_role("button", name=name).click()
        return saved.value.path()

    wanted = server.predict(image=encoded(scene(6).read_bytes()), mask_format="rle").results[0]["instances"][::2]
    saved = json.loads(download("Download JSON").read_text())["results"][0]["instances"]
    assert [instance["score"] for instance in saved] == [instance["score"] for instance in wanted]
    with zipfile.ZipFile(download("Download masks")) as archive:
        assert archive.namelist() == ["1-car.png", "2-car.png"]
        for name, instance in zip(archive.namelist(), wanted, strict=True):
            assert np.array_equal(Image.open(io.BytesIO(archive.read(name))).convert("L"), union([instance]) * 255)


def test_html_in_a_phrase_shows_as_text(page: Page) -> None:
    phrase = "<img src=x onerror=alert(1)><b>car</b>"
    search(page, phrase)
    expect(page.locator("#groups h3")).to_have_text(phrase)
    assert page.locator("img").count() == 1 and page.locator("b").count() == 0


@pytest.mark.parametrize("event", ["drop", "paste"])
def test_a_file_is_dropped_or_pasted_and_a_bad_one_is_explained(page: Page, event: str) -> None:
    script = """([type, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([Uint8Array.from(bytes)], "given.png"));
        const options = {dataTransfer: data, clipboardData: data, bubbles: true};
        document.body.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));
    }"""
    page.get_by_label("What to find").fill("car")
    page.evaluate(script, [event, list(b"no image")])
    expect(page.get_by_role("alert")).to_contain_text("image: it is not a PNG")
    page.evaluate(script, [event, list(scene(6).read_bytes())])
    expect_shown(page, 3)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_the_keyboard_alone_does_it_at_phone_width_behind_a_token(page: Page) -> None:
    def tab_to(name: str) -> None:
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.id") == name:
                return page.keyboard.press("Enter")
        raise AssertionError(f"the keyboard cannot reach {name}")

    with serving("--token", "s3cret") as server:
        page.set_viewport_size({"width": 360, "height": 740})
        page.goto(f"http://127.0.0.1:{server.port}/")
        expect(page.get_by_label("This server needs a token")).to_be_focused()
        page.keyboard.type("s3cret\n")
        expect(page.locator("#sample")).to_be_visible()
        tab_to("sample")
        expect_shown(page, 6)
        tab_to("add-box")
        with page.expect_request(lambda request: "box_xyxy%22%3A%5B5%2C" in request.url):
            page.keyboard.type("5")
            page.keyboard.press("Tab")
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def choose_task(page: Page, port: int, task: str, words: str) -> None:
    page.goto(f"http://127.0.0.1:{port}/")
    page.get_by_label("Task").select_option(task)
    page.get_by_text("Decoding").click()
    page.get_by_label("Temperature").fill("0")
    if words:
        page.get_by_label("What to find").fill(words)


def saved_lines(page: Page) -> list[dict[str, Any]]:
    with page.expect_download() as saved:
        page.get_by_role("button", name="Download JSON").click()
    return [json.loads(line) for line in saved.value.path().read_text().splitlines()]


def video_of(images: list[Path], path: Path, *options: str) -> Path:
    """Two images a second."""
    command = ["ffmpeg", "-v", "error", "-framerate", "2", "-f", "image2pipe", "-i", "-", "-pix_fmt", "yuv444p"]
    subprocess.run([*command, *options, path], input=b"".join(image.read_bytes() for image in images), check=True)
    return path


@pytest.mark.parametrize("name", ["detect-a", "point", "ocr"])
def test_boxes_and_points_are_drawn_where_they_lie_beside_the_raw_answer(page: Page, both: Server, name: str) -> None:
    wanted = case(name)
    choose_task(page, both.port, wanted["task"], ", ".join(np.atleast_1d(wanted["query"] or "")))
    page.locator("#file").set_input_files(CASES / wanted["image"])
    expect(page.locator("#raw")).to_have_text(wanted["hybrid"]["answer"])
    expect(page.locator("#example-boxes")).to_be_hidden()
    [answer] = saved_lines(page)
    things = answer["boxes"] + answer["points"]
    assert page.locator("#tags span").all_inner_texts() == [thing["label"] for thing in reversed(things)]
    area = page.locator("#picture").bounding_box()
    assert area
    scale = area["width"] / answer["width"]
    for thing, drawn in zip(things, page.locator("#masks > g").all(), strict=True):
        shape, place = drawn.bounding_box(), np.reshape(thing.get("box_xyxy") or thing["xy"], (-1, 2)).mean(axis=0)
        assert shape
        centre = [shape["x"] + shape["width"] / 2 - area["x"], shape["y"] + shape["height"] / 2 - area["y"]]
        assert centre == pytest.approx(place * scale, abs=2)


def test_locateanything_alone_shows_a_bad_setting(page: Page) -> None:
    with serving(model=TINY) as server:
        choose_task(page, server.port, "point", "tree")
        expect(page.get_by_role("option", name="Segment")).to_have_count(0)
        page.get_by_label("Top-p").fill("7")
        page.locator("#file").set_input_files(CASES / "a.png")
        expect(page.get_by_role("alert")).to_contain_text("top_p: ")


def test_each_frame_of_a_video_is_located_and_can_be_seen_again(page: Page, both: Server, tmp_path: Path) -> None:
    answers = [case(f"detect-{name}")["hybrid"]["answer"] for name in "aba"]
    choose_task(page, both.port, "detect", "car, person, house")
    page.locator("#file").set_input_files(
        video_of([CASES / f"{name}.png" for name in "aba"], tmp_path / "clip.webm", "-lossless", "1")
    )
    expect(page.locator("#frame-status")).to_contain_text("3 of 3 frames")
    lines = [(line["frame"], line["seconds"], line["answer"]) for line in saved_lines(page)]
    assert lines == [(frame, frame / 2, answer) for frame, answer in enumerate(answers)]
    page.get_by_role("slider", name="Frame").fill("1")
    expect(page.locator("#raw")).to_have_text(answers[1])
    assert page.locator("#video").evaluate("video => video.currentTime") == pytest.approx(0.5, abs=0.01)
    page.get_by_role("button", name="Play").click()
    expect(page.locator("#frame-time")).to_have_text("1.00 s")


def test_a_video_is_segmented_and_a_stop_or_a_failure_keeps_its_frames(page: Page, tmp_path: Path) -> None:
    page.locator("#file").set_input_files(video_of([scene(6)] * 8, tmp_path / "clip.mp4", "-crf", "4"))
    page.get_by_label("What to find").fill("car")
    page.get_by_label("Frames a second").fill("100")
    page.keyboard.press("Enter")
    expect_shown(page, 3)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#frame-status")).to_contain_text("of 400 frames done. The run ended early")
    assert {line["results"][0]["num_instances"] for line in saved_lines(page)} == {3}

    passes = iter([True, True])
    page.route("**/predict_raw?*", lambda route: route.continue_() if next(passes, False) else route.abort())
    page.get_by_role("button", name="Segment").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    assert len(saved_lines(page)) == 2


def test_a_truncated_video_keeps_the_frames_before_the_break(page: Page, both: Server, tmp_path: Path) -> None:
    clip = video_of([CASES / "a.png"] * 12, tmp_path / "clip.webm", "-g", "1")
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    choose_task(page, both.port, "point", "tree")
    page.locator("#file").set_input_files(clip)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("truncated|damaged"))
    assert 0 < len(saved_lines(page)) < 9


def test_a_video_that_the_browser_cannot_play_is_explained(page: Page, tmp_path: Path) -> None:
    page.locator("#file").set_input_files(video_of([scene(6)], tmp_path / "clip.avi", "-c:v", "ffv1"))
    expect(page.get_by_role("alert")).to_contain_text("cannot play")
    subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", "sine=d=1", tmp_path / "sound.webm"], check=True)
    page.locator("#file").set_input_files(tmp_path / "sound.webm")
    expect(page.get_by_role("alert")).to_contain_text("only sound")
    search(page, "car")
    expect_shown(page, 3)
