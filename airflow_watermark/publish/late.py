"""Finds the rows that were committed below the watermark then in force."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_watermark._clock import now_millis
from airflow_watermark.commits.columns import find_columns
from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import SummaryRequest
from airflow_watermark.exceptions import ConfigurationError, VacuumedError
from airflow_watermark.model.commits import UNLISTED, Anchor, Entry, Kind, Position, Span
from airflow_watermark.model.holds import Range
from airflow_watermark.model.releases import WRITER, Basis, Release, ReleaseHistory
from airflow_watermark.model.results import LateCursor, LatePartition, LateReport, is_date
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import EARLIEST, PLACEHOLDER_BEFORE, parse_instant, show_time, to_datetime
from airflow_watermark.store.state import MAX_RELEASES, read_columns
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState, load_table_state


def find_late(table: Table, *, since: str | None = None, until: str | None = None) -> LateReport:
    """Late rows in the commits after the cursor or date ``since``, up to the cursor ``until`` or now."""
    with table.faults():
        state = load_table_state(table)
        if state.settings.policy == WRITER:
            raise ConfigurationError(
                f"Its watermark is read from the {state.settings.read_from}, which keeps no record of when "
                "each partition was released. Late rows are known only for published watermarks."
            )
        columns = find_columns(state.log, state.settings, read_columns(state.properties))
        began = EARLIEST
        if since and is_date(since):
            began, since = _past_instant(since, state), None
        first, last = (LateCursor.parse(text) if text else None for text in (since, until))
        head, identity, releases = state.log.head, state.log.identity, state.releases
        if head is None:
            return LateReport(table.name, [], since)
        gaps = []
        if first and first.table_uuid != identity:
            first = None
            gaps.append("the cursor is from another table of this name, so the report starts afresh")
        if last is None or last.table_uuid != identity:
            last = LateCursor(identity, head.id, head.position, releases[-1].watermark if releases else None)
        if (
            first
            and first.position > last.position
            and first.position.committed_at >= last.position.committed_at
            and (first.position.sequence or not state.log.descends_from(first.snapshot_id, None))
        ):
            # A rollback took the cursor's snapshot away; going back would repeat arrivals.
            last = replace(first, watermark=last.watermark)

        commits = CommitReader(state, columns, SummaryRequest(sources=False), now_millis())
        order = _Order(commits, first, last)
        unchecked = [p for p in _unchecked(commits, order, first, last) if commits.time_of(p[0]) >= began]
        commits.read_each(unchecked)
        found, vacuumed = _Found(state, order.history), []
        for entry, request in unchecked:
            try:
                found.add(commits, entry, request, order.position(entry))
            except VacuumedError:
                vacuumed.append(entry.committed_at)
        gaps += _gaps(commits, first or _cursor_before(commits, began))
        if vacuumed:
            gaps.append(
                f"the files of some commits between {show_time(min(vacuumed))} and "
                f"{show_time(max(vacuumed))} were vacuumed before they were checked"
            )
        gaps += [f"some rows have no readable event time ({problem})" for problem in found.unreadable[:1]]
        zone = state.settings.boundaries.zone
        return LateReport(table.name, found.partitions(), str(last), "; ".join(gaps) or None, zone)


def _past_instant(text: str, state: TableState) -> int:
    if (instant := parse_instant(text, state.settings.timezone, what="since")) > now_millis():
        raise ConfigurationError(f"since {quote(text)} is in the future. Give a date that has passed.")
    return instant


def _cursor_before(commits: CommitReader, time: int) -> LateCursor | None:
    """On the newest commit before that time, if one is retained. What expired before it is no gap."""
    earlier = (entry for entry in commits if commits.time_of(entry) < time) if time > EARLIEST else ()
    return next((LateCursor(commits.state.log.identity, e.id, e.position, None) for e in earlier), None)


class _Found:
    """Late rows by partition. Those with placeholder or ignored times make one line."""

    def __init__(self, state: TableState, history: ReleaseHistory) -> None:
        self._settings, self._history = state.settings, history
        self._late, self._changed = Counter[int | None](), Counter[int | None]()
        self._ancient: list[Span] = []
        self.unreadable: list[str] = []

    def add(self, commits: CommitReader, entry: Entry, request: SummaryRequest, position: Position) -> None:
        (low, high), summary = request.cuts, commits.summary(entry, request)
        # An upsert's rows may replace ones that were there in time.
        kind, boundaries = commits.kind(entry), self._settings.boundaries
        counts = self._late if kind is Kind.APPEND else self._changed
        self.unreadable += (problem for _, problem in summary.unreadable)
        for span in filter(None, (*summary.spans, summary.ignored)):
            if not low <= span.low < high:
                continue
            if span is summary.ignored or span.high < PLACEHOLDER_BEFORE:
                self._ancient.append(span)
                counts[None] += span.rows
            else:
                partition = Range(boundaries.floor(span.low), boundaries.after(span.low))
                if self._history.is_late(partition, position, kind):
                    counts[partition.start] += span.rows

    def partitions(self) -> list[LatePartition]:
        boundaries, late, changed = self._settings.boundaries, self._late, self._changed
        lines = [(start, boundaries.after(start), start) for start in (late | changed) if start is not None]
        if self._ancient:
            low, high = min(span.low for span in self._ancient), max(span.high for span in self._ancient)
            lines.append((boundaries.floor(low), boundaries.after(high), None))  # type: ignore[arg-type]
        return [
            LatePartition(to_datetime(start), to_datetime(end), late[key], changed[key], ignored=key is None)
            for start, end, key in sorted(lines, key=lambda line: line[0])
            if start >= (self._settings.valid_from or EARLIEST)  # Earlier ones were never released.
        ]


def _unchecked(
    commits: CommitReader, order: "_Order", first: LateCursor | None, last: LateCursor
) -> Iterator[tuple[Entry, SummaryRequest]]:
    """Each commit, with the event times that are late in it and not yet reported as the need's cuts."""
    state = commits.state
    # After a rollback, Paimon gives the positions that the cursor had passed to new commits.
    anchor = Anchor(first.snapshot_id, first.position, None, first.table_uuid) if first else None
    undone = anchor is not None and state.log.descends_from(anchor.snapshot_id, anchor) is False
    first, last, history = first and order.place(first), order.place(last), order.history
    before, now = (replace(history, releases=_known_to(cursor, history.releases)) for cursor in (first, last))
    for entry in commits if now.releases or now.by_hand else ():
        position = order.position(entry)
        if position > last.position:
            continue
        covered = first is not None and position <= first.position
        if first and undone and position.committed_at > first.position.committed_at:
            covered = False
        low, high = before.late_before(position) if covered else None, now.late_before(position)
        if (covered and low == high) or (high is None and position.sequence):
            return
        if high is not None:
            yield entry, SummaryRequest(high, (EARLIEST if low is None else low, high), sources=False)


class _Order:
    """Where commits, cursors and releases lie among each other."""

    def __init__(self, commits: CommitReader, first: LateCursor | None, last: LateCursor) -> None:
        state = commits.state
        # An unlisted commit has a later one's time, so a cursor that was made on it knows better.
        self._of_unlisted = {cursor.snapshot_id: cursor.position for cursor in (last, first) if cursor}
        # Iceberg's format 1 orders commits by their writers' clocks. Here each comes after its ancestors.
        self._redated: dict[int, Position] = {}
        moved: dict[Position, Position] = {}
        if not last.position.sequence:
            entries = list(commits)[::-1]
            position = _last_expired(state, entries, first)
            for entry in entries:
                position = max(entry.position, Position(0, position.committed_at + 1))
                self._redated[entry.id] = position
                moved.setdefault(entry.position, position)
        releases = [r._replace(position=moved.get(r.position, r.position)) for r in state.releases]
        self.history = replace(state.history(), releases=releases)

    def position(self, entry: Entry) -> Position:
        known = self._of_unlisted if entry.key.mark == UNLISTED else self._redated
        return known.get(entry.id, entry.position)

    def place(self, cursor: LateCursor) -> LateCursor:
        return replace(cursor, position=self._redated.get(cursor.snapshot_id, cursor.position))


def _last_expired(state: TableState, entries: Sequence[Entry], since: LateCursor | None) -> Position:
    """The latest position that is known of any expired ancestor. ``entries`` are oldest first."""
    retained, expired = {entry.position for entry in entries}, [Position(0, EARLIEST)]
    for release in () if state.rollback else reversed(state.releases):
        expired += [] if release.position in retained else [release.position]
        if release.basis is Basis.RESET:
            break  # Earlier ones may have been rolled back.
    if since and since.snapshot_id == entries[0].parent:
        expired.append(since.position)
    return max(expired)


def _known_to(cursor: LateCursor | None, releases: Sequence[Release]) -> Sequence[Release]:
    if cursor is None or cursor.watermark is None:
        return []
    earlier = [release for release in releases if release.position <= cursor.position]
    ends = [n + 1 for n, release in enumerate(earlier) if release.watermark == cursor.watermark]
    return earlier[: ends[-1]] if ends else earlier


def _gaps(commits: CommitReader, since: LateCursor | None) -> Iterator[str]:
    if not (releases := commits.state.releases):
        return
    oldest = releases[0]
    if len(releases) >= MAX_RELEASES and (since is None or since.position < oldest.position):
        yield (
            f"only the last {MAX_RELEASES} releases are on record, so commits up to "
            f"{show_time(oldest.position.committed_at)} were not checked"
        )
    start = max(since.position, oldest.position) if since else oldest.position
    # Otherwise a format 1 commit with an earlier date may only have had a wrong clock.
    was_undone = since is not None and commits.state.log.can_read(since.snapshot_id)
    for root in commits:
        # Format v1 has no sequence numbers, and pyiceberg's expiry erases parent ids.
        joined = start.sequence > 0 and root.position.sequence == start.sequence + 1
        reached = root.position <= start if start.sequence or was_undone else root.position == start
        if joined or reached or (since is not None and root.parent == since.snapshot_id):
            return
    if (known := commits.start()) and known.truncated:
        yield (
            f"snapshots between {show_time(start.committed_at)} and {show_time(known.oldest.committed_at)} "
            "expired before they were checked"
        )
