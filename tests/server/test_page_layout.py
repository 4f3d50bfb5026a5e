"""The page on a phone and on a small laptop."""

from pathlib import Path

import pytest
from browsing import CARS, ask, choose, expect_idle, expect_shown, hold, search, swipe, video_of
from playwright.sync_api import Locator, Page, expect
from serving import Server, scene

IS_UNCOVERED = """element => {
    const { x, y, width, height } = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


def expect_in_view(*elements: Locator) -> None:
    for element in elements:
        expect(element).to_be_in_viewport(ratio=0.99)
        assert element.evaluate(IS_UNCOVERED)


def test_a_swipe_on_the_picture_scrolls_and_marks_nothing(phone: Page, server: Server) -> None:
    search(phone, "car")
    expect_shown(phone, 3)
    phrases = server.metric("phrases_total")
    phone.evaluate("scrollTo(0, 0)")
    swipe(phone, (300, 420), (360, 60))
    # The compositor scrolls, and the page hears of it later.
    phone.wait_for_function("() => scrollY > 100")
    expect(phone.get_by_role("button", name="Undo")).to_be_disabled()
    assert server.metric("phrases_total") == phrases


def test_a_finger_draws_one_box_when_asked_to(phone: Page) -> None:
    search(phone, "car")
    expect_shown(phone, 3)
    edges = CARS[0]["box_xyxy"]
    phone.get_by_role("button", name="Draw a box").tap()
    swipe(phone, edges[2:], edges[:2])
    expect(phone.locator("#example-tags")).to_have_text("for car")
    assert [int(field.input_value()) for field in phone.locator("#boxes input").all()] == pytest.approx(edges, abs=3)
    swipe(phone, (300, 420), (360, 60))
    expect(phone.locator("#boxes li")).to_have_count(1)


def test_a_phone_shows_the_picture_while_the_threshold_moves(phone: Page) -> None:
    search(phone, "car, person, tree, house")
    # The page is too short to scroll far until it lists the results.
    expect(phone.locator("#status")).to_contain_text(" instances")
    expect_idle(phone)
    threshold = phone.get_by_label("Threshold")
    threshold.evaluate("slider => slider.scrollIntoView()")
    threshold.tap()
    assert phone.evaluate("scrollY") > 200
    expect_in_view(phone.locator("#picture"), threshold)
    assert phone.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize("device", ["page", "phone"])
def test_progress_and_errors_are_in_view_wherever_the_page_is_scrolled(
    request: pytest.FixtureRequest, device: str, tmp_path: Path
) -> None:
    page = request.getfixturevalue(device)
    choose(page, video_of([scene(6)], tmp_path / "clip.mp4"))
    ask(page, "car, person, tree, house, cloud")
    expect(page.locator("#frame-status")).to_contain_text("Finished")
    held = hold(page, "**/predict_raw?*")
    with page.expect_request("**/predict_raw?*"):
        ask(page, "tree")

    def expect_always_in_view(*elements: Locator) -> None:
        for top in (0, 10_000):
            page.evaluate("top => scrollTo(0, top)", top)
            expect_in_view(*elements)

    expect_always_in_view(page.get_by_role("progressbar"), page.get_by_role("button", name="Stop"))
    held[0].abort()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect_always_in_view(page.get_by_role("alert"))
