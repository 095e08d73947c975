"""Reads one Kafka cluster's offsets. It commits nothing, joins no group and creates no topic."""

import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from confluent_kafka import (
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from airflow_watermark._clock import now_millis
from airflow_watermark.model.holds import Range
from airflow_watermark.model.kafka import BrokerError, GapContents, KafkaPartition, KafkaSource, Sample
from airflow_watermark.model.text import describe_error

#: For each call, unless the connection has its own ``socket.timeout.ms``.
_TIME_LIMIT_MS = 15_000
#: A gap that is no further ahead than this is read on to, which is quicker than a new fetch.
_READ_ON = 200
#: The connection may be one that consumers use too, and nothing of their group may be taken over.
_NOT_OURS = ("group.", "on_commit", "transactional.id")
_READER = {
    "group.id": "airflow-watermark",  # The client wants one. It is never joined.
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "isolation.level": "read_committed",
    "fetch.wait.max.ms": 10,
    "fetch.queue.backoff.ms": 10,
    "max.partition.fetch.bytes": 65_536,
    "queued.min.messages": 1000,
}
_REFUSALS = (
    KafkaError._AUTHENTICATION,
    KafkaError.SASL_AUTHENTICATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
)


class Cluster:
    """Any thread may call it. Every fault is a ``BrokerError`` that holds no secret."""

    def __init__(self, conn_id: str, config: Mapping[str, Any]) -> None:
        self._name = f"Kafka (connection {conn_id!r})"
        self._secrets = {f"secret {k}" if k.endswith(".config") else k: v for k, v in config.items()}
        #: The client tells why a broker is out of reach only through its callback.
        self._errors: deque[KafkaError] = deque(maxlen=20)
        self._config = {
            "socket.timeout.ms": _TIME_LIMIT_MS,
            **{key: value for key, value in config.items() if not key.startswith(_NOT_OURS)},
            "allow.auto.create.topics": False,
            "error_cb": self._errors.append,
            "log_level": 0,
        }
        self._lock = threading.Lock()
        self._reader: Consumer | None = None
        self._read_fault: BrokerError | None = None
        try:
            self._admin = AdminClient(self._config)
            self._limit = int(self._config["socket.timeout.ms"]) / 1000
        except Exception as error:
            why = self._describe(error)
            raise BrokerError(f"the extra of Kafka's connection {conn_id!r} is not valid ({why})") from None

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()

    def sample(self, sources: Collection[KafkaSource]) -> dict[KafkaSource, Sample | BrokerError]:
        """Each broker is asked twice for the offsets of all the topics, and once for each group's."""
        at = now_millis()
        with self._faults("the list of topics"):
            self._admin.poll(0)  # For the callback that fetches a token.
            # Of all topics, as asking for one by name can create it.
            metadata = self._admin.list_topics(timeout=self._limit)
        partitions: dict[str, list[KafkaPartition]] = {}
        faults: dict[str, BrokerError] = {}
        for topic in {topic for source in sources for topic in _topics(source)}:
            try:
                partitions[topic] = self._partitions(topic, metadata.topics)
            except BrokerError as error:
                faults[topic] = error
        usable = [source for source in sources if not faults.keys() & _topics(source)]
        asked = {source: self._ask_groups(source, partitions) for source in usable}
        found: dict[KafkaSource, Any] = {}
        for source in sources:
            try:
                if source not in asked:
                    raise next(faults[topic] for topic in _topics(source) if topic in faults)
                found[source] = [self._group_offsets(*each) for each in asked[source]]
            except BrokerError as error:
                found[source] = error
        # After the groups', so that none of those lies past an end.
        keys = [key for some in partitions.values() for key in some]
        with self._faults("the topics' offsets"):
            starts, ends = (self._ask_offsets(keys, s) for s in (OffsetSpec.earliest(), OffsetSpec.latest()))
            # A cluster that shows no controller cannot be asked for its topics' ids.
            has_ids = partitions and metadata.controller_id in metadata.brokers
            ids = (
                self._admin.describe_topics(TopicCollection(list(partitions)), request_timeout=self._limit)
                if has_ids
                else {}
            )

        def extents(topics: Iterable[str]) -> dict[KafkaPartition, Range]:
            some = (key for topic in topics for key in partitions[topic])
            return {
                key: Range(self._result(starts[key]).offset, self._result(ends[key]).offset) for key in some
            }

        for source in (source for source in usable if not isinstance(found[source], BrokerError)):
            groups = iter(found[source])
            try:
                with self._faults(f"the offsets of {', '.join(map(repr, _topics(source)))}"):
                    found[source] = Sample(
                        at=at,
                        extents=extents(source.topics),
                        topic_ids={t: str(self._result(ids[t]).topic_id) for t in source.topics if t in ids},
                        committed=next(groups, {}),
                        control=extents([source.control_topic] if source.control_topic else []),
                        coordinated=next(groups, {}),
                    )
            except BrokerError as error:
                found[source] = error
        return found

    def read_gaps(self, gaps: Sequence[tuple[KafkaPartition, Range]]) -> list[GapContents]:
        """All partitions side by side, for as long as the time limit allows."""
        with self._lock:
            if self._read_fault:  # Or each table would wait out the limit in turn.
                raise BrokerError(str(self._read_fault))
            with self._faults(f"the records of {gaps[0][0].topic!r}"):
                self._reader = self._reader or Consumer(self._config | _READER)
                try:
                    return self._read(self._reader, gaps)
                finally:
                    self._reader.unassign()

    def _read(self, reader: Consumer, gaps: Sequence[tuple[KafkaPartition, Range]]) -> list[GapContents]:
        found = [GapContents(gap.start) for _, gap in gaps]
        queues: dict[KafkaPartition, deque[tuple[Range, int]]] = {}
        for (key, gap), index in sorted((each, index) for index, each in enumerate(gaps)):
            queues.setdefault(key, deque()).append((gap, index))
        reader.assign([TopicPartition(*key, queue[0][0].start) for key, queue in queues.items()])
        deadline, has_answered = time.monotonic() + self._limit, False
        while queues and (left := deadline - time.monotonic()) > 0:
            if (message := reader.poll(left)) is None:
                continue
            error, key = message.error(), KafkaPartition(message.topic() or "", message.partition() or 0)
            if error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise KafkaException(error)
            is_end = error is not None and error.code() == KafkaError._PARTITION_EOF
            if error and error.code() == KafkaError._AUTO_OFFSET_RESET:
                queues.pop(key, None)  # Retention has just removed it, as the next sample will show.
                has_answered = True
            if key not in queues or (error and not is_end):
                continue
            queue, offset, has_answered = queues[key], message.offset() or 0, True
            while queue and (is_end or offset >= queue[0][0].start):
                gap, index = queue[0]
                is_record = not is_end and offset < gap.end and message.value() is not None
                found[index] = GapContents(min(max(offset, gap.start), gap.end), is_record)
                if not (is_end or is_record or offset >= gap.end):
                    break
                queue.popleft()
            if not queue:
                del queues[key]
                reader.incremental_unassign([TopicPartition(*key)])
            elif queue[0][0].start - offset > _READ_ON:
                reader.seek(TopicPartition(*key, queue[0][0].start))
        if not has_answered:
            self._read_fault = BrokerError(f"{self._name} gave no records within {self._limit:g} s")
            raise self._read_fault
        return found

    def _partitions(self, topic: str, listed: Mapping[str, Any]) -> list[KafkaPartition]:
        if topic not in listed:
            near = get_close_matches(topic, listed, n=1, cutoff=0.8)
            raise BrokerError(
                f"{self._name} has no topic {topic!r}, or does not let us describe it"
                + (f"; the nearest is {near[0]!r}" if near else "")
            )
        if listed[topic].error or not listed[topic].partitions:
            why = listed[topic].error.str() if listed[topic].error else "it has no partitions"
            raise BrokerError(f"{self._name} cannot describe topic {topic!r} ({why})")
        for number, partition in listed[topic].partitions.items():
            if partition.leader < 0:  # Asking for its offsets would keep every other topic waiting.
                raise BrokerError(f"{KafkaPartition(topic, number)} has no leader")
        return [KafkaPartition(topic, number) for number in sorted(listed[topic].partitions)]

    def _ask_groups(
        self, source: KafkaSource, partitions: Mapping[str, list[KafkaPartition]]
    ) -> list[tuple[str, Future[Any]]]:
        """The writer's group, and that of Kafka Connect's coordinator."""
        groups = {source.group: source.topics} if source.group else {}
        groups |= {f"{source.group}-coord": (source.control_topic,)} if source.control_topic else {}
        asked: list[tuple[str, Future[Any]]] = []
        for group, topics in groups.items():
            request = ConsumerGroupTopicPartitions(
                group, [TopicPartition(*k) for t in topics for k in partitions[t]]
            )
            with self._faults(f"the offsets of group {group!r}"):
                asked += self._admin.list_consumer_group_offsets(
                    [request], request_timeout=self._limit
                ).items()
        return asked

    def _group_offsets(self, group: str, answer: Future[Any]) -> dict[KafkaPartition, int]:
        with self._faults(f"the offsets of group {group!r}"):
            found = self._result(answer).topic_partitions
            for error in filter(None, (each.error for each in found)):
                raise KafkaException(error)
        return {KafkaPartition(each.topic, each.partition): each.offset for each in found if each.offset >= 0}

    def _ask_offsets(self, keys: Sequence[KafkaPartition], spec: Any) -> dict[KafkaPartition, Future[Any]]:
        """Records of a transaction that is still open are in Kafka too, and are waited for."""
        if not keys:
            return {}
        asked = self._admin.list_offsets(
            {TopicPartition(*key): spec for key in keys},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=self._limit,
        )
        wait(asked.values(), self._limit + 1)
        return {KafkaPartition(each.topic, each.partition): answer for each, answer in asked.items()}

    def _result(self, answer: Future[Any]) -> Any:
        return answer.result(self._limit + 1)

    @contextmanager
    def _faults(self, what: str) -> Iterator[None]:
        try:
            yield
        except (KafkaException, TimeoutError) as error:
            self._admin.poll(0)
            own = _kafka_error(error)
            is_silent = own is None or own.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT)
            told = [
                each for each in self._errors if is_silent and each.code() != KafkaError._ALL_BROKERS_DOWN
            ]
            cause = next((each for each in told if each.code() in _REFUSALS), told[-1] if told else own)
            verb = "refused us" if cause and cause.code() in _REFUSALS else "did not give"
            why = self._describe(KafkaException(cause)) if cause else "it timed out"
            raise BrokerError(f"{self._name} {verb} {what} ({why})") from None

    def _describe(self, error: Exception) -> str:
        own = _kafka_error(error)
        return describe_error(Exception(own.str() if own else error), self._secrets).removeprefix(
            "Exception: "
        )


def _kafka_error(error: Exception) -> KafkaError | None:
    return error.args[0] if error.args and isinstance(error.args[0], KafkaError) else None


def _topics(source: KafkaSource) -> list[str]:
    return [*source.topics, *([source.control_topic] if source.control_topic else [])]
