# `lensing serve`, as its clients and a browser meet it; and the benchmarks of the host's work.

.PHONY: test-server verify-server bench-server bench-start

SERVER_TOOLS := .venv/server
SERVER_PYTEST := LENSING=$(LENSING) $(SERVER_TOOLS)/bin/pytest -q -p no:cacheprovider tests/server

verify: verify-server
bench: bench-server bench-start

test-server: build ffmpeg chromium $(SERVER_TOOLS)/installed
	$(SERVER_PYTEST)

verify-server: build $(SERVER_TOOLS)/installed
	$(SERVER_TOOLS)/bin/pip install -q schemathesis==4.32.5
	$(SERVER_PYTEST)/verify_load.py -s

# The host's share of a request, beside FastAPI, Pillow and PyTorch.
bench-server: build $(ORACLE)/installed
	LENSING=$(LENSING) $(ORACLE)/bin/python tests/server/bench.py "$$(cargo bench -q --locked --workspace --bench tilising)"

# The host's share of loading the full size, without and with packed weights on disk.
bench-start: compilers
	cargo bench --locked --workspace --bench start

$(SERVER_TOOLS)/installed: tests/server/requirements.txt | python
	python3 -m venv --clear $(SERVER_TOOLS)
	$(SERVER_TOOLS)/bin/pip install -q --no-compile -r $<
	touch $@
