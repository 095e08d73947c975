"""What the page tells of receipts, lineage and repairs, and to whom."""

import json
from dataclasses import replace

import pytest

from airflow_watermark.model.tables import ref_id
from tests.support.page import Site

HOUR = {"partition": "2026-03-01 09:00"}


@pytest.fixture
def site(scene):
    with Site() as site:
        yield site


def show(site, scene):
    """Each job's Dag uses its inputs and its output, and the viewer may read them all."""
    for name, job in scene.jobs.items():
        for ref in [job.ref, *job.inputs]:
            site.reads(ref, name)
    site.viewer = replace(site.viewer, dag_ids=set(scene.jobs), sees_variable=lambda key: False)


@pytest.fixture
def report(scene, site):
    """Three levels, and three rows that came late for the first hour."""
    scene.fill()
    hourly = scene.job("hourly", repair="3d")
    daily = scene.job("daily_sum", hourly, hours=2, repair="3d")
    report = scene.job("report", daily, hours=2)
    assert hourly.run("10:00") and hourly.run("11:00") and daily.run("11:00") and report.run("11:00")
    scene.late("09:30", "09:31", "09:32")
    show(site, scene)
    return report


def told(lines, *keys):
    return [tuple(line[key] for key in keys) for line in lines]


def test_a_stale_partition_leads_to_the_late_rows_and_then_shows_their_repair(
    ledger_url, scene, site, report
):
    hourly, daily = scene.jobs["hourly"], scene.jobs["daily_sum"]

    detail = site.detail(report.ref, **HOUR)

    assert detail["partition"]["reason"] == report.partition("10:00").reason
    assert told(detail["inputs"], "level", "table_id", "state", "changed_rows", "dag_id", "repair") == [
        (0, ref_id(daily.ref), "stale", 0, "report", "not asked for"),
        (1, ref_id(hourly.ref), "stale", 0, "daily_sum", "due"),
        (2, ref_id(scene.raw), "changed", 3, "hourly", "due"),
    ]
    assert "has 3 late or changed rows beyond the 2" in site.html(report.ref, **HOUR)
    assert "Nothing is wrong" not in detail["remedy"]
    stale = {name: row["stale_partitions"] for name, row in site.tables(flag="stale").items()}
    assert stale == {hourly.ref.table: 1, daily.ref.table: 2, report.ref.table: 2}
    assert "Stale <b>3<" in site.html()

    assert scene.repair() == [("hourly", "10:00")]
    assert told(site.detail(scene.raw, **HOUR)["readers"], "state", "repair") == [("changed", "running")]
    assert hourly.run("10:00") and scene.mend() and not scene.mend()

    raw = site.detail(scene.raw, **HOUR)
    assert told(raw["readers"], "run_id", "state", "rows", "basis") == [("10:00", "unchanged", 5, "estimate")]
    assert told(raw["readers"][0]["repairs"], "number", "state") == [(1, "done")]
    assert told(raw["events"], "action", "dag_id")[0] == ("repair", "hourly")
    assert 'href="../dags/hourly/runs/10%3A00/tasks/ready"' in site.html(scene.raw, **HOUR)
    assert list(site.tables(flag="stale")) == [report.ref.table]


def test_lineage_receipts_reasons_and_history_name_only_what_the_user_may_see(
    scene, site, report, monkeypatch
):
    hourly, daily = scene.jobs["hourly"], scene.jobs["daily_sum"]
    assert scene.mend()
    monkeypatch.setenv("AIRFLOW_CTX_DAG_ID", "daily_sum")
    monkeypatch.setenv("AIRFLOW_CTX_TASK_ID", "by.hand")
    scene.table.wait("13:05")
    hook = scene.table.hook
    hook.release(
        daily.ref.table, "2026-03-01 11:00", "2026-03-01 12:00", reason=f"see {hourly.ref.table}; <b>ok"
    )
    hook.release(daily.ref.table, "2026-03-01 12:00", "2026-03-01 13:00", reason="pay", dag_id="daily_sum")
    secrets = ["Dag daily_sum", "daily_sum.by", "dags/daily_sum", hourly.ref.table]

    def seen():
        pages = [(site.html(ref, **HOUR), site.detail(ref, **HOUR)) for ref in (daily.ref, report.ref)]
        text = json.dumps([pages, site.list(), site.html()])
        assert "<b>ok" not in "".join(html for html, _ in pages)
        return [secret for secret in secrets if secret in text]

    assert seen() == secrets
    site.viewer = replace(site.viewer, dag_ids={"report"})
    assert seen() == []
    assert told(site.detail(report.ref, **HOUR)["inputs"], "table", "state", "run_id", "rows") == [
        (daily.ref.table, "stale", "11:00", 0),
        (None, "changed", None, None),
    ]
    assert told(site.detail(daily.ref)["events"], "actor", "reason")[:-1] == [
        ("a task that you may not see", "see (a table that you may not see); <b>ok")
    ]

    site.viewer = replace(site.viewer, sees_tasks_of=lambda dag_id: False)
    assert site.detail(daily.ref, **HOUR)["readers"] == []
    assert "run 11:00" not in site.html(report.ref, **HOUR)


def test_a_partial_partition_leads_to_the_input_that_was_not_ready(scene, site):
    scene.table.publish("09:10", "09:20")
    hourly = scene.job("hourly", deadline="30min", repair="3d")
    tiles = scene.job("tiles", hourly, deadline="30min", repair="3d")
    scene.table.wait("10:30")
    assert hourly.run("10:00") and tiles.run("10:00")
    show(site, scene)

    detail = site.detail(tiles.ref, only="partial", **HOUR)

    assert told(detail["partitions"], "start", "state") == [("2026-03-01T09:00:00Z", "partial")]
    assert told(detail["inputs"], "level", "table", "state", "rows", "repair") == [
        (0, hourly.ref.table, "partial", 0, "due"),
        (1, scene.table.name, "partial", 2, "due"),
    ]
    assert "(not released yet).</div>" in site.html(tiles.ref, **HOUR)
    assert site.list()["flags"] == {"stale": 0, "partial": 2, "missed": 0}
    assert site.tables()[tiles.ref.table]["reason"].endswith(detail["partition"]["reason"])

    site.viewer = replace(site.viewer, dag_ids={"tiles"})
    text = site.html(tiles.ref, **HOUR) + site.html(hourly.ref, **HOUR) + json.dumps(site.list())
    assert scene.table.name not in text and "2 rows" not in text and "Dag hourly" not in text
