"""Creates a Dag's runs from inside a task."""

from typing import Any

from airflow_watermark.model.times import iso, to_plain_datetime
from airflow_watermark.runtime.compat.supervisor import create_run


def run_id(start: int, end: int) -> str:
    return f"partition__{iso(start)}__{iso(end)}"


def edge(time: int) -> str:
    """A partition's start or end as tasks get it: ending in +00:00, as pyiceberg's filters refuse Z."""
    return to_plain_datetime(time).isoformat()


class Runs:
    def __init__(self, dag_id: str, task_instance: Any) -> None:
        self._dag_id = dag_id
        self._count = task_instance.get_dr_count

    def queued(self) -> int:
        return int(self._count(self._dag_id, states=["queued"]))

    def exists(self, start: int, end: int) -> bool:
        return bool(self._count(self._dag_id, run_ids=[run_id(start, end)]))

    def date_is_taken(self, start: int) -> bool:
        return bool(self._count(self._dag_id, logical_dates=[to_plain_datetime(start)]))

    def create(self, start: int, end: int, conf: dict[str, Any]) -> None:
        """Does nothing if the run exists."""
        # TriggerDagRunOperator makes one run for each task, and mapped tasks keep no order.
        # Queued runs start in the order of run_after.
        create_run(self._dag_id, run_id(start, end), to_plain_datetime(start), to_plain_datetime(end), conf)
