"""One loaded version of a table with its state, as readers and publishers see it."""

from collections.abc import Mapping
from copy import copy

from airflow_watermark._lazy import lazy
from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.commits import Anchor, Position
from airflow_watermark.model.holds import Cause, HandRelease, Hold, Mark, Range, not_released, open_holds
from airflow_watermark.model.log import Log
from airflow_watermark.model.releases import Release, ReleaseHistory
from airflow_watermark.model.status import Watermark, watermark_at
from airflow_watermark.model.times import EARLIEST, is_ahead, iso, show_time
from airflow_watermark.store.cache import CommitCache
from airflow_watermark.store.fields import fitted_to_periods, period_of
from airflow_watermark.store.holds import (
    BACKFILLS,
    covering,
    gaps,
    read_by_hand,
    read_declarations,
    read_declared,
    read_holds,
)
from airflow_watermark.store.homes import LEDGER, Home, find_home, identified
from airflow_watermark.store.settings import Settings, parse_reader_settings, parse_settings
from airflow_watermark.store.state import (
    FINALIZED_THROUGH,
    Published,
    check_version,
    read_published,
    read_releases,
)
from airflow_watermark.store.table import Table


class TableState:
    """One that is only for ``reading`` parses no more settings than a sensor acts on."""

    def __init__(self, table: Table, log: Log, home: Home, *, reading: bool = False) -> None:
        self.table = table
        self.name = table.name
        self.log = log
        self.home = home
        self.properties = home.properties(log)
        check_version(self.properties)
        #: Settings to use beside or over the stored ones, as properties.
        self.supplied: Mapping[str, str] = {}
        self.cache = CommitCache(table.ledger, log, home.ledger_fault)
        self._reading = reading

    def supplying(self, supplied: Mapping[str, str]) -> "TableState":
        if supplied == self.supplied:
            return self
        state = copy(self)
        state.supplied = supplied
        vars(state).pop("settings", None)
        return state

    def with_properties(self, properties: Mapping[str, str]) -> "TableState":
        """As it would be with these stored instead."""
        state = TableState(self.table, self.log, self.home, reading=self._reading)
        state.properties, state.cache = properties, self.cache
        return state

    @lazy
    def settings(self) -> Settings:
        properties = {**self.properties, **self.supplied}
        if self._reading:
            return parse_reader_settings(properties)
        settings = parse_settings(properties)
        return fitted_to_periods(settings, period_of(self.log, settings, properties))

    @lazy
    def published(self) -> Published | None:
        return read_published(self.properties)

    @property
    def current(self) -> int | None:
        """The stored watermark, trusted or not."""
        return self.published.watermark if self.published else None

    @lazy
    def releases(self) -> list[Release]:
        return read_releases(self.properties)

    @lazy
    def stored_holds(self) -> list[Hold]:
        """The open ones, and those that ended last."""
        return read_holds(self.properties)

    @lazy
    def backfills(self) -> list[Hold]:
        return read_holds(self.properties, [BACKFILLS])

    @lazy
    def by_hand(self) -> list[HandRelease]:
        return read_by_hand(self.properties)

    @property
    def holds(self) -> list[Hold]:
        """All that are open: the stored ones, and those that follow from settings and declarations."""
        holds = [*self._before_valid_from(), *open_holds(self.stored_holds)]
        if self.settings.policy == "declared" and (current := self.current) is not None:
            missing = gaps(covering(read_declared(self.properties).intervals, current))
            holds += [Hold(gap, Cause.UNDECLARED) for gap in missing]
        return holds

    @property
    def holds_in_force(self) -> list[Hold]:
        """Without what has been released by hand for every consumer."""
        return list(not_released(self.holds, [each for each in self.by_hand if each.dag_id is None]))

    @property
    def needs_ledger(self) -> bool:
        """Whether a reader without it could release too much. A writer's watermark alone needs none."""
        return self.home.kind == LEDGER and (self.settings.is_set_up or bool(open_holds(self.stored_holds)))

    def history(self) -> ReleaseHistory:
        return ReleaseHistory(
            self.releases,
            [*self._before_valid_from(), *self.stored_holds],
            [each for each in self.by_hand if each.dag_id is None],
            read_declarations(self.properties) if self.settings.policy == "declared" else (),
        )

    def _before_valid_from(self) -> list[Hold]:
        start = self.settings.valid_from
        return [] if start is None else [Hold(Range(EARLIEST, start), Cause.VALID_FROM)]

    @property
    def last_marked(self) -> int:
        marks = [each.made for each in self.by_hand] + [
            each.made for each in read_declarations(self.properties)
        ]
        return max([0, *(mark.at for mark in marks), *((h.ended or h.began).at for h in self.stored_holds)])

    def mark(self, now: int) -> Mark:
        """Later than every stored one, whatever the clocks of those who made them said."""
        return Mark(max(now, self.last_marked + 1), self.log.head.position if self.log.head else None)

    def predates_backfill(self, position: Position) -> bool:
        """Whether a snapshot there lacks rows of a backfill that has ended."""
        return any(b.ended and b.ended.position and position < b.ended.position for b in self.backfills)

    @lazy
    def anchor(self) -> Anchor:
        """That of the head, which there must be."""
        return self.log.anchor()

    def check_not_future(self, now: int) -> None:
        """No publisher writes such a value, and it would release every hour up to it."""
        if self.published and is_ahead(self.published.watermark, now):
            raise MalformedStateError(
                f"{FINALIZED_THROUGH} is {iso(self.published.watermark)}, which is in the future. "
                "Reset the watermark."
            )

    def check_cache_read(self) -> None:
        """Where the ledger is the home, what it failed to give may have shown a rollback or an overwrite."""
        if self.home.kind == LEDGER and self.cache.fault:
            raise self.cache.fault

    @lazy
    def rollback(self) -> str | None:
        """Why the stored watermark cannot be trusted, if it cannot."""
        published = self.published
        if published is None:
            return None
        if published.snapshot_id is None:
            intact: bool | None = self.log.head is not None
        elif published.anchor is None or published.seen_rolled_back:
            intact = self.log.descends_from(published.snapshot_id, published.anchor)
        else:
            intact = self.cache.descends_from(published.anchor)
            if not intact:
                self.check_cache_read()
        if intact or (intact is None and not published.seen_rolled_back):
            return None
        return (
            f"the table was rolled back or replaced, and snapshot {published.snapshot_id}, on which "
            f"{show_time(published.watermark)} was published, is no longer in its history; "
            "restore the missing rows, then reset the watermark"
        )

    @property
    def was_replaced(self) -> bool:
        """Whether that is because the table was written anew, and not taken back to a past state."""
        anchor = self.published.anchor if self.published and self.rollback else None
        if anchor is None or anchor.table_uuid != self.log.identity or not (start := self.log.retention()):
            return False
        return start.began_empty and start.oldest.position > anchor.position

    @lazy
    def watermark(self) -> Watermark | None:
        """The stored watermark, if it can be trusted, with a snapshot that can still be read."""
        published, head = self.published, self.log.head
        if published is None or head is None or self.rollback:
            return None
        at = published.snapshot_id
        return watermark_at(published.watermark, at if at is not None and self.log.can_read(at) else head.id)

    @property
    def may_be_torn(self) -> bool:
        """Whether the ledger's state, which was read second, may be of a commit that this log lacks."""
        try:
            position = self.log.head.position if self.log.head else Position(0, 0)
            return self.home.kind == LEDGER and (
                self.rollback is not None or self.predates_backfill(position)
            )
        except MalformedStateError:
            return False


def load_table_state(
    table: Table,
    supplied: Mapping[str, str] | None = None,
    *,
    reading: bool = False,
    setting_up: bool = False,
) -> TableState:
    """``supplied`` only helps to find the home. Call it within ``table.faults()``."""
    log = table.load()
    home = find_home(table, log, supplied or {}, reading=reading, setting_up=setting_up)
    state = TableState(table, log, home, reading=reading)
    if state.may_be_torn and (later := identified(table, table.load())).identity == log.identity:
        return TableState(table, later, state.home, reading=reading)
    return state
