"""Puts a decision of ``auto`` into one sentence."""

import math

from airflow_watermark.model.holds import IS_A_HOLE, Range
from airflow_watermark.model.outlook import Hole, Outlook, PartitionOutlook, show_goal, show_share
from airflow_watermark.model.times import (
    DAY,
    MINUTE,
    SECOND,
    show_duration,
    show_time,
    to_plain_datetime,
)
from airflow_watermark.policies.auto.arrays import NEVER
from airflow_watermark.policies.auto.learner import WARM_UP, Learner, StreamState
from airflow_watermark.policies.auto.partitions import LONGEST_WAIT
from airflow_watermark.policies.window.reasons import show_source
from airflow_watermark.store.settings import Settings

NO_ROWS = "warming up, as no commit has added rows with a usable event time"
_RETIRE = " (if it has stopped for good, list it in watermark.retired-sources)"


def explain(
    learner: Learner, stream: StreamState, outlook: Outlook, given_up: list[Hole], settings: Settings
) -> str:
    now = outlook.as_of
    if unseen := learner.unseen_sources(settings):
        others = f", nor have {len(unseen) - 1} more" if len(unseen) > 1 else ""
        fix = "" if unseen[0] in settings.expected_sources else f" since it began to learn afresh{_RETIRE}"
        return f"{show_source(unseen[0])} has not been seen{others}{fix}"
    clauses = []
    if given_up:
        patience = show_duration(settings.patience)
        clauses.append(f"{_short(given_up, now, settings)}, and is released as none came in {patience}")
    if outlook.holes:
        clauses.append(
            f"{_short(outlook.holes, now, settings)}, {_held_until(outlook.holes[0], now, settings)}"
        )
    holes = {time for hole in outlook.holes for time in (hole.start, hole.end - 1)}
    first = next((each for each in outlook.partitions if not holes & {each.start, each.end - 1}), None)
    waiting = first is not None and first.end <= now
    # In a very long stall, the partition that is held is no longer tracked.
    if first and not (outlook.stalled and NEVER < learner.bounds[-1] < first.start):
        clauses.append(_completeness(first, now, learner.exact, settings))
    reached = learner.sources.frontier[stream.clock.behind].min(initial=math.inf)
    if stream.clock.behind and (outlook.stalled or (first and waiting and reached < first.end)):
        clauses.append(_behind(learner, stream, outlook, settings))
    elif first and waiting and learner.rewritten_from() < first.end:
        clauses.append("a commit has just rewritten some of its data files")
    elif first and waiting and stream.clock.time < first.end and not first.rows:
        clauses.append("it waits for the next rows, as they may begin an hour early")
    elif first and first.ready_at is not None:
        goal = show_goal(outlook.reachable or outlook.goal)
        clauses.append(
            f"for a goal of {goal} it should be ready at about {_minute(first.ready_at, now, settings)}"
        )
    if learner.warming_up:
        delay, left = (
            show_duration(int(learner.goals.delay[-1])),
            show_duration(int(WARM_UP - learner.watched)),
        )
        clauses.append(f"it is still learning (for about {left} more), so it waits {delay} to be safe")
    if outlook.reachable is not None:
        clauses.append(
            f"the goal of {show_goal(outlook.goal)} cannot be met, as too many rows come over "
            f"{show_duration(LONGEST_WAIT)} late, but {show_goal(outlook.reachable)} can"
        )
    return "; ".join(clauses) or "no partition is open"


def note(hole: Hole, now: int, *, given_up: bool) -> str:
    """For the hold, which keeps it until the table's home is next written."""
    span, counts = Range(hole.start, hole.end), f"{_rows(hole.rows)} where {hole.usual:,} are usual"
    if given_up:
        return f"{span} had only {counts}, and no more came"
    return f"{span} {IS_A_HOLE}: at {show_time(now - now % MINUTE)} it had {counts}"


def _short(holes: list[Hole], now: int, settings: Settings) -> str:
    hole, others = (
        holes[0],
        f" (as {'is' if len(holes) == 2 else 'are'} {len(holes) - 1} more)" * (len(holes) > 1),
    )
    so_far = " by now" * (hole.end > now)
    name = _name(hole.start, hole.end, now, settings)
    return f"{name} {IS_A_HOLE}{others}: it has {_rows(hole.rows)} where {hole.usual:,} are usual{so_far}"


def _held_until(hole: Hole, now: int, settings: Settings) -> str:
    if hole.until is None:
        return "and is held for as long as the stream is stopped or only trickles"
    return f"and is held until it has stopped filling, or at least until {_minute(hole.until, now, settings)}"


def _name(start: int, end: int, now: int, settings: Settings) -> str:
    first, last = (to_plain_datetime(time).astimezone(settings.timezone) for time in (start, end))
    name = f"{first:%Y-%m-%d}" if settings.granularity == DAY else f"{first:%H:%M}-{last:%H:%M}"
    if settings.granularity < DAY and abs(now - end) > DAY / 2:
        name = f"{first:%Y-%m-%d} {name}"
    return f"{name} {first:%Z}" if first.utcoffset() else name


def _completeness(partition: PartitionOutlook, now: int, exact: bool, settings: Settings) -> str:
    name = _name(partition.start, partition.end, now, settings)
    if partition.expected == 0:
        return f"{name} has no rows, as is usual"
    if partition.completeness is None or partition.end > now:
        return f"{name} has {'' if exact else 'at most '}{_rows(partition.rows)} so far"
    counts = "" if exact else ", by counts that are upper bounds"
    return f"{name} is about {show_share(partition.completeness)} complete{counts}"


def _behind(learner: Learner, stream: StreamState, outlook: Outlook, settings: Settings) -> str:
    sources, index = learner.sources, stream.clock.behind[0]
    name, highest, heard = sources.names[index], int(sources.frontier[index]), int(sources.heard[index])
    who = "the table" if name is None else show_source(name)
    since = _clock(highest, outlook.as_of, settings)
    if heard == learner.committed_at and stream.at - heard < learner.step:
        clause = f"{who} is behind, and has only reached {since}"
    elif (due := float(stream.clock.due[index])) >= 1:
        about = _rows(int(round(due, 1 - int(math.log10(due)))))
        sends, sent = ("gets", "had") if name is None else ("sends", "sent")
        clause = f"{who} usually {sends} {about} by now and has {sent} none since {since}"
    else:
        clause = f"{who} has no rows after {since}"
    if others := sum(1 for other in stream.clock.behind[1:] if other):
        clause += f" ({others} more {'is' if others == 1 else 'are'} behind)"
    if name is not None and outlook.as_of - heard > DAY:
        clause += _RETIRE
    return clause + (", so the time of release is unknown" if outlook.stalled else "")


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def _minute(time: int, now: int, settings: Settings) -> str:
    return _clock(time - time % -MINUTE, now, settings)


def _clock(time: int, now: int, settings: Settings) -> str:
    """The time of day, with the date unless that is obvious."""
    if abs(now - time) > DAY / 2:
        return show_time(time - time % MINUTE)
    moment = to_plain_datetime(time - time % SECOND).astimezone(settings.timezone)
    return f"{moment:%H:%M %Z}" if moment.utcoffset() else f"{moment:%H:%M}"
