"""Finds a Paimon or Delta table in the ledger, although neither its id nor its location names it for good.

A copy of a directory has the original's id, Delta's writers mint new ids within one log, and tables move.
So a table keeps the identity under which it was first stored, and its home records where it last was.
Two more rows of the ledger, which are no table's home, lead there from its location and from its origin.
"""

import json
import logging
import uuid
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from airflow_watermark._lazy import lazy
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError
from airflow_watermark.formats.storage.base import Address
from airflow_watermark.model.abilities import LandmarkLog
from airflow_watermark.model.commits import Anchor, Kind
from airflow_watermark.model.holds import open_holds
from airflow_watermark.model.log import Bounds, Change, FieldType, StateStore
from airflow_watermark.store import state
from airflow_watermark.store.codec import decode
from airflow_watermark.store.contract import FindsOwnHome, Ledger
from airflow_watermark.store.holds import read_holds, write_holds
from airflow_watermark.store.homes import STORE
from airflow_watermark.store.state import AnchorJson

logger = logging.getLogger(__name__)

PLACE = "watermark.state.place"
_HOLDING_SETTINGS = ("watermark.paused", "watermark.valid-from")
#: How many commits are searched for rows to take landmarks from, and how many columns give one.
_LANDMARKS = 8


class TableIds(NamedTuple):
    """Both change when a table is dropped and made again."""

    own: str
    #: It stays the same when the table is renamed.
    origin: str
    #: Who gave it its own id, if they never give one table two.
    issuer: str = ""


class Place(NamedTuple):
    """Where a table was, and what it was called, when its home last changed."""

    location: str
    own_id: str
    id_issuer: str = ""
    head: AnchorJson | None = None


class Predecessor(NamedTuple):
    """Another table, whose holds a new one starts with."""

    identity: str
    location: str
    #: Whether all of its settings carry over too.
    with_settings: bool


class DirectoryLog(LandmarkLog, FindsOwnHome):
    """A table that is a directory of commit files, and whose home is the ledger."""

    ids: TableIds
    #: Sets apart the tables in one directory.
    branch = ""
    #: Set where sensors would take a table without settings to have its writer's watermark.
    copy_keeps_settings = False
    _is_identified = False
    _predecessor: Predecessor | None = None

    @lazy
    def identity(self) -> str:
        return self.ids.own

    @abstractmethod
    def once_had(self, anchor: Anchor) -> bool | None:
        """Whether that commit was this table's, whatever its id then. None if nothing shows it."""

    @abstractmethod
    def has_table_at(self, location: str) -> bool: ...

    def former_ids(self, ledger: Ledger) -> Iterable[str]:
        """Under which it may have a home that records no place."""
        return ()

    def home_in(self, ledger: Ledger) -> StateStore:
        home = ledger.home(asked := self.identity)
        if not self._is_identified:
            place = _read_place(home)
            if place is None or (place.location, place.own_id) != (self.location, self.ids.own):
                self.identity, self._predecessor = _identify(self, ledger, home)
            self._is_identified = True
        home = home if self.identity == asked else ledger.home(self.identity)
        predecessor = None if home.properties else self._predecessor
        properties = _inherited(ledger, predecessor) if predecessor else home.properties
        return _PlacedHome(self, ledger, home, properties, predecessor)

    def landmarks(self) -> dict[str, int | str]:
        """Of the newest rows: a file, and by field id the latest value of each timestamp column."""
        fields = [f for f in self.fields() if f.type in (FieldType.INSTANT, FieldType.TIMESTAMP)][:_LANDMARKS]
        found: dict[str, int | str] = {}
        with suppress(MalformedStateError):  # Whatever needs that file will name it.
            for entry in islice(self.entries(), _LANDMARKS):
                kind = self.kind(entry, None)
                if kind.adds_rows and (files := list(self.files(entry, fields))):
                    found["file"] = files[0].path.rpartition("/")[2]
                    for field in fields if kind is not Kind.UPSERT else ():
                        highs = [file.bounds.get(field.id, Bounds()).high for file in files]
                        if known := [high for high in highs if isinstance(high, int)]:
                            found[str(field.id)] = max(known)
                    break
        return found

    def has_lost_rows(self, anchor: Anchor) -> bool:
        """Older rows remain, yet no file can hold its newest ones. Compaction would have kept their times."""
        marks = {field: anchor.landmarks.get(str(field.id)) for field in self.fields()}
        times = {field: time for field, time in marks.items() if isinstance(time, int)}
        older = False
        for file in self.live_files(list(times)) if times else ():
            for field, time in times.items():
                low, high, nulls = file.bounds.get(field.id, Bounds())
                if isinstance(low, int) and isinstance(high, int) and not low <= time <= high:
                    older |= high < time
                elif nulls is None or nulls != file.rows:
                    return False
        return older


@dataclass(frozen=True)
class _PlacedHome:
    """A home that records the table's place with every change."""

    log: DirectoryLog
    ledger: Ledger
    stored: StateStore
    properties: Mapping[str, str]
    predecessor: Predecessor | None

    def check_writable(self) -> None:
        self.stored.check_writable()

    def commit(self, change: Change, token: str) -> object:
        log, before = self.log, _read_place(self.stored)
        head = AnchorJson.of(log.anchor()) if log.head else None
        if before is None or (before.location, before.own_id) != (log.location, log.ids.own):
            # First, as a pointer to a home that was never stored does no harm.
            here, origin = _pointers(log, self.ledger)
            for row, others in ((here, list(here.properties)), (origin, [])):
                if log.identity not in row.properties:
                    row.commit(Change(properties={log.identity: ""}, drop_properties=others), token)
        if self.predecessor:
            logger.warning(
                "%s is stored as a table of its own, apart from the one that was at %s. It starts with that "
                "one's pause and open backfills, and without its watermark.",
                log.location,
                self.predecessor.location,
            )
        place = state.write_value(PLACE, Place(log.location, log.ids.own, log.ids.issuer, head))
        properties = {**change.applied_to(self.properties), **place}
        return self.stored.commit(replace(change, properties=properties), token)


def _identify(log: DirectoryLog, ledger: Ledger, own_home: StateStore) -> tuple[str, Predecessor | None]:
    """The table's identity and, if it is new to the ledger, the table that it takes its holds from."""
    here, origin = _pointers(log, ledger)
    named = dict.fromkeys([*here.properties, log.ids.own, *origin.properties, *log.former_ids(ledger)])
    homes = ledger.homes(named) if len(named) > 1 else {log.ids.own: own_home}
    places = {
        key: _read_place(home) or _listed_place(log, ledger, key)
        for key, home in homes.items()
        if home.properties
    }
    address, predecessor = Address.of(log.location), None
    local = [key for key, place in places.items() if address.is_same(Address.of(place.location))]
    for key in local:
        place = places[key]
        if place.own_id != log.ids.own and place.id_issuer and place.id_issuer == log.ids.issuer:
            continue
        if is_same := _is_same_log(log, ledger, key, place):
            return key, None
        if is_same is None:
            predecessor = Predecessor(key, place.location, with_settings=True)
    for key in (key for key in places if key not in local):
        place = places[key]
        is_same, is_gone = _is_same_log(log, ledger, key, place), _is_gone(log, place.location)
        if is_gone and is_same is not False:
            return key, None
        if is_gone or is_same:
            predecessor = predecessor or Predecessor(key, place.location, log.copy_keeps_settings)
    if log.ids.own in places:
        return name_from(log.ids.own, address, *sorted(places)), predecessor
    return log.ids.own, predecessor


def _is_same_log(log: DirectoryLog, ledger: Ledger, identity: str, place: Place) -> bool | None:
    if place.own_id == log.ids.own:
        return True
    anchors = [place.head.to_anchor()] if place.head else []
    if seen := ledger.memory(identity).through:
        anchors.insert(0, Anchor(seen.id, seen.position, None, identity, seen.mark))
    answer = None
    for anchor in anchors:
        if had := log.once_had(anchor):
            return True
        answer = answer if had is None else False
    return answer


def _is_gone(log: DirectoryLog, location: str) -> bool:
    """False where it cannot be told: this connection is not for that store, or may not read there."""
    with suppress(ConfigurationError):
        if Address.of(location).store in ("", Address.of(log.location).store):
            return not log.has_table_at(location)
    return False


def _inherited(ledger: Ledger, predecessor: Predecessor) -> dict[str, str]:
    theirs = ledger.homes([predecessor.identity])[predecessor.identity].properties
    kept = {
        key: value
        for key, value in theirs.items()
        if key in _HOLDING_SETTINGS
        or (predecessor.with_settings and key != STORE and not state.is_state_key(key))
    }
    holds = open_holds(read_holds(theirs))
    return kept | (write_holds(holds) if holds else {})


def _read_place(home: StateStore) -> Place | None:
    with suppress(MalformedStateError):  # The next change writes it again.
        return state.read_value(home.properties, PLACE, lambda text: decode(text, Place))
    return None


def _listed_place(log: DirectoryLog, ledger: Ledger, identity: str) -> Place:
    """For a home that records none: where the table was last published, or else here."""
    listing = ledger.memory(identity).listing
    return Place(listing.location if listing else log.location, identity)


def _pointers(log: DirectoryLog, ledger: Ledger) -> list[StateStore]:
    store, path, _ = Address.of(log.location) if log.location else ("", log.ids.own, "")
    keys = [f"location/{name_from(store, path, log.branch)}", f"origin/{log.ids.origin}"]
    rows = ledger.homes(keys)
    return [rows[key] for key in keys]


def name_from(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(parts)))
