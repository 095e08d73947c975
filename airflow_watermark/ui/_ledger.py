"""What the ledger knows of all tables, read once for every table and viewer."""

import logging
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import cast

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.outlook import OUTLOOK
from airflow_watermark.model.times import LATEST
from airflow_watermark.runtime.binding import BindingStore
from airflow_watermark.runtime.connections import LedgerFinder
from airflow_watermark.runtime.session import bound_ledger
from airflow_watermark.status.scoring import Score, default_window, score
from airflow_watermark.store.contract import Ledger
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.fleet import Homes, load_documents, load_folded
from airflow_watermark.store.ledger.homes import SqlHome
from airflow_watermark.store.ledger.records import load_records
from airflow_watermark.store.ledger.sql import SqlLedger
from airflow_watermark.store.records import Record
from airflow_watermark.ui import _readings

log = logging.getLogger(__name__)

# All in seconds.
FRESH_FOR = 30.0
_TOO_OLD = 4 * FRESH_FOR
_HOMES_FRESH_FOR = 5.0


@dataclass(frozen=True)
class Fleet:
    """By each table's identity."""

    scores: Mapping[str, Score] = field(default_factory=dict)
    outlooks: Mapping[str, bytes] = field(default_factory=dict)
    is_read: bool = True
    error: str | None = None


def recorded_tables() -> dict[str, Record]:
    with suppress(WatermarkError):  # The page says what is wrong with the ledger.
        if ledger := bound_ledger(LedgerFinder(), BindingStore()):
            return {key: replace(r, ref=r.ref.polled) for key, r in load_records(ledger.database).items()}
    return {}


class PageLedger:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.find = partial(bound_ledger, LedgerFinder(), BindingStore())
        self._clock = clock
        self._lock, self._homes_lock = threading.Lock(), threading.Lock()
        self._fleet, self._began = Fleet(is_read=False), float("-inf")
        self._thread: threading.Thread | None = None
        self._homes: Homes | WatermarkError | None = None
        self._homes_at = float("-inf")

    def fleet(self) -> Fleet:
        """The latest reading. The next is made in the background, so a hung ledger holds up no request."""
        with self._lock:
            age, thread = self._clock() - self._began, self._thread
            if thread and thread.is_alive():
                late = f"the ledger has not answered within {_readings.UNANSWERED_AFTER:g} s."
                return Fleet(error=late) if age > _readings.UNANSWERED_AFTER else self._fleet
            if age < FRESH_FOR:
                return self._fleet
            if age > _TOO_OLD:
                self._fleet = Fleet(is_read=False)
            self._began = self._clock()
            thread = self._thread = threading.Thread(target=self._read, name="watermark-page", daemon=True)
            thread.start()
        thread.join(0 if self._fleet.is_read else _readings.PATIENCE)
        return self._fleet

    def for_statuses(self) -> Ledger:
        return _SharedHomes(self._database(), self._home)

    def _database(self) -> Database:
        return cast(SqlLedger, self.find()).database

    def _read(self) -> None:
        try:
            database = self._database()
            folded = load_folded(database, default_window(now_millis()).start)
            scores = {identity: score(records, LATEST) for identity, records in folded.items()}
            self._fleet = Fleet(scores, load_documents(database, OUTLOOK))
        except WatermarkError as error:
            self._fleet = Fleet(error=str(error))
        except Exception as error:
            # Its text has not been redacted, so only the server's log gets it.
            log.exception("Could not read the ledger for the Watermarks page.")
            self._fleet = Fleet(
                error=f"the ledger failed ({type(error).__name__}); see the API server's log."
            )

    def _home(self, identity: str) -> SqlHome:
        with self._homes_lock:
            if self._homes is None or self._clock() - self._homes_at >= _HOMES_FRESH_FOR:
                try:
                    self._homes = Homes(self._database())
                except WatermarkError as error:
                    self._homes = error
                self._homes_at = self._clock()
            homes = self._homes
        if isinstance(homes, WatermarkError):
            raise type(homes)(str(homes))  # A new one, as each reader marks the error that it gets.
        return homes[identity]


class _SharedHomes(SqlLedger):
    """Saves each table's reader a query of its own."""

    def __init__(self, database: Database, home: Callable[[str], SqlHome]) -> None:
        super().__init__(database)
        self._home = home

    def home(self, identity: str) -> SqlHome:
        return self._home(identity)
