"""The state that publishers keep in table properties."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.model.commits import Anchor, Position
from airflow_watermark.model.releases import Basis, Release
from airflow_watermark.model.text import quote
from airflow_watermark.model.times import SECOND, iso, parse_instant
from airflow_watermark.store.codec import MAX_CHARACTERS, decode, encode

T = TypeVar("T")

#: Format 2 is written only while a table has a hold that a reader of format 1 would miss, and release.
FORMAT_VERSION = 2

FINALIZED_THROUGH = "watermark.finalized-through"
SNAPSHOT_ID = "watermark.snapshot-id"
PUBLISHED_AT = "watermark.published-at"
VERSION = "watermark.format-version"
ANCHOR = "watermark.state.anchor"
BASIS = "watermark.state.basis"
COLUMNS = "watermark.state.columns"
FALLBACK = "watermark.state.handover"
RELEASES = "watermark.state.releases"
ROLLED_BACK = "watermark.state.rolled-back"
SOURCES = "watermark.state.sources"
SUPPLIED = "watermark.state.supplied"

MAX_RELEASES = 168
# Catalogs copy properties into stores that take 4,000 characters.
_PIECE = 3900
_MAX_PIECES = 4096
_MAX_BASIS = 100
_MAIN_KEYS = (FINALIZED_THROUGH, SNAPSHOT_ID, PUBLISHED_AT, VERSION)


def is_state_key(key: str) -> bool:
    whole, _, piece = key.rpartition(".")
    return key.startswith("watermark.state.") or (whole if piece.isdecimal() else key) in _MAIN_KEYS


@dataclass(frozen=True, slots=True)
class Published:
    watermark: int
    snapshot_id: int | None
    published_at: int | None
    anchor: Anchor | None
    basis: Basis | str
    #: A publisher saw the snapshot outside the lineage; expiry may since have erased the proof.
    seen_rolled_back: bool


class SourceProgress(NamedTuple):
    #: The policy's estimate, before the delay; None while the source has too few commits.
    progress: int | None
    first_seen: int
    last_seen: int


@dataclass(frozen=True, slots=True)
class SourceMemory:
    """Each source's progress as of one commit, so that it outlives the window and snapshot expiry."""

    sources: Mapping[str, SourceProgress] = field(default_factory=dict)
    #: Every commit up to here has been searched for sources.
    through: Position | None = None


@dataclass(frozen=True, slots=True)
class StoredSources:
    memory: SourceMemory
    anchor: Anchor
    #: The source column's field id.
    column: int
    #: The settings that the progress was computed under.
    rule: str
    #: The sources that the search passed over.
    retired: frozenset[str] = frozenset()


class LearnerFallback(NamedTuple):
    """What ``auto`` keeps beside the watermark, so that losing the ledger releases nothing early."""

    #: The fixed delay that met the goal, in ms.
    wait: int
    #: The sources that are large enough to hold the table.
    sources: list[str]


class AnchorJson(msgspec.Struct, rename="kebab", omit_defaults=True):
    snapshot_id: int
    sequence_number: int
    timestamp_ms: int
    total_records: int | None
    table_uuid: Annotated[str, msgspec.Meta(max_length=2000)]
    mark: Annotated[str, msgspec.Meta(max_length=2000)] = ""
    landmarks: dict[str, int | str] = {}

    @classmethod
    def of(cls, anchor: Anchor) -> "AnchorJson":
        commit = anchor.snapshot_id, *anchor.position, anchor.total_records
        return cls(*commit, anchor.table_uuid, anchor.mark, dict(anchor.landmarks))

    def to_anchor(self) -> Anchor:
        position = Position(self.sequence_number, self.timestamp_ms)
        return Anchor(
            self.snapshot_id, position, self.total_records, self.table_uuid, self.mark, self.landmarks
        )


class _SourcesJson(msgspec.Struct, kw_only=True, omit_defaults=True):
    through: AnchorJson
    column: int
    rule: str
    retired: list[str] = []
    sources: dict[str, tuple[int | None, int, int]]


_ReleasesJson = list[tuple[int, int, int, int, str]]
# Small enough that a reset can always write it back.
_ColumnsJson = Annotated[
    dict[Annotated[str, msgspec.Meta(max_length=2000)], int], msgspec.Meta(max_length=100)
]


def check_version(properties: Mapping[str, str]) -> None:
    """Refuse a later release's state. Text that no release would write is malformed, and a reset mends it."""
    text = properties.get(VERSION, "1").strip()
    if re.fullmatch(r"[0-9]{1,3}", text) and int(text) > FORMAT_VERSION:
        raise MalformedStateError(
            f"{VERSION} is {text!r}, and this release knows format {FORMAT_VERSION}. "
            "Upgrade airflow-provider-watermark."
        )


def read_published(properties: Mapping[str, str]) -> Published | None:
    check_version(properties)
    read_value(properties, VERSION, _version)
    watermark = read_value(properties, FINALIZED_THROUGH, _instant)
    if watermark is None:
        return None
    snapshot_id = read_value(properties, SNAPSHOT_ID, lambda text: decode(text, int))
    anchor = read_value(properties, ANCHOR, _anchor)
    return Published(
        watermark,
        snapshot_id,
        read_value(properties, PUBLISHED_AT, _instant),
        # Another engine may have written the four main keys and left an older anchor behind.
        anchor if anchor and anchor.snapshot_id == snapshot_id else None,
        read_value(properties, BASIS, _basis) or Basis.EVIDENCE,
        properties.get(ROLLED_BACK) == str(snapshot_id),
    )


def write_published(watermark: int, anchor: Anchor, basis: Basis | str, now: int) -> dict[str, str]:
    return {
        FINALIZED_THROUGH: iso(watermark),
        SNAPSHOT_ID: str(anchor.snapshot_id),
        PUBLISHED_AT: iso(now),
        BASIS: str(basis),
        **write_value(ANCHOR, AnchorJson.of(anchor)),
    }


def read_releases(properties: Mapping[str, str]) -> list[Release]:
    """Oldest first."""
    return list(read_value(properties, RELEASES, _parse_releases) or ())


@lru_cache(maxsize=16)  # Most publishes find the same text as the last one did.
def _parse_releases(text: str) -> Sequence[Release]:
    return [
        Release(time * SECOND, Position(sequence, at), published * SECOND, _basis(basis))
        for time, sequence, at, published, basis in decode(text, _ReleasesJson)
    ]


def write_releases(releases: Sequence[Release]) -> dict[str, str]:
    rows = [[r.watermark // SECOND, *r.position, r.published_at // SECOND, r.basis] for r in releases]
    return write_value(RELEASES, rows[-MAX_RELEASES:])


def read_sources(properties: Mapping[str, str]) -> StoredSources | None:
    def parse(text: str) -> StoredSources:
        data = decode(text, _SourcesJson)
        anchor = data.through.to_anchor()
        sources = {name: SourceProgress(*row) for name, row in data.sources.items()}
        memory = SourceMemory(sources, anchor.position)
        return StoredSources(memory, anchor, data.column, data.rule, frozenset(data.retired))

    return read_value(properties, SOURCES, parse)


def write_sources(stored: StoredSources) -> dict[str, str]:
    data = _SourcesJson(
        through=AnchorJson.of(stored.anchor),
        column=stored.column,
        rule=stored.rule,
        retired=sorted(stored.retired),
        sources=dict(sorted(stored.memory.sources.items())),
    )
    return write_value(SOURCES, data)


def read_fallback(properties: Mapping[str, str]) -> LearnerFallback | None:
    return read_value(properties, FALLBACK, lambda text: decode(text, LearnerFallback))


def write_fallback(fallback: LearnerFallback) -> dict[str, str]:
    return write_value(FALLBACK, fallback)


def read_columns(properties: Mapping[str, str]) -> dict[str, int]:
    """Field ids, by the name that a setting gave."""
    return read_value(properties, COLUMNS, lambda text: decode(text, _ColumnsJson)) or {}


def write_columns(columns: Mapping[str, int]) -> dict[str, str]:
    return write_value(COLUMNS, dict(columns))


def read_supplied(properties: Mapping[str, str]) -> list[str]:
    """The settings that a publisher stored, rather than a person."""
    return read_value(properties, SUPPLIED, lambda text: decode(text, list[str])) or []


def pieces(properties: Mapping[str, str], key: str) -> list[str]:
    """The properties that hold the value of ``key``: itself, then ``key.1``, ``key.2`` and so on."""
    keys = [key] if key in properties else []
    while keys and f"{key}.{len(keys)}" in properties:
        keys.append(f"{key}.{len(keys)}")
    return keys


def write_value(key: str, value: object) -> dict[str, str]:
    if len(text := encode(value)) > MAX_CHARACTERS:
        raise ConfigurationError(
            f"{key} would have {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            "Use a source column with shorter values."
        )
    starts = range(0, len(text), _PIECE)
    return {f"{key}.{n}" if n else key: text[start : start + _PIECE] for n, start in enumerate(starts)}


def read_value(properties: Mapping[str, str], key: str, parse: Callable[[str], T]) -> T | None:
    if key not in properties:
        return None
    keys = pieces(properties, key)
    try:
        if len(keys) > _MAX_PIECES:
            raise ValueError(f"it has more than {_MAX_PIECES:,} pieces")
        return parse("".join(properties[piece] for piece in keys).strip())
    except ValueError as error:
        raise MalformedStateError(
            f"The property {key} is malformed: {quote(properties[key])} ({error}). Only publishers should "
            "write it; repair it with a reset (airflow-watermark reset, or the hook's reset_watermark)."
        ) from None


def _version(text: str) -> None:
    if text not in ("1", "2"):
        raise ValueError("it is no format version")


@lru_cache(maxsize=16)
def _anchor(text: str) -> Anchor:
    return decode(text, AnchorJson).to_anchor()


@lru_cache(maxsize=16)
def _instant(text: str) -> int:
    if len(text) > len("2026-03-01"):
        with suppress(ConfigurationError):
            return parse_instant(text)
    raise ValueError("it is no ISO-8601 date and time")


def _basis(text: str) -> Basis | str:
    if not 0 < len(text) <= _MAX_BASIS:
        raise ValueError(f"a basis has 1 to {_MAX_BASIS} characters")
    try:
        return Basis(text)
    except ValueError:
        return text
