"""`/track` and its sessions, and following objects on the page."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest
from browsing import choose, click, expect_idle, press, saved_lines, saved_masks, video_of, visit
from playwright.sync_api import Page, expect
from serving import DATA, LENSING, Reply, Server, encoded, reply_on, scene, serving

FRAMES = [DATA / f"track/street/{frame:02}.png" for frame in range(3)]
RED_CAR = [{"id": 1, "points": [{"xy": [138, 260]}]}]


def track(server: Server, image: Path = FRAMES[0], **fields: Any) -> Reply:
    return server.call("/track", json.dumps({"image": encoded(image.read_bytes())} | fields).encode())


def end(server: Server, session: str) -> Reply:
    return reply_on(server.send(f"/track/{session}", method="DELETE"))


def test_sessions_on_two_devices_give_what_the_command_does(tmp_path: Path) -> None:
    for frame in FRAMES:
        (tmp_path / frame.name).symlink_to(frame)
    command = [LENSING, "track", str(tmp_path), "--model=mini", "--device=cpu", "--click=138,260", "--mask-format=rle"]
    # A session does not know its video's length, which changes the scores of one that is so short a little.
    wanted = [json.loads(line)["objects"][0]["box_xyxy"] for line in subprocess.check_output(command).splitlines()]
    with serving("--device", "cpu") as server:
        answers = [track(server, objects=RED_CAR).json]
        cars = track(server, prompts="car").json
        for number, frame in enumerate(FRAMES[1:], 1):
            query = urlencode({"session": answers[0]["session"], "frame": number})
            waiting = server.send(f"/track_raw?{query}", frame.read_bytes())
            cars = track(server, frame, session=cars["session"]).json
            answers.append(reply_on(waiting).json)
    assert [answer["objects"][0]["box_xyxy"] for answer in answers] == [pytest.approx(box, abs=2) for box in wanted]
    assert [(car["id"], car["prompt"]) for car in cars["objects"]] == [(0, "car"), (1, "car")] and cars["frame"] == 2


def test_a_refused_frame_leaves_its_session_as_it_was(server: Server) -> None:
    session = track(server, objects=RED_CAR).json["session"]
    assert track(server).is_error(422, "session")
    assert track(server, scene(1), session=session).is_error(422, "image")
    assert track(server, session=session, objects=RED_CAR * 2, forget=[1]).is_error(422, "objects")
    assert track(server, session=session, prompts=["car"]).is_error(422, "prompts")
    assert track(server, session=session, frame=0).is_error(409, "frame")
    assert len(track(server, session=session, frame=1, forget=[1]).json["objects"]) == 1
    assert track(server, session=session).json["objects"] == []
    assert end(server, session).status == 204
    assert track(server, session=session).is_error(404, "session") and end(server, session).is_error(404, "session")


def test_sessions_are_few_and_expire() -> None:
    with serving("--sessions", "1", "--session-timeout", "2") as server:
        assert track(server, objects=[{"id": 1}]).is_error(422, "objects")
        session = track(server, objects=RED_CAR).json["session"]
        assert track(server, objects=RED_CAR).status == 503
        time.sleep(2.1)
        assert track(server, session=session).is_error(404, "session")
        assert track(server, objects=RED_CAR).status == 200
        assert session not in server.log.read_text()


def test_the_page_follows_a_click_and_takes_a_correction(page: Page, tmp_path: Path) -> None:
    def follow(runs: int) -> list[Any]:
        expect_idle(page)
        press(page, "Follow through the video")
        expect(page.locator("#runs option")).to_have_count(runs)
        expect(page.locator("#frame-status")).to_contain_text("Finished: 3 frames")
        expect(page.locator("#frame-time")).to_have_text("1.00 s")
        return [line["objects"] for line in saved_lines(page)]

    # With one session, the second run shows that the first has ended its own.
    with serving("--sessions", "1") as server:
        visit(page, server)
        choose(page, video_of(FRAMES, tmp_path / "street.webm", "-lossless", "1"))
        click(page, 138, 260)
        first = follow(1)
        assert [car["box_xyxy"][0] for [car] in first] == pytest.approx([90, 107, 124], abs=5)
        expect(page.locator("#masks > g")).to_have_count(1)
        assert list(saved_masks(page)) == ["1-object-1.png"]

        page.get_by_role("slider", name="Frame").fill("1")
        expect(page.locator("#frame-time")).to_have_text("0.50 s")
        page.get_by_label("Add clicks to object 1").check()
        click(page, 190, 372)
        expect(page.locator("#objects")).to_contain_text("follow again")
        press(page, "New object")
        click(page, 330, 220)
        second = follow(2)
    assert [[one["id"] for one in objects] for objects in second] == [[1], [1, 2], [1, 2]]
    assert second[0] == first[0] and second[1][0] != first[1][0]
