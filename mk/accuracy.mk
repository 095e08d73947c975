# Accuracy and cost; see docs/benchmarks.md.
.PHONY: benchmark-accuracy benchmark-costs benchmark-repeats

benchmark-accuracy: .venv/dev
	nice $(BIN)/python -m benchmarks.accuracy
	nice $(BIN)/python -m benchmarks.incidents

benchmark-costs: .venv/dev
	nice $(BIN)/python -m benchmarks.costs

benchmark-repeats: .venv/dev
	nice $(BIN)/python -m benchmarks.repeats
