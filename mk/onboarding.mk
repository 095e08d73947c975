# See docs/benchmarks.md.
.PHONY: benchmark-onboarding

benchmark-onboarding: .venv/dev
	nice $(BIN)/python -m benchmarks.onboarding
