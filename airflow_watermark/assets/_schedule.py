"""Wires a Dag to its relay."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow import sdk
from airflow.sdk import DAG, Asset, AssetWatcher

from airflow_watermark.assets._asset import asset_uri, one_table, watcher_arguments
from airflow_watermark.assets._gate import PartitionSensor
from airflow_watermark.assets._relay import PartitionRelayOperator
from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.tables import TableRef
from airflow_watermark.model.times import SECOND, parse_duration
from airflow_watermark.runtime.compat import conf
from airflow_watermark.status.partitioning import Partitioning
from airflow_watermark.status.terms import Terms
from airflow_watermark.triggers._base import seconds
from airflow_watermark.triggers._watcher import RelayWatcher

if TYPE_CHECKING:
    from airflow.sdk import XComArg

#: Leaves room for the relay's id and the cursor's key in Airflow's 250 characters.
_LONGEST_DAG_ID = 220
#: Where a task runs and who hears of its failure. The relay takes these from the Dag's ``default_args``.
_INHERITED = (
    "owner",
    "queue",
    "executor",
    "executor_config",
    "email",
    "email_on_failure",
    "on_failure_callback",
)


def run_per_partition(
    table: TableRef | str,
    *,
    granularity: str | timedelta | None = None,
    timezone: str | None = None,
    max_queued_runs: int = 100,
    poll_interval: float | timedelta = 60,
    recheck_interval: str | timedelta = "10min",
    repair: str | timedelta | None = None,
    repair_tolerance: str | float | None = None,
    deadline: str | timedelta | None = None,
    completeness: str | float | None = None,
    task_id: str = "partition",
    dag: DAG | None = None,
) -> XComArg:
    """Give a Dag one run for each finalized partition of a table, oldest first.

    .. code-block:: python

        with DAG("hourly_orders", start_date=datetime(2026, 3, 1), catchup=True):
            partition = run_per_partition(IcebergTable("lake.orders"))
            process(partition)

    It adds a second Dag, ``<dag_id>__relay``, which creates the runs, and a first task, whose output it
    returns: the partition's ``start`` and ``end`` (ISO-8601), and what a watermark sensor returns.

    The first run is for the Dag's ``start_date`` with ``catchup=True``, and otherwise for the newest
    finalized partition. The Dag has no ``schedule``, and its ``max_active_runs`` defaults to 1.

    ``repair``, ``repair_tolerance``, ``deadline`` and ``completeness`` are a sensor's.

    :param table: A plain name is an Iceberg table on the default connection.
    :param granularity: The length of a partition. By default the table's, or else one hour.
    :param timezone: The zone in which boundaries fall. By default the table's, or else UTC.
    :param max_queued_runs: How many runs may wait at once. Later partitions get theirs when there is room.
    :param poll_interval: Seconds between reads. Watchers and sensors of one table share one poll.
    :param recheck_interval: How often the relay runs without being woken.
    :param task_id: The id of the first task.
    :param dag: By default, the Dag that is being defined.
    """
    partitioning = Partitioning.parse(one_table(table), granularity, timezone)
    name = partitioning.ref.table
    if isinstance(max_queued_runs, bool) or not isinstance(max_queued_runs, int) or max_queued_runs < 1:
        raise ConfigurationError(f"{name}: max_queued_runs is {max_queued_runs!r}. Pass 1 or more.")
    if (recheck := parse_duration(recheck_interval, what=f"{name}: recheck_interval")) < SECOND:
        raise ConfigurationError(f"{name}: recheck_interval is {recheck_interval!r}. Pass 1s or more.")
    gate = PartitionSensor(
        task_id=task_id,
        partitioning=partitioning,
        deferrable=True,
        repair=repair,
        repair_tolerance=repair_tolerance,
        deadline=deadline,
        completeness=completeness,
        poke_interval=seconds(poll_interval),
        **({"dag": dag} if dag else {}),
    )
    if (dag := gate.get_dag()) is None:
        raise ConfigurationError(f"{name}: call run_per_partition inside `with DAG(...)`, or pass dag.")
    _check(dag, name)
    if dag.max_active_runs == conf.getint("core", "max_active_runs_per_dag"):
        dag.max_active_runs = 1

    relay = DAG(
        f"{dag.dag_id}__relay",
        description=f"Creates a run of {dag.dag_id} for each finalized partition of {name}.",
        schedule=_schedule(dag, partitioning, poll_interval, timedelta(milliseconds=recheck), gate.terms),
        catchup=False,
        max_active_runs=1,
        max_consecutive_failed_dag_runs=0,  # An outage must not pause it.
        is_paused_upon_creation=False,  # The user's Dag is the switch: its runs wait while it is paused.
        default_args={key: dag.default_args[key] for key in _INHERITED if key in dag.default_args},
        on_failure_callback=dag.on_failure_callback,
        access_control=dag.access_control,
        tags={*dag.tags, "watermark-relay"},
        auto_register=dag.auto_register,
    )
    with relay:  # Leaving the block is what shows it to the Dag processor.
        PartitionRelayOperator(
            task_id="relay",
            task_group=relay.task_group,
            consumer=dag,
            partitioning=partitioning,
            max_queued_runs=max_queued_runs,
            terms=gate.terms,
            retries=2,
            retry_delay=timedelta(seconds=10),
            execution_timeout=timedelta(minutes=15),
        )
    # The relay has read it. With it, depends_on_past ignores manual runs, and on older Airflow
    # the relay's runs are manual.
    dag.catchup = False
    return gate.output


def _check(dag: DAG, table: str) -> None:
    if type(dag.timetable).__name__ != "NullTimetable":
        raise ConfigurationError(
            f"{table}: Dag {dag.dag_id!r} has a schedule of its own, so partitions would run twice. "
            "Pass schedule=None, or keep the schedule and use a watermark sensor."
        )
    if sum(isinstance(task, PartitionSensor) for task in dag.tasks) > 1:
        raise ConfigurationError(
            f"{table}: Dag {dag.dag_id!r} already calls run_per_partition. Use a sensor for more tables."
        )
    if len(dag.dag_id) > _LONGEST_DAG_ID:
        raise ConfigurationError(
            f"{table}: Dag id {dag.dag_id!r} is too long. Keep it to {_LONGEST_DAG_ID} characters."
        )


def _schedule(
    dag: DAG, partitioning: Partitioning, poll_interval: float | timedelta, timer: timedelta, terms: Terms
) -> Any:
    uri = asset_uri(partitioning.ref, relay=dag.dag_id)
    trigger = RelayWatcher(
        deadline=terms.arguments().get("deadline"),
        completeness=terms.completeness,
        **watcher_arguments(partitioning, poll_interval),
    )
    asset = Asset(name=uri, uri=uri, watchers=[AssetWatcher(name="watermark", trigger=trigger)])
    if hasattr(sdk, "AssetOrTimeSchedule"):
        return sdk.AssetOrTimeSchedule(assets=asset, timetable=sdk.DeltaDataIntervalTimetable(timer))
    # Before Airflow 3.2, timetables are not in the SDK.
    from airflow.timetables import assets, interval

    schedule: Any = assets.AssetOrTimeSchedule
    return schedule(assets=asset, timetable=interval.DeltaDataIntervalTimetable(timer))
