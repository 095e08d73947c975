"""A Paimon table's watermark, and why it is there."""

from collections.abc import Callable

from airflow_watermark.core.status import State, Status, watermark_at
from airflow_watermark.core.tables import PaimonTable
from airflow_watermark.core.times import parse_zone, wall_to_instant
from airflow_watermark.exceptions import TableNotFoundError
from airflow_watermark.paimon.metadata import END_OF_INPUT, Catalog
from airflow_watermark.paimon.names import split_table


class PaimonReader:
    def __init__(self, catalog: Callable[[], Catalog], ref: PaimonTable) -> None:
        self._catalog = catalog
        self._ref = ref

    def read(self) -> Status:
        ref = self._ref
        table = self._catalog().table(*split_table(ref.table), ref.branch)
        try:
            snapshot = table.latest()
        except TableNotFoundError as error:
            return Status(table=ref.table, watermark=None, state=State.MISSING, reason=str(error))
        while snapshot and snapshot.watermark in (None, END_OF_INPUT):
            snapshot = table.snapshot(snapshot.id - 1)
        if snapshot is None or snapshot.watermark is None:
            return Status(
                table=ref.table, watermark=None, state=State.WARMING_UP, reason="no snapshot has one"
            )
        time = wall_to_instant(snapshot.watermark, parse_zone(ref.timezone)) + 1
        watermark = watermark_at(time, snapshot.id)
        return Status(table=ref.table, watermark=watermark, state=State.ADVANCING, reason="its writer set it")

    def pin(self, status: Status, target: int) -> Status:
        return status
