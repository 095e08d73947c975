"""How a Dag cuts a table's time into partitions."""

from dataclasses import dataclass

from airflow_watermark.model.boundaries import Boundaries, parse_granularity
from airflow_watermark.model.status import Status
from airflow_watermark.model.tables import PaimonTable, TableRef
from airflow_watermark.model.times import parse_zone


@dataclass(frozen=True, slots=True)
class Partitioning:
    """What a Dag asked for. Whatever it left out is the table's own, or else hourly in UTC."""

    ref: TableRef
    granularity: int | None = None
    timezone: str | None = None

    @classmethod
    def parse(cls, ref: TableRef, granularity: object, timezone: object) -> "Partitioning":
        if timezone is not None:
            parse_zone(timezone, what=f"{ref.table}: timezone")
        return cls(
            ref,
            None if granularity is None else parse_granularity(granularity, what=f"{ref.table}: granularity"),
            None if timezone is None else str(timezone).strip(),
        )

    @property
    def granularity_text(self) -> str | None:
        return None if self.granularity is None else f"{self.granularity // 60_000}min"

    def boundaries(self, status: Status) -> Boundaries:
        own = status.boundaries or Boundaries()
        # A writer's own watermark has no boundaries, but may have a zone.
        relayed = status.boundaries is None and isinstance(self.ref, PaimonTable) and self.ref.timezone
        zone = self.timezone or relayed
        return Boundaries(self.granularity or own.granularity, parse_zone(zone) if zone else own.zone)
