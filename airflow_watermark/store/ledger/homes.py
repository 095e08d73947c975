"""The ledger as a table's home: its settings and state in one row, changed by compare-and-set."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import msgspec
from sqlalchemy import bindparam, select
from sqlalchemy.exc import DBAPIError, IntegrityError

from airflow_watermark._decoders import json_decoder
from airflow_watermark._lazy import lazy
from airflow_watermark.exceptions import MalformedStateError
from airflow_watermark.model.log import Change, Conflict
from airflow_watermark.store.codec import encode
from airflow_watermark.store.ledger.database import REVISION_IN_FORCE, Database, may_lack_schema
from airflow_watermark.store.ledger.schema import homes, ledger

# One query, which also gives the schema's revision and the ledger's id when no table has a row.
_LOAD = select(REVISION_IN_FORCE.scalar_subquery(), ledger.c.id, homes).select_from(
    ledger.outerjoin(homes, homes.c.identity.in_(bindparam("identities", expanding=True)))
)


@dataclass(frozen=True)
class SqlHome:
    """A ``StateStore``."""

    database: Database
    identity: str
    #: 0 without a row.
    version: int = 0
    token: str = ""
    text: str = "{}"

    @lazy
    def properties(self) -> Mapping[str, str]:
        """Read on demand, so that a damaged row stops only its own table."""
        try:
            return json_decoder(dict[str, str]).decode(self.text)
        except msgspec.DecodeError as error:
            raise MalformedStateError(
                f"its row of watermark_homes in the ledger {self.database.name} is damaged ({error}). "
                "Restore that row from a backup; nothing was overwritten."
            ) from None

    def check_writable(self) -> None:
        pass

    def commit(self, change: Change, token: str) -> bool:
        row = {
            "version": self.version + 1,
            "token": token,
            "properties": encode(change.applied_to(self.properties)),
        }
        # A row that was removed and made again starts at the same version, but with another token.
        same = (
            (homes.c.identity == self.identity)
            & (homes.c.version == self.version)
            & (homes.c.token == self.token)
        )
        with self.database.writing() as connection:
            try:
                if change.leave:
                    done = not self.version or connection.execute(homes.delete().where(same)).rowcount
                elif self.version:
                    done = connection.execute(homes.update().where(same).values(row)).rowcount
                else:
                    done = connection.execute(homes.insert().values(identity=self.identity, **row)).rowcount
            except IntegrityError:
                done = False
            if not done:
                raise Conflict("another publisher changed its row in the ledger")
        return True


def load_homes(database: Database, identities: Iterable[str]) -> dict[str, SqlHome]:
    wanted = list(identities)
    with database.connected() as connection:
        try:
            rows = [] if connection is None else connection.execute(_LOAD, {"identities": wanted}).all()
        except DBAPIError as error:
            if not may_lack_schema(error):
                raise
            rows = None
    if rows is None:  # There may be no schema, or another one.
        with database.reading() as connection:
            rows = [] if connection is None else connection.execute(_LOAD, {"identities": wanted}).all()
    database.check(*rows[0][:2] if rows else (None, None))
    found = {identity: SqlHome(database, identity) for identity in wanted}
    for _, _, identity, version, token, text in rows:
        if identity is not None:
            found[identity] = SqlHome(database, identity, version, token, text)
    return found
