"""Puts a decision of ``auto`` into one sentence."""

import math

from airflow_watermark.model.outlook import Outlook, PartitionOutlook, show_goal, show_share
from airflow_watermark.model.times import DAY, MINUTE, SECOND, show_duration, show_time, to_plain_datetime
from airflow_watermark.policies.auto.learner import WARM_UP, Learner, View
from airflow_watermark.policies.auto.partitions import LONGEST_WAIT
from airflow_watermark.policies.window.reasons import source_name
from airflow_watermark.store.settings import Settings

NO_ROWS = "warming up, as no commit has added rows with a usable event time (rewrites do not count)"
_RETIRE = " (if it has stopped for good, list it in watermark.retired-sources)"


def explain(learner: Learner, view: View, outlook: Outlook, settings: Settings) -> str:
    if unseen := learner.unseen_sources(settings):
        others = f", nor have {len(unseen) - 1} more" if len(unseen) > 1 else ""
        fix = "" if unseen[0] in settings.expected_sources else f" since it began to learn afresh{_RETIRE}"
        return f"warming up, as {source_name(unseen[0])} has not been seen{others}{fix}"
    clauses = []
    first = outlook.partitions[0] if outlook.partitions else None
    waiting = first is not None and first.end <= outlook.as_of
    # In a very long stall, the partition that is held is no longer tracked.
    if first and not (outlook.stalled and learner.published and first.start > learner.published):
        clauses.append(_completeness(first, outlook.as_of, learner.exact, settings))
    reached = learner.sources.frontier[view.progress.behind].min(initial=math.inf)
    if view.progress.behind and (outlook.stalled or (first and waiting and reached < first.end)):
        clauses.append(_behind(learner, view, outlook, settings))
    elif first and waiting and learner.rewritten_from() < first.end:
        clauses.append("a commit has just rewritten some of its data files")
    elif first and first.ready_at is not None:
        ready = _clock(first.ready_at - first.ready_at % -MINUTE, outlook.as_of, settings)
        goal = show_goal(outlook.reachable or outlook.goal)
        clauses.append(f"for a goal of {goal} it should be ready at about {ready}")
    if learner.warming_up:
        delay, left = show_duration(int(learner.rule.delay)), show_duration(int(WARM_UP - learner.watched))
        clauses.append(f"it is still learning (for about {left} more), so it waits {delay} to be safe")
    if outlook.reachable is not None:
        clauses.append(
            f"the goal of {show_goal(outlook.goal)} cannot be met, as too many rows come over "
            f"{show_duration(LONGEST_WAIT)} late, but {show_goal(outlook.reachable)} can"
        )
    return "; ".join(clauses) or "no partition is open"


def _completeness(partition: PartitionOutlook, now: int, exact: bool, settings: Settings) -> str:
    start, end = (
        to_plain_datetime(time).astimezone(settings.timezone) for time in (partition.start, partition.end)
    )
    name = f"{start:%Y-%m-%d}" if settings.granularity == DAY else f"{start:%H:%M}-{end:%H:%M}"
    if settings.granularity < DAY and abs(now - partition.end) > DAY / 2:
        name = f"{start:%Y-%m-%d} {name}"
    if start.utcoffset():
        name += f" {start:%Z}"
    if partition.expected == 0:
        return f"{name} has no rows, as is usual"
    if partition.completeness is None or partition.end > now:
        return f"{name} has {'' if exact else 'at most '}{_rows(partition.rows)} so far"
    counts = "" if exact else ", by counts that are upper bounds"
    return f"{name} is about {show_share(partition.completeness)} complete{counts}"


def _behind(learner: Learner, view: View, outlook: Outlook, settings: Settings) -> str:
    sources, index = learner.sources, view.progress.behind[0]
    name, highest, heard = sources.names[index], int(sources.frontier[index]), int(sources.heard[index])
    who = "the table" if name is None else source_name(name)
    since = _clock(highest, outlook.as_of, settings)
    if heard == learner.committed_at and learner.looked_at - heard < learner.step:
        clause = f"{who} is behind, and has only reached {since}"
    elif (due := float(view.progress.due[index])) >= 1:
        about = _rows(int(round(due, 1 - int(math.log10(due)))))
        sends, sent = ("gets", "had") if name is None else ("sends", "sent")
        clause = f"{who} usually {sends} {about} by now and has {sent} none since {since}"
    else:
        clause = f"{who} has no rows after {since}"
    if others := sum(1 for other in view.progress.behind[1:] if other):
        clause += f" ({others} more {'is' if others == 1 else 'are'} behind)"
    if name is not None and outlook.as_of - heard > DAY:
        clause += _RETIRE
    return clause + (", so the time of release is unknown" if outlook.stalled else "")


def _rows(count: int) -> str:
    return f"{count:,} row{'' if count == 1 else 's'}"


def _clock(time: int, now: int, settings: Settings) -> str:
    """The time of day, with the date unless that is obvious."""
    if abs(now - time) > DAY / 2:
        return show_time(time - time % MINUTE)
    moment = to_plain_datetime(time - time % SECOND).astimezone(settings.timezone)
    return f"{moment:%H:%M %Z}" if moment.utcoffset() else f"{moment:%H:%M}"
