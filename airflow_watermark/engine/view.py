"""One loaded version of a table with its state, as readers and publishers see it."""

from collections.abc import Mapping
from copy import copy

from airflow_watermark._lazy import lazy
from airflow_watermark.core.model.evidence import Position
from airflow_watermark.core.model.ranges import Backfill
from airflow_watermark.core.model.status import Watermark, watermark_at
from airflow_watermark.core.model.times import iso, show_time
from airflow_watermark.core.rules.clocks import is_ahead
from airflow_watermark.core.rules.periods import fitted_to_periods
from airflow_watermark.core.stored import state
from airflow_watermark.core.stored.ranges import read_backfills
from airflow_watermark.core.stored.settings import Settings, parse_reader_settings, parse_settings
from airflow_watermark.engine.fields import period_of
from airflow_watermark.engine.homes import LEDGER, Home, find_home, identified
from airflow_watermark.engine.ports import Log
from airflow_watermark.engine.recall import Recall
from airflow_watermark.engine.table import Table
from airflow_watermark.exceptions import MalformedStateError


class View:
    """One that is only for ``reading`` parses no more settings than a sensor acts on."""

    def __init__(self, table: Table, log: Log, home: Home, *, reading: bool = False) -> None:
        self.table = table
        self.name = table.name
        self.log = log
        self.home = home
        self.properties = home.properties(log)
        state.check_version(self.properties)
        #: Settings to use beside or over the stored ones, as properties.
        self.supplied: Mapping[str, str] = {}
        self.recall = Recall(table.ledger, log, home.ledger_fault)
        self._reading = reading

    def supplying(self, supplied: Mapping[str, str]) -> "View":
        if supplied == self.supplied:
            return self
        view = copy(self)
        view.supplied = supplied
        vars(view).pop("settings", None)
        return view

    def with_properties(self, properties: Mapping[str, str]) -> "View":
        """As it would be with these stored instead."""
        view = View(self.table, self.log, self.home, reading=self._reading)
        view.properties = properties
        return view

    @lazy
    def settings(self) -> Settings:
        properties = {**self.properties, **self.supplied}
        if self._reading:
            return parse_reader_settings(properties)
        settings = parse_settings(properties)
        return fitted_to_periods(settings, period_of(self.log, settings, properties))

    @lazy
    def published(self) -> state.Published | None:
        return state.read_published(self.properties)

    @lazy
    def releases(self) -> list[state.Release]:
        return state.read_releases(self.properties)

    @lazy
    def backfills(self) -> list[Backfill]:
        """The open ones, and those that ended last."""
        return read_backfills(self.properties)

    def predates_backfill(self, position: Position) -> bool:
        """Whether a snapshot there lacks rows of a backfill that has ended."""
        return any(b.ended and b.ended.position and position < b.ended.position for b in self.backfills)

    @lazy
    def anchor(self) -> state.Anchor:
        """That of the head, which there must be."""
        return self.log.anchor()

    def check_not_future(self, now: int) -> None:
        """No publisher writes such a value, and it would release every hour up to it."""
        if self.published and is_ahead(self.published.watermark, now):
            raise MalformedStateError(
                f"{state.FINALIZED_THROUGH} is {iso(self.published.watermark)}, which is in the future. "
                "Reset the watermark."
            )

    def check_recalled(self) -> None:
        """Where the ledger is the home, what it failed to give may have shown a rollback or an overwrite."""
        if self.home.kind == LEDGER and self.recall.fault:
            raise self.recall.fault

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
            intact = self.recall.descends_from(published.anchor)
            self.check_recalled()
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


def open_view(table: Table, supplied: Mapping[str, str] | None = None, *, reading: bool = False) -> View:
    """``supplied`` only helps to find the home. Call it within ``table.faults()``."""
    log = table.load()
    view = View(table, log, find_home(table, log, supplied or {}, reading=reading), reading=reading)
    if view.may_be_torn and (later := identified(table, table.load())).identity == log.identity:
        return View(table, later, view.home, reading=reading)
    return view
