"""A streaming writer that knows nothing of watermarks: plain pyiceberg appends, on the data's clock."""

import json
from collections import deque
from collections.abc import Iterable
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import time_machine
from pyiceberg.catalog.sql import SqlCatalog

from demo.flights import Flight

TABLE, HOURLY_TABLE = "lake.flights", "lake.flights_hourly"
COMMIT_INTERVAL = timedelta(minutes=5)

_TIME = pa.timestamp("us", "UTC")
#: In the order of a `Flight`.
_SCHEMA = pa.schema({"scheduled_at": _TIME, "left_at": _TIME, "origin": pa.string(), "flight": pa.string()})


class Writer:
    """
    :param flights: In the order they arrive.
    :param start: When the table is made. Its first commit loads every row that had arrived by then.
    :param outage: No commit falls within it. The first commit after it holds the whole backlog.
    """

    def __init__(
        self, folder: Path, flights: Iterable[Flight], start: datetime, outage: tuple[datetime, datetime]
    ) -> None:
        folder.mkdir()
        options = {"uri": f"sqlite:///{folder}/catalog.db?timeout=60", "warehouse": f"file://{folder}"}
        connection = {"conn_type": "iceberg", "extra": {"type": "sql", **options}}
        self.environment = {"AIRFLOW_CONN_ICEBERG_DEFAULT": json.dumps(connection)}
        self.outage = outage
        self.pending = deque(flights)
        #: The data's time of each commit, by snapshot id, oldest first.
        self.commits: dict[int, datetime] = {}
        catalog = SqlCatalog("iceberg_default", **options)
        catalog.create_namespace("lake")
        # The table names its columns. The goal comes from the publisher's Dag.
        properties = {"watermark.event-time-column": "scheduled_at", "watermark.arrival-column": "left_at"}
        with time_machine.travel(start.timestamp(), tick=False):
            self._table = catalog.create_table(TABLE, _SCHEMA, properties=properties)
            catalog.create_table(HOURLY_TABLE, pa.schema({"hour": _TIME, "flights": pa.int64()}))
        self.loaded = self._append(start)

    def commit(self, now: datetime) -> int:
        """Append the rows that have arrived by `now`, and return how many."""
        return self._append(now) if self.is_due(now) else 0

    def is_due(self, now: datetime) -> bool:
        stopped = self.outage[0] < now < self.outage[1]
        return not stopped and bool(self.pending) and self.pending[0].arrival_time <= now

    def _append(self, now: datetime) -> int:
        rows = []
        while self.pending and self.pending[0].arrival_time <= now:
            rows.append(dict(zip(_SCHEMA.names, self.pending.popleft(), strict=True)))
        if rows:
            with time_machine.travel(now.timestamp(), tick=False):
                self._table.refresh().append(pa.Table.from_pylist(rows, _SCHEMA))
            self.commits[self._table.snapshots()[-1].snapshot_id] = now
        return len(rows)

    def event_times(self) -> list[datetime]:
        """Read every row's event time from the table."""
        return list(self._table.scan().to_arrow()["scheduled_at"].to_pylist())

    def count(self, start: datetime, end: datetime, as_of: datetime) -> int:
        """Read the rows of `[start, end)` from the table, as it stood at a time of the data's."""
        snapshots = [id_ for id_, time in self.commits.items() if time <= as_of]
        if not snapshots:
            return 0
        within = f"scheduled_at >= '{start.isoformat()}' AND scheduled_at < '{end.isoformat()}'"
        return int(self._table.scan(within, snapshot_id=snapshots[-1]).to_arrow().num_rows)
