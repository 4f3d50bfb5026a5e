"""Exporting a PyTorch module as ONNX, and watching it run. Only this file needs PyTorch."""

from __future__ import annotations

import contextlib
import copy
import importlib.util
import os
import re
import tempfile
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils import _pytree as pytree

from ._compile import to_numpy
from ._native import ModelError
from ._reports import Live

# The first with an operator for GELU. Attention is found in any spelling.
_OPSET = 20
_SCOPES = "pkg.torch.onnx.name_scopes"
_PLAIN = (type(None), bool, int, float, str)


def _is_input(leaf: object) -> bool:
    return isinstance(leaf, torch.Tensor | np.ndarray)


class Arguments:
    """A call's arguments. Tensors and arrays are inputs, and anything else is fixed by the export."""

    def __init__(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        leaves, self._structure = pytree.tree_flatten((args, dict(sorted(kwargs.items()))))
        self.inputs = [leaf for leaf in leaves if _is_input(leaf)]
        self._leaves = leaves

    def is_like(self, other: Arguments) -> bool:
        """Whether one export serves both."""

        def outline(leaf: Any) -> object:
            return (tuple(leaf.shape), to_numpy(leaf.reshape(-1)[:0]).dtype) if _is_input(leaf) else leaf

        outlines = [list(map(outline, arguments._leaves)) for arguments in (self, other)]
        return bool(self._structure == other._structure) and outlines[0] == outlines[1]

    def call(self, module: Any, inputs: Sequence[Any]) -> Any:
        remaining = iter(inputs)
        leaves = [next(remaining) if _is_input(leaf) else leaf for leaf in self._leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self._structure)
        return module(*args, **kwargs)


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, mode in modes:
            part.training = mode


class Export:
    """A module with the arguments that it is exported for."""

    def __init__(self, module: Any, arguments: Arguments) -> None:
        self.arguments = arguments
        self._module = module
        self._structure: Any = None
        # A dtype for each tensor of the result, and the value of anything else.
        self._leaves: list[Any] = []
        self._names: list[str] = []

    def _tensors(self, inputs: Sequence[Any]) -> list[Any]:
        """Arrays become tensors where the module's weights are, and in their type."""
        weight = next((weight for weight in self._module.parameters() if weight.is_floating_point()), torch.zeros(()))

        def tensor(array: NDArray[Any]) -> Any:
            made = torch.tensor(np.array(to_numpy(array), order="C"), device=weight.device)
            return made.to(weight.dtype) if made.is_floating_point() else made

        # The exporter would take one tensor that is given twice for one input.
        return [value.detach().clone() if isinstance(value, torch.Tensor) else tensor(value) for value in inputs]

    def _forward(self, module: Any, inputs: Sequence[Any]) -> tuple[Any, ...]:
        paths, self._structure = pytree.tree_flatten_with_path(self.arguments.call(module, inputs))
        named = [("output" + pytree.keystr(path), leaf) for path, leaf in paths]
        for name, leaf in named:
            if not isinstance(leaf, (torch.Tensor, *_PLAIN)):
                raise TypeError(f"the module's {name} is a {type(leaf).__name__}, which holds no plain tensors")
        self._leaves = [leaf.dtype if isinstance(leaf, torch.Tensor) else leaf for _, leaf in named]
        self._names = [name for name, leaf in named if isinstance(leaf, torch.Tensor)]
        return tuple(leaf for _, leaf in named if isinstance(leaf, torch.Tensor))

    @contextlib.contextmanager
    def file(self) -> Iterator[str]:
        """The path of the exported model, for as long as the context lasts."""
        if not importlib.util.find_spec("onnxscript"):
            raise ModelError("PyTorch's exporter needs onnxscript; install lensing[torch]")
        forward = self._forward

        class Flat(torch.nn.Module):  # type: ignore[misc, unused-ignore]
            def __init__(self, inner: Any) -> None:
                super().__init__()
                self.inner = inner
                self.training = False

            def forward(self, *inputs: Any) -> tuple[Any, ...]:
                return forward(self.inner, inputs)

        inputs = tuple(self._tensors(self.arguments.inputs))
        try:
            with _evaluating(self._module):
                program = torch.onnx.export(
                    Flat(self._module), inputs, dynamo=True, opset_version=_OPSET, verbose=False
                )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ModelError(f"PyTorch cannot export {type(self._module).__name__}: {cause}") from error
        graph = program.model.graph
        # Modules and outputs get the names that the user knows.
        for node in graph.all_nodes():
            if _SCOPES in node.metadata_props:
                node.metadata_props[_SCOPES] = re.sub(r"'inner(\.|(?='))", "'", node.metadata_props[_SCOPES])
        for name, weight in list(graph.initializers.items()):
            if name.startswith("inner.") and name.endswith(".weight"):
                weight.name = name.removeprefix("inner.")
        for name, output in zip(self._names, graph.outputs, strict=True):
            output.name = name
        with tempfile.TemporaryDirectory(prefix="lensing-") as folder:
            path = os.path.join(folder, "model.onnx")
            program.save(path, external_data=True)
            yield path

    def result(self, outputs: Sequence[NDArray[Any]], as_tensors: bool) -> Any:
        """`outputs` in the structure that the module gives."""
        remaining = iter(outputs)

        def leaf(kept: Any) -> Any:
            if not isinstance(kept, torch.dtype):
                return kept
            return torch.from_numpy(next(remaining)).to(kept) if as_tensors else next(remaining)

        return pytree.tree_unflatten(list(map(leaf, self._leaves)), self._structure)

    def watch(self, inputs: Sequence[Any], names: Container[str]) -> Live:
        """Runs the module, and keeps the tensors that each submodule among `names` gives."""
        seen: dict[str, list[NDArray[Any]]] = {}

        def hook(name: str) -> Any:
            def keep(_module: Any, _inputs: Any, result: Any) -> None:
                tensors = [leaf for leaf in pytree.tree_leaves(result) if isinstance(leaf, torch.Tensor)]
                # A later op may change a tensor in place.
                seen[name] = [to_numpy(tensor).copy() for tensor in tensors]

            return keep

        with _evaluating(self._module), contextlib.ExitStack() as hooks:
            for name, part in self._module.named_modules():
                if name in names:
                    hooks.enter_context(part.register_forward_hook(hook(name)))
            outputs = copy.copy(self)._forward(self._module, self._tensors(inputs))
        return Live(dict(zip(self._names, map(to_numpy, outputs), strict=True)), seen)
