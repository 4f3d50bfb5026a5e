"""Holds tracking to flat memory and linear time, from 100 frames to 1,000.

usage: bench_track.py LENSING

mini follows every car on the CPU, through a drawn street that is played forwards and backwards in turn.
"""

import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path

STREET = sorted((Path(__file__).resolve().parents[1] / "data/track/street").glob("*.png"))
SHORT, LONG = 100, 1000
FIRST = 10  # all three cars are in view there, so that both runs follow as many objects throughout
MAX_GROWTH = 1.1  # of the peak memory


def measure(lensing: str, frames: int) -> tuple[float, float]:
    """The seconds of processor time, and the peak memory in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        for number, frame in enumerate(islice(cycle(STREET + STREET[-2:0:-1]), FIRST, FIRST + frames)):
            Path(folder, f"{number}.png").symlink_to(frame)
        command = [lensing, "track", folder, "--model=mini", "--device=cpu", "--prompt=car"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(process.pid, 0)
    if status:
        sys.exit("tracking failed")
    seconds, memory = used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
    print(f"{frames:5} frames: {seconds:6.1f} s, {memory:5.0f} MiB", flush=True)
    return seconds, memory


if __name__ == "__main__":
    (short_time, short_memory), (long_time, long_memory) = (measure(sys.argv[1], count) for count in (SHORT, LONG))
    if long_memory > MAX_GROWTH * short_memory or long_time > LONG / SHORT * short_time:
        sys.exit("memory or time grows faster than it may")
