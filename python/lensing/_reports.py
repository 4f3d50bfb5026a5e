"""What `Compiled.compare` and `Compiled.profile` find. Each prints as a table, and draws itself in a notebook."""

from __future__ import annotations

import html
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

_Array = NDArray[Any]
_OpError = tuple[str, float, float | None]
# Two computations in fp32 agree to this.
_SAME = 1e-3


class Live(NamedTuple):
    """What PyTorch computed: the outputs, and the tensors that each submodule gave."""

    outputs: Mapping[str, _Array]
    modules: Mapping[str, Sequence[_Array]]


@dataclass(frozen=True)
class Difference:
    """A submodule or an output, with its relative error in the L2 norm."""

    name: str
    shape: tuple[int, ...]
    error: float


@dataclass(frozen=True, repr=False)
class Comparison:
    """Each submodule and output, in the order in which they are computed."""

    device: str
    against: str
    limit: float
    differences: list[Difference]
    blame: Literal["op", "inputs", "export"] | None
    """Why the first drifts: an op's own arithmetic, the rounding of what it reads, or a graph that differs in fp32 too."""
    verdict: str
    """The same in words, with the remedy."""

    @property
    def first_drift(self) -> Difference | None:
        return next((row for row in self.differences if row.error > self.limit), None)

    def __repr__(self) -> str:
        width = max((len(row.name) for row in self.differences), default=0)
        lines = [
            f"{row.name:{width}}  {row.error:.2e}{'  drifts' * (row.error > self.limit)}" for row in self.differences
        ]
        return "\n".join([f"{self.device} against {self.against}", "", *lines, "", self.verdict])

    def _repr_html_(self) -> str:
        def cells(row: Difference) -> tuple[list[str], float, bool]:
            return (
                [row.name, str(list(row.shape)), f"{row.error:.2e}"],
                row.error / self.limit / 2,
                row.error > self.limit,
            )

        caption = f"{self.device} against {self.against}: {self.verdict}"
        return _table(caption, ["module", "shape", "error"], map(cells, self.differences))


@dataclass(frozen=True)
class Launch:
    """One run of a kernel, named after the module of its last op."""

    layer: str
    kernel: str
    predicted_ms: float


@dataclass(frozen=True, repr=False)
class Profile:
    """Times on a p150, as the emulator's clock predicts them. The total includes sending and fetching."""

    predicted_ms: float
    launches: list[Launch]
    _text: str = field(compare=False)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        times: dict[tuple[str, str], list[float]] = {}
        for launch in self.launches:
            layer = re.sub(r"(?<![^.])\d+(?![^.])", "*", launch.layer)
            times.setdefault((layer, launch.kernel), []).append(launch.predicted_ms)
        longest = max(map(sum, times.values()), default=0.0) or 1.0
        rows = [
            ([*key, str(len(each)), f"{sum(each) * 1e3:.1f}"], sum(each) / longest, False)
            for key, each in times.items()
        ]
        return _table(f"Predicted: {self.predicted_ms:.3f} ms", ["layer", "kernel", "count", "predicted µs"], rows)


def _table(caption: str, heading: Sequence[str], rows: Iterable[tuple[Sequence[str], float, bool]]) -> str:
    """Each row has its cells, the length of its bar from 0 to 1, and whether that is red."""

    def line(tag: str, cells: Sequence[str], bar: str = "") -> str:
        texts = "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)
        return f"<tr>{texts}<{tag}>{bar}</{tag}></tr>"

    def bar(length: float, is_red: bool) -> str:
        colour = "#d1495b" if is_red else "#30638e"
        return f'<div style="height:0.7em;width:{12 * min(length, 1):.2f}em;background:{colour}"></div>'

    body = "".join(line("td", cells, bar(length, is_red)) for cells, length, is_red in rows)
    return f"<p>{html.escape(caption)}</p><table>{line('th', heading)}{body}</table>"


def _error(got: _Array, wanted: _Array) -> float:
    if got.shape != wanted.shape:
        return math.inf
    got, wanted = got.astype(np.float64).ravel(), wanted.astype(np.float64).ravel()
    differs = got != wanted
    # A lone value near zero has no useful relative error.
    size = max(float(np.linalg.norm(wanted[np.isfinite(wanted)])), 1.0 if wanted.size == 1 else 1e-38)
    error = float(np.linalg.norm(got[differs] - wanted[differs])) / size
    return math.inf if math.isnan(error) else error


def _matched(reference: Mapping[str, _Array], live: Live) -> dict[str, _Array]:
    """PyTorch's tensor for each of ours that has one."""
    is_sound = all(_error(reference[name], output) <= _SAME for name, output in live.outputs.items())
    wanted = dict(live.outputs)
    for name, tensors in live.modules.items():
        error, nearest = min(((_error(reference[name], x), at) for at, x in enumerate(tensors)), default=(math.inf, 0))
        # The exporter merges some modules, as a convolution with its BatchNorm. If the outputs agree, that is all.
        if error <= _SAME or not is_sound and error < math.inf:
            wanted[name] = tensors[nearest]
    return wanted


def _blame(first: Difference, ops: Sequence[_OpError], op_limit: float) -> tuple[Literal["op", "inputs"], str]:
    def is_inside(op: _OpError) -> bool:
        return f"{op[0].partition(' in ')[2]}.".startswith(f"{first.name}.")

    end = max((at + 1 for at, op in enumerate(ops) if is_inside(op)), default=len(ops))
    name, error, from_inputs = max(ops[:end], key=lambda op: op[1], default=("", 0.0, None))
    if error <= min(op_limit, first.error / 2):
        return "inputs", "No single op is to blame: the rounding of its inputs has added up. Judge by the outputs."
    if (from_inputs or 0.0) >= error / 2:
        remedy = 'Give it and the modules before it the accuracy "fp32".'
        return "inputs", f"The rounding of the inputs of {name} is to blame, with {from_inputs:.2e}. {remedy}"
    return "op", f'The op {name} is to blame: alone it errs by {error:.2e}. Give it the accuracy "exact" or "fp32".'


def compare(
    device: str,
    got: Mapping[str, _Array],
    reference: Mapping[str, _Array],
    live: Live | None,
    limits: tuple[float, float],
    each_op: Callable[[], Sequence[_OpError]],
) -> Comparison:
    """`got` and `reference` are the same stages on the device and on the CPU. `each_op` runs only if one drifts."""
    limit, op_limit = limits
    wanted = reference if live is None else _matched(reference, live)
    differences = [Difference(name, x.shape, _error(x, wanted[name])) for name, x in got.items() if name in wanted]
    first = next((row for row in differences if row.error > limit), None)
    against = "the CPU reference" if live is None else "PyTorch"
    if first is None:
        return Comparison(device, against, limit, differences, None, f"Nothing drifts by more than {limit}.")
    drift = f"The first to drift is {first.name}, by {first.error:.2e} where the limit is {limit}."
    if _error(reference[first.name], wanted[first.name]) > first.error / 2:
        cause = (
            "It differs in fp32 too: the module has changed since it was compiled, or its export or import is wrong."
        )
        return Comparison(device, against, limit, differences, "export", f"{drift} {cause}")
    blame, cause = _blame(first, each_op(), op_limit)
    return Comparison(device, against, limit, differences, blame, f"{drift} {cause}")
