"""The JSON routes' bodies. Scripts depend on these keys: add to them, and never rename one."""

from dataclasses import asdict
from typing import Any

import msgspec

from airflow_watermark.model.kafka import lag_json
from airflow_watermark.model.tables import ref_to_dict
from airflow_watermark.model.times import iso
from airflow_watermark.status.scoring import TableScore
from airflow_watermark.ui._commands import for_table
from airflow_watermark.ui._detail import Detail
from airflow_watermark.ui._partitions import PartitionLine
from airflow_watermark.ui._row import Row
from airflow_watermark.ui._runs import ReceiptLine


def row_json(row: Row) -> dict[str, Any]:
    options = ref_to_dict(row.ref)
    return {
        "id": row.id,
        **{key: options.pop(key) for key in ("table", "format", "conn_id")},
        "options": {key: value for key, value in options.items() if value},
        "state": row.state,
        "reason": row.reason,
        "remedy": row.remedy,
        "watermark": _time(row.watermark),
        "lag_seconds": None if row.lag is None else row.lag // 1000,
        "checked_at": _time(row.checked_at),
        "live": row.is_live,
        "read_error": row.read_error,
        "flags": row.flags,
        "stale_partitions": row.counts.stale,
        "partial_partitions": row.counts.partial,
        **_score_json(row.score),
        "backfills": [
            {"start": iso(start), "end": iso(end)}
            for start, end in (row.status.backfills if row.status else ())
        ],
        "dags": [use._asdict() for use in sorted(row.uses, key=str)],
        "waiting_tasks_hidden": row.hides_tasks,
        "waiting_tasks": [
            {
                "dag_id": waiter.dag_id,
                "task_id": waiter.task_id,
                "run_id": waiter.run_id,
                "map_index": waiter.map_index,
                "state": waiter.state,
                "since": _time(waiter.since),
                "target_time": _time(waiter.target),
                "held": row.is_holding(waiter),
                "ready_at": _time(row.forecast(waiter)),
            }
            for waiter in row.waiters
        ],
    }


def detail_json(detail: Detail) -> dict[str, Any]:
    reading, history, report = detail.reading, detail.reading.history, detail.reading.report
    return {
        **row_json(detail.row),
        "history_pending": reading.live is None,
        "history_error": reading.history_error,
        "ledger_error": detail.ledger_error,
        "commands": [command._asdict() for command in for_table(detail)],
        "window": report and {"start": iso(report.window.start), "end": iso(report.window.end)},
        "watermarks": [{"at": iso(at), "watermark": iso(watermark)} for at, watermark in history.steps],
        "commits": [
            {
                "snapshot_id": commit.snapshot_id,
                "committed_at": iso(commit.committed_at),
                "min_event_time": iso(commit.low),
                "max_event_time": iso(commit.high),
                "rows": commit.rows,
            }
            for commit in history.commits
        ],
        "partitions": [_partition_json(detail, line) for line in detail.partitions],
        "partition": reading.opened and _partition_json(detail, reading.opened),
        "inputs": list(map(_receipt_json, detail.inputs)),
        "readers": list(map(_receipt_json, detail.readers)),
        "events": [_with_times(asdict(each), "at", "start", "end") for each in detail.events],
        "holes": [
            _with_times(msgspec.structs.asdict(hole), "start", "end", "until")
            for hole in (detail.outlook.holes if detail.outlook else ())
        ],
        "kafka": reading.kafka and lag_json(reading.kafka),
        "days": [_day_json(*day) for day in (report.days if report else ())],
        "source_count": detail.source_count,
        "sources": [
            {
                "name": source.name,
                "progress": _time(source.progress),
                "last_seen": _time(source.last_seen),
                "idle": source.idle,
                "slowest": is_slowest,
                "stalled": is_stalled,
                "rows": volume and volume.rows,
                "usual_rows": volume and volume.usual,
            }
            for source, is_slowest, is_stalled, volume in detail.sources
        ],
        "settings": [setting._asdict() for setting in history.settings],
    }


def _partition_json(detail: Detail, line: PartitionLine) -> dict[str, Any]:
    return {
        **line.partition.to_dict(),
        "reason": detail.reason(line),
        "fully_counted": line.is_fully_counted,
        "maybe_late_rows": line.maybe_late_rows,
        "expected_rows": detail.expected_rows(line),
        "ready_at": _time(detail.row.ready_at(line.end)),
    }


def _receipt_json(line: ReceiptLine) -> dict[str, Any]:
    read = ("table", "snapshot_id", "basis", "rows", "changed_rows")
    times = {"start": "start_ms", "end": "end_ms", "released_at": "released_at"}
    return {
        **{key: getattr(line, key) for key in ("level", "state", "repair", "table_id")},
        **{key: getattr(line.read, key, None) for key in read},
        **{key: _time(getattr(line.read, name, None)) for key, name in times.items()},
        **{key: getattr(line.run, key, None) for key in ("dag_id", "run_id", "task_id", "map_index")},
        "repairs": [_with_times(each._asdict(), "at") for each in line.repairs],
    }


def _with_times(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return values | {key: _time(values[key]) for key in keys}


def _day_json(start: int, score: TableScore) -> dict[str, Any]:
    rows = score.rows + score.changed_rows
    is_counted = rows or not score.gaps
    return {
        "start": iso(start),
        "rows": rows if is_counted else None,
        "late_rows": score.late_rows if is_counted else None,
        "mean_wait_seconds": None if score.mean_wait is None else score.mean_wait // 1000,
        **_score_json(score),
    }


def _score_json(score: TableScore | None) -> dict[str, Any]:
    return {
        key: score and getattr(score, key) for key in ("late_share", "late_share_at_most", "goal", "verdict")
    }


def _time(millis: int | None) -> str | None:
    return None if millis is None else iso(millis)
