"""Reaches the tables of one connection or catalog: with retries, and with Airflow's ledger.

Hooks, sensors, triggers, operators, the command and the page all go through it, whatever the format.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from airflow_watermark._lazy import lazy
from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, WatermarkError, prefixed
from airflow_watermark.model.log import Catalog
from airflow_watermark.model.results import Partition
from airflow_watermark.model.status import State, Status
from airflow_watermark.model.tables import TableRef
from airflow_watermark.runtime.binding import BindingStore
from airflow_watermark.runtime.kafka import KafkaBrokers
from airflow_watermark.runtime.retry import with_retries
from airflow_watermark.status.diagnosis import Diagnosis, PublisherState, diagnose
from airflow_watermark.status.partitions import get_partitions
from airflow_watermark.status.reader import StatusReader
from airflow_watermark.store.contract import Bound, Ledger
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.table import Table

if TYPE_CHECKING:
    from airflow_watermark.runtime.records import RecordCache
    from airflow_watermark.store.ledger.sql import SqlLedger

T = TypeVar("T")
log = logging.getLogger(__name__)

#: Gives the ledger's URL or file, or None for no ledger.
FindLedger = Callable[[], str | Path | None]


class Client(Protocol):
    """Gives the catalog, and a new one when its connection has changed."""

    @property
    def current(self) -> Catalog | None: ...

    def get(self) -> Catalog: ...

    def invalidate(self) -> None: ...


class DirectClient:
    """A ``Client`` with no connection behind it."""

    def __init__(self, build: Callable[[], Catalog]) -> None:
        self._build = build
        self.current: Catalog | None = None

    def get(self) -> Catalog:
        self.current = self.current or self._build()
        return self.current

    def invalidate(self) -> None:
        pass


class _Once(Generic[T]):
    """A look-up's first answer, or its fault, from then on."""

    def __init__(self, look_up: Callable[[], T]) -> None:
        self._look_up = look_up
        self._answer: tuple[T] | WatermarkError | None = None

    def __call__(self) -> T:
        if self._answer is None:
            try:
                self._answer = (self._look_up(),)
            except WatermarkError as error:
                self._answer = error
        if isinstance(self._answer, WatermarkError):
            raise type(self._answer)(
                str(self._answer)
            )  # A new one, as each reader marks the one that it gets.
        return self._answer[0]


def bound_ledger(find_ledger: FindLedger, binding: BindingStore | None) -> SqlLedger | None:
    if (where := find_ledger()) is None:
        return None
    bound = binding.get() if binding else None
    return open_ledger(where, Bound(bound.id, bound.name) if bound else None)


class Session:
    """Does no I/O until it is used. Without Airflow it has no ``binding``."""

    def __init__(self, client: Client, find_ledger: FindLedger, binding: BindingStore | None) -> None:
        self.client = client
        self.binding = binding
        self._find_ledger = find_ledger

    def ledger(self) -> SqlLedger | None:
        return bound_ledger(self._find_ledger, self.binding)

    @lazy
    def records(self) -> RecordCache:
        from airflow_watermark.runtime.records import RecordCache

        return RecordCache(self.ledger, self.binding)

    def ask_again(self) -> None:
        if self.binding:
            self.binding.invalidate()

    def bind(self) -> None:
        """Tells Airflow of the ledger and of the homes in it, once there is one."""
        if self.binding and self.binding.has_notes and (ledger := self.ledger()) and (found := ledger.id()):
            self.binding.flush(found, ledger.database.name)

    @contextmanager
    def frozen(self) -> Iterator[Session]:
        """For many threads: Airflow is asked for the connections once, on this one."""
        session = Session(DirectClient(self.client.get), _Once(self._find_ledger), self.binding)
        self.ask_again()
        with suppress(WatermarkError):
            session.ledger()
        if self.binding:
            self.binding.is_frozen = True
        try:
            yield session
        finally:
            if self.binding:
                self.binding.is_frozen = False

    def catalog(self) -> Catalog:
        return with_retries(self.client.get)

    def table(self, ref: TableRef, ledger: Callable[[], Ledger | None] | None = None) -> Table:
        try:
            return Table(ref, self.client.get(), ledger or self.ledger, self.binding)
        except WatermarkError as error:
            raise prefixed(ref.table, error) from None

    def call(self, ref: TableRef, action: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """``action(table, ...)``, tried again after a passing fault."""

        def attempt() -> T:
            self.ask_again()
            with self.invalidating(), KafkaBrokers() as brokers:
                return brokers.run(
                    partial(action, replace(self.table(ref), brokers=brokers), *args, **kwargs)
                )

        result = with_retries(attempt)
        try:
            self.bind()
        except WatermarkError as error:
            log.warning("%s: Airflow was not told of its home. %s", ref.table, error)
        return result

    def list_tables(self, namespace: str | None) -> list[str]:
        def attempt() -> list[str]:
            with self.invalidating():
                return self.client.get().list_tables(namespace)

        return with_retries(attempt)

    def reader(
        self, ref: TableRef, *, explained: bool = False, ledger: Callable[[], Ledger | None] | None = None
    ) -> SessionReader:
        """With ``explained``, a status has the reason that the table's publisher last recorded."""
        self.ask_again()
        return SessionReader(self, ref, ledger, explained=explained and self.binding is not None)

    def status(self, ref: TableRef, *, explained: bool = False) -> Status:
        return with_retries(self.reader(ref, explained=explained).read)

    def partitions(self, ref: TableRef, start: object, end: object) -> list[Partition]:
        """With no counts, and a warning, while the ledger cannot give them."""
        if (status := self.status(ref, explained=True)).state is State.MISSING:
            raise TableNotFoundError(f"{ref.table} does not exist: {status.reason}.")
        try:
            partitions = get_partitions(status, None, start, end)
        except WatermarkError as error:
            raise prefixed(ref.table, error) from None
        try:
            return get_partitions(status, self.ledger(), start, end)
        except WatermarkError as error:
            log.warning("%s: its partitions have no counts, as %s", ref.table, error)
            return partitions

    @contextmanager
    def invalidating(self) -> Iterator[None]:
        """After a fault the connection is looked up again, as its credentials may have been rotated."""
        try:
            yield
        except WatermarkError:
            self.client.invalidate()
            raise


class SessionReader:
    """A ``Reader``."""

    def __init__(
        self, session: Session, ref: TableRef, ledger: Callable[[], Ledger | None] | None, *, explained: bool
    ) -> None:
        self._session = session
        self._explained = explained
        self._recorded: PublisherState | None = None
        self._is_new = True
        self._reader = StatusReader(ref, partial(session.table, ref, ledger))

    def read(self) -> Status:
        status = self._call(self._reader.read)
        if not self._explained or status.publisher_key is None:
            return status
        self._recorded = self._session.records.get(
            status.publisher_key, status.published_at, fresh=self._is_new
        )
        self._is_new = False
        return self.diagnose(status).status

    def diagnose(self, status: Status) -> Diagnosis:
        return diagnose(status, self._recorded)

    def pin(self, status: Status, target: int) -> Status:
        return self._call(partial(self._reader.pin, status, target))

    def _call(self, call: Callable[[], Status]) -> Status:
        client = self._session.client
        try:
            with self._session.invalidating():
                return call()
        except ConfigurationError:
            if not _was_replaced(client):
                raise
        # A refusal fails every waiter, so it must not come from a credential that has just been rotated.
        with self._session.invalidating():
            return call()


def _was_replaced(client: Client) -> bool:
    try:
        return (used := client.current) is not None and client.get() is not used
    except WatermarkError:
        return False
