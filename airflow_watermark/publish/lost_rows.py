"""Holds the partitions from which a rollback took rows, when it left the watermark standing.

The writer carries on from its own offsets, so newer rows would soon seem to show that they are complete.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, takewhile

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import SummaryRequest
from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.abilities import UndoLog
from airflow_watermark.model.commits import CommitKey, Kind, Span, Summary
from airflow_watermark.model.holds import Cause, Hold, Mark, Range, open_holds
from airflow_watermark.model.releases import Basis
from airflow_watermark.model.times import EARLIEST, MINUTE, PLACEHOLDER_BEFORE

#: The newest commits, among which the rows are looked for again.
_SEARCHED = 500


def lost_row_holds(commits: CommitReader, *, find_new: bool) -> list[Hold]:
    """Those that must be open. Each one's figures are the rows that were lost, and their extremes."""
    known = [h for h in commits.state.stored_holds if h.cause == Cause.ROLLBACK and not h.inherited]
    seen = {(hold.range, hold.began) for hold in known}
    new = [hold for hold in _found(commits) if (hold.range, hold.began) not in seen] if find_new else []
    return [hold for hold in (*open_holds(known), *new) if not _is_loaded_again(commits, hold)]


def _found(commits: CommitReader) -> Iterator[Hold]:
    state = commits.state
    boundaries, released = state.settings.boundaries, state.current or PLACEHOLDER_BEFORE
    # Whoever reset the watermark has seen to the rollbacks before that.
    reset_at = max((r.published_at for r in state.releases if r.basis is Basis.RESET), default=EARLIEST)
    lost: dict[Range, list[tuple[CommitKey, Span]]] = {}
    undone = {each.key.position for each in commits.undone_since(state.cache.memory.through)}
    for key, summary in _undone(commits):
        undone.add(key.position)
        for span in summary.spans if key.position.committed_at > reset_at else ():
            if span.high >= released:
                held = Range(max(boundaries.floor(span.low), released), boundaries.after(span.high))
                lost.setdefault(held, []).append((key, span))
    # Whoever released a range by hand while those commits stood did not know that its rows would go.
    unaware = [each.made.at + 1 for each in state.by_hand if each.made.position in undone]
    for held, parts in sorted(lost.items()):
        positions, spans = [key.position for key, _ in parts], [span for _, span in parts]
        figures = (sum(s.rows for s in spans), min(s.low for s in spans), max(s.high for s in spans))
        note = f"a rollback removed {figures[0]:,} rows of {held}"
        began = Mark(max([max(positions).committed_at, *unaware]), min(positions))
        yield Hold(held, Cause.ROLLBACK, note, began, figures=figures)


def _undone(commits: CommitReader) -> Iterator[tuple[CommitKey, Summary]]:
    """The commits that were undone since the watermark's, as the ledger or the table's log remembers them."""
    state = commits.state
    cached = {c.key: c.summary for c in commits.undone_since(state.cache.memory.through) if c.summary}
    yield from ((key, commits.without_backfill(summary, key)) for key, summary in cached.items())
    anchor = state.published.anchor if state.published else None
    for entry in state.log.undone(anchor) if anchor and isinstance(state.log, UndoLog) else ():
        if entry.key not in cached:
            try:
                yield entry.key, commits.summary(entry)
            except MalformedStateError:  # Its files are gone, so it may have had rows for any open partition.
                yield entry.key, Summary((Span(None, state.current or 0, entry.committed_at, 1),))


def _is_loaded_again(commits: CommitReader, hold: Hold) -> bool:
    """By a backfill, or by as many new rows, from as early and from no later."""
    loads = [b.range for b in commits.state.backfills if b.ended and b.ended.at > hold.began.at]
    if hold.range.is_within(loads):
        return True
    rows, low, high = hold.figures
    cut, since = high - high % MINUTE + MINUTE, hold.began
    request = SummaryRequest(cuts=(hold.range.start, cut), sources=commits.request.sources)
    later = takewhile(lambda e: since.precedes(e.position) or e.position == since.position, commits)
    again: list[Span] = []
    for entry in islice(later, _SEARCHED) if commits.columns else ():
        with suppress(MalformedStateError):
            if commits.kind(entry) in (Kind.APPEND, Kind.UPSERT):
                spans = commits.summary(entry, request).spans
                again += [span for span in spans if min(low, hold.range.start) <= span.low < cut]
    return sum(span.rows for span in again) >= rows and min(span.low for span in again) <= low
