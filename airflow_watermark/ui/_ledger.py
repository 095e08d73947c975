"""What the ledger knows of all tables, in a number of queries that does not depend on how many there are."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from airflow_watermark._clock import now_millis
from airflow_watermark.model.outlook import OUTLOOK
from airflow_watermark.model.receipts import StateCounts
from airflow_watermark.model.status import Status
from airflow_watermark.model.times import LATEST
from airflow_watermark.runtime.session import Session
from airflow_watermark.status.listed import FACTS, listed_status
from airflow_watermark.status.scoring import TableScore, default_window, score
from airflow_watermark.store.contract import Listing
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.fleet import Homes, load_documents, load_folded, load_state_counts
from airflow_watermark.store.ledger.homes import SqlHome
from airflow_watermark.store.ledger.records import load_records
from airflow_watermark.store.ledger.sql import SqlLedger
from airflow_watermark.store.records import Record


@dataclass(frozen=True)
class Fleet:
    """By each table's identity. A record is under its table's id if the publisher could not load that."""

    records: Mapping[str, Record] = field(default_factory=dict)
    listings: Mapping[str, Listing] = field(default_factory=dict)
    facts: Mapping[str, bytes] = field(default_factory=dict)
    outlooks: Mapping[str, bytes] = field(default_factory=dict)
    counts: Mapping[str, StateCounts] = field(default_factory=dict)
    #: For the tables that are read live.
    ledger: SqlLedger | None = None

    def status(self, key: str, record: Record) -> Status:
        return listed_status(key, record, self.listings.get(key), self.facts.get(key))


def load_fleet(session: Session) -> Fleet:
    if (ledger := session.ledger()) is None:
        return Fleet()
    database = ledger.database
    records = {key: replace(each, ref=each.ref.polled) for key, each in load_records(database).items()}
    listings = {listing.identity: listing for listing in ledger.listings()}
    facts, outlooks = load_documents(database, FACTS), load_documents(database, OUTLOOK)
    counts = load_state_counts(database, default_window(now_millis()).start)
    return Fleet(records, listings, facts, outlooks, counts, _LoadedLedger(database, outlooks))


def load_scores(session: Session) -> dict[str, TableScore]:
    ledger = session.ledger()
    folded = load_folded(ledger.database, default_window(now_millis())) if ledger else {}
    return {identity: score(records, LATEST) for identity, records in folded.items()}


class _LoadedLedger(SqlLedger):
    """Saves each table's reader the queries of its own."""

    def __init__(self, database: Database, outlooks: Mapping[str, bytes]) -> None:
        super().__init__(database)
        self._outlooks = outlooks

    @cached_property
    def _homes(self) -> Homes:
        return Homes(self.database)

    def home(self, identity: str) -> SqlHome:
        return self._homes[identity]

    def documents(self, name: str, identities: Iterable[str]) -> dict[str, bytes]:
        if name != OUTLOOK:
            return super().documents(name, identities)
        return {each: self._outlooks[each] for each in identities if each in self._outlooks}
