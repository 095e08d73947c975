"""The JSON routes' bodies. Scripts depend on these keys: add to them, and never rename one."""

from typing import Any

from airflow_watermark.model.tables import ref_to_dict
from airflow_watermark.model.times import iso
from airflow_watermark.status.scoring import Score
from airflow_watermark.ui._detail import Detail
from airflow_watermark.ui._row import Row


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
        "read_error": row.read_error,
        **_score_json(row.score),
        "backfills": [{"start": iso(start), "end": iso(end)} for start, end in row.backfills],
        "dags": [use._asdict() for use in sorted(row.uses, key=str)],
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
                "ready_at": _time(row.ready_at(waiter.target, waiter.start)),
            }
            for waiter in row.waiters
        ],
    }


def detail_json(detail: Detail) -> dict[str, Any]:
    history, volumes = detail.history, detail.volumes
    return {
        **row_json(detail.row),
        "history_pending": detail.pending,
        "history_error": detail.error,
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
        "partitions": [
            {
                "start": iso(partition.start),
                "end": iso(partition.end),
                "state": partition.phase,
                "rows": partition.rows,
                "late_rows": partition.late_rows,
                "expected_rows": partition.expected_rows,
                "ready_at": _time(partition.ready_at),
            }
            for partition in detail.partitions
        ],
        "days": [_day_json(*day) for day in detail.days],
        "source_count": detail.source_count,
        "sources": [
            {
                "name": source.name,
                "progress": _time(source.progress),
                "last_seen": _time(source.last_seen),
                "idle": source.idle,
                "slowest": source is detail.laggard,
                "rows": volumes[source.name].rows if source.name in volumes else None,
                "usual_rows": volumes[source.name].usual if source.name in volumes else None,
            }
            for source in detail.sources
        ],
        "settings": [setting._asdict() for setting in history.settings],
    }


def _day_json(start: int, score: Score) -> dict[str, Any]:
    rows = score.rows + score.changed_rows
    is_counted = rows or not score.gaps
    return {
        "start": iso(start),
        "rows": rows if is_counted else None,
        "late_rows": score.late_rows if is_counted else None,
        "mean_wait_seconds": None if score.mean_wait is None else score.mean_wait // 1000,
        **_score_json(score),
    }


def _score_json(score: Score | None) -> dict[str, Any]:
    return {
        key: score and getattr(score, key) for key in ("late_share", "late_share_at_most", "goal", "verdict")
    }


def _time(millis: int | None) -> str | None:
    return None if millis is None else iso(millis)
