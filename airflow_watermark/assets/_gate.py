"""The first task of a partition's run."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow_watermark.assets._runs import edge
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.tables import TableRef, ref_arguments
from airflow_watermark.model.times import iso, parse_instant, to_millis
from airflow_watermark.runtime.connections import open_session
from airflow_watermark.runtime.gate import PartitionGate
from airflow_watermark.sensors._base import WatermarkSensor
from airflow_watermark.status.partitioning import Partitioning
from airflow_watermark.status.readiness import WaitTarget

if TYPE_CHECKING:
    from airflow.sdk import Context
    from airflow.triggers.base import BaseTrigger


class PartitionSensor(WatermarkSensor, PartitionGate):
    """Reads the table again, as a run may start long after it was queued, or be cleared or made by hand."""

    def __init__(self, *, partitioning: Partitioning, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._partitioning = partitioning
        self._partition: tuple[int, int] | None = None

    def _refs(self) -> Sequence[TableRef]:
        return [self._partitioning.ref]

    def _trigger(self, **common: Any) -> BaseTrigger:
        ref = self._partitioning.ref
        module = import_module(f"airflow_watermark.triggers.{ref.format}")
        kind: type[BaseTrigger] = getattr(module, f"{ref.format.title()}WatermarkTrigger")
        return kind(**ref_arguments(ref), **common)

    def _goal(self, context: Context) -> WaitTarget:
        start, end = self._partition = self._partition or self.partition_of(context["dag_run"])
        return WaitTarget(end, start, dag_id=self.dag_id, terms=self.terms)

    def _trusts(self, event: dict[str, Any]) -> bool:
        # A manual run's partition follows the table's boundaries, which may only now be known.
        return False

    def _ready(self, result: dict[str, Any]) -> dict[str, Any]:
        assert self._partition is not None
        start, end = self._partition
        return {"start": edge(start), "end": edge(end), **super()._ready(result)}

    def partition_of(self, run: Any) -> tuple[int, int]:
        ref, conf = self._partitioning.ref, run.conf or {}
        if "partition_start" in conf or "partition_end" in conf:
            start, end = (
                parse_instant(conf.get(key), self.dag.timezone, what=f"{ref.table}: the run's {key}")
                for key in ("partition_start", "partition_end")
            )
            if start >= end:
                raise ConfigurationError(
                    f"{ref.table}: partition_start {iso(start)} is not before partition_end {iso(end)}. "
                    "Correct the run's conf."
                )
            return start, end
        if run.logical_date is None:
            raise ConfigurationError(
                f"{ref.table}: this run names no partition. Trigger it with a logical date inside one, "
                "or with partition_start and partition_end in its conf."
            )
        boundaries = self._partitioning.boundaries(open_session(ref).status(ref.polled))
        moment = to_millis(run.logical_date)
        return boundaries.floor(moment), boundaries.after(moment)
