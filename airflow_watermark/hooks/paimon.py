"""A Paimon table's watermark, through an Airflow connection."""

from datetime import datetime
from typing import Any

from airflow_watermark._provider import ui_field_behaviour
from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.hooks._base import WatermarkHook
from airflow_watermark.model.status import Status, Watermark
from airflow_watermark.model.tables import PaimonTable, check_table_name
from airflow_watermark.model.times import parse_instant, to_millis
from airflow_watermark.runtime.retry import with_retries

__all__ = ["PaimonWatermarkHook"]


class PaimonWatermarkHook(WatermarkHook):
    """Reads and publishes a Paimon table's watermark. Without settings, it is the one that its writer keeps.

    .. code-block:: python

        watermark = PaimonWatermarkHook().get_watermark("lake.orders")
        if watermark and watermark.time >= hour_end:
            ...  # read snapshot watermark.snapshot_id

    :param paimon_conn_id: A connection of type ``paimon``, whose extra holds Paimon's catalog options.
    """

    conn_name_attr = "paimon_conn_id"
    default_conn_name = "paimon_default"
    conn_type = "paimon"
    hook_name = "Apache Paimon"

    def __init__(self, paimon_conn_id: str = default_conn_name) -> None:
        super().__init__(PaimonTable("", conn_id=paimon_conn_id))
        self.paimon_conn_id = paimon_conn_id

    def get_watermark(
        self,
        table: str,
        timezone: str = "UTC",
        branch: str | None = None,
        consumer_id: str | None = None,
        *,
        release_on_end_of_input: bool = False,
    ) -> Watermark | None:
        """The table's watermark, or None when there is none to trust. ``get_status`` says why.

        :param table: ``database.table``.
        :param timezone: The zone of a row time that has none (``TIMESTAMP``, not ``TIMESTAMP_LTZ``).
        :param branch: A branch to read instead of main.
        :param consumer_id: Use the last snapshot that this streaming consumer has finished.
        :param release_on_end_of_input: Take a writer's end of input to complete everything up to now.
        """
        return self.get_status(
            table, timezone, branch, consumer_id, release_on_end_of_input=release_on_end_of_input
        ).watermark

    def get_status(
        self,
        table: str,
        timezone: str = "UTC",
        branch: str | None = None,
        consumer_id: str | None = None,
        *,
        release_on_end_of_input: bool = False,
    ) -> Status:
        """The same as ``get_watermark``, with the lag and the reason."""
        ref = PaimonTable(
            table,
            conn_id=self.paimon_conn_id,
            timezone=timezone,
            branch=branch,
            consumer_id=consumer_id,
            release_on_end_of_input=release_on_end_of_input,
        )
        return self._session.status(ref, explained=True)

    def get_first_snapshot(
        self,
        table: str,
        target_time: datetime | str,
        *,
        timezone: str = "UTC",
        branch: str | None = None,
        release_on_end_of_input: bool = False,
    ) -> Watermark | None:
        """The first snapshot whose watermark reaches ``target_time``, or None while none does.

        Raises ``WatermarkError`` when snapshot expiry hides which one that was.

        :param target_time: A datetime or ISO-8601 text. With no zone, it is in UTC.
        """
        ref = PaimonTable(
            table,
            conn_id=self.paimon_conn_id,
            timezone=timezone,
            branch=branch,
            release_on_end_of_input=release_on_end_of_input,
            first_snapshot=True,
        )
        pinned = self._pinned(ref, target_time)
        return pinned.watermark if pinned else None

    def get_tag(
        self, table: str, target_time: datetime | str, *, timezone: str = "UTC", branch: str | None = None
    ) -> str | None:
        """The watermark-created tag of the period that ends at ``target_time``, or None until it exists.

        Where Paimon skipped that tag, or it lacks rows, this is the next tag. Raises ``WatermarkError``
        when it has expired.

        :param target_time: A datetime or ISO-8601 text. With no zone, it is in UTC.
        """
        ref = PaimonTable(
            table, conn_id=self.paimon_conn_id, timezone=timezone, branch=branch, wait_for_tag=True
        )
        pinned = self._pinned(ref, target_time)
        return next(iter(pinned.tags.values()), None) if pinned else None

    def test_connection(self) -> tuple[bool, str]:
        self._session.client.invalidate()
        try:
            adapter: Any = self._session.client.get()
            return True, adapter.client.check()
        except WatermarkError as error:
            return False, str(error)

    @classmethod
    def get_ui_field_behaviour(cls) -> dict[str, Any]:
        return ui_field_behaviour(cls.conn_type)

    def _ref(self, table: str) -> PaimonTable:
        return PaimonTable(check_table_name(table), conn_id=self.paimon_conn_id)

    def _pinned(self, ref: PaimonTable, target_time: datetime | str) -> Status | None:
        target = parse_instant(target_time, what=f"Paimon table {ref.table!r}: target_time")
        reader = self._session.reader(ref)
        status = with_retries(reader.read)
        if status.watermark is None or to_millis(status.watermark.time) < target:
            return None
        pinned = with_retries(lambda: reader.pin(status, target))
        self.log.info("%s", pinned)
        return pinned
