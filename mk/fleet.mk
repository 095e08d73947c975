# See docs/scale.md.
.PHONY: benchmark-fleet

benchmark-fleet: .venv/dev
	$(BIN)/python -m benchmarks.fleet
