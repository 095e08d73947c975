"""Lets a run over many tables pass over those that have not changed since its last look.

Passing over a table can only delay a release, and is done only where time alone cannot bring one.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec

from airflow_watermark import __version__
from airflow_watermark._decoders import msgpack_decoder
from airflow_watermark.core.model.results import PublishResult, Rest
from airflow_watermark.core.model.status import State, watermark_at
from airflow_watermark.core.model.tables import TableRef
from airflow_watermark.core.model.times import to_millis
from airflow_watermark.engine.homes import LEDGER
from airflow_watermark.engine.ports import Change, Ledger, Log
from airflow_watermark.engine.table import Table
from airflow_watermark.engine.view import View
from airflow_watermark.exceptions import WatermarkError

#: The name of the document.
REST = "rest"


class _Note(msgspec.Struct):
    #: Hashes of the table, and of its row in the ledger, as they were left.
    table: str
    home: str
    until: int
    state: State
    reason: str
    watermark: tuple[int, int] | None


class Glance(NamedTuple):
    identity: str
    location: str
    digest: str


def note_of(view: View, change: Change | None, result: PublishResult, rest: Rest) -> bytes:
    after = change.applied_to(view.home.store.properties) if change else view.home.store.properties
    own, home = (view.log.properties, after) if view.home.kind == LEDGER else (after, {})
    found = result.watermark
    watermark = (to_millis(found.time), found.snapshot_id) if found else None
    note = _Note(
        _digest(view.table, view.log, own), _hash(home), rest.until, rest.state, result.reason, watermark
    )
    return msgspec.msgpack.encode(note)


def find_resting(
    tables: Sequence[Table],
    ledger: Ledger,
    now: int,
    each: Callable[[Callable[[Table], Glance | None], Sequence[Table]], Iterable[Glance | None]],
) -> dict[TableRef, PublishResult]:
    """The last results of those that may be passed over. ``each`` maps, and may do so in parallel."""
    names = {table.name for table in tables}
    listed = {listing.identity: listing.name for listing in ledger.listings() if listing.name in names}
    notes = {
        identity: note
        for identity, content in ledger.documents(REST, listed).items()
        if (note := _decode(content)) and now < note.until
    }
    due = {listed[identity] for identity in notes}
    candidates = [table for table in tables if table.name in due]
    glances, homes = list(each(_glance, candidates)), ledger.homes(notes)
    resting = {}
    for table, glance in zip(candidates, glances, strict=True):
        # A copy of a table's directory has the original's id until the ledger has been asked.
        if (
            glance is None
            or listed.get(glance.identity) != table.name
            or not (note := notes.get(glance.identity))
        ):
            continue
        if (note.table, note.home) == (glance.digest, _hash(homes[glance.identity].properties)):
            watermark = watermark_at(*note.watermark) if note.watermark else None
            resting[table.ref] = PublishResult(
                table=table.name,
                advanced=False,
                watermark=watermark,
                previous=watermark,
                state=note.state,
                reason=note.reason,
                publisher_key=glance.identity,
                location=glance.location,
            )
    return resting


def _glance(table: Table) -> Glance | None:
    try:
        with table.faults():
            log = table.catalog.watch(table.ref)()
            if log.has_leftover_tags():
                return None
            return Glance(log.identity, log.location, _digest(table, log, log.properties))
    except WatermarkError:
        return None  # Its publish will say why.


def _decode(content: bytes) -> _Note | None:
    try:
        return msgpack_decoder(_Note).decode(content)
    except msgspec.DecodeError:
        return None  # Another release wrote it.


def _digest(table: Table, log: Log, properties: Mapping[str, str]) -> str:
    return _hash([__version__, table.run, log.head and log.head.key, dict(properties)])


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value, order="sorted")).hexdigest()[:20]
