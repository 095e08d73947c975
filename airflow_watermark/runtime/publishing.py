"""Publishes one table or many, passes over those with nothing to do, and records how each went."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import TableNotFoundError, WatermarkError, prefixed
from airflow_watermark.model.abilities import has_leftover_tags
from airflow_watermark.model.log import StateStore
from airflow_watermark.model.results import PublishResult, failed_result
from airflow_watermark.model.status import State, watermark_at
from airflow_watermark.model.tables import TableRef, connection_key, namespace_of, plain_name, ref_id
from airflow_watermark.model.times import DAY, HOUR, to_millis
from airflow_watermark.runtime.kafka import KafkaBrokers
from airflow_watermark.runtime.retry import with_retries
from airflow_watermark.runtime.session import Session
from airflow_watermark.store.homes import LEDGER, Home, identified
from airflow_watermark.store.records import Record
from airflow_watermark.store.table import Table

log = logging.getLogger(__name__)

Action = Callable[[Table], PublishResult]
Outcome = PublishResult | WatermarkError

#: For a batch job, whose silence between two runs means nothing.
NEVER_STALE = 36_500 * DAY
# Enough to hide a remote catalog's latency; the rest of the work holds the GIL.
_THREADS = 4
#: Changed tables whose records are saved together.
_BATCH = 100
_FAILED = (State.ERROR, State.UNREACHABLE, State.MISSING, State.NOT_SET_UP)


@dataclass(frozen=True)
class Publisher:
    """Who publishes, and how long a silence means that they have stopped."""

    dag_id: str | None = None
    task_id: str | None = None
    stale_after: int = 2 * HOUR

    def made(self, record: Record) -> bool:
        return (record.dag_id, record.task_id) == (self.dag_id, self.task_id)


def publish_one(session: Session, ref: TableRef, action: Action, publisher: Publisher) -> PublishResult:
    """On the caller's thread, and always with a full look."""
    session.ask_again()
    with _PublishRun(session, [ref], publisher, None).recording() as run:
        try:
            result = session.call(ref, action)
        except WatermarkError as error:
            run.record(ref, error)
            raise
        run.record(ref, result)
    return result


def publish_all(
    session: Session,
    refs: Sequence[TableRef],
    action: Action,
    publisher: Publisher | None,
    *,
    namespace: TableRef | None = None,
    arguments: str | None = None,
) -> Iterator[tuple[TableRef, Outcome]]:
    """In order, and one broken table does not stop the others. With no ``publisher``, nothing is recorded.

    If they are all that a ``namespace`` has, other publishers' and dropped ones are left out.
    Given the action's ``arguments`` as text, a table with nothing to do costs a load and no more.
    """
    pool = ThreadPoolExecutor(_THREADS, thread_name_prefix="watermark-publish")
    try:
        with session.frozen() as frozen, _PublishRun(frozen, refs, publisher, arguments).recording() as run:
            try:
                frozen.catalog()
                outcomes: Iterator[Outcome] = run.brokers.run_all(
                    partial(pool.map, partial(run.publish, action)), refs
                )
            except WatermarkError as error:
                outcomes = iter([prefixed(ref.table, error) for ref in refs])
            for ref, outcome in zip(refs, outcomes, strict=True):
                if namespace and isinstance(outcome, TableNotFoundError):
                    continue
                run.record(ref, outcome)
                if not (namespace and run.is_anothers(outcome)):
                    yield ref, outcome
            if namespace:
                run.forget_others(namespace)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def list_namespace(session: Session, namespace: TableRef, publisher: Publisher | None) -> list[TableRef]:
    """If that fails, so has this publisher's run for each of its tables, and their records say so."""
    from airflow_watermark.store.ledger.records import load_records, save_records

    try:
        return [replace(namespace, table=name) for name in session.list_tables(namespace.table)]
    except WatermarkError as error:
        failure = failed_result(namespace.table, error, "the publisher could not list its namespace")
        with suppress(WatermarkError):
            if publisher and (ledger := session.ledger()):
                failed = {
                    key: replace(
                        record, at=now_millis(), state=failure.state, reason=failure.reason, due_at=None
                    )
                    for key, record in load_records(ledger.database).items()
                    if _is_in(record.ref, namespace) and publisher.made(record)
                    if record.state is not State.NOT_SET_UP
                }
                if failed:
                    save_records(ledger.database, failed, {})
        raise


def _is_in(ref: TableRef, namespace: TableRef) -> bool:
    is_reached_alike = connection_key(ref) == connection_key(namespace)
    return is_reached_alike and namespace_of(ref.table) == plain_name(namespace.table)


class _PublishRun:
    """The ledger is asked once for all the tables' records, and written to once for each batch."""

    def __init__(
        self, session: Session, refs: Sequence[TableRef], publisher: Publisher | None, arguments: str | None
    ) -> None:
        self._session, self._publisher, self._arguments = session, publisher, arguments
        self.brokers = KafkaBrokers()
        self._names = {ref.table for ref in refs}
        self._last: Mapping[str, Record] = {}
        self._homes: Mapping[str, StateStore] = {}
        self._changed: dict[str, Record] = {}
        self._unchanged: dict[str, Record] = {}
        self._dropped: set[str] = set()
        self._outdated: set[str] = set()
        #: Each table's key in the last run, and the tables that had nothing to do in this one.
        self._keys: dict[TableRef, set[str]] = {}
        self._idle: set[TableRef] = set()

    @contextmanager
    def recording(self) -> Iterator["_PublishRun"]:
        from airflow_watermark.store.ledger.records import load_records

        with suppress(WatermarkError):  # Each publish will say what is wrong with the ledger.
            if self._publisher and (ledger := self._session.ledger()):
                self._last = load_records(ledger.database, names=self._names)
                due = [key for key, record in self._last.items() if record.due_at and self._arguments]
                self._homes = ledger.homes(due)
        if binding := self._session.binding:
            binding.note_no_old_records(key for key, last in self._last.items() if last.state not in _FAILED)
        for key, record in self._last.items():
            self._keys.setdefault(record.ref, set()).add(key)
        try:
            with self.brokers:
                yield self
        finally:
            self._save()

    def publish(self, action: Action, ref: TableRef) -> Outcome:
        try:
            table = replace(self._session.table(ref), brokers=self.brokers)
            return self._if_idle(table) or with_retries(partial(action, table))
        except WatermarkError as error:
            return error

    def _if_idle(self, table: Table) -> PublishResult | None:
        """The last result, if neither the table nor the time can have changed it."""
        from airflow_watermark.publish.pipeline import fingerprint

        now, known = now_millis(), self._keys.get(table.ref, set()) & self._homes.keys()
        if not (
            waiting := {key for key in known if self._last[key].at <= now < (self._last[key].due_at or 0)}
        ):
            return None
        with suppress(WatermarkError), table.faults():  # Its publish will say why.
            loaded = table.catalog.watch(table.ref)()
            is_known = loaded.identity in waiting or identified(table, loaded).identity in waiting
            if not is_known or has_leftover_tags(loaded):
                return None
            record, home = self._last[loaded.identity], self._homes[loaded.identity]
            properties = Home(LEDGER, home).properties(loaded) if home.properties else loaded.properties
            if record.fingerprint == self._signed(fingerprint(loaded, properties)):
                self._idle.add(table.ref)
                found = (
                    None
                    if record.watermark is None
                    else watermark_at(record.watermark, record.snapshot_id or 0)
                )
                return PublishResult(
                    table=table.name,
                    advanced=False,
                    watermark=found,
                    previous=found,
                    state=record.state,
                    reason=record.reason,
                    skipped=record.state is State.NOT_SET_UP,
                    publisher_key=loaded.identity,
                    location=loaded.location,
                    held=record.held,
                )
        return None

    def is_anothers(self, outcome: Outcome) -> bool:
        """One with no settings can be too: a publisher that brings them stores them only with a watermark."""
        if not (isinstance(outcome, PublishResult) and outcome.skipped):
            return False
        if outcome.state is not State.NOT_SET_UP:
            return True
        last = self._last.get(outcome.publisher_key)
        if last is None or last.state is State.NOT_SET_UP or last.is_stale(now_millis()):
            return False
        return self._publisher is not None and not self._publisher.made(last)

    def record(self, ref: TableRef, outcome: Outcome) -> None:
        if self._publisher is None:
            return
        result = outcome if isinstance(outcome, PublishResult) else self._failure(ref, outcome)
        if self.is_anothers(result):  # It has its own publisher's record, if any.
            if (last := self._last.get(result.publisher_key)) and last.state is State.NOT_SET_UP:
                self._outdated.add(result.publisher_key)
            return
        if self._session.binding and not result.skipped:
            from airflow_watermark.runtime import metrics

            metrics.published(ref, result)
        key, now, later = result.publisher_key or ref_id(ref), now_millis(), result.next_change
        if result.publisher_key or result.state is State.MISSING:
            self._dropped |= self._keys.get(ref, set()) - {key}
        if ref in self._idle:
            self._unchanged[key] = replace(self._last[key], at=now, stale_after=self._publisher.stale_after)
            return
        self._changed[key] = Record(
            ref=ref,
            at=now,
            stale_after=self._publisher.stale_after,
            state=later.state if later else result.state,
            reason=result.reason,
            watermark=to_millis(result.watermark.time) if result.watermark else None,
            snapshot_id=result.watermark.snapshot_id if result.watermark else None,
            advanced=result.advanced,
            dag_id=self._publisher.dag_id,
            task_id=self._publisher.task_id,
            source_count=len(result.sources),
            sources=result.sources,
            commits=result.commits,
            stalled=result.stalled,
            held=result.held,
            due_at=later.at if later and self._arguments else None,
            fingerprint=self._signed(result.fingerprint),
        )
        if len(self._changed) >= _BATCH:
            self._save()

    def forget_others(self, namespace: TableRef) -> None:
        """The tables that were published in this namespace, and that it no longer has."""
        from airflow_watermark.store.ledger.records import load_references

        with suppress(WatermarkError):
            if self._publisher and (ledger := self._session.ledger()):
                for key, ref in load_references(ledger.database, but=self._names).items():
                    if _is_in(ref, namespace):
                        self._dropped.add(key)

    def _signed(self, fingerprint: str) -> str:
        """Another publisher, or this one with other arguments, must look for itself."""
        assert self._publisher is not None
        parts = (fingerprint, self._publisher.dag_id, self._publisher.task_id, self._arguments)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]

    def _failure(self, ref: TableRef, error: WatermarkError) -> PublishResult:
        result = failed_result(ref.table, error, "the publisher failed")
        # The table's sensors look for the record under its identity.
        with suppress(Exception):
            if catalog := self._session.client.current:
                return replace(
                    result, publisher_key=identified(self._session.table(ref), catalog.watch(ref)()).identity
                )
        return result

    def _save(self) -> None:
        from airflow_watermark.store.ledger.records import save_records

        changed, unchanged, dropped, outdated = self._changed, self._unchanged, self._dropped, self._outdated
        self._changed, self._unchanged, self._dropped, self._outdated = {}, {}, set(), set()
        try:
            if (changed or unchanged or dropped or outdated) and (ledger := self._session.ledger()):
                save_records(ledger.database, changed, unchanged, dropped, outdated)
                self._session.bind()
                for key, record in changed.items() if self._session.binding else ():
                    # Without it, an older sensor that cannot read this ledger takes the writer's watermark.
                    is_needed = record.ref.format == "paimon"
                    if key not in self._last and record.state not in _FAILED and not is_needed:
                        self._session.binding.remove_old_record(key)  # type: ignore[union-attr]
                if self._session.binding:
                    from airflow_watermark.runtime import metrics

                    metrics.score_goals(ledger.database, {k: r.ref for k, r in changed.items() if r.advanced})
        except WatermarkError as error:
            log.warning("This run of the publisher is not on record: %s", error)
