"""The runs that may need repair, and each repair's progress. A claim keeps two repairs from one run."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlalchemy import exists, select, union

from airflow_watermark.model.holds import Range
from airflow_watermark.model.receipts import Receipt, Repair, RepairState, RunKey
from airflow_watermark.store.ledger.database import Database
from airflow_watermark.store.ledger.receipts import KEEP_RECEIPTS, RECEIPTS, expire, lock, of_run, receipt_of
from airflow_watermark.store.ledger.schema import lineage, receipts, repairs, tables

_OPEN = repairs.c.state.in_([RepairState.CLAIMED.value, RepairState.RUNNING.value])


@dataclass
class PendingRun:
    key: RunKey
    receipts: list[Receipt] = field(default_factory=list)
    #: What it builds: each table's identity, and the range.
    outputs: set[tuple[str, Range]] = field(default_factory=set)
    last: Repair | None = None


def load_pending(database: Database, now: int) -> list[PendingRun]:
    """Those that asked for repair and are out of date or partial, and those that are being repaired."""
    each = receipts.alias().c
    keys = union(
        select(each.dag_id, each.run_id).where(
            each.repair_until > now, each.outdated_at.is_not(None) | each.partial.is_not(None)
        ),
        select(repairs.c.dag_id, repairs.c.run_id).where(_OPEN).correlate(None),
    ).subquery()
    listed = (receipts.c.dag_id == keys.c.dag_id, receipts.c.run_id == keys.c.run_id)
    built = select(keys, tables.c.identity, lineage.c.start_ms, lineage.c.end_ms).where(
        *listed, lineage.c.receipt_id == receipts.c.id, lineage.c.table_id == tables.c.id
    )
    made = select(repairs).where(repairs.c.dag_id == keys.c.dag_id, repairs.c.run_id == keys.c.run_id)
    runs: dict[RunKey, PendingRun] = {}

    def run(*key: str) -> PendingRun:
        return runs.setdefault(RunKey(*key), PendingRun(RunKey(*key)))

    with database.reading(newest=True) as connection:
        if connection is None:
            return []
        for receipt in map(receipt_of, connection.execute(RECEIPTS.where(*listed))):
            run(*receipt.run).receipts.append(receipt)
        for dag_id, run_id, identity, start, end in connection.execute(built):
            run(dag_id, run_id).outputs.add((identity, Range(start, end)))
        for row in connection.execute(made.order_by(repairs.c.number)):
            run(row.dag_id, row.run_id).last = Repair(*row)
    return list(runs.values())


def load_repairs(database: Database, *, since: int = 0, dag_ids: Sequence[str] | None = None) -> list[Repair]:
    """Oldest first."""
    query = select(repairs).where(repairs.c.at >= since).order_by(repairs.c.at)
    query = query if dag_ids is None else query.where(repairs.c.dag_id.in_(dag_ids))
    return [Repair(*row) for row in database.rows(query, newest=True)]


def claim(database: Database, run: PendingRun, reason: str, now: int) -> Repair | None:
    """None if the run's receipts or repairs are no longer as they were loaded."""
    last, current = run.last, {each.id for each in run.receipts if each.is_current}
    is_retry = last is not None and last.state == RepairState.CLAIMED
    repair = Repair(
        *run.key, (last.number if last else 0) + (not is_retry), RepairState.CLAIMED.value, now, reason
    )
    with database.writing() as connection:
        lock(connection)
        newest = select(repairs).where(of_run(repairs, run.key)).order_by(repairs.c.number.desc()).limit(1)
        ids = select(receipts.c.id).where(of_run(receipts, run.key), receipts.c.is_current)
        if connection.execute(newest).first() != last or set(connection.scalars(ids)) != current:
            return None
        connection.execute(
            repairs.delete().where(of_run(repairs, run.key), repairs.c.number == repair.number)
        )
        connection.execute(repairs.insert(), repair._asdict())
    return repair


def move(database: Database, repair: Repair, state: RepairState | None) -> bool:
    """False if another has moved it. None withdraws it, for a run that was not cleared after all."""
    same = [repairs.c[name] == value for name, value in repair._asdict().items()]
    change = repairs.delete() if state is None else repairs.update().values(state=state.value)
    with database.writing() as connection:
        lock(connection)
        return bool(connection.execute(change.where(*same)).rowcount)


def set_failure(database: Database, of: Sequence[Receipt], failure: str | None) -> None:
    """With one, nobody waits for their repair."""
    if ids := [each.id for each in of if each.failure != failure]:
        with database.writing() as connection:
            lock(connection)
            connection.execute(receipts.update().where(receipts.c.id.in_(ids)).values(failure=failure))


def retire(database: Database, of: Sequence[Receipt]) -> None:
    """Their run was repeated, and left them standing. Another repeat would do the same."""
    if of:
        with database.writing() as connection:
            lock(connection)
            connection.execute(
                receipts.update()
                .where(receipts.c.id.in_([each.id for each in of]))
                .values(is_current=False, repair_until=None, failure="it ran again without building this")
            )


def forget_expired(database: Database, now: int) -> None:
    unneeded = (
        repairs.c.at < now - KEEP_RECEIPTS,
        ~exists().where(receipts.c.dag_id == repairs.c.dag_id, receipts.c.run_id == repairs.c.run_id),
    )
    with database.reading(newest=True) as connection:
        if connection is None:  # Only a publisher makes a ledger.
            return
    with database.writing() as connection:
        lock(connection)
        expire(connection, now)
        connection.execute(repairs.delete().where(*unneeded))
