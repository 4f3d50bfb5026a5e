"""The emulator as ttnn's device: puts tensors on it, and times an operation."""

import ctypes
import os
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import ttnn
from numpy.typing import NDArray

CLOCK_MHZ = 1350
FORMATS = {"bf16": ttnn.bfloat16, "bfp8": ttnn.bfloat8_b, "bfp4": ttnn.bfloat4_b}
FIDELITIES = ["LoFi", "HiFi2", "HiFi3", "HiFi4"]

Values: TypeAlias = NDArray[np.float32]


class Durations(ctypes.Structure):
    _fields_ = (("math", ctypes.c_double), ("whole", ctypes.c_double))


def sizes(text: str) -> list[int]:
    return [int(size) for size in text.split("x")]


class Bench:
    def __init__(self, computes: bool) -> None:
        self.computes = computes
        self.emulator = ctypes.CDLL(os.environ["TT_METAL_SIMULATOR"])
        self.emulator.lensing_take_durations.restype = Durations
        if not computes:
            self.emulator.lensing_keep_time_only()
        ttnn.device.EnablePersistentKernelCache()
        self.device = ttnn.open_device(device_id=0)

    def draw(self, *shapes: tuple[int, ...]) -> list[Values]:
        """Seeded normal values. Without the arithmetic only their shape matters, and they take no memory."""
        if not self.computes:
            return [np.broadcast_to(np.float32(0), shape) for shape in shapes]
        random = np.random.default_rng(0)
        return [random.standard_normal(shape, dtype=np.float32) for shape in shapes]

    def place(self, values: Values, format_name: str, memory: ttnn.MemoryConfig) -> ttnn.Tensor:
        """Without the arithmetic, only their room is taken."""
        layout = (FORMATS[format_name], ttnn.TILE_LAYOUT, self.device, memory)
        if not self.computes:
            return ttnn.allocate_tensor_on_device(ttnn.Shape(list(values.shape)), *layout)
        return ttnn.Tensor(values.ravel().tolist(), list(values.shape), *layout)

    def measure(self, operation: Callable[[], ttnn.Tensor], reference: Callable[[], Values]) -> dict[str, float]:
        self.emulator.lensing_take_durations()
        result = operation()
        durations = self.emulator.lensing_take_durations()
        report = {"math_cycles": durations.math, "cycles": durations.whole, "us": durations.whole / CLOCK_MHZ}
        if self.computes:
            exact = reference()
            difference = np.reshape(result.cpu().to_list(), exact.shape) - exact
            report["error"] = float(np.linalg.norm(difference) / np.linalg.norm(exact))
        return report

    def close(self) -> None:
        ttnn.close_device(self.device)
