"""Finds the rows that were committed below the watermark then in force."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow.compute as pc
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table
from pyiceberg.table.snapshots import Snapshot

from airflow_watermark.core import state
from airflow_watermark.core.boundaries import Boundaries
from airflow_watermark.core.evidence import Position
from airflow_watermark.core.late import Cursor, LatePartition, LateReport
from airflow_watermark.core.tables import check_table_name
from airflow_watermark.core.times import MINUTE, show_time, to_datetime
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.iceberg.columns import TimeColumn, find_columns
from airflow_watermark.iceberg.evidence import added_files, bounds_of, timed_rows
from airflow_watermark.iceberg.faults import translated
from airflow_watermark.iceberg.lineage import figure, position_of
from airflow_watermark.iceberg.scan import scan
from airflow_watermark.iceberg.view import TableView


def find_late(
    catalog: Catalog, table: str, *, since: str | None = None, until: str | None = None
) -> LateReport:
    """Late rows in the commits after the cursor ``since``, up to the cursor ``until`` or the newest."""
    name = check_table_name(table)
    with translated(name, catalog.properties):
        loaded = catalog.load_table(name)
        view = TableView(loaded.metadata)
        if view.settings.read_from:
            raise ConfigurationError(
                f"Its watermark is read from the {view.settings.read_from}, which keeps no record of when "
                "each partition was released. Late rows are known only for published watermarks."
            )
        column = find_columns(loaded.metadata, view.settings, state.read_columns(view.properties)).time
        first, last = (Cursor.parse(text) if text else None for text in (since, until))
        head, uuid = view.lineage.head, str(loaded.metadata.table_uuid)
        if head is None:
            return LateReport(name, [], since)
        gaps = []
        if first and first.table_uuid != uuid:
            first = None
            gaps.append("the cursor is from another table of this name, so the report starts afresh")
        if last is None or last.table_uuid != uuid:
            last = Cursor(uuid, head.snapshot_id, position_of(head))
        if first and first.position > last.position:
            last = first  # A rollback took the cursor's snapshot away; going back would repeat arrivals.

        releases = state.read_releases(view.properties)
        late, changed = Counter[int](), Counter[int]()
        for snapshot, rewrite in view.lineage.with_rows() if releases else ():
            position = position_of(snapshot)
            if first and position <= first.position:
                break
            watermark = in_force(releases, position)
            if watermark is not None and position <= last.position:
                # An upsert's rows may replace ones that were there in time.
                counts = changed if rewrite or figure(snapshot, "added-delete-files") else late
                for start, rows in _rows_below(loaded, snapshot, column, watermark, view.settings.boundaries):
                    counts[start] += rows
        gaps += _gaps(view, releases, first)

    valid_from, boundaries = view.settings.valid_from, view.settings.boundaries
    partitions = [
        LatePartition(to_datetime(start), to_datetime(boundaries.after(start)), late[start], changed[start])
        for start in sorted(late | changed)
        if valid_from is None or start >= valid_from  # Earlier ones were never released.
    ]
    return LateReport(name, partitions, str(last), "; ".join(gaps) or None)


def in_force(releases: Sequence[state.Release], position: Position) -> int | None:
    """The watermark that a commit's rows are measured against: the last one computed without them."""
    return next((release.watermark for release in reversed(releases) if release.position < position), None)


def _rows_below(
    table: Table, snapshot: Snapshot, column: TimeColumn, watermark: int, boundaries: Boundaries
) -> Iterator[tuple[int, int]]:
    """``(partition start, rows)`` pairs. Only files that reach below the watermark are opened."""
    for file in added_files(table, snapshot):
        bounds = bounds_of(file, column)
        if timed_rows(file, column) == 0 or (bounds and bounds[0] >= watermark):
            continue
        for (values,) in scan(table, file, [column]):
            millis = column.to_millis(values)
            below = millis.filter(pc.less(millis, watermark))
            # Boundaries fall on whole minutes, so only distinct minutes need the calendar.
            minutes = pc.floor(pc.divide(below.cast("float64"), MINUTE))
            for entry in pc.value_counts(minutes).to_pylist():
                yield boundaries.floor(int(entry["values"]) * MINUTE), entry["counts"]


def _gaps(view: TableView, releases: Sequence[state.Release], since: Cursor | None) -> Iterator[str]:
    if not releases:
        return
    lineage, oldest = view.lineage, releases[0]
    if len(releases) >= state.MAX_RELEASES and (since is None or since.position < oldest.position):
        yield (
            f"only the last {state.MAX_RELEASES} releases are on record, so commits up to "
            f"{show_time(oldest.position.committed_at)} were not checked"
        )
    start = max(since.position, oldest.position) if since else oldest.position
    root = lineage.ancestors[-1]
    # Format v1 has no sequence numbers, and pyiceberg's expiry erases parent ids.
    joined = position_of(root).sequence == start.sequence + 1
    joined |= since is not None and root.parent_snapshot_id == since.snapshot_id
    if lineage.truncated and position_of(root) > start and not joined:
        yield (
            f"snapshots between {show_time(start.committed_at)} and {show_time(root.timestamp_ms)} expired "
            "before they were checked"
        )
