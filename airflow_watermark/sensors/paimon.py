"""Waits for a Paimon table's watermark."""

from collections.abc import Sequence
from typing import Any

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.tables import PaimonTable, check_table_name, ref_arguments
from airflow_watermark.sensors._base import WatermarkSensor
from airflow_watermark.triggers.paimon import PaimonWatermarkTrigger

__all__ = ["PaimonWatermarkSensor"]


class PaimonWatermarkSensor(WatermarkSensor):
    """Waits until the watermark in the table's snapshots has reached the target.

    .. code-block:: python

        ready = PaimonWatermarkSensor(task_id="ready", table="lake.orders", deferrable=True)

    Its other arguments, such as ``target_time`` and ``repair``, and its result are those of
    ``IcebergWatermarkSensor``.

    :param paimon_conn_id: A connection of type ``paimon``.
    :param timezone: The zone of a row time that has none (``TIMESTAMP``, not ``TIMESTAMP_LTZ``).
    :param branch: A branch to read instead of main.
    :param consumer_id: Wait until this streaming consumer has finished a snapshot past the target.
    :param release_on_end_of_input: Take a writer's end of input to complete everything up to now.
    :param first_snapshot: Return the first snapshot past the target, not the newest.
    :param wait_for_tag: Also wait for the period's watermark-created tag, and return it.
    """

    template_fields: Sequence[str] = (
        "table",
        "target_time",
        "paimon_conn_id",
        "timezone",
        "branch",
        "consumer_id",
        # Airflow serializes only these fields, and the Watermarks page needs it before the first run.
        "release_on_end_of_input",
    )

    def __init__(
        self,
        *,
        table: str,
        paimon_conn_id: str = "paimon_default",
        timezone: str = "UTC",
        branch: str | None = None,
        consumer_id: str | None = None,
        release_on_end_of_input: bool = False,
        first_snapshot: bool = False,
        wait_for_tag: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.table = table
        self.paimon_conn_id = paimon_conn_id
        self.timezone = timezone
        self.branch = branch
        self.consumer_id = consumer_id
        self.release_on_end_of_input = release_on_end_of_input
        self.first_snapshot = first_snapshot
        self.wait_for_tag = wait_for_tag

    def _refs(self) -> list[PaimonTable]:
        if isinstance(given := self.release_on_end_of_input, str):
            # A template renders to text, and "False" would count as true.
            raise ConfigurationError(
                f"{self.table}: release_on_end_of_input is {given!r}. Pass True or False."
            )
        ref = PaimonTable(
            check_table_name(self.table),
            conn_id=self.paimon_conn_id,
            timezone=self.timezone,
            branch=self.branch,
            consumer_id=self.consumer_id,
            release_on_end_of_input=self.release_on_end_of_input,
            first_snapshot=self.first_snapshot,
            wait_for_tag=self.wait_for_tag,
        )
        return [ref]

    def _trigger(self, **common: Any) -> PaimonWatermarkTrigger:
        return PaimonWatermarkTrigger(**ref_arguments(self._refs()[0]), **common)
