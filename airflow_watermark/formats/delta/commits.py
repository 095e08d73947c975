"""What each commit's actions amount to, and a table's newest version."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.formats.delta.actions import FileAction, LogLine, MetadataAction, ProtocolAction
from airflow_watermark.formats.delta.directory import CleanedUpError, LogDirectory, LogListing, commit_name
from airflow_watermark.model.commits import CommitKey, Entry, Kind, Position

#: Each of these gives the table new contents that owe nothing to the old.
_REPLACEMENTS = ("REPLACE TABLE", "CREATE OR REPLACE TABLE", "CLONE")
_WRITERS_OWN_NOTES = {"operation", "engineInfo", "clientVersion", "txnId", "isolationLevel"}
#: How many commits pass from one version to the next, so that a poller's memory is bounded.
_KEPT_COMMITS = 100


class DeltaCommit(NamedTuple):
    entry: Entry
    kind: Kind
    #: Whether the table had no rows but this commit's.
    from_nothing: bool = False


@dataclass(slots=True)
class TableVersion:
    listing: LogListing
    #: That of the listing's last file. A table that is made again has another, or lacks the file.
    fingerprint: object
    metadata: MetadataAction
    protocol: ProtocolAction
    #: Every id that the table was seen to have.
    ids: set[str]
    #: Those that have been read. Always with the head.
    commits: dict[int, DeltaCommit]
    #: Every commit after this one is known to build on the one before it.
    unbroken_from: int


def newest_version(directory: LogDirectory, known: TableVersion | None) -> TableVersion | None:
    """None without a table. From a version that is ``known``, it costs only the commits since."""
    if known and known.fingerprint and directory.probe(known.listing)[0] == known.fingerprint:
        listing = directory.listing_from(known.listing.head)
        if listing and listing.has_head_commit:
            return _read_version(directory, listing, known)
    listing = directory.listing()
    return _read_version(directory, listing, None) if listing else None


def _read_version(directory: LogDirectory, listing: LogListing, known: TableVersion | None) -> TableVersion:
    head, checkpoint = listing.head, listing.checkpoints[0].version if listing.checkpoints else -1
    # Taken before the commits are read, so that a change in between shows at the next poll.
    fingerprint = known.fingerprint if known and known.listing.head == head else directory.probe(listing)[0]
    commits: dict[int, DeltaCommit] = {}
    defining: list[LogLine] = []
    if listing.has_head_commit:
        versions = range(head, known.listing.head if known else min(checkpoint, head - 1), -1)
        for commit, lines in read_commits(directory, versions):
            commits[commit.entry.id] = commit
            defining += (line for line in lines if line.meta_data or line.protocol)
    else:
        key = CommitKey(Position(head, directory.modified_at(listing.last_file)), head)
        commits[head] = DeltaCommit(Entry(key, head - 1), Kind.NONE)

    unbroken_from = head
    while listing.has_head_commit and unbroken_from in commits:
        if commits[unbroken_from].entry.parent != unbroken_from - 1:
            break
        unbroken_from -= 1
    if known:
        defining.append(LogLine(meta_data=known.metadata, protocol=known.protocol))
        commits = known.commits | commits
        unbroken_from = known.unbroken_from if unbroken_from == known.listing.head else unbroken_from
    elif checkpoint >= 0:
        for lines in directory.definition(checkpoint, listing):
            defining += (line for line in lines if line.meta_data or line.protocol)
    metadata = [line.meta_data for line in defining if line.meta_data]
    protocol = next((line.protocol for line in defining if line.protocol), None)
    if not metadata or protocol is None:
        raise directory.damaged(commit_name(0), "is damaged (it lacks the table's metadata or protocol)")
    kept = {version: commit for version, commit in commits.items() if version > head - _KEPT_COMMITS}
    ids = {each.id for each in metadata}
    return TableVersion(listing, fingerprint, metadata[0], protocol, ids, kept, unbroken_from)


def read_commits(
    directory: LogDirectory, versions: Sequence[int]
) -> Iterator[tuple[DeltaCommit, list[LogLine]]]:
    for version, lines in zip(versions, directory.commit_lines(versions), strict=True):
        yield _commit_of(directory, version, lines), lines


def new_files(lines: list[LogLine]) -> list[FileAction]:
    """A file that is removed and added again has only been given another deletion vector."""
    removed = {line.remove.path for line in lines if line.remove}
    return [line.add for line in lines if line.add and line.add.data_change and line.add.path not in removed]


def _commit_of(directory: LogDirectory, version: int, lines: list[LogLine]) -> DeltaCommit:
    info = next((line.commit_info for line in lines if line.commit_info), {})
    operation, given = str(info.get("operation")), info.get("operationParameters")
    parameters = given if isinstance(given, dict) else {}
    # The file's own time, which Delta goes by, changes when the table is copied.
    time = _number(info.get("inCommitTimestamp")) or _number(info.get("timestamp"))
    key = CommitKey(Position(version, time or directory.modified_at(commit_name(version))), version)
    notes = {k: v for k, v in info.items() if isinstance(v, str) and k not in _WRITERS_OWN_NOTES}
    if operation == "RESTORE":
        restored = _number(parameters.get("version"))
        if restored is None or restored >= version:
            restored = _restored_version(directory, version, lines)
        return DeltaCommit(Entry(key, restored, notes), Kind.NONE)

    added = [] if operation == "OPTIMIZE" else new_files(lines)
    from_nothing = version == 0 or (
        operation.startswith(_REPLACEMENTS) and not _is_partial(directory, version, lines, parameters)
    )
    removes = operation != "OPTIMIZE" and any(line.remove and line.remove.data_change for line in lines)
    if not added:
        kind = Kind.DELETE if removes and not from_nothing else Kind.NONE
    elif (removes and not from_nothing) or any(file.deletion_vector for file in added):
        kind = Kind.REWRITE
    else:
        kind = Kind.APPEND
    return DeltaCommit(Entry(key, None if from_nothing else version - 1, notes), kind, from_nothing)


def _restored_version(directory: LogDirectory, version: int, lines: list[LogLine]) -> int | None:
    """The newest one that had the same files. Spark logs the timestamp without its zone."""
    differing = _changed_files(lines)
    earlier = directory.commit_lines(range(version - 1, (directory.oldest() or 0) - 1, -1))
    with suppress(CleanedUpError):
        while differing and (undone := next(earlier, None)):
            differing ^= _changed_files(undone)
            version -= 1
    return None if differing or not version else version - 1


def _changed_files(lines: list[LogLine]) -> set[tuple[object, ...]]:
    files = [file for line in lines if (file := line.add or line.remove)]
    if not any(line.remove for line in lines):
        files = [file for file in files if file.data_change]  # The others only got new statistics.
    return {(f.path, *map((f.deletion_vector or {}).get, ("pathOrInlineDv", "offset"))) for f in files}


def _is_partial(
    directory: LogDirectory, version: int, lines: list[LogLine], parameters: dict[str, Any]
) -> bool:
    """Spark's ``saveAsTable`` is logged as a replacement even when it overwrites only some partitions.

    Only recent releases flag that, so otherwise the files that it left decide.
    """
    flags = ("isV1SaveAsTableOverwrite", "isDynamicPartitionOverwrite")
    if all(str(parameters.get(flag)).lower() == "true" for flag in flags):
        return True
    added = {line.add.path for line in lines if line.add}
    if added and not any(line.meta_data for line in lines):  # A true replacement defines the table anew.
        with suppress(CleanedUpError, MalformedStateError):  # Taking it for one can only hold.
            return any(file.path not in added for file in directory.live_files(version))
    return False


def _number(value: object) -> int | None:
    """Writers give numbers in ``commitInfo`` with or without quotes."""
    return int(value) if isinstance(value, int | str) and str(value).isdecimal() else None
