"""The page with an image, in headless Chromium."""

import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from browsing import (
    CARS,
    ask,
    assert_drawn,
    choose,
    choose_task,
    expect_idle,
    expect_shown,
    hold,
    press,
    saved_lines,
    saved_masks,
    screenshot,
    search,
    union,
    visit,
)
from PIL import Image
from playwright.sync_api import Page, expect
from serving import CASES, TINY, Server, case, encoded, scene, serving


def test_the_threshold_and_toggles_need_no_run_and_shape_the_downloads(page: Page, server: Server) -> None:
    search(page, "car")
    assert_drawn(page, CARS)
    expect(page.locator("#device")).to_contain_text("mini on cpu")
    expect(page.locator("#timings")).to_contain_text("Network")
    phrases = server.metric("phrases_total")
    page.get_by_label("Threshold").press("End")
    expect_shown(page, 0)
    page.get_by_label("Threshold").fill("0.5")
    page.get_by_role("checkbox").nth(1).press("Space")
    expect_shown(page, 2)
    assert server.metric("phrases_total") == phrases

    wanted = server.predict(image=encoded(scene(6).read_bytes()), mask_format="rle").results[0]["instances"][::2]
    masks = saved_masks(page)
    assert list(masks) == ["1-car.png", "2-car.png"]
    for mask, instance in zip(masks.values(), wanted, strict=True):
        assert np.array_equal(mask, union([instance]) * 255)
    ask(page, "tree, car")
    expect(page.locator("#groups h3")).to_have_text(["tree", "car"])
    saved = saved_lines(page)[0]["results"][1]["instances"]
    assert [instance["score"] for instance in saved] == [instance["score"] for instance in wanted]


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
    expect(page.get_by_role("alert")).to_contain_text("This image cannot be used: it is not a")
    page.evaluate(script, [event, list(scene(6).read_bytes())])
    expect_shown(page, 3)
    expect(page.get_by_role("alert")).to_be_hidden()
    page.evaluate(script, [event, list(b"no image")])
    expect(page.get_by_role("alert")).to_be_visible()
    expect_shown(page, 3)


def turned_webp(image: Image.Image, path: Path) -> None:
    exif = Image.Exif()
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(path, lossless=True, exif=exif)


def ink_on_nothing(image: Image.Image, path: Path) -> None:
    """Black, and as opaque as the scene is dark."""
    ink = Image.new("RGBA", image.size)
    ink.putalpha(image.convert("L").point(lambda grey: 255 - grey))
    ink.save(path)


@pytest.mark.parametrize(("name", "save"), [("turned.webp", turned_webp), ("scan.tif", Image.Image.save)])
def test_masks_lie_on_the_objects_whatever_a_browser_makes_of_the_file(
    page: Page, tmp_path: Path, name: str, save: Callable[[Image.Image, Path], None]
) -> None:
    image = Image.open(scene(6)).convert("RGB")
    save(image, tmp_path / name)
    choose(page, tmp_path / name)
    ask(page, "car")
    assert_drawn(page, CARS)
    assert np.abs(screenshot(page) - np.asarray(image)).mean() < 4


def test_a_large_image_has_a_small_preview_and_keeps_its_own_pixels(page: Page, tmp_path: Path) -> None:
    Image.open(scene(6)).resize((70_000, 40)).save(tmp_path / "strip.png")
    choose(page, tmp_path / "strip.png")
    expect(page.locator("#file-name")).to_contain_text("70000 × 40")
    expect(page.locator("#image")).to_have_js_property("naturalWidth", 2560)


def test_what_is_transparent_is_white_for_the_user_and_for_the_model(
    page: Page, server: Server, tmp_path: Path
) -> None:
    grey = Image.open(scene(6)).convert("L")
    grey.save(tmp_path / "grey.png")
    ink_on_nothing(grey, tmp_path / "ink.png")
    page.emulate_media(color_scheme="dark")
    choose(page, tmp_path / "ink.png")
    ask(page, "car")
    [wanted] = server.predict(image=encoded((tmp_path / "grey.png").read_bytes())).results
    assert saved_lines(page)[0]["results"][0]["presence"] == wanted["presence"]
    assert np.abs(screenshot(page) - np.asarray(grey.convert("RGB"))).mean() < 4


def test_an_answer_that_breaks_off_is_an_error_and_the_last_results_stay(page: Page, server: Server) -> None:
    class Proxy(BaseHTTPRequestHandler):
        """It drops the connection halfway through an answer about trees."""

        def relay(self) -> None:
            reply = server.call(self.path, self.rfile.read(int(self.headers.get("Content-Length", 0))) or None)
            self.send_response(reply.status)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.body[: len(reply.body) // 2] if "tree" in self.path else reply.body)

        do_GET = do_POST = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{proxy.server_port}/")
        search(page, "car")
        expect_shown(page, 3)
        ask(page, "tree")
        expect(page.get_by_role("alert")).to_have_text("The server's answer broke off. Try again.")
        expect_shown(page, 3)
        proxy.shutdown()


@pytest.mark.parametrize("address", ["**/preview", "**/predict_raw?*", "**/locate_raw?*"])
def test_any_request_can_be_stopped(page: Page, both: Server, address: str) -> None:
    visit(page, both)
    page.get_by_label("Task").select_option("point" if "locate" in address else "segment")
    page.get_by_label("What to find").fill("car")
    hold(page, address)
    with page.expect_request(address):
        page.locator("#file").set_input_files(scene(6))
    with page.expect_event("requestfailed", lambda request: request.method == "POST"):
        press(page, "Stop")
    expect_idle(page)
    expect(page.get_by_role("alert")).to_be_hidden()


def test_results_that_the_server_cut_are_called_so(page: Page) -> None:
    page.route("**/predict_raw?*", lambda route: route.fallback(url=route.request.url.replace("=100000", "=2")))
    search(page, "car")
    expect_shown(page, 2)
    expect(page.locator("#groups")).to_contain_text("the best 2 of more")
    expect(page.locator("#status")).to_contain_text("more of “car”")
    assert saved_lines(page)[0]["results"][0]["num_omitted"] > 0
    # All that was cut scores below what was kept.
    page.get_by_label("Threshold").press("End")
    expect(page.locator("#groups")).to_contain_text("none found")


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
        expect(page.get_by_role("alert")).to_be_hidden()
        page.keyboard.type("wrong\n")
        expect(page.get_by_role("alert")).to_have_text("The server does not accept this token.")
        page.get_by_label("This server needs a token").fill("s3cret")
        page.keyboard.press("Enter")
        expect(page.locator("#sample")).to_be_visible()
        tab_to("sample")
        expect_shown(page, 6)
        tab_to("add-box")
        page.keyboard.type("5")
        page.keyboard.press("Shift+Tab")
        page.keyboard.press("Shift+Tab")
        with page.expect_request(lambda request: "box_xyxy%22%3A%5B5%2C" in request.url):
            page.keyboard.press("Home")
        assert page.evaluate("document.documentElement.scrollWidth") == 360


@pytest.mark.parametrize("name", ["detect-a", "point", "ocr"])
def test_boxes_and_points_are_drawn_where_they_lie_beside_the_raw_answer(page: Page, both: Server, name: str) -> None:
    wanted = case(name)
    choose_task(page, both, wanted["task"], ", ".join(np.atleast_1d(wanted["query"] or "")))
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
        shape = drawn.bounding_box()
        place = np.reshape(thing.get("box_xyxy") or thing["xy"], (-1, 2)).mean(axis=0)
        assert shape
        centre = [shape["x"] + shape["width"] / 2 - area["x"], shape["y"] + shape["height"] / 2 - area["y"]]
        assert centre == pytest.approx(place * scale, abs=2)


def test_a_bad_setting_is_named_as_the_form_names_it(page: Page) -> None:
    with serving(model=TINY) as server:
        choose_task(page, server, "point", "tree")
        expect(page.get_by_role("option", name="Segment")).to_have_count(0)
        page.get_by_label("Top-p").fill("7")
        page.locator("#file").set_input_files(CASES / "a.png")
        expect(page.get_by_role("alert")).to_contain_text("Top-p: ")
