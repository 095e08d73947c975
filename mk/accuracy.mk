# make benchmark-accuracy [CHARTS=docs/images], and make benchmark-costs; see docs/accuracy.md.
.PHONY: benchmark-accuracy benchmark-costs

benchmark-accuracy: .venv/dev
	nice $(BIN)/python -m benchmarks.accuracy $(if $(CHARTS),--charts '$(CHARTS)')

benchmark-costs: .venv/dev
	nice $(BIN)/python -m benchmarks.costs
