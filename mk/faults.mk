# Real Airflow on PostgreSQL, under crashes and outages; see docs/architecture.md.
.PHONY: test-faults

test-faults: .venv/dev
	.ci/packages initdb
	$(BIN)/pytest -n 2 --dist loadfile tests/faults
