"""A backtest's conclusion, and what its figures leave out."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from statistics import median_low

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.commits import Kind
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import DAY, HOUR, MINUTE, show_duration, show_time
from airflow_watermark.store.settings import parse_settings
from airflow_watermark.store.state import read_sources
from airflow_watermark.tools.backtest.comparison import AUTO_TOLERANCE, FEWEST_PARTITIONS, Comparison
from airflow_watermark.tools.backtest.recording import Recording

NO_HISTORY = "The history is too short: no retained commit added rows."
_MOST_NAMED = 5
#: A source is silent after this many of its usual gaps between commits.
_USUAL_GAPS = 3


def conclusion(found: Comparison) -> str:
    if found.split is None:
        if (count := len(found.partitions)) >= FEWEST_PARTITIONS:
            return "The history is too short: its earlier or its later part has no rows that can be scored."
        needed = show_duration((FEWEST_PARTITIONS + 4) * found.recording.state.settings.granularity)
        return (
            f"The history is too short: it shows {count} whole partitions, and a verdict needs "
            f"{FEWEST_PARTITIONS}. Keep snapshots for at least {needed}, and set no shorter --last."
        )
    if not (chosen := found.chosen):
        fix = "Try a source column, lower" if not found.recording.state.settings.source_column else "Lower"
        return f"No recommendation: no policy kept to the goal. {fix} the goal, or reprocess late partitions."
    later = chosen.later or chosen.whole
    held = f"; {later.unreleased:,} of {later.partitions:,} partitions were still held at the end"
    return (
        f"Recommended: {chosen.name}. After {show_time(found.partitions.starts[found.split])}, "
        f"{later.late_rows:,} of {later.rows:,} rows were late ({show_share(later.late)}), the worst "
        f"partition was {show_share(later.worst)} short, and the mean wait was {show_wait(later.mean_wait)}"
        f"{held if later.unreleased else ''}."
    )


def notes(found: Comparison) -> Iterator[str]:
    landings, settings = found.recording.landings, found.recording.state.settings
    if silent := list(_silent_sources(found.recording)):
        more = f"; and {len(silent) - _MOST_NAMED:,} more sources" if len(silent) > _MOST_NAMED else ""
        yield (
            f"At the last commit, {'; '.join(silent[:_MOST_NAMED])}{more}. Rows that have yet to land are "
            "not counted as late, so settings that release without them look better than they are. Run this "
            "again once they have landed, or add a source that has ended to watermark.retired-sources."
        )
    if future := sum(each.summary.future.rows for each in landings if each.summary and each.summary.future):
        yield (
            f"{future:,} rows were dated over five minutes after their commit, and are left out. If that is "
            "not expected, check watermark.event-time-timezone and watermark.event-time-unit."
        )
    if rewrites := sum(each.kind is Kind.REWRITE for each in landings):
        yield (
            f"{rewrites:,} of {len(landings):,} commits rewrote data files. Their new rows cannot be told "
            "from old ones and are not counted: more rows may have been late."
        )
    if upserts := sum(each.kind is Kind.UPSERT for each in landings):
        yield f"{upserts:,} commits were upserts. An update of a released row counts as a late row."
    if older := found.partitions.older_rows:
        yield f"{older:,} rows belong to partitions that began before the history, and are not scored."
    if not settings.is_computed:
        yield "These settings have no effect while watermark.mode or watermark.read-from is as it is now."
    if settings.policy == "counts":
        yield "The table is proved by counts, which is not replayed. Any rule here is only an estimate."
    if settings.policy == "kafka":
        yield "policy=kafka is not replayed, as Kafka's past offsets are not known."
    elif settings.follows_kafka:
        yield "Kafka's proof is not replayed. With it, a stall of the writer holds, and waits may be shorter."
    if not found.goal.late:
        yield "auto was not tried, as no estimate can promise every row. Ask for 99.99%, or prove by counts."
    if found.split and landings[-1].time - landings[0].time < 7 * DAY:
        yield (
            "The history is under a week long, so it may hold no stall, restart or weekend, and auto errs "
            "towards waiting while it learns."
        )
    yield from _about_choice(found)


def _about_choice(found: Comparison) -> Iterator[str]:
    chosen, goal = found.chosen, found.goal
    if found.split and found.auto and not found.auto.passes:
        yield "auto is not recommended, as it missed the goal or held too many partitions on this history."
    if chosen is None or chosen.later is None:
        return
    if goal.late and chosen.later.rows * goal.late < 1:
        yield f"The later part has only {chosen.later.rows:,} rows: too few to check so strict a goal."
    if not goal.met_by(chosen.whole):
        yield (
            "auto is a little over the goal. It aims at the goal, with no margin, and is allowed "
            f"{AUTO_TOLERANCE:g} times its late rows. For a margin, ask for a higher completeness."
        )
    if parse_settings(chosen.properties or {}).idle_timeout:
        yield "An idle timeout cannot tell a quiet spell from an outage, so a long outage is released."
    for other in (found.current, found.fixed):
        if other and other.passes and other.later and other.later.mean_wait < chosen.later.mean_wait:
            yield f"On this history, {other.name} waits less. It may release early in a new kind of stall."


def _silent_sources(recording: Recording) -> Iterator[str]:
    """Their missing rows are in no score. A clause for each, the longest silence first."""
    state, end = recording.state, recording.landings[-1].time
    settings, sent = state.settings, defaultdict[str, list[int]](list)
    for time, _, _, summary, _ in recording.landings:
        for name in {*summary.timeless, *(span.source for span in summary.spans)} if summary else ():
            if name is not None:
                sent[name].append(time)
    # The publisher may have seen some before the history.
    with suppress(MalformedStateError):
        stored = read_sources(state.properties)
        if stored and settings.source_column == parse_settings(state.properties).source_column:
            for name, source in stored.memory.sources.items() if settings.source_column else ():
                sent.setdefault(name, [source.last_seen])
    for name in sorted(settings.expected_sources - settings.retired_sources - sent.keys()):
        yield f"the expected source {quote(name)} had sent nothing"
    for name, times in sorted(sent.items(), key=lambda item: (item[1][-1], item[0])):
        usual = median_low([later - earlier for earlier, later in pairwise(times)] or [0])
        longest = max(_USUAL_GAPS * usual, min(settings.granularity, HOUR))
        if name not in settings.retired_sources and (silence := end - times[-1]) > longest:
            yield (
                f"source {quote(name)} had been silent for {show_duration(silence)}, "
                f"since {show_time(times[-1] - times[-1] % MINUTE)}"
            )


def show_share(share: float) -> str:
    """Two significant digits at least, and no exponent."""
    digits = next((n for n in range(1, 9) if share * 10 ** (n + 2) >= 10), 9)
    return f"{share:.{digits}%}" if share else "0%"


def show_wait(millis: float) -> str:
    return f"{millis / 60_000:,.1f} min"
