"""Publishes under ``policy=kafka``: the time that the table is drained through, less the delay."""

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.model.releases import Basis
from airflow_watermark.model.status import State
from airflow_watermark.model.times import show_time
from airflow_watermark.policies.contract import Proposal, Proposer
from airflow_watermark.store.table_state import TableState


class KafkaPolicy(Proposer):
    """It proposes the clock's time. The guard that every table with a topic has lowers that."""

    def propose(self, commits: CommitReader, state: TableState, now: int) -> Proposal:
        settings = state.settings
        bound = now - settings.delay
        due = settings.boundaries.after(bound) + settings.delay
        return Proposal(
            state=State.ADVANCING,
            reason=f"its next partition waits for all that Kafka has at {show_time(due)}",
            bound=bound,
            basis=Basis.KAFKA,
            # Stored at once, or a publisher without these settings could release it by a looser rule.
            must_store=bool(state.supplied),
        )
