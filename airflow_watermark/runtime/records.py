"""What is known of each table's publisher, for those who read its status."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.runtime.binding import BindingStore
from airflow_watermark.status.diagnosis import PublisherState
from airflow_watermark.store.ledger.records import load_records
from airflow_watermark.store.ledger.sql import SqlLedger
from airflow_watermark.store.records import Record

log = logging.getLogger(__name__)

#: Seconds for which a record is reused while its table shows no new publish.
_FRESH_FOR = 10.0


class RecordCache:
    """For the tables that one session polls. One query renews them all."""

    def __init__(self, ledger: Callable[[], SqlLedger | None], binding: BindingStore | None) -> None:
        self._ledger, self._binding = ledger, binding
        self._lock = threading.Lock()
        self._records: dict[str, Record] | None = None
        #: When each table's watermark had been published, as its reader last said.
        self._published: dict[str, int | None] = {}
        self._expires = 0.0

    def get(self, key: str, published_at: int | None, *, fresh: bool = False) -> PublisherState | None:
        """None if the ledger does not say."""
        with self._lock:
            is_news = fresh or self._published.get(key, -1) != published_at
            self._published[key] = published_at
            if time.monotonic() >= self._expires:
                self._records = self._load(list(self._published))
                self._expires = time.monotonic() + _FRESH_FOR
            elif is_news and self._records is not None:
                self._records.pop(key, None)
                self._records |= self._load([key]) or {}
            records = self._records
        record = (records or {}).get(key) or (self._binding.old_record(key) if self._binding else None)
        return None if records is None and record is None else PublisherState(record, _why_stopped(record))

    def _load(self, keys: list[str]) -> dict[str, Record] | None:
        try:
            return load_records(ledger.database, keys=keys) if (ledger := self._ledger()) else {}
        except WatermarkError as error:
            log.debug("Could not read the publishers' records: %s", error)
            return None


def _why_stopped(record: Record | None) -> str | None:
    from airflow_watermark.runtime.compat import database
    from airflow_watermark.runtime.compat.supervisor import is_supervised

    # Tasks and triggers cannot reach Airflow's database, and wait for the record to go stale instead.
    if record is None or not record.dag_id or is_supervised():
        return None
    try:
        dag = database.get_dag(record.dag_id)
    except Exception as error:
        log.debug("Could not read the publisher's Dag: %s", type(error).__name__)
        return None
    return dag and why_stopped(dag)


def why_stopped(dag: Any) -> str | None:
    """``dag`` is a row of Airflow's ``dag`` table."""
    return "no longer defined" if dag.is_stale else "paused" if dag.is_paused else None
