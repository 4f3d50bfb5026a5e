# The emulator's clock against measurements of cards, and our kernels against its seeded schedules.

.PHONY: calibrate ttnn verify-ttnn bench-ttnn verify-schedules

ROWS ?= tests/rigs/calibration/silicon.csv
TTNN := .venv/ttnn
CONDA_CREATE := micromamba create --yes --quiet --override-channels --channel conda-forge --prefix

# If ttnn cannot be installed, the other rows still run.
calibrate: compilers
	@! cat "$(ROWS)" 2>/dev/null | tr -d '\0' | grep -qiE "gemm|subblock" || $(MAKE) --silent --no-print-directory ttnn || true
	@cargo build --quiet $(CARGO_FLAGS) --workspace --bin lensing-calibration
	@$(dir $(LENSING))lensing-calibration "$(ROWS)"

# The vendor's stack, with the emulator as its device.
ttnn: compilers $(TTNN)/installed
	@cargo build --quiet $(CARGO_FLAGS) -p lensing-ttnn-device
	@cp --remove-destination $(dir $(LENSING))liblensing_ttnn_device.so $(TTNN)

# The wheel needs Python 3.10, and lacks the vendor's compiler. conda-forge has both.
$(TTNN)/installed: tests/tools/ttnn_prepare.py
	@command -v micromamba >/dev/null || { echo "ttnn needs micromamba: see https://mamba.readthedocs.io" >&2; exit 1; }
	rm -rf $(TTNN)
	$(CONDA_CREATE) $(abspath $(TTNN)) python=3.10 pip >&2
	$(CONDA_CREATE) $(abspath $(TTNN))/metalium --no-deps tt-metalium=0.59.0 >&2
	$(TTNN)/bin/python -m pip install -q ttnn==0.63.0
	$(TTNN)/bin/python $< $(TTNN)/metalium/libexec/tt-metalium/runtime/sfpi
	rm -rf $(TTNN)/metalium
	touch $@

# The vendor's matmul and attention give the right numbers on the emulator.
verify-ttnn: ttnn
	tests/tools/ttnn.sh --compute <tests/data/ttnn/checked.txt

# Its predicted times at the shapes of SAM 3's ViT, and at those of measurements that it cannot repeat exactly.
bench-ttnn: ttnn
	tests/tools/ttnn.sh <tests/data/ttnn/timed.txt

verify-schedules: build python
	cargo test $(CARGO_FLAGS) --workspace --test ops -- --ignored --nocapture schedules
	LENSING_SCHEDULE=1 cargo test $(CARGO_FLAGS) --workspace --test ops --test port -- --skip schedules
	python3 tests/tools/same_bits.py schedules $(LENSING) $(SCENE)
