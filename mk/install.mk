# Installs as users do, and tests on older releases of Airflow. `make test` covers the newest.
AIRFLOW_VERSIONS := 3.1 3.2
AIRFLOW_PINS := tests/install/constraints
# What meets Airflow's own interfaces. Of the tests with daemons: deferring, scheduling, records and the page.
AIRFLOW_TESTS := tests/test_package.py $(addprefix tests/,hooks sensors triggers operators assets ui) \
	$(addprefix tests/cli/test_,main.py delta.py) tests/repair/test_terms.py $(addprefix tests/daemons/test_, \
	sensors.py::test_deferred_sensors_log_each_change_survive_a_triggerer_restart_and_wake scheduling.py \
	monitoring.py page.py::test_tables_are_found_with_no_registration page.py::test_dag_level_permissions)
RESOLVE := $(BIN)/uv pip compile --quiet --system-certs --python $(BIN)/python --no-header --no-annotate

.PHONY: test-install test-airflow-versions airflow-constraints
.PRECIOUS: .cache/airflow-%/installed

test-install: .venv/dev
	$(BIN)/pytest -n 2 tests/install

test-airflow-versions: $(AIRFLOW_VERSIONS:%=test-airflow-%)

test-airflow-%: .cache/airflow-%/installed
	$(<D)/bin/python -m pytest -n 2 --dist loadgroup -o cache_dir=$(<D)/pytest $(AIRFLOW_TESTS)

.cache/airflow-%/installed: $(AIRFLOW_PINS)/airflow-%.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --system-certs --exact --python $(@D)/bin/python -c $< -e '.[dev]'
	touch $@

# Rewrites the pins. Each `.in` file names a release and its date. Airflow's own dependencies are taken
# from that date, as newer ones break it; the second pass moves only what this package needs newer.
airflow-constraints: | $(BIN)/uv
	set -e; for version in $(AIRFLOW_VERSIONS); do \
		pins=$(AIRFLOW_PINS)/airflow-$$version; rm -f $$pins.txt; \
		(grep '^apache-airflow==' $$pins.in; echo apache-airflow-providers-openlineage) | \
			$(RESOLVE) --exclude-newer $$(sed -n 's/^# As of //p' $$pins.in) -o $$pins.txt -; \
		$(RESOLVE) --extra dev -c $$pins.in -o $$pins.txt pyproject.toml; \
	done
