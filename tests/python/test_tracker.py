"""`lensing.Tracker`, with mini on a drawn street."""

import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import lensing
from support import DATA, MINI, decode, run, scene

FRAMES = [DATA / f"track/street/{frame:02}.png" for frame in range(3)]
RED_CAR = {"id": 7, "clicks": [138, 260]}


@pytest.fixture(scope="module")
def model() -> lensing.Tracker:
    return lensing.Tracker("mini", device="cpu")


def test_a_phrase_gives_what_the_command_does(model: lensing.Tracker, tmp_path: Path) -> None:
    for frame in FRAMES:
        (tmp_path / frame.name).symlink_to(frame)
    lines = map(json.loads, run("track", tmp_path, *MINI, "--prompt=car").stdout.splitlines())
    for tracks, line in zip(model(FRAMES, "car"), lines, strict=True):
        found = pickle.loads(pickle.dumps(tracks)).to_supervision()
        assert tracks.frame == line["frame"] and found.tracker_id.tolist() == [0, 1]
        assert np.array_equal(found.mask, [decode(one["mask_rle"]) for one in line["objects"]])
        assert found.xyxy.tolist() == [one["box_xyxy"] for one in line["objects"]]
        assert found["class_name"].tolist() == ["car", "car"]


def test_a_camera_is_answered_at_once_and_shares_the_model_with_another(model: lensing.Tracker) -> None:
    camera, other = model.begin(), model.begin()
    assert len(other.step(scene(1)).to_supervision()) == 0
    first = camera.step(FRAMES[0], [RED_CAR])
    assert other.step(scene(1), [{"id": 1, "box": [10, 10, 300, 200]}]).frame == 1
    second = camera.step(FRAMES[1])
    assert second.ids.tolist() == [7] and second.boxes[0, 0] - first.boxes[0, 0] == pytest.approx(17, abs=5)
    assert (second.overlay() != second.image).any(axis=2)[second.masks[0]].all()
    camera.forget(7)
    assert len(camera.step(FRAMES[2])) == 0


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_frames_that_were_held_back_come_before_a_failure(model: lensing.Tracker, failure: type[BaseException]) -> None:
    def frames() -> Iterator[Path]:
        yield from FRAMES[:2]
        raise failure

    results = model(frames(), "kite")
    assert [next(results).frame, next(results).frame] == [0, 1]
    with pytest.raises(failure):
        next(results)


def test_mistakes_are_named(model: lensing.Tracker) -> None:
    mistakes: list[tuple[Any, str]] = [
        ([], "either a phrase or `objects`"),
        ([RED_CAR, RED_CAR], "id 7 is repeated"),
        ([RED_CAR | {"frame": 3}], "prompt on frame 3"),
        ([RED_CAR | {"id": -1}], "the id is -1"),
        ([RED_CAR | {"points": [1, 2]}], "an object is a dict"),
        ([RED_CAR | {"not": [1, 2, 3]}], "`not` has the shape"),
    ]
    for objects, words in mistakes:
        with pytest.raises(ValueError, match=words):
            list(model(FRAMES, objects=objects))
    with pytest.raises(ValueError, match="frames of one size"):
        list(model([FRAMES[0], scene(1)], objects=[RED_CAR]))
    with pytest.raises(TypeError, match="must yield images"):
        model("clip.mp4", "car")
