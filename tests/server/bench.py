"""Times the host's share of a request with a 1920x1080 PNG and three masks, beside FastAPI, Pillow and PyTorch.

mini's weights run at the real model's input size, so resizing and masks cost what they would with that model. They
run on the CPU, so the milliseconds of tilising for a card are an argument: `cargo bench --bench tilising` prints them.
"""

import io
import json
import math
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from bench_reference import SIDE
from PIL import Image
from safetensors.numpy import load_file
from serving import DATA, LENSING, ROOT, Client, encoded, scene, serving

SIZE = (1920, 1080)
MASKS = 3
RUNS = 15
MAX_SHARE = 1 / 3
STEPS = ("decode", "preprocess", "postprocess")


def write_model(folder: Path) -> None:
    shutil.copytree(ROOT / "crates/model-sam3/mini", folder)
    config = json.loads((folder / "config.json").read_text())
    config.get("detector_config", config)["vision_config"]["backbone_config"]["image_size"] = SIDE
    (folder / "config.json").write_text(json.dumps(config))


def photograph() -> bytes:
    """A drawn street, with enough of a photograph's detail and of a sensor's noise to compress as photographs do."""
    street, photo = (
        Image.open(path).convert("RGB").resize(SIZE) for path in (scene(0), DATA / "vit/goldens/rocket.jpg")
    )
    levels = np.asarray(Image.blend(street, photo, 0.15)) + np.random.default_rng(0).normal(0, 1.5, (*SIZE[::-1], 3))
    Image.fromarray(levels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def best_logits(folder: Path, file: bytes) -> np.ndarray:
    (folder / "image.png").write_bytes(file)
    flags = ["--prompt", "car", "--model", "model", "--device", "cpu", "--dump", "stages.safetensors"]
    subprocess.run([LENSING, "segment", "image.png", *flags], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    stages = load_file(folder / "stages.safetensors")
    logits = stages["mask_logits"].T[np.argsort(-stages["class_logits"].ravel())[:MASKS]]
    side = int(logits.shape[1] ** 0.5)
    return np.ascontiguousarray(logits.reshape(MASKS, side, side))


def measure(client: Client, body: bytes, tilising: float) -> tuple[dict[str, float], list[int]]:
    """Milliseconds, and the areas of the masks."""
    started = time.perf_counter()
    reply = client.call("/predict", body, Content_Type="application/json")
    round_trip = 1000 * (time.perf_counter() - started)
    timing = reply.json["timing_ms"]
    times = {step: timing[step] for step in STEPS} | {"tilising": tilising}
    times |= {"those steps": sum(times.values()), "whole request": round_trip - timing["forward"] + tilising}
    return times, [instance["mask_area"] for instance in reply.results[0]["instances"]]


def compare(ours: Client, theirs: Client, file: bytes, tilising: float) -> bool:
    runs = []
    for run in range(RUNS + 1):
        # Bytes after the end of a PNG make it a new file, which no cache knows.
        fields = {"image": encoded(file + bytes(run)), "prompts": ["car"], "threshold": 0, "max_instances": MASKS}
        body = json.dumps(fields).encode()
        (our_times, areas), (their_times, their_areas) = measure(ours, body, tilising), measure(theirs, body, 0)
        assert len(areas) == MASKS and np.allclose(areas, their_areas, rtol=1e-3), (areas, their_areas)
        runs.append((our_times, their_times))
    print(f"A PNG of {len(file) / 1e6:.1f} MB, masks of {areas} pixels; medians of {RUNS} runs, without the network")
    print(f"{'ms':16}{'lensing':>9}{'Python':>9}{'share':>8}")
    shares = {}
    for name in runs[0][0]:
        our_time, their_time = (statistics.median(run[side][name] for run in runs[1:]) for side in (0, 1))
        shares[name] = our_time / their_time if their_time else math.nan
        print(f"{name:16}{our_time:9.1f}{their_time:9.1f}{shares[name]:8.2f}")
    return max(shares["those steps"], shares["whole request"]) <= MAX_SHARE


def main() -> int:
    with tempfile.TemporaryDirectory() as name, socket.create_server(("127.0.0.1", 0)) as listener:
        folder = Path(name)
        file = photograph()
        write_model(folder / "model")
        np.save(folder / "logits.npy", best_logits(folder, file))
        command = [Path(__file__).with_name("bench_reference.py"), folder / "logits.npy", listener.fileno()]
        reference = subprocess.Popen([sys.executable, *map(str, command)], pass_fds=[listener.fileno()])
        try:
            with serving(model=str(folder / "model")) as server:
                holds = compare(server, Client(listener.getsockname()[1]), file, float(sys.argv[1]))
        finally:
            reference.kill()
    print(f"Both sums {'are' if holds else 'are NOT'} within {MAX_SHARE:.2f} of Python's")
    return int(not holds)


if __name__ == "__main__":
    sys.exit(main())
