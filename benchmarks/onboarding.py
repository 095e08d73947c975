"""Runs ``onboard`` on mixed Iceberg tables whose right settings are known; see docs/benchmarks.md."""

import argparse
import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.support import mixed_tables
from tests.support.lake import Lake


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=10 * len(mixed_tables.SHAPES))
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the tables for another run")
    args = parser.parse_args()
    shapes = list(mixed_tables.SHAPES)
    kinds = {f"lake.t{n:03}": shapes[n % len(shapes)] for n in range(args.tables)}
    with tempfile.TemporaryDirectory() as scratch:
        path = args.keep or Path(scratch, "lake")
        lake = Lake(path)
        for name, kind in kinds.items():
            if not lake.catalog.table_exists(name):
                mixed_tables.create(lake.catalog, name, kind, args.seed)
        lake.catalog.close()
        # On a copy of the catalog, so that kept tables stay as they were.
        catalog = shutil.copy(path / "catalog.db", scratch)
        command = [
            sys.executable,
            "-m",
            "airflow_watermark.cli",
            "onboard",
            "--namespace",
            "lake",
            "--yes",
            "--json",
        ]
        command += ["--catalog", lake.conn_id, "--option", f"uri=sqlite:///{catalog}"]
        command += ["--ledger", f"sqlite:///{scratch}/ledger.db"]
        began = time.monotonic()
        entries = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
        took, used = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)

    verdicts = Counter((kinds[e["table"]], mixed_tables.verdict(kinds[e["table"]], e)) for e in entries)
    totals = {True: Counter[str](), False: Counter[str]()}
    for (kind, verdict), count in sorted(verdicts.items()):
        totals[kind in mixed_tables.TUNED][verdict] += count
        if verdict != "right":
            print(f"{kind}: {count} {verdict}")
    print(f"The first shapes: {dict(totals[True])}\nOther shapes: {dict(totals[False])}")
    print(f"{dict(Counter(entry['outcome'] for entry in entries))}")
    print(f"{took:.0f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU, {used.ru_maxrss >> 10} MB")
    return any(verdict in ("wrong", "failed") for _, verdict in verdicts)


if __name__ == "__main__":
    sys.exit(main())
