"""``apply`` over 1,000 tables when nothing differs, beside a plain loop of loads."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from airflow_watermark.cli.main import main
from airflow_watermark.tools.settings_file import settings_yaml
from benchmarks import tables
from benchmarks.targets import Target

_TABLES = int(os.environ.get("TABLES", "1000"))
_SETTINGS = {"event-time-column": "ts", "source-column": "shard", "completeness": "99.9%"}


def _cpu(work: Callable[[], object]) -> float:
    began = time.process_time()
    work()
    return time.process_time() - began


def measure(folder: Path) -> tuple[list[str], list[Target]]:
    catalog, file = tables.catalog_in(folder), folder / "watermarks.yaml"
    catalog.create_namespace("applied")
    names, schema = [f"applied.t{n}" for n in range(_TABLES)], tables.make_rows(1, tables.START).schema
    for name in names:  # With no snapshots, which makes a plain load as cheap as it can be.
        catalog.create_table(name, schema)
    # One in four has its home in the ledger.
    stores = ("table", "table", "table", "ledger")
    file.write_text(
        settings_yaml({name: {**_SETTINGS, "store": stores[n % 4]} for n, name in enumerate(names)})
    )

    def apply() -> None:
        assert main(["apply", str(file), "--yes", "--conn-id", tables.CATALOG]) == 0

    first = _cpu(apply)
    rounds = [(_cpu(apply), _cpu(lambda: [catalog.load_table(name) for name in names])) for _ in range(3)]
    same, plain = map(min, zip(*rounds, strict=True))
    return [
        f"A plain loop of loads: {plain / _TABLES * 1000:.2f} ms of CPU a table",
        f"apply, when every table changes: {first / plain:.1f} times that",
    ], [Target(f"apply to {_TABLES:,} tables when nothing differs: CPU / plain loads", same / plain, 3)]
