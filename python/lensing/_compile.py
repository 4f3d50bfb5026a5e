"""`lensing.compile`: a PyTorch module or an ONNX file on a device."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._models import open_device
from ._reports import Comparison, Launch, Profile, compare

if TYPE_CHECKING:
    from ._torch import Export

_Array = NDArray[Any]
_Given = tuple[str, tuple[int, ...], bytes]


def compile(
    model: Any,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    device: str = "auto",
    precision: str = "exact",
    accuracy: Mapping[str, str] | None = None,
) -> Compiled:
    """Puts `model`, a `torch.nn.Module` or the path of an ONNX file, on a device.

    `args` and `kwargs` are the arguments of one call; only their shapes matter. `accuracy` maps the names of modules
    to `"device"`, `"exact"` or `"fp32"`.
    """
    args = args if isinstance(args, tuple) else (args,)
    net = Compiled(model, device, precision, accuracy or {})
    if args or kwargs or net._module is not None:
        call = net._prepare(args, kwargs or {})
        call.onnx.warm_up(call.given)
    return net


def _is_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def to_numpy(value: Any) -> _Array:
    """A tensor or an array on the host, in the one type that lensing has for its kind."""
    if _is_tensor(value):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() else value).numpy()
    array = np.asarray(value)
    return array.astype({"f": np.float32, "i": np.int64, "u": np.int64}.get(array.dtype.kind, array.dtype), copy=False)


def _arrays(results: Sequence[tuple[str, str, Sequence[int], bytes]]) -> list[tuple[str, _Array]]:
    return [(name, np.frombuffer(data, dtype).reshape(shape).copy()) for name, dtype, shape, data in results]


class _Call:
    """One call's inputs, with the model that takes them."""

    def __init__(self, onnx: _native.Onnx, export: Export | None, inputs: Sequence[Any]) -> None:
        self.onnx, self.export, self.inputs = onnx, export, inputs
        self.given: list[_Given] = [(array.dtype.name, array.shape, array.tobytes()) for array in map(to_numpy, inputs)]
        self.wants_torch = any(map(_is_tensor, inputs))


class Compiled:
    """What `lensing.compile` gives. Call it as you would the module. A call with other shapes compiles it again."""

    def __init__(self, model: Any, device: str, precision: str, accuracy: Mapping[str, str]) -> None:
        self._device = open_device(device, precision)
        self._precision = precision
        self._accuracy = list(accuracy.items())
        self._lock = threading.Lock()
        self._export: Export | None = None
        self._shapes: list[tuple[int, ...]] | None = None
        self._module = None
        if isinstance(model, str | os.PathLike):
            self._name = os.path.expanduser(model)
            self._onnx = self._open(self._name)
        elif "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
            self._name = type(model).__name__
            self._module = model
        else:
            raise TypeError(f"the model is a {type(model).__name__}; give a torch.nn.Module or an ONNX file's path")

    @property
    def device(self) -> str:
        """The name of the device that it runs on, which is never `auto`."""
        return self._device.name

    def __repr__(self) -> str:
        return f"lensing.Compiled({self._name!r}, device={self.device!r})"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The module's result in its own structure, or a file's outputs by name. Tensors give tensors, and arrays arrays."""
        call = self._prepare(args, kwargs)
        outputs = _arrays(call.onnx.run(call.given))
        if call.export:
            return call.export.result([array for _, array in outputs], call.wants_torch)
        return {name: sys.modules["torch"].from_numpy(array) if call.wants_torch else array for name, array in outputs}

    def compare(self, *args: Any, **kwargs: Any) -> Comparison:
        """Holds each submodule against the live module, or a file against the CPU reference, and names the first to drift."""
        call = self._prepare(args, kwargs)
        reference = dict(_arrays(call.onnx.stages(call.given, True)))
        got = reference if self.device == "cpu" else dict(_arrays(call.onnx.stages(call.given, False)))
        live = call.export.watch(call.inputs, reference) if call.export else None
        return compare(self.device, got, reference, live, call.onnx.limits, lambda: call.onnx.each_op(call.given))

    def profile(self) -> Profile:
        """Predicts the time of each launch on a p150 with the emulator's clock, for the shapes of the last call."""
        with self._lock:
            onnx, shapes = self._onnx, self._shapes
        if shapes is None:
            raise ValueError("the shapes of the inputs are not known yet; give lensing.compile an example")
        seconds, launches, text = onnx.profile(shapes, self._precision)
        return Profile(seconds * 1e3, [Launch(layer, kernel, time * 1e3) for layer, kernel, time in launches], text)

    def _open(self, path: str) -> _native.Onnx:
        return _native.Onnx(path, self._name, self._accuracy, self._device)

    def _prepare(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> _Call:
        with self._lock:
            inputs = self._for_file(args, kwargs) if self._module is None else self._for_module(args, kwargs)
            call = _Call(self._onnx, self._export, inputs)
            self._shapes = [shape for _, shape, _ in call.given]
            return call

    def _for_file(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
        names = self._onnx.inputs
        if len(args) > len(names) or set(kwargs) != set(names[len(args) :]):
            raise TypeError(f"{self._name} takes the inputs {', '.join(names)}, each once")
        return [*args, *(kwargs[name] for name in names[len(args) :])]

    def _for_module(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> list[Any]:
        from ._torch import Arguments, Export

        arguments = Arguments(args, kwargs)
        if self._export is None or not self._export.arguments.is_like(arguments):
            export = Export(self._module, arguments)
            with export.file() as path:
                self._onnx = self._open(path)
            self._export = export
        return arguments.inputs
