"""The button on a task that opens its table's page."""

from __future__ import annotations

from typing import Any
from urllib.parse import urlencode

from airflow.sdk import BaseOperatorLink

from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.tables import ref_id

#: Serialized Dags keep it with each task, which is how the page knows the tasks that are ours.
LINK_KEY = "_link_watermark"


class WatermarkLink(BaseOperatorLink):
    @property
    def name(self) -> str:
        return "Watermark"

    @property
    def xcom_key(self) -> str:
        return LINK_KEY

    def get_link(self, operator: Any, *, ti_key: object = None) -> str:
        """The table's page, or for several tables the overview of this task's."""
        try:
            ids = {ref_id(ref) for ref in operator._refs()}
        except (WatermarkError, TypeError, AttributeError):
            ids = set()  # The task reports its own bad argument.
        task = {"dag_id": operator.dag_id, "task_id": operator.task_id}
        # Relative to the UI's <base>, as a worker need not know the API server's address or prefix.
        return "plugin/watermarks?" + urlencode({"table": ids.pop()} if len(ids) == 1 else task)
