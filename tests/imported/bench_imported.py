"""Prints the predicted times of docs/porting.md, and fails if an imported model misses a target."""

import json
import subprocess
import sys
import time
from typing import Any

import lensing
from real_models import DINOV2, MODELS, TARGET, VIT, exported

MAX_SHUFFLE_SHARE = 0.05
MAX_RATIO_TO_PORT = 1.05
MAX_IMPORT_SECONDS = 5.0


def profile(model: object, precision: str) -> Any:
    flags = ["--model", str(model), "--device", "emulator", "--precision", precision, "--json"]
    return json.loads(subprocess.check_output([TARGET / "release/lensing", "profile", *flags]))


def main() -> list[str]:
    misses = []
    for name in MODELS:
        path, pixels, _ = exported(name)
        if name == VIT:
            start = time.process_time()
            lensing.compile(path, pixels, device="cpu")
            seconds = time.process_time() - start
            print(f"{name}: read, imported and captured on the CPU in {seconds:.1f} s of processor time")
            misses += [f"{name} imports slowly"] * (seconds > MAX_IMPORT_SECONDS)
        for precision in ("exact", "fast"):
            report = profile(path, precision)
            total = report["image_ms"]
            share = sum(op["predicted_ms"] for op in report["ops"] if op["kernel"] == "shuffle") / total
            line = f"{name} in {precision}: predicted {total:.3f} ms, {share:.1%} in shuffle"
            misses += [f"{name} shuffles too much in {precision}"] * (share > MAX_SHUFFLE_SHARE)
            if name in (VIT, DINOV2):
                ratio = total / profile(name, precision)["image_ms"]
                line += f", {ratio:.3f} times the port"
                misses += [f"{name} is slower than its port in {precision}"] * (ratio > MAX_RATIO_TO_PORT)
            print(line, flush=True)
    return misses


if __name__ == "__main__":
    sys.exit("; ".join(main()) or None)
