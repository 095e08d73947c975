"""One Airflow has one ledger. A Variable says which, so that no process starts an empty one in its place.

Airflow is imported late, as the command can do without it.
"""

import hashlib
import logging
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import msgspec

from airflow_watermark.exceptions import MalformedStateError, UnavailableError
from airflow_watermark.model.text import quote
from airflow_watermark.runtime import variables
from airflow_watermark.store.codec import decode, encode
from airflow_watermark.store.homes import LEDGER, LOST, TABLE, UNBOUND
from airflow_watermark.store.records import Record

log = logging.getLogger(__name__)

VARIABLE = "airflow_watermark.ledger"
#: Where publishers kept their records while the ledger had revision 0001.
OLD_RECORD, OLD_HEARTBEAT = "airflow_watermark.publisher.", "airflow_watermark.heartbeat."
_DESCRIPTION = "The ledger of the watermark provider. Do not delete it: see airflow-watermark ledger status."
#: Seconds for which an answer is reused.
_FRESH_FOR = 10.0


class Binding(msgspec.Struct, frozen=True):
    version: Literal[1]
    id: str
    #: Where the ledger was when it was bound.
    name: str
    #: A hash of each table that must wait without it, and of each whose row was in a ledger that is lost.
    homes: frozenset[str] = frozenset()
    lost: frozenset[str] = frozenset()


class _OldRecord(msgspec.Struct):
    home: str | None = TABLE
    heartbeat: str | None = None


def hashed(identity: str) -> str:
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


class BindingStore:
    """A ``HomeList``. Any thread may use it, though a task has only one channel to Airflow."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._binding: Binding | None = None
        self._has_airflow = False
        self._read_at: float | None = None
        self._old_keys: tuple[set[str] | None] | None = None
        self._old: dict[str, str | None] = {}
        self._noted: dict[str, str] = {}
        #: A run over many tables asks Airflow once.
        self.is_frozen = False

    def get(self, *, fresh: bool = False) -> Binding | None:
        """While Airflow does not answer, its last answer stands."""
        with self._lock:
            age = None if self._read_at is None else time.monotonic() - self._read_at
            if age is None or fresh or (age >= _FRESH_FOR and not self.is_frozen):
                try:
                    self._has_airflow = variables.is_available()
                    self._binding = _parse(variables.get_text(VARIABLE) if self._has_airflow else None)
                except UnavailableError:
                    if age is None or fresh:
                        raise
                self._read_at, self._old_keys, self._old = time.monotonic(), None, {}
            return self._binding

    def invalidate(self) -> None:
        """Only a poll reuses an answer. The last is kept all the same, in case Airflow gives no other."""
        if self._read_at is not None:
            self._read_at -= _FRESH_FOR

    def home_of(self, identity: str) -> str | None:
        try:
            binding, key = self.get(), hashed(identity)
            if binding and (key in binding.homes or key in binding.lost):
                return LEDGER if key in binding.homes else LOST
            old = self._old_record(identity)
        except (UnavailableError, MalformedStateError):
            return None
        if old and old.home in (LEDGER, TABLE):
            return old.home
        return TABLE if binding else UNBOUND if self._has_airflow else None

    def note(self, identity: str, home: str) -> None:
        with self._lock:
            self._noted[identity] = home

    @property
    def has_notes(self) -> bool:
        return bool(self._noted)

    def flush(self, ledger_id: str, name: str) -> None:
        """Binds this ledger if none is bound, and stores what was noted."""
        with self._lock:
            noted, self._noted = self._noted, {}
            added = {hashed(identity) for identity, home in noted.items() if home == LEDGER}
            known = set(map(hashed, noted))

            def updated(binding: Binding | None) -> Binding:
                binding = binding or Binding(1, ledger_id, name)
                homes = (binding.homes - known) | added
                return msgspec.structs.replace(binding, homes=homes, lost=binding.lost - known)

            # Another publisher may have changed it, so what is written is made from a new reading.
            if updated(binding := self.get()) != binding:
                binding = updated(self.get(fresh=True))
                if self._has_airflow and binding.id == ledger_id:
                    self.save(binding)

    def adopt(self, ledger_id: str, name: str, homes: Iterable[str]) -> Binding:
        """``homes`` are the identities of the tables whose home is in that ledger."""
        before: set[str] = set()
        with suppress(MalformedStateError):
            if binding := self.get(fresh=True):
                before = set(binding.homes | binding.lost)
        old = [key.removeprefix(OLD_RECORD) for key in variables.list_keys(OLD_RECORD) or ()]
        before |= {
            hashed(each) for each in old if (record := self._old_record(each)) and record.home == LEDGER
        }
        present = frozenset(map(hashed, homes))
        self.save(adopted := Binding(1, ledger_id, name, present, frozenset(before - present)))
        return adopted

    def save(self, binding: Binding) -> None:
        text = encode(
            {**msgspec.structs.asdict(binding), "homes": sorted(binding.homes), "lost": sorted(binding.lost)}
        )
        variables.set_text(VARIABLE, text, _DESCRIPTION)
        self._binding = binding

    def old_record(self, key: str) -> Record | None:
        """It stands in until the table's next publish."""
        with suppress(UnavailableError, MalformedStateError):
            record = Record.from_json(self._old_text(key) or "")
            return record if record and record.stale_after else None
        return None

    def note_no_old_records(self, keys: Iterable[str]) -> None:
        """Spares a call for each, where Airflow cannot list Variables."""
        with self._lock:
            self._old |= dict.fromkeys(keys)

    def remove_old_record(self, key: str) -> None:
        if old := self._old_record(key):
            with self._lock:
                variables.delete(OLD_RECORD + key)
                if old.heartbeat:
                    variables.delete(OLD_HEARTBEAT + old.heartbeat)
                self._old[key] = None

    def _old_record(self, key: str) -> _OldRecord | None:
        with suppress(ValueError):
            return decode(self._old_text(key) or "", _OldRecord)
        return None

    def _old_text(self, key: str) -> str | None:
        with self._lock:
            self.get()
            if not self._has_airflow:
                return None
            if self._old_keys is None:
                self._old_keys = (variables.list_keys(OLD_RECORD),)
            if key not in self._old:
                may_exist = self._old_keys[0] is None or OLD_RECORD + key in self._old_keys[0]
                self._old[key] = variables.get_text(OLD_RECORD + key) if may_exist else None
            return self._old[key]


def _parse(text: str | None) -> Binding | None:
    try:
        return None if text is None else decode(text, Binding)
    except ValueError as error:
        raise MalformedStateError(
            f"Variable {VARIABLE!r} is {quote(text)}, which names no ledger ({error}). Check the ledger with "
            "airflow-watermark ledger status, then run airflow-watermark ledger adopt."
        ) from None
