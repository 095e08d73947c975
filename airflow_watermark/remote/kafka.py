"""Reads one Kafka cluster's offsets. It commits nothing, joins no group and creates no topic."""

import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from difflib import get_close_matches
from typing import Any

from confluent_kafka import (
    Consumer,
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
_GROUPS_AT_ONCE = 16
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
        with self._lock:
            self._read_fault = BrokerError("the publisher's run has ended")
            if self._reader is not None:
                self._reader.close()

    def sample(self, sources: Collection[KafkaSource]) -> dict[KafkaSource, Sample | BrokerError]:
        """Each broker is asked twice for the offsets of all the topics, and once for each of its groups'."""
        at = now_millis()
        with self._faults("the list of topics"):
            self._admin.poll(0)  # For the callback that fetches a token.
            # Of all topics, as asking for one by name can create it.
            metadata = self._admin.list_topics(timeout=self._limit)
        found: dict[KafkaSource, Sample | BrokerError] = {}
        partitions: dict[str, list[KafkaPartition]] = {}
        for source in sources:
            try:
                partitions |= {topic: self._partitions(topic, metadata.topics) for topic in _topics(source)}
            except BrokerError as error:
                found[source] = error
        if not (usable := [source for source in sources if source not in found]):
            return found

        def keys(topics: Iterable[str]) -> list[KafkaPartition]:
            return [key for topic in topics for key in partitions[topic]]

        # Before the ends, so that no group's offset lies past one.
        with ThreadPoolExecutor(_GROUPS_AT_ONCE, thread_name_prefix="watermark-kafka") as pool:
            groups = {
                source: [pool.submit(self._committed, name, keys(topics)) for name, topics in _groups(source)]
                for source in usable
            }
        with self._faults("the topics' offsets"):
            starts = self._ask_offsets(keys(partitions), OffsetSpec.earliest())
            ends = self._ask_offsets(keys(partitions), OffsetSpec.latest())
            ids: Mapping[str, Future[Any]] = {}
            if metadata.controller_id in metadata.brokers:  # The client asks no other for the topics' ids.
                ids = self._admin.describe_topics(
                    TopicCollection(list(partitions)), request_timeout=self._limit
                )
                wait(ids.values(), self._limit + 1)

        def extents(topics: Iterable[str]) -> dict[KafkaPartition, Range]:
            return {
                key: Range(starts[key].result(0).offset, ends[key].result(0).offset) for key in keys(topics)
            }

        for source in usable:
            offsets = (answer.result() for answer in groups[source])
            try:
                with self._faults(f"the offsets of {', '.join(map(repr, _topics(source)))}"):
                    found[source] = Sample(
                        at=at,
                        extents=extents(source.topics),
                        topic_ids={t: str(ids[t].result(0).topic_id) for t in source.topics if t in ids},
                        committed=next(offsets, {}),
                        control=extents([source.control_topic] if source.control_topic else []),
                        coordinated=next(offsets, {}),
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

    def _committed(self, group: str, keys: Sequence[KafkaPartition]) -> dict[KafkaPartition, int]:
        """By a consumer that never subscribes, and so never joins.

        The admin client's call crashes the process when a group's coordinator has moved (librdkafka#5040).
        """
        with self._faults(f"the offsets of group {group!r}"):
            # It would otherwise wait for offsets in a transaction that is still open.
            config = {"group.id": group, "isolation.level": "read_uncommitted"}
            with closing(Consumer(self._config | _READER | config)) as consumer:
                wanted = [TopicPartition(*key) for key in keys]
                consumer.poll(0)
                try:
                    found = consumer.committed(wanted, self._limit / 5)
                except KafkaException:
                    # A refusal comes as a message, and the call itself only times out.
                    if (told := consumer.poll(0)) is not None and told.error():
                        raise KafkaException(told.error()) from None
                    found = consumer.committed(wanted, self._limit * 4 / 5)
            for error in filter(None, (each.error for each in found)):
                raise KafkaException(error)
        return {KafkaPartition(each.topic, each.partition): each.offset for each in found if each.offset >= 0}

    def _ask_offsets(self, keys: Sequence[KafkaPartition], spec: Any) -> dict[KafkaPartition, Future[Any]]:
        """Records of a transaction that is still open are in Kafka too, and are waited for."""
        asked = self._admin.list_offsets(
            {TopicPartition(*key): spec for key in keys},
            isolation_level=IsolationLevel.READ_UNCOMMITTED,
            request_timeout=self._limit,
        )
        wait(asked.values(), self._limit + 1)
        return {KafkaPartition(each.topic, each.partition): answer for each, answer in asked.items()}

    @contextmanager
    def _faults(self, what: str) -> Iterator[None]:
        try:
            yield
        except (KafkaException, TimeoutError) as error:
            self._admin.poll(0)
            own = _kafka_error(error)
            is_silent = own is None or own.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT)
            told = [
                each
                for each in tuple(self._errors)
                if is_silent and each.code() != KafkaError._ALL_BROKERS_DOWN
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


def _groups(source: KafkaSource) -> Iterator[tuple[str, Sequence[str]]]:
    """The writer's group and that of Kafka Connect's coordinator, each with its topics."""
    if source.group:
        yield source.group, source.topics
    if source.control_topic:
        yield f"{source.group}-coord", [source.control_topic]
