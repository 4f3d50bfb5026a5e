"""Checks that mini gives the emulator's JSON and stages, to the bit, on ttsim or under 100 schedules.

usage: same_bits.py ttsim|schedules LENSING IMAGE
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROMPTS = {"exact": ["--prompt", "car"], "fast": ["--prompt", "tree", "--like", "20,30,120,140"]}
SCHEDULES = 100


def answer(binary: str, image: str, precision: str, device: str, schedule: int) -> tuple[object, bytes]:
    environment = {**os.environ, "LENSING_SCHEDULE": str(schedule)}
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder, "stages.safetensors")
        flags = ["--model", "mini", "--device", device, "--precision", precision, "--json", "--dump", str(dump)]
        command = [binary, "segment", image, *PROMPTS[precision], *flags]
        return json.loads(subprocess.check_output(command, env=environment))["results"], dump.read_bytes()


def main(judge: str, binary: str, image: str) -> int:
    differences = 0
    for turn, precision in enumerate(PROMPTS):
        usual = answer(binary, image, precision, "emulator", 0)
        # The precisions take the schedules in turn.
        runs = {
            "ttsim": [("ttsim", 0)],
            "schedules": [("emulator", schedule) for schedule in range(1 + turn, SCHEDULES + 1, len(PROMPTS))],
        }
        for device, schedule in runs[judge]:
            other = answer(binary, image, precision, device, schedule)
            for name, mine, theirs in zip(("results", "stages"), usual, other, strict=True):
                verdict = "the same" if mine == theirs else "DIFFERENT"
                print(f"{precision} {name} on {device}, schedule {schedule}: {verdict}", flush=True)
                differences += mine != theirs
    return int(differences > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
