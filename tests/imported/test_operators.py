"""The node tests of the `onnx` package, on the CPU. Each passes or is refused by name, and none gives a wrong value."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import lensing

OPERATORS = set(lensing._native.Onnx.operators())
DOCS = Path(__file__).parents[2] / "docs/onnx.md"


def is_claimed(case: Any) -> bool:
    """Whether it has one claimed operator, and plain arrays with fp32 among them."""
    (inputs, outputs), *_ = case.data_sets
    arrays = [*inputs, *outputs]
    nodes = case.model.graph.node
    return (
        len(nodes) == 1
        and nodes[0].op_type in OPERATORS
        and nodes[0].domain in ("", "ai.onnx")
        and all(isinstance(array, np.ndarray | np.generic) and array.dtype.kind in "fiub" for array in arrays)
        and any(array.dtype == np.float32 for array in arrays)
    )


def run(case: Any, given: int, folder: Path) -> Sequence[Any]:
    """Its outputs, where the first `given` operands are inputs and the rest are constants, as weights and shapes are."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    # A case has the opset in which its operator last changed.
    model.opset_import[0].version = max(model.opset_import[0].version, 13)
    inputs = [np.asarray(array) for array in case.data_sets[0][0]]
    for port, array in list(zip(model.graph.input, inputs, strict=True))[given:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
    onnx.save(model, folder / "case.onnx")
    return list(lensing.compile(folder / "case.onnx", device="cpu")(*inputs[:given]).values())


def outcome(case: Any, given: int, folder: Path) -> str:
    wanted = [np.asarray(array) for array in case.data_sets[0][1]]
    try:
        got = run(case, given, folder)
    except lensing.ModelError as error:
        return "refused" if case.model.graph.node[0].op_type in str(error) else f"refused without a name: {error}"
    except ValueError as error:
        # lensing returns no NaN and no infinity that it has computed.
        is_fair = "NaN or infinity" in str(error) and not all(np.isfinite(array).all() for array in wanted)
        return "refused" if is_fair else f"failed: {error}"
    for ours, theirs in zip(got, wanted, strict=True):
        if ours.shape != theirs.shape or not np.allclose(ours, theirs, case.rtol, max(case.atol, 1e-6), equal_nan=True):
            return "wrong"
    return "passed"


def test_the_node_tests_of_every_claimed_operator(tmp_path: Path) -> None:
    cases = list(filter(is_claimed, collect_testcases(None)))
    counts: collections.Counter[str] = collections.Counter()
    faults = []
    for case in cases:
        # With no inputs at all, the importer folds it.
        whole, first, folded = (outcome(case, given, tmp_path) for given in (len(case.model.graph.input), 1, 0))
        faults += [(case.name, each) for each in {whole, first, folded} - {"passed", "refused"}]
        counts["passed" if "passed" in (whole, first) else "folded" if folded == "passed" else "refused"] += 1
    assert not faults
    passed, only_folded, refused = counts["passed"], counts["folded"], counts["refused"]
    sentence = (
        f"Of {len(cases)} cases, {passed} pass, {only_folded} more pass on constants alone, and {refused} are refused"
    )
    assert sentence in " ".join(DOCS.read_text().split())


def test_the_docs_list_every_operator() -> None:
    table = DOCS.read_text().partition("## Operators")[2].partition("\n#")[0]
    rows = [line.split("|")[2] for line in table.splitlines() if line.startswith("|")]
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == OPERATORS
