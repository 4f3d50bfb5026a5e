"""Runs the vendor's operations on the emulator. `make ttnn` installs what it needs, and ttnn.sh runs it.

Each line of input names an operation and gives its arguments, and is answered by a line of JSON with its predicted
cycles. With `--compute` the emulator does the arithmetic too, and the answer has the relative error.
"""

import argparse
import json
import os
import sys

import ttnn_attention
import ttnn_matmul
from ttnn_bench import Bench


def parse_arguments(line: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    operations = parser.add_subparsers(required=True)
    for name, module in [("matmul", ttnn_matmul), ("attention", ttnn_attention)]:
        operation = operations.add_parser(name, description=module.__doc__)
        operation.set_defaults(run=module.run)
        operation.add_argument("--tolerance", type=float, default=0.03, help="of the relative error, with --compute")
        module.add_arguments(operation)
    return parser.parse_args(line.split())


def main() -> None:
    # ttnn writes its log to the standard output.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    bench = Bench(computes=sys.argv[1:] == ["--compute"])
    refusals = 0
    for line in sys.stdin:
        options = parse_arguments(line)
        try:
            answer = options.run(options, bench)
        except RuntimeError as error:
            answer = {"refused": str(error).split("backtrace:")[0].strip()}
            refusals += 1
        print(json.dumps({"operation": line.strip(), **answer}), file=answers, flush=True)
        if not answer.get("error", 0) <= options.tolerance:
            sys.exit(f"the relative error is {answer['error']:.4f}, and {options.tolerance} is allowed")
    bench.close()
    sys.exit(refusals > 0)


if __name__ == "__main__":
    main()
