"""The button on a task that opens its table's page."""

from __future__ import annotations

from enum import StrEnum
from typing import Any
from urllib.parse import urlencode

from airflow.sdk import BaseOperatorLink

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.tables import ref_id


class Role(StrEnum):
    """What a task does with its tables."""

    PUBLISHES = "publishes"
    WAITS = "waits"
    WATCHES = "watches"
    READS = "reads"

    @property
    def link_key(self) -> str:
        return f"_link_watermark_{self}"


class WatermarkLink(BaseOperatorLink):
    """A serialized Dag keeps its key with each task, which tells the page of our tasks and their roles."""

    def __init__(self, role: Role) -> None:
        self.role = role

    @property
    def name(self) -> str:
        return "Watermark"

    @property
    def xcom_key(self) -> str:
        return self.role.link_key

    def get_link(self, operator: Any, *, ti_key: object = None) -> str:
        """The table's page, or for several tables the overview of this task's."""
        try:
            ids = {ref_id(ref) for ref in operator._refs()}
        except (WatermarkError, TypeError, AttributeError):
            ids = set()  # The task reports its own bad argument.
        task = {"dag_id": operator.dag_id, "task_id": operator.task_id}
        # Relative to the UI's <base>, as a worker need not know the API server's address or prefix.
        return "plugin/watermarks?" + urlencode({"table": ids.pop()} if len(ids) == 1 else task)
