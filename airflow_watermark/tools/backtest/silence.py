"""Sources that have stopped sending. Their missing rows are in no score, so a backtest has to say so."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from statistics import median_low

from airflow_watermark.model.text import quote
from airflow_watermark.model.times import HOUR, MINUTE, show_duration, show_time
from airflow_watermark.tools.backtest.trace import Trace

_MOST_NAMED = 5
#: A source is silent after this many of its usual gaps between commits.
_USUAL_GAPS = 3


def silence_note(trace: Trace) -> str | None:
    clauses = list(_silent_sources(trace))
    if not clauses:
        return None
    more = f"; and {len(clauses) - _MOST_NAMED:,} more sources" if len(clauses) > _MOST_NAMED else ""
    return (
        f"At the last commit, {'; '.join(clauses[:_MOST_NAMED])}{more}. Rows that have yet to land are not "
        "counted as late, so settings that release without them look better than they are. Run this again "
        "once they have landed, or add a source that has ended to watermark.retired-sources."
    )


def _silent_sources(trace: Trace) -> Iterator[str]:
    """A clause for each, the longest silence first."""
    settings, end = trace.settings, trace.times[-1]
    sent: defaultdict[str, list[int]] = defaultdict(list)
    for time, landing in zip(trace.times, trace.landings, strict=True):
        for name in landing.by_source.sources if landing.by_source else ():
            sent[name].append(time)
    for name, last_seen in trace.remembered.items():
        sent.setdefault(name, [last_seen])
    for name in sorted(settings.expected_sources - settings.retired_sources - sent.keys()):
        yield f"the expected source {quote(name)} had sent nothing"
    for name, times in sorted(sent.items(), key=lambda item: item[1][-1]):
        usual = median_low([later - earlier for earlier, later in pairwise(times)] or [0])
        silence = end - times[-1]
        if name not in settings.retired_sources and silence > max(
            _USUAL_GAPS * usual, min(settings.granularity, HOUR)
        ):
            yield (
                f"source {quote(name)} had been silent for {show_duration(silence)}, "
                f"since {show_time(times[-1] - times[-1] % MINUTE)}"
            )
