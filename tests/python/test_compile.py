"""`lensing.compile` on ONNX files. tests/imported has the tests that need PyTorch."""

import numpy as np
import pytest

import lensing
from support import DATA

MODEL = DATA / "onnx/traced.onnx"
PIXELS = np.load(DATA / "onnx/pixels.npy")


def test_a_file_takes_inputs_by_place_or_name_and_gives_outputs_by_name() -> None:
    net = lensing.compile(MODEL, (PIXELS,), device="cpu")
    both = net(PIXELS)
    assert {name: x.shape for name, x in both.items()} == {
        "features": (2, 32, 10, 9),
        "box": (2, 4),
        "brightest": (2, 3),
    }
    assert np.array_equal(both["brightest"], PIXELS.reshape(2, 3, -1).argmax(2))
    alone = net(pixels=np.asfortranarray(PIXELS[1:], np.float64))
    assert np.allclose(alone["box"], both["box"][1:], atol=1e-5)


def test_the_reports_name_modules_and_draw_themselves() -> None:
    net = lensing.compile(MODEL, PIXELS, device="emulator")
    comparison, profile = net.compare(PIXELS), net.profile()
    assert comparison.first_drift is None and comparison.blame is None
    assert 0 < max(row.error for row in comparison.differences) < comparison.limit
    assert 0 < sum(launch.predicted_ms for launch in profile.launches) < profile.predicted_ms
    for report in (comparison, profile):
        assert "windows.norm" in str(report) and "windows.norm</td>" in report._repr_html_()


def test_bad_input_is_named() -> None:
    with pytest.raises(lensing.ModelError, match=r"Atan in blocks\.0.*Warp in head"):
        lensing.compile(DATA / "onnx/refused.onnx", np.zeros((2, 3)), device="cpu")
    with pytest.raises(ValueError, match="choose device, exact or fp32"):
        lensing.compile(MODEL, device="cpu", accuracy={"box": "best"})
    with pytest.raises(TypeError, match="torch.nn.Module"):
        lensing.compile(len, device="cpu")
    net = lensing.compile(MODEL, device="cpu")
    with pytest.raises(ValueError, match="example"):
        net.profile()
    with pytest.raises(TypeError, match="pixels"):
        net(image=PIXELS)
    with pytest.raises(ValueError, match="complex64"):
        net(PIXELS.astype(np.complex64))
    with pytest.raises(ValueError, match=r"\[batch, 3, 32, 32\]"):
        net(PIXELS[0])
