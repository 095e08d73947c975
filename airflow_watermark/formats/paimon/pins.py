"""Narrows a watermark that has passed a target to the first such snapshot, or to the period's tag."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from itertools import takewhile

from airflow_watermark.exceptions import ConfigurationError, WatermarkError
from airflow_watermark.formats.paimon.metadata import Snapshot
from airflow_watermark.formats.paimon.schema import PaimonSchema
from airflow_watermark.formats.paimon.timeline import NEAR, RowClock, Timeline
from airflow_watermark.formats.storage.arrow import parse_span
from airflow_watermark.model import times
from airflow_watermark.model.times import DAY, HOUR, MINUTE, show_duration, show_time

#: How many tags, from the period's own on, are tried for one that holds all of the period.
MAX_TAGS = 8
_ZONE = "sink.watermark-time-zone"
_FORMATS = {
    "with_dashes": ("%Y-%m-%d", "%Y-%m-%d %H"),
    "without_dashes": ("%Y%m%d", "%Y%m%d %H"),
    "without_dashes_and_spaces": ("%Y%m%d", "%Y%m%d%H"),
}


@dataclass(frozen=True, slots=True)
class Pin:
    """With no carrier, the reason says what to keep waiting for."""

    reason: str
    carrier: Snapshot | None = None
    snapshot_id: int = 0
    tag: str | None = None


@dataclass(frozen=True, slots=True)
class TagPeriods:
    """A tag is named for the start of its period, on the clock of ``zone``."""

    length: int
    pattern: str
    zone: tzinfo
    delay: int

    def closing(self, stored: int) -> str:
        """The tag of the first period that ends at or past a time, given as watermarks are stored."""
        last = stored + times.offset_at(stored, self.zone) - 1
        return times.to_plain_datetime(last - last % self.length).strftime(self.pattern)

    def among(self, names: Iterable[str]) -> list[str]:
        """The names that are periods' tags, oldest first. Every pattern sorts as its times do."""
        return sorted(name for name in names if self._start(name) is not None)

    def _start(self, name: str) -> int | None:
        try:
            start = datetime.strptime(name, self.pattern).replace(tzinfo=UTC)
        except ValueError:
            return None
        return times.to_millis(start) if start.strftime(self.pattern) == name else None


def tag_periods(schema: PaimonSchema) -> TagPeriods:
    mode = schema.option("tag.automatic-creation", "none")
    if mode != "watermark":
        raise ConfigurationError(
            f"its tag.automatic-creation is {mode!r}, so no tag marks a complete period. Set it to "
            "'watermark' on the table itself, as a writer's hints cannot be seen, or do not wait for a tag."
        )
    length, pattern = _period(schema)
    zone = times.parse_zone(schema.options.get(_ZONE, "UTC"), what=_ZONE)
    delay = parse_span(schema.option("tag.creation-delay", "0"), "tag.creation-delay")
    return TagPeriods(length, pattern, zone, delay)


def _period(schema: PaimonSchema) -> tuple[int, str]:
    if duration := schema.option(key := "tag.creation-period-duration"):
        length = parse_span(duration, key)
        if length < MINUTE or length % MINUTE:
            raise ConfigurationError(f"its {key} is {duration!r}. Tags need a whole number of minutes.")
        return length, "%Y%m%d%H%M"
    style = schema.option("tag.period-formatter", "with_dashes")
    if style not in _FORMATS:
        raise ConfigurationError(f"its tag.period-formatter is {style!r}. Use one of {', '.join(_FORMATS)}.")
    daily, hourly = _FORMATS[style]
    # Two-hour tags ignore the formatter.
    periods = {"daily": (DAY, daily), "hourly": (HOUR, hourly), "two-hours": (2 * HOUR, "%Y-%m-%d %H")}
    period = schema.option("tag.creation-period", "daily")
    if period not in periods:
        raise ConfigurationError(f"its tag.creation-period is {period!r}. Use one of {', '.join(periods)}.")
    return periods[period]


def first_snapshot(timeline: Timeline, clock: RowClock, head: Snapshot, newest: int, target: int) -> Pin:
    """A binary search, as only a rollback lowers a watermark. Expired snapshots count as too early."""

    def carries(snapshot_id: int) -> bool:
        snapshot = timeline.table.snapshot(snapshot_id)
        return snapshot is not None and clock.passes(timeline.carrier(snapshot), target)

    def readable(snapshot_id: int) -> Pin | None:
        snapshot = timeline.table.snapshot(snapshot_id)
        if snapshot is None or not clock.passes((found := timeline.find(snapshot)).carrier, target):
            return None
        return Pin(
            f"snapshot {snapshot_id} is the first past {show_time(target)}", found.carrier, snapshot_id
        )

    first = bisect_left(range(newest + 1), True, lo=1, key=carries)
    if fall := next((s for s in _rollbacks(timeline, head, first) if not clock.passes(s, target)), None):
        first = bisect_left(range(newest + 1), True, lo=min(fall.id, newest + 1), key=carries)
    if 1 < first <= newest and timeline.table.snapshot(first - 1) is None:
        raise WatermarkError(
            f"the first snapshot past {show_time(target)} cannot be told: snapshot {first} is already past "
            "it, and those before have expired. Raise snapshot.time-retained, use tags, or do without the "
            "first snapshot."
        )
    # Outwards in doubling steps: a later overwrite or backlog must not change the answer or use up reads.
    low = high = first
    while high < newest and readable(high) is None:
        low, high = high + 1, min(2 * high - first + 1, newest)
    first = bisect_left(range(high), True, lo=low, key=lambda i: readable(i) is not None)
    pin = readable(first) if first <= newest else None
    return pin or Pin(f"snapshot {newest} was rolled back or expired while it was being read")


def period_tag(timeline: Timeline, clock: RowClock, periods: TagPeriods, head: Snapshot, target: int) -> Pin:
    """The period's tag or, where Paimon skipped that or it lacks rows, the next one."""
    table, wanted = timeline.table, periods.closing(clock.stored(target))

    def is_undone(tag: Snapshot) -> bool:
        return any((s.watermark or 0) < (tag.watermark or 0) for s in _rollbacks(timeline, head, tag.id))

    own = table.tag(wanted)
    undone = own is not None and is_undone(own)
    if own and not undone and clock.passes((found := timeline.find(own)).carrier, target):
        return Pin(f"tag {wanted!r} is past {show_time(target)}", found.carrier, own.id, wanted)

    names = periods.among(table.tag_names())
    later = [name for name in names if name > wanted]
    if own is None and (not later or wanted in names):
        delay = f", {show_duration(periods.delay)} after its period ends" if periods.delay else ""
        return Pin(f"the watermark has passed the target, but Paimon has yet to create tag {wanted!r}{delay}")
    if own is None:
        why = f"the watermark jumped past tag {wanted!r}, which Paimon therefore skipped"
    elif undone:
        why = f"a rollback has undone tag {wanted!r}"
    elif clock.passes(timeline.carrier(own), target):
        why = f"tag {wanted!r} cannot be shown to have been compacted, and reading it could miss rows"
    else:
        why = f"tag {wanted!r} was made before the watermark reached {show_time(target)}"

    previous = own
    for name in later[:MAX_TAGS]:
        if (tag := table.tag(name)) is None or is_undone(tag):
            continue
        # Retention deletes the oldest tags, so an older one that remains shows that this one was skipped.
        if (
            previous is None
            and names[0] > wanted
            and not _is_first_past(timeline, clock, tag, target + periods.delay)
        ):
            raise WatermarkError(
                f"tag {wanted!r} has expired or was never created: the oldest is {name!r}. "
                "Raise tag.num-retained-max or tag.default-time-retained, or do not wait for a tag."
            )
        carrier = timeline.find(tag).carrier
        if carrier is None and previous and not is_undone(previous) and timeline.has_compacted(previous, tag):
            carrier = timeline.carrier(previous)
        if clock.passes(carrier, target):
            return Pin(f"{why}; tag {name!r} is the next that holds the whole period", carrier, tag.id, name)
        previous = tag
    if len(later) > MAX_TAGS:
        raise WatermarkError(
            f"{why}, and none of the next {MAX_TAGS} tags holds the whole period. "
            "Compact the table more often, or do not wait for a tag."
        )
    return Pin(f"{why}, so the next tag is awaited")


def _rollbacks(timeline: Timeline, head: Snapshot, since: int) -> Iterator[Snapshot]:
    """Newest first. ``rollback_to_as_latest`` always leaves a tag, which spares other tables a long walk."""
    table = timeline.table
    snapshots = (
        table.back_from(head) if head.id - since > NEAR and table.tag_names() else table.recent(head, NEAR)
    )
    return filter(table.is_rollback, takewhile(lambda snapshot: snapshot.id > since, snapshots))


def _is_first_past(timeline: Timeline, clock: RowClock, snapshot: Snapshot, time: int) -> bool:
    if snapshot.id == 1:
        return True
    before = timeline.table.snapshot(snapshot.id - 1)
    # Paimon compares the inclusive watermark with the period's end, so it tags 1 ms later than we release.
    return before is not None and not clock.passes(timeline.carrier(before), time + 1)
