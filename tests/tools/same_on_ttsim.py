"""Checks that mini gives the same JSON and the same stages, to the bit, on the emulator and on ttsim.

usage: same_on_ttsim.py LENSING IMAGE
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

PROMPTS = {"exact": ["--prompt", "car"], "fast": ["--prompt", "tree", "--like", "20,30,120,140"]}


def answer(binary: str, image: str, device: str, precision: str) -> tuple[object, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, "stages.safetensors")
        flags = ["--model", "mini", "--device", device, "--precision", precision, "--json", "--dump", str(dump)]
        found = json.loads(subprocess.check_output([binary, "segment", image, *PROMPTS[precision], *flags]))
        return found["results"], dump.read_bytes()


def main(binary: str, image: str) -> int:
    differences = 0
    for precision in PROMPTS:
        theirs, ours = (answer(binary, image, device, precision) for device in ("ttsim", "emulator"))
        for name, mine, other in zip(("results", "stages"), ours, theirs, strict=True):
            print(f"{precision} {name}: {'the same' if mine == other else 'DIFFERENT'}", flush=True)
            differences += mine != other
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
