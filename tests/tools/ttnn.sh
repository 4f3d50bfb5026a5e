#!/bin/sh
# Runs ttnn_run.py with these arguments, once `make ttnn` has installed the vendor's stack.
set -eu
tools=$(cd "$(dirname "$0")" && pwd)
cd "$tools/../../.venv/ttnn"
export TT_METAL_HOME="$PWD/home" TT_METAL_CACHE="$PWD/kernels" TT_METAL_SIMULATOR="$PWD/liblensing_ttnn_device.so"
export TT_METAL_SLOW_DISPATCH_MODE=1 TT_LOGGER_LEVEL=Fatal LOGURU_LEVEL=ERROR
# Two runs would spoil the kernels that each compiles, so they take turns. ttnn listens on a TCP port that nothing needs,
# so it gets a network of its own.
exec flock . unshare --map-root-user --net bin/python "$tools/ttnn_run.py" "$@"
