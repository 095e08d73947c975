"""What one poll of a Paimon table asks of its storage."""

import json
from collections import Counter
from pathlib import Path
from typing import Any
from unittest.mock import patch

from airflow_watermark.formats.storage.base import Storage
from benchmarks.targets import Target
from tests.support.paimon import Paimon, snapshot_json


def _poll(folder: Path, snapshots: int) -> Counter[str]:
    paimon = Paimon(folder / f"paimon-{snapshots}")
    paimon.create()
    for number in range(1, snapshots):
        paimon.write(f"snapshot/snapshot-{number}", json.dumps(snapshot_json(number, number)))
    paimon.commit("10:59:59.999")
    calls, attempt = Counter[str](), Storage._attempt

    def counted(storage: Storage, action: Any, path: str) -> Any:
        calls[action.__name__.lstrip("_")] += 1
        return attempt(storage, action, path)

    with patch.object(Storage, "_attempt", counted):
        assert paimon.reader().read().watermark.snapshot_id == snapshots
    return calls


def measure(folder: Path) -> tuple[list[str], list[Target]]:
    few, many = _poll(folder, 10), _poll(folder, 10_000)
    return [f"10 snapshots: {dict(few)}", f"10,000 snapshots: {dict(many)}"], [
        Target("Paimon file reads, 10,000 / 10 snapshots", many["read"] / few["read"], 1),
        Target("Paimon listings and other calls", many.total() - many["read"], 0),
    ]
