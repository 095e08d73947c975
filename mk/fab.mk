# The page's permissions under the FAB auth manager. It has an environment of its own, as it needs
# older releases of some libraries than constraints.txt pins.
FAB_PINS := tests/install/constraints/fab.txt

.PHONY: test-fab fab-constraints

test-fab: .cache/fab/installed
	.ci/packages initdb chromium
	$(<D)/bin/python -m pytest -o cache_dir=$(<D)/pytest tests/fab

.cache/fab/installed: $(FAB_PINS) pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --system-certs --exact --python $(@D)/bin/python -c $< -e '.[dev]' apache-airflow-providers-fab
	touch $@

# Rewrites the pins, keeping those of constraints.txt wherever FAB allows.
fab-constraints: | $(BIN)/uv
	cp constraints.txt $(FAB_PINS)
	(grep '^apache-airflow==' constraints.txt; echo apache-airflow-providers-fab) | \
		$(RESOLVE) --extra dev -o $(FAB_PINS) pyproject.toml -
