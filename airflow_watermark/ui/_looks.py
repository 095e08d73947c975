"""Reads a table's status, and what else its waiting tasks need once the watermark has passed."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from airflow_watermark.model.status import Reader, Status
from airflow_watermark.model.tables import TableRef
from airflow_watermark.runtime.session import Session
from airflow_watermark.status.readiness import has_passed
from airflow_watermark.store.contract import Ledger
from airflow_watermark.ui._inventory import Waiter

#: In one reading. Tasks with later targets count as held until their turn comes.
_MOST_PINS = 20


class Look(NamedTuple):
    status: Status
    #: What a task with this ``pin`` and target would find.
    pins: Mapping[tuple[TableRef, int], Status]


class Looker:
    def __init__(
        self,
        session: Session,
        ref: TableRef,
        waiters: Callable[[], Iterable[Waiter]],
        ledger: Callable[[], Ledger],
    ) -> None:
        self._session = session
        self._ref = ref
        self._waiters = waiters
        self._ledger = ledger
        self._readers: dict[TableRef, Reader] = {}

    def read(self) -> Look:
        status = self._reader(self._ref).read()
        passed = {
            (w.pin, w.target) for w in self._waiters() if w.pin and w.target and has_passed(status, w.target)
        }
        first = sorted(passed, key=lambda pair: pair[1])[:_MOST_PINS]
        return Look(status, {(pin, target): self._reader(pin).pin(status, target) for pin, target in first})

    def _reader(self, ref: TableRef) -> Reader:
        if ref not in self._readers:
            self._readers[ref] = self._session.reader(ref, ledger=self._ledger)
        return self._readers[ref]
