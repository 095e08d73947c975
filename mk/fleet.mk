# See docs/benchmarks.md.
.PHONY: benchmark-fleet benchmark-ledger

benchmark-fleet: .venv/dev
	$(BIN)/python -m benchmarks.fleet

benchmark-ledger: .venv/dev
	$(BIN)/python -m benchmarks.ledger
