"""Writes tests/data/parsers: a sound input for each parser, from which the fuzzer and the seeded tests start."""

import struct
import zipfile
from pathlib import Path

DATA = Path(__file__).parents[1] / "data"


def write(name: str, contents: bytes) -> None:
    path = DATA / "parsers" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}I", *values)


def message(command: int, payload: bytes) -> bytes:
    return struct.pack("<QQ", command, len(payload)) + payload


for protocol in (2, 5):
    with zipfile.ZipFile(DATA / f"checkpoints/protocol-{protocol}.pt") as archive:
        (pickle,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        write(f"checkpoint/protocol-{protocol}.pkl", archive.read(pickle))

# Three registers, then the table and the values of a p100.
tags = {14: 1350, 22: 0x5545, 34: 0x3DF7, 36: 0xFB, 40: 1}
entries = [tag | index << 16 for index, tag in enumerate(tags)]
write("telemetry/p100.bin", words(5, 0x1000_0000, 0x1000_001C, 1, len(tags), *entries, *tags.values()))

# A reset and a notice; BAR0 is placed and the ids are read; a word is written to BAR0 and read from it.
setup = message(7, b"") + message(6, b"") + message(2, words(0x10, 0xC000_0000, 4)) + message(3, words(0, 0, 4))
accesses = (message(command, struct.pack("<QQII", 0xC000_0100, 7, 4, 1)) for command in (4, 5))
write("qemu/boot.bin", setup + b"".join(accesses))

# addi, lw, mul, sh1add, beq, csrrs, and a Tensix MVMUL both inline and as it is pushed.
riscv = (0x0015_0513, 0x0005_2583, 0x02B5_0533, 0x20B5_2533, 0xFE05_0EE3, 0x7C05_2073)
write("instructions/mixed.bin", words(*riscv, 0x9800_0000, 0x2600_0000))
