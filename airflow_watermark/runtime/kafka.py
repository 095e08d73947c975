"""Kafka's brokers, for one run of a publisher. Nothing is imported or opened until a table has a topic."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import (
    BrokerError,
    GapContents,
    KafkaPartition,
    KafkaSource,
    NotSampledError,
    Sample,
)

if TYPE_CHECKING:
    from airflow_watermark.remote.kafka import Cluster

T = TypeVar("T")
R = TypeVar("R")

#: A table is asked again if its settings or its writer changed between two loads.
_ROUNDS = 3


class KafkaBrokers:
    """A ``Brokers``, with one client for each connection. Use it in a ``with`` block."""

    def __init__(self) -> None:
        self._clusters: dict[str, Cluster] = {}
        self._samples: dict[KafkaSource, Sample | BrokerError] = {}

    def __enter__(self) -> KafkaBrokers:
        return self

    def __exit__(self, *_: object) -> None:
        while self._clusters:
            self._clusters.popitem()[1].close()

    def take_samples(self, sources: Iterable[KafkaSource]) -> None:
        by_connection: dict[str, set[KafkaSource]] = {}
        for source in sources:
            by_connection.setdefault(source.conn_id, set()).add(source)
        for conn_id, some in by_connection.items():
            try:
                if conn_id not in self._clusters:
                    self._clusters[conn_id] = _connect(conn_id)
                self._samples |= self._clusters[conn_id].sample(some)
            except BrokerError as error:
                self._samples |= dict.fromkeys(some, error)

    def sample(self, source: KafkaSource) -> Sample:
        if (found := self._samples.get(source)) is None:
            raise NotSampledError.of(source)
        if isinstance(found, BrokerError):
            raise BrokerError(str(found))
        return found

    def read_gaps(
        self, source: KafkaSource, gaps: Sequence[tuple[KafkaPartition, Range]]
    ) -> Sequence[GapContents]:
        return self._clusters[source.conn_id].read_gaps(gaps)

    def run(self, action: Callable[[], R]) -> R:
        """``action``, and again with a sample if it asks for one."""
        for _ in range(_ROUNDS):
            try:
                return action()
            except NotSampledError as error:
                self.take_samples([error.source])
        return action()

    def run_all(self, run: Callable[[Sequence[T]], Iterator[R]], items: Sequence[T]) -> Iterator[R]:
        """The outcomes in order. Those that are a ``NotSampledError`` are sampled together, and run again."""
        outcomes, rest = run(items), list[R]()
        for outcome in outcomes:
            if isinstance(outcome, NotSampledError):
                rest = [outcome, *outcomes]
                break
            yield outcome
        items = items[len(items) - len(rest) :]
        for _ in range(_ROUNDS):
            again = {n: each.source for n, each in enumerate(rest) if isinstance(each, NotSampledError)}
            self.take_samples(again.values())
            for n, outcome in zip(again, run([items[n] for n in again]), strict=True):
                rest[n] = outcome
        yield from rest


def _connect(conn_id: str) -> Cluster:
    try:
        from airflow.providers.apache.kafka.hooks.base import KafkaBaseHook

        from airflow_watermark.remote.kafka import Cluster
    except ImportError:
        raise BrokerError(
            "Kafka's client is not installed: pip install 'airflow-provider-watermark[kafka]'"
        ) from None
    from airflow_watermark.model.text import describe_error
    from airflow_watermark.runtime.clients import look_up

    class ConfigHook(KafkaBaseHook):
        """The provider's own reading of the connection, with its callbacks and cloud log-ins."""

        get_connection = staticmethod(look_up)

        def _get_client(self, config: dict[str, object]) -> dict[str, object]:
            return config

    try:
        config = ConfigHook(conn_id).get_conn  # type: ignore[no-untyped-call]
    except Exception as error:
        raise BrokerError(
            f"Kafka's connection {conn_id!r} cannot be used ({describe_error(error)}): give it the type "
            "'kafka' and bootstrap.servers in its extra, or set watermark.kafka-conn-id"
        ) from None
    return Cluster(conn_id, config)
