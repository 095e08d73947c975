"""Changes a table's settings, once they are known to work together and to fit its schema."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from airflow_watermark.commits.columns import Columns, find_columns
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import SummaryRequest
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.log import FieldType
from airflow_watermark.model.times import PLACEHOLDER_BEFORE, show_time
from airflow_watermark.policies.kafka.evidence import check_topics
from airflow_watermark.publish.changes import Draft, Plan, change_state
from airflow_watermark.store import tags
from airflow_watermark.store.homes import LEDGER, PAUSED, STORE, is_paused
from airflow_watermark.store.settings import (
    EVENT_TIME_COLUMN,
    KAFKA_KEYS,
    OPERATING_KEYS,
    PREFIX,
    SETTING_KEYS,
    as_properties,
    has_prefix,
    likely_setting,
)
from airflow_watermark.store.state import (
    FINALIZED_THROUGH,
    SUPPLIED,
    is_state_key,
    read_columns,
    read_supplied,
    write_value,
)
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState

#: The settings that say how a row's event time is read.
READING_KEYS = tuple(key for key in SETTING_KEYS if key.startswith("watermark.event-time-"))
#: A row's creation or ingestion is seldom when its event happened.
_NOT_EVENT_TIME = re.compile(r"creat|birth|ingest|load|insert|arriv|process|sync|expir", re.I)
#: The newest commits, among which one with rows is looked for to try a column on.
_TRIED = 20


@dataclass(frozen=True)
class Configured:
    table: str
    #: Each changed property's old and new value; None where it is not set.
    changes: Mapping[str, tuple[str | None, str | None]]
    #: The settings afterwards.
    settings: Mapping[str, str]
    #: None when no watermark is computed for this table.
    columns: Columns | None
    has_watermark: bool
    identity: str
    #: Nothing changes, and its sensors cannot do without the ledger.
    is_kept_in_ledger: bool


def configure(
    table: Table,
    settings: Mapping[str, object],
    remove: Sequence[str] | Callable[[TableState], Sequence[str]] = (),
    *,
    dry_run: bool = False,
    reason: str | None = None,
    check: Callable[[TableState], None] = lambda state: None,
) -> Configured:
    """Only the outcome is checked, so this also repairs a table whose settings cannot be read.

    A publish that was computed under the old settings has to start again. ``check`` may refuse the
    table as it is at each attempt.
    """

    def plan(state: TableState, now: int) -> Plan[Configured]:
        check(state)
        before = state.properties
        unwanted = remove(state) if callable(remove) else remove
        dropped = {key for asked in unwanted if (key := _removable(asked, before))}
        if both := sorted(dropped & given.keys()):
            raise ConfigurationError(f"{both[0]} is to be both set and removed. Choose one.")
        if state.home.kind == LEDGER:
            _check_in_ledger(state, given, dropped)
        after = {key: value for key, value in {**before, **given}.items() if key not in dropped}
        changed = state.with_properties(after)
        columns = _check(changed, leaving=EVENT_TIME_COLUMN in dropped)
        changes = {
            key: (before.get(key), after.get(key))
            for key in (*given, *sorted(dropped))
            if before.get(key) != after.get(key)
        }
        if columns and changes.keys() & READING_KEYS:
            _check_values(CommitReader(changed, columns, SummaryRequest(sources=False), now))
        if columns and changed.settings.follows_kafka and table.brokers and changes.keys() & KAFKA_KEYS:
            check_topics(CommitReader(changed, columns, SummaryRequest(sources=False), now), table.brokers)
        kept = {key: after[key] for key in SETTING_KEYS if key in after}
        result = Configured(
            table.name,
            changes,
            kept,
            columns,
            FINALIZED_THROUGH in after,
            state.log.identity,
            not changes and state.needs_ledger,
        )
        draft = Draft(state).drop(dropped).put(given)
        with suppress(MalformedStateError):  # What a person sets is no longer a publisher's.
            supplied = read_supplied(before)
            if (left := [key for key in supplied if key not in changes]) != supplied:
                draft.put(write_value(SUPPLIED, left))
        return Plan(result, draft if changes else None)

    with table.faults():
        given = as_properties(settings)
    return change_state(table, plan, given, dry_run=dry_run, setting_up=True, reason=reason).result


def left_out(wanted: Mapping[str, str]) -> Callable[[TableState], list[str]]:
    """What to remove for a table to have only these, its home, and what operators and publishers set."""

    def find(state: TableState) -> list[str]:
        kept = {*wanted, *OPERATING_KEYS, STORE, *read_supplied(state.properties)}
        keys = [key for key in SETTING_KEYS if key in state.properties and key not in kept]
        inherited = state.home.inherited(state.log) if keys and state.home.kind == LEDGER else {}
        for key in filter(inherited.__contains__, keys):
            raise _not_removable(key)
        return keys

    return find


def _check_in_ledger(state: TableState, given: Mapping[str, str], dropped: set[str]) -> None:
    if STORE in dropped or given.get(STORE, LEDGER).strip().lower() != LEDGER:
        raise ConfigurationError(
            "Its home is the ledger. Change that with airflow-watermark move TABLE --to table."
        )
    resumes = PAUSED in dropped or (PAUSED in given and not is_paused(given))
    if resumes and is_paused(state.home.inherited(state.log)):
        raise ConfigurationError(
            f"It is paused by the table's own property {PAUSED}, and nothing is written to the table while "
            "its home is the ledger. Have the table's owner remove that property."
        )
    for key in sorted(dropped - state.home.store.properties.keys()):
        raise _not_removable(key)


def _not_removable(key: str) -> ConfigurationError:
    return ConfigurationError(
        f"{key} is a property of the table, to which nothing is written while its home is the ledger. "
        "Give the setting a value here, or have the table's owner remove it."
    )


def _removable(asked: str, properties: Mapping[str, str]) -> str | None:
    """The property that ``asked`` names, however it is misspelt. None for a setting that is not set."""
    short = asked.strip().lower().removeprefix(PREFIX)
    usual = PREFIX + short.replace("_", "-")
    ours = [key for key in properties if has_prefix(key) or likely_setting(key)]
    key = next((key for key in (asked, PREFIX + asked, usual) if key in ours), None)
    if is_state_key(key or usual):
        raise ConfigurationError(f"{key or usual} is state, not a setting. Change it with a reset.")
    if key is None and usual not in SETTING_KEYS:
        near = get_close_matches(usual, [key for key in ours if not is_state_key(key)], n=1)
        fix = f"Did you mean {near[0]!r}?" if near else "Name one of its watermark.* properties."
        raise ConfigurationError(f"It has no setting {asked!r} to remove. {fix}")
    return key


def _check(state: TableState, *, leaving: bool) -> Columns | None:
    settings = state.settings
    tags.check_possible(state)
    if not settings.event_time_column:
        if leaving or not settings.is_computed:
            return None
        times = [
            repr(field.name)
            for field in state.log.fields()
            if field.type in (FieldType.TIMESTAMP, FieldType.INSTANT, FieldType.DATE)
            and not _NOT_EVENT_TIME.search(field.name)
        ]
        hint = f", such as {' or '.join(times[:5])}" if times else ""
        raise ConfigurationError(
            f"{EVENT_TIME_COLUMN} is not set. Set it to the column that holds each row's event time{hint}."
        )
    pinned: dict[str, int] = {}
    with suppress(MalformedStateError):  # A reset repairs that, and needs readable settings first.
        pinned = read_columns(state.properties)
    return find_columns(state.log, settings, pinned)


def _check_values(commits: CommitReader) -> None:
    """Any text or integer column passes the schema's checks. Only its values show whether it holds times."""
    assert commits.columns is not None
    time = commits.columns.time
    if not time.format and time.field.type not in (FieldType.TEXT, FieldType.INTEGER):
        return
    for entry in islice(commits, _TRIED):
        summary = commits.summary(entry)
        # A pattern that fits only some values, as %d-%m does in the first days of a month, is wrong too.
        if summary.unreadable and (time.format or not summary.spans):
            fix = "Correct the pattern." if time.format else "Or name a column that holds whole times."
            raise ConfigurationError(f"{summary.unreadable[0][1]} {fix}")
        highest = max((span.high for span in summary.spans), default=0)
        if 0 < highest < PLACEHOLDER_BEFORE:
            key = "format" if time.format else "unit"
            raise ConfigurationError(
                f"Read so, the newest rows of column {time.name!r} are from {show_time(highest)} at the "
                f"latest. Check watermark.event-time-{key}, and that the column holds whole times."
            )
        if highest:
            return
