"""Thousands of waiters beside the official snapshot trigger, and a publisher and the page at 1,000 tables."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from airflow_watermark.cli.output import say
from benchmarks.targets import Target, judge


@contextmanager
def _logs_to(path: Path) -> Iterator[None]:
    """Airflow logs to standard output. The lines are still formatted and written, as in a triggerer."""
    sys.stdout.flush()
    original = os.dup(1)
    with path.open("a") as log:
        os.dup2(log.fileno(), 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)


def _start_as_a_triggerer() -> None:
    """Its first waiter comes before pyiceberg is imported, so collections go on walking pyiceberg."""
    import_module("airflow.jobs.triggerer_job_runner")
    import_module("airflow_watermark.triggers._poller").shorten_collections()
    assert "pyiceberg" not in sys.modules


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["waiters", "paimon", "publisher", "formats", "page", "repair", "apply"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    chosen = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Before Airflow is imported. Its database is real, as publishers' records live there.
        for variable in [variable for variable in os.environ if variable.startswith("AIRFLOW")]:
            del os.environ[variable]
        extra = {"type": "sql", "uri": f"sqlite:///{folder}/catalog.db", "warehouse": folder.as_uri()}
        os.environ["AIRFLOW_HOME"] = name
        os.environ["AIRFLOW_CONN_BENCHMARK"] = json.dumps({"conn_type": "iceberg", "extra": extra})
        subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True, capture_output=True)
        _start_as_a_triggerer()
        from benchmarks import (
            fleet_apply,
            fleet_formats,
            fleet_page,
            fleet_paimon,
            fleet_publisher,
            fleet_repair,
            fleet_waiters,
        )

        modules = {
            "waiters": fleet_waiters,
            "paimon": fleet_paimon,
            "publisher": fleet_publisher,
            "formats": fleet_formats,
            "page": fleet_page,
            "repair": fleet_repair,
            "apply": fleet_apply,
        }
        targets: list[Target] = []
        for part in chosen:
            say(f"Measuring: {part}")
            with _logs_to(folder / "airflow.log"):
                notes, found = modules[part].measure(folder)
            for note in notes:
                say(f"  {note}")
            targets += found
    return judge(targets)


if __name__ == "__main__":
    raise SystemExit(main())
