"""Publishes computed watermarks."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

from airflow_watermark.exceptions import ConfigurationError, WatermarkError
from airflow_watermark.model.results import PublishResult, result_entry
from airflow_watermark.model.status import State
from airflow_watermark.model.tables import TableRef, connection_key, renderable
from airflow_watermark.operators._base import TableOperator
from airflow_watermark.operators._events import announce
from airflow_watermark.operators._partition_keys import announce_partitions, check_outlets
from airflow_watermark.policies.estimates import Policy
from airflow_watermark.runtime import openlineage
from airflow_watermark.runtime.connections import Sessions
from airflow_watermark.runtime.link import Role, WatermarkLink
from airflow_watermark.runtime.publishing import Publisher, list_namespace, publish_all, publish_one
from airflow_watermark.store.settings import as_properties

if TYPE_CHECKING:
    from airflow.sdk import Context

_ERRORS_SHOWN = 20


class PublishWatermarkOperator(TableOperator):
    """Computes each table's watermark, and publishes it if it is an advance.

    .. code-block:: python

        PublishWatermarkOperator(task_id="publish", namespace="lake")

    One broken table does not stop the others: the task reports it and fails at the end. It returns a
    list with each table's ``table``, ``advanced``, ``watermark``, ``snapshot_id``, ``state`` and ``reason``.
    Its ``outlets`` get an asset event only when a watermark has advanced.

    :param table: An Iceberg table's name, or any table's description (templated).
        Give this, ``tables`` or ``namespace``.
    :param tables: A list of tables (templated).
    :param namespace: Every table in it that has ``watermark.event-time-column`` set (templated). For another
        format, a table description with the namespace as its name, as in ``PaimonTable("lake")``.
        Tables that have no watermark of any kind end the list, with the state ``not set up``.
    :param settings: Settings that a table lacks; they are stored with the watermark. In a namespace, a
        table's own choice stands. For a named table, one that conflicts with its own is an error.
    :param policy: A custom policy.
    :param partition_keys: Give its ``outlets`` an event for each finalized partition, with a partition key.
        It needs Airflow 3.3.
    :param expected_counts: For one ``table``: how many rows each partition should have. It is a function of
        ``start`` and ``end``, or a SQL query with the bound parameters ``:start`` and ``:end``.
    :param counts_conn_id: The database connection that the query runs on (templated).
    :param stale_after: How long after a run this publisher counts as not running. By default, three
        times the gap since the Dag's last successful run, and at least 15 minutes.
    :param iceberg_conn_id: A connection of type ``iceberg``.
    :param catalog_name: The catalog's name, if it is not the connection's id.
    """

    template_fields: Sequence[str] = (
        "table",
        "tables",
        "namespace",
        "counts_conn_id",
        *TableOperator.template_fields,
    )
    operator_extra_links = (WatermarkLink(Role.PUBLISHES),)

    def __init__(
        self,
        *,
        table: str | TableRef | Sequence[str | TableRef] | None = None,
        tables: Sequence[str | TableRef] | None = None,
        namespace: str | TableRef | None = None,
        settings: Mapping[str, object] | None = None,
        policy: Policy | None = None,
        partition_keys: bool = False,
        expected_counts: Callable[[datetime, datetime], int | None] | str | None = None,
        counts_conn_id: str | None = None,
        stale_after: str | timedelta | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if sum(given is not None for given in (table, tables, namespace)) != 1:
            raise ConfigurationError(
                f"Task {self.task_id!r} has table={table!r}, tables={tables!r} and namespace={namespace!r}. "
                "Pass exactly one of them."
            )
        if isinstance(expected_counts, str) != (counts_conn_id is not None):
            raise ConfigurationError(
                f"Task {self.task_id!r}: a SQL query in expected_counts and counts_conn_id go together. "
                "Pass both, or a function with no connection."
            )
        if expected_counts is not None and table is None:
            raise ConfigurationError(
                f"Task {self.task_id!r}: expected_counts describes one table. Pass table, and give each "
                "table its own task."
            )
        if isinstance(settings, Mapping):
            as_properties(settings)  # A misspelt key shows when the Dag is parsed.
        if partition_keys:
            check_outlets(self, one_table=table is not None and not isinstance(table, list | tuple))
        self.partition_keys = partition_keys
        self.table = renderable(table)
        self.tables = renderable(tables)
        self.namespace = renderable(namespace)
        self.settings = settings
        self.policy = policy
        self.expected_counts = expected_counts
        self.counts_conn_id = counts_conn_id
        self.stale_after = stale_after
        self._results: Sequence[tuple[TableRef, PublishResult]] = ()

    def execute(self, context: Context) -> list[dict[str, Any]]:
        published, not_set_up, errors = [], [], []
        for ref, outcome in self._publish_all(self._publisher(context, self.stale_after)):
            if isinstance(outcome, WatermarkError):
                self.log.error("%s", outcome)
                errors.append(outcome)
            elif outcome.state is State.NOT_SET_UP:
                not_set_up.append(outcome)
            else:
                self.log.info("%s%s", "Advanced. " if outcome.advanced else "", outcome)
                published.append((ref, outcome))
        self._results, results = published, [result for _, result in published]
        send = announce_partitions if self.partition_keys else announce
        send(self, context, published, failing=bool(errors))
        if not_set_up:
            self.log.warning(
                "Tables that are not set up, and so not published (%s): %s. Set them up with "
                "airflow-watermark onboard --namespace.",
                len(not_set_up),
                ", ".join(result.table for result in not_set_up[:_ERRORS_SHOWN]),
            )
        if len(errors) == 1 and not results:
            raise errors[0]
        if errors:
            shown = "\n".join(str(error) for error in errors[:_ERRORS_SHOWN])
            raise WatermarkError(f"{len(errors)} of {len(errors) + len(results)} tables failed:\n{shown}")
        if not (results or not_set_up) and self.namespace is not None:
            self.log.warning("No table in %r is to be published.", self.namespace)
        return [result_entry(result) for result in (*results, *not_set_up)]

    def get_openlineage_facets_on_complete(self, task_instance: object) -> Any:
        advanced = (pair for pair in self._results if pair[1].advanced)
        return openlineage.lineage(openlineage.of_results(self._results), openlineage.of_results(advanced))

    def _publish_all(self, publisher: Publisher) -> Iterator[tuple[TableRef, PublishResult | WatermarkError]]:
        from airflow_watermark.publish.pipeline import publish

        sessions, place = Sessions(), self._namespace()
        if self.expected_counts is not None:
            ref = self._only_ref()
            proving = partial(
                publish, settings=self.settings, policy=self.policy, expected_counts=self._counts()
            )
            # On this thread, as the user's code may ask Airflow for a connection.
            yield ref, publish_one(sessions[ref], ref, proving, publisher)
            return
        if place:
            refs = list_namespace(sessions[place], place, publisher)
        else:
            refs = []
            for given in self._given():
                try:
                    refs += self._parse(given)
                except ConfigurationError as error:
                    yield replace(self._default, table=str(given)), error
        action = partial(publish, settings=self.settings, policy=self.policy, discovered=place is not None)
        # What a custom policy says can change while the table does not.
        arguments = None if self.policy else json.dumps([self.namespace, as_properties(self.settings)])
        groups = [list(group) for _, group in groupby(dict.fromkeys(refs), connection_key)]
        # An emptied namespace is still a run, which takes its tables off the record.
        for some in groups or ([[]] if place else []):
            session = sessions[place or some[0]]
            yield from publish_all(session, some, action, publisher, namespace=place, arguments=arguments)

    def _counts(self) -> Callable[[datetime, datetime], object] | None:
        if not isinstance(self.expected_counts, str):
            return self.expected_counts
        from airflow_watermark.runtime.counts import CountQuery

        return CountQuery(self.expected_counts, str(self.counts_conn_id))

    def _given(self) -> Sequence[object]:
        given = self.table if self.tables is None else self.tables
        if given is None:
            raise ConfigurationError(
                f"Task {self.task_id!r}: its table, tables or namespace rendered to None. "
                "Check the template, or the task that gives it."
            )
        return [given] if isinstance(given, str | Mapping) else list(given)
