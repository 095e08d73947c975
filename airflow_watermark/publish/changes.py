"""Loads, plans and commits a change to a table's state, and starts again if someone got in between."""

import logging
import random
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.exceptions import (
    ConfigurationError,
    MalformedStateError,
    UnavailableError,
    WatermarkError,
)
from airflow_watermark.model.holds import Hold, Range
from airflow_watermark.model.log import Change, Conflict
from airflow_watermark.model.status import State
from airflow_watermark.publish.counter import PartitionCounter, is_ahead_of
from airflow_watermark.publish.events import Act, record, record_outside_changes, settings_changed
from airflow_watermark.store import tags
from airflow_watermark.store.events import parse_reason
from airflow_watermark.store.holds import HOLD_KEYS, write_holds
from airflow_watermark.store.homes import LEDGER, STORE, TABLE, UNBOUND
from airflow_watermark.store.state import VERSION, is_state_key, pieces, write_published
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState, load_table_state

T = TypeVar("T")
logger = logging.getLogger(__name__)

_ATTEMPTS = 10


class Draft:
    """A change to a table's state, as it is put together."""

    def __init__(self, state: TableState) -> None:
        self._state = state
        self._values: dict[str, str] = {}
        self._dropped: set[str] = set()
        #: The snapshot that the watermark will rest on.
        self.snapshot_id: int | None = None
        self.tags: dict[str, int | None] = {}
        self.drop_tags: Sequence[str] = ()

    def put(self, values: Mapping[str, str]) -> "Draft":
        """Left-over pieces of those values are dropped."""
        self._values |= values
        return self.drop(values)

    def drop(self, keys: Iterable[str]) -> "Draft":
        self._dropped |= {piece for key in keys for piece in pieces(self._state.properties, key)}
        return self

    def put_holds(self, holds: Sequence[Hold]) -> "Draft":
        return self.drop(HOLD_KEYS).put(write_holds(holds))

    def rest_on_head(self, loaded: Sequence[Range]) -> "Draft":
        """The watermark keeps its value. Its snapshot and tags move to the head, which has these ranges."""
        state, published = self._state, self._state.published
        if published and state.watermark and loaded:
            self.snapshot_id = state.anchor.snapshot_id
            self.tags |= dict.fromkeys(tags.after(state, min(loaded).start), state.settings.tag_retention)
            at = published.published_at or state.anchor.position.committed_at
            self.put(write_published(published.watermark, state.anchor, published.basis, at))
        return self

    def change(self) -> Change:
        values = dict(self._values)
        if any(map(is_state_key, values)):
            values.setdefault(VERSION, self._state.properties.get(VERSION, "1"))
        if self._state.home.kind == LEDGER:
            values[STORE] = LEDGER
        return Change(
            snapshot_id=self.snapshot_id,
            properties=values,
            drop_properties=sorted(self._dropped - values.keys()),
            tags=self.tags,
            drop_tags=self.drop_tags,
        )


@dataclass(frozen=True)
class Plan(Generic[T]):
    result: T
    draft: Draft | None = None
    #: The table's state in a word. With one, the table is entered in the ledger if it is not there yet.
    listed_as: State | None = None
    #: What to count into its partitions afterwards, and the documents to store with that.
    commits: CommitReader | None = None
    documents: Mapping[str, bytes | None] = field(default_factory=dict)
    #: For the table's history, if the draft is committed. A change of settings gets there by itself.
    act: Act | None = None


@dataclass(frozen=True)
class Applied(Generic[T]):
    result: T
    after: TableState
    conflicts: int
    #: Whether the ledger's counts reflect it.
    is_counted: bool


def change_state(
    table: Table,
    plan: Callable[[TableState, int], Plan[T]],
    supplied: Mapping[str, str] | None = None,
    *,
    dry_run: bool = False,
    setting_up: bool = False,
    reason: str | None = None,
) -> Applied[T]:
    """``plan`` is given the state and the time, which was taken before the load."""
    began = table.clock()
    try:
        with table.faults():
            why = parse_reason(reason)
            planned, before, after, conflicts = _commit(table, plan, supplied, dry_run, setting_up)
    except (ConfigurationError, MalformedStateError):
        if not dry_run:
            tags.remove_leftovers(table)
        raise
    if dry_run:
        return Applied(planned.result, after, conflicts, is_counted=False)
    if planned.draft:
        acts = [*settings_changed(before.properties, after.properties), *filter(None, [planned.act])]
        record(table, after.log.identity, acts, why)
    if planned.draft is None or after.home.kind == LEDGER:
        tags.remove_leftovers(table, after.log)
    if table.homes and (planned.listed_as or (planned.draft and not _is_too_early_to_bind(after))):
        table.homes.note(after.log.identity, LEDGER if after.needs_ledger else TABLE)
    try:
        with table.faults():
            is_counted = _count(after, planned)
    except WatermarkError as error:
        logger.warning("Its counts in the ledger are not up to date. %s", error)
        is_counted = False
    if is_counted:  # So of two who found the same change, one records it.
        record_outside_changes(before, began - 1)
    if after.cache.fault:
        logger.warning("%s: nothing of this is remembered. %s", table.name, after.cache.fault)
    return Applied(planned.result, after, conflicts, is_counted and not after.cache.fault)


def _is_too_early_to_bind(after: TableState) -> bool:
    """A ledger that has only a history, perhaps on someone's laptop, must not become the Airflow's one."""
    homes = after.table.homes
    return homes is not None and not after.needs_ledger and homes.home_of(after.log.identity) == UNBOUND


def _commit(
    table: Table,
    plan: Callable[[TableState, int], Plan[T]],
    supplied: Mapping[str, str] | None,
    dry_run: bool,
    setting_up: bool,
) -> tuple[Plan[T], TableState, TableState, int]:
    """The plan, the state before and after it, and the number of conflicts."""
    why = ""
    for conflicts in range(_ATTEMPTS):
        now = table.clock()
        state = _load(table, supplied, setting_up)
        if not dry_run:
            state.cache.read(lambda ledger: ledger.upgrade(), None)
        try:
            planned = plan(state, now)
        except MalformedStateError:
            if not _has_expired_since(state):
                raise
            why = "its snapshots expired while they were read"
            continue
        if planned.draft is None:
            return planned, state, planned.commits.state if planned.commits else state, conflicts
        change = planned.draft.change()
        try:
            if not dry_run or setting_up:
                state.home.store.check_writable()
            if not dry_run:
                state.home.store.commit(change, uuid.uuid4().hex)
            return planned, state, state.with_properties(change.applied_to(state.properties)), conflicts
        except Conflict as conflict:
            why = str(conflict)
            time.sleep(random.uniform(0, min(0.04 * 2**conflicts, 2)))
    raise UnavailableError(f"{_ATTEMPTS} commits in a row lost to other writers, or went unanswered ({why}).")


def _load(table: Table, supplied: Mapping[str, str] | None, setting_up: bool) -> TableState:
    """No older than what the ledger remembers. So whatever that has and this lacks was undone."""
    state = load_table_state(table, supplied, setting_up=setting_up)
    if not is_ahead_of(memory := state.cache.memory, state):
        return state
    later = load_table_state(table, supplied, setting_up=setting_up)
    if later.log.identity == state.log.identity:
        later.cache.memory = memory
    return later


def _count(after: TableState, planned: Plan[T]) -> bool:
    if not (
        after.cache.is_available and (planned.listed_as or (planned.draft and after.cache.memory.listing))
    ):
        return False
    if PartitionCounter(after, planned.commits).save(planned.listed_as, planned.documents):
        return True
    # Another saved first, and the next publish makes up for that. But a hold or a lower value must show now.
    if planned.draft:
        PartitionCounter(_load(after.table, None, False), None).save(planned.listed_as, {})
    return False


def _has_expired_since(state: TableState) -> bool:
    """Whether a file may be missing only because its snapshot expired after the load."""
    retention = state.log.retention()
    return retention is not None and not state.table.load().can_read(retention.oldest.id)
