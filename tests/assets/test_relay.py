import json
from itertools import count, pairwise

import pytest
from airflow.sdk import DAG
from airflow.sdk.definitions.param import process_params
from airflow.sdk.exceptions import AirflowRuntimeError
from airflow.sdk.execution_time import comms
from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

from airflow_watermark.assets import run_per_partition
from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, UnavailableError
from airflow_watermark.runtime.compat import AirflowFailException
from airflow_watermark.tables import IcebergTable, PaimonTable
from tests.support.iceberg import ORDERS, publish, roll_back
from tests.support.lake import at, clock

CURSOR = "airflow_watermark.cursor.consumer"


@pytest.fixture
def relay(supervisor, parsed):
    """Parses the Dag and runs its relay once. Returns the new partitions, as "01:00-02:00"."""

    def run(table=ORDERS, since=None, until=None, catchup=None, **options):
        dates = {"start_date": since and at(since), "end_date": until and at(until)}
        before = len(supervisor.runs)
        with DAG("consumer", catchup=bool(since) if catchup is None else catchup, **dates):
            run_per_partition(table, **options)
        dag = parsed()["consumer__relay"]
        dag.get_task("relay").execute({"ti": RuntimeTaskInstance})
        return [
            f"{r.conf['partition_start'][11:16]}-{r.conf['partition_end'][11:16]}"
            for r in supervisor.runs[before:]
        ]

    return run


def hours(first, last):
    return [f"{h:02}:00-{h + 1:02}:00" for h in range(first, last)]


def test_a_jump_from_one_to_eight_gives_seven_runs_in_order(lake, relay, supervisor):
    lake.create()
    publish(lake, "01:05")
    assert relay() == ["00:00-01:00"]
    publish(lake, "08:05")
    assert relay() == hours(1, 8)
    assert relay() == []
    run = supervisor.runs[-1]
    assert (run.dag_id, run.run_id) == ("consumer", "partition__2026-03-01T07:00:00Z__2026-03-01T08:00:00Z")
    assert run.logical_date == at("07:00")
    assert supervisor.state(CURSOR) == {
        "version": 1,
        "table": ["iceberg", "iceberg_default", None, "lake.orders"],
        "next": "2026-03-01T08:00:00Z",
        "skipped": [],
    }


@pytest.mark.parametrize(
    ("options", "valid_from", "expected"),
    [
        ({}, None, hours(4, 5)),
        ({"since": "01:00", "catchup": False}, None, hours(4, 5)),
        ({"since": "01:00"}, None, hours(1, 5)),
        ({"since": "01:20"}, None, hours(2, 5)),
        ({"since": "07:00", "catchup": False}, None, []),
        ({"since": "01:00", "until": "02:00"}, None, hours(1, 3)),
        ({"since": "01:00"}, "02:10", hours(3, 5)),
        ({"catchup": True}, "02:00", hours(2, 5)),
        ({}, "04:10", []),
        ({"since": "00:00", "granularity": "2h"}, None, ["00:00-02:00", "02:00-04:00"]),
        ({"since": "03:00", "timezone": "Asia/Kolkata"}, None, ["03:30-04:30"]),
    ],
)
def test_where_runs_begin_and_end(lake, relay, options, valid_from, expected):
    lake.create(valid_from=valid_from and at(valid_from).isoformat())
    publish(lake, "05:30")
    assert relay(**options) == expected


def test_an_end_date_in_default_args_ends_the_runs(lake, supervisor, parsed):
    lake.create()
    publish(lake, "05:30")
    with DAG("consumer", catchup=True, default_args={"start_date": at("01:00"), "end_date": at("02:00")}):
        run_per_partition(ORDERS)
    parsed()["consumer__relay"].get_task("relay").execute({"ti": RuntimeTaskInstance})
    assert [run.logical_date.hour for run in supervisor.runs] == [1, 2]


def test_a_runs_conf_leaves_the_dags_params_alone(lake, supervisor, parsed):
    lake.create()
    publish(lake, "05:30")
    with DAG("consumer", params={"table": "lake.totals", "watermark": "mine"}) as dag:
        first = run_per_partition(ORDERS).operator
    parsed()["consumer__relay"].get_task("relay").execute({"ti": RuntimeTaskInstance})
    params = process_params(dag, first, supervisor.runs[0].conf, suppress_exception=False)
    assert (params["table"], params["watermark"]) == ("lake.totals", "mine")


def test_catchup_needs_a_beginning(lake, relay):
    lake.create()
    publish(lake, "05:30")
    with pytest.raises(ConfigurationError, match=r"lake\.orders.*start_date"):
        relay(catchup=True)


def test_nothing_is_fixed_until_there_is_a_watermark(lake, relay, supervisor):
    assert relay() == []
    lake.create()
    assert relay() == []
    assert supervisor.variables == {}


def test_days_follow_the_tables_zone_across_a_clock_change(lake, relay):
    lake.create(granularity="1d", timezone="America/New_York")
    publish(lake, "2026-03-10T05:00")
    assert relay(since="2026-03-07T05:00") == ["05:00-05:00", "05:00-04:00", "04:00-04:00"]


def test_paimon_closes_an_hour_on_its_last_millisecond(paimon, relay):
    paimon.commit("10:59:59.998")
    assert relay(PaimonTable(ORDERS), since="09:00") == hours(9, 10)
    paimon.commit("10:59:59.999")
    assert relay(PaimonTable(ORDERS), since="09:00") == hours(10, 11)


def test_another_systems_watermark_is_cut_into_hours(lake, relay):
    lake.create(event_time_column=None)
    lake.append("10:05", summary={"kafka.connect.valid-through-ts": "2026-03-01T10:05Z"})
    assert relay(IcebergTable(ORDERS, read_from="kafka-connect"), since="08:00") == hours(8, 10)


def test_a_full_queue_delays_partitions_and_drops_none(lake, relay, supervisor):
    lake.create()
    publish(lake, "08:05")
    options = {"since": "00:00", "max_queued_runs": 3}
    assert relay(**options) == hours(0, 3)
    assert relay(**options) == []
    supervisor.started = 2
    assert relay(**options) == hours(3, 5)
    supervisor.started = 5
    assert relay(**options) == hours(5, 8)


def test_a_crash_at_any_request_neither_drops_nor_repeats_a_partition(lake, relay, supervisor):
    lake.create()
    publish(lake, "03:05")
    for fatal in count():
        supervisor.variables.clear()
        supervisor.runs.clear()
        requests = count()
        supervisor.fails = lambda _, requests=requests, fatal=fatal: next(requests) >= fatal
        try:
            relay(since="00:00")
        except (AirflowRuntimeError, UnavailableError):
            supervisor.fails = lambda _: False
            relay(since="00:00")
            assert [run.logical_date.hour for run in supervisor.runs] == [0, 1, 2]
        else:
            break
    assert fatal > 10


def test_the_beginning_is_stored_before_the_first_run(lake, relay, supervisor):
    lake.create()
    publish(lake, "03:05")
    supervisor.fails = lambda message: isinstance(message, comms.TriggerDagRun)
    with pytest.raises(AirflowRuntimeError):
        relay()
    supervisor.fails = lambda _: False
    publish(lake, "06:05")
    assert relay() == hours(2, 6)


def test_an_unanswered_request_for_the_cursor_is_not_a_new_dag(lake, relay, supervisor):
    lake.create()
    publish(lake, "01:05")
    relay()
    publish(lake, "08:05")
    supervisor.fails = lambda message: isinstance(message, comms.GetVariable)
    with pytest.raises(UnavailableError, match=CURSOR):
        relay()
    assert supervisor.state(CURSOR)["next"] == "2026-03-01T01:00:00Z"


def test_a_rollback_holds_until_a_reset_and_repeats_nothing(lake, hook, relay):
    lake.create()
    good = lake.append("01:05")
    publish(lake, "03:05")
    assert relay(since="00:00", max_queued_runs=2) == hours(0, 2)
    roll_back(lake, good)
    publish(lake, "06:05")
    assert relay(since="00:00") == []
    hook.reset_watermark(ORDERS, at("01:00"))
    assert relay(since="00:00") == []
    publish(lake, "06:10")
    assert relay(since="00:00") == hours(2, 6)


def raise_valid_from_past_the_cursor(lake, relay):
    lake.create()
    publish(lake, "01:05")
    relay()
    lake.set(valid_from="2026-03-01T03:30:00Z")
    publish(lake, "06:05")


def test_raising_valid_from_past_the_cursor_fails_once_and_is_recorded(lake, relay, supervisor):
    raise_valid_from_past_the_cursor(lake, relay)
    with pytest.raises(
        AirflowFailException, match=r"no runs from 2026-03-01 01:00 UTC to 2026-03-01 04:00 UTC"
    ):
        relay()
    assert [run.logical_date.hour for run in supervisor.runs] == [0, 4, 5]
    assert supervisor.state(CURSOR)["skipped"] == [
        {
            "from": "2026-03-01T01:00:00Z",
            "to": "2026-03-01T04:00:00Z",
            "reason": "before watermark.valid-from",
        }
    ]
    assert relay() == []


def test_a_dag_that_has_ended_misses_nothing_when_valid_from_moves(lake, relay):
    lake.create()
    publish(lake, "06:05")
    assert relay(since="01:00", until="02:00") == hours(1, 3)
    lake.set(valid_from="2026-03-01T05:00:00Z")
    assert relay(since="01:00", until="02:00") == []
    with pytest.raises(AirflowFailException, match="no runs from 2026-03-01 03:00"):
        relay(since="01:00")


def test_a_fault_after_a_gap_is_recorded_does_not_hide_the_gap(lake, relay, supervisor):
    raise_valid_from_past_the_cursor(lake, relay)
    supervisor.fails = lambda message: isinstance(message, comms.TriggerDagRun)
    with pytest.raises(AirflowFailException, match="no runs from"):
        relay()
    supervisor.fails = lambda _: False
    assert relay() == hours(4, 6)


def test_a_new_granularity_leaves_no_gap_and_no_overlap(lake, relay, supervisor):
    lake.create()
    publish(lake, "02:05")
    relay()
    publish(lake, "12:05")
    assert relay(granularity="6h") == ["02:00-06:00", "06:00-12:00"]
    assert all(a.conf["partition_end"] == b.conf["partition_start"] for a, b in pairwise(supervisor.runs))


def test_a_cursor_moved_back_by_hand_fills_in_only_what_has_no_run(lake, relay, supervisor):
    lake.create()
    publish(lake, "04:05")
    relay()
    manual = comms.TriggerDagRun(dag_id="consumer", run_id="manual", logical_date=at("01:00"))
    supervisor.runs.append(manual)
    supervisor.variables[CURSOR] = json.dumps({"version": 1, "next": "2026-03-01 00:00"})
    assert relay() == ["00:00-01:00", "02:00-03:00"]


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("", "Correct it"),
        ("2026-03-01", "Correct it"),
        ('{"next": "2026-03-01"}', "Correct it"),
        ('{"version": 1}', "ISO-8601"),
        ('{"version": 1, "next": "03/01/2026"}', "ambiguous"),
        ('{"version": 2, "next": "2026-03-01"}', "Upgrade"),
    ],
)
def test_a_cursor_that_cannot_be_read_is_left_alone(lake, relay, supervisor, text, fix):
    lake.create()
    publish(lake, "04:05")
    supervisor.variables[CURSOR] = text
    with pytest.raises(MalformedStateError, match=f"{CURSOR}.*{fix}"):
        relay()
    assert (supervisor.variables, supervisor.runs) == ({CURSOR: text}, [])


def test_a_partition_gets_its_run_at_its_deadline(lake, relay):
    lake.create()
    with clock("02:29"):
        publish(lake, "01:05")
        assert relay(since="00:00", deadline="30min") == hours(0, 1)
    with clock("03:30"):
        assert relay(since="00:00", deadline="30min") == hours(1, 3)
