# The importer against PyTorch and the onnx package. The first run fetches five models, and keeps their exports in target/imported.

.PHONY: verify-imported bench-imported

verify: verify-imported
bench: bench-imported

IMPORTED := PYTHONPATH=$(CURDIR)/python $(ORACLE)/bin/python -W ignore

verify-imported: extension $(ORACLE)/installed
	$(IMPORTED) -m pytest -s tests/imported

bench-imported: extension $(ORACLE)/installed
	$(IMPORTED) tests/imported/bench_imported.py
