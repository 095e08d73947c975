"""What a policy is. To add one, write a ``Proposer``, and name it here and in ``Settings.policy``."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import ClassVar

from airflow_watermark.commits.reader import CommitReader
from airflow_watermark.commits.summaries import EXACT, SummaryRequest
from airflow_watermark.exceptions import WatermarkError
from airflow_watermark.model.holds import Hold, Range
from airflow_watermark.model.kafka import KafkaLag
from airflow_watermark.model.outlook import Outlook
from airflow_watermark.model.releases import Basis
from airflow_watermark.model.results import CommitRange, NextChange, SourceFigures
from airflow_watermark.model.status import State
from airflow_watermark.store.table_state import TableState

#: Those that any publisher can run. The others need something from their own task.
_BUILT_IN = {
    "auto": "auto.policy:AutoPolicy",
    "kafka": "kafka.policy:KafkaPolicy",
    "min": "window.policy:WindowPolicy",
    "percentile": "window.policy:WindowPolicy",
    "bounded": "window.policy:WindowPolicy",
}


@dataclass(frozen=True, kw_only=True)
class Proposal:
    """The shared guards may still lower or refuse it. They floor it, and never let the watermark fall."""

    state: State
    reason: str
    #: The time before which the table is complete, if the policy knows one.
    bound: int | None = None
    basis: Basis = Basis.EVIDENCE
    #: Every hold that the policy wants open. Any other of its holds ends, and so does one with a ``basis``.
    #: None leaves them as they are.
    holds: Sequence[Hold] | None = None
    #: Its next state, by property. It is stored with any other change, and at once if ``must_store``.
    properties: Mapping[str, str] = field(default_factory=dict)
    must_store: bool = False
    #: More of its next state, for the ledger.
    documents: Mapping[str, bytes] = field(default_factory=dict)
    #: Released ranges that have been written again, whose readers must get the head.
    rewritten: Sequence[Range] = ()
    #: What the task's run has written, if that is known.
    built: Range | None = None
    #: When time alone could next change this. None if every publish must look.
    next_change: NextChange | None = None
    #: What fails the publish, unless the table is paused.
    error: WatermarkError | None = None

    # The rest is only shown.
    sources: Sequence[SourceFigures] = ()
    commits: Sequence[CommitRange] = ()
    outlook: Outlook | None = None
    kafka: KafkaLag | None = None


class Proposer(ABC):
    """One publish of one table. It is asked again after a conflict, so it writes nothing itself."""

    #: Whether it is asked while the table is paused, so as to keep its state up to date.
    runs_while_paused: ClassVar[bool] = True
    #: Whether it infers from new commits that older rows are there, and so would miss some that were undone.
    infers: ClassVar[bool] = True

    def request(self, state: TableState) -> SummaryRequest | None:
        """How much of each commit it needs. None if it reads no event times."""
        return EXACT

    def after_replacement(self, state: TableState) -> TableState | None:
        """What to go on from, once the table has been written anew. None holds it until a reset."""
        return None

    @abstractmethod
    def propose(self, commits: CommitReader, state: TableState, now: int) -> Proposal: ...

    def propose_drained(self, commits: CommitReader, state: TableState, now: int, drained: int) -> Proposal:
        """For a table that has all that Kafka had at ``drained``. A guard keeps any bound within that."""
        return self.propose(commits, state, now)


def built_in(policy: str) -> Proposer | None:
    if policy not in _BUILT_IN:
        return None
    module, _, name = _BUILT_IN[policy].partition(":")
    proposer: Proposer = getattr(import_module(f"{__package__}.{module}"), name)()
    return proposer
