# Real Airflow on PostgreSQL, under crashes and outages; see docs/scheduling.md.
.PHONY: test-faults postgres

test-faults: .venv/dev postgres
	$(BIN)/pytest tests/faults

# Only the server's programs are needed: the test starts servers of its own.
postgres:
	@command -v initdb >/dev/null || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || { \
		test "$$(id -u)" = 0 && command -v apt-get >/dev/null \
			|| { echo 'Install PostgreSQL, and put initdb on PATH.' >&2; exit 1; }; \
		apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y postgresql; }
