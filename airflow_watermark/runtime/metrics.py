"""The package's figures, through Airflow's metrics. A fault here never reaches the caller."""

from __future__ import annotations

import hashlib
import json
import logging
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import UnavailableError, WatermarkError
from airflow_watermark.model.receipts import Receipt, StateCounts
from airflow_watermark.model.results import LateReport, PublishResult
from airflow_watermark.model.status import State, Status
from airflow_watermark.model.tables import TableRef, ref_from_dict
from airflow_watermark.model.text import describe_error
from airflow_watermark.model.times import LATEST
from airflow_watermark.runtime import compat
from airflow_watermark.status.scoring import GoalVerdict, default_window, score

if TYPE_CHECKING:
    from airflow_watermark.store.ledger.database import Database
    from airflow_watermark.store.ledger.sql import SqlLedger

log = logging.getLogger(__name__)

#: With any of these, metrics have tags. Plain StatsD drops them, so there the table goes in the name.
_TAGGING = ("otel_on", "statsd_datadog_enabled", "statsd_influxdb_enabled")
# Airflow drops a metric whose name has more than 250 characters.
_LONGEST_LABEL = 90

#: The gauge ``state``. Alerts compare with these, so a number never changes. From 4 on, someone should look.
_STATE_CODES = {
    State.ADVANCING: 0,
    State.IDLE: 1,
    State.WARMING_UP: 2,
    State.PAUSED: 3,
    State.HELD: 4,
    State.NOT_SET_UP: 5,
    State.MISSING: 6,
    State.PUBLISHER_NOT_RUNNING: 7,
    State.ROLLED_BACK: 8,
    State.UNREACHABLE: 9,
    State.ERROR: 10,
}

_warned = False


def measured(ref: TableRef, read: Callable[[], Status]) -> Status:
    """One attempt to read a table, counted."""
    try:
        status = read()
    except Exception as error:
        poll_failed(ref, error)
        raise
    observed(ref, status)
    return status


def observed(ref: TableRef, status: Status) -> None:
    _send(ref, gauges=_position(status))


def poll_failed(ref: TableRef, error: Exception) -> None:
    state = State.UNREACHABLE if isinstance(error, UnavailableError) else State.ERROR
    _send(ref, gauges={"state": _STATE_CODES[state]}, counters={"poll_errors": 1})


def published(ref: TableRef, result: PublishResult) -> None:
    if result.state in (State.ERROR, State.UNREACHABLE, State.MISSING):
        _send(ref, gauges={"state": _STATE_CODES[result.state]}, counters={"publish_errors": 1})
        return
    status = Status(table=result.table, watermark=result.watermark, state=result.state, reason=result.reason)
    counters = {"advances": int(result.advanced), "publish_conflicts": result.conflicts}
    _send(ref, gauges=_position(status), counters=counters)


def found_late(ref: TableRef, report: LateReport) -> None:
    _send(ref, counters={"late_rows": report.late_rows, "changed_rows": report.changed_rows_at_most})


def score_goals(database: Database, advanced: Mapping[str, TableRef]) -> None:
    """As ``report`` judges them. Only at an advance, as it reads a month of each table's partitions."""
    from airflow_watermark.store.ledger.fleet import load_folded

    if not (advanced and _is_on()):
        return
    with suppress(WatermarkError):
        folded = load_folded(database, default_window(now_millis()), list(advanced))
        for identity, records in folded.items():
            found = score(records, LATEST)
            gauges = {"goal_missed": int(found.verdict is GoalVerdict.MISSED)}
            if found.late_share is not None:
                gauges["late_rows_per_million"] = round(found.late_share * 1e6)
            _send(advanced[identity], gauges=gauges)


def repaired(causes: Iterable[Receipt], *, failed: bool = False) -> None:
    """One run, counted for each table that called for its repair."""
    for description in {each.ref for each in causes}:
        _send(description, counters={"repair_failures" if failed else "repairs": 1})


def count_states(ledger: SqlLedger) -> None:
    """For every table, as a gauge must be told of its return to 0."""
    from airflow_watermark.store.ledger.fleet import load_state_counts

    if not _is_on():
        return
    with suppress(WatermarkError):
        counts = load_state_counts(ledger.database, default_window(now_millis()).start)
        for listing in ledger.listings():
            stale, partial = counts.get(listing.identity, StateCounts())
            _send(listing.ref, gauges={"stale_partitions": stale, "partial_partitions": partial})


def label(text: str) -> str:
    """One segment of a metric's name. A name that had to be altered gets a hash, to keep it apart."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", text.replace(".", "__"))
    if len(safe) <= _LONGEST_LABEL and safe.replace("__", ".") == text:
        return safe
    return f"{safe[:_LONGEST_LABEL]}-{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:6]}"


def _position(status: Status) -> dict[str, int]:
    # StatsD repeats a gauge's last value, so a lag that has become unknown needs a gauge of its own.
    gauges = {"state": _STATE_CODES[status.state], "present": int(status.lag is not None)}
    return gauges if status.lag is None else {**gauges, "lag_seconds": int(status.lag.total_seconds())}


def _tags(ref: TableRef) -> dict[str, str]:
    """Another branch, consumer or system is another watermark, with a lag of its own."""
    connection = [ref.conn_id or ref.format, getattr(ref, "catalog_name", None)]
    table = [ref.table, *(getattr(ref, key, None) for key in ("read_from", "branch", "consumer_id"))]
    return {
        "connection": label("-".join(dict.fromkeys(filter(None, connection)))),
        "table": label("-".join(filter(None, table))),
    }


@cache  # Airflow chooses its backend once, and reading its configuration is a fifth of a poll.
def _has_tags() -> bool:
    return any(compat.conf.getboolean("metrics", key, fallback=False) for key in _TAGGING)


def _is_on() -> bool:
    return _has_tags() or bool(compat.conf.getboolean("metrics", "statsd_on", fallback=False))


def _send(
    ref: TableRef | str, *, gauges: dict[str, int] | None = None, counters: dict[str, int] | None = None
) -> None:
    """``ref`` may be JSON, as the ledger keeps it."""
    global _warned
    try:
        ref = ref_from_dict(json.loads(ref)) if isinstance(ref, str) else ref
        stats, tags = compat.stats(), _tags(ref)
        suffix, options = (
            ("", {"tags": tags}) if _has_tags() else (f".{tags['connection']}.{tags['table']}", {})
        )
        for name, value in (gauges or {}).items():
            stats.gauge(f"watermark.{name}{suffix}", value, **options)
        for name, count in (counters or {}).items():
            if count:
                stats.incr(f"watermark.{name}{suffix}", count, **options)
    except Exception as error:
        if not _warned:
            log.warning("Watermark metrics could not be sent: %s", describe_error(error))
        _warned = True
