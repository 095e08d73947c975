"""One ledger query a round for all the tables that a triggerer polls through one connection."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, cast
from weakref import WeakSet

from airflow_watermark.model.log import StateStore
from airflow_watermark.store.contract import Ledger


class SharedHomes:
    def __init__(self, ledger: Callable[[], Ledger | None]) -> None:
        self.ledger = ledger
        self._members: WeakSet[Member] = WeakSet()
        self._lock = threading.Lock()

    def load(self, member: "Member", ledger: Ledger, identity: str) -> StateStore:
        """What another table's query found for it, if it may take that. Else a query for them all."""
        with self._lock:
            offered, member.offered = member.offered, None
            if member.may_share and member.identity == identity and offered is not None:
                member.has_shared = True
                return offered
            member.identity = identity
            self._members.add(member)
            members = list(self._members)
            homes = ledger.homes({one.identity for one in members})
            member.seen = homes[identity].properties
            for other in members:
                if other is not member:
                    home = homes[other.identity]
                    other.offered = home if home.properties == other.seen else None
                    if other.offered is None:
                        other.on_change()
            return homes[identity]


class Member:
    """One table's way to the ledger. ``on_change`` may be called from any thread."""

    def __init__(self, shared: SharedHomes, on_change: Callable[[], None]) -> None:
        self._shared = shared
        self.on_change = on_change
        #: Whether a read may use a row that is up to a round old, and whether the last one did.
        self.may_share = self.has_shared = False
        self.identity = ""
        self.seen: Mapping[str, str] = {}
        self.offered: StateStore | None = None

    def __call__(self) -> Ledger | None:
        if (ledger := self._shared.ledger()) is None:
            return None
        return cast(Ledger, _Sharing(ledger, lambda identity: self._shared.load(self, ledger, identity)))


class _Sharing:
    def __init__(self, ledger: Ledger, home: Callable[[str], StateStore]) -> None:
        self._ledger = ledger
        self.home = home

    def __getattr__(self, name: str) -> Any:
        return getattr(self._ledger, name)
