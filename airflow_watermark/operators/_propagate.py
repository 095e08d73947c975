"""Carries watermarks across a merge."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_watermark.model.results import result_entry
from airflow_watermark.model.tables import TableRef, is_location, renderable
from airflow_watermark.operators._base import TableOperator
from airflow_watermark.operators._events import announce
from airflow_watermark.runtime import openlineage
from airflow_watermark.runtime.connections import Sessions, open_session
from airflow_watermark.runtime.lineage import Builder, publish_output
from airflow_watermark.runtime.link import Role, WatermarkLink
from airflow_watermark.status.readiness import snapshot_entry

if TYPE_CHECKING:
    from airflow.sdk import Context


class CaptureWatermarksOperator(TableOperator):
    """Before a merge: returns each input's ``table``, ``snapshot_id`` and the ``watermark`` it has there.

    The merge must read those snapshots, or later ones. See ``PropagateWatermarkOperator``.

    :param tables: The merge's inputs (templated).
    """

    template_fields: Sequence[str] = ("tables", *TableOperator.template_fields)

    def __init__(self, *, tables: Sequence[str | TableRef], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.tables = renderable(tables)

    def execute(self, context: Context) -> list[dict[str, Any]]:
        sessions = Sessions()
        captured = [snapshot_entry(sessions[ref].status(ref)) for ref in self._refs()]
        for item in captured:
            self.log.info(
                "%s is at %s in snapshot %s.", item["table"], item["watermark"], item["snapshot_id"]
            )
        return captured

    def get_openlineage_facets_on_start(self) -> Any:
        return openlineage.lineage(openlineage.locate(self._refs()))


class PropagateWatermarkOperator(TableOperator):
    """After a merge: gives the table the lowest watermark that its inputs had before the merge.

    .. code-block:: python

        inputs = CaptureWatermarksOperator(task_id="capture", tables=["lake.orders_cdc"])
        merge(inputs.output) >> PropagateWatermarkOperator(
            task_id="propagate", table="lake.orders", inputs=inputs.output
        )

    :param table: The table that the merge wrote (templated).
    :param inputs: The output of ``CaptureWatermarksOperator`` or of a watermark sensor, or a list of them.

    ``settings``, ``stale_after``, ``iceberg_conn_id`` and ``catalog_name`` are those of
    ``PublishWatermarkOperator``, and it returns one of that operator's entries.
    """

    template_fields: Sequence[str] = ("table", "inputs", *TableOperator.template_fields)
    operator_extra_links = (WatermarkLink(Role.PUBLISHES),)

    def __init__(
        self,
        *,
        table: str | TableRef,
        inputs: object,
        settings: Mapping[str, object] | None = None,
        stale_after: str | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table = renderable(table)
        self.inputs = inputs
        self.settings = settings
        self.stale_after = stale_after

    def execute(self, context: Context) -> dict[str, Any]:
        from airflow_watermark.publish.pipeline import propagate

        ref, action = self._refs()[0], partial(propagate, inputs=self.inputs, settings=self.settings)
        publisher = self._publisher(context, self.stale_after)
        result = publish_output(open_session(ref), ref, action, publisher, Builder(self, context))
        self.log.info("%s%s", "Advanced. " if result.advanced else "", result)
        announce(self, context, [(ref, result)])
        return result_entry(result)

    def get_openlineage_facets_on_start(self) -> Any:
        from airflow_watermark.policies.propagated import flatten

        snapshots = {str(item["table"]): item.get("snapshot_id") for item in flatten(self.inputs)}
        named = (replace(self._default, table=name) for name in snapshots if not is_location(name))
        inputs = [openlineage.Located("delta", name, name) for name in snapshots if is_location(name)]
        inputs += openlineage.locate(named, snapshots)
        return openlineage.lineage(inputs, openlineage.locate(self._refs()))
