"""A table, and the ways to reach it, its ledger and Airflow."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from airflow_watermark._clock import now_millis
from airflow_watermark.model.kafka import Brokers
from airflow_watermark.model.log import Catalog, Log
from airflow_watermark.model.tables import TableRef
from airflow_watermark.store.contract import Ledger


class HomeList(Protocol):
    """Airflow's note of which tables depend on the ledger. It still tells when that is down or lost."""

    def home_of(self, identity: str) -> str | None:
        """A word of ``store.homes``. None where Airflow cannot be asked."""

    def note(self, identity: str, home: str) -> None: ...


@dataclass(frozen=True)
class Table:
    ref: TableRef
    catalog: Catalog
    #: Called only when it is needed, as finding it can take a look-up.
    ledger: Callable[[], Ledger | None] = lambda: None
    #: None without Airflow.
    homes: HomeList | None = None
    #: Epoch ms. A simulation has its own.
    clock: Callable[[], int] = now_millis
    #: None where Kafka is not to be asked.
    brokers: Brokers | None = None

    @property
    def name(self) -> str:
        return self.ref.table

    def load(self) -> Log:
        return self.catalog.load(self.ref)

    def faults(self) -> AbstractContextManager[None]:
        return self.catalog.faults(self.name)
