.PHONY: bench-profile
bench: bench-profile

CLOCKS ?= 1350 1100

# The predicted figures of docs/performance.md at each of CLOCKS, in MHz. The first run fetches the weights
# of ViT-B and SAM 2.1 tiny.
bench-profile: build python
	python3 tests/tools/bench_profile.py $(LENSING) $(CLOCKS)
	for mhz in $(CLOCKS); do cargo run --quiet $(CARGO_FLAGS) -p lensing-tests --example sam_vit_b -- $$mhz | tail -n 2; done
