# Each target first installs what it needs and is missing: Debian packages as root or through sudo, and Python
# packages into .venv.

DEVICE ?= emulator

SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL := $(SUDO) apt-get update -q && \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends
CARGO_FLAGS := --release --locked
LENSING := $(or $(CARGO_TARGET_DIR),target)/release/lensing
LINTERS := .venv/linters
ORACLE := .venv/oracle
SCENE := tests/data/sam3/scenes/scene-6.png
CAT := tests/data/vit/goldens/chelsea-224.png
PHOTO := tests/data/sam3/full/chelsea-1008.png

.PHONY: demo build test test-build test-lint-and-build test-packages lint verify verify-ttsim
.PHONY: bench bench-build bench-mini bench-vit bench-full bench-matmul bench-cpu bench-tiling bench-track
.PHONY: compilers rust-linters python ffmpeg libheif chromium

# Targets run one at a time, since cargo uses every core by itself and a benchmark must have them all. Only those that
# are given to $(MAKE) with TOGETHER run side by side. Its -j has no number, which cargo would take for its own limit.
TOGETHER := --no-print-directory -j PARALLEL=yes
IN_TURN := --no-print-directory PARALLEL=
ifndef PARALLEL
.NOTPARALLEL:
endif

# Segments a drawn street with the built-in mini model.
demo: build
	mkdir -p out
	$(LENSING) segment $(SCENE) --prompt car --prompt person --prompt "traffic light" \
		--model mini --device $(DEVICE) --overlay out/demo.png
	@echo "The overlay is in out/demo.png"

# With --workspace, dependencies get the features that the tests need too, and so are compiled once.
build: compilers
	cargo build $(CARGO_FLAGS) --workspace --bin lensing

# Packages are installed while cargo compiles, unless that would bury sudo's question for a password.
test: compilers rust-linters python $(if $(SUDO),test-packages)
	$(MAKE) $(TOGETHER) test-lint-and-build test-packages $(PYTHON_TESTS)/installed $(SERVER_TOOLS)/installed
	cargo test $(CARGO_FLAGS) --workspace
	$(MAKE) $(TOGETHER) --output-sync test-python test-server

test-lint-and-build:
	$(MAKE) $(IN_TURN) lint test-build

# All that `make test` compiles, in one run, so that no core waits.
test-build: compilers python
	cargo build $(CARGO_FLAGS) --workspace --lib --bins --tests --examples

# Only one apt-get can run at a time.
test-packages:
	$(MAKE) $(IN_TURN) ffmpeg libheif chromium

lint: compilers rust-linters $(LINTERS)/installed
	cargo fmt --all --check
	$(LINTERS)/bin/ruff format --check
	$(LINTERS)/bin/ruff check
	$(LINTERS)/bin/mypy
	cargo clippy $(CARGO_FLAGS) --workspace --all-targets -- -D warnings

# The slow tests: every scene, and the full size, on each device and in each precision.
verify: compilers
	cargo test $(CARGO_FLAGS) --workspace --test suite -- --ignored --test-threads 1 --nocapture

# Holds the emulator to the vendor's simulator, whose library LENSING_TTSIM names, on all of mini.
verify-ttsim: build python
	python3 tests/tools/same_bits.py ttsim $(LENSING) $(SCENE)

bench: bench-mini bench-vit bench-matmul bench-cpu bench-tiling bench-full

# The CPU minutes that `make demo` may take from cold. The tests must then compile no dependency again.
bench-build: compilers python
	cargo fetch --locked
	python3 tests/tools/bench_build.py 6

# Seconds and GiB that a command may take on the emulator, then the command.
TIME_EMULATOR := python3 tests/tools/bench_emulator.py

bench-mini: build python
	$(TIME_EMULATOR) 10 10 $(LENSING) segment $(SCENE) --prompt car --model mini

# The first run fetches the weights.
bench-vit: build python
	$(LENSING) classify $(CAT) --device cpu --top 1
	$(TIME_EMULATOR) 20 10 $(LENSING) classify $(CAT) $(FLAGS)

bench-full: build python
	$(TIME_EMULATOR) 1800 10 $(LENSING) segment $(PHOTO) --prompt "red car" --model synthetic $(FLAGS)

# The emulator's rate, beside that of ttsim if LENSING_TTSIM names it.
bench-matmul: compilers
	cargo bench --locked --workspace --bench simulators

# The host's time and memory for 5,000 instances in 100 megapixels.
bench-tiling: compilers
	cargo bench --locked --workspace --bench tiling

# The full size on the CPU, beside PyTorch running Meta's code.
bench-cpu: build $(ORACLE)/installed
	$(ORACLE)/bin/python -W ignore tests/tools/bench_cpu.py $(LENSING) $(PHOTO)

# Memory and time from 100 frames of tracking to 1,000.
bench-track: build python
	python3 tests/tools/bench_track.py $(LENSING)

compilers:
	@command -v cargo >/dev/null || { echo "lensing needs Rust: see https://rustup.rs" >&2; exit 1; }
	@command -v cc >/dev/null || { $(APT_INSTALL) gcc libc6-dev; }
	@command -v riscv64-unknown-elf-gcc >/dev/null || { $(APT_INSTALL) gcc-riscv64-unknown-elf; }

rust-linters:
	@{ cargo clippy --version && cargo fmt --version; } >/dev/null 2>&1 || \
		if command -v rustup >/dev/null; then rustup component add clippy rustfmt; \
		else $(APT_INSTALL) rust-clippy rustfmt; fi

ffmpeg:
	@command -v ffmpeg >/dev/null || { $(APT_INSTALL) ffmpeg; }

libheif:
	@command -v heif-convert >/dev/null || { $(APT_INSTALL) libheif-examples; }

chromium:
	@command -v chromium >/dev/null || { $(APT_INSTALL) chromium; }

python:
	@python3 -c 'import ensurepip, venv' 2>/dev/null || { $(APT_INSTALL) python3 python3-venv; }

$(LINTERS)/installed: tests/tools/linters.txt | python
	python3 -m venv --clear $(LINTERS)
	$(LINTERS)/bin/pip install -q -r $<
	touch $@

$(ORACLE)/installed: tests/tools/requirements.txt | python
	python3 -m venv --clear $(ORACLE)
	$(ORACLE)/bin/pip install -q -r $<
	$(ORACLE)/bin/pip install -q --no-deps sam3==0.1.4
	touch $@

include tests/hardware.mk
include tests/profile.mk
include tests/rigs/calibration/calibrate.mk
include tests/server/server.mk
include tests/python.mk
include tests/imported/imported.mk

# Last, since a miss stops make unless it is given -k.
bench: bench-track bench-build
