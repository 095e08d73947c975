PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --system-certs --compile-bytecode --python $(BIN)/python -c constraints.txt
SUITE := $(BIN)/pytest -n 2 --dist loadgroup $(addprefix --ignore tests/,engines fab faults install races)

# Some images set it, and then each of the many processes that tests start compiles everything afresh.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-daemons test-races test-model lint

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt uv

.venv/dev: pyproject.toml constraints.txt | $(BIN)/uv
	.ci/packages cc
	$(INSTALL) -e '.[dev]'
	touch $@

test: .venv/dev
	.ci/packages initdb chromium
	$(SUITE) -m 'not daemons'

test-daemons: .venv/dev
	.ci/packages initdb chromium
	$(SUITE) -m daemons

# Many more random histories than `make test` has; see tests/model.
test-model: .venv/dev
	MODEL_EXAMPLES=$${MODEL_EXAMPLES:-25} $(BIN)/pytest -n 2 tests/model

test-races: .venv/dev
	.ci/packages initdb
	$(BIN)/pytest -n 2 tests/races

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

-include mk/*.mk
