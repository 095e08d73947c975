"""Chooses the event-time column. A wrong choice releases early, so any real doubt leaves it open."""

from collections.abc import Mapping, Sequence
from statistics import fmean, median_low
from typing import NamedTuple

from airflow_watermark.model.times import MINUTE, SECOND
from airflow_watermark.tools.onboarding.candidates import NameHint, TimeCandidate, Trend


class EventTimeChoice(NamedTuple):
    #: None when it is left open.
    event: TimeCandidate | None
    reason: str
    #: The columns that may tell when rows were ingested, best first.
    arrivals: Sequence[TimeCandidate] = ()


def choose_event_time(
    candidates: Sequence[TimeCandidate], unreadable: Mapping[str, str], named: Sequence[str]
) -> EventTimeChoice:
    """``unreadable`` columns look like times but cannot be read; ``named`` ones are named as event times."""
    related = [each for each in candidates if each.trend is not Trend.UNRELATED]
    created = [each for each in related if any(_is_creation(each, other) for other in related)]
    live = [each for each in related if each.trend is Trend.FOLLOWS and each not in created]
    if not live:
        return EventTimeChoice(None, "no column is known to follow the commits")
    # A time of change may be later than the period that its row belongs to.
    if any(not (each.period or each.may_be_ingestion or each.hint is NameHint.CHANGE) for each in live):
        live = [each for each in live if not each.period]

    # Ingestion comes after the event, and an earlier column can only hold a watermark back.
    first = [each for each in live if not any(_precedes(other, each) for other in live)] or live
    event = min(
        first, key=lambda c: (c.hint is NameHint.INGESTION, c.period, -c.hint, -c.filled, -c.typical_lag)
    )
    others = [each for each in live if each is not event]
    for other in others:
        if _is_rival(other, event):
            return EventTimeChoice(None, f"both {event.name} and {other.name} could be the event time")
    if event.hint is not NameHint.EVENT:
        doubts = [each.name for each in related if each not in (*live, *created) and _may_hide(each, event)]
        for name in (*doubts, *unreadable, *(named if event.may_be_ingestion else ())):
            return EventTimeChoice(
                None, f"{event.name} follows the commits, but the event time may be {name}"
            )
    if event.is_load_time:
        return EventTimeChoice(
            None,
            f"{event.name} seems to be the time of loading, which would release an hour before its late "
            "events have come",
        )

    reason = f"it {event.describe()}"
    later = [each for each in others if _precedes(event, each)]
    if later:
        reason += f", and comes before {later[0].name}"
    if created:
        reason += f"; {created[0].name} stays old when a row changes"
    arrivals = [
        each
        for each in others
        if each.is_in_order and not each.period and (each in later or each.hint is NameHint.INGESTION)
    ]
    return EventTimeChoice(event, reason, sorted(arrivals, key=lambda each: each.typical_lag))


def _precedes(one: TimeCandidate, other: TimeCandidate) -> bool:
    """By more than rounding to seconds explains. Some devices' clocks may be ahead."""
    leads = one.leads(other)
    before, after = fmean(lead > SECOND for lead in leads), fmean(lead < -SECOND for lead in leads)
    return before > 0.002 and before > 2 * after


def _is_creation(one: TimeCandidate, other: TimeCandidate) -> bool:
    """Whether it is the same as the other in new rows, and far older in changed ones."""
    if one is other or other.period or other.trend is not Trend.FOLLOWS or other.hint is NameHint.INGESTION:
        return False
    # A period overlaps every time within it, so its values cannot show that the two are the same.
    if one.period and one.hint is not NameHint.CREATION:
        return False
    leads = one.leads(other)
    if fmean(lead > MINUTE for lead in leads) < 0.01 or fmean(lead < -SECOND for lead in leads) > 0.01:
        return False
    # A prompt event beside its ingestion looks much the same, so the names must agree.
    if one.hint is NameHint.CREATION and other.hint >= NameHint.CHANGE:
        return True
    same = fmean(abs(lead) < SECOND for lead in leads) >= 0.1
    return same and one.hint is not NameHint.EVENT and (other.hint > one.hint or not other.is_in_order)


def _is_rival(other: TimeCandidate, event: TimeCandidate) -> bool:
    leads = sorted(map(abs, event.leads(other)))
    if other.hint is NameHint.INGESTION or leads[len(leads) * 99 // 100] <= SECOND or other.period:
        return False
    if other.hint > event.hint:
        return other.hint is NameHint.EVENT or leads[len(leads) * 9 // 10] > MINUTE
    if not _precedes(event, other):
        return other.hint == event.hint
    return other.hint == event.hint and not other.is_in_order and median_low(leads) > MINUTE


def _may_hide(other: TimeCandidate, event: TimeCandidate) -> bool:
    """Whether a column that could not be chosen may be the real event time all the same."""
    if other.trend is Trend.FOLLOWS:
        return False
    if other.trend is Trend.MIXED:
        return (
            event.may_be_ingestion
            and event.hint is not NameHint.CHANGE
            and other.hint is not NameHint.CREATION
        )
    leads = other.leads(event)
    is_local_copy = not other.period and max(leads) - min(leads) <= SECOND
    return event.hint is NameHint.INGESTION or not (
        is_local_copy or (other.period and not event.may_be_ingestion)
    )
