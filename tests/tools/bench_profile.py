"""Prints the predicted figures of docs/performance.md, and how long the profiler takes to make them.

usage: bench_profile.py LENSING MHZ...
"""

import json
import subprocess
import sys
import time
from typing import Any

VIT_B = ("--model", "google/vit-base-patch16-224", "--batch", "10")
SAM3 = ("--model", "synthetic")
SAM2 = ("--model", "facebook/sam2.1-hiera-tiny")
LOCATE = ("--model", "synthetic-locate")


def profile(lensing: str, mhz: str, precision: str, *flags: str) -> Any:
    command = [lensing, "profile", "--device", "emulator", "--json", "--clock", mhz, "--precision", precision, *flags]
    start = time.perf_counter()
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{time.perf_counter() - start:.0f} s on this host for {' '.join(command[5:])}", file=sys.stderr)
    return report


def figures(lensing: str, mhz: str) -> dict[str, str]:
    exact, fast = (profile(lensing, mhz, precision, *SAM3) for precision in ("exact", "fast"))
    encoder = next(capture for capture in exact["captures"] if capture["name"] == "image encoder")
    linears = encoder["linears_share_of_hifi2_peak"]
    locate = profile(lensing, mhz, "fast", *LOCATE)
    sam2 = profile(lensing, mhz, "fast", *SAM2)
    labelling = profile(lensing, mhz, "fast", *SAM3, "--phrases", "80", "--with-masks", "5")
    return {
        "SAM 3, image and one prompt, `exact`": f"{exact['image_ms'] + exact['prompt_ms']:.1f} ms",
        "SAM 3, image and one prompt, `fast`": f"{fast['image_ms'] + fast['prompt_ms']:.1f} ms",
        "Each further prompt, `exact`": f"{exact['prompt_ms']:.2f} ms",
        "Each further prompt, `fast`": f"{fast['prompt_ms']:.2f} ms",
        "An image and 80 phrases, 5 with masks, `fast`": f"{labelling['total_ms']:.0f} ms",
        "The text encoder, once for each new phrase": f"{fast['text_ms']:.2f} ms",
        "The ViT's linears with their epilogues, share of the HiFi2 peak, `exact`": f"{linears:.0%}",
        "SAM 2.1 tiny's encoder, `fast`": f"{sam2['image_ms']:.2f} ms",
        "Each click on that image": f"{sam2['prompt_ms']:.2f} ms",
        "ViT-B at batch 10, `fast`": f"{profile(lensing, mhz, 'fast', *VIT_B)['images_per_second']:,.0f} images/s",
        "LocateAnything, `fast`: the prefill with the vision tower": f"{locate['prefill_ms']:.1f} ms",
        "A pass": f"{locate['pass_ms']:.2f} ms",
        "The prefill and ten passes": f"{locate['prefill_ms'] + 10 * locate['pass_ms']:.0f} ms",
    }


def main(lensing: str, *clocks: str) -> None:
    profile(lensing, clocks[0], "exact", *SAM3, "--only", "backbone.layers.0")
    columns = [figures(lensing, mhz) for mhz in clocks]
    print("| |", " | ".join(f"Predicted at {mhz} MHz" for mhz in clocks), "|")
    print("|---|" + "--:|" * len(clocks))
    for name in columns[0]:
        print(f"| {name} |", " | ".join(column[name] for column in columns), "|")


if __name__ == "__main__":
    main(*sys.argv[1:])
