"""The files in a table's ``_delta_log``."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from airflow_watermark._decoders import json_decoder
from airflow_watermark.exceptions import MalformedStateError, UnavailableError, WatermarkError
from airflow_watermark.formats.delta.actions import FileAction, LogLine, json_lines, parquet_lines
from airflow_watermark.formats.storage.base import Storage

LOG = "_delta_log"

_COMMIT = re.compile(r"(\d{20})\.json")
#: In one file, in numbered parts, or named by a UUID.
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\.(?:\d{10}\.(\d{10})\.|[0-9a-fA-F-]{36}\.)?(?:parquet|json)")
_FILE_COLUMNS = [f"add.{name}" for name in ("path", "size", "partitionValues", "stats", "deletionVector")]


class CleanedUpError(UnavailableError):
    """A log file was deleted by the table's own clean-up after it had been listed."""


class Checkpoint(NamedTuple):
    version: int
    first_file: str
    #: 0 unless it is in numbered parts.
    parts: int = 0

    def files(self) -> Iterable[str]:
        """Also those that are missing."""
        numbered = (_part_name(self.version, part, self.parts) for part in range(1, self.parts + 1))
        return numbered if self.parts else [self.first_file]


_NO_CHECKPOINT = Checkpoint(-1, "")


class LogListing(NamedTuple):
    head: int
    #: The head's commit, unless only its checkpoint is left.
    last_file: str
    #: Newest first.
    checkpoints: list[Checkpoint]

    @property
    def has_head_commit(self) -> bool:
        return self.last_file == commit_name(self.head)


class _LastCheckpoint(msgspec.Struct):
    version: int


def commit_name(version: int) -> str:
    return f"{version:020}.json"


def _part_name(version: int, part: int, parts: int) -> str:
    return f"{version:020}.checkpoint.{part:010}.{parts:010}.parquet"


class LogDirectory:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self._oldest: int | None = None

    def listing(self) -> LogListing | None:
        """None without a table. ``_last_checkpoint`` only shortens it, and may be wrong."""
        try:
            hint = json_decoder(_LastCheckpoint).decode(self.storage.read(f"{LOG}/_last_checkpoint") or b"")
        except (msgspec.DecodeError, ValueError, RecursionError):
            return self.listing_from(0)
        found = self.listing_from(hint.version)
        return found if found and found.checkpoints else self.listing_from(0)

    def listing_from(self, version: int) -> LogListing | None:
        head, found = -1, set[Checkpoint]()
        for name in self.storage.numbered(LOG, f"{version:020}"):
            if match := _COMMIT.fullmatch(name):
                head = int(match[1])
            elif match := _CHECKPOINT.fullmatch(name):
                at, parts = int(match[1]), int(match[2] or 0)
                found.add(Checkpoint(at, _part_name(at, 1, parts) if parts else name, parts))
        checkpoints = sorted(found, reverse=True)
        if checkpoints and checkpoints[0].version > head:
            return LogListing(checkpoints[0].version, checkpoints[0].first_file, checkpoints)
        return LogListing(head, commit_name(head), checkpoints) if head >= 0 else None

    def oldest(self) -> int | None:
        """The first commit that clean-up has left."""
        if self._oldest is None:
            commits = filter(_COMMIT.fullmatch, self.storage.numbered(LOG))
            self._oldest = next((int(name[:20]) for name in commits), None)
        return self._oldest

    def exists(self) -> bool:
        return any(self.storage.numbered(LOG))

    def probe(self, listing: LogListing) -> tuple[object, bool]:
        """The fingerprint of the listing's last file, and whether a commit follows it. One request."""
        own, following = self.storage.fingerprints(LOG, listing.last_file, commit_name(listing.head + 1))
        return own, following is not None

    def modified_at(self, name: str) -> int:
        if (time := self.storage.modified_at(f"{LOG}/{name}")) is None:
            raise self._missing(name)
        return time

    def commit_lines(self, versions: Sequence[int]) -> Iterator[list[LogLine]]:
        contents = self.storage.read_all(f"{LOG}/{commit_name(version)}" for version in versions)
        for version, content in zip(versions, contents, strict=True):
            yield self._parse(commit_name(version), content)

    def definition(self, version: int, listing: LogListing) -> Iterator[list[LogLine]]:
        """Newest first, the commits and the checkpoint that have that version's metadata and protocol."""
        return self._replay(version, self._definition_in, listing)

    def live_files(self, version: int, columns: Sequence[str] = ()) -> list[FileAction]:
        """Of statistics that are kept as a struct, only those of these columns are read."""
        parts = [f"{part}.{name}" for part in ("minValues", "maxValues", "nullCount") for name in columns]
        wanted = [*_FILE_COLUMNS, *(f"add.stats_parsed.{part}" for part in ("numRecords", *parts))]
        found: dict[str, FileAction | None] = {}
        for lines in self._replay(version, partial(self._files_in, wanted)):
            # A commit that gives a file another deletion vector both removes and adds it.
            for file in filter(None, (line.add for line in lines)):
                found.setdefault(file.path, file)
            for file in filter(None, (line.remove for line in lines)):
                found.setdefault(file.path, None)
        return list(filter(None, found.values()))

    def known_paths(self, version: int) -> Iterator[str]:
        """Those of the live files, and of removed ones that the log still remembers."""
        for lines in self._replay(version, partial(self._files_in, ["add.path", "remove.path"])):
            yield from (file.path for line in lines if (file := line.add or line.remove))

    def damaged(self, name: str, fault: str) -> MalformedStateError:
        return MalformedStateError(
            f"The log file {self.storage.location}/{LOG}/{name} {fault}. Restore it; "
            "the watermark holds for as long as it is needed."
        )

    def _replay(
        self, version: int, read: Callable[[Checkpoint], list[LogLine]], listing: LogListing | None = None
    ) -> Iterator[list[LogLine]]:
        """Commits, newest first, down to a checkpoint. One that cannot be read gives way to the commits."""
        fault = None
        for checkpoint in self._checkpoints(version, listing or self.listing()):
            if fault and ((oldest := self.oldest()) is None or oldest > checkpoint.version + 1):
                break
            yield from self.commit_lines(range(version, checkpoint.version, -1))
            version = checkpoint.version
            try:
                lines = read(checkpoint) if checkpoint.first_file else []
            except MalformedStateError as error:
                fault = fault or error
            else:
                yield lines
                return
        assert fault is not None
        raise fault

    def _checkpoints(self, version: int, listing: LogListing | None) -> Iterator[Checkpoint]:
        near = [each for each in (listing.checkpoints if listing else ()) if each.version <= version]
        yield from near
        if whole := self.listing_from(0):
            yield from (each for each in whole.checkpoints if each.version <= version and each not in near)
        yield _NO_CHECKPOINT

    def _definition_in(self, checkpoint: Checkpoint) -> list[LogLine]:
        found: list[LogLine] = []
        for name in checkpoint.files():
            for line in self._checkpoint_lines(name, ["metaData", "protocol"]):
                found += [line] if line.meta_data or line.protocol else []
                if any(line.meta_data for line in found) and any(line.protocol for line in found):
                    return found
        raise self.damaged(checkpoint.first_file, "is damaged (it lacks the table's metadata or protocol)")

    def _files_in(self, columns: Sequence[str], checkpoint: Checkpoint) -> list[LogLine]:
        wanted = [*columns, "sidecar.path"]
        lines = [line for name in checkpoint.files() for line in self._checkpoint_lines(name, wanted)]
        for name in [line.sidecar.path.rpartition("/")[2] for line in lines if line.sidecar]:
            lines += self._checkpoint_lines(f"_sidecars/{unquote(name)}", columns)
        return lines

    def _checkpoint_lines(self, name: str, columns: Sequence[str]) -> Iterator[LogLine]:
        if name.endswith(".json"):
            yield from self._parse(name, self.storage.read(f"{LOG}/{name}"))
        else:
            with self._naming(name), self.storage.open(f"{LOG}/{name}") as file:
                yield from parquet_lines(file, columns)

    def _parse(self, name: str, content: bytes | None) -> list[LogLine]:
        if content is None:
            raise self._missing(name)
        with self._naming(name):
            return json_lines(content)

    @contextmanager
    def _naming(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self._missing(name) from None
        except WatermarkError:
            raise
        except (msgspec.DecodeError, ValueError) as error:  # Before msgspec 0.21, it is no ValueError.
            raise self.damaged(name, f"is damaged ({' '.join(str(error).split())[:200]})") from None

    def _missing(self, name: str) -> WatermarkError:
        """Clean-up deletes what a later checkpoint stands for: the oldest first, though not strictly."""
        before, self._oldest = self._oldest, None
        if name[0].isdigit():
            version, oldest = int(name[:20]), self.oldest()
            listing = self.listing_from(version)
            is_spare = listing is None or any(
                each.version > version or _COMMIT.fullmatch(name) for each in listing.checkpoints
            )
            if is_spare and (oldest is None or oldest > version or before not in (None, oldest)):
                return CleanedUpError(f"{LOG}/{name} was cleaned up while the log was being read.")
        return self.damaged(name, "is missing")
